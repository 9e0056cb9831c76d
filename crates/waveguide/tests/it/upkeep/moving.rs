use serde_json::Value;

use super::upkeep;
use crate::harness::*;

#[test]
fn a_fleet_moves_to_kubernetes_with_its_agents_its_secrets_and_a_way_back() {
    if !has_kubernetes() {
        return;
    }
    let (mut hub, target) = (Hub::start(Store::Embedded), Kubernetes::start());
    let fleet = hub.sim(2, "");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: hush}}\n";
    let reads = r#"'{{hub fromSecret "default" "s" "key" hub}}'"#;
    hub.apply(&(secret.to_owned() + &policy("q", "inform", &must_have(&config_map("q", reads)))));
    hub.declare("p", "v", 2);
    hub.apply(&rollout("done", "p", ""));
    hub.reaches("done", "Completed");
    hub.apply(&rollout("paused", "q", "stages: [{name: all, percent: 100, approval: Manual}]"));
    hub.reaches("paused", "AwaitingApproval");
    hub.waveguide("rollout pause paused").ok();

    let migrate = format!("migrate --kubeconfig {}", target.kubeconfig.display());
    upkeep(&hub, &migrate).says(2, "another hub is using");
    hub.process.terminate().ok();
    upkeep(&hub, &migrate).says(2, "run `waveguide crds | kubectl apply -f -`");
    target.define(&run(&mut waveguide("crds"), "").ok());
    // A Secret in the way stops the move half-way.
    target.kubectl("create secret generic s --from-literal=key=other").ok();
    upkeep(&hub, &migrate).says(2, "cannot copy the Secret default/s");
    let early = format!("hub --listen 127.0.0.1:{} --kubeconfig {}", free_port(), target.kubeconfig.display());
    run(&mut waveguide(&early), "").says(2, "has not finished");
    target.kubectl("delete secret s").ok();
    assert_eq!(upkeep(&hub, &format!("{migrate} -o json")).json(0)["objects"]["targetreports"], 2);
    upkeep(&hub, &migrate).says(2, "moved there already");
    run(&mut hub.launch, "").says(2, "its fleet moved to Kubernetes");
    upkeep(&hub, "restore --taken-at 2026-01-01T00:00:00Z").says(2, "is closed");

    hub.launch.arg("--kubeconfig").arg(&target.kubeconfig);
    hub.api = target.api.clone();
    hub.restart();
    ["sim-1", "sim-2"].into_iter().for_each(|name| hub.is(name, "Available"));
    hub.waveguide("why sim-1").says(0, "default/done: Complete: it took every step");
    hub.reaches("paused", "Paused");
    hub.waveguide("rollout rollback done").ok();
    hub.reaches("done", "RolledBack");
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 2);
    ["approve", "resume"].into_iter().for_each(|command| _ = hub.waveguide(&format!("rollout {command} paused")).ok());
    hub.reaches("paused", "Completed");

    // The Secret of a rendered policy is named after its stub's UID.
    let contents = hub.get("/apis/waveguide.dev/v1alpha1/policycontents");
    let stub = items(&contents["items"]).iter().find(|it| it["inSecret"] == true).unwrap();
    let uid = stub["metadata"]["uid"].as_str().unwrap();
    assert_ne!(hub.get(&format!("/api/v1/namespaces/waveguide-system/secrets/content-{uid}")), Value::Null);
    assert!(!fleet.log().contains("refuses"));
}
