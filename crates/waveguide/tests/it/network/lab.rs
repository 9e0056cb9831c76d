//! Each of these is a network namespace, and the hub is in the test's own. The mesh runs Babel.
//!
//! ```text
//! hub ── up ── pop ── a ── home
//!        │      └──── b ── shop
//!       dhcp
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::*;

pub const SEED: &str = "3001::/56";
pub const SERVER: &str = "2001:0:0:b001::1";
pub const CPE_MAC: &str = "02:00:00:00:0a:01";
pub const CLIENT_MAC: &str = "02:00:00:00:0c:01";

const WIRING: &str = r#"
for it in up pop a b home shop dhcp; do
    ip netns add $it && ip -n $it link set lo up
    ip netns exec $it sh -c 'cd /proc/sys/net/ipv6/conf; echo 0 >default/accept_dad'
done
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
wire() { ip -n $1 link add $2 type veth peer name $4 netns $3; }
raise() { ip -n $1 link set $2 up; [ -z "${3:-}" ] || ip -n $1 address add $3 dev $2; }
ip link add uplink type veth peer name hub netns up
ip link set uplink up; ip address add 3001::1/64 dev uplink; ip route add default via 3001::2
wire up pop pop nic2; wire up dhcp dhcp eth0; wire pop mesh0 a mesh0; wire pop mesh1 b mesh0
wire a nic1 home eth0; wire b nic1 shop eth0; wire b nic3 shop eth1
ip -n a link set nic1 address 02:00:00:00:0a:01; ip -n home link set eth0 address 02:00:00:00:0c:01
raise up hub 3001::2/64; raise up pop 2001::2/64; raise up pop 2001::3/64; raise up dhcp 2001:0:0:b001::2/64
raise dhcp eth0 2001:0:0:b001::1/64; ip -n dhcp route add default via 2001:0:0:b001::2
raise home eth0; raise shop eth0; raise shop eth1
ip netns exec up sh -c 'echo 1 >/proc/sys/net/ipv6/conf/all/forwarding'
"#;

/// As the manual has it, but quicker to start. Without `limit`, a stall of the machine would then cost it its routes.
const BABEL: &str = r#"
protocol device { }
protocol direct { ipv6; interface "lo"; }
protocol kernel { learn; scan time 1; ipv6 { import where krt_source = 87; export where source = RTS_BABEL; }; }
protocol babel { interface "mesh*" { hello interval 500 ms; limit 1; }; ipv6 { import all; export all; }; }
"#;

pub struct Lab {
    pub hub: Hub,
    routers: [Process; 2],
    token: String,
}

/// Whether this run of the test is the one that has namespaces and daemons.
pub fn is_ready() -> bool {
    ["bird", "birdc", "radvd", "kea-dhcp6", "dhclient", "busybox"].into_iter().all(has)
        && is_isolated(crate::nodes::VETH)
}

pub fn inside(place: &str, script: &str) -> Ran {
    run(command("ip").args(["netns", "exec", place, "sh", "-ec", script]), "")
}

pub fn start_inside(place: &str, script: &str) -> Process {
    Process::start(command("ip").args(["netns", "exec", place, "sh", "-ec", script]))
}

pub fn pop_config() -> Value {
    json!({
        "popParams": {"POP_IFACE": "nic2", "POP_ADDR": "2001::10", "POP_BGP_ROUTING": "1"},
        "bgpParams": {
            "localAsn": 64675, "keepalive": 3, "cpePrefixesAutoAdvertisement": true,
            "neighbors": {"x": {"asn": 64674, "ipv6": "2001::2"}, "y": {"asn": 64674, "ipv6": "2001::3"}},
        },
        "kvstoreParams": {"e2e-network-prefix": format!("{SEED},62")},
    })
}

pub fn layer_of(name: &str, config: &Value) -> String {
    layer(&format!("node-{name}"), &format!("layer: Node, node: {name}"), config.clone())
}

pub fn mesh(gateways: &str, links: &str) -> String {
    let links =
        links.split_whitespace().filter_map(|it| it.split_once('-')).map(|(a, b)| format!("{{a: {a}, b: {b}}}"));
    own("Topology", "mesh", &format!("gateways: [{gateways}], links: [{}]", Vec::from_iter(links).join(",")))
}

pub fn nodes(names: &str) -> String {
    names.split(' ').map(|name| own("ManagedNode", name, "")).collect()
}

impl Lab {
    /// `session` goes into both of the upstream router's sessions.
    pub fn start(session: &str) -> Self {
        sh(WIRING);
        let hub = Hub::start_with(Store::Embedded, "[3001::1]", "");
        // One BIRD takes only one session with an address. The first of the two also routes.
        let routers = [(2, "protocol kernel { ipv6 { export where source = RTS_BGP; }; }"), (3, "")].map(|(it, kernel)| {
            let config = format!(
                "router id 10.0.0.{it}; log stderr all; debug protocols {{ states, routes }}; protocol device {{ }} {kernel}
                 protocol static {{ ipv6; route ::/0 unreachable; route 2001:db8:1::/48 unreachable; route 2001:db8:2::/48 unreachable; }}
                 protocol bgp pop {{ local 2001::{it} as 64674; neighbor 2001::10 as 64675; strict bind; passive; {session}
                 error wait time 1, 1; ipv6 {{ import all; export where source = RTS_STATIC; }}; }}"
            );
            std::fs::write(format!("/run/up{it}.conf"), config).unwrap();
            start_inside("up", &format!("exec bird -f -c /run/up{it}.conf -s /run/up{it}.ctl"))
        });
        hub.apply(&layer("network", "layer: Network", json!({"sysParams": {"managedConfig": true}})));
        hub.apply(&own("ConfigStrategy", "default", "maxConcurrency: 3"));
        Self { token: hub.token(""), hub, routers }
    }

    /// A reboot empties what the agent has put into the kernel. An image with the file `no-bgp` reaches no neighbour
    /// but the first. `config` is a file that somebody has put there by hand.
    pub fn boot(&self, name: &'static str, config: Option<&Value>, settings: &str) -> Machine {
        let number = ["pop", "a", "b"].iter().position(|it| *it == name).unwrap() + 1;
        let links = "$(ls /sys/class/net | grep -v '^lo$')";
        let early_boot = format!(
            "rm -rf run; ip address flush dev lo scope global; ip -6 route flush protocol 87; ip -6 route flush protocol 88
             ip -6 route flush protocol bird; ip address add 3001:0:0:ff::a{number}/128 dev lo
             ip -6 rule del to 2001::3 prohibit; [ ! -e slots/current/no-bgp ] || ip -6 rule add to 2001::3 prohibit
             echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
             for it in {links}; do case $it in mesh*) ip link set $it up ;; esac; done
             bird -c mesh.conf -s mesh.ctl"
        );
        let config = config.map(|it| format!("echo '{it}' >config.json")).unwrap_or_default();
        let build = Build {
            prefix: format!("ip netns exec {name}"),
            setup: format!("echo 'router id 10.0.1.{number}; {BABEL}' >mesh.conf\n{config}"),
            wiring: Some(Arc::new(move |is_up| {
                if !is_up {
                    inside(name, &format!("for it in {links}; do ip link set $it down; done")).ok();
                }
            })),
            early_boot,
            ..Build::with(&format!(
                "config: {{file: config.json, settle: 0s}}\nnetwork: {{runDir: run, drain: 1s, interfaces: {{TenGigabitEthernet0: nic1}}}}\n{settings}"
            ))
        };
        Machine::start(&self.hub, name, &format!("--name {name} --join {}", self.token), &build)
    }

    /// What the upstream router has learned.
    pub fn learned(&self) -> BTreeSet<String> {
        let routes = run(command("birdc").args(["-s", "/run/up2.ctl", "show route where source = RTS_BGP"]), "").out;
        routes.lines().filter_map(|it| it.split(' ').next()).filter(|it| it.contains('/')).map(String::from).collect()
    }

    #[track_caller]
    pub fn learns(&self, prefixes: &[&str]) {
        let (wanted, mut last) = (BTreeSet::from_iter(prefixes.iter().map(|it| (*it).to_owned())), BTreeSet::new());
        until(&format!("the upstream router has exactly {wanted:?}"), || {
            let now = self.learned();
            (now != last).then(|| println!("upstream: {now:?}"));
            last = now;
            last == wanted
        });
    }

    /// Each change of a session or a route there.
    pub fn router_log(&self) -> String {
        self.routers[0].log()
    }

    pub fn network(&self, node: &str) -> Value {
        self.hub.node(node)["network"].take()
    }

    #[track_caller]
    pub fn has_sessions(&self) {
        (0..2).for_each(|it| self.hub.node_shows("pop", &format!("network/pop/sessions/{it}/state"), "Established"));
    }

    /// Edits a node's layer, and waits until the node has kept that.
    #[track_caller]
    pub fn set(&self, node: &Machine, words: &str) {
        let before = self.hub.node(&node.name)["config"]["hash"].take();
        self.hub.waveguide(&format!("config set --node {} {words}", node.name)).ok();
        until("the node has kept the edit", || self.hub.node(&node.name)["config"]["hash"] != before);
        self.hub.config_is(&node.name, "InStep");
    }
}

#[track_caller]
pub fn routes(place: &str, filter: &str) -> String {
    inside(place, &format!("ip -6 route show {filter}")).ok()
}

#[track_caller]
pub fn reaches(place: &str, words: &str) {
    until(&format!("{place} reaches {words}"), || {
        inside(place, &format!("busybox ping -6 -c 1 -W 1 {words}")).code == 0
    });
}

/// With SIGKILL.
pub fn kill(machine: &Machine, program: &str) {
    let ids = machine.running(program);
    assert!(!ids.is_empty(), "{} runs no {program}", machine.name);
    ids.iter().for_each(|id| _ = run(command("sh").args(["-c", &format!("kill -9 {id}")]), ""));
}
