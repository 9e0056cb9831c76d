//! What `deploy/` holds: the chart, the health checks for Argo CD, and the alerts.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_chart_is_sound_in_every_mode() {
    if !has("helm") {
        return;
    }
    let helm = |verb: &str, values: &str| {
        run(command("helm").args(verb.split(' ')).args(["--set", values]).arg(repository().join("deploy/chart")), "")
    };
    ["hub", "ocm", "agent"]
        .iter()
        .for_each(|mode| _ = helm("lint --strict", &format!("mode={mode},agent.name=a")).ok());
    helm("template", "mode=agent").says(1, "agent.name must be");
    helm("template", "ocm.obsreve=true").says(1, "obsreve");
    assert!(!helm("template", "runAsUser=null").ok().contains("runAsUser"));
}

#[test]
fn the_charts_agent_has_only_the_rights_that_it_is_given() {
    if !has_kubernetes() || !has("helm") {
        return;
    }
    let (mut hub, cluster, port) = (Hub::start(Store::Embedded), Kubernetes::start(), free_port());
    let rule = "agent.rules[0].apiGroups[0]=,agent.rules[0].resources={configmaps},agent.rules[0].verbs={get,list,watch,create,update}";
    let release = Release::install(&cluster, "w", "edge", &format!("mode=agent,agent.name=a,agent.token=t,{rule}"));
    let _agent = Process::start(
        release.command(port).env("WAVEGUIDE_JOIN", hub.token("")).arg("--state-dir").arg(hub.file("a")),
    );
    hub.is("a", "Available");
    let secret = must_have("{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: default}}");
    hub.apply(&(policy("p", "enforce", &must_have(&config_map("p", "v"))) + &policy("s", "enforce", &secret)));
    cluster.shows(&format!("{CONFIG_MAPS}/p"), "/data/key", "v");
    hub.comes_to_say("why a", "forbidden");
    assert_eq!(release.probe("readinessProbe", port), 200);
    hub.process.kill();
    until("the agent is not ready", || release.probe("readinessProbe", port) == 503);
    assert_eq!(release.probe("livenessProbe", port), 200);
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, value)| format!("[{key:?}]={}", lua(value))).collect()),
        other => other.to_string(),
    }
}

/// What the shipped health check says of an object.
fn health(object: &Value) -> String {
    let checks = value(&std::fs::read_to_string(repository().join("deploy/argocd-cm.yaml")).unwrap());
    let group = object["apiVersion"].as_str().unwrap().split('/').next().unwrap();
    let check = &checks["data"][format!("resource.customizations.health.{group}_{}", object["kind"].as_str().unwrap())];
    let script = format!("obj = {}\nio.write((function()\n{}\nend)().status)", lua(object), check.as_str().unwrap());
    run(command("lua").arg("-"), &script).ok()
}

#[test]
fn applying_as_argo_cd_does_undoes_no_pause_and_no_approval() {
    if !has_kubernetes() || !has("lua") {
        return;
    }
    let hub = Hub::start(Store::Kubernetes);
    let _fleet = hub.sim(2, "");
    let stages = "paused: false, stages: [{name: first, percent: 50}, {name: rest, percent: 100, approval: Manual}]";
    let (file, path) = (setting("p", "v") + &rollout("r", "p", stages), format!("{ROLLOUTS}/r"));
    let server_side = "--server-side --force-conflicts --field-manager=argocd-controller";
    let sync = || ["", server_side].map(|how| hub.kubectl_with(&format!("apply {how} -f -"), &file).ok());
    sync();
    hub.reaches("r", "AwaitingApproval");
    assert_eq!([health(&hub.get(&path)), health(&hub.get(&format!("{POLICIES}/p")))], ["Suspended", "Healthy"]);
    hub.waveguide("rollout pause r").ok();
    hub.waveguide("rollout approve r").ok();
    hub.reaches("r", "Paused");
    let before = hub.get(&path)["metadata"].take();
    sync();
    let after = hub.get(&path)["metadata"].take();
    assert_eq!((&after["annotations"], &after["generation"]), (&before["annotations"], &before["generation"]));
    hub.waveguide("rollout resume r").ok();
    sync();
    hub.reaches("r", "Completed");
    let mut rollout = hub.get(&path);
    assert_eq!(health(&rollout), "Healthy");
    for (status, expected) in
        [(json!({"phase": "Halted", "observedGeneration": 1}), "Degraded"), (Value::Null, "Progressing")]
    {
        rollout["status"] = status;
        assert_eq!(health(&rollout), expected);
    }
    hub.apply(&upgrade("u", "p", "maxConcurrency: 1", "enable: false"));
    assert_eq!(health(&hub.get(&format!("{UPGRADES}/u"))), "Suspended");
    hub.waveguide("rollout resume u").ok();
    until("the upgrade is healthy", || health(&hub.get(&format!("{UPGRADES}/u"))) == "Healthy");
}

#[test]
fn the_alerts_pass_their_tests_and_name_only_what_a_hub_serves() {
    if !has("promtool") {
        return;
    }
    let folder = repository().join("deploy/prometheus");
    for words in ["check rules alerts.yaml", "test rules alerts.test.yaml"] {
        run(command("promtool").args(words.split(' ')).current_dir(&folder), "").ok();
    }
    let (hub, source) = (Hub::start(Store::Embedded), Repository::new());
    hub.raw("GET", "/agent/v1/connect", &Value::Null);
    source.write("policy.yaml", &setting("p", "v"));
    source.push();
    hub.apply(&source.source("s", ""));
    until("the source is synced", || hub.metric("git_syncs_total{result=\"Synced\"}") > 0);
    let rules = std::fs::read_to_string(folder.join("alerts.yaml")).unwrap();
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("waveguide_")) {
        until(name, || {
            hub.raw("GET", "/metrics", &Value::Null).1.lines().any(|line| line.split([' ', '{']).next() == Some(name))
        });
    }
}

#[test]
fn a_rollout_upgrades_an_agent_and_only_the_new_one_ends_it() {
    if !has_kubernetes() || !has("helm") {
        return;
    }
    let (hub, cluster, port) = (Hub::start(Store::Embedded), Kubernetes::start(), free_port());
    let rules = "agent.rules[0].apiGroups={apps},agent.rules[0].resources={deployments},agent.rules[0].verbs={get,list,watch,update},\
        agent.rules[1].apiGroups[0]=,agent.rules[1].resources={pods},agent.rules[1].verbs={get,list,watch}";
    let release = Release::install(
        &cluster,
        "waveguide",
        "waveguide-agent",
        &format!("mode=agent,agent.name=a,agent.token=t,{rules}"),
    );
    let mut launch = release.command(port);
    let mut old = Process::start(launch.env("WAVEGUIDE_JOIN", hub.token("")).arg("--state-dir").arg(hub.file("a")));
    hub.is("a", "Available");
    hub.waveguide(&format!("apply --strict -f {}", repository().join("examples/agent-upgrade.yaml").display())).ok();
    let deployment = "/apis/apps/v1/namespaces/waveguide-agent/deployments/waveguide-agent";
    cluster.shows(deployment, "/spec/template/spec/containers/0/image", "registry.example.com/waveguide:0.2.1");
    hub.waits("a", "agents-0-2-1", "Remediating");

    // The test plays the Deployment's controller and the kubelet.
    old.terminate().ok();
    let (pods, spec) =
        ("/api/v1/namespaces/waveguide-agent/pods", cluster.get(deployment)["spec"]["template"]["spec"].take());
    assert_eq!(spec["containers"][0]["args"], release.pod["containers"][0]["args"]);
    cluster.call("POST", pods, json!({"metadata": {"name": "new"}, "spec": spec}), 201);
    let _new = Process::start(&mut launch);
    until("the new agent is ready", || release.probe("readinessProbe", port) == 200);
    assert_eq!(hub.get(&format!("{ROLLOUTS}/agents-0-2-1"))["status"]["phase"], "InProgress");
    cluster.call(
        "PATCH",
        &format!("{pods}/new/status"),
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        200,
    );
    hub.reaches("agents-0-2-1", "Completed");
}
