//! Follows the NodeConfigs: what each node should have, and the Rollouts that bring it there.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::config::{self, Keeper};

use super::agents::Agents;
use super::snapshot::Changes;
use super::{Backend, Engine, RETRY, written};

/// An edit of several layers is several writes. No rollout starts until they have stopped for this long.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Configs {
    pub keeper: Keeper,
    /// The NodeConfigs whose history or status may be out of date.
    pub unrecorded: BTreeSet<String>,
    edited_at: Option<Instant>,
}

impl Engine<Agents> {
    /// Gives the nodes whose wanted config has changed.
    pub(super) fn follow_configs(&mut self, changes: &Changes) -> BTreeSet<String> {
        let (began, mut own) = (Instant::now(), std::mem::take(&mut self.back.configs));
        let scene = self.back.scene(&self.view, &self.ledger);
        own.keeper.note(&self.view.configs, &changes.configs, &scene, &changes.nodes);
        own.unrecorded.extend(changes.layers.iter().cloned().chain(std::mem::take(&mut own.keeper.rejudged)));
        let touched = changes.targets.iter().chain(&changes.assignments).chain(&changes.nodes).chain(&self.urgent);
        let touched = touched.filter(|name| scene.world.node(name).is_some() || scene.configs.contains_key(*name));
        let touched = touched.cloned().collect();
        if !changes.configs.is_empty() || changes.strategy || self.view.estate.config_revision.is_none() {
            let revision = Some(config::revision(own.keeper.layers(), &self.view.strategies));
            if revision != self.view.estate.config_revision {
                (self.view.estate.config_revision, own.edited_at) = (revision, Some(began));
            }
        }
        let news = own.keeper.update(&self.back.scene(&self.view, &self.ledger), touched);
        let moved = BTreeSet::from_iter(news.iter().map(|(name, _)| name.clone()));
        for (name, wanted) in news {
            match wanted {
                Some(wanted) => self.view.estate.configs.insert(name, wanted),
                None => self.view.estate.configs.remove(&name),
            };
        }
        self.shared.metrics.config_renders.inc_by(std::mem::take(&mut own.keeper.renders));
        if !changes.configs.is_empty() {
            self.shared.metrics.config_milliseconds.set(began.elapsed().as_millis() as i64);
        }
        self.back.configs = own;
        moved
    }

    /// How long until an edit counts as whole. `None` while Git is in the middle of one.
    pub(super) fn until_edits_end(&self) -> Option<Duration> {
        let wait = self.back.configs.edited_at.map_or(Duration::ZERO, |at| QUIET.saturating_sub(at.elapsed()));
        Some(wait).filter(|_| !self.view.sources.values().any(|it| self.is_half_applied(it)))
    }

    pub(super) async fn start_config_rollout(&mut self) {
        let (own, shared) = (&self.back.configs, self.shared.clone());
        if own.keeper.due.is_empty() {
            return;
        }
        match self.until_edits_end() {
            Some(wait) if wait.is_zero() && self.awaits_allocations() => return self.wake_in(RETRY / 10),
            Some(wait) if wait.is_zero() => {}
            wait => return wait.into_iter().for_each(|wait| self.wake_in(wait)),
        }
        let strategy = self.view.strategies.get(&Key::global(ConfigStrategy::NAME)).map(|it| it.spec.clone());
        let scene = self.back.scene(&self.view, &self.ledger);
        let Some(rollout) = config::next_rollout(&scene, &strategy.unwrap_or_default(), &own.keeper.due) else {
            return;
        };
        let outdated = Vec::from_iter(config::outdated_rollouts(&scene).map(Object::key));
        if written(&shared, "the Rollout of an edit", shared.tables.rollouts.save(&rollout).await).is_none() {
            return self.wake_in(RETRY);
        }
        shared.audit.record("hub", serde_json::json!({"verb": "create", "resource": Rollout::PLURAL, "namespace": rollout.ns(), "name": rollout.name()}));
        for key in outdated {
            written(&shared, "an old Rollout", shared.tables.rollouts.discard(&key).await);
        }
    }

    /// Whether a source that holds layers is between two commits.
    fn is_half_applied(&self, source: &GitSource) -> bool {
        let label = format!("{}{}", git::HELD_BY, source.name());
        !source.status.applying.is_empty() && self.view.configs.values().any(|it| it.label_map().contains_key(&label))
    }
}
