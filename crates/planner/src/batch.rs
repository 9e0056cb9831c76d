//! The state machine of a rollout that takes its targets through its steps batch by batch.

use std::collections::BTreeMap;

use waveguide_api::time::brief;
use waveguide_api::{Key, Time};

use crate::clock::Clock;
use crate::gate::{self, Want};
use crate::world::WORK_STEP;
use crate::{Presence, Reason, Verdict, Wait, World};

pub struct Plan<'a> {
    /// The rollout's UID.
    pub rollout: &'a str,
    pub batches: &'a [Vec<String>],
    /// How many of the first batches are canaries.
    pub canaries: usize,
    pub steps: Vec<Step>,
    /// Seconds for the whole rollout.
    pub timeout: i64,
    pub abort_on_timeout: bool,
    /// While false, no further target starts.
    pub admitting: bool,
    /// Whether the last batch stays enforced after the end.
    pub stands: bool,
    /// The targets that the gate last refused.
    pub held: Option<&'a BTreeMap<String, Reason>>,
}

pub struct Step {
    /// `<namespace>.<name>`, or `work:<name>` for a ManifestWork.
    pub policy: String,
    pub soak: Option<i64>,
    /// Whether a later step undoes it, so that it need not hold in the end.
    pub is_undone: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub started: Time,
    /// From 1; 0 before the first.
    pub batch: usize,
    pub batch_started: Time,
    pub members: BTreeMap<String, Member>,
    pub clock: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Member {
    Waiting,
    At {
        step: usize,
        compliant_since: Option<Time>,
    },
    Done,
    /// It has reported that this step will never be done.
    Failed(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Happened {
    BatchStarted(usize),
    Started(String),
    Finished(String),
    Failed(String, usize),
    BatchFinished(usize),
    /// The batch's unfinished targets, each with the step that it was at.
    BatchLate(usize, Vec<(String, usize)>),
    Ended(End),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Done,
    TimedOut,
    CanaryTimedOut,
    Aborted,
    Failed,
}

impl Member {
    fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Failed(_))
    }
}

impl Plan<'_> {
    fn batch(&self, number: usize) -> &[String] {
        self.batches.get(number.wrapping_sub(1)).map_or(&[], Vec::as_slice)
    }

    /// The targets of earlier batches that would need work again. A ManifestWork is gone by then, and is not checked.
    pub fn lapsed<'a>(&'a self, world: &'a World, batch: usize) -> impl Iterator<Item = &'a String> {
        let earlier = self.batches.iter().take(batch.saturating_sub(1)).flatten();
        let policies = || self.steps.iter().filter(|step| !step.policy.starts_with(WORK_STEP) && !step.is_undone);
        earlier.filter(move |target| policies().any(|step| world.verdict(target, &step.policy).needs_work()))
    }
}

impl Run {
    pub fn restart_soaks_from_before(&mut self, instant: Option<Time>) {
        for member in self.members.values_mut() {
            if let Member::At { compliant_since, .. } = member {
                compliant_since.take_if(|since| Some(*since) < instant);
            }
        }
    }

    /// Moves on as far as the world allows.
    pub fn advance(&mut self, plan: &Plan, world: &World, now: Time) -> Vec<Happened> {
        let mut log = Vec::new();
        if self.batch == 0 {
            self.next_batch(plan, now, &mut log);
        }
        let end = self.work(plan, world, now, &mut log);
        let unfinished = || self.members.iter().filter(|(_, member)| !member.is_over());
        let is_held = |(target, _): (&String, _)| self.held(plan, world, target).is_some_and(Reason::stops_the_clock);
        let paused = end.is_none() && unfinished().next().is_some() && unfinished().all(is_held);
        self.clock.set_paused(paused, self.batch, now);
        log.extend(end.map(Happened::Ended));
        log
    }

    fn work(&mut self, plan: &Plan, world: &World, now: Time, log: &mut Vec<Happened>) -> Option<End> {
        if plan.timeout <= 0 || self.clock.reading(now) > self.last_deadline(plan) {
            self.record_late(plan, log);
            return Some(End::TimedOut);
        }
        let was_done = self.is_batch_done();
        for target in plan.batch(self.batch) {
            let member = self.members.entry(target.clone()).or_insert(Member::Waiting);
            if *member == Member::Waiting && hold(plan, world, target).is_none() {
                *member = Member::At { step: 0, compliant_since: None };
                log.push(Happened::Started(target.clone()));
            }
            if let Member::At { step, compliant_since } = *member {
                *member = climb(plan, world, target, step, compliant_since, now);
                match *member {
                    Member::Done => log.push(Happened::Finished(target.clone())),
                    Member::Failed(step) => log.push(Happened::Failed(target.clone(), step)),
                    _ => {}
                }
            }
        }
        let is_last = self.batch >= plan.batches.len();
        if !self.is_batch_done() && self.members.values().all(|member| member.is_over()) {
            if is_last || self.batch <= plan.canaries || plan.abort_on_timeout {
                return Some(End::Failed);
            }
            self.next_batch(plan, now, log);
        } else if self.is_batch_done() {
            log.extend((!was_done).then_some(Happened::BatchFinished(self.batch)));
            if is_last {
                // Success is announced only once the agents have stopped, so that no drift after it gets fixed.
                let at_rest =
                    plan.stands || !gate::is_winding_down_on(world, plan.rollout, plan.batches.iter().flatten());
                return (at_rest && plan.lapsed(world, self.batch).next().is_none()).then_some(End::Done);
            }
            self.next_batch(plan, now, log);
        } else if !is_last && self.clock.reading(now) > self.deadline(plan) {
            self.record_late(plan, log);
            if self.batch <= plan.canaries {
                return Some(End::CanaryTimedOut);
            } else if plan.abort_on_timeout {
                return Some(End::Aborted);
            }
            self.next_batch(plan, now, log);
        }
        None
    }

    /// Why an unfinished member has no grant. One that has started gives its grant up if its next step may not start.
    pub fn held(&self, plan: &Plan, world: &World, target: &str) -> Option<Reason> {
        let wait = match self.members.get(target)? {
            Member::Waiting => hold(plan, world, target),
            Member::At { .. } => gate::obstacle(world, target, plan.rollout),
            Member::Done | Member::Failed(_) => None,
        };
        let reason = wait?.reason;
        plan.held.and_then(|held| held.get(target).copied()).filter(|_| reason == Reason::Starting).or(Some(reason))
    }

    pub fn is_batch_done(&self) -> bool {
        self.members.values().all(|member| *member == Member::Done)
    }

    pub(crate) fn next_batch(&mut self, plan: &Plan, now: Time, log: &mut Vec<Happened>) {
        self.clock.set_paused(false, self.batch, now);
        (self.batch, self.batch_started) = (self.batch + 1, now);
        self.members = plan.batch(self.batch).iter().map(|target| (target.clone(), Member::Waiting)).collect();
        log.push(Happened::BatchStarted(self.batch));
    }

    fn record_late(&self, plan: &Plan, log: &mut Vec<Happened>) {
        let late = Vec::from_iter(plan.batch(self.batch).iter().filter_map(|target| match self.members.get(target)? {
            Member::Waiting => Some((target.clone(), 0)),
            Member::At { step, .. } => Some((target.clone(), *step)),
            Member::Done | Member::Failed(_) => None,
        }));
        log.extend((!late.is_empty()).then_some(Happened::BatchLate(self.batch, late)));
    }

    fn last_deadline(&self, plan: &Plan) -> Time {
        self.started.plus(plan.timeout).plus(self.clock.paused_seconds.into())
    }

    /// The last second of the running batch. It gets an equal share of the time that was left when it began.
    pub fn deadline(&self, plan: &Plan) -> Time {
        let began = self.batch_started.plus(self.clock.paused_in(self.batch).into());
        let shares = (plan.batches.len() + 1).saturating_sub(self.batch).max(1) as i64;
        began.plus(self.last_deadline(plan).since(began) / shares).min(self.last_deadline(plan))
    }

    /// When to advance again even if nothing changes.
    pub fn wake(&self, plan: &Plan, now: Time) -> Option<Time> {
        let soaks = self.members.values().filter_map(|member| match member {
            Member::At { step, compliant_since } => Some((*compliant_since)?.plus(plan.steps.get(*step)?.soak?)),
            _ => None,
        });
        let deadline = self.clock.paused_since.is_none().then(|| self.deadline(plan));
        soaks.filter(|end| *end >= now).chain(deadline).min().map(|last| last.plus(1))
    }

    pub fn wants(&self, plan: &Plan) -> BTreeMap<String, Want> {
        let winding_down = self.batch >= plan.batches.len() && self.is_batch_done() && !plan.stands;
        let want = |member: &Member| match member {
            Member::Waiting => plan.admitting.then_some(Want::Enter),
            Member::At { step, .. } => Some(Want::Step(*step)),
            Member::Done => (!winding_down).then_some(Want::Stand),
            Member::Failed(_) => None,
        };
        self.members.iter().filter_map(|(target, member)| Some((target.clone(), want(member)?))).collect()
    }

    /// Why a member of the running batch is not done.
    pub fn wait(&self, plan: &Plan, world: &World, target: &str, now: Time) -> Option<Wait> {
        let (step, since) = match *self.members.get(target)? {
            Member::Done | Member::Failed(_) => return None,
            Member::Waiting => {
                return hold(plan, world, target).or_else(|| Some(Reason::Starting.because("it is being admitted")));
            }
            Member::At { step, compliant_since } => (plan.steps.get(step)?, compliant_since),
        };
        if let Some(wait) = gate::obstacle(world, target, plan.rollout) {
            return Some(wait);
        }
        let policy = Key::from_dotted(&step.policy).unwrap_or_default();
        if world.is_unenforced(target) {
            return Some(
                Reason::Starting
                    .because("its Placement or ManifestWork is not in place; if that lasts, the hub's log says why"),
            );
        }
        let read_only = world.observed(target).is_some_and(|observed| observed.read_only);
        Some(match (world.presence(target), world.verdict(target, &step.policy), since.zip(step.soak)) {
            (Presence::Deleted | Presence::Unknown, ..) => return gate::absence(world, target),
            (Presence::NeverJoined, ..) => Reason::Offline.because("no agent has joined for it"),
            (Presence::Offline, ..) => Reason::Offline.because("its agent is away, or cannot reach its API server"),
            _ if let Some(work) = step.policy.strip_prefix(WORK_STEP) => {
                let is_able = world.observed(target).is_none_or(|it| it.updates || it.agent_version.is_empty());
                let said =
                    world.work(target, &step.policy).and_then(|it| waveguide_policy::works::complaints(&it.status));
                let said = said.or((!is_able).then(|| "its agent cannot apply one; upgrade the agent".into()));
                let said = said.map(|text| format!(": {}", text.replace('\n', "; "))).unwrap_or_default();
                Reason::Remediating.because(format!("its ManifestWork {work} is not done yet{said}"))
            }
            (_, Verdict::Unplaced, _) => {
                Reason::PolicyUnplaced.because(format!("the policy {policy} is deleted, disabled or placed nowhere"))
            }
            (_, Verdict::Failing, _) if read_only => {
                Reason::ReadOnly.because(format!("its agent runs with --read-only, and cannot fix {policy}"))
            }
            (_, Verdict::Failing, _) => Reason::Remediating.because(format!("it does not comply with {policy} yet")),
            (_, Verdict::Compliant { .. }, Some((since, soak))) => Reason::Soaking
                .because(format!("it must comply with {policy} for {} more", brief(since.plus(soak).since(now) + 1))),
            _ => Reason::AwaitingVerdict.because(format!("it has not judged the current revision of {policy}")),
        })
    }
}

fn hold(plan: &Plan, world: &World, target: &str) -> Option<Wait> {
    match plan.admitting {
        true => gate::obstacle(world, target, plan.rollout),
        false => Some(Reason::Paused.because("the rollout is paused")),
    }
}

/// Passes every step that the target is through with. An old report from a silent target passes none.
fn climb(plan: &Plan, world: &World, target: &str, from: usize, mut since: Option<Time>, now: Time) -> Member {
    for (step, Step { policy, soak, .. }) in plan.steps.iter().enumerate().skip(from) {
        let stop = |compliant_since| Member::At { step, compliant_since };
        match (world.verdict(target, policy), *soak) {
            (Verdict::Unbound, _) => {}
            (Verdict::Compliant { .. }, _) if !world.is_believed(target) => return stop(since),
            (Verdict::Compliant { .. }, None) => {}
            (Verdict::Compliant { last_lapse }, Some(soak)) => {
                let began = since.filter(|since| last_lapse <= Some(*since)).unwrap_or(now);
                if now.since(began) <= soak {
                    return stop(Some(began));
                }
            }
            _ if world.work(target, policy).is_some_and(|it| !it.failure.is_empty()) => return Member::Failed(step),
            _ => return stop(None),
        }
        since = None;
    }
    Member::Done
}
