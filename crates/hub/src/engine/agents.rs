//! The back end of Waveguide's own agents.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::{Scene, World};

use super::binder::Binder;
use super::snapshot::{Changes, Snapshot};
use super::{Backend, Engine, RETRY, publish, sites, written};
use crate::{bootstrap, crew};

#[derive(Default)]
pub struct Agents {
    pub(super) binder: Binder,
    pub(super) configs: super::configs::Configs,
    pub(super) meshes: super::meshes::Meshes,
    pub(super) sites: sites::Sites,
    pub(super) publisher: publish::Publisher,
    /// Of the last orders given in this term.
    pub(super) sequence: u64,
    /// The ledger's hubs when the targets were last looked at.
    hubs: Vec<String>,
    pub(super) last_census: super::inquiries::LastCensus,
}

impl Backend for Agents {
    const GATHER: Duration = Duration::from_millis(5);
    const EVENTS_AT_ONCE: usize = 32;
    const SAVES_AT_ONCE: usize = 128;

    fn scene<'a>(&'a self, view: &'a Snapshot, ledger: &'a Ledger) -> Scene<'a> {
        let (Snapshot { clusters, reports, policies, upgrades, estate, .. }, Binder { bound, placed, .. }) =
            (view, &self.binder);
        Scene { world: World { clusters, reports, policies, upgrades, bound, placed, ledger: &ledger.spec }, estate }
    }

    fn follow(engine: &mut Engine<Self>, changes: &mut Changes) -> BTreeSet<String> {
        let configured = engine.follow_configs(changes);
        let introduced = engine.follow_meshes(changes);
        changes.nodes.extend(introduced);
        changes.targets.extend(configured.iter().cloned());
        changes.nodes.extend(configured);
        let Engine { back, view, shared, ledger, .. } = engine;
        if back.hubs != ledger.spec.hubs {
            back.hubs.clone_from(&ledger.spec.hubs);
            changes.targets.extend(view.reports.keys().map(|key| key.name.clone()));
            changes.any = true;
        }
        let moved = back.binder.update(view, changes, Time::now());
        shared.metrics.renders.inc_by(std::mem::take(&mut back.binder.renderer.renders));
        if changes.policies {
            view.values.retain(|namespace| back.binder.renderer.reads_in(namespace));
        }
        let is_unassigned = |name: &&String| !view.estate.assignments.contains_key(&Key::global(*name));
        changes.nodes.extend(changes.targets.iter().filter(is_unassigned).cloned());
        back.sites.note(changes, view);
        back.publisher.note(changes.any || !moved.is_empty(), &changes.targets);
        if changes.templates {
            changes.nodes.extend(ledger.spec.grants.keys().cloned());
        }
        if changes.rollouts {
            let busy = view.estate.assignments.values().filter(|it| !it.spec.errands.is_empty());
            changes.nodes.extend(busy.map(|it| it.name().to_owned()));
            back.publisher.note(false, &back.configs.keeper.due);
        }
        moved
    }

    async fn refresh(engine: &mut Engine<Self>) -> kube::Result<()> {
        let (tables, store) = (&engine.shared.tables, engine.shared.store.as_ref());
        tokio::try_join!(
            tables.clusters.refresh_with(store),
            tables.cluster_sets.refresh_with(store),
            tables.set_bindings.refresh_with(store),
            tables.placements.refresh_with(store),
            tables.rules.refresh_with(store),
            tables.policies.refresh_with(store),
            tables.policy_sets.refresh_with(store),
            tables.bindings.refresh_with(store),
            tables.nodes.refresh_with(store),
            tables.images.refresh_with(store),
            tables.configs.refresh_with(store),
            tables.topologies.refresh_with(store),
            tables.budgets.refresh_with(store),
            tables.windows.refresh_with(store),
            tables.sources.refresh_with(store),
            tables.templates.refresh_with(store),
            tables.precache_configs.refresh_with(store),
            engine.view.values.refresh(),
        )
        .map(drop)
    }

    async fn store_pins(engine: &mut Engine<Self>) {
        engine.store_contents().await;
    }

    fn has_pin(engine: &Engine<Self>, pin: &AssignedPolicy) -> bool {
        engine.is_kept(pin)
    }

    async fn round(engine: &mut Engine<Self>) -> Result<()> {
        engine.look_and_answer()?;
        engine.count_hubs().await?;
        if engine.view.values.load(&engine.shared, &engine.client).await {
            engine.back.binder.renderer.unpark();
            engine.look()?;
        }
        engine.register_sites().await;
        engine.meet_sites().await?;
        engine.run_image_based().await;
        engine.run_upgrades().await?;
        engine.write_allocations().await;
        engine.look()?;
        engine.start_config_rollout().await;
        engine.take_answers();
        engine.admit().await;
        engine.review_rollouts().await?;
        engine.assign().await;
        engine.record_layers().await;
        engine.publish();
        engine.back.binder.wake().into_iter().for_each(|wake| engine.wake_in(wake.from_now()));
        let rendering = engine.back.binder.renderer.is_busy().then_some(Duration::ZERO);
        rendering.into_iter().chain(engine.view.values.wake()).for_each(|delay| engine.wake_in(delay));
        Ok(())
    }
}

impl Engine<Agents> {
    /// Returns once every target's orders agree with the ledger.
    pub async fn settle(&mut self) -> Result<()> {
        self.step().await?;
        for _ in 0..30 {
            if !self.unassigned.is_empty() || self.back.binder.renderer.is_busy() {
                self.step().await?;
            }
        }
        Ok(())
    }

    /// Records which hubs are alive: in the ledger for decisions, and in the Fleet for join tokens.
    async fn count_hubs(&mut self) -> Result<()> {
        let live = self.shared.crew.live();
        if live.keys().eq(&self.ledger.spec.hubs) {
            return Ok(());
        }
        let fleet = self.shared.tables.fleets.get(&Key::global(SINGLETON)).filter(|_| !live.is_empty());
        if let Some(fleet) = fleet {
            let info = HubInfo { addresses: crew::addresses(&live), ..fleet.spec.clone() };
            if written(&self.shared, "the Fleet", bootstrap::announce(&self.shared.tables, info).await).is_none() {
                self.wake_in(RETRY);
                return Ok(());
            }
        }
        self.store_ledger(Grants { hubs: live.keys().cloned().collect(), ..self.ledger.spec.clone() }).await;
        self.look()
    }
}
