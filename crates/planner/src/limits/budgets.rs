//! How much of each budget is in use, and whether more may be.

use std::collections::BTreeMap;

use super::{Block, Limits, Mark, Waiver};
use crate::terrain::{Id, Terrain};
use crate::{Presence, Survey};

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// Members that have joined.
    pub size: usize,
    pub down: usize,
    /// Those among the down that a rollout has taken.
    pub taken: usize,
    /// Only during a check: the affected members, and those among them that are up.
    asked: (usize, usize),
}

pub(super) struct Loads {
    pub domains: Vec<Load>,
    /// By budget, its domains that are being changed.
    spread: Vec<usize>,
}

impl Mark {
    pub(super) fn is_down(self) -> bool {
        self.is_away || self.taken > 0
    }
}

impl Loads {
    /// With nobody down.
    pub fn new(Survey { terrain, sites, troubled, .. }: &Survey) -> Self {
        let mut domains =
            Vec::from_iter(terrain.domains.iter().map(|it| Load { size: it.members.len(), ..Load::default() }));
        let unjoined = troubled.iter().filter(|id| sites[**id].presence == Presence::NeverJoined);
        unjoined.flat_map(|id| &terrain.targets[*id].domains).for_each(|domain| domains[*domain].size -= 1);
        Self { domains, spread: vec![0; terrain.budgets.len()] }
    }

    pub fn shift(&mut self, terrain: &Terrain, id: Id, before: Mark, after: Mark) {
        let shifted = |count: usize, was: bool, is: bool| count + usize::from(is) - usize::from(was);
        for &domain in &terrain.targets[id].domains {
            let (load, spread) = (&mut self.domains[domain], &mut self.spread[terrain.domains[domain].budget]);
            let was_changing = load.taken > 0;
            load.down = shifted(load.down, before.is_down(), after.is_down());
            load.taken = shifted(load.taken, before.taken > 0, after.taken > 0);
            *spread = shifted(*spread, was_changing, load.taken > 0);
        }
    }
}

impl Limits<'_> {
    /// How many may be down in a domain.
    pub fn allows(&self, domain: usize) -> usize {
        self.terrain.budgets[self.terrain.domains[domain].budget].allows(self.loads.domains[domain].size)
    }

    /// How many are down in a domain, for any reason.
    pub fn in_use(&mut self, domain: usize) -> usize {
        self.tally();
        self.loads.domains[domain].down
    }

    /// A limit that can never be met comes before one that is only in use.
    pub(super) fn check_budgets(&mut self, waiver: Waiver, affected: &[Id]) -> Result<(), Block> {
        if self.terrain.budgets.is_empty() || matches!(waiver, Waiver::All | Waiver::Quiet) {
            return Ok(());
        }
        self.tally();
        // What takes nothing further down is a repair.
        if affected.iter().all(|id| self.marks[*id].is_down()) {
            return Ok(());
        }
        let mut touched = Vec::new();
        for &id in affected {
            for &domain in &self.terrain.targets[id].domains {
                let (all, up) = &mut self.loads.domains[domain].asked;
                touched.extend((*all == 0).then_some(domain));
                (*all, *up) = (*all + 1, *up + usize::from(!self.marks[id].is_down()));
            }
        }
        touched.sort_unstable();
        let domains =
            Vec::from_iter(touched.into_iter().map(|it| (it, std::mem::take(&mut self.loads.domains[it].asked))));
        // By budget, the affected domains and those among them that are not being changed.
        let (mut budgets, mut in_use) = (BTreeMap::<usize, (usize, usize)>::new(), None);
        for (domain, (needs, more)) in domains {
            let (load, allows) = (self.loads.domains[domain], self.allows(domain));
            let (all, quiet) = budgets.entry(self.terrain.domains[domain].budget).or_default();
            (*all, *quiet) = (*all + 1, *quiet + usize::from(load.taken == 0));
            match (more > 0 && load.down + more > allows, needs > allows, waiver) {
                (true, true, Waiver::None) => return Err(Block::NeverDomain { domain, needs }),
                // It passes the limit, and still waits until nothing else in the domain is being changed.
                (true, true, _) if load.taken == 0 => {}
                (true, ..) => in_use = in_use.or(Some(Block::Domain(domain))),
                _ => {}
            }
        }
        for (budget, (needs, more)) in budgets {
            let (spread, allows) = (self.loads.spread[budget], self.terrain.budgets[budget].max_domains);
            // A repair or an override may have gone beyond the limit. Nobody else follows it there.
            match (spread + more > allows, needs > allows, waiver) {
                (true, true, Waiver::None) => return Err(Block::NeverSpread { budget, needs }),
                (true, true, _) if spread == 0 => {}
                (true, ..) => in_use = in_use.or(Some(Block::Spread(budget))),
                _ => {}
            }
        }
        in_use.map_or(Ok(()), Err)
    }
}
