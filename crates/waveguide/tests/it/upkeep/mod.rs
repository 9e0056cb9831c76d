//! Backups, upgrades, the move to Kubernetes, and a new CA.

mod backups;
mod ca;
mod canaries;
mod moving;

use crate::harness::*;

/// A `hub` command on the hub's own data folder.
fn upkeep(hub: &Hub, words: &str) -> Ran {
    run(waveguide(&format!("hub {words} --data-dir data")).current_dir(hub.file("")), "")
}
