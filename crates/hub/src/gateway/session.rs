//! One agent's connection.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::{self, Message, Utf8Bytes};
use waveguide_api::protocol::*;
use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::identity::{self, Target};
use super::socket::{self, Socket};
use super::{refuse, report, unavailable};
use crate::Shared;
use crate::pki::Bearer;
use crate::server::Peer;

/// An agent may send a burst of messages, and then one in each interval. Any more are read late.
const MESSAGE_INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 50;
const RETRY: Duration = Duration::from_millis(500);

/// [`FromHub::Content`], with the policy as the store has it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "content")]
struct Content<'a> {
    hash: &'a str,
    policy: &'a RawValue,
}

/// [`FromAgent::Report`]. Reading it through its tag would take twice as long.
#[derive(Deserialize)]
struct Report {
    observed: Observed,
}

struct Session {
    shared: Arc<Shared>,
    bearer: Bearer,
    socket: Socket,
    bell: Arc<Notify>,
    lease: Duration,
    sequence: u64,
    /// The content that the agent holds.
    content: BTreeSet<String>,
    sent: Option<Stamp>,
    /// The latest report. It waits for the store as text, which takes a third of the memory.
    unsaved: Option<Utf8Bytes>,
    inherited: Option<report::Inherited>,
}

async fn admit(shared: &Shared, bearer: &Bearer) -> Result<Target, Refusal> {
    let target = identity::verify(&shared.tables, bearer).await?;
    if bearer.expires < Time::now() {
        return Err(RefusalReason::CertificateExpired.because(format!("the certificate expired at {}", bearer.expires)));
    }
    Ok(target)
}

pub async fn connect(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    mut request: http::request::Parts,
) -> Response {
    let admitted = async {
        let bearer = peer.bearer.clone()?;
        let lease = Duration::from_secs(admit(&shared, &bearer).await?.cluster.lease_seconds());
        Ok((bearer, lease, socket::accept(&mut request)?))
    };
    let (bearer, lease, (response, opened)) = match admitted.await {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(&shared, &peer, refusal),
    };
    tokio::spawn(async move {
        let Some(socket) = opened.await else { return };
        let (name, bell, content) = (bearer.name.clone(), shared.seats.take(&bearer.name), BTreeSet::new());
        let mut session = Session {
            shared: shared.clone(),
            bearer,
            socket,
            bell,
            lease,
            sequence: 0,
            content,
            sent: None,
            unsaved: None,
            inherited: None,
        };
        shared.metrics.agents.inc();
        if let Some(Err(error)) = shared.stop.run_until_cancelled(session.run()).await {
            tracing::debug!(cluster = name, %error, "an agent's connection ended");
            if let Ok(refusal) = error.downcast::<Refusal>() {
                _ = session.send(FromHub::Refused { refusal }).await;
            }
        }
        shared.metrics.agents.dec();
        shared.seats.leave(&name, &session.bell);
    });
    response
}

impl Session {
    async fn run(&mut self) -> Result<()> {
        let first = text(timeout(self.lease, self.socket.next()).await?)?;
        let Some(FromAgent::Hello { versions, content }) = first.as_deref().map(read).transpose()? else {
            bail!(RefusalReason::BadRequest.because("the first message must be a hello"));
        };
        self.content = content.into_iter().collect();
        self.send(FromHub::Welcome { version: negotiate(&versions)?, lease_seconds: self.lease.as_secs() }).await?;
        let (mut heard, mut pinged, mut allowance) = (Instant::now(), Instant::now(), Instant::now());
        loop {
            let retry = (!self.catch_up().await?).then(|| Instant::now() + RETRY);
            let ping = pinged + self.lease / 3;
            tokio::select! {
                biased;
                message = self.socket.next() => {
                    heard = Instant::now();
                    if let Some(text) = text(message)?
                        && (text.starts_with(r#"{"type":"report","#) || matches!(read(&text)?, FromAgent::Report { .. }))
                    {
                        self.shared.metrics.reports.inc();
                        self.unsaved = Some(text);
                    }
                    allowance = allowance.max(heard) + MESSAGE_INTERVAL;
                    if allowance > heard + MESSAGE_INTERVAL * BURST {
                        sleep_until(allowance - MESSAGE_INTERVAL * BURST).await;
                    }
                }
                () = self.bell.notified() => {}
                () = sleep_until(retry.unwrap_or(ping).min(ping)) => {
                    anyhow::ensure!(heard.elapsed() < self.lease, "the agent fell silent");
                }
            }
            if Instant::now() >= ping {
                pinged = Instant::now();
                timeout(self.lease, self.socket.send(Message::Ping(Default::default()))).await??;
            }
        }
    }

    /// Stores the latest report and sends the latest orders. False if either must be tried again.
    async fn catch_up(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let turn = shared.seats.turn(&self.bearer.name).await;
        let target = admit(&shared, &self.bearer).await?;
        if !shared.seats.is_held_by(&self.bearer.name, &self.bell) {
            bail!(
                RefusalReason::Unavailable
                    .because("a newer connection speaks for this cluster; is its agent running twice?")
            );
        }
        anyhow::ensure!(target.cluster.lease_seconds() == self.lease.as_secs(), "the lease has changed");
        if let Some(text) = self.unsaved.take() {
            let _permit = shared.seats.report_writes.acquire().await?;
            let Report { observed } = read(&text)?;
            if let Err(error) = Box::pin(self.store(&target.report, observed)).await {
                tracing::warn!(cluster = self.bearer.name, error = %unavailable(error), "cannot store a report; retrying");
                self.unsaved = Some(text);
            }
        }
        drop(turn);
        let assignment = shared.tables.assignments.get(&target.cluster.key());
        let delivered = match assignment.filter(|assignment| assignment.is_owned_by(&*target.cluster)) {
            Some(assignment) => self.deliver(&assignment.spec).await?,
            None => true,
        };
        Ok(delivered && self.unsaved.is_none())
    }

    async fn store(&mut self, cached: &TargetReport, mut observed: Observed) -> kube::Result<()> {
        let (reports, mut whole) = (&self.shared.tables.reports, None);
        if self.inherited.is_none() && !cached.observed.policies.is_empty() {
            whole = reports.fetch_whole(&cached.key()).await?;
        }
        let inherit = || whole.as_ref().map(|it| report::Inherited::new(&it.observed, &observed)).unwrap_or_default();
        self.inherited.get_or_insert_with(inherit).add_to(&mut observed);
        let report = report::merge(cached, observed, &self.bearer.key, self.shared.epoch, Time::now());
        if whole.as_ref() == Some(&report) { Ok(()) } else { reports.replace(report).await }
    }

    async fn deliver(&mut self, orders: &Orders) -> Result<bool> {
        // The engine has checked all orders of earlier hubs before any agent connects, so they carry this epoch.
        let stamp = orders.stamp.max(Stamp { epoch: self.shared.epoch, sequence: 0 });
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

    async fn send(&mut self, body: impl Serialize) -> Result<()> {
        self.sequence += 1;
        let json = serde_json::to_vec(&Envelope {
            epoch: self.shared.epoch,
            sequence: self.sequence,
            now: Time::now(),
            body,
        })?;
        Ok(timeout(self.lease, socket::send(&mut self.socket, &json)).await??)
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

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_json::from_str(text)
        .map_err(|error| RefusalReason::BadRequest.because(format!("cannot read the agent's message: {error}")))
}
