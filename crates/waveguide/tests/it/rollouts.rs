//! Rollouts from end to end.

use serde_json::{Value, json};

use crate::harness::*;

on_both_stores!(three_real_clusters, talm_samples_upgrade_a_cluster, upgrades_take_turns_pause_and_edit_labels);

fn three_real_clusters(store: Store) {
    if !has_kubernetes() {
        return;
    }
    let (hub, names) = (Hub::start(store), ["a", "b", "c"]);
    let clusters = names.map(|_| Kubernetes::start());
    let _agents = [0, 1, 2].map(|index| hub.join(names[index], &clusters[index], ""));
    let (path, policy) = (format!("{CONFIG_MAPS}/p"), format!("{POLICIES}/p"));
    let values = || clusters.each_ref().map(|cluster| cluster.get(&path)["data"]["key"].take());
    let apply = |documents: &str| hub.kubectl_with("apply -f -", documents).ok();

    // An inform policy reports drift and changes nothing.
    clusters[0].kubectl("create configmap p --from-literal=key=old").ok();
    apply(&setting("p", "one"));
    hub.kubectl("wait policy/p --for=jsonpath={.status.counts.nonCompliant}=3 --timeout=100s").ok();
    hub.waveguide("diff").says(1, "update ConfigMap default/p: data.key").says(1, "create ConfigMap default/p");
    assert_eq!(json!(values()), json!(["old", null, null]));

    // The canary goes first. It is held at a second policy, which only the test can meet.
    apply(&crate::harness::policy(
        "held",
        "inform",
        &format!("remediationAction: InformOnly, {}", must_have(&config_map("held", "v"))),
    ));
    apply(&upgrade("first", "p, held", "maxConcurrency: 2, canaries: [c]", ""));
    hub.shows(&format!("{UPGRADES}/first"), "/status/status/currentBatchRemediationProgress/c/policyIndex", 1);
    assert_eq!(json!(values()), json!(["old", null, "one"]));
    hub.waits("a", "first", "LaterBatch");
    clusters.iter().for_each(|cluster| _ = cluster.kubectl("create configmap held --from-literal=key=v").ok());
    hub.kubectl("wait cgu/first --for=condition=Succeeded --timeout=100s").ok();
    assert_eq!((values(), hub.outcomes("first")[0].as_str()), (["one"; 3].map(Value::from), "c=complete"));

    // After the end, new drift is reported and not fixed.
    clusters[1].call("PATCH", &path, json!({"data": {"key": "drift"}}), 200);
    hub.shows(&policy, "/status/status/1/compliant", "NonCompliant");
    assert_eq!(values(), ["one", "drift", "one"]);

    // A canary that cannot comply leaves the others untouched.
    clusters[2].call("PATCH", &path, json!({"immutable": true}), 200);
    apply(&(setting("p", "two") + &upgrade("second", "p", "maxConcurrency: 1, canaries: [c], timeout: 1", "")));
    hub.waveguide("rollout status second --watch").says(1, "took too long on canary clusters");
    assert_eq!(
        (values(), hub.outcomes("second")),
        (["one", "drift", "one"].map(Value::from), vec!["c=timedout".into()])
    );
    let phases = hub.waveguide("status -o json").json(0)["rollouts"].take();
    assert_eq!([&phases[0]["phase"], &phases[1]["phase"]], ["Complete", "Failed"]);
}

fn talm_samples_upgrade_a_cluster(store: Store) {
    let Some(data) = samples().filter(|_| has_kubernetes()) else { return };
    let read = |name: &str| std::fs::read_to_string(data.join(name)).unwrap();
    let (hub, sno) = (Hub::start(store), Kubernetes::start());
    sno.define(&read("crds/spoke/config.openshift.io_clusterversions.yaml"));
    let (all, path) =
        ("/apis/config.openshift.io/v1/clusterversions", "/apis/config.openshift.io/v1/clusterversions/version");
    let spec = json!({"clusterID": "5f1b7d0e-3c52-4a8e-9b61-0d2f7c4e8a13", "channel": "stable-4.8"});
    sno.call("POST", all, json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"}, "spec": spec}), 201);
    // The test plays the cluster-version operator.
    let reach = |version: &str, state: &str| {
        let time = "2026-01-01T00:00:00Z";
        let entry = json!({"state": state, "version": version, "image": "i", "verified": true, "startedTime": time, "completionTime": time});
        let status = json!({"history": [entry], "desired": {"version": version, "image": "i"}, "observedGeneration": 1, "versionHash": "h", "availableUpdates": []});
        sno.call("PATCH", &format!("{path}/status"), json!({"status": status}), 200);
    };
    reach("4.8.14", "Completed");
    let _agent = hub.join("sno", &sno, "");

    let service = Web::start();
    service.show(&read("updates/stable-4.9.json"));
    for file in ["talm/upgrade-policy.yaml", "talm/clustergroupupgrade1.yaml"] {
        let local = read(file).replace("https://api.openshift.com", &format!("http://127.0.0.1:{}", service.port));
        hub.kubectl_with("apply -f -", &local).ok();
    }
    hub.waits("sno", "test", "NotEnabled");
    hub.shows(&format!("{POLICIES}/upgrade"), "/status/compliant", "NonCompliant");
    assert_eq!(sno.get(path)["spec"], spec);
    hub.waveguide("diff sno").says(1, "wait for ClusterVersion version: status.history");
    hub.kubectl(r#"patch cgu test --type merge -p {"spec":{"enable":true}}"#).ok();
    sno.shows(path, "/spec/desiredUpdate/version", "4.9.4");
    reach("4.9.4", "Partial");
    hub.waits("sno", "test", "Remediating");
    reach("4.9.4", "Completed");
    hub.kubectl("wait cgu/test --for=condition=Succeeded --timeout=100s").ok();
    assert_eq!(hub.outcomes("test"), ["sno=complete"]);
    until("the new version is claimed", || {
        hub.get(&format!("{CLUSTERS}/sno"))["status"]["clusterClaims"].to_string().contains("4.9.4")
    });
}

fn upgrades_take_turns_pause_and_edit_labels(store: Store) {
    let hub = Hub::start(store);
    let _fleet = hub.sim(2, "");
    let soaking = |seconds: &str| {
        let annotations = json!({"metadata": {"annotations": {"ran.openshift.io/soak-seconds": seconds}}});
        hub.call("PATCH", &format!("{POLICIES}/p"), annotations, 200)
    };
    hub.apply(&(setting("p", "v") + &setting("q", "v")));
    soaking("3600");
    let actions =
        "actions: {beforeEnable: {addClusterLabels: {busy: ''}}, afterCompletion: {removeClusterLabels: [busy]}}";
    hub.apply(&upgrade("old", "p", "maxConcurrency: 1", actions));
    hub.waits("sim-1", "old", "Soaking");
    hub.apply(&upgrade("young", "q", "maxConcurrency: 1", ""));
    hub.waits("sim-1", "young", "HeldByRollout");
    hub.shows(&format!("{UPGRADES}/young"), "/metadata/annotations/waveguide.dev~1waiting", r#"{"HeldByRollout":1}"#);

    let disabled = upgrade("old", "p", "maxConcurrency: 1", "enable: false");
    hub.waveguide_with("apply --dry-run -f -", &disabled).says(0, "pauses the running upgrade");
    assert_eq!(hub.waveguide("rollout pause old -o json").json(0)["enable"], false);
    soaking("0");
    hub.waveguide("rollout status young --watch").says(0, "2/2 done");
    hub.waits("sim-2", "old", "Paused");
    assert_eq!(hub.waveguide("get clusters -l busy -o name").ok(), "managedcluster/sim-2\n");
    hub.waveguide("diff sim-2").says(1, "create ConfigMap default/p");
    hub.waveguide("rollout resume old").ok();
    assert_eq!(hub.waveguide("rollout status old --watch -o json").json(0)["phase"], "Complete");
    hub.waveguide("diff").says(0, "Nothing would change");
    hub.waveguide("rollout resume old").says(2, "final");
    until("the events are listed", || hub.waveguide("describe cgu old").ok().contains("batch index 2 upgrade started"));
}
