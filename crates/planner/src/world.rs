//! What the planner may know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Time};

/// Before a ManifestWork's name, this makes a step of it. No policy's name has a colon.
pub(crate) const WORK_STEP: &str = "work:";

pub type Objects<T> = BTreeMap<Key, Arc<T>>;

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub clusters: &'a Objects<ManagedCluster>,
    pub reports: &'a Objects<TargetReport>,
    pub policies: &'a Objects<Policy>,
    pub upgrades: &'a Objects<ClusterGroupUpgrade>,
    /// The policies that are bound to each cluster.
    pub bound: &'a BTreeMap<String, Vec<AssignedPolicy>>,
    /// The policies that are bound to any cluster, as `<namespace>.<name>`.
    pub placed: &'a BTreeSet<String>,
    pub ledger: &'a Grants,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Live,
    /// The hub that it was connected to is gone, and it has not had time to reach another.
    Unknown,
    /// Its agent is not connected, or cannot reach its API server.
    Offline,
    NeverJoined,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The policy applies to other clusters.
    Unbound,
    /// The policy is deleted, disabled or placed nowhere. That must not read as nothing to do.
    Unplaced,
    /// No report names the current revision.
    Unknown,
    Failing,
    Compliant {
        last_lapse: Option<Time>,
    },
}

impl Verdict {
    pub fn needs_work(self) -> bool {
        !matches!(self, Self::Unbound | Self::Compliant { .. })
    }
}

impl<'a> World<'a> {
    pub fn observed(&self, target: &str) -> Option<&'a Observed> {
        self.reports.get(&Key::global(target)).map(|report| &report.observed)
    }

    /// What a node last said of its slots.
    pub fn node(&self, target: &str) -> Option<&'a NodeReport> {
        self.observed(target)?.node.as_deref()
    }

    /// What an OpenShift cluster last said of its version.
    pub fn platform(&self, target: &str) -> Option<&'a Platform> {
        self.observed(target)?.cluster.platform.as_deref()
    }

    /// The report on a step that is a ManifestWork. An agent's counts only for the grant that it came with.
    pub(crate) fn work(&self, target: &str, step: &str) -> Option<&'a WorkReport> {
        let (name, grant) = (step.strip_prefix(WORK_STEP)?, self.ledger.grants.get(target));
        let is_current = |it: &WorkReport| it.grant.is_empty() || grant.is_some_and(|grant| grant.id == it.grant);
        self.observed(target)?.works.iter().find(|it| it.name == name && is_current(it))
    }

    pub fn presence(&self, target: &str) -> Presence {
        self.heard(target).0
    }

    /// The presence with the report that it rests on, for one look-up of each.
    pub(crate) fn heard(&self, target: &str) -> (Presence, Option<&'a TargetReport>) {
        let key = Key::global(target);
        let report = self.reports.get(&key).map(|report| &**report);
        match self.clusters.contains_key(&key) || report.is_some_and(TargetReport::is_of_node) {
            true => (self.presence_by(report), report),
            false => (Presence::Deleted, report),
        }
    }

    /// Of a target that exists.
    pub(crate) fn presence_by(&self, report: Option<&TargetReport>) -> Presence {
        match report {
            None => Presence::NeverJoined,
            Some(report) if !report.connection.connected => Presence::Offline,
            Some(report) if report.relayed.is_none() && !self.ledger.vouches_for(&report.connection) => {
                Presence::Unknown
            }
            Some(report) if !report.observed.cluster.error.is_empty() => Presence::Offline,
            Some(_) => Presence::Live,
        }
    }

    /// Whether the agent acts on a grant that a restore has lost. The epochs after one are the clock's seconds.
    pub(crate) fn has_lost_grant(&self, report: &TargetReport) -> bool {
        let Some((restore, grant)) = self.ledger.restores.last().zip(report.observed.grant.as_ref()) else {
            return false;
        };
        let epoch = grant.id.split('-').next().and_then(|epoch| epoch.parse::<i64>().ok());
        grant.phase == Some(GrantPhase::Running) && epoch.is_some_and(|epoch| epoch < restore.restored_at.0)
    }

    fn relayed(&self, target: &str) -> Option<&'a Relayed> {
        self.reports.get(&Key::global(target))?.relayed.as_ref()
    }

    /// Whether, on an OCM hub, the step that the target is granted has yet to be enforced.
    pub(crate) fn is_unenforced(&self, target: &str) -> bool {
        self.relayed(target).is_some()
            && self.observed(target).and_then(|it| it.grant.as_ref()).is_some_and(|it| it.unbegun)
    }

    /// Whether the target's verdicts count now. An OCM hub's are taken as reported.
    pub(crate) fn is_believed(&self, target: &str) -> bool {
        let (presence, report) = self.heard(target);
        presence == Presence::Live || report.is_some_and(|report| report.relayed.is_some())
    }

    pub fn policies_of(&self, target: &str) -> &'a [AssignedPolicy] {
        self.bound.get(target).map_or(&[], Vec::as_slice)
    }

    /// The target's last word on a policy, whether or not it is connected now.
    pub fn verdict(&self, target: &str, policy: &str) -> Verdict {
        if policy.starts_with(WORK_STEP) {
            let is_done = self.work(target, policy).is_some_and(|it| it.is_done);
            return if is_done { Verdict::Compliant { last_lapse: None } } else { Verdict::Failing };
        }
        let Some(assigned) = self.policies_of(target).iter().find(|assigned| assigned.name == policy) else {
            return match (self.placed.contains(policy), self.clusters.contains_key(&Key::global(target))) {
                (false, _) => Verdict::Unplaced,
                (true, false) => Verdict::Unknown,
                (true, true) => Verdict::Unbound,
            };
        };
        let report = self.observed(target).and_then(|observed| observed.on(policy, &assigned.revision));
        match report.map(|report| (report.compliant, report.last_lapse)) {
            Some((Some(Compliance::Compliant), last_lapse)) => Verdict::Compliant { last_lapse },
            Some((Some(_), _)) => Verdict::Failing,
            _ => Verdict::Unknown,
        }
    }
}
