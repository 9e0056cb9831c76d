//! The engine's own view of the store, which holds still while it decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_gitops::site::cluster_name;
use waveguide_planner::{Estate, Objects, cgu, rollout};

use super::values::{Scope, Values};
use crate::table::{Table, Tables};

#[derive(Default)]
pub struct Snapshot {
    pub clusters: Objects<ManagedCluster>,
    /// Only those that belong to a cluster or a node as it exists now.
    pub reports: Objects<TargetReport>,
    pub contents: Objects<PolicyContent>,
    pub cluster_sets: Objects<ManagedClusterSet>,
    pub set_bindings: Objects<ManagedClusterSetBinding>,
    pub placements: Objects<Placement>,
    pub rules: Objects<PlacementRule>,
    pub policies: Objects<Policy>,
    pub policy_sets: Objects<PolicySet>,
    pub bindings: Objects<PlacementBinding>,
    pub upgrades: Objects<ClusterGroupUpgrade>,
    pub sources: Objects<GitSource>,
    pub configs: Objects<NodeConfig>,
    pub strategies: Objects<ConfigStrategy>,
    sites: Objects<ClusterInstance>,
    /// The keys of the sites, by the cluster that they register.
    site_keys: BTreeSet<(String, Key)>,
    pub values: Values,
    pub estate: Estate,
    /// The targets on which a Rollout failed, and that have not recovered.
    pub unwell: BTreeSet<String>,
}

#[derive(Default)]
pub struct Changes {
    pub any: bool,
    pub clusters: BTreeSet<String>,
    /// Targets whose orders may have changed with their ManagedNode, a rollout or an Image.
    pub nodes: BTreeSet<String>,
    /// Targets whose own object or report changed.
    pub targets: BTreeSet<String>,
    pub assignments: BTreeSet<String>,
    /// These three leave out changes to status alone.
    pub sets: bool,
    pub placers: BTreeSet<Key>,
    pub policies: bool,
    pub upgrades: BTreeSet<Key>,
    /// The NodeConfigs that were edited, and the names of those whose object or history changed in any way.
    pub configs: BTreeSet<Key>,
    pub layers: BTreeSet<String>,
    pub strategy: bool,
    pub templates: bool,
    /// A Rollout has come, gone or ended.
    pub rollouts: bool,
    /// The policies that changed in any way. On an OCM hub, their statuses hold the verdicts.
    pub roots: Vec<Key>,
    /// A limit has changed, or what limits know of a target.
    pub terrain: bool,
    /// The clusters that a changed ClusterInstance names, or named.
    pub sites: BTreeSet<String>,
    /// What hub templates can read: objects, and whole kinds that the store has begun or ceased to refuse.
    pub values: Vec<(Scope, String)>,
    pub scopes: BTreeSet<Scope>,
    /// Hashes of content that has gone from the store.
    pub lost_content: BTreeSet<String>,
}

impl Changes {
    /// Brings one kind up to date. Gives the keys that changed, each with whether more than its status did.
    fn take<T: Object>(&mut self, table: &Table<T>, view: &mut Objects<T>) -> Vec<(Key, bool)> {
        fn declared(object: &impl Object) -> impl PartialEq {
            let meta = object.meta();
            (&meta.uid, meta.generation, &meta.labels, &meta.annotations)
        }
        let changed = Vec::from_iter(table.drain().into_iter().map(|(key, new)| {
            let old = match new.clone() {
                Some(new) => view.insert(key.clone(), new),
                None => view.remove(&key),
            };
            let is_declared = old.as_deref().map(declared) != new.as_deref().map(declared);
            (key, is_declared)
        }));
        self.any |= !changed.is_empty();
        changed
    }

    fn declared<T: Object>(&mut self, table: &Table<T>, view: &mut Objects<T>) -> BTreeSet<Key> {
        self.take(table, view).into_iter().filter_map(|(key, is_declared)| is_declared.then_some(key)).collect()
    }

    fn names<T: Object>(&mut self, table: &Table<T>, view: &mut Objects<T>) -> BTreeSet<String> {
        self.take(table, view).into_iter().map(|(key, _)| key.name).collect()
    }
}

/// What a node's order to prepare is made of, besides its own outcomes.
fn basis_of_node_orders(estate: &Estate) -> impl PartialEq + use<> {
    let rollouts = rollout::flashers(estate).map(|it| (it.id().to_owned(), it.metadata.generation, it.status.undoing));
    let trackers = estate.images.values().map(|image| image.status.tracker.clone());
    (Vec::from_iter(rollouts), BTreeSet::from_iter(trackers), estate.is_partial)
}

impl Snapshot {
    /// The ClusterInstances that register a cluster.
    pub fn sites_of(&self, cluster: &str) -> Vec<&Arc<ClusterInstance>> {
        let named =
            self.site_keys.range((cluster.to_owned(), Key::default())..).take_while(|(name, _)| name == cluster);
        named.filter_map(|(_, key)| self.sites.get(key)).collect()
    }

    pub fn update(&mut self, tables: &Tables) -> Changes {
        let mut new = Changes::default();
        for (key, is_declared) in new.take(&tables.clusters, &mut self.clusters) {
            new.terrain |= is_declared;
            new.clusters.insert(key.name);
        }
        new.targets = tables.reports.drain().into_iter().map(|(key, _)| key.name).chain(new.clusters.clone()).collect();
        for (key, is_declared) in new.take(&tables.nodes, &mut self.estate.nodes) {
            new.terrain |= is_declared;
            new.nodes.extend(is_declared.then(|| key.name.clone()));
            new.targets.insert(key.name);
        }
        new.any |= !new.targets.is_empty();
        for key in new.targets.iter().map(Key::global) {
            let (cluster, node) = (self.clusters.get(&key), self.estate.nodes.get(&key));
            let is_owned = |report: &Arc<TargetReport>| match cluster {
                Some(cluster) => report.is_owned_by(&**cluster),
                None => node.is_some_and(|node| report.is_owned_by(&**node)),
            };
            match tables.reports.get(&key).filter(is_owned) {
                Some(report) => self.reports.insert(key, report),
                None => self.reports.remove(&key),
            };
        }
        let estate = &mut self.estate;
        new.assignments = new.names(&tables.assignments, &mut estate.assignments);
        for name in &new.assignments {
            match estate.assignments.get(&Key::global(name)).is_some_and(|it| it.ailment().is_some()) {
                true => self.unwell.insert(name.clone()),
                false => self.unwell.remove(name),
            };
        }

        new.terrain |= !new.declared(&tables.topologies, &mut estate.topologies).is_empty();
        new.terrain |= !new.declared(&tables.budgets, &mut estate.budgets).is_empty();
        new.terrain |= !new.declared(&tables.windows, &mut estate.windows).is_empty();
        let basis = basis_of_node_orders(estate);
        let ends = |estate: &Estate| Vec::from_iter(estate.rollouts.values().map(|it| it.phase().has_ended()));
        let ended = ends(estate);
        new.take(&tables.rollouts, &mut estate.rollouts);
        new.rollouts = ended != ends(estate);
        for (key, is_declared) in new.take(&tables.configs, &mut self.configs) {
            new.layers.insert(key.name.clone());
            new.configs.extend(is_declared.then_some(key));
        }
        new.layers.extend(tables.histories.drain().into_iter().map(|(key, _)| key.name));
        new.strategy = !new.declared(&tables.strategies, &mut self.strategies).is_empty();
        new.take(&tables.images, &mut estate.images);
        if !tables.are_current() {
            estate.deaf_at = Some(waveguide_api::Time::now());
        }
        estate.is_partial = !(tables.topologies.is_whole()
            && tables.budgets.is_whole()
            && tables.windows.is_whole()
            && tables.rollouts.is_whole()
            && (!tables.configs.is_served() || tables.configs.is_whole() && tables.strategies.is_whole()));
        if basis != basis_of_node_orders(estate) {
            new.nodes.extend(estate.nodes.keys().map(|key| key.name.clone()));
        }
        new.lost_content = new.names(&tables.contents, &mut self.contents);
        new.lost_content.retain(|hash| !self.contents.contains_key(&Key::global(hash)));
        new.take(&tables.sources, &mut self.sources);
        (new.values, new.scopes) = (self.values.update(), std::mem::take(&mut self.values.turned));
        for (key, site) in tables.sites.drain() {
            let old = match site.clone() {
                Some(site) => self.sites.insert(key.clone(), site),
                None => self.sites.remove(&key),
            };
            let entry = |site: Option<Arc<ClusterInstance>>| Some((cluster_name(&*site?)?.to_owned(), key.clone()));
            let (old, site) = (entry(old), entry(site));
            new.sites.extend(old.iter().chain(&site).map(|(name, _)| name.clone()));
            old.into_iter().for_each(|old| _ = self.site_keys.remove(&old));
            self.site_keys.extend(site);
        }
        new.sets |= !new.declared(&tables.cluster_sets, &mut self.cluster_sets).is_empty();
        new.sets |= !new.declared(&tables.set_bindings, &mut self.set_bindings).is_empty();
        new.placers =
            &new.declared(&tables.placements, &mut self.placements) | &new.declared(&tables.rules, &mut self.rules);
        for (key, is_declared) in new.take(&tables.policies, &mut self.policies) {
            new.policies |= is_declared;
            new.roots.push(key);
        }
        new.policies |= !new.declared(&tables.bindings, &mut self.bindings).is_empty();
        new.policies |= !new.declared(&tables.policy_sets, &mut self.policy_sets).is_empty();
        new.templates = !new.declared(&tables.templates, &mut estate.templates).is_empty();
        new.take(&tables.precache_configs, &mut estate.precache_configs);
        for (key, is_declared) in new.take(&tables.upgrades, &mut self.upgrades) {
            let before = estate.errands.remove(&key).unwrap_or_default();
            let now = self.upgrades.get(&key).map(|upgrade| cgu::awaited(upgrade)).unwrap_or_default();
            let moved =
                before.keys().chain(now.keys()).filter(|name| is_declared || before.get(*name) != now.get(*name));
            new.nodes.extend(moved.cloned());
            estate.errands.extend((!now.is_empty()).then(|| (key.clone(), now)));
            new.upgrades.extend(is_declared.then_some(key));
        }
        new
    }
}
