//! Managed clusters and the sets that group them.

use super::CLUSTER_GROUP;
use crate::selector::Selector;
use crate::{Condition, Time};

pub const CLUSTER_SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";
pub const TAINT_UNAVAILABLE: &str = "cluster.open-cluster-management.io/unavailable";
pub const TAINT_UNREACHABLE: &str = "cluster.open-cluster-management.io/unreachable";
pub const CONDITION_AVAILABLE: &str = "ManagedClusterConditionAvailable";
pub const CONDITION_JOINED: &str = "ManagedClusterJoined";
pub const CONDITION_ACCEPTED: &str = "HubAcceptedManagedCluster";

resource! {
    /// A Kubernetes cluster in the fleet. Deleting it revokes its agent.
    pub struct ManagedCluster(CLUSTER_GROUP, "v1", "managedclusters", Cluster) {
        /// How the hub treats the cluster.
        pub spec: ManagedClusterSpec,
        /// What the cluster's agent last reported.
        pub status: ManagedClusterStatus,
    }
}

resource! {
    /// A named group of clusters. `global` holds all of them, and `default` those that name no other set.
    pub struct ManagedClusterSet(CLUSTER_GROUP, "v1beta2", "managedclustersets", Cluster) {
        /// Who belongs.
        pub spec: ClusterSetSpec,
        /// Whether the set is empty.
        pub status: Conditions,
    }
}

resource! {
    /// Opens a cluster set to the Placements of this namespace.
    pub struct ManagedClusterSetBinding(CLUSTER_GROUP, "v1beta2", "managedclustersetbindings", Namespaced) {
        /// The set.
        pub spec: SetBindingSpec,
        /// Whether the set exists.
        pub status: Conditions,
    }
}

words! {
    pub enum TaintEffect {
        NoSelect,
        PreferNoSelect,
        NoSelectIfNew,
    }

    pub enum SetSelectorType {
        ExclusiveClusterSetLabel,
        LabelSelector,
    }
}

shapes! {
    pub struct ManagedClusterSpec {
        /// While false, the cluster's agent is turned away.
        pub hub_accepts_client: Option<bool>,
        /// Seconds of silence after which the agent counts as gone. 0 means 60; the range is 5 to 3600.
        pub lease_duration_seconds: i64,
        /// Where people reach the cluster's API. It is shown, never called: agents dial out.
        pub managed_cluster_client_configs: Vec<ClientConfig>,
        /// Placements pass over the cluster unless they tolerate each of these.
        pub taints: Vec<Taint>,
    }

    pub struct ClientConfig {
        /// The API server's address.
        pub url: String,
        /// Its CA, in base64.
        pub ca_bundle: String,
    }

    #[schemars(extend("required" = ["key", "effect"]))]
    pub struct Taint {
        /// What is wrong, or special.
        pub key: String,
        /// Detail for tolerations to match.
        pub value: String,
        /// What it does to selection.
        pub effect: Option<TaintEffect>,
        /// Set by the hub; `tolerationSeconds` counts from it.
        pub time_added: Option<Time>,
    }

    pub struct ManagedClusterStatus {
        /// Joined, accepted and available.
        pub conditions: Vec<Condition>,
        /// Facts that the cluster states about itself.
        pub cluster_claims: Vec<ClusterClaim>,
        /// The cluster's version.
        pub version: ClusterVersion,
    }

    pub struct ClusterClaim {
        /// The fact's name.
        pub name: String,
        /// Its value.
        pub value: String,
    }

    pub struct ClusterVersion {
        /// The API server's version.
        pub kubernetes: String,
    }

    pub struct ClusterSetSpec {
        /// How members are found.
        pub cluster_selector: ClusterSetSelector,
        /// Not supported: refused when set.
        pub managed_namespaces: Vec<super::Opaque>,
    }

    pub struct ClusterSetSelector {
        /// By default, members carry the label `cluster.open-cluster-management.io/clusterset=<set>`.
        pub selector_type: Option<SetSelectorType>,
        /// For the type LabelSelector.
        pub label_selector: Option<Selector>,
    }

    #[schemars(extend("required" = ["clusterSet"]))]
    pub struct SetBindingSpec {
        /// The ManagedClusterSet's name.
        pub cluster_set: String,
    }

    pub struct Conditions {
        /// The object's state.
        pub conditions: Vec<Condition>,
    }
}

impl ManagedCluster {
    /// `None` while the agent is not connected.
    pub fn available(&self) -> Option<bool> {
        let condition = Condition::find(&self.status.conditions, CONDITION_AVAILABLE)?;
        (condition.status != "Unknown").then(|| condition.is_true())
    }

    pub fn is_accepted(&self) -> bool {
        self.spec.hub_accepts_client != Some(false)
    }

    pub fn lease_seconds(&self) -> u64 {
        match self.spec.lease_duration_seconds {
            0 => 60,
            seconds => seconds.clamp(5, 3600) as u64,
        }
    }
}

impl Taint {
    /// Whether the hub sets and clears this taint to follow the cluster's availability.
    pub fn is_built_in(&self) -> bool {
        self.key == TAINT_UNAVAILABLE || self.key == TAINT_UNREACHABLE
    }
}
