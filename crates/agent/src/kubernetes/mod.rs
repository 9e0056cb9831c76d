//! A real cluster, through its API server.

mod api;
mod facts;
mod pivot;
mod platform;
mod updates;
mod watches;
mod works;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use waveguide_api::resources::{ClusterFacts, Observed};
use waveguide_api::{Time, clip};
use waveguide_olm::install::{self, Offers, Settings};
use waveguide_policy::{Failure, Read};

pub use pivot::Pivot;

use crate::errands::Errands;
use crate::{Duty, Site, backup, precache};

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
    errands: Errands,
    pivot: Pivot,
    /// What the latest ManifestWork has made, once that has been loaded, and what its status rests on.
    made: Option<works::Made>,
    work_reads: Vec<Read>,
    /// The time in its conditions, which must not make each report a new one.
    work_began: std::sync::OnceLock<Time>,
    /// When to try a write of an update or a work again.
    retry_at: Option<Instant>,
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
            errands: Errands::default(),
            pivot: Pivot::default(),
            made: None,
            work_reads: Vec::new(),
            work_began: Default::default(),
            retry_at: None,
        }
    }

    /// Says how it pre-caches, backs up, and outlives an image-based upgrade.
    pub fn equipped(mut self, precache: precache::Settings, backup: backup::Settings, pivot: Pivot) -> Self {
        (self.errands.precache, self.errands.backup, self.pivot) = (precache, Some(backup), pivot);
        self
    }

    /// The same cluster, for another task.
    pub(crate) fn another(&self) -> Self {
        Self::new(self.client.clone(), self.read_only)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Plays OLM's part on the same cluster, unless that has a real one. It needs no hub, and has a thread of its own,
    /// so that resolving holds up no report. It runs until it is dropped, and gives a result only if it crashes.
    pub fn olm(&self, settings: Settings) -> impl Future<Output = anyhow::Error> + use<> {
        let platform = Self { is_strict: false, ..self.another() };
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

    async fn tend(&mut self, duty: Duty<'_>, observed: &mut Observed) -> anyhow::Result<()> {
        let (orders, (work, mut is_open)) = (&duty.inbox.orders, self.work(&duty).await?);
        if let Some(order) = orders.grant.as_ref().and_then(|it| it.update.as_ref()).filter(|_| (duty.may_write)())
            && let Err(error) = self.drive(order, duty.may_write).await
        {
            is_open = true;
            for platform in observed.cluster.platform.iter_mut().filter(|_| error.failure != Failure::Conflict) {
                platform.error = format!("its agent cannot write for the update: {}", clip(&error.message, 300));
            }
        }
        self.retry_at = is_open.then(|| Instant::now() + PROBE_WHILE_DOWN);
        let (client, read_only) = (&self.client, self.read_only);
        let touched = |names: &[String]| backup::touched(names, &observed.policies, duty.inbox.content.values());
        observed.errands = self.errands.follow(&orders.errands, || Self::new(client.clone(), read_only), touched);
        (observed.updates, observed.works) = (true, Vec::from_iter(work));
        Ok(())
    }

    fn watch(&mut self, mut reads: BTreeSet<Read>) {
        reads.extend(self.fact_reads.iter().chain(&self.work_reads).cloned());
        self.watches.set(&reads);
    }

    async fn changed(&mut self) -> Vec<Read> {
        let latest = self.retry_at.map_or(self.probe_at, |at| at.min(self.probe_at));
        let changes = tokio::select! {
            changes = tokio::time::timeout_at(latest, self.watches.next()) => changes.unwrap_or_default(),
            () = self.errands.bell.notified() => Vec::new(),
        };
        let is_fact = |change: &Read| {
            change.resource.kind == "ClusterClaim" || self.fact_reads.iter().any(|read| read.overlaps(change))
        };
        if changes.iter().any(is_fact) {
            self.probe_at = Instant::now();
        }
        changes
    }
}
