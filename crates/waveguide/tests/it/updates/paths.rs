//! `update-path`, and a plan with no hub.

use serde_json::json;

use super::*;

#[test]
fn a_path_or_one_of_four_refusals() {
    let Some(_) = samples() else { return };
    let ask = |graph: &str, rest: &str| run(waveguide(&format!("update-path {rest} --graph")).arg(graph), "");
    let (old, new) = (graph_file("eus-4.8.merged"), graph_file("eus-4.22.derived"));
    let found = ask(&old, "--from 4.6.56 --to 4.8.54 -o json").json(0);
    assert_eq!([&found["hops"], &found["kind"]], [&json!(["4.7.60", "4.8.54"]), &json!("EUS-to-EUS")]);
    for (rest, reason) in [
        ("--from 4.19.1 --to 4.22.9", "VersionNotInChannel"),
        ("--from 4.22.9 --to 4.21.28", "Downgrade"),
        ("--from 4.20.33 --to 4.22.9", "NoPath"),
        ("--from 4.22.0 --to 4.22.5", "UnacceptedRisk"),
    ] {
        let found = ask(&new, &format!("{rest} -o json")).json(1);
        assert_eq!([&found["hops"], &found["refusal"]["reason"]], [&json!([]), &json!(reason)]);
        ask(&new, rest).says(1, &format!("{reason}: "));
    }
    let (_web, url) = service(&graph("eus-4.22.derived"));
    let accepted = "--channel eus-4.22 --from 4.22.0 --to 4.22.5 --accept-risk MultusCniVersionThirdPartyCniBreak";
    ask(&url, accepted).says(0, "MultusCniVersionThirdPartyCniBreak (accepted; 4.22.0 to 4.22.5");
    run(&mut waveguide("update-path --from 4.1.0 --to 4.1.1 --graph -"), r#"{"nodes": [], "edges": [[0, 1]]}"#)
        .says(2, "edges[0]");
}

#[test]
fn a_plan_without_a_hub_counts_the_hops_and_lists_what_to_mirror() {
    let Some(_) = samples() else { return };
    let cluster = |name: &str, version: &str| {
        format!(
            "---\napiVersion: cluster.open-cluster-management.io/v1\nkind: ManagedCluster\nmetadata: {{name: {name}, labels: {{openshiftVersion: {version}}}}}\n"
        )
    };
    let held = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "g"}, "data": {"graph.json": graph("eus-4.22.derived").to_string()}});
    let catalog = "{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, metadata: {name: c, namespace: default}, spec: {image: 'registry.invalid/index:v4.21'}}";
    let step = "version: 4.22.9, graph: {configMap: g}, between: [{at: '4.21', policies: [catalog]}]";
    let files = [
        cluster("a", "4.20.30"),
        cluster("b", "4.22.8"),
        format!("---\n{held}\n"),
        policy("catalog", "inform", &must_have(catalog)),
    ]
    .concat();
    let files = files + &update("r", step, "selector: {}, maxConcurrency: 2, expectedDuration: 1h");
    let plan = run(&mut waveguide("plan --no-hub -f - -o json --at 2026-01-01T00:00:00Z"), &files).json(0);
    assert_eq!(plan["updates"]["a"]["hops"], json!(["4.21.28", "4.22.9"]));
    // Two hops, the policy and the workers.
    assert_eq!(plan["expectedEnd"], "2026-01-01T04:00:00Z");
    assert_eq!(
        (items(&plan["mirror"]["releases"]).len(), &plan["mirror"]["catalogs"]),
        (2, &json!(["registry.invalid/index:v4.21"]))
    );
    run(&mut waveguide("plan --no-hub -f -"), &(files + &cluster("c", "4.20.33")))
        .says(1, "c: NoPath: no path leads from 4.20.33");
}
