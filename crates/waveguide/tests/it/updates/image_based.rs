//! ManifestWorks and image-based upgrades, with agents.

use serde_json::json;

use super::spoke::UPGRADE;
use super::*;

#[test]
fn one_cluster_fails_and_the_others_are_upgraded() {
    let Some([a, b, c]) = spokes("4.20.30") else { return };
    if !has("helm") {
        return;
    }
    let hub = Hub::from_chart("hub.readNamespaces={default}");
    a.kubectl_with("apply -f -", &hub.waveguide("agent manifest --name a --image-based").ok()).ok();
    let flags = "--pivot-dir shared --deployment waveguide-agent/waveguide-agent";
    let (mut agent, _others) = (hub.join("a", &a, flags), [hub.join("b", &b, ""), hub.join("c", &c, "")]);
    (a.state().is_braked, b.state().fails) = (true, "Upgrade");

    hub.apply(&own("MaintenanceWindow", "w", "freezes: [{from: '2020-01-01T00:00:00', until: '2099-01-01T00:00:00'}]"));
    hub.apply(&image_based("g"));
    hub.waits("a", "g-prep-0", "Freeze");
    assert_eq!(a.get(UPGRADE)["spec"], json!({"stage": "Idle"}));
    hub.waveguide_with("apply -f -", &image_based("g").replace("seed:4.22.9", "other")).says(2, "cannot be changed");
    hub.waveguide("delete window w").ok();

    // The pivot takes the agent's state and its objects. Only the shared folder and the extra manifests are left.
    until("it pivots", || a.state().has_pivoted);
    agent.kill();
    std::fs::remove_dir_all(hub.file("a")).unwrap();
    a.kubectl("delete deployment,serviceaccount,secret -n waveguide-agent waveguide-agent").ok();
    assert_eq!(
        a.get(UPGRADE)["spec"]["extraManifests"],
        json!([{"name": "waveguide-agent", "namespace": "openshift-lifecycle-agent"}])
    );
    let extra = a.get("/api/v1/namespaces/openshift-lifecycle-agent/configmaps/waveguide-agent")["data"].take();
    let extra =
        String::from_iter(extra.as_object().unwrap().values().map(|it| format!("---\n{}", it.as_str().unwrap())));
    a.kubectl_with("apply -f -", &extra).says(0, "deployment.apps/waveguide-agent created");
    assert!(!extra.contains("kind: Secret"));
    // The failure is known while the batch has most of its hour left.
    hub.shows(
        &format!("{GROUPS}/g"),
        "/status/clusters/1/failedActions/0/message",
        "the seed image is damaged\nUpgrade failed",
    );
    a.state().is_braked = false;
    let _agent = hub.agent("a", &a, flags);

    let done = "Prep Upgrade FinalizeUpgrade";
    assert_eq!(
        actions(&hub, "g"),
        [format!("a: {done}"), "b: Prep AbortOnFailure !Upgrade".into(), format!("c: {done}")]
    );
    assert_eq!([&a, &b, &c].map(|it| it.state().history.join(" ")), ["4.20.30 4.22.9", "4.20.30", "4.20.30 4.22.9"]);
    assert!([&a, &b, &c].iter().all(|it| it.get(UPGRADE)["status"]["conditions"][0]["status"] == "True"));
    assert!(!hub.get(CLUSTERS).to_string().contains("\"lcm.openshift.io/ibgu"));
    assert!(c.get("/api/v1/namespaces/openshift-lifecycle-agent/secrets/seed").is_object());
    assert!([hub.get(REPORTS), hub.get(UPGRADES)].iter().all(|it| !it.to_string().contains("aHVzaA")));

    // An upgrade that is not finalized can still be rolled back, whatever a later plan aborts or finalizes.
    let only_c = |name: &str| {
        image_based(name)
            .replace(r#""clusterLabelSelectors":[{}]"#, r#""clusterLabelSelectors":[{"matchLabels":{"name":"c"}}]"#)
    };
    hub.apply(
        &only_c("open")
            .replace(r#",{"actions":["FinalizeUpgrade"],"rolloutStrategy":{"maxConcurrency":2,"timeout":60}}"#, ""),
    );
    assert_eq!(actions(&hub, "open"), ["c: Prep Upgrade"]);
    hub.apply(&only_c("next").replace("4.22.9", "4.23.0"));
    assert_eq!(actions(&hub, "next"), ["c: !Prep"]);
    assert_eq!(c.get(UPGRADE)["spec"]["stage"], "Upgrade");

    // A work of the user's own waits for its feedback. What it made goes with it, unless it is orphaned.
    let template = |name: &str, rest: &str, annotations: Value| {
        let work = value(&format!("{{workload: {{manifests: [{}]}}, {rest}}}", config_map(name, "v")));
        let metadata = json!({"name": name, "annotations": annotations});
        let object = json!({"apiVersion": "work.open-cluster-management.io/v1alpha1", "kind": "ManifestWorkReplicaSet", "metadata": metadata, "spec": {"manifestWorkTemplate": work}});
        format!("---\n{object}\n")
    };
    let feedback = "manifestConfigs: [{resourceIdentifier: {resource: configmaps, namespace: default, name: one}, feedbackRules: [{type: JSONPaths, jsonPaths: [{name: seen, path: .data.seen}]}]}]";
    let expected = json!({"openshift-cluster-group-upgrades/expectedValues": r#"[{"manifestIndex":0,"name":"seen","value":"yes"}]"#});
    let upgrade = "---\n{apiVersion: ran.openshift.io/v1alpha1, kind: ClusterGroupUpgrade, metadata: {name: w}, spec: {clusters: [c], manifestWorkTemplates: [one, two], remediationStrategy: {maxConcurrency: 1}}}";
    hub.apply(
        &(template("one", feedback, expected)
            + &template("two", "deleteOption: {propagationPolicy: Orphan}", json!({}))
            + upgrade),
    );
    c.shows(&format!("{CONFIG_MAPS}/one"), "/data/key", "v");
    hub.waits("c", "w", "Remediating");
    assert!(c.get(&format!("{CONFIG_MAPS}/two")).is_null());
    c.call("PATCH", &format!("{CONFIG_MAPS}/one"), json!({"data": {"seen": "yes"}}), 200);
    hub.waveguide("rollout status w --watch --timeout 90s").says(0, "1/1 done");
    assert_eq!(["one", "two"].map(|name| c.get(&format!("{CONFIG_MAPS}/{name}")).is_null()), [true, false]);
}
