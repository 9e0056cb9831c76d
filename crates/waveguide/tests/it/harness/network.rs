//! Machines in network namespaces, joined by veth pairs. The hub is in the test's own, behind the first machine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::*;

pub const HUB_ADDRESS: &str = "10.9.0.1";

const FORWARDING: &str = "echo 0 >/proc/sys/net/ipv4/ip_forward
while [ -e dark ]; do sleep 0.1; done
[ -e slots/current/no-forward ] || echo 1 >/proc/sys/net/ipv4/ip_forward";

#[derive(Default)]
struct State {
    down: BTreeSet<usize>,
    outages: Vec<Outage>,
}

/// What the hub could not reach, each time that a machine went down.
#[derive(Clone, Debug)]
pub struct Outage {
    pub down: BTreeSet<String>,
    pub cut_off: BTreeSet<String>,
}

/// It plays the routing protocol: routes follow the links that are up. Place 0 is the hub's.
pub struct Network {
    names: Vec<&'static str>,
    links: Vec<(usize, usize)>,
    state: Mutex<State>,
}

fn address(place: usize) -> String {
    format!("10.9.0.{}", place + 1)
}

impl Network {
    /// Links are written `a-b`.
    pub fn wire(gateway: &'static str, links: &'static str) -> Arc<Self> {
        let mut names = vec!["hub", gateway];
        let mut place = |name| {
            names.iter().position(|it| *it == name).unwrap_or_else(|| {
                names.push(name);
                names.len() - 1
            })
        };
        let pairs = links.split(' ').filter_map(|link| link.split_once('-')).map(|(a, b)| (place(a), place(b)));
        let links = Vec::from_iter([(0, 1)].into_iter().chain(pairs));
        let network = Self { names, links, state: Mutex::default() };
        for (place, name) in network.names.iter().enumerate() {
            let create = if place == 0 { String::new() } else { format!("ip netns add {name}") };
            let (inside, address) = (network.inside(place), address(place));
            sh(&format!(
                "{create}\n{inside} ip link set lo up; {inside} ip address add {address}/32 dev lo
                 {inside} sh -c 'cd /proc/sys/net/ipv4/conf; echo 0 >all/rp_filter; echo 0 >default/rp_filter'"
            ));
        }
        for (a, b) in &network.links {
            sh(&format!(
                "{} ip link add to{b} type veth peer name to{a} netns {}",
                network.inside(*a),
                network.names[*b]
            ));
        }
        Arc::new(network)
    }

    fn inside(&self, place: usize) -> String {
        if place == 0 { String::new() } else { format!("ip netns exec {}", self.names[place]) }
    }

    fn neighbours(&self, place: usize) -> impl Iterator<Item = usize> {
        self.links.iter().filter_map(move |&(a, b)| (a == place).then_some(b).or((b == place).then_some(a)))
    }

    fn route(&self, down: &BTreeSet<usize>) {
        for from in 0..self.names.len() {
            let state = if down.contains(&from) { "down" } else { "up" };
            let mut batch =
                String::from_iter(self.neighbours(from).map(|other| format!("link set to{other} {state}\n")));
            let (mut first_hops, mut queue) = (BTreeMap::new(), VecDeque::from([from]));
            while let Some(at) = queue.pop_front().filter(|_| !down.contains(&from)) {
                for next in self.neighbours(at).filter(|it| !down.contains(it) && *it != from) {
                    if !first_hops.contains_key(&next) {
                        first_hops.insert(next, first_hops.get(&at).copied().unwrap_or(next));
                        queue.push_back(next);
                    }
                }
            }
            for to in (0..self.names.len()).filter(|to| *to != from) {
                batch += &match first_hops.get(&to) {
                    Some(hop) => format!(
                        "route replace {} via {} dev to{hop} onlink src {}\n",
                        address(to),
                        address(*hop),
                        address(from)
                    ),
                    None => format!("route replace unreachable {}\n", address(to)),
                };
            }
            run(command("sh").args(["-c", &format!("{} ip -batch -", self.inside(from))]), &batch).ok();
        }
    }

    /// A machine that a packet reaches refuses it.
    fn answers(place: usize) -> bool {
        let address: SocketAddr = format!("{}:9", address(place)).parse().unwrap();
        TcpStream::connect_timeout(&address, Duration::from_secs(5))
            .is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
    }

    fn switch(&self, place: usize, is_up: bool) {
        let mut state = self.state.lock().unwrap();
        _ = if is_up { state.down.remove(&place) } else { state.down.insert(place) };
        self.route(&state.down);
        if !is_up {
            let names = |places: &mut dyn Iterator<Item = usize>| places.map(|it| self.names[it].to_owned()).collect();
            let mut silent = (1..self.names.len()).filter(|it| !state.down.contains(it) && !Self::answers(*it));
            let outage = Outage { cut_off: names(&mut silent), down: names(&mut state.down.iter().copied()) };
            state.outages.push(outage);
        }
    }

    pub fn outages(&self) -> Vec<Outage> {
        std::mem::take(&mut self.state.lock().unwrap().outages)
    }

    /// An image with the file `no-forward` keeps its links up, and passes no packet on. A machine with the file `dark`
    /// does the same, and gets no further in its boot.
    pub fn machines(self: &Arc<Self>, hub: &Hub, settings: &str) -> Vec<Machine> {
        let token = hub.token("");
        let start = |(place, name): (usize, &&str)| {
            let network = self.clone();
            let build = Build {
                prefix: self.inside(place),
                early_boot: FORWARDING.into(),
                wiring: Some(Arc::new(move |is_up| network.switch(place, is_up))),
                ..Build::with(settings)
            };
            Machine::start(hub, name, &format!("--name {name} --join {token}"), &build)
        };
        let machines = Vec::from_iter(self.names.iter().enumerate().skip(1).map(start));
        machines.iter().for_each(|machine| hub.node_shows(&machine.name, "running/version", "1"));
        let links = self.links.iter().skip(1).map(|(a, b)| format!("{{a: {}, b: {}}}", self.names[*a], self.names[*b]));
        hub.apply(&format!(
            "{{apiVersion: waveguide.dev/v1alpha1, kind: Topology, metadata: {{name: mesh}}, spec: {{gateways: [{}], links: [{}]}}}}",
            self.names[1],
            Vec::from_iter(links).join(",")
        ));
        machines
    }
}
