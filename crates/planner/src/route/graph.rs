//! An undirected graph over the numbers from 0, and the depth-first walk that finds where it can split.

use super::ROOT;

#[derive(Clone, Debug, Default, Hash)]
pub struct Graph {
    starts: Vec<usize>,
    ends: Vec<usize>,
}

pub const UNSEEN: usize = usize::MAX;

/// A walk from the root.
pub struct Walk {
    /// The vertices that were reached, each after its parent.
    pub order: Vec<usize>,
    /// Each vertex's place in `order`.
    pub seen: Vec<usize>,
    pub parent: Vec<usize>,
    low: Vec<usize>,
}

impl Walk {
    pub fn reached(&self, vertex: usize) -> bool {
        self.seen[vertex] != UNSEEN
    }

    /// Whether the parent is the sole way to this vertex.
    pub fn splits(&self, vertex: usize) -> bool {
        self.low[vertex] >= self.seen[self.parent[vertex]]
    }

    /// The vertices, other than the root, without which the rest falls apart. Some come more than once.
    pub fn joints(&self) -> impl Iterator<Item = usize> {
        let split = self.order.iter().skip(1).filter(|vertex| self.splits(**vertex));
        split.map(|vertex| self.parent[*vertex]).filter(|parent| *parent != ROOT)
    }
}

impl Graph {
    pub fn new(vertices: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut both = Vec::from_iter(edges.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]));
        both.sort_unstable();
        both.dedup();
        let mut starts = vec![0; vertices + 1];
        both.iter().for_each(|(from, _)| starts[from + 1] += 1);
        (0..vertices).for_each(|vertex| starts[vertex + 1] += starts[vertex]);
        Self { starts, ends: both.into_iter().map(|(_, to)| to).collect() }
    }

    pub fn vertices(&self) -> usize {
        self.starts.len() - 1
    }

    /// What one walk costs.
    pub fn size(&self) -> usize {
        self.starts.len() + self.ends.len()
    }

    /// In rising order.
    pub fn around(&self, vertex: usize) -> &[usize] {
        &self.ends[self.starts[vertex]..self.starts[vertex + 1]]
    }

    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.vertices()).flat_map(|a| self.around(a).iter().filter(move |b| a < **b).map(move |b| (a, *b)))
    }

    /// Follows only the edges that `passes` allows.
    pub fn walk(&self, passes: impl Fn(usize, usize) -> bool) -> Walk {
        let blank = vec![UNSEEN; self.vertices()];
        let mut walk = Walk { order: vec![ROOT], seen: blank.clone(), parent: blank.clone(), low: blank };
        (walk.seen[ROOT], walk.low[ROOT]) = (0, 0);
        let mut stack = vec![(ROOT, self.starts[ROOT])];
        while let Some((vertex, next)) = stack.last_mut() {
            let vertex = *vertex;
            if *next == self.starts[vertex + 1] {
                stack.pop();
                if let Some((parent, _)) = stack.last() {
                    walk.low[*parent] = walk.low[*parent].min(walk.low[vertex]);
                }
                continue;
            }
            let other = self.ends[*next];
            *next += 1;
            if !passes(vertex, other) {
                continue;
            } else if walk.seen[other] == UNSEEN {
                (walk.seen[other], walk.low[other], walk.parent[other]) = (walk.order.len(), walk.order.len(), vertex);
                walk.order.push(other);
                stack.push((other, self.starts[other]));
            } else {
                walk.low[vertex] = walk.low[vertex].min(walk.seen[other]);
            }
        }
        walk
    }
}
