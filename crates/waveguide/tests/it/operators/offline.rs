//! `operator` and `check`, with no hub.

use serde_json::json;

use super::*;

#[test]
fn the_real_catalog_resolves_as_olm_would_have_it() {
    let Some(data) = samples() else { return };
    let operator = |words: &str| {
        run(waveguide(&format!("operator {words} --catalog")).arg(data.join("olm/catalogs/operatorhub")), "")
    };
    for (words, plans) in [
        ("cloudnative-pg --installed cloudnative-pg.v1.23.3", json!([["cloudnative-pg.v1.24.0"]])),
        ("cloudnative-pg --installed cloudnative-pg.v1.19.99", json!([["cloudnative-pg.v1.24.0"]])),
        (
            "cloudnative-pg --starting-csv cloudnative-pg.v1.22.1",
            json!([["cloudnative-pg.v1.22.1"], ["cloudnative-pg.v1.24.0"]]),
        ),
        ("limitador-operator --installed limitador-operator.v0.4.0", json!([])),
        (
            "limitador-operator --installed limitador-operator.v0.4.0 --channel alpha",
            json!([["limitador-operator.v0.5.0"]]),
        ),
        ("node-healthcheck-operator", json!([["node-healthcheck-operator.v0.7.0", "self-node-remediation.v0.9.0"]])),
        (
            "kuadrant-operator --installed authorino-operator.v0.10.0",
            json!([["kuadrant-operator.v0.6.1", "limitador-operator.v0.7.0"]]),
        ),
    ] {
        assert_eq!(operator(&format!("resolve -o json --package {words}")).json(0)["plans"], plans, "{words}");
    }
    let moving = "--installed kuadrant-operator.v0.4.1 --subscribed authorino-operator.v0.9.0 --subscribed limitador-operator.v0.6.0";
    operator(&format!("resolve --package kuadrant-operator {moving}"))
        .says(0, "Plan 1: authorino-operator.v0.10.0, kuadrant-operator.v0.5.0, limitador-operator.v0.7.0");
    operator("resolve --package kuadrant-operator --installed authorino-operator.v0.4.0")
        .says(1, "requires authorino-operator 0.13.0");
    operator("resolve --package cloudnative-pg --channel v1.22.1").says(1, "startingCSV: cloudnative-pg.v1.22.1");
    operator("resolve --package etcd --installed nothing").says(2, "no package of the catalog");
    assert_eq!(operator("list -o json").json(0)["packages"].as_array().unwrap().len(), 9);
    operator("list --package etcd").says(0, "etcdoperator.v0.9.4");
}

#[test]
fn an_operator_policy_is_checked_against_files_and_a_bad_field_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let check = |rest: &str, phase: &str| {
        let status = "status: {installedCSV: op.v1.0.0, currentCSV: op.v1.0.0, conditions: [{type: ChannelDeprecated, status: 'True', message: old}]},";
        let objects = [
            placed(&olm("OperatorGroup", "any", ""), "a", ""),
            placed(&olm("Subscription", "op", "name: op"), "a", status),
            placed(&olm("ClusterServiceVersion", "op.v1.0.0", ""), "a", &format!("status: {{phase: {phase}}},")),
            "{apiVersion: v1, kind: Namespace, metadata: {name: a}}".into(),
        ];
        std::fs::write(folder.path().join("cluster.yaml"), objects.join("\n---\n")).unwrap();
        let spec =
            format!("complianceType: musthave, upgradeApproval: None, subscription: {{name: op, namespace: a{rest}");
        run(
            waveguide("check -f - --against cluster.yaml").current_dir(&folder),
            &operator_policy("op", "inform", &spec),
        )
    };
    check("}", "Succeeded").says(0, "op.v1.0.0 has Succeeded");
    check("}", "Failed").says(1, "op.v1.0.0 is Failed");
    check("}, versions: ['op.v2.0.0, op.v3.0.0']", "Succeeded").says(1, "allows only op.v2.0.0, op.v3.0.0");
    check("}, complianceConfig: {deprecationsPresent: NonCompliant}", "Succeeded").says(1, "ChannelDeprecated: old");
    check("}, complianceConfig: {catalogSourceUnhealthy: NonCompliant}", "Succeeded").says(1, "was not found");
    check("}, operatorGroup: {name: own, targetNamespaces: [b]}", "Succeeded").says(1, "differs from own");
    check("}, versions: ['']", "Succeeded").says(2, "holds only empty names");
    check(", startingCsv: x}", "Succeeded").says(2, "did you mean startingCSV?");
    check(", installPlanApproval: Manual}", "Succeeded").says(2, "use spec.upgradeApproval");
}
