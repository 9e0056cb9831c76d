//! Images and nodes, with real agents.

mod crashes;
mod enrolment;
mod faults;
mod library;
mod mesh;
mod rauc;
mod rollouts;
mod runbook;
mod trials;

use serde_json::Value;

pub const VETH: &str = "ip link add one type veth peer name other";

/// Checks what a rollout's status says of one target.
#[track_caller]
fn says(status: &Value, target: &str, state: &str, text: &str) {
    let member = &status["targets"][target];
    assert!(member["state"] == state && member["message"].as_str().unwrap().contains(text), "{target}: {status:#}");
}
