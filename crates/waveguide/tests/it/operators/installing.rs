//! Groups, accounts and a CSV's life.

use serde_json::json;

use super::toys::*;
use super::*;

#[test]
fn a_scoped_account_limits_what_is_installed() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "scoped", &[toy("scoped", 1)]);
    space.apply(&olm("OperatorGroup", "group", "targetNamespaces: [scoped], serviceAccountName: installer"));
    space.subscribe("scoped", "");
    let plan = space.plan("scoped", "scoped.v1.0.0");
    assert!(
        space.condition("installplans", &plan, "Installed", "InstallCheckFailed").contains("installer does not exist")
    );
    space.kubectl("create rolebinding installer --clusterrole cluster-admin --serviceaccount scoped:installer");
    space.kubectl("create serviceaccount installer");
    let why = space.condition("installplans", &plan, "Installed", "InstallComponentRetrying");
    assert!(why.contains("system:serviceaccount:scoped:installer") && why.contains("clusterroles"), "{why}");
    assert!(space.all("deployments").is_empty());
    space.kubectl("create clusterrolebinding scoped --clusterrole cluster-admin --serviceaccount scoped:installer");
    space.runs(&["scoped.v1.0.0"]);
}

#[test]
fn rights_follow_the_targets_and_the_deployment_its_subscription() {
    let Some(rig) = Rig::shared() else { return };
    let (space, target) = (Space::with(&rig, "home", &[toy("roam", 1)]), Space::new(&rig.cluster, "away"));
    let may = |namespace: &str| {
        rig.cluster
            .kubectl(&format!("auth can-i get things.roam.example -n {namespace} --as system:serviceaccount:home:roam"))
            .code
            == 0
    };
    let pod = || space.get("deployments", "roam")["spec"]["template"].take();
    space.apply(&olm("OperatorGroup", "group", ""));
    space.subscribe("roam", "");
    space.runs(&["roam.v1.0.0"]);
    assert!(may("default"));
    target.kubectl("label namespace away roam=yes");
    space.apply(&olm("OperatorGroup", "group", "selector: {matchLabels: {roam: 'yes'}}"));
    until("its rights are narrowed", || !may("default"));
    assert!(may("away") && pod()["metadata"]["annotations"]["olm.targetNamespaces"] == "away");

    space.subscribe("roam", "config: {env: [{name: LEVEL, value: debug}]}");
    until("the config is applied", || pod()["spec"]["containers"][0]["env"][0]["value"] == "debug");
    space.runs(&["roam.v1.0.0"]);
    space.kubectl("delete deployment roam");
    space.is("roam.v1.0.0", "Installing", "InstallWaiting");
    space.runs(&["roam.v1.0.0"]);
    let operator = rig.cluster.get("/apis/operators.coreos.com/v1/operators/roam.home");
    assert_eq!(
        operator["status"]["components"]["refs"][1]["conditions"][0],
        json!({"type": "Installed", "status": "True"})
    );
}

#[test]
fn a_successor_waits_for_the_veto_and_deleting_it_brings_the_old_one_back() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "veto", &[toy("veto", 1), toy("veto", 2)]);
    let image = || space.get("deployments", "veto")["spec"]["template"]["spec"]["containers"][0]["image"].take();
    let say = |field: &str, status: &str| {
        let body = json!({"spec": {field: [{"type": "Upgradeable", "status": status, "reason": "Busy", "message": "migrating"}]}});
        rig.cluster.call(
            "PATCH",
            "/apis/operators.coreos.com/v2/namespaces/veto/operatorconditions/veto.v1.0.0",
            body,
            200,
        );
    };
    space.pin("veto");
    space.runs(&["veto.v1.0.0"]);
    say("conditions", "False");
    space.approve("veto", "veto.v2.0.0");
    space.is("veto.v2.0.0", "Pending", "OperatorConditionNotUpgradeable");
    assert_eq!(image(), "manager:1");
    say("overrides", "True");
    space.is("veto.v2.0.0", "Installing", "InstallWaiting");
    let uid = space.get("deployments", "veto")["metadata"]["uid"].take();
    space.kubectl("delete csv veto.v2.0.0");
    space.runs(&["veto.v1.0.0"]);
    assert_eq!([image(), space.get("deployments", "veto")["metadata"]["uid"].take()], [json!("manager:1"), uid]);
}

#[test]
fn a_failed_csv_is_replaced_only_under_fail_forward() {
    let Some(rig) = Rig::shared() else { return };
    let mut broken = toy("forward", 2);
    broken.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["replicas"] = (-1).into();
    let space = Space::with(&rig, "forward", &[toy("forward", 1), broken, toy("forward", 3)]);
    space.subscribe("forward", "startingCSV: forward.v1.0.0");
    until("the second has failed", || {
        space.start_pods();
        space.get("clusterserviceversions", "forward.v2.0.0")["status"]["reason"] == "InstallComponentFailed"
    });
    let why =
        space.condition("installplans", &space.plan("forward", "forward.v3.0.0"), "Installed", "InstallCheckFailed");
    assert!(why.contains("waits for forward.v2.0.0 to succeed"), "{why}");
    space.apply(&olm(
        "OperatorGroup",
        "group",
        "targetNamespaces: [forward], upgradeStrategy: TechPreviewUnsafeFailForward",
    ));
    space.runs(&["forward.v3.0.0"]);
}
