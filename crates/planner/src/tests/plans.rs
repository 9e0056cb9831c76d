//! Plans on random graphs, held against the route rules as they are defined, and against every other way to batch.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::model::Model;
use crate::{Estate, Scene, Survey, rollout};

/// Sets of nodes are bits.
struct Mesh {
    size: usize,
    gateways: u32,
    links: Vec<(usize, usize)>,
}

impl Mesh {
    fn random(random: &mut Rng) -> Self {
        let size = random.usize(2..10);
        let mut links =
            Vec::from_iter((1..size).map(|node| (if random.bool() { node - 1 } else { random.usize(..node) }, node)));
        links.extend(
            (0..random.usize(..size)).map(|_| (random.usize(..size), random.usize(..size))).filter(|(a, b)| a != b),
        );
        Self { size, gateways: (0..random.usize(1..4)).fold(0, |set, _| set | 1 << random.usize(..size)), links }
    }

    fn all(&self) -> u32 {
        (1 << self.size) - 1
    }

    fn members(&self, set: u32) -> impl Iterator<Item = usize> {
        (0..self.size).filter(move |node| set >> node & 1 == 1)
    }

    fn touching(&self, set: u32) -> u32 {
        self.links.iter().fold(self.gateways, |near, (a, b)| near | (set >> a & 1) << b | (set >> b & 1) << a)
    }

    fn live(&self, down: u32) -> u32 {
        (0..self.size).fold(0, |live, _| self.touching(live) & !down)
    }

    fn behind(&self, set: u32) -> u32 {
        self.members(set).fold(0, |cut, node| cut | self.all() & !self.live(1 << node) & !(1 << node))
    }

    fn allows(&self, batch: u32, together: bool) -> bool {
        let heads = if together { batch & !self.behind(self.all()) } else { batch };
        let (live, behind) = (self.live(batch), self.behind(heads));
        (heads & !self.touching(live) == 0 && (heads & self.gateways).count_ones() <= 1)
            && self.all() & !live == heads | behind
            && (!together || batch == heads | behind)
    }

    /// By set, the fewest batches for it. With `far_first`, none goes before a node behind it.
    fn fewest(&self, together: bool, limit: u32, far_first: bool) -> usize {
        let allowed = Vec::from_iter(
            (1..=self.all()).filter(|batch| batch.count_ones() <= limit && self.allows(*batch, together)),
        );
        let (behind, mut best) = (Vec::from_iter(allowed.iter().map(|batch| self.behind(*batch))), vec![0]);
        for left in 1..=self.all() {
            let next = allowed
                .iter()
                .zip(&behind)
                .filter(|(batch, behind)| *batch & !left == 0 && !(far_first && *behind & left != 0));
            best.push(next.map(|(batch, _)| best[(left & !batch) as usize] + 1).min().unwrap_or(99));
        }
        best[self.all() as usize]
    }

    fn plan(&self, together: bool, limit: u32) -> (Vec<u32>, usize) {
        let (model, mut estate, name) = (Model::new("", ""), Estate::default(), |node: usize| format!("n{node}"));
        estate.nodes = (0..self.size)
            .map(|node| Key::global(name(node)))
            .map(|key| (key.clone(), Arc::new(ManagedNode::at(&key))))
            .collect();
        let links = self.links.iter().map(|(a, b)| TopologyLink { a: name(*a), b: name(*b) }).collect();
        let spec = TopologySpec { gateways: self.members(self.gateways).map(name).collect(), links };
        estate.topologies.insert(Key::global("t"), Arc::new(Topology { spec, ..Topology::default() }));
        let dependents = if together { "Together" } else { "Separately" };
        let spec =
            json!({"selector": {}, "steps": [{"image": "i"}], "maxConcurrency": limit, "dependents": dependents});
        let mut rollout = Rollout { spec: serde_json::from_value(spec).unwrap(), ..Rollout::default() };
        let scene = Scene { world: model.world(), estate: &estate };
        rollout.status.pinned = rollout::pin(&rollout, &scene.world).0;
        let plan = rollout::forecast(&rollout, &scene, &Survey::supposed(&scene), Time(0));
        let set = |batch: &rollout::Batch| {
            batch.targets.iter().fold(0, |set, name| set | 1 << name[1..].parse::<u32>().unwrap())
        };
        (plan.batches.iter().map(set).collect(), plan.lower_bound)
    }
}

#[test]
fn plans_are_safe_shortest_and_far_first() {
    for seed in 0..400 {
        let mesh = Mesh::random(&mut Rng::with_seed(seed));
        for (together, limit) in [(true, 99), (false, 99), (false, 3), (false, 2), (false, 1)] {
            let ((batches, bound), case) =
                (mesh.plan(together, limit), format!("seed {seed}, together {together}, limit {limit}"));
            assert_eq!(batches.iter().sum::<u32>(), mesh.all(), "{case}");
            assert!(batches.iter().all(|batch| mesh.allows(*batch, together) && batch.count_ones() <= limit), "{case}");
            assert!(
                bound <= batches.len() && batches.len() == mesh.fewest(together, limit, false),
                "{case}: {batches:?}"
            );
            let is_far_first = (1..batches.len()).all(|at| mesh.behind(batches[..at].iter().sum()) & batches[at] == 0);
            assert!(is_far_first || mesh.fewest(together, limit, true) > batches.len(), "{case}: {batches:?}");
        }
    }
}
