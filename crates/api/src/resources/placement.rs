//! The two kinds that choose clusters.

use super::{APPS_GROUP, CLUSTER_GROUP, Opaque, TaintEffect};
use crate::Condition;
use crate::selector::{Requirement, Selector};

pub const CONDITION_SATISFIED: &str = "PlacementSatisfied";
pub const CONDITION_MISCONFIGURED: &str = "PlacementMisconfigured";

resource! {
    /// Chooses clusters from the cluster sets that are bound to its namespace.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Placement(CLUSTER_GROUP, "v1beta1", "placements", Namespaced) {
        /// Which clusters to choose.
        pub spec: PlacementSpec,
        /// How many were chosen, or why none.
        pub status: PlacementStatus,
    }
}

resource! {
    /// The older way to choose clusters. It knows no cluster sets and no taints.
    #[schemars(extend("required" = ["spec"]))]
    pub struct PlacementRule(APPS_GROUP, "v1", "placementrules", Namespaced) {
        /// Which clusters to choose.
        pub spec: PlacementRuleSpec,
        /// The chosen clusters.
        pub status: PlacementRuleStatus,
    }
}

words! {
    pub enum TolerationOperator {
        Equal,
        Exists,
    }
}

shapes! {
    pub struct PlacementSpec {
        /// Narrows the bound cluster sets to these.
        pub cluster_sets: Vec<String>,
        /// A cluster must pass one of these. With none, all pass.
        pub predicates: Vec<Predicate>,
        /// Taints that do not keep a cluster out.
        pub tolerations: Vec<Toleration>,
        /// At most this many: those already chosen, then by name.
        #[schemars(range(min = 0))]
        pub number_of_clusters: Option<i64>,
        /// Not supported: refused when it configures a prioritizer.
        pub prioritizer_policy: Opaque,
        /// Not supported: refused when it has constraints.
        pub spread_policy: Opaque,
        /// Not supported: refused when it makes groups.
        pub decision_strategy: Opaque,
        /// Only ClusterName is supported.
        pub sort_by: String,
    }

    pub struct Predicate {
        /// Every selector in it must hold.
        pub required_cluster_selector: ClusterSelector,
    }

    pub struct ClusterSelector {
        /// Tests the cluster's labels.
        pub label_selector: Selector,
        /// Tests the cluster's claims.
        pub claim_selector: ClaimSelector,
        /// Tests the whole ManagedCluster.
        pub cel_selector: CelSelector,
    }

    pub struct ClaimSelector {
        /// All must hold.
        pub match_expressions: Vec<Requirement>,
    }

    pub struct CelSelector {
        /// CEL expressions over `managedCluster`. All must be true.
        pub cel_expressions: Vec<String>,
    }

    pub struct Toleration {
        /// The taint's key; empty matches any.
        pub key: String,
        /// Equal (the default) also compares the value.
        pub operator: Option<TolerationOperator>,
        /// The taint's value.
        pub value: String,
        /// The taint's effect; absent matches any.
        pub effect: Option<TaintEffect>,
        /// Tolerate it only this long after it was added.
        pub toleration_seconds: Option<i64>,
    }

    pub struct PlacementStatus {
        /// Whether the placement is valid and satisfied.
        pub conditions: Vec<Condition>,
        /// How many clusters are chosen.
        pub number_of_selected_clusters: Option<i64>,
    }

    pub struct PlacementRuleSpec {
        /// Clusters by their `name` label. Wins over `clusterSelector`.
        pub clusters: Vec<Named>,
        /// Clusters by label. With neither this nor `clusters`, all are chosen.
        pub cluster_selector: Selector,
        /// Drops a cluster that has one of these conditions with another status.
        pub cluster_conditions: Vec<ConditionFilter>,
        /// At most this many, keeping earlier picks.
        #[schemars(range(min = 0))]
        pub cluster_replicas: Option<i64>,
        /// Not supported: refused when set.
        pub resource_hint: Opaque,
        /// Not supported: refused when set.
        pub policies: Vec<Opaque>,
        /// Not supported: refused unless it names the default.
        pub scheduler_name: String,
    }

    #[schemars(extend("required" = ["name"]))]
    pub struct Named {
        /// The name.
        pub name: String,
    }

    pub struct ConditionFilter {
        /// The condition's type.
        pub r#type: String,
        /// The status that it must have.
        pub status: String,
    }

    pub struct PlacementRuleStatus {
        /// The chosen clusters, by name. Left out above 10,000.
        pub decisions: Vec<Decision>,
    }

    pub struct Decision {
        /// The cluster.
        pub cluster_name: String,
        /// The same as its name.
        pub cluster_namespace: String,
    }
}
