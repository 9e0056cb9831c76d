//! Evaluates ClusterGroupUpgrades and stores what the planner decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::cgu::{self, Decision};
use waveguide_planner::{Objects, gate, ocm};

use super::{Backend, Engine, RETRY, in_parallel, written};
use crate::{Shared, rest};

/// Planning reads every selected cluster, so the fleet's changes cause it at most this often.
const REPLAN: Duration = Duration::from_millis(500);

const MAX_COMMITS: usize = 10;

/// When upgrades that are not running get evaluated.
#[derive(Default)]
pub struct Schedule {
    edited: BTreeSet<Key>,
    replan_at: Option<Instant>,
    wakes: BTreeMap<Key, Time>,
}

impl Schedule {
    pub fn note(&mut self, anything_changed: bool, edited: BTreeSet<Key>) {
        self.edited.extend(edited);
        if anything_changed {
            self.replan_at.get_or_insert_with(|| Instant::now() + REPLAN);
        }
    }
}

type Decided = Vec<(Arc<ClusterGroupUpgrade>, Decision)>;

impl<B: Backend> Engine<B> {
    /// Says whether any upgrade's status changed.
    pub(super) async fn run_upgrades(&mut self) -> anyhow::Result<bool> {
        let replan = self.schedule.replan_at.take_if(|at| *at <= Instant::now()).is_some();
        let (mut is_fresh, mut has_moved) = (None, false);
        let starts = |(old, new): &(Arc<ClusterGroupUpgrade>, Decision)| {
            old.status.phase() == Phase::Preparing && new.status.phase() != Phase::Preparing && B::starts_afresh(old)
        };
        // A decision holds a whole status, so only some exist at a time.
        for (index, keys) in self.due(replan).chunks(2 * B::SAVES_AT_ONCE).enumerate() {
            if index > 0 {
                self.look()?;
            }
            let mut decided = self.decide(keys, replan);
            if is_fresh.is_none() && decided.iter().any(starts) {
                // Starting freezes the plan. A policy edit that was stored just before the upgrade must be in it,
                // though its watch may lag behind.
                is_fresh = Some(self.catch_up("a rollout's plan").await?);
                decided = self.decide(keys, replan);
            }
            if is_fresh == Some(false) {
                decided.retain(|one| !starts(one));
                self.schedule.note(true, BTreeSet::new());
            }
            has_moved |= decided.iter().any(|(old, new)| old.status != new.status);
            self.store_decisions(decided).await;
        }
        self.release_deleted().await;
        self.schedule.wakes.retain(|key, _| self.view.upgrades.get(key).is_some_and(|upgrade| !upgrade.is_deleting()));
        let replan_in = self.schedule.replan_at.map(|at| at.saturating_duration_since(Instant::now()));
        let wake_in = self.schedule.wakes.values().min().map(|wake| wake.from_now());
        replan_in.into_iter().chain(wake_in).for_each(|delay| self.wake_in(delay));
        Ok(has_moved)
    }

    async fn store_decisions(&mut self, mut decided: Decided) {
        decided.iter_mut().for_each(|(_, new)| self.fetch(std::mem::take(&mut new.wants)));
        let mut made =
            B::run_jobs(self, &Vec::from_iter(decided.iter().map(|(_, new)| &new.writes[..]))).await.into_iter();
        for (old, _) in Vec::from_iter(decided.extract_if(.., |_| made.next() == Some(false))) {
            self.schedule.edited.insert(old.key());
            self.wake_in(RETRY);
        }
        let shared = &self.shared;
        let saves = in_parallel(&decided, B::SAVES_AT_ONCE, |(old, new)| {
            save(shared, old.clone(), new).map(|result| written(shared, "a ClusterGroupUpgrade", result))
        });
        for (saved, (old, new)) in saves.await.into_iter().zip(decided) {
            self.schedule.wakes.remove(&old.key());
            if saved.is_some() {
                self.schedule.wakes.extend(new.wake.map(|wake| (old.key(), wake)));
                new.notices.into_iter().for_each(|notice| self.events.emit(&*old, notice, &self.view.clusters));
            } else {
                self.schedule.edited.insert(old.key());
                self.wake_in(RETRY);
            }
        }
    }

    fn due(&mut self, replan: bool) -> Vec<Key> {
        let (edited, wakes, now) = (std::mem::take(&mut self.schedule.edited), &self.schedule.wakes, Time::now());
        let due = self.view.upgrades.iter().filter(|(key, upgrade)| match upgrade.status.phase() {
            Phase::Preparing => replan || edited.contains(key) || wakes.get(key).is_some_and(|wake| *wake <= now),
            _ => !upgrade.status.is_closed(),
        });
        due.map(|(key, _)| key.clone()).collect()
    }

    fn decide(&mut self, keys: &[Key], replan: bool) -> Decided {
        let (scene, now) = (self.back.scene(&self.view, &self.ledger), Time::now());
        let due = keys.iter().filter_map(|key| self.view.upgrades.get(key)).filter(|upgrade| !upgrade.is_deleting());
        let decide = |upgrade: &Arc<ClusterGroupUpgrade>| {
            let mut decision = cgu::decide_in(upgrade, &scene, &self.held, now);
            if replan || upgrade.status.phase() != Phase::InProgress || decision.status.phase().has_ended() {
                decision.note_impossible(upgrade, &scene, &mut self.survey, now);
            }
            let is_running = [upgrade.status.phase(), decision.status.phase()].contains(&Phase::InProgress);
            decision.annotations.extend(
                commits(upgrade, &self.view.sources).filter(|_| is_running).map(|text| (git::COMMITS, Some(text))),
            );
            (upgrade.clone(), decision)
        };
        due.map(decide).collect()
    }

    /// Lets a deleted upgrade go once its agents have stopped. For one that is offline, the ledger keeps the lock.
    async fn release_deleted(&mut self) {
        for upgrade in Vec::from_iter(self.view.upgrades.values().filter(|upgrade| upgrade.is_deleting()).cloned()) {
            let (ours, others): (Vec<_>, Vec<_>) =
                upgrade.metadata.finalizers.iter().flatten().partition(|finalizer| *finalizer == CGU_FINALIZER);
            let has_stopped = || match &self.view.estate.ocm {
                Some(mirror) => ocm::is_cleared(&upgrade, &upgrade.status, mirror, &self.world()),
                None => !gate::is_winding_down(&self.world(), upgrade.id()),
            };
            if !ours.is_empty() && has_stopped() {
                let mirror = self
                    .view
                    .estate
                    .ocm
                    .as_ref()
                    .filter(|_| !upgrade.status.is_closed() || !upgrade.spec.deletes_objects());
                let left = mirror.map(|mirror| ocm::leftovers(&upgrade.status, mirror)).unwrap_or_default();
                if B::run_jobs(self, &[&left]).await == [false] {
                    self.wake_in(RETRY);
                    continue;
                }
                let released =
                    self.shared.tables.upgrades.amend(&upgrade, json!({"metadata": {"finalizers": others}})).await;
                if written(&self.shared, "a finalizer", released).is_none() {
                    self.wake_in(RETRY);
                }
            }
        }
    }
}

/// The annotation that lists, by source, the commits that were in force while the upgrade ran. `None` if it is current.
fn commits(upgrade: &ClusterGroupUpgrade, sources: &Objects<GitSource>) -> Option<String> {
    let stored = upgrade.annotation(git::COMMITS).filter(|_| upgrade.status.phase() != Phase::Preparing);
    let old: BTreeMap<&str, Vec<&str>> = stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut new = old.clone();
    for source in sources.values().filter(|source| !source.in_force().is_empty()) {
        let commits = new.entry(source.name()).or_default();
        if commits.last() != Some(&source.in_force()) {
            // The first stays, as what it started from.
            if commits.len() >= MAX_COMMITS {
                commits.remove(1);
            }
            commits.push(source.in_force());
        }
    }
    serde_json::to_string(&new).ok().filter(|_| new != old)
}

async fn save(shared: &Shared, mut upgrade: Arc<ClusterGroupUpgrade>, decision: &Decision) -> kube::Result<()> {
    let (tables, user) = (&shared.tables, format!("rollout:{}", upgrade.key()));
    let edited = in_parallel(&decision.edits, 64, |(cluster, edits)| edit(shared, &user, cluster, edits)).await;
    edited.into_iter().collect::<kube::Result<()>>()?;

    if decision.add_finalizer || !decision.annotations.is_empty() {
        let mut finalizers = upgrade.metadata.finalizers.clone().unwrap_or_default();
        finalizers.extend(decision.add_finalizer.then(|| CGU_FINALIZER.into()));
        let annotations: Value = decision.annotations.iter().cloned().collect();
        upgrade = tables
            .upgrades
            .amend(&upgrade, json!({"metadata": {"finalizers": finalizers, "annotations": annotations}}))
            .await?;
    }
    if decision.status != upgrade.status {
        if decision.status.conditions.iter().all(|it| !it.message.is_empty()) {
            tables.upgrades.save_status(&upgrade, &decision.status).await?;
        } else {
            // Someone else wrote such a condition, and TALM's schema requires the field.
            let mut status = json!(decision.status);
            let conditions = status["conditions"].as_array_mut().into_iter().flatten();
            conditions.filter(|it| it["message"].is_null()).for_each(|it| it["message"] = "".into());
            tables.upgrades.save_status(&upgrade, &status).await?;
        }
        if let Some(news) = decision.status.headline().filter(|news| Some(*news) != upgrade.status.headline()) {
            tracing::info!(rollout = %upgrade.key(), phase = %decision.status.phase(), "{}", news.message.trim());
        }
    }
    Ok(())
}

pub(super) async fn edit(shared: &Shared, user: &str, cluster: &str, edits: &ClusterEdits) -> kube::Result<()> {
    match shared.tables.clusters.patch(&Key::global(cluster), &cgu::edit_patch(edits)).await {
        Ok(_) => shared.audit.record(user, json!({"verb": "patch", "resource": "managedclusters", "name": cluster})),
        // Trying again cannot help, and would hold up the timeouts.
        Err(error) if [404, 422].contains(&rest::code(&error)) => {
            tracing::warn!(cluster, error = rest::describe(&error), "skipped a rollout's edits to a cluster");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
