//! What the generator does for Gatekeeper's constraints and Kyverno's policies.

use serde_json::{Value, json};
use waveguide_api::resources::POLICY_GROUP;

use super::fields::Levels;
use super::policy::policy_version;
use crate::Source;
use crate::source::{group_version, map_at};

const CONSTRAINTS: &str = "constraints.gatekeeper.sh";

/// Applies the settings for Gatekeeper, and says whether the object is then a policy template as it is.
pub fn prepare(object: &mut Value, levels: &Levels) -> bool {
    let group = group_version(object["apiVersion"].as_str().unwrap_or_default()).0;
    let (is_constraint, is_template) =
        (group == CONSTRAINTS, group == "templates.gatekeeper.sh" && object["kind"] == "ConstraintTemplate");
    if let Some(action) = levels.get("gatekeeperEnforcementAction").as_str().filter(|_| is_constraint) {
        map_at(object, &["spec"]).insert("enforcementAction".into(), action.into());
    }
    let is_direct = (is_constraint || is_template) && !levels.flag("informGatekeeperPolicies", true);
    if is_direct {
        map_at(object, &["metadata", "annotations"])
            .insert(format!("{POLICY_GROUP}/severity"), levels.text("severity", "low").into());
    }
    is_direct
}

/// The ConfigurationPolicies that report what the object finds.
pub fn templates(object: &Source, levels: &Levels) -> Vec<Value> {
    let (api_version, kind, name) = (object.text("/apiVersion"), object.text("/kind"), object.text("/metadata/name"));
    let template = |prefix: &str, compliance: &str, objects: &[Value]| {
        let objects =
            Value::from_iter(objects.iter().map(|it| json!({"complianceType": compliance, "objectDefinition": it})));
        let spec = json!({
            "namespaceSelector": {"exclude": ["kube-*"], "include": ["*"]}, "remediationAction": "inform",
            "severity": levels.text("severity", "low"), "object-templates": objects,
        });
        json!({"apiVersion": policy_version(), "kind": "ConfigurationPolicy", "metadata": {"name": format!("{prefix}-{name}")}, "spec": spec})
    };
    match (group_version(api_version), kind) {
        (("kyverno.io", _), "ClusterPolicy" | "Policy") if levels.flag("informKyvernoPolicies", true) => {
            let report = |kind| json!({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": kind, "results": [{"policy": name, "result": "fail"}]});
            vec![template("inform-kyverno", "mustnothave", &["ClusterPolicyReport", "PolicyReport"].map(report))]
        }
        ((CONSTRAINTS, "v1beta1"), _) if levels.flag("informGatekeeperPolicies", true) => {
            let clean = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "status": {"totalViolations": 0}});
            let denial = json!({"constraint_action": "deny", "constraint_kind": kind, "constraint_name": name, "event_type": "violation"});
            vec![
                template("inform-gatekeeper-audit", "musthave", &[clean]),
                template(
                    "inform-gatekeeper-admission",
                    "mustnothave",
                    &[json!({"apiVersion": "v1", "kind": "Event", "annotations": denial})],
                ),
            ]
        }
        _ => Vec::new(),
    }
}
