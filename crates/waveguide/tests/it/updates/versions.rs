//! The `clusterVersion` step, with agents.

use serde_json::json;

use super::spoke::{ACKS, CSVS, GATES, POOLS, SUBSCRIPTION, VERSION};
use super::*;

fn store_graph(hub: &Hub, graph: &Value) {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "graph"}, "data": {"graph.json": graph.to_string()}});
    hub.raw("DELETE", &format!("{CONFIG_MAPS}/graph"), &json!({}));
    hub.call("POST", CONFIG_MAPS, object, 201);
}

fn without(graph: &Value, from: &str, to: &str) -> Value {
    let at = |version: &str| items(&graph["nodes"]).iter().position(|node| node["version"] == version).unwrap();
    let mut graph = graph.clone();
    graph["edges"].as_array_mut().unwrap().retain(|edge| *edge != json!([at(from), at(to)]));
    graph
}

#[test]
fn each_kind_of_update_finishes_from_one_step() {
    let Some([a]) = spokes("4.7.1") else { return };
    let mut hub = Hub::start(Store::Kubernetes);
    let _agent = hub.join("a", &a, "");

    // The cluster's own service and channel are enough.
    let (web, url) = service(&graph("stable-4.7"));
    a.call("PATCH", VERSION, json!({"spec": {"upstream": url, "channel": "stable-4.7", "desiredUpdate": {"version": "4.7.1", "force": true}}}), 200);
    until("its channel is known", || hub.get(&format!("{REPORTS}/a")).to_string().contains("stable-4.7"));
    hub.apply(&update("z", "version: 4.7.60", "targets: [a]"));
    hub.waveguide("rollout status z --watch --timeout 90s").says(0, "1 of 1 done");
    assert_eq!(a.story(), "4.7.1 4.7.60; workers 4.7.1 4.7.60");
    assert_eq!(
        Vec::from_iter(a.get(VERSION)["spec"]["desiredUpdate"].as_object().unwrap().keys()),
        ["image", "version"]
    );

    web.show(&graph("stable-4.8").to_string());
    hub.apply(&update("minor", "version: 4.8.54, channel: stable-4.8, workers: Later", "targets: [a]"));
    hub.waveguide("rollout status minor --watch --timeout 90s").says(0, "Pools are left paused on a");
    assert_eq!(
        (a.story().as_str(), &a.get(VERSION)["spec"]["channel"]),
        ("4.7.1 4.7.60 4.8.54; workers 4.7.1 4.7.60", &json!("stable-4.8"))
    );
    hub.waveguide("status").says(0, "An update has left pools paused on a: worker (at 4.7.60)");
    hub.apply(&update("workers", "version: 4.8.54", "targets: [a]"));
    hub.waveguide("rollout status workers --watch --timeout 90s").says(0, "1 of 1 done");
    assert_eq!(a.story(), "4.7.1 4.7.60 4.8.54; workers 4.7.1 4.7.60 4.8.54");

    // The operator must move between the hops, and each minor has a gate.
    a.reset("4.20.30");
    a.install_operator("4.21");
    a.call("PATCH", GATES, json!({"data": {"ack-4.20-x": "why", "ack-4.21-y": "why", "ack-4.19-z": "why"}}), 200);
    store_graph(&hub, &graph("eus-4.22.derived"));
    let objects = [SUBSCRIPTION.into(), Spoke::operator("4.22").to_string()]
        .map(|it: String| format!("{{complianceType: musthave, objectDefinition: {it}}}"));
    hub.apply(&policy("radio", "inform", &format!("object-templates: [{}]", objects.join(", "))));
    hub.comes_to_say("why a", "It runs 4.20.30");
    a.state().is_braked = true;
    let step = "version: 4.22.9, channel: eus-4.22, graph: {configMap: graph}, acknowledge: [ack-4.20-x, ack-4.21-y], between: [{at: '4.21', policies: [radio]}]";
    hub.apply(&update("eus", step, "targets: [a]"));
    hub.comes_to_say("why a", "the hop to 4.21.28: it is updating");
    assert!(a.get(&format!("{CSVS}/radio.v1.0.0")).to_string().contains("4.21"));

    // The hop ends while the hub is dead, and the window has closed by the time that it is back.
    hub.apply(&own("MaintenanceWindow", "w", "freezes: [{from: '2020-01-01T00:00:00', until: '2099-01-01T00:00:00'}]"));
    hub.process.kill();
    a.state().is_braked = false;
    a.shows(VERSION, "/status/history/0/state", "Completed");
    hub.restart();
    hub.comes_to_say("why a", "It is part-way, at 4.21.28");
    hub.waits("a", "eus", "Freeze");
    hub.restart();
    assert_eq!(a.story(), "4.20.30 4.21.28; workers 4.20.30");
    hub.waveguide("delete window w").ok();
    hub.waveguide("rollout status eus --watch --timeout 90s").says(0, "1 of 1 done");
    assert_eq!(a.story(), "4.20.30 4.21.28 4.22.9; workers 4.20.30 4.22.9");
    assert_eq!(a.get(ACKS)["data"], json!({"ack-4.20-x": "true", "ack-4.21-y": "true"}));
    let pool = a.get(&format!("{POOLS}/worker"));
    assert!(pool["spec"]["paused"] == false && !pool["metadata"]["annotations"].to_string().contains("waveguide"));
}

#[test]
fn each_check_holds_its_cluster_by_name_before_it_is_changed() {
    let Some([a, b]) = spokes("4.20.30") else { return };
    let hub = Hub::start(Store::Embedded);
    let whole = graph("eus-4.22.derived");
    store_graph(&hub, &whole);
    b.reset("4.22.8");
    a.call("POST", CSVS, Spoke::operator("4.21"), 201);
    a.call("PATCH", GATES, json!({"data": {"ack-4.20-x": "why"}}), 200);
    a.state().is_degraded = true;
    a.shows(&format!("{POOLS}/worker"), "/status/conditions/2/status", "True");
    let (_agents, before) = ([hub.join("a", &a, ""), hub.join("b", &b, "")], a.get(VERSION)["spec"].take());
    let is_unchanged =
        || a.get(VERSION)["spec"] == before && a.get(&format!("{POOLS}/worker"))["spec"]["paused"] != true;

    let file = update("r", "version: 4.22.9, graph: {configMap: graph}", "selector: {}");
    let plan = hub.waveguide_with("plan -f - -o json", &file).json(1);
    let reasons =
        Vec::from_iter(items(&plan["updates"]["a"]["blockers"]).iter().map(|it| it["reason"].as_str().unwrap()));
    assert_eq!(
        (reasons, &plan["batches"]),
        (vec!["DegradedPool", "MissingAcknowledgement", "IncompatibleOperator"], &json!([["b"]]))
    );
    hub.apply(&file);
    hub.reaches("r", "WaitingForTargets");
    assert_eq!(b.story(), "4.22.8 4.22.9; workers 4.22.8 4.22.9");
    hub.waits("a", "r", "DegradedPool");
    a.state().is_degraded = false;
    hub.waits("a", "r", "MissingAcknowledgement");
    hub.waveguide("why a").says(0, "ack-4.20-x");
    a.call("PATCH", ACKS, json!({"data": {"ack-4.20-x": "true"}}), 200);
    hub.waits("a", "r", "IncompatibleOperator");
    hub.waveguide("rollout status r")
        .says(0, "default/radio.v1.0.0 has olm.maxOpenShiftVersion \"4.21\", which does not allow 4.22");
    store_graph(&hub, &without(&whole, "4.21.28", "4.22.9"));
    hub.waits("a", "r", "EdgeWithdrawn");
    a.call("DELETE", &format!("{CSVS}/radio.v1.0.0"), json!({}), 200);
    until("only the edge holds it", || !hub.waveguide("why a").out.contains("radio"));
    hub.waveguide("why a").says(0, "the hop from 4.21.28 to 4.22.9 has gone from the ConfigMap default/graph; `waveguide rollout retry r` takes the path by 4.21.27, 4.22.9");
    assert!(is_unchanged());

    // An edge that goes during the hop before it is not taken either.
    a.state().is_braked = true;
    hub.waveguide("rollout retry r").ok();
    a.shows(VERSION, "/status/history/0/version", "4.21.27");
    store_graph(&hub, &without(&whole, "4.21.27", "4.22.9"));
    a.state().is_braked = false;
    hub.waits("a", "r", "EdgeWithdrawn");
    hub.waveguide("rollout abort r").ok();
    assert_eq!(a.story(), "4.20.30 4.21.27; workers 4.20.30");
    hub.waveguide("why a").says(0, "An update has left these pools paused: worker (at 4.20.30)");

    b.reset("4.22.0");
    hub.comes_to_say("why b", "It runs 4.22.0");
    let risky = |name, risks: &str, rest: &str| {
        update(
            name,
            &format!("version: 4.22.5, graph: {{configMap: graph}}, acceptRisks: [{risks}]"),
            &format!("targets: [b], {rest}"),
        )
    };
    hub.apply(&risky("risky", "", ""));
    hub.waits("b", "risky", "UnacceptedRisk");
    hub.waveguide("why b").says(0, "needs MultusCniVersionThirdPartyCniBreak");
    assert!(b.get(VERSION)["spec"]["desiredUpdate"].is_null());
    hub.waveguide("rollout abort risky").ok();

    // Only the timeout fails a hop. The cluster counts as down until it is through, and a retry asks for nothing again.
    b.state().is_braked = true;
    hub.apply(&risky("slow", "MultusCniVersionThirdPartyCniBreak", "targetTimeout: 8s"));
    hub.waveguide("rollout status slow --watch --timeout 90s").says(1, "it is updating to 4.22.5: Progressing=True");
    let unwell = || hub.get("/apis/waveguide.dev/v1alpha1/assignments/b").to_string().contains("unwell");
    until("it counts as down", unwell);
    b.state().is_braked = false;
    until("it has recovered", || !unwell());
    hub.waveguide("rollout retry slow").ok();
    hub.waveguide("rollout status slow --watch --timeout 90s").says(0, "1 of 1 done");
    assert_eq!(b.story(), "4.22.0 4.22.5; workers 4.22.0 4.22.5");
    hub.waveguide("rollout rollback slow").says(2, "cannot go back");
    assert_eq!(
        hub.waveguide_with("apply -f -", &risky("slow", "MultusCniVersionThirdPartyCniBreak", "targetTimeout: 8s")).err,
        ""
    );

    // A request that the cluster refuses may begin later, so no Rollout reports success over it.
    b.call("PATCH", VERSION, json!({"spec": {"desiredUpdate": {"version": "4.22.6", "image": null}}}), 200);
    hub.comes_to_say("status", "On b: its ClusterVersion asks for 4.22.6");
    assert_eq!(hub.waveguide_with("apply -f -", &risky("stay", "", "")).err, "");
    hub.waits("b", "stay", "ClusterBusy");
    b.call("PATCH", VERSION, json!({"spec": {"desiredUpdate": null}}), 200);
    hub.reaches("stay", "Completed");

    // An objection that outlasts the acknowledgement holds the cluster, and does not fail it.
    a.call("PATCH", GATES, json!({"data": {"ack-4.21-y": "why"}}), 200);
    a.state().has_hidden_objection = true;
    store_graph(&hub, &whole);
    let step = "version: 4.22.9, graph: {configMap: graph}, acknowledge: [ack-4.21-y]";
    hub.apply(&update("hidden", step, "targets: [a], targetTimeout: 10s"));
    a.shows(ACKS, "/data/ack-4.21-y", "true");
    hub.waits("a", "hidden", "NotUpgradeable");
    a.state().has_hidden_objection = false;
    a.shows(VERSION, "/status/history/0/version", "4.22.9");
}
