//! Splits targets into as few batches as the routes allow.
//!
//! Blocks are independent, except that none may share a batch with a target that it hangs behind. So the whole needs
//! the most that any block needs plus the number of such targets, and only the blocks that set this figure are
//! searched. The search is iterated first-fit: listing the members batch by batch can never take more batches, and
//! often takes fewer. Its length is counted in steps, not time, so every machine finds the same plan.

use std::cmp::Reverse;

use fastrand::Rng;

use super::block::Block;
use super::bound::{Conflicts, MAX_MEMBERS};
use super::{ROOT, Shape, far_first};
use crate::terrain::Id;

const SEARCH_EFFORT: usize = 150_000_000;
const BOUND_EFFORT: usize = 150_000_000;
/// Passes without a gain after which a block's search ends, and after which it starts afresh.
const PATIENCE: usize = 3000;
const RESTART: usize = 100;

pub struct Colouring {
    /// Each target with its batch.
    pub batches: Vec<(Id, usize)>,
    pub lower_bound: usize,
}

/// A block that has work to do.
pub(super) struct Part<'a> {
    pub block: &'a Block,
    pub batches: Vec<Vec<usize>>,
    /// How many of the targets that it hangs behind have work too.
    depth: usize,
}

/// Targets for which `wanted` is false stay up. No search goes below `enough` batches.
pub fn colour(shapes: &[&Shape], wanted: impl Fn(Id) -> bool, enough: usize) -> Colouring {
    let mut all = Vec::from_iter(shapes.iter().map(|shape| parts(shape, &wanted)));
    let mut hardest = Vec::from_iter(all.iter_mut().flatten());
    let mut lower_bound = hardest.iter().map(|part| part.depth + 1).max().unwrap_or(0);
    hardest.retain(|part| part.needs() > lower_bound);
    hardest.sort_by_key(|part| Reverse(part.needs()));

    let (mut effort, mut bound_effort, mut settled) = (SEARCH_EFFORT, BOUND_EFFORT, enough);
    for part in hardest {
        let mut members = part.batches.concat();
        if part.needs() > lower_bound && part.block.places.len() <= MAX_MEMBERS + 1 && bound_effort > 0 {
            bound_effort = bound_effort.saturating_sub(members.len() * part.block.graph.size());
            let conflicts = Conflicts::among(part.block, &members);
            lower_bound = lower_bound.max(part.depth + conflicts.clique(&members, part.batches.len()));
            members.sort_by_cached_key(|it| (Reverse((conflicts.count(*it), part.block.graph.around(*it).len())), *it));
        }
        // A search that cannot win must leave something for the blocks after it.
        let mut share = effort / 2;
        effort -= share;
        part.search(members, lower_bound.max(settled).saturating_sub(part.depth), &mut share);
        (effort, settled) = (effort + share, settled.max(part.needs()));
    }

    let count = all.iter().flatten().map(Part::needs).max().unwrap_or(0).max(enough);
    let mut effort = far_first::EFFORT;
    let arranged =
        shapes.iter().zip(all).flat_map(|(shape, parts)| far_first::arrange(shape, parts, count, &mut effort));
    Colouring { batches: arranged.collect(), lower_bound }
}

fn parts<'a>(shape: &'a Shape, wanted: &impl Fn(Id) -> bool) -> Vec<Part<'a>> {
    // By place, the depth of a block that hangs on it.
    let mut depths = vec![0; shape.targets.len()];
    let part = |block: &'a Block| {
        let (depth, mut members) = (depths[block.places[ROOT]], Vec::new());
        for (vertex, &place) in block.places.iter().enumerate().skip(1) {
            let is_wanted = wanted(shape.targets[place]);
            depths[place] = depth + usize::from(is_wanted);
            members.extend(is_wanted.then_some(vertex));
        }
        members.sort_by_key(|vertex| Reverse(block.graph.around(*vertex).len()));
        let batches = match members.len() {
            0 => return None,
            1 => vec![members],
            _ => block.first_fit(members, &mut 0),
        };
        Some(Part { block, batches, depth })
    };
    shape.blocks.iter().filter_map(part).collect()
}

impl Part<'_> {
    fn needs(&self) -> usize {
        self.batches.len() + self.depth
    }

    fn search(&mut self, first: Vec<usize>, goal: usize, effort: &mut usize) {
        let (mut random, mut order, mut idle) = (Rng::with_seed(1), first, 0);
        while self.batches.len() > goal && idle < PATIENCE && *effort > 0 {
            let mut batches = self.block.first_fit(order, effort);
            idle += 1;
            if batches.len() < self.batches.len() {
                (self.batches, idle) = (batches.clone(), 1);
            }
            match idle % 3 {
                0 => random.shuffle(&mut batches),
                _ => batches.reverse(),
            }
            batches.iter_mut().for_each(|batch| random.shuffle(batch));
            order = batches.concat();
            if idle % RESTART == 0 {
                random.shuffle(&mut order);
            }
        }
    }
}
