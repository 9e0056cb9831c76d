//! `why`: one target's state, and what it is waiting for.

use anyhow::{Result, ensure};
use serde_json::json;
use waveguide_api::Key;
use waveguide_api::resources::*;
use waveguide_client::Hub;
use waveguide_client::view::{newer, prospect};
use waveguide_planner::cgu::first_contact;
use waveguide_planner::inquiry::Prospect;

use crate::cli::Output;
use crate::output::{self, indented, verdict};

pub async fn run(hub: &Hub, name: String, format: Output) -> Result<()> {
    let (view, Prospect { rollouts, mut is_planned, remarks, config }) = prospect(hub, &name).await?;
    let key = Key::global(&name);
    ensure!(
        view.clusters.contains_key(&key) || view.estate.nodes.contains_key(&key),
        "there is no ManagedCluster {name}, and no such ManagedNode; `waveguide status` sums up both"
    );
    let (world, judgements, (availability, connection)) =
        (view.world(), view.judgements(&name), view.availability(&name));
    let (sources, running) = (newer(hub).await?, first_contact::running(&world));
    let origins = first_contact::Origins { sources: &sources, placements: &newer(hub).await? };
    let contact = view.clusters.get(&key).and_then(|cluster| view.first_contact(cluster, origins, running));
    is_planned |= contact.is_some();
    let observed = world.observed(&name).cloned().unwrap_or_default();
    let grant = view.ledger.of(&name).map(|(grant, holder)| (grant, holder.rollout.key()));

    let terminating = Vec::from_iter(observed.policies.iter().filter(|report| report.terminating));

    if format.is_json() {
        output::json(&json!({
            "name": name, "availability": availability, "message": connection, "readOnly": observed.read_only,
            "node": observed.node, "platform": observed.cluster.platform, "config": config, "remarks": remarks, "firstContact": contact, "policies": judgements, "terminating": terminating, "rollouts": rollouts,
            "grant": grant.map(|(grant, rollout)| json!({"rollout": rollout.to_string(), "state": grant.state, "deadline": grant.deadline})),
        }));
        return Ok(());
    }
    say!("{name}: {availability}: {connection}");
    if observed.read_only {
        say!("Its agent runs with --read-only, and changes nothing.");
    }
    if let Some(Platform { version, running, .. }) =
        observed.cluster.platform.as_deref().filter(|it| !it.version.is_empty())
    {
        say!(
            "It runs {version}{}.",
            if running.is_empty() { String::new() } else { format!(", and is updating to {running}") }
        );
    }
    contact.iter().for_each(|wait| say!("Its first contact has not begun: {}: {}.", wait.reason, wait.message));
    remarks.iter().for_each(|remark| say!("{remark}"));
    if let Some(node) = &observed.node {
        say!("");
        crate::slots::print(node, false);
        config
            .iter()
            .for_each(|it| say!("{}", format!("Config:   {}: {}", it.state, it.message).trim_end_matches([':', ' '])));
    } else if view.clusters.contains_key(&key) {
        say!("\nPolicies:{}", if judgements.is_empty() { " none is placed on it" } else { "" });
    }
    for judged in &judgements {
        let action = judged.action.map(|action| format!(" ({action})")).unwrap_or_default();
        say!("  {}{action}: {}", judged.policy, verdict(judged.compliant));
        judged
            .failing()
            .for_each(|template| indented(&format!("{}: {}", template.template_meta.name, template.message()), 4));
    }
    for report in terminating {
        say!("  {}: no longer placed here", Key::from_dotted(&report.name).unwrap_or_default());
        report.details.iter().for_each(|template| indented(template.message(), 4));
    }
    say!("\nRollouts:{}", if rollouts.is_empty() { " none includes it" } else { "" });
    rollouts.iter().for_each(|it| say!("  {}: {}: {}", it.key(), it.member.state, it.member.message));
    match grant.map(|(grant, rollout)| (grant.state, rollout)) {
        Some((GrantState::Revoked, rollout)) => {
            say!("\nIt stays locked until its agent confirms that it has stopped enforcing {rollout}.")
        }
        Some((GrantState::Standing, rollout)) => say!("\n{rollout} is done with it, and still enforces its policies."),
        _ => {}
    }
    let is_left = |judged: &waveguide_client::view::Judgement| {
        judged.action == Some(Action::Inform)
            && judged
                .templates
                .iter()
                .flat_map(waveguide_client::changes::drifted)
                .any(|object| object.properties.change.is_some())
    };
    if !is_planned && judgements.iter().any(is_left) {
        say!(
            "\nAn inform policy only reports. To fix the drift, list the policy in a new Rollout or ClusterGroupUpgrade."
        );
    }
    Ok(())
}
