//! The time and size of each of the console's pages, with 10,000 targets in a rollout. `docs/benchmark.md` has the
//! method.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use harness::*;
use serde_json::json;

const FLEET_SIZE: usize = 10_000;
const POLICY_NAMES: [&str; 5] = ["p1", "p2", "p3", "p4", "p5"];
const ROUNDS: usize = 20;
const MOST_MILLISECONDS: f64 = 200.0;
const MOST_KILOBYTES: f64 = 500.0;

/// A tree with ten gateways, in 8 regions of 1,250 targets and 1,000 sites of 10.
fn declare(hub: &Hub, api_version: &str, kind: &str) {
    let target = |it: usize| {
        let labels = json!({"region": format!("r{}", (it - 1) / 1250), "site": format!("s{}", (it - 1) / 10)});
        let metadata = json!({"name": format!("sim-{it}"), "labels": labels});
        format!("---\n{}\n", json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
    };
    let parent =
        |it: usize| if it % 1250 == 1 { it.div_ceil(1250) } else { (it - 1) / 1250 * 1250 + (it - 1) % 1250 / 6 + 1 };
    let links = String::from_iter((2..=FLEET_SIZE).map(|it| format!("sim-{}:sim-{it} ", parent(it).min(it - 1))));
    let gateways = Vec::from_iter((1..=10).map(|it| format!("sim-{it}"))).join(", ");
    hub.apply(&(String::from_iter((1..=FLEET_SIZE).map(target)) + &topology(&gateways, &links)));
    hub.apply(&own("DisruptionBudget", "site", "per: site, maxUnavailable: 2"));
    hub.apply(&own("DisruptionBudget", "region", "per: region, maxUnavailable: 10%"));
}

fn patiently(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_secs(2));
    }
}

/// Prints a row, and says whether every answer met both targets, the first one too.
fn measure(visitor: &Visitor, path: &str) -> bool {
    let (mut times, mut largest, began, mut filled) = (Vec::new(), 0, Instant::now(), None);
    while times.len() < ROUNDS || filled.is_none() {
        let (asked, answer) = (Instant::now(), visitor.get(path));
        times.push(asked.elapsed().as_secs_f64() * 1000.0);
        // Each page has one, hidden, for when the console is lost.
        let errors = answer.body.matches("notice bad").count();
        assert!(answer.code == 200 && errors == 1, "{path}: {answer:?}");
        largest = largest.max(answer.body.len());
        filled = filled.or((!answer.body.contains("id=\"working\"")).then(|| (times.len(), began.elapsed())));
        std::thread::sleep(Duration::from_millis(100));
    }
    times.sort_by(f64::total_cmp);
    let (median, slowest, kilobytes) = (times[times.len() / 2], times[times.len() - 1], largest as f64 / 1000.0);
    let later = filled.filter(|it| it.0 > 1).map(|it| format!("  filled in after {:.1} s", it.1.as_secs_f64()));
    println!("{path:48} {median:6.1} {slowest:7.1} {kilobytes:6.0}{}", later.unwrap_or_default());
    slowest < MOST_MILLISECONDS && kilobytes < MOST_KILOBYTES
}

/// Gives how many missed a target. The rollout must still move at the end.
fn measure_all(hub: &Hub, console: &Console, visitor: &Visitor, rollout: &str, paths: &[&str]) -> usize {
    let done = || hub.get(&format!("{ROLLOUTS}/{rollout}"))["status"]["counts"]["done"].as_u64().unwrap_or(0);
    patiently("the rollout moves", || done() > 0);
    println!("{:48} median slowest     KB", "milliseconds");
    let (before, missed) = (done(), paths.iter().filter(|path| !measure(visitor, path)).count());
    let (after, megabytes) = (done(), console.process.peak_megabytes());
    assert!(before < after && after < FLEET_SIZE as u64, "the rollout went from {before} to {after}");
    println!("meanwhile {} targets were done; the console's memory peaked at {megabytes:.0} MB\n", after - before);
    missed
}

fn clusters() -> usize {
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    declare(&hub, "cluster.open-cluster-management.io/v1", "ManagedCluster");
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), &format!("--clusters {FLEET_SIZE} --delay 2s")));
    repository.write(
        "policies.yaml",
        &POLICY_NAMES.map(|name| setting(name, "wanted").replace("name: all", &format!("name: {name}"))).concat(),
    );
    repository.push();
    hub.apply(&repository.source("fleet", ""));
    let is_judged =
        |name: &&str| hub.get(&format!("{POLICIES}/{name}"))["status"]["counts"]["nonCompliant"] == FLEET_SIZE;
    patiently("every cluster has judged", || POLICY_NAMES.iter().all(is_judged));
    hub.apply(&rollout("r", "p1", "maxConcurrency: 100"));
    let console = Console::private(&hub);
    let visitor = console.enter();
    let plan = visitor.post(
        "/rollouts/new",
        "/rollouts/new",
        &[("name", "next"), ("step1", "policy:p2"), ("maxConcurrency", "100")],
    );
    println!("{FLEET_SIZE} clusters");
    let paths = [
        plan.header("location"),
        "/",
        "/?q=sim-9&labels=region!%3Dr1&sort=-compliance&page=9",
        "/targets/sim-9999",
        "/topology",
        "/topology?labels=region%3Dr0&select=sim-20",
        "/rollouts",
        "/rollouts/rollout/default/r",
        "/rollouts/new",
        "/policies",
        "/policies/default/p1",
        "/sources",
        "/audit",
        "/audit?q=nothing-has-this",
    ];
    measure_all(&hub, &console, &visitor, "r", &paths)
}

fn nodes() -> usize {
    let hub = Hub::start(Store::Embedded);
    add_bases(&hub);
    declare(&hub, "waveguide.dev/v1alpha1", "ManagedNode");
    hub.apply(&String::from_iter((1..=FLEET_SIZE).map(node_layer)));
    hub.waveguide("config set --network sysParams.managedConfig=true").ok();
    hub.release("2", "");
    let flags = format!("--nodes {FLEET_SIZE} {TERRAGRAPH_NODES} --delay 1s");
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), &flags));
    patiently("every node is in step", || {
        hub.metric("agents_connected") == FLEET_SIZE && hub.waveguide("config status").code == 0
    });
    hub.waveguide("config set --network radioParamsBase.fwParams.txPower=20").ok();
    let console = Console::private(&hub);
    let visitor = console.enter();
    let prepare = visitor.post("/upgrade", "/upgrade/requests", &[("all", "on"), ("action", "prepare")]);
    visitor.post("/config?add=1", "/config/save", &[("key", "radioParamsBase.fwParams.mcs"), ("value", "9")]);
    println!("{FLEET_SIZE} nodes");
    let paths = [
        "/config/review",
        "/",
        "/targets/sim-9999",
        "/rollouts/rollout/default/config-1",
        "/upgrade?sort=status",
        "/upgrade/images",
        prepare.header("location"),
        "/upgrade/abort",
        "/config",
        "/config/node?node=sim-9999",
    ];
    measure_all(&hub, &console, &visitor, "config-1", &paths)
}

fn main() -> ExitCode {
    let missed = clusters() + nodes();
    println!("{missed} pages missed a target of {MOST_MILLISECONDS} ms and {MOST_KILOBYTES} KB");
    ExitCode::from(u8::from(missed > 0))
}
