//! Pre-caching: works out the images of an order, and has the container runtime of every node pull them.
//!
//! The agent calls a runtime itself if it was given its socket. For any other node it runs a Job there, which does the
//! same: see [`help`].

mod cri;
mod helper;
mod images;
mod node;
mod registries;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use waveguide_api::resources::{Errand, PrecacheOrder};
use waveguide_olm::registry::Access;
use waveguide_policy::operators::text;
use waveguide_policy::{Cluster, meta, updates};

pub use helper::{help, tidy};
use node::Task;

use crate::errands::Progress;
use crate::kubernetes::Kubernetes;

/// The kubelet's own default.
const DEFAULT_THRESHOLD: u64 = 85;

#[derive(Clone, Default)]
pub struct Settings {
    /// By node, the sockets that the agent reaches itself. The empty name stands for a cluster's only node.
    pub sockets: BTreeMap<String, PathBuf>,
    pub helper: Option<Helper>,
    /// Besides what the cluster says of registries.
    pub access: Access,
    /// Where releases and catalogs are unpacked.
    pub scratch: PathBuf,
    /// How many nodes pull at once, and how many images each.
    pub nodes: usize,
    pub pulls: usize,
    /// In place of each kubelet's `imageGCHighThresholdPercent`.
    pub threshold: Option<u64>,
}

/// How the Jobs on the nodes run.
#[derive(Clone)]
pub struct Helper {
    pub image: String,
    pub namespace: String,
    pub account: String,
}

pub(crate) async fn run(
    errand: &Errand,
    order: &PrecacheOrder,
    cluster: &mut Kubernetes,
    settings: &Settings,
    progress: &Progress,
) -> Result<String> {
    ensure!(!cluster.is_read_only(), "its agent runs with --read-only");
    let mut nodes = cluster.list(&updates::nodes()).await.context("cannot list its nodes")?;
    nodes.retain(|node| ["", "linux"].contains(&text(node, "/status/nodeInfo/operatingSystem")));
    if nodes.is_empty() {
        ensure!(settings.sockets.contains_key(""), "it has no node");
        nodes.push(json!({"metadata": {"name": "local"}}));
    }
    let socket = |node: &Value| {
        settings.sockets.get(meta(node, "name")).or(settings.sockets.get("").filter(|_| nodes.len() == 1))
    };
    if let Some(node) = nodes.iter().find(|node| socket(node).is_none() && settings.helper.is_none()) {
        let name = meta(node, "name");
        anyhow::bail!(
            "its agent cannot reach the node {name}; give it --helper-image, or --cri-endpoint {name}=SOCKET"
        );
    }

    progress.set("reading its release and catalogs");
    let (access, logins) = registries::of(cluster, &settings.access).await?;
    let (images, remark) = images::list(order, &access, &logins, &settings.scratch).await?;
    let spec = &order.spec;
    let is_large = !(spec.platform_image.is_empty() && order.releases.is_empty() && spec.additional_images.is_empty());
    let space = is_large.then(|| spec.space_required.parse::<u64>().unwrap_or(0).saturating_mul(1 << 30));
    let task = Task { images, mirrors: access.mirrors, logins, space, threshold: 0, pulls: settings.pulls };

    let (total, counts, cluster) = (task.images.len() * nodes.len(), Mutex::new(vec![0; nodes.len()]), &*cluster);
    let trouble = Mutex::new(String::new());
    let on_node = async |index: usize| {
        let (node, mut cluster) = (&nodes[index], cluster.another());
        let count = |done: usize, failure: Option<&str>| {
            let (mut counts, mut trouble) = (counts.lock(), trouble.lock());
            failure.into_iter().for_each(|why| *trouble = format!("; last failed: {why}"));
            counts[index] = done;
            let (pulled, through) =
                (counts.iter().sum::<usize>(), counts.iter().filter(|it| **it == task.images.len()).count());
            progress
                .set(format!("{pulled} of {total} pulls done, {through} of {} nodes through{trouble}", counts.len()));
        };
        count(0, None);
        let task = Task { threshold: threshold(&cluster, node, settings).await, ..task.clone() };
        let result = match (socket(node), &settings.helper) {
            (Some(socket), _) => node::pull_all(&task, socket, "/".as_ref(), &count).await,
            (None, Some(helper)) => helper::run(errand, &task, node, helper, &mut cluster, &count).await,
            (None, None) => Err(anyhow::anyhow!("it cannot be reached")),
        };
        result.with_context(|| format!("on the node {}", meta(node, "name")))
    };
    let runs = Vec::from_iter((0..nodes.len()).map(on_node));
    futures::stream::iter(runs).buffer_unordered(settings.nodes.max(1)).try_collect::<()>().await?;
    Ok(format!("images: {}, nodes: {}{remark}", task.images.len(), nodes.len()))
}

async fn threshold(cluster: &Kubernetes, node: &Value, settings: &Settings) -> u64 {
    if settings.threshold.is_some() || node["status"]["addresses"].is_null() {
        return settings.threshold.unwrap_or(DEFAULT_THRESHOLD);
    }
    let config = cluster.fetch(&format!("/api/v1/nodes/{}/proxy/configz", meta(node, "name"))).await.ok().flatten();
    config.and_then(|it| it["kubeletconfig"]["imageGCHighThresholdPercent"].as_u64()).unwrap_or(DEFAULT_THRESHOLD)
}
