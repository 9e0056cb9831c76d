//! One cluster and its agent.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_agent::grant::Inbox;
use waveguide_api::Time;
use waveguide_api::resources::*;

use super::Site;
use super::store::{assigned, key};

/// By policy, the revision that is in effect.
type Applied = BTreeMap<String, String>;

/// A change that is under way. Nothing interrupts it.
pub struct Job {
    pub began: Time,
    /// `None`: the target is bricked.
    ends: Option<Time>,
    result: Applied,
    is_undo: bool,
}

#[derive(Default)]
pub struct Target {
    takes: i64,
    /// What has arrived, and what the agent has taken up. It takes nothing up during a change.
    pub received: Inbox,
    pub inbox: Inbox,
    begun: String,
    pub applied: Applied,
    /// Every revision that has been in effect, with the first time at which it was.
    pub history: BTreeMap<(String, String), Time>,
    journals: BTreeMap<String, Applied>,
    /// The turn in which it last undid a journal, and the revisions that it has tried in vain.
    undone: String,
    tried: BTreeSet<(String, String)>,
    last_lapse: Option<Time>,
    pub job: Option<Job>,
    expiry: Option<Time>,
    pub is_off: bool,
    pub will_brick: bool,
    pub is_stuck: bool,
    pub sick_since: Option<Time>,
    pub is_held: bool,
    pub is_stirred: bool,
}

impl Target {
    pub fn new(site: &Site, policies: &[String], now: Time) -> Self {
        let mut target = Self { takes: site.takes, is_stirred: true, ..Self::default() };
        for AssignedPolicy { name, revision, .. } in
            policies.iter().map(|name| assigned(name, 1)).filter(|_| site.complies)
        {
            target.set(&Applied::from([(name, revision)]), now);
        }
        target
    }

    pub fn wake(&self) -> Option<Time> {
        self.job.as_ref().map_or(self.expiry, |job| job.ends)
    }

    pub fn set(&mut self, revisions: &Applied, now: Time) {
        for (policy, revision) in revisions.clone() {
            self.history.entry((policy.clone(), revision.clone())).or_insert(now);
            self.applied.insert(policy, revision);
        }
        self.last_lapse = Some(now);
    }

    /// Somebody has undone its settings.
    pub fn drift(&mut self, now: Time) {
        self.set(&self.applied.keys().map(|policy| (policy.clone(), "drifted".into())).collect(), now);
    }

    /// A bricked target comes back as it was.
    pub fn revive(&mut self) {
        self.is_off = false;
        self.will_brick &= self.job.take_if(|job| job.ends.is_none()).is_none();
    }

    /// Whether it is in a change that takes its network down. It has the first second to say that it has begun.
    pub fn is_rebooting(&self, reboots: bool, now: Time) -> bool {
        self.job.as_ref().is_some_and(|job| job.began < now && (reboots || job.ends.is_none()))
    }

    /// Ends a change that is due, takes up new orders, and gives the grant under which it starts a change.
    pub fn work(&mut self, now: Time) -> Option<GrantOrder> {
        if let Some(job) = self.job.take_if(|job| job.ends.is_some_and(|end| end <= now)) {
            if !self.is_stuck {
                self.set(&job.result, now);
            }
            self.undone = if job.is_undo && !self.is_stuck { self.begun.clone() } else { String::new() };
        }
        if self.job.is_some() || self.is_off {
            return None;
        }
        self.inbox.clone_from(&self.received);
        if let Some(turn) = self.inbox.beginning(&self.begun, self.is_held, now) {
            (self.begun, self.tried) = (turn, BTreeSet::new());
        }
        self.expiry = self.inbox.expiry(&self.begun).filter(|at| *at > now);
        let grant = self.inbox.in_force(&self.begun, now)?.clone();
        let result = if grant.undo {
            let is_new = self.undone != self.begun && self.tried.insert(Default::default());
            is_new.then(|| self.journals.get(&grant.journal).cloned().unwrap_or_default())?
        } else {
            let mut wanted = grant
                .enforce
                .iter()
                .filter_map(|it| Some((it.clone(), self.inbox.enforced(it, &self.begun, now)?.to_owned())));
            let (policy, revision) =
                wanted.find(|it| self.applied.get(&it.0) != Some(&it.1) && !self.tried.contains(it))?;
            self.tried.extend(self.is_stuck.then(|| (policy.clone(), revision.clone())));
            let before = self.applied.get(&policy).cloned().unwrap_or_default();
            self.journals.entry(grant.journal.clone()).or_default().entry(policy.clone()).or_insert(before);
            Applied::from([(policy, revision)])
        };
        self.job = Some(Job {
            began: now,
            ends: (!self.will_brick).then(|| now.plus(self.takes)),
            result,
            is_undo: grant.undo,
        });
        Some(grant)
    }

    pub fn observed(&self, now: Time) -> Observed {
        let verdict = |policy: &AssignedPolicy| PolicyReport {
            name: policy.name.clone(),
            revision: policy.revision.clone(),
            compliant: Some(if self.applied.get(&policy.name) == Some(&policy.revision) {
                Compliance::Compliant
            } else {
                Compliance::NonCompliant
            }),
            last_lapse: self.last_lapse,
            ..PolicyReport::default()
        };
        let left = (!self.begun.is_empty() && self.undone == self.begun).then(Vec::new);
        Observed {
            grant: self
                .inbox
                .report(&self.begun, now)
                .map(|report| GrantReport { left: left.filter(|_| !report.unbegun), ..report }),
            policies: self.inbox.orders.policies.iter().map(verdict).collect(),
            undoes: true,
            hold: if self.is_held { "critical work".into() } else { String::new() },
            ..Observed::default()
        }
    }

    /// For the transcript.
    pub fn revision(&self, policy: &str) -> &str {
        self.applied.get(&key(policy).dotted()).filter(|it| !it.is_empty()).map_or("none", String::as_str)
    }
}
