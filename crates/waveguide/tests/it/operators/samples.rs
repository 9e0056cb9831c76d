//! Real catalogs and bundles from OperatorHub.io.

use std::path::Path;

use serde_json::json;
use waveguide_api::yaml;

use super::toys::catalog_source;
use super::*;

const PG: &str = "cloudnative-pg";
const SOURCE: &str = "source: community-operators, sourceNamespace: openshift-marketplace";

/// Pushes the bundles of these packages, and the catalog with their new digests.
fn stock(registry: &Registry, data: &Path, packages: &[&str]) {
    let mut text = String::new();
    for (_, file) in files_in(&data.join("olm/catalogs/operatorhub")) {
        for mut document in yaml::read_values(&file).unwrap() {
            let (package, name) =
                (document["package"].as_str().unwrap_or_default(), document["name"].as_str().unwrap_or_default());
            let version = name.split_once(".v").unwrap_or_default().1;
            let folder = data.join(format!("olm/bundles/{package}/{version}"));
            if document["schema"] == "olm.bundle" && packages.contains(&package) && folder.is_dir() {
                let [digest, _] =
                    registry.push(&format!("operatorhubio/{package}:{version}"), &files_in(&folder), json!({}));
                document["image"] = format!("quay.io/operatorhubio/{package}@{digest}").into();
            }
            text += &format!("---\n{}", yaml::write(&document));
        }
    }
    registry.push_catalog("operatorhubio/catalog:latest", &text);
}

fn offer(cluster: &Server) {
    Space::new(cluster, "openshift-marketplace")
        .apply(&catalog_source("community-operators", "quay.io/operatorhubio/catalog"));
}

#[test]
fn the_walk_through_fails_with_advice_and_installs_once_corrected() {
    let Some((data, rig)) = samples().and_then(|data| Some((data, Rig::start()?))) else { return };
    stock(&rig.registry, &data, &[PG]);
    offer(&rig.cluster);
    let (space, blog) = (
        Space::new(&rig.cluster, "my-namespace"),
        std::fs::read_to_string(data.join("../background/olm-blog.txt")).unwrap(),
    );
    let manifests = Vec::from_iter(blog.split("\n\n").filter(|part| part.starts_with("apiVersion:"))).join("\n---\n");
    space.apply(&manifests);
    let why = space.says(PG, "ResolutionFailed", "ConstraintsNotSatisfiable");
    assert!(why.contains("its channels are stable-v1") && why.contains("startingCSV: cloudnative-pg.v1.22.1"), "{why}");

    space.apply(&manifests.replace("v1.22.1", "stable-v1"));
    space.is("cloudnative-pg.v1.24.0", "Installing", "InstallWaiting");
    space.runs(&["cloudnative-pg.v1.24.0"]);
    assert!(space.kubectl("get csv").contains("cloudnative-pg.v1.23.4   Succeeded"));
    assert_eq!(space.kubectl("get crd -o name").matches("postgresql.cnpg.io").count(), 6);
    space.kubectl("auth can-i update clusters.postgresql.cnpg.io --as system:serviceaccount:my-namespace:cnpg-manager");
    let [hooks, secret] = [
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        "/api/v1/namespaces/my-namespace/secrets",
    ]
    .map(|path| rig.cluster.get(path)["items"].take());
    assert_eq!(hooks[0]["webhooks"][0]["clientConfig"]["caBundle"], secret[0]["data"]["olmCAKey"]);
    assert!(
        space
            .get("deployments", "cnpg-controller-manager")
            .to_string()
            .contains("cnpg-controller-manager-service-cert")
    );
    // The API server now calls the operator, for the group's targets alone.
    rig.cluster
        .kubectl_with("-n my-namespace apply -f -", DATABASE)
        .says(1, "cnpg-controller-manager-service.my-namespace.svc");
    rig.cluster.kubectl_with("-n default apply -f -", DATABASE).ok();
}

const DATABASE: &str = "---\n{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: db}, spec: {instances: 3, storage: {size: 1Gi}}}";

#[test]
fn a_rollout_upgrades_two_clusters_canary_first() {
    let Some((data, rig)) = samples().and_then(|data| Some((data, Rig::start()?))) else { return };
    stock(&rig.registry, &data, &[PG]);
    // This one has OLM's own CRDs, which hold the agent's statuses to OLM's schemas.
    let (hub, other) = (&rig.hub, Kubernetes::start());
    other.kubectl(&format!("create -f {}", data.join("olm/crds").display())).ok();
    let agent = hub.join("canary", &other, &rig.flags);
    let (old, new) = ("cloudnative-pg.v1.23.3", "cloudnative-pg.v1.24.0");
    let subscription = olm(
        "Subscription",
        PG,
        &format!("name: {PG}, channel: stable-v1, {SOURCE}, installPlanApproval: Manual, startingCSV: {old}"),
    );
    let [canary, edge] = [&other, &rig.cluster].map(|cluster| {
        offer(cluster);
        let space = Space::new(cluster, "pg");
        space.apply(&format!("{}\n---\n{subscription}", olm("OperatorGroup", "pg", "targetNamespaces: [pg]")));
        space
    });
    [canary, edge].iter().for_each(|space| space.approve(PG, old));
    let stored = [canary, edge].map(|space| {
        space.runs(&[old]);
        space.cluster.kubectl_with("-n default create -o json -f -", DATABASE).json(0)["metadata"]["uid"].take()
    });
    let listed = || hub.waveguide("get operators -o json").json(0)["items"].take();
    until("both wait", || {
        [0, 1].iter().all(|at| listed()[at]["version"] == "1.23.3" && listed()[at]["awaitingApproval"].is_string())
    });

    let wanted = placed(&subscription, "pg", &format!("status: {{installedCSV: {new}}},"));
    hub.apply(
        &(policy("pg", "inform", &must_have(&wanted)) + &rollout("pg", "pg", "canaries: [canary], maxConcurrency: 2")),
    );
    canary.is(new, "Installing", "InstallWaiting");
    why_says(hub, "canary", "cloudnative-pg.v1.24.0 is Installing");
    assert_eq!(edge.get("installplans", &edge.plan(PG, new))["spec"]["approved"], false);
    for (space, uid) in [canary, edge].iter().zip(stored) {
        space.runs(&[new]);
        assert_eq!(
            space.cluster.get("/apis/postgresql.cnpg.io/v1/namespaces/default/clusters/db")["metadata"]["uid"],
            uid
        );
        assert_eq!(
            space.kubectl(&format!("get role,clusterrole,validatingwebhookconfiguration -o name -l olm.owner={old}")),
            ""
        );
    }
    hub.waveguide("rollout status pg --watch").ok();
    until("both are listed", || hub.waveguide("get operators").out.matches("1.24.0    Succeeded").count() == 2);
    assert!(!agent.log().contains("is invalid"), "{}", agent.log());
}

#[test]
fn dependencies_come_along_and_a_pinned_one_stays() {
    let Some((data, rig)) = samples().and_then(|data| Some((data, Rig::start()?))) else { return };
    let [kuadrant, authorino, health] = ["kuadrant-operator", "authorino-operator", "node-healthcheck-operator"];
    stock(&rig.registry, &data, &[kuadrant, authorino, health, "limitador-operator", "self-node-remediation"]);
    offer(&rig.cluster);
    let [mesh, nodes] = ["mesh", "nodes"].map(|name| Space::new(&rig.cluster, name));
    [mesh, nodes].iter().for_each(|space| space.apply(&olm("OperatorGroup", "all", "")));
    nodes.apply(&olm("Subscription", health, &format!("name: {health}, channel: stable, {SOURCE}")));
    let with = |version: &str| {
        let subscription =
            format!("subscription: {{name: {kuadrant}, namespace: mesh, startingCSV: {kuadrant}.v0.4.1}}");
        operator_policy(
            "mesh",
            "enforce",
            &format!(
                "complianceType: musthave, upgradeApproval: Automatic, {subscription}, versions: [{kuadrant}.v{version}]"
            ),
        )
    };
    rig.hub.apply(&with("0.4.1"));
    nodes.runs(&["node-healthcheck-operator.v0.7.0", "self-node-remediation.v0.9.0"]);
    let first = ["authorino-operator.v0.9.0", "kuadrant-operator.v0.4.1", "limitador-operator.v0.6.0"];
    mesh.runs(&first);
    let generated = "authorino-operator-stable-community-operators-openshift-marketplace";
    assert!(mesh.get("subscriptions", generated)["metadata"]["annotations"]["olm.generated-by"].is_string());

    mesh.patch("subscriptions", generated, json!({"installPlanApproval": "Manual"}));
    rig.hub.apply(&with("0.5.0"));
    why_says(&rig.hub, "edge", "would also install authorino-operator.v0.10.0");
    assert_eq!(mesh.csvs(), first);
    mesh.patch("subscriptions", generated, json!({"installPlanApproval": "Automatic"}));
    mesh.runs(&["authorino-operator.v0.10.0", "kuadrant-operator.v0.5.0", "limitador-operator.v0.7.0"]);
    rig.hub.shows(&format!("{POLICIES}/mesh"), "/status/compliant", "Compliant");
}
