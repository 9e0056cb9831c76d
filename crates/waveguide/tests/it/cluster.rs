//! The cluster agent against a real API server.

use serde_json::{Value, json};

use crate::harness::*;

const CLAIM_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterclaims.cluster.open-cluster-management.io}
spec:
  group: cluster.open-cluster-management.io
  scope: Cluster
  names: {kind: ClusterClaim, plural: clusterclaims}
  versions:
  - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

fn verdict(hub: &Hub, policy: &str, verdict: &str) {
    let path = format!("{POLICIES}/{policy}");
    until(&format!("{policy} is {verdict}"), || {
        let stored = hub.get(&path);
        stored["status"]["compliant"] == verdict
            && stored["status"]["observedGeneration"] == stored["metadata"]["generation"]
    });
}

#[test]
fn policies_on_a_real_cluster() {
    if !has_kubernetes() {
        return;
    }
    let (hub, mut cluster) = (Hub::start(Store::Embedded), Kubernetes::start());
    let agent = hub.join("site", &cluster, "--read-only");
    hub.apply(&policy(
        "kept",
        "enforce",
        &format!("pruneObjectBehavior: DeleteIfCreated, {}", must_have(&config_map("kept", "v"))),
    ));
    hub.apply(&(setting("later", "v") + &upgrade("u", "later", "maxConcurrency: 1", "")));
    verdict(&hub, "kept", "NonCompliant");
    hub.waits("site", "u", "ReadOnly");
    hub.waveguide("delete cgu u").says(0, "deleted");
    assert_eq!(cluster.get(CONFIG_MAPS)["items"], json!([]));
    drop(agent);

    let _agent = hub.agent("site", &cluster, "");
    for part in [
        drift_is_fixed_by_watch,
        kinds_and_claims_may_come_later,
        namespaces_are_followed,
        the_server_decides,
        secrets_stay_secret,
    ] {
        part(&hub, &cluster);
    }

    cluster.process.kill();
    hub.is("site", "Unavailable");
    cluster.restart();
    hub.is("site", "Available");
    verdict(&hub, "kept", "Compliant");
    hub.waveguide("delete placementbinding kept").ok();
    cluster.shows(&format!("{CONFIG_MAPS}/kept"), "", Value::Null);
}

fn drift_is_fixed_by_watch(_: &Hub, cluster: &Kubernetes) {
    let path = format!("{CONFIG_MAPS}/kept");
    cluster.shows(&path, "/data/key", "v");
    cluster.call("PATCH", &path, json!({"data": {"key": "drift", "theirs": "1"}}), 200);
    cluster.shows(&path, "/data", json!({"key": "v", "theirs": "1"}));
    let check = |policy: &str| run(waveguide("check -f - -o json --kubeconfig").arg(&cluster.kubeconfig), policy);
    assert_eq!(check(&setting("kept", "v")).json(0)["compliant"], "Compliant");
    assert_eq!(check(&policy("c", "enforce", &must_have(&config_map("c", "v")))).json(1)["compliant"], "NonCompliant");
    assert!(cluster.get(&format!("{CONFIG_MAPS}/c")).is_null());
}

fn kinds_and_claims_may_come_later(hub: &Hub, cluster: &Kubernetes) {
    let claim = "{apiVersion: cluster.open-cluster-management.io/v1alpha1, kind: ClusterClaim, metadata: {name: area}, spec: {value: north}}";
    hub.apply(&policy("claim", "enforce", &must_have(claim)));
    verdict(hub, "claim", "NonCompliant");
    cluster.define(CLAIM_CRD);
    verdict(hub, "claim", "Compliant");
    let path = format!("{CLUSTERS}/site");
    hub.shows(&path, "/status/clusterClaims/0", json!({"name": "area", "value": "north"}));
    hub.shows(&path, "/status/version/kubernetes", cluster.get("/version")["gitVersion"].take());
}

fn namespaces_are_followed(hub: &Hub, cluster: &Kubernetes) {
    let object = must_have("{apiVersion: v1, kind: ConfigMap, metadata: {name: each}}");
    hub.apply(&policy("each", "enforce", &format!("namespaceSelector: {{include: ['team-*']}}, {object}")));
    for name in ["team-a", "team-b"] {
        cluster.kubectl(&format!("create namespace {name}")).ok();
        cluster.shows(&format!("/api/v1/namespaces/{name}/configmaps/each"), "/metadata/name", "each");
    }
}

fn the_server_decides(hub: &Hub, cluster: &Kubernetes) {
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: s, namespace: default}, spec: {ports: [{port: 80}]}}";
    cluster.kubectl_with("create -f -", &format!("---\n{service}")).ok();
    hub.apply(&policy("defaults", "inform", &must_have(service).replace("musthave", "mustonlyhave")));
    verdict(hub, "defaults", "Compliant");

    let fixed = |value| config_map("fixed", value).replace(" data:", " immutable: true, data:");
    cluster.kubectl_with("create -f -", &format!("---\n{}", fixed("old"))).ok();
    hub.apply(&policy("fixed", "enforce", &must_have(&fixed("new"))));
    verdict(hub, "fixed", "NonCompliant");
    hub.apply(&policy("fixed", "enforce", &must_have(&format!("{}, recreateOption: IfRequired", fixed("new")))));
    cluster.shows(&format!("{CONFIG_MAPS}/fixed"), "/data/key", "new");
    hub.apply(&policy("fixed", "enforce", &must_have(&fixed("new")).replace("musthave", "mustnothave")));
    cluster.shows(&format!("{CONFIG_MAPS}/fixed"), "", Value::Null);
}

fn secrets_stay_secret(hub: &Hub, cluster: &Kubernetes) {
    cluster.kubectl("create secret generic s --from-literal=key=on-the-cluster").ok();
    let wanted = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: default}, stringData: {key: in-the-policy}}, recordDiff: InStatus";
    hub.apply(&policy("secret", "inform", &must_have(wanted)));
    verdict(hub, "secret", "NonCompliant");
    let shown = hub.waveguide("diff --policy secret").says(1, "update Secret default/s: data.key").out
        + &hub.get(REPORTS).to_string();
    assert!(
        ["on-the-cluster", "b24tdGhl", "in-the-policy", "aW4tdGhl"].iter().all(|value| !shown.contains(value)),
        "{shown}"
    );
}
