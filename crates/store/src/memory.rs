//! The committed objects, and their recent changes for watches.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::RwLock;

use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::Event;
use waveguide_api::{Key, Labels, Time};

use crate::packed::Packed;

/// The changes kept for each kind. A watch that falls further behind must list again.
const HISTORY_BYTES: usize = 4 << 20;

/// An object as it is sent, with what selectors and the collector need.
#[derive(Clone, Debug)]
pub struct Stored {
    pub key: Key,
    pub uid: String,
    pub revision: u64,
    generation: i64,
    /// A map would take more room than all the rest.
    labels: Box<[(Box<str>, Box<str>)]>,
    /// The UIDs of its owners. Empty if any is of a kind that this store cannot know about.
    pub owners: Box<[String]>,
    pub created: Time,
    pub deleting: bool,
    pub packed: Packed,
}

impl Stored {
    pub fn new(object: &Value, packed: Packed) -> Self {
        let meta = &object["metadata"];
        let text = |field: &str| meta[field].as_str().unwrap_or_default();
        let owner = |owner: &Value| {
            Kind::of_document(owner["apiVersion"].as_str()?, owner["kind"].as_str()?).ok()?;
            owner["uid"].as_str().map(String::from)
        };
        let label = |(key, value): (&String, &Value)| Some((key.as_str().into(), value.as_str()?.into()));
        let owners: Option<_> = meta["ownerReferences"].as_array().into_iter().flatten().map(owner).collect();
        Self {
            key: Key::new(text("namespace"), text("name")),
            uid: text("uid").into(),
            revision: text("resourceVersion").parse().unwrap_or_default(),
            generation: meta["generation"].as_i64().unwrap_or_default(),
            labels: meta["labels"].as_object().into_iter().flatten().filter_map(label).collect(),
            owners: owners.unwrap_or_default(),
            created: Time::parse(text("creationTimestamp")).unwrap_or_default(),
            deleting: meta["deletionTimestamp"].is_string(),
            packed,
        }
    }

    pub fn labels(&self) -> Labels {
        self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    /// Only the metadata that the store itself sets.
    pub fn stub(&self) -> Value {
        let (uid, revision) = (&self.uid, self.revision.to_string());
        json!({"metadata": {"uid": uid, "resourceVersion": revision, "generation": self.generation, "creationTimestamp": self.created}})
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.packed.json()).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Change {
    pub before: Option<Arc<Stored>>,
    /// For a removal, the last state under a new revision.
    pub after: Arc<Stored>,
    pub removed: bool,
}

impl Change {
    fn weight(&self) -> usize {
        self.after.packed.as_bytes().len() + 512
    }
}

#[derive(Default)]
pub struct Shelf {
    pub objects: BTreeMap<Key, Arc<Stored>>,
    history: VecDeque<Change>,
    history_bytes: usize,
    /// Every change after this revision is in `history`.
    floor: u64,
    last_change: u64,
    changed: watch::Sender<()>,
}

pub struct State {
    pub revision: u64,
    pub shelves: HashMap<&'static str, Shelf>,
}

pub struct Memory {
    pub state: RwLock<State>,
    /// Rings when there may be garbage.
    pub untidy: Notify,
}

impl Memory {
    pub fn new(revision: u64) -> Self {
        let shelves = KINDS.iter().map(|kind| (kind.kind, Shelf { floor: revision, ..Shelf::default() })).collect();
        Self { state: RwLock::new(State { revision, shelves }), untidy: Notify::new() }
    }

    pub fn load(&self, kind: &Kind, stored: Stored) {
        self.state.write().shelves.entry(kind.kind).or_default().objects.insert(stored.key.clone(), Arc::new(stored));
    }

    pub fn revision(&self) -> u64 {
        self.state.read().revision
    }

    pub fn last_change(&self, kind: &Kind) -> u64 {
        self.state.read().shelves[kind.kind].last_change
    }

    pub fn get(&self, kind: &Kind, key: &Key) -> Option<Arc<Stored>> {
        self.state.read().shelves[kind.kind].objects.get(key).cloned()
    }

    /// The revision, and the objects of a namespace or of all.
    pub fn list(&self, kind: &Kind, namespace: &str) -> (u64, Vec<Arc<Stored>>) {
        self.page(kind, namespace, &Key::default(), usize::MAX)
    }

    /// The same, with at most so many of those that follow a key.
    pub fn page(&self, kind: &Kind, namespace: &str, after: &Key, most: usize) -> (u64, Vec<Arc<Stored>>) {
        let (state, first) = (self.state.read(), Key::new(namespace, ""));
        let start = if *after > first { Bound::Excluded(after) } else { Bound::Included(&first) };
        let following = state.shelves[kind.kind].objects.range((start, Bound::Unbounded));
        let inside = following.take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace);
        (state.revision, inside.take(most).map(|(_, stored)| stored.clone()).collect())
    }

    pub fn subscribe(&self, kind: &Kind) -> watch::Receiver<()> {
        self.state.read().shelves[kind.kind].changed.subscribe()
    }

    /// The next changes after a revision. `None` if they are no longer kept, or if it is from another database.
    pub fn since(&self, kind: &Kind, revision: u64) -> Option<Vec<Change>> {
        let state = self.state.read();
        let shelf = &state.shelves[kind.kind];
        let first = shelf.history.partition_point(|change| change.after.revision <= revision);
        (shelf.floor..=state.revision)
            .contains(&revision)
            .then(|| shelf.history.range(first..).take(64).cloned().collect())
    }

    pub fn publish(&self, kind: &Kind, mut change: Change) {
        // Only built-in kinds can be selected by fields outside their metadata.
        if let Some(before) = change.before.as_mut().filter(|_| !kind.is_built_in()) {
            Arc::make_mut(before).packed = Packed::default();
        }
        if (change.removed || change.after.deleting) && !kind.is::<Event>() {
            self.untidy.notify_one();
        }
        let mut state = self.state.write();
        state.revision = change.after.revision;
        let shelf = state.shelves.entry(kind.kind).or_default();
        match change.removed {
            true => shelf.objects.remove(&change.after.key),
            false => shelf.objects.insert(change.after.key.clone(), change.after.clone()),
        };
        shelf.last_change = change.after.revision;
        shelf.history_bytes += change.weight();
        shelf.history.push_back(change);
        while shelf.history_bytes > HISTORY_BYTES
            && let Some(oldest) = shelf.history.pop_front()
        {
            (shelf.floor, shelf.history_bytes) = (oldest.after.revision, shelf.history_bytes - oldest.weight());
        }
        shelf.changed.send_replace(());
    }
}
