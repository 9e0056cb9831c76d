//! Finding a node, and marking it.

use anyhow::{Result, bail};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Object, Time, names};
use waveguide_hub::rest;
pub use waveguide_planner::inquiry::upgrade;
use waveguide_planner::some;

use crate::Hub;

/// As its imported file has it.
pub fn original_name(node: &ManagedNode) -> &str {
    node.annotation(ORIGINAL_NAME).unwrap_or(node.name())
}

/// By its own name, or else by its imported one.
pub fn called<'a>(nodes: &'a [ManagedNode], name: &str) -> Result<&'a ManagedNode> {
    let imported = Vec::from_iter(nodes.iter().filter(|it| original_name(it) == name.trim()));
    match (nodes.iter().find(|it| it.name() == name.trim()), &imported[..]) {
        (Some(node), _) | (None, &[node]) => Ok(node),
        (None, []) => {
            let guess =
                names::closest(name, nodes.iter().map(original_name)).map(|it| format!(" (did you mean {it}?)"));
            bail!("there is no node {name:?}{}; `waveguide get nodes` lists them", guess.unwrap_or_default())
        }
        (None, _) => {
            bail!("several networks have a node {name:?}; write one of {}", some(imported.iter().map(|it| it.name())))
        }
    }
}

pub async fn patch(hub: &Hub, node: &ManagedNode, mut patch: Value) -> Result<()> {
    patch["metadata"]["uid"] = json!(node.id());
    rest::call::<Value>(&hub.client, Method::PATCH, &rest::path::<ManagedNode>(&node.key()), &patch).await?;
    Ok(())
}

pub async fn annotate(hub: &Hub, node: &ManagedNode, key: &str, value: &str) -> Result<()> {
    patch(hub, node, json!({"metadata": {"annotations": {key: value}}})).await
}

pub async fn reset(hub: &Hub, node: &ManagedNode) -> Result<String> {
    let earlier = node.annotation(RESET).and_then(Time::parse).unwrap_or_default();
    annotate(hub, node, RESET, &Time::now().max(earlier.plus(1)).to_string()).await?;
    Ok("is told to forget its upgrade status".into())
}
