//! Which clusters get which policies differently after a change.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::{Key, Time};
use waveguide_policy::place::{Basis, Declared, Pattern};

use super::text;

/// One change to one policy, and all the clusters that get just that.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Impact {
    pub policy: String,
    /// added, changed or removed.
    pub change: &'static str,
    /// Whether it takes effect with no rollout.
    pub enforce: bool,
    pub errors: Vec<String>,
    pub diff: String,
    pub clusters: Vec<String>,
}

pub struct Scope<'a> {
    /// The clusters that a placement has now.
    pub chosen: &'a dyn Fn(&str) -> Vec<String>,
    pub is_picked: &'a dyn Fn(&Key, &ManagedCluster) -> bool,
    /// Whether a ConfigMap or a Secret of a namespace changes.
    pub has_new_values: &'a dyn Fn(&str) -> bool,
    pub now: Time,
}

/// One policy, before or after.
struct Version<'a> {
    declared: &'a Declared,
    copy: Rc<PolicyCopy>,
    pattern: Option<Pattern>,
    last: Option<(Basis, Rc<PolicyCopy>)>,
}

impl<'a> Version<'a> {
    fn of(declared: &'a Declared, key: &Key) -> Self {
        let policy = declared.policies.get(key);
        let copy = policy.map(|policy| declared.copy(policy)).unwrap_or_default();
        Self { declared, pattern: policy.and_then(|policy| Pattern::of(policy, &copy)), copy: copy.into(), last: None }
    }

    fn for_cluster(&mut self, cluster: &Key, now: Time) -> Rc<PolicyCopy> {
        let (shelf, Some(pattern)) = (|query: &_| self.declared.look_up(query), &self.pattern) else {
            return self.copy.clone();
        };
        let reader = pattern.reader(self.declared.clusters.get(cluster).map(|it| &**it), &shelf);
        if !self.last.as_ref().is_some_and(|(basis, _)| reader.confirms(basis)) {
            self.last = reader.render(now).ok().map(|rendering| (rendering.basis, rendering.copy.into()));
        }
        self.last.as_ref().map_or(&self.copy, |(_, copy)| copy).clone()
    }
}

/// The templates that enforce by themselves, given the policy's action on a cluster.
fn enforcing(copy: &PolicyCopy, action: Option<Action>) -> impl Iterator<Item = &serde_json::Value> {
    copy.templates.iter().filter_map(|template| template.object_definition.get("spec")).filter(move |spec| {
        let own = spec["remediationAction"].as_str().unwrap_or_default().to_lowercase();
        own != "informonly" && action.map_or(own == "enforce", |action| action == Action::Enforce)
    })
}

pub fn all(before: &Declared, after: &Declared, scope: &Scope) -> Vec<Impact> {
    let [was, is] = [before, after].map(|declared| declared.place(scope.chosen, scope.now));
    let (mut groups, none) = (BTreeMap::<Impact, Vec<String>>::new(), BTreeMap::new());
    for &key in BTreeSet::from_iter(was.keys().chain(is.keys())) {
        let ([mut old, mut new], mut known) =
            ([before, after].map(|declared| Version::of(declared, key)), BTreeMap::new());
        let is_same = before.policies.get(key).map(|it| &it.metadata) == after.policies.get(key).map(|it| &it.metadata)
            && old.copy == new.copy
            && !(new.pattern.is_some() && (scope.has_new_values)(&key.namespace));
        let [was, is] = [&was, &is].map(|placed| placed.get(key).unwrap_or(&none));
        for &name in BTreeSet::from_iter(was.keys().chain(is.keys())) {
            let (at, actions) = (Key::global(name), [was, is].map(|placed| placed.get(name).copied()));
            let clusters = [before, after].map(|declared| declared.clusters.get(&at));
            if !clusters.iter().flatten().any(|cluster| (scope.is_picked)(key, cluster))
                || is_same && actions[0] == actions[1] && clusters[0] == clusters[1]
            {
                continue;
            }
            let from = actions[0].map(|action| (old.for_cluster(&at, scope.now), action));
            let to = actions[1].map(|action| (new.for_cluster(&at, scope.now), action));
            let id = [&from, &to].map(|side| {
                side.as_ref().map(|(copy, action)| (copy.revision.clone(), action.map(|it| it.to_string())))
            });
            if id[0] != id[1] {
                let impact = known.entry(id).or_insert_with(|| Impact::of(key, from, to));
                groups.entry(impact.clone()).or_default().push(name.into());
            }
        }
    }
    groups.into_iter().map(|(impact, clusters)| Impact { clusters, ..impact }).collect()
}

type Side = Option<(Rc<PolicyCopy>, Option<Action>)>;

impl Impact {
    fn of(policy: &Key, from: Side, to: Side) -> Self {
        let prunes = |spec: &serde_json::Value| spec["pruneObjectBehavior"].as_str().is_some_and(|it| it != "None");
        let (change, enforce, diff) = match (&from, &to) {
            (Some(from), Some(to)) => {
                ("changed", enforcing(&to.0, to.1).next().is_some(), text::diff((&from.0, from.1), (&to.0, to.1)))
            }
            (None, Some((copy, action))) => ("added", enforcing(copy, *action).next().is_some(), text::objects(copy)),
            _ => ("removed", from.iter().any(|(copy, action)| enforcing(copy, *action).any(prunes)), String::new()),
        };
        let errors = to
            .iter()
            .flat_map(|(copy, _)| copy.errors.values())
            .filter(|error| !PolicyCopy::is_guard(error))
            .cloned()
            .collect();
        Self { policy: policy.to_string(), change, enforce, errors, diff, clusters: Vec::new() }
    }

    pub fn warning(&self) -> Option<String> {
        let effect = if self.change == "removed" { "its objects are pruned" } else { "its clusters change" };
        self.enforce.then(|| {
            format!("{} is an enforce policy: {effect} at once, past every rollout, budget and window", self.policy)
        })
    }
}
