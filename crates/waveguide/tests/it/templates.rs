//! Hub and cluster templates, on a hub and in `check`.

use serde_json::json;

use crate::harness::*;

on_both_stores!(a_secret_reaches_its_cluster_and_nothing_that_viewers_read);

const OWN_VALUE: &str = r#"'{{hub fromConfigMap "" "sites" .ManagedClusterName hub}}'"#;
const ASSIGNMENTS: &str = "/apis/waveguide.dev/v1alpha1/assignments";
const CONTENTS: &str = "/apis/waveguide.dev/v1alpha1/policycontents";

fn sites(data: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: sites}}, data: {{{data}}}}}\n")
}

#[test]
fn one_sites_value_costs_one_rendering_and_one_delivery() {
    let mut hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(3, "--state-dir sim");
    let policy = format!("{POLICIES}/p");
    hub.apply(&(setting("p", OWN_VALUE) + &upgrade("u", "p", "maxConcurrency: 3", "enable: false")));
    until("the error is reported", || {
        hub.waveguide("why sim-1").out.contains(r#"template-error; failed to resolve the hub template at spec.object-templates[0].objectDefinition.data.key"#)
    });
    hub.comes_to_say("rollout status u", "Invalid managed policies: [p]");
    hub.apply(&sites("sim-1: a, sim-2: b, sim-3: b"));
    hub.waveguide("rollout resume u").ok();
    hub.shows(&policy, "/status/counts/compliant", 3);
    until("the failed contents are gone", || hub.get(CONTENTS)["items"].as_array().unwrap().len() <= 3);

    let counts = |hub: &Hub| ["template_renders_total", "content_deliveries_total"].map(|name| hub.metric(name));
    let before = counts(&hub);
    hub.apply(&sites("sim-1: a, sim-2: new, sim-3: b, sim-9: x"));
    hub.shows(&policy, "/status/counts", json!({"compliant": 2, "nonCompliant": 1}));
    assert_eq!(counts(&hub), before.map(|count| count + 1));

    let orders = |hub: &Hub| hub.get(&format!("{ASSIGNMENTS}/sim-1"))["spec"]["policies"].clone();
    let earlier = orders(&hub);
    hub.restart();
    hub.is("sim-1", "Available");
    assert_eq!((orders(&hub), hub.metric("content_deliveries_total")), (earlier, 0));
}

#[test]
fn a_rollout_pins_what_the_templates_gave_at_its_start() {
    let mut hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(2, "--state-dir sim");
    let stages = "stages: [{name: first, percent: 50}, {name: rest, percent: 100, approval: Manual}]";
    hub.apply(&(sites("sim-1: old, sim-2: old") + &setting("p", OWN_VALUE) + &rollout("r", "p", stages)));
    hub.reaches("r", "AwaitingApproval");
    hub.apply(&sites("sim-1: new, sim-2: new"));
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 2);
    hub.restart();
    hub.waveguide("rollout approve r").ok();
    hub.waveguide("rollout status r --watch").ok();
    // Both have the old value, and comply once it is back.
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 2);
    hub.apply(&sites("sim-1: old, sim-2: old"));
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/compliant", 2);
}

fn a_secret_reaches_its_cluster_and_nothing_that_viewers_read(store: Store) {
    let hub = Hub::start(store);
    let thing =
        |value: &str| format!("{{apiVersion: x.io/v1, kind: Thing, metadata: {{name: t}}, spec: {{key: {value}}}}}");
    std::fs::write(hub.file("objects.yaml"), thing("old")).unwrap();
    let _fleet = hub.sim(1, "--objects objects.yaml");
    let login = "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {key: hunter2}}\n";
    let wanted = must_have(&thing(r#"'{{hub fromSecret "" "login" "key" | base64dec | protect hub}}'"#));
    hub.apply(
        &(login.to_owned()
            + &policy("p", "inform", &wanted)
            + &policy(
                "literal",
                "inform",
                &must_have(&thing("'hunter{{ 2 }}'")).replace("[{", "[{recordDiff: None, "),
            )),
    );
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 1);
    let seen = [REPORTS, CONTENTS, ASSIGNMENTS].map(|path| hub.get(path).to_string()).concat()
        + &hub.waveguide("diff").out
        + &hub.process.log();
    assert!(seen.contains("redacted") && !seen.contains("hunter2"), "{seen}");
    hub.apply(&upgrade("u", "p", "maxConcurrency: 1", ""));
    hub.shows(&format!("{POLICIES}/literal"), "/status/compliant", "Compliant");

    let held =
        || hub.get("/api/v1/namespaces/waveguide-system/secrets").to_string().matches("policy.json\":\"").count();
    assert_eq!(held(), 1);
    hub.waveguide("delete policy p").ok();
    until("the content's Secret is gone", || held() == 0);
}

#[test]
fn check_renders_both_kinds_of_template() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = "{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: oslo}}\n"
        .to_owned()
        + &sites("oslo: in");
    std::fs::write(folder.path().join("cluster.yaml"), cluster).unwrap();
    std::fs::write(folder.path().join("live.yaml"), [config_map("in", "x"), config_map("p", "x")].join("\n---\n"))
        .unwrap();
    let check = |flags: &str, value: &str| {
        run(waveguide(&format!("check -f - --against live.yaml {flags}")).current_dir(&folder), &setting("p", value))
    };
    let both = r#"'{{ fromConfigMap "default" "{{hub fromConfigMap "" "sites" .ManagedClusterName hub}}" "key" }}'"#;
    check("--cluster cluster.yaml", both).says(0, "found as specified");
    check("", both).says(2, "--cluster FILE gives hub templates");
    check("--cluster cluster.yaml", "'{{hub range 999999999 hub}}{{hub end hub}}'").says(1, "runaway loop");
    check("", "'{{ repeat 999999999 \"x\" }}'").says(1, "limit of 2 MiB");
    check("", "'{{ nope }}'").says(2, "standard input:13: Policy p: spec.policy-templates[0].objectDefinition.spec.object-templates[0].objectDefinition.data.key");
}
