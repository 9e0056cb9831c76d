//! Carries out what the record's status calls for: a download, then a flash.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use waveguide_api::resources::UpgradeStatus::{
    CommitFailed, DownloadFailed, DownloadingImage, FlashFailed, Flashed, FlashingImage,
};
use waveguide_api::resources::{PrepareOrder, Transport};
use waveguide_image::{Failure, Fault, crash};

use super::fetch::Seed;
use super::flash::{self, Progress};
use super::runtime::Runtime;
use super::trial::Trial;

/// A flash that takes the node down with it must not do so for ever.
const MAX_FLASHES: u32 = 3;

pub type Fetched = Result<Option<Seed>, Failure>;

/// The work on one request, as far as it lives in this process.
#[derive(Default)]
pub struct Job<'a> {
    request: String,
    pub transfer: Option<LocalBoxFuture<'a, Fetched>>,
    is_fetched: bool,
    seed: Option<Seed>,
    flashing_since: Option<Instant>,
}

impl Runtime<'_> {
    pub(super) fn fetched(&mut self, result: Fetched) {
        self.job.transfer = None;
        match result {
            Ok(seed) => (self.job.seed, self.job.is_fetched) = (seed, true),
            Err(failure) => {
                tracing::warn!(fault = %failure.fault, error = %failure, "a download failed");
                self.record.fail_or_repeat(DownloadFailed, failure);
            }
        }
    }

    pub(super) async fn prepare(&mut self, is_wanted: bool) {
        let order = self.record.request.clone().unwrap_or_default();
        let is_seeding =
            self.record.status == Flashed && is_wanted && !self.job.seed.as_mut().is_some_and(Seed::is_idle);
        if self.job.request != order.id
            || !(is_seeding || matches!(self.record.status, DownloadingImage | FlashingImage))
        {
            self.job = Job { request: order.id.clone(), ..Job::default() };
        }
        match self.record.status {
            DownloadingImage if self.record.is_changing() => {}
            DownloadingImage if self.job.is_fetched => self.start_flash(&order).await,
            DownloadingImage if self.job.transfer.is_none() => {
                self.job.seed = None;
                tracing::info!(image = order.image, rollout = order.rollout, "downloading an image");
                let pause = Duration::from_secs(self.record.repeats.into());
                self.job.transfer =
                    Some(self.fetcher.clone().fetch(order, self.booted.spare.clone(), pause).boxed_local());
            }
            FlashingImage => self.follow_flash(order).await,
            // The beginning of a download stays, for a retry to go on from.
            Flashed | FlashFailed | CommitFailed if self.job.seed.is_none() && self.job.transfer.is_none() => {
                self.fetcher.sweep(None);
            }
            _ => {}
        }
    }

    async fn start_flash(&mut self, order: &PrepareOrder) {
        crash::point("downloaded");
        // RAUC refuses a bundle that is open for writing.
        if let Some(seed) = self.job.seed.take_if(|_| self.settings.slots.is_rauc()) {
            seed.stop().await;
        }
        let lock = match flash::lock(self.state_dir) {
            // Under the lock, no person can begin to boot the spare slot.
            Ok(Some(lock)) if matches!(Trial::find(self.state_dir), Ok(None)) => lock,
            Ok(_) => return,
            Err(error) => return self.record.fail(FlashFailed, error.into()),
        };
        match self.secure_running_slot().await {
            Err(error) => return self.record.fail(FlashFailed, Fault::CommandFailed.because(format!("{error:#}"))),
            Ok(()) if self.record.status != DownloadingImage => return,
            Ok(()) => {}
        }
        let before = self.record.clone();
        flash::clear(self.state_dir);
        self.record.begin_flash();
        (self.job.is_fetched, self.job.flashing_since) = (false, None);
        if let Err(failure) = self.save().await {
            self.record = before;
            return self.record.fail(FlashFailed, failure);
        }
        crash::point("flash-recorded");
        tracing::info!(image = order.image, slot = self.booted.spare, "flashing the spare slot");
        let path = self.fetcher.path(order);
        if let Err(failure) = flash::start(self.state_dir, self.settings, lock, &path, &order.file, &self.booted.spare)
        {
            self.record.fail(FlashFailed, failure);
        }
        crash::point("flashing");
    }

    /// Makes sure that the slot to be written neither runs nor is the next to boot.
    async fn secure_running_slot(&mut self) -> anyhow::Result<()> {
        self.boot.clear();
        self.note_boot().await?;
        if self.record.is_unsure {
            self.settings.slots.keep(&self.booted.slot).await?;
            self.record.is_unsure = false;
        }
        Ok(())
    }

    async fn follow_flash(&mut self, order: PrepareOrder) {
        let elapsed = self.job.flashing_since.get_or_insert_with(Instant::now).elapsed();
        match flash::progress(self.state_dir, elapsed, self.settings.flash_timeout) {
            Progress::Running => {}
            // The download is checked again first.
            Progress::Lost if self.record.flashes < MAX_FLASHES => self.record.status = DownloadingImage,
            Progress::Lost => {
                let message = format!("the flash was cut off {MAX_FLASHES} times");
                self.record.fail(FlashFailed, Fault::Interrupted.because(message));
            }
            Progress::Ended(Err(failure)) => {
                tracing::warn!(error = %failure, "a flash failed");
                self.record.fail_or_repeat(FlashFailed, failure);
            }
            Progress::Ended(Ok(())) => {
                crash::point("flash-ended");
                tracing::info!(image = order.image, "the spare slot is flashed");
                self.record.end_flash(&self.booted.spare);
                _ = self.save().await;
                crash::point("flashed");
                if self.settings.slots.is_rauc() && order.transfer.transport == Transport::BitTorrent {
                    self.job.transfer = Some(self.fetcher.clone().serve(order).map(Ok).boxed_local());
                }
            }
        }
    }
}
