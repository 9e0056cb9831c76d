//! Who hangs behind whom in one network, as it is now.

use std::collections::BTreeSet;
use std::ops::Range;

use super::ROOT;
use super::block::Block;
use super::graph::{Graph, UNSEEN};
use crate::terrain::Id;

/// A connected part of the declared graph. Vertex 0 is the root, and is joined to the gateways.
#[derive(Debug, Hash)]
pub struct Network {
    /// By vertex. The root's entry means nothing.
    pub members: Vec<Id>,
    pub graph: Graph,
}

/// What has left a network's graph, as its vertices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gaps {
    pub absent: BTreeSet<usize>,
    /// The lower end first.
    pub dead: BTreeSet<(usize, usize)>,
}

impl Gaps {
    pub fn passes(&self, from: usize, to: usize) -> bool {
        !self.absent.contains(&to) && !self.dead.contains(&(from.min(to), from.max(to)))
    }
}

/// The targets that have a path, in an order in which all that hang behind one come right after it. A *place* is an
/// index into that order, and place 0 is the root.
#[derive(Debug)]
pub struct Shape {
    pub targets: Vec<Id>,
    /// By vertex.
    places: Vec<usize>,
    /// By place: the end of what hangs behind it, the nearest one that it hangs behind, and its block and its vertex
    /// in that.
    ends: Vec<usize>,
    heads: Vec<usize>,
    pub(super) seats: Vec<(usize, usize)>,
    /// Each after the block that it hangs on.
    pub(super) blocks: Vec<Block>,
}

impl Shape {
    pub fn new(network: &Network, gaps: &Gaps) -> Self {
        let (graph, walk) = (&network.graph, network.graph.walk(|from, to| gaps.passes(from, to)));
        let (mut members, mut seats) = (Vec::<Vec<usize>>::new(), vec![(0, 0); graph.vertices()]);
        for &vertex in &walk.order[1..] {
            let parent = walk.parent[vertex];
            if walk.splits(vertex) {
                members.push(vec![parent]);
            }
            let block = if walk.splits(vertex) { members.len() - 1 } else { seats[parent].0 };
            seats[vertex] = (block, members[block].len());
            members[block].push(vertex);
        }
        let head = |vertex: usize| members[seats[vertex].0][0];

        let mut sizes = vec![1; graph.vertices()];
        walk.order[1..].iter().rev().for_each(|vertex| sizes[head(*vertex)] += sizes[*vertex]);
        let (mut places, mut free) = (vec![UNSEEN; graph.vertices()], vec![1; graph.vertices()]);
        places[ROOT] = 0;
        for &vertex in &walk.order[1..] {
            places[vertex] = free[head(vertex)];
            free[head(vertex)] += sizes[vertex];
            free[vertex] = places[vertex] + 1;
        }

        let mut edges = vec![Vec::new(); members.len()];
        for (a, b) in graph.edges().filter(|(a, b)| places[*a].max(places[*b]) != UNSEEN && gaps.passes(*a, *b)) {
            let (near, far) = if walk.seen[a] < walk.seen[b] { (a, b) } else { (b, a) };
            let (block, seat) = seats[far];
            edges[block].push((if near == head(far) { ROOT } else { seats[near].1 }, seat));
        }
        let mut by_place = walk.order.clone();
        by_place.sort_unstable_by_key(|vertex| places[*vertex]);
        let block = |(members, edges): (&Vec<usize>, _)| Block {
            graph: Graph::new(members.len(), edges),
            places: members.iter().map(|vertex| places[*vertex]).collect(),
        };
        Self {
            targets: by_place.iter().map(|vertex| network.members[*vertex]).collect(),
            ends: by_place.iter().map(|vertex| places[*vertex] + sizes[*vertex]).collect(),
            heads: by_place.iter().map(|vertex| if *vertex == ROOT { ROOT } else { places[head(*vertex)] }).collect(),
            seats: by_place.iter().map(|vertex| seats[*vertex]).collect(),
            blocks: members.iter().zip(edges).map(block).collect(),
            places,
        }
    }

    /// `None` if the vertex has no path.
    pub fn place(&self, vertex: usize) -> Option<usize> {
        Some(self.places[vertex]).filter(|place| *place != UNSEEN)
    }

    /// The places to which this one is the sole way.
    pub fn behind(&self, place: usize) -> Range<usize> {
        place + 1..self.ends[place]
    }

    /// The places that this one hangs behind, the nearest first.
    pub fn above(&self, place: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.heads[place]), |place| Some(self.heads[*place])).take_while(|it| *it != ROOT)
    }
}
