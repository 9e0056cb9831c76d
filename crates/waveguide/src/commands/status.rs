//! `status`: the fleet on one screen.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Condition, Object, clip};
use waveguide_client::Hub;
use waveguide_client::progress::Summary;
use waveguide_client::view::{census, newer, policy_state, worst};
use waveguide_planner::cgu::{self, first_contact};
use waveguide_planner::inquiry::{Census, Group};

use super::sync;
use crate::cli::Output;
use crate::output::{self, some};

/// The targets are not made into a `Value`, which would take most of the time.
#[derive(Serialize)]
struct Document<'a> {
    clusters: Vec<ClusterRow<'a>>,
    nodes: Vec<NodeRow<'a>>,
    policies: Vec<Value>,
    rollouts: Value,
    sources: Vec<Value>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ClusterRow<'a> {
    availability: &'a str,
    compliance: &'a str,
    name: &'a str,
}

#[derive(Serialize)]
struct NodeRow<'a> {
    availability: &'a str,
    name: &'a str,
    upgrade: &'a str,
    version: &'a str,
}

pub async fn run(hub: &Hub, namespace: Option<String>, format: Output) -> Result<()> {
    let (placements, sources) = tokio::try_join!(newer::<Placement>(hub), newer(hub))?;
    let (view, mut census) = census(hub, first_contact::Origins { sources: &sources, placements: &placements }).await?;
    let is_shown = |of: &str| namespace.as_ref().is_none_or(|only| only == of);
    let policies = Vec::from_iter(view.policies.values().filter(|policy| is_shown(policy.ns())));
    let upgrades = view.upgrades.values().map(|upgrade| Summary::of(upgrade));
    let rollouts = upgrades.chain(view.estate.rollouts.values().map(|rollout| Summary::of_rollout(rollout)));
    let rollouts = Vec::from_iter(rollouts.filter(|summary| is_shown(&summary.namespace)));

    // A rollout's own Placements are empty most of the time.
    let is_users = |it: &Placement| ocm::owner_in(it.label_map()).is_none();
    let unsatisfied = placements
        .values()
        .filter(|placement| is_shown(placement.ns()) && is_users(placement))
        .filter_map(|placement| {
            let condition =
                Condition::find(&placement.status.conditions, CONDITION_SATISFIED).filter(|it| !it.is_true())?;
            Some(format!("Placement {}: {}", placement.key(), condition.message))
        });
    let unbound =
        policies.iter().filter(|it| it.status.observed_generation.is_some() && it.status.placement.is_empty());
    let mut warnings = Vec::from_iter(
        unsatisfied.chain(unbound.map(|policy| format!("Policy {}: No PlacementBinding places it", policy.key()))),
    );
    warnings.append(&mut census.findings);
    for rollout in view.estate.rollouts.values().filter(|it| is_shown(it.ns())) {
        warnings.extend(
            rollout.infeasibility().map(|condition| format!("Rollout {}: {}", rollout.key(), condition.message)),
        );
    }
    for upgrade in view.upgrades.values().filter(|it| is_shown(it.ns())) {
        let impossible = upgrade.annotation(cgu::IMPOSSIBLE);
        warnings.extend(
            impossible.map(|text| format!("ClusterGroupUpgrade {}: No limit will ever admit {text}", upgrade.key())),
        );
    }

    warnings.append(&mut census.warnings);
    let Census { clusters, nodes, policies: counts, .. } = &census;

    let counts_of = |policy: &Policy| counts.get(&policy.key().to_string()).cloned().unwrap_or_default();
    if format.is_json() {
        let policies = Vec::from_iter(policies.iter().map(|policy| {
            let Counts { compliant, non_compliant, pending, unknown } = counts_of(policy);
            json!({
                "namespace": policy.ns(), "name": policy.name(), "action": policy.spec.remediation_action,
                "disabled": policy.spec.disabled, "compliant": worst(&counts_of(policy)),
                "counts": {"compliant": compliant, "nonCompliant": non_compliant, "pending": pending, "unknown": unknown},
            })
        }));
        output::json(&Document {
            clusters: rows(clusters, |name, [availability, compliance]| ClusterRow { availability, compliance, name }),
            nodes: rows(nodes, |name, [availability, version, upgrade]| NodeRow {
                availability,
                name,
                upgrade,
                version,
            }),
            policies,
            rollouts: json!(rollouts),
            sources: sources.values().map(|it| sync::summary(it)).collect(),
            warnings,
        });
        return Ok(());
    }
    if clusters.is_empty() && hub.info.is_ocm() {
        say!("This OCM hub has no ManagedCluster.");
    } else if clusters.is_empty() && nodes.is_empty() {
        say!("No cluster has joined. `waveguide token create` makes a token for an agent.");
    }
    output::table(
        &["clusters", "state", "names"],
        clusters.iter().map(|Group { state, names }| vec![names.len().to_string(), state.join(", "), some(names)]),
    );
    (!clusters.is_empty() && !nodes.is_empty()).then(|| say!(""));
    let row =
        |Group { state, names }: &Group<[String; 3]>| [&[names.len().to_string()], &state[..], &[some(names)]].concat();
    output::table(&["nodes", "state", "version", "upgrade", "names"], nodes.iter().map(row));
    (!policies.is_empty()).then(|| say!(""));
    output::table(
        &["policy", "action", "state", "compliant", "drifted", "pending", "unknown"],
        policies.iter().map(|policy| policy_row(policy, &counts_of(policy))),
    );
    (!sources.is_empty()).then(|| say!(""));
    let row = |it: &Arc<GitSource>| {
        let synced = it.synced().cloned().unwrap_or_default();
        vec![it.name().into(), clip(&it.status.commit, 12).into(), synced.reason, synced.message]
    };
    output::table(&["source", "commit", "state", "details"], sources.values().map(row));
    // There is one for each site, for good.
    let (met, rollouts): (Vec<_>, Vec<_>) =
        rollouts.into_iter().partition(|it| it.namespace == ZTP_NAMESPACE && it.phase == Phase::Complete.to_string());
    (!rollouts.is_empty()).then(|| say!(""));
    let row = |it: &Summary| vec![format!("{}/{}", it.namespace, it.name), it.phase.clone(), it.counts(), it.details()];
    output::table(&["rollout", "phase", "targets", "details"], rollouts.iter().map(row));
    (!met.is_empty()).then(|| say!("\nFirst contacts that are complete: {}.", met.len()));
    (!warnings.is_empty()).then(|| say!(""));
    warnings.iter().for_each(|warning| say!("warning: {warning}"));
    Ok(())
}

/// A row for each target, in the order of their names.
fn rows<'a, S, R>(groups: &'a [Group<S>], row: impl Fn(&'a str, &'a S) -> R) -> Vec<R> {
    let mut all = Vec::from_iter(groups.iter().flat_map(|it| it.names.iter().map(|name| (name, &it.state))));
    all.sort_by_key(|(name, _)| *name);
    all.into_iter().map(|(name, state)| row(name, state)).collect()
}

fn policy_row(policy: &Policy, counts: &Counts) -> Vec<String> {
    let action = policy.spec.remediation_action.map_or("per template".into(), |action| action.to_string());
    let numbers =
        [counts.compliant, counts.non_compliant, counts.pending, counts.unknown].map(|count| count.to_string());
    [policy.key().to_string(), action, policy_state(policy, counts)].into_iter().chain(numbers).collect()
}
