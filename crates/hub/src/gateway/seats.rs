//! Which targets are connected to this hub. Heartbeats end here; only a lasting change reaches the store.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, Semaphore};

#[derive(Default)]
struct Chart {
    taken: HashMap<String, Arc<Notify>>,
    /// When each left, until the store has that on record.
    left: HashMap<String, Instant>,
}

pub struct Seats {
    seats: Mutex<Chart>,
    /// Writers of one TargetReport take turns. Names share locks, so that strangers cannot make the hub keep any.
    turns: Vec<tokio::sync::Mutex<()>>,
    hasher: RandomState,
    pub token_turn: tokio::sync::Mutex<()>,
    /// A policy edit makes the whole fleet report at once, and a write in flight takes many times its size.
    pub report_writes: Semaphore,
}

impl Default for Seats {
    fn default() -> Self {
        let turns = (0..4096).map(|_| tokio::sync::Mutex::default()).collect();
        Self {
            seats: Mutex::default(),
            turns,
            hasher: RandomState::new(),
            token_turn: Default::default(),
            report_writes: Semaphore::new(64),
        }
    }
}

impl Seats {
    pub async fn turn(&self, name: &str) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(name) as usize % self.turns.len()].lock().await
    }

    /// Tells the target's session to look at the store again.
    pub fn nudge(&self, name: &str) {
        if let Some(bell) = self.seats.lock().taken.get(name) {
            bell.notify_one();
        }
    }

    /// The newest connection wins.
    pub fn take(&self, name: &str) -> Arc<Notify> {
        let (bell, mut seats) = (Arc::new(Notify::new()), self.seats.lock());
        seats.left.remove(name);
        if let Some(older) = seats.taken.insert(name.into(), bell.clone()) {
            older.notify_one();
        }
        bell
    }

    pub fn is_held_by(&self, name: &str, bell: &Arc<Notify>) -> bool {
        self.seats.lock().taken.get(name).is_some_and(|holder| Arc::ptr_eq(holder, bell))
    }

    pub fn leave(&self, name: &str, bell: &Arc<Notify>) {
        let mut seats = self.seats.lock();
        if seats.taken.get(name).is_some_and(|holder| Arc::ptr_eq(holder, bell)) {
            seats.taken.remove(name);
            seats.left.insert(name.into(), Instant::now());
        }
    }

    /// Tells every session to look again.
    pub fn nudge_all(&self) {
        self.seats.lock().taken.values().for_each(|bell| bell.notify_one());
    }

    /// For how long the target has been away from this hub: zero while it is here, `None` if it has not been here lately.
    pub(super) fn absence(&self, name: &str) -> Option<Duration> {
        let seats = self.seats.lock();
        seats.taken.get(name).map(|_| Duration::ZERO).or_else(|| seats.left.get(name).map(Instant::elapsed))
    }

    pub(super) fn leavers(&self) -> Vec<String> {
        self.seats.lock().left.keys().cloned().collect()
    }

    /// Unless it has come and gone again since then.
    pub(super) fn forget(&self, name: &str, before: Instant) {
        let mut seats = self.seats.lock();
        if seats.left.get(name).is_some_and(|at| *at < before) {
            seats.left.remove(name);
        }
    }
}
