//! Watches on what the verdicts rest on. They carry only metadata: the evaluator reads the objects itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{Config, Event, watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use waveguide_policy::{Read, Resource};

/// A kind that is read in more namespaces than this gets one watch on the whole cluster.
const MAX_NAMESPACES: usize = 8;
/// Lets a burst of changes share one pass.
const GATHER: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Pending {
    /// Changes to objects that nothing reads are dropped at once.
    wanted: BTreeSet<Read>,
    changes: BTreeSet<Read>,
    /// When the first of those came.
    since: Option<Instant>,
}

impl Pending {
    fn add(&mut self, change: Read) {
        self.changes.insert(change);
        self.since.get_or_insert_with(Instant::now);
    }
}

pub struct Watches {
    client: kube::Client,
    running: BTreeMap<Read, AbortOnDropHandle<()>>,
    pending: Arc<(Mutex<Pending>, Notify)>,
}

/// The fewest narrow watches that cover the reads.
fn cover(reads: &BTreeSet<Read>) -> BTreeSet<Read> {
    let mut kinds = BTreeMap::<&Resource, BTreeMap<&str, Vec<&str>>>::new();
    for read in reads.iter().filter(|read| super::api::collection(read).is_ok()) {
        kinds.entry(&read.resource).or_default().entry(&read.namespace).or_default().push(&read.name);
    }
    let mut scopes = BTreeSet::new();
    for (resource, namespaces) in kinds {
        if namespaces.len() > MAX_NAMESPACES {
            scopes.insert(Read::new(resource, "", ""));
            continue;
        }
        scopes.extend(namespaces.iter().map(|(namespace, names)| match names[..] {
            [only] if !only.contains([',', '=', '\\']) => Read::new(resource, namespace, only),
            _ => Read::new(resource, namespace, ""),
        }));
    }
    scopes
}

impl Watches {
    pub fn new(client: kube::Client) -> Self {
        Self { client, running: BTreeMap::new(), pending: Arc::default() }
    }

    pub fn set(&mut self, reads: &BTreeSet<Read>) {
        let mut pending = self.pending.0.lock();
        // A change between a first read and this call was dropped, so each new read is looked at once more.
        let new: Vec<Read> = reads.difference(&pending.wanted).cloned().collect();
        if !new.is_empty() {
            new.into_iter().for_each(|read| pending.add(read));
            self.pending.1.notify_one();
        }
        pending.wanted.clone_from(reads);
        let scopes = cover(reads);
        self.running.retain(|scope, _| scopes.contains(scope));
        for scope in scopes {
            let (client, pending) = (self.client.clone(), self.pending.clone());
            self.running
                .entry(scope.clone())
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(follow(client, scope, pending))));
        }
    }

    pub async fn next(&self) -> Vec<Read> {
        gathered(&self.pending).await
    }
}

/// Ready at once for changes that came during a long pass. Otherwise a timer that is due after each pass would always
/// come first, and they would never be seen.
async fn gathered((pending, bell): &(Mutex<Pending>, Notify)) -> Vec<Read> {
    loop {
        let since = pending.lock().since;
        match since.map(|since| GATHER.checked_sub(since.elapsed())) {
            None => bell.notified().await,
            Some(Some(left)) => tokio::time::sleep(left).await,
            Some(None) => break,
        }
    }
    let mut pending = pending.lock();
    pending.since = None;
    std::mem::take(&mut pending.changes).into_iter().collect()
}

async fn follow(client: kube::Client, scope: Read, pending: Arc<(Mutex<Pending>, Notify)>) {
    let Resource { api_version, kind, plural, .. } = &scope.resource;
    let kind = GroupVersionKind::gvk(scope.resource.group(), api_version.rsplit('/').next().unwrap_or_default(), kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, plural);
    let api: Api<PartialObjectMeta<DynamicObject>> = match scope.namespace.as_str() {
        "" => Api::all_with(client, &resource),
        namespace => Api::namespaced_with(client, namespace, &resource),
    };
    let field_selector = (!scope.name.is_empty()).then(|| format!("metadata.name={}", scope.name));
    let mut events = std::pin::pin!(watcher(api, Config { field_selector, ..Config::default() }));
    let mut failures = 0;
    while let Some(event) = events.next().await {
        let change = match &event {
            Ok(Event::Init | Event::InitApply(_)) => continue,
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                let key = waveguide_api::Key::of(&object.metadata);
                Read::new(&scope.resource, &key.namespace, &key.name)
            }
            // Anything may have changed. Where a kind cannot be watched, this makes it polled.
            Ok(Event::InitDone) | Err(_) => scope.clone(),
        };
        {
            let mut state = pending.0.lock();
            if state.wanted.iter().any(|read| read.overlaps(&change)) {
                state.add(change);
                pending.1.notify_one();
            }
        }
        failures = if event.is_ok() { 0 } else { (failures + 1).min(10) };
        if let Err(error) = event {
            tracing::debug!(kind = scope.resource.kind, %error, "a watch failed");
            tokio::time::sleep(Duration::from_secs(failures)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn changes_from_a_long_pass_are_given_without_a_wait_and_once() {
        let pending = <(Mutex<Pending>, Notify)>::default();
        let [early, late] = ["a", "b"].map(|name| Read::new(&Resource::csvs(), "space", name));
        pending.0.lock().add(early.clone());
        pending.0.lock().since = Some(Instant::now() - GATHER * 2);
        pending.0.lock().add(late.clone());
        assert_eq!(gathered(&pending).now_or_never(), Some(vec![early.clone(), late]));
        assert_eq!(gathered(&pending).now_or_never(), None);
        pending.0.lock().add(early.clone());
        assert_eq!(gathered(&pending).await, [early]);
    }
}
