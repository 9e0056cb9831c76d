//! A fleet's config layers as the command line has them: from the hub, from resources, or from Terragraph's files.

pub mod export;
pub mod json;
pub mod print;
pub mod terragraph;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object};
use waveguide_client::Hub;
use waveguide_client::layers::pick::new_layer;
pub use waveguide_client::layers::{Fleet, edit, impact, pick};
use waveguide_client::merge;
use waveguide_client::nodes;
use waveguide_gitops::admit::{Item, Terms};
use waveguide_hub::rest;
use waveguide_nodeconfig::{Layers, Subject, check};

use crate::cli::{Building, Files, LayerSource, NodeFacts, Server, WhichLayer};
use crate::connect;
use crate::files::{self, Findings};

/// The command line's ways to a fleet and its layers.
pub trait Flags: Sized {
    /// With the hub, if it came from there.
    async fn of(server: &Server, from: &LayerSource) -> Result<(Self, Option<Hub>)>;

    /// As it would be after `apply`.
    fn with(&self, items: &[Item]) -> Self;

    /// With whether the node has ever reported. Without a hub, a node need not be declared.
    async fn subject(&self, hub: Option<&Hub>, name: &str, facts: &NodeFacts) -> Result<(Subject, bool)>;

    /// With --layer, one that does not exist has no `spec.layer`.
    fn which(&self, which: &WhichLayer) -> Result<NodeConfig>;
}

/// Calls `then` with the documents of some files, once they have passed the checks that need no hub.
pub async fn with_items<T>(
    files: &Files,
    building: &Building,
    then: impl AsyncFnOnce(&[Item]) -> Result<T>,
) -> Result<T> {
    let (sources, mut findings) = (files::objects(files, building)?, Findings::default());
    let terms = Terms { namespace: "default", is_only_namespace: false, is_on_etcd: false, skip_kinds: &[] };
    let items = findings.admit(&sources, &terms).items;
    findings.conclude("the files cannot be used")?;
    ensure!(items.iter().any(|item| item.kind.is::<NodeConfig>()), "the files hold no NodeConfig");
    then(&items).await
}

impl Flags for Fleet {
    async fn of(server: &Server, from: &LayerSource) -> Result<(Self, Option<Hub>)> {
        if !from.layers.is_empty() {
            let read = terragraph::read(&from.layers)?.named(&[], "")?;
            return Ok((Self { layers: Layers::new(read.objects.into_iter().map(Arc::new)), nodes: Vec::new() }, None));
        } else if !from.files.paths.is_empty() {
            return with_items(&from.files, &from.building, async |items| Ok((Self::default().with(items), None)))
                .await;
        }
        let hub = connect::hub(server).await?.with_agents("config")?;
        Ok((Self::of_hub(&hub).await?, Some(hub)))
    }

    fn with(&self, items: &[Item]) -> Self {
        fn applied<T: Object>(item: &Item, stored: Option<&T>) -> Option<T> {
            let (live, body): (Value, _) = (json!(stored), merge::to_send(item.body.clone()));
            let merged = stored.map(|_| waveguide_gitops::sync::patched(&live, &merge::patch(&body, &live)));
            serde_json::from_value(merged.unwrap_or_else(|| item.checked.clone())).ok()
        }
        let stored = BTreeMap::from_iter(self.layers.all().iter().map(|it| (it.name(), &**it)));
        let own = items.iter().filter(|item| item.kind.is::<NodeConfig>());
        let changed = Vec::from_iter(own.filter_map(|item| applied(item, stored.get(&*item.key.name).copied())));
        let mut nodes = BTreeMap::from_iter(self.nodes.iter().map(|it| (it.name().to_owned(), it.clone())));
        for item in items.iter().filter(|item| item.kind.is::<ManagedNode>()) {
            let node = applied(item, nodes.get(&item.key.name));
            nodes.extend(node.map(|node| (item.key.name.clone(), node)));
        }
        Self { layers: self.layers.edited(&changed, &[]), nodes: nodes.into_values().collect() }
    }

    fn which(&self, which: &WhichLayer) -> Result<NodeConfig> {
        match (&which.node, &which.layer) {
            (Some(node), _) => self.node_layer(node),
            (_, Some(name)) => {
                waveguide_api::names::dns_subdomain(name).map_err(|why| anyhow::anyhow!("--layer: {why}"))?;
                Ok(self.layers.named(name).cloned().unwrap_or_else(|| new_layer(name, LayerSpec::default())))
            }
            _ if which.network => Ok(self.layer(Layer::Network, "")),
            _ => bail!("name the layer with --network, --node NAME or --layer NAME"),
        }
    }

    async fn subject(&self, hub: Option<&Hub>, name: &str, facts: &NodeFacts) -> Result<(Subject, bool)> {
        let node = match (nodes::called(&self.nodes, name), hub) {
            (Ok(node), _) => node.clone(),
            (Err(error), Some(_)) => bail!(error),
            (Err(_), None) => {
                let own = self.layers.all().iter().find(|it| it.annotation(ORIGINAL_NAME) == Some(name));
                ManagedNode::at(&Key::global(own.map_or(name, |it| &it.spec.node)))
            }
        };
        let report = match hub {
            Some(hub) => rest::get::<TargetReport>(&hub.client, &node.key()).await?.and_then(|it| it.observed.node),
            None => None,
        };
        let mut subject = Subject::of(&node, report.as_deref());
        if let Some(version) = &facts.version {
            subject = subject.running(version);
        }
        facts.firmware.iter().for_each(|it| subject.firmware.clone_from(it));
        facts.board.iter().for_each(|it| subject.board.clone_from(it));
        for label in &facts.labels {
            let (key, value) = label.split_once('=').context("--label: write it as KEY=VALUE")?;
            subject.labels.insert(key.into(), value.into());
        }
        Ok((subject, report.is_some()))
    }
}

/// Checks the NodeConfigs among some documents together with the hub's. A `source` would prune those that they lack.
pub async fn vet(hub: &Hub, items: &[Item<'_>], source: Option<&str>, findings: &mut Findings) -> Result<()> {
    let declared = BTreeSet::from_iter(items.iter().filter(|it| it.kind.is::<NodeConfig>()).map(|it| &*it.key.name));
    if !declared.is_empty() {
        let (before, label) = (Fleet::of_hub(hub).await?, source.map(|name| format!("{}{name}", git::HELD_BY)));
        let held =
            before.layers.all().iter().filter(|it| label.as_ref().is_some_and(|own| it.label_map().contains_key(own)));
        let mut after = before.with(items);
        after.layers =
            after.layers.edited(&[], &Vec::from_iter(held.map(|it| it.name()).filter(|it| !declared.contains(it))));
        judge(&before, &after, items, findings);
    }
    Ok(())
}

pub fn judge(before: &Fleet, after: &Fleet, items: &[Item], findings: &mut Findings) {
    let own =
        BTreeMap::from_iter(items.iter().filter(|it| it.kind.is::<NodeConfig>()).map(|it| (&it.key.name, it.source)));
    for finding in check::edit(&before.layers, &after.layers, Some(&after.labels())) {
        let mut problems = Problems::default();
        match own.get(&finding.object) {
            Some(_) => finding.add_to(&mut problems),
            None => problems.add(finding.severity, "spec.config", finding.to_string()),
        }
        own.get(&finding.object).or(own.values().next()).into_iter().for_each(|source| findings.add(source, &problems));
    }
}
