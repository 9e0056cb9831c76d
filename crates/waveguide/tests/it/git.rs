//! GitSources, `sync`, `diff -f` and the `kustomize` program.

use serde_json::json;

use crate::harness::*;

on_both_stores!(a_source_applies_whole_commits_and_prunes_with_care);

fn values(name: &str, value: &str) -> String {
    format!("---\n{}\n", config_map(name, value))
}

fn site(name: &str, labels: &str) -> String {
    let spec =
        format!("{{clusterName: {name}, baseDomain: example.com, extraLabels: {{ManagedCluster: {{{labels}}}}}}}");
    format!(
        "---\napiVersion: siteconfig.open-cluster-management.io/v1alpha1\nkind: ClusterInstance\nmetadata: {{name: {name}, namespace: {name}}}\nspec: {spec}\n"
    )
}

fn a_source_applies_whole_commits_and_prunes_with_care(store: Store) {
    let (hub, repository) = (Hub::start(store), Repository::new());
    let maps = |names: &str, value: &str| String::from_iter(names.split(' ').map(|name| values(name, value)));
    let key = |name: &str| hub.get(&format!("{CONFIG_MAPS}/{name}"))["data"]["key"].clone();
    repository.write("fleet/kustomization.yaml", "resources: [maps.yaml, site.yaml]");
    repository.write("fleet/maps.yaml", &maps("a b c d e", "one"));
    repository.write(
        "fleet/site.yaml",
        &(site("oslo", "tier: edge")
            + "---\n{apiVersion: metal3.io/v1alpha1, kind: BareMetalHost, metadata: {name: h}}"),
    );
    let first = repository.push();
    hub.apply(&repository.source("fleet", "path: fleet"));
    let source = hub.waveguide("sync -o json").json(0)["items"][0].take();
    assert_eq!(
        json!([source["commit"], source["objects"], source["skipped"]]),
        json!([first, 6, ["fleet/site.yaml:7: BareMetalHost h"]])
    );
    let oslo = format!("{CLUSTERS}/oslo");
    hub.shows(&oslo, "/metadata/labels", json!({"tier": "edge", "cloud": "auto-detect", "vendor": "auto-detect"}));

    for (broken, error) in [
        ("---\nkind: [", "fleet/maps.yaml:4"),
        ("---\n{apiVersion: v1, kind: Pod, metadata: {name: p}}", "fleet/maps.yaml:4: Pod p"),
    ] {
        repository.write("fleet/maps.yaml", &(maps("a", "two") + broken));
        repository.push();
        hub.waveguide("sync").says(1, error).says(1, &format!("applied is {first}"));
        assert_eq!([key("a"), key("e")], ["one", "one"]);
    }
    repository.write("fleet/maps.yaml", &(maps("a", "two") + &maps("b c d", "one")));
    let second = repository.push();
    hub.kubectl("patch configmap b --type merge -p {\"data\":{\"key\":\"edited\"}}").ok();
    hub.waveguide("sync fleet").ok();
    assert_eq!(json!([key("a"), key("b"), key("e")]), json!(["two", "one", null]));
    let commit = |name: &str| {
        hub.get(&format!("{CONFIG_MAPS}/{name}"))["metadata"]["annotations"]["waveguide.dev/commit"].clone()
    };
    assert_eq!([commit("a"), commit("c")], [second, first]);

    std::fs::rename(repository.origin(), repository.path("../away")).unwrap();
    hub.waveguide("sync").says(1, "Cannot fetch");
    std::fs::rename(repository.path("../away"), repository.origin()).unwrap();
    repository.write("fleet/kustomization.yaml", "resources: [maps.yaml]");
    repository.push();
    hub.waveguide("sync").says(1, "to remove: ClusterInstance oslo/oslo");
    repository.write("fleet/maps.yaml", &maps("a", "two"));
    repository.push();
    // The approval is for the set that was shown, and this commit removes more.
    hub.waveguide("sync fleet --approve-prune").says(1, "removing 4 objects");
    assert!(key("d") == "one" && !hub.get(&oslo).is_null());
    hub.waveguide("sync fleet --approve-prune").ok();
    until("the site is gone", || hub.get(&oslo).is_null());
    assert_eq!(json!([key("a"), key("d")]), json!(["two", null]));
}

#[test]
fn a_sync_undoes_no_command_and_no_rollouts_label() {
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    let _fleet = hub.sim(2, "--stuck sim-2");
    let relabel = "enable: true, actions: {beforeEnable: {addClusterLabels: {stage: started}}}";
    let files = |note: &str| {
        let all = site("sim-1", &format!("stage: planned, note: {note}"))
            + &setting("p", "x")
            + &upgrade("u", "p", "maxConcurrency: 2", relabel);
        all + &rollout(
            "r",
            "p",
            &format!("stages: [{{name: all, percent: 100, approval: Manual}}], maxFailures: {}", note.len()),
        )
    };
    repository.write("all.yaml", &files("a"));
    repository.push();
    hub.apply(&repository.source("fleet", ""));
    hub.shows(&format!("{CLUSTERS}/sim-1"), "/metadata/labels/stage", "started");
    hub.waveguide("rollout pause u").ok();
    hub.waveguide("rollout abort r").ok();
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/phase", "Aborted");

    repository.write("all.yaml", &files("bb").replace("maxConcurrency: 2", "maxConcurrency: 1"));
    repository.push();
    hub.waveguide("sync").ok();
    hub.shows(&format!("{CLUSTERS}/sim-1"), "/metadata/labels/note", "bb");
    let (labels, upgrade, rollout) = (
        hub.get(&format!("{CLUSTERS}/sim-1"))["metadata"]["labels"].take(),
        hub.get(&format!("{UPGRADES}/u")),
        hub.get(&format!("{ROLLOUTS}/r")),
    );
    assert_eq!(json!([labels["stage"], labels["ztp-done"]]), json!(["started", ""]));
    assert_eq!(
        json!([upgrade["spec"]["enable"], upgrade["spec"]["remediationStrategy"]["maxConcurrency"]]),
        json!([false, 1])
    );
    assert_eq!(
        json!([rollout["metadata"]["annotations"]["waveguide.dev/abort"], rollout["spec"]["maxFailures"]]),
        json!(["true", 2])
    );
    hub.waveguide("delete rollout r").ok();
    hub.waveguide("sync").ok();
    assert!(hub.get(&format!("{ROLLOUTS}/r")).is_null());
}

#[test]
fn a_tag_is_fetched_with_credentials_that_reach_no_status() {
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    repository.write("a.yaml", &values("a", "tagged"));
    let tagged = repository.push();
    repository.git("tag --annotate --message=v1 v1");
    repository.git("push --quiet ../origin.git v1");
    repository.write("a.yaml", &values("a", "later"));
    repository.push();
    repository.git("--git-dir=../origin.git update-server-info");
    let url = format!("http://127.0.0.1:{}/", serve_folder(repository.origin(), "Basic a2ltOmh1bnRlcjI="));
    let source = |rest: &str| own("GitSource", "s", &format!("repository: '{url}', tag: v1, {rest}"));
    let login = |password: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: git}}, stringData: {{username: kim, password: {password}}}}}\n"
        )
    };
    hub.apply(&source(""));
    hub.waveguide("sync").says(1, "the server asks for credentials");
    hub.apply(&(login("mistaken") + &source("secretRef: {namespace: default, name: git}")));
    assert!(!hub.waveguide("sync").says(1, "Authentication failed").out.contains("mistaken"));
    hub.apply(&login("hunter2"));
    hub.waveguide("sync").says(0, &tagged[..12]);
    assert_eq!(hub.get(&format!("{CONFIG_MAPS}/a"))["data"]["key"], "tagged");
    for (url, error) in [
        ("https://kim:hunter2@example.com/r", "holds a password"),
        ("ext::sh -c id", "must be an https"),
        ("--upload-pack=x:y", "must be an https"),
    ] {
        hub.waveguide_with("apply -f -", &own("GitSource", "s", &format!("repository: '{url}'"))).says(2, error);
    }
}

#[test]
fn diff_shows_whom_a_change_touches_and_warns_of_enforce() {
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    let _fleet = hub.sim(2, "");
    let sites = |second: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: sites}}, data: {{sim-1: a, sim-2: {second}}}}}\n"
        )
    };
    let templated = setting("p", r#"'{{hub fromConfigMap "" "sites" .ManagedClusterName hub}}'"#);
    repository.write("all.yaml", &(sites("b") + &templated + &setting("old", "x")));
    repository.push();
    hub.apply(&repository.source("fleet", ""));
    hub.waveguide("sync").ok();
    let diff = |flags: &str| hub.waveguide(&format!("diff -f {} {flags}", repository.path("").display()));
    diff("").says(0, "would change: 0");

    let secret = |value: &str| {
        policy(
            "now",
            "enforce",
            &must_have(&format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: default}}, stringData: {{k: {value}}}}}"
            )),
        )
    };
    repository.write("all.yaml", &(sites("c") + &templated + &secret("hunter2")));
    let found = diff("-o json").json(1);
    let changes = Vec::from_iter(
        found["changes"].as_array().unwrap().iter().map(|it| json!([it["policy"], it["change"], it["clusters"]])),
    );
    let both = ["sim-1", "sim-2"];
    assert_eq!(
        json!(changes),
        json!([["default/now", "added", both], ["default/old", "removed", both], ["default/p", "changed", ["sim-2"]]])
    );
    diff("").says(1, "warning: default/now is an enforce policy").says(1, "remove Policy default/old");
    assert!(hub.get(&format!("{POLICIES}/now")).is_null());
    hub.apply(&secret("earlier1"));
    let shown = diff("-p now").says(1, "+    k: '*** (secret 2)'".replace('\'', "\"").as_str()).out;
    assert!(!shown.contains("hunter2") && !shown.contains("earlier1"), "{shown}");
}

#[test]
fn more_of_kustomize_takes_the_program_and_still_no_plug_in() {
    let repository = Repository::new();
    let generator = "{apiVersion: policy.open-cluster-management.io/v1, kind: PolicyGenerator, policyDefaults: {namespace: a}, policies: [{name: p, manifests: [{path: m.yaml}]}]}";
    repository.write(
        "base/kustomization.yaml",
        "generators: [g.yaml]\nconfigMapGenerator: [{name: hashed, literals: [k=v]}]",
    );
    repository.write("base/g.yaml", generator);
    repository.write("base/m.yaml", &values("m", "x"));
    repository.write(
        "extra/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nsecretGenerator: [{name: s, envs: [s.env]}]",
    );
    repository.write("extra/s.env", "k=v");
    repository.write("top/kustomization.yaml", "resources: [../base]\nnamespace: b\ncomponents: [../extra]");
    let build = || {
        let mut command = waveguide("build top -o json");
        command.current_dir(repository.path(""));
        command
    };
    run(build().env("PATH", ""), "")
        .says(2, "top/kustomization.yaml:2: namespace takes the kustomize program, which is not on PATH");
    if has("kustomize") {
        let built = run(&mut build(), "").json(0)["items"].as_array().unwrap().clone();
        assert!(
            built.len() == 5
                && built.iter().all(|it| it["metadata"]["namespace"] == "b" && !it.to_string().contains("built-from")),
            "{built:?}"
        );
        assert!(built[0]["metadata"]["name"].as_str().unwrap().starts_with("hashed-"));
    }
}
