//! The back end of an existing OCM hub.

mod enforce;
mod observe;
mod tables;
mod ztp;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::ocm::{self, Mirror};
use waveguide_planner::{Scene, assignment};

use super::snapshot::{Changes, Snapshot};
use super::{Backend, Engine, RETRY, in_parallel, written};
use crate::{Shared, bootstrap};
pub use tables::OcmTables;

/// The least time between two updates of what is only for people.
const SUMMARY: Duration = Duration::from_secs(1);

const AT_ONCE: usize = 32;

pub struct Ocm {
    tables: Arc<OcmTables>,
    pauses: enforce::Pauses,
    arrivals: ztp::Arrivals,
    /// What an observer has said and still holds. `None` in a hub that acts.
    said: Option<BTreeSet<String>>,
    summary_at: Option<Instant>,
    has_recalled: bool,
}

/// One term of leadership, or the whole life of an observer.
pub async fn term(
    shared: &Arc<Shared>,
    client: &kube::Client,
    more: &Arc<OcmTables>,
    observe: bool,
) -> Result<Infallible> {
    let (tables, mut ledger) = (&shared.tables, Arc::new(Ledger::at(&Key::global(SINGLETON))));
    if !observe {
        tables.ledgers.refresh().await?;
        if tables.ledgers.is_served() {
            ledger = bootstrap::take_charge(tables, |epoch| epoch).await?;
        }
        // The last controller's final writes are the record that this one goes on from.
        tokio::try_join!(
            tables.upgrades.refresh(),
            more.placements.refresh(),
            more.rules.refresh(),
            more.bindings.refresh(),
            tables.rollouts.refresh(),
            tables.assignments.refresh(),
            more.works.refresh(),
        )?;
    }
    let _following = more.follow_afresh();
    let back = Ocm {
        tables: more.clone(),
        pauses: Default::default(),
        arrivals: Default::default(),
        said: observe.then(BTreeSet::new),
        summary_at: None,
        has_recalled: false,
    };
    let mut engine = Engine::new(shared.clone(), client.clone(), ledger, back);
    if !observe {
        engine.look()?;
        let grants = ocm::take_over(&engine.back.scene(&engine.view, &engine.ledger), mirror(&engine.view));
        ensure!(grants == engine.ledger.spec || engine.store_ledger(grants).await, "cannot write the ledger");
    }
    engine.run().await
}

fn mirror(view: &Snapshot) -> &Mirror {
    static NONE: std::sync::LazyLock<Mirror> = std::sync::LazyLock::new(Mirror::default);
    view.estate.ocm.as_ref().unwrap_or(&NONE)
}

impl Backend for Ocm {
    const GATHER: Duration = Duration::from_millis(20);
    const EVENTS_AT_ONCE: usize = 8;
    const SAVES_AT_ONCE: usize = AT_ONCE;

    fn scene<'a>(&'a self, view: &'a Snapshot, ledger: &'a Ledger) -> Scene<'a> {
        Scene {
            world: mirror(view).world(&view.clusters, &view.policies, &view.upgrades, &ledger.spec),
            estate: &view.estate,
        }
    }

    fn follow(engine: &mut Engine<Self>, changes: &mut Changes) -> BTreeSet<String> {
        let Engine { back, view, shared, ledger, urgent, .. } = engine;
        let (mirror, now) = (view.estate.ocm.get_or_insert_default(), Time::now());
        mirror.has_all_upgrades = shared.tables.upgrades.is_whole();
        mirror.has_ledger = shared.tables.ledgers.is_served() && shared.tables.assignments.is_served();
        changes.roots.iter().for_each(|key| mirror.set_root(key, view.policies.get(key).cloned(), now));
        changes.any |= back.tables.drain_into(mirror, |copy| back.arrivals.note_copy(&copy.namespace));
        if !std::mem::replace(&mut back.has_recalled, true) {
            let image = |variable| std::env::var(variable).unwrap_or_default();
            (mirror.precache_image, mirror.recovery_image) = (image("PRECACHE_IMG"), image("RECOVERY_IMG"));
            mirror.recall(&view.upgrades, &view.estate.rollouts, &view.estate.assignments);
        }
        mirror.touch(std::mem::take(urgent).into_iter().chain(changes.clusters.iter().cloned()));
        let moved = mirror.refresh(&view.clusters, &ledger.spec);
        if changes.any || !moved.is_empty() {
            back.summary_at.get_or_insert_with(|| Instant::now() + SUMMARY);
        }
        moved
    }

    async fn refresh(engine: &mut Engine<Self>) -> kube::Result<()> {
        let tables = &engine.shared.tables;
        tokio::try_join!(
            tables.clusters.refresh(),
            tables.policies.refresh(),
            tables.topologies.refresh(),
            tables.budgets.refresh(),
            tables.windows.refresh(),
            tables.templates.refresh(),
        )
        .map(drop)
    }

    /// A first contact passes every limit, and its policies have just been read. There may be thousands.
    fn starts_afresh(upgrade: &ClusterGroupUpgrade) -> bool {
        upgrade.ns() != ZTP_NAMESPACE
    }

    async fn run_jobs(engine: &mut Engine<Self>, lists: &[&[ocm::Write]]) -> Vec<bool> {
        engine.make_in_order(lists).await
    }

    async fn round(engine: &mut Engine<Self>) -> Result<()> {
        if engine.back.said.is_some() {
            engine.observe().await;
            return Ok(());
        }
        engine.look()?;
        let has_met = engine.meet_sites().await;
        engine.look()?;
        engine.run_image_based().await;
        let has_moved = engine.run_upgrades().await?;
        engine.look()?;
        engine.take_answers();
        engine.admit().await;
        engine.review_rollouts().await?;
        engine.look()?;
        engine.enforce(has_met || has_moved).await;
        engine.record_outcomes().await;
        engine.sum_up().await;
        Ok(())
    }
}

impl Engine<Ocm> {
    /// An Assignment holds nothing here but how Rollouts left its cluster.
    async fn record_outcomes(&mut self) {
        let names = std::mem::take(&mut self.unassigned);
        let (scene, shared) = (self.back.scene(&self.view, &self.ledger), &self.shared);
        let outdated = names.into_iter().filter(|_| mirror(&self.view).has_ledger).filter_map(|name| {
            let key = Key::global(name);
            let (cluster, stored) = (self.view.clusters.get(&key)?, shared.tables.assignments.get(&key));
            let mut next = stored.as_deref().cloned().unwrap_or_else(|| Assignment::at(&key));
            if !next.is_owned_by(&**cluster) {
                next.outcomes.clear();
            }
            assignment::update(&mut next, &scene, &self.outcomes);
            (next.spec, next.metadata.owner_references) = (Orders::default(), Some(vec![cluster.as_owner()]));
            stored.map_or(!next.outcomes.is_empty(), |stored| *stored != next).then_some(next)
        });
        let outdated = Vec::from_iter(outdated);
        let unsaved = in_parallel(&outdated, AT_ONCE, |next| async move {
            let saved = written(shared, "an Assignment", shared.tables.assignments.save(next).await);
            saved.is_none().then(|| next.name().to_owned())
        });
        let unsaved = Vec::from_iter(unsaved.await.into_iter().flatten());
        if !unsaved.is_empty() {
            self.unassigned.extend(unsaved);
            self.wake_in(RETRY);
        }
    }

    async fn sum_up(&mut self) {
        if self.back.summary_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.measure(&self.totals());
            let results = futures::future::join_all(self.limit_jobs()).await;
            if written(&self.shared, "a status", results.into_iter().collect::<kube::Result<()>>()).is_none() {
                self.back.summary_at = Some(Instant::now() + SUMMARY);
            }
        }
        self.back.summary_at.into_iter().for_each(|at| self.wake_in(at.saturating_duration_since(Instant::now())));
    }

    fn totals(&self) -> FleetTotals {
        let (world, mut compliance) = (self.world(), Counts::default());
        for report in world.reports.values().filter(|report| !report.observed.policies.is_empty()) {
            compliance.add(Compliance::roll_up(report.observed.policies.iter().map(|policy| policy.compliant)));
        }
        let available = world.reports.values().filter(|report| report.connection.connected).count();
        FleetTotals { clusters: world.clusters.len(), available, compliance }
    }
}
