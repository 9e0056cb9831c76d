//! Follows the epoch, and records the targets that have stayed away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::StreamExt;
use waveguide_api::resources::{SINGLETON, TargetReport};
use waveguide_api::{Key, Object, Time};

use crate::Shared;

/// How long a target that hung up has to come back unnoticed.
const BLIP: Duration = Duration::from_secs(5);
/// How long a target has to reach a hub once its own is gone, or to connect after joining. It is twice the agents'
/// longest pause between tries.
const GRACE: Duration = Duration::from_secs(60);

/// How often all reports are looked through for targets that count as connected, and are not here. It is well within
/// [`GRACE`].
const FULL_LOOK: Duration = Duration::from_secs(10);

/// Takes on the ledger's epoch. All orders go out under it, so the cache must first hold the latest.
pub async fn follow_epoch(shared: &Shared) -> bool {
    let stored = shared.tables.ledgers.get(&Key::global(SINGLETON)).map(|ledger| ledger.spec.epoch);
    let Some(epoch) = stored.filter(|epoch| *epoch != shared.epoch()) else { return false };
    let is_fresh = shared.is_leading() || shared.tables.assignments.refresh().await.is_ok();
    if is_fresh {
        shared.epoch.store(epoch, Ordering::Relaxed);
        shared.seats.nudge_all();
    }
    is_fresh
}

/// Since when the hubs have been as they are.
struct Calm {
    /// Since this hub has served its epoch, and reached the store.
    since: Instant,
    has_shed: bool,
    /// The hubs that reports name and that are gone, each with when that was seen.
    lost: BTreeMap<String, Instant>,
}

impl Calm {
    /// Each hub judges its own targets, and the leader those whose hub is gone.
    fn is_overdue(&self, shared: &Shared, report: &TargetReport) -> bool {
        let connection = &report.connection;
        let joined_lately =
            report.identity.joined_at.is_some_and(|at| Time::now().since(at).abs() < GRACE.as_secs() as i64);
        let (is_settled, is_current) = (self.since.elapsed() > GRACE, connection.epoch == shared.epoch());
        let is_lost = !is_current
            || connection.hub.is_empty()
            || self.lost.get(&connection.hub).is_some_and(|at| at.elapsed() > GRACE);
        connection.connected
            && match shared.seats.absence(report.name()) {
                Some(Duration::ZERO) => false,
                Some(away) if is_current && connection.hub == shared.crew.id() => {
                    away > BLIP && (is_settled || !self.has_shed)
                }
                _ => is_lost && is_settled && !joined_lately && shared.is_leading(),
            }
    }
}

/// The targets that may be overdue: the store has them as connected, and this hub does not.
#[derive(Default)]
struct Absentees {
    names: BTreeSet<String>,
    looked_at: Option<Instant>,
}

impl Absentees {
    fn reports(&mut self, shared: &Shared) -> Vec<Arc<TargetReport>> {
        let (reports, seats, began) = (&shared.tables.reports, &shared.seats, Instant::now());
        let is_absent =
            |it: &Arc<TargetReport>| it.connection.connected && seats.absence(it.name()) != Some(Duration::ZERO);
        if self.looked_at.is_none_or(|at| at.elapsed() > FULL_LOOK) {
            self.names = reports.all().into_iter().filter(is_absent).map(|it| it.name().into()).collect();
            self.looked_at = Some(began);
        }
        self.names.extend(seats.leavers());
        let mut absent = Vec::new();
        self.names.retain(|name| {
            let report = reports.get(&Key::global(name)).filter(is_absent);
            report.map(|it| absent.push(it)).ok_or_else(|| seats.forget(name, began - BLIP)).is_ok()
        });
        absent
    }
}

pub async fn sweep(shared: Arc<Shared>) {
    let (mut absentees, mut restored_at) = (Absentees::default(), shared.restored_at());
    let (reports, mut calm) =
        (&shared.tables.reports, Calm { since: Instant::now(), has_shed: false, lost: BTreeMap::new() });
    while shared.stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await.is_some() {
        if std::mem::replace(&mut restored_at, shared.restored_at()) != restored_at {
            shared.seats.nudge_all();
        }
        let is_shedding = shared.crew.is_cut_off();
        if follow_epoch(&shared).await || is_shedding {
            (calm.since, calm.has_shed) = (Instant::now(), true);
        }
        let (mut overdue, live) = (absentees.reports(&shared), shared.crew.live());
        let named = overdue.iter().map(|it| &it.connection.hub);
        let lost = named.filter(|hub| !hub.is_empty() && !live.contains_key(*hub));
        calm.lost = lost.map(|hub| (hub.clone(), calm.lost.get(hub).copied().unwrap_or_else(Instant::now))).collect();
        overdue.retain(|report| calm.is_overdue(&shared, report));
        let (calm, shared) = (&calm, &*shared);
        let record = |report: Arc<TargetReport>| async move {
            let _turn = shared.seats.turn(report.name()).await;
            let gone =
                serde_json::json!({"connection": {"connected": null, "since": Time::now(), "epoch": shared.epoch()}});
            if calm.is_overdue(shared, &report) && reports.amend(&report, gone).await.is_ok() {
                tracing::info!(
                    cluster = report.name(),
                    "a {} is unreachable",
                    if report.is_of_node() { "node" } else { "cluster" }
                );
            }
        };
        futures::stream::iter(overdue).for_each_concurrent(64, record).await;
    }
}
