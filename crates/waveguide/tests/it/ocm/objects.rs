//! InstallPlan approval, work rollouts and first contacts.

use serde_json::{Value, json};

use crate::harness::*;

const VIEWS: &str = "/apis/view.open-cluster-management.io/v1beta1";
const ACTIONS: &str = "/apis/action.open-cluster-management.io/v1beta1";
const WORK_API: &str = "/apis/work.open-cluster-management.io";

#[test]
fn install_plans_are_approved_through_views_and_actions() {
    let Some(ocm) = Ocm::start("a b") else { return };
    let hub = ocm.hub();
    ocm.policy_of(
        "p",
        json!({}),
        "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: Ptp, namespace: ops}}",
    );
    let path = ocm
        .upgrade("u", "clusters: [a, b], managedPolicies: [p], remediationStrategy: {maxConcurrency: 2, timeout: 10}");
    let action = |cluster: &str| format!("{ACTIONS}/namespaces/{cluster}/managedclusteractions/install-1");
    for cluster in ["a", "b"] {
        let answer = |name: &str, desired: &str, scope: Value, result: &str| {
            let view = format!("{VIEWS}/namespaces/{cluster}/managedclusterviews/{name}");
            ocm.shows(&view, "/spec/scope", scope);
            ocm.shows(
                &view,
                "/metadata/annotations/cluster-group-upgrades-operator~1rname",
                format!("{cluster}/{desired}"),
            );
            let conditions = [condition("Processing", "True", "GetResourceProcessing", "m")];
            ocm.set_status(&view, json!({"conditions": conditions, "result": value(result)}));
        };
        answer(
            "u-default-subscription-ptp-x",
            "u-default-subscription-ptp",
            json!({"resource": "Subscription.operators.coreos.com", "name": "Ptp", "namespace": "ops"}),
            "{apiVersion: v1, kind: S, metadata: {name: Ptp, namespace: ops}, status: {state: UpgradePending, installplan: {name: install-1}}}",
        );
        answer(
            "install-1",
            "install-1",
            json!({"resource": "InstallPlan", "name": "install-1", "namespace": "ops"}),
            "{apiVersion: v1, kind: I, metadata: {name: install-1, namespace: ops, resourceVersion: '7'}, spec: {approval: Manual, approved: false, clusterServiceVersionNames: [ptp.v2]}}",
        );
        let spec = "actionType: Update
kube:
  resource: installplan
  namespace: ops
  template:
    apiVersion: operators.coreos.com/v1alpha1
    kind: InstallPlan
    metadata: {name: install-1, resourceVersion: '7'}
    spec: {approval: Manual, approved: true, clusterServiceVersionNames: [ptp.v2]}";
        ocm.shows(&action(cluster), "/spec", value(spec));
    }
    assert_eq!(
        ocm.get(&path)["status"]["safeResourceNames"]["/u-default-subscription-ptp"],
        "u-default-subscription-ptp-x"
    );

    // The cluster removes an action that it has run. It is made again for as long as the view calls for it.
    ocm.call("DELETE", &action("a"), json!({}), 200);
    ocm.shows(&action("a"), "/metadata/labels", json!({OWNER: "default-u"}));
    // A plan that holds another's CSV gets no action.
    let amend = |name: &str, result: Value| {
        ocm.call(
            "PATCH",
            &format!("{VIEWS}/namespaces/a/managedclusterviews/{name}/status"),
            json!({"status": {"result": result}}),
            200,
        )
    };
    amend("u-default-subscription-ptp-x", json!({"status": {"currentCSV": "ptp.v2"}}));
    amend("install-1", json!({"spec": {"clusterServiceVersionNames": ["ptp.v2", "pinned.v2"]}}));
    hub.logs("would also install pinned.v2");
    ocm.comply("p", "a");
    until("the finished cluster's views are gone", || ocm.count(&format!("{VIEWS}/managedclusterviews")) == 2);
    ocm.age(&path, 11);
    ocm.closed(&path);
    assert_eq!(ocm.count(&format!("{VIEWS}/managedclusterviews")), 0);
    assert!(ocm.get(&action("a")).is_object() && ocm.get(&action("b")).is_null());
}

#[test]
fn works_are_rolled_out_one_by_one() {
    let Some(ocm) = Ocm::start("a b") else { return };
    let _hub = ocm.hub();
    let file = "{apiVersion: ran.openshift.io/v1alpha1, kind: ClusterGroupUpgrade, metadata: {name: u, annotations: {cluster-group-upgrades-operator/name-suffix: x}},
      spec: {clusters: [a, b], manifestWorkTemplates: [one, two], remediationStrategy: {maxConcurrency: 1, timeout: 10}}}";
    assert_eq!(ocm.waveguide_with("plan -f - -o json", file).json(0)["batches"], json!([["a"], ["b"]]));
    ocm.apply(file);
    let path = format!("{UPGRADES}/u");
    ocm.says(&path, "Validated", "False NotAllManifestTemplatesExist: Missing manifest templates: [one two]");
    let (key, expected) =
        ("openshift-cluster-group-upgrades/expectedValues", r#"[{"manifestIndex":0,"name":"ok","value":"true"}]"#);
    let spec = json!({"workload": {"manifests": [value(&config_map("c", "v"))]}});
    for (name, annotations) in [("one", json!({key: expected})), ("two", json!({}))] {
        let template = json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"manifestWorkTemplate": spec, "placementRefs": [{"name": "dummy"}]}});
        ocm.create(
            &format!("{WORK_API}/v1alpha1/namespaces/default/manifestworkreplicasets"),
            "ManifestWorkReplicaSet",
            template,
        );
    }
    let work = |cluster: &str, name: &str| format!("{WORK_API}/v1/namespaces/{cluster}/manifestworks/default.{name}-x");
    let holding = |kinds: &[&str]| Vec::from_iter(kinds.iter().map(|kind| condition(kind, "True", "Test", "m")));
    let manifest = |conditions: &[&str], ok: bool| {
        let values = [json!({"name": "ok", "fieldValue": {"type": "Boolean", "boolean": ok}})];
        json!({"resourceMeta": {"ordinal": 0}, "conditions": holding(conditions), "statusFeedback": {"values": values}})
    };
    let report = |work: &str, ok: bool| {
        ocm.shows(work, "/spec/workload", spec["workload"].clone());
        let manifests = [manifest(&["Applied", "Available", "StatusFeedbackSynced"], ok)];
        ocm.set_status(
            work,
            json!({"conditions": holding(&["Applied", "Available"]), "resourceStatus": {"manifests": manifests}}),
        );
    };
    ocm.shows(&work("a", "one"), "/metadata/annotations", json!({key: expected}));
    ocm.says(&path, "Progressing", "True InProgress: Rolling out manifestworks");
    ocm.waveguide("why a").says(0, "its ManifestWork default.one-x is not done yet");

    // The next work waits until the cluster has let the finished one go.
    ocm.patch(&work("a", "one"), json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    report(&work("a", "one"), true);
    ocm.shows(
        &path,
        "/status/status/currentBatchRemediationProgress/a",
        json!({"state": "InProgress", "manifestWorkIndex": 1}),
    );
    until("the first work is being deleted", || {
        ocm.get(&work("a", "one"))["metadata"]["deletionTimestamp"].is_string()
    });
    assert!(ocm.get(&work("a", "two")).is_null());
    ocm.patch(&work("a", "one"), json!({"metadata": {"finalizers": null}}));
    ocm.shows(&work("a", "two"), "/metadata/annotations", json!({key: ""}));
    report(&work("a", "two"), false);
    ocm.shows(&work("a", "two"), "", Value::Null);

    report(&work("b", "one"), false);
    ocm.age(&path, 11);
    let stuck = json!({"name": "one", "status": {"manifests": [manifest(&["Applied"], false)]}});
    let outcomes =
        json!([{"name": "a", "state": "complete"}, {"name": "b", "state": "timedout", "currentManifestWork": stuck}]);
    assert_eq!((&ocm.closed(&path)["clusters"], ocm.count(&format!("{WORK_API}/v1/manifestworks"))), (&outcomes, 0));
    ocm.says(&path, "Succeeded", "False TimedOut: Manifestwork rollout took too long");

    let path =
        ocm.upgrade("v", "clusters: [b], manifestWorkTemplates: [two], remediationStrategy: {maxConcurrency: 1}");
    report(&work("b", "two"), true);
    ocm.says(&path, "Succeeded", "True Completed: All manifestworks rolled out successfully on all clusters");
}

#[test]
fn an_available_cluster_is_taken_to_ztp_done() {
    let Some(ocm) = Ocm::start("a b") else { return };
    let wave = |wave: &str| json!({"ran.openshift.io/ztp-deploy-wave": wave});
    for (name, annotations) in [("late", wave("10")), ("early", wave("2")), ("forced", wave("1")), ("none", json!({}))]
    {
        ocm.policy_of(name, annotations, &config_map(name, "v"));
    }
    ocm.patch(&format!("{POLICY_API}/a/policies/default.forced"), json!({"spec": {"remediationAction": "Enforce"}}));
    ocm.patch(&format!("{POLICY_API}/b/policies/default.none"), json!({"metadata": {"annotations": wave("soon")}}));
    let hub = ocm.hub();
    ocm.shows("/api/v1/namespaces/ztp-install", "/status/phase", "Active");
    let (cluster, path) =
        (format!("{CLUSTERS}/a"), "/apis/ran.openshift.io/v1alpha1/namespaces/ztp-install/clustergroupupgrades/a");
    for name in ["a", "b"] {
        ocm.patch(&format!("{CLUSTERS}/{name}"), json!({"metadata": {"labels": {"ztp-done": null}}}));
        ocm.set_available(name, "True");
    }
    ocm.enforces("early:a");
    let upgrade = ocm.get(path);
    assert_eq!(upgrade["spec"]["managedPolicies"], json!(["early", "late"]));
    let owner = &upgrade["metadata"]["ownerReferences"][0];
    assert_eq!((&owner["uid"], &owner["controller"]), (&ocm.get(&cluster)["metadata"]["uid"], &json!(true)));
    assert_eq!(ocm.get(&cluster)["metadata"]["labels"], json!({"name": "a", "ztp-running": ""}));
    hub.logs("which is no whole number");
    ocm.waveguide("why b").says(0, "has the wave \"soon\"");

    // Deleting the upgrade makes a fresh one.
    ocm.comply("early", "a");
    ocm.enforces("early:a late:a");
    ocm.kubectl("delete cgu -n ztp-install a --wait=false").ok();
    ocm.shows(path, "/status/managedPoliciesCompliantBeforeUpgrade", json!(["early"]));
    ocm.enforces("late:a");
    ocm.comply("late", "a");
    ocm.closed(path);
    assert_eq!(ocm.get(&cluster)["metadata"]["labels"], json!({"name": "a", "ztp-done": ""}));
    assert_eq!((ocm.count(PLACEMENTS), ocm.count(path.trim_end_matches("/a"))), (0, 1));
}
