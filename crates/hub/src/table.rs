//! Caches of the store, one for each kind. Writes go through them, so the hub reads its own writes at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{AsyncBufReadExt, TryStreamExt};
use http::Method;
use kube::{Client, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, ObjectMeta};
use waveguide_planner::Objects;
use waveguide_store::Store;

use crate::gateway::Seats;
use crate::head::Head;
use crate::{rest, slim};

const WATCH_SECONDS: u64 = 290;

pub struct Table<T> {
    client: Client,
    /// Empty for all.
    namespace: String,
    state: Mutex<State<T>>,
    on_change: Box<dyn Fn(&Key) + Send + Sync>,
    is_current: AtomicBool,
}

#[derive(Default)]
struct State<T> {
    objects: Objects<T>,
    /// Every change up to this revision is in `objects`. Anything older that arrives is stale.
    mark: u64,
    /// These exist, but do not fit their type. An earlier version stands in, if there was one.
    unreadable: BTreeSet<Key>,
    changed: BTreeSet<Key>,
}

fn revision(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<T: Object> Table<T> {
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.state.lock().objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.state.lock().objects.values().cloned().collect()
    }

    /// Whether it can list the kind, and read every object of it.
    pub fn is_whole(&self) -> bool {
        self.is_current.load(Ordering::Relaxed) && self.state.lock().unreadable.is_empty()
    }

    /// What has changed since the last call, with `None` for what is gone.
    pub fn drain(&self) -> Vec<(Key, Option<Arc<T>>)> {
        let mut state = self.state.lock();
        std::mem::take(&mut state.changed)
            .into_iter()
            .map(|key| (key.clone(), state.objects.get(&key).cloned()))
            .collect()
    }

    fn put(&self, state: &mut State<T>, key: Key, object: Option<Arc<T>>) {
        match object {
            Some(object) => state.objects.insert(key.clone(), object),
            None => state.objects.remove(&key),
        };
        state.unreadable.remove(&key);
        (self.on_change)(&key);
        state.changed.insert(key);
    }

    fn is_news(state: &State<T>, meta: &ObjectMeta) -> bool {
        let held = state.objects.get(&Key::of(meta)).map_or(0, |held| revision(held.meta()));
        revision(meta) > held.max(state.mark)
    }

    /// Takes in an object that the store has just given.
    pub fn absorb(&self, mut object: T) -> Arc<T> {
        slim::trim(&mut object);
        // A clone sheds the spare capacity that parsing leaves in every list, which is most of a report.
        let (object, mut state) = (Arc::new(object.clone()), self.state.lock());
        if Self::is_news(&state, object.meta()) {
            self.put(&mut state, object.key(), Some(object.clone()));
        }
        object
    }

    fn absorb_text(&self, meta: &ObjectMeta, text: &RawValue) {
        if !Self::is_news(&self.state.lock(), meta) {
            return;
        }
        match serde_json::from_str(text.get()) {
            Ok(object) => _ = self.absorb(object),
            Err(error) => {
                tracing::error!(kind = T::KIND, name = %Key::of(meta), %error, "cannot read this object; fix or delete it");
                self.state.lock().unreadable.insert(Key::of(meta));
            }
        }
    }

    /// Asks the store, not the cache.
    pub async fn fetch(&self, key: &Key) -> Result<Option<Arc<T>>> {
        Ok(rest::get(&self.client, key).await?.map(|object| self.absorb(object)))
    }

    /// Asks the store, and leaves in what the cache drops.
    pub async fn fetch_whole(&self, key: &Key) -> Result<Option<T>> {
        rest::get(&self.client, key).await
    }

    /// Saves an object in which the store changes nothing but metadata, and so does not read the rest back.
    pub async fn replace(&self, mut object: T) -> Result<()> {
        let answer = rest::text(&self.client, Method::PUT, &rest::path::<T>(&object.key()), &object).await?;
        *object.meta_mut() = Head::of(&answer).map_err(kube::Error::SerdeError)?.metadata;
        self.absorb(object);
        Ok(())
    }

    pub async fn save(&self, object: &T) -> Result<Arc<T>> {
        Ok(self.absorb(rest::save(&self.client, object).await?))
    }

    /// Fails with a conflict if the object has changed since `of` was read.
    pub async fn save_status(&self, of: &T, status: &impl Serialize) -> Result<Arc<T>> {
        #[derive(Serialize)]
        struct Body<S> {
            #[serde(flatten)]
            head: Value,
            status: S,
        }
        let body =
            Body { head: json!({"apiVersion": T::api_version(&()), "kind": T::KIND, "metadata": of.meta()}), status };
        let path = format!("{}/status", rest::path::<T>(&of.key()));
        Ok(self.absorb(rest::call(&self.client, Method::PUT, &path, &body).await?))
    }

    pub async fn patch(&self, key: &Key, patch: &Value) -> Result<Arc<T>> {
        Ok(self.absorb(rest::call(&self.client, Method::PATCH, &rest::path::<T>(key), patch).await?))
    }

    pub async fn patch_status(&self, key: &Key, patch: &Value) -> Result<()> {
        let path = format!("{}/status", rest::path::<T>(key));
        rest::call(&self.client, Method::PATCH, &path, patch).await.map(|object| _ = self.absorb(object))
    }

    /// Patches the object only if it has not changed since `of` was read.
    pub async fn amend(&self, of: &T, mut patch: Value) -> Result<Arc<T>> {
        patch["metadata"]["resourceVersion"] = json!(of.meta().resource_version);
        self.patch(&of.key(), &patch).await
    }

    /// Deletes the object only if it has not changed since `of` was read.
    pub async fn delete(&self, of: &T) -> Result<()> {
        let options = json!({"preconditions": {"resourceVersion": of.meta().resource_version}});
        rest::unless(
            404,
            rest::call::<Value>(&self.client, Method::DELETE, &rest::path::<T>(&of.key()), &options).await,
        )
        .map(drop)
    }

    /// Catches up with everything that the store has acknowledged so far.
    pub async fn refresh(&self) -> Result<()> {
        let (path, mut present) = (Kind::of::<T>().path(&self.namespace, ""), BTreeSet::new());
        let listed = rest::each(&self.client, &path, |text: Box<RawValue>| {
            let metadata = Head::of(text.get()).map_err(kube::Error::SerdeError)?.metadata;
            self.absorb_text(&metadata, &text);
            present.insert(Key::of(&metadata));
            Ok(())
        });
        let listed_at = listed.await?.resource_version.parse().unwrap_or(0);
        let mut state = self.state.lock();
        let gone =
            state.objects.iter().filter(|(key, held)| !present.contains(key) && revision(held.meta()) <= listed_at);
        for key in Vec::from_iter(gone.map(|(key, _)| key.clone())) {
            self.put(&mut state, key, None);
        }
        state.unreadable.retain(|key| present.contains(key));
        state.mark = state.mark.max(listed_at);
        Ok(())
    }

    /// The same, for a large kind. The embedded store says how far its watch must get, which usually saves the list.
    pub async fn refresh_with(&self, store: Option<&Store>) -> Result<()> {
        if let Some(last) = store.map(|store| store.last_change(Kind::of::<T>())) {
            for _ in 0..20 {
                if self.state.lock().mark >= last {
                    return Ok(());
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        self.refresh().await
    }

    /// Follows one watch to its end.
    async fn watch(&self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Line<'a> {
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let (all, mark) = (Kind::of::<T>().path(&self.namespace, ""), self.state.lock().mark);
        let path =
            format!("{all}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={mark}");
        let mut lines =
            std::pin::pin!(self.client.request_stream(rest::request(Method::GET, &path, &())?).await?.lines());
        self.is_current.store(true, Ordering::Relaxed);
        while let Some(line) = lines.try_next().await? {
            let Head { r#type, metadata, .. } = Head::of(&line)?;
            anyhow::ensure!(r#type != "ERROR", "{line}");
            if matches!(r#type.as_str(), "ADDED" | "MODIFIED") && Self::is_news(&self.state.lock(), &metadata) {
                self.absorb_text(&metadata, serde_json::from_str::<Line>(&line)?.object);
            }
            let mut state = self.state.lock();
            let held = state.objects.get(&Key::of(&metadata)).map_or(0, |held| revision(held.meta()));
            if r#type == "DELETED" && revision(&metadata) >= held {
                self.put(&mut state, Key::of(&metadata), None);
            }
            state.mark = state.mark.max(revision(&metadata));
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>) {
        loop {
            let ended = tokio::time::timeout(Duration::from_secs(WATCH_SECONDS + 10), self.watch()).await;
            let mut pause = Duration::from_millis(100);
            tokio::time::sleep(pause).await;
            if let Err(error) = ended.map_err(anyhow::Error::from).flatten() {
                tracing::debug!(kind = T::KIND, %error, "the watch broke");
                while let Err(error) = self.refresh().await {
                    if self.is_current.swap(false, Ordering::Relaxed) {
                        tracing::warn!(
                            kind = T::KIND,
                            error = rest::describe(&error),
                            "cannot read the store; retrying"
                        );
                    }
                    pause = (pause * 2).min(Duration::from_secs(5));
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }

    /// Lists a namespace, or all, and follows it until `stop`.
    pub async fn open(
        client: &Client,
        namespace: &str,
        on_change: impl Fn(&Key) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) -> Result<Arc<Self>> {
        let (state, on_change, namespace) = (Mutex::default(), Box::new(on_change), namespace.into());
        let table = Arc::new(Self { client: client.clone(), namespace, state, on_change, is_current: true.into() });
        table.refresh().await?;
        tokio::spawn(stop.clone().run_until_cancelled_owned(table.clone().follow()));
        Ok(table)
    }

    async fn load(
        client: &Client,
        on_change: impl Fn(&Key) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        Self::open(client, "", on_change, stop).await.map_err(|error| match rest::code(&error) {
            404 => anyhow::anyhow!(
                "the API server has no kind {}; run `waveguide crds | kubectl apply -f -` against it",
                T::KIND
            ),
            _ => anyhow::anyhow!("cannot list {}: {}", T::PLURAL, rest::describe(&error)),
        })
    }
}

/// `for_agents` says whether a change concerns the connection of the target with that name.
macro_rules! tables {
    ($($field:ident: $kind:ty, for_agents: $for_agents:literal;)*) => {
        pub struct Tables {
            $(pub $field: Arc<Table<$kind>>,)*
            /// Rings on any change.
            pub bell: Arc<Notify>,
        }

        impl Tables {
            pub async fn load(client: &Client, seats: &Arc<Seats>, stop: &CancellationToken) -> anyhow::Result<Self> {
                let bell = Arc::new(Notify::new());
                let ring = |for_agents: bool| {
                    let (bell, seats) = (bell.clone(), seats.clone());
                    move |key: &Key| {
                        bell.notify_one();
                        if for_agents {
                            seats.nudge(&key.name);
                        }
                    }
                };
                Ok(Self { $($field: Table::load(client, ring($for_agents), stop).await?,)* bell })
            }

            pub fn are_current(&self) -> bool {
                $(self.$field.is_current.load(Ordering::Relaxed))&&*
            }

            pub fn have_unreadable(&self) -> bool {
                $(!self.$field.state.lock().unreadable.is_empty())||*
            }
        }
    };
}

tables! {
    clusters: ManagedCluster, for_agents: true;
    reports: TargetReport, for_agents: true;
    assignments: Assignment, for_agents: true;
    contents: PolicyContent, for_agents: false;
    cluster_sets: ManagedClusterSet, for_agents: false;
    set_bindings: ManagedClusterSetBinding, for_agents: false;
    placements: Placement, for_agents: false;
    rules: PlacementRule, for_agents: false;
    policies: Policy, for_agents: false;
    policy_sets: PolicySet, for_agents: false;
    bindings: PlacementBinding, for_agents: false;
    upgrades: ClusterGroupUpgrade, for_agents: false;
    nodes: ManagedNode, for_agents: false;
    topologies: Topology, for_agents: false;
    budgets: DisruptionBudget, for_agents: false;
    windows: MaintenanceWindow, for_agents: false;
    rollouts: Rollout, for_agents: false;
    sites: ClusterInstance, for_agents: false;
    sources: GitSource, for_agents: false;
    tokens: JoinToken, for_agents: false;
    ledgers: Ledger, for_agents: false;
    fleets: Fleet, for_agents: false;
}
