//! The link to the hub: joining, renewing, and staying connected.

mod backoff;
mod dial;
mod session;
pub mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rcgen::{CertificateParams, KeyPair};
use tokio::sync::watch;
use waveguide_api::protocol::*;

use waveguide_api::token::Token;
use waveguide_api::{Time, names};

use crate::Options;
use crate::clock::HubClock;
use crate::grant::Inbox;
use crate::state::{Folder, Identity, Progress};
use backoff::Backoff;
pub use dial::Dialer;

pub struct Link<'a> {
    options: &'a Options,
    folder: &'a Folder,
    identity: Identity,
    /// The token to join with before anything else.
    joining: Option<&'a Token>,
    node: Option<&'a NodeLink>,
}

/// What a node's runtime and its link share.
#[derive(Default)]
pub struct NodeLink {
    pub mac_addresses: Vec<String>,
    /// While this is set, the pauses between tries are short: a trial or a download waits for the hub.
    pub is_urgent: AtomicBool,
    /// With the current certificate.
    pub dialer: parking_lot::Mutex<Option<Arc<Dialer>>>,
    /// Why the last try failed.
    pub error: parking_lot::Mutex<String>,
    pub bases: session::Bases,
    /// Gives the hubs' addresses in its own config. A simulated node has none, and takes none from the fleet's either.
    pub own_hubs: Option<Box<dyn Fn() -> Vec<String> + Send + Sync>>,
    pub needs_ca: bool,
}

impl NodeLink {
    /// The addresses in `kvstoreParams`: the fleet's as its orders name them, and its own.
    pub fn more_hubs(&self, inbox: &Inbox) -> Vec<String> {
        let named = inbox.orders.node.iter().flat_map(|it| it.hubs.iter().cloned());
        self.own_hubs.as_ref().map(|own| named.chain(own()).collect()).unwrap_or_default()
    }
}

fn reason(error: &anyhow::Error) -> Option<RefusalReason> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.reason)
}

fn signing_request(key: &str) -> Result<String> {
    Ok(CertificateParams::default().serialize_request(&KeyPair::from_pem(key)?)?.pem()?)
}

impl<'a> Link<'a> {
    pub fn new(options: &'a Options, folder: &'a Folder, node: Option<&'a NodeLink>) -> Result<Self> {
        let mut identity: Identity = folder.load()?;
        let has_joined = !identity.certificate.is_empty();
        match &options.name {
            Some(name) if has_joined && *name != identity.name => {
                bail!(
                    "the state folder belongs to {}, not to {name}; give each agent a folder of its own",
                    identity.name
                )
            }
            Some(name) => identity.name.clone_from(name),
            None if node.is_some() => {}
            None => ensure!(has_joined, "this agent has not joined yet; give it --name as well as --join"),
        }
        if node.is_none() || options.name.is_some() {
            names::dns_label(&identity.name).map_err(|why| anyhow::anyhow!("--name: {why}"))?;
        }
        let joining = options.token.as_ref().filter(|token| !has_joined || !identity.is_of(&token.ca));
        ensure!(
            has_joined || joining.is_some(),
            "this agent has not joined yet; give it --join with a line from `waveguide token create`"
        );
        Ok(Self { options, folder, identity, joining, node })
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    fn more_hubs(&self, inbox: &Inbox) -> Vec<String> {
        self.node.map(|node| node.more_hubs(inbox)).unwrap_or_default()
    }

    pub fn saved_state(&self) -> Result<Progress> {
        let (saved, token_id) = (self.folder.load::<Progress>()?, self.identity.token_id.clone());
        Ok(if saved.token_id == token_id { saved } else { Progress { token_id, ..Progress::default() } })
    }

    /// Joins, if that is due. The earlier identity stays until the new one is issued.
    pub async fn enrol(&mut self) -> Result<()> {
        let Some(token) = self.joining.take() else { return Ok(()) };
        if self.identity.joining_key.is_empty() {
            self.identity.joining_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem();
            self.folder.save(&self.identity).await?;
        }
        let request = JoinRequest {
            versions: VERSIONS.into(),
            token_id: token.id.clone(),
            secret: token.secret.clone(),
            name: if self.node.is_some() { self.options.name.clone().unwrap_or_default() } else { self.name().into() },
            mac_addresses: self.node.map(|node| node.mac_addresses.clone()).unwrap_or_default(),
            csr: signing_request(&self.identity.joining_key)?,
        };
        let mut backoff = Backoff::default();
        let path = if self.node.is_some() { JOIN_NODE_PATH } else { JOIN_PATH };
        let issued = loop {
            let dialer = Dialer::new(self.options, &token.hubs, &token.ca, None)?.or(self.more_hubs(&Inbox::default()));
            let error = match Box::pin(dialer.post(path, &request)).await {
                Ok(issued) => break issued,
                Err(error) => error,
            };
            if error.is::<tls::Stranger>()
                || !matches!(reason(&error), None | Some(RefusalReason::Unavailable | RefusalReason::NotAccepted))
            {
                return Err(error).context("cannot join");
            }
            self.pause(&mut backoff, &error).await;
        };
        let joined = Identity {
            name: if request.name.is_empty() { issued.name.clone() } else { request.name },
            hubs: token.hubs.clone(),
            ca_fingerprint: token.ca.clone(),
            token_id: token.id.clone(),
            ..Identity::default()
        };
        self.identity = joined.certified(issued, self.identity.joining_key.clone())?;
        tracing::info!(name = self.identity.name, "joined the hub");
        self.folder.save(&self.identity).await
    }

    /// Stays connected. Returns `Ok` if the hub no longer knows the agent and there is a new token to join with.
    pub async fn serve(
        &mut self,
        clock: &HubClock,
        inbox: watch::Sender<Inbox>,
        mut outbox: watch::Receiver<Option<Arc<[u8]>>>,
    ) -> Result<()> {
        let bases = self.node.map(|node| node.bases.clone()).unwrap_or_default();
        let news = session::News { is_connected: self.options.is_connected.clone(), bases, ..Default::default() };
        let (mut backoff, mut peers) = (Backoff::default(), news.peers.subscribe());
        // An identity from an older agent lacks it, and a renewal brings it.
        if self.node.is_some_and(|node| node.needs_ca) && self.identity.ca.is_empty() {
            self.identity.renew_at = Time(0);
        }
        loop {
            let began = Instant::now();
            let identity = &self.identity;
            let dialer = Dialer::new(
                self.options,
                &[&identity.hubs[..], &identity.peers].concat(),
                &identity.ca_fingerprint,
                Some((&identity.certificate, &identity.key)),
            )
            .context(
                "the agent's certificate or key is damaged; empty the state folder and join with a --replace token",
            )?;
            let dialer = Arc::new(dialer.or(self.more_hubs(&inbox.borrow())));
            self.node.iter().for_each(|node| *node.dialer.lock() = Some(dialer.clone()));
            let ended = match identity.renew_at {
                Time(0) => Box::pin(self.renew(&dialer)).await,
                renew_at => tokio::select! {
                    ended = session::run(&dialer, clock, &inbox, &mut outbox, &news, renew_at) => {
                        ended.map(|()| self.identity.renew_at = Time(0))
                    }
                    Err(error) = self.remember(&mut peers) => return Err(error),
                },
            };
            news.is_connected.store(false, Ordering::Relaxed);
            backoff.note_uptime(began.elapsed());
            let Err(error) = ended else { continue };
            match reason(&error) {
                Some(RefusalReason::CertificateExpired) => self.identity.renew_at = Time(0),
                Some(RefusalReason::Revoked | RefusalReason::ForeignCertificate) => {
                    // A node that goes by its address has only its image's token. Unknown again, it awaits approval.
                    let asks_again = self.node.is_some() && self.options.name.is_none();
                    self.joining =
                        self.options.token.as_ref().filter(|token| asks_again || token.id != self.identity.token_id);
                    if asks_again {
                        self.pause(&mut backoff, &error).await;
                    }
                    return self.joining.map(drop).ok_or(error).context("the hub refuses this agent");
                }
                _ => {}
            }
            self.pause(&mut backoff, &error).await;
        }
    }

    async fn pause(&self, backoff: &mut Backoff, error: &anyhow::Error) {
        self.node.iter().for_each(|node| *node.error.lock() = format!("{error:#}"));
        backoff.wait(error, self.node.is_some_and(|node| node.is_urgent.load(Ordering::Relaxed))).await;
    }

    /// Keeps the addresses of hubs that the token does not name, so that they outlast a restart.
    async fn remember(&mut self, peers: &mut watch::Receiver<Vec<String>>) -> Result<()> {
        while peers.changed().await.is_ok() {
            let mut named = peers.borrow_and_update().clone();
            named.retain(|url| !self.identity.hubs.contains(url) && url.parse::<http::Uri>().is_ok());
            if named != self.identity.peers {
                self.identity.peers = named;
                Box::pin(self.folder.save(&self.identity)).await?;
            }
        }
        Ok(())
    }

    async fn renew(&mut self, dialer: &Dialer) -> Result<()> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem();
        let issued = dialer.post(RENEW_PATH, &RenewRequest { csr: signing_request(&key)? }).await?;
        // The old key stops working once the new one is used, so the new one must be on disk by then.
        let renewed = self.identity.clone().certified(issued, key)?;
        self.folder.save(&renewed).await?;
        self.identity = renewed;
        tracing::info!("renewed the certificate");
        Ok(())
    }
}
