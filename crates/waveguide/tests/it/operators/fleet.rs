//! Policies and rollouts, over the agent's OLM and over a real one.

use serde_json::json;

use super::toys::*;
use super::*;

#[test]
fn an_operator_policy_installs_in_an_upgrade_and_goes_no_further_than_its_versions() {
    let Some(rig) = Rig::start() else { return };
    let (hub, toys) = (&rig.hub, [1, 2, 3].map(|major| toy("chosen", major)));
    let (global, space) = (Space::with(&rig, "olm", &toys), Space { cluster: &rig.cluster, name: "chosen" });
    let with = |versions: &str| {
        let subscription = "subscription: {name: chosen, namespace: chosen, startingCSV: chosen.v1.0.0}";
        operator_policy(
            "op",
            "inform",
            &format!("complianceType: musthave, upgradeApproval: Automatic, {subscription}, versions: [{versions}]"),
        )
    };
    global.kubectl("create configmap wanted --from-literal versions=chosen.v1.0.0,chosen.v2.0.0");
    hub.apply(&with(r#"'{{ fromConfigMap "olm" "wanted" "versions" }}'"#));
    why_says(hub, "edge", "subscriptions [chosen] not found");
    hub.apply(&upgrade("first", "op", "maxConcurrency: 1", ""));
    space.runs(&["chosen.v2.0.0"]);
    hub.waveguide("rollout status first --watch").ok();
    let (plan, subscription) = (space.plan("chosen", "chosen.v3.0.0"), space.get("subscriptions", "chosen"));
    assert_eq!(
        json!(["channel", "source", "installPlanApproval"].map(|it| &subscription["spec"][it])),
        json!(["stable", "toys", "Manual"])
    );
    until("the plan is shown", || {
        hub.waveguide("get operators chosen").out.contains(&format!("chosen.v3.0.0: approval of {plan}"))
    });
    let console = Console::private(hub);
    let page = console.enter().sees("/targets/edge", "It waits for approval of");
    assert!(page.contains("<td>2.0.0</td><td>stable</td>") && page.contains("Next: chosen.v3.0.0"), "{page}");
    drop(console);

    // A rollout that brings the catalog and the version together must not trust the status from before.
    let four = [&toys[..], &[toy("chosen", 4)]].concat();
    four[3].push(&rig);
    rig.registry.push_catalog("olm:second", &catalog(&four));
    space.approve("chosen", "chosen.v3.0.0");
    space.runs(&["chosen.v3.0.0"]);
    let source = placed(&catalog_source("toys", "registry.invalid/olm:second"), "olm", "");
    let latest = placed(&olm("Subscription", "chosen", "name: chosen"), "chosen", "status: {state: AtLatestKnown},");
    hub.apply(&(policy("source", "inform", &must_have(&source)) + &policy("latest", "inform", &must_have(&latest))));
    hub.shows(&format!("{POLICIES}/latest"), "/status/compliant", "Compliant");
    hub.apply(&own("Rollout", "second", "selector: {}, steps: [{policy: source}, {policy: latest}]"));
    space.runs(&["chosen.v4.0.0"]);
    hub.waveguide("rollout status second --watch").ok();
}

#[test]
fn a_dependency_is_waited_for_and_never_moves_unasked() {
    let Some(rig) = Rig::shared() else { return };
    let app = |major| Toy { requires: vec!["lib"], ..toy("app", major) };
    let (hub, space) = (&rig.hub, Space::with(&rig, "needs", &[app(1), app(2), toy("lib", 1), toy("lib", 2)]));
    let wants = |name: &str, action: &str, package: &str, rest: &str| {
        let subscription = format!("name: {package}, namespace: needs, source: toys, sourceNamespace: needs");
        operator_policy(name, action, &format!("upgradeApproval: Automatic, subscription: {{{subscription}{rest}"))
    };
    space.kubectl("delete og group");
    let rest = ", startingCSV: app.v1.0.0}, complianceType: musthave, versions: [app.v1.0.0]";
    hub.apply(&(wants("app", "inform", "app", rest) + &rollout("app", "app", "")));
    until("the app runs", || {
        space.start_pods_of("app");
        space.get("clusterserviceversions", "app.v1.0.0")["status"]["phase"] == "Succeeded"
    });
    why_says(hub, "edge", "app.v1.0.0 requires it");
    space.runs(&["app.v1.0.0", "lib.v1.0.0"]);
    hub.waveguide("rollout status app --watch").ok();
    hub.waveguide("rollout rollback app").ok();
    hub.waveguide("rollout status app --watch").says(1, "the operator lib.v1.0.0 needs it");
    space.runs(&["lib.v1.0.0"]);
    space.says("lib-stable-toys-needs", "InstallPlanPending", "RequiresApproval");

    // A policy that only reports pins it too.
    hub.apply(&wants("lib", "inform", "lib", "}, complianceType: musthave, versions: [lib.v1.0.0]"));
    hub.apply(&wants("app", "enforce", "app", "}, complianceType: musthave, versions: [app.v2.0.0]"));
    why_says(
        hub,
        "edge",
        "lib.v2.0.0 for the Subscription lib-stable-toys-needs, and its policy allows only lib.v1.0.0",
    );
    hub.apply(&wants("lib", "inform", "lib", "}, complianceType: mustnothave"));
    space.runs(&["app.v2.0.0", "lib.v2.0.0"]);
    why_says(hub, "edge", "stays while app.v2.0.0 requires it");
}

#[test]
fn uninstalling_the_last_manual_operator_holds_its_dependency() {
    let Some(rig) = Rig::shared() else { return };
    let space =
        Space::with(&rig, "leaves", &[Toy { requires: vec!["base"], ..toy("top", 1) }, toy("base", 1), toy("base", 2)]);
    space.pin("top");
    space.runs(&["base.v1.0.0", "top.v1.0.0"]);
    rig.hub.apply(&operator_policy(
        "top",
        "enforce",
        "complianceType: mustnothave, upgradeApproval: None, subscription: {name: top}",
    ));
    space.says("base-stable-toys-leaves", "InstallPlanPending", "RequiresApproval");
    assert_eq!(space.csvs(), ["base.v1.0.0"]);
}

#[test]
fn beside_a_real_olm_the_agent_only_approves_and_waits_for_the_csv() {
    let Some(rig) = Rig::start() else { return };
    let (hub, space) = (&rig.hub, Space::new(&rig.cluster, "real"));
    let set = |plural: &str, name: &str, status: Value| {
        rig.cluster.call("PATCH", &(space.path(plural, name) + "/status"), json!({"status": status}), 200)
    };
    space.kubectl("create deployment catalog-operator --image olm");
    rig.agent.lock().unwrap().logs("OLM runs on this cluster");
    space.apply(&format!(
        "{}\n---\n{}",
        olm("OperatorGroup", "theirs", ""),
        catalog_source("toys", "registry.invalid/real:1")
    ));
    let manifest = json!({"apiVersion": "packages.operators.coreos.com/v1", "kind": "PackageManifest", "metadata": {"name": "op", "namespace": "real"}});
    rig.cluster.define(&crate::reference::permissive([&manifest].into_iter()));
    space.apply(&manifest.to_string());
    let offered =
        json!({"status": {"defaultChannel": "fast", "catalogSource": "toys", "catalogSourceNamespace": "real"}});
    rig.cluster.call(
        "PATCH",
        "/apis/packages.operators.coreos.com/v1/namespaces/real/packagemanifests/op/status",
        offered,
        200,
    );
    let subscription = "subscription: {name: op, namespace: real}";
    let spec = format!("complianceType: musthave, upgradeApproval: Automatic, versions: [op.v1.0.0], {subscription}");
    hub.apply(&(operator_policy("op", "inform", &spec) + &rollout("op", "op", "")));
    rig.cluster.shows(&space.path("subscriptions", "op"), "/spec/channel", "fast");
    until("the hub says who is to act", || {
        hub.waveguide("get operators -o wide").out.contains("real/catalog-operator")
    });
    let offer = |name: &str, csvs: &str| {
        space.apply(&olm(
            "InstallPlan",
            name,
            &format!("approval: Manual, approved: false, clusterServiceVersionNames: [{csvs}]"),
        ));
        set(
            "subscriptions",
            "op",
            json!({"state": "UpgradePending", "currentCSV": "op.v1.0.0", "installPlanRef": {"name": name}}),
        );
    };
    space.apply(&olm(
        "InstallPlan",
        "stray",
        "approval: Manual, approved: false, clusterServiceVersionNames: [op.v1.0.0]",
    ));
    offer("mixed", "op.v1.0.0, other.v1.0.0");
    why_says(hub, "edge", "would also install other.v1.0.0");
    offer("plain", "op.v1.0.0");
    rig.cluster.shows(&space.path("installplans", "plain"), "/spec/approved", true);

    space.apply(&olm("ClusterServiceVersion", "op.v1.0.0", "install: {strategy: deployment}"));
    set("clusterserviceversions", "op.v1.0.0", json!({"phase": "Installing", "reason": "InstallWaiting"}));
    set("subscriptions", "op", json!({"state": "AtLatestKnown", "installedCSV": "op.v1.0.0"}));
    why_says(hub, "edge", "op.v1.0.0 is Installing");
    assert!(hub.get(&format!("{ROLLOUTS}/op"))["status"]["phase"] != "Succeeded");
    set("clusterserviceversions", "op.v1.0.0", json!({"phase": "Succeeded"}));
    hub.waveguide("rollout status op --watch").ok();
    let approved = space.all("installplans").into_iter().filter(|it| it["spec"]["approved"] == true);
    assert_eq!((approved.count(), space.kubectl("get og -o name").lines().count()), (1, 1));
    assert!(!space.kubectl("get og,catsrc,sub,ip,csv -o yaml --show-managed-fields").contains("waveguide-olm"));
}
