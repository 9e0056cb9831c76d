//! What the hub checks, allocates and passes on.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::examples;
use super::lab::{layer_of, mesh, nodes, pop_config};
use crate::harness::*;

on_both_stores!(prefixes_and_zones_go_to_the_automatic_layer_and_stay);

fn written(hub: &Hub, node: &str, key: &str) -> Value {
    hub.get(&format!("{LAYERS}/automatic-{node}"))["spec"]["config"]["topologyInfo"][key].take()
}

fn prefixes_and_zones_go_to_the_automatic_layer_and_stay(store: Store) {
    let mut hub = if store == Store::Embedded { Hub::start(store) } else { Hub::from_chart("") };
    let (names, mut east) = (["west", "a", "b", "east"], pop_config());
    (east["popParams"]["POP_ADDR"], east["kvstoreParams"]) = (json!("2001::11"), json!({}));
    let layers = layer_of("west", &pop_config()) + &layer_of("east", &east);
    hub.apply(&(nodes("west a b east") + &mesh("west, east", "west-a a-b b-east") + &layers));
    let zone_is = |hub: &Hub, pop: &str, zone: &str| until(zone, || written(hub, pop, "zoneNodes") == zone);
    zone_is(&hub, "west", "a,west");
    zone_is(&hub, "east", "b,east");
    until("all have a prefix", || names.iter().all(|it| written(&hub, it, "nodePrefix").is_string()));
    let prefixes = |hub: &Hub| names.map(|it| written(hub, it, "nodePrefix").as_str().unwrap().to_owned());
    let first = prefixes(&hub);
    assert!(BTreeSet::from_iter(&first).len() == 4 && first.iter().all(|it| it.ends_with("/62")), "{first:?}");
    assert_eq!(["east", "west"].map(|it| written(&hub, it, "networkPrefix")), [json!("3001::/56"), Value::Null]);

    hub.restart();
    hub.apply(&(nodes("c") + &mesh("west, east", "west-a a-b b-east b-c")));
    zone_is(&hub, "east", "b,c,east");
    until("it has a prefix", || written(&hub, "c", "nodePrefix").is_string());
    assert_eq!(prefixes(&hub), first);
    hub.waveguide(&format!("config set --node a cpeConfig.nic1.prefix={}", first[2]))
        .says(2, "overlaps topologyInfo.nodePrefix of b");
    hub.waveguide("delete node c").ok();
    until("its layer is gone", || hub.get(&format!("{LAYERS}/automatic-c")).is_null());
    hub.waveguide("tg config modify controller -s flags.enable_deterministic_prefix_alloc false").says(0, "zones away");
    until("there are no zones", || written(&hub, "east", "zoneNodes").is_null());
    hub.waveguide("config check").says(0, "Errors: 0");
}

#[test]
fn wrong_values_are_refused_by_key_and_the_runbooks_load() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&nodes("pop a b"));
    hub.waveguide("config set --node a cpeConfig.nic1.prefix=2001:db8:a::/48").ok();
    for (edit, error) in [
        (
            "--node b cpeConfig.nic2.prefix=2001:db8:a:1::/64",
            "cpeConfig.nic2.prefix: \"2001:db8:a:1::/64\" overlaps cpeConfig.nic1.prefix of a",
        ),
        ("--network cpeConfig.nic3.prefix=2001:db8:b::/64", "the network layer: cpeConfig.nic3.prefix: on a:"),
        ("--node b cpeConfig.nic1.prefix=2001:db8::1/64", "must have no bit set beyond its length"),
        ("--node b cpeConfig.x;y.prefix=2001:db8::/64", "this key must be an interface's name"),
        ("--node pop popParams.POP_ADDR=2001::10;", "popParams.POP_ADDR: \"2001::10;\" must be an IPv6 address"),
        ("--node pop bgpParams.localAsn=0", "bgpParams.localAsn: 0 must be an AS number"),
        ("--network kvstoreParams.e2e-network-prefix=3001::/56,48", "must give each node a length"),
    ] {
        hub.waveguide(&format!("config set {edit}")).says(2, error).says(2, "nothing was stored");
    }
    hub.waveguide("config set --node pop popParams.POP_BGP_ROUTING=\"1\"").says(0, "popParams.POP_ADDR: is needed");

    let Some((pop, cpe)) = examples("pop-node-name").zip(examples("TenGigabitEthernet0")) else { return };
    hub.waveguide(&format!("config import {}/terragraph", samples().unwrap().display())).ok();
    let set = |overrides: Value| {
        std::fs::write(hub.file("overrides.json"), overrides.to_string()).unwrap();
        hub.waveguide(&format!(
            "tg config set node overrides --overrides_file {}",
            hub.file("overrides.json").display()
        ))
    };
    assert_eq!(set(json!({"pop": pop[0]["pop-node-name"], "a": cpe[0]})).says(0, "").err, "");
    let fault = "cpeConfig.TenGigabitEthernet0.dhcpRelay.dhcpServerIp: \"2001:0:0:b001\" must be an IPv6 address";
    set(json!({"a": cpe[1]})).says(0, fault);
    hub.waveguide("config check").says(0, fault);
}

#[test]
fn a_config_that_cannot_be_set_up_is_not_pushed() {
    if !is_isolated(crate::nodes::VETH) {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let [node] = hub.configured(["mast"], &Build::with(&(keeps_config("") + "network: {runDir: run}")));
    let edit = "cpeConfig.nic1.dhcpRelay.enabled=true cpeConfig.nic1.dhcpRelay.dhcpServerIp=2001:1";
    hub.waveguide(&format!("config set --node mast {edit}")).says(0, "1 does not get it for now");
    hub.config_is("mast", "Invalid");
    hub.waveguide("network").says(1, "cpeConfig.nic1.dhcpRelay.dhcpServerIp: must be an IPv6 address");
    assert!(node.config()["cpeConfig"].is_null());
}

#[test]
fn the_way_back_restores_a_network_that_was_only_partly_sound() {
    if !is_isolated(crate::nodes::VETH) {
        return;
    }
    sh("ip link add up0 type veth peer name far && ip link set far up");
    let (hub, uplink) = (Hub::start(Store::Embedded), json!({"POP_IFACE": "up0", "POP_ADDR": "2001:db8::2"}));
    let mut wrong = json!({"popParams": uplink, "cpeConfig": {"far": {}, "absent": {}}});
    wrong["popParams"]["POP_ADDR"] = json!("2001:db8:bad::2");
    hub.apply(&(nodes("mast") + &managed_fleet() + &layer_of("mast", &wrong)));
    let by_hand = json!({"popParams": uplink, "bgpParams": {"localAsn": 0}});
    let setup = format!(r"printf '\357\273\277// by hand\r\n%s\r\n' '{by_hand}' >config.json");
    let build = Build { setup, ..Build::with(&(keeps_config("") + "network: {runDir: run}")) };
    let [node] = Machine::join(&hub, ["mast"], &build);
    hub.config_is("mast", "Rejected");
    let addresses = sh("ip address");
    assert!(addresses.contains("2001:db8::2/64") && !addresses.contains("bad::2"), "{addresses}");
    assert_ne!(sh("cat /proc/sys/net/ipv6/conf/far/accept_ra").trim(), "0");

    // Its agent keeps the network even when the hub will have no more of it.
    let agent = node.running("waveguide");
    hub.waveguide("delete node mast").ok();
    until("it is refused", || node.agent("status").out.contains("the hub refuses this agent"));
    sh("ip address flush dev up0 scope global");
    until("its address is back", || sh("ip address").contains("2001:db8::2/64"));
    assert_eq!(node.running("waveguide"), agent);
}

#[test]
fn the_hubs_own_writes_start_no_rollout_that_was_called_off() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&layer(
        "seed",
        "layer: Group, selector: {}",
        json!({"kvstoreParams": {"e2e-network-prefix": "3001::/56,64"}}),
    ));
    hub.apply(&nodes("mast"));
    until("it has a prefix", || written(&hub, "mast", "nodePrefix").is_string());
    let [node] = hub.configured(["mast"], &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "paused: true"));
    hub.waveguide("config set --network radio.power=11").ok();
    until("it has a rollout", || hub.waveguide("rollout abort config-1").code == 0);
    hub.config_is("mast", "Withheld");
    hub.apply(&nodes("late"));
    hub.shows(&format!("{LAYERS}/automatic-late"), "/status/revision", 1);
    hub.waveguide("config set --node mast radio.channel=2").ok();
    until("the edit has a rollout", || !hub.get(&format!("{ROLLOUTS}/config-2")).is_null());
    hub.waveguide("rollout resume config-2").ok();
    hub.ends("config-2", "Complete");
    assert_eq!(node.config()["radio"], json!({"channel": 2, "power": 11}));
}

#[test]
fn the_pops_hub_addresses_reach_every_node_and_it_fails_over() {
    let (mut hub, [unused, backup]) = (Hub::start(Store::Embedded), [free_port(), free_port()]);
    let [node] = Machine::join(&hub, ["mast"], &Build::default());
    let urls = json!({"e2e-ctrl-url": format!("tcp://127.0.0.1:{unused}"), "e2e-ctrl-url-backup": format!("tcp://[::1]:{backup}")});
    hub.apply(&(nodes("pop") + &layer_of("pop", &json!({"kvstoreParams": urls}))));
    until("the node has stored them", || node.read("state/state.json").contains(&format!("https://[::1]:{backup}")));
    hub.process.kill();
    node.touch("reboot");
    until("it has booted", || node.boots() == "1 1");
    hub.launch = waveguide(&format!("hub --data-dir {} --listen [::1]:{backup}", hub.file("data").display()));
    hub.restart();
    until("it is connected", || node.agent("status").out.contains("and connected to the hub"));
}
