//! The Kubernetes store, on a real API server.

use crate::harness::*;
use crate::{Results, fleet};

const SIZE: usize = 3500;

pub fn run(results: &mut Results) {
    assert!(has_kubernetes(), "this part needs etcd, kube-apiserver and kubectl on PATH");
    println!("{SIZE} clusters over TLS, on the Kubernetes store");
    let hub = Hub::start(Store::Kubernetes);
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), &format!("--clusters {SIZE}")));
    fleet::await_totals(&hub, "/available", SIZE);
    fleet::drift(&hub, &fleet::FIVE, SIZE);
    let steps = fleet::FIVE.map(|name| format!("{{policy: {name}}}")).join(", ");
    let document = own("Rollout", "r", &format!("selector: {{}}, steps: [{steps}], maxConcurrency: 500"));
    results.under("a Rollout of five policies", fleet::roll_out(&hub, "r", &document, SIZE, |_| {}), "s", 300.0);
    results.show("the hub's peak memory", hub.process.peak_megabytes(), "MB");
}
