//! Where each target stands in a Rollout, and what holds it. Status and the command line both ask here.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time};

use super::field::Refusal;
use super::health::{Doctor, Health};
use super::nodes::{self, NodeNeed};
use super::roster::{State, Usher};
use super::{Field, pin_all, prepare, trial};
use crate::assignment::MAX_OUTCOMES;
use crate::limits::{HEALING, Limits};
use crate::terrain::Id;
use crate::{Cause, Presence, Reason, Scene, Survey, Wait, errands, gate};

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// A word such as `Complete` or `Failed`, and a sentence.
    Settled(&'static str, String),
    Waiting(Cause),
}

/// What keeps a waiting target from starting.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hindrance {
    /// Its own state, or the rollout's.
    Plain(Reason),
    Refused(Refusal),
}

impl Hindrance {
    pub fn reason(self) -> Reason {
        match self {
            Self::Plain(reason) | Self::Refused(Refusal::Unsure(_, reason)) => reason,
            Self::Refused(Refusal::Limit(block)) => block.reason(),
            Self::Refused(Refusal::Locked(_)) => Reason::HeldByRollout,
            Self::Refused(Refusal::Grouped(_)) => Reason::Group,
            Self::Refused(Refusal::FarFirst(_)) => Reason::FarFirst,
            Self::Refused(Refusal::Returning(..)) => Reason::Route,
            Self::Refused(Refusal::Concurrency) => Reason::Concurrency,
        }
    }
}

/// The latest that a rollout did on a target.
pub fn work<'a>(rollout: &Rollout, scene: &Scene<'a>, target: &str) -> Option<&'a Work> {
    let own = scene.world.ledger.held_by(target, rollout.id());
    own.and_then(|grant| grant.work.as_deref()).or_else(|| scene.estate.outcome(target, rollout.id()))
}

/// Every target of the rollout, or only the one that is named.
pub fn standings(
    stored: &Rollout,
    scene: &Scene,
    survey: &Survey,
    only: Option<&str>,
    now: Time,
) -> BTreeMap<String, Standing> {
    let mut rollout = stored.clone();
    if rollout.status.pinned.is_empty() {
        rollout.status.pinned = pin_all(stored, scene).0;
    }
    let mut limits = Limits::new(survey, &scene.world, &scene.world.ledger.grants, now);
    let (only, has_ended) = (only.map(|name| survey.terrain.id(name)), rollout.phase().has_ended());
    let mut field = match only.flatten().filter(|_| has_ended) {
        Some(id) => Field::of_one(id, &rollout, scene, survey, &mut limits),
        None => Field::new(&rollout, scene, survey, scene.world.ledger, &mut limits),
    };
    let mut ids = field.having(|state| state != State::Out);
    ids.retain(|id| only.is_none_or(|only| only == Some(*id)));
    if !has_ended && rollout.objection().is_none() && ids.iter().any(|id| field.is_due(*id)) {
        field.find_order(survey, &scene.world, now);
    }
    ids.into_iter().map(|id| (survey.terrain.name(id).into(), field.standing(id, scene, &mut limits))).collect()
}

impl Field<'_> {
    pub(super) fn hindrance(&self, id: Id, limits: &mut Limits) -> Hindrance {
        if let State::Deferred(reason) = self.seats[id].state {
            return Hindrance::Plain(reason);
        } else if let (State::Unsure(reason), Some(_)) = (self.seats[id].state, self.seats[id].doubt) {
            return Hindrance::Refused(Refusal::Unsure(id, reason));
        } else if let Some(block) = limits.impossible(self.next_ask(id)) {
            return Hindrance::Refused(Refusal::Limit(block));
        }
        match self.obstacle() {
            Some(Reason::AwaitingApproval) | None if !self.is_in_stage(id) => Hindrance::Plain(Reason::LaterStage),
            Some(reason) => Hindrance::Plain(reason),
            None => self.offer(id, limits).map_or_else(Hindrance::Refused, |_| Hindrance::Plain(Reason::Starting)),
        }
    }

    fn standing(&self, id: Id, scene: &Scene, limits: &mut Limits) -> Standing {
        let (target, phase) = (self.terrain.name(id), self.rollout.phase());
        let work = work(self.rollout, scene, target);
        let message = work.map(|work| work.message.clone()).unwrap_or_default();
        let is_config = self.rollout.config_step().is_some();
        let (word, text) = match self.seats[id].state {
            State::Done if is_config => ("Complete", "it took its config, and was healthy".into()),
            State::Unneeded if is_config => ("Complete", "its config needed no change".into()),
            State::Dropped if is_config => ("Skipped", "its change was called off".into()),
            State::Undone { is_partly: false } if is_config => {
                ("RolledBack", "it went back to its earlier config".into())
            }
            State::Done if work.is_some_and(|work| !work.touched) => {
                ("Complete", "its spare slot has the image".into())
            }
            State::Done => ("Complete", "it took every step, and was healthy".into()),
            State::Failed => ("Failed", message),
            State::Dropped => {
                ("Skipped", "it left the selection before it was through, and is left as it was then".into())
            }
            State::Undone { is_partly: false } if self.terrain.targets[id].is_node => {
                ("RolledBack", "it went back to the image that it ran before".into())
            }
            State::Undone { is_partly: false } => ("RolledBack", "what the rollout changed on it is restored".into()),
            State::Undone { is_partly: true } => ("RolledBack", format!("this could not be undone: {message}")),
            _ if phase.has_ended()
                && work.is_none_or(|work| !matches!(work.state, WorkState::Unneeded | WorkState::Unplaced)) =>
            {
                match work.is_some_and(|work| work.touched) {
                    true if phase == RolloutPhase::RolledBack => {
                        ("Interrupted", "the rollback did not reach it; `waveguide rollout retry` tries again".into())
                    }
                    true if let Some(node) = scene.world.node(target).filter(|_| !is_config) => {
                        let running = node.running.title();
                        let state = match node.trial {
                            Some(_) => format!("at its last report it was between slots, and ran {running}"),
                            None => format!("it now runs {running}"),
                        };
                        ("Interrupted", format!("the rollout ended before it was through; {state}"))
                    }
                    true => {
                        ("Interrupted", "the rollout ended before it was through, and it is left as it was then".into())
                    }
                    false
                        if self.rollout.spec.skip_unreachable
                            && matches!(phase, RolloutPhase::Complete | RolloutPhase::Failed) =>
                    {
                        ("NotReached", "it was offline or had not joined, and the rollout ended without it".into())
                    }
                    false
                        if scene
                            .assignments
                            .get(&Key::global(target))
                            .is_some_and(|it| it.outcomes.len() >= MAX_OUTCOMES) =>
                    {
                        (
                            "NotReached",
                            "the rollout ended before its turn, or its record has made room for later ones".into(),
                        )
                    }
                    false => ("NotReached", "the rollout ended before its turn".into()),
                }
            }
            State::Unneeded if self.terrain.targets[id].is_node => {
                ("Complete", "it ran the image or a later one already, and was not changed".into())
            }
            State::Unneeded => ("Complete", "it complied already, and was not changed".into()),
            State::Busy => return Standing::Waiting(self.progress(target, scene, limits.now)),
            state if state == State::Unplaced || phase.has_ended() => ("Skipped", self.why_skipped(target, scene)),
            _ => match self.rollout.objection() {
                Some(objection) => {
                    let reason = if objection.reason == Rollout::QUEUED { Reason::Blocked } else { Reason::Invalid };
                    return Standing::Waiting(reason.because(&objection.message).into());
                }
                None => {
                    let mut cause = self.cause(id, scene, limits);
                    if work.is_some_and(|work| work.touched) && !self.is_undoing() && !is_config {
                        let (step, steps) = (self.seats[id].step + 1, self.rules.steps.len());
                        cause.wait.message +=
                            &match scene.world.platform(target).filter(|_| self.rollout.update().is_some()) {
                                Some(platform) => format!(". It is part-way, at {}", platform.version),
                                None => format!(". It is part-way, at step {step} of {steps}"),
                            };
                    }
                    return Standing::Waiting(cause);
                }
            },
        };
        let earlier =
            self.rollout.status.earlier_failures.get(target).map(|why| format!(". Before that, it had failed: {why}"));
        Standing::Settled(word, text + &earlier.unwrap_or_default())
    }

    fn why_skipped(&self, target: &str, scene: &Scene) -> String {
        let Some(node) = scene.world.node(target) else { return "no step's policy is placed on it as inform".into() };
        let rejection = |step: usize| node.rejection_of(self.rules.steps[step].file.as_ref()?);
        match nodes::need(self.rollout, &self.rules, node, 0, None) {
            NodeNeed::Rejected(step) if let Some(Rejection { because, .. }) = rejection(step) => {
                format!("it left the image, because {because}; `waveguide node retry {target}` lets it try again")
            }
            _ if self.rules.steps.iter().any(|step| step.suits(node)) => {
                format!("it was not FLASHED with a step's image; it is now {}", prepare::progress(node))
            }
            _ => format!("no step's image is for its board, {}", node.board),
        }
    }

    /// For a target that waits until the targets are prepared.
    fn why_preparing(&self, id: Id, scene: &Scene) -> String {
        let (target, seat) = (self.terrain.name(id), self.seats[id]);
        let order = nodes::preparation(work(self.rollout, scene, target), seat.step.into());
        let is_held = scene.world.ledger.held_by(target, self.rollout.id()).is_some();
        let kind = if self.rules.has_images() { "node" } else { "cluster" };
        match (seat.state, order, scene.world.node(target)) {
            (State::Unsure(Reason::Preparing), ..) if !self.terrain.targets[id].is_node => {
                let (work, most) = (work(self.rollout, scene, target), self.rules.precaching.limit(self.total));
                let is_checked = work.is_some_and(|it| it.update.is_some()) || self.rollout.update().is_none();
                match work.and_then(|work| work.precache.as_ref()).filter(|it| !it.is_done) {
                    Some(order) => format!("it pre-caches: {}", self.errand(errands::PRECACHE, order, target, scene)),
                    None if is_checked => format!("it waits for its turn to pre-cache; {most} may at once"),
                    None => "its update is being checked".into(),
                }
            }
            (State::Unsure(Reason::Preparing), Some(order), Some(node))
                if node.request == order.id(self.rollout.id()) =>
            {
                prepare::progress(node)
            }
            (State::Unsure(Reason::Preparing), Some(_), _) => "it has been told to prepare".into(),
            (State::Unsure(Reason::Preparing), None, _) if is_held => {
                format!("it waits up to {HEALING}s for its links and the targets behind it to be back from its reboot")
            }
            (State::Unsure(Reason::Preparing), None, _) => {
                format!("it waits for its turn to prepare; {} may at once", self.rules.preparing.limit(self.total))
            }
            _ => format!("every reachable {kind} prepares first; not through: {}", self.terrain.some(&self.unprepared)),
        }
    }

    fn errand(&self, kind: &str, order: &ErrandWork, target: &str, scene: &Scene) -> String {
        let result = errands::result(&scene.world, target, &errands::id(self.rollout.id(), kind, order.since));
        result.map_or_else(|(_, why)| why, |progress| progress.unwrap_or("done".into()))
    }

    pub(super) fn cause(&self, id: Id, scene: &Scene, limits: &mut Limits) -> Cause {
        let (world, terrain, hindrance) = (&scene.world, self.terrain, self.hindrance(id, limits));
        let who = |other: Id| if other == id { "it".into() } else { format!("{}, in its group,", terrain.name(other)) };
        let (users, message) = match hindrance {
            Hindrance::Refused(Refusal::Limit(block)) => {
                let ask = self.party(id).map_or(self.next_ask(id), |members| self.party_ask(&members));
                let (mut cause, step) = (limits.explain(block, ask, world.ledger), self.seats[id].step.into());
                if cause.wait.message.contains("that the step needs")
                    && self.measured(step) > self.rules.steps[step].expected
                {
                    cause.wait.message += ". That duration is the median of the finished targets";
                }
                return cause;
            }
            Hindrance::Refused(Refusal::Locked(other)) => {
                let held = world.ledger.of(terrain.name(other));
                let message = held.map(|(grant, holder)| match grant.state {
                    GrantState::Active => format!("{} is held by {}", who(other), holder.rollout),
                    _ => format!("{} is held until it is back from {}", who(other), holder.rollout),
                });
                let (rule, clears_at) = (
                    held.map(|(_, holder)| holder.rollout.to_string()),
                    held.and_then(|(it, _)| it.until.or(it.deadline)),
                );
                return Cause {
                    rule,
                    clears_at: clears_at.filter(|at| *at >= limits.now),
                    ..hindrance.reason().because(message.unwrap_or_default()).into()
                };
            }
            Hindrance::Refused(Refusal::Unsure(other, Reason::Reconnecting)) => {
                (vec![], format!("{} has not reached this hub yet", who(other)))
            }
            Hindrance::Refused(Refusal::Unsure(other, Reason::Preparing)) => {
                (vec![], format!("{} prepares: {}", who(other), self.why_preparing(other, scene)))
            }
            Hindrance::Plain(Reason::Preparing) => (vec![], self.why_preparing(id, scene)),
            Hindrance::Plain(Reason::HeldByRollout) => {
                let holder =
                    Usher::new(self.rollout, &self.rules, scene, limits.survey).slot_holder(id).map(Object::key);
                let reserved = "its spare slot is prepared for a later commit; `waveguide node reset` gives that up";
                (
                    vec![],
                    holder.map_or(reserved.into(), |it| {
                        format!("its spare slot is kept for the rollout {it} until that ends")
                    }),
                )
            }
            Hindrance::Refused(Refusal::Unsure(other, reason @ (Reason::Offline | Reason::Withheld))) => {
                (vec![], format!("{} is not ready: {}", who(other), self.plainly(reason, other, scene, limits.now)))
            }
            Hindrance::Refused(Refusal::Unsure(other, Reason::OnTrial)) => {
                (vec![], format!("{} has yet to end a trial from before the restore", who(other)))
            }
            Hindrance::Refused(Refusal::Unsure(other, _)) if self.seats[other].doubt.is_some() => {
                (vec![], format!("{} may have been changed before the restore, and is being checked", who(other)))
            }
            Hindrance::Refused(Refusal::Unsure(other, _)) if self.rollout.config_step().is_some() => {
                (vec![], format!("{} has not compared its config yet", who(other)))
            }
            Hindrance::Refused(Refusal::Unsure(other, _)) => {
                (vec![], format!("{} has not judged the pinned revision yet", who(other)))
            }
            Hindrance::Refused(Refusal::Grouped(head)) => {
                let cause = self.cause(head, scene, limits);
                let message = format!("it goes down with {}, which waits: {}", terrain.name(head), cause.wait.message);
                return Cause { wait: Reason::Group.because(message), ..cause };
            }
            Hindrance::Refused(Refusal::FarFirst(other)) => {
                (vec![other], format!("{} hangs behind it, and goes first", terrain.name(other)))
            }
            Hindrance::Refused(Refusal::Returning(other, until)) => {
                let other = terrain.name(other);
                let message =
                    format!("{other}, next to it, is offline and may be about to return; it has until {until}");
                return Cause { clears_at: Some(until), ..hindrance.reason().because(message).into() };
            }
            Hindrance::Refused(Refusal::Concurrency) => {
                let busy = self.having(|state| state == State::Busy);
                let message =
                    format!("maxConcurrency allows {} at once; in progress: {}", self.concurrency, terrain.some(&busy));
                (busy, message)
            }
            Hindrance::Plain(reason) => (vec![], self.plainly(reason, id, scene, limits.now)),
        };
        let ends = users.iter().filter_map(|id| world.ledger.grants.get(terrain.name(*id)));
        let clears_at = ends.filter_map(|it| it.next_end(limits.now)).min();
        let message = clears_at.map_or(message.clone(), |at| format!("{message}; that should clear by {at}"));
        let used_by = users.iter().take(100).map(|id| terrain.name(*id).into()).collect();
        Cause { used_by, clears_at, ..hindrance.reason().because(message).into() }
    }

    pub(super) fn plainly(&self, reason: Reason, id: Id, scene: &Scene, now: Time) -> String {
        let (stage, target) = (&self.rules.stages[self.stage].name, self.terrain.name(id));
        match reason {
            Reason::Offline => format!("{}; it is caught up when it is back", gate::silence(&scene.world, target, now)),
            _ if reason.holds_an_update() => {
                let blockers = work(self.rollout, scene, target).into_iter().flat_map(|it| &it.update);
                Vec::from_iter(blockers.flat_map(|it| &it.blockers).map(|it| it.message.as_str())).join(". Also, ")
            }
            Reason::ReadOnly => "its agent runs with --read-only; it is caught up when that changes".into(),
            Reason::PolicyUnplaced => "its step's policy is deleted, disabled or placed nowhere".into(),
            Reason::Invalid => self.rules.fault.clone().unwrap_or_default(),
            Reason::Halted => format!("the rollout has halted: {}", self.failure()),
            Reason::Paused if self.rollout.spec.paused => "spec.paused is true".into(),
            Reason::Paused => "the rollout is paused; `waveguide rollout resume` carries on".into(),
            Reason::AwaitingApproval => format!("the stage {stage} needs approval"),
            Reason::Withheld => self.why_withheld(target, scene),
            Reason::Superseded => "a newer edit takes this rollout's place".into(),
            Reason::AwaitingCommit if self.rollout.is_joint() => {
                "its edits are staged; `waveguide rollout commit` applies them".into()
            }
            Reason::AwaitingCommit => "it is prepared; `waveguide rollout commit` lets it reboot".into(),
            Reason::LaterStage if self.stage == 0 => "the canaries go first, one by one".into(),
            Reason::LaterStage => match self.rollout.status.soaking_since {
                Some(since) => {
                    format!("the stage {stage} soaks until {}", since.plus(self.rules.stages[self.stage].soak))
                }
                None => format!("it belongs to a stage after {stage}"),
            },
            _ => "it is about to be admitted".into(),
        }
    }

    /// What a holder is doing.
    fn progress(&self, target: &str, scene: &Scene, now: Time) -> Cause {
        let grant = scene.world.ledger.grants.get(target).cloned().unwrap_or_default();
        let work = grant.work.clone().unwrap_or_default();
        let policy = self.rules.steps.get(work.step).and_then(|step| Key::from_dotted(&step.policy.as_ref()?.name));
        let image = self
            .rollout
            .status
            .pinned
            .get(work.step)
            .map(|pinned| Key::global(if work.config.is_some() { "its config" } else { &pinned.step.image }));
        let step = match work.leg().map(|leg| &leg.to) {
            Some(Some(to)) => format!("the hop to {}", to.version),
            Some(None) => "its workers".into(),
            None => format!(
                "step {} of {}, {}",
                work.step + 1,
                self.rules.steps.len(),
                policy.or(image).unwrap_or_default()
            ),
        };
        let by = grant.deadline.map(|deadline| format!("; it fails at {deadline}")).unwrap_or_default();
        let mut doctor = Doctor { rollout: self.rollout, scene, now, wanted: &mut BTreeSet::new() };
        let heard = gate::Heard::of(&scene.world, target, &grant);
        let health = doctor.at_step(&self.rules, target, &grant, heard);
        let is_confirmed = heard.answer.is_some_and(|answer| answer.commit == Some(CommitState::Confirmed));
        let wait: Wait = match (health, work.healthy_since) {
            _ if let Some(order) = work.backup.as_ref().filter(|it| !it.is_done) => {
                Reason::BackingUp.because(self.errand(errands::BACKUP, order, target, scene))
            }
            _ if work.awaits.is_empty() && super::is_unready(self.rollout, &self.rules, &work) => {
                Reason::Starting.because("its next step is being checked")
            }
            _ if grant.turn == 0 && work.awaits.is_empty() => Reason::Starting.because(match &*work.message {
                "" => "it begins after a roll call".into(),
                silent => format!("it begins once these have answered the hub: {silent}"),
            }),
            _ if grant.turn == 0 => {
                Reason::Group.because(format!("it starts once these have their grants: {}", crate::some(&work.awaits)))
            }
            _ if scene.world.presence(target) == Presence::Unknown => {
                Reason::Reconnecting.because("it has not reached this hub yet")
            }
            (health, _) if let Some(node) = scene.world.node(target).filter(|_| !work.undoing && !is_confirmed) => {
                let why = match health {
                    Health::Bad(why) if scene.world.presence(target) != Presence::Live => why,
                    _ if work.config.is_some() && !work.message.is_empty() => format!("on trial: {}", work.message),
                    _ => trial::doing(node),
                };
                let by = grant.deadline.map(|at| format!("; it fails if it reports a revert, or at {at}"));
                Reason::OnTrial.because(format!("{step}: {why}{}", by.unwrap_or_default()))
            }
            _ if let Some(node) = scene.world.node(target).filter(|it| work.undoing && it.trial.is_some()) => {
                Reason::Undoing.because(format!("it is being restored: {}{by}", node.headline()))
            }
            _ if work.undoing => Reason::Undoing.because(format!("it is being restored{by}")),
            (Health::Bad(why), _) => Reason::Remediating.because(format!("{step}: {why}{by}")),
            (_, Some(since)) => Reason::Soaking.because(format!(
                "{step}: it must stay healthy for {} more",
                brief(since.plus(self.rules.soak).since(now) + 1)
            )),
            _ if !work.message.is_empty() => Reason::Unhealthy.because(format!("{step}: {}{by}", work.message)),
            _ => Reason::AwaitingVerdict.because(format!("{step}: its health is being checked")),
        };
        Cause { clears_at: grant.until.filter(|at| *at >= now), ..wait.into() }
    }
}
