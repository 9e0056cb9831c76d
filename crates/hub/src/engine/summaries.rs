//! What either back end sums up for people: the limits' statuses, and the metrics.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use waveguide_api::resources::RolloutPhase::*;
use waveguide_api::resources::*;
use waveguide_api::{Object, Time};
use waveguide_planner::{Objects, soundness};

use super::{Backend, Engine};
use crate::table::Table;

pub type Job = BoxFuture<'static, kube::Result<()>>;

pub fn status_jobs<T: Object, S: PartialEq + Serialize + Send + Sync + 'static>(
    table: &Arc<Table<T>>,
    objects: &Objects<T>,
    stored: fn(&T) -> &S,
    wanted: impl Fn(&T) -> S,
) -> Vec<Job> {
    let job = |object: &Arc<T>| {
        let (table, object, status) = (table.clone(), object.clone(), wanted(object));
        (status != *stored(&object)).then(|| async move { table.save_status(&object, &status).await.map(drop) }.boxed())
    };
    objects.values().filter_map(job).collect()
}

impl<B: Backend> Engine<B> {
    pub(super) fn limit_jobs(&mut self) -> Vec<Job> {
        let (tables, scene, now) = (&self.shared.tables, self.back.scene(&self.view, &self.ledger), Time::now());
        if !scene.has_limits() {
            return Vec::new();
        }
        self.survey.update(&scene);
        let (survey, findings) = (&self.survey, soundness::findings(&scene, &self.survey, now));
        let jobs = [
            status_jobs(
                &tables.topologies,
                &scene.topologies,
                |it| &it.status,
                |it| soundness::status(it, &it.status, survey, &findings, now),
            ),
            status_jobs(
                &tables.budgets,
                &scene.budgets,
                |it| &it.status,
                |it| soundness::status(it, &it.status, survey, &findings, now),
            ),
            status_jobs(
                &tables.windows,
                &scene.windows,
                |it| &it.status,
                |it| soundness::status(it, &it.status, survey, &findings, now),
            ),
        ];
        jobs.into_iter().flatten().collect()
    }

    pub(super) fn measure(&self, totals: &FleetTotals) {
        let (metrics, Counts { compliant, non_compliant, pending, unknown }) =
            (&self.shared.metrics, totals.compliance.clone());
        for (available, count) in [(true, totals.available), (false, totals.clusters - totals.available)] {
            metrics.clusters.get_or_create(&[("available", available.to_string())]).set(count as i64);
        }
        let nodes = |state: &str| self.view.estate.nodes.values().filter(|it| it.status.availability == state).count();
        for (available, count) in [(true, nodes("Available")), (false, nodes("Unreachable"))] {
            metrics.nodes.get_or_create(&[("available", available.to_string())]).set(count as i64);
        }
        metrics.restored.set(self.shared.restored_at().is_some().into());
        for (verdict, count) in
            [("Compliant", compliant), ("NonCompliant", non_compliant), ("Pending", pending), ("Unknown", unknown)]
        {
            metrics.compliance.get_or_create(&[("verdict", verdict.into())]).set(count as i64);
        }
        let upgrades = self.view.upgrades.values().map(|upgrade| upgrade.status.phase().to_string());
        let phases =
            Vec::from_iter(upgrades.chain(self.view.estate.rollouts.values().map(|it| it.phase().to_string())));
        for phase in
            [Preparing, InProgress, Halted, RollingBack, Complete, Failed, Aborted, RolledBack].map(|it| it.to_string())
        {
            let count = phases.iter().filter(|other| **other == phase).count();
            metrics.rollouts.get_or_create(&[("phase", phase)]).set(count as i64);
        }
    }
}
