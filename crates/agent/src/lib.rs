//! The agent. Its link talks to the hub, and its runtime evaluates a cluster's policies or keeps a node's slots. Each
//! carries on while the other waits.

pub mod backup;
mod clock;
mod errands;
pub mod grant;
mod grpc;
mod journal;
pub mod kubernetes;
mod link;
mod local;
pub mod node;
pub mod precache;
mod runtime;
mod state;
mod trim;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use tokio::sync::watch;
use waveguide_api::resources::{ClusterFacts, Observed};
use waveguide_api::token::Token;
use waveguide_policy::{Cluster, Read};

pub use link::tls::config as pinned_tls;
pub use local::{HOLD_FILE, NeighboursCommand};

#[derive(Clone, Default)]
pub struct Options {
    /// Needed only until the agent has joined, like `token`.
    pub name: Option<String>,
    pub token: Option<Token>,
    /// Replaces the token's addresses.
    pub hubs: Vec<String>,
    /// `None` keeps nothing, for simulation.
    pub state_dir: Option<PathBuf>,
    /// A folder that outlasts the state folder, for a copy of the identity.
    pub spare_dir: Option<PathBuf>,
    pub read_only: bool,
    /// Whether to ignore the proxy variables.
    pub direct: bool,
    pub neighbours: Option<NeighboursCommand>,
    /// Kept true while a hub has welcomed the agent.
    pub is_connected: Arc<AtomicBool>,
}

/// A cluster's orders, at one pass.
pub struct Duty<'a> {
    inbox: &'a grant::Inbox,
    /// The document of its ManifestWork.
    work: Option<Arc<str>>,
    /// Asked before each write.
    may_write: &'a (dyn Fn() -> bool + Sync),
    folder: &'a state::Folder,
}

/// A cluster that can say when it changes.
pub trait Site: Cluster {
    /// Called before each pass.
    fn facts(&mut self) -> impl Future<Output = ClusterFacts> + Send;

    /// Called after each pass, to do and report what is no policy: updates, errands and ManifestWorks.
    fn tend(&mut self, _: Duty<'_>, _: &mut Observed) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Replaces what [`Site::changed`] looks out for.
    fn watch(&mut self, reads: BTreeSet<Read>);

    /// Waits until another pass is called for, and says what changed. It may be cancelled without loss.
    fn changed(&mut self) -> impl Future<Output = Vec<Read>> + Send;
}

/// Runs until the hub refuses the agent for good, or its state cannot be kept. Dropping it at any point is safe.
pub async fn run(options: Options, mut site: impl Site) -> Result<()> {
    let folder = state::Folder::open(options.state_dir.as_deref())?;
    let folder = Box::pin(folder.with_spare(options.spare_dir.as_deref())).await?;
    let mut link = link::Link::new(&options, &folder, None)?;
    loop {
        link.enrol().await?;
        let saved = link.saved_state()?;
        let clock = clock::HubClock::resume(saved.clock);
        let (inbox, received) = watch::channel(saved.inbox.clone());
        let (observed, outbox) = watch::channel(None);
        let name = link.name().to_owned();
        let (sensed, local) = watch::channel(local::look(&options, &name).await);
        let runtime = runtime::Runtime {
            folder: &folder,
            clock: &clock,
            options: &options,
            received,
            observed,
            local,
            journals: folder.load()?,
        };
        tokio::select! {
            result = local::follow(&options, &name, &sensed) => return result,
            result = runtime.run(&mut site, saved) => return result,
            revoked = link.serve(&clock, inbox, outbox) => revoked?,
        }
    }
}
