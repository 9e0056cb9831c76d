//! The one target that a pilot stage takes. It is chosen anew until it has started, as the fleet may change meanwhile.

use std::collections::BTreeSet;

use waveguide_api::resources::Pilot;

use super::Field;
use super::roll_call::lost_neighbours;
use super::roster::State;
use crate::limits::{Block, Limits};
use crate::terrain::Id;

impl Field<'_> {
    /// `None` if there is no relay to choose. Of several, that with a leaf and the fewest targets behind it. One that
    /// needs a person is the last choice, as waiting for it is safer than going on untested.
    pub(super) fn choose_pilot(&self, pilot: Pilot, limits: &mut Limits) -> Option<Id> {
        let behind = |id: Id, limits: &mut Limits| limits.place(id).map_or(0, |(shape, at)| shape.behind(at).len());
        let is_free = |id: Id| self.seats[id].state == State::Ready && self.seats[id].reserved.is_none();
        // A limit that passes by itself is waited for.
        let is_able = |id: Id, limits: &mut Limits| {
            let ask = self.next_ask(id);
            is_free(id)
                && !matches!(limits.check_step(ask), Err(Block::Hold(_) | Block::Fault(_)))
                && limits.impossible(ask).is_none()
        };
        let others = (0..self.seats.len()).filter(|id| is_free(*id) && !self.terrain.is_gateway(*id));
        let mut relays = Vec::from_iter(others.map(|id| (behind(id, limits), id)).filter(|(count, _)| *count > 0));
        // A leaf keeps an image that forwards nothing, so none may depend on it, not even one that is offline.
        let is_leaf = |id: Id, limits: &mut Limits| behind(id, limits) == 0 && lost_neighbours(id, limits).count() == 0;
        let head_of_leaf = |id: Id| {
            let (shape, at) = limits.place(id).filter(|_| is_leaf(id, limits))?;
            shape.above(at).next().map(|head| shape.targets[head])
        };
        let heads = BTreeSet::from_iter((0..self.seats.len()).filter_map(head_of_leaf));
        relays.sort_unstable_by_key(|&(count, id)| (!heads.contains(&id), count, id));
        let &(_, relay) = relays.iter().find(|(_, id)| is_able(*id, limits)).or(relays.first())?;
        let branch = if pilot == Pilot::Leaf { limits.affected(relay) } else { Vec::new() };
        Some(branch.into_iter().find(|id| is_leaf(*id, limits) && is_able(*id, limits)).unwrap_or(relay))
    }
}
