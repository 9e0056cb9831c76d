//! `node`: approving nodes, and telling them to try again. Each is a change of the ManagedNode.

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time, names};
use waveguide_client::Hub;
use waveguide_client::nodes::{annotate, called, patch, reset};
use waveguide_hub::rest;

use crate::cli::{self, SomeNodes};
use crate::output;

async fn report(hub: &Hub, node: &ManagedNode) -> Result<Option<TargetReport>> {
    Ok(rest::get::<TargetReport>(&hub.client, &node.key()).await?.filter(|it| it.is_owned_by(node)))
}

/// `None` if it has rejected nothing.
async fn retry(hub: &Hub, node: &ManagedNode) -> Result<Option<String>> {
    let NodeReport { rejected, config, .. } =
        *report(hub, node).await?.and_then(|it| it.observed.node).unwrap_or_default();
    let (outcomes, forgiven) =
        (rest::get::<Assignment>(&hub.client, &node.key()).await?, node.annotation(FORGIVE).and_then(Time::parse));
    let outcomes = outcomes.into_iter().flat_map(|it| it.outcomes.into_iter().map(|(_, work)| work));
    let failed = outcomes.filter(|work| {
        matches!(work.state, WorkState::Failed | WorkState::Resting) && work.config.is_some() && work.since > forgiven
    });
    let config = failed
        .map(|work| work.since)
        .chain(config.into_iter().flat_map(|it| it.rejected).map(|it| Some(it.at)))
        .max()
        .flatten();
    let Some(latest) = rejected.iter().map(|it| it.at).max().max(config) else { return Ok(None) };
    annotate(hub, node, FORGIVE, &latest.max(forgiven.unwrap_or_default()).to_string()).await?;
    let all = rejected.iter().map(|it| it.version.as_str()).chain(config.map(|_| "the configs that it failed with"));
    Ok(Some(format!("may take {} again", output::some(&Vec::from_iter(all)))))
}

/// Lets another agent take the node's place, if one has joined.
async fn release(hub: &Hub, node: &ManagedNode, replace: bool) -> Result<bool> {
    let Some(key) = report(hub, node).await?.and_then(|it| it.identity.keys.last().cloned()) else { return Ok(false) };
    ensure!(replace, "an agent has joined as {} already; --replace lets another take its place", node.name());
    annotate(hub, node, REPLACE_KEY, &key).await.map(|()| true)
}

async fn approve(
    hub: &Hub,
    all: &[ManagedNode],
    node: &ManagedNode,
    as_name: Option<&str>,
    is_new: bool,
    replace: bool,
) -> Result<String> {
    let Some(name) = as_name.filter(|name| *name != node.name()) else {
        if node.is_approved() {
            let is_released = release(hub, node, replace).await?;
            return Ok(
                if is_released { "may be replaced by the next agent that asks" } else { "needs no approval" }.into()
            );
        }
        patch(hub, node, json!({"spec": {"approved": true}})).await?;
        return Ok("is approved, and joins at its next try".into());
    };
    ensure!(!node.is_approved(), "{} does not await approval, so it keeps its name", node.name());
    let address = node.mac_address().with_context(|| format!("{} has no MAC address", node.name()))?;
    match called(all, name) {
        Ok(_) if is_new => bail!("there is a node {name} already; leave out --new"),
        Err(error) if !is_new => bail!("--as: {error}, and --new creates one"),
        Ok(other) => {
            ensure!(other.is_approved(), "{name} awaits approval itself");
            release(hub, other, replace).await?;
            annotate(hub, other, MAC_ADDRESS, &address).await?;
        }
        Err(_) => {
            names::dns_label(name).map_err(|why| anyhow!("--as: {why}"))?;
            let mut new = ManagedNode::at(&Key::global(name));
            new.metadata.annotations = Some(Labels::from([(MAC_ADDRESS.into(), address)]));
            rest::save(&hub.client, &new).await?;
        }
    }
    let path = rest::path::<ManagedNode>(&node.key());
    rest::unless(404, rest::call::<Value>(&hub.client, Method::DELETE, &path, &json!({})).await)?;
    Ok(format!("is approved, and joins as {name} at its next try"))
}

pub async fn run(hub: &Hub, command: cli::Node) -> Result<()> {
    let (cli::Node::Approve { nodes, .. } | cli::Node::Retry(nodes) | cli::Node::Reset(nodes)) = &command;
    let (SomeNodes { names, all: is_all, output: format }, all) = (nodes, hub.all::<ManagedNode>().await?);
    let is_approval = matches!(command, cli::Node::Approve { .. });
    let chosen: Vec<_> = match is_all {
        true => all.iter().filter(|it| it.is_approved() != is_approval).collect(),
        false => names.iter().map(|name| called(&all, name)).collect::<Result<_>>()?,
    };
    let mut items = Vec::new();
    for node in &chosen {
        let message = match &command {
            cli::Node::Approve { as_name, new, replace, .. } => {
                ensure!(as_name.is_none() || chosen.len() == 1, "--as takes one node at a time");
                approve(hub, &all, node, as_name.as_deref(), *new, *replace).await?
            }
            cli::Node::Retry(_) => match retry(hub, node).await? {
                None if *is_all => continue,
                message => message.unwrap_or("has rejected no image and no config".into()),
            },
            cli::Node::Reset(_) => reset(hub, node).await?,
        };
        (!format.is_json()).then(|| say!("{} {message}", node.name()));
        items.push(json!({"name": node.name(), "message": message}));
    }
    if format.is_json() {
        output::json(&json!({"items": items}));
    } else if items.is_empty() {
        say!("This applies to no node.");
    }
    Ok(())
}
