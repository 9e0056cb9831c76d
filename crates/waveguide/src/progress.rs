//! A ClusterGroupUpgrade's progress, as the commands show it.

use std::collections::BTreeMap;

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Object, Time};
use waveguide_planner::cgu::{self, Standing};
use waveguide_planner::{Reason, World};

use crate::output::some;

/// What the upgrade's own object says.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub paused: bool,
    pub batch: usize,
    pub batches: usize,
    /// These three count the clusters in the plan.
    pub planned: usize,
    pub complete: usize,
    pub timed_out: usize,
    pub already_compliant: usize,
}

impl Summary {
    pub fn of(upgrade: &ClusterGroupUpgrade) -> Self {
        let (status, phase) = (&upgrade.status, upgrade.status.phase());
        let planned = std::collections::BTreeSet::from_iter(status.remediation_plan.iter().flatten());
        let (worked, skipped): (Vec<&Outcome>, Vec<_>) =
            status.clusters.iter().partition(|outcome| planned.contains(&outcome.name));
        let complete = worked.iter().filter(|outcome| outcome.state == Some(OutcomeState::Complete)).count();
        let headline = status.headline();
        Self {
            namespace: upgrade.ns().into(),
            name: upgrade.name().into(),
            phase,
            reason: headline.map(|condition| condition.reason.clone()).unwrap_or_default(),
            message: headline.map_or("The hub has not looked at it yet", |condition| condition.message.trim()).into(),
            paused: phase == Phase::InProgress && !upgrade.spec.is_enabled(),
            batch: status.status.as_ref().map_or(0, |progress| progress.current_batch),
            batches: status.remediation_plan.len(),
            planned: planned.len(),
            complete,
            timed_out: worked.len() - complete,
            already_compliant: skipped.len(),
        }
    }

    pub fn counts(&self) -> String {
        let late = if self.timed_out > 0 { format!(", {} timed out", self.timed_out) } else { String::new() };
        format!("{}/{} done{late}", self.complete, self.planned)
    }

    pub fn details(&self) -> String {
        match self.phase {
            Phase::InProgress if self.paused => format!("batch {} of {}, paused", self.batch, self.batches),
            Phase::InProgress => format!("batch {} of {}", self.batch, self.batches),
            _ => self.message.clone(),
        }
    }

    pub fn line(&self) -> String {
        const WIDTH: usize = 20;
        let cells = |count: usize| (count * WIDTH).checked_div(self.planned).unwrap_or(0);
        let full = if self.planned == 0 && self.phase == Phase::Complete { WIDTH } else { cells(self.complete) };
        let bar = "#".repeat(full) + &"x".repeat(cells(self.timed_out));
        format!("{:<10} [{bar:.<WIDTH$}] {}  {}", self.phase.to_string(), self.counts(), self.details())
    }
}

/// One cluster's part in an upgrade.
#[derive(Serialize)]
pub struct Member {
    /// Complete, TimedOut, NotReached, or the reason for which it waits.
    pub state: String,
    pub message: String,
}

impl From<Standing> for Member {
    fn from(standing: Standing) -> Self {
        let (state, message) = match standing {
            Standing::Complete => ("Complete".into(), "it met every listed policy that was placed on it".into()),
            Standing::TimedOut(policy) => ("TimedOut".into(), format!("it ran out of time at the policy {policy}")),
            Standing::NotReached => ("NotReached".into(), "the rollout ended before its turn".into()),
            Standing::Waiting(wait) => (wait.reason.to_string(), wait.message),
        };
        Self { state, message }
    }
}

/// The summary, and what takes the fleet's state to work out.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    pub batch_deadline: Option<Time>,
    /// Clusters of earlier batches that must comply before the upgrade can succeed.
    pub lapsed: Vec<String>,
    /// Canaries that are not in the plan.
    pub skipped_canaries: Vec<String>,
    pub clusters: BTreeMap<String, Member>,
}

impl Detail {
    pub fn of(upgrade: &ClusterGroupUpgrade, world: &World, now: Time) -> Self {
        let (plan, mut skipped_canaries) =
            (&upgrade.status.remediation_plan, upgrade.spec.remediation_strategy.canaries.clone());
        skipped_canaries.retain(|canary| !plan.is_empty() && plan.iter().flatten().all(|planned| planned != canary));
        Self {
            skipped_canaries,
            summary: Summary::of(upgrade),
            batch_deadline: cgu::deadline(upgrade, world, now),
            lapsed: cgu::lapsed(upgrade, world, now),
            clusters: cgu::standing(upgrade, world, now)
                .into_iter()
                .map(|(name, standing)| (name, standing.into()))
                .collect(),
        }
    }

    /// A line for each group of clusters that are not done for one reason.
    pub fn waits(&self) -> Vec<String> {
        let quiet = ["Complete".into(), Reason::LaterBatch.to_string(), Reason::Invalid.to_string()];
        let mut groups = BTreeMap::<_, Vec<&String>>::new();
        for (name, member) in self.clusters.iter().filter(|(_, member)| !quiet.contains(&member.state)) {
            groups.entry((&member.state, &member.message)).or_default().push(name);
        }
        let lines = groups.into_iter().map(|((state, message), names)| format!("{}: {state}: {message}", some(&names)));
        let lapsed =
            format!("{}: must comply before the rollout can succeed, and is no longer enforced", some(&self.lapsed));
        lines.chain((!self.lapsed.is_empty()).then_some(lapsed)).collect()
    }

    pub fn time_left(&self, now: Time) -> Option<String> {
        self.batch_deadline.map(|end| format!("The batch times out in {}, at {end}.", brief(end.since(now))))
    }
}
