//! The loop that keeps a node's slots. It stores what it is about to do before it does it, and needs no hub to run.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use tokio::sync::watch;
use waveguide_api::resources::*;
use waveguide_image::{Failure, Fault, crash};

use super::commit::show_trial;
use super::fetch::Fetcher;
use super::health::Health;
use super::live::{Live, Notice};
use super::prepare::Job;
use super::record::Record;
use super::settings::{Settings, boot_id};
use super::slots::Booted;
use super::trial::{self, Trial, Verdict};
use crate::clock::HubClock;
use crate::grant::Inbox;
use crate::local::{self, Local};
use crate::runtime::FIRST_WORD;
use crate::state::{Folder, Progress};
use crate::trim;

const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Between reports of a download's progress, each of which the hub stores.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Runtime<'a> {
    pub folder: &'a Folder,
    pub state_dir: &'a Path,
    pub settings: &'a Settings,
    pub clock: &'a HubClock,
    pub fetcher: Fetcher<'a>,
    pub health: watch::Receiver<Option<Health>>,
    pub network: &'a super::network::Wire,
    pub progress: Progress,
    pub record: Record,
    /// As it is on the disk.
    pub stored: Record,
    /// The boot that `booted` describes. Empty while that has to be looked up.
    pub boot: String,
    pub booted: Booted,
    pub job: Job<'a>,
    /// Present if its settings name a config file.
    pub config: Option<super::configured::Configured<'a>>,
    /// During a trial, the verdict that is due if time runs out.
    pub awaited: Option<Verdict>,
    /// When the latest turn began.
    pub changed_at: Instant,
    /// If the old image has not reached the hub by then, the new one was not to blame.
    pub outage_at: Instant,
}

/// What the link and the site say, and where reports go.
pub struct Wires<'a> {
    pub received: watch::Receiver<Inbox>,
    pub local: watch::Receiver<Local>,
    pub observed: watch::Sender<Option<Arc<[u8]>>>,
    pub notice: &'a Notice,
}

impl Runtime<'_> {
    /// A full disk ends nothing here: the agent must live to report it.
    pub async fn run(mut self, mut wires: Wires<'_>) -> Result<()> {
        let (started, mut has_heard, mut shown) = (Instant::now(), false, (String::new(), Instant::now()));
        if self.record.token_id != self.progress.token_id {
            (self.record.token_id, self.record.change) = (self.progress.token_id.clone(), Default::default());
        }
        self.open_config()?;
        let mut network = self.network.news();
        loop {
            has_heard |= wires.received.has_changed().unwrap_or(false);
            let inbox = wires.received.borrow_and_update().clone();
            if inbox != self.progress.inbox {
                (self.progress.inbox, self.progress.clock) = (inbox, self.clock.reading());
                _ = self.folder.save(&self.progress).await;
                crash::point("ordered");
            }
            let hold = local::hold(Some(self.state_dir));
            let trusts_orders = has_heard || started.elapsed() > FIRST_WORD;
            let trouble = Box::pin(self.step(trusts_orders, !hold.is_empty())).await.err();
            let trouble = trouble.or(self.save().await.context("its state cannot be stored").err());

            let trial = Trial::find(self.state_dir)?.filter(|it| it.terms.id != self.record.concluded);
            if let Some(config) = &mut self.config {
                let may_begin = trusts_orders && trial.is_none() && !self.record.is_changing();
                Box::pin(config.keeper.step(&self.progress.inbox, may_begin, !hold.is_empty())).await;
            }
            let is_downloading = self.record.status == UpgradeStatus::DownloadingImage;
            if shown.1.elapsed() >= PROGRESS_INTERVAL || shown.0.is_empty() || !is_downloading {
                shown =
                    (if is_downloading { self.fetcher.progress.lock().clone() } else { String::new() }, Instant::now());
            }
            let mut observed = Observed {
                hold: hold.clone(),
                neighbours: wires.local.borrow_and_update().neighbours.clone(),
                ..self.observe(trial.as_ref(), !hold.is_empty())
            };
            self.observe_config(&mut observed);
            let node = observed.node.get_or_insert_default();
            self.observe_network(node, trial.is_some()).await;
            node.reason += &shown.0;
            node.fault = trouble.map_or(std::mem::take(&mut node.fault), |error| format!("{error:#}"));
            let is_connected = self.fetcher.is_connected.load(Ordering::Relaxed);
            let error = if is_connected { String::new() } else { self.fetcher.link.error.lock().clone() };
            wires.notice.post(Live { is_connected, error, node: (**node).clone() });
            let message = Arc::from(trim::message(observed));
            // The first report waits a little for the health command, or a restart would read as a lapse.
            // Likewise for the network, or it would read as a PoP that is none any more.
            if self.health.borrow().is_some() && self.network.is_known() || started.elapsed() > FIRST_WORD {
                wires.observed.send_if_modified(|last| last.replace(Arc::clone(&message)) != Some(message));
            }

            let is_busy = trial.is_some()
                || self.record.is_changing()
                || self.is_configuring()
                || is_downloading
                || self.record.status == UpgradeStatus::FlashingImage;
            self.fetcher
                .link
                .is_urgent
                .store(is_busy || self.record.is_unheard && Instant::now() < self.outage_at, Ordering::Relaxed);
            tokio::select! {
                Ok(()) = wires.received.changed() => has_heard = true,
                Ok(()) = wires.local.changed() => {}
                Ok(()) = self.health.changed() => {}
                Ok(()) = network.changed() => {}
                Some(result) = OptionFuture::from(self.job.transfer.as_mut()) => self.fetched(result),
                () = tokio::time::sleep(if is_busy { BUSY_TICK } else { IDLE_TICK }) => {}
            }
        }
    }

    /// Fails while it is not known which slot runs.
    async fn step(&mut self, trusts_orders: bool, is_held: bool) -> Result<()> {
        if let Some(trial) = Trial::find(self.state_dir)? {
            self.job = Job::default();
            if self.follow_trial(&trial).await {
                return Ok(());
            }
        }
        if self.fetcher.is_connected.load(Ordering::Relaxed) {
            self.record.is_unheard = false;
        } else if self.record.is_unheard && Instant::now() >= self.outage_at {
            self.record.revert.iter_mut().for_each(|revert| revert.is_outage = true);
        }
        self.note_boot().await?;
        let orders = self.progress.inbox.orders.node.clone().unwrap_or_default();
        if trusts_orders && self.record.status != UpgradeStatus::FlashingImage {
            if self.record.is_reset_by(&orders) && self.record.is_changing() {
                self.record.change.outcome = Some(CommitState::Failed);
            }
            if !self.record.is_changing() && self.record.take(&orders, &self.trust()) {
                self.fetcher.sweep(None);
            }
            self.commit(is_held).await;
        }
        self.prepare(orders.prepare.is_some()).await;
        Ok(())
    }

    fn trust(&self) -> super::settings::Trust {
        let mut trust = self.settings.trust.clone();
        trust.board = self.settings.board(&self.booted).into();
        trust
    }

    /// Outside a trial: once in each boot, and whenever someone moves the link between two folders.
    pub(super) async fn note_boot(&mut self) -> Result<()> {
        let boot = format!("{} {:?}", boot_id(&self.settings.boot_id_file), self.settings.slots.link());
        if boot != self.boot {
            self.booted = settle(self.settings, self.state_dir).await?;
            self.record.note_boot(&self.booted, &self.settings.stated_version(&self.booted), self.clock.now());
            self.record.settings.clone_from(&self.settings.path);
            self.boot = boot;
        }
        Ok(())
    }

    pub(super) async fn save(&mut self) -> Result<(), Failure> {
        if self.record != self.stored {
            self.folder.save(&self.record).await.map_err(|error| match error.downcast::<std::io::Error>() {
                Ok(error) => Failure::from(error),
                Err(error) => Fault::DiskError.because(format!("{error:#}")),
            })?;
            self.stored.clone_from(&self.record);
        }
        Ok(())
    }

    fn observe(&self, trial: Option<&Trial>, is_held: bool) -> Observed {
        let (mut node, change) = (self.record.report(self.settings.board(&self.booted)), &self.record.change);
        // An agent may run on through the reboot, and the hub must not acknowledge the old image's health.
        let is_fresh = |health: &&Health| trial.is_none_or(|trial| health.boot == trial.boot());
        (node.fault, node.last_lapse) = match self.health.borrow().as_ref().filter(is_fresh) {
            Some(health) => (health.fault.clone(), health.last_lapse),
            None => ("it has not answered yet".into(), None),
        };
        if let Some(trial) = trial {
            show_trial(&mut node, trial, self.awaited.as_ref());
        } else if self.record.is_changing() {
            let reason = if is_held { "a hold on the node keeps back its reboot" } else { "it is about to reboot" };
            (node.trial, node.reason) = (Some(CommitState::Rebooting), reason.into());
        }
        let mut grant = self.progress.inbox.report(&change.turn, self.clock.now());
        if let Some(grant) = grant.as_mut().filter(|grant| !grant.unbegun) {
            grant.commit = node.trial.or(change.outcome);
            grant.left = (grant.commit == Some(CommitState::Confirmed)).then(|| change.left.clone());
            // Its route must stay held while it may yet reboot.
            grant.phase = node.trial.map(|_| GrantPhase::Running).or(grant.phase);
        }
        let agent_version = env!("CARGO_PKG_VERSION").into();
        Observed { agent_version, grant, undoes: true, node: Some(Box::new(node)), ..Observed::default() }
    }
}

/// What every boot outside a trial needs.
pub async fn settle(settings: &Settings, state_dir: &Path) -> Result<Booted> {
    let booted = settings.slots.booted().await?;
    settings.slots.bless().await?;
    settings.slots.check_state_dir(state_dir, &booted)?;
    _ = trial::install_watchdog(state_dir);
    Ok(booted)
}
