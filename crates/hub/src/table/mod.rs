//! Caches of the store, one for each kind. Writes go through them, so the hub reads its own writes at once.

mod all;
mod follow;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Method;
use kube::{Client, Result};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use waveguide_api::{Key, Object, ObjectMeta};
use waveguide_planner::Objects;

use crate::head::Head;
use crate::{rest, slim};
pub use all::Tables;
pub use follow::Scope;

pub struct Table<T> {
    client: Client,
    scope: Scope,
    state: Mutex<State<T>>,
    on_change: Box<dyn Fn(&Key) + Send + Sync>,
    is_current: AtomicBool,
    is_served: AtomicBool,
}

#[derive(Default)]
struct State<T> {
    objects: Objects<T>,
    /// Every change up to this revision is in `objects`. Anything older that arrives is stale.
    mark: u64,
    /// These exist, but do not fit their type. An earlier version stands in, if there was one.
    unreadable: BTreeSet<Key>,
    changed: BTreeSet<Key>,
    /// Whether anyone asks what has changed.
    is_drained: bool,
    changes: u64,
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

    pub fn objects(&self) -> Objects<T> {
        self.state.lock().objects.clone()
    }

    /// Rises with every change.
    pub fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// Whether it can list the kind, and read every object of it.
    pub fn is_whole(&self) -> bool {
        self.is_current.load(Ordering::Relaxed) && self.state.lock().unreadable.is_empty()
    }

    /// Whether the API server has the kind.
    pub fn is_served(&self) -> bool {
        self.is_served.load(Ordering::Relaxed)
    }

    /// Makes the next [`Table::drain`] give everything, or keeps no list of changes.
    pub fn set_drained(&self, is_drained: bool) {
        let mut state = self.state.lock();
        (state.is_drained, state.changed) =
            (is_drained, state.objects.keys().filter(|_| is_drained).cloned().collect());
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
        state.changes += 1;
        (self.on_change)(&key);
        if state.is_drained {
            state.changed.insert(key);
        }
    }

    fn is_news(state: &State<T>, meta: &ObjectMeta) -> bool {
        let held = state.objects.get(&Key::of(meta)).map_or(0, |held| revision(held.meta()));
        revision(meta) > held.max(state.mark)
    }

    /// Takes in an object that the store has just given.
    pub fn absorb(&self, mut object: T) -> Arc<T> {
        if self.scope.is_ocm {
            slim::trim_for_ocm(&mut object)
        } else {
            slim::trim(&mut object)
        }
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
    pub async fn replace(&self, object: T) -> Result<()> {
        self.store(object).await.map(drop)
    }

    /// Like [`Table::replace`], and gives what the cache then holds. An object that is new is created.
    pub async fn store(&self, mut object: T) -> Result<Arc<T>> {
        let (method, path) = rest::place_of(&object);
        let answer = rest::text(&self.client, method, &path, &object).await?;
        *object.meta_mut() = Head::of(&answer).map_err(kube::Error::SerdeError)?.metadata;
        Ok(self.absorb(object))
    }

    pub async fn save(&self, object: &T) -> Result<Arc<T>> {
        Ok(self.absorb(rest::save(&self.client, object).await?))
    }

    pub async fn create(&self, namespace: &str, object: &RawValue) -> Result<Arc<T>> {
        Ok(self.absorb(rest::call(&self.client, Method::POST, &T::path(namespace, ""), &object).await?))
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

    pub async fn patch(&self, key: &Key, patch: &impl Serialize) -> Result<Arc<T>> {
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

    /// Deletes the object whatever has changed in it. The cache shows it as being deleted until its watch agrees.
    pub async fn discard(&self, key: &Key) -> Result<()> {
        let Some(held) = self.get(key) else { return Ok(()) };
        let options = json!({"preconditions": {"uid": held.id()}});
        rest::unless(404, rest::text(&self.client, Method::DELETE, &rest::path::<T>(key), &options).await)?;
        let mut state = self.state.lock();
        if let Some(mut going) =
            state.objects.get(key).filter(|it| it.id() == held.id() && !it.is_deleting()).map(|it| T::clone(it))
        {
            going.meta_mut().deletion_timestamp = held.meta().creation_timestamp.clone();
            self.put(&mut state, key.clone(), Some(Arc::new(going)));
        }
        Ok(())
    }
}
