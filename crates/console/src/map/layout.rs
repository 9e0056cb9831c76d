//! Where each vertex of a graph is drawn. The same graph always gives the same picture, so it stays still while states
//! change.

use std::collections::VecDeque;
use std::f32::consts::TAU;

/// The length that a link would like.
const SPACING: f32 = 60.0;
/// Of forces between pairs, over all rounds.
const EFFORT: usize = 200_000_000;
/// Keeps parts that are not linked together.
const GRAVITY: f32 = 0.06;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

#[derive(Default, Hash)]
pub struct Graph {
    /// For each vertex, whether it is or holds a gateway.
    pub roots: Vec<bool>,
    /// Each once.
    pub links: Vec<(usize, usize)>,
}

/// The shortest ways from the roots.
pub struct Forest {
    /// Each vertex comes directly before all that is under it.
    pub order: Vec<usize>,
    depth: Vec<usize>,
    parent: Vec<Option<usize>>,
}

impl Graph {
    pub fn forest(&self) -> Forest {
        let count = self.roots.len();
        let (mut around, mut children) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        self.links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).for_each(|(from, to)| around[from].push(to));
        let (mut depth, mut parent) = (vec![0; count], vec![None; count]);
        let mut queue = VecDeque::from_iter((0..count).filter(|it| self.roots[*it]));
        queue.iter().for_each(|root| depth[*root] = 1);
        let mut strays = 0..count;
        while let Some(vertex) = queue.pop_front().or_else(|| strays.find(|it| depth[*it] == 0)) {
            depth[vertex] = depth[vertex].max(1);
            for &other in &around[vertex] {
                if depth[other] == 0 {
                    (depth[other], parent[other]) = (depth[vertex] + 1, Some(vertex));
                    children[vertex].push(other);
                    queue.push_back(other);
                }
            }
        }
        let (mut order, mut stack) = (Vec::new(), Vec::from_iter((0..count).rev().filter(|it| parent[*it].is_none())));
        while let Some(vertex) = stack.pop() {
            order.push(vertex);
            stack.extend(children[vertex].iter().rev());
        }
        Forest { order, depth, parent }
    }

    /// Rings around the roots, with each branch in a sector of its own.
    fn rings(&self) -> (Vec<f32>, Vec<f32>) {
        let (forest, count) = (self.forest(), self.roots.len());
        let mut size = vec![1; count];
        for &vertex in forest.order.iter().rev() {
            forest.parent[vertex].into_iter().for_each(|parent| size[parent] += size[vertex]);
        }
        let deepest = forest.depth.iter().max().map_or(1.0, |it| *it as f32);
        let step = SPACING.max(SPACING * (count as f32).sqrt() / deepest);
        let (mut xs, mut ys) = (vec![0.0; count], vec![0.0; count]);
        for (place, &vertex) in forest.order.iter().enumerate() {
            let angle = TAU * (place as f32 + size[vertex] as f32 / 2.0) / count as f32;
            let radius = step * (forest.depth[vertex] as f32 - 0.5 + (place % 7) as f32 / 14.0);
            (xs[vertex], ys[vertex]) = (radius * angle.cos(), radius * angle.sin());
        }
        (xs, ys)
    }

    /// From the rings, vertices push each other away and links pull, by less in each round.
    pub fn layout(&self) -> Vec<Point> {
        let ((mut xs, mut ys), count) = (self.rings(), self.roots.len());
        let rounds = (EFFORT / count.pow(2).max(1)).clamp(60, 400);
        let mut degree = vec![0.0_f32; count];
        self.links.iter().flat_map(|&(a, b)| [a, b]).for_each(|end| degree[end] += 1.0);
        for round in 0..rounds {
            let (mut dx, mut dy) = (vec![0.0_f32; count], vec![0.0_f32; count]);
            for (&x, &y) in xs.iter().zip(&ys) {
                for (((dx, dy), other_x), other_y) in dx.iter_mut().zip(&mut dy).zip(&xs).zip(&ys) {
                    let (across, down) = (other_x - x, other_y - y);
                    let push = SPACING * SPACING / (across * across + down * down + 1.0);
                    (*dx, *dy) = (*dx + across * push, *dy + down * push);
                }
            }
            for &(a, b) in &self.links {
                let (across, down) = (xs[b] - xs[a], ys[b] - ys[a]);
                // Between two hubs a link gives way, or each would sit among the other's leaves.
                let pull = across.hypot(down) / SPACING / degree[a].min(degree[b]).sqrt();
                (dx[a], dy[a], dx[b], dy[b]) =
                    (dx[a] + across * pull, dy[a] + down * pull, dx[b] - across * pull, dy[b] - down * pull);
            }
            let most = SPACING * (0.5 + (count as f32).sqrt() / 10.0) * (1.0 - round as f32 / rounds as f32).powi(2);
            let gravity = GRAVITY * (count as f32).sqrt().clamp(1.0, 12.0);
            for vertex in 0..count {
                let (across, down) = (dx[vertex] - xs[vertex] * gravity, dy[vertex] - ys[vertex] * gravity);
                let share = (most / across.hypot(down).max(0.01)).min(0.3);
                (xs[vertex], ys[vertex]) = (xs[vertex] + across * share, ys[vertex] + down * share);
            }
        }
        self.level(xs.into_iter().zip(ys).map(|(x, y)| Point { x, y }).collect())
    }

    /// Turns the picture so that it is wider than high, with the roots towards the left.
    fn level(&self, mut points: Vec<Point>) -> Vec<Point> {
        let count = points.len().max(1) as f32;
        let centre =
            points.iter().fold(Point::default(), |sum, it| Point { x: sum.x + it.x / count, y: sum.y + it.y / count });
        points.iter_mut().for_each(|it| *it = Point { x: it.x - centre.x, y: it.y - centre.y });
        let sum = |term: fn(&Point) -> f32| points.iter().map(term).sum::<f32>();
        let (sin, cos) = (sum(|it| 2.0 * it.x * it.y).atan2(sum(|it| it.x * it.x - it.y * it.y)) / 2.0).sin_cos();
        points.iter_mut().for_each(|it| *it = Point { x: it.x * cos + it.y * sin, y: it.y * cos - it.x * sin });
        if points.iter().zip(&self.roots).filter(|(_, is_root)| **is_root).map(|(it, _)| it.x).sum::<f32>() > 0.0 {
            points.iter_mut().for_each(|it| it.x = -it.x);
        }
        points
    }
}

#[test]
fn no_two_vertices_cover_each_other() {
    let shapes: [fn(usize) -> Option<usize>; 4] = [|_| Some(0), |it| Some(it - 1), |it| Some(it / 3), |_| None];
    for (shape, count) in shapes.into_iter().flat_map(|shape| [0, 1, 2, 60].map(|count| (shape, count))) {
        let links = (1..count).filter_map(|vertex| Some((shape(vertex)?, vertex))).collect();
        let points = Graph { roots: (0..count).map(|it| it == 0).collect(), links }.layout();
        assert_eq!(points.len(), count);
        for (a, b) in points.iter().enumerate().flat_map(|(at, a)| points[..at].iter().map(move |b| (a, b))) {
            assert!((a.x - b.x).hypot(a.y - b.y) > 20.0, "{a:?} and {b:?} among {count}");
        }
    }
}
