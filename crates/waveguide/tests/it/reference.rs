//! Other projects' ZTP repositories, unchanged.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use waveguide_api::yaml;

use crate::harness::*;

const SITE: &str = "example-ai-sno";
const OLM: &str = "/apis/operators.coreos.com/v1alpha1";

fn build(path: &std::path::Path) -> Vec<Value> {
    run(waveguide("build -o json").arg(path), "").json(0)["items"].as_array().unwrap().clone()
}

fn objects(policy: &Value) -> impl Iterator<Item = &Value> {
    let templates = policy["spec"]["policy-templates"].as_array().into_iter().flatten();
    templates
        .flat_map(|it| it["objectDefinition"]["spec"]["object-templates"].as_array().unwrap())
        .map(|it| &it["objectDefinition"])
}

#[test]
fn the_reference_and_the_generators_own_cases_build() {
    let Some(data) = samples() else { return };
    let count = |all: &[Value], kind: &str| all.iter().filter(|it| it["kind"] == kind).count();
    for (root, placer, placers) in [("acmpolicygenerator", "Placement", 9), ("policygentemplates", "PlacementRule", 7)]
    {
        let built = build(&data.join("ztp/configuration").join(root));
        assert_eq!(["Policy", placer, "PlacementBinding"].map(|kind| count(&built, kind)), [9, placers, placers]);
        let policy = built.iter().find(|it| it["metadata"]["name"] == SINGLE_NODE[1]).unwrap();
        assert_eq!(
            (&policy["metadata"]["annotations"]["ran.openshift.io/ztp-deploy-wave"], objects(policy).count()),
            (&json!("2"), 19)
        );
    }
    assert_eq!(count(&build(&data.join("ztp/configuration/acmpolicygenerator/image-based-upgrades")), "Policy"), 5);
    let cases = Vec::from_iter(
        std::fs::read_dir(data.join("generator")).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir()),
    );
    assert!(!cases.is_empty());
    for case in cases {
        let values = |bytes: &[u8]| Vec::from_iter(yaml::read(bytes).unwrap().into_iter().map(|it| it.value));
        let printed = run(waveguide("build").arg(case.join("generator.yaml")), "").ok();
        assert_eq!(values(printed.as_bytes()), values(&std::fs::read(case.join("expected.yaml")).unwrap()), "{case:?}");
    }
}

/// CRDs that take any field, for the kinds of these objects that Kubernetes lacks.
pub fn permissive<'a>(objects: impl Iterator<Item = &'a Value>) -> String {
    let mut crds = BTreeMap::new();
    for object in objects {
        let (kind, api_version) = (object["kind"].as_str().unwrap(), object["apiVersion"].as_str().unwrap());
        let Some((group, version)) =
            api_version.split_once('/').filter(|(group, _)| group.contains('.') && !group.ends_with(".k8s.io"))
        else {
            continue;
        };
        let (plural, scope) = (
            format!("{}s", kind.to_lowercase()),
            if object["metadata"]["namespace"].is_string() { "Namespaced" } else { "Cluster" },
        );
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}]);
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.{group}")});
        crds.insert(plural, json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}));
    }
    String::from_iter(crds.values().map(|crd| format!("---\n{crd}\n")))
}

fn collection(object: &Value) -> String {
    let within = object["metadata"]["namespace"].as_str().map(|it| format!("/namespaces/{it}")).unwrap_or_default();
    format!(
        "/apis/{}{within}/{}s",
        object["apiVersion"].as_str().unwrap(),
        object["kind"].as_str().unwrap().to_lowercase()
    )
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}

fn set_status(cluster: &Server, object: &Value, status: &Value) {
    cluster.call("PATCH", &format!("{}/status", path(object)), json!({"status": status}), 200);
}

fn create(cluster: &Server, object: &Value) {
    if cluster.get(&path(object)).is_null() {
        cluster.call("POST", &collection(object), object.clone(), 201);
    }
    if object["status"].is_object() {
        set_status(cluster, object, &object["status"]);
    }
}

fn install_plan(namespace: &Value) -> Value {
    let spec = json!({"approval": "Manual", "approved": false, "clusterServiceVersionNames": ["operator.v1"]});
    json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": {"name": "plan", "namespace": namespace}, "spec": spec})
}

/// Gives each object the status that its policy waits for. A Subscription gets it only once its plan is approved.
fn play_operators(cluster: &Server, policy: &Value) {
    for wanted in objects(policy).filter(|it| it["status"].is_object() && it["metadata"]["name"].is_string()) {
        until(&format!("{} exists", path(wanted)), || !cluster.get(&path(wanted)).is_null());
        if wanted["kind"] == "Subscription" {
            let plan = install_plan(&wanted["metadata"]["namespace"]);
            create(cluster, &plan);
            set_status(cluster, wanted, &json!({"state": "UpgradePending", "installPlanRef": {"name": "plan"}}));
            cluster.shows(&path(&plan), "/spec/approved", true);
        }
        set_status(cluster, wanted, &wanted["status"]);
    }
}

#[test]
fn a_push_takes_a_real_cluster_to_ztp_done_and_the_next_is_only_reported() {
    let Some(repository) = has_kubernetes().then(|| reference(&[SITE.into()], "2")).flatten() else { return };
    let label = "[{op: add, path: /spec/extraLabels/ManagedCluster/group-du-sno, value: ''}]";
    let overlay =
        format!("resources: [../reference/install]\npatches: [{{target: {{name: {SITE}}}, patch: \"{label}\"}}]");
    repository.write("sites/kustomization.yaml", &overlay);
    let first = repository.push();
    let (hub, cluster) = (Hub::start(Store::Embedded), Kubernetes::start());
    hub.apply(&(repository.source("policies", "path: policies") + &repository.source("sites", "path: sites")));
    hub.waveguide("sync").says(0, &first[..12]);
    hub.is(SITE, "NotJoined");

    let built = build(&repository.path("policies"));
    let policies = SINGLE_NODE.map(|name| built.iter().find(|it| it["metadata"]["name"] == name).unwrap());
    let version = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"},
        "spec": {"clusterID": "c0ffee"}, "status": {"history": [{"state": "Completed", "version": "4.22.1"}]}});
    cluster.define(&permissive(
        policies.iter().flat_map(|it| objects(it)).chain([&version, &install_plan(&json!("any"))]),
    ));
    create(&cluster, &version);
    // OpenShift has these from the start, and the reference installs no operator for the last.
    for name in
        "openshift-monitoring openshift-marketplace openshift-cluster-node-tuning-operator vran-acceleration-operators"
            .split(' ')
    {
        cluster.kubectl(&format!("create namespace {name}")).ok();
    }

    let (site, contact) = (format!("{CLUSTERS}/{SITE}"), format!("{FIRST_CONTACTS}/{SITE}"));
    let _agent = hub.agent(SITE, &cluster, &format!("--join {}", hub.token("--ztp")));
    let is_at = |step: usize| {
        hub.shows(&contact, &format!("/status/status/currentBatchRemediationProgress/{SITE}/policyIndex"), step)
    };
    let exists = |step: usize| {
        BTreeSet::from_iter(
            objects(policies[step])
                .filter(|it| it["apiVersion"] != "v1" && it["kind"] != "ClusterRoleBinding")
                .map(|it| !cluster.get(&path(it)).is_null()),
        )
    };
    for step in [0, 1] {
        is_at(step);
        assert_eq!(
            [exists(step + 1), exists(3)],
            [BTreeSet::from([false]), BTreeSet::from([false])],
            "a later wave began early"
        );
        play_operators(&cluster, policies[step]);
    }
    assert_eq!(hub.get(&contact)["spec"]["managedPolicies"], json!(SINGLE_NODE));
    play_operators(&cluster, policies[2]);
    is_at(4);
    let labels = hub.get(&site)["metadata"]["labels"].take();
    assert_eq!(
        json!([labels["ztp-running"], labels["ztp-done"], labels["clusterID"], labels["openshiftVersion"]]),
        json!(["", null, "c0ffee", "4.22.1"])
    );
    until("the validator has run", || !cluster.get(&path(&tuned_node()[0])).is_null());
    tuned_node().iter().for_each(|object| create(&cluster, object));
    hub.waveguide(&format!("rollout status {SITE} -n ztp-install --watch")).ok();
    let labels = hub.get(&site)["metadata"]["labels"].take();
    assert_eq!(json!([labels["ztp-running"], labels["ztp-done"]]), json!([null, ""]));
    assert!(hub.get(&contact)["metadata"]["annotations"]["waveguide.dev/commits"].as_str().unwrap().contains(&first));
    let network =
        "/apis/sriovnetwork.openshift.io/v1/namespaces/openshift-sriov-network-operator/sriovnetworks/sriov-nw-du-fh";
    assert_eq!(cluster.get(network)["spec"]["vlan"], 100);
    let monitoring = cluster.get("/api/v1/namespaces/openshift-monitoring/configmaps/cluster-monitoring-config");
    assert!(monitoring["data"]["config.yaml"].as_str().unwrap().contains("managed_cluster: c0ffee"));
    assert_eq!(cluster.get(&format!("{OLM}/installplans"))["items"].as_array().unwrap().len(), 4);

    repository.edit(SITE_VALUES, "'100'", "'140'");
    let preview = hub.waveguide(&format!("diff -f {}", repository.path("policies").display()));
    preview.says(1, &format!("{} is changed on 1 cluster: {SITE}", SINGLE_NODE[3])).says(1, "+    vlan: 140");
    let second = repository.push();
    hub.waveguide("sync policies").ok();
    hub.comes_to_say("diff", "+  vlan: 140");
    assert_eq!(cluster.get(network)["spec"]["vlan"], 100);
    hub.apply(&own("Rollout", "vlan", &format!("targets: [{SITE}], steps: [{{policy: {}}}]", SINGLE_NODE[3])));
    hub.waveguide("rollout status vlan --watch").ok();
    assert_eq!(cluster.get(network)["spec"]["vlan"], 140);
    assert_eq!(hub.get(&format!("{ROLLOUTS}/vlan"))["status"]["commits"]["policies"], second);
}
