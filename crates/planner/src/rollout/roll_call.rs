//! Who is really there around a node, before its reboot and after it.
//!
//! A connection looks alive for a while after its path has died. So a target counts as present only once it has
//! answered a roll call that began after the moment in question.

use std::collections::BTreeMap;

use waveguide_api::Time;
use waveguide_api::resources::*;

use super::follow::Next;
use crate::limits::{HEALING, Limits};
use crate::terrain::Id;
use crate::{Presence, World};

/// By target, the roll call that it must answer.
pub type Calls = BTreeMap<String, u64>;

/// What following a node takes beyond its own report.
pub struct Watch<'a, 'l> {
    /// With the stored ledger's grants.
    pub limits: &'a mut Limits<'l>,
    /// The ledger's count, which numbers roll calls too.
    pub issued: &'a mut u64,
    pub calls: &'a mut Calls,
}

fn is_changing(world: &World, target: &str) -> bool {
    world.ledger.of(target).is_some_and(|(grant, _)| grant.state == GrantState::Active)
}

/// The node's neighbours that have joined and are offline.
pub(super) fn lost_neighbours(id: Id, limits: &Limits) -> impl Iterator<Item = Id> {
    limits.terrain.neighbours(id).filter(|other| limits.survey.sites[*other].presence == Presence::Offline)
}

/// A lost neighbour that has not had time to come back, and when it will have had it. The node's trial would not await
/// that neighbour, so an image that forwards nothing would be kept, and strand it.
pub(super) fn returning(id: Id, limits: &Limits) -> Option<(Time, Id)> {
    let sites = &limits.survey.sites;
    let ends = lost_neighbours(id, limits).map(|other| (sites[other].since.max(sites[id].since).plus(HEALING), other));
    ends.max().filter(|(end, _)| limits.now < *end)
}

impl Watch<'_, '_> {
    /// The node's neighbours and the targets behind it, without those that the hub had lost before its admission.
    pub(super) fn around(&mut self, id: Id, grant: &Grant, world: &World) -> Vec<Id> {
        let (terrain, limits) = (self.limits.terrain, &mut *self.limits);
        // A neighbour has another way, but routes lead through the node again as soon as it is up. A cluster's change
        // may outlast a trial.
        let is_expected = |other: &Id| terrain.targets[*other].is_node || !limits.is_taken(*other);
        let mut around = Vec::from_iter(terrain.neighbours(id).filter(is_expected));
        around.extend(limits.affected(id).into_iter().skip(1));
        around.sort_unstable();
        around.dedup();
        around.retain(|other| {
            let target = terrain.name(*other);
            let (_, Some(TargetReport { connection, .. })) = world.heard(target) else { return false };
            connection.connected || connection.since > grant.since || is_changing(world, target)
        });
        around
    }

    /// Calls the targets, and gives those that have not answered.
    pub(super) fn call(&mut self, mut targets: Vec<Id>, work: &mut Work, world: &World) -> Vec<Id> {
        let is_stored = work.roll_call > 0;
        if !is_stored && !targets.is_empty() {
            *self.issued += 1;
            work.roll_call = *self.issued;
        }
        targets.retain(|id| {
            let target = self.limits.terrain.name(*id);
            // A number that is not stored yet may be given again.
            if is_stored {
                let call = self.calls.entry(target.into()).or_default();
                *call = work.roll_call.max(*call);
            }
            let (presence, Some(TargetReport { connection, .. })) = world.heard(target) else { return true };
            // One that has answered may have left for its own reboot.
            let is_there = connection.connected && presence != Presence::Unknown || is_changing(world, target);
            !is_there || connection.roll_call < work.roll_call
        });
        targets
    }

    /// Lets an admitted node begin once it and all around it have answered. If one turns out to be lost, the node was
    /// admitted on a wrong graph, and gives its grant back.
    pub(super) fn muster(&mut self, target: &str, grant: &Grant, work: &mut Work, world: &World) -> Next {
        let terrain = self.limits.terrain;
        let Some(id) = terrain.id(target) else { return Next::End };
        let called = [vec![id], self.around(id, grant, world)].concat();
        let silent = self.call(called, work, world);
        let is_lost = |other: &str| {
            !world.heard(other).1.is_some_and(|it| it.connection.connected)
                && (other == target || !is_changing(world, other))
        };
        if is_lost(target) || silent.iter().any(|other| is_lost(terrain.name(*other))) {
            return Next::End;
        } else if silent.is_empty() {
            work.message.clear();
            return Next::Step(work.step);
        }
        work.message = terrain.some(&silent);
        Next::Stay(None)
    }
}
