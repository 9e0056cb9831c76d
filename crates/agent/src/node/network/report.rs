//! What the hub is told of the network. Nothing here does I/O.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use ipnet::Ipv6Net;
use waveguide_api::resources::*;
use waveguide_nodeconfig::network::{Network, Pop, first_address};

use super::announce::Announcement;
use super::intent::{FOR_MESH, Port};
use super::kernel::State;
use super::relay;

/// The node's own address comes first: the way to it does not lead through another PoP.
pub fn listens(network: &Network, port: u16) -> Vec<String> {
    let pop = network.pop.as_ref().filter(|it| it.bgp.as_ref().is_some_and(|it| it.announces_cpe));
    let addresses =
        pop.into_iter().flat_map(|pop| network.node_prefix.map(first_address).into_iter().chain([pop.address.addr()]));
    addresses.map(|it| SocketAddr::new(it.into(), port).to_string()).collect()
}

pub fn pop(pop: &Pop, kernel: &State, announced: &BTreeSet<Ipv6Net>, announcement: &Announcement) -> PopReport {
    let held_back = announcement.unrouted.iter().filter(|(prefix, _)| !announced.contains(prefix));
    let held_back = held_back.map(|(prefix, node)| match node.as_str() {
        "" => format!("{prefix}: no route of the mesh lies inside it"),
        node => format!("{prefix} of {node}: the mesh has no route to it"),
    });
    PopReport {
        address: pop.address.to_string(),
        has_default_route: kernel.routes.iter().any(|it| it.to.prefix_len() == 0 && it.protocol == FOR_MESH),
        announced: announced.iter().take(MAX_REPORTED_PREFIXES).map(ToString::to_string).collect(),
        announced_count: announced.len(),
        held_back: held_back.take(MAX_REPORTED_PREFIXES).collect(),
        ..PopReport::default()
    }
}

pub fn interface(port: &Port, network: &Network, relayed: &relay::View, max_leases: usize) -> CpeReport {
    let leases = port.relay.as_ref().map(|_| relayed.leases.iter().filter(|it| it.0 == port.name).count());
    let message = match (port.numbering, network.node_prefix) {
        (None, None) => "it has no prefix, as the node has none from e2e-network-prefix yet",
        (None, Some(_)) => "it has no prefix, as no /64 of the node's is left; give it one",
        _ if leases >= Some(max_leases) => "its table of leases is full, so new clients get no answer; raise maxLeases",
        _ => relayed.troubles.get(&port.name).map_or("", String::as_str),
    };
    CpeReport {
        name: port.name.clone(),
        prefix: port.numbering.map(|it| it.prefix.to_string()).unwrap_or_default(),
        is_derived: port.is_derived,
        is_up: port.link.as_ref().is_some_and(|it| it.is_running),
        message: message.into(),
        leases,
    }
}
