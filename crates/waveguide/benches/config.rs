//! What an edit of nodes' configuration costs in a large simulated fleet. `docs/benchmark.md` has the method.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use harness::*;

const FLEET_SIZE: usize = 10_000;
const MOST_MILLISECONDS: usize = 2000;
const IDLE: Duration = Duration::from_secs(60);

/// The store's revision, which every write raises.
fn revision(hub: &Hub) -> u64 {
    hub.get(&format!("{LAYERS}?limit=1"))["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn rest(hub: &Hub) {
    let mut last = 0;
    while std::mem::replace(&mut last, revision(hub)) != last {
        std::thread::sleep(Duration::from_secs(5));
    }
}

fn main() -> ExitCode {
    let hub = Hub::start(Store::Embedded);
    add_bases(&hub);
    let own = |number| {
        let node = format!(
            "---\n{{apiVersion: waveguide.dev/v1alpha1, kind: ManagedNode, metadata: {{name: sim-{number}}}}}\n"
        );
        node + &node_layer(number)
    };
    hub.apply(&String::from_iter((1..=FLEET_SIZE).map(own)));
    hub.waveguide("config set --network sysParams.managedConfig=true").ok();
    let flags = format!("--nodes {FLEET_SIZE} {TERRAGRAPH_NODES}");
    let (_fleet, began) = (Process::start(&mut hub.sim_command(&hub.token(""), &flags)), Instant::now());
    while hub.metric("agents_connected") < FLEET_SIZE || hub.waveguide("config status").code != 0 {
        assert!(began.elapsed() < Duration::from_secs(900), "the fleet did not come into step");
        std::thread::sleep(Duration::from_secs(5));
    }
    println!(
        "{FLEET_SIZE} nodes, each with a layer of its own, were in step {:.0} s after they started",
        began.elapsed().as_secs_f64()
    );

    rest(&hub);
    let before = revision(&hub);
    std::thread::sleep(IDLE);
    let writes = revision(&hub) - before;
    println!("idle for {} s: {writes} store writes (target: 0)", IDLE.as_secs());

    let edit = |words: &str, number: u32| {
        let counts = || ["config_renders_total", "config_deliveries_total"].map(|name| hub.metric(name));
        let ([renders, sent], began) = (counts(), Instant::now());
        hub.waveguide(&format!("config set {words}")).ok();
        until("the rollout exists", || !hub.get(&format!("{ROLLOUTS}/config-{number}")).is_null());
        let milliseconds = hub.metric("config_edit_milliseconds");
        hub.waveguide(&format!("rollout status config-{number} --watch --timeout 30m -o json")).json(0);
        let (seconds, after) = (began.elapsed().as_secs_f64(), counts());
        let [renders, sent] = [after[0] - renders, after[1] - sent];
        println!(
            "{words}: {renders} configs computed in {milliseconds} ms, {sent} sent; rolled out after {seconds:.1} s"
        );
        (renders, sent, milliseconds)
    };
    let (renders, sent, _) = edit("--node sim-7 popParams.POP_IFACE=nic2", 1);
    let (all, _, milliseconds) = edit("--network radioParamsBase.fwParams.txPower=20", 2);
    println!(
        "targets: 1 computed and 1 sent; {MOST_MILLISECONDS} ms. The hub's memory peaked at {:.0} MB",
        hub.process.peak_megabytes()
    );

    let began = Instant::now();
    hub.waveguide("config set --node sim-1 kvstoreParams.e2e-network-prefix=2001:db8:100::/48,62").ok();
    // They are written in the order of their names.
    until("each node has a prefix", || !hub.get(&format!("{LAYERS}/automatic-sim-{}", FLEET_SIZE - 1)).is_null());
    let seconds = began.elapsed().as_secs_f64();
    while hub.waveguide("config status").code != 0 {
        assert!(began.elapsed() < Duration::from_secs(900), "the fleet did not take its prefixes");
        std::thread::sleep(Duration::from_secs(5));
    }
    println!(
        "prefixes: allocated after {seconds:.1} s, rolled out after {:.0} s. The hub's memory peaked at {:.0} MB",
        began.elapsed().as_secs_f64(),
        hub.process.peak_megabytes()
    );
    ExitCode::from(u8::from(
        writes > 0 || (renders, sent, all) != (1, 1, FLEET_SIZE) || milliseconds >= MOST_MILLISECONDS,
    ))
}
