//! One biconnected block, and whether it can spare one more of its members.

use super::ROOT;
use super::graph::Graph;

/// Vertex 0 is what it hangs on.
#[derive(Debug)]
pub struct Block {
    pub graph: Graph,
    /// By vertex, its place in the shape.
    pub places: Vec<usize>,
}

impl Block {
    pub fn is_gateway(&self, vertex: usize) -> bool {
        self.places[ROOT] == ROOT && self.graph.around(vertex).first() == Some(&ROOT)
    }

    /// Fills one batch after another, each with every vertex of `order` that it can still take.
    pub fn first_fit(&self, mut order: Vec<usize>, effort: &mut usize) -> Vec<Vec<usize>> {
        let mut batches = Vec::new();
        while !order.is_empty() {
            let (mut down, mut batch) = (Down::new(self), Vec::new());
            *effort = effort.saturating_sub(8 * order.len() + self.places.len());
            order.retain(|&vertex| {
                let fits = down.can_spare(self, vertex);
                if fits {
                    down.set(self, vertex, true);
                    batch.push(vertex);
                }
                !fits
            });
            *effort = effort.saturating_sub(down.steps);
            batches.push(batch);
        }
        batches
    }
}

/// The members of a block that are down.
#[derive(Clone, Debug)]
pub struct Down {
    down: Vec<bool>,
    count: usize,
    pub gateways: usize,
    /// Vertices known to hold the rest together. They do so until a member comes back.
    joints: Vec<bool>,
    /// For the search: by vertex, the search that last saw it and the neighbour that it came from.
    marks: Vec<(usize, usize)>,
    searches: usize,
    /// Edges looked at, in all and in searches that failed.
    steps: usize,
    wasted: usize,
}

impl Down {
    pub fn new(block: &Block) -> Self {
        let size = block.places.len();
        let (down, marks) = (vec![false; size], vec![(0, 0); size]);
        Self { down, count: 0, gateways: 0, joints: Vec::new(), marks, searches: 0, steps: 0, wasted: 0 }
    }

    pub fn set(&mut self, block: &Block, vertex: usize, down: bool) {
        let step = |count: usize, by: usize| if down { count + by } else { count - by };
        (self.count, self.gateways) = (step(self.count, 1), step(self.gateways, block.is_gateway(vertex).into()));
        self.down[vertex] = down;
        if !down {
            self.joints.clear();
        }
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        (0..self.down.len()).filter(|vertex| self.down[*vertex])
    }

    pub fn can_spare(&mut self, block: &Block, vertex: usize) -> bool {
        if self.count == 0 {
            return true;
        } else if self.joints.get(vertex) == Some(&true) || self.gateways > 0 && block.is_gateway(vertex) {
            return false;
        }
        let (graph, before) = (&block.graph, self.steps);
        let is_stranded = |other: &usize| graph.around(*other).iter().all(|it| *it == vertex || self.down[*it]);
        self.steps += graph.around(vertex).len();
        if graph.around(vertex).iter().filter(|other| self.down[**other]).any(is_stranded) {
            return false;
        } else if self.neighbours_meet(graph, vertex) {
            return true;
        }
        // On a long ring every search fails, and late. One walk then answers for all vertices.
        self.wasted += self.steps - before;
        if self.wasted > graph.size() {
            (self.wasted, self.steps, self.joints) = (0, self.steps + graph.size(), vec![false; self.down.len()]);
            graph.walk(|_, to| !self.down[to]).joints().for_each(|joint| self.joints[joint] = true);
        }
        false
    }

    /// Whether the vertex's live neighbours reach each other without it. A search spreads from all of them at once,
    /// and ends when they have all met or one has run dry, so it mostly stays near.
    fn neighbours_meet(&mut self, graph: &Graph, vertex: usize) -> bool {
        self.searches += 1;
        let mut queue = Vec::from_iter(graph.around(vertex).iter().copied().filter(|other| !self.down[*other]));
        let mut apart = queue.len();
        let (mut joined, mut open) = (Vec::from_iter(0..apart), vec![1; apart]);
        queue.iter().enumerate().for_each(|(side, start)| self.marks[*start] = (self.searches, side));
        let leader = |joined: &mut [usize], mut side: usize| {
            while joined[side] != side {
                joined[side] = joined[joined[side]];
                side = joined[side];
            }
            side
        };
        let mut next = 0;
        while apart > 1 {
            let (from, side) = (queue[next], leader(&mut joined, self.marks[queue[next]].1));
            next += 1;
            for &to in graph.around(from).iter().filter(|to| **to != vertex && !self.down[**to]) {
                self.steps += 1;
                if self.marks[to].0 != self.searches {
                    self.marks[to] = (self.searches, side);
                    open[side] += 1;
                    queue.push(to);
                    continue;
                }
                let other = leader(&mut joined, self.marks[to].1);
                if other != side {
                    (joined[other], open[side], apart) = (side, open[side] + open[other], apart - 1);
                    if apart == 1 {
                        return true;
                    }
                }
            }
            open[side] -= 1;
            if open[side] == 0 {
                return false;
            }
        }
        true
    }
}
