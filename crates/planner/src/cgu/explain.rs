//! Where each cluster stands in an upgrade, for people.

use std::collections::BTreeMap;

use waveguide_api::resources::*;
use waveguide_api::{Condition, Time};

use super::clock_of;
use super::run::{plan_of, run_of};
use crate::{Reason, Wait, World};

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Complete,
    /// With the policy that it was at.
    TimedOut(String),
    /// The upgrade ended before the cluster's turn.
    NotReached,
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
    all.extend(status.clusters.iter().map(|outcome| match outcome.state {
        Some(OutcomeState::Complete) => (outcome.name.clone(), Standing::Complete),
        _ => (outcome.name.clone(), Standing::TimedOut(outcome.current_policy.clone().unwrap_or_default().name)),
    }));
    all
}

/// The clusters of earlier batches that keep an upgrade from succeeding once its last batch is done.
pub fn lapsed(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> Vec<String> {
    let (plan, run) = (plan_of(cgu, &cgu.status, world), run_of(&cgu.status, clock_of(cgu), now));
    let is_rechecking =
        cgu.status.phase() == Phase::InProgress && run.batch >= plan.batches.len() && run.is_batch_done();
    plan.lapsed(world, if is_rechecking { run.batch } else { 0 }).cloned().collect()
}
