//! One policy template on one cluster: when it is due, what it last found, and what it covers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use waveguide_api::Time;
use waveguide_api::resources::*;
use waveguide_api::time::parse_duration;

use crate::cluster::{Cluster, Read, Resource};
use crate::evaluator::{Leave, Pass};
use crate::judge::{Definition, Evaluation, Terms, bounded, evaluate, selected_namespaces};
use crate::operators::Ask;
use crate::prune::{Tracked, prune};

/// The longest wait before a failed request, or a kind that is not served, is tried again.
const MAX_RETRY_SECONDS: i64 = 8;
/// After this many fixes in quick succession, something is undoing them, and the next ones are spaced out.
const FIGHT_AFTER: u32 = 20;
const MAX_FIGHT_SECONDS: i64 = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub policy: String,
    pub report: TemplateReport,
    pub last_lapse: Option<Time>,
    /// A hash of the definition.
    pub version: String,
    /// Whether the policy itself says enforce.
    pub enforces: bool,
    pub inform_only: bool,
    pub prune: Option<Prune>,
    pub tracked: Vec<Tracked>,
    /// Whether it is being evaluated: not pending, and not in error.
    pub running: bool,
    /// Whether the last evaluation enforced.
    enforced: bool,
    /// See [`Terms::is_owed`]. Without it, a Subscription that merely exists would pass for done at the next try.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_owed: bool,
    /// Whether any change to what it read makes it due, or only `due` does.
    pub watching: bool,
    due: Option<Time>,
    namespaces: Option<Vec<String>>,
    #[serde(skip)]
    pub live: Live,
}

/// What the evaluator knows beyond one slot. See [`Terms`].
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// A rollout is at its policy.
    pub is_current: bool,
    pub asks: Option<&'a [Ask]>,
    pub claims: &'a [ClusterClaim],
    pub now: Time,
}

/// What is not kept over a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub reads: BTreeSet<Read>,
    /// What it read has not changed since.
    pub fresh: bool,
    /// The last verdict came from a failed request, and says nothing of the cluster.
    pub unsound: bool,
    /// What it wants of Subscriptions.
    pub asks: Vec<Ask>,
    /// Whether a pass has got to it, so that `asks` says all that it has to say.
    pub is_heard: bool,
    /// Whether a rollout was at it in the last evaluation.
    was_awaited: bool,
    /// If that left a plan unapproved, what the others asked for then.
    refused_beside: Option<Option<Vec<Ask>>>,
    failures: u32,
    fixes: u32,
    last_fix: Time,
    rest_until: Time,
}

impl Slot {
    pub fn name(&self) -> &str {
        &self.report.template_meta.name
    }

    fn may_enforce<'a>(&self, leave: &'a Leave<'a>) -> impl Fn() -> bool + Sync + use<'a> {
        let (policy, own, allowed) = (self.policy.clone(), self.enforces, !self.inform_only && !leave.read_only);
        move || allowed && (own || (leave.granted)(&policy))
    }

    /// Makes the next pass evaluate it, whatever its interval.
    pub fn restart(&mut self) {
        self.due = Some(Time(0));
        self.live = Live::default();
    }

    pub fn wake(&self) -> Option<Time> {
        let stale = self.running && self.watching && !self.live.fresh;
        self.due.into_iter().chain(stale.then_some(Time(0))).min()
    }

    pub fn retry_later(&mut self, now: Time) {
        self.due = Some(now.plus((1 << self.live.failures.min(8)).min(MAX_RETRY_SECONDS)));
        self.live.failures += 1;
    }

    /// Records a verdict that no evaluation stands behind.
    pub fn stand_down(&mut self, verdict: Compliance, message: String, now: Time) {
        let TemplateReport { template_meta, severity, history, last_evaluated, last_evaluated_generation, .. } =
            self.report.clone();
        self.report = TemplateReport {
            template_meta,
            severity,
            history,
            last_evaluated,
            last_evaluated_generation,
            ..Default::default()
        };
        (self.running, self.watching, self.due, self.live.unsound) = (false, false, None, false);
        (self.live.reads, self.live.asks) = Default::default();
        self.record(verdict, bounded(message), now);
    }

    fn record(&mut self, verdict: Compliance, message: String, now: Time) {
        self.report.compliant = Some(verdict);
        if self.report.message() != message {
            self.report.history.insert(0, HistoryEntry { last_timestamp: Some(now), message });
            self.report.history.truncate(TemplateReport::HISTORY);
            self.report.last_evaluated = Some(now);
            if verdict != Compliance::Compliant {
                self.last_lapse = Some(now);
            }
        }
    }

    /// Prunes `objects`, keeps track of those that stay, and says why they do.
    pub async fn let_go(
        &mut self,
        objects: Vec<Tracked>,
        cluster: &mut impl Cluster,
        leave: &Leave<'_>,
        pass: &mut Pass,
    ) -> Option<String> {
        let pruned = prune(cluster, objects, self.prune, &self.may_enforce(leave)).await;
        self.tracked.extend(pruned.left);
        pass.writes.extend(pruned.writes);
        (!pruned.faults.is_empty()).then(|| format!("Failed to delete objects: {}", pruned.faults.join(", ")))
    }

    /// Evaluates the template if it is due, and says whether it was.
    pub async fn run(
        &mut self,
        definition: &Definition,
        cluster: &mut impl Cluster,
        leave: &Leave<'_>,
        Setting { is_current, asks, claims, now }: Setting<'_>,
        pass: &mut Pass,
    ) -> bool {
        let may_enforce = self.may_enforce(leave);
        let (policy, is_awaited) = (&definition.policy, is_current && may_enforce());
        let has_subscription = self.tracked.iter().any(|tracked| tracked.object.kind == "Subscription");
        let begins_approving = !std::mem::replace(&mut self.live.was_awaited, is_awaited) && is_awaited;
        let mut due = !self.running
            || self.enforced != may_enforce()
            || self.wake().is_some_and(|wake| wake <= now)
            || begins_approving && has_subscription
            || self.live.refused_beside.as_ref().is_some_and(|then| then.as_deref() != asks);
        if !due && !self.watching && !self.live.fresh {
            self.live.fresh = true;
            if self.namespaces.is_some() {
                self.live.reads.insert(Read::new(&Resource::namespaces(), "", ""));
                due = selected_namespaces(cluster, &policy.spec.namespace_selector).await.ok() != self.namespaces;
            }
        }
        if !due {
            return false;
        }
        (self.running, self.enforced) = (true, may_enforce());
        // In a fight it rests from fixing, and still tells the truth.
        let rest_until = Some(self.live.rest_until).filter(|until| now < *until);
        let may_fix = || rest_until.is_none() && may_enforce();
        let terms = Terms {
            may_enforce: &may_fix,
            known: &self.tracked,
            enforces_itself: self.enforces && may_enforce(),
            is_awaited,
            is_owed: self.is_owed,
            asks,
            claims,
            now,
        };
        let mut evaluation = evaluate(cluster, definition, terms).await;
        self.live.asks = std::mem::take(&mut evaluation.asks);
        self.live.refused_beside = evaluation.has_refused.then(|| asks.map(Vec::from));
        self.is_owed = !evaluation.compliant && (self.is_owed || is_awaited && !self.live.asks.is_empty());
        let mut dropped = std::mem::replace(&mut self.tracked, std::mem::take(&mut evaluation.tracked));
        dropped.retain(|old| !self.tracked.iter().any(|new| new.is(old)));
        if evaluation.partial {
            self.tracked.extend(dropped);
        } else if let Some(fault) = self.let_go(dropped, cluster, leave, pass).await {
            (evaluation.compliant, evaluation.retry) = (false, true);
            evaluation.messages = vec![bounded(format!("NonCompliant; violation - {fault}"))];
        }
        let interval = match policy.spec.evaluation_interval.pick(evaluation.compliant) {
            interval if cluster.is_sealed() && interval != "never" => "watch",
            interval => interval,
        };
        self.schedule(interval, &mut evaluation, is_awaited, now);
        if let Some(until) = rest_until.filter(|_| !evaluation.compliant) {
            self.due = Some(until);
            pass.logs.push(format!("something keeps undoing the fixes of {}; the next is at {until}", self.name()));
        }
        let verdict = if evaluation.compliant { Compliance::Compliant } else { Compliance::NonCompliant };
        evaluation.messages.into_iter().for_each(|message| self.record(verdict, message, now));
        if self.report.related_objects != evaluation.related {
            self.report.last_evaluated = Some(now);
            pass.logs.extend(evaluation.logs);
        }
        (self.report.related_objects, self.report.compliancy_details) = (evaluation.related, evaluation.details);
        pass.writes.extend(evaluation.writes);
        true
    }

    /// While a rollout waits for the policy, it is watched whatever its interval.
    fn schedule(&mut self, interval: &str, evaluation: &mut Evaluation, is_awaited: bool, now: Time) {
        self.watching = ["", "watch"].contains(&interval) || is_awaited && interval != "never";
        self.due = parse_duration(interval).ok().map(|every| now.plus(every.as_secs().max(1) as i64));
        self.namespaces = evaluation.namespaces.take();
        self.live.reads = std::mem::take(&mut evaluation.reads);
        if !self.watching {
            self.live.reads.retain(|read| {
                self.namespaces.is_some() && read.resource == Resource::namespaces() && read.name.is_empty()
            });
        }
        (self.live.fresh, self.live.unsound) = (true, evaluation.retry);
        if evaluation.retry {
            self.retry_later(now);
        } else {
            self.live.failures = 0;
        }
        if !evaluation.writes.is_empty() {
            self.last_lapse = Some(now);
            let live = &mut self.live;
            live.fixes =
                if now.since(live.last_fix) > 2 * MAX_FIGHT_SECONDS { 1 } else { live.fixes.saturating_add(1) };
            live.last_fix = now;
            if let Some(excess) = live.fixes.checked_sub(FIGHT_AFTER) {
                live.rest_until = now.plus((1 << excess.min(8)).min(MAX_FIGHT_SECONDS));
            }
        }
    }
}
