//! Rollouts from end to end.

use serde_json::json;

use crate::harness::*;

on_both_stores!(a_rollout_is_staged_pinned_and_told_of, a_failure_halts_or_rolls_back);

fn a_rollout_is_staged_pinned_and_told_of(store: Store) {
    let (mut hub, web) = (Hub::start(store), Web::start());
    let _fleet = hub.sim(6, "");
    let stages = "stages: [{name: early, percent: 50, soak: 1s}, {name: rest, percent: 100, approval: Manual}]";
    let spec = format!(
        "canaries: [sim-4], maxConcurrency: 50%, {stages}, webhook: {{url: 'http://127.0.0.1:{}/x'}}",
        web.port
    );
    hub.declare("p", "one", 6);
    let file = setting("p", "one") + &rollout("r", "p", &spec);
    hub.apply(&file);
    hub.reaches("r", "AwaitingApproval");
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/counts", json!({"total": 6, "done": 3, "waiting": 3}));
    hub.waits("sim-4", "r", "Complete");
    hub.waits("sim-6", "r", "AwaitingApproval");
    assert_eq!(hub.waveguide("plan r -o json").json(0)["batches"], json!([["sim-3", "sim-5", "sim-6"]]));
    until("the webhook has been called", || web.events() == ["Started", "ApprovalNeeded"]);

    // Neither a restart nor applying the file again undoes a pause or an approval, and an edit reaches no target.
    hub.waveguide("rollout pause r").ok();
    hub.waveguide("rollout approve r").says(0, "may run its stage rest");
    hub.restart();
    hub.apply(&file.replace("key: one", "key: two"));
    hub.waits("sim-6", "r", "Paused");
    hub.waveguide("rollout resume r").ok();
    if has("kubectl") {
        hub.kubectl("wait rollout/r --for=condition=Succeeded --timeout=100s").ok();
        assert!(hub.kubectl("get rollouts").ok().contains("6 of 6 done"));
    }
    hub.waveguide("rollout status r --watch").says(0, "6 of 6 done");
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 6);
    hub.apply(&setting("p", "one"));
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/compliant", 6);
    until("the end is told of", || {
        web.events().len() == 3 && hub.waveguide("describe rollout r").ok().contains("Rollout r: 6 of 6")
    });
    hub.waveguide("rollout pause r").says(2, "final");
}

fn a_failure_halts_or_rolls_back(store: Store) {
    let hub = Hub::start(store);
    let _fleet = hub.sim(3, "--stuck sim-2");
    hub.declare("p", "v", 3);
    hub.apply(&rollout("halts", "p", "targetTimeout: 4s"));
    let status = hub.waveguide("rollout status halts --watch -o json").json(1);
    assert_eq!(
        [&status["phase"], &status["targets"]["sim-2"]["state"], &status["targets"]["sim-3"]["state"]],
        ["Halted", "Failed", "Halted"]
    );
    hub.waveguide("rollout resume halts").says(2, "raise spec.maxFailures");
    hub.waveguide("rollout retry halts").ok();
    hub.waveguide("rollout status halts --watch").says(1, "this simulated cluster is stuck");
    hub.apply(&rollout("halts", "p", "targetTimeout: 4s, maxFailures: 1"));
    hub.waveguide("rollout resume halts").ok();
    hub.waveguide("rollout status halts --watch").says(1, "2 of 3 done, 1 failed: sim-2");

    hub.declare("q", "v", 3);
    hub.apply(&rollout("back", "q", "targetTimeout: 4s, onFailure: Rollback"));
    hub.waveguide("rollout status back --watch").says(1, "2 of 2 rolled back. Before that, sim-2 had failed");
    until("the cause is an event", || {
        let told = hub.waveguide("describe rollout back").ok();
        told.lines().any(|line| line.contains("TargetFailed") && line.contains("this simulated cluster is stuck"))
    });
    hub.shows(&format!("{POLICIES}/q"), "/status/counts/nonCompliant", 3);
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/compliant", 2);
}

#[test]
fn a_rollback_restores_a_real_cluster_and_says_what_it_cannot() {
    if !has_kubernetes() {
        return;
    }
    let (hub, cluster) = (Hub::start(Store::Embedded), Kubernetes::start());
    let mut agent = hub.join("a", &cluster, "");
    let path = |name: &str| format!("{CONFIG_MAPS}/{name}");
    for name in ["changed", "clashed", "deleted", "replaced"] {
        cluster.kubectl(&format!("create configmap {name} --from-literal=key=old")).ok();
    }
    cluster.call("PATCH", &path("replaced"), json!({"immutable": true}), 200);
    let template =
        |how: &str, name: &str| format!("{{complianceType: {how}, objectDefinition: {}}}", config_map(name, "new"));
    let replaced = template("musthave, recreateOption: IfRequired", "replaced")
        .replace("data:", "immutable: true, data:")
        .replace("metaimmutable: true, ", "meta");
    let all = ["changed", "clashed", "created"].map(|name| template("musthave", name)).join(", ");
    let spaces = ["unused", "used"].map(|name| {
        format!("{{complianceType: musthave, objectDefinition: {{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}}}")
    });
    let templates =
        format!("object-templates: [{}, {all}, {}, {replaced}]", spaces.join(", "), template("mustnothave", "deleted"));
    let enforced = policy("other", "enforce", &must_have(&config_map("other", "v")));

    // A hold on the cluster itself keeps it as it is.
    cluster.kubectl("annotate namespace kube-system waveguide.dev/hold=surgery").ok();
    hub.comes_to_say("why a", "surgery");
    hub.apply(&(policy("p", "inform", &templates) + &enforced + &rollout("r", "p", "")));
    hub.waits("a", "r", "Hold");
    cluster.kubectl("annotate namespace kube-system waveguide.dev/hold-").ok();
    hub.waveguide("rollout status r --watch").says(0, "1 of 1 done");
    let data = || {
        json!(
            ["changed", "clashed", "created", "deleted", "replaced", "other"]
                .map(|name| cluster.get(&path(name))["data"].take())
        )
    };
    assert_eq!(data(), json!([{"key": "new"}, {"key": "new"}, {"key": "new"}, null, {"key": "new"}, {"key": "v"}]));

    cluster.call("PATCH", &path("changed"), json!({"data": {"more": "theirs"}}), 200);
    cluster.call("PATCH", &path("clashed"), json!({"data": {"key": "theirs"}}), 200);
    cluster.kubectl("create secret generic -n used theirs").ok();
    cluster.kubectl("create serviceaccount -n unused default").ok();
    agent.kill();
    let _agent = hub.agent("a", &cluster, "");
    hub.waveguide("rollout rollback r").ok();
    hub.waveguide("rollout status r --watch")
        .says(1, "ConfigMap default/clashed: somebody else has changed data.key since");
    assert_eq!(
        data(),
        json!([{"key": "old", "more": "theirs"}, {"key": "theirs"}, null, {"key": "old"}, {"key": "old"}, {"key": "v"}])
    );
    let is_going =
        |name: &str| !cluster.get(&format!("/api/v1/namespaces/{name}"))["metadata"]["deletionTimestamp"].is_null();
    assert_eq!(["unused", "used"].map(is_going), [true, false]);
    hub.waveguide("rollout status r").says(1, "Namespace used: it holds Secret theirs");

    cluster.kubectl("delete secret -n used theirs").ok();
    cluster.call("PATCH", &path("clashed"), json!({"data": {"key": "new"}}), 200);
    hub.waveguide("rollout retry r").ok();
    hub.waveguide("rollout status r --watch").says(0, "1 of 1 rolled back");
    assert_eq!((&data()[1], is_going("used")), (&json!({"key": "old"}), true));
}

#[test]
fn health_is_asked_of_a_real_prometheus() {
    if !has("prometheus") {
        return;
    }
    let (hub, exporter, port) = (Hub::start(Store::Embedded), Web::start(), free_port());
    let scrape = json!({"job_name": "j", "scrape_interval": "1s", "static_configs": [{"targets": [format!("127.0.0.1:{}", exporter.port)]}]});
    std::fs::write(hub.file("prometheus.json"), json!({"scrape_configs": [scrape]}).to_string()).unwrap();
    let _fleet = hub.sim(2, "");
    let check = |query: &str| {
        format!("soak: 1s, healthChecks: [{{prometheus: {{url: 'http://127.0.0.1:{port}', query: '{query}'}}}}]")
    };
    let says = |target: &str, text: &str| hub.comes_to_say(&format!("why {target}"), text);
    hub.declare("p", "v", 2);
    hub.apply(&rollout("r", "p", &check("site_up{")));
    says("sim-1", "cannot ask Prometheus");

    let flags = format!("--config.file=prometheus.json --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:{port}");
    let _prometheus = Process::start(command("prometheus").current_dir(hub.file("")).args(flags.split_whitespace()));
    says("sim-1", "parse error");
    hub.apply(&rollout("r", "p", &check(r#"site_up{site="{{.Labels.name}}"}"#)));
    says("sim-1", "no data");
    exporter.show("site_up{site=\"sim-1\"} 1\nsite_up{site=\"sim-2\"} 0\n");
    says("sim-2", "it gives 0");
    hub.waits("sim-1", "r", "Complete");
    exporter.show("site_up{site=\"sim-1\"} 1\nsite_up{site=\"sim-2\"} 1\n");
    hub.waveguide("rollout status r --watch").says(0, "2 of 2 done");
}
