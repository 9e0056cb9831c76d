//! The steps before an upgrade runs. All are redone from live data until the last one passes.

use std::collections::BTreeSet;

use waveguide_api::Object;
use waveguide_api::resources::*;

use super::select::{batch_size, batches, in_order, select};
use super::validate::validate;
use super::{Draft, events, run};

const COMPLETION_MODE: &str = "ran.openshift.io/blocking-cgu-completion-mode";
const CLUSTER_FILTERING: &str = "ran.openshift.io/blocking-cgu-cluster-filtering";

impl Draft<'_> {
    pub(super) fn prepare(&mut self) {
        let (cgu, world, now) = (self.cgu, self.world, self.now);
        // The clock stands from the start time until the first batch begins.
        if self.progress().started_at.is_some() {
            self.clock.set_paused(true, 0, now);
        }
        let Some(selected) = self.check() else { return };

        let policies =
            Vec::from_iter(self.out.status.managed_policies_for_upgrade.iter().map(|kept| kept.key().dotted()));
        let needs_work = |cluster: &&String| {
            cgu.spec.rolls_out_works() || policies.iter().any(|policy| world.verdict(cluster, policy).needs_work())
        };
        let (mut planned, compliant): (Vec<_>, Vec<_>) =
            in_order(&cgu.spec, &selected).into_iter().partition(needs_work);
        let size = self.out.status.computed_max_concurrency;
        self.out.status.remediation_plan = batches(&cgu.spec, &planned, size);
        if !cgu.spec.is_enabled() {
            self.set("Progressing", false, "NotEnabled", "Not enabled");
            return;
        }
        self.progress().started_at.get_or_insert(now);
        self.out.notices.push(events::started(cgu, &self.out.status));

        let Some(blockers) = self.finished_blockers() else {
            self.clock.set_paused(true, 0, now);
            self.out.wake = Some(now.plus(60));
            return;
        };
        if !blockers.is_empty() && self.is_partial() && cgu.annotation(CLUSTER_FILTERING) == Some("true") {
            for blocker in blockers {
                let complete = blocker.clusters.iter().filter(|outcome| outcome.state == Some(OutcomeState::Complete));
                let complete: BTreeSet<&String> = complete.map(|outcome| &outcome.name).collect();
                planned.retain(|cluster| complete.contains(cluster));
            }
            self.out.status.remediation_plan = batches(&cgu.spec, &planned, size);
            if planned.is_empty() {
                let message = "No clusters available for remediation after filtering out non-completed clusters from blocking CGUs";
                self.set("Progressing", false, "Completed", message);
                self.set("Succeeded", false, "Failed", message);
                return;
            }
        }

        compliant.into_iter().for_each(|cluster| self.complete(cluster));
        planned.iter().for_each(|cluster| self.edit(cluster, &cgu.spec.actions.before_enable));
        if planned.is_empty() {
            self.set("Progressing", false, "Completed", run::ALL_COMPLIANT);
            self.set(
                "Succeeded",
                true,
                "Completed",
                "All clusters already compliant with the specified managed policies",
            );
        } else {
            self.note_running();
        }
    }

    /// Selects and validates, and gives the selected clusters if both pass.
    fn check(&mut self) -> Option<Vec<String>> {
        let cgu = self.cgu;
        let selected = select(cgu, self.world).map_err(|failure| {
            if self.set("ClustersSelected", false, "ClusterNotFound", failure.message) && !failure.missing.is_empty() {
                self.out.notices.push(events::on_hold(cgu, "missing clusters", &failure.missing));
            }
        });
        let selected = selected.ok()?;
        self.set("ClustersSelected", true, "ClusterSelectionCompleted", "All selected clusters are valid");
        self.out.status.computed_max_concurrency = batch_size(&cgu.spec, selected.len());

        let sorted = validate(cgu, &selected, self.world, self.ocm).map_err(|failure| {
            if self.set("Validated", false, failure.reason, failure.message) {
                self.out.notices.extend(failure.culprits.map(|(what, names)| events::on_hold(cgu, what, &names)));
            }
        });
        let sorted = sorted.ok()?;
        self.set("Validated", true, "ValidationCompleted", "Completed validation");
        let status = &mut self.out.status;
        status.managed_policies_ns = sorted.kept.iter().map(|key| (key.name.clone(), key.namespace.clone())).collect();
        status.managed_policies_for_upgrade =
            sorted.kept.into_iter().map(|key| NamespacedName { name: key.name, namespace: key.namespace }).collect();
        status.managed_policies_compliant_before_upgrade = sorted.skipped;
        status.managed_policies_content = sorted.subscriptions;
        Some(selected)
    }

    fn is_partial(&self) -> bool {
        self.cgu.annotation(COMPLETION_MODE) == Some("partial")
    }
}

impl<'a> Draft<'a> {
    /// The statuses of all blockers, or `None` while one is missing or unfinished.
    fn finished_blockers(&mut self) -> Option<Vec<&'a CguStatus>> {
        let (mut finished, mut missing, mut unfinished) = (Vec::new(), Vec::new(), Vec::new());
        for blocker in &self.cgu.spec.blocking_crs {
            match self.world.upgrades.get(&blocker.key()).map(|other| (&other.status, other.status.phase())) {
                None => missing.push(blocker.name.as_str()),
                Some((status, Phase::Complete)) => finished.push(status),
                Some((status, Phase::Failed)) if self.is_partial() => finished.push(status),
                Some(_) => unfinished.push(blocker.name.as_str()),
            }
        }
        for (reason, title, names) in [
            ("MissingBlockingCR", "Missing blocking CRs", missing),
            ("IncompleteBlockingCR", "Blocking CRs that are not completed", unfinished),
        ] {
            if !names.is_empty() {
                self.set("Progressing", false, reason, format!("{title}: [{}]", names.join(" ")));
                return None;
            }
        }
        Some(finished)
    }
}
