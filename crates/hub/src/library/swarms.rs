//! The hub as tracker and first seed. Neither port opens before there is an image, and an image is seeded only once a
//! peer asks for it, as that reads the whole file.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::extract::{ConnectInfo, RawQuery, State};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::resources::{Image, ImageFile};
use waveguide_image::torrent::{Client, InfoHash, Limits, Pieces, Share};

use super::Shelf;
use super::roster::{Advice, Roster};
use crate::Shared;

const RESTART: Duration = Duration::from_secs(60);

struct Swarm {
    digest: String,
    pieces: Pieces,
    is_private: bool,
    roster: Mutex<Roster>,
    share: OnceCell<Share>,
    /// The bytes sent that the metric has.
    counted: AtomicU64,
}

struct Tracker {
    url: String,
    shelf: Shelf,
    seed: Client,
    /// Where peers reach the seed.
    addresses: Vec<SocketAddr>,
    swarms: Mutex<HashMap<InfoHash, Arc<Swarm>>>,
}

pub struct Swarms {
    shared: Arc<Shared>,
    running: Option<(Arc<Tracker>, AbortOnDropHandle<std::io::Result<()>>)>,
    failed_at: Option<Instant>,
    /// By digest.
    magnets: HashMap<String, String>,
}

impl Swarms {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, running: None, failed_at: None, magnets: HashMap::new() }
    }

    /// Gives the tracker's URL and the image's magnet link.
    pub async fn offer(&mut self, shelf: &Shelf, file: &ImageFile) -> Option<(String, String)> {
        let ports = self.shared.library.options.torrent_ports?;
        if self.running.is_none() && self.failed_at.is_none_or(|at| at.elapsed() > RESTART) {
            let failed = |error: &anyhow::Error| tracing::warn!("cannot start BitTorrent: {error:#}");
            self.running = self.start(shelf, ports).await.inspect_err(failed).ok();
            self.failed_at = self.running.is_none().then(Instant::now);
        }
        let (tracker, digest) = (&self.running.as_ref()?.0, &file.digest);
        if !self.magnets.contains_key(digest) {
            let pieces = Pieces::new(file.size, std::fs::read(shelf.pieces(digest)).ok()?)?;
            self.magnets.insert(digest.clone(), pieces.magnet(digest, &tracker.url));
            for is_private in [false, true] {
                let (hash, (roster, share, counted)) = (pieces.info_hash(digest, is_private), Default::default());
                let swarm =
                    Swarm { digest: digest.clone(), pieces: pieces.clone(), is_private, roster, share, counted };
                tracker.swarms.lock().insert(hash, Arc::new(swarm));
            }
        }
        Some((tracker.url.clone(), self.magnets[digest].clone()))
    }

    /// Withdraws the files that no Image has, and counts what was sent.
    pub async fn keep_only(&mut self, images: &[Arc<Image>]) {
        let Some((tracker, _)) = &self.running else { return };
        let is_kept = |digest: &str| images.iter().flat_map(|it| &it.status.file).any(|file| file.digest == digest);
        self.magnets.retain(|digest, _| is_kept(digest));
        let gone = Vec::from_iter(tracker.swarms.lock().extract_if(|_, it| !self.magnets.contains_key(&it.digest)));
        for share in gone.iter().filter_map(|(_, swarm)| swarm.share.get()) {
            tracker.seed.withdraw(share).await;
        }
        let sent = self.shared.metrics.image_bytes.get_or_create(&[("transport", "bittorrent".into())]).clone();
        for swarm in tracker.swarms.lock().values() {
            let uploaded = swarm.share.get().map_or(0, Share::uploaded);
            sent.inc_by(uploaded.saturating_sub(swarm.counted.swap(uploaded, Ordering::Relaxed)));
        }
    }

    /// A port that is taken gives way to any other, as nodes and magnet links are told which it is.
    async fn start(
        &self,
        shelf: &Shelf,
        (port, seed_port): (u16, u16),
    ) -> Result<(Arc<Tracker>, AbortOnDropHandle<std::io::Result<()>>)> {
        let library = &self.shared.library;
        let (ip, upload) = (library.ip, library.options.rate.map(|rate| u32::try_from(rate).unwrap_or(u32::MAX)));
        let free = |port| if std::net::TcpListener::bind((ip, port)).is_ok() { port } else { 0 };
        let listener = TcpListener::bind((ip, free(port))).await?;
        let seed =
            Client::start(&shelf.0, (ip, free(seed_port)).into(), Limits { upload, ..Limits::default() }).await?;
        let host = library.host.trim_matches(['[', ']']);
        let addresses = tokio::net::lookup_host((host, seed.port()))
            .await
            .with_context(|| format!("cannot resolve {host}"))?
            .collect();
        let url = format!("http://{}:{}/announce", library.host, listener.local_addr()?.port());
        tracing::info!(tracker = url, seed_port = seed.port(), "serving images by BitTorrent");
        let tracker = Arc::new(Tracker { url, shelf: shelf.clone(), seed, addresses, swarms: Mutex::default() });
        let routes = axum::Router::new().route("/announce", axum::routing::get(announce)).with_state(tracker.clone());
        let server = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>());
        Ok((tracker, AbortOnDropHandle::new(tokio::spawn(server.into_future()))))
    }
}

async fn announce(
    State(tracker): State<Arc<Tracker>>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    RawQuery(query): RawQuery,
) -> Vec<u8> {
    // The task outlives a peer that hangs up while the file is being read.
    let advice = tokio::spawn(async move { tracker.advise(from, &query.unwrap_or_default()).await }).await;
    match advice.map_err(anyhow::Error::from).flatten() {
        Ok(advice) => encode(&advice),
        Err(error) => format!("d14:failure reason{}:{error}e", error.to_string().len()).into_bytes(),
    }
}

impl Tracker {
    async fn advise(&self, from: SocketAddr, query: &str) -> Result<Advice> {
        let field = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let hash = Vec::from_iter(percent_encoding::percent_decode_str(
            &field("info_hash").unwrap_or_default().replace('+', " "),
        ));
        let swarm = self.swarms.lock().get(&hash[..]).cloned().context("the hub has no such image")?;
        let port = field("port").and_then(|port| port.parse().ok()).context("the request names no port")?;
        let peer = SocketAddr::new(from.ip().to_canonical(), port);
        if field("event") == Some("stopped") {
            swarm.roster.lock().leave(peer);
            return Ok(Advice { interval: 60, ..Advice::default() });
        }
        let seed = async {
            // The client would make an empty file in the place of a missing one.
            ensure!(self.shelf.file(&swarm.digest).exists(), "the hub has lost this image");
            self.seed.share(&swarm.digest, &swarm.pieces, swarm.is_private, None).await
        };
        swarm.share.get_or_try_init(|| seed).await?;
        let left = field("left").and_then(|left| left.parse().ok()).unwrap_or(u64::MAX);
        let mut advice = swarm.roster.lock().announce(peer, left, swarm.is_private, Instant::now());
        advice.peers.splice(..0, self.addresses.iter().copied().filter(|_| advice.with_hub));
        Ok(advice)
    }
}

/// In the compact forms of BEP 23 and BEP 7.
fn encode(advice: &Advice) -> Vec<u8> {
    let (mut v4, mut v6) = (Vec::new(), Vec::new());
    for peer in &advice.peers {
        match peer {
            SocketAddr::V4(it) => v4.extend(it.ip().octets().into_iter().chain(it.port().to_be_bytes())),
            SocketAddr::V6(it) => v6.extend(it.ip().octets().into_iter().chain(it.port().to_be_bytes())),
        }
    }
    let head = format!(
        "d8:completei0e10:incompletei0e8:intervali{0}e12:min intervali{0}e5:peers{1}:",
        advice.interval,
        v4.len()
    );
    [head.as_bytes(), &v4, format!("6:peers6{}:", v6.len()).as_bytes(), &v6, b"e"].concat()
}
