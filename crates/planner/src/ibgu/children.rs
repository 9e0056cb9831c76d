//! The templates and the upgrades that an ImageBasedGroupUpgrade is carried out by, as TALM makes them.

use serde_json::{Value, json};
use waveguide_api::Object;
use waveguide_api::resources::ocm::{EXPECTED_VALUES, ManifestWorkReplicaSet};
use waveguide_api::resources::*;
use waveguide_api::selector::{Operator, Requirement, Selector};

use super::{is_left_alone, label};
use crate::ocm::SUFFIX;

/// On each upgrade: the name of its ImageBasedGroupUpgrade.
pub const LABEL: &str = "ibgu";
const NO_IMPORT: &str = "import.open-cluster-management.io/disable-auto-import";
const LCA_GROUP: &str = "lca.openshift.io";

pub fn upgrade_name(ibgu: &ImageBasedGroupUpgrade, item: usize) -> String {
    format!("{}-{}-{item}", ibgu.name(), ibgu.spec.plan[item].actions.join("-").to_lowercase())
}

fn template_name(ibgu: &ImageBasedGroupUpgrade, action: &str) -> String {
    format!("{}-{}", ibgu.name(), action.to_lowercase())
}

fn child<T: Object>(ibgu: &ImageBasedGroupUpgrade, name: String, spec: Value) -> Value {
    let mut owner = ibgu.as_owner();
    (owner.controller, owner.block_owner_deletion) = (Some(true), Some(true));
    let metadata = json!({"name": name, "namespace": ibgu.ns(), "ownerReferences": [owner]});
    json!({"apiVersion": T::api_version(&()), "kind": T::KIND, "metadata": metadata, "spec": spec})
}

fn lacking(action: &str, result: &str) -> Requirement {
    Requirement { key: label(action, result), operator: Some(Operator::DoesNotExist), values: Vec::new() }
}

fn narrowed(selector: &Selector, action: &str) -> Vec<Selector> {
    let having = |action: &str, result: &str| {
        let mut selector = selector.clone();
        selector.match_labels.insert(label(action, result), String::new());
        selector
    };
    match action {
        "Upgrade" => vec![having("Prep", "completed")],
        "Rollback" | "FinalizeUpgrade" => vec![having("Upgrade", "completed")],
        "FinalizeRollback" => vec![having("Rollback", "completed")],
        "AbortOnFailure" => vec![having("Prep", "failed"), having("Upgrade", "failed")],
        _ => {
            let mut selector = selector.clone();
            selector.match_expressions.extend((action == "Abort").then(|| lacking("Upgrade", "completed")));
            vec![selector]
        }
    }
}

/// The ClusterGroupUpgrade of one item of a valid plan.
pub fn upgrade(ibgu: &ImageBasedGroupUpgrade, index: usize) -> Value {
    let item = &ibgu.spec.plan[index];
    let selectors = ibgu.spec.cluster_label_selectors.iter().flat_map(|it| narrowed(it, &item.actions[0]));
    let spared = ibgu.status.clusters.iter().any(is_left_alone).then(|| lacking("Prep", "refused"));
    let selectors = selectors.map(|mut selector| {
        selector.match_expressions.extend(spared.clone());
        selector
    });
    let (mut before, mut after) = (json!({}), json!({}));
    if item.actions.iter().any(|action| action == "Upgrade") {
        (before["addClusterAnnotations"], after["removeClusterAnnotations"]) =
            (json!({NO_IMPORT: "true"}), json!([NO_IMPORT]));
    }
    let spec = json!({
        "enable": true,
        "clusterLabelSelectors": Vec::from_iter(selectors),
        "manifestWorkTemplates": Vec::from_iter(item.actions.iter().map(|action| template_name(ibgu, action))),
        "remediationStrategy": item.rollout_strategy,
        "preCachingConfigRef": {},
        "actions": {"beforeEnable": before, "afterCompletion": after},
    });
    let mut upgrade = child::<ClusterGroupUpgrade>(ibgu, upgrade_name(ibgu, index), spec);
    upgrade["metadata"]["labels"] = json!({LABEL: ibgu.name()});
    for (key, value) in [SUFFIX, EXPECTED_DURATION].into_iter().filter_map(|key| Some((key, ibgu.annotation(key)?))) {
        upgrade["metadata"]["annotations"][key] = value.into();
    }
    upgrade
}

/// The ManifestWorkReplicaSet of one action. `sent` are the hub's ConfigMaps and then its pull secret, as far as they
/// exist, which only `Prep` takes along.
pub fn template(ibgu: &ImageBasedGroupUpgrade, action: &str, sent: &[Value]) -> Value {
    let stage = if ["Prep", "Upgrade", "Rollback"].contains(&action) { action } else { "Idle" };
    let mut manifests = Vec::from_iter(sent.iter().filter(|_| stage == "Prep").cloned().map(|mut object| {
        let own = ["name", "namespace", "labels", "annotations"];
        object["metadata"]
            .as_object_mut()
            .into_iter()
            .for_each(|meta| meta.retain(|key, _| own.contains(&key.as_str())));
        if object["kind"] == Secret::KIND {
            object["metadata"]["namespace"] = "openshift-lifecycle-agent".into();
        }
        object
    }));
    manifests.push(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {
            "name": "open-cluster-management:klusterlet-work:ibu-role",
            "labels": {"open-cluster-management.io/aggregate-to-work": "true"},
        },
        "rules": [{
            "apiGroups": [LCA_GROUP], "resources": ["imagebasedupgrades"],
            "verbs": ["get", "list", "watch", "create", "update", "patch", "delete"],
        }],
    }));
    let spec = IbuSpec { stage: stage.into(), ..ibgu.spec.ibu_spec.clone() };
    let mut own = json!({"apiVersion": format!("{LCA_GROUP}/v1"), "kind": "ImageBasedUpgrade", "metadata": {"name": "upgrade"}, "spec": spec});
    for (key, value) in ibgu.metadata.annotations.iter().flatten().filter(|(key, _)| key.contains(LCA_GROUP)) {
        own["metadata"]["annotations"][key] = value.as_str().into();
    }
    manifests.push(own);

    let (lower, [completed, running]) =
        (stage.to_lowercase(), ["Completed", "InProgress"].map(|it| format!("{stage}{it}")));
    let feedback = match stage {
        "Idle" => [
            ("isIdle".into(), stage, "status"),
            ("idleConditionReason".into(), stage, "reason'"),
            ("idleConditionMessages".into(), stage, "message"),
        ],
        _ => [
            (format!("is{completed}"), &*completed, "status"),
            (format!("{lower}InProgressConditionMessage"), &*running, "message'"),
            (format!("{lower}CompletedConditionMessages"), &*completed, "message"),
        ],
    };
    let expected =
        format!(r#"[{{"manifestIndex":{},"name":"{}","value":"True"}}]"#, manifests.len() - 1, feedback[0].0);
    let paths = feedback.map(|(name, kind, field)| json!({"name": name, "path": format!(r#".status.conditions[?(@.type=="{kind}")].{field}"#)}));
    let config = json!({
        "resourceIdentifier": {"group": LCA_GROUP, "resource": "imagebasedupgrades", "name": "upgrade", "namespace": ""},
        "feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}],
    });
    let work = json!({"deleteOption": {"propagationPolicy": "Orphan"}, "manifestConfigs": [config], "workload": {"manifests": manifests}});
    let spec = json!({"placementRefs": [{"name": "dummy"}], "manifestWorkTemplate": work});
    let mut template = child::<ManifestWorkReplicaSet>(ibgu, template_name(ibgu, action), spec);
    template["metadata"]["annotations"] = json!({EXPECTED_VALUES: expected});
    template
}
