//! A rollout's progress, as the commands show it.

use std::collections::BTreeMap;

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Object, Time};
use waveguide_planner::cgu;
pub use waveguide_planner::inquiry::Member;
use waveguide_planner::limits::Limits;
use waveguide_planner::ocm::Job;
use waveguide_planner::some;
use waveguide_planner::{Reason, Scene, Survey};

/// What the rollout's own object says.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub phase: String,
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
            kind: ClusterGroupUpgrade::KIND,
            namespace: upgrade.ns().into(),
            name: upgrade.name().into(),
            phase: phase.to_string(),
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

    /// A Rollout has no batches, and its failures count as `timed_out`.
    pub fn of_rollout(rollout: &Rollout) -> Self {
        let (counts, headline) = (&rollout.status.counts, rollout.headline());
        Self {
            kind: Rollout::KIND,
            namespace: rollout.ns().into(),
            name: rollout.name().into(),
            phase: rollout.phase().to_string(),
            reason: headline.map(|condition| condition.reason.clone()).unwrap_or_default(),
            message: headline.map_or("The hub has not looked at it yet", |condition| &condition.message).into(),
            paused: rollout.is_paused() && !rollout.phase().has_ended(),
            batch: 0,
            batches: 0,
            planned: counts.total - counts.unneeded,
            complete: counts.done + counts.rolled_back,
            timed_out: counts.failed,
            already_compliant: counts.unneeded,
        }
    }

    pub fn counts(&self) -> String {
        let word = if self.kind == Rollout::KIND || self.reason == "Failed" { "failed" } else { "timed out" };
        let late = if self.timed_out > 0 { format!(", {} {word}", self.timed_out) } else { String::new() };
        format!("{}/{} done{late}", self.complete, self.planned)
    }

    pub fn details(&self) -> String {
        match self.kind != Rollout::KIND && self.phase == Phase::InProgress.to_string() {
            true => format!("batch {} of {}{}", self.batch, self.batches, if self.paused { ", paused" } else { "" }),
            false => self.message.clone(),
        }
    }

    pub fn line(&self) -> String {
        const WIDTH: usize = 20;
        let cells = |count: usize| (count * WIDTH).checked_div(self.planned).unwrap_or(0);
        let full =
            if self.planned == 0 && self.phase == Phase::Complete.to_string() { WIDTH } else { cells(self.complete) };
        let bar = "#".repeat(full) + &"x".repeat(cells(self.timed_out));
        let counts = if self.kind == Rollout::KIND { String::new() } else { self.counts() + "  " };
        format!("{:<10} [{bar:.<WIDTH$}] {counts}{}", self.phase, self.details())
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
    /// Those that failed to pre-cache or to back up.
    pub dropped_canaries: Vec<String>,
    pub clusters: BTreeMap<String, Member>,
}

impl Detail {
    pub fn of(upgrade: &ClusterGroupUpgrade, scene: &Scene, now: Time) -> Self {
        let (world, survey) = (&scene.world, Survey::of(scene));
        let mut limits = Limits::new(&survey, world, &world.ledger.grants, now);
        let (plan, mut skipped_canaries) =
            (&upgrade.status.remediation_plan, upgrade.spec.remediation_strategy.canaries.clone());
        skipped_canaries.retain(|canary| !plan.is_empty() && plan.iter().flatten().all(|planned| planned != canary));
        let jobs = [Job::Precache, Job::Backup].map(|job| job.states(&upgrade.status));
        let is_tried = |canary: &String| jobs.iter().flatten().any(|states| states.contains_key(canary));
        let (dropped_canaries, skipped_canaries) = skipped_canaries.into_iter().partition(is_tried);
        Self {
            skipped_canaries,
            dropped_canaries,
            summary: Summary::of(upgrade),
            batch_deadline: cgu::deadline(upgrade, world, now),
            lapsed: cgu::lapsed(upgrade, world, now),
            clusters: cgu::standing(upgrade, world, now)
                .into_iter()
                .map(|(name, standing)| {
                    (name.clone(), Member::of_upgrade(upgrade, &name, standing, world, &mut limits))
                })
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
