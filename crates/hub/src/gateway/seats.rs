//! Which targets are connected to this hub. Heartbeats end here; only a lasting change reaches the store.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, Semaphore};
use waveguide_api::resources::TargetReport;
use waveguide_api::{Object, Time};

use crate::Shared;

/// How long a target that hung up has to come back unnoticed.
const BLIP: Duration = Duration::from_secs(5);
/// How long a target has to reach a hub that just started, or to connect after joining. It is twice the agents'
/// longest pause between tries.
const GRACE: Duration = Duration::from_secs(60);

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

    fn is_overdue(&self, report: &TargetReport, epoch: u64, started: Instant) -> bool {
        let joined_lately = report.identity.joined_at.is_some_and(|at| Time::now().since(at) < GRACE.as_secs() as i64);
        report.connection.connected
            && match self.seats.lock().get(report.name()) {
                Some(Seat::Taken(_)) => false,
                Some(Seat::Left(at)) if report.connection.epoch == epoch => at.elapsed() > BLIP,
                _ => started.elapsed() > GRACE && !joined_lately,
            }
    }
}

/// Records the targets that have stayed away.
pub async fn sweep(shared: Arc<Shared>) {
    let (started, seats, reports) = (Instant::now(), &shared.seats, &shared.tables.reports);
    let record = async |report: Arc<TargetReport>| {
        let _turn = seats.turn(report.name()).await;
        let gone = serde_json::json!({"connection": {"connected": null, "since": Time::now(), "epoch": shared.epoch}});
        if seats.is_overdue(&report, shared.epoch, started) && reports.amend(&report, gone).await.is_ok() {
            tracing::info!(cluster = report.name(), "a cluster is unreachable");
        }
    };
    while shared.stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await.is_some() {
        let mut overdue = reports.all();
        overdue.retain(|report| seats.is_overdue(report, shared.epoch, started));
        futures::stream::iter(overdue).for_each_concurrent(64, record).await;
    }
}
