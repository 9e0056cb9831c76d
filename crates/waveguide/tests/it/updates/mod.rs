//! Cluster updates, on real API servers with OpenShift's CRDs. The tests play the clusters' operators.

mod caching;
mod image_based;
mod klusterlet;
mod ocm;
mod paths;
mod runtime;
mod spoke;
mod versions;

use serde_json::{Value, json};

use crate::harness::*;
use spoke::Spoke;

fn graph_file(name: &str) -> String {
    samples().unwrap().join(format!("updates/{name}.json")).display().to_string()
}

fn graph(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(graph_file(name)).unwrap()).unwrap()
}

/// An update service with this one answer, and its URL.
fn service(graph: &Value) -> (Web, String) {
    let web = Web::start();
    web.show(&graph.to_string());
    let url = format!("http://127.0.0.1:{}/graph", web.port);
    (web, url)
}

/// A Rollout of one `clusterVersion` step. `rest` is more of its `spec`.
fn update(name: &str, step: &str, rest: &str) -> String {
    own("Rollout", name, &format!("steps: [{{clusterVersion: {{{step}}}}}], {rest}"))
}

/// Clusters that run this version. `None` if a program or the CRDs are missing.
fn spokes<const N: usize>(version: &str) -> Option<[Spoke; N]> {
    samples().filter(|_| has_kubernetes())?;
    let started = std::thread::scope(|scope| {
        [(); N].map(|()| scope.spawn(|| Spoke::start(version))).map(|it| it.join().unwrap())
    });
    Some(started)
}

/// An upgrade with the longest plan, and its pull secret.
fn image_based(name: &str) -> String {
    let item = |action| json!({"actions": [action], "rolloutStrategy": {"maxConcurrency": 2, "timeout": 60}});
    let seed = json!({"image": "registry.invalid/seed:4.22.9", "version": "4.22.9", "pullSecretRef": {"name": "seed"}});
    let plan = ["Prep", "AbortOnFailure", "Upgrade", "AbortOnFailure", "FinalizeUpgrade"].map(item);
    let spec = json!({"clusterLabelSelectors": [{}], "ibuSpec": {"seedImageRef": seed}, "plan": plan});
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: seed}, stringData: {token: hush}}";
    let group = json!({"apiVersion": "lcm.openshift.io/v1alpha1", "kind": "ImageBasedGroupUpgrade", "metadata": {"name": name}, "spec": spec});
    format!("---\n{secret}\n---\n{group}\n")
}

const GROUPS: &str = "/apis/lcm.openshift.io/v1alpha1/namespaces/default/imagebasedgroupupgrades";

/// Waits for the end, and gives for each cluster its completed actions, then its failed ones after a `!`.
#[track_caller]
fn actions(hub: &Server, name: &str) -> Vec<String> {
    let path = format!("{GROUPS}/{name}");
    hub.shows(&path, "/status/conditions/0/reason", "Completed");
    let words = |list: &Value, mark: &str| {
        String::from_iter(items(list).iter().map(|it| format!(" {mark}{}", it["action"].as_str().unwrap())))
    };
    let line = |it: &Value| {
        format!(
            "{}:{}{}",
            it["name"].as_str().unwrap(),
            words(&it["completedActions"], ""),
            words(&it["failedActions"], "!")
        )
    };
    items(&hub.get(&path)["status"]["clusters"]).iter().map(line).collect()
}
