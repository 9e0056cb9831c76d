//! The Placement and the binding that enforce one policy for one rollout.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waveguide_api::resources::ocm::{APP, FOR_POLICY, Generable, Generated, NO_BACKUP, RNAME};
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object};

use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Shelf;
use super::write::{Chores, Wanted};

pub type Clusters<'a> = BTreeSet<&'a str>;

/// A Placement, or the PlacementRule that an older TALM made in its place.
pub trait Placer: Generable {
    /// As a merge patch.
    fn spec(clusters: &Clusters) -> Value;
}

impl Placer for Placement {
    fn spec(clusters: &Clusters) -> Value {
        let mut term = json!({"key": "name", "operator": "In"});
        if !clusters.is_empty() {
            term["values"] = json!(clusters);
        }
        json!({
            "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchExpressions": [term]}}}],
            "tolerations": ([TAINT_UNAVAILABLE, TAINT_UNREACHABLE].map(|key| json!({"key": key, "operator": "Exists"}))),
        })
    }
}

impl Placer for PlacementRule {
    fn spec(clusters: &Clusters) -> Value {
        let named = Vec::from_iter(clusters.iter().map(|name| json!({"name": name})));
        match clusters.is_empty() {
            true => json!({"clusters": null, "clusterReplicas": 0}),
            false => json!({"clusters": named, "clusterReplicas": null}),
        }
    }
}

pub fn named<T>(placer: Option<&Generated<T>>) -> Clusters<'_> {
    placer.into_iter().flat_map(|it| &it.form.clusters).map(String::as_str).collect()
}

struct Pair<'a> {
    namer: Namer<'a>,
    key: Key,
    policy: &'a Key,
    rname: String,
}

impl Pair<'_> {
    fn labels(&self) -> Labels {
        let app =
            if matches!(self.namer, Namer::Rollout(_)) { "waveguide" } else { "openshift-cluster-group-upgrades" };
        self.namer.labels().into_iter().chain([(APP.into(), app.into()), (NO_BACKUP.into(), "true".into())]).collect()
    }

    fn has<T>(&self, it: &Generated<T>, owner: &str) -> bool {
        it.is_marked
            && it.form.is_plain
            && (it.owner.as_deref(), &it.rname, &it.form.policy) == (Some(owner), &self.rname, &self.policy.name)
    }
}

impl Chores {
    /// Makes the pair for a policy enforce it on these clusters. Gives the placer's kind and key.
    pub(super) fn enforce(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        policy: &Key,
        clusters: &Clusters,
    ) -> Option<(&'static str, Key)> {
        let desired = namer.placement(policy);
        let pair =
            Pair { namer, key: Key::new(&policy.namespace, namer.recorded(&desired)?), policy, rname: desired.entry() };
        let binding = mirror.bindings.get(&pair.key);
        // A rule needs no ManagedClusterSetBinding, so a Placement in its place might select nothing.
        let is_by_rule = mirror.rules.get(&pair.key).is_some()
            && binding.map_or_else(|| mirror.placements.get(&pair.key).is_none(), |it| it.form.is_by_rule);
        let kind = match is_by_rule {
            true => self.place(&mirror.rules, binding, &pair, clusters),
            false => self.place(&mirror.placements, binding, &pair, clusters),
        };
        Some((kind, pair.key))
    }

    fn place<T: Placer>(
        &mut self,
        placers: &Shelf<Generated<T>>,
        binding: Option<&Generated<PlacementBinding>>,
        pair: &Pair,
        clusters: &Clusters,
    ) -> &'static str {
        let (Pair { key, policy, .. }, annotation) = (pair, Some((RNAME, pair.rname.as_str())));
        let (stored, has) = (placers.get(key), named(placers.get(key)));
        if !stored.is_some_and(|it| pair.has(it, &self.owner) && has == *clusters) {
            let mut labels = pair.labels();
            labels.insert(FOR_POLICY.into(), policy.name.clone());
            let wanted = Wanted { key, labels: &labels, annotation, starts: !clusters.is_subset(&has) };
            self.put(stored, wanted, json!({"spec": T::spec(clusters)}));
        }
        if !binding
            .is_some_and(|it| pair.has(it, &self.owner) && it.form.is_by_rule == (T::KIND == PlacementRule::KIND))
        {
            let body = json!({
                "placementRef": {"apiGroup": T::GROUP, "kind": T::KIND, "name": key.name},
                "subjects": [{"apiGroup": POLICY_GROUP, "kind": Policy::KIND, "name": policy.name}],
                "bindingOverrides": {"remediationAction": "enforce"},
                "subFilter": "restricted",
            });
            // Binding a placer that is being emptied must wait until it is empty.
            self.put(binding, Wanted { key, labels: &pair.labels(), annotation, starts: !has.is_empty() }, body);
        }
        T::KIND
    }

    /// Takes out of a placer the clusters that `keeps` rejects, and adds none.
    pub(super) fn narrow<T: Placer>(&mut self, placer: &Generated<T>, keeps: impl Fn(&str) -> bool) {
        let has = named(Some(placer));
        let left = Clusters::from_iter(has.iter().copied().filter(|name| keeps(name)));
        if left != has {
            self.patch(placer, json!({"spec": T::spec(&left)}), false);
        }
    }

    /// One that a finalizer keeps is emptied.
    pub(super) fn remove_placer<T: Placer>(&mut self, placer: &Generated<T>) {
        if !placer.is_deleting() {
            self.delete(placer);
        } else if placer.metadata.finalizers.iter().flatten().next().is_some() {
            self.narrow(placer, |_| false);
        }
    }
}
