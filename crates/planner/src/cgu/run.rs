//! A running upgrade: its status as the state machine's terms, and the machine's progress as its status.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::{Draft, clock_of, events, undone_of};
use crate::batch::{End, Happened, Member, Plan, Run, Step};
use crate::clock::Clock;
use crate::gate::{Claim, Want};
use crate::world::WORK_STEP;
use crate::{Reason, Scene, World, ocm};

pub(super) const ALL_COMPLIANT: &str = "All clusters are compliant with all the managed policies";

/// The policies that need work, or the ManifestWorks.
fn steps_of(cgu: &ClusterGroupUpgrade, status: &CguStatus) -> Vec<String> {
    let work = |template: &String| format!("{WORK_STEP}{}", ocm::work_name(cgu, status, template));
    match cgu.spec.rolls_out_works() {
        true => cgu.spec.manifest_work_templates.iter().map(work).collect(),
        false => status.managed_policies_for_upgrade.iter().map(|kept| kept.key().dotted()).collect(),
    }
}

pub(crate) fn holder(cgu: &ClusterGroupUpgrade) -> Holder {
    Holder { rollout: Reference::to(cgu), steps: steps_of(cgu, &cgu.status), ..Holder::default() }
}

/// The ManifestWork that a cluster's grant is for.
pub(crate) fn work_order(scene: &Scene, target: &str) -> Option<WorkOrder> {
    let (grant, holder) = scene.world.ledger.of(target).filter(|_| scene.ocm.is_none())?;
    let (step, key) = (*grant.steps.last()?, holder.rollout.key());
    let name = holder.steps.get(step)?.strip_prefix(WORK_STEP)?.into();
    let template = Key::new(&key.namespace, scene.world.upgrades.get(&key)?.spec.manifest_work_templates.get(step)?);
    let hash = waveguide_nodeconfig::tree::hash_of_text(&scene.templates.get(&template)?.document());
    Some(WorkOrder { name, template: template.dotted(), hash })
}

pub(super) fn plan_of<'a>(cgu: &'a ClusterGroupUpgrade, status: &'a CguStatus, world: &World) -> Plan<'a> {
    let undone = undone_of(cgu);
    let step = |(index, policy): (usize, String)| {
        let soak =
            Key::from_dotted(&policy).and_then(|key| world.policies.get(&key)?.annotation(SOAK_SECONDS)?.parse().ok());
        Step { policy, soak: soak.filter(|seconds| *seconds >= 0), is_undone: undone.contains_key(&index) }
    };
    Plan {
        rollout: cgu.id(),
        batches: &status.remediation_plan,
        canaries: status.remediation_plan.iter().take_while(|batch| cgu.spec.is_canary_batch(batch)).count(),
        steps: steps_of(cgu, status).into_iter().enumerate().map(step).collect(),
        timeout: cgu.spec.timeout_seconds(),
        abort_on_timeout: cgu.spec.batch_timeout_action == "Abort",
        admitting: cgu.spec.is_enabled(),
        stands: !cgu.spec.deletes_objects(),
        held: None,
    }
}

pub(super) fn run_of(status: &CguStatus, clock: Clock, now: Time) -> Run {
    let progress = status.status.clone().unwrap_or_default();
    // TALM's schema has no state for a member that has failed. It is one that has its outcome already.
    let failed =
        BTreeSet::from_iter(status.clusters.iter().filter(|it| it.current_manifest_work.is_some()).map(|it| &it.name));
    let member = |(name, stored): (String, MemberProgress)| match stored.step() {
        Some(step) if failed.contains(&name) => (name, Member::Failed(step)),
        Some(step) => (name, Member::At { step, compliant_since: stored.first_compliant_at }),
        None if stored.state == Some(MemberState::Completed) => (name, Member::Done),
        None => (name, Member::Waiting),
    };
    // TALM counts the batch up first, and replaces its members later. Whoever rewrites a status may do the same.
    let number = progress.current_batch.min(status.remediation_plan.len());
    let batch = status.remediation_plan.get(number.wrapping_sub(1));
    let batch = BTreeSet::from_iter(batch.into_iter().flatten());
    let mut members = progress.current_batch_remediation_progress;
    members.retain(|name, _| batch.contains(name));
    if members.len() < batch.len() {
        batch.into_iter().for_each(|name| _ = members.entry(name.clone()).or_default());
    }
    Run {
        started: progress.started_at.unwrap_or(now),
        batch: number,
        batch_started: progress.current_batch_started_at.unwrap_or(now),
        members: members.into_iter().map(member).collect(),
        clock,
    }
}

fn progress_of(run: Run, of_works: bool) -> Progress {
    let stored = |(name, member): (String, Member)| {
        let (state, step, first_compliant_at) = match member {
            Member::Waiting => (MemberState::NotStarted, None, None),
            Member::At { step, compliant_since } => (MemberState::InProgress, Some(step), compliant_since),
            Member::Failed(step) => (MemberState::InProgress, Some(step), None),
            Member::Done => (MemberState::Completed, None, None),
        };
        let (policy_index, manifest_work_index) = if of_works { (None, step) } else { (step, None) };
        (name, MemberProgress { state: Some(state), policy_index, manifest_work_index, first_compliant_at })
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
    Some(Claim { holder: holder(cgu), wants, deadline, undone: undone_of(cgu) })
}

/// Whether only the end of enforcement stands between a running upgrade and its success.
pub(crate) fn is_finishing(cgu: &ClusterGroupUpgrade, status: &CguStatus, world: &World) -> bool {
    let batch = status.status.as_ref().map_or(0, |progress| progress.current_batch);
    status.phase() == Phase::InProgress
        && batch >= status.remediation_plan.len()
        && run_of(status, Clock::default(), Time(0)).is_batch_done()
        && plan_of(cgu, status, world).lapsed(world, batch).next().is_none()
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
        run.restart_soaks_from_before(self.estate.jumped_at);
        let mut log = Vec::new();
        if run.batch > 0 && self.out.status.status.as_ref().is_some_and(|it| it.current_batch_started_at.is_none()) {
            // The batch is named, and has not begun.
            run.batch -= 1;
            run.next_batch(&plan, now, &mut log);
        }
        log.extend(run.advance(&plan, world, now));

        let mut held = BTreeMap::<Reason, usize>::new();
        let reasons = run.members.keys().filter_map(|name| run.held(&plan, world, name));
        reasons.filter(|reason| *reason != Reason::Starting).for_each(|reason| *held.entry(reason).or_default() += 1);
        self.waiting = serde_json::to_string(&held).ok().filter(|_| !held.is_empty());
        (self.out.wake, self.clock) = (run.wake(&plan, now), run.clock);
        *self.progress() = progress_of(run, self.cgu.spec.rolls_out_works());
        if self.ocm.is_some() {
            self.note_running();
        }
        for happened in log {
            self.out.notices.extend(events::of(self.cgu, &self.out.status, &happened));
            self.record(happened);
        }
    }

    pub(super) fn note_running(&mut self) {
        let unbound = self.ocm.and_then(|mirror| mirror.unbound(&ocm::owner(self.cgu)));
        match unbound {
            Some(message) => self.set("Progressing", true, "WaitingForPlacement", message),
            None if self.cgu.spec.rolls_out_works() => {
                self.set("Progressing", true, "InProgress", "Rolling out manifestworks")
            }
            None => self.set("Progressing", true, "InProgress", "Remediating non-compliant policies"),
        };
    }

    fn timed_out(&self, name: String, step: usize) -> Outcome {
        let (cgu, status) = (self.cgu, &self.out.status);
        let policy = status.managed_policies_for_upgrade.get(step).filter(|_| !cgu.spec.rolls_out_works());
        let at_work = |template: &String| {
            let work = self.world.work(&name, &format!("{WORK_STEP}{}", ocm::work_name(cgu, status, template)));
            StuckAtWork { name: template.clone(), status: work.map(|it| waveguide_policy::works::summary(&it.status)) }
        };
        Outcome {
            state: Some(OutcomeState::TimedOut),
            current_policy: policy.map(|policy| StuckAt { name: policy.name.clone(), status: "NonCompliant".into() }),
            current_manifest_work: cgu.spec.manifest_work_templates.get(step).map(at_work),
            name,
        }
    }

    fn record(&mut self, happened: Happened) {
        match happened {
            Happened::Finished(cluster) => self.complete(&cluster),
            Happened::Failed(name, step) => self.out.status.clusters.push(self.timed_out(name, step)),
            Happened::BatchLate(_, late) => {
                for (name, step) in late {
                    self.out.status.clusters.push(self.timed_out(name, step));
                }
            }
            Happened::Ended(end) => {
                let (done, late) = match self.cgu.spec.rolls_out_works() {
                    true => (
                        "All manifestworks rolled out successfully on all clusters",
                        "Manifestwork rollout took too long",
                    ),
                    false => (ALL_COMPLIANT, "Policy remediation took too long"),
                };
                let (reason, message) = match end {
                    End::Done => ("Completed", done.into()),
                    End::TimedOut => ("TimedOut", late.into()),
                    End::CanaryTimedOut => ("TimedOut", format!("{late} on canary clusters")),
                    End::Aborted => ("TimedOut", format!("{late} on some clusters")),
                    End::Failed => ("Failed", "Manifestwork rollout failed on some clusters".into()),
                };
                self.set("Progressing", false, reason, &message);
                self.set("Succeeded", end == End::Done, reason, message);
            }
            Happened::BatchStarted(_) | Happened::Started(_) | Happened::BatchFinished(_) => {}
        }
    }
}
