//! The kinds of an OCM hub that Waveguide reads or writes there. It serves only the ManifestWorkReplicaSet itself.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use super::generated::{Form, Generable, Generated};
use super::{Opaque, POLICY_GROUP, WAVE};
use crate::{Condition, Labels, ObjectMeta};

/// The label that tells a cluster's copy of a Policy from the root.
pub const ROOT_POLICY: &str = "policy.open-cluster-management.io/root-policy";
/// The two labels that tie an object to its ClusterGroupUpgrade.
pub const OWNER: &str = "openshift-cluster-group-upgrades/clusterGroupUpgrade";
pub const OWNER_NAMESPACE: &str = "openshift-cluster-group-upgrades/clusterGroupUpgradeNamespace";
/// The label that ties an object to its Rollout, by UID.
pub const OWNER_ROLLOUT: &str = "waveguide.dev/rollout-uid";

pub const FOR_POLICY: &str = "openshift-cluster-group-upgrades/forPolicy";
pub const APP: &str = "app";
pub const NO_BACKUP: &str = "velero.io/exclude-from-backup";
/// An annotation: the object's entry in `status.safeResourceNames`.
pub const RNAME: &str = "cluster-group-upgrades-operator/rname";

/// An annotation: the feedback that makes a work done.
pub const EXPECTED_VALUES: &str = "openshift-cluster-group-upgrades/expectedValues";
/// The label of the views and actions through which clusters are updated.
pub const FOR_UPDATE: &str = "waveguide.dev/update";

const WORK_GROUP: &str = "work.open-cluster-management.io";

resource! {
    /// A Policy as the propagator copied it into a cluster's namespace.
    #[serde(from = "WholeReplica")]
    pub struct ReplicatedPolicy(POLICY_GROUP, "v1", "policies", Namespaced) {
        pub is_enforce: bool,
        /// Whether its templates still hold `{{hub`.
        pub is_unresolved: bool,
        /// Whether an old TALM made it, and not the propagator.
        pub is_talms: bool,
        pub wave: Option<String>,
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
    /// A template for a ClusterGroupUpgrade's manifestWorkTemplates. By itself it changes no cluster.
    pub struct ManifestWorkReplicaSet(WORK_GROUP, "v1alpha1", "manifestworkreplicasets", Namespaced) {
        /// The template.
        pub spec: WorkTemplateSpec,
    }
}

shapes! {
    pub struct ViewStatus {
        pub conditions: Vec<Condition>,
        pub result: Opaque,
    }

    pub struct ManifestWorkStatus {
        pub conditions: Vec<Condition>,
        pub resource_status: Opaque,
    }

    pub struct WorkTemplateSpec {
        /// The spec of a ManifestWork.
        pub manifest_work_template: Opaque,
        /// Ignored: the upgrade chooses the clusters.
        pub placement_refs: Vec<Opaque>,
    }

    /// An entry of the annotation [`EXPECTED_VALUES`].
    pub struct Expectation {
        pub manifest_index: i64,
        pub name: String,
        pub value: String,
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
struct WholeReplica {
    #[serde(deserialize_with = "crate::meta::read_metadata")]
    #[schemars(skip)]
    metadata: ObjectMeta,
    spec: ReplicaSpec,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct ReplicaSpec {
    #[serde(default, rename = "remediationAction")]
    action: String,
    #[serde(default, rename = "policy-templates", deserialize_with = "has_hub_text")]
    is_unresolved: bool,
}

impl From<WholeReplica> for ReplicatedPolicy {
    fn from(WholeReplica { metadata, spec }: WholeReplica) -> Self {
        let ObjectMeta { name, namespace, resource_version, labels, annotations, .. } = metadata;
        Self {
            metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() },
            is_enforce: spec.action.eq_ignore_ascii_case("enforce"),
            is_unresolved: spec.is_unresolved,
            is_talms: labels.is_some_and(|labels| labels.contains_key(OWNER)),
            wave: annotations.and_then(|mut annotations| annotations.remove(WAVE)),
            ..Self::default()
        }
    }
}

pub fn expectations(annotation: Option<&str>) -> serde_json::Result<Vec<Expectation>> {
    annotation.filter(|text| !text.trim().is_empty()).map_or(Ok(Vec::new()), serde_json::from_str)
}

impl ManifestWorkReplicaSet {
    /// What an agent gets of it, as JSON.
    pub fn document(&self) -> String {
        let expected = crate::Object::annotation(self, EXPECTED_VALUES);
        serde_json::json!({"spec": self.spec.manifest_work_template, "expected": expected}).to_string()
    }
}

/// The rollout that these labels name: an upgrade's `<namespace>/<name>`, or a Rollout's UID. What
/// Rollouts share for cluster updates goes by [`FOR_UPDATE`].
pub fn owner_in(labels: &Labels) -> Option<String> {
    match (labels.get(OWNER_NAMESPACE), labels.get(OWNER)) {
        (Some(namespace), Some(name)) => Some(format!("{namespace}/{name}")),
        // An action has both in one label. The slash keeps that apart from a UID.
        (None, Some(both)) => Some(format!("/{both}")),
        _ if labels.contains_key(FOR_UPDATE) => Some(FOR_UPDATE.into()),
        _ => labels.get(OWNER_ROLLOUT).cloned(),
    }
}

fn has_hub_text<'de, D: Deserializer<'de>>(json: D) -> Result<bool, D::Error> {
    Ok(Box::<RawValue>::deserialize(json)?.get().contains("{{hub"))
}
