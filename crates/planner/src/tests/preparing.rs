use std::sync::Arc;

use serde_json::json;
use waveguide_api::Key;
use waveguide_api::resources::*;

use super::model::{Model, key};

#[test]
fn the_plan_puts_canaries_first_and_leaves_out_compliant_clusters() {
    let mut model = Model::new("a b c d e f", "p");
    model.comply("b", "p");
    let spec = "{clusterLabelSelectors: [{}], managedPolicies: [p], enable: false, remediationStrategy: {maxConcurrency: 2, canaries: [d, d]}}";
    assert_eq!(model.add("u", spec).state("u"), "NotEnabled: Not enabled");
    assert_eq!(json!(model.cgu("u").status.remediation_plan), json!([["d"], ["a", "c"], ["e", "f"]]));
    assert_eq!(json!(model.cgu("u").status)["status"], json!({}));
    assert_eq!((model.reason("u", "a").as_str(), model.fixes.len()), ("NotEnabled", 0));
}

#[test]
fn named_clusters_go_before_selected_ones() {
    let mut model = Model::new("a b c d", "p");
    for (name, value) in [("a", ""), ("b", "1"), ("c", "x=y")] {
        let cluster = Arc::make_mut(model.clusters.get_mut(&Key::global(name)).unwrap());
        cluster.metadata.labels = Some([("k".into(), value.into())].into());
    }
    let spec = "{clusters: [d, b, d], clusterSelector: [k, k=1, k=x=y], managedPolicies: [p], enable: false}";
    model.add("u", spec).settle();
    assert_eq!(json!(model.cgu("u").status.remediation_plan), json!([["d", "b", "a"]]));
    assert_eq!(model.cgu("u").status.computed_max_concurrency, 3);
}

#[test]
fn each_failed_check_has_talms_message() {
    let select = "ClusterNotFound: Unable to select clusters:";
    for (spec, state) in [
        ("{clusters: [a, x, z]}", format!("{select} cluster x is not a ManagedCluster")),
        (
            "{clusters: [a], remediationStrategy: {canaries: [b]}}",
            format!("{select} canary cluster b is not in the list of clusters"),
        ),
        (
            "{managedPolicies: [p]}",
            format!(
                "{select} cannot obtain all the details about the clusters in the CR: no cluster specified for remediation"
            ),
        ),
        (
            "{clusters: [a], managedPolicies: [x, p, z]}",
            "NotAllManagedPoliciesExist: Missing managed policies: [x z] ".into(),
        ),
        (
            "{clusterSelector: [none], managedPolicies: [p]}",
            "NotAllManagedPoliciesExist: Missing managed policies: [p] ".into(),
        ),
        (
            "{clusters: [a], managedPolicies: [x, bad]}",
            "NotAllManagedPoliciesExist: Invalid managed policies: [bad] ".into(),
        ),
        (
            "{clusters: [a], managedPolicies: [q, p]}",
            "UnresolvableDenpendency: Managed Policy q depends on p, which is to be remediated later".into(),
        ),
        (
            "{clusters: [a], manifestWorkTemplates: [t]}",
            "NotAllManifestTemplatesExist: Missing manifest templates: [t]".into(),
        ),
    ] {
        let mut model = Model::new("a b", "p q");
        model.policy(&key("bad"), json!([{"complianceType": "musthave"}]));
        let needs = Dependency { kind: "Policy".into(), name: "p".into(), ..Default::default() };
        Arc::make_mut(model.policies.get_mut(&key("q")).unwrap()).spec.dependencies.push(needs);
        assert_eq!(model.add("u", spec).state("u"), state);
        assert!(model.fixes.is_empty() && model.notices.len() <= 2, "{spec}");
    }
}

#[test]
fn a_name_in_two_namespaces_is_refused_even_if_not_listed() {
    let mut model = Model::new("a", "p q.v1");
    model.policy(&Key::new("other", "q.v1"), json!([]));
    assert_eq!(
        model.add("u", "{clusters: [a], managedPolicies: [p]}").state("u"),
        r#"AmbiguousManagedPoliciesNames: Managed policy name should be unique, but was found in multiple namespaces: {"q.v1":["ns","other"]} "#
    );
}

#[test]
fn met_policies_are_skipped_unless_they_check_status_or_were_edited() {
    let mut model = Model::new("a b", "met edited enforced");
    let subscription = json!({"apiVersion": "o/v1", "kind": "Subscription", "metadata": {"name": "s", "namespace": "n"}, "status": {}});
    let forbidden = json!({"complianceType": "mustnothave", "objectDefinition": subscription});
    model.policy(&key("gate"), json!([{"complianceType": "musthave", "objectDefinition": subscription}, forbidden]));
    ["met", "edited", "gate"].iter().for_each(|policy| model.comply("a b", policy));
    model.bound.get_mut("a").unwrap()[1].revision = "2".into();
    model.bound.get_mut("b").unwrap()[2].action = Some(Action::Enforce);
    model.add("u", "{clusters: [a, b], managedPolicies: [met, edited, enforced, gate], enable: false}").settle();
    let status = json!(model.cgu("u").status);
    assert_eq!(status["managedPoliciesCompliantBeforeUpgrade"], json!(["met"]));
    assert_eq!(status["managedPoliciesNs"], json!({"edited": "ns", "gate": "ns"}));
    assert_eq!(
        status["managedPoliciesContent"],
        json!({"gate": r#"[{"kind":"Subscription","name":"s","apiVersion":"o/v1","namespace":"n"}]"#})
    );
    assert_eq!(status["remediationPlan"], json!([["a"]]));
}

#[test]
fn an_empty_plan_succeeds_at_once() {
    let mut model = Model::new("a b", "p");
    model.comply("a b", "p");
    let state =
        model.add("u", "{clusters: [a, b], managedPolicies: [p], remediationStrategy: {canaries: [b]}}").state("u");
    assert_eq!(state, "Completed: All clusters already compliant with the specified managed policies");
    assert_eq!(model.outcomes("u"), "b=complete a=complete");
}

#[test]
fn a_blocked_upgrade_edits_nothing_and_keeps_its_time() {
    let mut model = Model::new("a b", "p");
    model.comply("a", "p");
    model.stuck.insert("b".into());
    model.add("u", "{clusters: [a, b], managedPolicies: [p], remediationStrategy: {timeout: 1}, blockingCRs: [{name: first, namespace: ns}], actions: {afterCompletion: {addClusterLabels: {done: ''}}}}");
    assert_eq!(model.state("u"), "MissingBlockingCR: Missing blocking CRs: [first]");
    model.add("first", "{clusters: [a], enable: false}").wait(600);
    assert_eq!(model.state("u"), "IncompleteBlockingCR: Blocking CRs that are not completed: [first]");
    assert_eq!((model.edits.len(), model.reason("u", "b").as_str()), (0, "Blocked"));
    model.cgu("first").spec.enable = None;
    model.wait(60);
    assert_eq!((model.cgu("u").status.phase(), model.edits.len()), (Phase::InProgress, 1));
    model.wait(1);
    assert_eq!(model.cgu("u").status.phase(), Phase::Failed);
}

#[test]
fn partial_blockers_may_fail_and_may_filter() {
    for (clusters, outcomes, phase) in [("a, b", "a=complete", Phase::Complete), ("b", "", Phase::Failed)] {
        let mut model = Model::new("a b", "p q");
        model.stuck.insert("b".into());
        model.add("first", "{clusters: [a, b], managedPolicies: [p], remediationStrategy: {timeout: 1}}");
        model.add(
            "u",
            &format!("{{clusters: [{clusters}], managedPolicies: [q], blockingCRs: [{{name: first, namespace: ns}}]}}"),
        );
        model.wait(100);
        assert!(model.state("u").starts_with("IncompleteBlockingCR"));
        Model::annotate(&mut model.upgrades, "u", "ran.openshift.io/blocking-cgu-completion-mode", "partial");
        Model::annotate(&mut model.upgrades, "u", "ran.openshift.io/blocking-cgu-cluster-filtering", "true");
        model.settle();
        assert_eq!((model.outcomes("u").as_str(), model.cgu("u").status.phase()), (outcomes, phase));
    }
}
