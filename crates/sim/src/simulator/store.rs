//! The objects, as the store holds them or as the hub's cache has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::{Estate, Objects, Scene, World};

use super::Scenario;

#[derive(Clone, Default)]
pub struct Store {
    pub clusters: Objects<ManagedCluster>,
    pub reports: Objects<TargetReport>,
    pub policies: Objects<Policy>,
    pub upgrades: Objects<ClusterGroupUpgrade>,
    pub estate: Estate,
    pub ledger: Grants,
    /// Every policy is placed on every cluster.
    pub bound: BTreeMap<String, Vec<AssignedPolicy>>,
    pub placed: BTreeSet<String>,
    /// Gives UIDs.
    pub created: u64,
}

/// A write by somebody other than the engine, on its way to the hub's cache.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Report(Arc<TargetReport>),
    /// These two bring the cache up to what is stored when they arrive.
    Declared,
    Rollout(Key),
}

pub fn key(name: &str) -> Key {
    Key::new("default", name)
}

pub fn assigned(policy: &str, revision: u32) -> AssignedPolicy {
    AssignedPolicy {
        name: key(policy).dotted(),
        content: format!("{policy}@{revision}"),
        revision: revision.to_string(),
        action: None,
        ..Default::default()
    }
}

fn copy<T>(from: &Objects<T>, to: &mut Objects<T>, key: &Key) {
    match from.get(key) {
        Some(object) => to.insert(key.clone(), object.clone()),
        None => to.remove(key),
    };
}

impl Store {
    pub fn new(scenario: &Scenario) -> Self {
        let mut store = Self { ledger: Grants { epoch: 1, ..Grants::default() }, ..Self::default() };
        for name in &scenario.policies {
            let definition = json!({"metadata": {"name": name}, "spec": {"object-templates": []}});
            let mut policy = Policy::at(&key(name));
            policy.spec.templates =
                serde_json::from_value(json!([{"objectDefinition": definition}])).unwrap_or_default();
            store.placed.insert(key(name).dotted());
            store.policies.insert(key(name), Arc::new(policy));
        }
        let policies = Vec::from_iter(scenario.policies.iter().map(|name| assigned(name, 1)));
        for (name, site) in &scenario.targets {
            let (at, mut cluster) = (Key::global(name), ManagedCluster::at(&Key::global(name)));
            (cluster.metadata.labels, cluster.metadata.annotations) =
                (Some(site.labels.clone()), Some(site.annotations.clone()));
            let spec =
                Orders { stamp: Stamp { epoch: 1, sequence: 0 }, policies: policies.clone(), ..Orders::default() };
            store.estate.assignments.insert(at.clone(), Arc::new(Assignment { spec, ..Assignment::at(&at) }));
            store.clusters.insert(at, Arc::new(cluster));
            store.bound.insert(name.clone(), policies.clone());
        }
        store
    }

    pub fn scene(&self) -> Scene<'_> {
        let Self { clusters, reports, policies, upgrades, estate, ledger, bound, placed, .. } = self;
        Scene { world: World { clusters, reports, policies, upgrades, bound, placed, ledger }, estate }
    }

    pub fn all_ended(&self) -> bool {
        self.estate.rollouts.values().all(|it| it.phase().has_ended())
            && self.upgrades.values().all(|it| it.status.phase().has_ended())
    }

    /// The metadata of an object that is created, or that replaces `old`.
    pub fn stamp<T: Object>(&mut self, new: &T, old: Option<Arc<T>>, now: Time) -> T {
        let mut object = new.clone();
        let (meta, fresh) =
            (object.meta_mut(), json!({"uid": format!("uid-{}", self.created), "creationTimestamp": now}));
        let annotations = meta.annotations.take().unwrap_or_default();
        *meta = old.map_or_else(|| serde_json::from_value(fresh).unwrap_or_default(), |old| old.meta().clone());
        (meta.name, meta.namespace) = (new.meta().name.clone(), new.meta().namespace.clone());
        meta.generation = Some(meta.generation.unwrap_or(0) + 1);
        meta.annotations.get_or_insert_default().extend(annotations);
        self.created += 1;
        object
    }

    /// Takes a change into a cache of `store`.
    pub fn absorb(&mut self, store: &Self, change: &Change) {
        match change {
            Change::Report(report) if self.clusters.contains_key(&report.key()) => {
                _ = self.reports.insert(report.key(), report.clone())
            }
            Change::Report(_) => {}
            Change::Rollout(key) => {
                copy(&store.estate.rollouts, &mut self.estate.rollouts, key);
                copy(&store.upgrades, &mut self.upgrades, key);
            }
            Change::Declared => {
                (self.clusters, self.bound) = (store.clusters.clone(), store.bound.clone());
                let Estate { topologies, budgets, windows, .. } = &store.estate;
                (self.estate.topologies, self.estate.budgets, self.estate.windows) =
                    (topologies.clone(), budgets.clone(), windows.clone());
                self.reports.retain(|key, _| store.clusters.contains_key(key));
                self.estate.assignments.retain(|key, _| store.clusters.contains_key(key));
            }
        }
    }
}
