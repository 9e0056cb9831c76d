//! Puts each block's batches in time, so that targets go before those that they hang on wherever there is room.

use std::cmp::Reverse;

use fastrand::Rng;

use super::colour::Part;
use super::{ROOT, Shape};
use crate::terrain::Id;

pub const EFFORT: usize = 60_000_000;
const PASSES: usize = 200;

/// What a target's place in time costs those behind it.
struct Needs<'a> {
    shape: &'a Shape,
    /// By place, how many batches those behind it need before it.
    before: Vec<usize>,
}

/// Gives each target one of `count` batches.
pub fn arrange(shape: &Shape, mut parts: Vec<Part>, count: usize, effort: &mut usize) -> Vec<(Id, usize)> {
    let mut needs = Needs { shape, before: vec![0; shape.targets.len()] };
    let mut unvisited = parts.iter_mut().rev().peekable();
    for block in shape.blocks.iter().rev() {
        let mut span = block.places[1..].iter().map(|place| needs.before[*place]).max().unwrap_or(0);
        if let Some(part) = unvisited.next_if(|part| std::ptr::eq(part.block, block)) {
            needs.gather(part, effort);
            span = span.max(part.batches.iter().fold(0, |end, batch| end.max(needs.most(part, batch)) + 1));
        }
        needs.before[block.places[ROOT]] = needs.before[block.places[ROOT]].max(span);
    }

    let mut times = vec![None; shape.targets.len()];
    for mut part in parts {
        let mut free = vec![true; count];
        shape.above(part.block.places[1]).filter_map(|head| times[head]).for_each(|time: usize| free[time] = false);
        // The batches before every target that it hangs behind are the ones to use.
        let early = free.iter().take_while(|is_free| **is_free).count();
        let slots = Vec::from_iter((0..count).filter(|time| free[*time]));
        needs.improve(&mut part, early, slots.len(), effort);
        let first = early.saturating_sub(part.batches.len());
        for (batch, time) in part.batches.iter().zip(&slots[first..]) {
            batch.iter().for_each(|vertex| times[part.block.places[*vertex]] = Some(*time));
        }
    }
    shape.targets.iter().zip(times).filter_map(|(target, time)| Some((*target, time?))).collect()
}

impl Needs<'_> {
    fn of(&self, part: &Part, vertex: usize) -> usize {
        self.before[part.block.places[vertex]]
    }

    fn most(&self, part: &Part, batch: &[usize]) -> usize {
        batch.iter().map(|vertex| self.of(part, *vertex)).max().unwrap_or(0)
    }

    /// Moves the members that others hang on into the last batches, as far as that takes no further batch.
    fn gather(&self, part: &mut Part, effort: &mut usize) {
        let mut batches = std::mem::take(&mut part.batches);
        batches.sort_by_cached_key(|batch| self.most(part, batch));
        part.batches = batches;
        let (count, most) = (part.batches.len(), self.most(part, &part.batches.concat()));
        self.improve(part, count.max(most + 1), count, effort);
    }

    /// About how many targets go after one that they hang on, if the batches end just before `early` where they can.
    fn cost(&self, part: &Part, batches: &[Vec<usize>], early: usize) -> usize {
        let timed = (early.saturating_sub(batches.len())..).zip(batches);
        let each = timed.flat_map(|(time, batch)| batch.iter().map(move |vertex| (time, *vertex))).map(|(time, it)| {
            let (need, behind) = (self.of(part, it), self.shape.behind(part.block.places[it]).len());
            usize::from(time >= early) + (need.saturating_sub(time) * behind).div_ceil(need.max(1))
        });
        each.sum()
    }

    /// Refills the batches from the last, with some of the members that others hang on first in line.
    fn improve(&self, part: &mut Part, early: usize, most_batches: usize, effort: &mut usize) {
        let (mut random, mut cost) = (Rng::with_seed(1), self.cost(part, &part.batches, early));
        for pass in 0..PASSES {
            if cost == 0 || part.batches.len() == 1 || *effort == 0 {
                return;
            }
            let mut order = Vec::new();
            for batch in part.batches.iter().rev() {
                order.extend(batch);
                let from = order.len() - batch.len();
                random.shuffle(&mut order[from..]);
            }
            let odds = [1, 2, 4, 8][pass % 4];
            order.sort_by_cached_key(|vertex| {
                Reverse(if random.usize(..odds) == 0 { self.of(part, *vertex) } else { 0 })
            });
            let mut batches = part.block.first_fit(order, effort);
            batches.reverse();
            batches.sort_by_cached_key(|batch| self.most(part, batch));
            let new = self.cost(part, &batches, early);
            if batches.len() <= most_batches && new <= cost {
                (part.batches, cost) = (batches, new);
            }
        }
    }
}
