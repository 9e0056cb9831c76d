//! `plan`, `topology import` and `simulate`, which need no hub.

use serde_json::{Value, json};

use crate::harness::*;

fn plan(documents: &str, flags: &str) -> Ran {
    run(&mut waveguide(&format!("plan -f - {flags}")), documents)
}

fn image(rest: &str) -> String {
    own("Rollout", "r", &format!("selector: {{}}, steps: [{{image: m81}}], {rest}"))
}

/// Each is a name, or a name and more of its metadata.
fn nodes(each: &[&str]) -> String {
    each.iter()
        .map(|it| format!("---\napiVersion: waveguide.dev/v1alpha1\nkind: ManagedNode\nmetadata: {{name: {it}}}\n"))
        .collect()
}

#[test]
fn a_kustomization_is_built_and_its_sites_are_planned() {
    let folder = repository().join("examples/ztp");
    let rollout = own("Rollout", "r", "selector: {}, canaries: [oslo-1], steps: [{policy: time}]");
    let planned = plan(&rollout, &format!("--no-hub -o json -f {}", folder.display()));
    assert_eq!(planned.json(0)["batches"], json!([["oslo-1"]]));
}

#[test]
fn real_networks_need_the_fewest_batches() {
    let Some(data) = samples() else { return };
    let mut totals = [0, 0];
    for path in std::fs::read_dir(data.join("topologies")).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() == "json" {
            let objects = run(waveguide("topology import").arg(&path), "").ok();
            for (total, rule) in totals.iter_mut().zip(["Together", "Separately"]) {
                let plan =
                    plan(&(objects.clone() + &image(&format!("maxConcurrency: 100%, dependents: {rule}"))), "-o json")
                        .json(0);
                assert_eq!(plan["targets"], objects.matches("kind: ManagedNode").count());
                *total += plan["batches"].as_array().unwrap().len();
            }
        }
    }
    assert_eq!(totals, [49, 77]);
    for entry in std::fs::read_dir(data.join("terragraph/topologies")).unwrap() {
        let objects = run(waveguide("topology import").arg(entry.unwrap().path()), "");
        let has_gateway = !objects.err.contains("no gateway");
        assert_eq!(plan(&(objects.ok() + &image("")), "").code, if has_gateway { 0 } else { 2 });
    }
}

#[test]
fn a_terragraph_file_gives_names_sites_and_links() {
    let node = |name, site, kind, pop| json!({"name": name, "site_name": site, "node_type": kind, "pop_node": pop});
    let mut file = json!({
        "nodes": [node("P.1", "Roof 1", 2, true), node("p-1", "Roof 1", 2, false), node("CN1", "B", 1, false), node("CN2", "B", 1, false)],
        "links": [{"a_node_name": "CN1", "z_node_name": "p-1", "is_alive": false}], "sites": [{"name": "Roof 1"}, {"name": "B"}],
    });
    let import = |file: &Value| run(&mut waveguide("topology import - -o json"), &format!("\u{feff}{file:#}"));
    let items = import(&file).json(0)["items"].take();
    let (pop, name) = (&items[2]["metadata"], items[2]["metadata"]["name"].as_str().unwrap());
    assert_eq!([&pop["annotations"]["waveguide.dev/original-name"], &pop["labels"]["site"]], ["P.1", "roof-1"]);
    assert!(name.starts_with("p-1-") && items[3]["metadata"]["name"] == "p-1");
    assert_eq!(
        items[4]["spec"],
        json!({"gateways": [name], "links": [{"a": "cn1", "b": "p-1"}, {"a": name, "b": "p-1"}]})
    );
    file["links"][0]["z_node_name"] = "gone".into();
    import(&file).says(2, r#"standard input:6: links[0].z_node_name: "gone" is an unknown node"#);
}

#[test]
fn a_plan_gives_times_windows_and_who_is_cut_off() {
    let zone = |name: &str| format!("{name}, annotations: {{waveguide.dev/time-zone: Europe/Oslo}}");
    let window = own("MaintenanceWindow", "w", "open: [{start: '23:00', duration: 1h}]");
    let fleet = nodes(&[&zone("a"), &zone("b"), &zone("c")]) + &topology("a", "a:b b:c") + &window;
    let found = plan(
        &(fleet.clone() + &image("maxConcurrency: 3, expectedDuration: 25m")),
        "--at 2026-07-01T12:00:00Z -o json",
    )
    .json(0);
    assert_eq!(
        json!([found["batches"], found["lowerBound"], found["windows"], found["expectedEnd"]]),
        json!([[["c"], ["b"], ["a"]], 3, 2, "2026-07-02T21:25:00Z"])
    );
    assert_eq!(
        found["schedule"][1]["cutOff"],
        json!([{"by": "b", "count": 1, "targets": ["c"], "from": "2026-07-01T21:25:00Z", "until": "2026-07-01T21:50:00Z"}])
    );
    plan(&(fleet.replacen("Europe/Oslo", "Asia/Tokyo", 1) + &image("")), "")
        .says(1, "a: Impossible: these windows never overlap");

    // A group that is too large for a limit goes separately.
    let batches = |rest: &str| plan(&(fleet.clone() + &image(rest)), "-o json").json(0)["batches"].take();
    assert_eq!(batches("dependents: Together, maxConcurrency: 3"), json!([["a", "b", "c"]]));
    assert_eq!(batches("dependents: Together, maxConcurrency: 2"), json!([["c"], ["b"], ["a"]]));

    let clusters = fleet.replace(
        "waveguide.dev/v1alpha1\nkind: ManagedNode",
        "cluster.open-cluster-management.io/v1\nkind: ManagedCluster",
    );
    assert_eq!(
        plan(&(clusters + &upgrade("u", "p", "maxConcurrency: 2", "")), "-o json").json(0)["batches"],
        json!([["a"], ["b"], ["c"]])
    );
}

#[test]
fn bad_limits_are_named() {
    let fleet = nodes(&["a, labels: {site: x}", "b"]);
    for (documents, code, message) in [
        (topology("a", "a:bb") + &image(""), 2, "spec.links[0].b: bb is an unknown target (did you mean b?)"),
        (topology("", "a:b") + &image(""), 2, "no gateway is linked to a, b"),
        (
            own("MaintenanceWindow", "w", "timeZone: Europe/Olso, open: [{start: '1:00', duration: 1h}]"),
            2,
            "unknown time zone; did you mean Europe/Oslo?",
        ),
        (nodes(&["c, annotations: {waveguide.dev/time-zone: Mars}"]), 2, r#""Mars" is an unknown time zone"#),
        (image("soak: 5 minutes"), 2, r#"spec.soak: "5 minutes" is not a duration"#),
        (image("targetTimeout: 30"), 2, "spec.targetTimeout: a duration needs a unit"),
        (image("maxConcurrency: 150%"), 2, r#"spec.maxConcurrency: "150%" is not a percentage"#),
        (image("maxConcurency: 1"), 2, "did you mean maxConcurrency?"),
        (own("Rollout", "r", "steps: [{image: i}]"), 2, "names no target"),
        (
            own("DisruptionBudget", "d", "per: site, maxUnavailable: 1") + &image(""),
            0,
            "lack the label site, and so share one domain: b",
        ),
    ] {
        plan(&(fleet.clone() + &documents), "").says(code, message);
    }
    let update = image_rollout("r", "", "steps: [{clusterVersion: {version: latest}}]");
    run(&mut waveguide("apply -f -"), &update)
        .says(2, "spec.steps[0].clusterVersion.version: \"latest\" is no version");
}

#[test]
fn the_simulator_runs_files_and_seeds() {
    let scenario = run(&mut waveguide("simulate --seed 7 --print"), "").ok();
    assert_eq!(run(&mut waveguide("simulate -f -"), &scenario).ok(), run(&mut waveguide("simulate --seed 7"), "").ok());
    assert_eq!(run(&mut waveguide("simulate --runs 3 -o json"), "").json(0), json!({"runs": 3, "failures": []}));
    run(&mut waveguide("simulate -f -"), "targets: {a: }\nevents:\n- {brick: b}")
        .says(2, "standard input:3: events[0]: b is not among the targets");
}
