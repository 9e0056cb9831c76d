//! The part of a Rollout's status that is for people: counts, conditions, and the events that go with them.

use std::collections::BTreeMap;

use waveguide_api::resources::RolloutPhase::*;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Object, Time, clip};

use super::Field;
use super::roster::State;
use crate::cgu::Notice;
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Reason, Scene, Survey, some};

const MAX_LISTED_FAILURES: usize = 100;

/// What a review found that the status alone does not show.
pub(super) enum Note {
    None,
    Objection(&'static str, String),
    /// With its end, once it has begun.
    Soaking(Option<Time>),
    Lapsed(String),
    TurnedBack(String),
}

pub(super) struct Summary<'a> {
    pub field: Field<'a>,
    pub scene: &'a Scene<'a>,
    pub survey: &'a Survey,
    pub note: Note,
    pub now: Time,
}

impl Field<'_> {
    pub(super) fn having(&self, holds: impl Fn(State) -> bool) -> Vec<Id> {
        (0..self.seats.len()).filter(|id| holds(self.seats[*id].state)).collect()
    }

    /// Why it stops.
    pub(super) fn failure(&self) -> String {
        let most = self.rules.failures.rounded_down(self.total);
        match self.failed_canary {
            _ if let Some(why) = &self.barred => why.clone(),
            Some(id) => {
                let name = self.terrain.name(id);
                let is_canary =
                    self.rollout.config_step().is_some() || self.rollout.spec.canaries.iter().any(|it| it == name);
                format!("The {} {name} failed", if is_canary { "canary" } else { "gateway" })
            }
            None if self.failures > most => format!("{} failed, and maxFailures allows {most}", self.failed_names()),
            None if self.is_on_ocm => "It was halted, and the cause is gone".into(),
            None => "Too many targets had failed".into(),
        }
    }

    /// Brings the list up to date. A deleted target's entry stays.
    pub(super) fn list_failures(&self, failures: &mut BTreeMap<String, String>, scene: &Scene) {
        failures.retain(|name, _| self.terrain.id(name).is_none_or(|id| self.seats[id].state == State::Failed));
        for target in self.having(|state| state == State::Failed).into_iter().map(|id| self.terrain.name(id)) {
            if failures.len() < MAX_LISTED_FAILURES {
                let work = super::explain::work(self.rollout, scene, target);
                failures.insert(target.into(), work.map(|work| work.message.clone()).unwrap_or_default());
            }
        }
    }

    fn failed_names(&self) -> String {
        let deleted = self.rollout.status.failures.keys().filter(|name| self.terrain.id(name).is_none());
        some(
            self.having(|state| state == State::Failed)
                .into_iter()
                .map(|id| self.terrain.name(id))
                .chain(deleted.map(String::as_str)),
        )
    }
}

impl Summary<'_> {
    pub fn write(mut self, old: &RolloutStatus, limits: &mut Limits) -> (RolloutStatus, Vec<Notice>) {
        let (rollout, now) = (self.field.rollout, self.now);
        let (mut status, phase) = (rollout.status.clone(), rollout.phase());
        let is_usable = !matches!(self.note, Note::Objection(..));
        if is_usable && !phase.has_ended() && self.field.has_ready() {
            self.field.find_order(self.survey, &self.scene.world, now);
        }
        let waiting = self.field.having(State::is_waiting);
        let reasons = Vec::from_iter(waiting.iter().filter(|_| !phase.has_ended()).map(|id| match is_usable {
            true => (*id, self.field.hindrance(*id, limits).reason()),
            false if matches!(self.note, Note::Objection(Rollout::QUEUED, _)) => (*id, Reason::Blocked),
            false => (*id, Reason::Invalid),
        }));
        status.waiting = BTreeMap::new();
        reasons.iter().for_each(|(_, reason)| *status.waiting.entry(reason.to_string()).or_default() += 1);
        self.count(&mut status, waiting.len());
        status.stage.clone_from(&self.field.rules.stages[self.field.stage].name);
        status.observed_generation = rollout.metadata.generation;
        if phase == Preparing {
            (status.pinned, status.precache) = Default::default();
        }

        let (reason, mut message) = self.headline(&status, &reasons);
        let has_stopped = phase.has_ended() || phase == Halted;
        if has_stopped && rollout.update().is_some() {
            let is_paused =
                |id: &Id| self.work(*id).and_then(|it| it.update.as_ref()).is_some_and(|it| !it.paused.is_empty());
            let paused = Vec::from_iter((0..self.field.seats.len()).filter(is_paused));
            message.extend(
                (!paused.is_empty())
                    .then(|| format!(". Pools are left paused on {}", self.field.terrain.some(&paused))),
            );
        }
        let is_over = |reason, message| Condition::new("Finished", phase.has_ended(), reason, message);
        let conditions = [
            self.feasibility(&reasons, limits).filter(|_| is_usable && !phase.has_ended()),
            Some(Condition::new(
                "Progressing",
                matches!(phase, InProgress | RollingBack) && reason != "Paused",
                reason,
                &message,
            )),
            Some(if phase.has_ended() { is_over(reason, message.as_str()) } else { is_over("NotYet", "") }),
            Some(match has_stopped || status.undoing {
                true => Condition::new("Succeeded", phase == Complete, reason, &message),
                false => Condition::new("Succeeded", None, "NotYet", ""),
            }),
        ];
        for condition in conditions.into_iter().flatten() {
            Condition { observed_generation: status.observed_generation, ..condition }.set(&mut status.conditions, now);
        }
        let notices = self.notices(old, &status, reason, &message);
        (status, notices)
    }

    fn work(&self, id: Id) -> Option<&Work> {
        super::explain::work(self.field.rollout, self.scene, self.field.terrain.name(id))
    }

    fn count(&self, status: &mut RolloutStatus, waiting: usize) {
        let (field, terrain) = (&self.field, self.field.terrain);
        let count = |state: State| field.seats.iter().filter(|seat| seat.state == state).count();
        let is_gone =
            |name: &&String| !status.undoing && terrain.id(name).is_none() && !status.failures.contains_key(*name);
        let (named, has_ended) =
            (field.rollout.spec.targets.iter().filter(is_gone).count(), field.rollout.phase().has_ended());
        if status.undoing {
            // Only a deletion takes a target out of a rollback.
            status.lost = status.counts.total.saturating_sub(field.total);
        }
        let deleted = named + status.lost;
        let partly_undone = count(State::Undone { is_partly: true });
        let failed = field.having(|state| state == State::Failed).into_iter();
        status.counts = Tally {
            total: field.total + deleted,
            working: if has_ended { 0 } else { field.busy },
            waiting: if has_ended { 0 } else { waiting },
            done: count(State::Done),
            unneeded: count(State::Unneeded),
            skipped: count(State::Unplaced)
                + count(State::Dropped)
                + deleted
                + if has_ended { waiting + field.busy } else { 0 },
            failed: field.failures,
            outages: failed.filter(|id| self.work(*id).is_some_and(|work| work.is_outage)).count(),
            rolled_back: count(State::Undone { is_partly: false }) + partly_undone,
            partly_undone,
        };
        field.list_failures(&mut status.failures, self.scene);
        // A group's members wait for their head, which says nothing of the step.
        let done = field.having(|state| state == State::Done).into_iter().filter_map(|id| self.work(id));
        let done = Vec::from_iter(done.filter(|work| work.slack == 0));
        if !done.is_empty() {
            let median = |step: usize| {
                let mut took =
                    Vec::from_iter(done.iter().filter_map(|work| work.took.get(step).copied()).filter(|it| *it > 0));
                took.sort_unstable();
                took.get(took.len() / 2).copied().unwrap_or(0)
            };
            status.step_seconds = (0..field.rules.steps.len()).map(median).collect();
        }
    }

    fn feasibility(&self, reasons: &[(Id, Reason)], limits: &mut Limits) -> Option<Condition> {
        let stuck =
            Vec::from_iter(reasons.iter().filter(|(_, reason)| *reason == Reason::Impossible).map(|(id, _)| *id));
        let Some(&first) = stuck.first() else {
            return Some(Condition::new("Feasible", true, "Feasible", "Every limit can be met"));
        };
        let (terrain, ask) = (self.field.terrain, self.field.next_ask(first));
        let block = limits.impossible(ask)?;
        let cause = limits.explain(block, ask, self.scene.world.ledger).wait.message;
        let message = format!(
            "No limit will ever admit {}. For {}: {cause}. Change the limit, or run `waveguide rollout approve {} --target {1}`",
            terrain.some(&stuck),
            terrain.name(first),
            self.field.rollout.name()
        );
        Some(Condition::new("Feasible", false, "Impossible", message))
    }

    fn headline(&self, status: &RolloutStatus, reasons: &[(Id, Reason)]) -> (&'static str, String) {
        let (field, counts, name) = (&self.field, &status.counts, self.field.rollout.name());
        let (tally, stage) = (tally(counts, status.undoing), &status.stage);
        let first = status.earlier_failures.first_key_value();
        let earlier =
            first.map(|(target, why)| format!(". Before that, {target} had failed: {why}")).unwrap_or_default();
        let deferred = Vec::from_iter(field.deferred());
        let is_only_deferred = field.busy == 0 && !field.has_ready() && !deferred.is_empty();
        match (field.rollout.phase(), &self.note, field.obstacle()) {
            (Complete, ..) if counts.skipped > 0 => ("CompletedWithSkips", tally),
            (Complete, ..) => ("Completed", tally),
            (Failed, ..) => ("CompletedWithFailures", format!("{tally}: {}", field.failed_names())),
            (Aborted, ..) if status.superseded => ("Superseded", format!("A newer edit took its place. {tally}")),
            (Aborted, ..) => ("Aborted", tally),
            (_, _, Some(Reason::Superseded)) => {
                ("Superseded", format!("A newer edit takes its place once its nodes are through. {tally}"))
            }
            (RolledBack, ..) if counts.failed + counts.partly_undone + counts.skipped > 0 => {
                let is_left = |it| matches!(it, State::Failed | State::Deferred(_) | State::Undone { is_partly: true });
                let left = field.having(is_left);
                let left = if left.is_empty() { "targets that were deleted".into() } else { field.terrain.some(&left) };
                ("RolledBackInPart", format!("{tally}; not all could be undone on {left}{earlier}"))
            }
            (RolledBack, ..) => ("RolledBack", tally + &earlier),
            (Halted, ..) if field.is_on_ocm => {
                let remedy = if field.has_failed() && field.barred.is_none() { "retry" } else { "resume" };
                ("Halted", format!("{}; {remedy} or abort. {tally}", field.failure()))
            }
            (Halted, ..) if counts.outages > 0 => {
                let advice =
                    format!("{} reverted in an outage, and `retry --outages` tries only those again", counts.outages);
                ("Halted", format!("{}; retry, roll back or abort. {advice}. {tally}", field.failure()))
            }
            (Halted, ..) if field.rollout.is_joint() => {
                ("Halted", format!("{}; retry, or run `waveguide config unstage {name}`. {tally}", field.failure()))
            }
            (Halted, ..) if field.rollout.config_step().is_some() => {
                ("Halted", format!("{}; undo or mend the edit, or retry. {tally}", field.failure()))
            }
            (Halted, ..) if field.rollout.update().is_some() => {
                ("Halted", format!("{}; retry or abort. {tally}", field.failure()))
            }
            (Halted, ..) => ("Halted", format!("{}; retry, roll back or abort. {tally}", field.failure())),
            (_, Note::Objection(reason, message), _) => (reason, message.clone()),
            (_, Note::TurnedBack(cause), _) => ("RollingBack", format!("{cause}; rolling back")),
            (_, _, Some(Reason::Invalid)) => ("InvalidSpec", field.rules.fault.clone().unwrap_or_default()),
            (_, _, Some(Reason::Paused)) => ("Paused", format!("Paused: {tally}")),
            (_, _, Some(Reason::Preparing)) if !field.rules.has_images() => {
                let (reason, verb) =
                    if field.rules.precaches { ("PreCaching", "Pre-caching on") } else { ("Checking", "Checking") };
                (reason, format!("{verb} {}. {tally}", field.terrain.some(&field.unprepared)))
            }
            (_, _, Some(Reason::Preparing)) => {
                ("PreparingImages", format!("Preparing {}. {tally}", field.terrain.some(&field.unprepared)))
            }
            (_, _, Some(Reason::AwaitingCommit)) if field.rollout.is_joint() => (
                "AwaitingCommit",
                format!("Edits of its nodes are staged: run `waveguide rollout commit {name}`. {tally}"),
            ),
            (_, _, Some(Reason::AwaitingCommit)) if field.has_ready() => (
                "AwaitingCommit",
                format!("Every reachable node is prepared: run `waveguide rollout commit {name}`. {tally}"),
            ),
            (_, _, Some(Reason::AwaitingApproval)) => (
                "AwaitingApproval",
                format!("The stage {stage} needs approval: run `waveguide rollout approve {name}`. {tally}"),
            ),
            (_, Note::Soaking(Some(end)), _) => ("Soaking", format!("The stage {stage} soaks until {end}. {tally}")),
            (_, Note::Soaking(None), _) => {
                ("Soaking", format!("The stage {stage} soaks once its health is known. {tally}"))
            }
            (_, Note::Lapsed(why), _) => ("Unhealthy", format!("The stage {stage} cannot soak: {why}")),
            _ if field.lost_canaries().next().is_some() => (
                "TargetNotFound",
                format!(
                    "These canaries are deleted, or no longer selected: {}; name others",
                    some(field.lost_canaries())
                ),
            ),
            _ if field.rollout.spec.standing
                && !status.undoing
                && field.stage == field.last_stage()
                && field.busy == 0
                && !field.has_ready() =>
            {
                ("Standing", format!("It stands by for further nodes; abort ends it. {tally}"))
            }
            _ if field.total == 0 && !status.undoing && field.rollout.config_step().is_none() => {
                ("NoTargets", "No target is selected any more; abort ends the wait".into())
            }
            _ if is_only_deferred => {
                let why =
                    reasons.iter().find(|(id, _)| *id == deferred[0]).map_or(Reason::Offline, |(_, reason)| *reason);
                (
                    "WaitingForTargets",
                    format!("Waiting for {} ({why}); abort ends the wait. {tally}", field.terrain.some(&deferred)),
                )
            }
            (phase, ..) => {
                let each = Vec::from_iter(status.waiting.iter().map(|(reason, count)| format!("{count} {reason}")));
                let waits = if each.is_empty() { String::new() } else { format!("; waiting: {}", each.join(", ")) };
                (if phase == RollingBack { "RollingBack" } else { "InProgress" }, tally + &waits)
            }
        }
    }

    fn notices(&self, old: &RolloutStatus, new: &RolloutStatus, headline: &str, message: &str) -> Vec<Notice> {
        let (rollout, mut all) = (self.field.rollout, Vec::new());
        let mut tell = |reason: &'static str, text: &str, cluster: Option<&String>| {
            let note = clip(&format!("Rollout {}: {text}", rollout.name()), 1024).into();
            all.push(Notice { reason, action: reason, note, cluster: cluster.cloned(), ..Notice::default() });
        };
        let targets = format!("{} target{}", new.counts.total, if new.counts.total == 1 { "" } else { "s" });
        if old.started_at.is_none() && new.started_at.is_some() {
            tell("Started", &format!("started on {targets}"), None);
        }
        let earlier = new.earlier_failures.iter().filter(|_| !old.undoing);
        for (target, why) in
            new.failures.iter().chain(earlier).filter(|(target, _)| !old.failures.contains_key(*target))
        {
            tell("TargetFailed", &format!("{target} failed: {why}"), Some(target));
        }
        if let Note::TurnedBack(_) = self.note {
            tell("Halted", message, None);
        }
        let was = Condition::find(&old.conditions, "Progressing").map(|it| (it.reason.as_str(), &old.stage));
        if ["AwaitingApproval", "AwaitingCommit"].contains(&headline) && was != Some((headline, &new.stage)) {
            tell("ApprovalNeeded", message, None);
        }
        match rollout.phase() {
            _ if old.phase == new.phase => {}
            Preparing => {}
            InProgress if old.started_at.is_none() => {}
            InProgress => tell("Resumed", "carries on", None),
            RollingBack => tell("RollingBack", &format!("rolling back {targets}"), None),
            Halted => tell("Halted", message, None),
            Complete => tell("Succeeded", message, None),
            Failed => tell("Failed", message, None),
            Aborted => tell("Aborted", message, None),
            RolledBack => tell("RolledBack", message, None),
        }
        all
    }
}

/// Such as `7 of 9 done, 1 failed, 1 skipped`.
fn tally(counts: &Tally, undoing: bool) -> String {
    let (count, word) =
        if undoing { (counts.rolled_back, "rolled back") } else { (counts.done + counts.unneeded, "done") };
    let others = [(counts.working, "in progress"), (counts.failed, "failed"), (counts.skipped, "skipped")];
    let others = others.into_iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}"));
    format!("{count} of {} {word}{}", counts.total, String::from_iter(others))
}
