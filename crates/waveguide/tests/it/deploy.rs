//! What `deploy/` holds: the chart, and the health checks for Argo CD.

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
