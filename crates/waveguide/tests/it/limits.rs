//! Routes, budgets, windows and holds on a live hub.

use serde_json::json;

use crate::harness::*;

on_both_stores!(limits_bind_both_kinds_of_rollout);

const FROZEN: &str = "freezes: [{from: '2020-01-01', until: '2999-01-01', reason: audit}]";

fn limits_bind_both_kinds_of_rollout(store: Store) {
    let hub = Hub::start(store);
    let _fleet = hub.sim(3, "");
    let budget = own("DisruptionBudget", "two", "maxUnavailable: 2");
    hub.apply(&(setting("p", "v") + &setting("q", "v") + &topology("sim-1", "sim-1:sim-2 sim-1:sim-3") + &budget));
    hub.apply(&(own("MaintenanceWindow", "w", FROZEN) + &upgrade("u", "p", "maxConcurrency: 3, timeout: 1", "")));
    let (upgrade, waiting) = (format!("{UPGRADES}/u"), "/metadata/annotations/waveguide.dev~1waiting");
    hub.shows(&upgrade, waiting, r#"{"Freeze":2,"Impossible":1}"#);
    assert!(
        hub.get(&upgrade)["metadata"]["annotations"]["waveguide.dev/clock"].as_str().unwrap().contains("pausedSince")
    );
    hub.waveguide("why sim-2").says(0, "has a freeze (audit); it can start at 2999-01-01T00:00:00Z");
    hub.waveguide("status").says(0, "No limit will ever admit sim-1");

    hub.apply(&rollout("r", "q", "maxConcurrency: 3, paused: true"));
    hub.waveguide("plan r").says(1, "it allows 2 down, and this takes 3 (it cuts off sim-2, sim-3)");
    hub.comes_to_say("rollout status r", "No limit will ever admit sim-1");
    hub.waveguide("delete window w").ok();
    hub.waveguide("rollout resume r").ok();
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/counts/done", 2);
    hub.shows(&upgrade, waiting, r#"{"Impossible":1}"#);
    for name in ["u", "r"] {
        hub.waveguide(&format!("rollout approve {name} --target sim-1")).ok();
        hub.waveguide(&format!("rollout status {name} --watch")).ok();
    }
    assert!(hub.audit().contains(r#""passes":"impossible","targets":["sim-1"]"#));
    assert!(store == Store::Kubernetes || hub.audit().contains("override.waveguide.dev/sim-1"));

    hub.apply(&own("MaintenanceWindow", "w", FROZEN));
    hub.shows("/apis/waveguide.dev/v1alpha1/maintenancewindows/w", "/status/targets", 3);
    hub.waveguide("rollout rollback r").ok();
    hub.waits("sim-2", "r", "Freeze");
    hub.waveguide("rollout rollback r --emergency").ok();
    hub.waveguide("rollout status r --watch").says(0, "3 of 3 rolled back");
    assert_eq!(hub.audit().matches(r#""passes":"all""#).count(), 3);
}

#[test]
fn an_offline_target_holds_up_only_its_own_site() {
    let hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(2, "");
    let mut launch = hub.sim_command(&hub.token(""), "--clusters 2 --prefix far --state-dir far");
    let mut far = Process::start(&mut launch);
    hub.shows(FLEET, "/status/available", 4);
    far.kill();
    for (name, site) in [("sim-1", "x"), ("far-1", "x"), ("sim-2", "y")] {
        hub.call("PATCH", &format!("{CLUSTERS}/{name}"), json!({"metadata": {"labels": {"site": site}}}), 200);
    }
    hub.waveguide_with("apply -f -", &own("DisruptionBudget", "b", "per: site, maxUnavailable: 1"))
        .says(0, "lack the label site, and so share one domain: far-2");
    hub.is("far-1", "Unreachable");
    hub.apply(
        &(setting("p", "v")
            + &rollout("r", "p", "")
            + &rollout("given-up", "p", "").replace("selector: {}", "targets: [far-2]")),
    );
    hub.waits("sim-2", "r", "Complete");
    let why = hub.waveguide("why sim-1 -o json").json(0)["rollouts"][0].take();
    assert_eq!([&why["state"], &why["rule"], &why["usedBy"][0]], ["Budget", "DisruptionBudget b (site=x)", "far-1"]);
    hub.reaches("given-up", "WaitingForTargets");
    hub.waveguide("rollout abort given-up").ok();
    hub.waveguide("rollout status given-up").says(1, "0 of 1 done, 1 skipped");

    let local = |words: &str| {
        run(waveguide(&format!("agent {words} --state-dir far/far-2")).current_dir(hub.file("")), "").ok()
    };
    local("hold --reason surgery");
    let _far = Process::start(&mut launch);
    hub.waits("far-2", "r", "Hold");
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/counts/done", 3);
    local("release");
    hub.waveguide("rollout status r --watch").says(0, "4 of 4 done");
}

#[test]
fn a_link_that_is_reported_dead_leaves_the_graph() {
    let hub = Hub::start(Store::Embedded);
    let list = |name: &str, names: &str| std::fs::write(hub.file(name), names.replace(' ', "\n")).unwrap();
    [("sim-1", "sim-2 sim-3"), ("sim-2", "sim-1 sim-3"), ("sim-3", "sim-1 sim-2")]
        .into_iter()
        .for_each(|(name, names)| list(name, names));
    let mut launch = hub.sim_command(&hub.token(""), "--clusters 3 --neighbours-interval 1s");
    let _fleet = Process::start(launch.args(["--neighbours-command", "cat $WAVEGUIDE_NAME"]));
    hub.shows(FLEET, "/status/available", 3);
    hub.apply(&(setting("p", "v") + &topology("sim-1", "sim-1:sim-2 sim-2:sim-3 sim-3:sim-1")));
    let batches =
        || hub.waveguide_with("plan -o json -f -", &rollout("r", "p", "maxConcurrency: 3")).json(0)["batches"].take();
    hub.comes_to_say("topology diff", "3 alive");
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 3);
    assert_eq!(batches().as_array().unwrap().len(), 2);

    list("sim-3", "sim-2 stranger");
    until("the difference shows", || hub.waveguide("topology diff").code == 1);
    let diff = hub.waveguide("topology diff -o json").json(1);
    assert_eq!(diff["dead"], json!([{"a": "sim-1", "b": "sim-3", "reportedBy": ["sim-3"]}]));
    assert_eq!(
        (&diff["undeclared"][0]["b"], batches()),
        (&json!("stranger"), json!([["sim-3"], ["sim-2"], ["sim-1"]]))
    );
    list("sim-3", "");
    hub.comes_to_say("status", "no path, so no route protects them: sim-3");

    list("sim-3", "sim-2");
    hub.comes_to_say("why sim-3", "through sim-2, sim-1");
    hub.apply(&rollout("r", "p", "maxConcurrency: 3, dependents: Together"));
    hub.waveguide("rollout status r --watch").says(0, "3 of 3 done");
    assert!(hub.audit().contains(r#""targets":["sim-1","sim-2","sim-3"]"#));
}
