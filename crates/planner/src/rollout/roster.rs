//! Where each target stands in a Rollout, by what is stored of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, release};

use super::nodes::{Rival, flashers};
use super::restored::Doubt;
use super::rules::{Rules, Takes};
use crate::terrain::{Id, labels};
use crate::update::is_needed;
use crate::{Presence, Reason, Scene, Survey};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It is no part of the rollout.
    #[default]
    Out,
    Ready,
    /// It is soon known whether it is ready. Its stage waits for that.
    Unsure(Reason),
    /// It cannot be changed now, and is caught up later.
    Deferred(Reason),
    Busy,
    Done,
    Unneeded,
    Unplaced,
    /// It was changed, and left the selection before it was through.
    Dropped,
    Failed,
    Undone {
        is_partly: bool,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Seat {
    pub state: State,
    /// The step that it is at.
    pub step: u16,
    /// The stage that alone may start it, and the one that did.
    pub reserved: Option<u16>,
    pub started: Option<u16>,
    /// Its state has not been written to its Assignment yet.
    pub is_news: bool,
    /// Its change restarts nothing.
    pub is_quiet: bool,
    pub(super) doubt: Option<Doubt>,
}

impl State {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Ready | Self::Unsure(_))
    }

    /// Pending, or deferred.
    pub fn is_waiting(self) -> bool {
        self.is_pending() || matches!(self, Self::Deferred(_))
    }
}

/// What a target's next step is, from some step on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    Step(usize),
    /// No verdict on it has come yet.
    Unjudged(usize),
    /// Its policy is deleted, disabled or placed nowhere.
    Withdrawn(usize),
    Nothing {
        is_placed: bool,
    },
}

/// For a cluster.
pub(super) fn need(rollout: &Rollout, rules: &Rules, scene: &Scene, target: &str, from: usize) -> Need {
    let (world, mut is_placed, mut undone) = (&scene.world, false, None);
    let platform = world.platform(target).zip(rollout.update());
    for (index, step) in rules.steps.iter().enumerate().skip(from).filter(|(_, step)| !step.for_nodes) {
        is_placed |= rules.has_legs(index);
        if step.part.as_ref().zip(platform).is_some_and(|(part, (platform, wanted))| !is_needed(part, wanted, platform))
        {
            continue;
        }
        let pinned = &rollout.status.pinned[index];
        match policy_need(rollout, rules, scene, target, index) {
            Need::Nothing { is_placed: is_met } => is_placed |= is_met,
            _ if is_past(pinned, rollout, rules, scene, target) => is_placed = true,
            // What a later step undoes is done only on the way to something else.
            Need::Step(_) if pinned.undone_by.is_some() => _ = undone.get_or_insert(index),
            need => return undone.map_or(need, Need::Step),
        }
    }
    Need::Nothing { is_placed }
}

/// Whether the step asks for a version that the cluster has left behind.
fn is_past(pinned: &PinnedStep, rollout: &Rollout, rules: &Rules, scene: &Scene, target: &str) -> bool {
    let Some((hop, later)) = pinned.undone_by.and_then(|later| Some((release::parse(&pinned.hop).ok()?, later))) else {
        return false;
    };
    let running = scene.world.platform(target).into_iter().flat_map(|it| [&it.version, &it.running]);
    running.filter_map(|it| release::parse(it).ok()).any(|version| version > hop)
        || policy_need(rollout, rules, scene, target, later) == Need::Nothing { is_placed: true }
}

/// Of one step alone.
pub(super) fn policy_need(rollout: &Rollout, rules: &Rules, scene: &Scene, target: &str, index: usize) -> Need {
    let (world, unplaced) = (&scene.world, Need::Nothing { is_placed: false });
    let Some(pin) = rules.steps.get(index).and_then(|step| step.policy.as_ref()) else { return Need::Step(index) };
    let bound = match world.policies_of(target).iter().find(|bound| bound.name == pin.name) {
        None if !world.placed.contains(&pin.name) => return Need::Withdrawn(index),
        Some(bound) if bound.action != Some(Action::Enforce) => bound,
        _ => return unplaced,
    };
    let pin = match scene.pin_for(target, rollout.id(), pin) {
        Some(pin) => pin,
        None if bound.source == pin.source => return Need::Unjudged(index),
        // The policy reached the target only after it was edited, so what was pinned was never rendered for it.
        None => return unplaced,
    };
    match world.observed(target).and_then(|observed| observed.verdict(pin)) {
        Some(Compliance::Compliant) => Need::Nothing { is_placed: true },
        None if bound.revision == pin.revision => Need::Unjudged(index),
        _ => Need::Step(index),
    }
}

/// All that the seats depend on, besides their own targets.
#[derive(PartialEq)]
struct Basis {
    retries: (u32, u32),
    undoing: bool,
    /// The Rollouts that may hold spare slots, each with its generation and whether it is rolling back.
    rivals: Vec<(String, Option<i64>, bool)>,
    placed: Vec<bool>,
}

pub struct Roster {
    rules: Arc<Rules>,
    /// What the rules were read from.
    source: (Option<i64>, Vec<PinnedStep>),
    seats: Option<(Basis, Vec<Seat>)>,
    pub changed: BTreeSet<Id>,
    pub(super) order: Option<Arc<super::order::Order>>,
}

impl Roster {
    pub fn new(rollout: &Rollout) -> Self {
        let source = (rollout.metadata.generation, rollout.status.pinned.clone());
        Self { rules: Arc::new(Rules::new(rollout)), source, seats: None, changed: BTreeSet::new(), order: None }
    }

    pub fn rules_of(&mut self, rollout: &Rollout) -> Arc<Rules> {
        if self.source.0 != rollout.metadata.generation || self.source.1 != rollout.status.pinned {
            *self = Self::new(rollout);
        }
        self.rules.clone()
    }

    pub fn forget_seats(&mut self) {
        self.seats = None;
    }

    /// By target.
    pub fn seats(&mut self, rollout: &Rollout, scene: &Scene, survey: &Survey) -> &[Seat] {
        let (rules, status) = (self.rules_of(rollout), &rollout.status);
        let placed = status.pinned.iter().map(|step| scene.world.placed.contains(&step.policy.name)).collect();
        let rivals = flashers(scene).take_while(|_| rules.has_images());
        let rivals = rivals.map(|it| (it.id().into(), it.metadata.generation, it.status.undoing)).collect();
        let basis = Basis { retries: (status.retries, status.outage_retries), undoing: status.undoing, rivals, placed };
        let changed = std::mem::take(&mut self.changed);
        let mut seats = self.seats.take().filter(|(old, _)| *old == basis).map(|(_, seats)| seats);
        if seats.is_none() || !changed.is_empty() {
            let usher = Usher::new(rollout, &rules, scene, survey);
            let seat = |id: Id| usher.seat(id, scene.outcome(survey.terrain.name(id), rollout.id()));
            match &mut seats {
                Some(seats) => changed.into_iter().for_each(|id| seats[id] = seat(id)),
                None => seats = Some((0..survey.sites.len()).map(seat).collect()),
            }
        }
        &self.seats.insert((basis, seats.unwrap_or_default())).1
    }
}

/// Works out seats.
pub(super) struct Usher<'a> {
    pub rollout: &'a Rollout,
    pub rules: &'a Rules,
    pub scene: &'a Scene<'a>,
    pub survey: &'a Survey,
    pub rivals: std::cell::OnceCell<Vec<Rival<'a>>>,
    named: std::cell::OnceCell<BTreeSet<&'a str>>,
}

impl<'a> Usher<'a> {
    pub fn new(rollout: &'a Rollout, rules: &'a Rules, scene: &'a Scene, survey: &'a Survey) -> Self {
        Self { rollout, rules, scene, survey, rivals: Default::default(), named: Default::default() }
    }

    pub fn labels(&self, id: Id) -> Option<&'a Labels> {
        let key = Key::global(self.survey.terrain.name(id));
        let cluster = self.scene.world.clusters.get(&key).map(|it| &it.metadata);
        cluster.or_else(|| Some(&self.scene.estate.nodes.get(&key)?.metadata)).map(labels)
    }

    pub fn is_selected(&self, id: Id) -> bool {
        let target = &self.survey.terrain.targets[id];
        let is_stranger = || self.scene.nodes.get(&Key::global(&target.name)).is_some_and(|node| !node.is_approved());
        match &self.rollout.spec.selector {
            Some(_) if target.is_node && is_stranger() => false,
            Some(selector) => self.labels(id).is_some_and(|labels| selector.matches(labels)),
            None => {
                let named = self.named.get_or_init(|| self.rollout.spec.targets.iter().map(String::as_str).collect());
                named.contains(self.survey.terrain.name(id))
            }
        }
    }

    /// `work` is the latest that the rollout did on the target.
    pub fn seat(&self, id: Id, work: Option<&Work>) -> Seat {
        let (target, status) = (&self.survey.terrain.targets[id], &self.rollout.status);
        let touched = work.filter(|work| work.touched);
        let begun = work.filter(|work| work.touched || work.state == WorkState::Working);
        let started = begun.map(|work| self.rules.stage(&work.stage).unwrap_or(0) as u16);
        let mut seat = Seat { started, ..Seat::default() };
        let is_failure = |work: &Work| {
            let retries = if work.is_outage { status.attempt() } else { status.retries };
            work.attempt >= retries && work.undoing == status.undoing
        };
        let need = match work.map(|work| (work.state, work)) {
            _ if status.undoing && touched.is_none() => Err((State::Out, 0)),
            Some((WorkState::Working, work)) => Err((State::Busy, work.step)),
            Some((WorkState::RolledBack, work)) if work.message.is_empty() || work.attempt >= status.retries => {
                Err((State::Undone { is_partly: !work.message.is_empty() }, 0))
            }
            Some((WorkState::Failed, work)) if is_failure(work) => Err((State::Failed, work.step)),
            _ if status.undoing => Ok(Need::Step(0)),
            // A node may drift again after it was put right.
            _ if self.rollout.config_step().is_some() && target.is_node && self.is_selected(id) => {
                Err((self.config_state(id, work), 0))
            }
            // A standing rollout looks at a node again whenever that reports.
            _ if self.rollout.spec.standing && target.is_node && self.is_selected(id) => Err(self.node_state(id, work)),
            Some((WorkState::Done, _)) => Err((State::Done, 0)),
            Some((WorkState::Unneeded, _)) => Err((State::Unneeded, 0)),
            _ if touched.is_some() && !self.is_selected(id) => Err((State::Dropped, 0)),
            _ if !self.is_selected(id) || self.rules.steps.iter().all(|it| it.for_nodes != target.is_node) => {
                Err((State::Out, 0))
            }
            _ if target.is_node => Err(self.node_state(id, work)),
            // An interrupted step is done again even if the target complies, as its health has not been shown.
            _ => Ok(
                match (touched, need(self.rollout, self.rules, self.scene, &target.name, work.map_or(0, |it| it.step)))
                {
                    (Some(work), Need::Withdrawn(step)) if step == work.step => Need::Withdrawn(step),
                    (Some(work), _) => Need::Step(work.step),
                    (None, need) => need,
                },
            ),
        };
        let (state, step) = need.map_or_else(|settled| settled, |need| self.state(id, need, work));
        seat.doubt = self.doubt(id, state, work);
        let (state, step) = seat.doubt.map_or((state, step), Doubt::standing);
        (seat.state, seat.step) = (state, step as u16);
        seat.is_quiet = match work.filter(|_| state == State::Busy) {
            _ if self.rollout.config_step().is_none() || status.undoing => false,
            Some(work) => work.config.as_ref().is_some_and(|it| it.quiet),
            None => super::configs::is_quiet(self.scene, &target.name),
        };
        seat.is_news = match state {
            State::Out => return Seat::default(),
            State::Unneeded => work.is_none_or(|work| work.state != WorkState::Unneeded),
            State::Unplaced => work.is_none_or(|work| work.state != WorkState::Unplaced),
            _ => false,
        };
        let takes = |stage: &super::rules::StageRule| match &stage.takes {
            Takes::Canaries => self.rollout.spec.canaries.contains(&target.name),
            Takes::Selected(selector) => self.labels(id).is_some_and(|labels| selector.matches(labels)),
            Takes::Share(_) => false,
        };
        Seat { reserved: self.rules.stages.iter().position(takes).map(|stage| stage as u16), ..seat }
    }

    fn state(&self, id: Id, need: Need, work: Option<&Work>) -> (State, usize) {
        let is_read_only = || self.scene.world.observed(self.survey.terrain.name(id)).is_some_and(|it| it.read_only);
        let step = if let Need::Step(step) | Need::Unjudged(step) | Need::Withdrawn(step) = need { step } else { 0 };
        let state = match (need, self.survey.sites[id].presence) {
            (Need::Nothing { is_placed: false }, _) => State::Unplaced,
            (Need::Withdrawn(_), _) => State::Deferred(Reason::PolicyUnplaced),
            (_, Presence::Unknown) => State::Unsure(Reason::Reconnecting),
            (_, Presence::Offline | Presence::NeverJoined | Presence::Deleted) => State::Deferred(Reason::Offline),
            (Need::Nothing { .. }, _) => State::Unneeded,
            (Need::Unjudged(_), _) => State::Unsure(Reason::AwaitingVerdict),
            _ if is_read_only() => State::Deferred(Reason::ReadOnly),
            _ if self.rollout.status.undoing => State::Ready,
            _ => super::clusters::readiness(self.rules, step, work),
        };
        (state, step)
    }
}
