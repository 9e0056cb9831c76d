//! The hub's round, write by write, so that it can die between any two.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use waveguide_api::amount::Amount;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::assignment::{self, Outcomes};
use waveguide_planner::{ProbeKey, Survey, cgu, gate, rollout};

use super::Simulation;
use super::store::{Change, Store};

const PROBE_INTERVAL: i64 = 15;
const RESTART: i64 = 20;

/// A fault in what the planner is shown, with the effect of a bug in the planner itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    BudgetOffByOne,
    RouteIgnored,
    StaleReportAccepted,
}

#[derive(Default)]
pub struct Hub {
    /// Its cache, and the changes on their way to it.
    pub view: Store,
    lagging: VecDeque<(Time, Change)>,
    pub lag: i64,
    pub is_blind: bool,
    pub writes_left: Option<usize>,
    /// While it is dead, when it starts again.
    pub back_at: Option<Time>,
    bug: Option<Bug>,
    survey: Survey,
    held: gate::Held,
    sequence: u64,
    unassigned: BTreeSet<String>,
    unwell: BTreeSet<String>,
    is_stirred: bool,
    wakes: BTreeSet<Time>,
}

/// The hub has died.
struct Crash;

impl Hub {
    pub fn new(store: &Store, bug: Option<Bug>) -> Self {
        let is_unwell = |it: &&Arc<Assignment>| it.ailment().is_some();
        let unwell = store.estate.assignments.values().filter(is_unwell).map(|it| it.name().to_owned()).collect();
        Self {
            view: store.clone(),
            unassigned: store.bound.keys().cloned().collect(),
            unwell,
            bug,
            is_stirred: true,
            ..Self::default()
        }
    }

    pub fn hear(&mut self, change: Change, now: Time) {
        self.lagging.push_back((now.plus(self.lag), change));
    }

    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn note_jump(&mut self, now: Time) {
        (self.view.estate.deaf_at, self.view.estate.jumped_at, self.is_stirred) = (Some(now), Some(now), true);
    }

    pub fn wake(&self) -> Option<Time> {
        let heard = self.lagging.front().map(|(at, _)| *at).filter(|_| !self.is_blind);
        self.back_at.or_else(|| self.wakes.first().copied().into_iter().chain(heard).min())
    }

    fn absorb(&mut self, store: &Store, change: &Change) {
        self.view.absorb(store, change);
        self.is_stirred = true;
        match change {
            Change::Report(report) => self.survey.note_targets([report.name().to_owned()]),
            Change::Rollout(_) => {}
            Change::Declared => {
                self.survey.note_declared();
                self.unassigned.extend(store.bound.keys().cloned());
            }
        }
    }

    /// The view with the bug in it.
    fn shown(&self) -> Option<Store> {
        let (bug, mut shown) = (self.bug?, self.view.clone());
        match bug {
            Bug::RouteIgnored => shown.estate.topologies.clear(),
            Bug::BudgetOffByOne => {
                for budget in shown.estate.budgets.values_mut().map(Arc::make_mut) {
                    if let Some(Amount::Number(most)) = &mut budget.spec.max_unavailable {
                        *most += 1;
                    }
                }
            }
            Bug::StaleReportAccepted => {
                for report in shown.reports.values_mut().map(Arc::make_mut) {
                    let wanted = self.view.bound.get(report.name()).cloned().unwrap_or_default();
                    report
                        .observed
                        .policies
                        .iter_mut()
                        .zip(wanted)
                        .for_each(|(verdict, wanted)| verdict.revision = wanted.revision);
                }
            }
        }
        Some(shown)
    }
}

impl Simulation {
    /// Says whether the hub did anything.
    pub(super) fn turn_hub(&mut self) -> bool {
        let (hub, now) = (&mut self.hub, self.now);
        match hub.back_at {
            Some(at) if at > now => return false,
            Some(_) => self.restart(),
            None => {}
        }
        let hub = &mut self.hub;
        while !hub.is_blind
            && let Some((_, change)) = hub.lagging.pop_front_if(|(at, _)| *at <= now)
        {
            hub.absorb(&self.store, &change);
        }
        if !std::mem::take(&mut hub.is_stirred) && hub.wakes.first().is_none_or(|wake| *wake > now) {
            return false;
        }
        hub.wakes.clear();
        if std::mem::replace(&mut hub.view.estate.is_partial, hub.is_blind) || hub.is_blind {
            hub.view.estate.deaf_at = Some(now);
        }
        if self.round().is_err() {
            self.say("the hub dies");
            self.hub.back_at = Some(now.plus(RESTART));
        }
        self.hub.wakes.retain(|wake| *wake > now);
        true
    }

    fn restart(&mut self) {
        self.store.ledger.epoch += 1;
        self.hub = Hub { lag: self.hub.lag, ..Hub::new(&self.store, self.hub.bug) };
        self.say("the hub starts");
        self.hang_up_all();
    }

    /// Call it before each write.
    fn write(&mut self) -> Result<(), Crash> {
        self.hub.is_stirred = true;
        match &mut self.hub.writes_left {
            Some(0) => return Err(Crash),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    /// A write to an object that somebody else has changed since is a conflict.
    fn is_behind(&self, key: &Key) -> bool {
        self.hub.lagging.iter().any(|(_, change)| *change == Change::Rollout(key.clone()))
    }

    fn round(&mut self) -> Result<(), Crash> {
        self.run_upgrades()?;
        let (shown, hub) = (self.hub.shown(), &mut self.hub);
        let settled = gate::sit(&shown.as_ref().unwrap_or(&hub.view).scene(), &mut hub.survey, self.now);
        hub.wakes.extend(settled.wake);
        hub.is_stirred |= hub.held != settled.held;
        hub.held = settled.held;
        if settled.ledger != hub.view.ledger {
            self.write()?;
            self.tell_grants(&settled.ledger);
            let violations = self.checker.ledger(&self.hub.view, &settled.ledger, &self.targets, self.now);
            violations.into_iter().for_each(|violation| self.object(violation));
            let (old, new) = (&self.store.ledger.grants, &settled.ledger.grants);
            self.hub.unassigned.extend(old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).cloned());
            (self.store.ledger, self.hub.view.ledger) = (settled.ledger.clone(), settled.ledger);
        }
        let outcomes = self.review()?;
        self.assign(&outcomes)
    }

    fn run_upgrades(&mut self) -> Result<(), Crash> {
        for stored in
            Vec::from_iter(self.hub.view.upgrades.values().filter(|it| !it.status.phase().has_ended()).cloned())
        {
            let shown = self.hub.shown();
            let decision = cgu::decide_held(
                &stored,
                &shown.as_ref().unwrap_or(&self.hub.view).scene().world,
                &self.hub.held,
                self.now,
            );
            self.hub.wakes.extend(decision.wake);
            if self.is_behind(&stored.key()) {
                continue;
            }
            let mut next = (*stored).clone();
            if !decision.annotations.is_empty() {
                annotate(&mut next, decision.annotations.into_iter().map(|(key, value)| (key.into(), value)));
                self.store_upgrade(&next)?;
            }
            if decision.status != stored.status {
                next.status = decision.status;
                self.store_upgrade(&next)?;
                if let Some(news) = next.status.headline().filter(|news| Some(*news) != stored.status.headline()) {
                    self.say(format!("{}: {}: {}", next.name(), news.reason, news.message.trim()));
                }
            }
        }
        Ok(())
    }

    fn store_upgrade(&mut self, upgrade: &ClusterGroupUpgrade) -> Result<(), Crash> {
        self.write()?;
        self.store.upgrades.insert(upgrade.key(), Arc::new(upgrade.clone()));
        self.hub.view.absorb(&self.store, &Change::Rollout(upgrade.key()));
        Ok(())
    }

    fn review(&mut self) -> Result<Outcomes, Crash> {
        let care = rollout::aftercare(&self.hub.view.scene(), &self.hub.unwell, self.now);
        let (mut outcomes, mut probes) = (care.outcomes, care.probes);
        for stored in Vec::from_iter(self.hub.view.estate.rollouts.values().cloned()) {
            let (shown, hub) = (self.hub.shown(), &mut self.hub);
            // The hub counts a large fleet only now and then.
            let thorough = self.targets.len() <= 100;
            let mut review = rollout::review(
                &stored,
                &shown.as_ref().unwrap_or(&hub.view).scene(),
                &mut hub.survey,
                self.now,
                thorough,
            );
            hub.wakes.extend(review.wake);
            probes.append(&mut review.probes);
            if review.status != stored.status {
                if self.is_behind(&stored.key()) {
                    continue;
                }
                self.write()?;
                let next = Arc::new(Rollout { status: review.status, ..(*stored).clone() });
                self.tell_status(&stored, &next);
                super::checker::status(&self.hub.view, &next).into_iter().for_each(|violation| self.object(violation));
                self.store.estate.rollouts.insert(next.key(), next);
                self.hub.view.absorb(&self.store, &Change::Rollout(stored.key()));
            }
            review.outcomes.into_iter().for_each(|(target, news)| outcomes.entry(target).or_default().extend(news));
        }
        self.probe(probes);
        Ok(outcomes)
    }

    fn probe(&mut self, wanted: BTreeSet<ProbeKey>) {
        let hub = &mut self.hub;
        hub.view.estate.probes.retain(|key, _| wanted.contains(key));
        for key in wanted {
            let is_sick = self.targets.get(&key.target).is_none_or(|target| target.sick_since.is_some());
            let probe = hub.view.estate.probes.entry(key).or_default();
            if probe.at.plus(PROBE_INTERVAL) <= self.now {
                probe.record(self.now, is_sick.then(|| "healthChecks[0] fails: no data".into()));
                hub.is_stirred = true;
            }
            hub.wakes.insert(probe.at.plus(PROBE_INTERVAL));
        }
    }

    fn assign(&mut self, outcomes: &Outcomes) -> Result<(), Crash> {
        self.hub.unassigned.extend(outcomes.keys().cloned());
        while let Some(name) = self.hub.unassigned.pop_first() {
            let (key, scene) = (Key::global(&name), self.hub.view.scene());
            let Some(stored) =
                scene.estate.assignments.get(&key).filter(|_| self.store.clusters.contains_key(&key)).cloned()
            else {
                continue;
            };
            let mut next = (*stored).clone();
            next.spec.policies = assignment::policies(&scene, &name);
            assignment::update(&mut next, &scene, outcomes);
            if next == *stored {
                continue;
            }
            self.write()?;
            self.hub.sequence += 1;
            next.spec.stamp = Stamp { epoch: self.store.ledger.epoch, sequence: self.hub.sequence };
            self.tell_outcomes(&stored, &next);
            super::checker::outcomes(&self.hub.view, &stored, &next, &self.targets[&name])
                .into_iter()
                .for_each(|it| self.object(it));
            let hub = &mut self.hub;
            if next.ailment().is_some() {
                hub.unwell.insert(name.clone())
            } else {
                hub.unwell.remove(&name)
            };
            let next = Arc::new(next);
            self.store.estate.assignments.insert(key.clone(), next.clone());
            hub.view.estate.assignments.insert(key, next);
            hub.survey.note_targets([name.clone()]);
            self.network.unsent.insert(name);
        }
        Ok(())
    }
}

pub fn annotate(object: &mut impl Object, changes: impl IntoIterator<Item = (String, Option<String>)>) {
    let annotations: &mut BTreeMap<_, _> = object.meta_mut().annotations.get_or_insert_default();
    for (key, value) in changes {
        annotations.remove(&key);
        annotations.extend(value.map(|value| (key, value)));
    }
}
