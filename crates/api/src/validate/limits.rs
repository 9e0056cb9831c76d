//! Rules for targets, topologies, budgets and windows.

use jiff::tz::TimeZone;

use super::rules::selector;
use super::{Check, Problems, Severity};
use crate::calendar::{self, Moment};
use crate::resources::*;
use crate::{Object, names};

const MAX_OPENINGS: usize = 100;
const MAX_FREEZES: usize = 1000;
const WEEK: i64 = 7 * 86_400;

fn own_zone(target: &impl Object, severity: Severity, problems: &mut Problems) {
    if let Some(Err(why)) = target.annotation(TIME_ZONE).map(calendar::zone) {
        problems.add(severity, format!("metadata.annotations.{TIME_ZONE}"), why);
    }
}

impl Check for ManagedCluster {
    /// The API stores it all the same, or the hub could not keep such a cluster's taints.
    fn check(&self, problems: &mut Problems) {
        own_zone(self, Severity::Fault, problems);
    }
}

impl Check for ManagedNode {
    fn check(&self, problems: &mut Problems) {
        own_zone(self, Severity::Error, problems);
    }
}

impl Check for Topology {
    fn check(&self, problems: &mut Problems) {
        for (index, name) in self.spec.gateways.iter().enumerate() {
            problems.require(format!("spec.gateways[{index}]"), names::dns_label(name));
        }
        for (index, TopologyLink { a, b }) in self.spec.links.iter().enumerate() {
            for (end, name) in [("a", a), ("b", b)] {
                if let Err(why) = names::dns_label(name) {
                    problems.error(format!("spec.links[{index}].{end}"), why);
                }
            }
            if a == b {
                problems.error(format!("spec.links[{index}]"), format!("links {a} to itself; name two targets"));
            }
        }
    }
}

impl Check for DisruptionBudget {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        selector(&spec.selector, "spec.selector", problems);
        if !spec.per.is_empty() {
            problems.require("spec.per", names::label_key(&spec.per));
        } else if spec.max_domains.is_some() {
            problems.error("spec.maxDomains", "needs spec.per, the label that tells domains apart");
        }
        for (field, amount) in [("maxUnavailable", &spec.max_unavailable), ("minAvailable", &spec.min_available)] {
            problems.require(format!("spec.{field}"), amount.as_ref().map_or(Ok(()), |it| it.share().map(drop)));
        }
        match (&spec.max_unavailable, &spec.min_available, spec.max_domains) {
            (Some(_), Some(_), _) => problems.error("spec.minAvailable", "cannot go with maxUnavailable; keep one"),
            (None, None, None) => {
                problems.error("spec", "limits nothing; set maxUnavailable, minAvailable or maxDomains")
            }
            _ => {}
        }
    }
}

impl Check for MaintenanceWindow {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        selector(&spec.selector, "spec.selector", problems);
        if !spec.time_zone.is_empty() {
            problems.require("spec.timeZone", calendar::zone(&spec.time_zone).map(drop));
        }
        if spec.open.is_empty() && spec.freezes.is_empty() {
            problems.error("spec", "limits nothing; add an opening under open, or a freeze");
        } else if spec.open.len() > MAX_OPENINGS || spec.freezes.len() > MAX_FREEZES {
            return problems.error("spec", format!("the limits are {MAX_OPENINGS} openings and {MAX_FREEZES} freezes"));
        }
        for (index, opening) in spec.open.iter().enumerate() {
            let path = format!("spec.open[{index}]");
            if opening.days.as_ref().is_some_and(Vec::is_empty) {
                problems.error(format!("{path}.days"), "is empty; name the days, or leave it out for every day");
            }
            for (index, day) in opening.days.iter().flatten().enumerate() {
                problems.require(format!("{path}.days[{index}]"), calendar::weekday(day).map(drop));
            }
            problems.require(format!("{path}.start"), calendar::time_of_day(&opening.start).map(drop));
            let fits = |seconds| (1..=WEEK).contains(&seconds).then_some(()).ok_or("must be from 1s to 7d".into());
            problems.require(format!("{path}.duration"), opening.duration.seconds().and_then(fits));
        }
        for (index, freeze) in spec.freezes.iter().enumerate() {
            let path = |field| format!("spec.freezes[{index}].{field}");
            let mut read = |field, text| Moment::parse(text).map_err(|why| problems.error(path(field), why)).ok();
            if let (Some(from), Some(until)) = (read("from", &freeze.from), read("until", &freeze.until))
                && until.at(&TimeZone::UTC) <= from.at(&TimeZone::UTC)
            {
                problems.error(path("until"), "must be later than from");
            }
        }
    }
}
