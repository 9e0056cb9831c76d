//! Finds the best order for a set of targets.
//!
//! The routes alone give one order, and the longest chains of waiting give another. Each is tried against the real
//! limits, as if every target took equally long, and the better is improved while there is something to gain. Every
//! search is seeded and bounded in steps, so a plan and the hub find the same order for the same fleet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::Field;
use super::order::UNRANKED;
use crate::limits::{Ask, Limits};
use crate::route::colour;
use crate::terrain::Id;

/// In checks of one target.
const EFFORT: usize = 400_000;
const PATIENCE: usize = 300;
/// After this many refusals in a row, a batch counts as full.
pub(super) const MAX_REFUSALS: usize = 5000;

/// A party, by its index.
type Unit = usize;

#[derive(Clone)]
struct Schedule {
    batches: Vec<Vec<Unit>>,
    /// No batch admits these.
    stuck: Vec<Unit>,
}

pub(super) struct Search<'a> {
    limits: Limits<'a>,
    concurrency: usize,
    /// Each after those that it hangs behind.
    parties: Vec<(Ask, Vec<Id>)>,
    /// By unit, the nearest one that it hangs behind.
    heads: Vec<Option<Unit>>,
    /// By target.
    units: Vec<Option<Unit>>,
    effort: usize,
}

impl<'a> Search<'a> {
    pub fn new(field: &Field, due: Vec<Id>, mut limits: Limits<'a>) -> Self {
        let mut parties =
            Vec::from_iter(due.into_iter().filter_map(|id| field.party(id).ok()).map(|it| (field.party_ask(&it), it)));
        parties.sort_by_cached_key(|(ask, _)| {
            (limits.terrain.targets[ask.id].vertex.map(|it| it.0), limits.place(ask.id).map(|it| it.1))
        });
        let mut units = vec![None; field.seats.len()];
        parties.iter().enumerate().for_each(|(unit, (ask, _))| units[ask.id] = Some(unit));
        let head = |(ask, _): &(Ask, _)| {
            limits.place(ask.id).and_then(|(shape, place)| shape.above(place).find_map(|it| units[shape.targets[it]]))
        };
        let heads = parties.iter().map(head).collect();
        Self { limits, concurrency: field.concurrency, parties, heads, units, effort: EFFORT }
    }

    /// Gives the order, and a lower bound on its batches.
    pub fn run(mut self) -> (Vec<Id>, usize) {
        let (terrain, floor) = (self.limits.terrain, self.floor());
        let networks =
            BTreeSet::from_iter(self.parties.iter().filter_map(|(ask, _)| Some(terrain.targets[ask.id].vertex?.0)));
        let shapes = Vec::from_iter(networks.into_iter().map(|network| self.limits.shape(network)));
        let colouring =
            colour(&Vec::from_iter(shapes.iter().map(|shape| &**shape)), |id| self.units[id].is_some(), floor);
        let mut colours = vec![0; self.parties.len()];
        colouring
            .batches
            .iter()
            .for_each(|(id, batch)| self.units[*id].into_iter().for_each(|unit| colours[unit] = *batch));
        let (lower_bound, by_routes) =
            (floor.max(colouring.lower_bound), colours.iter().max().map_or(0, |last| last + 1));

        // Where only some domains may be changed at once, each is finished before the next begins.
        let is_limited = |domain: &&usize| terrain.budgets[terrain.domains[**domain].budget].max_domains != usize::MAX;
        let mut order = Vec::from_iter(0..self.parties.len());
        order.sort_by_cached_key(|unit| {
            let (ask, members) = &self.parties[*unit];
            (colours[*unit], terrain.targets[ask.id].domains.iter().find(is_limited), Reverse(members.len()), ask.id)
        });
        let mut best = self.schedule(&order);
        if best.batches.len() > lower_bound || self.disorder(&best) > 0 {
            let levels = self.levels(&order);
            order.sort_by_key(|unit| Reverse((levels[*unit], self.parties[*unit].1.len())));
            let other = self.schedule(&order);
            best = self.better(best, other);
            best = self.shorten(best, lower_bound.max(by_routes));
            self.put_far_first(&mut best);
            best = self.try_far_first(best);
        }
        let units = best.batches.into_iter().flatten().chain(best.stuck);
        (units.flat_map(|unit| self.parties[unit].1.iter().rev().copied()).collect(), lower_bound)
    }

    /// The batches that the concurrency and the budgets alone call for.
    fn floor(&mut self) -> usize {
        let (terrain, mut counts) = (self.limits.terrain, BTreeMap::<usize, usize>::new());
        let all = || self.parties.iter().flat_map(|(ask, members)| members.iter().map(move |id| (ask, *id)));
        let bound = all().filter(|(ask, id)| ask.waiver == Default::default() && !self.limits.is_down(*id));
        bound
            .flat_map(|(_, id)| &terrain.targets[id].domains)
            .for_each(|domain| *counts.entry(*domain).or_default() += 1);
        let (mut floor, mut turns) = (all().count().div_ceil(self.concurrency.max(1)), vec![0; terrain.budgets.len()]);
        for (domain, count) in counts.into_iter().filter(|(domain, _)| self.limits.allows(*domain) > 0) {
            let needs = count.div_ceil(self.limits.allows(domain));
            floor = floor.max(needs);
            turns[terrain.domains[domain].budget] += needs;
        }
        turns
            .iter()
            .zip(&terrain.budgets)
            .map(|(turns, budget)| turns.div_ceil(budget.max_domains.max(1)))
            .fold(floor, usize::max)
    }

    /// By unit, how many batches must follow it, for the targets that it hangs behind and for those in its domains.
    fn levels(&self, order: &[Unit]) -> Vec<usize> {
        let (mut levels, mut seen) = (vec![0; order.len()], vec![0; self.limits.terrain.domains.len()]);
        for &unit in order.iter().rev() {
            for &domain in &self.limits.terrain.targets[self.parties[unit].0.id].domains {
                levels[unit] = levels[unit].max(seen[domain] / self.limits.allows(domain).max(1));
                seen[domain] += 1;
            }
        }
        for (unit, head) in self.heads.iter().enumerate() {
            levels[unit] = levels[unit].max(head.map_or(0, |head| levels[head] + 1));
        }
        levels
    }

    /// Admits the unit if it fits beside those that are down.
    fn admit(&mut self, unit: Unit, room: &mut usize, may_go: impl FnOnce(&mut Self) -> bool) -> bool {
        self.effort = self.effort.saturating_sub(1);
        let (ask, size) = (self.parties[unit].0, self.parties[unit].1.len());
        let fits = size <= *room && self.limits.check(ask).is_ok() && may_go(self);
        if fits {
            *room -= size;
            self.limits.take(ask.id);
        }
        fits
    }

    fn release(&mut self, batch: &[Unit]) {
        batch.iter().for_each(|unit| self.limits.release(self.parties[*unit].0.id));
    }

    /// What the gate makes of an order.
    fn schedule(&mut self, order: &[Unit]) -> Schedule {
        let (mut rank, mut queue, mut batches) = (vec![0; order.len()], VecDeque::from(order.to_vec()), Vec::new());
        order.iter().enumerate().for_each(|(index, unit)| rank[*unit] = index);
        loop {
            let (mut room, mut batch, mut refused, mut streak) = (self.concurrency, Vec::new(), Vec::new(), 0);
            while room > 0
                && (streak < MAX_REFUSALS || batch.is_empty())
                && let Some(unit) = queue.pop_front()
            {
                let is_next = |search: &mut Self| {
                    let behind = search.limits.affected(search.parties[unit].0.id);
                    behind[1..].iter().filter_map(|id| search.units[*id]).all(|other| rank[other] > rank[unit])
                };
                let is_admitted = self.admit(unit, &mut room, is_next);
                streak = if is_admitted { 0 } else { streak + 1 };
                if is_admitted { &mut batch } else { &mut refused }.push(unit);
            }
            refused.into_iter().rev().for_each(|unit| queue.push_front(unit));
            if batch.is_empty() {
                return Schedule { batches, stuck: queue.into() };
            }
            self.release(&batch);
            batch.iter().for_each(|unit| rank[*unit] = UNRANKED);
            batches.push(batch);
        }
    }

    /// By unit, its batch.
    fn times(&self, schedule: &Schedule) -> Vec<Option<usize>> {
        let mut times = vec![None; self.parties.len()];
        (0..).zip(&schedule.batches).for_each(|(time, batch)| batch.iter().for_each(|unit| times[*unit] = Some(time)));
        times
    }

    /// How many units go after one that they hang behind.
    fn disorder(&self, schedule: &Schedule) -> usize {
        let (times, mut first_above) = (self.times(schedule), vec![usize::MAX; self.parties.len()]);
        for (unit, head) in self.heads.iter().enumerate().filter_map(|(unit, head)| Some((unit, (*head)?))) {
            first_above[unit] = first_above[head].min(times[head].unwrap_or(usize::MAX));
        }
        times.iter().zip(first_above).filter(|(time, above)| time.is_some_and(|time| *above < time)).count()
    }

    fn better(&self, a: Schedule, b: Schedule) -> Schedule {
        std::cmp::min_by_key(a, b, |it| (it.stuck.len(), it.batches.len(), self.disorder(it)))
    }

    /// Listing the units batch by batch never takes more batches, and often takes fewer.
    fn shorten(&mut self, mut best: Schedule, goal: usize) -> Schedule {
        let (mut random, mut last) = (Rng::with_seed(1), best.clone());
        for pass in 0..PATIENCE {
            if best.batches.len() <= goal || self.effort == 0 {
                break;
            }
            match pass % 3 {
                0 => last.batches.reverse(),
                1 => last
                    .batches
                    .sort_by_key(|batch| batch.iter().map(|unit| self.parties[*unit].1.len()).sum::<usize>()),
                _ => random.shuffle(&mut last.batches),
            }
            last.batches.iter_mut().for_each(|batch| random.shuffle(batch));
            last = self.schedule(&[last.batches.concat(), last.stuck].concat());
            best = self.better(best, last.clone());
        }
        best
    }

    /// Looks for an order that takes no more batches, and in which every target follows all that hang behind it.
    fn try_far_first(&mut self, mut best: Schedule) -> Schedule {
        let (mut random, mut order) = (Rng::with_seed(1), Vec::from_iter(0..self.parties.len()));
        self.effort = EFFORT / 2;
        for pass in 0..PATIENCE {
            if self.disorder(&best) == 0 || self.effort == 0 {
                break;
            }
            let noise = [150, 300, 100 * best.batches.len()][pass % 3];
            let mut keys =
                Vec::from_iter(self.times(&best).iter().map(|it| 100 * it.unwrap_or(0) + random.usize(..noise)));
            for (unit, head) in self.heads.iter().enumerate().rev().filter_map(|(unit, head)| Some((unit, (*head)?))) {
                keys[head] = keys[head].max(keys[unit] + 1);
            }
            order.sort_by_key(|unit| keys[*unit]);
            let other = self.schedule(&order);
            best = self.better(best, other);
        }
        best
    }

    fn fits(&mut self, batch: &[Unit]) -> bool {
        let mut room = self.concurrency;
        let admitted = batch.iter().take_while(|unit| self.admit(**unit, &mut room, |_| true)).count();
        self.release(&batch[..admitted]);
        admitted == batch.len()
    }

    /// Moves each target after the last one behind it, or lets the two change places, wherever the batches allow.
    fn put_far_first(&mut self, schedule: &mut Schedule) {
        self.effort = EFFORT;
        let (mut times, mut has_moved) = (self.times(schedule), true);
        while std::mem::take(&mut has_moved) {
            for head in 0..self.parties.len() {
                let behind = self.limits.affected(self.parties[head].0.id);
                let last = behind[1..].iter().filter_map(|id| self.units[*id]).max_by_key(|unit| times[*unit]);
                let Some(((far, late), early)) = last.and_then(|far| Some((far, times[far]?))).zip(times[head]) else {
                    continue;
                };
                if late < early || self.effort == 0 {
                    continue;
                }
                let with = |time: usize, out: Unit, new: Option<Unit>| {
                    Vec::from_iter(schedule.batches[time].iter().copied().filter(|it| *it != out).chain(new))
                };
                let later = (late + 1..schedule.batches.len())
                    .find(|time| self.effort > 0 && self.fits(&with(*time, head, Some(head))));
                let (time, first, second) = match later {
                    Some(time) => (time, with(early, head, None), with(time, head, Some(head))),
                    None => (late, with(early, head, Some(far)), with(late, far, Some(head))),
                };
                if later.is_some() || self.fits(&second) && self.fits(&first) {
                    for (time, batch) in [(early, first), (time, second)] {
                        batch.iter().for_each(|unit| times[*unit] = Some(time));
                        schedule.batches[time] = batch;
                    }
                    has_moved = true;
                }
            }
        }
    }
}
