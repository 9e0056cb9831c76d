//! Where a node stands in a Rollout: which image it needs next, and whose turn it is at its spare slot.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Object, version};

use super::roster::{State, Usher};
use super::rules::{Rules, StepRule};
use crate::terrain::Id;
use crate::{Estate, Presence, Reason};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NodeNeed {
    Step(usize),
    /// It runs the last image that is for it.
    Nothing,
    /// No image is for its board, or none is flashed on it for a rollout that only commits.
    NoImage,
    /// It left this step's image, and a standing rollout does not bring that back.
    Rejected(usize),
}

impl StepRule {
    pub(super) fn suits(&self, node: &NodeReport) -> bool {
        self.for_nodes && self.file.as_ref().is_none_or(|file| self.allows_wrong_board || file.may_suit(&node.board))
    }
}

/// From the step `from` on. `work` is what the rollout has done on it so far.
pub(super) fn need(rollout: &Rollout, rules: &Rules, node: &NodeReport, from: usize, work: Option<&Work>) -> NodeNeed {
    let (spec, work) = (&rollout.spec, work.filter(|it| matches!(it.state, WorkState::Resting | WorkState::Failed)));
    let mut need = NodeNeed::NoImage;
    for (index, step) in rules.steps.iter().enumerate().skip(from).filter(|(_, step)| step.suits(node)) {
        let Some(file) = &step.file else { return NodeNeed::Step(index) };
        let own = work.filter(|work| work.prepare.as_ref().is_some_and(|it| it.step == index));
        let is_ahead =
            spec.standing && !step.allows_downgrade && version::is_older(&file.version, &node.running.version);
        need = match need {
            // An interrupted step is done again even if the node runs the image, as its health has not been shown.
            _ if own.is_some_and(|work| work.touched) && node.running.digest == file.digest => NodeNeed::Step(index),
            _ if node.running.holds(file) || is_ahead => NodeNeed::Nothing,
            NodeNeed::Step(_) | NodeNeed::Rejected(_) => need,
            _ if own.is_some() => NodeNeed::Step(index),
            _ if spec.images.only == Some(ImagePhase::Commit) && !node.has_flashed(file) => need,
            _ if spec.standing && node.rejection_of(file).is_some() => NodeNeed::Rejected(index),
            _ => NodeNeed::Step(index),
        };
    }
    need
}

/// The order to prepare that a node has for this step, unless it is from before a failure.
pub(super) fn preparation(work: Option<&Work>, step: usize) -> Option<&Preparation> {
    work.filter(|work| work.state == WorkState::Resting)?.prepare.as_ref().filter(|it| it.step == step)
}

/// Whether the node says that it has done what this order asked.
pub(super) fn is_prepared(node: &NodeReport, order: &Preparation, rollout: &Rollout, file: &ImageFile) -> bool {
    node.request == order.id(rollout.id()) && (node.has_flashed(file) || node.running.digest == file.digest)
}

/// The Rollouts that may write to spare slots.
pub fn flashers(estate: &Estate) -> impl Iterator<Item = &Rollout> {
    let has_image = |it: &&Rollout| it.status.pinned.iter().any(|step| step.file.is_some());
    estate.rollouts.values().map(|it| &**it).filter(|it| !it.phase().has_ended()).filter(has_image)
}

/// A Rollout that may want the same spare slots, with the targets that it names.
pub(super) type Rival<'a> = (&'a Rollout, BTreeSet<&'a str>);

impl<'a> Usher<'a> {
    /// The other Rollout whose turn it is at the node's spare slot. A rollout keeps the slot until it ends, for its
    /// rollback. It also keeps those that it has yet to come to, or two rollouts could each wait for the other.
    pub(super) fn slot_holder(&self, id: Id) -> Option<&'a Rollout> {
        let named = |it: &'a Rollout| (it, it.spec.targets.iter().map(String::as_str).collect());
        let rivals = self.rivals.get_or_init(|| flashers(self.scene.estate).map(named).collect());
        let target = self.survey.terrain.name(id);
        let granted = self.scene.world.ledger.of(target).map(|(_, holder)| holder.rollout.uid.as_str());
        let claim = |(rollout, named): &Rival<'a>| {
            let (work, has_grant) = (self.scene.outcome(target, rollout.id()), granted == Some(rollout.id()));
            let is_wanted = || match &rollout.spec.selector {
                Some(selector) => self.labels(id).is_some_and(|labels| selector.matches(labels)),
                None => named.contains(target),
            };
            let has_booted = work.is_some_and(|work| work.touched && work.state != WorkState::RolledBack);
            let is_to_come = !rollout.status.undoing && work.is_none_or(|work| work.state == WorkState::Resting);
            let is_kept = has_booted && !rollout.spec.standing;
            (has_grant || is_kept || is_to_come && is_wanted() || rollout.id() == self.rollout.id()).then(|| {
                ((has_grant, is_kept, !rollout.spec.standing, Reverse((rollout.created(), rollout.key()))), *rollout)
            })
        };
        let first = rivals.iter().filter_map(claim).max_by(|a, b| a.0.cmp(&b.0))?.1;
        let is_started = rivals.iter().any(|(it, _)| it.id() == self.rollout.id());
        (first.id() != self.rollout.id() && (is_started || !first.spec.standing)).then_some(first)
    }

    /// Whether the node is prepared for a later commit, which a standing rollout must not undo.
    pub(super) fn is_reserved(&self, id: Id) -> bool {
        let node = self.scene.world.node(self.survey.terrain.name(id)).filter(|_| self.rollout.spec.standing);
        node.is_some_and(|node| {
            let is_own = self.rules.steps.iter().flat_map(|step| &step.file).any(|file| node.has_flashed(file));
            let mut askers = self.scene.rollouts.values().filter(|it| it.key().to_string() == node.requested_by);
            let is_void =
                |it: &Arc<Rollout>| it.spec.standing || it.status.undoing || it.phase() == RolloutPhase::Aborted;
            node.status == UpgradeStatus::Flashed && !is_own && !askers.any(is_void)
        })
    }

    /// What the node needs, as far as its last report tells.
    pub(super) fn node_need(&self, id: Id, work: Option<&Work>) -> NodeNeed {
        let first = self.rules.steps.iter().position(|step| step.for_nodes).unwrap_or(0);
        match self.scene.world.node(self.survey.terrain.name(id)) {
            Some(node) => {
                let from = work.filter(|it| matches!(it.state, WorkState::Resting | WorkState::Failed));
                need(self.rollout, self.rules, node, from.map_or(0, |work| work.step), work)
            }
            None => NodeNeed::Step(first),
        }
    }

    /// For a node that is selected, has no grant and is not rolling back.
    pub(super) fn node_state(&self, id: Id, work: Option<&Work>) -> (State, usize) {
        let (need, was) = (self.node_need(id, work), work.map(|work| work.state));
        let step = if let NodeNeed::Step(step) = need { step } else { 0 };
        let state = match (need, self.survey.sites[id].presence) {
            (NodeNeed::NoImage | NodeNeed::Rejected(_), _) if was == Some(WorkState::Unplaced) => State::Unplaced,
            (NodeNeed::Nothing, _) if was == Some(WorkState::Done) => State::Done,
            (NodeNeed::Nothing, _) if was == Some(WorkState::Unneeded) => State::Unneeded,
            (_, Presence::Unknown) => State::Unsure(Reason::Reconnecting),
            (_, Presence::Offline | Presence::NeverJoined | Presence::Deleted) => State::Deferred(Reason::Offline),
            (NodeNeed::NoImage | NodeNeed::Rejected(_), _) => State::Unplaced,
            (NodeNeed::Nothing, _) => State::Unneeded,
            _ if self.slot_holder(id).is_some() || self.is_reserved(id) => State::Deferred(Reason::HeldByRollout),
            _ => {
                let (node, file) = (self.scene.world.node(self.survey.terrain.name(id)), &self.rules.steps[step].file);
                let is_ready = |(node, file)| {
                    self.rollout.spec.images.only != Some(ImagePhase::Prepare)
                        && preparation(work, step).is_some_and(|order| is_prepared(node, order, self.rollout, file))
                };
                // Only a plan has a connected node without a report, or a step without a file.
                if !node.zip(file.as_ref()).is_none_or(is_ready) {
                    State::Unsure(Reason::Preparing)
                } else if super::configs::holds_image(self.scene, self.survey.terrain.name(id)) {
                    State::Deferred(Reason::Withheld)
                } else {
                    State::Ready
                }
            }
        };
        (state, step)
    }
}
