//! Runs the node's own health command.

use std::path::Path;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use waveguide_api::Time;
use waveguide_api::resources::NETWORK_FAULT;

use super::network;
use super::settings::{Settings, boot_id};
use super::shell::{self, Ran};
use super::trial::Trial;
use crate::clock::HubClock;

pub const PATIENCE: Duration = Duration::from_secs(30);
/// Between runs during a trial.
const EAGER: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
pub struct Health {
    /// The boot in which it ran.
    pub boot: String,
    pub ran: Ran,
    /// The first of the current run of failures, so that a changing output does not make report after report.
    pub fault: String,
    pub last_lapse: Option<Time>,
}

/// Never ends. Without a command the node counts as healthy. An image on trial answers for the network too.
pub async fn follow(
    settings: &Settings,
    state_dir: &Path,
    clock: &HubClock,
    network: &network::Wire,
    health: watch::Sender<Option<Health>>,
) {
    let mut last = Health::default();
    loop {
        // The image on trial may name another file than the one by which its trial goes.
        let trial = Trial::find(state_dir).ok().flatten();
        let boot = trial.as_ref().map_or_else(|| boot_id(&settings.boot_id_file), Trial::boot);
        let mut ran =
            if settings.health.is_empty() { Ran::default() } else { shell::run(&settings.health, "", PATIENCE).await };
        if ran.fault.is_empty() && trial.is_some_and(|it| it.terms.first_boot != boot) {
            ran.fault = network.doubt().unwrap_or_default();
        }
        if ran.fault.starts_with(NETWORK_FAULT) && !last.fault.is_empty() {
            last.fault.clone_from(&ran.fault);
        } else if ran.fault.is_empty() != last.fault.is_empty() {
            tracing::info!(fault = ran.fault, "the health command's verdict changed");
            last.last_lapse = ran.fault.is_empty().then(|| clock.now()).or(last.last_lapse);
            last.fault.clone_from(&ran.fault);
        }
        (last.boot, last.ran) = (boot, ran);
        health.send_replace(Some(last.clone()));
        let ended = Instant::now();
        loop {
            tokio::time::sleep(EAGER).await;
            if ended.elapsed() >= settings.health_interval || matches!(Trial::find(state_dir), Ok(Some(_))) {
                break;
            }
        }
    }
}
