//! The command line's own behaviour.

use serde_json::json;

use crate::harness::*;

on_both_stores!(bad_input_changes_nothing);

fn bad_input_changes_nothing(store: Store) {
    let hub = Hub::start(store);
    let _fleet = hub.sim(1, "");
    let good = setting("p", "v");
    for (bad, message) in [
        ("a: [1,\nb: {".into(), "not valid YAML"),
        (
            "{apiVersion: v1, kind: Polcy}".into(),
            "standard input:26: Polcy: kind: the kind \"Polcy\" is not supported; did you mean Policy?",
        ),
        (
            upgrade("u", "p", "maxConcurrency: many", ""),
            "standard input:30: ClusterGroupUpgrade u: spec.remediationStrategy.maxConcurrency",
        ),
        (rollout("r", "p", "preCaching: {timeout: 0s}"), "spec.preCaching.timeout: must be more than 0"),
        (setting("q", "'{{ $x }}'"), "bad template: undefined variable"),
        (setting("q", "v").replace("musthave", "mustache"), "complianceType"),
        (setting("p", "other"), "is declared differently"),
        (config_map("c", "v").replace("default", "absent"), "add a Namespace document"),
        (config_map("c", &"x".repeat(3 << 20)), "3 MiB"),
    ] {
        hub.waveguide_with("apply -f -", &format!("{good}---\n{bad}")).says(2, message);
    }
    let misspelt = good.clone() + &upgrade("u", "p", "maxConcurrency: 1", "enabled: false");
    hub.waveguide_with("apply --strict -f -", &misspelt).says(2, "did you mean enable?");
    if store == Store::Kubernetes {
        hub.waveguide_with("apply -f -", &(good.clone() + &setting("q", &"x".repeat(2 << 20)))).says(2, "1.25 MiB");
    }
    assert_eq!(hub.get(POLICIES)["items"], json!([]));
    for words in [
        "why nowhere",
        "diff nowhere",
        "diff --policy nothing",
        "rollout status nothing",
        "get policy nothing",
        "delete cluster sim-1 nowhere",
    ] {
        hub.waveguide(words).says(2, "there is no");
    }

    hub.apply(&good);
    hub.waveguide_with("apply -f -", &good).says(0, "policy/p unchanged");
    for (name, policies, rest, warning, condition) in [
        (
            "u",
            "p",
            "clusters: [sim-11]",
            "no cluster sim-11 (did you mean sim-1?)",
            "cluster sim-11 is not a ManagedCluster",
        ),
        ("v", "p, typo", "", "there is no policy typo", "Missing managed policies: [typo]"),
    ] {
        hub.waveguide_with("apply -f -", &upgrade(name, policies, "maxConcurrency: 1", rest)).says(0, warning);
        until(condition, || hub.waveguide("get cgu").ok().contains(condition));
        hub.waveguide(&format!("rollout status {name}")).says(1, condition).says(1, "Preparing");
    }
    hub.shows(&format!("{POLICIES}/p"), "/status/compliant", "NonCompliant");
    hub.waveguide("diff").says(1, "create ConfigMap default/p").says(1, "+  key: v");
    hub.waveguide("diff -l no=such").says(2, "no cluster has these labels");
}

#[test]
fn a_namespace_needs_a_bound_set_and_says_so() {
    let hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(1, "");
    let documents = format!("{}---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: edge}}}}", setting("p", "v"));
    hub.waveguide_with("apply -n edge -f -", &documents).says(0, "no cluster set is bound to the namespace edge");
    until("status warns", || {
        hub.waveguide("status").ok().contains("warning: Placement edge/all: No cluster set is bound")
    });
    hub.waveguide("get placements -A").says(0, "NoManagedClusterSetBindings");
    hub.apply("{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding, metadata: {name: global, namespace: edge}, spec: {clusterSet: global}}");
    until("the policy is judged", || {
        hub.waveguide("describe policy p -n edge").ok().contains("NonCompliant; violation")
    });
    hub.waveguide_with("delete -n edge -f -", &documents).says(0, "namespace/edge deleted");
    hub.shows("/apis/waveguide.dev/v1alpha1/policycontents", "/items", json!([]));
}

#[test]
fn a_policy_set_follows_labels() {
    let hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(2, "");
    let set = "---\n{apiVersion: policy.open-cluster-management.io/v1beta1, kind: PolicySet, metadata: {name: p}, spec: {policies: [p]}}";
    let chosen = "spec: {predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {tier: edge}}}}]}";
    hub.apply(
        &(setting("p", "v").replace("kind: Policy, name", "kind: PolicySet, name").replace("spec: {}", chosen) + set),
    );
    for (on, off) in [("sim-1", "sim-2"), ("sim-2", "sim-1")] {
        hub.call("PATCH", &format!("{CLUSTERS}/{on}"), json!({"metadata": {"labels": {"tier": "edge"}}}), 200);
        hub.call("PATCH", &format!("{CLUSTERS}/{off}"), json!({"metadata": {"labels": {"tier": null}}}), 200);
        let only = json!([{"clustername": on, "clusternamespace": on, "compliant": "NonCompliant"}]);
        hub.shows(&format!("{POLICIES}/p"), "/status/status", only);
    }
    hub.shows(
        &format!("{}/p", POLICIES.replace("v1/", "v1beta1/").replace("policies", "policysets")),
        "/status/compliant",
        "NonCompliant",
    );
}

#[test]
fn a_fleet_from_files_keeps_its_claims_and_a_watch_can_give_up() {
    let hub = Hub::start(Store::Embedded);
    let claims = json!([{"name": "area", "value": "north"}]);
    let cluster = |name| json!({"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "metadata": {"name": name}, "status": {"clusterClaims": claims}});
    std::fs::write(hub.file("fleet.json"), json!([cluster("a"), cluster("b")]).to_string()).unwrap();
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "-f fleet.json --stuck b"));
    ["a", "b"]
        .iter()
        .for_each(|name| hub.shows(&format!("{CLUSTERS}/{name}"), "/status/clusterClaims", claims.clone()));

    hub.apply(&(setting("p", "v") + &upgrade("first", "p", "maxConcurrency: 2", "")));
    hub.waits("a", "first", "Complete");
    hub.waveguide("rollout status first --watch --timeout 1s").says(1, "has not ended yet").says(1, "b: Remediating");
    hub.apply(&upgrade("second", "p", "maxConcurrency: 1, canaries: [a]", "enable: false"));
    hub.waits("b", "second", "NotEnabled");
    assert_eq!(hub.waveguide("rollout status second -o json").json(0)["skippedCanaries"], json!(["a"]));
}

#[test]
fn check_works_on_files_alone() {
    let objects = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&objects, format!("\u{feff}---\r\n# saved on Windows\r\n---\r\n{}\r\n", config_map("p", "v")))
        .unwrap();
    let check = |policy: &str| run(waveguide("check -f - -o json --against").arg(objects.path()), policy);
    assert_eq!(check(&setting("p", "v")).json(0)["compliant"], "Compliant");
    let bare = |object: &str| {
        format!(
            "apiVersion: policy.open-cluster-management.io/v1\nkind: ConfigurationPolicy\nmetadata: {{name: c}}\nspec: {{{object}}}"
        )
    };
    let drifted = check(&bare(&must_have(&config_map("p", "other")))).json(1);
    assert_eq!(
        drifted["message"],
        "NonCompliant; violation - configmaps [p] found but not as specified in namespace default"
    );
    check(&bare("object-templates: 3")).says(2, "standard input:4: ConfigurationPolicy c: spec.object-templates");
    check(&config_map("p", "v")).says(2, "no Policy");
    check(&(setting("p", "v") + &setting("q", "v").replacen("kind: Policy", "kind: Polcy", 1)))
        .says(2, "did you mean Policy?");
}

#[test]
fn the_demo_goes_as_staged() {
    run(&mut waveguide("demo --exit"), "")
        .says(0, "simulated")
        .says(0, "Cut off")
        .says(0, "8 of 9 done, 1 failed: peak");
}

#[test]
fn commands_without_a_hub() {
    run(&mut waveguide("completions bash"), "").says(0, "--read-only");
    run(&mut waveguide("status"), "").says(2, "no hub was found");
    run(&mut waveguide("hub --ocm"), "").says(2, "give its kubeconfig");
    run(&mut waveguide("hub --observe"), "").says(2, "--ocm");
    run(&mut waveguide("hub --advertise http://a"), "").says(2, "https://host:port");
}
