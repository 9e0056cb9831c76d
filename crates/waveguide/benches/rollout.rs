//! Times one ClusterGroupUpgrade over a simulated fleet, and reads the hub's peak memory. `docs/benchmark.md` has
//! the method.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::Instant;

use harness::*;

const FLEET_SIZE: usize = 2000;
const NAMES: [&str; 5] = ["p1", "p2", "p3", "p4", "p5"];
const MOST_SECONDS: f64 = 20.0;
const MOST_MEGABYTES: f64 = 300.0;

fn main() -> ExitCode {
    let (hub, began) = (Hub::start(Store::Embedded), Instant::now());
    let _fleet = hub.sim(FLEET_SIZE, "");
    println!("{FLEET_SIZE} clusters joined in {:.1} s", began.elapsed().as_secs_f64());
    hub.apply(&NAMES.map(|name| setting(name, "wanted")).concat());
    NAMES.iter().for_each(|name| hub.shows(&format!("{POLICIES}/{name}"), "/status/counts/nonCompliant", FLEET_SIZE));

    let began = Instant::now();
    hub.apply(&upgrade("all", &NAMES.join(", "), "maxConcurrency: 100", ""));
    let end = hub.waveguide("rollout status all --watch --timeout 10m -o json").json(0);
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!([&end["complete"], &end["batches"]], [FLEET_SIZE, FLEET_SIZE / 100]);
    NAMES.iter().for_each(|name| hub.shows(&format!("{POLICIES}/{name}"), "/status/counts/compliant", FLEET_SIZE));

    let megabytes = hub.process.peak_megabytes();
    println!("the rollout took {seconds:.1} s (target: {MOST_SECONDS} s)");
    println!("the hub's memory peaked at {megabytes:.0} MB (target: {MOST_MEGABYTES} MB)");
    ExitCode::from(u8::from(seconds > MOST_SECONDS || megabytes >= MOST_MEGABYTES))
}
