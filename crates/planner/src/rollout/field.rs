//! One Rollout at one instant: its targets, and which of them may start.

use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::groups::{Groups, Party};
use super::order::Order;
use super::roll_call::returning;
use super::roster::{Roster, Seat, State, Usher};
use super::rules::Rules;
use crate::gate::MAX_GRANTS;
use crate::limits::{Ask, Block, Limits, Waiver};
use crate::terrain::{Id, Terrain};
use crate::{Reason, Scene, Survey, ocm};

/// A grant for a leg takes three times the room in the ledger.
const MAX_UPDATES: usize = 1000;

/// Why a target that is due does not start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Limit(Block),
    /// This member of its party has a grant already.
    Locked(Id),
    Unsure(Id, Reason),
    /// It goes with this head.
    Grouped(Id),
    /// This target behind it goes first.
    FarFirst(Id),
    /// This neighbour of a node may be about to come back, and is awaited until then.
    Returning(Id, Time),
    Concurrency,
}

impl Refusal {
    pub fn opens(self) -> Option<Time> {
        match self {
            Self::Limit(block) => block.opens(),
            Self::Returning(_, until) => Some(until),
            _ => None,
        }
    }
}

pub struct Field<'a> {
    pub rollout: &'a Rollout,
    pub(crate) rules: Arc<Rules>,
    pub(super) terrain: &'a Terrain,
    pub(crate) seats: Vec<Seat>,
    /// The targets with a grant that does not yield.
    pub(super) locked: Vec<bool>,
    pub(crate) stage: usize,
    pub(super) total: usize,
    pub(super) busy: usize,
    /// With those that have been deleted since.
    pub(super) failures: usize,
    /// A canary that has failed, or a gateway where that halts it too.
    pub(super) failed_canary: Option<Id>,
    /// The reachable targets that have yet to flash their first image, be checked or pre-cache. Until there is none, no target starts.
    pub(super) unprepared: Vec<Id>,
    /// How many targets may be changed at once, and how many more the stage may start.
    pub(super) concurrency: usize,
    pub(super) quota: usize,
    /// The one whose turn it is, while the canaries run.
    pub(super) canary: Option<Id>,
    /// The only one that the quota is for.
    pub(super) pilot: Option<Id>,
    pub(super) groups: Groups,
    pub(crate) order: Arc<Order>,
    has_waivers: bool,
    /// Why an OCM hub cannot carry on with it.
    pub(super) barred: Option<String>,
    pub(super) is_on_ocm: bool,
    is_superseded: bool,
}

impl<'a> Field<'a> {
    pub fn new(rollout: &'a Rollout, scene: &Scene, survey: &'a Survey, ledger: &Grants, limits: &mut Limits) -> Self {
        let mut rosters = survey.rosters();
        let roster = rosters.entry(rollout.id().into()).or_insert_with(|| Roster::new(rollout));
        let seats = roster.seats(rollout, scene, survey).to_vec();
        drop(rosters);
        Self::with_seats(seats, rollout, scene, survey, ledger, limits)
    }

    /// As if the rollout had only this target. No roster is kept of one that has ended, and the others no longer matter.
    pub(super) fn of_one(id: Id, rollout: &'a Rollout, scene: &Scene, survey: &'a Survey, limits: &mut Limits) -> Self {
        let (rules, mut seats) = (Rules::of(rollout, survey), vec![Seat::default(); survey.sites.len()]);
        seats[id] =
            Usher::new(rollout, &rules, scene, survey).seat(id, scene.outcome(survey.terrain.name(id), rollout.id()));
        Self::with_seats(seats, rollout, scene, survey, scene.world.ledger, limits)
    }

    fn with_seats(
        mut seats: Vec<Seat>,
        rollout: &'a Rollout,
        scene: &Scene,
        survey: &'a Survey,
        ledger: &Grants,
        limits: &mut Limits,
    ) -> Self {
        let (rules, terrain) = (Rules::of(rollout, survey), &survey.terrain);
        let (usher, mut locked) = (Usher::new(rollout, &rules, scene, survey), vec![false; seats.len()]);
        let own = ledger.holders.iter().find(|(_, holder)| holder.rollout.uid == rollout.id()).map(|(key, _)| key);
        for (id, grant) in ledger.grants.iter().filter_map(|(name, grant)| Some((terrain.id(name)?, grant))) {
            locked[id] = grant.state != GrantState::Standing;
            if Some(&grant.holder) == own {
                seats[id] = usher.seat(id, grant.work.as_deref());
            }
        }
        // A target that is away for a change is not deferred: it is expected back, and its stage waits for it.
        if seats.iter().any(|seat| seat.state == State::Deferred(Reason::Offline)) {
            let changing = ledger.grants.iter().filter(|(_, it)| !it.idle && it.state == GrantState::Active);
            for id in changing.filter_map(|(name, _)| terrain.id(name)).flat_map(|id| limits.affected(id)) {
                if seats[id].state == State::Deferred(Reason::Offline) {
                    seats[id].state = State::Ready;
                }
            }
        }
        let [out, busy, failed] = seats.iter().fold([0; 3], |[out, busy, failed], Seat { state, .. }| {
            let is = |other: State| usize::from(*state == other);
            [out + is(State::Out), busy + is(State::Busy), failed + is(State::Failed)]
        });
        let deleted = rollout.status.failures.keys().filter(|name| terrain.id(name).is_none()).count();
        let total = seats.len() - out + deleted;
        let gateways = (0..seats.len())
            .take_while(|_| rollout.spec.halt_on_gateway && failed > 0)
            .filter(|id| terrain.is_gateway(*id));
        let own_stage = rules.stage(Rollout::CANARY_STAGE).filter(|_| rollout.config_step().is_some() && failed > 0);
        let chosen = (0..seats.len()).take_while(|_| own_stage.is_some());
        let chosen = chosen.filter(|id| seats[*id].started.map(usize::from) == own_stage);
        let mut canaries =
            rollout.spec.canaries.iter().filter_map(|name| terrain.id(name)).chain(chosen).chain(gateways);
        let (has_images, is_update) = (rules.has_images(), rollout.update().is_some());
        let is_unprepared = |id: &Id| match seats[*id].state {
            _ if seats[*id].started.is_some() => false,
            State::Unsure(_) if terrain.targets[*id].is_node => has_images,
            state => state == State::Unsure(Reason::Preparing),
        };
        let may_prepare = (has_images || is_update || rules.precaches) && !rollout.status.undoing;
        let mut keys = rollout.metadata.annotations.iter().flatten().map(|(key, _)| key);
        let mut field = Self {
            busy,
            failures: failed + deleted,
            failed_canary: canaries.find(|id| seats[*id].state == State::Failed),
            unprepared: (0..seats.len()).take_while(|_| may_prepare).filter(is_unprepared).collect(),
            concurrency: rules.concurrency.limit(total).min(if is_update { MAX_UPDATES } else { MAX_GRANTS }),
            has_waivers: keys.any(|key| key.starts_with(steer::OVERRIDE) || key.starts_with(steer::FORCE)),
            barred: ocm::bar(rollout, scene).filter(|_| rollout.status.started_at.is_some()),
            is_on_ocm: scene.ocm.is_some(),
            is_superseded: scene.supersedes(rollout),
            stage: 0,
            quota: 0,
            canary: None,
            pilot: None,
            groups: Groups::default(),
            order: Arc::default(),
            rollout,
            rules: rules.clone(),
            terrain,
            seats,
            locked,
            total,
        };
        field.enter_stage(field.running_stage(), limits);
        field
    }

    pub(crate) fn holder(&self) -> Holder {
        let pins = Vec::from_iter(self.rollout.status.pinned.iter().map(|step| step.policy.clone()));
        let digests = self.rules.steps.iter().map(|step| step.file.as_ref().map(|it| it.digest.clone()));
        let commit = self.rules.has_nodes().then(|| CommitOrder {
            digests: digests.map(Option::unwrap_or_default).collect(),
            delay_seconds: self.rules.reboot_delay,
            retries: self.rollout.spec.images.retries,
            ..CommitOrder::default()
        });
        let steps = pins.iter().map(|pin| pin.name.clone()).collect();
        let (update, journal) = (self.rollout.update().cloned(), self.rollout.status.journal.clone());
        Holder { rollout: Reference::to(self.rollout), steps, pins, commit, update, journal }
    }

    pub(super) fn is_undoing(&self) -> bool {
        self.rollout.status.undoing
    }

    /// What a step is declared to take, or what it has taken so far if that is longer.
    pub(super) fn expected(&self, step: usize) -> Option<i64> {
        let of = |step: usize| self.rules.steps.get(step)?.expected.max(self.measured(step));
        if self.is_undoing() { (0..self.rules.steps.len()).filter_map(of).max() } else { of(step) }
    }

    pub(super) fn measured(&self, step: usize) -> Option<i64> {
        self.rollout.status.step_seconds.get(step).copied().filter(|seconds| *seconds > 0)
    }

    /// For this step and those after it.
    pub(crate) fn time_left(&self, step: usize) -> Option<i64> {
        match self.is_undoing() {
            true => self.expected(step),
            false => (step..self.rules.steps.len())
                .map(|it| Some(self.measured(it).or(self.expected(it))? + self.rules.soak))
                .sum(),
        }
    }

    pub(crate) fn ask(&self, id: Id, step: usize) -> Ask {
        let waiver = match self.has_waivers {
            _ if self.is_undoing() && self.rollout.is_told(steer::EMERGENCY) => Waiver::All,
            true => Waiver::of(self.rollout, self.terrain.name(id), self.is_undoing()),
            false => Waiver::None,
        };
        let waiver = if self.seats[id].is_quiet && waiver != Waiver::All { Waiver::Quiet } else { waiver };
        Ask { id, seconds: self.expected(step).unwrap_or(0), waiver, is_first_contact: false }
    }

    pub(super) fn next_ask(&self, id: Id) -> Ask {
        self.ask(id, self.seats[id].step.into())
    }

    /// A rollback goes on whatever fails: each target that it reaches is one more that works.
    pub(super) fn has_failed(&self) -> bool {
        !self.is_undoing()
            && (self.failed_canary.is_some() || self.failures > self.rules.failures.rounded_down(self.total))
    }

    /// Whether holders start no further step either.
    pub(crate) fn is_stopped(&self) -> bool {
        self.has_failed()
            || self.barred.is_some()
            || self.rollout.phase() == RolloutPhase::Halted
            || self.rules.fault.is_some()
    }

    /// Why no target at all may start.
    pub(crate) fn obstacle(&self) -> Option<Reason> {
        Some(match self.rollout.phase() {
            _ if self.rules.fault.is_some() => Reason::Invalid,
            _ if self.is_superseded => Reason::Superseded,
            _ if self.is_stopped() => Reason::Halted,
            _ if super::follow::is_called_off(self.rollout) => Reason::Starting,
            _ if super::follow::is_paused(self.rollout) => Reason::Paused,
            _ if !self.unprepared.is_empty() => Reason::Preparing,
            _ if self.rollout.awaits_commit() => Reason::AwaitingCommit,
            _ if !self.is_approved(self.stage) => Reason::AwaitingApproval,
            _ => return None,
        })
    }

    pub(crate) fn room(&self) -> usize {
        if self.stage == 0 { 1 } else { self.concurrency }.saturating_sub(self.busy)
    }

    pub(crate) fn has_ready(&self) -> bool {
        (0..self.seats.len()).any(|id| self.is_due(id))
    }

    /// Whether the target has work to do, and the stage lets it.
    pub(crate) fn is_due(&self, id: Id) -> bool {
        self.seats[id].state.is_pending() && self.is_in_stage(id)
    }

    /// The targets that would start with this one, if they may now.
    pub fn offer(&self, id: Id, limits: &mut Limits) -> Result<Party, Refusal> {
        if self.rollout.is_joint() {
            return self.offer_jointly(id, limits);
        }
        let members = self.party(id).map_err(Refusal::Grouped)?;
        for &member in &members {
            match self.seats[member].state {
                State::Unsure(reason) => return Err(Refusal::Unsure(member, reason)),
                _ if self.locked[member] => return Err(Refusal::Locked(member)),
                _ => {}
            }
        }
        let ask = self.party_ask(&members);
        let start_by = limits.check(ask).map_err(Refusal::Limit)?;
        if members.len() == 1 && ask.waiver != Waiver::Impossible {
            let goes_first = |other: &Id| self.is_due(*other) && self.order.is_before(*other, id);
            if let Some(other) = limits.affected(id).into_iter().skip(1).find(goes_first) {
                return Err(Refusal::FarFirst(other));
            }
        }
        if members.len() > self.room() {
            return Err(Refusal::Concurrency);
        }
        let nodes = members.iter().filter(|id| self.terrain.targets[**id].is_node && !self.is_undoing());
        match nodes.filter_map(|id| returning(*id, limits)).max() {
            Some((until, other)) => Err(Refusal::Returning(other, until)),
            None => Ok(Party { members, start_by }),
        }
    }

    pub(super) fn party_ask(&self, members: &[Id]) -> Ask {
        let seconds = members.iter().map(|id| self.expected(self.seats[*id].step.into()).unwrap_or(0)).max();
        let mut ask = Ask { seconds: seconds.unwrap_or(0), ..self.next_ask(members[0]) };
        if ask.waiver == Waiver::Quiet && members.iter().any(|id| !self.seats[*id].is_quiet) {
            ask.waiver = Waiver::of(self.rollout, self.terrain.name(ask.id), false);
        }
        ask
    }

    pub fn start(&mut self, party: &Party, limits: &mut Limits) {
        self.reserve(party);
        party.members.iter().for_each(|id| limits.take(*id));
    }

    /// Keeps the party's places in this rollout. In the limits it is still up, or cutting it off would pass as a repair.
    pub fn reserve(&mut self, party: &Party) {
        for &id in &party.members {
            let seat = &mut self.seats[id];
            self.quota = self.quota.saturating_sub(usize::from(seat.started.is_none() && seat.reserved.is_none()));
            (seat.state, seat.started) = (State::Busy, seat.started.or(Some(self.stage as u16)));
            self.busy += 1;
        }
    }

    /// For forecasts: the party is through, or rests at `step`.
    pub fn finish(&mut self, party: &Party, step: Option<usize>, limits: &mut Limits) {
        for &id in party.members.iter().rev() {
            (self.seats[id].state, self.seats[id].step) =
                (if step.is_some() { State::Ready } else { State::Done }, step.unwrap_or(0) as u16);
            self.busy -= 1;
            limits.release(id);
        }
    }
}
