//! The kinds of an OCM hub that Waveguide reads or writes there, and does not serve itself.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Opaque, POLICY_GROUP};
use crate::Condition;

/// The label that tells a cluster's copy of a Policy from the root.
pub const ROOT_POLICY: &str = "policy.open-cluster-management.io/root-policy";
/// The two labels that tie an object to its ClusterGroupUpgrade.
pub const OWNER: &str = "openshift-cluster-group-upgrades/clusterGroupUpgrade";
pub const OWNER_NAMESPACE: &str = "openshift-cluster-group-upgrades/clusterGroupUpgradeNamespace";
/// The label that ties an object to its Rollout, by UID.
pub const OWNER_ROLLOUT: &str = "waveguide.dev/rollout-uid";

const WORK_GROUP: &str = "work.open-cluster-management.io";

resource! {
    /// A Policy as the propagator copied it into a cluster's namespace.
    pub struct ReplicatedPolicy(POLICY_GROUP, "v1", "policies", Namespaced) {
        pub spec: ReplicaSpec,
    }
}

resource! {
    /// Reads one object on a cluster.
    pub struct ManagedClusterView("view.open-cluster-management.io", "v1beta1", "managedclusterviews", Namespaced) {
        pub spec: Opaque,
        pub status: ViewStatus,
    }
}

resource! {
    /// Changes one object on a cluster.
    pub struct ManagedClusterAction("action.open-cluster-management.io", "v1beta1", "managedclusteractions", Namespaced) {
        pub spec: Opaque,
    }
}

resource! {
    /// Objects that a cluster is to apply.
    pub struct ManifestWork(WORK_GROUP, "v1", "manifestworks", Namespaced) {
        pub spec: Opaque,
        pub status: ManifestWorkStatus,
    }
}

resource! {
    /// Read only as the container of a ManifestWork's spec.
    pub struct ManifestWorkReplicaSet(WORK_GROUP, "v1alpha1", "manifestworkreplicasets", Namespaced) {
        pub spec: WorkTemplateSpec,
    }
}

shapes! {
    pub struct ReplicaSpec {
        pub remediation_action: String,
        /// Whether the templates still hold `{{hub`. Their text is not kept.
        #[serde(rename = "policy-templates", deserialize_with = "has_hub_text")]
        pub is_unresolved: bool,
    }

    pub struct ViewStatus {
        pub conditions: Vec<Condition>,
        pub result: Opaque,
    }

    pub struct ManifestWorkStatus {
        pub conditions: Vec<Condition>,
        pub resource_status: Opaque,
    }

    pub struct WorkTemplateSpec {
        pub manifest_work_template: Opaque,
    }
}

fn has_hub_text<'de, D: Deserializer<'de>>(json: D) -> Result<bool, D::Error> {
    Ok(Box::<RawValue>::deserialize(json)?.get().contains("{{hub"))
}
