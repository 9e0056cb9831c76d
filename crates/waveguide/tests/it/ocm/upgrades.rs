//! Policy rollouts.

use serde_json::{Value, json};

use crate::harness::*;

const ALL: &str = "clusterLabelSelectors: [{}]";

#[test]
fn an_upgrade_writes_what_talm_would_and_cleans_up() {
    let Some(ocm) = Ocm::start("a b c d") else { return };
    ocm.policy("p");
    ocm.policy_of("q", json!({"ran.openshift.io/soak-seconds": "3"}), &config_map("q", "v"));
    ocm.policy("met");
    ocm.comply("met", "a b c d");
    let hub = ocm.hub();
    let actions =
        "actions: {beforeEnable: {addClusterLabels: {busy: ''}}, afterCompletion: {removeClusterLabels: [busy]}}";
    let strategy = "remediationStrategy: {maxConcurrency: 2, canaries: [d]}";
    let path = ocm.upgrade("u", &format!("{ALL}, managedPolicies: [met, p, q], enable: false, {strategy}, {actions}"));
    let names = json!(["u-p-placement-x", "u-q-placement-x"]);
    ocm.shows(&path, "/status/placementBindings", names.clone());
    ocm.says(&path, "Progressing", "False NotEnabled: Not enabled");
    let mut status = ocm.get(&path)["status"].take();
    status.as_object_mut().unwrap().remove("conditions");
    let expected = json!({
        "computedMaxConcurrency": 2, "remediationPlan": [["d"], ["a", "b"], ["c"]], "status": {},
        "managedPoliciesCompliantBeforeUpgrade": ["met"], "managedPoliciesNs": {"p": "default", "q": "default"},
        "managedPoliciesForUpgrade": [{"name": "p", "namespace": "default"}, {"name": "q", "namespace": "default"}],
        "placements": names, "placementBindings": names,
        "safeResourceNames": {"default/u-p-placement": "u-p-placement-x", "default/u-q-placement": "u-q-placement-x"},
    });
    assert_eq!(status, expected);
    let (placement, binding) =
        (ocm.get(&format!("{PLACEMENTS}/u-p-placement-x")), ocm.get(&format!("{BINDINGS}/u-p-placement-x")));
    let mut labels = json!({
        OWNER: "u", format!("{OWNER}Namespace"): "default", "app": "openshift-cluster-group-upgrades", "velero.io/exclude-from-backup": "true",
    });
    assert_eq!((&binding["metadata"]["labels"], &binding["subFilter"]), (&labels, &json!("restricted")));
    labels["openshift-cluster-group-upgrades/forPolicy"] = "p".into();
    assert_eq!(placement["metadata"]["labels"], labels);
    assert_eq!(
        placement["metadata"]["annotations"],
        json!({"cluster-group-upgrades-operator/rname": "default/u-p-placement"})
    );
    let spec =
        "predicates: [{requiredClusterSelector: {labelSelector: {matchExpressions: [{key: name, operator: In}]}}}]
tolerations:
- {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
- {key: cluster.open-cluster-management.io/unreachable, operator: Exists}";
    ["predicates", "tolerations"].iter().for_each(|field| assert_eq!(placement["spec"][field], value(spec)[field]));

    // The next upgrade waits, and keeps the policy although this one turns its copy to enforce.
    let keep = "actions: {afterCompletion: {deleteObjects: false}}, blockingCRs: [{name: u, namespace: default}]";
    let next = ocm.upgrade(
        "v",
        &format!("clusters: [a], managedPolicies: [p, r], remediationStrategy: {{maxConcurrency: 1}}, {keep}"),
    );
    ocm.says(&next, "Validated", "False NotAllManagedPoliciesExist: Missing managed policies: [r] ");
    ocm.policy("r");
    ocm.says(&next, "Progressing", "False IncompleteBlockingCR: Blocking CRs that are not completed: [u]");

    ocm.waveguide("rollout resume u").ok();
    ocm.enforces("p:d");
    assert_eq!(ocm.get(&format!("{CLUSTERS}/c"))["metadata"]["labels"]["busy"], "");
    ocm.waveguide("why d").says(0, "default/u: Remediating: it does not comply with default/p");
    let unbound = |status| json!({"conditions": [condition("PlacementSatisfied", status, "NoManagedClusterSetBindings", "none")]});
    ocm.set_status(&format!("{PLACEMENTS}/u-p-placement-x"), unbound("False"));
    let advice = "Create a ManagedClusterSetBinding for the \"default\" ManagedClusterSet in the policy namespace.";
    let waits = format!(
        "True WaitingForPlacement: Placement \"u-p-placement-x\" in namespace \"default\" cannot select clusters: none. {advice}"
    );
    ocm.says(&path, "Progressing", &waits);
    ocm.set_status(&format!("{PLACEMENTS}/u-p-placement-x"), unbound("True"));
    ocm.says(&path, "Progressing", "True InProgress: Remediating non-compliant policies");

    ocm.comply("p", "d");
    ocm.enforces("p:d q:d");
    ocm.comply("q", "a b c d");
    let soak = || ocm.get(&path)["status"]["status"]["currentBatchRemediationProgress"]["d"]["firstCompliantAt"].take();
    let mut began = Value::Null;
    until("the soak begins", || {
        began = soak();
        began.is_string()
    });
    ocm.enforces("p:a p:b");
    let time = |text: Value| serde_json::from_value::<waveguide_api::Time>(text).unwrap();
    assert!(time(ocm.get(&path)["status"]["status"]["currentBatchStartedAt"].take()).since(time(began)) > 3);
    ocm.patch(&format!("{POLICY_API}/a/policies/default.p"), json!({"spec": {"remediationAction": "enforce"}}));
    ocm.patch(&next, json!({"spec": {"remediationStrategy": {"maxConcurrency": 0}, "clusters": ["a", "b"]}}));
    ocm.shows(&next, "/status/remediationPlan", json!([["a", "b"]]));
    assert_eq!(ocm.get(&next)["status"]["managedPoliciesForUpgrade"][0]["name"], "p");

    ocm.comply("p", "a b c d");
    let status = ocm.closed(&path);
    ocm.says(&path, "Succeeded", "True Completed: All clusters are compliant with all the managed policies");
    assert_eq!(status["clusters"], json!(["d", "a", "b", "c"].map(|name| json!({"name": name, "state": "complete"}))));
    assert!(["placements", "placementBindings", "safeResourceNames"].iter().all(|field| status[field].is_null()));
    assert!(
        ocm.get(&format!("{PLACEMENTS}/u-p-placement-x")).is_null()
            && ocm.get(&format!("{BINDINGS}/u-q-placement-x")).is_null()
    );
    assert!(ocm.get(&format!("{CLUSTERS}/c"))["metadata"]["labels"]["busy"].is_null());
    let events =
        || ocm.get("/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector=regarding.name%3Du")["items"].take();
    until("every event is written", || items(&events()).len() == 17);
    let last = items(&events())[16].clone();
    assert_eq!(
        [&last["note"], &last["reportingController"]],
        ["ClusterGroupUpgrade u succeeded remediating policies", "ClusterGroupUpgrade"]
    );

    // Without deleteObjects the last batch stays enforced, until the upgrade is deleted.
    ocm.enforces("r:a r:b");
    ocm.comply("r", "a b");
    assert!(ocm.closed(&next)["placements"].is_array() && ocm.enforced() == "r:a r:b");
    ocm.kubectl("delete cgu v --timeout=100s").ok();
    assert_eq!((ocm.count(PLACEMENTS), ocm.count(BINDINGS)), (0, 0));
    assert!(!hub.log().contains("WARN"), "{}", hub.log());
}

#[test]
fn timeouts_withdraw_enforcement_and_obey_a_rewritten_status() {
    let Some(ocm) = Ocm::start("a b c") else { return };
    let _hub = ocm.hub();
    ocm.policy("p");
    let start = |name: &str, strategy: &str, rest: &str, first: &str| {
        let path = ocm.upgrade(
            name,
            &format!("{ALL}, managedPolicies: [p], remediationStrategy: {{timeout: 30, {strategy}}}, {rest}"),
        );
        ocm.enforces(first);
        path
    };
    let late = |name: &str| json!({"name": name, "state": "timedout", "currentPolicy": {"name": "p", "status": "NonCompliant"}});
    for (name, strategy, rest, first, minutes, clusters, ending) in [
        ("canary", "maxConcurrency: 2, canaries: [b]", "", "p:b", 16, json!([late("b")]), " on canary clusters"),
        ("abort", "maxConcurrency: 1", "batchTimeoutAction: Abort", "p:a", 11, json!([late("a")]), " on some clusters"),
        ("overall", "maxConcurrency: 2", "", "p:a p:b", 31, json!([late("a"), late("b")]), ""),
    ] {
        let path = start(name, strategy, rest, first);
        ocm.age(&path, minutes);
        assert_eq!((&ocm.closed(&path)["clusters"], ocm.count(PLACEMENTS), ocm.count(BINDINGS)), (&clusters, 0, 0));
        ocm.says(&path, "Succeeded", &format!("False TimedOut: Policy remediation took too long{ending}"));
    }

    // The next batch starts, and the late cluster must still comply before the upgrade succeeds.
    let path = start("continue", "maxConcurrency: 2", "", "p:a p:b");
    ocm.comply("p", "b");
    ocm.shows(&path, "/status/clusters/0/name", "b");
    ocm.age(&path, 16);
    ocm.enforces("p:c");
    ocm.comply("p", "b c");
    ocm.enforces("");
    ocm.waveguide("rollout status continue").says(0, "a: must comply before the rollout can succeed");
    ocm.comply("p", "a b c");
    assert_eq!(ocm.closed(&path)["clusters"][1], late("a"));
    ocm.waveguide("rollout status continue").says(0, "Complete");

    // TALM's schema lets any operator in.
    let broken = "clusterLabelSelectors: [{matchExpressions: [{key: k, operator: Near}]}]";
    let path = ocm.upgrade("broken", &format!("{broken}, remediationStrategy: {{maxConcurrency: 1}}"));
    ocm.shows(&path, "/status/conditions/0/reason", "ClusterNotFound");
    ocm.kubectl("delete cgu broken --timeout=100s").ok();

    // Someone skips a batch, and then ends the upgrade with a condition that has no message.
    ocm.comply("p", "");
    let path = start("rewritten", "maxConcurrency: 1", "", "p:a");
    ocm.set_status(&path, json!({"status": {"currentBatch": 3}}));
    ocm.enforces("p:c");
    let odd = json!({"currentBatch": 9, "currentBatchRemediationProgress": {"c": {"policyIndex": -1}}});
    ocm.set_status(&path, json!({"status": odd, "clusters": [{"name": "x", "state": "failed"}]}));
    ocm.shows(&path, "/status/status/currentBatchRemediationProgress/c/policyIndex", 0);
    ocm.waveguide("why c").says(0, "default/rewritten: Remediating");
    ocm.set_status(&path, json!({"conditions": [condition("Succeeded", "False", "Stopped", "")]}));
    assert_eq!((&ocm.closed(&path)["conditions"][0]["reason"], ocm.count(BINDINGS)), (&json!("Stopped"), 0));
}

#[test]
fn a_busy_or_restarted_api_server_only_delays_an_upgrade() {
    let Some(mut ocm) = Ocm::start("a b c") else { return };
    ocm.policy("p");
    let proxy = Flaky::before(&ocm.release.account);
    let _hub = Process::start(waveguide("hub --ocm").env("KUBECONFIG", proxy.kubeconfig.path()));
    let path = ocm.upgrade("u", &format!("{ALL}, managedPolicies: [p], remediationStrategy: {{maxConcurrency: 1}}"));
    ocm.enforces("p:a");
    ocm.api.restart();
    for (done, next) in [("a", "p:b"), ("a b", "p:c"), ("a b c", "")] {
        ocm.comply("p", done);
        ocm.enforces(next);
    }
    assert_eq!(
        ocm.closed(&path)["clusters"],
        json!(["a", "b", "c"].map(|name| json!({"name": name, "state": "complete"})))
    );
    assert!(
        proxy.counts.iter().all(|count| count.load(std::sync::atomic::Ordering::Relaxed) > 0),
        "{:?}",
        proxy.counts
    );
}
