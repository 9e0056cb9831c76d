//! Which targets each stage takes, and when it is over.

use super::Field;
use super::roster::State;
use super::rules::Takes;
use crate::Reason;
use crate::limits::Limits;
use crate::terrain::Id;

impl Field<'_> {
    pub(super) fn last_stage(&self) -> usize {
        self.rules.stages.len() - 1
    }

    /// If an edit has removed the stage, the rollout goes back to the latest that changed a target. No edit takes it
    /// past a canary, or a stage that lacks its approval.
    pub(super) fn running_stage(&self) -> usize {
        let mut canaries =
            self.rollout.spec.canaries.iter().filter_map(|name| Some(self.seats[self.terrain.id(name)?].state));
        if canaries.any(|state| state.is_waiting() || state == State::Busy) {
            return 0;
        }
        let latest = || self.seats.iter().filter_map(|seat| seat.started).max().map_or(0, usize::from);
        let stage = self.rules.stage(&self.rollout.status.stage).unwrap_or_else(latest);
        (0..stage).find(|earlier| !self.is_approved(*earlier) && self.has_work()).unwrap_or(stage)
    }

    /// A rollback has no stages.
    pub(super) fn enter_stage(&mut self, stage: usize, limits: &mut Limits) {
        self.stage = if self.is_undoing() { self.last_stage() } else { stage.min(self.last_stage()) };
        let started = self.seats.iter().filter(|seat| seat.started.is_some()).count();
        self.quota = match self.rules.stages[self.stage].takes {
            Takes::Share(share) => {
                share.limit(self.total).saturating_sub(started).max(usize::from(self.started_here() == 0))
            }
            _ => 0,
        };
        let pilot = self.rules.stages[self.stage].pilot.filter(|_| self.quota > 0);
        self.pilot = pilot.and_then(|pilot| self.choose_pilot(pilot, limits));
        let is_unfinished = |name: &&String| {
            let state = self.terrain.id(name).map(|id| self.seats[id].state);
            !matches!(state, Some(State::Done | State::Unneeded | State::Unplaced))
        };
        self.canary = self.rollout.spec.canaries.iter().find(is_unfinished).and_then(|name| self.terrain.id(name));
        self.find_groups(limits);
    }

    pub(super) fn started_here(&self) -> usize {
        self.seats.iter().filter(|seat| seat.started == Some(self.stage as u16)).count()
    }

    pub(super) fn is_approved(&self, stage: usize) -> bool {
        let rule = &self.rules.stages[stage];
        !rule.needs_approval || self.rollout.is_approved(&rule.name)
    }

    /// Whether the running stage, or an earlier one, takes the target.
    pub(super) fn is_in_stage(&self, id: Id) -> bool {
        let seat = &self.seats[id];
        match seat.reserved.map(usize::from) {
            _ if self.stage == 0 => self.canary == Some(id),
            _ if seat.started.is_some() => true,
            Some(stage) => stage <= self.stage,
            None => self.quota > 0 && self.pilot.is_none_or(|pilot| pilot == id),
        }
    }

    /// The canaries that are not through, but that have no seat: they were deleted, or are not selected.
    pub(super) fn lost_canaries(&self) -> impl Iterator<Item = &String> {
        let is_lost = |name: &&String| {
            self.terrain.id(name).is_none_or(|id| matches!(self.seats[id].state, State::Out | State::Dropped))
        };
        self.rollout.spec.canaries.iter().filter(|_| self.stage == 0).filter(is_lost)
    }

    /// The targets that the stage would take if they could be changed.
    pub(super) fn deferred(&self) -> impl Iterator<Item = Id> {
        (0..self.seats.len()).filter(|id| matches!(self.seats[*id].state, State::Deferred(_)) && self.is_in_stage(*id))
    }

    /// A stage does not wait for a deferred target, unless it has tested nothing without it. The last one does.
    pub(super) fn is_stage_over(&self) -> bool {
        let waits_for_all = self.stage == 0 || self.stage == self.last_stage() || self.started_here() == 0;
        let skips = self.rollout.spec.skip_unreachable && self.stage > 0;
        let is_awaited = |id: Id| !skips || self.seats[id].state != State::Deferred(Reason::Offline);
        self.busy == 0
            && !self.has_ready()
            && self.lost_canaries().next().is_none()
            && !(waits_for_all && self.deferred().any(is_awaited))
    }

    pub(super) fn has_work(&self) -> bool {
        self.seats.iter().any(|seat| seat.state.is_waiting())
    }
}
