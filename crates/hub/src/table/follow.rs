//! Keeps a cache in step with the store: one list, then watches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{AsyncBufReadExt, TryStreamExt};
use http::Method;
use kube::{Client, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use waveguide_api::kinds::Kind;
use waveguide_api::{Key, Object};
use waveguide_store::Store;

use super::{State, Table, revision};
use crate::head::Head;
use crate::rest;

const WATCH_SECONDS: u64 = 290;
/// How long a watch of the embedded store is waited for. A list of a large fleet takes longer.
const WATCH_LAG: Duration = Duration::from_secs(1);
/// How often a kind that is not installed is asked for again.
const PROBE: Duration = Duration::from_secs(3);

/// Which objects a table follows.
#[derive(Clone, Default)]
pub struct Scope {
    /// Empty for all.
    pub namespace: String,
    /// A selector, as a parameter of a URL.
    pub selector: String,
    /// Whether the API server may lack the kind.
    pub is_optional: bool,
    /// Whether the objects are an OCM hub's, of which less is kept.
    pub is_ocm: bool,
}

impl Scope {
    pub fn ocm(selector: &str, is_optional: bool) -> Self {
        Self { selector: selector.into(), is_optional, is_ocm: true, ..Self::default() }
    }
}

impl<T: Object> Table<T> {
    fn url(&self, parameters: &str) -> String {
        let all = Vec::from_iter([self.scope.selector.as_str(), parameters].into_iter().filter(|it| !it.is_empty()));
        T::path(&self.scope.namespace, "") + if all.is_empty() { "" } else { "?" } + &all.join("&")
    }

    /// Whether a refusal only means that an optional kind is not installed. One whose objects have not been seen to go
    /// is still there, whatever a server that is starting says.
    async fn is_absent(&self, error: &kube::Error) -> bool {
        if !self.scope.is_optional || !self.state.lock().objects.is_empty() {
            return false;
        } else if rest::code(error) != 403 {
            return rest::code(error) == 404;
        }
        // Rights are checked before existence.
        rest::serves(&self.client, &T::api_version(&()), T::PLURAL).await == Some(false)
    }

    /// Catches up with everything that the store has acknowledged so far.
    pub async fn refresh(&self) -> Result<()> {
        let listed = self.list().await;
        let is_absent = match &listed {
            Err(error) if self.is_absent(error).await => true,
            _ => listed.map(|()| false)?,
        };
        self.note_served(!is_absent);
        Ok(())
    }

    fn note_served(&self, is_served: bool) {
        if self.is_served.swap(is_served, Ordering::Relaxed) != is_served {
            (self.on_change)(&Key::default());
        }
    }

    async fn list(&self) -> Result<()> {
        let (path, mut present) = (self.url(""), BTreeSet::new());
        let listed = rest::each_text(&self.client, &path, |text| {
            let metadata = Head::of(text.get()).map_err(kube::Error::SerdeError)?.metadata;
            self.absorb_text(&metadata, text);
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
        match store {
            Some(store) if tokio::time::timeout(WATCH_LAG, self.catch_up_with(store)).await.is_ok() => Ok(()),
            _ => self.refresh().await,
        }
    }

    pub(super) async fn catch_up_with(&self, store: &Store) {
        let last = store.last_change(Kind::of::<T>());
        while self.state.lock().mark < last {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Follows one watch to its end.
    async fn watch(&self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Line<'a> {
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let mark = self.state.lock().mark;
        let path = self
            .url(&format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={mark}"));
        let mut lines =
            std::pin::pin!(self.client.request_stream(rest::request(Method::GET, &path, &())?).await?.lines());
        anyhow::ensure!(self.is_served(), "the kind has been installed");
        self.note_current(true);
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

    /// Says whether that is news.
    fn note_current(&self, is_current: bool) -> bool {
        let is_news = self.is_current.swap(is_current, Ordering::Relaxed) != is_current;
        is_news.then(|| (self.on_change)(&Key::default())).is_some()
    }

    async fn follow(self: Arc<Self>) {
        loop {
            let ended = tokio::time::timeout(Duration::from_secs(WATCH_SECONDS + 10), self.watch()).await;
            let mut pause = Duration::from_millis(100);
            tokio::time::sleep(pause).await;
            let Err(error) = ended.map_err(anyhow::Error::from).flatten() else { continue };
            if let Some(error) = error.downcast_ref()
                && self.is_absent(error).await
            {
                self.note_served(false);
                self.note_current(true);
                tokio::time::sleep(PROBE).await;
                continue;
            }
            tracing::debug!(kind = T::KIND, %error, "the watch broke");
            while let Err(error) = self.refresh().await {
                if self.note_current(false) {
                    tracing::warn!(kind = T::KIND, error = rest::describe(&error), "cannot read the store; retrying");
                }
                pause = (pause * 2).min(Duration::from_secs(5));
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// Holds nothing until it is refreshed.
    pub fn new(client: &Client, scope: Scope, on_change: impl Fn(&Key) + Send + Sync + 'static) -> Arc<Self> {
        let (state, on_change) = (Mutex::new(State { is_drained: true, ..State::default() }), Box::new(on_change));
        Arc::new(Self {
            client: client.clone(),
            scope,
            state,
            on_change,
            is_current: true.into(),
            is_served: false.into(),
        })
    }

    /// Lists the objects, and follows them until `stop`.
    pub async fn open(
        client: &Client,
        scope: Scope,
        on_change: impl Fn(&Key) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) -> Result<Arc<Self>> {
        let table = Self::new(client, scope, on_change);
        table.refresh().await?;
        tokio::spawn(stop.clone().run_until_cancelled_owned(table.clone().follow()));
        Ok(table)
    }

    /// The same, with an error that says what to do.
    pub async fn load(
        client: &Client,
        scope: Scope,
        on_change: impl Fn(&Key) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let advice = match scope.is_ocm {
            true => "--ocm needs an OCM hub with its policy framework, and TALM's CRDs",
            false => "run `waveguide crds | kubectl apply -f -` against it",
        };
        Self::open(client, scope, on_change, stop).await.map_err(|error| match rest::code(&error) {
            404 => anyhow::anyhow!("the API server has no kind {}; {advice}", T::KIND),
            _ => anyhow::anyhow!("cannot list {}: {}", T::PLURAL, rest::describe(&error)),
        })
    }
}
