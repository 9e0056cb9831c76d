//! Follows each GitSource in a task of its own, so that a slow server holds up neither the engine nor another source.

mod desired;
mod layers;
mod prune;
mod sync;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::resources::GitSource;
use waveguide_api::resources::git::APPROVE_PRUNE;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::Objects;

use crate::Shared;

const DEFAULT_INTERVAL: i64 = 180;
/// After a failed request to the store or to the server.
const RETRY: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Git {
    /// The folder of `--source-crs`.
    pub source_crs: Option<PathBuf>,
    /// By source, when its last sync that has ended began.
    fetched_at: Mutex<BTreeMap<String, Time>>,
    /// Every source is to fetch once after this.
    wanted_after: Mutex<Time>,
    /// Builds take memory, and two sources may hold one object, so they take turns once they have fetched.
    turn: tokio::sync::Mutex<()>,
}

impl Git {
    pub fn new(source_crs: Option<PathBuf>) -> Self {
        Self { source_crs, ..Self::default() }
    }

    /// Whether every source has fetched since then. Those that have not are asked to.
    pub fn have_fetched_after(&self, sources: &Objects<GitSource>, then: Time) -> bool {
        let mut wanted = self.wanted_after.lock();
        *wanted = then.max(*wanted);
        let fetched = self.fetched_at.lock();
        sources.values().all(|source| source.spec.suspend || fetched.get(source.id()).is_some_and(|at| *at > then))
    }
}

/// Dropping it stops every sync.
pub async fn follow_all(shared: Arc<Shared>, client: kube::Client) {
    let mut tasks = BTreeMap::new();
    while shared.stop.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some() {
        let sources =
            BTreeMap::from_iter(shared.tables.sources.all().into_iter().map(|it| (it.id().to_owned(), it.key())));
        tasks.retain(|uid, _| sources.contains_key(uid));
        shared.git.fetched_at.lock().retain(|uid, _| sources.contains_key(uid));
        for (uid, key) in sources {
            tasks
                .entry(uid)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(follow(shared.clone(), client.clone(), key))));
        }
    }
}

async fn follow(shared: Arc<Shared>, client: kube::Client, key: Key) {
    let (mut desired, mut due, mut seen, mut began) = (None, Instant::now(), None, Time(0));
    loop {
        let Some(source) = shared.tables.sources.get(&key).filter(|source| !source.is_deleting()) else {
            tokio::time::sleep(POLL).await;
            continue;
        };
        let asked =
            Some((source.metadata.generation, source.requested(), source.annotation(APPROVE_PRUNE).map(String::from)));
        let is_wanted = (began.0..Time::now().0).contains(&shared.git.wanted_after.lock().0);
        let is_early = asked == seen && Instant::now() < due;
        if is_early && !is_wanted {
            tokio::time::sleep(POLL).await;
            continue;
        }
        (seen, began) = (asked, Time::now());
        let is_final = sync::run(&shared, &client, &source, &mut desired, is_early).await;
        shared.git.fetched_at.lock().insert(source.id().into(), began);
        let seconds =
            source.spec.interval.as_ref().and_then(|interval| interval.seconds().ok()).unwrap_or(DEFAULT_INTERVAL);
        let interval = Duration::from_secs(seconds.max(1) as u64);
        let next = Instant::now() + if is_final { interval } else { interval.min(RETRY) };
        due = if is_early { due.min(next) } else { next };
    }
}
