use serde_json::{Value, json};

use super::fleet::{Readings, clashes};
use super::*;
use crate::tree;

fn whole() -> Tree {
    let config = json!({
        "popParams": {"POP_IFACE": "up0", "POP_ADDR": "2001:db8::10", "POP_BGP_ROUTING": "1", "GW_ADDR": "", "VPP_ADDR": ""},
        "bgpParams": {"localAsn": 64512, "neighbors": {"a": {"asn": 64513, "ipv6": "2001:db8::1"}}},
        "cpeConfig": {"lan0": {"prefix": "2001:db8:1::/64", "dhcpRelay": {"enabled": true, "dhcpServerIp": "2001:db8:2::1"}}},
        "kvstoreParams": {"e2e-network-prefix": "2001:db8:100::/40,62"},
    });
    serde_json::from_value(config).unwrap()
}

fn with(edits: &[(&str, Value)]) -> Reading {
    let mut config = whole();
    for (name, value) in edits {
        tree::remove(&mut config, &key::parse(name));
        tree::set(&mut config, &key::parse(name), value.clone()).unwrap();
    }
    Reading::of(&config)
}

#[test]
fn each_fault_names_its_key() {
    use Flaw::*;
    assert_eq!(with(&[]).faults, []);
    for (name, value, flaw) in [
        ("popParams.POP_ADDR", json!("10.0.0.1"), Wrong),
        ("popParams.POP_ADDR", json!("fe80::1"), Wrong),
        ("popParams.POP_ADDR", json!(""), Unusable),
        ("popParams.POP_ADDR_PREFIX_LEN", json!("127"), Wrong),
        ("popParams.POP_IFACE", json!("up0\"; }"), Wrong),
        ("popParams.POP_VLAN_ID", json!("4095"), Wrong),
        ("popParams.POP_STATIC_ROUTING", json!("yes"), Wrong),
        ("bgpParams.localAsn", json!(23_456), Wrong),
        ("bgpParams.localAsn", json!(4_294_967_296u64), Wrong),
        ("bgpParams.keepalive", json!(0), Wrong),
        ("bgpParams.md5Password", json!("a\"; include \"/etc/shadow"), Unusable),
        ("bgpParams.md5Password", json!("a\nb"), Unusable),
        ("bgpParams.neighbors.a.ipv6", json!("2001:db8::10"), Wrong),
        ("bgpParams.neighbors.a.ipv6", json!("2001:db8:9::1"), Unusable),
        ("bgpParams.delegatedNetworkPrefixes", json!("2001:db8::/48,2001:db8::/129"), Wrong),
        ("bgpParams.specificNetworkPrefixes", json!("::/0"), Wrong),
        ("cpeConfig.lan0.prefix", json!("2001:db8::/65"), Wrong),
        ("cpeConfig.lan0.prefix", json!("ff02::/64"), Wrong),
        ("cpeConfig.lan0.wiredSecurityEnable", json!(true), Unusable),
        ("cpeConfig.lan0.dhcpRelay.dhcpServerIp", json!("2001:db8:2:1"), Unusable),
        ("cpeConfig.lan0.dhcpRelay.dhcpOptionRemoteId", json!(true), Doubtful),
        ("cpeConfig.lan0.dhcpRelay.remoteIdMac", json!("02:00"), Wrong),
        ("cpeConfig.up0", json!({}), Wrong),
        ("cpeConfig", json!({"a": {}, "b": {}, "c": {}, "d": {}, "e": {}}), Wrong),
        ("kvstoreParams.e2e-network-prefix", json!("2001:db8::/48"), Wrong),
        ("kvstoreParams.e2e-ctrl-url", json!("tcp://hub/path:1"), Wrong),
    ] {
        let found = with(&[(name, value.clone())]).faults;
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (key::format(&it.path), it.flaw))),
            [(name.into(), flaw)],
            "{value}"
        );
    }
}

#[test]
fn a_part_with_a_fault_stays_as_it_was_and_the_others_change() {
    let earlier = with(&[]).network;
    let new = with(&[("bgpParams.localAsn", json!("x")), ("cpeConfig.lan1", json!({}))]).mended(&earlier);
    assert_eq!((&new.pop, new.cpe.len()), (&earlier.pop, 2));
    let new = with(&[("cpeConfig.lan0.prefix", json!("x")), ("bgpParams.keepalive", json!(5))]).mended(&earlier);
    assert_eq!((&new.cpe, new.bgp().unwrap().keepalive), (&earlier.cpe, 5));
}

#[test]
fn the_deprecated_keys_count_only_without_a_cpe_config() {
    let old = ("envParams", json!({"CPE_INTERFACE": "nic0", "CPE_IFACE_IP_PREFIX": "2001:db8:7::/64"}));
    assert!(!with(std::slice::from_ref(&old)).network.cpe.contains_key("nic0"));
    assert_eq!(with(&[old, ("cpeConfig", json!({}))]).network.cpe["nic0"].prefix, "2001:db8:7::/64".parse().ok());
}

#[test]
fn clashes_are_exactly_the_pairs_that_overlap() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..300 {
        let mut prefix =
            || Ipv6Net::new((0x2001 << 112 | random.u128(..64) << 64).into(), random.u8(60..=64)).unwrap().trunc();
        let all = BTreeMap::from_iter((0..6).map(|number| (number.to_string(), prefix())));
        let reading = |prefix: Ipv6Net| {
            let cpe = [("lan0".into(), Cpe { prefix: Some(prefix), ..Cpe::default() })].into();
            Reading { network: Network { cpe, ..Network::default() }, faults: Vec::new() }
        };
        let found = clashes(&Readings::from_iter(all.iter().map(|(name, it)| (name.clone(), reading(*it)))));
        let clashing =
            all.iter().filter(|(name, own)| all.iter().any(|(other, it)| other != *name && overlap(own, it)));
        assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(clashing.map(|(name, _)| name)), "{all:?}");
    }
}

#[test]
fn the_hubs_own_writes_are_no_edits() {
    let revision = |generation: i64, mark: &str| {
        let metadata =
            json!({"name": "a", "generation": generation, "annotations": {waveguide_api::resources::ALLOCATED: mark}});
        let layer = serde_json::from_value(json!({"metadata": metadata, "spec": {"layer": "Automatic", "node": "a"}}));
        crate::Layers::new([std::sync::Arc::new(layer.unwrap())]).revision()
    };
    assert_eq!([revision(2, "2/0"), revision(5, "5/3")], [crate::Layers::default().revision(), revision(3, "")]);
    assert_ne!(revision(6, "5/3"), revision(5, "5/3"));
}
