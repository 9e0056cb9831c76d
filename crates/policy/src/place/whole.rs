//! All that decides which policies clusters get, worked out in one go. The hub does the same change by change.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::{Clusters, Fit, Links, Placed, Placer, copy, placer_id};
use crate::template::{Miss, Query};

#[derive(Clone, Default)]
pub struct Declared {
    pub clusters: Clusters,
    pub cluster_sets: BTreeMap<Key, Arc<ManagedClusterSet>>,
    pub set_bindings: BTreeMap<Key, Arc<ManagedClusterSetBinding>>,
    pub placements: BTreeMap<Key, Arc<Placement>>,
    pub rules: BTreeMap<Key, Arc<PlacementRule>>,
    pub policies: BTreeMap<Key, Arc<Policy>>,
    pub policy_sets: BTreeMap<Key, Arc<PolicySet>>,
    pub bindings: BTreeMap<Key, Arc<PlacementBinding>>,
    /// What hub templates read, by kind.
    values: BTreeMap<(String, Key), Arc<Value>>,
}

impl Declared {
    /// Adds or replaces an object. One of a kind that decides nothing here is passed over.
    pub fn put(&mut self, kind: &str, key: &Key, object: &Value) {
        fn typed<T: Object>(all: &mut BTreeMap<Key, Arc<T>>, key: &Key, object: &Value) {
            all.extend(<T as Deserialize>::deserialize(object).ok().map(|object| (key.clone(), Arc::new(object))));
        }
        match kind {
            ManagedCluster::KIND => typed(&mut self.clusters, key, object),
            ManagedClusterSet::KIND => typed(&mut self.cluster_sets, key, object),
            ManagedClusterSetBinding::KIND => typed(&mut self.set_bindings, key, object),
            Placement::KIND => typed(&mut self.placements, key, object),
            PlacementRule::KIND => typed(&mut self.rules, key, object),
            Policy::KIND => typed(&mut self.policies, key, object),
            PolicySet::KIND => typed(&mut self.policy_sets, key, object),
            PlacementBinding::KIND => typed(&mut self.bindings, key, object),
            ConfigMap::KIND | Secret::KIND => {
                self.values.insert((kind.into(), key.clone()), Arc::new(crate::compare::as_stored(object.clone())));
            }
            _ => {}
        }
    }

    /// A [`Shelf`](super::Shelf).
    pub fn look_up(&self, query: &Query) -> Result<Arc<Value>, Miss> {
        if !query.name.is_empty() {
            let key = (query.kind.clone(), Key::new(&query.namespace, &query.name));
            return Ok(self.values.get(&key).cloned().unwrap_or_default());
        }
        let here =
            self.values.iter().filter(|((kind, key), _)| *kind == query.kind && key.namespace == query.namespace);
        Ok(Arc::new(json!({"items": Vec::from_iter(here.map(|(_, object)| object))})))
    }

    pub fn copy(&self, policy: &Policy) -> PolicyCopy {
        copy(policy, |key| Some(self.policy_sets.get(key)?.spec.policies.clone()))
    }

    pub fn links(&self) -> Links {
        Links::new(self.bindings.values().map(|it| &**it), |key| self.policy_sets.get(key).map(|set| &**set))
    }

    /// By policy, its clusters and its action on each. `chosen` gives the clusters that a placement has now.
    pub fn place(
        &self,
        chosen: impl Fn(&str) -> Vec<String>,
        now: Time,
    ) -> BTreeMap<&Key, BTreeMap<&str, Option<Action>>> {
        let fits = |id: &str| chosen(id).into_iter().map(|cluster| (cluster, Fit::Chosen)).collect();
        let mut placers = BTreeMap::new();
        for (key, placement) in &self.placements {
            let here = self.set_bindings.values().filter(|binding| binding.ns() == key.namespace);
            let sets = Vec::from_iter(
                here.filter_map(|it| self.cluster_sets.get(&Key::global(&it.spec.cluster_set))).cloned(),
            );
            let id = placer_id(Placement::KIND, key);
            placers.insert(id.clone(), Placer::of_placement(placement, &sets, fits(&id)));
        }
        for (key, rule) in &self.rules {
            let id = placer_id(PlacementRule::KIND, key);
            placers.insert(id.clone(), Placer::of_rule(rule, fits(&id)));
        }
        placers.values_mut().for_each(|placer| _ = placer.reconsider(&self.clusters, None, now));
        let links = self.links();
        let in_force = self.policies.iter().filter(|(_, policy)| !policy.spec.disabled && !policy.is_deleting());
        let clusters = |key: &Key, policy: &Policy| {
            let placed = self.clusters.keys().map(|key| key.name.as_str()).filter_map(|cluster| {
                let placed =
                    Placed::by(links.policies.get(key)?, cluster, |id| placers.get(id)?.fits.get(cluster).copied());
                Some((cluster, placed?.action(policy)))
            });
            placed.collect()
        };
        in_force.map(|(key, policy)| (key, clusters(key, policy))).collect()
    }
}
