//! Waveguide's promises, checked the plain and slow way. Nothing here calls the planner.
//!
//! An admission is judged by what the hub knew when it wrote it, as nobody can keep to a limit that they have not heard
//! of. What is said of a target is judged by what really happened to it.

pub mod deeds;
mod graph;
mod limits;

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::store::Store;
use super::target::Target;

/// How long a sick target may pass as healthy, by the age of a probe.
const PROBE_AGE: i64 = 15;

#[derive(Default)]
pub struct Checker {
    /// By holder, when it was admitted and the links that were reported dead then.
    admitted: BTreeMap<String, (Time, BTreeSet<(String, String)>)>,
}

/// A count, or a percentage of `total` rounded down.
fn amount(text: &str, total: usize) -> usize {
    match text.strip_suffix('%') {
        Some(percent) => (percent.parse::<f64>().unwrap_or(0.0) * total as f64 / 100.0 + 1e-9) as usize,
        None => text.parse().unwrap_or(0),
    }
}

fn rollout_of<'a>(view: &'a Store, uid: &str) -> Option<&'a Rollout> {
    view.estate.rollouts.values().find(|rollout| rollout.id() == uid).map(|rollout| &**rollout)
}

/// By target, the latest that a rollout did there.
fn works<'a>(view: &'a Store, ledger: &'a Grants, uid: &str) -> BTreeMap<&'a str, &'a Work> {
    let stored = view.estate.assignments.values().filter_map(|it| Some((it.name(), it.outcomes.get(uid)?)));
    let held = ledger.grants.iter().filter(|(_, grant)| ledger.holders[&grant.holder].rollout.uid == uid);
    stored.chain(held.filter_map(|(target, grant)| Some((target.as_str(), grant.work.as_deref()?)))).collect()
}

impl Checker {
    /// Judges the write that replaces the view's ledger.
    pub fn ledger(&mut self, view: &Store, new: &Grants, targets: &BTreeMap<String, Target>, now: Time) -> Vec<String> {
        let (old, mut broken) = (&view.ledger, Vec::new());
        let same = |ledger: &Grants, target: &str, grant: &Grant| {
            ledger.grants.get(target).filter(|it| it.id == grant.id).cloned()
        };
        for (name, grant) in
            old.grants.iter().filter(|(name, grant)| !grant.steps.is_empty() && same(new, name, grant).is_none())
        {
            let has_stopped = |it: &Target| {
                it.job.is_none() && it.inbox.orders.grant.as_ref().is_some_and(|it| it.id == grant.id && it.revoked)
            };
            broken.extend(
                (!targets.get(name).is_none_or(has_stopped))
                    .then(|| format!("{name} was freed before its agent had stopped")),
            );
        }
        let (mut added, mut begun) = (BTreeSet::new(), BTreeSet::new());
        for (name, grant) in &new.grants {
            let before = same(old, name, grant);
            added.extend((!grant.idle && before.as_ref().is_none_or(|it| it.idle)).then_some(name.as_str()));
            begun.extend((before.as_ref().map_or(&[][..], |it| &it.steps) != grant.steps).then_some(name.as_str()));
            if let Some((work, target)) =
                grant.work.as_ref().zip(targets.get(name)).filter(|_| before.is_some_and(|it| it.work != grant.work))
            {
                broken.extend(success(view, &new.holders[&grant.holder].rollout.uid, name, work, target, now));
            }
        }
        if !added.is_empty() || !begun.is_empty() {
            added.iter().for_each(|name| _ = self.admitted.remove(*name));
            self.admitted.retain(|name, _| new.grants.get(name).is_some_and(|grant| !grant.idle));
            let graph = graph::Graph::new(view, &self.admitted);
            let holders =
                BTreeSet::from_iter(new.grants.iter().filter(|(_, it)| !it.idle).map(|(name, _)| name.as_str()));
            let moment = limits::Moment { view, ledger: new, graph: &graph, holders, added: &added, now };
            broken.extend(
                moment
                    .routes()
                    .into_iter()
                    .chain(moment.budgets())
                    .chain(begun.iter().filter_map(|name| moment.timing(name))),
            );
            broken.extend(added.iter().filter_map(|name| turn(view, new, name)));
            let admitted = Vec::from_iter(added.iter().map(|name| ((*name).to_owned(), (now, graph.dead.clone()))));
            self.admitted.extend(admitted);
        }
        broken
    }
}

/// Whether the rollout itself may start another target.
fn turn(view: &Store, ledger: &Grants, name: &str) -> Option<String> {
    let (grant, holder) = ledger.of(name)?;
    let active =
        ledger.grants.values().filter(|it| it.holder == grant.holder && it.state == GrantState::Active).count();
    let Some(rollout) = rollout_of(view, &holder.rollout.uid) else {
        let most = view.upgrades.get(&holder.rollout.key())?.status.computed_max_concurrency;
        return (active > most.max(1))
            .then(|| format!("{name} makes {active} at once, over the upgrade's maxConcurrency"));
    };
    let (spec, status, works) = (&rollout.spec, &rollout.status, works(view, ledger, rollout.id()));
    let total = view.clusters.len() + status.failures.len();
    let limit = |stated: &Option<_>, default| {
        stated.as_ref().map_or(default, |it: &waveguide_api::amount::Amount| amount(&it.to_string(), total))
    };
    let failed =
        works.values().filter(|work| work.state == WorkState::Failed && work.attempt >= status.retries).count();
    let is_through = |canary: &String| {
        works.get(canary.as_str()).is_some_and(|it| matches!(it.state, WorkState::Done | WorkState::Unneeded))
    };
    let has_lapsed = |canary: &String| {
        let cluster = view.clusters.get(&Key::global(canary));
        cluster.is_none_or(|it| spec.selector.as_ref().is_some_and(|selector| !selector.matches(it.label_map())))
    };
    // One that has been changed before has been through its stage's approval.
    let is_new = view.estate.outcome(name, rollout.id()).is_none_or(|earlier| !earlier.touched);
    let own = grant.work.as_ref().filter(|_| is_new).map_or("", |work| &work.stage);
    let reached = spec
        .stages
        .iter()
        .position(|it| it.name == own)
        .map_or(usize::from(own == "(rest)") * spec.stages.len(), |at| at + 1);
    let mut manual = spec.stages[..reached].iter().filter(|stage| stage.approval == Some(Approval::Manual));
    let why = match status.undoing {
        _ if active > limit(&spec.max_concurrency, 1).max(1) => "over its maxConcurrency",
        _ if rollout.is_told(steer::ABORT) || rollout.is_paused() && !rollout.is_told(steer::EMERGENCY) => {
            "though it was stopped"
        }
        true => return None,
        _ if failed > limit(&spec.max_failures, 0) => "past its maxFailures",
        _ if !spec
            .canaries
            .iter()
            .take_while(|it| *it != name)
            .all(|it| is_through(it) || has_lapsed(it) || is_met(view, rollout, it)) =>
        {
            "before a canary"
        }
        _ if manual.any(|stage| !rollout.is_approved(&stage.name)) => "without approval",
        _ => return None,
    };
    Some(format!("{} admitted {name} {why}", rollout.name()))
}

fn is_met(view: &Store, rollout: &Rollout, target: &str) -> bool {
    let verdict =
        |pin: &AssignedPolicy| view.reports.get(&Key::global(target))?.observed.on(&pin.name, &pin.revision)?.compliant;
    rollout.status.pinned.iter().all(|step| verdict(&step.policy) == Some(Compliance::Compliant))
}

/// Whether a target that is called done has had every pinned revision, and has shown its health.
fn success(view: &Store, uid: &str, name: &str, work: &Work, target: &Target, now: Time) -> Option<String> {
    let rollout = rollout_of(view, uid).filter(|_| matches!(work.state, WorkState::Done | WorkState::Unneeded))?;
    let since = |step: &PinnedStep| target.history.get(&(step.policy.name.clone(), step.policy.revision.clone()));
    let soak = rollout.spec.soak.as_ref().and_then(|soak| soak.seconds().ok()).unwrap_or(0);
    let why = match rollout.status.pinned.get(work.step).and_then(since) {
        _ if rollout.status.pinned.iter().any(|step| since(step).is_none()) => "it never had the pinned revision",
        _ if work.state == WorkState::Unneeded || work.since != Some(now) => return None,
        Some(applied) if now.since(*applied) < soak => "it has not soaked",
        _ if !rollout.spec.health_checks.is_empty()
            && target.sick_since.is_some_and(|it| now.since(it) > PROBE_AGE) =>
        {
            "it is sick"
        }
        _ => return None,
    };
    Some(format!("{} calls {name} done, but {why}", rollout.name()))
}

/// Judges a write to an Assignment.
pub fn outcomes(view: &Store, old: &Assignment, new: &Assignment, target: &Target) -> Vec<String> {
    let news = new.outcomes.iter().filter(|(uid, work)| old.outcomes.get(*uid) != Some(work));
    let lost = old.outcomes.keys().filter(|uid| !new.outcomes.contains_key(*uid) && rollout_of(view, uid).is_some());
    let lost = lost.map(|_| format!("an outcome on {} was lost", new.name()));
    let withdrawn = new.spec.policies.len() < old.spec.policies.len();
    let untrue = news.filter_map(|(uid, work)| success(view, uid, new.name(), work, target, Time(0)));
    untrue.chain(lost).chain(withdrawn.then(|| format!("{} lost a policy", new.name()))).collect()
}

/// Judges a write to a Rollout's status.
pub fn status(view: &Store, rollout: &Rollout) -> Option<String> {
    let (status, works) = (&rollout.status, works(view, &view.ledger, rollout.id()));
    let is_selected = |it: &&std::sync::Arc<ManagedCluster>| match &rollout.spec.selector {
        Some(selector) => selector.matches(it.label_map()),
        None => rollout.spec.targets.iter().any(|name| name == it.name()),
    };
    let is_done =
        |name: &str| works.get(name).is_some_and(|work| matches!(work.state, WorkState::Done | WorkState::Unneeded));
    let why = match rollout.phase() {
        RolloutPhase::Complete if !view.clusters.values().filter(is_selected).all(|it| is_done(it.name())) => {
            "claims a success with a target left"
        }
        RolloutPhase::Complete if works.is_empty() || !status.failures.is_empty() => {
            "claims a success that it did not have"
        }
        RolloutPhase::RolledBack if works.values().any(|it| it.touched && !it.undoing) => {
            "claims a rollback with a target left"
        }
        _ if status.waiting.values().sum::<usize>() != status.counts.waiting => "has a waiting target with no reason",
        _ => return None,
    };
    Some(format!("{} {why}", rollout.name()))
}

/// Judges the start of a change on a target, by what is really stored.
pub fn change(store: &Store, name: &str, target: &Target, order: &GrantOrder, now: Time) -> Option<String> {
    let Some((grant, holder)) =
        store.ledger.of(name).filter(|(grant, _)| grant.id == order.id && !grant.steps.is_empty())
    else {
        return Some(format!("{name} is changed without a grant"));
    };
    let is_pinned = |it: &AssignedPolicy| {
        !order.enforce.contains(&it.name)
            || holder.pins.iter().any(|pin| pin.name == it.name && pin.revision == it.revision)
    };
    let lacks_grant = |(other, theirs): (&String, &Grant)| {
        let is_member = theirs.work.as_ref().is_some_and(|work| work.head == name) && theirs.holder == grant.holder;
        is_member && theirs.state == GrantState::Active && theirs.steps.is_empty() && other != name
    };
    let why = match () {
        () if order.deadline.is_some_and(|deadline| now >= deadline) => "after its deadline",
        () if grant.work.is_some() && !target.inbox.orders.policies.iter().all(is_pinned) => {
            "to a revision that was not pinned"
        }
        () if grant.turn == 1 && store.ledger.grants.iter().any(lacks_grant) => "before its group has its grants",
        () => return None,
    };
    Some(format!("{name} is changed {why}"))
}
