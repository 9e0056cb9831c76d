//! Each cluster's rendering of each policy that has hub templates. A rendering is redone only once a field that it
//! read has changed, and clusters that would read the same share one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use waveguide_api::resources::*;
use waveguide_api::{Key, Time};
use waveguide_policy::place::{Basis, Pattern, Rendering};

use super::snapshot::{Changes, Snapshot};

/// How long one call renders. What is left waits, so that timeouts and revocations do not.
const BUDGET: Duration = Duration::from_millis(100);
/// How many of a policy's latest results are tried on the next cluster.
const RECENT: usize = 8;

struct Rendered {
    hash: String,
    revision: String,
    is_faulty: bool,
    basis: Basis,
}

struct Templated {
    pattern: Pattern,
    /// By cluster. Each is current.
    results: BTreeMap<String, Arc<Rendered>>,
    recent: VecDeque<Arc<Rendered>>,
}

#[derive(Default)]
pub struct Renderer {
    policies: BTreeMap<Key, Templated>,
    /// Clusters and their policies that have no result.
    due: BTreeSet<(String, Key)>,
    /// Those that wait for a kind to be loaded.
    parked: BTreeSet<(String, Key)>,
    /// By hash, content that may not be in the store yet.
    pub unsaved: BTreeMap<String, PolicyCopy>,
    /// Since the caller last took it.
    pub renders: u64,
}

impl Renderer {
    pub fn set_policies<'a>(&mut self, policies: impl Iterator<Item = (&'a Policy, &'a PolicyCopy)>) {
        let mut old = std::mem::take(&mut self.policies);
        for (key, pattern) in
            policies.filter_map(|(policy, copy)| Some((waveguide_api::Object::key(policy), Pattern::of(policy, copy)?)))
        {
            let kept = old.remove(&key).filter(|old| old.pattern.is_same(&pattern));
            self.policies
                .insert(key, kept.unwrap_or(Templated { pattern, results: BTreeMap::new(), recent: VecDeque::new() }));
        }
    }

    pub fn is_templated(&self, policy: &Key) -> bool {
        self.policies.contains_key(policy)
    }

    pub fn reads_in(&self, namespace: &str) -> bool {
        self.policies.keys().any(|key| key.namespace == namespace)
    }

    /// Drops the results that no longer hold, and gives their clusters.
    pub fn invalidate(&mut self, view: &Snapshot, changes: &Changes) -> Vec<String> {
        let (shelf, mut stale) = (|query: &_| view.values.look_up(query), Vec::new());
        for (key, Templated { pattern, results, recent }) in &mut self.policies {
            let read = Vec::from_iter(changes.values.iter().filter(|((_, namespace), _)| *namespace == key.namespace));
            let is_turned = changes.scopes.iter().any(|(_, namespace)| *namespace == key.namespace);
            let has_read =
                |result: &Rendered| is_turned || read.iter().any(|((kind, _), name)| result.basis.has_read(kind, name));
            let holds = |cluster: &String, result: &Rendered| {
                view.clusters
                    .get(&Key::global(cluster))
                    .is_some_and(|it| pattern.reader(Some(it), &shelf).confirms(&result.basis))
            };
            let is_lost = |result: &Rendered| changes.lost_content.contains(&result.hash);
            let fails = |(cluster, result): &(&String, &Arc<Rendered>)| {
                is_lost(result) || (has_read(result) || changes.clusters.contains(*cluster)) && !holds(cluster, result)
            };
            let failing: Vec<String> = match read.is_empty() && !is_turned && changes.lost_content.is_empty() {
                true => changes
                    .clusters
                    .iter()
                    .filter_map(|it| results.get_key_value(it))
                    .filter(fails)
                    .map(|it| it.0.clone())
                    .collect(),
                false => results.iter().filter(fails).map(|it| it.0.clone()).collect(),
            };
            failing.iter().for_each(|cluster| _ = results.remove(cluster));
            recent.retain(|result| !is_lost(result));
            stale.extend(failing);
        }
        stale
    }

    /// Gives a cluster's entry for a policy what that was rendered to, or says that it has yet to be.
    pub fn fill(&mut self, policy: &Key, cluster: &str, assigned: &mut AssignedPolicy) {
        let Some(templated) = self.policies.get(policy) else { return };
        assigned.source.clone_from(&templated.pattern.copy.revision);
        (assigned.content, assigned.revision, assigned.is_faulty) = match templated.results.get(cluster) {
            Some(result) => (result.hash.clone(), result.revision.clone(), result.is_faulty),
            None => {
                self.due.insert((cluster.into(), policy.clone()));
                (String::new(), AssignedPolicy::UNRENDERED.into(), false)
            }
        };
    }

    pub fn forget(&mut self, policy: &Key, cluster: &str) {
        self.policies.get_mut(policy).map(|templated| templated.results.remove(cluster));
    }

    pub fn retain(&mut self, is_member: impl Fn(&Key, &str) -> bool) {
        self.policies.iter_mut().for_each(|(key, it)| it.results.retain(|cluster, _| is_member(key, cluster)));
    }

    pub fn unpark(&mut self) {
        self.due.append(&mut self.parked);
    }

    pub fn is_busy(&self) -> bool {
        !self.due.is_empty()
    }

    /// Renders some of what is due, and gives the clusters that have a new result.
    pub fn work(&mut self, view: &Snapshot, is_member: impl Fn(&Key, &str) -> bool, now: Time) -> BTreeSet<String> {
        let (began, shelf, mut done) = (Instant::now(), |query: &_| view.values.look_up(query), BTreeSet::new());
        while began.elapsed() < BUDGET
            && let Some((name, key)) = self.due.pop_first()
        {
            let templated =
                self.policies.get_mut(&key).filter(|it| is_member(&key, &name) && !it.results.contains_key(&name));
            let Some((Templated { pattern, results, recent }, cluster)) =
                templated.zip(view.clusters.get(&Key::global(&name)))
            else {
                continue;
            };
            let reader = pattern.reader(Some(cluster), &shelf);
            let result = match recent
                .iter()
                .position(|result| reader.confirms(&result.basis))
                .and_then(|at| recent.remove(at))
            {
                Some(result) => result,
                None => {
                    let Ok(Rendering { copy, basis }) = reader.render(now) else {
                        self.parked.insert((name, key));
                        continue;
                    };
                    let result = Rendered {
                        hash: copy.hash(),
                        revision: copy.revision.clone(),
                        is_faulty: copy.is_faulty(),
                        basis,
                    };
                    self.renders += 1;
                    self.unsaved.insert(result.hash.clone(), copy);
                    Arc::new(result)
                }
            };
            if !result.basis.is_volatile {
                recent.push_front(result.clone());
                recent.truncate(RECENT);
            }
            results.insert(name.clone(), result);
            done.insert(name);
        }
        done
    }

    /// The hashes of all content that is, or may soon be, some cluster's.
    pub fn hashes(&self) -> impl Iterator<Item = &String> {
        self.policies.values().flat_map(|it| it.results.values().chain(&it.recent)).map(|result| &result.hash)
    }
}
