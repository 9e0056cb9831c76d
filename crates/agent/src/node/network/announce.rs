//! Which prefixes a PoP announces. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv6Net;
use waveguide_nodeconfig::network::{Network, zone_members};

use super::claims::Claims;
use super::intent::{FOR_MESH, PRIVATE};
use super::kernel::{BY_ADVERTISEMENT, BY_KERNEL, Route, State};

/// The routes into the mesh, and to the node's own customers.
pub struct Reach {
    /// Whether any route to exactly that prefix works.
    routes: BTreeMap<Ipv6Net, bool>,
    lengths: BTreeSet<u8>,
}

impl Reach {
    pub fn new(kernel: &State, uplink: Option<u32>, birds_table: u32) -> Self {
        let is_outward = |it: &Route| {
            let is_uplinks = [FOR_MESH, PRIVATE, BY_KERNEL, BY_ADVERTISEMENT].contains(&it.protocol);
            it.to.prefix_len() == 0 || it.table == birds_table || Some(it.link) == uplink && is_uplinks
        };
        let mut routes = BTreeMap::new();
        for route in kernel.routes.iter().filter(|it| !is_outward(it)) {
            *routes.entry(route.to).or_default() |= !route.is_reject && !route.is_dead;
        }
        let is_loopback = |index: u32| kernel.links.iter().any(|it| it.index == index && it.is_loopback);
        let own = kernel.addresses.iter().filter(|(link, _)| is_loopback(*link));
        routes.extend(own.map(|(_, it)| (it.addr().into(), true)));
        Self { lengths: routes.keys().map(Ipv6Net::prefix_len).collect(), routes }
    }

    /// By the longest route that covers it.
    fn leads_to(&self, prefix: Ipv6Net) -> bool {
        let mut covering =
            self.lengths.range(..=prefix.prefix_len()).rev().flat_map(|it| Ipv6Net::new(prefix.addr(), *it));
        covering.find_map(|it| self.routes.get(&it.trunc())) == Some(&true)
    }

    fn leads_into(&self, prefix: Ipv6Net) -> bool {
        self.routes.range(prefix..=prefix.broadcast().into()).any(|(_, works)| *works)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Announcement {
    /// Those that it has a route for.
    pub routed: BTreeSet<Ipv6Net>,
    /// Those that lack only that, with the node whose they are. A static one is no node's.
    pub unrouted: BTreeMap<Ipv6Net, String>,
}

/// `own` are the PoP's own CPE prefixes.
pub fn announce(network: &Network, own: &BTreeSet<Ipv6Net>, claims: &Claims, reach: &Reach) -> Announcement {
    let (mut all, Some(bgp)) = (Announcement::default(), network.bgp()) else { return Announcement::default() };
    let mut add = |prefix: Ipv6Net, is_routed: bool, node: &str| match is_routed {
        true => _ = all.routed.insert(prefix),
        false => _ = all.unrouted.insert(prefix, node.into()),
    };
    for prefix in network.static_prefixes() {
        add(prefix, bgp.skips_prefix_check || reach.leads_into(prefix), "");
    }
    if bgp.announces_cpe {
        let zone = zone_members(&network.zone);
        own.iter().for_each(|prefix| add(*prefix, true, ""));
        for (node, claim) in claims {
            if claim.is_in(node, &zone) {
                claim.word.prefixes.iter().for_each(|prefix| add(*prefix, reach.leads_to(*prefix), node));
            }
        }
    }
    all.unrouted.retain(|prefix, _| !all.routed.contains(prefix));
    all
}
