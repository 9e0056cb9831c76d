//! Groups, accounts and a CSV's life.

use base64::prelude::*;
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
    let toys = [1, 2].map(|major| {
        let mut toy = toy("veto", major);
        toy.others.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": {"version": major.to_string()}}));
        toy.csv["spec"]["webhookdefinitions"] = json!([{"type": "ValidatingAdmissionWebhook", "generateName": "v.veto.example",
            "deploymentName": "veto", "admissionReviewVersions": ["v1"], "sideEffects": "None", "webhookPath": format!("/v{major}")}]);
        toy
    });
    let space = Space::with(&rig, "veto", &toys);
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
    assert!(
        space.kubectl("get validatingwebhookconfigurations -o yaml -l olm.owner.namespace=veto").contains("path: /v1")
    );
    space.kubectl("delete csv veto.v2.0.0");
    space.runs(&["veto.v1.0.0"]);
    assert_eq!(space.kubectl("get configmap own -o jsonpath={.data.version}"), "1");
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

#[test]
fn reinstalling_and_uninstalling_lose_nothing_that_was_stored() {
    let Some(rig) = Rig::shared() else { return };
    let (mut old, mut new) = (toy("keeps", 1), toy("keeps", 2));
    new.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["backup"] = json!({"type": "string"});
    old.others.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "default"}}));
    let space = Space::with(&rig, "keeps", &[old, new]);
    space.kubectl("create secret generic login --from-literal password=real");
    space.kubectl("create serviceaccount keeps");
    space.subscribe("keeps", "startingCSV: keeps.v1.0.0");
    space.runs(&["keeps.v2.0.0"]);
    rig.cluster.shows(
        &space.path("subscriptions", "keeps"),
        "/metadata/annotations/waveguide.dev~1last-succeeded",
        "keeps.v2.0.0",
    );
    space.apply("{apiVersion: keeps.example/v1, kind: Thing, metadata: {name: dear}, backup: here}");
    space.kubectl("delete csv keeps.v2.0.0");
    space.runs(&["keeps.v2.0.0"]);
    assert_eq!(space.all("installplans").len(), 3);

    space.kubectl("delete subscription/keeps csv/keeps.v2.0.0");
    assert_eq!(space.kubectl("get secret/login serviceaccount/keeps -o jsonpath={..password}"), "cmVhbA==");
    space.subscribe("keeps", "startingCSV: keeps.v1.0.0");
    assert!(
        space
            .says("keeps", "InstallPlanFailed", "InstallComponentFailed")
            .contains("keeps/dear would lose \"/backup\"")
    );
}

#[test]
fn a_bundle_inside_its_catalog_is_installed_and_a_kind_that_is_not_allowed_is_named() {
    let Some(rig) = Rig::shared() else { return };
    let (first, mut second) = (toy("inline", 1), toy("inline", 2));
    second.others.push(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}}));
    let space = Space::with(&rig, "inline", std::slice::from_ref(&second));
    let objects = [&first.csv, &first.crd]
        .map(|it| json!({"type": "olm.bundle.object", "value": {"data": BASE64_STANDARD.encode(it.to_string())}}));
    let text = catalog(&[first, second]).replace("registry.invalid/inline:1.0.0", "");
    space.publish(
        &rig,
        "second",
        &text.replacen("\"properties\":[", &format!("\"properties\":[{},{},", objects[0], objects[1]), 1),
    );
    space.subscribe("inline", "startingCSV: inline.v1.0.0");
    space.runs(&["inline.v1.0.0"]);
    assert!(space.says("inline", "InstallPlanFailed", "InstallComponentFailed").contains("a Job of batch/v1"));
}
