//! The keys that describe a node's network, as typed values. Hub and agent read them with the same code, and daemons'
//! files are written from these values alone, never from a config's text.

pub mod fleet;
mod read;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};

use crate::key::{self, Path};
use crate::tree::Tree;
pub use values::{is_interface_name, is_routable};

pub const MAX_CPE_INTERFACES: usize = 4;
pub const MAX_NEIGHBOURS: usize = 64;
/// In one comma-separated list.
pub const MAX_LISTED_PREFIXES: usize = 1024;

/// The keys that the hub writes to the automatic layer, all under [`TOPOLOGY_INFO`].
pub const TOPOLOGY_INFO: &str = "topologyInfo";
pub const NODE_PREFIX_KEY: &str = "nodePrefix";
pub const NETWORK_PREFIX_KEY: &str = "networkPrefix";
pub const FORMER_PREFIXES_KEY: &str = "formerPrefixes";
pub const ZONE_KEY: &str = "zoneNodes";
pub const HUB_KEYS: [&str; 4] = [NODE_PREFIX_KEY, NETWORK_PREFIX_KEY, FORMER_PREFIXES_KEY, ZONE_KEY];

/// The agent's own action, which ends once a change is in effect.
pub const APPLY_NETWORK: &str = "APPLY_NETWORK";
/// Where a config has the prefix that nodes' own are cut from.
pub const SEED_PATH: [&str; 2] = ["kvstoreParams", "e2e-network-prefix"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub node_prefix: Option<Ipv6Net>,
    pub seed: Option<Seed>,
    /// The seed's prefix, for a PoP whose own config has no seed.
    pub network_prefix: Option<Ipv6Net>,
    /// Earlier seeds that nodes have yet to leave.
    pub former_prefixes: BTreeSet<Ipv6Net>,
    /// As URLs, the backup last.
    pub hubs: Vec<String>,
    /// The addresses of the hubs and the aggregators.
    pub servers: Vec<Ipv6Addr>,
    /// Comma-separated. Empty means all nodes.
    pub zone: String,
    pub pop: Option<Box<Pop>>,
    pub cpe: BTreeMap<String, Cpe>,
    /// The keys that are set, and are for software outside Waveguide.
    pub ignored: Vec<String>,
}

/// `e2e-network-prefix`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seed {
    pub prefix: Ipv6Net,
    /// Of each node's prefix.
    pub length: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pop {
    pub interface: String,
    pub vlan: Option<u16>,
    /// With the length of the uplink's subnet.
    pub address: Ipv6Net,
    /// Present with static routing.
    pub gateway: Option<Ipv6Addr>,
    pub bgp: Option<Bgp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bgp {
    pub asn: u32,
    pub neighbours: BTreeMap<Ipv6Addr, Neighbour>,
    pub keepalive: u16,
    pub password: String,
    pub learns_all: bool,
    /// Whether static prefixes go out even with no route inside them.
    pub skips_prefix_check: bool,
    pub announces_cpe: bool,
    pub specific: BTreeSet<Ipv6Net>,
    pub delegated: BTreeSet<Ipv6Net>,
    pub cpe_range: Option<Ipv6Net>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Neighbour {
    pub asn: u32,
    pub max_prefixes: u32,
    /// Only for people.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpe {
    /// `None` takes one from the node's own.
    pub prefix: Option<Ipv6Net>,
    pub relay: Option<Relay>,
    /// It comes from `envParams`.
    pub is_legacy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Relay {
    pub server: Ipv6Addr,
    /// Present if option 37 is on.
    pub enterprise: Option<u32>,
    /// In place of the interface's own address, for option 37.
    pub remote_id: Option<[u8; 6]>,
    /// Whether option 38 is on.
    pub subscriber_id: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// No node could use this, so an edit that brings it is refused.
    Wrong,
    /// It is stored, as the next edit may complete it and other software may make sense of it. An agent that keeps its
    /// node's network is not sent it.
    Unusable,
    /// It only looks like a mistake.
    Doubtful,
}

/// Its message never holds the key's value, which may be secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub path: Path,
    pub flaw: Flaw,
    pub message: String,
    /// The value is wrong whatever the other keys say.
    pub is_in_value: bool,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let key = key::format(&self.path).replace(char::is_control, " ");
        write!(f, "{}: {}", waveguide_api::clip(&key, 200), self.message)
    }
}

/// A config's network, without the parts that have a fault.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub network: Network,
    pub faults: Vec<Fault>,
}

impl Reading {
    pub fn of(config: &Tree) -> Self {
        read::read(config)
    }

    /// Those that keep a part from being set up.
    pub fn obstacles(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|it| it.flaw != Flaw::Doubtful)
    }

    /// A part with a fault stays as it was, so that a slip in a file takes no customer down.
    pub fn mended(&self, earlier: &Network) -> Network {
        let is_faulty =
            |start: &[&str]| self.obstacles().any(|fault| fault.path.iter().zip(start).all(|(own, part)| own == part));
        let mut network = self.network.clone();
        if earlier.pop.is_some() && (is_faulty(&["popParams"]) || is_faulty(&["bgpParams"])) {
            network.pop.clone_from(&earlier.pop);
        }
        if is_faulty(&[TOPOLOGY_INFO]) {
            (network.node_prefix, network.network_prefix) = (earlier.node_prefix, earlier.network_prefix);
            network.former_prefixes.clone_from(&earlier.former_prefixes);
            network.zone.clone_from(&earlier.zone);
        }
        if is_faulty(&SEED_PATH) {
            network.seed = earlier.seed;
        }
        for (name, cpe) in &earlier.cpe {
            if is_faulty(&["cpeConfig", name]) || cpe.is_legacy && is_faulty(&["envParams"]) {
                network.cpe.insert(name.clone(), cpe.clone());
            }
        }
        network
    }
}

impl Network {
    pub fn bgp(&self) -> Option<&Bgp> {
        self.pop.as_ref()?.bgp.as_ref()
    }

    /// What a PoP announces whichever nodes are up.
    pub fn static_prefixes(&self) -> BTreeSet<Ipv6Net> {
        let own = self.bgp().into_iter().flat_map(|it| it.specific.iter().chain(&it.delegated).chain(&it.cpe_range));
        own.chain(&self.former_prefixes).copied().chain(self.seed_prefix()).collect()
    }

    pub fn seed_prefix(&self) -> Option<Ipv6Net> {
        self.seed.map(|it| it.prefix).or(self.network_prefix)
    }
}

/// The first address after the prefix's own, which a node takes.
pub fn first_address(prefix: Ipv6Net) -> Ipv6Addr {
    Ipv6Addr::from(u128::from(prefix.network()) | u128::from(prefix.prefix_len() < 128))
}

pub fn overlap(a: &Ipv6Net, b: &Ipv6Net) -> bool {
    a.contains(b) || b.contains(a)
}

/// What zones call a node: Open/R's name for it, or its own if its MAC address is not known.
pub fn zone_id(name: &str, mac_address: Option<&str>) -> String {
    mac_address.map_or(name.into(), |address| format!("node-{}", address.replace(':', ".")))
}

/// Whether a value is sound though Terragraph's metadata says otherwise. Its pattern for delegated prefixes takes none
/// or several, but not one.
pub fn overrules_metadata(path: &[String], value: &serde_json::Value) -> bool {
    path == ["bgpParams", "delegatedNetworkPrefixes"] && values::prefix(value).is_ok()
}

/// They are on unless the controller's config says otherwise.
pub fn has_zones(layers: &crate::Layers) -> bool {
    let controller = layers.values(waveguide_api::resources::Layer::Controller);
    let flag = crate::tree::get(controller, &["flags", "enable_deterministic_prefix_alloc"]);
    flag.is_none_or(|it| values::switch(it) != Ok(false))
}

pub fn zone_members(zone: &str) -> BTreeSet<&str> {
    zone.split(',').map(str::trim).filter(|it| !it.is_empty()).collect()
}

/// The metadata's actions, for an agent that keeps its node's network: it needs no command for those it does itself.
pub fn own_actions(changed: &[Path], mut actions: Vec<String>, has_command: impl Fn(&str) -> bool) -> Vec<String> {
    let interrupts = |path: &Path| match (path[0].as_str(), path.get(1).map_or("", String::as_str)) {
        ("popParams" | "bgpParams" | "cpeConfig", _) => true,
        (TOPOLOGY_INFO, name) => name == NODE_PREFIX_KEY,
        ("envParams", name) => read::LEGACY_KEYS.contains(&name),
        _ => false,
    };
    actions.retain(|it| has_command(it) || !["REDO_POP_CONFIG", "UPDATE_ZONE", "INJECT_KVSTORE_KEYS"].contains(&&**it));
    if changed.iter().any(interrupts) {
        actions.insert(0, APPLY_NETWORK.into());
    }
    actions
}

#[cfg(test)]
mod tests;
