//! A Rollout's phase and stage: the commands that it was given, its start, its halts and its end.

use std::collections::BTreeSet;

use waveguide_api::resources::RolloutPhase::*;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object, Time};

use super::health::{Doctor, Health};
use super::roster::State;
use super::summary::{Note, Summary};
use super::{Field, objections, pin_all, pinned_policies, restored};
use crate::assignment::Outcomes;
use crate::cgu::Notice;
use crate::limits::Limits;
use crate::sources::Wants;
use crate::{Presence, ProbeKey, Scene, Survey, gate, ocm, precache};

/// One evaluation's result. Nothing in it is lost if it is never stored: the next evaluation gives it again.
#[derive(Debug, Default)]
pub struct Review {
    pub status: RolloutStatus,
    /// Whether the gate would act differently on this status. If not, only people read what has changed.
    pub is_decisive: bool,
    pub notices: Vec<Notice>,
    pub outcomes: Outcomes,
    /// The health checks to keep running.
    pub probes: BTreeSet<ProbeKey>,
    pub wants: Wants,
    /// When to evaluate again even if nothing changes.
    pub wake: Option<Time>,
}

/// The counts of reasons take a look at every waiting target. Unless the review is `thorough`, or decisive, it leaves
/// the status as it is.
pub fn review(stored: &Rollout, scene: &Scene, survey: &mut Survey, now: Time, thorough: bool) -> Review {
    let (mut draft, mut out) = (stored.clone(), Review { status: stored.status.clone(), ..Review::default() });
    obey(&mut draft, scene, now);
    if draft.phase().has_ended() && draft.phase() == stored.phase() {
        return out;
    }
    draft.status.after_restore = restored::restore_of(&draft, scene).is_some();
    survey.update(scene);
    if !draft.phase().has_ended() && scene.supersedes(&draft) {
        give_way(&mut draft, scene, now);
    }
    let mut note = Note::None;
    if draft.phase() == Preparing {
        note = prepare(&mut draft, scene, survey, now);
    }
    let mut limits = Limits::new(survey, &scene.world, &scene.world.ledger.grants, now);
    limits.is_partial = scene.is_partial;
    if draft.phase() != Preparing && !draft.phase().has_ended() {
        let field = Field::new(&draft, scene, survey, scene.world.ledger, &mut limits);
        let mut run = Run { field, scene, status: draft.status.clone(), now, out: &mut out };
        note = run.advance(&mut limits, thorough);
        draft.status = run.status;
    }

    let decisive = |it: &RolloutStatus| {
        (
            it.phase,
            it.stage.clone(),
            it.soaking_since,
            it.lapsed_since,
            it.undoing,
            it.attempt(),
            it.resumes,
            it.superseded,
            it.after_restore,
        )
    };
    out.is_decisive = decisive(&draft.status) != decisive(&stored.status);
    if out.is_decisive || thorough {
        let field = Field::new(&draft, scene, survey, scene.world.ledger, &mut limits);
        (out.status, out.notices) = Summary { field, scene, survey, note, now }.write(&stored.status, &mut limits);
    }
    out
}

/// Acts on `abort`, `rollback`, `retry` and `resume`.
fn obey(rollout: &mut Rollout, scene: &Scene, now: Time) {
    let (retries, resumes) = (rollout.times_told(steer::RETRY), rollout.times_told(steer::RESUME));
    let (aborts, rolls_back, phase) =
        (rollout.is_told(steer::ABORT), rollout.is_told(steer::ROLLBACK) && scene.ocm.is_none(), rollout.phase());
    let outage_retries = rollout.times_told(steer::RETRY_OUTAGES);
    let status = &mut rollout.status;
    let running = if status.undoing { RollingBack } else { InProgress };
    let next = match phase {
        _ if aborts && !phase.has_ended() => Aborted,
        _ if aborts => phase,
        Preparing if rolls_back => Aborted,
        _ if rolls_back && status.started_at.is_some() && (!status.undoing || phase == Aborted) => {
            turn_back(status);
            RollingBack
        }
        Halted | Failed | RolledBack if retries > status.retries || outage_retries > status.outage_retries => running,
        Halted if resumes > status.resumes => running,
        _ => phase,
    };
    if retries > status.retries && !next.has_ended() {
        status.retries = retries;
        // A deleted target that the spec names is counted as such.
        let is_lost = |name: &String| {
            !status.undoing && scene.world.presence(name) == Presence::Deleted && !rollout.spec.targets.contains(name)
        };
        status.lost += std::mem::take(&mut status.failures).into_keys().filter(is_lost).count();
    }
    if !next.has_ended() {
        status.outage_retries = status.outage_retries.max(outage_retries);
    }
    status.resumes = status.resumes.max(resumes);
    set_phase(status, next, now);
}

/// It lets the nodes that are on trial finish: ending their grants would only restart them once more.
fn give_way(rollout: &mut Rollout, scene: &Scene, now: Time) {
    let is_open = |(target, grant): (&String, &Grant)| {
        scene.world.ledger.held_by(target, rollout.id()).is_some()
            && grant.work.as_deref() != scene.outcome(target, rollout.id())
    };
    let is_busy = scene.world.ledger.grants.iter().any(is_open);
    rollout.status.superseded = true;
    if !is_busy {
        set_phase(&mut rollout.status, Aborted, now);
    }
}

fn turn_back(status: &mut RolloutStatus) {
    let failures = std::mem::take(&mut status.failures);
    if !status.undoing {
        (status.earlier_failures, status.lost, status.counts) = (failures, 0, Tally::default());
    }
    (status.undoing, status.soaking_since, status.lapsed_since) = (true, None, None);
}

fn set_phase(status: &mut RolloutStatus, phase: RolloutPhase, now: Time) {
    status.phase = Some(phase);
    status.ended_at = status.ended_at.or(Some(now)).filter(|_| phase.has_ended());
}

/// Pins the steps, and starts unless something is wrong or the rollout is paused.
fn prepare(rollout: &mut Rollout, scene: &Scene, survey: &Survey, now: Time) -> Note {
    let (pinned, mut against) = pin_all(rollout, scene);
    rollout.status.pinned = pinned;
    if let Some(problem) = Problems::of(rollout).first_error() {
        return Note::Objection("InvalidSpec", problem.to_string());
    }
    if let Some(why) = ocm::bar(rollout, scene) {
        return Note::Objection("Unsupported", why);
    }
    if let Some(why) = queue(rollout, scene) {
        return Note::Objection(Rollout::QUEUED, why);
    }
    match precache::of_rollout(rollout, &pinned_policies(rollout, &scene.world), scene) {
        Ok(spec) => rollout.status.precache = spec,
        Err((reason, message)) if against.is_empty() => return Note::Objection(reason, message),
        Err(_) => {}
    }
    against.splice(0..0, objections(rollout, scene, survey));
    if let Some(first) = against.first() {
        return Note::Objection(
            first.reason,
            Vec::from_iter(against.iter().take(3).map(ToString::to_string)).join(". "),
        );
    } else if !rollout.is_paused() && !scene.is_partial {
        (rollout.status.phase, rollout.status.started_at) = (Some(InProgress), Some(now));
    }
    Note::None
}

/// Why `spec.after` keeps it from starting. A misspelt name must not read as a rollout that has ended.
fn queue(rollout: &Rollout, scene: &Scene) -> Option<String> {
    rollout.spec.after.iter().find_map(|name| {
        match scene.rollouts.get(&Key::new(rollout.ns(), name)).map(|it| it.phase()) {
            None => Some(format!("It starts after {name}, and there is no such Rollout; take it out of spec.after")),
            Some(Halted) => Some(format!("It starts after {name}, which has halted; retry, roll back or abort that")),
            Some(phase) => (!phase.has_ended()).then(|| format!("It starts after {name}, which has not ended")),
        }
    })
}

pub(super) struct Run<'a> {
    pub field: Field<'a>,
    pub scene: &'a Scene<'a>,
    pub status: RolloutStatus,
    pub now: Time,
    pub out: &'a mut Review,
}

impl Run<'_> {
    fn advance(&mut self, limits: &mut Limits, thorough: bool) -> Note {
        self.note_targets();
        self.note_nodes(limits);
        self.note_clusters(thorough);
        self.note_stage();
        let rollout = self.field.rollout;
        if self.field.barred.is_some() {
            self.status.phase = Some(Halted);
        } else if self.field.has_failed() && rollout.spec.on_failure == Some(OnFailure::Rollback) {
            let cause = self.field.failure();
            self.field.list_failures(&mut self.status.failures, self.scene);
            turn_back(&mut self.status);
            self.status.phase = Some(RollingBack);
            return Note::TurnedBack(cause);
        } else if self.field.has_failed() {
            self.status.phase = Some(Halted);
        }
        // A staged edit has no targets until it is made, which must not read as its end.
        let is_superseded = self.scene.supersedes(rollout);
        let is_kept_open = |stage| is_superseded || rollout.is_joint() && rollout.awaits_commit() && stage > 0;
        while !is_kept_open(self.field.stage)
            && !self.field.is_stopped()
            && !self.scene.is_partial
            && self.field.is_stage_over()
        {
            if !self.field.is_approved(self.field.stage) && self.field.has_work() {
                return Note::None;
            } else if let Some(note) = self.soak(limits) {
                return note;
            } else if self.field.stage == self.field.last_stage() {
                self.finish();
                break;
            }
            self.field.enter_stage(self.field.stage + 1, limits);
            self.note_stage();
        }
        (self.status.soaking_since, self.status.lapsed_since) = (None, None);
        Note::None
    }

    /// A soak belongs to one stage.
    fn note_stage(&mut self) {
        let (status, name) = (&mut self.status, &self.field.rules.stages[self.field.stage].name);
        if status.stage != *name {
            (status.stage, status.soaking_since, status.lapsed_since) = (name.clone(), None, None);
        }
    }

    pub(super) fn record(&mut self, target: &str, work: Work) {
        self.out.outcomes.entry(target.into()).or_default().insert(self.field.rollout.id().into(), work);
    }

    /// Records the targets that need no grant, and keeps the checks of the others running.
    fn note_targets(&mut self) {
        let (rollout, ledger) = (self.field.rollout, self.scene.world.ledger);
        for id in 0..self.field.seats.len() {
            let seat = self.field.seats[id];
            if !seat.is_news && seat.doubt.is_none() && seat.state != State::Busy {
                continue;
            }
            let target = self.field.terrain.name(id);
            if let Some(doubt) = seat.doubt {
                self.settle_doubt(target, doubt);
            } else if seat.is_news && ledger.held_by(target, rollout.id()).is_none() {
                let state = if seat.state == State::Unneeded { WorkState::Unneeded } else { WorkState::Unplaced };
                self.record(target, Work { state, ..Work::default() });
            } else if seat.state == State::Busy && !rollout.spec.health_checks.is_empty() && !rollout.status.undoing {
                let mut doctor = Doctor { rollout, scene: self.scene, now: self.now, wanted: &mut self.out.probes };
                if let Some(grant) = ledger.grants.get(target) {
                    doctor.at_step(&self.field.rules, target, grant, gate::Heard::of(&self.scene.world, target, grant));
                }
            }
        }
    }

    /// `None` once the stage's targets have been healthy together for its soak. One that stays unhealthy for as long
    /// as a step may take has failed.
    fn soak(&mut self, limits: &mut Limits) -> Option<Note> {
        let (field, now) = (&self.field, self.now);
        let (soak, rules) = (Some(field.rules.stages[field.stage].soak).filter(|soak| *soak > 0)?, field.rules.clone());
        let watched = (0..field.seats.len())
            .filter(|id| field.seats[*id].state == State::Done && field.seats[*id].started == Some(field.stage as u16));
        let (mut unhealthy, mut is_unknown, mut lapse, mut shown) = (Vec::new(), false, None, None::<Time>);
        let mut doctor = Doctor { rollout: field.rollout, scene: self.scene, now, wanted: &mut self.out.probes };
        for (id, target) in watched.map(|id| (id, field.terrain.name(id))) {
            // A later step may undo an earlier one on purpose, so only the last one that it took counts.
            let pin = self
                .scene
                .outcome(target, field.rollout.id())
                .and_then(|work| rules.steps.get(work.step)?.policy.as_ref());
            let own = pin.and_then(|pin| self.scene.estate.pin_for(target, field.rollout.id(), pin));
            let verdict = own.and_then(|pin| self.scene.world.observed(target)?.on(&pin.name, &pin.revision));
            match doctor.examine(target, format!("stage {}", self.status.stage), verdict) {
                Health::Good { last_lapse, shown_at } => {
                    (lapse, shown) = (lapse.max(last_lapse), Some(shown.unwrap_or(now).min(shown_at)))
                }
                Health::Unknown => is_unknown = true,
                Health::Bad(why) | Health::Failing(why) => unhealthy.push((id, why, pin)),
            }
        }
        if let Some((id, why, _)) = unhealthy.first() {
            let note = Note::Lapsed(format!("{}: {why}", field.terrain.name(*id)));
            let (since, timeout) = (*self.status.lapsed_since.get_or_insert(now), rules.timeout(0, true));
            (self.status.soaking_since, self.out.wake) =
                (None, Some(since.plus(timeout + 1)).filter(|wake| *wake > now));
            for (id, why, pin) in
                unhealthy.into_iter().filter(|(id, ..)| now.since(since) > timeout && !limits.is_taken(*id))
            {
                let (target, message) =
                    (self.field.terrain.name(id), format!("not healthy during its stage's soak: {why}"));
                let (earlier, policy) = (
                    self.scene.outcome(target, self.field.rollout.id()),
                    pin.map(|pin| pin.name.clone()).unwrap_or_default(),
                );
                let (state, attempt) = (WorkState::Failed, self.status.attempt());
                self.record(
                    target,
                    Work {
                        state,
                        attempt,
                        since: Some(now),
                        unwell: true,
                        policy,
                        message,
                        ..earlier.cloned().unwrap_or_default()
                    },
                );
            }
            return Some(note);
        } else if is_unknown {
            self.status.soaking_since = None;
            return Some(Note::Soaking(None));
        }
        let since = self.status.soaking_since.filter(|since| lapse <= Some(*since)).unwrap_or(now);
        (self.status.soaking_since, self.status.lapsed_since) = (Some(since), None);
        if shown?.since(since) > soak {
            self.status.soaking_since = None;
            return None;
        }
        self.out.wake = Some(since.plus(soak + 1)).filter(|wake| *wake > now);
        Some(Note::Soaking(Some(since.plus(soak))))
    }

    /// The end is announced only once every outcome is stored and the connected agents have stopped.
    fn finish(&mut self) {
        let (field, undoing) = (&self.field, self.status.undoing);
        if !self.out.outcomes.is_empty()
            || gate::is_winding_down(&self.scene.world, field.rollout.id())
            || (field.total == 0 && field.rollout.config_step().is_none() || field.rollout.spec.standing) && !undoing
        {
            return;
        }
        let phase = if undoing {
            RolledBack
        } else if field.failures > 0 {
            Failed
        } else {
            Complete
        };
        set_phase(&mut self.status, phase, self.now);
    }
}
