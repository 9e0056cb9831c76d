//! CPE interfaces with real clients, radvd and Kea, and what the upstream router hears of them.

use serde_json::{Value, json};

use super::lab::*;
use crate::harness::*;

const HOME: &str = "2001:0:0:a000::/64";
const SHOP: &str = "2001:0:0:b000::/64";
const DELEGATED: &str = "2001:db8:d000::/56";
const ADDRESS: &str = "2001:0:0:a000::100/128";

/// It serves only what has come with the right options 18, 37 and 38.
fn kea(lifetime: u32) -> Process {
    let [own, client] = [CPE_MAC, CLIENT_MAC].map(|it| it.replace(':', ""));
    let test = format!(
        "relay6[0].option[18].hex == 'TenGigabitEthernet0' and relay6[0].option[37].hex == 0x00003039{own} and relay6[0].option[38].hex == 0x{client}"
    );
    let config = json!({"Dhcp6": {
        "interfaces-config": {"interfaces": [format!("eth0/{SERVER}")]},
        "server-id": {"type": "LL", "persist": false},
        "lease-database": {"type": "memfile", "persist": false},
        "preferred-lifetime": lifetime, "valid-lifetime": lifetime,
        "client-classes": [{"name": "known", "test": test}],
        "subnet6": [{
            "subnet": HOME, "client-class": "known", "pools": [{"pool": ADDRESS}],
            "pd-pools": [{"prefix": "2001:db8:d000::", "prefix-len": 56, "delegated-len": 56}],
        }],
    }});
    std::fs::write("/run/kea.json", config.to_string()).unwrap();
    let server = start_inside("dhcp", "KEA_PIDFILE_DIR=/run KEA_LOCKFILE_DIR=/run exec kea-dhcp6 -c /run/kea.json");
    server.logs("DHCP6_STARTED");
    server
}

/// It changes nothing on its machine.
fn dhclient(flags: &str) -> Process {
    let files = "-cf /dev/null -sf /bin/true -lf /run/home.leases --no-pid";
    start_inside("home", &format!("touch /run/home.leases; exec dhclient -6 -d -N -P -D LL {flags} {files} eth0"))
}

fn cpe_of_a() -> Value {
    let relay = json!({
        "enabled": true, "dhcpServerIp": SERVER, "dhcpOptionRemoteId": true, "dhcpOptionSubscriberId": true, "enterpriseId": 12345,
    });
    json!({"cpeConfig": {"TenGigabitEthernet0": {"prefix": HOME, "dhcpRelay": relay}}})
}

fn start(more: &str) -> (Lab, [Machine; 3]) {
    let (lab, of_b) = (Lab::start(""), json!({"cpeConfig": {"nic1": {"prefix": SHOP}, "nic3": {}}}));
    let layers = layer_of("pop", &pop_config()) + &layer_of("a", &cpe_of_a()) + &layer_of("b", &of_b);
    lab.hub.apply(&(nodes("pop a b") + &layers + more));
    let machines = [lab.boot("pop", Some(&pop_config()), ""), lab.boot("a", None, ""), lab.boot("b", None, "")];
    machines.iter().for_each(|it| lab.hub.config_is(&it.name, "InStep"));
    (lab, machines)
}

fn slaac(place: &str, link: &str, prefix: &str) {
    let query = format!("ip -6 address show dev {link} to {prefix} dynamic -deprecated");
    until(&format!("{place} has an address in {prefix}"), || inside(place, &query).ok().contains("inet6"));
}

#[test]
fn clients_get_addresses_and_prefixes_with_or_without_the_hub() {
    if !is_ready() {
        return;
    }
    let (mut lab, [pop, a, b]) = start("");
    lab.learns(&[SEED, HOME, SHOP]);
    let own: ipnet::Ipv6Net = lab.network("b")["nodePrefix"].as_str().unwrap().parse().unwrap();
    let derived = own.subnets(64).unwrap().nth(1).unwrap().to_string();
    [("home", "eth0", HOME), ("shop", "eth0", SHOP), ("shop", "eth1", &derived)]
        .into_iter()
        .for_each(|it| slaac(it.0, it.1, it.2));
    reaches("home", SERVER);
    lab.hub.comes_to_say("network b", &format!("nic3 is up, {derived} (derived)")).ok();

    let calm = lab.router_log().len();
    lab.hub.process.kill();
    let (server, mut client) = (kea(3600), dhclient(""));
    let all = [SEED, HOME, SHOP, DELEGATED, ADDRESS];
    lab.learns(&all);
    assert!(routes("a", DELEGATED).contains("via fe80::ff:fe00:c01 dev nic1"));
    inside("home", "ip address add 2001:db8:d000:7::1/128 dev lo").ok();
    reaches("dhcp", "2001:db8:d000:7::1");
    client.kill();

    // Agents that die take no customer with them, and a reboot loses no lease.
    [&pop, &a].into_iter().for_each(|it| kill(it, "waveguide"));
    until("the agent is back", || a.agent("status").out.contains("DHCPv6 leases: 2"));
    inside("shop", "ip link set eth0 down").ok();
    lab.learns(&[SEED, HOME, DELEGATED, ADDRESS]);
    let log = lab.router_log().split_off(calm);
    assert!(log.lines().filter(|it| it.contains("removed")).all(|it| it.contains(SHOP)), "{log}");
    a.touch("reboot");
    until("it has booted", || a.boots() == "1 1");
    until("the route is back", || routes("a", DELEGATED).contains("nic1"));
    lab.learns(&[SEED, HOME, DELEGATED, ADDRESS]);
    a.agent("status").says(0, &format!("Lease:    {DELEGATED} on TenGigabitEthernet0 through fe80::ff:fe00:c01"));
    reaches("dhcp", "2001:db8:d000:7::1");

    dhclient("-r").ended();
    lab.learns(&[SEED, HOME]);
    drop(server);
    let (_server, mut client) = (kea(8), dhclient(""));
    lab.learns(&[SEED, HOME, DELEGATED, ADDRESS]);
    client.kill();
    lab.learns(&[SEED, HOME]);
    assert_eq!(routes("a", DELEGATED), "");

    lab.hub.restart();
    inside("shop", "ip link set eth0 up").ok();
    lab.hub.is("b", "Available");
    lab.set(&b, "cpeConfig.nic1.prefix=2001:0:0:c000::/64");
    lab.learns(&[SEED, HOME, "2001:0:0:c000::/64"]);
    slaac("shop", "eth0", "2001:0:0:c000::/64");
    assert!(!inside("b", "ip address").ok().contains("b000"));

    // The network gets another prefix, and has the old one until the last node has left it.
    let (calm, seed) = (lab.router_log().len(), "3002::/56");
    let edit = format!("kvstoreParams.e2e-network-prefix={seed},62 bgpParams.specificNetworkPrefixes=3001:0:0:ff::/64");
    lab.hub.waveguide(&format!("config set --node pop {edit}")).says(0, "gives each node of that network a prefix");
    lab.learns(&[seed, "3001:0:0:ff::/64", HOME, "2001:0:0:c000::/64"]);
    assert!(["pop", "a", "b"].iter().all(|it| lab.network(it)["nodePrefix"].as_str().unwrap().starts_with("3002:")));
    let log = lab.router_log().split_off(calm);
    assert!(log.lines().filter(|it| it.contains("removed")).all(|it| it.contains(SEED)), "{log}");
    slaac("shop", "eth1", seed);
    lab.hub.waveguide("config unset --node b cpeConfig.nic1").ok();
    let query = "ip -6 address show dev eth0 dynamic -deprecated; ip -6 route show default dev eth0";
    until("its hosts give it up", || inside("shop", query).ok().is_empty());
}

#[test]
fn a_pop_announces_only_its_zone_and_only_what_is_up() {
    if !is_ready() {
        return;
    }
    let mut other = pop_config();
    other["popParams"]["POP_ADDR"] = json!("2001::11");
    let (lab, [_pop, a, _b]) = start(&(nodes("far") + &layer_of("far", &other) + &mesh("pop, far", "pop-a a-b b-far")));
    until("the mesh leads to the other zone", || routes("pop", SHOP).contains("mesh1"));
    lab.learns(&[SEED, HOME]);
    lab.hub.waveguide("network b").says(1, "no PoP announces its CPE prefixes until far has joined");

    // The mesh's own withdrawals are not needed.
    inside("pop", &format!("ip -6 route add {HOME} dev mesh1 metric 5000")).ok();
    inside("a", "ip link set nic1 down").ok();
    lab.learns(&[SEED]);
    lab.hub.comes_to_say("network a", "TenGigabitEthernet0 is down").ok();
    inside("a", "ip link set nic1 up").ok();
    lab.learns(&[SEED, HOME]);
    assert!(!lab.router_log().contains(SHOP), "{}", lab.router_log());

    lab.hub.apply(&mesh("pop, far", "pop-a pop-b"));
    lab.learns(&[SEED, HOME, SHOP]);
    lab.hub.apply(&mesh("pop, far", "pop-a a-b b-far"));
    lab.hub.comes_to_say("network", "it stays in the zone of pop until far can announce it").ok();

    // With no agent, the machine still forwards. It is the PoP's knock that tells it from one that is off.
    a.touch("root/no-agent");
    kill(&a, "waveguide");
    lab.hub.is("a", "Unreachable");
    let refusals = || inside("a", "busybox awk '/^Tcp: [0-9]/ {print $15}' /proc/net/snmp").ok().trim().parse::<u32>();
    let before = refusals().unwrap();
    until("it has refused more knocks than a node may miss", || refusals().unwrap() > before + 4);
    assert_eq!(lab.learned(), [SEED, HOME, SHOP].map(String::from).into());
    inside("a", "ip link set mesh0 down").ok();
    lab.learns(&[SEED, SHOP]);
}

#[test]
fn a_node_without_the_setting_never_touches_its_network() {
    if !is_isolated(crate::nodes::VETH) {
        return;
    }
    sh("ip link add nic1 type veth peer name nic2");
    let state = || sh("ip address; ip -6 route show table all; cat /proc/sys/net/ipv6/conf/*/forwarding");
    let (before, hub, mut config) = (state(), Hub::start(Store::Embedded), pop_config());
    config["cpeConfig"] = json!({"nic1": {"prefix": HOME}});
    hub.apply(&(nodes("mast") + &managed_fleet() + &layer_of("mast", &config)));
    let [node] = Machine::join(&hub, ["mast"], &Build::with(&keeps_config("")));
    node.settles(&hub);
    assert!(node.config()["cpeConfig"].is_object() && hub.node("mast")["network"].is_null());
    hub.waveguide("network").says(0, "its agent leaves its network alone");
    assert_eq!(state(), before);
}
