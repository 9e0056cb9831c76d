//! What the gate and Rollouts know beyond the clusters and their policies.

use std::collections::BTreeMap;

use waveguide_api::resources::ocm::ManifestWorkReplicaSet;
use waveguide_api::resources::*;
use waveguide_api::{Key, Time};

use crate::ocm::{Job, Mirror};
use crate::sources::{Fetched, Source};
use crate::{Objects, World};

#[derive(Clone, Default)]
pub struct Estate {
    pub nodes: Objects<ManagedNode>,
    pub images: Objects<Image>,
    pub topologies: Objects<Topology>,
    pub budgets: Objects<DisruptionBudget>,
    pub windows: Objects<MaintenanceWindow>,
    pub rollouts: Objects<Rollout>,
    pub assignments: Objects<Assignment>,
    pub templates: Objects<ManifestWorkReplicaSet>,
    pub precache_configs: Objects<PreCachingConfig>,
    /// By upgrade, what [`crate::cgu::awaited`] gives, unless that is nothing.
    pub errands: BTreeMap<Key, BTreeMap<String, Job>>,
    /// What decisions have asked for.
    pub sources: BTreeMap<Source, Fetched>,
    /// By node, the config that it should have. Its Assignment has a copy.
    pub configs: BTreeMap<String, WantedConfig>,
    /// The state of the layers that gave those. Only a hub knows it.
    pub config_revision: Option<String>,
    /// Whom nodes talk to. Only a hub knows it, and only once it has read all the layers.
    pub contacts: Option<crate::mesh::Contacts>,
    /// They are not stored. Without an answer, health is unknown.
    pub probes: BTreeMap<ProbeKey, Probe>,
    /// Some of these objects could not be read. What is missing may be a limit, so nothing is admitted.
    pub is_partial: bool,
    /// When the hub last could not reach its store, and so could not hear the targets.
    pub deaf_at: Option<Time>,
    /// When its clock was last found to have jumped ahead. No soak may count the time that was skipped.
    pub jumped_at: Option<Time>,
    /// Present on an OCM hub.
    pub ocm: Option<Mirror>,
}

/// A Rollout's health checks on one target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeKey {
    pub rollout: Key,
    pub target: String,
    /// An answer from another step or stage is no answer.
    pub occasion: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    /// When the latest checks were sent.
    pub at: Time,
    pub fault: Option<String>,
    pub last_fault: Option<Time>,
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub world: World<'a>,
    pub estate: &'a Estate,
}

impl Probe {
    pub fn record(&mut self, at: Time, fault: Option<String>) {
        *self = Self { at, last_fault: fault.as_ref().map(|_| at).or(self.last_fault), fault };
    }
}

impl Estate {
    /// `None` unless the hub has been restored, and nobody has let it go on yet.
    pub(crate) fn restored_at(&self) -> Option<Time> {
        self.windows.get(&Key::global(RESTORED_WINDOW))?.restored_at()
    }

    /// The hubs and the PoPs that a node is given. Until those are worked out, its Assignment says.
    pub(crate) fn contacts_of(&self, node: &str) -> (&[String], Option<&NetworkOrders>) {
        let stored = || self.assignments.get(&Key::global(node))?.spec.node.as_ref();
        match &self.contacts {
            Some(contacts) => (&contacts.hubs, contacts.nodes.get(node)),
            None => stored().map(|it| (&it.hubs[..], it.network.as_ref())).unwrap_or_default(),
        }
    }

    pub fn has_limits(&self) -> bool {
        !(self.topologies.is_empty() && self.budgets.is_empty() && self.windows.is_empty())
    }

    /// What a Rollout's pin is for one target. With hub templates, that is what they gave when the Rollout started, or
    /// when the target first got that revision. `None` if it never did.
    pub fn pin_for<'a>(&'a self, target: &str, rollout: &str, pin: &'a AssignedPolicy) -> Option<&'a AssignedPolicy> {
        if pin.source.is_empty() {
            Some(pin)
        } else {
            self.assignments.get(&Key::global(target))?.rendering_of(rollout, pin)
        }
    }

    /// How a Rollout last left a target.
    pub fn outcome(&self, target: &str, rollout: &str) -> Option<&Work> {
        self.assignments.get(&Key::global(target))?.outcomes.get(rollout)
    }
}

impl std::ops::Deref for Scene<'_> {
    type Target = Estate;

    fn deref(&self) -> &Estate {
        self.estate
    }
}
