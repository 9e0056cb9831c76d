//! The program's own hub, and real agents with a TLS connection each.

use std::time::{Duration, Instant};

use crate::harness::*;
use crate::pests::Pests;
use crate::{Results, fleet};

const SIZE: usize = 10_000;
const IDLE: Duration = Duration::from_secs(60);
/// How many targets go one by one.
const SAMPLES: usize = 1000;
const CHANGED: &str = "changed an object";

pub fn run(results: &mut Results) {
    println!("{SIZE} clusters over TLS, with five policies");
    let mut hub = Hub::start(Store::Embedded);
    fleet::declare(&hub, SIZE);
    let mut sim = hub.sim_command(&hub.token(""), &format!("--clusters {SIZE}"));
    let sim = Process::start(sim.env("WAVEGUIDE_LOG", "error,waveguide_agent::runtime=info"));
    fleet::await_totals(&hub, "/available", SIZE);
    fleet::drift(&hub, &fleet::FIVE, SIZE);
    idle(&hub, results);

    let [median, p99] = one_by_one(&hub, &sim, "p1");
    results.show("from a report to the next start, median", median, "ms");
    results.under("  p99", p99, "ms", 100.0);

    let (before, pests) = (megabytes(hub.process.id(), "VmRSS:"), Pests::start(&hub));
    results.under(
        "  p99 with slow agents, slow watchers and a flood of joins",
        one_by_one(&hub, &sim, "p2")[1],
        "ms",
        100.0,
    );
    results.show("  the memory that those added", megabytes(hub.process.id(), "VmRSS:") - before, "MB");
    results.show("  the joins that were refused", hub.metric("agent_refusals_total{reason=\"BadToken\"}") as f64, "");
    drop(pests);
    hub.waveguide("delete clusters -l !region").ok();

    let seconds = fleet::roll_out(&hub, "r", &rollout("r", "p3", "maxConcurrency: 1000"), SIZE, |_| {});
    results.show("a Rollout, with a topology and two budgets", seconds, "s");
    results.show("the hub's peak memory until then", hub.process.peak_megabytes(), "MB");
    restart(&mut hub, results);
}

fn idle(hub: &Hub, results: &mut Results) {
    let revision = || hub.get(CONFIG_MAPS)["metadata"]["resourceVersion"].as_str().unwrap().parse::<f64>().unwrap();
    let mut last = 0.0;
    fleet::patiently("the store is at rest", || {
        std::thread::sleep(Duration::from_secs(5));
        std::mem::replace(&mut last, revision()) == last
    });
    let (cpu, began) = (hub.process.cpu_seconds(), Instant::now());
    std::thread::sleep(IDLE);
    let share = (hub.process.cpu_seconds() - cpu) / began.elapsed().as_secs_f64();
    results.under("idle: the hub's memory", megabytes(hub.process.id(), "VmRSS:"), "MB", 600.0);
    results.under("idle: its share of a core", share * 100.0, "%", 5.0);
    results.under("idle: writes to the store", revision() - last, "", 1.0);
}

/// The median and the 99th percentile of the milliseconds between two clusters' changes, by their agents' log.
fn one_by_one(hub: &Hub, sim: &Process, policy: &str) -> [f64; 2] {
    // Each is a leaf, so none waits for a route.
    let targets = Vec::from_iter((0..=SAMPLES).map(|index| format!("sim-{}", index * 5 + 2))).join(", ");
    let (earlier, spec) = (sim.log().len(), format!("targets: [{targets}], steps: [{{policy: {policy}}}]"));
    fleet::roll_out(hub, policy, &own("Rollout", policy, &spec), SAMPLES + 1, |_| {});
    let milliseconds = |line: &str| {
        let clock = line.split_once("Z\"").and_then(|(start, _)| start.rsplit_once('T')).unwrap().1;
        clock.split(':').fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap()) * 1000.0
    };
    let times = Vec::from_iter(sim.log()[earlier..].lines().filter(|line| line.contains(CHANGED)).map(milliseconds));
    let mut gaps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]).rem_euclid(86_400_000.0)));
    assert_eq!(gaps.len(), SAMPLES);
    gaps.sort_by(f64::total_cmp);
    [gaps[SAMPLES / 2], gaps[SAMPLES * 99 / 100]]
}

fn restart(hub: &mut Hub, results: &mut Results) {
    let began = Instant::now();
    hub.restart();
    fleet::patiently("every agent has reported", || hub.metric("agent_reports_total") >= SIZE);
    hub.comes_to_say("status", &format!("{SIZE}      Available"));
    results.under("from a kill of the hub until all are available again", began.elapsed().as_secs_f64(), "s", 30.0);
    results.under("  policies that were sent again", hub.metric("content_deliveries_total") as f64, "", 1.0);
}
