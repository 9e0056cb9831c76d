//! What the hub works out for nodes' networks: their prefixes, the PoPs' zones, and whom each node talks to.
//!
//! Prefixes and zones go into the automatic layer, and so reach nodes as any edit does. Addresses to talk to go into
//! the orders, as they change nothing on a machine.

mod pool;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv6Net;
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_nodeconfig::network::fleet::Readings;
use waveguide_nodeconfig::network::{
    self, NETWORK_PREFIX_KEY, NODE_PREFIX_KEY, Network, Seed, TOPOLOGY_INFO, ZONE_KEY,
};
use waveguide_nodeconfig::{Layers, tree};

use crate::Scene;
use pool::Pool;
use zones::Graph;

const MAX_HUBS: usize = 8;
const MAX_POPS_TOLD: usize = 16;
/// It must fit a layer.
const MAX_ZONE_BYTES: usize = 480 << 10;
const ZONES_FLAG: [&str; 2] = ["flags", "enable_deterministic_prefix_alloc"];

/// By key under `topologyInfo`. Null removes it.
pub type Values = BTreeMap<&'static str, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contacts {
    pub hubs: Vec<String>,
    pub nodes: BTreeMap<String, NetworkOrders>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// By node, what is to change in its automatic layer.
    pub writes: BTreeMap<String, Values>,
    pub contacts: Contacts,
    /// By node, the PoPs that are to announce it.
    pub zones: BTreeMap<String, Vec<String>>,
    /// By node, what an operator should know.
    pub notes: BTreeMap<String, String>,
    /// The PoPs for which a handover waits.
    pub awaited: BTreeSet<String>,
}

struct Member<'a> {
    node: &'a ManagedNode,
    id: String,
    network: &'a Network,
    automatic: Option<&'a NodeConfig>,
    report: Option<&'a NetworkReport>,
    /// Its agent leaves its network to other software, which may rely on what was imported.
    is_foreign: bool,
}

impl Member<'_> {
    fn written(&self, key: &str) -> Option<&str> {
        tree::get(&self.automatic?.spec.config, &[TOPOLOGY_INFO, key])?.as_str()
    }

    fn pop_report(&self) -> Option<&PopReport> {
        self.report?.pop.as_ref()
    }

    fn is_pop(&self) -> bool {
        self.network.pop.as_ref().is_some_and(|it| it.bgp.is_some() || it.gateway.is_some())
            || self.pop_report().is_some_and(|it| !it.sessions.is_empty())
    }

    /// Git would put its own value back.
    fn is_set_by_git(&self, key: &str) -> bool {
        self.automatic.and_then(|it| it.annotation(git::RECORD)).is_some_and(|it| it.contains(&format!("\"{key}\"")))
    }
}

type Members<'a> = BTreeMap<&'a str, Member<'a>>;

impl Plan {
    pub fn new(layers: &Layers, readings: &Readings, scene: &Scene) -> Self {
        let (none, mut plan) = (Network::default(), Self::default());
        let member = |node| {
            let node: &ManagedNode = node;
            let (name, report) = (node.name(), scene.world.node(node.name()));
            let member = Member {
                node,
                id: network::zone_id(name, node.mac_address().as_deref()),
                network: readings.get(name).map_or(&none, |it| &it.network),
                automatic: layers.at((Layer::Automatic, name, "")),
                report: report.and_then(|it| it.network.as_deref()),
                is_foreign: report.is_some_and(|it| it.network.is_none()),
            };
            (name, member)
        };
        let nodes = scene.nodes.values().filter(|it| it.is_approved() && !it.is_deleting());
        let members = Members::from_iter(nodes.map(|it| member(&**it)));
        let graph = Graph::new(scene, &members);
        let seeds = seeds(&members, &graph);
        plan.allocate(&members, &seeds);
        let has_zones =
            tree::get(layers.values(Layer::Controller), &ZONES_FLAG).is_none_or(|it| it != "false" && it != false);
        zones::divide(&mut plan, &members, &graph, &seeds, has_zones);
        plan.introduce(&members, &graph);
        let gone =
            layers.of(Layer::Automatic).iter().filter(|it| !scene.nodes.contains_key(&Key::global(&it.spec.node)));
        for layer in gone.filter(|it| it.edited_generation() == Some(0)) {
            plan.writes.insert(layer.spec.node.clone(), Values::new());
        }
        plan
    }

    fn write(&mut self, member: &Member, key: &'static str, value: Option<String>) {
        let is_own = value.is_some() || member.automatic.is_some_and(|it| it.annotation(ALLOCATED).is_some());
        if is_own && member.written(key) != value.as_deref() && !member.is_foreign && !member.is_set_by_git(key) {
            self.writes.entry(member.node.name().into()).or_default().insert(key, value.into());
        }
    }

    /// A node keeps its prefix for as long as that is a part of its network's.
    fn allocate(&mut self, members: &Members, seeds: &BTreeMap<&str, Seed>) {
        let (mut held, mut open) = (Pool::default(), Vec::new());
        let fits = |name: &str, it: &Ipv6Net| {
            seeds.get(name).is_none_or(|seed| seed.prefix.contains(it) && it.prefix_len() == seed.length)
        };
        let in_use = |member: &Member| member.report.and_then(|it| it.node_prefix.parse::<Ipv6Net>().ok());
        let imported = |member: &Member| member.node.annotation(NODE_PREFIX)?.parse::<Ipv6Net>().ok();
        let is_pinned = |member: &Member| {
            let written = member.written(NODE_PREFIX_KEY).and_then(|it| it.parse().ok());
            member.is_foreign || member.network.node_prefix != written || member.is_set_by_git(NODE_PREFIX_KEY)
        };
        // Of two with the same prefix, the one that uses it keeps it.
        let mut ranked = Vec::from_iter(members);
        ranked.sort_by_cached_key(|(_, it)| (!is_pinned(it), in_use(it) != it.network.node_prefix));
        for (name, member) in ranked {
            match member.network.node_prefix {
                own if is_pinned(member) => own.or(imported(member)).into_iter().for_each(|it| held.take(it)),
                Some(own) if fits(name, &own) && held.is_free(own) => held.take(own),
                _ => open.extend(seeds.get(name).map(|seed| (member, *seed))),
            }
        }
        let networks = members.values().map(|it| it.network).take_while(|_| !open.is_empty());
        let mut reserved = held.clone();
        networks.flat_map(|it| reservations(it, seeds)).for_each(|it| reserved.take(it));
        members.values().flat_map(|it| it.network.cpe.values().flat_map(|cpe| cpe.prefix)).for_each(|it| held.take(it));
        open.retain(|(member, _)| {
            let mut earlier = in_use(member).into_iter().chain(imported(member).map(|it| it.trunc()));
            let Some(own) = earlier.find(|it| fits(member.node.name(), it) && held.is_free(*it)) else { return true };
            [&mut held, &mut reserved].into_iter().for_each(|pool| pool.take(own));
            self.write(member, NODE_PREFIX_KEY, Some(own.to_string()));
            false
        });
        // A node that moves to another prefix has the old one until its rollout.
        members.values().filter_map(in_use).for_each(|it| reserved.take(it));
        for (member, seed) in open {
            match reserved.allocate(seed, member.node.name()) {
                Some(own) => self.write(member, NODE_PREFIX_KEY, Some(own.to_string())),
                None => {
                    let note = format!("no /{} is left in e2e-network-prefix; make that wider", seed.length);
                    self.notes.insert(member.node.name().into(), note);
                }
            }
        }
    }

    fn introduce(&mut self, members: &Members, graph: &Graph) {
        let all = |rank: usize| members.values().filter_map(move |it| it.network.hubs.get(rank));
        let mut seen = BTreeSet::new();
        self.contacts.hubs = all(0).chain(all(1)).filter(|it| seen.insert(*it)).take(MAX_HUBS).cloned().collect();
        let listening = members.iter().filter_map(|(name, it)| {
            let addresses = Some(&it.pop_report()?.listens).filter(|all| !all.is_empty())?;
            let addresses = addresses.iter().filter(|it| it.parse::<std::net::SocketAddr>().is_ok()).take(2);
            let contact = PopContact { name: (*name).into(), addresses: addresses.cloned().collect() };
            // It may not have its zone yet, or not be managed.
            let takes_all = it.pop_report()?.zone == PopReport::zone_hash("");
            Some((contact, if takes_all { BTreeSet::new() } else { zones::listed(&it.network.zone) }))
        });
        let listening = Vec::from_iter(listening);
        for (name, member) in members.iter().filter(|(_, it)| it.report.is_some()) {
            let is_listed = |zone: &BTreeSet<&str>| zone.contains(&*member.id) || zone.contains(name);
            let is_near = |pop: &str| graph.mesh_of(pop).zip(graph.mesh_of(name)).is_none_or(|(a, b)| a == b);
            let own = listening.iter().filter(|(_, zone)| is_listed(zone));
            let open = listening.iter().filter(|(pop, zone)| zone.is_empty() && is_near(&pop.name));
            let pops = own.chain(open).map(|(pop, _)| pop).filter(|pop| pop.name != *name).take(MAX_POPS_TOLD);
            let orders = NetworkOrders { id: member.id.clone(), pops: pops.cloned().collect() };
            self.contacts.nodes.insert((*name).into(), orders);
        }
    }
}

/// What no node is given.
fn reservations<'a>(network: &'a Network, seeds: &'a BTreeMap<&str, Seed>) -> impl Iterator<Item = Ipv6Net> + 'a {
    // The runbook's PoP has the whole network's prefix as its range for customers.
    let is_part = |range: &Ipv6Net| seeds.values().all(|seed| !range.contains(&seed.prefix));
    let ranges = network.bgp().into_iter().flat_map(|it| it.delegated.iter().chain(&it.cpe_range)).copied();
    let relays = network.cpe.values().filter_map(|it| Some(it.relay.as_ref()?.server));
    ranges
        .filter(is_part)
        .chain(network.cpe.values().flat_map(|it| it.prefix))
        .chain(network.pop.as_ref().map(|it| it.address.trunc()))
        .chain(network.servers.iter().copied().chain(relays).map(Ipv6Net::from))
}

/// Terragraph floods `e2e-network-prefix` through a mesh. So a node takes its own, or else its mesh's, or else the one
/// that the fleet agrees on.
fn seeds<'a>(members: &Members<'a>, graph: &Graph) -> BTreeMap<&'a str, Seed> {
    let mut stated = BTreeMap::<_, Vec<Seed>>::new();
    for (name, seed) in members.iter().filter_map(|(name, it)| Some((name, it.network.seed?))) {
        let own = stated.entry(graph.mesh_of(name)).or_default();
        own.extend((!own.contains(&seed)).then_some(seed));
    }
    let distinct = BTreeSet::from_iter(stated.values().flatten());
    let agreed = distinct.first().filter(|_| distinct.len() == 1).map(|it| **it);
    let seed_of = |(name, member): (&&'a str, &Member)| {
        let near = stated.get(&graph.mesh_of(name)).map_or(&[][..], Vec::as_slice);
        let current = near.iter().find(|seed| member.network.node_prefix.is_some_and(|it| seed.prefix.contains(&it)));
        Some((*name, member.network.seed.or(current.or(near.first()).copied()).or(agreed)?))
    };
    members.iter().filter_map(seed_of).collect()
}

/// All that a plan reads of a node's report.
pub type Basis = (String, Option<(Vec<String>, String, bool, bool)>);

pub fn basis(report: &NetworkReport) -> Basis {
    let pop = |it: &PopReport| (it.listens.clone(), it.zone.clone(), it.sessions.is_empty(), zones::is_serving(it));
    (report.node_prefix.clone(), report.pop.as_ref().map(pop))
}

#[cfg(test)]
mod tests;
