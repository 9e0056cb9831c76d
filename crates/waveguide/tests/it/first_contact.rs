//! From a `--ztp` token to `ztp-done`.

use serde_json::{Value, json};

use crate::harness::*;

on_both_stores!(only_a_new_site_is_configured_and_only_its_first_run_passes_the_gate);

fn waved(name: &str, wave: &str) -> String {
    setting(name, "x").replacen(
        &format!("{{name: {name}}}"),
        &format!("{{name: {name}, annotations: {{ran.openshift.io/ztp-deploy-wave: '{wave}'}}}}"),
        1,
    )
}

fn new_site(hub: &Hub, name: &str, flags: &str) -> Process {
    Process::start(
        &mut hub.sim_command(&hub.token(&format!("--ztp {flags}")), &format!("--clusters 1 --prefix {name}")),
    )
}

fn is_done(hub: &Hub, name: &str) {
    hub.shows(&format!("{CLUSTERS}/{name}"), "/metadata/labels/ztp-done", "");
}

fn only_a_new_site_is_configured_and_only_its_first_run_passes_the_gate(store: Store) {
    let hub = Hub::start(store);
    let freeze =
        own("MaintenanceWindow", "w", "freezes: [{from: '2020-01-01T00:00:00', until: '2100-01-01T00:00:00'}]");
    hub.apply(&[waved("late", "10"), waved("b", "2"), waved("a", "2"), setting("plain", "x"), freeze].concat());
    let _live = hub.sim(1, "");
    let mut site = new_site(&hub, "new", "");
    is_done(&hub, "new-1");
    let contact = format!("{FIRST_CONTACTS}/new-1");
    assert_eq!(hub.get(&contact)["spec"]["managedPolicies"], json!(["a", "b", "late"]));
    hub.waveguide("why new-1").says(0, "leaves out these policies, as they have no wave: default/plain");
    hub.shows(&format!("{POLICIES}/late"), "/status/counts", json!({"compliant": 1, "nonCompliant": 1}));

    // A cluster that loses all its labels and annotations at once has not asked for anything.
    hub.call("PATCH", &format!("{CLUSTERS}/sim-1"), json!({"metadata": {"labels": null, "annotations": null}}), 200);
    is_done(&hub, "sim-1");
    assert!(hub.get(&format!("{FIRST_CONTACTS}/sim-1")).is_null());

    site.kill();
    let first = hub.get(&contact)["metadata"]["uid"].take();
    let _reinstalled = new_site(&hub, "new", "--name new-1 --replace");
    until("it has a new first contact", || ![&first, &Value::Null].contains(&&hub.get(&contact)["metadata"]["uid"]));
    is_done(&hub, "new-1");

    hub.apply(&waved("a", "2").replace("key: x", "key: changed"));
    hub.waveguide("delete cgu new-1 -n ztp-install").ok();
    hub.shows(&format!("{CLUSTERS}/new-1"), "/metadata/annotations/waveguide.dev~1site", "configured");
    hub.kubectl("label managedcluster new-1 ztp-done-").ok();
    hub.comes_to_say("why new-1", "ztp-install/new-1: Freeze");
}

#[test]
fn a_site_is_not_done_while_its_policies_are_unknown() {
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    let waits = |text: &str| hub.comes_to_say("why new-1", text);
    repository.write("p.yaml", "kind: [");
    repository.push();
    hub.apply(&repository.source("fleet", ""));
    let _site = new_site(&hub, "new", "");
    waits("AwaitingPolicies: the GitSource fleet has not synced (Nothing of");
    repository.write("p.yaml", &waved("p", "first"));
    repository.push();
    hub.waveguide("sync").ok();
    waits("has the wave \"first\", which is no whole number");
    hub.waveguide("status").says(0, "The first contact of new-1 waits: Invalid");

    repository
        .write("p.yaml", &waved("p", "1").replace("key: x", r#"key: '{{hub fromConfigMap "" "values" "key" hub}}'"#));
    repository.push();
    hub.waveguide("sync").ok();
    waits("Invalid managed policies: [p]");
    assert!(hub.get(&format!("{CLUSTERS}/new-1"))["metadata"]["labels"]["ztp-done"].is_null());
    hub.apply(&config_map("values", "x"));
    is_done(&hub, "new-1");

    // The hub fetches before it settles on a list.
    repository.write("q.yaml", &waved("q", "2"));
    repository.push();
    let _other = new_site(&hub, "other", "");
    hub.shows(&format!("{FIRST_CONTACTS}/other-1"), "/spec/managedPolicies", json!(["p", "q"]));
}

#[test]
fn the_agents_manifest_installs_and_its_token_joins() {
    if !has_kubernetes() {
        return;
    }
    let (hub, cluster) = (Hub::start(Store::Embedded), Kubernetes::start());
    for flags in ["--read-only --storage-class local -n other", "--name oslo --ztp --node n1"] {
        cluster.kubectl("delete clusterrolebinding waveguide-agent --ignore-not-found").ok();
        cluster
            .kubectl_with("apply --validate=strict -f -", &hub.waveguide(&format!("agent manifest {flags}")).ok())
            .ok();
    }
    let token = cluster
        .kubectl("get secret waveguide-agent -n waveguide-agent -o go-template={{.data.token|base64decode}}")
        .ok();
    let _agent = hub.agent("oslo", &cluster, &format!("--join {token}"));
    hub.waveguide("agent manifest --join x").says(2, "not a join token");
    hub.shows(&format!("{FIRST_CONTACTS}/oslo"), "/status/clusters/0/state", "complete");
    is_done(&hub, "oslo");
}

#[test]
fn a_site_waits_for_a_placement_that_can_select_nothing() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&waved("p", "1"));
    hub.waveguide("delete managedclustersetbinding global").ok();
    hub.comes_to_say("get placements", "NoManagedClusterSetBindings");
    let _site = new_site(&hub, "new", "");
    hub.comes_to_say("why new-1", "No cluster set is bound");
    hub.apply("{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding, metadata: {name: global}, spec: {clusterSet: global}}");
    hub.shows(&format!("{FIRST_CONTACTS}/new-1"), "/spec/managedPolicies", json!(["p"]));
}
