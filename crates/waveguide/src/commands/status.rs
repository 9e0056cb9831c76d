//! `status`: the fleet on one screen.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Object, Time, clip};
use waveguide_client::Hub;
use waveguide_client::progress::Summary;
use waveguide_client::view::{View, newer, policy_state, worst};
use waveguide_planner::cgu::{self, first_contact};
use waveguide_planner::{Survey, soundness};

use super::sync;
use crate::cli::Output;
use crate::output::{self, some};

pub async fn run(hub: &Hub, namespace: Option<String>, format: Output) -> Result<()> {
    let (view, placements, sources) = tokio::try_join!(View::whole(hub), newer::<Placement>(hub), newer(hub))?;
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
    let findings = soundness::findings(&view.scene(), &Survey::of(&view.scene()), Time::now());
    warnings.extend(findings.iter().map(ToString::to_string));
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

    let mut left = BTreeMap::<_, Vec<_>>::new();
    for cluster in view.reports.keys().map(|key| &key.name) {
        let (paused, others) = waveguide_client::updates::leftovers(&view, cluster);
        let paused = paused.map(|pools| ("An update has left pools paused on", pools));
        let all = paused.into_iter().chain(others.into_iter().map(|text| ("On", text)));
        all.for_each(|said| left.entry(said).or_default().push(cluster));
    }
    warnings.extend(left.iter().map(|((start, text), names)| format!("{start} {}: {text}", some(names))));
    warnings.extend(first_contacts(&view, first_contact::Origins { sources: &sources, placements: &placements }));

    // Counted from the reports: a Policy's own status lags a little, and leaves out clusters that are offline.
    let mut counts = BTreeMap::<String, Counts>::new();
    let (mut clusters, mut groups) = (Vec::new(), BTreeMap::<String, Vec<&str>>::new());
    for name in view.clusters.keys().map(|key| key.name.as_str()) {
        let (judgements, (availability, _)) = (view.judgements(name), view.availability(name));
        for judged in &judgements {
            counts.entry(judged.policy.clone()).or_default().add(judged.compliant);
        }
        let compliance = View::compliance(&judgements);
        groups.entry(format!("{availability}, {compliance}")).or_default().push(name);
        clusters.push(json!({"name": name, "availability": availability, "compliance": compliance}));
    }

    let (mut nodes, mut node_groups) = (Vec::new(), BTreeMap::<_, Vec<&str>>::new());
    for name in view.estate.nodes.keys().map(|key| key.name.as_str()) {
        let (availability, node) = (view.availability(name).0, view.world().node(name));
        let (version, upgrade) =
            node.map(|it| (it.running.version.clone(), waveguide_client::nodes::upgrade(it))).unwrap_or_default();
        nodes.push(json!({"name": name, "availability": availability, "version": version, "upgrade": upgrade}));
        node_groups.entry([availability.into(), version, upgrade]).or_default().push(name);
    }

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
        output::json(
            &json!({"clusters": clusters, "nodes": nodes, "policies": policies, "rollouts": rollouts, "warnings": warnings, "sources": Vec::from_iter(sources.values().map(|it| sync::summary(it)))}),
        );
        return Ok(());
    }
    if clusters.is_empty() && nodes.is_empty() && !hub.info.is_ocm() {
        say!("No cluster has joined. `waveguide token create` makes a token for an agent.");
    }
    output::table(
        &["clusters", "state", "names"],
        groups.iter().map(|(state, names)| vec![names.len().to_string(), state.clone(), some(names)]),
    );
    (!clusters.is_empty() && !nodes.is_empty()).then(|| say!(""));
    let row =
        |(state, names): (&[String; 3], &Vec<&str>)| [&[names.len().to_string()], &state[..], &[some(names)]].concat();
    output::table(&["nodes", "state", "version", "upgrade", "names"], node_groups.iter().map(row));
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

/// The sites whose first contact waits, or leaves a policy out.
fn first_contacts(view: &View, origins: first_contact::Origins) -> impl Iterator<Item = String> {
    let (mut groups, running) = (BTreeMap::<String, Vec<&str>>::new(), first_contact::running(&view.world()));
    for cluster in view.clusters.values() {
        let waits = view
            .first_contact(cluster, origins, running)
            .map(|wait| format!("waits: {}: {}", wait.reason, wait.message));
        let upgrade =
            view.upgrades.get(&first_contact::key(cluster.name())).filter(|it| !it.status.phase().has_ended());
        let left_out = upgrade
            .and_then(|it| it.annotation(LEFT_OUT))
            .map(|names| format!("leaves out, for lack of a wave, {names}"));
        waits.or(left_out).into_iter().for_each(|text| groups.entry(text).or_default().push(cluster.name()));
    }
    Vec::from_iter(groups.iter().map(|(text, names)| format!("The first contact of {} {text}", some(names))))
        .into_iter()
}

fn policy_row(policy: &Policy, counts: &Counts) -> Vec<String> {
    let action = policy.spec.remediation_action.map_or("per template".into(), |action| action.to_string());
    let numbers =
        [counts.compliant, counts.non_compliant, counts.pending, counts.unknown].map(|count| count.to_string());
    [policy.key().to_string(), action, policy_state(policy, counts)].into_iter().chain(numbers).collect()
}
