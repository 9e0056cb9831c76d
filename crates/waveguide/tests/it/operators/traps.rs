//! Where OLM is known to go wrong.

use serde_json::json;

use super::toys::*;
use super::*;

const MANUAL: &str = "installPlanApproval: Manual";

#[test]
fn a_new_subscription_adopts_the_csv_that_outlived_the_old_one() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "orphan", &[toy("orphan", 1), toy("orphan", 2)]);
    space.pin("orphan");
    space.runs(&["orphan.v1.0.0"]);
    space.kubectl("delete subscription orphan");
    let before = space.fingerprint("orphan");
    space.subscribe("orphan", MANUAL);
    space.plan("orphan", "orphan.v2.0.0");
    assert_eq!(space.get("subscriptions", "orphan")["status"]["installedCSV"], "orphan.v1.0.0");
    assert_eq!(space.fingerprint("orphan"), before);
}

#[test]
fn an_automatic_subscription_names_the_manual_one_that_makes_it_wait() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "mixed", &[toy("eager", 1), toy("wary", 1)]);
    space.subscribe("wary", MANUAL);
    space.subscribe("eager", "");
    assert!(space.says("eager", "InstallPlanPending", "RequiresApproval").contains("the Subscription wary is Manual"));
}

#[test]
fn a_rollout_does_not_approve_a_plan_that_moves_a_pinned_neighbour() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "pair", &[toy("asked", 1), toy("pinned", 1), toy("pinned", 2)]);
    space.pin("pinned");
    space.runs(&["pinned.v1.0.0"]);
    let wanted = placed(&space.subscription("asked", MANUAL), "pair", "");
    rig.hub.apply(&(policy("pair", "inform", &must_have(&wanted)) + &rollout("pair", "pair", "")));
    why_says(&rig.hub, "edge", "would also install pinned.v2.0.0 for the Subscription pinned");
    assert_eq!(space.get("installplans", &space.plan("asked", "asked.v1.0.0"))["spec"]["approved"], false);
    assert_eq!(space.csvs(), ["pinned.v1.0.0"]);

    // The Subscription exists now, and that must not pass for an installed operator.
    rig.hub.waveguide("rollout abort pair").ok();
    until("the grant has ended", || rig.hub.get(LEDGER)["spec"].to_string().matches("default/pair").count() == 0);
    why_says(&rig.hub, "edge", "the Subscription asked in namespace pair has installed no ClusterServiceVersion");
}

#[test]
fn no_group_or_two_are_named_and_the_install_resumes() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "groups", &[toy("grouped", 1)]);
    space.apply(&olm("OperatorGroup", "second", ""));
    space.subscribe("grouped", "");
    assert!(space.says("grouped", "OperatorGroupUnusable", "TooManyOperatorGroups").contains("group, second"));
    assert!(space.kubectl("get og second -o yaml").contains("MultipleOperatorGroupsFound"));
    space.patch("subscriptions", "grouped", json!({"installPlanApproval": "Manual"}));
    space.kubectl("delete og --all");
    space.says("grouped", "OperatorGroupUnusable", "NoOperatorGroup");
    space.apply(&olm("OperatorGroup", "third", "targetNamespaces: [groups]"));
    space.approve("grouped", "grouped.v1.0.0");
    space.runs(&["grouped.v1.0.0"]);
    space.kubectl("delete og third");
    space.is("grouped.v1.0.0", "Failed", "NoOperatorGroup");
    space.apply(&olm("OperatorGroup", "fourth", "targetNamespaces: [groups]"));
    space.runs(&["grouped.v1.0.0"]);
}

#[test]
fn a_broken_catalog_fails_only_what_depends_on_it() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "unrelated", &[toy("sound", 1)]);
    space.apply(&catalog_source("broken", "registry.invalid/absent:1"));
    space.apply(&olm("Subscription", "lost", "name: lost, source: broken, sourceNamespace: unrelated"));
    space.subscribe("sound", "");
    space.runs(&["sound.v1.0.0"]);
    assert!(space.says("lost", "ResolutionFailed", "ErrorPreventedResolution").contains("unrelated/broken"));
    assert!(space.says("sound", "CatalogSourcesUnhealthy", "UnhealthyCatalogSourceFound").contains("unrelated/broken"));
}

#[test]
fn a_failed_resolution_is_forgotten_once_the_catalog_returns() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "returns", &[toy("patient", 1)]);
    space.patch("catalogsources", "toys", json!({"image": "registry.invalid/returns:later"}));
    space.subscribe("patient", MANUAL);
    space.says("patient", "ResolutionFailed", "ErrorPreventedResolution");
    rig.registry.push_catalog("returns:later", &catalog(&[toy("patient", 1)]));
    space.plan("patient", "patient.v1.0.0");
    assert!(!space.get("subscriptions", "patient").to_string().contains("ResolutionFailed"));
}

#[test]
fn a_bundle_that_could_not_be_pulled_is_tried_again() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "retry", &[toy("late", 1)]);
    space.subscribe("late", "");
    space.runs(&["late.v1.0.0"]);
    let before = space.fingerprint("late");
    space.publish(&rig, "second", &catalog(&[toy("late", 1), toy("late", 2)]));
    assert!(space.says("late", "BundleUnpackFailed", "ImageNotFound").contains("late.v2.0.0"));
    assert_eq!(space.fingerprint("late"), before);
    toy("late", 2).push(&rig);
    space.runs(&["late.v2.0.0"]);
}

#[test]
fn a_pending_plan_that_is_deleted_is_issued_again() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "deleted", &[toy("again", 1)]);
    space.subscribe("again", MANUAL);
    let first = space.plan("again", "again.v1.0.0");
    space.kubectl(&format!("delete installplan {first}"));
    until("it has another plan", || space.plan("again", "again.v1.0.0") != first);
    space.approve("again", "again.v1.0.0");
    space.runs(&["again.v1.0.0"]);
}

#[test]
fn a_complete_plan_is_not_taken_for_an_install() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "anew", &[toy("anew", 1)]);
    for plans in [1, 2] {
        space.subscribe("anew", "");
        space.runs(&["anew.v1.0.0"]);
        assert_eq!((space.all("installplans").len(), space.all("deployments").len()), (plans, 1));
        space.kubectl("delete subscription/anew csv/anew.v1.0.0");
        assert!(space.all("deployments").is_empty());
    }
}

#[test]
fn plans_do_not_pile_up_over_restarts_and_hops() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "hops", &Vec::from_iter((1..=7).map(|major| toy("hops", major))));
    space.subscribe("hops", "installPlanApproval: Manual, startingCSV: hops.v1.0.0");
    let first = space.plan("hops", "hops.v1.0.0");
    rig.restart_agent();
    space.patch("subscriptions", "hops", json!({"channel": "stable"}));
    rig.cluster.shows(&space.path("subscriptions", "hops"), "/status/observedGeneration", 2);
    assert_eq!((space.plan("hops", "hops.v1.0.0"), space.all("installplans").len()), (first, 1));
    space.patch("subscriptions", "hops", json!({"installPlanApproval": "Automatic"}));
    space.plan("hops", "hops.v2.0.0");
    rig.restart_agent();
    // On a busy cluster, all the hops together take longer than one wait allows.
    for major in 2..=7 {
        let first = format!("hops.v{major}.0.0");
        until(&format!("{first} or a later one is there"), || {
            space.start_pods();
            space.csvs().iter().any(|csv| *csv >= first)
        });
    }
    space.runs(&["hops.v7.0.0"]);
    assert_eq!(space.all("installplans").len(), 5);
}

#[test]
fn a_channel_with_no_edge_from_the_installed_csv_says_so() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "island", &[toy("island", 1)]);
    space.subscribe("island", "");
    space.runs(&["island.v1.0.0"]);
    let other = catalog(&[toy("island", 2)]).replace("stable", "next");
    space.publish(&rig, "second", &(catalog(&[toy("island", 1)]) + other.split_once('\n').unwrap().1));
    rig.cluster.shows(&space.path("catalogsources", "toys"), "/status/conditions/0/observedGeneration", 2);
    space.patch("subscriptions", "island", json!({"channel": "next"}));
    assert!(space.says("island", "NoUpgradePath", "NoPathFromInstalledCSV").starts_with("no path from island.v1.0.0"));
}

#[test]
fn a_conversion_moves_only_when_the_new_pods_are_ready_and_goes_with_its_webhook() {
    let Some(rig) = Rig::shared() else { return };
    let converting = |major: u32| {
        let mut toy = toy("turn", major);
        toy.csv["spec"]["installModes"] = json!([{"type": "AllNamespaces", "supported": true}]);
        toy.csv["spec"]["webhookdefinitions"] = json!([{"type": "ConversionWebhook", "generateName": "c.turn.example", "deploymentName": "turn",
            "conversionCRDs": ["things.turn.example"], "admissionReviewVersions": ["v1"], "sideEffects": "None", "webhookPath": format!("/v{major}")}]);
        toy
    };
    let space = Space::with(&rig, "turn", &[converting(1), converting(2), toy("turn", 3), converting(4)]);
    let conversion = || rig.cluster.get(&crd_path("turn"))["spec"]["conversion"].take();
    let path = || conversion()["webhook"]["clientConfig"]["service"]["path"].take();
    space.apply(&olm("OperatorGroup", "group", ""));
    space.pin("turn");
    space.runs(&["turn.v1.0.0"]);
    let secret = rig.cluster.get("/api/v1/namespaces/turn/secrets/turn-service-cert");
    assert_eq!(conversion()["webhook"]["clientConfig"]["caBundle"], secret["data"]["olmCAKey"]);
    for (major, before, after) in
        [(2, json!("/v1"), json!("/v2")), (3, json!("/v2"), json!(null)), (4, json!("/v4"), json!("/v4"))]
    {
        let csv = format!("turn.v{major}.0.0");
        space.approve("turn", &csv);
        space.is(&csv, "Installing", "InstallWaiting");
        assert_eq!(path(), before);
        space.runs(&[&csv]);
        assert_eq!(path(), after);
    }
    space.kubectl("delete subscription/turn csv/turn.v4.0.0");
    assert_eq!(conversion(), json!({"strategy": "None"}));
}

#[test]
fn a_copy_is_no_install_and_the_overlap_is_reported() {
    let Some(rig) = Rig::shared() else { return };
    let [wide, narrow] = ["wide", "narrow"].map(|name| Space::with(&rig, name, &[toy("twice", 1)]));
    wide.apply(&olm("OperatorGroup", "group", "targetNamespaces: [wide, narrow]"));
    wide.subscribe("twice", "");
    wide.runs(&["twice.v1.0.0"]);
    narrow.is("twice.v1.0.0", "Succeeded", "Copied");
    narrow.subscribe("twice", "");
    let why =
        narrow.condition("installplans", &narrow.plan("twice", "twice.v1.0.0"), "Installed", "InstallCheckFailed");
    assert!(why.contains("InterOperatorGroupOwnerConflict: the OperatorGroup wide/group overlaps"), "{why}");
    assert!(narrow.get("subscriptions", "twice")["status"]["installedCSV"].is_null());
    wide.apply(&olm("OperatorGroup", "group", "targetNamespaces: [wide]"));
    narrow.runs(&["twice.v1.0.0"]);
}

#[test]
fn uninstalling_removes_subscription_and_csv_and_crds_only_on_request() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "gone", &[toy("kept", 1), toy("purged", 1)]);
    ["kept", "purged"].into_iter().for_each(|package| space.subscribe(package, ""));
    space.runs(&["kept.v1.0.0", "purged.v1.0.0"]);
    for (package, rest) in [("kept", ""), ("purged", "removalBehavior: {customResourceDefinitions: Delete}")] {
        let spec =
            format!("complianceType: mustnothave, upgradeApproval: None, subscription: {{name: {package}}}, {rest}");
        rig.hub.apply(&operator_policy(package, "enforce", &spec));
        rig.hub.shows(&format!("{POLICIES}/{package}"), "/status/compliant", "Compliant");
    }
    assert!(space.csvs().is_empty() && space.all("subscriptions").is_empty());
    assert_eq!(space.kubectl("get deploy,sa,role,rolebinding,clusterrole,clusterrolebinding -o name -l olm.owner.namespace=gone,olm.owner.kind=ClusterServiceVersion"), "");
    assert_eq!(["kept", "purged"].map(|package| rig.cluster.get(&crd_path(package)).is_null()), [false, true]);
}
