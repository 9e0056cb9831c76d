//! BitTorrent, with no way to find a peer but the hub's tracker: no DHT, no local discovery, no UPnP.
//!
//! An image has two swarms. The open one is the magnet link's, for any client. The private one is the nodes': only
//! joined agents learn its hash, and its peers pass on no addresses, so the tracker decides who draws on the hub.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use librqbit::limits::LimitsConfig;
use librqbit::{AddTorrent, AddTorrentOptions, ListenerOptions, ManagedTorrent, Session, SessionOptions};
use sha1::{Digest, Sha1};

use crate::file_name;

pub type InfoHash = [u8; 20];

/// No torrent has more pieces, and so none is larger than [`MAX_TORRENT_BYTES`].
const MAX_PIECES: u64 = 8192;
pub const MAX_TORRENT_BYTES: usize = 200 << 10;
const SMALLEST_PIECE: u64 = 256 << 10;
/// A limit below one block would let nothing through.
const BLOCK: u32 = 16 << 10;

/// A file's SHA-1 hashes, piece by piece. Both of its torrents follow from these and its digest.
#[derive(Clone, Debug, PartialEq)]
pub struct Pieces {
    pub size: u64,
    pub length: u64,
    pub hashes: Vec<u8>,
}

impl Pieces {
    /// Empty, and ready for a file of this size.
    pub(crate) fn for_size(size: u64) -> Self {
        Self { size: 0, length: size.div_ceil(MAX_PIECES).next_power_of_two().max(SMALLEST_PIECE), hashes: Vec::new() }
    }

    /// `None` if the hashes are not as many as that size has pieces.
    pub fn new(size: u64, hashes: Vec<u8>) -> Option<Self> {
        let pieces = Self { size, hashes, ..Self::for_size(size) };
        (pieces.hashes.len() as u64 == 20 * size.div_ceil(pieces.length)).then_some(pieces)
    }

    fn info(&self, digest: &str, is_private: bool) -> Vec<u8> {
        let (Self { size, length, hashes }, name) = (self, file_name(digest));
        let head =
            format!("d6:lengthi{size}e4:name{}:{name}12:piece lengthi{length}e6:pieces{}:", name.len(), hashes.len());
        [head.as_bytes(), hashes, if is_private { b"7:privatei1ee" } else { b"e" }].concat()
    }

    pub fn info_hash(&self, digest: &str, is_private: bool) -> InfoHash {
        Sha1::digest(self.info(digest, is_private)).into()
    }

    pub fn magnet(&self, digest: &str, tracker: &str) -> String {
        let hash = String::from_iter(self.info_hash(digest, false).map(|byte| format!("{byte:02x}")));
        let tracker = String::from_iter(form_urlencoded::byte_serialize(tracker.as_bytes()));
        format!("magnet:?xt=urn:btih:{hash}&dn={}&tr={tracker}", file_name(digest))
    }

    /// How many of a file's first bytes are whole pieces of the image.
    pub fn sound_prefix(&self, path: &Path) -> std::io::Result<u64> {
        let (mut file, mut sound, mut piece) = (File::open(path)?, 0, Vec::new());
        for hash in self.hashes.chunks(20) {
            piece.clear();
            file.by_ref().take(self.length).read_to_end(&mut piece)?;
            if Sha1::digest(&piece)[..] != *hash {
                break;
            }
            sound += piece.len() as u64;
        }
        Ok(sound)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// In bytes a second.
    pub download: Option<u32>,
    pub upload: Option<u32>,
    pub peers: Option<usize>,
}

/// Stops when it is dropped.
pub struct Client(Arc<Session>);

pub struct Share(Arc<ManagedTorrent>);

impl Client {
    /// Images are files in `folder`. With port 0 it takes any.
    pub async fn start(folder: &Path, listen_addr: SocketAddr, limits: Limits) -> Result<Self> {
        let rate = |limit: Option<u32>| NonZeroU32::new(limit?.max(BLOCK));
        let options = SessionOptions {
            dht: None,
            disable_local_service_discovery: true,
            persistence: None,
            listen: Some(ListenerOptions { listen_addr, enable_upnp_port_forwarding: false, ..Default::default() }),
            ratelimits: LimitsConfig { download_bps: rate(limits.download), upload_bps: rate(limits.upload) },
            peer_limit: limits.peers,
            runtime_worker_threads: Some(2),
            ..Default::default()
        };
        Ok(Self(Session::new_with_opts(folder.into(), options).await?))
    }

    pub fn port(&self) -> u16 {
        self.0.listen_addr().map_or(0, |address| address.port())
    }

    /// Fetches what the image's file lacks, and serves what it has. Without a tracker it only answers.
    pub async fn share(&self, digest: &str, pieces: &Pieces, is_private: bool, tracker: Option<&str>) -> Result<Share> {
        let announce = tracker.map(|url| format!("8:announce{}:{url}", url.len())).unwrap_or_default();
        let torrent = [format!("d{announce}4:info").as_bytes(), &pieces.info(digest, is_private), b"e"].concat();
        let options = AddTorrentOptions { overwrite: true, ..Default::default() };
        let added = self.0.add_torrent(AddTorrent::from_bytes(torrent), Some(options)).await?;
        let handle = added.into_handle().context("the torrent was not added")?;
        handle.wait_until_initialized().await?;
        Ok(Share(handle))
    }

    pub async fn withdraw(&self, share: &Share) {
        _ = self.0.delete(share.0.id().into(), false).await;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.cancellation_token().cancel();
    }
}

impl Share {
    pub fn uploaded(&self) -> u64 {
        self.0.stats().uploaded_bytes
    }

    /// Waits for the whole file. It fails once no piece has come for `patience`.
    pub async fn complete(&self, patience: Duration, progress: impl Fn(u64)) -> Result<()> {
        let (mut had, mut since) = (0, tokio::time::Instant::now());
        loop {
            let stats = self.0.stats();
            ensure!(stats.error.is_none(), "{}", stats.error.unwrap_or_default());
            if stats.finished {
                return Ok(());
            } else if stats.progress_bytes > had {
                (had, since) = (stats.progress_bytes, tokio::time::Instant::now());
                progress(had);
                crate::crash::point("torrenting");
            }
            ensure!(since.elapsed() < patience, "no peer has sent anything for {patience:?}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
