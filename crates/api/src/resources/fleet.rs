//! The two objects that exist once: the ledger of grants, and the fleet's totals.

use std::collections::BTreeMap;

use super::{AssignedPolicy, CommitOrder, Counts, Reference, WAVEGUIDE_GROUP, WantedVersion, Work};
use crate::Time;

/// The name of the one [`Ledger`] and the one [`Fleet`].
pub const SINGLETON: &str = "fleet";

resource! {
    /// The grants in flight. Admitting a target is one compare-and-swap on this object. Written by the hub.
    pub struct Ledger(WAVEGUIDE_GROUP, "v1alpha1", "ledgers", Cluster) {
        /// The record.
        pub spec: Grants,
    }
}

resource! {
    /// How agents reach the hub, and the fleet's totals. Written by the hub.
    pub struct Fleet(WAVEGUIDE_GROUP, "v1alpha1", "fleets", Cluster) {
        /// What join tokens carry.
        pub spec: HubInfo,
        /// The totals.
        pub status: FleetTotals,
    }
}

words! {
    #[derive(Default)]
    pub enum GrantState {
        /// The rollout is changing the target.
        #[default]
        Active,
        /// The target is done and kept that way. It yields to any other rollout.
        Standing,
        /// The target stays locked until its agent confirms that it has stopped.
        Revoked,
    }
}

shapes! {
    pub struct Grants {
        /// Raised by a hub that starts while no other runs.
        pub epoch: u64,
        /// Raised by each leader before it decides anything, which fences off the one before.
        pub term: u64,
        /// On the Kubernetes store, the hubs that are alive. What any other serves is unknown.
        pub hubs: Vec<String>,
        /// How many grants have been given.
        pub issued: u64,
        /// The rollouts that hold grants, under short keys that keep the object small.
        pub holders: BTreeMap<String, Holder>,
        /// By target. A target has one grant at most.
        pub grants: BTreeMap<String, Grant>,
        /// The stretches of time of which the store knows nothing.
        pub restores: Vec<Restore>,
    }

    pub struct Restore {
        /// When the backup was taken.
        pub taken_at: Time,
        /// When it was put back.
        pub restored_at: Time,
    }

    pub struct Holder {
        /// The rollout.
        pub rollout: Reference,
        /// Its steps: policies, as `<namespace>.<name>`.
        pub steps: Vec<String>,
        /// For a Rollout, the content that it pinned for each step.
        pub pins: Vec<AssignedPolicy>,
        /// For a Rollout that changes nodes, the digest of each step's image, and the terms of every reboot.
        pub commit: Option<CommitOrder>,
        /// For a Rollout that updates clusters, what its step asks for.
        pub update: Option<WantedVersion>,
        /// The name of its agents' journals, where that is not its UID.
        pub journal: String,
    }

    pub struct Grant {
        /// Unique over the life of the hub's store.
        pub id: String,
        /// A key of `holders`.
        pub holder: String,
        /// Active by default.
        pub state: GrantState,
        /// The holder's steps that are enforced, by index.
        pub steps: Vec<usize>,
        /// When the agent stops by itself.
        pub deadline: Option<Time>,
        /// The last moment at which the latest step still fits its window.
        pub start_by: Option<Time>,
        /// Counts the steps that the agent must acknowledge, each by itself.
        pub turn: u32,
        /// It is only a lock, and takes nothing down: the target was offline, or is done and kept that way.
        pub idle: bool,
        /// When it should end, if that is known.
        pub until: Option<Time>,
        /// For a target in a Topology, when it was admitted.
        pub since: Option<Time>,
        /// For a target in a Topology, when the change ended. Its route stays held while the network heals.
        pub ended: Option<Time>,
        /// The neighbours to which its links were dead already when it was admitted.
        pub dead_links: Vec<String>,
        /// For a Rollout, the target's progress.
        pub work: Option<Box<Work>>,
    }

    pub struct HubInfo {
        /// The URLs that agents dial.
        pub addresses: Vec<String>,
        /// SHA-256 of the newest CA's certificate.
        pub ca_fingerprint: String,
        /// The certificate of each CA that is trusted, in PEM.
        pub ca: String,
        /// `embedded` or `kubernetes`.
        pub store: String,
        /// The hub's version.
        pub version: String,
    }

    pub struct FleetTotals {
        /// All ManagedClusters.
        pub clusters: usize,
        /// Those whose agent is connected and reaches its API server.
        pub available: usize,
        /// Clusters by their worst verdict. One with no policy is in none of these.
        pub compliance: Counts,
    }
}

impl HubInfo {
    /// The store of an OCM hub, which has no Fleet.
    pub const OCM: &str = "ocm";

    pub fn is_ocm(&self) -> bool {
        self.store == Self::OCM
    }
    pub fn is_embedded(&self) -> bool {
        self.store == "embedded"
    }
}

impl Grant {
    /// When it should end, or else when it must. `None` once both have passed.
    pub fn next_end(&self, now: Time) -> Option<Time> {
        [self.until, self.deadline].into_iter().flatten().find(|end| *end >= now)
    }
}

impl Grants {
    /// Whether the hub that recorded a connection still runs.
    pub fn vouches_for(&self, connection: &super::Connection) -> bool {
        connection.epoch == self.epoch && (connection.hub.is_empty() || self.hubs.contains(&connection.hub))
    }
    /// A target's grant and who holds it.
    pub fn of(&self, target: &str) -> Option<(&Grant, &Holder)> {
        let grant = self.grants.get(target)?;
        Some((grant, self.holders.get(&grant.holder)?))
    }
    /// A target's grant, if the rollout of this UID holds it.
    pub fn held_by(&self, target: &str, uid: &str) -> Option<&Grant> {
        self.of(target).filter(|(_, holder)| holder.rollout.uid == uid).map(|(grant, _)| grant)
    }
}
