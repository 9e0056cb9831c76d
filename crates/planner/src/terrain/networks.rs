//! Merges the Topology objects, and splits the graph into its connected networks.

use std::collections::BTreeSet;

use waveguide_api::resources::Topology;
use waveguide_api::{Object, names};

use super::{Id, Terrain};
use crate::Objects;
use crate::route::{Graph, Network, ROOT};

/// For each object.
const MAX_FINDINGS: usize = 10;

impl Terrain {
    pub(super) fn add_networks(&mut self, topologies: &Objects<Topology>) {
        let (mut gateways, mut links, mut homes) = (BTreeSet::new(), Vec::new(), vec![None; self.targets.len()]);
        for topology in topologies.values() {
            let (mut unknown, mut known) = (Vec::new(), BTreeSet::new());
            let mut id = |name: &'_ String, path: &dyn Fn() -> String| {
                let found = self.id(name).inspect(|id| _ = known.insert(*id));
                unknown.extend(found.is_none().then(|| (name.clone(), path())));
                found
            };
            for (index, name) in topology.spec.gateways.iter().enumerate() {
                gateways.extend(id(name, &|| format!("spec.gateways[{index}]")));
            }
            for (index, link) in topology.spec.links.iter().enumerate() {
                let a = id(&link.a, &|| format!("spec.links[{index}].a"));
                links.extend(a.zip(id(&link.b, &|| format!("spec.links[{index}].b"))).filter(|(a, b)| a != b));
            }
            self.coverage.insert((Topology::KIND, topology.name().into()), known.len());
            known.into_iter().for_each(|id| _ = homes[id].get_or_insert(topology.name()));
            self.note_unknown(topology.name(), unknown);
        }

        let graph = Graph::new(self.targets.len(), links);
        for (first, home) in homes.into_iter().enumerate() {
            if let Some(home) = home.filter(|_| self.targets[first].vertex.is_none()) {
                self.add_network(first, home, &graph, &gateways);
            }
        }
    }

    /// The targets to which this one has a declared link.
    pub fn neighbours(&self, id: Id) -> impl Iterator<Item = Id> {
        self.targets[id].vertex.into_iter().flat_map(|(network, vertex)| {
            let Network { members, graph } = &self.networks[network];
            graph.around(vertex).iter().filter(|other| **other != ROOT).map(|other| members[*other])
        })
    }

    fn note_unknown(&mut self, topology: &str, mut unknown: Vec<(String, String)>) {
        let mut seen = BTreeSet::new();
        unknown.retain(|(name, _)| seen.insert(name.clone()));
        for (name, path) in unknown.iter().take(MAX_FINDINGS) {
            // Guessing reads every name.
            let near = names::closest(name, self.targets.iter().take(5000).map(|target| target.name.as_str()));
            let guess = near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
            let message = format!(
                "{name} is an unknown target{guess}; declare a ManagedNode or ManagedCluster of that name, or remove it"
            );
            self.find::<Topology>(topology, path, "UnknownTarget", message);
        }
        if unknown.len() > MAX_FINDINGS {
            let message = format!("{} more of its targets are unknown", unknown.len() - MAX_FINDINGS);
            self.find::<Topology>(topology, "", "UnknownTarget", message);
        }
    }

    fn add_network(&mut self, first: Id, home: &str, whole: &Graph, gateways: &BTreeSet<Id>) {
        let (index, mut members, mut edges) = (self.networks.len(), vec![first, first], Vec::new());
        self.targets[first].vertex = Some((index, 1));
        let mut vertex = 1;
        while let Some(&id) = members.get(vertex) {
            edges.extend(gateways.contains(&id).then_some((ROOT, vertex)));
            for &other in whole.around(id) {
                let (_, far) = *self.targets[other].vertex.get_or_insert_with(|| {
                    members.push(other);
                    (index, members.len() - 1)
                });
                edges.extend((vertex < far).then_some((vertex, far)));
            }
            vertex += 1;
        }
        let graph = Graph::new(members.len(), edges);
        if graph.around(ROOT).is_empty() {
            let message = format!(
                "no gateway is linked to {}, so no route protects them; list one of them under gateways",
                self.some(&members[1..])
            );
            self.find::<Topology>(
                home,
                "spec.gateways",
                if gateways.is_empty() { "NoGateway" } else { "NoPath" },
                message,
            );
        }
        self.networks.push(Network { members, graph });
    }

    pub fn is_gateway(&self, id: Id) -> bool {
        self.targets[id]
            .vertex
            .is_some_and(|(network, vertex)| self.networks[network].graph.around(vertex).contains(&ROOT))
    }
}
