//! A lower bound on the batches that a block needs: the largest set of members of which no two can share one.

use std::cmp::Reverse;

use super::block::Block;

/// Finding the pairs takes one walk for each member.
pub const MAX_MEMBERS: usize = 5000;
const CLIQUE_EFFORT: usize = 10_000_000;

/// By vertex, a set of vertices.
pub struct Conflicts(Vec<Vec<u64>>);

impl Conflicts {
    pub fn among(block: &Block, members: &[usize]) -> Self {
        let size = block.places.len();
        let mut rows = vec![vec![0; size.div_ceil(64)]; size];
        let mut wanted = vec![false; size];
        members.iter().for_each(|member| wanted[*member] = true);
        let gateways = Vec::from_iter(members.iter().copied().filter(|member| block.is_gateway(*member)));
        for &member in members {
            let walk = block.graph.walk(|_, to| to != member);
            let peers = gateways.iter().copied().filter(|other| *other != member && block.is_gateway(member));
            for other in walk.joints().chain(peers).filter(|other| wanted[*other]) {
                rows[member][other / 64] |= 1 << (other % 64);
            }
        }
        Self(rows)
    }

    fn between(&self, a: usize, b: usize) -> bool {
        self.0[a][b / 64] >> (b % 64) & 1 == 1
    }

    pub fn count(&self, vertex: usize) -> u32 {
        self.0[vertex].iter().map(|word| word.count_ones()).sum()
    }

    /// The largest that a search of bounded length finds. It stops at `enough`.
    pub fn clique(&self, members: &[usize], enough: usize) -> usize {
        let mut members = Vec::from_iter(members.iter().copied().filter(|member| self.count(*member) > 0));
        members.sort_by_cached_key(|member| Reverse(self.count(*member)));
        let mut greedy = Vec::new();
        for &member in &members {
            if greedy.iter().all(|other| self.between(member, *other)) {
                greedy.push(member);
            }
        }
        let mut search = Search { conflicts: self, best: greedy.len().max(1), enough, effort: CLIQUE_EFFORT };
        search.extend(0, &members);
        search.best
    }
}

struct Search<'a> {
    conflicts: &'a Conflicts,
    best: usize,
    enough: usize,
    effort: usize,
}

impl Search<'_> {
    /// Branch and bound. A clique takes at most one from each set of candidates that are free of conflicts.
    fn extend(&mut self, size: usize, candidates: &[usize]) {
        self.best = self.best.max(size);
        if self.best >= self.enough || self.effort == 0 {
            return;
        }
        self.effort = self.effort.saturating_sub(candidates.len().pow(2) + 10);
        let mut sets = Vec::<Vec<usize>>::new();
        for &vertex in candidates {
            match sets.iter_mut().find(|set| set.iter().all(|other| !self.conflicts.between(vertex, *other))) {
                Some(set) => set.push(vertex),
                None => sets.push(vec![vertex]),
            }
        }
        while let Some(last) = sets.pop().filter(|_| size + sets.len() >= self.best && self.effort > 0) {
            for vertex in last {
                let rest = sets.iter().flatten().copied().filter(|other| self.conflicts.between(vertex, *other));
                self.extend(size + 1, &Vec::from_iter(rest));
            }
        }
    }
}
