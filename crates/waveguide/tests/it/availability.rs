//! Several hubs on the Kubernetes store.

use serde_json::json;

use crate::harness::*;

fn start() -> Option<Pair> {
    (has_kubernetes() && has("helm")).then(Pair::start)
}

#[test]
fn the_other_hub_carries_on_when_the_leader_is_killed() {
    let Some(mut pair) = start() else { return };
    assert_eq!(items(&pair.api.get(FLEET)["spec"]["addresses"]).len(), 2);
    pair.reaches(3);
    pair.hubs[0].kill();
    pair.reaches(CLUSTER_COUNT);
    pair.api.waveguide("rollout status r --watch").says(0, "12 of 12 done");
    until("tokens name only the hub that is left", || items(&pair.api.get(FLEET)["spec"]["addresses"]).len() == 1);

    // One that stops in order hands over, and the agents' epoch stays.
    let port = free_port();
    let third = Process::start(&mut pair.release.command(port));
    third.logs("the hub is serving");
    assert_eq!(pair.release.probe("readinessProbe", port), 200);
    pair.hubs[1].terminate().ok();
    pair.api.shows(LEDGER, "/spec/term", 3);
    assert_eq!(pair.api.get(LEDGER)["spec"]["epoch"], 1);
    assert!(pair.hubs.iter().all(|hub| !hub.log().contains("forbidden")));
}

#[test]
fn a_frozen_leader_wakes_up_and_admits_nothing() {
    let Some(pair) = start() else { return };
    pair.reaches(3);
    pair.hubs[0].signal("STOP");
    pair.reaches(8);
    pair.hubs[0].signal("CONT");
    pair.hubs[0].logs("this hub has stopped deciding");
    let granted = || pair.hubs[0].log().matches(r#"\"verb\":\"grant\""#).count();
    let before = granted();
    pair.reaches(CLUSTER_COUNT);
    pair.api.waveguide("rollout status r --watch").says(0, "12 of 12 done");
    assert!(before > 0 && granted() == before);
    let ledger = pair.api.get(LEDGER)["spec"].take();
    assert_eq!((&ledger["term"], &ledger["issued"]), (&json!(2), &json!(CLUSTER_COUNT)));
}

#[test]
fn a_hub_that_may_not_use_leases_runs_alone_and_yields_to_a_newer_one() {
    if !has_kubernetes() || !has("helm") {
        return;
    }
    let api = Kubernetes::start();
    api.define(&run(&mut waveguide("crds"), "").ok());
    let release = Release::install(&api, "w", "waveguide-system", "mode=hub");
    let role = "/apis/rbac.authorization.k8s.io/v1/namespaces/waveguide-system/roles/w-hub-own";
    api.call("PATCH", role, json!([{"op": "remove", "path": "/rules/1"}]), 200);
    until("the right is gone", || release.account.kubectl("get leases -n waveguide-system").code != 0);
    let mut older = Process::start(&mut release.command(free_port()));
    older.logs("the hub is serving");
    let _newer = Process::start(&mut release.command(free_port()));
    older.ended().says(2, "must be the only one").says(2, "another hub has taken over");
}
