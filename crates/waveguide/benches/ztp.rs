//! Times the first contact of a simulated fleet with the RAN reference, and counts what one site's edit costs.
//! `docs/benchmark.md` has the method.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use harness::*;
use serde_json::json;

const FLEET_SIZE: usize = 3500;
const MOST_SECONDS: f64 = 60.0;
const MOST_MEGABYTES: f64 = 500.0;

fn site(name: &str) -> String {
    let labels = json!({"common": "true", "du-profile": "latest", "group-du-sno": "", "group-du-sno-zone": "zone-1", "hardware-type": "hw-type-platform-1"});
    let spec = json!({"clusterName": name, "extraLabels": {"ManagedCluster": labels}, "nodes": [{"hostName": name}]});
    let metadata = json!({"name": name, "namespace": name});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "siteconfig.open-cluster-management.io/v1alpha1", "kind": "ClusterInstance", "metadata": metadata, "spec": spec})
    )
}

fn simulated(name: &str) -> String {
    let claims = json!([{"name": "id.openshift.io", "value": format!("id-{name}")}, {"name": "version.openshift.io", "value": "4.22.1"}]);
    let (version, status) = ("cluster.open-cluster-management.io/v1", json!({"clusterClaims": claims}));
    format!(
        "---\n{}\n",
        json!({"apiVersion": version, "kind": "ManagedCluster", "metadata": {"name": name}, "status": status})
    )
}

fn main() -> ExitCode {
    let size = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(FLEET_SIZE);
    let names = Vec::from_iter((1..=size).map(|number| format!("site-{number}")));
    let Some(repository) = reference(&names, "off") else { return ExitCode::FAILURE };
    repository.write("sites/all.yaml", &String::from_iter(names.iter().map(|name| site(name))));
    repository.push();
    let (hub, began) = (Hub::start(Store::Embedded), Instant::now());
    hub.apply(&(repository.source("policies", "path: policies") + &repository.source("sites", "path: sites")));
    hub.waveguide("sync").ok();
    hub.shows(FLEET, "/status/clusters", size);
    println!("{size} sites were synced and registered in {:.1} s", began.elapsed().as_secs_f64());

    std::fs::write(hub.file("fleet.yaml"), String::from_iter(names.iter().map(|name| simulated(name)))).unwrap();
    std::fs::write(hub.file("node.json"), json!(tuned_node()).to_string()).unwrap();
    let (token, began) = (hub.token("--ztp"), Instant::now());
    let fleet = Process::start(&mut hub.sim_command(&token, "-f fleet.yaml --objects node.json"));
    while hub.get(&format!("{CLUSTERS}?labelSelector=!ztp-done&limit=1"))["items"] != json!([]) {
        assert!(began.elapsed() < Duration::from_secs(600), "{}", hub.waveguide("status").out);
        std::thread::sleep(Duration::from_millis(250));
    }
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), [&hub.process, &fleet].map(Process::cpu_seconds));
    until("every first contact is complete", || hub.metric(r#"rollouts{phase="Complete"}"#) == size);
    hub.shows(FLEET, "/status/compliance/compliant", size);
    let last = hub.get(&format!("{FIRST_CONTACTS}/site-{size}"));
    assert_eq!(last["spec"]["managedPolicies"], json!(SINGLE_NODE));

    let counts = || ["template_renders_total", "content_deliveries_total"].map(|name| hub.metric(name));
    let before = counts();
    repository.edit(SITE_VALUES, "site-7-sriov-network-vlan-1: '106'", "site-7-sriov-network-vlan-1: '4000'");
    repository.push();
    hub.waveguide("sync policies").ok();
    hub.shows(FLEET, "/status/compliance/nonCompliant", 1);
    let [renders, deliveries] = [0, 1].map(|at| counts()[at] - before[at]);

    let megabytes = hub.process.peak_megabytes();
    println!("all were ztp-done {seconds:.1} s after the simulator started (target: {MOST_SECONDS} s)");
    println!("by then the hub had used {:.0} s of CPU, and the simulator {:.0} s", cpu[0], cpu[1]);
    println!("the hub's memory peaked at {megabytes:.0} MB (target: {MOST_MEGABYTES} MB)");
    println!("one site's new value took {renders} renderings and {deliveries} deliveries (target: 1 each)");
    ExitCode::from(u8::from(seconds > MOST_SECONDS || megabytes >= MOST_MEGABYTES || [renders, deliveries] != [1, 1]))
}
