//! `config status`: where each node's config stands.

use anyhow::Result;
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_client::Hub;
use waveguide_client::nodes;
use waveguide_client::view::View;
use waveguide_planner::config;

use crate::cli::Output;
use crate::output;

/// Says whether every node that keeps a config is in step.
pub async fn run(hub: &Hub, names: &[String], format: &Output) -> Result<bool> {
    let view = View::whole(hub).await?;
    let (scene, all) = (view.scene(), Vec::from_iter(view.estate.nodes.values().map(|it| ManagedNode::clone(it))));
    let named: Vec<_> = names.iter().map(|name| nodes::called(&all, name)).collect::<Result<_>>()?;
    let rollouts = view.estate.rollouts.values().filter(|it| it.config_step().is_some() && !it.phase().has_ended());
    let (mut items, mut rows, mut is_in_step) = (Vec::new(), Vec::new(), true);
    for name in if names.is_empty() { all.iter().collect() } else { named }.into_iter().map(Object::name) {
        let (found, availability) = (scene.config_of(name), view.availability(name).0);
        let standing = config::standing(name, &scene);
        is_in_step &= standing.as_ref().is_none_or(|it| it.state == "InStep");
        let (state, message) = match (standing, scene.world.node(name)) {
            (Some(it), _) => (it.state, it.message),
            (None, Some(node)) if node.config.is_none() => ("None", "its agent's settings name no config file".into()),
            (None, _) => ("Unknown", "it has not reported a config".into()),
        };
        let (managed, drift) = (found.map(|(it, _)| it.managed), found.and_then(|(wanted, it)| it.drift_from(wanted)));
        let word = managed.map_or("", |it| if it { "yes" } else { "no" });
        rows.push([name, availability, word, state, &message].map(String::from).to_vec());
        items.push(json!({
            "name": name, "availability": availability, "managed": managed, "state": state, "message": message,
            "hash": found.map(|(_, it)| &it.hash), "wantedHash": found.map(|(it, _)| &it.hash), "drift": drift,
        }));
    }
    if format.is_json() {
        output::json(&json!({"items": items, "rollouts": Vec::from_iter(rollouts.map(|it| it.key().to_string()))}));
        return Ok(is_in_step);
    } else if rows.is_empty() {
        say!("There is no node.");
    }
    output::table(&["node", "agent", "managed", "config", "details"], rows);
    for item in items.iter().filter(|it| !names.is_empty() && it["drift"].is_object()) {
        let drift: ConfigDrift = serde_json::from_value(item["drift"].clone())?;
        let actions = if drift.actions.is_empty() { "no action".into() } else { drift.actions.join(", ") };
        say!("\n{} differs in these keys, which take {actions}:", item["name"].as_str().unwrap_or_default());
        drift.keys.iter().for_each(|key| say!("  {key}"));
        (drift.count > drift.keys.len()).then(|| say!("  and {} more", drift.count - drift.keys.len()));
    }
    rollouts
        .for_each(|it| say!("\nRollout {}: {}: {}", it.key(), it.phase(), it.headline().map_or("", |it| &it.message)));
    Ok(is_in_step)
}
