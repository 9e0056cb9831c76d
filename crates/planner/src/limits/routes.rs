//! The live graph of each network, with every holder down in it.
//!
//! A change looks like a fault from outside: its neighbours lose their links to the target, and those behind it go
//! offline. Were that believed, a ring with one target down would read as a chain, on which cutting is allowed. So a
//! holder's links stay as they were when it was admitted, and those that it may have cut off stay in the graph. A link
//! to it may have died for real, though, so a candidate must pass on the graph as reported too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::Time;

use super::{Block, Limits};
use crate::Presence;
use crate::route::{Gaps, Network, Outage, ROOT, Shape};
use crate::terrain::Id;

const REMEMBERED_SHAPES: usize = 3;
/// How long a target's route stays held for its links, and the targets behind it, to come back. It is twice the
/// agents' longest pause between tries. What is still away then counts as down by itself.
pub(crate) const HEALING: i64 = 60;

#[derive(Default)]
pub(super) struct Net {
    /// The graph as it is assumed to be, and then as it is reported if that differs.
    pub outages: Vec<Outage>,
    is_strained: bool,
    unsure: Option<Id>,
    /// By calendar, the places that have it, once that has been asked for.
    pub calendars: Option<BTreeMap<usize, Vec<usize>>>,
}

impl Limits<'_> {
    pub(super) fn net(&mut self, network: usize) -> &mut Net {
        if self.nets[network].is_none() {
            self.nets[network] = Some(self.build(network));
        }
        self.nets[network].get_or_insert_default()
    }

    /// The target's network as it is now, and its place there. `None` if it depends on no other.
    pub(crate) fn place(&mut self, id: Id) -> Option<(Arc<Shape>, usize)> {
        let (network, vertex) = self.terrain.targets[id].vertex?;
        let shape = &self.net(network).outages[0].shape;
        shape.place(vertex).map(|place| (shape.clone(), place))
    }

    pub(crate) fn shape(&mut self, network: usize) -> Arc<Shape> {
        self.net(network).outages[0].shape.clone()
    }

    /// Connected targets to which the graph gives no path.
    pub fn pathless(&mut self) -> Vec<Id> {
        let (terrain, sites) = (self.terrain, self.sites);
        let routed = terrain.networks.iter().filter(|network| !network.graph.around(ROOT).is_empty());
        let members = routed.flat_map(|network| &network.members[1..]).copied();
        members.filter(|id| sites[*id].presence == Presence::Live && self.place(*id).is_none()).collect()
    }

    pub(crate) fn check_route(&mut self, id: Id) -> Result<(), Block> {
        let Some((network, vertex)) = self.terrain.targets[id].vertex else { return Ok(()) };
        let (is_timeless, net) = (self.is_timeless, self.net(network));
        if let Some(other) = net.unsure.filter(|_| !is_timeless) {
            return Err(Block::Unsure(other));
        }
        for outage in &mut net.outages {
            let Some(place) = outage.shape.place(vertex) else { continue };
            outage.check(place).map_err(Block::Route)?;
            if net.is_strained {
                return Err(Block::Strained);
            }
        }
        Ok(())
    }

    pub(super) fn set_route(&mut self, id: Id, down: bool) {
        let Some((network, vertex)) = self.terrain.targets[id].vertex else { return };
        for outage in &mut self.net(network).outages {
            // The members of a group are down with their head.
            if let Some(place) = outage.shape.place(vertex).filter(|place| outage.head_over(*place).is_none()) {
                outage.set(place, down);
            }
        }
    }

    fn is_reported_dead(&self, a: Id, b: Id) -> bool {
        self.sites[a].dead.contains(&b) || self.sites[b].dead.contains(&a)
    }

    fn is_assumed_dead(&self, a: Id, b: Id) -> bool {
        match (self.holdings.get(&a), self.holdings.get(&b)) {
            (None, None) => self.is_reported_dead(a, b),
            (of_a, of_b) => of_a.is_some_and(|it| it.dead.contains(&b)) || of_b.is_some_and(|it| it.dead.contains(&a)),
        }
    }

    /// What a new grant records as `deadLinks`.
    pub fn dead_links(&self, id: Id) -> Vec<String> {
        let dead = self.terrain.neighbours(id).filter(|other| self.is_assumed_dead(id, *other));
        dead.map(|other| self.terrain.name(other).into()).collect()
    }

    /// Whether a holder's links and the targets behind it are back.
    pub fn has_healed(&mut self, id: Id) -> bool {
        let since = self.holdings.get(&id).map(|holding| holding.since).unwrap_or_default();
        let behind = self.affected(id);
        let is_other = |other: &Id| !self.marks[*other].is_holder;
        let is_lost =
            |other: &Id| self.sites[*other].presence == Presence::Offline && self.sites[*other].since >= since;
        let is_severed = |other: Id| {
            self.sites[other].presence == Presence::Live
                && self.is_reported_dead(id, other)
                && !self.is_assumed_dead(id, other)
        };
        !behind.iter().filter(|it| is_other(it)).any(is_lost)
            && !self.terrain.neighbours(id).filter(is_other).any(is_severed)
    }

    fn build(&mut self, index: usize) -> Net {
        let network = &self.terrain.networks[index];
        let notable = std::mem::take(&mut self.notable[index]);
        let vertices = || notable.iter().map(|vertex| (*vertex, network.members[*vertex]));
        let holders = Vec::from_iter(vertices().filter(|(_, id)| self.marks[*id].is_holder));
        let (mut assumed, mut reported) = (Gaps::default(), Gaps::default());
        for (vertex, id) in vertices() {
            let frozen = self.holdings.get(&id).into_iter().flat_map(|holding| &holding.dead);
            for &other in self.sites[id].dead.iter().chain(frozen) {
                let Some((_, far)) = self.terrain.targets[other].vertex.filter(|(home, _)| *home == index) else {
                    continue;
                };
                let link = (vertex.min(far), vertex.max(far));
                assumed.dead.extend(self.is_assumed_dead(id, other).then_some(link));
                reported.dead.extend(self.is_reported_dead(id, other).then_some(link));
            }
        }
        let earliest = holders.iter().filter_map(|(_, id)| self.holdings.get(id)).map(|it| it.since).min();
        assumed.absent = self.absent(network, &notable, &assumed, earliest);
        reported.absent.clone_from(&assumed.absent);

        let is_unsure = |id: &Id| self.sites[*id].presence == Presence::Unknown && !self.marks[*id].is_holder;
        let mut net = Net { unsure: vertices().map(|(_, id)| id).find(is_unsure), ..Net::default() };
        for gaps in [&assumed].into_iter().chain((!reported.dead.is_subset(&assumed.dead)).then_some(&reported)) {
            let mut outage = Outage::new(self.shape_with(index, gaps));
            let mut places =
                Vec::from_iter(holders.iter().filter_map(|(vertex, id)| Some((outage.shape.place(*vertex)?, *id))));
            places.sort_unstable();
            for (place, id) in places {
                match outage.check(place) {
                    Ok(()) => outage.set(place, true),
                    Err(_)
                        if outage.head_over(place).is_some()
                            && self.holdings.get(&id).is_some_and(|it| it.is_grouped) => {}
                    Err(_) => net.is_strained = true,
                }
            }
            net.outages.push(outage);
        }
        if net.is_strained {
            let live = network.graph.walk(|from, to| {
                assumed.passes(from, to) && (to == ROOT || !self.marks[network.members[to]].is_holder)
            });
            for vertex in
                (1..network.members.len()).filter(|it| !live.reached(*it) && net.outages[0].shape.place(*it).is_some())
            {
                self.mark(network.members[vertex], |mark| mark.is_away = true);
            }
        }
        net
    }

    /// The vertices that are unreachable for no reason of ours. `earliest` is when the first holder was admitted.
    fn absent(&self, network: &Network, notable: &[usize], gaps: &Gaps, earliest: Option<Time>) -> BTreeSet<usize> {
        let site = |vertex: usize| &self.sites[network.members[vertex]];
        let is_holder = |vertex: usize| self.marks[network.members[vertex]].is_holder;
        let is_gone = |vertex: usize| matches!(site(vertex).presence, Presence::Offline | Presence::NeverJoined);
        let mut gone = Vec::from_iter(notable.iter().copied().filter(|vertex| is_gone(*vertex) && !is_holder(*vertex)));
        if let Some(earliest) = earliest.filter(|_| !gone.is_empty()) {
            let live =
                network.graph.walk(|from, to| gaps.passes(from, to) && (to == ROOT || !is_holder(to) && !is_gone(to)));
            let has_way = |vertex: usize| {
                network.graph.around(vertex).iter().any(|it| live.reached(*it) && gaps.passes(*it, vertex))
            };
            gone.retain(|it| site(*it).presence == Presence::NeverJoined || site(*it).since < earliest || has_way(*it));
        }
        gone.into_iter().collect()
    }

    fn shape_with(&self, network: usize, gaps: &Gaps) -> Arc<Shape> {
        let mut memo = self.survey.memo();
        let known = memo.shapes.entry(network).or_default();
        let found = known.iter().position(|(other, _)| other == gaps).map(|index| known.remove(index));
        let entry =
            found.unwrap_or_else(|| (gaps.clone(), Arc::new(Shape::new(&self.terrain.networks[network], gaps))));
        known.truncate(REMEMBERED_SHAPES - 1);
        known.insert(0, entry);
        known[0].1.clone()
    }
}
