//! The one loop that decides. Each round records before it acts: first the rollouts' own progress, then the ledger,
//! then the orders that follow from both. A hub that dies between any two writes carries on from the store.

mod admit;
mod assign;
mod binder;
mod events;
mod health;
mod probes;
mod publish;
mod renderer;
mod rollouts;
mod sites;
mod snapshot;
mod statuses;
mod upgrades;
mod values;
mod web;
mod webhooks;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::assignment::Outcomes;
use waveguide_planner::{Survey, World, gate};

use crate::{Shared, rest};

/// Lets a burst of reports share one round.
const GATHER: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_secs(1);

struct Engine {
    shared: Arc<Shared>,
    client: kube::Client,
    sites: sites::Sites,
    view: snapshot::Snapshot,
    binder: binder::Binder,
    ledger: Arc<Ledger>,
    /// Of the last orders given.
    sequence: u64,
    /// Clusters whose Assignment may be out of date, and those among them whose grant has changed.
    unassigned: BTreeSet<String>,
    urgent: BTreeSet<String>,
    survey: Survey,
    /// What the gate last refused to upgrades.
    held: gate::Held,
    /// To be written to Assignments. Each round works out again those that are still missing.
    outcomes: Outcomes,
    schedule: upgrades::Schedule,
    recounts: rollouts::Recounts,
    prober: probes::Prober,
    webhooks: webhooks::Webhooks,
    web: web::Web,
    publisher: publish::Publisher,
    events: events::Events,
    /// When the next round is due even if nothing changes.
    wake: Option<Instant>,
}

/// Returns once every target's orders agree with the ledger.
pub async fn start(shared: Arc<Shared>, client: kube::Client, ledger: Arc<Ledger>) -> Result<JoinHandle<Result<()>>> {
    let mut engine = Engine {
        events: events::Events::start(&shared, client.clone()),
        shared,
        client,
        sites: Default::default(),
        view: Default::default(),
        binder: Default::default(),
        ledger,
        sequence: 0,
        unassigned: BTreeSet::new(),
        urgent: BTreeSet::new(),
        survey: Default::default(),
        held: Default::default(),
        outcomes: Default::default(),
        schedule: Default::default(),
        recounts: Default::default(),
        prober: Default::default(),
        webhooks: Default::default(),
        web: Default::default(),
        publisher: Default::default(),
        wake: None,
    };
    let stop = engine.shared.stop.clone();
    engine.round().await?;
    for _ in 0..30 {
        if (!engine.unassigned.is_empty() || engine.binder.renderer.is_busy()) && !stop.is_cancelled() {
            engine.rest().await;
            engine.round().await?;
        }
    }
    Ok(tokio::spawn(async move {
        let rounds = async {
            loop {
                engine.rest().await;
                engine.round().await?;
            }
        };
        stop.run_until_cancelled(rounds).await.unwrap_or(Ok(()))
    }))
}

/// Logs a failed write. A conflict is routine: the change behind it brings another round.
fn written<T>(shared: &Shared, what: &str, result: kube::Result<T>) -> Option<T> {
    if let Some(error) = result.as_ref().err().filter(|error| ![404, 409].contains(&rest::code(error))) {
        shared.metrics.write_errors.inc();
        tracing::warn!(error = rest::describe(error), "cannot write {what}; retrying");
    }
    result.ok()
}

/// Catches up with all that a rollout starts from.
async fn refresh(shared: &Shared) -> kube::Result<()> {
    let tables = &shared.tables;
    tokio::try_join!(
        tables.clusters.refresh_with(shared.store.as_ref()),
        tables.cluster_sets.refresh(),
        tables.set_bindings.refresh(),
        tables.placements.refresh(),
        tables.rules.refresh(),
        tables.policies.refresh_with(shared.store.as_ref()),
        tables.policy_sets.refresh(),
        tables.bindings.refresh(),
        tables.nodes.refresh(),
        tables.topologies.refresh(),
        tables.budgets.refresh(),
        tables.windows.refresh(),
        tables.sources.refresh(),
    )
    .map(drop)
}

impl Engine {
    async fn rest(&mut self) {
        // Waking now and then also catches a wall clock that was set forward.
        let latest = Instant::now() + Duration::from_secs(10);
        _ = tokio::time::timeout_at(self.wake.take().unwrap_or(latest).min(latest), self.shared.tables.bell.notified())
            .await;
        tokio::time::sleep(GATHER).await;
    }

    fn wake_in(&mut self, delay: Duration) {
        let at = Instant::now() + delay.min(Duration::from_secs(3600));
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    fn world(&self) -> World<'_> {
        self.view.scene(&self.binder, &self.ledger).world
    }

    async fn round(&mut self) -> Result<()> {
        let began = Instant::now();
        self.look()?;
        if self.view.values.load(&self.shared, &self.client).await {
            self.binder.renderer.unpark();
            self.look()?;
        }
        self.register_sites().await;
        self.meet_sites().await?;
        self.run_upgrades().await?;
        self.look()?;
        self.take_answers();
        self.admit().await;
        self.review_rollouts().await?;
        self.assign().await;
        self.publish();
        self.binder.wake().into_iter().for_each(|wake| self.wake_in(wake.from_now()));
        let rendering = self.binder.renderer.is_busy().then_some(Duration::ZERO);
        rendering.into_iter().chain(self.view.values.wake()).for_each(|delay| self.wake_in(delay));
        self.shared.metrics.rounds.observe(began.elapsed().as_secs_f64());
        Ok(())
    }

    /// Takes in all that the store has acknowledged of what a rollout starts from. False if it could not be asked.
    async fn catch_up(&mut self, what: &str) -> Result<bool> {
        let result = tokio::try_join!(refresh(&self.shared), self.view.values.refresh());
        let is_fresh = written(&self.shared, what, result).is_some();
        self.look().map(|()| is_fresh)
    }

    /// Takes in what has changed in the store.
    fn look(&mut self) -> Result<()> {
        let changes = self.view.update(&self.shared.tables);
        let moved = self.binder.update(&self.view, &changes, Time::now());
        self.shared.metrics.renders.inc_by(std::mem::take(&mut self.binder.renderer.renders));
        if changes.policies {
            self.view.values.retain(|namespace| self.binder.renderer.reads_in(namespace));
        }
        self.sites.note(&changes, &self.view);
        self.publisher.note(changes.any || !moved.is_empty(), &changes.targets);
        self.schedule.note(changes.any || !moved.is_empty(), changes.upgrades);
        if changes.terrain {
            self.survey.note_declared();
        }
        self.survey.note_targets(moved.iter().chain(&changes.targets).chain(&changes.assignments).cloned());
        self.unassigned.extend(moved.into_iter().chain(changes.clusters).chain(changes.assignments));
        match self.shared.tables.ledgers.get(&Key::global(SINGLETON)) {
            Some(stored) => self.adopt(stored),
            // Someone deleted it. It is written again from memory.
            None => Arc::make_mut(&mut self.ledger).metadata = Ledger::at(&Key::global(SINGLETON)).metadata,
        }
        ensure!(
            self.ledger.spec.epoch == self.shared.epoch,
            "another hub has taken over this store, so this one stops"
        );
        Ok(())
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
