//! The links, the agents' connections, and the messages on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::store::Change;
use super::{Scenario, Simulation};

/// How long the hub takes to notice that an agent is gone, and how long it waits for one after it has started.
const LEASE: i64 = 30;
const GRACE: i64 = 60;
const MAX_DELAY: i64 = 90;

#[derive(Clone)]
enum Message {
    Orders(Box<Orders>),
    Report(Box<Observed>),
    /// After a loss, both ends send their state again.
    Repeat,
}

#[derive(Default)]
struct Line {
    is_connected: bool,
    /// When it next connects, and when the hub records it as gone.
    dials_at: Option<Time>,
    lapses_at: Option<Time>,
    last_report: Option<Observed>,
}

#[derive(Default)]
pub struct Network {
    reboots: bool,
    reports_neighbours: bool,
    /// The lower name first.
    pub cut: BTreeSet<(String, String)>,
    pub garble: u8,
    /// The targets whose orders have changed.
    pub unsent: BTreeSet<String>,
    /// Whether a link or a target has gone down or come up.
    pub is_stirred: bool,
    lines: BTreeMap<String, Line>,
    /// The targets that do not forward, those with no way to the hub, and each one's live neighbours.
    dark: BTreeSet<String>,
    unreachable: BTreeSet<String>,
    neighbours: BTreeMap<String, Vec<String>>,
    flying: BTreeMap<Time, Vec<(String, Message)>>,
    timers: BTreeSet<Time>,
}

impl Network {
    pub fn new(scenario: &Scenario) -> Self {
        let line = |name: &String| (name.clone(), Line { dials_at: Some(scenario.start), ..Line::default() });
        let (reboots, reports_neighbours) = (scenario.reboots, scenario.reports_neighbours);
        Self {
            reboots,
            reports_neighbours,
            is_stirred: true,
            lines: scenario.targets.keys().map(line).collect(),
            ..Self::default()
        }
    }

    pub fn wake(&self) -> Option<Time> {
        self.flying.keys().next().into_iter().chain(self.timers.first()).min().copied()
    }
}

impl Simulation {
    /// Says whether anything happened.
    pub(super) fn turn_network(&mut self) -> bool {
        let (now, mut has_moved) = (self.now, false);
        let has_timer = self.network.timers.first().is_some_and(|at| *at <= now);
        self.network.timers.retain(|at| *at > now);
        let due =
            self.targets.iter().filter(|(_, it)| it.is_stirred || it.wake().is_some_and(|at| at <= now) && !it.is_off);
        let due = Vec::from_iter(due.map(|(name, _)| name.clone()));
        for name in &due {
            self.work(name);
        }
        if std::mem::take(&mut self.network.is_stirred) || has_timer {
            self.route();
            has_moved |= self.connect();
        }
        for name in &due {
            has_moved |= self.report(name);
        }
        for name in std::mem::take(&mut self.network.unsent) {
            if let Some(assignment) = self.store.estate.assignments.get(&Key::global(&name)) {
                let stamp = assignment.spec.stamp.max(Stamp { epoch: self.store.ledger.epoch, sequence: 0 });
                self.send(&name, Message::Orders(Box::new(Orders { stamp, ..assignment.spec.clone() })));
            }
        }
        while let Some(due) = self.network.flying.first_entry().filter(|entry| *entry.key() <= now) {
            due.remove().into_iter().for_each(|(name, message)| self.deliver(&name, message));
            has_moved = true;
        }
        has_moved
    }

    fn work(&mut self, name: &str) {
        let Some(target) = self.targets.get_mut(name) else { return };
        let (was_busy, started) = (target.job.is_some(), target.work(self.now));
        target.is_stirred = false;
        let may_go_dark = self.network.reboots || target.will_brick;
        self.network.is_stirred |= was_busy && may_go_dark;
        if let Some(grant) = started {
            self.network.timers.extend(may_go_dark.then(|| self.now.plus(1)));
            super::checker::change(&self.store, name, &self.targets[name], &grant, self.now)
                .into_iter()
                .for_each(|it| self.object(it));
        }
    }

    /// Works out who can reach the hub.
    fn route(&mut self) {
        let network = &mut self.network;
        let dark = self.targets.iter().filter(|(_, it)| it.is_off || it.is_rebooting(network.reboots, self.now));
        network.dark = dark.map(|(name, _)| name.clone()).collect();
        let specs = || self.store.estate.topologies.values().map(|topology| &topology.spec);
        let mut neighbours = BTreeMap::<String, Vec<String>>::new();
        for TopologyLink { a, b } in specs().flat_map(|spec| &spec.links) {
            let is_up = |name: &String| self.targets.contains_key(name) && !network.dark.contains(name);
            let is_alive = is_up(a) && is_up(b) && !network.cut.contains(&(a.min(b).clone(), a.max(b).clone()));
            [(a, b), (b, a)].into_iter().for_each(|(from, to)| {
                neighbours.entry(from.clone()).or_default().extend(is_alive.then(|| to.clone()))
            });
        }
        let (mut unreachable, mut open) =
            (BTreeSet::from_iter(neighbours.keys().cloned()), Vec::from_iter(specs().flat_map(|it| &it.gateways)));
        while let Some(name) = open.pop() {
            if !network.dark.contains(name) && unreachable.remove(name) {
                open.extend(&neighbours[name]);
            }
        }
        network.unreachable = &unreachable | &network.dark;
        for (name, target) in self.targets.iter_mut().filter(|_| network.reports_neighbours) {
            target.is_stirred |= network.neighbours.get(name) != neighbours.get(name);
        }
        network.neighbours = neighbours;
    }

    fn connect(&mut self) -> bool {
        let (now, is_up, network) = (self.now, self.hub.back_at.is_none(), &mut self.network);
        let (mut connected, mut lapsed) = (Vec::new(), Vec::new());
        for (name, line) in network.lines.iter_mut().filter(|_| is_up) {
            if network.unreachable.contains(name) {
                line.dials_at = None;
                if std::mem::take(&mut line.is_connected) {
                    line.lapses_at = Some(now.plus(LEASE));
                }
            } else if !line.is_connected {
                let pause = if network.garble > 0 { self.random.i64(1..25) } else { 2 };
                if *line.dials_at.get_or_insert(now.plus(pause)) <= now {
                    *line = Line { is_connected: true, ..Line::default() };
                    connected.push(name.clone());
                }
            }
            lapsed.extend(line.lapses_at.take_if(|at| *at <= now).map(|_| name.clone()));
            network.timers.extend([line.dials_at, line.lapses_at].into_iter().flatten());
        }
        connected.iter().for_each(|name| self.deliver(name, Message::Repeat));
        lapsed.iter().for_each(|name| self.record(name, None));
        !connected.is_empty() || !lapsed.is_empty() || self.targets.values().any(|target| target.is_stirred)
    }

    pub(super) fn hang_up_all(&mut self) {
        self.network
            .lines
            .values_mut()
            .for_each(|line| *line = Line { lapses_at: Some(self.now.plus(GRACE)), ..Line::default() });
        self.network.is_stirred = true;
    }

    fn report(&mut self, name: &str) -> bool {
        let network = &mut self.network;
        let Some((target, line)) =
            self.targets.get(name).zip(network.lines.get_mut(name)).filter(|(_, line)| line.is_connected)
        else {
            return false;
        };
        let alive = network.neighbours.get(name).filter(|_| network.reports_neighbours).cloned();
        let neighbours = alive.map(|alive| Neighbours { alive: Some(alive), ..Neighbours::default() });
        let observed = Observed { neighbours, ..target.observed(self.now) };
        let is_news = line.last_report.replace(observed.clone()).as_ref() != Some(&observed);
        if is_news {
            self.send(name, Message::Report(Box::new(observed)));
        }
        is_news
    }

    fn send(&mut self, name: &str, message: Message) {
        let late = self.now.plus(self.random.i64(1..MAX_DELAY));
        let (is_garbled, way) = (self.random.u8(..100) < self.network.garble, self.random.u8(..3));
        let mut post =
            |at: Time, message: Message| self.network.flying.entry(at).or_default().push((name.into(), message));
        // It is lost, late, or both on time and late. A late one may overtake newer ones.
        if is_garbled && way > 0 {
            post(late, message.clone());
        }
        if is_garbled {
            post(late.plus(5), Message::Repeat);
        }
        if !is_garbled || way == 2 {
            post(self.now, message);
        }
    }

    fn deliver(&mut self, name: &str, message: Message) {
        let line = self.network.lines.get_mut(name).filter(|line| line.is_connected && self.hub.back_at.is_none());
        let Some((line, target)) = line.zip(self.targets.get_mut(name)) else { return };
        match message {
            Message::Repeat => {
                (line.last_report, target.is_stirred) = (None, true);
                self.network.unsent.insert(name.into());
            }
            Message::Report(observed) => self.record(name, Some(*observed)),
            Message::Orders(orders) => {
                let orders = *orders;
                let (before, content) = (
                    target.received.orders.stamp,
                    orders.policies.iter().map(|it| (it.content.clone(), Arc::default())).collect(),
                );
                _ = target.received.accept(orders, &content);
                target.is_stirred = true;
                if target.received.orders.stamp < before {
                    self.object(format!("{name} was moved back to older orders"));
                }
            }
        }
    }

    /// What the gateway stores. `None`: the agent is gone.
    fn record(&mut self, name: &str, observed: Option<Observed>) {
        let (key, epoch, connected) = (Key::global(name), self.store.ledger.epoch, observed.is_some());
        let old = self.store.reports.get(&key).map_or_else(|| TargetReport::at(&key), |old| (**old).clone());
        let is_same = old.connection.connected == connected && (old.connection.epoch == epoch || !connected);
        let connection = Connection {
            connected,
            since: old.connection.since.filter(|_| is_same).or(Some(self.now)),
            epoch,
            ..Connection::default()
        };
        let new = Arc::new(TargetReport {
            connection,
            observed: observed.unwrap_or_else(|| old.observed.clone()),
            ..TargetReport::at(&key)
        });
        if *new != old && self.store.clusters.contains_key(&key) {
            self.store.reports.insert(key, new.clone());
            self.hub.hear(Change::Report(new), self.now);
        }
    }
}
