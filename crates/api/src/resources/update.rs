//! Cluster updates: what a step asks for, what a cluster says of itself, and how far it has come.

use crate::Key;

/// On a MachineConfigPool that Waveguide has paused: the version that the cluster ran then.
pub const PAUSED_AT: &str = "waveguide.dev/paused-at";

words! {
    pub enum Workers {
        /// They follow the control plane, as a step of their own.
        Now,
        /// Their pools stay paused for another Rollout.
        Later,
    }

    #[derive(Default)]
    pub enum PartKind {
        #[default]
        Hops,
        Policy,
        Workers,
    }

    /// Why a cluster's update does not go on.
    #[derive(Default)]
    pub enum Obstacle {
        /// Its state or the graph is not known.
        #[default]
        Unchecked,
        VersionNotInChannel,
        Downgrade,
        NoPath,
        UnacceptedRisk,
        EdgeWithdrawn,
        MissingAcknowledgement,
        IncompatibleOperator,
        NotUpgradeable,
        DegradedPool,
        VersionSkew,
        /// An update or a pool is under way.
        ClusterBusy,
    }
}

shapes! {
    #[schemars(extend("required" = ["version"]))]
    pub struct WantedVersion {
        /// Such as 4.22.9.
        pub version: String,
        /// Such as eus-4.22. Default: each cluster's own.
        pub channel: String,
        /// The URL of the update service. Default: each cluster's own.
        pub upstream: String,
        /// The update graph, in place of a service.
        pub graph: Option<GraphRef>,
        /// The risks, by name, that a path may run.
        pub accept_risks: Vec<String>,
        /// The admin gates to acknowledge. No other is.
        pub acknowledge: Vec<String>,
        /// Default: from an even minor to the next even one, and with workers: Later.
        pub pause_workers: Option<bool>,
        /// When the pools that Waveguide paused are updated. Default Now.
        pub workers: Option<Workers>,
        /// Policies to enforce on the way.
        pub between: Vec<Between>,
        /// On an OCM hub, which cannot list them: the pools besides master and worker.
        pub pools: Vec<String>,
    }

    #[schemars(extend("required" = ["configMap"]))]
    pub struct GraphRef {
        /// In the Rollout's namespace.
        pub config_map: String,
        /// Default: its only key.
        pub key: String,
    }

    #[schemars(extend("required" = ["at", "policies"]))]
    pub struct Between {
        /// A minor, such as "4.21". The policies are for a cluster that starts or arrives there.
        pub at: String,
        /// In order, each as NAME or NAMESPACE/NAME.
        pub policies: Vec<String>,
    }

    /// One of the steps that a clusterVersion step is pinned as.
    pub struct UpdatePart {
        /// Hops by default.
        pub kind: PartKind,
        /// Where the hops stop, or the policy applies. Empty for the last hops.
        pub minor: String,
        /// The packages that the policy may upgrade; * for any.
        pub moves: Vec<String>,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct Release {
        /// Its version.
        pub version: String,
        /// Its image, by digest.
        pub image: String,
    }

    /// What one admission is for.
    pub struct Leg {
        /// The hop. Without one, the pools that Waveguide paused are unpaused.
        pub to: Option<Release>,
        /// Whether the worker pools are paused first.
        pub pause: bool,
    }

    /// A leg, as the cluster gets it.
    pub struct UpdateOrder {
        /// The leg.
        pub leg: Leg,
        /// Written with the hop, unless it is empty.
        pub channel: String,
        /// Likewise.
        pub upstream: String,
        /// The admin gates that may be acknowledged.
        pub acknowledge: Vec<String>,
    }

    pub struct UpdateWork {
        /// The version that it was planned from, then each hop's. Empty while there is no path.
        pub path: Vec<String>,
        /// How many retries the rollout had had by then.
        pub attempt: u32,
        /// What holds it.
        pub blockers: Vec<Blocker>,
        /// The leg that is under way.
        pub leg: Option<Leg>,
        /// One that an earlier grant left unfinished.
        pub resumed: Option<Leg>,
        /// The pools that Waveguide has paused, as last seen.
        pub paused: Vec<String>,
    }

    pub struct Blocker {
        /// Its kind.
        pub reason: Obstacle,
        /// What it is, and its cure.
        pub message: String,
    }

    /// An OpenShift or OKD cluster, as far as updates go.
    pub struct Platform {
        /// The last version that it completed.
        pub version: String,
        /// The version that is being applied.
        pub running: String,
        /// Its spec.desiredUpdate.version.
        pub desired: String,
        /// Its status is of an earlier generation.
        pub is_stale: bool,
        /// Its spec.channel.
        pub channel: String,
        /// Its spec.upstream.
        pub upstream: String,
        /// As the update service calls it.
        pub architecture: String,
        /// Why it refuses or fails an update, or else how far it is.
        pub news: String,
        /// The message of Upgradeable=False.
        pub not_upgradeable: Option<String>,
        /// Known causes of that, besides gates and operators' ceilings.
        pub objections: Vec<String>,
        /// The admin gates of its minor that are not acknowledged.
        pub gates: Vec<String>,
        /// The next hops by its own update service. Absent if it has no answer from one.
        pub offers: Option<Vec<UpdateOffer>>,
        /// The risks that it has found not to apply to it.
        pub cleared: Vec<String>,
        /// Its MachineConfigPools.
        pub pools: Vec<Pool>,
        /// The version of its oldest kubelet.
        pub kubelet: String,
        /// The operators that state olm.maxOpenShiftVersion.
        pub ceilings: Vec<Ceiling>,
        /// Why some of this could not be read.
        pub error: String,
    }

    pub struct UpdateOffer {
        /// The hop.
        pub version: String,
        /// The risks that keep it from being recommended.
        pub risks: Vec<String>,
    }

    pub struct Pool {
        /// Its name.
        pub name: String,
        /// Whether it is part of the control plane's update.
        pub is_required: bool,
        /// Its spec.paused.
        pub is_paused: bool,
        /// If Waveguide paused it, the version that the cluster ran then.
        pub paused_at: String,
        /// Every machine has its configuration.
        pub is_done: bool,
        /// The message of Degraded=True.
        pub degraded: Option<String>,
        /// Its machines.
        pub machines: u64,
        /// Those that are updated.
        pub updated: u64,
    }

    pub struct Ceiling {
        /// The ClusterServiceVersion, as `<namespace>/<name>`.
        pub csv: String,
        /// Its package.
        pub package: String,
        /// The value as it is stated. Several are joined by commas.
        pub max: String,
    }
}

impl Obstacle {
    pub fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into() }
    }
}

impl GraphRef {
    pub fn key_in(&self, namespace: &str) -> Key {
        Key::new(namespace, &self.config_map)
    }
}

impl WantedVersion {
    pub fn order(&self, leg: &Leg) -> UpdateOrder {
        let Self { channel, upstream, acknowledge, .. } = self.clone();
        UpdateOrder { leg: leg.clone(), channel, upstream, acknowledge }
    }
}

impl UpdateWork {
    /// Whether the cluster may be in the middle of a leg.
    pub fn is_open(&self) -> bool {
        self.leg.is_some() || self.resumed.is_some()
    }
}

impl Platform {
    /// Whether nothing of an update is under way, or asked for and not begun.
    pub fn is_at_rest(&self) -> bool {
        self.running.is_empty()
            && !self.has_pending_update()
            && self.pools.iter().all(|pool| pool.is_paused || pool.is_done)
    }

    /// Whether it has been asked for an update that has not begun.
    pub fn has_pending_update(&self) -> bool {
        let [desired, version] = [&self.desired, &self.version].map(|it| crate::release::parse(it).ok());
        self.running.is_empty() && desired > version
    }

    /// The pools with machines that somebody else has paused.
    pub fn paused_by_others(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| pool.is_paused && pool.paused_at.is_empty() && pool.machines > 0)
    }

    /// The pools that Waveguide has paused.
    pub fn left_paused(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| pool.is_paused && !pool.paused_at.is_empty())
    }
}
