//! A running upgrade: its status as the state machine's terms, and the machine's progress as its status.

use std::collections::BTreeMap;

use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::{Draft, clock_of, events};
use crate::batch::{End, Happened, Member, Plan, Run, Step};
use crate::clock::Clock;
use crate::gate::{Claim, Want};
use crate::{Reason, World};

pub(super) const ALL_COMPLIANT: &str = "All clusters are compliant with all the managed policies";

pub(super) fn plan_of<'a>(cgu: &'a ClusterGroupUpgrade, status: &'a CguStatus, world: &World) -> Plan<'a> {
    let step = |kept: &NamespacedName| {
        let soak = world.policies.get(&kept.key()).and_then(|policy| policy.annotation(SOAK_SECONDS)?.parse().ok());
        Step { policy: kept.key().dotted(), soak: soak.filter(|seconds| *seconds >= 0) }
    };
    Plan {
        rollout: cgu.id(),
        batches: &status.remediation_plan,
        canaries: status.remediation_plan.iter().take_while(|batch| cgu.spec.is_canary_batch(batch)).count(),
        steps: status.managed_policies_for_upgrade.iter().map(step).collect(),
        timeout: cgu.spec.timeout_seconds(),
        abort_on_timeout: cgu.spec.batch_timeout_action == "Abort",
        admitting: cgu.spec.is_enabled(),
        stands: !cgu.spec.deletes_objects(),
        held: None,
    }
}

pub(super) fn run_of(status: &CguStatus, clock: Clock, now: Time) -> Run {
    let progress = status.status.clone().unwrap_or_default();
    let member = |(name, stored): (String, MemberProgress)| match stored.state {
        Some(MemberState::Completed) => (name, Member::Done),
        Some(MemberState::InProgress) => {
            (name, Member::At { step: stored.policy_index.unwrap_or(0), compliant_since: stored.first_compliant_at })
        }
        _ => (name, Member::Waiting),
    };
    Run {
        started: progress.started_at.unwrap_or(now),
        batch: progress.current_batch,
        batch_started: progress.current_batch_started_at.unwrap_or(now),
        members: progress.current_batch_remediation_progress.into_iter().map(member).collect(),
        clock,
    }
}

fn progress_of(run: Run) -> Progress {
    let stored = |(name, member): (String, Member)| {
        let (state, policy_index, first_compliant_at) = match member {
            Member::Waiting => (MemberState::NotStarted, None, None),
            Member::At { step, compliant_since } => (MemberState::InProgress, Some(step), compliant_since),
            Member::Done => (MemberState::Completed, None, None),
        };
        (name, MemberProgress { state: Some(state), policy_index, first_compliant_at })
    };
    Progress {
        started_at: Some(run.started),
        completed_at: None,
        current_batch: run.batch,
        current_batch_started_at: Some(run.batch_started),
        current_batch_remediation_progress: run.members.into_iter().map(stored).collect(),
    }
}

/// What a stored upgrade wants of the gate. Only what is on record is ever claimed.
pub fn claim(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> Option<Claim> {
    let (wants, deadline) = match cgu.status.phase() {
        _ if cgu.is_deleting() => return None,
        Phase::InProgress => {
            let (plan, run) = (plan_of(cgu, &cgu.status, world), run_of(&cgu.status, clock_of(cgu), now));
            (run.wants(&plan), Some(run.deadline(&plan)))
        }
        Phase::Complete | Phase::Failed if !cgu.spec.deletes_objects() => {
            let complete = cgu.status.clusters.iter().filter(|outcome| outcome.state == Some(OutcomeState::Complete));
            let held = complete.filter(|outcome| world.ledger.grants.contains_key(&outcome.name));
            (held.map(|outcome| (outcome.name.clone(), Want::Stand)).collect(), None)
        }
        _ => return None,
    };
    let steps = cgu.status.managed_policies_for_upgrade.iter().map(|kept| kept.key().dotted()).collect();
    Some(Claim { holder: Holder { rollout: Reference::to(cgu), steps, pins: Vec::new() }, wants, deadline })
}

/// When the running batch times out. `None` while the clock stands.
pub fn deadline(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> Option<Time> {
    let run = run_of(&cgu.status, clock_of(cgu), now);
    let is_ticking = cgu.status.phase() == Phase::InProgress && run.clock.paused_since.is_none();
    is_ticking.then(|| run.deadline(&plan_of(cgu, &cgu.status, world)))
}

impl Draft<'_> {
    pub(super) fn run(&mut self) {
        let (world, now) = (self.world, self.now);
        let plan = Plan { held: self.held.get(self.cgu.id()), ..plan_of(self.cgu, &self.out.status, world) };
        let mut run = run_of(&self.out.status, self.clock, now);
        let log = run.advance(&plan, world, now);

        let mut held = BTreeMap::<Reason, usize>::new();
        let reasons = run.members.keys().filter_map(|name| run.held(&plan, world, name));
        reasons.filter(|reason| *reason != Reason::Starting).for_each(|reason| *held.entry(reason).or_default() += 1);
        self.waiting = serde_json::to_string(&held).ok().filter(|_| !held.is_empty());
        (self.out.wake, self.clock) = (run.wake(&plan, now), run.clock);
        *self.progress() = progress_of(run);
        for happened in log {
            self.out.notices.extend(events::of(self.cgu, &self.out.status, &happened));
            self.record(happened);
        }
    }

    fn record(&mut self, happened: Happened) {
        match happened {
            Happened::Finished(cluster) => self.complete(&cluster),
            Happened::BatchLate(_, late) => {
                for (name, step) in late {
                    let policy = self.out.status.managed_policies_for_upgrade.get(step);
                    let current_policy =
                        policy.map(|policy| StuckAt { name: policy.name.clone(), status: "NonCompliant".into() });
                    self.out.status.clusters.push(Outcome {
                        name,
                        state: Some(OutcomeState::TimedOut),
                        current_policy,
                    });
                }
            }
            Happened::Ended(end) => {
                let (reason, message) = match end {
                    End::Done => ("Completed", ALL_COMPLIANT),
                    End::TimedOut => ("TimedOut", "Policy remediation took too long"),
                    End::CanaryTimedOut => ("TimedOut", "Policy remediation took too long on canary clusters"),
                    End::Aborted => ("TimedOut", "Policy remediation took too long on some clusters"),
                };
                self.set("Progressing", false, reason, message);
                self.set("Succeeded", end == End::Done, reason, message);
            }
            Happened::BatchStarted(_) | Happened::Started(_) | Happened::BatchFinished(_) => {}
        }
    }
}
