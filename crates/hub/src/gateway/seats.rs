//! Which targets are connected to this hub. Heartbeats end here; only a lasting change reaches the store.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, Semaphore};

enum Seat {
    Taken(Arc<Notify>),
    Left(Instant),
}

pub struct Seats {
    seats: Mutex<HashMap<String, Seat>>,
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
        if let Some(Seat::Taken(bell)) = self.seats.lock().get(name) {
            bell.notify_one();
        }
    }

    /// The newest connection wins.
    pub fn take(&self, name: &str) -> Arc<Notify> {
        let bell = Arc::new(Notify::new());
        if let Some(Seat::Taken(older)) = self.seats.lock().insert(name.into(), Seat::Taken(bell.clone())) {
            older.notify_one();
        }
        bell
    }

    pub fn is_held_by(&self, name: &str, bell: &Arc<Notify>) -> bool {
        matches!(self.seats.lock().get(name), Some(Seat::Taken(holder)) if Arc::ptr_eq(holder, bell))
    }

    pub fn leave(&self, name: &str, bell: &Arc<Notify>) {
        if let Some(seat) = self
            .seats
            .lock()
            .get_mut(name)
            .filter(|seat| matches!(seat, Seat::Taken(holder) if Arc::ptr_eq(holder, bell)))
        {
            *seat = Seat::Left(Instant::now());
        }
    }

    /// Tells every session to look again.
    pub fn nudge_all(&self) {
        for seat in self.seats.lock().values() {
            if let Seat::Taken(bell) = seat {
                bell.notify_one();
            }
        }
    }

    /// For how long the target has been away from this hub: zero while it is here, `None` if it never was.
    pub(super) fn absence(&self, name: &str) -> Option<Duration> {
        self.seats.lock().get(name).map(|seat| if let Seat::Left(at) = seat { at.elapsed() } else { Duration::ZERO })
    }
}
