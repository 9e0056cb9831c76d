use serde_json::{Value, json};
use waveguide_api::validate::Problems;
use waveguide_nodeconfig::network::Reading;

use super::*;
use crate::node::network::announce::{Reach, announce};
use crate::node::network::claims::{Claim, Claims, Word};

fn network(config: Value) -> Network {
    Reading::of(config.as_object().unwrap()).network
}

fn net(text: &str) -> Ipv6Net {
    text.parse().unwrap()
}

#[test]
fn derived_prefixes_follow_the_names_and_stay() {
    let derived = |own: &str, cpe: Value, earlier: &[(&str, &str)]| {
        let earlier =
            earlier.iter().map(|(name, it)| ((*name).into(), Numbering { prefix: net(it), former: None })).collect();
        let all = derive(&network(json!({"topologyInfo": {"nodePrefix": own}, "cpeConfig": cpe})), &earlier);
        Vec::from_iter(all.iter().map(|(name, it)| format!("{name}{:x}", it.addr().segments()[3]))).join(" ")
    };
    let four = json!({"a": {}, "b": {}, "c": {}, "d": {}});
    assert_eq!(derived("2001:db8::/62", four.clone(), &[]), "a1 b2 c3");
    assert_eq!(
        derived("2001:db8::/62", four.clone(), &[("d", "2001:db8:0:1::/64"), ("a", "2001:db8:9::/64")]),
        "a2 b3 d1"
    );
    assert_eq!(derived("2001:db8::/64", four.clone(), &[]), "a0");
    assert_eq!(derived("2001:db8::/80", four, &[]), "");
    assert_eq!(derived("2001:db8::/32", json!({"a": {"prefix": "2001:db8::/60"}, "b": {}}), &[]), "b10");
}

#[test]
fn a_vlan_is_the_uplink_and_a_name_may_be_an_alternative_one() {
    let link = |index, name: &str| Link { index, name: name.into(), is_up: true, is_running: true, ..Link::default() };
    let links = vec![Link { other_names: vec!["TenGigabitEthernet0".into()], ..link(2, "eth0") }, link(3, "eth0.7")];
    let pop = json!({"POP_IFACE": "TenGigabitEthernet0", "POP_VLAN_ID": "7", "POP_ADDR": "2001:db8::2"});
    let intent = Intent::new(&Facts {
        network: &network(json!({"popParams": pop, "cpeConfig": {"eth0.7": {"prefix": "2001:db8:1::/64"}}})),
        settings: &Settings::complete(
            Default::default(),
            std::time::Duration::MAX,
            |it| it.into(),
            &mut Problems::default(),
        ),
        kernel: &State { links, ..State::default() },
        numberings: &BTreeMap::new(),
        leases: &[],
        has_session: false,
        is_draining: false,
    });
    assert_eq!(Vec::from_iter(intent.addresses.into_keys()), [(3, net("2001:db8::2/64"))]);
    assert_eq!(intent.faults, ["cpeConfig.eth0.7: eth0.7 has another use already"]);
}

#[test]
fn a_pop_announces_what_its_zone_claims_and_the_mesh_leads_to() {
    let network = network(json!({
        "popParams": {"POP_IFACE": "up", "POP_ADDR": "2001:db8::2", "POP_BGP_ROUTING": "1"},
        "bgpParams": {"localAsn": 1, "cpePrefixesAutoAdvertisement": true, "specificNetworkPrefixes": "2001:db8:a::/48,2001:db8::/48"},
        "topologyInfo": {"zoneNodes": "near,node-02.00.00.00.00.01"},
    }));
    let (uplink, mesh) = (1, 2);
    let routes = vec![
        own_route(net("::/0"), mesh, None),
        own_route(net("2001:db8::/40"), uplink, None),
        own_route(net("2001:db8:a::/48"), mesh, None),
        Route { is_reject: true, ..own_route(net("2001:db8:a:2::/64"), 0, None) },
    ];
    let claim = |(node, id, prefixes): (&str, &str, &[&str])| {
        let word = Word { ids: [id.into()].into(), prefixes: prefixes.iter().map(|it| net(it)).collect() };
        (node.to_owned(), Claim { word, from: "[::1]:1".parse().unwrap() })
    };
    let claims = Claims::from([
        claim(("near", "", &["2001:db8:a:1::/64", "2001:db8:a:2::/64", "2001:db8:b::/64"])),
        claim(("by-address", "node-02.00.00.00.00.01", &["2001:db8:a:3::/64"])),
        claim(("far", "", &["2001:db8:a:4::/64"])),
    ]);
    let found = announce(
        &network,
        &BTreeSet::new(),
        &claims,
        &Reach::new(&State { routes, ..State::default() }, Some(uplink), 9),
    );
    assert_eq!(found.routed, ["2001:db8:a::/48", "2001:db8:a:1::/64", "2001:db8:a:3::/64"].map(net).into());
    assert_eq!(
        Vec::from_iter(found.unrouted.into_keys()),
        ["2001:db8::/48", "2001:db8:a:2::/64", "2001:db8:b::/64"].map(net)
    );
}
