//! A PoP's side: it keeps each node's last word for as long as that machine answers.
//!
//! A node whose agent has stopped still serves its customers. So silence alone withdraws nothing: the PoP then knocks
//! at the machine, and takes even a refusal for a sign of life.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;
use waveguide_nodeconfig::network::is_routable;

use super::{Claim, Claims, Credentials, HEARTBEAT, SILENCE, Word, tls};
use crate::node::network::Settings;
use crate::node::network::keeper::files;

/// Four interfaces with the most leases fit.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_PREFIXES: usize = 1 << 16;
const MAX_NODES: usize = 20_000;
const MAX_IDS: usize = 8;
/// Beyond this the oldest is dropped, so that strangers cannot keep the nodes out.
const MAX_HANDSHAKES: usize = 256;
const KNOCKS: u32 = 3;

#[derive(Default)]
struct Table {
    claims: Claims,
    /// Of their prefixes.
    count: usize,
    /// By node, when it last spoke, and how many knocks it has missed since. These count and time does not, as it may
    /// be this PoP that has stalled.
    lives: BTreeMap<String, (Instant, u32)>,
    is_unsaved: bool,
}

impl Table {
    fn take(&mut self, node: &str, mut claim: Claim) -> Result<()> {
        let word = &mut claim.word;
        word.prefixes.retain(|it| *it == it.trunc() && it.prefix_len() >= 16 && is_routable(it.addr()));
        ensure!(word.ids.len() <= MAX_IDS && word.ids.iter().all(|it| it.len() <= 64), "it has too many names");
        let others = self.count - self.claims.get(node).map_or(0, |it| it.word.prefixes.len());
        let room = MAX_PREFIXES.saturating_sub(others);
        if word.prefixes.len() > room {
            tracing::warn!(node, "the PoP holds {MAX_PREFIXES} prefixes, and takes no new ones");
            word.prefixes.retain(|it| self.claims.get(node).is_some_and(|old| old.word.prefixes.contains(it)));
        }
        self.count = others + word.prefixes.len();
        match word.prefixes.is_empty() {
            true => self.is_unsaved |= self.claims.remove(node).is_some(),
            false => self.is_unsaved |= self.claims.insert(node.into(), claim.clone()) != Some(claim),
        }
        Ok(())
    }

    fn remove(&mut self, node: &str) {
        if let Some(claim) = self.claims.remove(node) {
            (self.count, self.is_unsaved) = (self.count - claim.word.prefixes.len(), true);
        }
    }

    fn silent(&self) -> impl Iterator<Item = (&String, &Claim)> {
        self.claims
            .iter()
            .filter(|(node, _)| self.lives.get(*node).is_none_or(|(spoke, _)| spoke.elapsed() > 2 * HEARTBEAT))
    }
}

struct Shared {
    table: Mutex<Table>,
    credentials: Credentials,
    bell: Arc<Notify>,
    port: u16,
}

pub struct Collector {
    shared: Arc<Shared>,
    /// It outlasts the agent, and not the boot.
    file: PathBuf,
    task: Option<AbortOnDropHandle<()>>,
}

impl Collector {
    pub fn new(settings: &Settings, credentials: Credentials, bell: Arc<Notify>) -> Self {
        let file = settings.run_dir.join("claims.json");
        let claims: Claims =
            std::fs::read(&file).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        let table = Mutex::new(Table {
            count: claims.values().map(|it| it.word.prefixes.len()).sum(),
            claims,
            ..Table::default()
        });
        Self { shared: Arc::new(Shared { table, credentials, bell, port: settings.port }), file, task: None }
    }

    pub fn listen(&mut self, is_wanted: bool) -> io::Result<()> {
        if !is_wanted {
            if self.task.take().is_some() {
                *self.shared.table.lock() = Table::default();
                _ = std::fs::remove_file(&self.file);
            }
        } else if self.task.is_none() {
            let socket = TcpSocket::new_v6()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv6Addr::UNSPECIFIED, self.shared.port).into())?;
            let (listener, shared) = (socket.listen(1024)?, self.shared.clone());
            _ = rlimit::increase_nofile_limit(MAX_NODES as u64 + 2048);
            let task = async move { _ = tokio::join!(accept(listener, &shared), knock(&shared)) };
            self.task = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        }
        Ok(())
    }

    /// A node that has moved to another zone only falls silent, and its machine goes on answering.
    pub fn forget_silent(&self, is_other: impl Fn(&str, &Claim) -> bool) {
        let mut table = self.shared.table.lock();
        let gone = Vec::from_iter(table.silent().filter(|(node, it)| is_other(node, it)).map(|(node, _)| node.clone()));
        gone.iter().for_each(|node| table.remove(node));
    }

    /// Stores them first.
    pub fn with_claims<T>(&self, read: impl FnOnce(&Claims) -> T) -> T {
        let (mut table, draft) = (self.shared.table.lock(), self.file.with_extension("new"));
        if table.is_unsaved {
            let written = files::write(&draft, &serde_json::to_vec(&table.claims).unwrap_or_default());
            table.is_unsaved = written.and_then(|()| std::fs::rename(draft, &self.file)).is_err();
        }
        read(&table.claims)
    }
}

async fn accept(listener: TcpListener, shared: &Arc<Shared>) {
    let (mut handshakes, mut waiting) = (JoinSet::new(), VecDeque::<tokio::task::AbortHandle>::new());
    // A node's newer connection ends its older one.
    let mut lines = BTreeMap::<String, AbortOnDropHandle<()>>::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match (accepted, shared.credentials.acceptor()) {
                (Ok((stream, from)), Some(acceptor)) => {
                    _ = stream.set_nodelay(true);
                    waiting.retain(|it| !it.is_finished());
                    waiting.push_back(handshakes.spawn(async move { Some((timeout(SILENCE, acceptor.accept(stream)).await.ok()?.ok()?, from)) }));
                    waiting.drain(..waiting.len().saturating_sub(MAX_HANDSHAKES)).for_each(|it| it.abort());
                }
                (Ok(_), None) => {}
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(200)).await,
            },
            Some(shaken) = handshakes.join_next() => {
                let Ok(Some((stream, from))) = shaken else { continue };
                if lines.len() >= MAX_NODES {
                    lines.retain(|_, it| !it.is_finished());
                }
                if let Some(node) = tls::peer(stream.get_ref().1).filter(|_| lines.len() < MAX_NODES) {
                    let (shared, name) = (shared.clone(), node.clone());
                    let task = tokio::spawn(async move {
                        let Err(error) = hear(stream, &name, from, &shared).await;
                        tracing::debug!(node = name, "a node's connection ended: {error:#}");
                    });
                    lines.insert(node, AbortOnDropHandle::new(task));
                }
            }
        }
    }
}

async fn hear(
    stream: TlsStream<TcpStream>,
    node: &str,
    from: SocketAddr,
    shared: &Shared,
) -> Result<std::convert::Infallible> {
    let mut stream = BufReader::with_capacity(512, stream);
    loop {
        let mut line = Vec::new();
        timeout(SILENCE, (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)).await??;
        let line = line.strip_suffix(b"\n").context("it hung up, or its line is too long")?;
        shared.table.lock().lives.insert(node.into(), (Instant::now(), 0));
        if !line.is_empty() {
            let word: Word = serde_json::from_slice(line)?;
            shared.table.lock().take(node, Claim { word, from })?;
            shared.bell.notify_one();
        }
        timeout(SILENCE, async { stream.write_all(b"\n").await.and(stream.flush().await) }).await??;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// `None` if it is this machine that could not ask.
async fn answers(address: SocketAddr) -> Option<bool> {
    match timeout(HEARTBEAT, TcpStream::connect(address)).await.map(|it| it.map_err(|error| error.kind())) {
        Ok(Ok(_) | Err(ErrorKind::ConnectionRefused)) => Some(true),
        Err(_) | Ok(Err(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::PermissionDenied)) => {
            Some(false)
        }
        Ok(Err(ErrorKind::InvalidInput)) => Some(false),
        Ok(Err(_)) => None,
    }
}

async fn knock(shared: &Shared) {
    loop {
        let next = tokio::time::Instant::now() + HEARTBEAT;
        let silent = {
            let table = &mut *shared.table.lock();
            table.lives.retain(|node, _| table.claims.contains_key(node));
            Vec::from_iter(table.silent().map(|(node, it)| (node.clone(), it.from)))
        };
        let knocks = stream::iter(silent).for_each_concurrent(256, async |(node, mut address)| {
            let began = Instant::now();
            address.set_port(shared.port);
            let Some(is_alive) = answers(address).await else { return };
            let mut table = shared.table.lock();
            let (spoke, missed) = table.lives.entry(node.clone()).or_insert((began, 0));
            *missed = if is_alive || *spoke > began { 0 } else { *missed + 1 };
            if *missed >= KNOCKS {
                tracing::info!(node, "a node does not answer, so its prefixes are withdrawn");
                table.remove(&node);
                shared.bell.notify_one();
            }
        });
        knocks.await;
        tokio::time::sleep_until(next).await;
    }
}

#[test]
fn a_pop_takes_only_sound_prefixes_and_only_so_many() {
    let claim = |prefixes: Vec<ipnet::Ipv6Net>| Claim {
        word: Word { prefixes: prefixes.into_iter().collect(), ..Word::default() },
        from: "[::1]:1".parse().unwrap(),
    };
    let mut table = Table::default();
    let odd = ["::/0", "2000::/3", "fe80::/64", "ff02::/16", "2001:db8::1/64", "2001:db8::/64"];
    table.take("a", claim(odd.map(|it| it.parse().unwrap()).into())).unwrap();
    assert_eq!(Vec::from_iter(table.claims["a"].word.prefixes.iter().map(ToString::to_string)), ["2001:db8::/64"]);
    let many = "2001:db8::/48".parse::<ipnet::Ipv6Net>().unwrap().subnets(64).unwrap();
    table.take("b", claim(many.skip(1).collect())).unwrap();
    table.take("a", claim(many.take(2).collect())).unwrap();
    assert_eq!(["a", "b"].map(|it| table.claims[it].word.prefixes.len()), [1, MAX_PREFIXES - 1]);
}
