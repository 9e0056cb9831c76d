//! Pre-caching on a node that the agent does not run on: a Job there reads its task from a Secret of the same name,
//! and writes how far it is into its own annotations.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use waveguide_api::resources::Errand;
use waveguide_api::{Key, clip, digest};
use waveguide_policy::operators::{holding, text};
use waveguide_policy::{Cluster, Failure, Read, Resource, meta};

use super::node::{Task, pull_all};
use super::{Helper, Settings};
use crate::kubernetes::Kubernetes;

/// A label: the errand.
const ERRAND: &str = "waveguide.dev/precache";
const PULLED: &str = "waveguide.dev/pulled";
const FAILURE: &str = "waveguide.dev/failure";
/// On a Node, as kubeadm writes it.
const SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";
const FIELD: &str = "task";
const POLL: Duration = Duration::from_secs(1);

fn places(key: &Key) -> [Read; 2] {
    [("batch/v1", "Job"), ("v1", "Secret")]
        .map(|(version, kind)| Read::new(&Resource::regular(version, kind, true), &key.namespace, &key.name))
}

fn socket_of(node: &Value) -> String {
    let runtime = text(node, "/status/nodeInfo/containerRuntimeVersion");
    let usual = match runtime {
        _ if runtime.starts_with("cri-o") => "/run/crio/crio.sock",
        _ if runtime.contains("k3s") => "/run/k3s/containerd/containerd.sock",
        _ => "/run/containerd/containerd.sock",
    };
    let socket = node["metadata"]["annotations"][SOCKET].as_str().unwrap_or(usual).trim_start_matches("unix://");
    // Under /host, that link would lead out of the node's files.
    socket.strip_prefix("/var/run/").map_or(socket.into(), |rest| format!("/run/{rest}"))
}

fn job(key: &Key, errand: &Errand, node: &Value, helper: &Helper) -> Value {
    let labels = json!({ERRAND: digest(&errand.id)[..32]});
    let annotations = json!({"target.workload.openshift.io/management": r#"{"effect": "PreferredDuringScheduling"}"#});
    let container = json!({
        "name": "precache", "image": helper.image, "command": ["waveguide"],
        "args": ["agent", "precache", "--job", key.to_string(), "--host-root", "/host", "--socket", socket_of(node)],
        "securityContext": {"privileged": true, "runAsUser": 0},
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"}],
    });
    let pod = json!({
        "nodeName": meta(node, "name"), "serviceAccountName": helper.account, "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}], "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": key.name, "labels": labels},
        "spec": {
            "backoffLimit": 1, "activeDeadlineSeconds": errand.seconds.max(1), "ttlSecondsAfterFinished": 3600,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    })
}

/// A restarted agent finds its Job again by the name.
pub(super) async fn run(
    errand: &Errand,
    task: &Task,
    node: &Value,
    helper: &Helper,
    cluster: &mut Kubernetes,
    count: &(impl Fn(usize, Option<&str>) + Sync),
) -> Result<()> {
    let key = Key::new(
        &helper.namespace,
        format!("precache-{}", &digest(format!("{}/{}", errand.id, meta(node, "name")))[..16]),
    );
    let [at, secret_at] = places(&key);
    let made = match cluster.get(&at).await? {
        Some(made) => made,
        None => cluster.create(&at, &job(&key, errand, node, helper)).await.context("cannot create its Job")?,
    };
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": key.name, "uid": meta(&made, "uid")});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": {FIELD: serde_json::to_string(task)?},
        "metadata": {"name": key.name, "labels": made["metadata"]["labels"], "ownerReferences": [owner]},
    });
    if let Some(error) = cluster.create(&secret_at, &secret).await.err().filter(|it| it.failure != Failure::Conflict) {
        bail!("cannot create its Job's Secret: {error}");
    }
    loop {
        // The API server may be away for a while. The errand's own time bounds the wait.
        if let Ok(found) = cluster.get(&at).await {
            let found = found.with_context(|| format!("its Job {key} was deleted"))?;
            let note = |name: &str| found["metadata"]["annotations"][name].as_str();
            if found["status"]["succeeded"].as_i64() > Some(0) {
                count(task.images.len(), None);
                return Ok(());
            } else if let Some(failed) = holding(&found, "Failed") {
                bail!("{}", note(FAILURE).unwrap_or(&format!("its Job failed: {}", text(failed, "/message"))));
            }
            count(note(PULLED).and_then(|it| it.parse().ok()).unwrap_or(0), note(FAILURE));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Removes an errand's Jobs and Secrets. Those that it cannot go by themselves, an hour after their deadline.
pub async fn tidy(id: &str, cluster: &mut Kubernetes, settings: &Settings) {
    let Some(helper) = &settings.helper else { return };
    let selector = format!("{ERRAND}={}", &digest(id)[..32]);
    for all in places(&Key::new(&helper.namespace, "")) {
        for object in cluster.pages(&all, &[("labelSelector", &selector)]).await.unwrap_or_default() {
            _ = cluster
                .delete(&Read::new(&all.resource, &all.namespace, meta(&object, "name")), meta(&object, "uid"))
                .await;
        }
    }
}

/// What such a Job runs. `root` is where it sees its node's files, and `socket` is a path there.
pub async fn help(mut cluster: Kubernetes, job: &Key, root: &Path, socket: &Path) -> Result<()> {
    let ([at, secret_at], mut secret) = (places(job), None);
    for _ in 0..60 {
        secret = cluster.get(&secret_at).await.ok().flatten();
        if secret.is_some() {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    let secret = secret.with_context(|| format!("cannot read the Secret {job}"))?;
    let task = BASE64_STANDARD
        .decode(text(&secret, &format!("/data/{FIELD}")))
        .ok()
        .and_then(|it| serde_json::from_slice(&it).ok());
    let task: Task = task.with_context(|| format!("the Secret {job} holds no task that this version can read"))?;
    let (notes, socket) = (Mutex::new(json!({})), root.join(socket.strip_prefix("/").unwrap_or(socket)));
    let report = async || {
        let patch = json!({"metadata": {"annotations": notes.lock().clone()}});
        _ = cluster.patch(&at, &patch).await;
    };
    let reporting = async {
        loop {
            tokio::time::sleep(POLL * 2).await;
            report().await;
        }
    };
    let count = |done: usize, trouble: Option<&str>| {
        let mut notes = notes.lock();
        notes[PULLED] = done.to_string().into();
        trouble.into_iter().for_each(|why| notes[FAILURE] = clip(why, 800).into());
    };
    let result = tokio::select! {
        result = pull_all(&task, &socket, root, &count) => result,
        () = reporting => Ok(()),
    };
    if let Err(error) = &result {
        notes.lock()[FAILURE] = clip(&format!("{error:#}"), 800).into();
        report().await;
    }
    result
}
