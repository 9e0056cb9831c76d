//! The networks of all nodes, and what is wrong with them together.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv6Net;
use waveguide_api::resources::{Layer, NodeConfig};
use waveguide_api::{Labels, Object};

use super::read::{LEGACY_KEYS, merge_relevant};
use super::{Fault, Flaw, NODE_PREFIX_KEY, Network, Reading, TOPOLOGY_INFO, first_address};
use crate::Layers;
use crate::key::{self, Path};
use crate::tree::{self, Tree};

/// By node. One whose layers say nothing of its network has none.
pub type Readings = BTreeMap<String, Reading>;

/// Reads nodes as the metadata's checks do: by the latest base and their overrides.
pub struct Reader<'a> {
    layers: &'a Layers,
    base: Tree,
    /// For a node whose overrides add nothing.
    plain: Option<Reading>,
}

impl<'a> Reader<'a> {
    pub fn new(layers: &'a Layers) -> Self {
        let mut base = Tree::new();
        layers.base("").0.into_iter().for_each(|it| merge_relevant(&mut base, &it.spec.config));
        Self { layers, plain: telling(&base), base }
    }

    pub fn read(&self, name: &str, labels: &Labels) -> Option<Reading> {
        let mut upper = Tree::new();
        self.layers.overrides(name, labels).into_iter().for_each(|it| merge_relevant(&mut upper, &it.spec.config));
        if upper.is_empty() {
            return self.plain.clone();
        }
        let mut config = self.base.clone();
        tree::merge(&mut config, &upper);
        telling(&config)
    }

    pub fn all<'n>(&self, nodes: impl IntoIterator<Item = (&'n String, &'n Labels)>) -> Readings {
        nodes.into_iter().filter_map(|(name, labels)| Some((name.clone(), self.read(name, labels)?))).collect()
    }

    /// The layer that sets the key for the node, or else the one that sets the nearest map around it.
    pub fn origin(&self, name: &str, labels: &Labels, path: &[String]) -> Option<&'a NodeConfig> {
        let all = Vec::from_iter(self.layers.base("").0.into_iter().chain(self.layers.overrides(name, labels)));
        let setting = |path: &[String]| {
            let sets = |it: &&&NodeConfig| tree::get(&it.spec.config, path).is_some_and(|value| value != "");
            all.iter().rev().find(sets).copied().filter(|it| it.layer() != Layer::Base)
        };
        (1..=path.len()).rev().find_map(|length| setting(&path[..length])).or(all.last().copied())
    }

    /// Without a list of nodes, those that have a layer of their own.
    pub fn named(&self) -> BTreeMap<String, Labels> {
        let own = self.layers.all().iter().filter(|it| !it.spec.node.is_empty() && !it.is_deleting());
        own.map(|it| (it.spec.node.clone(), Labels::new())).collect()
    }
}

fn telling(config: &Tree) -> Option<Reading> {
    Some(Reading::of(config)).filter(|it| *it != Reading::default())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use<'a> {
    Seed(u8),
    Delegated,
    Node,
    Uplink,
    /// With whether it is the one in `envParams`.
    Cpe(&'a str, bool),
    PopAddress,
    /// A hub, an aggregator or a DHCPv6 server.
    Server,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'a> {
    prefix: Ipv6Net,
    purpose: Use<'a>,
    node: &'a str,
}

impl Claim<'_> {
    fn path(&self) -> Path {
        let parts: &[&str] = match self.purpose {
            Use::Seed(_) => &super::SEED_PATH,
            Use::Delegated => &["bgpParams", "delegatedNetworkPrefixes"],
            Use::Node => &[TOPOLOGY_INFO, NODE_PREFIX_KEY],
            Use::Uplink | Use::PopAddress => &["popParams", "POP_ADDR"],
            Use::Server => &[],
            Use::Cpe(_, true) => &["envParams", LEGACY_KEYS[1]],
            Use::Cpe(name, _) => &["cpeConfig", name, "prefix"],
        };
        parts.iter().map(|part| (*part).to_owned()).collect()
    }

    /// What is wrong with this one, given that it overlaps the other.
    fn clash(&self, other: &Self) -> Option<(Flaw, &'static str)> {
        match (self.purpose, other.purpose) {
            (Use::Cpe(..), Use::Node) if self.node == other.node => None,
            (Use::Cpe(..), Use::Cpe(..) | Use::Node | Use::Uplink) | (Use::Node, Use::Node) => {
                Some((Flaw::Wrong, "give each a prefix of its own"))
            }
            (Use::Uplink, Use::Node) => Some((Flaw::Wrong, "take a subnet that is no node's")),
            (Use::Seed(own), Use::Seed(theirs)) if (self.prefix, own) != (other.prefix, theirs) => {
                Some((Flaw::Doubtful, "the PoPs of one network should have the same value"))
            }
            (Use::PopAddress, Use::PopAddress) => Some((Flaw::Doubtful, "two PoPs on one link need two addresses")),
            (Use::Delegated, Use::Node) => Some((Flaw::Doubtful, "let no DHCPv6 server delegate that part")),
            (Use::Cpe(..), Use::Delegated) => Some((Flaw::Doubtful, "let no DHCPv6 server delegate that part")),
            (Use::Cpe(..) | Use::Node, Use::Server) if first_address(self.prefix) == other.prefix.addr() => {
                Some((Flaw::Doubtful, "the node would take that very address"))
            }
            _ => None,
        }
    }
}

fn claims<'a>(node: &'a str, network: &'a Network) -> impl Iterator<Item = Claim<'a>> {
    let cpe = network.cpe.iter().filter_map(|(name, it)| Some((it.prefix?, Use::Cpe(name, it.is_legacy))));
    let pop = network
        .pop
        .iter()
        .flat_map(|it| [(it.address.trunc(), Use::Uplink), (it.address.addr().into(), Use::PopAddress)]);
    let relays = network.cpe.values().filter_map(|it| Some(it.relay.as_ref()?.server));
    cpe.chain(pop)
        .chain(network.servers.iter().copied().chain(relays).map(|it| (it.into(), Use::Server)))
        .chain(network.bgp().into_iter().flat_map(|it| &it.delegated).map(|it| (*it, Use::Delegated)))
        .chain(network.node_prefix.map(|it| (it, Use::Node)))
        .chain(network.seed.map(|it| (it.prefix, Use::Seed(it.length))))
        .map(move |(prefix, purpose)| Claim { prefix, purpose, node })
}

/// By node, where its prefixes and addresses meet others. A key is named with the first that it meets.
pub fn clashes(readings: &Readings) -> BTreeMap<String, Vec<Fault>> {
    let mut all = Vec::from_iter(readings.iter().flat_map(|(node, it)| claims(node, &it.network)));
    all.sort_unstable();
    let (mut around, mut named, mut found) = (Vec::<Claim>::new(), BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for claim in all {
        around.retain(|outer| outer.prefix.contains(&claim.prefix));
        for (own, other) in around.iter().flat_map(|outer| [(claim, *outer), (*outer, claim)]) {
            if let Some((flaw, advice)) =
                own.clash(&other).filter(|(flaw, _)| named.insert((own.node, own.purpose, *flaw)))
            {
                let what = if other.purpose == Use::Server {
                    "a server in the config".into()
                } else {
                    key::format(&other.path())
                };
                let message = format!("overlaps {what} of {}; {advice}", other.node);
                let fault = Fault { path: own.path(), flaw, message, is_in_value: false };
                found.entry(own.node.to_owned()).or_default().push(fault);
            }
        }
        // One stands for all that are like it, or a prefix in the network layer would take the square of the fleet.
        let is_like = |outer: &Claim| outer.prefix == claim.prefix && outer.purpose == claim.purpose;
        if !around.iter().any(is_like) && around.len() < 512 {
            around.push(claim);
        }
    }
    found
}
