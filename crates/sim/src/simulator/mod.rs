//! Rollouts on a virtual clock, under faults.
//!
//! Every decision is the planner's, made in the hub's order, and each agent obeys its orders by the agent's own rules.
//! The store, the network and the targets are models. A [`checker`] that shares no code with the planner watches every
//! write and every change to a target.

mod actions;
mod checker;
mod hub;
mod network;
mod random;
mod scenario;
mod store;
mod target;
mod transcript;

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use waveguide_api::Time;

pub use checker::deeds::{Deed, Run, Testimony};
pub use hub::Bug;
pub use random::random;
pub use scenario::{Fault, Scenario, Site};

/// More than this in one second means that the planner does not come to rest.
const MAX_TURNS: usize = 20_000;

#[derive(Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub transcript: Vec<String>,
    /// The promises that were broken. The run stops at the first.
    pub violations: Vec<String>,
    /// From the start until the last rollout ended.
    pub seconds: i64,
}

struct Simulation {
    now: Time,
    start: Time,
    random: Rng,
    /// What is stored. The hub has a view of its own.
    store: store::Store,
    hub: hub::Hub,
    targets: BTreeMap<String, target::Target>,
    network: network::Network,
    checker: checker::Checker,
    out: Outcome,
}

/// `bug` is planted in what the planner is shown, and the checker should then object.
pub fn run(scenario: &Scenario, bug: Option<Bug>) -> Outcome {
    let mut sim = Simulation::new(scenario, bug);
    let mut events = VecDeque::from_iter(scenario.events.iter().map(|(at, action)| (sim.start.plus(*at), action)));
    let (end, mut visit) = (sim.start.plus(scenario.seconds), None);
    while sim.out.violations.is_empty() {
        while let Some((_, action)) = events.pop_front_if(|(at, _)| *at <= sim.now) {
            sim.act(action);
        }
        if scenario.is_attended && events.is_empty() && visit.is_none_or(|at| at <= sim.now) {
            sim.attend();
            visit = Some(sim.now.plus(actions::VISIT));
        }
        sim.settle();
        let has_ended = sim.store.all_ended();
        if !has_ended {
            sim.out.seconds = i64::MAX;
        } else if sim.out.seconds == i64::MAX {
            sim.out.seconds = sim.now.since(sim.start);
        }
        let timers =
            [sim.hub.wake(), sim.network.wake(), events.front().map(|(at, _)| *at), visit.filter(|_| !has_ended)];
        let next = timers
            .into_iter()
            .flatten()
            .chain(sim.targets.values().filter_map(target::Target::wake))
            .filter(|at| *at > sim.now)
            .min();
        match next.filter(|next| *next <= end && !(has_ended && events.is_empty())) {
            Some(next) => sim.now = next,
            None if scenario.is_attended && !has_ended => {
                sim.object("the faults have stopped, and a rollout does not end".into())
            }
            None => break,
        }
    }
    sim.out.seconds = sim.out.seconds.min(sim.now.since(sim.start));
    sim.out
}

impl Simulation {
    fn new(scenario: &Scenario, bug: Option<Bug>) -> Self {
        let (now, store) = (scenario.start, store::Store::new(scenario));
        let targets = scenario
            .targets
            .iter()
            .map(|(name, site)| (name.clone(), target::Target::new(site, &scenario.policies, now)));
        let mut sim = Self {
            now,
            start: now,
            random: Rng::with_seed(scenario.seed),
            hub: hub::Hub::new(&store, bug),
            targets: targets.collect(),
            network: network::Network::new(scenario),
            checker: Default::default(),
            out: Outcome::default(),
            store,
        };
        scenario.objects.iter().for_each(|object| sim.apply(object));
        sim.settle_network();
        sim
    }

    /// Runs until nothing more happens in this second.
    fn settle(&mut self) {
        for _ in 0..MAX_TURNS {
            if !self.out.violations.is_empty() || !(self.turn_network() | self.turn_hub()) {
                return;
            }
        }
        self.object("the planner does not come to rest".into());
    }

    fn settle_network(&mut self) {
        while self.turn_network() {}
    }

    fn say(&mut self, text: impl std::fmt::Display) {
        let time = self.now.to_string();
        self.out.transcript.push(format!("{} {}  {text}", &time[5..10], &time[11..19]));
    }

    fn object(&mut self, violation: String) {
        self.say(format!("BROKEN: {violation}"));
        self.out.violations.push(violation);
    }
}

#[cfg(test)]
mod tests;
