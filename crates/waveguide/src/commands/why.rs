//! `why`: one cluster's state, and what it is waiting for.

use anyhow::{Context, Result};
use serde_json::json;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::{Key, Time};
use waveguide_planner::cgu::{self, Standing};

use crate::cli::Output;
use crate::connect::{Hub, missing};
use crate::output::{self, indented, verdict};
use crate::progress::Member;
use crate::view::View;

pub async fn run(hub: &Hub, name: String, format: Output) -> Result<()> {
    let (view, key) = (View::load(hub, Some(std::slice::from_ref(&name))).await?, Key::global(&name));
    view.clusters.get(&key).with_context(|| missing(Kind::of::<ManagedCluster>(), &key))?;
    let (world, judgements, (availability, connection)) =
        (view.world(), view.judgements(&name), view.availability(&name));
    let standings =
        view.upgrades.iter().filter_map(|(key, it)| Some((key, cgu::standing(it, &world, Time::now()).remove(&name)?)));
    let standings = Vec::from_iter(standings);
    let is_planned = standings.iter().any(|(_, standing)| matches!(standing, Standing::Waiting(_)));
    let rollouts = Vec::from_iter(standings.into_iter().map(|(key, standing)| (key, Member::from(standing))));
    let observed = world.observed(&name).cloned().unwrap_or_default();
    let grant = view.ledger.of(&name).map(|(grant, holder)| (grant, holder.rollout.key()));
    let terminating = Vec::from_iter(observed.policies.iter().filter(|report| report.terminating));

    if format.is_json() {
        let entry = |(key, member): &(&Key, Member)| json!({"namespace": key.namespace, "name": key.name, "state": member.state, "message": member.message});
        output::json(&json!({
            "name": name, "availability": availability, "message": connection, "readOnly": observed.read_only,
            "policies": judgements, "terminating": terminating, "rollouts": Vec::from_iter(rollouts.iter().map(entry)),
            "grant": grant.map(|(grant, rollout)| json!({"rollout": rollout.to_string(), "state": grant.state, "deadline": grant.deadline})),
        }));
        return Ok(());
    }
    say!("{name}: {availability}: {connection}");
    if observed.read_only {
        say!("Its agent runs with --read-only, and changes nothing.");
    }
    say!("\nPolicies:{}", if judgements.is_empty() { " none is placed on it" } else { "" });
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
    rollouts.iter().for_each(|(key, member)| say!("  {key}: {}: {}", member.state, member.message));
    match grant.map(|(grant, rollout)| (grant.state, rollout)) {
        Some((GrantState::Revoked, rollout)) => {
            say!("\nIt stays locked until its agent confirms that it has stopped enforcing {rollout}.")
        }
        Some((GrantState::Standing, rollout)) => say!("\n{rollout} is done with it, and still enforces its policies."),
        _ => {}
    }
    let is_left = |judged: &crate::view::Judgement| {
        judged.action == Some(Action::Inform)
            && judged
                .templates
                .iter()
                .flat_map(crate::changes::drifted)
                .any(|object| object.properties.change.is_some())
    };
    if !is_planned && judgements.iter().any(is_left) {
        say!("\nAn inform policy only reports. To fix the drift, list the policy in a new ClusterGroupUpgrade.");
    }
    Ok(())
}
