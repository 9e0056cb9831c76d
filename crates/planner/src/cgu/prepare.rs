//! The steps before an upgrade runs. All are redone from live data until the last one passes.

use std::collections::BTreeSet;

use waveguide_api::Object;
use waveguide_api::resources::*;

use super::platform::{self, Release};
use super::select::{batch_size, batches, in_order, select};
use super::validate::{misordered, validate};
use super::{Draft, events, run};
use crate::ocm::Job;

const COMPLETION_MODE: &str = "ran.openshift.io/blocking-cgu-completion-mode";
const CLUSTER_FILTERING: &str = "ran.openshift.io/blocking-cgu-cluster-filtering";

impl<'a> Draft<'a> {
    pub(super) fn prepare(&mut self) {
        let (cgu, world, now) = (self.cgu, self.world, self.now);
        // The clock stands from the start time until the first batch begins.
        if self.progress().started_at.is_some() {
            self.clock.set_paused(true, 0, now);
        }
        let Some((selected, listed)) = self.check() else { return };

        let kept = self.out.status.managed_policies_for_upgrade.iter().enumerate();
        let policies =
            Vec::from_iter(kept.filter(|(at, _)| !self.undone.contains_key(at)).map(|(_, it)| it.key().dotted()));
        let needs_work = |cluster: &&String| {
            cgu.spec.rolls_out_works() || policies.iter().any(|policy| world.verdict(cluster, policy).needs_work())
        };
        let (mut planned, compliant): (Vec<_>, Vec<_>) =
            in_order(&cgu.spec, &selected).into_iter().partition(needs_work);
        let size = self.out.status.computed_max_concurrency;
        self.out.status.remediation_plan = batches(&cgu.spec, &planned, size);
        if cgu.spec.pre_caching
            && !planned.is_empty()
            && !(self.settle_precache_spec(&listed) && self.pass(Job::Precache, &mut planned))
        {
            return;
        } else if !cgu.spec.is_enabled() {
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

        if cgu.spec.backup && !planned.is_empty() && !self.pass(Job::Backup, &mut planned) {
            if self.phase() == Phase::Preparing {
                self.set("Progressing", false, "NotStarted", "Cluster backup is in progress");
                self.clock.set_paused(true, 0, now);
            }
            return;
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

    /// Says whether the job is over and has left a cluster. Those that failed it are dropped from the plan.
    fn pass(&mut self, job: Job, planned: &mut Vec<&String>) -> bool {
        if !self.run_job(job, planned) {
            return false;
        }
        self.out.status.remediation_plan = batches(&self.cgu.spec, planned, self.out.status.computed_max_concurrency);
        if planned.is_empty() && self.cgu.spec.is_enabled() {
            let message = format!("No clusters available for remediation ({} failed)", job.title());
            self.set("Progressing", false, "Completed", &message);
            self.set("Succeeded", false, "Failed", message);
        }
        !planned.is_empty()
    }

    /// The image of the release that these policies ask for; empty if there is none. `None` while that is looked up.
    pub(super) fn release_image(&mut self, policies: &[&Policy]) -> Option<Result<String, String>> {
        match platform::release(policies, self.cgu.spec.pre_caching, self.ocm.is_none()) {
            Err(why) => Some(Err(why)),
            Ok(Release::Image(image)) => Some(Ok(image)),
            Ok(Release::Listed(source, version)) => {
                self.want(source.clone());
                platform::look_up(&source, &version, self.estate)
            }
        }
    }

    /// Selects and validates. If both pass, gives the selected clusters, and the kept and then the skipped policies.
    fn check(&mut self) -> Option<(Vec<String>, Vec<&'a Policy>)> {
        let (cgu, world) = (self.cgu, self.world);
        let selected = select(cgu, self.world).map_err(|failure| {
            if self.set("ClustersSelected", false, "ClusterNotFound", failure.message) && !failure.missing.is_empty() {
                self.out.notices.push(events::on_hold(cgu, "missing clusters", &failure.missing));
            }
        });
        let selected = selected.ok()?;
        self.set("ClustersSelected", true, "ClusterSelectionCompleted", "All selected clusters are valid");
        self.out.status.computed_max_concurrency = batch_size(&cgu.spec, selected.len());

        let sorted = validate(cgu, &selected, world, self.estate).map_err(|failure| {
            if self.set("Validated", false, failure.reason, failure.message) {
                self.out.notices.extend(failure.culprits.map(|(what, names)| events::on_hold(cgu, what, &names)));
            }
        });
        let sorted = sorted.ok()?;
        let listed = sorted.kept.iter().chain(&sorted.skipped).filter_map(|key| world.policies.get(key));
        let listed = Vec::from_iter(listed.map(|policy| &**policy));
        let platform = self.release_image(&listed[..sorted.kept.len()])?.err().map(|why| ("InvalidPlatformImage", why));
        if let Some((reason, why)) =
            platform.or_else(|| Some(("UnresolvableDenpendency", misordered(&sorted.kept, world)?)))
        {
            self.set("Validated", false, reason, why);
            return None;
        }
        self.undone = sorted.undone;
        self.set("Validated", true, "ValidationCompleted", "Completed validation");
        let status = &mut self.out.status;
        status.managed_policies_ns = sorted.kept.iter().map(|key| (key.name.clone(), key.namespace.clone())).collect();
        status.managed_policies_for_upgrade =
            sorted.kept.into_iter().map(|key| NamespacedName { name: key.name, namespace: key.namespace }).collect();
        status.managed_policies_compliant_before_upgrade = sorted.skipped.into_iter().map(|key| key.name).collect();
        status.managed_policies_content = sorted.subscriptions;
        Some((selected, listed))
    }

    fn is_partial(&self) -> bool {
        self.cgu.annotation(COMPLETION_MODE) == Some("partial")
    }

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
