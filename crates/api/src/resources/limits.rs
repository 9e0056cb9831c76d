//! The three kinds that bind every rollout: the network, the failure domains and the calendar.

use super::WAVEGUIDE_GROUP;
use crate::Condition;
use crate::amount::Amount;
use crate::selector::Selector;
use crate::time::Span;

/// On a target: its IANA time zone.
pub const TIME_ZONE: &str = "waveguide.dev/time-zone";
/// On a target, or on its own Namespace `kube-system`: why no rollout may change it or cut it off now.
pub const HOLD: &str = "waveguide.dev/hold";
/// On a target: its name in the file that it was imported from.
pub const ORIGINAL_NAME: &str = "waveguide.dev/original-name";
/// On a ClusterGroupUpgrade: how long each policy should take on a cluster.
pub const EXPECTED_DURATION: &str = "waveguide.dev/expected-duration";

/// The name of the MaintenanceWindow that a restore makes, and its annotation for the time of that. While it exists,
/// the agents that joined before then get no orders.
pub const RESTORED_WINDOW: &str = "restored";
pub const RESTORED_AT: &str = "waveguide.dev/restored-at";

impl MaintenanceWindow {
    pub fn restored_at(&self) -> Option<crate::Time> {
        use crate::Object;
        self.annotation(RESTORED_AT).filter(|_| self.name() == RESTORED_WINDOW).and_then(crate::Time::parse)
    }
}

resource! {
    /// How targets reach the hub. All Topology objects merge into one graph; a target in none depends on no other.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Topology(WAVEGUIDE_GROUP, "v1alpha1", "topologies", Cluster) {
        /// A part of the graph.
        pub spec: TopologySpec,
        /// What the hub makes of it.
        pub status: LimitStatus,
    }
}

resource! {
    /// How many targets may be down at once, for any reason, before no rollout may take another down.
    #[schemars(extend("required" = ["spec"]))]
    pub struct DisruptionBudget(WAVEGUIDE_GROUP, "v1alpha1", "disruptionbudgets", Cluster) {
        /// The limit.
        pub spec: BudgetSpec,
        /// What the hub makes of it.
        pub status: LimitStatus,
    }
}

resource! {
    /// When targets may be changed. A target that several select needs one of their openings, and no freeze.
    #[schemars(extend("required" = ["spec"]))]
    pub struct MaintenanceWindow(WAVEGUIDE_GROUP, "v1alpha1", "maintenancewindows", Cluster) {
        /// The times.
        pub spec: WindowSpec,
        /// What the hub makes of it.
        pub status: LimitStatus,
    }
}

shapes! {
    pub struct TopologySpec {
        /// The targets that reach the hub by themselves.
        pub gateways: Vec<String>,
        /// Each carries traffic both ways.
        pub links: Vec<TopologyLink>,
    }

    #[schemars(extend("required" = ["a", "b"]))]
    pub struct TopologyLink {
        /// The target at one end.
        pub a: String,
        /// The target at the other.
        pub b: String,
    }

    pub struct BudgetSpec {
        /// The targets that it covers. Absent: all.
        pub selector: Selector,
        /// A label key; each value is a domain, and the targets without it share one. Absent: all are one domain.
        pub per: String,
        /// For each domain, a count or a percentage (rounded down, at least 1).
        pub max_unavailable: Option<Amount>,
        /// Instead: how many must stay up in each domain, as a count or a percentage (rounded up).
        pub min_available: Option<Amount>,
        /// How many domains may be changed at once.
        #[schemars(range(min = 1))]
        pub max_domains: Option<usize>,
    }

    pub struct WindowSpec {
        /// The targets that it covers. Absent: all.
        pub selector: Selector,
        /// An IANA zone, for targets without the annotation waveguide.dev/time-zone. Default UTC.
        pub time_zone: String,
        /// Weekly openings. Without any, only the freezes apply.
        pub open: Vec<Opening>,
        /// Times at which nothing may be changed.
        pub freezes: Vec<Freeze>,
    }

    #[schemars(extend("required" = ["start", "duration"]))]
    pub struct Opening {
        /// The days on which it starts: Mon to Sun. Absent: every day.
        pub days: Option<Vec<String>>,
        /// Local time, such as "23:00".
        pub start: String,
        /// Elapsed time, up to 7d.
        pub duration: Span,
    }

    #[schemars(extend("required" = ["from", "until"]))]
    pub struct Freeze {
        /// Local time, such as "2026-12-20T00:00:00". With an offset, it is the same instant everywhere.
        pub from: String,
        /// The first moment after it.
        pub until: String,
        /// Shown for the targets that wait.
        pub reason: String,
    }

    pub struct LimitStatus {
        /// How many targets it covers.
        pub targets: Option<usize>,
        /// `Sound` is false while it may not do what it was meant to.
        pub conditions: Vec<Condition>,
    }
}
