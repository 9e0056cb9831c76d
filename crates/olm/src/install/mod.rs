//! OLM's part, for a cluster that has none.
//!
//! One loop looks at the whole cluster after each change. It remembers nothing that matters between passes, so the
//! agent may die at any write. What to write is worked out by the pure modules, and done by the methods of [`Olm`].

mod api;
mod catalogs;
mod certificates;
mod cleanup;
mod components;
mod crds;
mod csvs;
mod definitions;
mod deployment;
mod groups;
mod json;
mod library;
mod manifests;
mod mirrors;
mod phase;
mod plans;
mod rbac;
mod requirements;
mod safety;
mod status;
mod steps;
mod subscriptions;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use serde_json::Value;
use waveguide_api::Time;
use waveguide_policy::{ApiError, Failure, Read, Resource, meta};

use crate::registry::Registries;
use api::Api;
pub use api::Platform;
pub use catalogs::Offers;

/// OLM is told by these. Its CRDs say nothing, as the agent installs them too.
const RIVALS: [&str; 2] = ["olm-operator", "catalog-operator"];
const MAX_RETRY_SECONDS: i64 = 30;

type Done<T = ()> = Result<T, ApiError>;

pub struct Settings {
    /// Their catalogs serve every namespace.
    pub global_namespaces: Vec<String>,
    pub registries: Registries,
}

struct Olm<P> {
    api: Api<P>,
    global_namespaces: Vec<String>,
    library: library::Library,
    offers: Offers,
    now: Time,
    /// When the next pass is due even if nothing changes.
    wake: Option<Time>,
    derived: cleanup::Derived,
    /// By UID, the plans that are resting after a refusal, and until when.
    resting: BTreeMap<String, Time>,
    /// What this pass could not do.
    faults: BTreeSet<String>,
    has_failed: bool,
}

pub async fn run(platform: impl Platform, settings: Settings, offers: Offers) -> Infallible {
    offers.serve(&settings.global_namespaces);
    let mut olm = Olm {
        api: Api::new(platform),
        global_namespaces: settings.global_namespaces,
        library: library::Library::new(settings.registries),
        offers,
        now: Time::now(),
        wake: None,
        derived: cleanup::Derived::default(),
        resting: BTreeMap::new(),
        faults: BTreeSet::new(),
        has_failed: false,
    };
    let (mut failures, mut standing) = (0, None);
    loop {
        let told = std::mem::take(&mut olm.faults);
        (olm.now, olm.wake) = (Time::now(), None);
        let result = Box::pin(olm.pass()).await;
        olm.api.end_pass();
        let pull = olm.library.end_pass(result.is_ok(), olm.now);
        match result {
            Ok(rival) if standing.as_ref() != Some(&rival) => match standing.insert(rival) {
                Some(rival) => {
                    tracing::warn!(deployment = rival, "OLM runs on this cluster, so the agent leaves operators to it")
                }
                None => tracing::info!("the agent provides OLM on this cluster"),
            },
            result => olm.note("the cluster", result.map(drop)),
        }
        olm.faults.difference(&told).for_each(|fault| tracing::warn!("operators: {fault}"));
        failures = if std::mem::take(&mut olm.has_failed) { (failures + 1).min(8) } else { 0 };
        let retry = (failures > 0).then(|| olm.now.plus((1 << (failures - 1)).min(MAX_RETRY_SECONDS)));
        // An hour bounds what a clock that jumps can delay.
        let wake = [olm.wake, retry, pull].into_iter().flatten().fold(olm.now.plus(3600), Time::min);
        tokio::select! {
            // Only this branch refreshes the cache, so it goes first.
            biased;
            () = olm.api.changed() => {}
            () = olm.library.finished() => {}
            () = tokio::time::sleep(wake.from_now()) => {}
        }
    }
}

impl<P: Platform> Olm<P> {
    fn wake_at(&mut self, time: Time) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// One object's failure holds up no other.
    fn note(&mut self, what: &str, result: Done) {
        let Err(error) = result else { return };
        self.has_failed = true;
        if error.failure != Failure::Conflict {
            self.faults.insert(format!("{what}: {error}"));
        }
    }

    /// Gives the Deployment of a real OLM, if that is why it did nothing.
    async fn pass(&mut self) -> Done<Option<String>> {
        for name in RIVALS {
            if let Some(found) = self.api.named_anywhere(&Resource::deployments(), name).await?.first() {
                let rival = format!("{}/{name}", meta(found, "namespace"));
                self.offers.publish(Err(&rival));
                return Ok(Some(rival));
            }
        }
        if !self.define().await? {
            return Ok(None);
        }
        let sources = self.sources().await?;
        self.offers.publish(Ok(&sources));
        let mut namespaces = BTreeSet::new();
        for kind in
            [Resource::operator_groups(), Resource::subscriptions(), Resource::install_plans(), Resource::csvs()]
        {
            let all = self.api.list(&kind, "").await?;
            let real = all.iter().filter(|it| !waveguide_policy::operators::is_copy(it));
            namespaces.extend(real.map(|it| meta(it, "namespace").to_owned()));
        }
        let result = self.label_targets().await;
        self.note("the labels of namespaces", result);
        let mut is_resolved = true;
        for namespace in &namespaces {
            let result = Box::pin(self.groups(namespace)).await;
            self.note(&format!("the OperatorGroup of {namespace}"), result);
            for csv in self.csvs_in(namespace).await? {
                let result = Box::pin(self.csv(&csv, &sources)).await;
                self.note(&format!("{namespace}/{}", meta(&csv, "name")), result);
            }
            let result = Box::pin(self.subscriptions(namespace, &sources)).await;
            is_resolved &= !result.as_ref().is_err_and(is_passing);
            self.note(&format!("the Subscriptions of {namespace}"), result);
        }
        // A catalog is READY only once no Subscription's status rests on the one before it.
        for source in sources.iter().filter(|_| is_resolved) {
            let result = self.report(source).await;
            self.note("a CatalogSource", result);
        }
        let result = Box::pin(self.mirror()).await;
        self.note("copies of CSVs", result);
        self.sweep().await.map(|()| None)
    }

    /// The objects of a kind in one namespace that are not being deleted.
    async fn living(&mut self, kind: &Resource, namespace: &str) -> Done<Vec<Value>> {
        let all = self.api.list(kind, "").await?;
        Ok(all.iter().filter(|it| meta(it, "namespace") == namespace && !json::is_deleting(it)).cloned().collect())
    }

    /// Without the copies.
    async fn csvs_in(&mut self, namespace: &str) -> Done<Vec<Value>> {
        let all = self.api.list(&Resource::csvs(), "").await?;
        let real =
            all.iter().filter(|it| meta(it, "namespace") == namespace && !waveguide_policy::operators::is_copy(it));
        Ok(real.cloned().collect())
    }
}

/// Whether trying again may be all that it takes.
fn is_passing(error: &ApiError) -> bool {
    matches!(error.failure, Failure::Conflict | Failure::Unavailable)
}

fn place(resource: &Resource, object: &Value) -> Read {
    Read::new(resource, if resource.namespaced { meta(object, "namespace") } else { "" }, meta(object, "name"))
}
