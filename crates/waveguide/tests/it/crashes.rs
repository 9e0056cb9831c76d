//! `kill -9` in mid-rollout.

use std::collections::BTreeSet;

use serde_json::json;
use waveguide_api::Time;

use crate::harness::*;
use crate::ordeal::{Fault, Rig};

on_both_stores!(a_killed_hub_and_agent_carry_on, a_hub_killed_again_and_again_breaks_no_limit);

fn a_killed_hub_and_agent_carry_on(store: Store) {
    if !has_kubernetes() {
        return;
    }
    let (mut hub, [a, b]) = (Hub::start(store), [(); 2].map(|()| Kubernetes::start()));
    let (mut agent_a, mut agent_b) = (hub.join("a", &a, ""), hub.join("b", &b, ""));
    let held =
        policy("held", "inform", &format!("remediationAction: InformOnly, {}", must_have(&config_map("held", "v"))));
    hub.apply(&(setting("p", "v") + &held + &upgrade("u", "p, held", "maxConcurrency: 1", "")));
    let (path, progress) = (format!("{CONFIG_MAPS}/p"), "/status/status/currentBatchRemediationProgress");
    hub.shows(&format!("{UPGRADES}/u"), &format!("{progress}/a/policyIndex"), 1);

    // With both gone, the agent comes back alone and still holds its grant.
    hub.process.kill();
    agent_a.kill();
    a.call("PATCH", &path, json!({"data": {"key": "drift"}}), 200);
    let _agent_a = hub.agent("a", &a, "");
    a.shows(&path, "/data/key", "v");
    hub.restart();
    ["a", "b"].iter().for_each(|name| hub.is(name, "Available"));
    assert!(b.get(&path).is_null());

    agent_b.kill();
    [&a, &b].iter().for_each(|cluster| _ = cluster.kubectl("create configmap held --from-literal=key=v").ok());
    hub.waits("b", "u", "Offline");
    let _agent_b = hub.agent("b", &b, "");
    hub.waveguide("rollout status u --watch").says(0, "2/2 done");
    assert_eq!(
        (hub.outcomes("u"), &b.get(&path)["data"]["key"]),
        (vec!["a=complete".into(), "b=complete".into()], &json!("v"))
    );
}

/// Judged by the agents' own reports: the clusters that have met this policy.
fn met(reports: &serde_json::Value, policy: usize) -> BTreeSet<String> {
    let met = reports["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["observed"]["policies"][policy]["compliant"] == "Compliant");
    met.map(|report| report["metadata"]["name"].as_str().unwrap().into()).collect()
}

fn a_hub_killed_again_and_again_breaks_no_limit(store: Store) {
    let mut hub = Hub::start(store);
    let _fleet = hub.sim(9, "--delay 300ms");
    hub.apply(
        &(setting("p", "v") + &setting("q", "v") + &upgrade("u", "p, q", "maxConcurrency: 2, canaries: [sim-9]", "")),
    );
    let mut kills = vec![8, 4, 1];
    until("the rollout ends", || {
        let reports = hub.get(REPORTS);
        let (begun, done) = (met(&reports, 0), met(&reports, 1));
        assert!(done.is_subset(&begun) && begun.len() - done.len() <= 2, "{begun:?} {done:?}");
        assert!(done.contains("sim-9") || begun.iter().all(|name| name == "sim-9"), "{begun:?} went before the canary");
        if kills.pop_if(|at| begun.len() >= *at).is_some() {
            hub.restart();
        }
        kills.is_empty() && done.len() == 9
    });
    hub.waveguide("rollout status u --watch").says(0, "9/9 done");
    let mut outcomes = hub.outcomes("u");
    outcomes.sort();
    assert_eq!(outcomes, Vec::from_iter((1..=9).map(|number| format!("sim-{number}=complete"))));
    hub.shows("/apis/waveguide.dev/v1alpha1/ledgers/fleet", "/spec/grants", serde_json::Value::Null);
}

#[test]
fn kills_in_mid_change_break_no_promise() {
    let mut rig = Rig::start(Store::Embedded, 1, false);
    rig.round(&mut [Fault::KillHub, Fault::KillAgent, Fault::KillAgent, Fault::KillHub, Fault::KillAgent].into_iter());
    let verdict = rig.verdict();
    assert!(verdict.broken.is_empty() && verdict.writes >= 48 && verdict.acknowledged > 0, "{verdict:#?}");
}

#[test]
fn a_hub_from_an_old_backup_is_refused_until_its_epoch_is_raised() {
    let mut hub = Hub::start(Store::Embedded);
    let fleet = hub.sim(1, "");
    hub.process.terminate().ok();
    std::fs::copy(hub.file("data/hub.db"), hub.file("backup.db")).unwrap();
    hub.restart();
    hub.restart();
    hub.apply(&setting("p", "v"));
    hub.shows(&format!("{POLICIES}/p"), "/status/compliant", "NonCompliant");

    hub.process.terminate().ok();
    std::fs::copy(hub.file("backup.db"), hub.file("data/hub.db")).unwrap();
    hub.restart();
    fleet.logs("--min-epoch 4");
    hub.launch.args(["--min-epoch", "4"]);
    hub.restart();
    hub.is("sim-1", "Available");
}

#[test]
fn an_outage_of_the_store_fails_no_target() {
    if !has_kubernetes() {
        return;
    }
    let mut hub = Hub::start(Store::Kubernetes);
    let _fleet = hub.sim(1, "--delay 4s");
    hub.apply(&(setting("p", "v") + &rollout("r", "p", "targetTimeout: 6s, onFailure: Rollback")));
    let order = || hub.get("/apis/waveguide.dev/v1alpha1/assignments/sim-1")["spec"]["grant"]["deadline"].take();
    until("the target has its order", || !order().is_null());
    let deadline: Time = serde_json::from_value(order()).unwrap();

    let store = hub.store.as_mut().unwrap();
    store.process.kill();
    until("the deadline has passed", || Time::now() > deadline.plus(1));
    store.restart();
    hub.waveguide("rollout status r --watch").says(0, "1 of 1 done");
}
