//! One agent's connection.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Extension;
use axum::extract::State;
use axum::response::Response;

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_tungstenite::tungstenite::{self, Message, Utf8Bytes};
use waveguide_api::protocol::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::clerk::{Clerk, admit, read};
use super::refuse;
use super::socket::{self, Socket};
use crate::Shared;
use crate::crew::{self, Members};
use crate::pki::Bearer;
use crate::server::Peer;

/// An agent may send a burst of messages, and then one in each interval. Any more are read late.
const MESSAGE_INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 50;
const RETRY: Duration = Duration::from_millis(500);
/// Pings fall on common beats, so that an idle hub wakes a few times a second and not once for each.
const PING_BEAT: Duration = Duration::from_millis(250);
static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
/// While there is another hub, an agent leaves one that is silent for this long.
const SILENCE: Duration = Duration::from_secs(9);

/// [`FromHub::Content`], with the policy as the store has it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "content")]
struct Content<'a> {
    hash: &'a str,
    policy: &'a RawValue,
}

struct Session {
    shared: Arc<Shared>,
    socket: Socket,
    clerk: Clerk,
    sequence: u64,
    /// The content that the agent holds.
    content: BTreeSet<String>,
    /// Likewise a node's documents, and whether it has been asked for its own files.
    documents: BTreeSet<String>,
    is_asked: bool,
    sent: Option<Stamp>,
    /// The hubs that the agent was last told of.
    peers: Arc<Members>,
    pinged: Instant,
    /// The latest roll call. Pings carry its number, so an agent of any version answers it.
    called: u64,
}

pub async fn connect(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    mut request: http::request::Parts,
) -> Response {
    let admitted = async {
        let bearer = peer.bearer.clone()?;
        let lease = admit(&shared, &bearer).await?.lease;
        if bearer.is_outdated && peer.can_rotate {
            return Err(RefusalReason::CertificateExpired
                .because("the hub's CAs have changed, so the certificate must be renewed"));
        }
        Ok((bearer, lease, socket::accept(&mut request)?))
    };
    let (bearer, lease, (response, opened)) = match admitted.await {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(&shared, &peer, refusal).await,
    };
    tokio::spawn(async move {
        if let Some(socket) = opened.await {
            tokio::spawn(serve(shared, socket, bearer, peer.address.ip(), lease));
        }
    });
    response
}

pub(super) async fn serve(shared: Arc<Shared>, socket: Socket, bearer: Bearer, address: IpAddr, lease: Duration) {
    let (name, bell, content) = (bearer.subject.name.clone(), shared.seats.take(&bearer.subject.name), BTreeSet::new());
    let mut session = Session {
        shared: shared.clone(),
        socket,
        clerk: Clerk::new(bearer, address, bell, lease, shared.epoch()),
        sequence: 0,
        content,
        documents: BTreeSet::new(),
        is_asked: false,
        sent: None,
        peers: Arc::default(),
        pinged: Instant::now(),
        called: 0,
    };
    shared.metrics.agents.inc();
    if let Some(Err(error)) = shared.stop.run_until_cancelled(session.run()).await {
        tracing::debug!(cluster = name, %error, "an agent's connection ended");
        if let Ok(refusal) = error.downcast::<Refusal>() {
            _ = Box::pin(session.send(FromHub::Refused { refusal })).await;
        }
    }
    shared.metrics.agents.dec();
    shared.seats.leave(&name, &session.clerk.bell);
}

impl Session {
    async fn greet(&mut self) -> Result<()> {
        let first = text(timeout(self.clerk.lease, self.socket.next()).await?)?;
        let Some(FromAgent::Hello { versions, content }) = first.as_deref().map(read).transpose()? else {
            bail!(RefusalReason::BadRequest.because("the first message must be a hello"));
        };
        self.content = content.into_iter().collect();
        self.documents.clone_from(&self.content);
        self.send(FromHub::Welcome { version: negotiate(&versions)?, lease_seconds: self.clerk.lease.as_secs() })
            .await?;
        // An agent thus learns of an address before the hub moves there.
        if self.shared.addresses.len() > 1 && self.shared.crew.id().is_empty() {
            self.send(FromHub::Peers { addresses: self.shared.addresses.clone(), silence_seconds: None }).await?;
        }
        Ok(())
    }

    async fn run(&mut self) -> Result<()> {
        Box::pin(self.greet()).await?;
        let (mut heard, mut allowance, mut retry, mut has_news) = (Instant::now(), Instant::now(), None, true);
        loop {
            if std::mem::replace(&mut has_news, true) {
                retry = (!Box::pin(self.catch_up()).await?).then(|| Instant::now() + RETRY);
            }
            let ping = self.next_ping();
            tokio::select! {
                biased;
                message = self.socket.next() => {
                    heard = Instant::now();
                    if matches!(&message, Some(Ok(Message::Pong(number))) if **number == self.called.to_be_bytes()) {
                        has_news = std::mem::replace(&mut self.clerk.roll_call, self.called) != self.called;
                    }
                    if let Some(text) = text(message)? {
                        Box::pin(self.receive(text)).await?;
                    }
                    allowance = allowance.max(heard) + MESSAGE_INTERVAL;
                    if allowance > heard + MESSAGE_INTERVAL * BURST {
                        Box::pin(sleep_until(allowance - MESSAGE_INTERVAL * BURST)).await;
                    }
                }
                () = self.clerk.bell.notified() => {}
                () = sleep_until(retry.unwrap_or(ping).min(ping)) => {
                    anyhow::ensure!(heard.elapsed() < self.clerk.lease, "the agent fell silent");
                }
            }
            if Instant::now() >= ping {
                Box::pin(self.ping()).await?;
            }
        }
    }

    async fn receive(&mut self, text: Utf8Bytes) -> Result<()> {
        if !text.starts_with(r#"{"type":"report","#) {
            match read(&text)? {
                FromAgent::Report { .. } => {}
                FromAgent::Bases { files } if std::mem::take(&mut self.is_asked) => {
                    Box::pin(super::configs::file_bases(&self.shared.tables, self.clerk.name(), files)).await;
                    return Ok(());
                }
                _ => return Ok(()),
            }
        }
        self.shared.metrics.reports.inc();
        self.clerk.unsaved = Some(text);
        Ok(())
    }

    async fn ping(&mut self) -> Result<()> {
        self.pinged = Instant::now();
        Ok(timeout(self.clerk.lease, self.socket.ping(&self.called.to_be_bytes())).await??)
    }

    fn next_ping(&self) -> Instant {
        let interval = if self.peers.len() > 1 { SILENCE.min(self.clerk.lease) } else { self.clerk.lease } / 3;
        let (due, beat) = (self.pinged + interval, PING_BEAT.min(interval / 10).as_nanos().max(1));
        due - Duration::from_nanos((due.saturating_duration_since(*FIRST_BEAT).as_nanos() % beat) as u64)
    }

    /// Stores the latest report and sends the latest orders. False if either must be tried again.
    async fn catch_up(&mut self) -> Result<bool> {
        let (shared, peers) = (self.shared.clone(), self.shared.crew.live());
        if peers != self.peers {
            let silence_seconds = (peers.len() > 1).then_some(SILENCE.as_secs());
            self.send(FromHub::Peers { addresses: crew::addresses(&peers), silence_seconds }).await?;
            self.peers = peers;
        }
        let (mut ping, pause) = (self.next_ping(), self.next_ping() - self.pinged);
        let target = {
            let mut filing = Box::pin(self.clerk.file(&shared));
            // A slow store is no reason for the agent to leave.
            loop {
                match timeout_at(ping, &mut filing).await {
                    Ok(target) => break target?,
                    Err(_) => timeout(pause * 3, self.socket.ping(&[])).await??,
                }
                (self.pinged, ping) = (Instant::now(), Instant::now() + pause);
            }
        };
        let is_withheld = shared.restored_at().is_some_and(|at| target.report.identity.joined_at <= Some(at));
        let Some(assignment) = target.assignment(&shared.tables).filter(|_| !is_withheld) else {
            return Ok(self.clerk.unsaved.is_none());
        };
        let delivered = self.deliver(&assignment.spec).await? && Box::pin(self.supply(&assignment.spec)).await?;
        let is_answered = assignment.roll_call <= target.report.connection.roll_call;
        if !is_answered && assignment.roll_call > self.called {
            self.called = assignment.roll_call;
            self.ping().await?;
        }
        Ok(delivered && is_answered && self.clerk.unsaved.is_none())
    }

    async fn deliver(&mut self, orders: &Orders) -> Result<bool> {
        // The engine has checked all orders of earlier hubs before any agent connects, so they carry this epoch.
        let stamp = orders.stamp.max(Stamp { epoch: self.clerk.epoch, sequence: 0 });
        if self.sent >= Some(stamp) {
            return Ok(true);
        }
        for AssignedPolicy { content: hash, .. } in &orders.policies {
            if !self.content.contains(hash) {
                let Ok(Some(policy)) = Box::pin(self.shared.contents.fetch(hash)).await else { return Ok(false) };
                self.send(Content { hash, policy: &policy }).await?;
                self.shared.metrics.deliveries.inc();
                self.content.insert(hash.clone());
            }
        }
        self.send(FromHub::Orders { orders: Orders { stamp, ..orders.clone() } }).await?;
        (self.sent, self.content) =
            (Some(stamp), orders.policies.iter().map(|policy| policy.content.clone()).collect());
        Ok(true)
    }

    /// Sends a cluster its ManifestWork, and a node the documents that its report shows a need for.
    async fn supply(&mut self, orders: &Orders) -> Result<bool> {
        let (shared, named) = (self.shared.clone(), orders.documents());
        self.documents.retain(|hash| named.contains(&hash));
        let is_open = orders.grant.as_ref().is_some_and(|grant| !grant.revoked);
        if let Some(WorkOrder { template, hash, .. }) =
            orders.work().filter(|it| is_open && !self.documents.contains(&it.hash))
        {
            let text = Key::from_dotted(template).and_then(|key| Some(shared.tables.templates.get(&key)?.document()));
            let Some(text) = text.filter(|text| waveguide_nodeconfig::tree::hash_of_text(text) == *hash) else {
                return Ok(false);
            };
            self.send(FromHub::Document { hash: hash.clone(), text }).await?;
            self.documents.insert(hash.clone());
        }
        let wanted = orders.node.as_ref().and_then(|node| node.config.as_ref());
        let report = wanted.and_then(|_| shared.tables.reports.get(&Key::global(self.clerk.name())));
        let Some((wanted, report)) = wanted.zip(report) else { return Ok(true) };
        let Some((node, config)) = report.observed.node.as_ref().and_then(|it| Some((it, it.config.as_ref()?))) else {
            return Ok(true);
        };
        if wanted.withheld == Some(Withheld::UnknownHardware)
            && shared.configs.may_ask(&shared.tables, report.name(), node)
        {
            self.is_asked = true;
            self.send(FromHub::AskBases).await?;
        }
        for hash in wanted.documents(config) {
            if !self.documents.contains(hash) {
                let Some(text) = shared.configs.document(&shared.tables, &report, wanted, hash) else {
                    return Ok(false);
                };
                self.send(FromHub::Document { hash: hash.clone(), text }).await?;
                shared.metrics.config_deliveries.inc_by(u64::from(*hash != wanted.actions));
                self.documents.insert(hash.clone());
            }
        }
        Ok(true)
    }

    async fn send(&mut self, body: impl Serialize) -> Result<()> {
        self.sequence += 1;
        let (now, millis) = Time::now_exactly();
        let json =
            serde_json::to_string(&Envelope { epoch: self.clerk.epoch, sequence: self.sequence, now, millis, body })?;
        Ok(timeout(self.clerk.lease, self.socket.send(json)).await??)
    }
}

/// `None` for a heartbeat.
fn text(message: Option<Result<Message, tungstenite::Error>>) -> Result<Option<Utf8Bytes>> {
    match message.context("the agent hung up")?? {
        Message::Text(text) => Ok(Some(text)),
        Message::Close(_) => bail!("the agent hung up"),
        _ => Ok(None),
    }
}
