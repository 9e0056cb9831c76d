//! Makes the writes that follow from the ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use waveguide_api::Object;
use waveguide_api::resources::ocm::*;
use waveguide_api::resources::*;
use waveguide_planner::ocm::{self, Op, Write};

use super::{AT_ONCE, Ocm, OcmTables, mirror};
use crate::engine::{Backend, Engine, RETRY, in_parallel};
use crate::rest;
use crate::table::Table;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A cluster removes an action once it has run it, and its view shows that only later.
const ACTION_PAUSE: Duration = Duration::from_secs(5);
/// How many finished first contacts are tidied up in a round with other work, and in one without.
const TIDIED: [usize; 2] = [1, 16];

/// By the object, when a write that failed is tried again and how long the pause was.
#[derive(Default)]
pub struct Pauses(BTreeMap<String, (Instant, Duration)>);

impl Pauses {
    pub fn is_paused(&self, what: &str) -> bool {
        self.0.get(what).is_some_and(|(until, _)| Instant::now() < *until)
    }

    /// Doubles the pause with each failure in a row.
    pub fn note_failure(&mut self, what: String) {
        let pause = self.0.get(&what).map_or(RETRY / 2, |(_, pause)| LONGEST_PAUSE.min(*pause * 2));
        self.0.insert(what, (Instant::now() + pause, pause));
    }

    /// For an action that was just made.
    fn space_out(&mut self, what: String) {
        self.0.insert(what, (Instant::now() + ACTION_PAUSE, RETRY));
    }

    /// Forgets the old ones, and gives the time until the next ends.
    fn next(&mut self) -> Option<Duration> {
        let now = Instant::now();
        self.0.retain(|_, (until, _)| now < *until + RETRY * 5);
        self.0.values().filter(|(until, _)| now < *until).map(|(until, _)| *until - now).min()
    }
}

/// A withdrawal must not wait for a start that keeps failing, so each has pauses of its own.
fn title(write: &Write) -> String {
    let verb = match write.op {
        Op::Create(_) => "create",
        Op::Patch(_) if write.starts => "widen",
        Op::Patch(_) => "update",
        Op::Delete => "delete",
    };
    format!("{verb} the {} {}", write.kind, write.key)
}

async fn make(more: &OcmTables, write: &Write) -> kube::Result<()> {
    async fn on<T: Object>(table: &Table<T>, Write { key, op, .. }: &Write) -> kube::Result<()> {
        match op {
            Op::Create(object) => table.create(&key.namespace, object).await.map(drop),
            Op::Patch(patch) => table.patch(key, patch).await.map(drop),
            Op::Delete => table.discard(key).await,
        }
    }
    match write.kind {
        Placement::KIND => on(&more.placements, write).await,
        PlacementRule::KIND => on(&more.rules, write).await,
        PlacementBinding::KIND => on(&more.bindings, write).await,
        ManagedClusterView::KIND => on(&more.views, write).await,
        ManagedClusterAction::KIND => on(&more.actions, write).await,
        ManifestWork::KIND => on(&more.works, write).await,
        kind => Err(kube::Error::Service(format!("no table holds the kind {kind}").into())),
    }
}

impl Engine<Ocm> {
    pub(super) async fn enforce(&mut self, is_busy: bool) {
        let all = ocm::chores(&self.back.scene(&self.view, &self.ledger), mirror(&self.view));
        let (mut tidying, mut due): (Vec<_>, Vec<_>) = all.into_iter().partition(|chores| chores.can_wait);
        tidying.retain(|chores| chores.writes.iter().any(|write| !self.back.pauses.is_paused(&title(write))));
        for why in due.iter_mut().filter_map(|chores| chores.hindrance.take()) {
            if !self.back.pauses.is_paused(&why) {
                tracing::warn!("{why}");
                self.back.pauses.note_failure(why);
            }
        }
        let most = TIDIED[usize::from(!is_busy && due.is_empty())];
        if tidying.len() > most {
            self.wake_in(Duration::ZERO);
        }
        due.extend(tidying.into_iter().take(most));

        // Enforcement is withdrawn before any more begins, and a rollout that cannot withdraw begins nothing.
        let mut stuck = vec![false; due.len()];
        for starts in [false, true] {
            let (more, mut writes) = (&*self.back.tables, Vec::new());
            for (index, chores) in due.iter().enumerate() {
                for write in chores.writes.iter().filter(|write| write.starts == starts) {
                    if self.back.pauses.is_paused(&title(write)) || starts && stuck[index] {
                        stuck[index] |= withdraws(write);
                    } else {
                        writes.push((index, write));
                    }
                }
            }
            let made =
                in_parallel(&writes, AT_ONCE, |(_, write)| make(more, write).map(|result| result.map_err(Box::new)))
                    .await;
            for ((index, write), result) in writes.into_iter().zip(made) {
                match result {
                    Ok(()) if write.starts && write.kind == ManagedClusterAction::KIND => {
                        self.back.pauses.space_out(title(write));
                    }
                    Ok(()) => {}
                    Err(error) => {
                        stuck[index] |= withdraws(write);
                        self.note_failure(title(write), &error);
                    }
                }
            }
        }
        self.back.pauses.next().into_iter().for_each(|delay| self.wake_in(delay));
    }

    /// Says for each list whether all of it was made. Clusters are served side by side, and an object that exists
    /// already counts as created.
    pub(super) async fn make_in_order(&mut self, lists: &[&[Write]]) -> Vec<bool> {
        let by_cluster = lists.iter().enumerate().flat_map(|(index, writes)| {
            writes.chunk_by(|a, b| a.key.namespace == b.key.namespace).map(move |writes| (index, writes))
        });
        let (runs, back, mut whole) = (Vec::from_iter(by_cluster), &self.back, vec![true; lists.len()]);
        let results = in_parallel(&runs, AT_ONCE, |(_, writes)| async move {
            let mut started = Vec::new();
            for write in writes.iter().filter(|write| !write.starts || !back.pauses.is_paused(&title(write))) {
                match rest::unless(409, make(&back.tables, write).await) {
                    // The cluster's namespace has gone with it.
                    Err(error) if rest::code(&error) == 404 && rest::describe(&error).starts_with("namespaces") => {
                        break;
                    }
                    Err(error) => return Err((title(write), Box::new(error))),
                    Ok(_) => started.extend(write.starts.then(|| title(write))),
                }
            }
            Ok(started)
        });
        for (result, (index, _)) in results.await.into_iter().zip(runs) {
            match result {
                Ok(started) => started.into_iter().for_each(|what| self.back.pauses.space_out(what)),
                Err((what, error)) => {
                    whole[index] = false;
                    self.note_failure(what, &error);
                }
            }
        }
        whole
    }

    /// One conflict is routine: the cache is about to catch up.
    pub(super) fn note_failure(&mut self, what: String, error: &kube::Error) {
        if rest::code(error) != 409 || self.back.pauses.0.contains_key(&what) {
            self.shared.metrics.write_errors.inc();
            tracing::warn!(error = rest::describe(error), "cannot {what}; retrying");
        }
        self.back.pauses.note_failure(what);
    }
}

fn withdraws(write: &Write) -> bool {
    !write.starts && !matches!(write.op, Op::Create(_)) && [Placement::KIND, PlacementRule::KIND].contains(&write.kind)
}
