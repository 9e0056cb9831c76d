//! Where each cluster stands in an upgrade, for people.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Condition, Time};

use super::run::{plan_of, run_of};
use super::{clock_of, errands};
use crate::limits::Limits;
use crate::ocm::Job;
use crate::{Cause, Reason, Wait, World, gate};

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Complete,
    /// With the policy or template that it was at.
    TimedOut(String),
    /// The upgrade ended before the cluster's turn.
    NotReached,
    /// Its pre-caching or its backup failed.
    Dropped(String),
    /// It did not finish a template, and has said why.
    Failed(String),
    Waiting(Wait),
}

/// Every cluster that the upgrade names, has planned or has an outcome for.
pub fn standing(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> BTreeMap<String, Standing> {
    let (status, phase) = (&cgu.status, cgu.status.phase());
    let (plan, run) = (plan_of(cgu, status, world), run_of(status, clock_of(cgu), now));
    let before_start = match (status.objection(), Condition::find(&status.conditions, "Progressing")) {
        (Some(objection), _) => Reason::Invalid.because(objection.message.trim()),
        _ if !cgu.spec.is_enabled() => Reason::NotEnabled.because("spec.enable is false"),
        (_, Some(held)) if held.reason.ends_with("BlockingCR") => Reason::Blocked.because(&held.message),
        _ => Reason::Starting.because("the hub has not planned the rollout yet"),
    };
    let mut all = BTreeMap::new();
    if phase == Phase::Preparing && (status.objection().is_some() || status.conditions.is_empty()) {
        all.extend(cgu.spec.clusters.iter().map(|name| (name.clone(), Standing::Waiting(before_start.clone()))));
    }
    for (number, batch) in (1..).zip(&status.remediation_plan) {
        let later =
            || Reason::LaterBatch.because(format!("it is in batch {number}, and batch {} is running", run.batch));
        for name in batch {
            let standing = match phase {
                Phase::Preparing => Standing::Waiting(before_start.clone()),
                Phase::InProgress => Standing::Waiting(run.wait(&plan, world, name, now).unwrap_or_else(later)),
                Phase::Complete | Phase::Failed => Standing::NotReached,
            };
            all.insert(name.clone(), standing);
        }
    }
    let failures = errands::failures(cgu);
    for (job, reason) in [(Job::Precache, Reason::Preparing), (Job::Backup, Reason::BackingUp)] {
        for (name, state) in job.states(status).into_iter().flatten() {
            let progress =
                world.observed(name).and_then(|it| it.errand(&job.id(cgu))).map(|it| format!(": {}", it.message));
            let said = format!("{} is {state}{}", job.title(), progress.unwrap_or_default());
            if errands::is_final(state) && state != errands::SUCCEEDED {
                all.insert(name.clone(), Standing::Dropped(failures.get(name).cloned().unwrap_or(said)));
            } else if phase == Phase::Preparing && status.objection().is_none() && all.contains_key(name) {
                let is_open = Condition::find(&status.conditions, &format!("{}Suceeded", job.title()))
                    .is_some_and(|it| !it.is_true());
                all.extend(is_open.then(|| (name.clone(), Standing::Waiting(reason.because(said)))));
            }
        }
    }
    all.extend(status.clusters.iter().map(|outcome| match outcome.state {
        Some(OutcomeState::Complete) => (outcome.name.clone(), Standing::Complete),
        _ if let Some(work) = &outcome.current_manifest_work
            && let Some(why) = work.status.as_ref().and_then(waveguide_policy::works::complaints) =>
        {
            (
                outcome.name.clone(),
                Standing::Failed(format!("it did not finish {}: {}", work.name, why.replace('\n', "; "))),
            )
        }
        _ => {
            let work = outcome.current_manifest_work.as_ref().map(|work| work.name.clone());
            (
                outcome.name.clone(),
                Standing::TimedOut(work.unwrap_or(outcome.current_policy.clone().unwrap_or_default().name)),
            )
        }
    }));
    all
}

/// Adds the limits to a wait that [`standing`] gave: one may hold a cluster whose turn has come, or never admit it.
pub fn cause(cgu: &ClusterGroupUpgrade, cluster: &str, wait: Wait, world: &World, limits: &mut Limits) -> Cause {
    let Some(ask) = limits.terrain.id(cluster).map(|id| gate::ask(Some(cgu), id, cluster)) else { return wait.into() };
    let block = match wait.reason {
        Reason::Starting => limits.impossible(ask).or_else(|| limits.check_claim(ask).err()),
        Reason::NotEnabled | Reason::Blocked | Reason::LaterBatch => limits.impossible(ask),
        _ => None,
    };
    block.map_or(wait.into(), |block| limits.explain(block, ask, world.ledger))
}

/// The planned clusters that no budget or window will ever admit.
pub fn impossible(cgu: &ClusterGroupUpgrade, world: &World, limits: &mut Limits) -> BTreeMap<String, Cause> {
    let done = BTreeSet::from_iter(cgu.status.clusters.iter().map(|outcome| &outcome.name));
    let planned = cgu.status.remediation_plan.iter().flatten().filter(|name| !done.contains(name));
    let cause = |name: &String| {
        let ask = gate::ask(Some(cgu), limits.terrain.id(name)?, name);
        let block = limits.impossible(ask)?;
        Some((name.clone(), limits.explain(block, ask, world.ledger)))
    };
    planned.filter(|_| !cgu.status.phase().has_ended()).filter_map(cause).collect()
}

/// The clusters of earlier batches that keep an upgrade from succeeding once its last batch is done.
pub fn lapsed(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> Vec<String> {
    let (plan, run) = (plan_of(cgu, &cgu.status, world), run_of(&cgu.status, clock_of(cgu), now));
    let is_rechecking =
        cgu.status.phase() == Phase::InProgress && run.batch >= plan.batches.len() && run.is_batch_done();
    plan.lapsed(world, if is_rechecking { run.batch } else { 0 }).cloned().collect()
}
