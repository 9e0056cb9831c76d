//! What users have declared about the fleet, in a form that is quick to ask: targets by number, the networks, the
//! budgets' domains and each target's calendar.

mod budgets;
mod calendar;
mod networks;
mod windows;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::validate::{Check, Problems};
use waveguide_api::{Labels, Object, ObjectMeta};

use crate::Scene;
use crate::route::Network;
pub use budgets::{Budget, Domain};
pub use calendar::{Calendar, Fit, earliest_fit};

/// A target's index among all of them, by name.
pub type Id = usize;

#[derive(Debug, Default)]
pub struct Target {
    pub name: String,
    pub is_node: bool,
    /// A site that has joined as new, and is not done.
    pub is_new: bool,
    /// Its network, and its vertex there.
    pub vertex: Option<(usize, usize)>,
    pub domains: Vec<usize>,
    pub calendar: Option<usize>,
    /// From its annotation.
    pub hold: Option<String>,
    /// An entry of `findings` that keeps it from being changed, as a limit on it cannot be read.
    pub fault: Option<usize>,
}

impl Target {
    /// Whether any Topology, budget or window covers it.
    pub fn is_limited(&self) -> bool {
        self.vertex.is_some() || !self.domains.is_empty() || self.calendar.is_some()
    }
}

/// Something wrong with what is declared.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: &'static str,
    pub name: String,
    /// The field at fault, if there is one.
    pub path: String,
    pub reason: &'static str,
    pub message: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = if self.path.is_empty() { String::new() } else { format!("{}: ", self.path) };
        write!(f, "{} {}: {path}{}", self.kind, self.name, self.message)
    }
}

#[derive(Debug, Default)]
pub struct Terrain {
    pub targets: Vec<Target>,
    ids: HashMap<String, Id>,
    /// The names that targets had before they were imported.
    aliases: HashMap<String, Id>,
    pub networks: Vec<Network>,
    pub budgets: Vec<Budget>,
    pub domains: Vec<Domain>,
    pub calendars: Vec<Calendar>,
    pub findings: Vec<Finding>,
    /// By kind and name, how many targets a limit covers.
    pub coverage: BTreeMap<(&'static str, String), usize>,
    /// Changes with anything that the best order depends on.
    pub signature: u64,
}

/// By target.
type Metadata<'a> = [&'a ObjectMeta];

pub(crate) fn labels(meta: &ObjectMeta) -> &Labels {
    static NONE: Labels = Labels::new();
    meta.labels.as_ref().unwrap_or(&NONE)
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a String> {
    meta.annotations.as_ref()?.get(key)
}

impl Terrain {
    pub fn new(scene: &Scene) -> Self {
        let mut terrain = Self::default();
        let mut all = BTreeMap::from_iter(scene.nodes.values().map(|node| (node.name(), (&node.metadata, true))));
        for cluster in scene.world.clusters.values() {
            if all.insert(cluster.name(), (&cluster.metadata, false)).is_some() {
                let message = "a ManagedCluster has the same name, so this node is ignored; rename it";
                terrain.find::<ManagedNode>(cluster.name(), "metadata.name", "NameTaken", message);
            }
        }
        for (id, (name, (meta, is_node))) in all.iter().enumerate() {
            let hold = annotation(meta, HOLD).filter(|why| *why != "false").cloned();
            // An OCM hub has no other mark of a new site than the missing label.
            let is_new = (scene.ocm.is_some()
                || annotation(meta, SITE_STATE).is_some_and(|it| *it == SiteState::New.to_string()))
                && !labels(meta).contains_key(ZTP_DONE);
            terrain.targets.push(Target { name: (*name).into(), is_node: *is_node, is_new, hold, ..Target::default() });
            terrain.ids.insert((*name).into(), id);
            terrain.aliases.extend(annotation(meta, ORIGINAL_NAME).map(|original| (original.clone(), id)));
        }
        let metadata = Vec::from_iter(all.into_values().map(|(meta, _)| meta));
        terrain.add_networks(&scene.topologies);
        scene.budgets.values().for_each(|budget| terrain.add_budget(budget, &metadata));
        terrain.add_windows(&scene.windows, &metadata);

        let mut hasher = DefaultHasher::new();
        terrain.targets.iter().for_each(|target| (&target.name, &target.domains).hash(&mut hasher));
        terrain.networks.hash(&mut hasher);
        terrain.signature = hasher.finish();
        terrain
    }

    pub fn id(&self, name: &str) -> Option<Id> {
        self.ids.get(name).copied()
    }

    /// The target that a neighbour means by a name. It goes by the names of the file that it was imported from.
    pub fn called(&self, name: &str) -> Option<Id> {
        self.aliases.get(name).copied().or_else(|| self.id(name))
    }

    pub fn name(&self, id: Id) -> &str {
        &self.targets[id].name
    }

    /// The first few names, and how many more there are.
    pub fn some(&self, ids: &[Id]) -> String {
        crate::wait::some(ids.iter().map(|id| self.name(*id)))
    }

    fn find<T: Object>(&mut self, name: &str, path: &str, reason: &'static str, message: impl Into<String>) -> usize {
        self.findings.push(Finding {
            kind: T::KIND,
            name: name.into(),
            path: path.into(),
            reason,
            message: message.into(),
        });
        self.findings.len() - 1
    }

    /// The targets that a limit selects. One that is invalid, which only a Kubernetes store lets in, stops them all
    /// and gives `None`.
    fn covered<T: Object + Check>(&mut self, limit: &T, selector: &Selector, all: &Metadata) -> Option<Vec<Id>> {
        let problem = Problems::of(limit).first_error().cloned();
        let is_unclear = problem.as_ref().is_some_and(|problem| problem.path.starts_with("spec.selector"));
        let selected = Vec::from_iter((0..all.len()).filter(|id| is_unclear || selector.matches(labels(all[*id]))));
        self.coverage.insert((T::KIND, limit.name().into()), selected.len());
        if let Some(problem) = problem {
            let fault = self.find::<T>(limit.name(), &problem.path, "InvalidSpec", problem.message);
            selected.iter().for_each(|id| self.targets[*id].fault = Some(fault));
            return None;
        } else if selected.is_empty() {
            self.find::<T>(limit.name(), "spec.selector", "NoTargets", "matches no target, so it limits nothing");
        }
        Some(selected)
    }
}
