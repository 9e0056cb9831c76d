//! One connection to the hub.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{SinkExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use waveguide_api::Time;
use waveguide_api::protocol::*;
use waveguide_api::resources::PolicyCopy;

use super::dial::{Dialer, Socket};
use crate::clock::HubClock;
use crate::grant::Inbox;

/// The hub keeps a buffer as large as the largest frame that a connection has carried.
const FRAME_BYTES: usize = 1000;
/// How long a new connection waits for a report that names the grant.
const LONGEST_PASS: Duration = Duration::from_secs(60);

/// The message with which a node answers [`FromHub::AskBases`].
pub type Bases = Arc<parking_lot::Mutex<Option<Arc<[u8]>>>>;

/// What a connection tells the rest of the link.
#[derive(Default)]
pub struct News {
    pub is_connected: Arc<AtomicBool>,
    /// The hubs' addresses.
    pub peers: watch::Sender<Vec<String>>,
    pub bases: Bases,
}

struct Session<'a> {
    clock: &'a HubClock,
    inbox: &'a watch::Sender<Inbox>,
    news: &'a News,
    lease: Duration,
    /// Replaces the lease while there is another hub to go to.
    silence: Option<Duration>,
    /// Of the last message; 0 before the first.
    sequence: u64,
    /// Content for the orders that follow.
    arrived: BTreeMap<String, Arc<PolicyCopy>>,
}

/// Whether the report is from before the agent took up its grant. A restored hub knows nothing of that grant, and would
/// take the target for idle.
fn is_behind(inbox: &Inbox, report: Option<&[u8]>) -> bool {
    inbox.orders.grant.as_ref().filter(|grant| !grant.revoked).zip(report).is_some_and(|(grant, report)| {
        !matches!(serde_json::from_slice(report), Ok(FromAgent::Report { observed }) if observed.grant.as_ref().is_some_and(|it| it.id == grant.id))
    })
}

/// Returns `Ok` when the certificate is due for renewal.
pub async fn run(
    dialer: &Dialer,
    clock: &HubClock,
    inbox: &watch::Sender<Inbox>,
    outbox: &mut watch::Receiver<Option<Arc<[u8]>>>,
    news: &News,
    renew_at: Time,
) -> Result<()> {
    let mut socket = Box::pin(dialer.connect()).await?;
    let mut session = Session {
        clock,
        inbox,
        news,
        silence: None,
        lease: Duration::from_secs(60),
        sequence: 0,
        arrived: inbox.borrow().content.clone(),
    };
    let content = session.arrived.keys().chain(inbox.borrow().documents.keys()).cloned().collect();
    let hello = FromAgent::Hello { versions: VERSIONS.into(), content };
    session.send(&mut socket, &serde_json::to_vec(&hello)?).await?;
    let mut withheld_until =
        is_behind(&inbox.borrow(), outbox.borrow_and_update().as_deref()).then(|| Instant::now() + LONGEST_PASS);
    if withheld_until.is_none() {
        outbox.mark_changed();
    }
    let mut heard = Instant::now();
    loop {
        let is_welcome = session.sequence > 0;
        tokio::select! {
            biased;
            message = socket.next() => {
                heard = Instant::now();
                if let Message::Text(text) = message.context("the hub hung up")?.context("the connection broke")? {
                    let envelope: Envelope = serde_json::from_str(&text).context("cannot read the hub's message")?;
                    let answer = (envelope.body == FromHub::AskBases).then(|| news.bases.lock().clone()).flatten();
                    session.receive(envelope)?;
                    if let Some(answer) = answer {
                        session.send(&mut socket, &answer).await?;
                    }
                }
            }
            Ok(()) = outbox.changed(), if is_welcome => {
                let latest = outbox.borrow_and_update().clone();
                withheld_until = None;
                if let Some(report) = latest {
                    session.send(&mut socket, &report).await?;
                }
            }
            () = sleep_until(withheld_until.unwrap_or(heard)), if withheld_until.is_some() => {
                withheld_until = None;
                outbox.mark_changed();
            }
            () = clock.sleep_until(Some(renew_at)), if is_welcome => {
                if clock.now() >= renew_at {
                    return Ok(());
                }
            }
            () = sleep_until(heard + session.silence.unwrap_or(session.lease).min(session.lease)) => bail!("the hub fell silent"),
        }
    }
}

impl Session<'_> {
    async fn send(&self, socket: &mut Socket, json: &[u8]) -> Result<()> {
        let frames = json.chunks(FRAME_BYTES).enumerate().map(|(at, part)| {
            let code = OpCode::Data(if at == 0 { Data::Text } else { Data::Continue });
            Ok(Message::Frame(Frame::message(part.to_vec(), code, (at + 1) * FRAME_BYTES >= json.len())))
        });
        let sent = timeout(self.lease, socket.send_all(&mut futures::stream::iter(Vec::from_iter(frames)))).await;
        sent.context("the hub is not reading")?.context("the connection broke")
    }

    fn receive(&mut self, Envelope { epoch, sequence, now, millis, body }: Envelope) -> Result<()> {
        let newest = self.inbox.borrow().epoch;
        ensure!(
            epoch >= newest,
            "the hub is stale: its epoch is {epoch} and this agent has seen {newest} (if it was restored from a backup, \
             run `waveguide hub restore --taken-at TIME`, or start it with --min-epoch {})",
            newest + 1
        );
        if sequence <= self.sequence {
            return Ok(());
        }
        self.sequence = sequence;
        self.clock.set(now, millis);
        match body {
            FromHub::Welcome { version, lease_seconds } => {
                negotiate(&[version])?;
                self.lease = Duration::from_secs(lease_seconds.clamp(1, 86_400));
                self.news.is_connected.store(true, Ordering::Relaxed);
                tracing::info!(epoch, "connected to the hub");
            }
            FromHub::Peers { addresses, silence_seconds } => {
                self.silence = silence_seconds.map(|seconds| Duration::from_secs(seconds.max(1)));
                self.news.peers.send_replace(addresses);
            }
            FromHub::Content { hash, policy } => _ = self.arrived.insert(hash, Arc::new(policy)),
            FromHub::Orders { orders } => {
                let (mut accepted, named) =
                    (Ok(()), Vec::from_iter(orders.policies.iter().map(|policy| policy.content.clone())));
                self.inbox.send_modify(|inbox| (inbox.epoch, accepted) = (epoch, inbox.accept(orders, &self.arrived)));
                self.arrived.retain(|hash, _| named.contains(hash));
                accepted.map_err(|policy| anyhow!("the hub did not send the policy {policy}"))?;
            }
            FromHub::Refused { refusal } => bail!(refusal),
            FromHub::Document { hash, text } => {
                ensure!(waveguide_nodeconfig::tree::hash_of_text(&text) == hash, "the hub sent a damaged config");
                self.inbox.send_modify(|inbox| _ = inbox.documents.insert(hash, text.into()));
            }
            FromHub::AskBases | FromHub::Unknown => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use waveguide_api::resources::{Orders, Stamp};

    use super::*;

    #[test]
    fn a_stale_hub_moves_nothing_not_even_by_revoking() {
        let (inbox, clock) =
            (watch::Sender::new(Inbox { epoch: 3, ..Inbox::default() }), HubClock::resume(Default::default()));
        let news = &News::default();
        let mut session = Session {
            clock: &clock,
            inbox: &inbox,
            news,
            silence: None,
            lease: Duration::ZERO,
            sequence: 0,
            arrived: BTreeMap::new(),
        };
        let orders = Orders { stamp: Stamp { epoch: 2, sequence: 9 }, ..Orders::default() };
        for body in [FromHub::Orders { orders }, FromHub::Refused { refusal: RefusalReason::Revoked.because("") }] {
            let error = session.receive(Envelope { epoch: 2, sequence: 1, now: Time(0), millis: 0, body }).unwrap_err();
            assert!(error.to_string().starts_with("the hub is stale"));
        }
        assert_eq!(inbox.borrow().orders, Orders::default());
    }
}
