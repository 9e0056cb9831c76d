//! The one loop that decides. Each round records before it acts: first the rollouts' own progress, then the ledger,
//! then the orders that follow from both. A hub that dies between any two writes carries on from the store.
//!
//! A [`Backend`] says what the targets report and carries the orders out: Waveguide's agents, or an OCM hub.

mod admit;
mod agents;
mod assign;
mod binder;
mod configs;
mod events;
mod fetcher;
mod health;
mod histories;
mod image_based;
pub mod inquiries;
mod meshes;
pub mod ocm;
mod probes;
mod publish;
mod renderer;
mod rollouts;
mod sites;
mod snapshot;
mod statuses;
mod summaries;
mod upgrades;
mod values;
mod web;
mod webhooks;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::assignment::Outcomes;
use waveguide_planner::ocm::Write;
use waveguide_planner::{Scene, Survey, World, gate};

use crate::{Shared, rest};
pub use agents::Agents;
use snapshot::{Changes, Snapshot};

const RETRY: Duration = Duration::from_secs(1);
/// A smaller step of the wall clock is passed over.
const JUMP_SECONDS: i64 = 5;
/// A hub whose rounds are this far apart was frozen, and heard nothing meanwhile.
const FREEZE: Duration = Duration::from_secs(20);

pub trait Backend: Sized + Send + Sync + 'static {
    /// Lets a burst of changes share one round.
    const GATHER: Duration;
    const EVENTS_AT_ONCE: usize;
    const SAVES_AT_ONCE: usize;

    fn scene<'a>(&'a self, view: &'a Snapshot, ledger: &'a Ledger) -> Scene<'a>;

    /// Takes in what has changed. Gives the clusters whose policies or verdicts have changed with it.
    fn follow(engine: &mut Engine<Self>, changes: &mut Changes) -> BTreeSet<String>;

    /// Catches up with all that a rollout starts from.
    fn refresh(engine: &mut Engine<Self>) -> impl Future<Output = kube::Result<()>> + Send;

    /// Whether the upgrade needs [`Backend::refresh`] before it starts.
    fn starts_afresh(_: &ClusterGroupUpgrade) -> bool {
        true
    }

    fn store_pins(_: &mut Engine<Self>) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Whether the store has all that a Rollout's pin stands for.
    fn has_pin(_: &Engine<Self>, _: &AssignedPolicy) -> bool {
        true
    }

    /// Makes the writes of upgrades' Jobs. Says for each list whether all of it was made.
    fn run_jobs(_: &mut Engine<Self>, lists: &[&[Write]]) -> impl Future<Output = Vec<bool>> + Send {
        std::future::ready(vec![true; lists.len()])
    }

    /// Fails only if this hub must no longer decide.
    fn round(engine: &mut Engine<Self>) -> impl Future<Output = Result<()>> + Send;
}

/// It lasts for one term of leadership.
pub struct Engine<B> {
    shared: Arc<Shared>,
    client: kube::Client,
    back: B,
    view: Snapshot,
    ledger: Arc<Ledger>,
    /// What this hub wrote into the ledger when it took charge.
    epoch: u64,
    term: u64,
    /// Clusters whose Assignment may be out of date, and those among them whose grant has changed.
    unassigned: BTreeSet<String>,
    urgent: BTreeSet<String>,
    survey: Survey,
    /// What the gate last refused to upgrades.
    held: gate::Held,
    /// The roll calls that the gate last asked for.
    calls: waveguide_planner::rollout::Calls,
    /// To be written to Assignments. Each round works out again those that are still missing.
    outcomes: Outcomes,
    schedule: upgrades::Schedule,
    recounts: rollouts::Recounts,
    fetcher: fetcher::Fetcher,
    prober: probes::Prober,
    webhooks: webhooks::Webhooks,
    web: web::Web,
    events: events::Events,
    /// Both clocks, when the last round began.
    clocks: (Instant, Time),
    /// When the next round is due even if nothing changes.
    wake: Option<Instant>,
}

/// Logs a failed write. A conflict is routine: the change behind it brings another round.
fn written<T>(shared: &Shared, what: &str, result: kube::Result<T>) -> Option<T> {
    if let Some(error) = result.as_ref().err().filter(|error| ![404, 409].contains(&rest::code(error))) {
        shared.metrics.write_errors.inc();
        tracing::warn!(error = rest::describe(error), "cannot write {what}; retrying");
    }
    result.ok()
}

/// The results, in the order of the items. A future is large, so only those that run exist.
async fn in_parallel<'a, T: Sync, F>(items: &'a [T], at_once: usize, run: impl Fn(&'a T) -> F + Sync) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send,
{
    let runs = futures::stream::iter(0..items.len()).map(|index| run(&items[index]).map(move |result| (index, result)));
    let mut results: Vec<_> = runs.buffer_unordered(at_once).boxed().collect().await;
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

impl<B: Backend> Engine<B> {
    pub fn new(shared: Arc<Shared>, client: kube::Client, ledger: Arc<Ledger>, back: B) -> Self {
        shared.tables.set_drained(true);
        Self {
            events: events::Events::start(&shared, client.clone(), B::EVENTS_AT_ONCE),
            shared,
            client,
            back,
            view: Default::default(),
            epoch: ledger.spec.epoch,
            term: ledger.spec.term,
            ledger,
            unassigned: BTreeSet::new(),
            urgent: BTreeSet::new(),
            survey: Default::default(),
            held: Default::default(),
            calls: Default::default(),
            outcomes: Default::default(),
            schedule: Default::default(),
            recounts: Default::default(),
            fetcher: Default::default(),
            prober: Default::default(),
            webhooks: Default::default(),
            web: Default::default(),
            clocks: (Instant::now(), Time::now()),
            wake: Some(Instant::now()),
        }
    }

    /// Nobody has listened to the targets for a while, so none fails before it has had time to answer.
    pub fn note_gap(&mut self) {
        self.view.estate.deaf_at = Some(Time::now());
    }

    pub async fn run(&mut self) -> Result<Infallible> {
        loop {
            self.step().await?;
        }
    }

    /// Rests, and then runs one round.
    async fn step(&mut self) -> Result<()> {
        // Waking now and then also catches a wall clock that was set forward.
        let latest = Instant::now() + Duration::from_secs(10);
        _ = tokio::time::timeout_at(self.wake.take().unwrap_or(latest).min(latest), self.shared.tables.bell.notified())
            .await;
        tokio::time::sleep(B::GATHER).await;
        let began = Instant::now();
        self.check_clock(began);
        // Unboxed, each caller's frame holds copies of this large future, and a debug build overflows its stack.
        Box::pin(B::round(self)).await?;
        self.shared.metrics.rounds.observe(began.elapsed().as_secs_f64());
        Ok(())
    }

    /// Time that the hub has missed or its clock has skipped fails no target. Skipped time soaks none.
    fn check_clock(&mut self, steady: Instant) {
        let (now, (steady_before, before)) = (Time::now(), self.clocks);
        let jump = now.since(before) - (steady - steady_before).as_secs() as i64;
        self.clocks = (steady, now);
        if jump.abs() > JUMP_SECONDS {
            tracing::warn!(seconds = jump, "this machine's clock has jumped");
            self.note_gap();
            self.view.estate.jumped_at = Some(now).filter(|_| jump > 0);
        } else if steady - steady_before > FREEZE {
            self.note_gap();
        }
    }

    fn wake_in(&mut self, delay: Duration) {
        let at = Instant::now() + delay.min(Duration::from_secs(3600));
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    fn world(&self) -> World<'_> {
        self.back.scene(&self.view, &self.ledger).world
    }

    /// Takes in all that the store has acknowledged of what a rollout starts from. False if it could not be asked.
    async fn catch_up(&mut self, what: &str) -> Result<bool> {
        let result = B::refresh(self).await;
        let is_fresh = written(&self.shared, what, result).is_some();
        self.look().map(|()| is_fresh)
    }

    /// Takes in what has changed in the store.
    fn look(&mut self) -> Result<()> {
        match self.shared.tables.ledgers.get(&Key::global(SINGLETON)) {
            Some(stored) => self.adopt(stored),
            // Someone deleted it. It is written again from memory.
            None => Arc::make_mut(&mut self.ledger).metadata = Ledger::at(&Key::global(SINGLETON)).metadata,
        }
        ensure!(
            (self.ledger.spec.epoch, self.ledger.spec.term) == (self.epoch, self.term) && self.shared.is_leading(),
            "another hub has taken over this store, so this one stops"
        );
        self.take_changes();
        Ok(())
    }

    fn take_changes(&mut self) {
        let mut changes = self.view.update(&self.shared.tables);
        changes.any |= self.take_fetched();
        let moved = B::follow(self, &mut changes);
        self.schedule.note(changes.any || !moved.is_empty(), changes.upgrades);
        if changes.terrain {
            self.survey.note_declared();
        }
        self.survey.note_targets(moved.iter().chain(&changes.targets).chain(&changes.assignments).cloned());
        self.unassigned
            .extend(moved.into_iter().chain(changes.clusters).chain(changes.nodes).chain(changes.assignments));
    }

    fn adopt(&mut self, ledger: Arc<Ledger>) {
        if !Arc::ptr_eq(&self.ledger, &ledger) {
            let (old, new) = (&self.ledger.spec.grants, &ledger.spec.grants);
            self.urgent
                .extend(old.keys().chain(new.keys()).filter(|target| old.get(*target) != new.get(*target)).cloned());
            self.ledger = ledger;
        }
    }
}
