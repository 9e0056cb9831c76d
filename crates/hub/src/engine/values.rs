//! The ConfigMaps and Secrets that hub templates read. A kind is followed in a namespace only once a template has
//! asked for it there, so the hub neither holds nor needs the right to read all others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;
use waveguide_api::resources::{ConfigMap, Secret};
use waveguide_api::{Key, Object};
use waveguide_policy::template::{Miss, Query};

use crate::table::{self, Table};
use crate::{Shared, rest};

const RETRY: Duration = Duration::from_secs(5);

/// A kind, and a namespace.
pub type Scope = (String, String);

enum Feed {
    ConfigMaps(Arc<Table<ConfigMap>>),
    Secrets(Arc<Table<Secret>>),
}

struct Shelf {
    feed: Feed,
    objects: BTreeMap<String, Arc<Value>>,
    /// All of them as a list, once that has been asked for.
    list: std::sync::OnceLock<Arc<Value>>,
    _following: DropGuard,
}

#[derive(Default)]
pub struct Values {
    shelves: BTreeMap<Scope, Shelf>,
    wanted: Mutex<BTreeSet<Scope>>,
    /// When to try again, and why if the store refused.
    failed: BTreeMap<Scope, (Instant, Option<String>)>,
    /// The scopes whose refusal has begun or ended.
    pub turned: BTreeSet<Scope>,
}

fn drain<T: Object>(table: &Table<T>) -> Vec<(Key, Option<Value>)> {
    table.drain().into_iter().map(|(key, object)| (key, object.map(|object| json!(object)))).collect()
}

impl Values {
    /// A [`waveguide_policy::place::Shelf`].
    pub fn look_up(&self, query: &Query) -> Result<Arc<Value>, Miss> {
        let scope = (query.kind.clone(), query.namespace.clone());
        match (self.shelves.get(&scope), self.failed.get(&scope)) {
            (Some(shelf), _) if query.name.is_empty() => Ok(shelf
                .list
                .get_or_init(|| Arc::new(json!({"items": Vec::from_iter(shelf.objects.values())})))
                .clone()),
            (Some(shelf), _) => Ok(shelf.objects.get(&query.name).cloned().unwrap_or_default()),
            (None, Some((_, Some(refusal)))) => Err(refusal.as_str().into()),
            (None, _) => {
                self.wanted.lock().insert(scope);
                Err(Miss::NotYet(query.clone()))
            }
        }
    }

    /// Takes in what has changed, and gives the scope and name of each.
    pub fn update(&mut self) -> Vec<(Scope, String)> {
        let mut changed = Vec::new();
        for (scope, shelf) in &mut self.shelves {
            let news = match &shelf.feed {
                Feed::ConfigMaps(table) => drain(table),
                Feed::Secrets(table) => drain(table),
            };
            for (Key { name, .. }, object) in news {
                match object {
                    Some(object) => shelf.objects.insert(name.clone(), Arc::new(object)),
                    None => shelf.objects.remove(&name),
                };
                shelf.list.take();
                changed.push((scope.clone(), name));
            }
        }
        changed
    }

    /// Begins to follow what templates have asked for, and says whether there was any.
    pub async fn load(&mut self, shared: &Shared, client: &kube::Client) -> bool {
        let is_due = |scope: &Scope| self.failed.get(scope).is_none_or(|(at, _)| *at <= Instant::now());
        let due = BTreeSet::from_iter(
            self.wanted.get_mut().iter().chain(self.failed.keys()).filter(|it| is_due(it)).cloned(),
        );
        for scope in &due {
            let ((kind, namespace), stop, bell) = (scope, shared.stop.child_token(), shared.tables.bell.clone());
            let ring = move |_: &Key| bell.notify_one();
            let within = table::Scope { namespace: namespace.clone(), ..Default::default() };
            let feed = match kind.as_str() {
                Secret::KIND => Table::open(client, within, ring, &stop).await.map(Feed::Secrets),
                _ => Table::open(client, within, ring, &stop).await.map(Feed::ConfigMaps),
            };
            let (earlier, mut refusal) = (self.failed.remove(scope).and_then(|(_, refusal)| refusal), None);
            match feed {
                Ok(feed) => {
                    let (objects, list) = Default::default();
                    self.shelves.insert(scope.clone(), Shelf { feed, objects, list, _following: stop.drop_guard() });
                }
                Err(error) => {
                    let why = format!("the hub cannot read the {kind}s of {namespace}: {}", rest::describe(&error));
                    tracing::warn!("{why}");
                    refusal = (rest::code(&error) == 403).then_some(why).or(earlier.clone());
                    self.failed.insert(scope.clone(), (Instant::now() + RETRY, refusal.clone()));
                }
            }
            self.turned.extend((earlier != refusal).then(|| scope.clone()));
            self.wanted.get_mut().remove(scope);
        }
        !due.is_empty()
    }

    /// When [`Values::load`] has something to do.
    pub fn wake(&self) -> Option<Duration> {
        let is_new = self.wanted.lock().iter().any(|scope| !self.failed.contains_key(scope));
        let retries = self.failed.values().map(|(at, _)| at.saturating_duration_since(Instant::now()));
        retries.chain(is_new.then_some(Duration::ZERO)).min()
    }

    /// Stops following the namespaces that no templated policy is in.
    pub fn retain(&mut self, is_used: impl Fn(&str) -> bool) {
        self.shelves.retain(|(_, namespace), _| is_used(namespace));
        self.failed.retain(|(_, namespace), _| is_used(namespace));
    }

    pub async fn refresh(&self) -> kube::Result<()> {
        for shelf in self.shelves.values() {
            match &shelf.feed {
                Feed::ConfigMaps(table) => table.refresh().await?,
                Feed::Secrets(table) => table.refresh().await?,
            }
        }
        Ok(())
    }
}
