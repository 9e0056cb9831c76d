//! `tg config`: Terragraph's commands, on NodeConfigs.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Object, names};
use waveguide_client::Hub;
use waveguide_client::nodes;
use waveguide_nodeconfig::tree::Tree;
use waveguide_nodeconfig::{key, metadata};

use crate::cli::tg_config::*;
use crate::cli::{NodeFacts, Writing};
use crate::commands::config;
use crate::layers::edit::Editor;
use crate::layers::pick::change;
use crate::layers::{Flags, print};
use crate::layers::{Fleet, json, terragraph};

pub async fn run(hub: &Hub, command: Config) -> Result<()> {
    match command {
        Config::Get(what) => get(hub, &Fleet::of_hub(hub).await?, what).await,
        Config::Set(Set::Network(flags)) => set(hub, Layer::Network, &flags.file).await,
        Config::Set(Set::Node(flags)) => set(hub, Layer::Node, &flags.file).await,
        Config::Modify(what) => modify(hub, what).await,
        Config::Metadata { format, output, of } => {
            let (layer, fleet) = (of.layer(), Fleet::of_hub(hub).await?);
            let (object, fault) = (fleet.layer(layer, ""), |(key, why)| anyhow!("{key}: {why}"));
            ensure!(
                object.metadata.uid.is_some(),
                "the hub does not have {}; `waveguide config import` stores it",
                object.title()
            );
            let text = match format {
                Format::Json => pretty(&metadata::expand(&object.spec.config).map_err(fault)?.into()),
                Format::Html => {
                    super::page::html(&object.title(), &metadata::Entry::read(&object.spec.config).map_err(fault)?)
                }
            };
            deliver(&text, output.as_deref())
        }
    }
}

impl Described {
    fn layer(self) -> Layer {
        match self {
            Self::Node => Layer::Metadata,
            Self::Controller => Layer::ControllerMetadata,
            Self::Aggregator => Layer::AggregatorMetadata,
        }
    }
}

fn pretty(value: &Value) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default()
}

fn deliver(text: &str, file: Option<&Path>) -> Result<()> {
    match file {
        Some(file) => json::write(file, text).map(|()| say!("Wrote {}.", file.display())),
        None => {
            say!("{text}");
            Ok(())
        }
    }
}

fn by_address<'a>(fleet: &'a Fleet, text: &str) -> Result<&'a ManagedNode> {
    let address = names::mac_address(text).map_err(anyhow::Error::msg)?;
    let found = fleet.nodes.iter().find(|it| it.is_approved() && it.mac_address().as_ref() == Some(&address));
    found.with_context(|| format!("no node has the MAC address {address} as its annotation {MAC_ADDRESS}"))
}

/// The stored config of the controller or the aggregator, or else its default.
fn service(fleet: &Fleet, layer: Layer) -> NodeConfig {
    let mut object = fleet.layer(layer, "");
    if object.metadata.uid.is_none() {
        let default = if layer == Layer::Controller { Layer::ControllerDefault } else { Layer::AggregatorDefault };
        object.spec.config.clone_from(fleet.layers.values(default));
    }
    object
}

/// By what was asked for, or else by the version of each of `all`.
fn by_version<'a>(
    asked: &[String],
    all: impl Iterator<Item = &'a NodeConfig>,
    choose: impl Fn(&str) -> Option<&'a NodeConfig>,
) -> Value {
    match asked {
        [] => all.map(|it| (it.spec.version.clone(), json!(it.spec.config))).collect(),
        _ => asked.iter().map(|it| (it.clone(), choose(it).map_or(json!({}), |it| json!(it.spec.config)))).collect(),
    }
}

async fn get(hub: &Hub, fleet: &Fleet, what: Get) -> Result<()> {
    let layers = &fleet.layers;
    let all = |layer| layers.of(layer).iter().map(|it| &**it);
    let value = match what {
        Get::Base(asked) => by_version(&asked.versions, all(Layer::Base), |version| layers.base(version).0),
        Get::Fw(asked) => by_version(&asked.versions, all(Layer::Firmware), |version| layers.firmware(version)),
        Get::Hw { hardware, versions, .. } => {
            let boards =
                if hardware.is_empty() { layers.boards().map(|(board, _)| board.into()).collect() } else { hardware };
            let of_board = |board: String| {
                let kind = layers.boards().find(|(listed, _)| *listed == board).map(|(_, kind)| kind);
                let own = all(Layer::Hardware).filter(|it| Some(&*it.spec.hardware_type) == kind);
                let value = by_version(&versions.versions, own, |version| layers.hardware(&board, version).0);
                (board, value)
            };
            boards.into_iter().map(of_board).collect()
        }
        Get::Network { .. } => json!(layers.values(Layer::Network)),
        Get::Controller => json!(service(fleet, Layer::Controller).spec.config),
        Get::Aggregator => json!(service(fleet, Layer::Aggregator).spec.config),
        Get::Node { nodes, macs, what } => {
            let named = nodes.iter().map(|name| Ok((name.trim(), nodes::called(&fleet.nodes, name)?)));
            let addressed = macs.iter().map(|mac| by_address(fleet, mac).map(|it| (nodes::original_name(it), it)));
            let asked: Vec<_> = named.chain(addressed).collect::<Result<_>>()?;
            let layer = match what {
                OfNode::Overrides => Layer::Node,
                OfNode::Automated => Layer::Automatic,
                OfNode::Full { version, hardware, firmware, output, .. } => {
                    let [(_, node)] = asked[..] else { bail!("`full` is for one node; name it with -n or -m") };
                    let facts = NodeFacts { version, firmware, board: hardware, labels: Vec::new() };
                    return deliver(&pretty(&full(hub, fleet, node.name(), &facts).await?.into()), output.as_deref());
                }
            };
            let own =
                |node: &ManagedNode| layers.at((layer, node.name(), "")).map_or(json!(""), |it| json!(it.spec.config));
            match asked.is_empty() {
                true => all(layer).map(|it| (fleet.original_name(it), json!(it.spec.config))).collect(),
                false => asked.into_iter().map(|(name, node)| (name, own(node))).collect(),
            }
        }
    };
    deliver(&pretty(&value), None)
}

async fn full(hub: &Hub, fleet: &Fleet, name: &str, facts: &NodeFacts) -> Result<Tree> {
    let (subject, has_reported) = fleet.subject(Some(hub), name, facts).await?;
    let is_known = has_reported || facts.version.is_some() && facts.board.is_some();
    ensure!(is_known, "{name} has not reported, so give its version with -v and its board with -h");
    Ok(fleet.layers.stack(&subject).render())
}

async fn set(hub: &Hub, layer: Layer, file: &Path) -> Result<()> {
    let mut parts = terragraph::Parts::default();
    parts.read_file(layer, file)?;
    let mut read = parts.named(&hub.all().await?, "")?;
    // This is an edit, so it may not add a deprecated key.
    read.objects.iter_mut().flat_map(|it| &mut it.metadata.annotations).for_each(|all| _ = all.remove(IMPORTED));
    config::store(hub, &read, &Writing::default()).await
}

fn path(text: &str) -> key::Path {
    text.split(['.', ' ']).map(String::from).collect()
}

/// No message quotes a value.
fn values(keys: &Keys) -> Result<Vec<(key::Path, Value)>> {
    type Read = fn(&str) -> Option<Value>;
    let kinds: [(&[String], &str, Read); 4] = [
        (&keys.integers, "-i takes a whole number", |text| text.parse::<i64>().ok().map(Value::from)),
        (&keys.floats, "-f takes a number", |text| {
            text.parse::<f64>().ok().filter(|it| it.is_finite()).map(Value::from)
        }),
        (&keys.strings, "", |text| Some(text.into())),
        (&keys.booleans, "-b takes true or false", |text| match &*text.to_lowercase() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Some(true.into()),
            "false" | "f" | "no" | "n" | "off" | "0" => Some(false.into()),
            _ => None,
        }),
    ];
    let pairs = kinds.into_iter().flat_map(|(words, advice, read)| {
        let pairs = words.as_chunks::<2>().0.iter();
        pairs.map(move |[key, text]| Ok((path(key), read(text).with_context(|| format!("{key}: {advice}"))?)))
    });
    pairs.collect()
}

async fn modify(hub: &Hub, what: Modify) -> Result<()> {
    let (Modify::Network(keys) | Modify::Node { keys, .. } | Modify::Controller(keys) | Modify::Aggregator(keys)) =
        &what;
    let (unset, set) = (Vec::from_iter(keys.deletions.iter().map(|key| path(key))), values(keys)?);
    let make = |fleet: &Fleet, is_first_try| {
        let mut object = match &what {
            Modify::Network(_) => fleet.layer(Layer::Network, ""),
            Modify::Node { mac: Some(mac), .. } => fleet.layer(Layer::Node, by_address(fleet, mac)?.name()),
            Modify::Node { node, .. } => fleet.node_layer(node.as_deref().unwrap_or_default())?,
            Modify::Controller(_) => service(fleet, Layer::Controller),
            Modify::Aggregator(_) => service(fleet, Layer::Aggregator),
        };
        change(&mut object, &unset, set.clone(), is_first_try).map(|()| object.into())
    };
    print::edit(Editor::new(hub, &make), &Writing::default()).await?;
    if matches!(what, Modify::Controller(_) | Modify::Aggregator(_)) {
        note!(
            "The hub only keeps this config, for `waveguide config export`. It acts on nothing but the flag for zones."
        );
    }
    Ok(())
}
