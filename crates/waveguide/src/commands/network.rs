//! `network`: nodes' prefixes, zones, BGP sessions and CPE interfaces.

use anyhow::Result;
use serde_json::json;
use waveguide_api::Object;
use waveguide_client::layers::Fleet;
use waveguide_client::view::View;
use waveguide_client::{Hub, nodes};
use waveguide_nodeconfig::network::fleet::Reader;
use waveguide_planner::config;
use waveguide_planner::mesh::Plan;

use crate::cli::Output;
use crate::output;

/// Says whether no node has trouble.
pub async fn run(hub: &Hub, names: &[String], format: &Output) -> Result<bool> {
    let (view, fleet) = tokio::try_join!(View::whole(hub), Fleet::of_hub(hub))?;
    let named: Vec<_> = names.iter().map(|name| nodes::called(&fleet.nodes, name)).collect::<Result<_>>()?;
    let (scene, readings) = (view.scene(), Reader::new(&fleet.layers).all(&fleet.labels()));
    let plan = Plan::new(&fleet.layers, &readings, &scene, &hub.info.addresses);
    let (mut items, mut rows, mut details, mut is_well) = (Vec::new(), Vec::new(), Vec::new(), true);
    for name in if names.is_empty() { fleet.nodes.iter().collect() } else { named }.into_iter().map(Object::name) {
        let (availability, node) = (view.availability(name).0, scene.world.node(name));
        let (report, reading) = (node.and_then(|it| it.network.as_deref()), readings.get(name));
        let prefix = reading.and_then(|it| it.network.node_prefix).map(|it| it.to_string()).unwrap_or_default();
        let zone = plan.zones.get(name).cloned().unwrap_or_default();
        let (mut troubles, mut notes) = (Vec::new(), Vec::from_iter(plan.notes.get(name).cloned()));
        if let Some(report) = report {
            troubles
                .extend((availability != "Available").then(|| "its agent is not connected, so this may be old".into()));
            if let Some(it) = config::standing(name, &scene).filter(|it| it.state != "InStep") {
                let is_stuck = ["Rejected", "Invalid", "UnknownHardware"].contains(&it.state);
                if is_stuck { &mut troubles } else { &mut notes }
                    .push(format!("its config is {}: {}", it.state, it.message));
            }
            troubles.extend(report.troubles());
        }
        troubles.extend(plan.lacks.get(name).cloned());
        is_well &= troubles.is_empty();
        let is_coming = report.is_some_and(|it| it.node_prefix != prefix) && !prefix.is_empty();
        let shown = if is_coming { format!("{prefix} (not yet)") } else { prefix.clone() };
        let share = |part: usize, all: usize| if all == 0 { String::new() } else { format!("{part}/{all}") };
        let bgp = report.and_then(|it| it.pop.as_ref()).map(|it| share(it.established(), it.sessions.len()));
        let cpe = report.map(|it| share(it.interfaces.iter().filter(|it| it.is_up).count(), it.interfaces.len()));
        let quiet = if node.is_some() && report.is_none() { "its agent leaves its network alone" } else { "" };
        let said = troubles.first().or(notes.first()).map_or(quiet, String::as_str);
        let row =
            [name, availability, &shown, &zone.join(","), &bgp.unwrap_or_default(), &cpe.unwrap_or_default(), said];
        rows.push(row.map(String::from).to_vec());
        details.extend(report.filter(|_| !names.is_empty()).map(|it| (name, it)));
        items.push(json!({
            "name": name, "availability": availability, "prefix": prefix, "zone": zone, "troubles": troubles, "notes": notes,
            "network": report,
        }));
    }
    if format.is_json() {
        output::json(&json!({"items": items}));
        return Ok(is_well);
    } else if rows.is_empty() {
        say!("There is no node.");
    }
    output::table(&["node", "agent", "prefix", "zone", "bgp up", "cpe up", "details"], rows);
    for (name, report) in details {
        say!("\nNode:     {name}");
        crate::network::print(report);
    }
    Ok(is_well)
}
