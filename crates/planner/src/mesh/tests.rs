use std::sync::Arc;

use ipnet::Ipv6Net;
use serde_json::json;
use waveguide_api::Labels;
use waveguide_nodeconfig::network::fleet::Reader;
use waveguide_nodeconfig::network::{FORMER_PREFIXES_KEY, NODE_PREFIX_KEY, ZONE_KEY, overlap};

use super::*;
use crate::{Estate, Objects, World};

#[derive(Default)]
struct Fleet {
    estate: Estate,
    reports: Objects<TargetReport>,
    layers: BTreeMap<(Layer, String), Value>,
    hubs: Vec<String>,
}

impl Fleet {
    /// A name's first letter is its site. Links are written `a-b`.
    fn new(pops: &str, links: &str, seed: &str) -> Self {
        let mut fleet = Self::default();
        fleet.link(links);
        for pop in pops.split(' ') {
            let own =
                json!({"POP_IFACE": "up", "POP_ADDR": "2001:db8::1", "POP_STATIC_ROUTING": "1", "GW_ADDR": "fe80::1"});
            fleet.add(pop);
            fleet.layers.insert(
                (Layer::Node, pop.into()),
                json!({"popParams": own, "kvstoreParams": {"e2e-network-prefix": seed}}),
            );
        }
        fleet
    }

    fn add(&mut self, name: &str) {
        let mut node = ManagedNode::at(&Key::global(name));
        node.metadata.labels = Some(Labels::from([("site".into(), name[..1].into())]));
        self.estate.nodes.entry(node.key()).or_insert(node.into());
    }

    fn link(&mut self, links: &str) {
        links.split([' ', '-']).filter(|it| !it.is_empty()).for_each(|name| self.add(name));
        let links = links
            .split(' ')
            .filter_map(|it| it.split_once('-'))
            .map(|(a, b)| TopologyLink { a: a.into(), b: b.into() });
        let spec = TopologySpec { links: links.collect(), ..TopologySpec::default() };
        self.estate.topologies.insert(Key::global("t"), Topology { spec, ..Topology::default() }.into());
    }

    /// `None` is an agent that leaves its network alone.
    fn report(&mut self, name: &str, network: Option<NetworkReport>) {
        let mut report = TargetReport::at(&Key::global(name));
        report.observed.node = Some(Box::new(NodeReport { network: network.map(Box::new), ..NodeReport::default() }));
        self.reports.insert(report.key(), report.into());
    }

    fn serve(&mut self, name: &str) {
        self.serve_zone(name, &self.written(name, ZONE_KEY));
    }

    fn serve_zone(&mut self, name: &str, zone: &str) {
        let (zone, listens) = (PopReport::zone_hash(zone), vec!["[2001:db8::1]:1".into()]);
        let sessions = vec![BgpSession { state: SessionState::Established, ..BgpSession::default() }];
        let pop = PopReport { sessions, zone, listens, ..PopReport::default() };
        self.report(name, Some(NetworkReport { pop: Some(pop), ..NetworkReport::default() }));
    }

    fn plan(&self) -> Plan {
        let layers = Layers::new(self.layers.iter().map(|((layer, node), config)| {
            let metadata =
                json!({"name": format!("{layer}-{node}"), "annotations": {ALLOCATED: "1/0"}, "generation": 1});
            Arc::new(
                serde_json::from_value(
                    json!({"metadata": metadata, "spec": {"layer": layer, "node": node, "config": config}}),
                )
                .unwrap(),
            )
        }));
        let labels =
            BTreeMap::from_iter(self.estate.nodes.values().map(|it| (it.name().to_owned(), it.label_map().clone())));
        let (clusters, policies, upgrades, bound, placed, ledger) = &Default::default();
        let world = World { clusters, reports: &self.reports, policies, upgrades, bound, placed, ledger };
        Plan::new(&layers, &Reader::new(&layers).all(&labels), &Scene { world, estate: &self.estate }, &self.hubs)
    }

    /// Makes the writes, after which there must be no more.
    fn settle(&mut self) -> Plan {
        for (node, values) in self.plan().writes {
            let place = (Layer::Automatic, node);
            values.iter().for_each(|(key, value)| {
                self.layers.entry(place.clone()).or_default()[TOPOLOGY_INFO][*key] = value.clone()
            });
            values.is_empty().then(|| self.layers.remove(&place));
        }
        let plan = self.plan();
        assert_eq!(plan.writes, BTreeMap::new());
        self.estate.contacts = Some(plan.contacts.clone());
        plan
    }

    fn manage(&mut self, name: &str) {
        self.estate.configs.insert(name.into(), WantedConfig { managed: true, ..WantedConfig::default() });
    }

    fn hear(&mut self, name: &str, pops: &str) {
        let told_pops = pops.split_whitespace().map(String::from).collect();
        self.report(name, Some(NetworkReport { told_pops, ..NetworkReport::default() }));
    }

    /// The PoPs that the node is to tell.
    fn tells(&mut self, name: &str) -> String {
        Vec::from_iter(self.settle().contacts.nodes[name].pops.iter().map(|it| &*it.name)).join(" ")
    }

    fn written(&self, name: &str, key: &str) -> String {
        self.layers
            .get(&(Layer::Automatic, name.into()))
            .and_then(|it| it[TOPOLOGY_INFO][key].as_str())
            .unwrap_or_default()
            .into()
    }

    fn prefixes(&self) -> BTreeMap<String, Ipv6Net> {
        self.estate
            .nodes
            .keys()
            .filter_map(|it| Some((it.name.clone(), self.written(&it.name, NODE_PREFIX_KEY).parse().ok()?)))
            .collect()
    }
}

#[test]
fn prefixes_never_overlap_and_never_move() {
    let (mut random, seed) = (fastrand::Rng::with_seed(11), "2001:db8:1::/58".parse::<Ipv6Net>().unwrap());
    let reserved =
        ["2001:db8:1:10::/60", "2001:db8:1:21::/64", "2001:db8:1::1/128"].map(|it| it.parse::<Ipv6Net>().unwrap());
    let mut fleet = Fleet::new("p", "", &format!("{seed},63"));
    let own = fleet.layers.get_mut(&(Layer::Node, "p".into())).unwrap();
    own["popParams"]["POP_BGP_ROUTING"] = json!("1");
    own["bgpParams"] = json!({"localAsn": 1, "delegatedNetworkPrefixes": reserved[0], "cpeNetworkPrefix": seed});
    (own["cpeConfig"], own["kvstoreParams"]["e2e-ctrl-url"]) =
        (json!({"lan": {"prefix": reserved[1]}}), json!("tcp://[2001:db8:1::1]:1"));
    for _ in 0..300 {
        let (before, name) = (fleet.prefixes(), format!("n{}", random.u8(..35)));
        if random.u8(..3) == 0 {
            _ = fleet.estate.nodes.remove(&Key::global(&name))
        } else {
            fleet.add(&name)
        }
        let (plan, after) = (fleet.settle(), fleet.prefixes());
        assert!(before.iter().all(|(node, own)| after.get(node).map_or(*node == name, |it| it == own)));
        let all = Vec::from_iter(after.values().chain(&reserved));
        assert!(
            all.iter().all(|own| seed.contains(*own) && all.iter().filter(|it| overlap(own, it)).count() == 1),
            "{after:?}"
        );
        assert_eq!(
            (after.len(), plan.lacks.len()),
            (fleet.estate.nodes.len().min(22), fleet.estate.nodes.len().saturating_sub(22))
        );
    }
}

#[test]
fn a_node_keeps_the_prefix_that_it_has_from_elsewhere() {
    let mut fleet = Fleet::new("p", "p-a p-b p-c", "2001:db8:1::/48,64");
    fleet.settle();
    Arc::make_mut(fleet.estate.nodes.get_mut(&Key::global("a")).unwrap()).metadata.annotations =
        Some(Labels::from([(NODE_PREFIX.into(), "2001:db8:1:a::/64".into())]));
    fleet.layers.insert((Layer::Node, "a".into()), json!({"cpeConfig": {"lan": {"prefix": "2001:db8:1:a::/64"}}}));
    fleet.report("b", Some(NetworkReport { node_prefix: "2001:db8:1:b::/64".into(), ..NetworkReport::default() }));
    fleet.add("d");
    fleet.layers.insert((Layer::Node, "d".into()), json!({TOPOLOGY_INFO: {NODE_PREFIX_KEY: "2001:db8:9::/64"}}));
    fleet.settle();
    assert_eq!(
        ["a", "b", "d"].map(|it| fleet.written(it, NODE_PREFIX_KEY)),
        ["2001:db8:1:a::/64", "2001:db8:1:b::/64", ""]
    );
}

#[test]
fn a_mesh_that_loses_its_pop_is_not_numbered_from_anothers_prefix() {
    let mut fleet = Fleet::new("p q", "p-a q-b b-c", "2001:db8:1::/48,64");
    fleet.layers.get_mut(&(Layer::Node, "q".into())).unwrap()["kvstoreParams"]["e2e-network-prefix"] =
        json!("2001:db8:2::/48,64");
    fleet.settle();
    let before = fleet.prefixes();
    fleet.layers.remove(&(Layer::Node, "q".into()));
    fleet.settle();
    assert!(fleet.prefixes() == before && before["b"].to_string().starts_with("2001:db8:2:"));
}

#[test]
fn other_software_is_given_no_zone_that_it_did_not_have() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-e", "2001:db8:1::/48,64");
    ["w", "e"].into_iter().for_each(|it| fleet.report(it, None));
    fleet.layers.insert((Layer::Automatic, "e".into()), json!({TOPOLOGY_INFO: {ZONE_KEY: "e"}}));
    fleet.settle();
    assert_eq!(["w", "e"].map(|it| fleet.written(it, ZONE_KEY)), ["", "b,e"]);
}

#[test]
fn a_zone_counts_only_hops_between_sites_and_a_tie_stays() {
    let mut fleet = Fleet::new("w e e2", "w-a1 a1-a2 a2-a3 a3-m m-x x-y y-e e-e2", "2001:db8:1::/48,64");
    fleet.settle();
    assert_eq!(["w", "e", "e2"].map(|it| fleet.written(it, ZONE_KEY)), ["a1,a2,a3,m,w", "e,e2,x,y", "e,e2,x,y"]);
    fleet.link("w-a1 a1-a2 a2-a3 a3-m m-y y-x y-e e-e2");
    fleet.settle();
    assert_eq!(fleet.written("w", ZONE_KEY), "a1,a2,a3,m,w");
}

#[test]
fn a_node_leaves_a_zone_only_once_the_other_pop_announces_it() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-c c-d d-e", "2001:db8:1::/48,64");
    fleet.hear("b", "");
    fleet.settle();
    ["w", "e"].into_iter().for_each(|it| fleet.serve(it));
    fleet.link("w-a a-b b-c c-d d-e b-e");
    assert_eq!(fleet.tells("b"), "e w");
    assert_eq!(["w", "e"].map(|it| fleet.written(it, ZONE_KEY)), ["a,b,w", "b,c,d,e"]);
    fleet.serve("e");
    assert_eq!(fleet.tells("b"), "e w");
    fleet.hear("b", "e w");
    assert_eq!([fleet.tells("b"), fleet.written("w", ZONE_KEY)], ["e w", "a,w"], "w has yet to get that zone");

    // A hub that has just started knows that from the Assignment.
    let mut assignment = Assignment::at(&Key::global("b"));
    let network = fleet.estate.contacts.take().unwrap().nodes.remove("b");
    assignment.spec.node = Some(Box::new(NodeOrders { network, ..NodeOrders::default() }));
    fleet.estate.assignments.insert(assignment.key(), assignment.into());
    assert_eq!(fleet.tells("b"), "e w");
    fleet.serve("w");
    assert_eq!(fleet.tells("b"), "e");
}

#[test]
fn a_pop_that_still_awaits_its_zone_hears_from_no_other_zone() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-e", "2001:db8:1::/48,64");
    fleet.settle();
    ["a", "b"].into_iter().for_each(|it| fleet.hear(it, ""));
    fleet.serve_zone("w", "");
    fleet.manage("w");
    assert_eq!(["a", "b"].map(|it| fleet.tells(it)), ["w", ""]);
}

#[test]
fn a_pop_that_becomes_managed_keeps_the_nodes_that_it_has_announced() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-e", "2001:db8:1::/48,64");
    fleet.settle();
    fleet.hear("b", "");
    fleet.serve_zone("w", "");
    assert_eq!(fleet.tells("b"), "w");
    fleet.hear("b", "w");
    fleet.manage("w");
    assert_eq!([fleet.tells("b"), fleet.written("w", ZONE_KEY)], ["w", "a,b,w"]);
}

#[test]
fn a_first_topology_takes_no_node_from_its_pop_even_if_it_lacks_a_link() {
    for links in ["w-a a-b b-e", "w-a b-e"] {
        let mut fleet = Fleet::new("w e", "", "2001:db8:1::/48,64");
        fleet.add("b");
        fleet.hear("b", "w");
        fleet.serve("w");
        fleet.manage("w");
        assert_eq!(fleet.tells("b"), "w");
        fleet.link(links);
        assert_eq!([fleet.tells("b"), fleet.written("w", ZONE_KEY)], ["w", "a,b,w"]);
    }
}

#[test]
fn a_node_stops_telling_a_pop_of_another_mesh_that_has_no_zone_only_if_it_cannot_reach_it() {
    let mut fleet = Fleet::new("w e", "", "2001:db8:1::/48,64");
    fleet.add("b");
    fleet.hear("b", "w");
    fleet.serve("w");
    fleet.settle();
    fleet.link("w-a b-e");
    assert_eq!(fleet.tells("b"), "w");
    fleet.report("b", Some(NetworkReport { unreached_pops: vec!["w".into()], ..NetworkReport::default() }));
    assert_eq!(fleet.tells("b"), "");
}

#[test]
fn a_node_whose_pop_is_only_declared_is_named() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-e", "2001:db8:1::/48,64");
    let own = fleet.layers.get_mut(&(Layer::Node, "e".into())).unwrap();
    own["popParams"]["POP_BGP_ROUTING"] = json!("1");
    own["bgpParams"] = json!({"localAsn": 1, "cpePrefixesAutoAdvertisement": true});
    fleet.layers.insert((Layer::Node, "b".into()), json!({"cpeConfig": {"lan": {"prefix": "2001:db8:b::/64"}}}));
    assert_eq!(fleet.settle().lacks.len(), 0);
    fleet.hear("b", "");
    assert_eq!(fleet.settle().lacks["b"], "no PoP announces its CPE prefixes until e has joined");
    fleet.serve("e");
    assert_eq!(fleet.settle().lacks.len(), 0);
}

#[test]
fn no_node_is_given_the_address_that_a_hub_advertises() {
    let mut fleet = Fleet::new("p", "p-a", "2001:db8:1::/63,64");
    fleet.hubs = vec!["https://hub.example:7443".into(), "https://[2001:db8:1::1]:7443".into()];
    assert_eq!(fleet.settle().lacks.len(), 1);
    assert_eq!(Vec::from_iter(fleet.prefixes().values().map(ToString::to_string)), ["2001:db8:1:1::/64"]);
}

#[test]
fn a_pop_that_retires_waits_for_the_other() {
    let mut fleet = Fleet::new("w e", "w-a a-b b-e", "2001:db8:1::/48,64");
    fleet.settle();
    for name in ["w", "e"] {
        fleet.serve(name);
        fleet.manage(name);
    }
    fleet.layers.remove(&(Layer::Node, "e".into()));
    assert_eq!([fleet.plan().holds.len(), fleet.settle().holds.len()], [1, 1]);
    assert_eq!(fleet.written("w", ZONE_KEY), "a,b,e,w");
    let fails: [fn(&mut PopReport); 2] = [|it| it.sessions[0].state = SessionState::Down, |it| it.listens.clear()];
    for fail in fails {
        fleet.serve("w");
        let report = Arc::make_mut(fleet.reports.get_mut(&Key::global("w")).unwrap());
        fail(report.observed.node.as_mut().unwrap().network.as_mut().unwrap().pop.as_mut().unwrap());
        assert_eq!(fleet.settle().holds["e"], "it stays a PoP until another can announce e");
    }
    fleet.serve("w");
    assert_eq!(fleet.settle().holds.len(), 0);
}

#[test]
fn a_pop_has_a_new_network_prefix_first_and_the_old_one_last() {
    let mut fleet = Fleet::new("p", "p-a", "2001:db8:1::/48,64");
    let take = |fleet: &mut Fleet, name: &str, network_prefix: &str| {
        let pop = PopReport {
            network_prefix: network_prefix.into(),
            sessions: vec![Default::default()],
            ..Default::default()
        };
        let (node_prefix, pop) = (fleet.written(name, NODE_PREFIX_KEY), Some(pop).filter(|_| name == "p"));
        fleet.report(name, Some(NetworkReport { node_prefix, pop, ..NetworkReport::default() }));
        fleet.settle();
    };
    let state = |fleet: &Fleet| {
        [("p", NODE_PREFIX_KEY), ("a", NODE_PREFIX_KEY), ("p", FORMER_PREFIXES_KEY)]
            .map(|(node, key)| fleet.written(node, key).chars().nth(9))
    };
    fleet.settle();
    ["p", "a"].into_iter().for_each(|it| take(&mut fleet, it, "2001:db8:1::/48"));
    fleet.layers.get_mut(&(Layer::Node, "p".into())).unwrap()["kvstoreParams"]["e2e-network-prefix"] =
        json!("2001:db8:2::/48,64");
    fleet.settle();
    assert_eq!(state(&fleet), [Some('2'), Some('1'), Some('1')]);
    take(&mut fleet, "p", "2001:db8:2::/48");
    assert_eq!(state(&fleet), [Some('2'), Some('2'), Some('1')]);
    take(&mut fleet, "a", "");
    assert_eq!(state(&fleet), [Some('2'), Some('2'), None]);
}
