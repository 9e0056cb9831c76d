//! The order in which targets are offered to the gate, and when to look for a new one.

use std::sync::Arc;

use waveguide_api::{Object, Time};

use super::Field;
use super::search::Search;
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Survey, World};

pub(super) const UNRANKED: usize = usize::MAX;

#[derive(Default)]
pub struct Order {
    /// Every target of the fleet.
    pub queue: Vec<Id>,
    /// By target.
    rank: Vec<usize>,
    /// On the batches that the targets which were due need.
    pub lower_bound: usize,
    basis: (u64, usize, bool),
    /// How many of the queue's first targets have a rank.
    ranked: usize,
}

impl Order {
    pub(super) fn by_name(targets: usize) -> Self {
        Self { queue: (0..targets).collect(), rank: vec![0; targets], ..Self::default() }
    }

    fn is_outgrown(&self, field: &Field) -> bool {
        let due = |ids: &[Id]| ids.iter().filter(|id| field.is_due(**id)).count();
        let new = due(&self.queue[self.ranked..]);
        new > 0 && 3 * new > due(&self.queue[..self.ranked])
    }

    pub fn is_before(&self, a: Id, b: Id) -> bool {
        self.rank.get(a) < self.rank.get(b) || self.rank.get(b).is_none_or(|rank| *rank == UNRANKED)
    }
}

impl Field<'_> {
    /// Keeps the order that it found before, unless the graph or the stage has changed, or many targets are new.
    pub fn find_order(&mut self, survey: &Survey, world: &World, now: Time) {
        if self.rollout.is_joint() {
            self.order = Arc::new(Order::by_name(self.seats.len()));
            return;
        }
        let (basis, due) = (
            (self.terrain.signature, self.stage, self.is_undoing()),
            (0..self.seats.len()).filter(|id| self.is_due(*id)),
        );
        let known = survey.rosters().get(self.rollout.id()).and_then(|roster| roster.order.clone());
        self.order = match known.filter(|order| order.basis == basis) {
            Some(order) if !order.is_outgrown(self) => order,
            _ => {
                let mut limits = Limits::new(survey, world, [], now);
                limits.is_timeless = true;
                let (mut queue, lower_bound) = Search::new(self, due.collect(), limits).run();
                let (mut rank, ranked) = (vec![UNRANKED; self.seats.len()], queue.len());
                queue.iter().enumerate().for_each(|(index, id)| rank[*id] = index);
                queue.extend((0..rank.len()).filter(|id| rank[*id] == UNRANKED));
                Arc::new(Order { queue, rank, lower_bound, basis, ranked })
            }
        };
        survey
            .rosters()
            .get_mut(self.rollout.id())
            .into_iter()
            .for_each(|roster| roster.order = Some(self.order.clone()));
    }
}
