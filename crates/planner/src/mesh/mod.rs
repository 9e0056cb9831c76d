//! What the hub works out for nodes' networks: their prefixes, the PoPs' zones, and whom each node talks to.
//!
//! Prefixes and zones go into the automatic layer, and so reach nodes as any edit does. Addresses to talk to go into
//! the orders, as they change nothing on a machine.

mod contacts;
mod pool;
mod prefixes;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_nodeconfig::network::fleet::Readings;
use waveguide_nodeconfig::network::{self, Network, TOPOLOGY_INFO};
use waveguide_nodeconfig::{Layers, tree};

use crate::Scene;
use zones::Graph;

/// It must fit a layer.
const MAX_ZONE_BYTES: usize = 480 << 10;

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
    /// By node, what it waits for.
    pub notes: BTreeMap<String, String>,
    /// By node, what it does not get unless an operator acts.
    pub lacks: BTreeMap<String, String>,
    /// By PoP, why it is not sent its config yet.
    pub holds: BTreeMap<String, String>,
    /// The PoPs and nodes for whose reports a handover waits.
    pub awaited: BTreeSet<String>,
}

struct Member<'a> {
    node: &'a ManagedNode,
    id: String,
    network: &'a Network,
    automatic: Option<&'a NodeConfig>,
    report: Option<&'a NetworkReport>,
    /// Its agent leaves its network to other software.
    is_foreign: bool,
    is_managed: bool,
    /// What it reports may yet be taken back.
    is_on_trial: bool,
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
            || !self.is_managed && self.has_bgp()
    }

    fn is_listed_in(&self, zone: &BTreeSet<&str>) -> bool {
        zone.contains(&*self.id) || zone.contains(self.node.name())
    }

    fn has_bgp(&self) -> bool {
        self.pop_report().is_some_and(|it| !it.sessions.is_empty())
    }

    fn goes_by(&self, zone: &str) -> bool {
        self.pop_report().is_some_and(|it| it.zone == PopReport::zone_hash(zone))
    }

    /// Whether it announces the zone that its layers give it.
    fn is_ready(&self) -> bool {
        self.listens() && self.goes_by(&self.network.zone) && self.pop_report().is_some_and(|it| it.established() > 0)
    }

    fn listens(&self) -> bool {
        self.pop_report().is_some_and(|it| !it.listens.is_empty())
    }

    /// Git would put its own value back.
    fn is_set_by_git(&self, key: &str) -> bool {
        self.automatic.and_then(|it| it.annotation(git::RECORD)).is_some_and(|it| it.contains(&format!("\"{key}\"")))
    }
}

type Members<'a> = BTreeMap<&'a str, Member<'a>>;

impl Plan {
    /// `hubs` are the URLs that the hubs advertise.
    pub fn new(layers: &Layers, readings: &Readings, scene: &Scene, hubs: &[String]) -> Self {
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
                is_managed: scene.configs.get(name).is_some_and(|it| it.managed),
                is_on_trial: report.and_then(|it| it.config.as_ref()).is_some_and(|it| !it.doing.is_empty()),
                is_foreign: report.is_some_and(|it| it.network.is_none()),
            };
            (name, member)
        };
        let nodes = scene.nodes.values().filter(|it| it.is_approved() && !it.is_deleting());
        let members = Members::from_iter(nodes.map(|it| member(&**it)));
        let graph = Graph::new(scene, &members);
        let seeds = prefixes::seeds(&members, &graph);
        prefixes::allocate(&mut plan, &members, &graph, &seeds, hubs);
        prefixes::keep_former(&mut plan, &members, &seeds);
        zones::divide(&mut plan, &members, &graph, &seeds, network::has_zones(layers));
        zones::hold_retiring(&mut plan, &members, &graph);
        contacts::introduce(&mut plan, &members, &graph, scene);
        let gone =
            layers.of(Layer::Automatic).iter().filter(|it| !scene.nodes.contains_key(&Key::global(&it.spec.node)));
        for layer in gone.filter(|it| it.edited_generation() == Some(0)) {
            plan.writes.insert(layer.spec.node.clone(), Values::new());
        }
        plan
    }

    fn write(&mut self, member: &Member, key: &'static str, value: Option<String>) {
        let is_own = value.is_some() || member.automatic.is_some_and(|it| it.annotation(ALLOCATED).is_some());
        if is_own && member.written(key) != value.as_deref() && !member.is_set_by_git(key) {
            self.writes.entry(member.node.name().into()).or_default().insert(key, value.into());
        }
    }
}

/// All that a plan reads of a node's report.
pub type Basis = (String, Option<(Vec<String>, String, bool, bool)>);

pub fn basis(report: &NetworkReport) -> Basis {
    let pop = |it: &PopReport| (it.listens.clone(), it.zone.clone(), it.sessions.is_empty(), it.established() > 0);
    (report.node_prefix.clone(), report.pop.as_ref().map(pop))
}

#[cfg(test)]
mod tests;
