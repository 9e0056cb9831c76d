//! Writes statuses and removes leftovers, in the background and coalesced, so that neither slows a rollout.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use waveguide_api::resources::{ManagedNode, TargetReport};
use waveguide_api::{Key, Object, Time};
use waveguide_planner::Presence;

use super::agents::Agents;
use super::statuses::Statuses;
use super::summaries::{Job, status_jobs};
use super::{Backend, Engine, RETRY, health, written};
use crate::Shared;

const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Publisher {
    is_stale: bool,
    targets: BTreeSet<String>,
    /// With the targets that it covers. It gives whether every write worked.
    running: Option<(JoinHandle<bool>, BTreeSet<String>)>,
}

impl Publisher {
    pub fn note(&mut self, anything_changed: bool, targets: &BTreeSet<String>) {
        self.is_stale |= anything_changed;
        self.targets.extend(targets.iter().cloned());
    }
}

/// A bare API server collects no garbage, so the hub removes what a deleted target owned.
async fn remove_orphans(shared: Arc<Shared>, key: Key) -> kube::Result<()> {
    let tables = &shared.tables;
    let (report, assignment) = (tables.reports.get(&key), tables.assignments.get(&key));
    let (cluster, node) = (tables.clusters.fetch(&key).await?, tables.nodes.fetch(&key).await?);
    let is_owned = |report: &TargetReport| {
        cluster.as_deref().is_some_and(|it| report.is_owned_by(it))
            || node.as_deref().is_some_and(|it| report.is_owned_by(it))
    };
    if let Some(report) = report.filter(|report| !is_owned(report)) {
        tables.reports.delete(&report).await?;
    }
    match assignment.filter(|it| cluster.is_none() && node.is_none_or(|node| !it.is_owned_by(&*node))) {
        Some(assignment) => tables.assignments.delete(&assignment).await,
        None => Ok(()),
    }
}

impl Engine<Agents> {
    pub(super) fn publish(&mut self) {
        if let Some((job, targets)) = self.back.publisher.running.take_if(|(job, _)| job.is_finished())
            && !matches!(job.now_or_never(), Some(Ok(true)))
        {
            self.back.publisher.note(true, &targets);
        }
        if self.back.publisher.running.is_none() && std::mem::take(&mut self.back.publisher.is_stale) {
            let (began, targets, shared) =
                (Instant::now(), std::mem::take(&mut self.back.publisher.targets), self.shared.clone());
            let mut jobs = self.fleet_jobs();
            jobs.extend(self.limit_jobs());
            jobs.extend(targets.iter().filter_map(|name| self.target_job(name)));
            // The larger the fleet, the longer the pause.
            let pause = PAUSE.max(began.elapsed() * 20).min(LONGEST_PAUSE);
            let run = async move {
                let results: Vec<_> = futures::stream::iter(jobs).buffer_unordered(64).collect().await;
                let worked = written(&shared, "a status", results.into_iter().collect::<kube::Result<()>>()).is_some();
                tokio::time::sleep(if worked { pause } else { pause.max(RETRY / 2) }).await;
                worked
            };
            self.back.publisher.running = Some((tokio::spawn(run), targets));
        }
        if self.back.publisher.running.is_some() {
            self.wake_in(PAUSE);
        }
    }

    fn node_job(&self, node: &Arc<ManagedNode>) -> Option<Job> {
        let (presence, report) = (self.world().presence(node.name()), self.view.reports.get(&node.key()));
        let assignment = self.view.estate.assignments.get(&node.key()).map(|it| &**it);
        let (mut status, node, shared) =
            (health::node_status(node, report.map(|it| &**it), assignment), node.clone(), self.shared.clone());
        if let Some(config) =
            waveguide_planner::config::standing(node.name(), &self.back.scene(&self.view, &self.ledger))
        {
            (status.config, status.config_message) = (config.state.into(), config.message);
        }
        let is_due = status != node.status && presence != Presence::Unknown;
        is_due.then(|| async move { shared.tables.nodes.save_status(&node, &status).await.map(drop) }.boxed())
    }

    fn target_job(&self, name: &str) -> Option<Job> {
        let (key, shared, now) = (Key::global(name), self.shared.clone(), Time::now());
        let (cluster, report) = (self.view.clusters.get(&key).cloned(), self.view.reports.get(&key));
        let has_orphan = report.is_none() && shared.tables.reports.get(&key).is_some();
        if let Some(node) = self.view.estate.nodes.get(&key).filter(|_| cluster.is_none() && !has_orphan) {
            return self.node_job(node);
        }
        let Some(mut cluster) = cluster.filter(|_| !has_orphan) else {
            return Some(remove_orphans(shared, key).boxed());
        };
        let status = health::status(&cluster, report.map(|report| &**report), now);
        let is_current = status == cluster.status && health::taints(&cluster, now) == cluster.spec.taints;
        let job = async move {
            if status != cluster.status {
                cluster = shared.tables.clusters.save_status(&cluster, &status).await?;
            }
            let taints = health::taints(&cluster, now);
            if taints != cluster.spec.taints {
                shared
                    .tables
                    .clusters
                    .amend(&cluster, json!({"spec": {"taints": (!taints.is_empty()).then_some(taints)}}))
                    .await?;
            }
            Ok(())
        };
        (!is_current && self.world().presence(name) != Presence::Unknown).then(|| job.boxed())
    }

    fn fleet_jobs(&self) -> Vec<Job> {
        let (tables, view) = (&self.shared.tables, &self.view);
        let of = Statuses { view, binder: &self.back.binder, now: Time::now() };
        let (totals, fleets) =
            (of.fleet(), tables.fleets.all().into_iter().map(|fleet| (fleet.key(), fleet)).collect());
        self.measure(&totals);
        let removals = of.unused_content(self.pinned_content()).filter(|_| !view.estate.is_partial).map(|content| {
            let (shared, content) = (self.shared.clone(), content.clone());
            async move { shared.contents.remove(&content).await }.boxed()
        });
        let jobs = [
            status_jobs(&tables.policies, &view.policies, |it| &it.status, |it| of.policy(it)),
            status_jobs(&tables.policy_sets, &view.policy_sets, |it| &it.status, |it| of.policy_set(it)),
            status_jobs(&tables.placements, &view.placements, |it| &it.status, |it| of.placement(it)),
            status_jobs(&tables.rules, &view.rules, |it| &it.status, |it| of.rule(it)),
            status_jobs(&tables.cluster_sets, &view.cluster_sets, |it| &it.status, |it| of.cluster_set(it)),
            status_jobs(&tables.set_bindings, &view.set_bindings, |it| &it.status, |it| of.set_binding(it)),
            status_jobs(&tables.fleets, &fleets, |it| &it.status, |_| totals.clone()),
            removals.collect(),
        ];
        jobs.into_iter().flatten().collect()
    }
}
