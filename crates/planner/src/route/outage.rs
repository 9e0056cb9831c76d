//! The targets of one network that are being changed, and whether one more may join them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::block::Down;
use super::shape::Shape;

/// Why a target may not go down now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snag {
    /// It hangs behind one that is being changed.
    Behind,
    /// One that is being changed hangs behind it.
    Carries,
    Gateway,
    /// With the others down, it is the last way to somebody.
    LastWay,
}

/// Its arguments are places of the shape.
#[derive(Clone, Debug)]
pub struct Outage {
    pub shape: Arc<Shape>,
    /// None of these hangs behind another.
    down: BTreeSet<usize>,
    /// Only those in which somebody has been down.
    blocks: BTreeMap<usize, Down>,
}

impl Outage {
    pub fn new(shape: Arc<Shape>) -> Self {
        Self { down: BTreeSet::new(), blocks: BTreeMap::new(), shape }
    }

    /// The one that is down and the sole way to this place.
    pub fn head_over(&self, place: usize) -> Option<usize> {
        self.down.range(..place).next_back().copied().filter(|head| self.shape.behind(*head).contains(&place))
    }

    pub fn check(&mut self, place: usize) -> Result<(), Snag> {
        if self.head_over(place).is_some() {
            return Err(Snag::Behind);
        } else if self.down.range(self.shape.behind(place)).next().is_some() {
            return Err(Snag::Carries);
        }
        let (index, vertex) = self.shape.seats[place];
        let (block, Some(down)) = (&self.shape.blocks[index], self.blocks.get_mut(&index)) else { return Ok(()) };
        match down.can_spare(block, vertex) {
            true => Ok(()),
            false if down.gateways > 0 && block.is_gateway(vertex) => Err(Snag::Gateway),
            false => Err(Snag::LastWay),
        }
    }

    /// A place goes down only after [`Outage::check`] has allowed it.
    pub fn set(&mut self, place: usize, down: bool) {
        let changed = if down { self.down.insert(place) } else { self.down.remove(&place) };
        let (index, vertex) = self.shape.seats[place];
        let block = &self.shape.blocks[index];
        if changed && block.places.len() > 2 {
            self.blocks.entry(index).or_insert_with(|| Down::new(block)).set(block, vertex, down);
        }
    }

    /// Who is in the way.
    pub fn culprits(&self, place: usize, snag: Snag) -> Vec<usize> {
        let index = self.shape.seats[place].0;
        let block = &self.shape.blocks[index];
        let neighbours = self.blocks.get(&index).into_iter().flat_map(Down::members);
        match snag {
            Snag::Behind => self.head_over(place).into_iter().collect(),
            Snag::Carries => self.down.range(self.shape.behind(place)).copied().collect(),
            Snag::Gateway => neighbours.filter(|it| block.is_gateway(*it)).map(|it| block.places[it]).collect(),
            Snag::LastWay => neighbours.map(|it| block.places[it]).collect(),
        }
    }
}
