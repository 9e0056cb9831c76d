//! A real cluster, through its API server.

mod api;
mod facts;
mod platform;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use waveguide_api::resources::ClusterFacts;
use waveguide_olm::install::{self, Offers, Settings};
use waveguide_policy::Read;

use crate::Site;

/// Watches tell of most trouble at once. This catches an API server that has merely gone silent.
const PROBE: Duration = Duration::from_secs(60);
const PROBE_WHILE_DOWN: Duration = Duration::from_secs(3);

pub struct Kubernetes {
    client: kube::Client,
    read_only: bool,
    /// By `apiVersion`, for one pass.
    discovery: BTreeMap<String, Option<Value>>,
    watches: watches::Watches,
    facts: ClusterFacts,
    /// What the facts rest on.
    fact_reads: Vec<Read>,
    probe_at: Instant,
    /// Whether a write with an unknown field is refused.
    is_strict: bool,
    /// Whom writes impersonate.
    user: Option<String>,
    offers: Offers,
}

impl Kubernetes {
    /// With `read_only`, no write gets past this type, whatever asks for it.
    pub fn new(client: kube::Client, read_only: bool) -> Self {
        Self {
            watches: watches::Watches::new(client.clone()),
            client,
            read_only,
            discovery: BTreeMap::new(),
            facts: ClusterFacts::default(),
            fact_reads: Vec::new(),
            probe_at: Instant::now(),
            is_strict: true,
            user: None,
            offers: Offers::default(),
        }
    }

    /// Plays OLM's part on the same cluster, unless that has a real one. It needs no hub, and has a thread of its own,
    /// so that resolving holds up no report. It runs until it is dropped, and gives a result only if it crashes.
    pub fn olm(&self, settings: Settings) -> impl Future<Output = anyhow::Error> + use<> {
        let platform = Self { is_strict: false, ..Self::new(self.client.clone(), self.read_only) };
        let (offers, stop, runtime) =
            (self.offers.clone(), CancellationToken::new(), tokio::runtime::Handle::current());
        async move {
            let _guard = stop.clone().drop_guard();
            let work = move || runtime.block_on(stop.run_until_cancelled(install::run(platform, settings, offers)));
            let cause = tokio::task::spawn_blocking(work).await.err().map(|error| error.to_string());
            anyhow::anyhow!("the operator installer stopped: {}", cause.unwrap_or_default())
        }
    }
}

impl Site for Kubernetes {
    async fn facts(&mut self) -> ClusterFacts {
        self.discovery.clear();
        if self.probe_at <= Instant::now() {
            match self.gather().await {
                Ok(facts) => (self.facts, self.probe_at) = (facts, Instant::now() + PROBE),
                Err(error) => {
                    if self.facts.error.is_empty() {
                        tracing::warn!(%error, "cannot reach the cluster's API server");
                    }
                    self.facts.error = format!("The agent cannot reach its API server: {error}");
                    self.probe_at = Instant::now() + PROBE_WHILE_DOWN;
                }
            }
        }
        self.facts.clone()
    }

    fn watch(&mut self, mut reads: BTreeSet<Read>) {
        reads.extend(self.fact_reads.iter().cloned());
        self.watches.set(&reads);
    }

    async fn changed(&mut self) -> Vec<Read> {
        let changes = tokio::time::timeout_at(self.probe_at, self.watches.next()).await.unwrap_or_default();
        let is_fact = |change: &Read| {
            change.resource.kind == "ClusterClaim" || self.fact_reads.iter().any(|read| read.overlaps(change))
        };
        if changes.iter().any(is_fact) {
            self.probe_at = Instant::now();
        }
        changes
    }
}
