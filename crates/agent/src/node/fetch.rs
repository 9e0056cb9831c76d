//! Brings an image onto the node: by BitTorrent if that is asked for and works, and else by HTTPS.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use waveguide_api::resources::{PrepareOrder, Transport};
use waveguide_image::download::{Answer, Download, blocking};
use waveguide_image::torrent::{Client, Limits, MAX_TORRENT_BYTES, Pieces, Share};
use waveguide_image::{Failure, Fault, Throttle, bytes, file_name, space};

use super::settings::Settings;
use super::slots::BackEnd;
use crate::link::NodeLink;

/// How long a swarm may send nothing before HTTPS takes over.
const STALL: Duration = Duration::from_secs(30);
/// A link that always breaks before a byte has come would otherwise hold up its rollout for ever.
const MAX_FUTILE_CONNECTIONS: u32 = 10;
const DEFAULT_PEERS: u32 = 8;
/// How long a node serves others after it last sent anything.
const IDLE_SEED: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Fetcher<'a> {
    pub folder: PathBuf,
    pub settings: &'a Settings,
    pub link: &'a NodeLink,
    pub is_connected: &'a AtomicBool,
    /// In words.
    pub progress: Arc<Mutex<String>>,
}

/// A node's part in a swarm. It ends when this is dropped.
pub struct Seed {
    client: Client,
    share: Share,
    sent: (u64, Instant),
}

impl Seed {
    pub fn is_idle(&mut self) -> bool {
        if self.share.uploaded() != self.sent.0 {
            self.sent = (self.share.uploaded(), Instant::now());
        }
        self.sent.1.elapsed() > IDLE_SEED
    }

    /// Closes the file too.
    pub async fn stop(self) {
        self.client.withdraw(&self.share).await;
    }
}

fn disk_use(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let inside = metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    metadata.blocks() * 512 + inside.map(|entry| disk_use(&entry.path())).sum::<u64>()
}

impl Fetcher<'_> {
    pub fn path(&self, order: &PrepareOrder) -> PathBuf {
        self.folder.join(file_name(&order.file.digest))
    }

    /// Removes every download but one.
    pub fn sweep(&self, but: Option<&Path>) {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| Some(&**path) != but).for_each(|path| _ = fs::remove_file(path));
    }

    fn check_space(&self, order: &PrepareOrder, spare: &str) -> Result<(), Failure> {
        let (size, reserve) = (order.file.size, self.settings.reserve);
        let to_come = size.saturating_sub(disk_use(&self.path(order)));
        space::check(&self.folder, to_come, reserve)?;
        if let BackEnd::Folders(slots) = &self.settings.slots.back_end {
            let beside = if slots.metadata()?.dev() == self.folder.metadata()?.dev() { to_come } else { 0 };
            space::check(slots, size.saturating_add(beside).saturating_sub(disk_use(&slots.join(spare))), reserve)?;
        }
        Ok(())
    }

    async fn open(&self, name: String, from: u64) -> Result<Answer, Failure> {
        let dialer = self.link.dialer.lock().clone().ok_or_else(|| Fault::Unreachable.because("there is no link"))?;
        dialer.fetch(&name, from).await.map_err(|error| Fault::Unreachable.because(format!("{error:#}")))
    }

    async fn until_connected(&self) {
        while !self.is_connected.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn tell(&self, order: &PrepareOrder, has: u64, transport: &str) {
        *self.progress.lock() = format!("{} of {} by {transport}", bytes(has), bytes(order.file.size));
    }

    /// On success the file is whole, and has the order's digest.
    pub async fn fetch(self, order: PrepareOrder, spare: String, pause: Duration) -> Result<Option<Seed>, Failure> {
        let (path, transfer) = (self.path(&order), &order.transfer);
        self.progress.lock().clear();
        tokio::time::sleep(pause).await;
        fs::create_dir_all(&self.folder)?;
        self.sweep(Some(&path));
        self.check_space(&order, &spare)?;
        let download = Download {
            path: &path,
            size: Some(order.file.size),
            digest: Some(&order.file.digest),
            most: order.file.size,
            reserve: self.settings.reserve,
            attempts: transfer.attempts,
            throttle: &Throttle::new(transfer.download_limit.map(u64::from)),
            progress: &|has, _| self.tell(&order, has, "HTTPS"),
        };
        self.until_connected().await;
        if transfer.transport == Transport::BitTorrent {
            match Box::pin(self.swarm(&order, &download)).await {
                Ok(seed) => return Ok(Some(seed)),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "BitTorrent gives way to HTTPS"),
            }
        }
        let mut futile = 0;
        loop {
            let had = disk_use(&path);
            match download.fetch(|from| self.open(file_name(&order.file.digest), from).boxed()).await {
                // Tries count only while the hub is there.
                Err(failure) if failure.fault.is_passing() && !self.is_connected.load(Ordering::Relaxed) => {
                    futile = if disk_use(&path) > had { 0 } else { futile + 1 };
                    if futile >= MAX_FUTILE_CONNECTIONS {
                        return Err(failure);
                    }
                    self.until_connected().await;
                }
                result => return result.map(|()| None),
            }
        }
    }

    async fn pieces(&self, order: &PrepareOrder) -> anyhow::Result<Pieces> {
        anyhow::ensure!(!order.transfer.tracker.is_empty(), "the hub runs no tracker");
        let hashes = self.open(format!("{}.pieces", order.file.digest), 0).await?.collect(MAX_TORRENT_BYTES).await?;
        Pieces::new(order.file.size, hashes)
            .ok_or_else(|| anyhow::anyhow!("the hub's piece hashes do not fit the image"))
    }

    async fn join(&self, order: &PrepareOrder, pieces: &Pieces) -> anyhow::Result<Seed> {
        let (transfer, port) = (&order.transfer, self.settings.torrent_port);
        let peers = Some(transfer.max_connections.unwrap_or(DEFAULT_PEERS) as usize);
        let limits = Limits { download: transfer.download_limit, upload: transfer.upload_limit, peers };
        let client = match Client::start(&self.folder, (Ipv6Addr::UNSPECIFIED, port).into(), limits).await {
            Ok(client) => client,
            Err(_) => Client::start(&self.folder, (Ipv4Addr::UNSPECIFIED, port).into(), limits).await?,
        };
        let share = client.share(&order.file.digest, pieces, true, Some(&transfer.tracker)).await?;
        Ok(Seed { client, share, sent: (0, Instant::now()) })
    }

    /// Serves a file that is whole.
    pub async fn serve(self, order: PrepareOrder) -> Option<Seed> {
        self.join(&order, &self.pieces(&order).await.ok()?).await.ok()
    }

    /// On failure the file is cut back to its sound beginning, for HTTPS to go on from.
    async fn swarm(&self, order: &PrepareOrder, download: &Download<'_>) -> anyhow::Result<Seed> {
        let pieces = self.pieces(order).await?;
        let seed = self.join(order, &pieces).await?;
        let limit = order.transfer.torrent_seconds.map_or(Duration::MAX, |it| Duration::from_secs(it.unsigned_abs()));
        let whole = async {
            let complete = seed.share.complete(STALL, |has| self.tell(order, has, "BitTorrent"));
            tokio::time::timeout(limit, complete).await.map_err(|_| anyhow::anyhow!("its time is up"))??;
            anyhow::Ok(download.check().await?)
        };
        let Err(error) = whole.await else { return Ok(seed) };
        seed.stop().await;
        let path = download.path.to_owned();
        blocking(move || Ok(fs::File::options().write(true).open(&path)?.set_len(pieces.sound_prefix(&path)?)?))
            .await?;
        Err(error)
    }
}
