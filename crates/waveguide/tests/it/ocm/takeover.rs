//! Taking over from TALM, and from another hub.

use serde_json::{Value, json};
use waveguide_api::Time;

use crate::harness::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

fn talms_lease() -> Value {
    let renewed = Time::now().to_string().replace('Z', ".000000Z");
    let spec = json!({"holderIdentity": "talm-1", "leaseDurationSeconds": 3600, "renewTime": renewed});
    json!({"metadata": {"name": "9a2365a3.openshift.io"}, "spec": spec})
}

/// An upgrade of `a` and `b`, then `c`, as an older TALM leaves it: `a` is at the second policy.
fn begun_with_rules(ocm: &Ocm) -> String {
    let spec = value(
        "{clusters: [a, b, c], managedPolicies: [p, q], remediationStrategy: {maxConcurrency: 2}, preCaching: true}",
    );
    let metadata = json!({"name": "u", "finalizers": ["ran.openshift.io/cleanup-finalizer"]});
    ocm.create(UPGRADES, "ClusterGroupUpgrade", json!({"metadata": metadata, "spec": spec}));
    for (policy, clusters) in [("p", json!([{"name": "a"}, {"name": "b"}])), ("q", json!([{"name": "a"}]))] {
        let name = format!("u-{policy}-placement-talm1");
        let labels = json!({OWNER: "u", format!("{OWNER}Namespace"): "default", "openshift-cluster-group-upgrades/forPolicy": policy});
        let annotations = json!({"cluster-group-upgrades-operator/rname": format!("default/u-{policy}-placement")});
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        ocm.create(RULES, "PlacementRule", json!({"metadata": metadata, "spec": {"clusters": clusters}}));
        let binding = json!({
            "metadata": metadata, "subFilter": "restricted", "bindingOverrides": {"remediationAction": "enforce"},
            "placementRef": {"apiGroup": "apps.open-cluster-management.io", "kind": "PlacementRule", "name": name},
            "subjects": [{"apiGroup": "policy.open-cluster-management.io", "kind": "Policy", "name": policy}],
        });
        ocm.create(BINDINGS, "PlacementBinding", binding);
    }
    let (path, now, at) =
        (format!("{UPGRADES}/u"), Time::now(), |index: usize| json!({"state": "InProgress", "policyIndex": index}));
    let status = json!({
        "conditions": [condition("Progressing", "True", "InProgress", "Remediating non-compliant policies")],
        "remediationPlan": [["a", "b"], ["c"]], "precaching": {"status": {"a": "Succeeded"}},
        "managedPoliciesForUpgrade": (["p", "q"].map(|name| json!({"name": name, "namespace": "default"}))),
        "safeResourceNames": {"default/u-p-placement": "u-p-placement-talm1", "default/u-q-placement": "u-q-placement-talm1"},
        "status": {"startedAt": now, "currentBatch": 1, "currentBatchStartedAt": now, "currentBatchRemediationProgress": {"a": at(1), "b": at(0)}},
    });
    ocm.set_status(&path, status);
    path
}

#[test]
fn talms_upgrade_is_carried_on_once_talm_lets_go_of_its_lease() {
    let Some(ocm) = Ocm::start("a b c") else { return };
    ["p", "q"].into_iter().for_each(|name| ocm.policy(name));
    ocm.comply("p", "a");
    let (path, lease) = (begun_with_rules(&ocm), format!("{LEASES}/9a2365a3.openshift.io"));
    ocm.create(LEASES, "Lease", talms_lease());
    let versions = || [&path, &lease].map(|path| ocm.get(path)["metadata"]["resourceVersion"].take());
    let before = versions();

    let (mut hub, trial) = (ocm.hub(), Release::install(&ocm.api, "trial", "waveguide", "mode=ocm,ocm.observe=true"));
    let port = free_port();
    let observer = Process::start(&mut trial.command(port));
    hub.logs("is held by talm-1");
    ocm.comply("p", "a b");
    observer.logs("would enforce default/q on b for the ClusterGroupUpgrade default/u");
    assert_eq!((versions(), ocm.enforced().as_str()), (before, "p:a p:b q:a"));
    assert_eq!(["livenessProbe", "readinessProbe"].map(|probe| trial.probe(probe, port)), [200, 200]);
    assert!(!observer.log().contains("WARN") && ocm.get("/api/v1/namespaces/ztp-install").is_null());
    trial.account.call("PATCH", &path, json!({}), 403);

    ocm.patch(&lease, json!({"spec": {"leaseDurationSeconds": 2}}));
    ocm.enforces("p:a p:b q:a q:b");
    ocm.comply("q", "a b");
    ocm.enforces("p:c");
    assert_eq!(ocm.get(&format!("{RULES}/u-q-placement-talm1"))["spec"], json!({"clusterReplicas": 0}));
    assert_eq!(ocm.count(PLACEMENTS), 0);
    ["p", "q"].into_iter().for_each(|name| ocm.comply(name, "a b c"));
    assert_eq!(ocm.closed(&path)["precaching"]["status"]["a"], "Succeeded");
    assert_eq!((ocm.count(RULES), ocm.count(BINDINGS)), (0, 0));

    // The way back.
    hub.terminate().ok();
    assert_eq!(ocm.get(&lease)["spec"]["holderIdentity"], Value::Null);
}

#[test]
fn a_frozen_hub_wakes_up_and_enforces_nothing() {
    let Some(ocm) = Ocm::start("a b c") else { return };
    ocm.policy("p");
    let first = ocm.hub();
    let path = ocm.upgrade("u", "clusters: [a, b, c], managedPolicies: [p], remediationStrategy: {maxConcurrency: 1}");
    ocm.enforces("p:a");
    let second = ocm.hub();
    ocm.comply("p", "a");
    first.signal("STOP");
    second.logs("this hub decides now");
    ocm.enforces("p:b");
    ocm.comply("p", "a b");
    ocm.enforces("p:c");

    // With the other away, all that changes is the woken hub's doing.
    second.signal("STOP");
    let stored = || (ocm.get(&path), ocm.get(PLACEMENTS)["items"].take());
    let before = stored();
    first.signal("CONT");
    first.logs("this hub has stopped deciding");
    assert_eq!(stored(), before);
    second.signal("CONT");
    ocm.comply("p", "a b c");
    assert_eq!(items(&ocm.closed(&path)["clusters"]).len(), 3);
}

#[test]
fn a_new_hub_makes_sense_of_what_was_left_behind() {
    let Some(ocm) = Ocm::start("a") else { return };
    let mut forgetful = waveguide("hub --listen 127.0.0.1:0 --kubeconfig");
    run(forgetful.arg(&ocm.kubeconfig), "").says(2, "add --ocm");
    ocm.waveguide("get rollouts").says(2, "waveguide crds --ocm");
    ["p", "q"].into_iter().for_each(|name| ocm.policy(name));
    let spec = |policy: &str| {
        format!("clusters: [a], managedPolicies: [{policy}], remediationStrategy: {{maxConcurrency: 1}}")
    };
    let (mut hub, late) = (ocm.hub(), ocm.upgrade("late", &spec("p")));
    ocm.enforces("p:a");
    ocm.patch(&format!("{POLICY_API}/a/policies/default.p"), json!({"spec": {"remediationAction": "enforce"}}));
    ocm.age(&late, 241);
    ocm.closed(&late);
    let gone = ocm.upgrade("gone", &spec("q"));
    ocm.enforces("q:a");
    hub.terminate().ok();
    ocm.patch(&gone, json!({"metadata": {"finalizers": null}}));
    ocm.call("DELETE", &gone, json!({}), 200);

    // The copy still says enforce, which must not read as nothing to do.
    let hub = ocm.hub();
    ocm.enforces("");
    ocm.upgrade("again", &spec("p"));
    ocm.enforces("p:a");

    ocm.create(LEASES, "Lease", talms_lease());
    hub.logs("this hub has stopped deciding");
}
