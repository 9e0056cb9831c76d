//! What the kernel should hold, given the config and the links. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};
use waveguide_nodeconfig::network::{Network, Pop, Relay, first_address, is_interface_name, overlap};

use super::Settings;
use super::kernel::{BY_AGENT, Link, MAIN_TABLE, Route, Rule, State};

/// The routes that the mesh's protocol is to carry.
pub const FOR_MESH: u8 = BY_AGENT;
/// Those that it is not to carry, such as the one by which a draining PoP still forwards.
pub const PRIVATE: u8 = 88;

/// Below those of routing daemons: two PoPs that each took the other's default route would loop.
const METRIC: u32 = 10;
/// Above them: what the mesh has itself is not sent round by the uplink.
const LAST_RESORT: u32 = 4000;

/// The prefix of a CPE interface, and the one that its hosts are told to give up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    pub prefix: Ipv6Net,
    pub former: Option<Ipv6Net>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub link: Option<Link>,
    pub numbering: Option<Numbering>,
    pub is_derived: bool,
    pub relay: Option<Relay>,
}

impl Port {
    /// `None` unless it has a carrier and a prefix.
    pub fn live(&self) -> Option<(&Link, Ipv6Net)> {
        Some((self.link.as_ref().filter(|it| it.is_running)?, self.numbering?.prefix))
    }
}

#[derive(Debug, Default)]
pub struct Intent {
    pub uplink: Option<Link>,
    pub ports: Vec<Port>,
    /// By link and address, whether it is the uplink's.
    pub addresses: BTreeMap<(u32, Ipv6Net), bool>,
    pub routes: BTreeSet<Route>,
    pub rules: BTreeSet<Rule>,
    /// The CPE prefixes that PoPs are told of.
    pub published: BTreeSet<Ipv6Net>,
    pub faults: Vec<String>,
}

pub struct Facts<'a> {
    pub network: &'a Network,
    pub settings: &'a Settings,
    pub kernel: &'a State,
    pub numberings: &'a BTreeMap<String, Numbering>,
    /// Each with its interface, and the client that it is routed to.
    pub leases: &'a [(String, Ipv6Net, Ipv6Addr)],
    /// Without a session, what BIRD's table has may be left from a BIRD that died.
    pub has_session: bool,
    pub is_draining: bool,
}

pub fn local_name<'a>(name: &'a str, settings: &'a Settings) -> &'a str {
    settings.interfaces.get(name).map_or(name, String::as_str)
}

/// As ifupdown would name it, if that fits.
pub fn vlan_name(parent: &str, id: u16) -> String {
    Some(format!("{parent}.{id}")).filter(|it| it.len() < 16).unwrap_or(format!("vlan{id}"))
}

/// A node's /64s from the second on, in the order of the interfaces' names. An interface keeps the one that it has. A
/// node that has only one gives that to the first.
fn derive(network: &Network, earlier: &BTreeMap<String, Numbering>) -> BTreeMap<String, Ipv6Net> {
    let Some(own) = network.node_prefix.filter(|it| it.prefix_len() <= 64) else { return BTreeMap::new() };
    let manual = Vec::from_iter(network.cpe.values().flat_map(|it| it.prefix));
    let first = Ipv6Net::new(own.addr(), 64).ok().filter(|it| *it != own);
    let (mut given, open) = (BTreeMap::new(), || network.cpe.iter().filter(|(_, it)| it.prefix.is_none()));
    let is_free = |it: &Ipv6Net, given: &BTreeMap<String, Ipv6Net>| {
        let is_part = own.contains(it) && it.prefix_len() == 64 && Some(*it) != first;
        is_part && !manual.iter().chain(given.values()).any(|other| overlap(it, other))
    };
    for (name, _) in open() {
        let kept = earlier.get(name).map(|it| it.prefix).filter(|it| is_free(it, &given));
        given.extend(kept.map(|it| (name.clone(), it)));
    }
    for (name, _) in open() {
        // A manual prefix may cover billions, so only the start and what follows each taken prefix are tried.
        let taken = manual.iter().chain(given.values()).chain(&first);
        let after = taken.filter_map(|it| u128::from(it.broadcast()).checked_add(1));
        let candidates = after.chain([own.addr().into()]).flat_map(|it| Ipv6Net::new(it.into(), 64));
        let found = candidates.filter(|it| is_free(it, &given)).min();
        found.into_iter().for_each(|it| _ = given.entry(name.clone()).or_insert(it));
    }
    given
}

fn own_route(to: Ipv6Net, link: u32, via: Option<Ipv6Addr>) -> Route {
    Route { to, metric: METRIC, table: MAIN_TABLE, protocol: FOR_MESH, link, via, ..Route::default() }
}

impl Intent {
    pub fn new(facts: &Facts) -> Self {
        let mut intent = Self::default();
        let loopback = facts.kernel.links.iter().find(|it| it.is_loopback && it.is_up);
        if let Some((own, loopback)) = facts.network.node_prefix.zip(loopback) {
            intent.addresses.insert((loopback.index, first_address(own).into()), false);
            intent.routes.insert(Route { metric: LAST_RESORT, is_reject: true, ..own_route(own, 0, None) });
        }
        facts.network.pop.iter().for_each(|pop| intent.add_uplink(pop, facts));
        intent.add_ports(facts);
        intent
    }

    fn find(&mut self, key: &str, name: &str, facts: &Facts) -> Option<Link> {
        let link = facts.kernel.link(name);
        let is_taken = |link: &Link| {
            let mut taken = self.uplink.iter().chain(self.ports.iter().flat_map(|it| &it.link));
            link.is_loopback || taken.any(|it| it.index == link.index)
        };
        let why = match link {
            None => format!("there is no interface {name}; name its own under network.interfaces in the settings"),
            Some(link) if !is_interface_name(&link.name) => "its name on this machine has odd characters".into(),
            Some(link) if is_taken(link) => format!("{} has another use already", link.name),
            Some(link) => return Some(link.clone()),
        };
        self.faults.push(format!("{key}: {why}"));
        None
    }

    fn add_uplink(&mut self, pop: &Pop, facts: &Facts) {
        let parent = local_name(&pop.interface, facts.settings);
        let name = match pop.vlan.zip(facts.kernel.link(parent)) {
            Some((id, parent)) => vlan_name(&parent.name, id),
            None => parent.into(),
        };
        self.uplink = self.find("popParams.POP_IFACE", &name, facts);
        let Some(link) = self.uplink.as_ref().filter(|it| it.is_up) else { return };
        self.addresses.insert((link.index, pop.address), true);
        // What arrives for an unused part of an announced prefix ends in BIRD's table, and is not sent back. A route in
        // the main table would also stop what the mesh sends, and the hub itself may be in that prefix.
        let rules = [(32_764, MAIN_TABLE), (32_765, facts.settings.table)]
            .into_iter()
            .filter(|_| pop.bgp.is_some() || pop.gateway.is_some());
        self.rules.extend(rules.map(|(priority, table)| Rule { priority, link: link.name.clone(), table }));
        if pop.bgp.is_none() && pop.gateway.is_some() {
            let discard = |to| Route {
                table: facts.settings.table,
                protocol: PRIVATE,
                is_reject: true,
                ..own_route(to, 0, None)
            };
            self.routes.extend(facts.network.static_prefixes().into_iter().map(discard));
        }
        let is_learned = |it: &&Route| it.table == facts.settings.table && it.link == link.index && it.via.is_some();
        let learned = facts.kernel.routes.iter().filter(is_learned).filter(|_| facts.has_session && pop.bgp.is_some());
        let learned = learned.map(|it| {
            let metric = if it.to.prefix_len() == 0 { METRIC } else { LAST_RESORT };
            Route { metric, ..own_route(it.to, link.index, it.via) }
        });
        let fixed =
            pop.gateway.map(|via| Route { metric: METRIC + 1, ..own_route(Ipv6Net::default(), link.index, Some(via)) });
        let offered = |it: Route| match facts.is_draining {
            true => Route { protocol: PRIVATE, metric: it.metric + LAST_RESORT, ..it },
            false => it,
        };
        self.routes.extend(learned.chain(fixed).filter(|_| link.is_running).map(offered));
    }

    fn add_ports(&mut self, facts: &Facts) {
        let derived = derive(facts.network, facts.numberings);
        for (name, cpe) in &facts.network.cpe {
            let link = self.find(&format!("cpeConfig.{name}"), local_name(name, facts.settings), facts);
            let numbering = cpe.prefix.or(derived.get(name).copied()).map(|prefix| match facts.numberings.get(name) {
                Some(earlier) if earlier.prefix == prefix => *earlier,
                earlier => Numbering { prefix, former: earlier.map(|it| it.prefix) },
            });
            let port = Port {
                name: name.clone(),
                link,
                numbering,
                is_derived: cpe.prefix.is_none(),
                relay: cpe.relay.clone(),
            };
            if let Some((link, prefix)) = port.live() {
                let address = Ipv6Net::new(first_address(prefix), prefix.prefix_len()).unwrap_or(prefix);
                self.addresses.insert((link.index, address), false);
                self.routes.insert(own_route(prefix, link.index, None));
                self.published.extend(cpe.prefix);
                let is_held = |it: &&(String, Ipv6Net, Ipv6Addr)| {
                    let is_on_link = it.2.is_unicast_link_local() || prefix.contains(&it.2);
                    it.0 == *name && cpe.relay.is_some() && is_on_link
                };
                for (_, leased, client) in facts.leases.iter().filter(is_held) {
                    self.routes.insert(Route { metric: METRIC + 2, ..own_route(*leased, link.index, Some(*client)) });
                    self.published.insert(*leased);
                }
            }
            self.ports.push(port);
        }
    }
}

#[cfg(test)]
mod tests;
