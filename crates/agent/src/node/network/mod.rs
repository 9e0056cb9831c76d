//! Keeps a node's network as its config file says: a PoP's uplink and BGP, and CPE interfaces.
//!
//! It needs no hub, not even to have joined one. BIRD and radvd outlive the agent, and so does all that it has put into
//! the kernel. The mesh's own protocol carries the routes; nodes only tell their PoPs which of those are customers'.

mod announce;
pub(super) mod bird;
mod claims;
mod drain;
mod guard;
mod inspect;
mod intent;
mod keeper;
mod kernel;
mod radvd;
pub(super) mod relay;
mod report;
mod settings;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use waveguide_api::resources::{NETWORK_FAULT, NetworkOrders, NetworkReport};
use waveguide_nodeconfig::network::Reading;

pub use drain::around_reboot;
pub use inspect::inspect;
pub use relay::{Holding, holdings};
pub use settings::Settings;

use crate::state::Folder;

/// What the keeper of the network last found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// The config file that it goes by.
    pub text: Option<String>,
    pub report: NetworkReport,
}

/// What it shares with the rest of the agent.
#[derive(Default)]
pub struct Wire {
    is_on: bool,
    /// `None` until its first pass.
    status: watch::Sender<Option<Status>>,
    orders: watch::Sender<NetworkOrders>,
    baseline: Mutex<guard::Baseline>,
    /// It is known that no image and no config is on trial.
    is_calm: AtomicBool,
    bell: Notify,
}

impl Wire {
    pub fn new(is_on: bool, folder: &Folder) -> Self {
        Self { is_on, baseline: Mutex::new(folder.load().unwrap_or_default()), ..Self::default() }
    }

    pub fn news(&self) -> watch::Receiver<Option<Status>> {
        self.status.subscribe()
    }

    pub fn is_known(&self) -> bool {
        !self.is_on || self.status.borrow().is_some()
    }

    /// `None` if the settings do not turn it on.
    pub fn report(&self) -> Option<NetworkReport> {
        self.is_on.then(|| self.status.borrow().as_ref().map(|it| it.report.clone()).unwrap_or_default())
    }

    pub fn take_orders(&self, orders: Option<NetworkOrders>) {
        self.orders.send_if_modified(|old| std::mem::replace(old, orders.unwrap_or_default()) != *old);
    }

    /// The network outside any trial is what the next one is held to.
    pub async fn note_calm(&self, is_calm: bool, folder: &Folder) {
        if self.is_calm.swap(is_calm, Ordering::Relaxed) != is_calm {
            self.bell.notify_one();
        }
        if is_calm && self.is_known() && self.baseline.lock().note(self.report().as_ref(), Instant::now()) {
            let baseline = self.baseline.lock().clone();
            _ = folder.save(&baseline).await;
        }
    }

    /// Why a trial cannot be confirmed yet.
    pub fn doubt(&self) -> Option<String> {
        match self.is_known() {
            true => self.baseline.lock().doubt(self.report().as_ref()),
            false => Some(format!("{NETWORK_FAULT}is not set up yet")),
        }
    }

    /// Waits until the network is as this config says. Fails with what the config has made worse.
    pub async fn apply(&self, text: Option<&str>, patience: Duration) -> Result<(), String> {
        self.bell.notify_one();
        let mut status = self.status.subscribe();
        let applied = status.wait_for(|it| it.as_ref().is_some_and(|it| it.text.as_deref() == text));
        let Ok(Ok(status)) = tokio::time::timeout(patience, applied).await else {
            return Err(format!("{NETWORK_FAULT}was not set up within {patience:?}"));
        };
        let fault = status.as_ref().and_then(|it| self.baseline.lock().new_fault(&it.report));
        fault.map_or(Ok(()), Err)
    }
}

pub fn read(text: &str) -> Result<Reading, String> {
    super::config::parse(text).map(|config| Reading::of(&config))
}

/// The hubs' addresses in a config file.
pub fn hubs_in(file: &Path) -> Vec<String> {
    let text = super::config::read_file(file).ok().flatten();
    text.and_then(|text| read(&text).ok()).map(|it| it.network.hubs).unwrap_or_default()
}

/// Never ends.
pub async fn keep(node: &super::settings::Settings, folder: &Folder, state_dir: &Path, mac: Option<&str>, wire: &Wire) {
    if let Some((own, config)) = node.network.as_ref().zip(node.config.as_ref()) {
        let site = keeper::Site { node, own, file: &config.file, folder, state_dir, mac };
        Box::pin(keeper::run(site, wire)).await;
    }
    std::future::pending().await
}
