//! The network as the hub knows it, and who reaches a gateway in it.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use crate::simulator::store::Store;

pub type Names<'a> = BTreeSet<&'a str>;
type Links = BTreeSet<(String, String)>;

pub struct Graph<'a> {
    gateways: Names<'a>,
    neighbours: BTreeMap<&'a str, Names<'a>>,
    pub dead: Links,
    /// Those that the hub holds to be unreachable.
    pub offline: Names<'a>,
}

impl<'a> Graph<'a> {
    /// `earlier` are the holders before this write. What went dark around them since may be their doing.
    pub fn new(view: &'a Store, earlier: &'a BTreeMap<String, (Time, Links)>) -> Self {
        let report = |name: &str| view.reports.get(&Key::global(name));
        let misses = |a: &str, b: &String| {
            report(a)
                .and_then(|it| it.observed.neighbours.as_ref()?.alive.as_ref())
                .is_some_and(|alive| !alive.contains(b))
        };
        let offline = view
            .clusters
            .values()
            .map(|it| it.name())
            .filter(|name| report(name).is_none_or(|it| !it.connection.connected));
        let mut graph = Self {
            gateways: Names::new(),
            neighbours: BTreeMap::new(),
            dead: Links::new(),
            offline: offline.collect(),
        };
        let exists = |name: &&String| view.clusters.contains_key(&Key::global(*name));
        for topology in view.estate.topologies.values() {
            graph.gateways.extend(topology.spec.gateways.iter().filter(exists).map(String::as_str));
            for TopologyLink { a, b } in topology.spec.links.iter().filter(|link| exists(&&link.a) && exists(&&link.b))
            {
                let (link, mut ends) = (
                    (a.min(b).clone(), a.max(b).clone()),
                    [a, b].into_iter().filter_map(|end| earlier.get(end)).peekable(),
                );
                if if ends.peek().is_some() {
                    ends.any(|(_, dead)| dead.contains(&link))
                } else {
                    misses(a, b) || misses(b, a)
                } {
                    graph.dead.insert(link);
                } else {
                    graph.neighbours.entry(a).or_default().insert(b);
                    graph.neighbours.entry(b).or_default().insert(a);
                }
            }
        }

        let holders = Names::from_iter(earlier.keys().map(String::as_str));
        let live = graph.reach(&(&holders | &graph.offline));
        let is_ours = |name: &str| {
            let since = report(name).and_then(|it| it.connection.since);
            let has_way = graph.gateways.contains(name) || graph.around(name).any(|other| live.contains(other));
            holders.contains(name) || !has_way && earlier.values().any(|(admitted, _)| since >= Some(*admitted))
        };
        let absent = Names::from_iter(graph.offline.iter().copied().filter(|name| !is_ours(name)));
        let present = graph.reach(&absent);
        graph.gateways.retain(|name| present.contains(name));
        graph.neighbours.retain(|name, _| present.contains(name));
        graph.neighbours.values_mut().for_each(|others| others.retain(|name| present.contains(name)));
        graph
    }

    pub fn around(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.neighbours.get(name).into_iter().flatten().copied()
    }

    pub fn is_gateway(&self, name: &str) -> bool {
        self.gateways.contains(name)
    }

    fn spread(&self, mut open: Vec<&'a str>, down: &Names) -> Names<'a> {
        let mut seen = Names::new();
        while let Some(name) = open.pop() {
            if !down.contains(name) && seen.insert(name) {
                open.extend(self.around(name));
            }
        }
        seen
    }

    pub fn reach(&self, down: &Names) -> Names<'a> {
        self.spread(self.gateways.iter().copied().collect(), down)
    }

    pub fn network(&self, name: &'a str) -> Names<'a> {
        &self.spread(vec![name], &Names::new()) & &self.reach(&Names::new())
    }

    /// Those outside `down` that lose every path with it.
    pub fn cut_off(&self, down: &Names<'a>) -> Names<'a> {
        &(&self.reach(&Names::new()) - &self.reach(down)) - down
    }
}
