//! Routes, budgets, windows and holds, at the moment of a write to the ledger.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use waveguide_api::resources::*;
use waveguide_api::time::Span;
use waveguide_api::{Key, Object, Time};

use super::graph::{Graph, Names};
use super::{amount, rollout_of};
use crate::simulator::store::Store;

pub struct Moment<'a> {
    pub view: &'a Store,
    pub ledger: &'a Grants,
    pub graph: &'a Graph<'a>,
    /// With those that this write adds.
    pub holders: Names<'a>,
    pub added: &'a Names<'a>,
    pub now: Time,
}

impl<'a> Moment<'a> {
    fn with_cut_off(&self, down: &Names<'a>) -> Names<'a> {
        down | &self.graph.cut_off(down)
    }

    pub fn routes(&self) -> Option<String> {
        self.added.iter().find_map(|name| {
            let network = self.graph.network(name);
            let batch = &self.holders & &network;
            let behind = BTreeMap::from_iter(batch.iter().map(|it| (*it, self.graph.cut_off(&Names::from([*it])))));
            let sole = Names::from_iter(behind.values().flatten().copied());
            let is_grouped = |it: &str| {
                sole.contains(it) && self.ledger.grants[it].work.as_ref().is_some_and(|work| !work.head.is_empty())
            };
            let live = self.graph.reach(&batch);
            let is_stranded = |it: &&&str| {
                !self.graph.is_gateway(it) && !self.graph.around(it).any(|it| live.contains(it)) && !is_grouped(it)
            };
            let why = if let Some(other) = (&(&self.graph.cut_off(&batch) - &sole) - &self.graph.offline).first() {
                format!("{other} is cut off, though it has more than one way")
            } else if let Some(other) = batch.iter().find(is_stranded) {
                format!("{other} is cut off while it is being changed")
            } else {
                (batch.iter().filter(|it| self.graph.is_gateway(it)).count() > 1)
                    .then_some("two gateways are down")?
                    .into()
            };
            Some(format!("admitting {name} breaks a route: {why}"))
        })
    }

    /// Whether an operator has let the target pass some limit.
    fn is_waived(&self, name: &str) -> bool {
        let Some((grant, holder)) = self.ledger.of(name) else { return false };
        let head = grant.work.as_ref().map_or("", |work| &work.head);
        let (annotations, undoing) = match rollout_of(self.view, &holder.rollout.uid) {
            Some(it) if it.status.undoing && it.is_told(steer::EMERGENCY) => return true,
            Some(it) => (it.metadata.annotations.as_ref(), it.status.undoing),
            None => {
                (self.view.upgrades.get(&holder.rollout.key()).and_then(|it| it.metadata.annotations.as_ref()), false)
            }
        };
        let value = |prefix: &str, name: &str| annotations?.get(&format!("{prefix}{name}"));
        [name, head].into_iter().any(|name| {
            value(steer::OVERRIDE, name).is_some()
                || value(steer::FORCE, name).is_some_and(|it| (it == "rollback") == undoing)
        })
    }

    /// Unreachable, unknown, or failed and still unhealthy.
    fn is_away(&self, name: &str) -> bool {
        let (view, key) = (self.view, Key::global(name));
        let Some(report) = view.reports.get(&key) else { return true };
        let fails = |policy: &str| {
            let bound = view.bound.get(name).into_iter().flatten().find(|it| it.name.ends_with(&format!(".{policy}")));
            bound
                .and_then(|it| report.observed.on(&it.name, &it.revision))
                .is_some_and(|it| it.compliant != Some(Compliance::Compliant))
        };
        let mut late = view.upgrades.values().flat_map(|it| &it.status.clusters).filter(|outcome| outcome.name == name);
        !report.connection.connected
            || report.connection.epoch != self.ledger.epoch
            || view.estate.assignments.get(&key).is_some_and(|it| it.outcomes.values().any(|work| work.unwell))
            || late.any(|outcome| outcome.current_policy.as_ref().is_some_and(|policy| fails(&policy.name)))
    }

    pub fn budgets(&self) -> Option<String> {
        let earlier = &self.holders - self.added;
        let before = self.with_cut_off(&earlier);
        let harms = |name: &&str| {
            self.with_cut_off(&Names::from([*name])).iter().any(|it| !before.contains(it) && !self.is_away(it))
        };
        let bound = Names::from_iter(
            self.added
                .iter()
                .copied()
                .filter(|name| !self.view.estate.budgets.is_empty() && !self.is_waived(name) && harms(name)),
        );
        // What a waiver takes down in the same write may have come after the others.
        let waived = self.with_cut_off(&self.added.iter().copied().filter(|name| self.is_waived(name)).collect());
        let after = self.with_cut_off(&(&earlier | &bound));
        for budget in self.view.estate.budgets.values() {
            let (spec, mut domains) = (&budget.spec, BTreeMap::<_, Vec<&str>>::new());
            for cluster in self
                .view
                .clusters
                .values()
                .filter(|it| spec.selector.matches(it.label_map()) && self.view.reports.contains_key(&it.key()))
            {
                domains.entry(cluster.label_map().get(&spec.per)).or_default().push(cluster.name());
            }
            for members in domains.values() {
                let down = Vec::from_iter(members.iter().filter(|it| after.contains(*it) || self.is_away(it)));
                let allowed = match (
                    spec.max_unavailable.as_ref().map(ToString::to_string),
                    spec.min_available.as_ref().map(ToString::to_string),
                ) {
                    (Some(most), _) if most.ends_with('%') && most != "0%" => amount(&most, members.len()).max(1),
                    (Some(most), _) => amount(&most, 0),
                    (_, least) => members.len().saturating_sub(least.map_or(0, |least| amount(&least, members.len()))),
                };
                let is_new = |it: &&&str| !before.contains(*it) && !self.is_away(it) && !waived.contains(*it);
                if down.len() > allowed && down.iter().any(is_new) {
                    return Some(format!("the budget {} allows {allowed} down, and {down:?} are", budget.name()));
                }
            }
            let changing =
                |down: &Names| domains.values().filter(|members| members.iter().any(|it| down.contains(it))).count();
            let repairs = self.with_cut_off(&(self.added - &bound));
            if changing(&after) > spec.max_domains.unwrap_or(usize::MAX)
                && changing(&(&after | &repairs)) > changing(&(&before | &repairs))
            {
                return Some(format!("the budget {} is over its maxDomains", budget.name()));
            }
        }
        None
    }

    /// Whether a step that starts now keeps to the holds and windows of all that it takes down.
    pub fn timing(&self, name: &'a str) -> Option<String> {
        let (grant, holder) = self.ledger.of(name)?;
        let expected = match rollout_of(self.view, &holder.rollout.uid) {
            Some(it) => it
                .status
                .pinned
                .get(*grant.steps.last()?)?
                .step
                .expected_duration
                .clone()
                .or(it.spec.expected_duration.clone()),
            None => self
                .view
                .upgrades
                .get(&holder.rollout.key())?
                .annotation(EXPECTED_DURATION)
                .map(|text| Span(text.into())),
        };
        let seconds = expected.and_then(|span| span.seconds().ok()).unwrap_or(0).max(1);
        (&self.with_cut_off(&Names::from([name])) - &self.graph.offline).into_iter().find_map(|other| {
            let cluster = self.view.clusters.get(&Key::global(other))?;
            if cluster.annotation(HOLD).is_some() || !self.view.reports.get(&cluster.key())?.observed.hold.is_empty() {
                return Some(format!("{name} starts while {other} is on hold"));
            }
            let mut times = (0..seconds).step_by(600).chain([seconds - 1]).map(|offset| self.now.plus(offset));
            let closed = times.find(|time| !self.is_waived(name) && self.is_open(cluster, *time) == Some(false))?;
            Some(format!("{name} starts, though the window of {other} is closed at {closed}"))
        })
    }

    fn is_open(&self, cluster: &ManagedCluster, time: Time) -> Option<bool> {
        let (instant, mut openings) = (Timestamp::from_second(time.0).ok()?, Vec::new());
        for window in self.view.estate.windows.values().filter(|it| it.spec.selector.matches(cluster.label_map())) {
            let zone =
                TimeZone::get(cluster.annotation(TIME_ZONE).unwrap_or(&window.spec.time_zone)).unwrap_or(TimeZone::UTC);
            let read = |text: &str| text.parse().ok().or_else(|| zone.to_timestamp(text.parse().ok()?).ok());
            if window
                .spec
                .freezes
                .iter()
                .any(|freeze| read(&freeze.from) <= Some(instant) && Some(instant) < read(&freeze.until))
            {
                return Some(false);
            }
            for opening in &window.spec.open {
                let days = zone.to_datetime(instant).date().series((-1).day()).take(9);
                let is_listed = |day: &jiff::civil::Date| {
                    opening.days.as_ref().is_none_or(|days| {
                        days.iter().any(|it| it[..3].eq_ignore_ascii_case(&day.strftime("%a").to_string()))
                    })
                };
                let mut starts = days.filter(is_listed).filter_map(|day| read(&format!("{day}T{:0>5}", opening.start)));
                let seconds = opening.duration.seconds().ok()?;
                openings.push(starts.any(|start: Timestamp| (0..seconds).contains(&(time.0 - start.as_second()))));
            }
        }
        Some(openings.is_empty() || openings.contains(&true))
    }
}
