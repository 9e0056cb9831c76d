//! How far a Subscription is on its way to a running operator.

use serde_json::Value;
use waveguide_api::Time;

use super::{Wish, ailment, describe, is_manual, is_mistake, items, needs_approval, next_csv, text, troubles};
use crate::cluster::meta;

/// OLM's statuses name no generation, so for this long after a change they may be about what was before it.
const SETTLE_SECONDS: i64 = 15;

/// A Subscription, and what it names. What is absent is null.
#[derive(Default)]
pub struct Flow {
    pub subscription: Value,
    pub catalog: Value,
    pub csv: Value,
    /// The CSV that the installed one replaces, until it has gone.
    pub predecessor: Value,
    pub plan: Value,
    /// The CSVs that the installed one requires.
    pub dependencies: Vec<Value>,
}

impl Flow {
    pub fn installed(&self) -> &str {
        text(&self.subscription, "/status/installedCSV")
    }

    /// The CSV to which it is to move, if the wish allows that.
    pub fn allowed_next(&self, wish: &Wish) -> Option<&str> {
        next_csv(&self.subscription).filter(|next| wish.allows(self.installed(), next))
    }

    /// A sentence, and what the Subscription itself says is wrong.
    pub fn explain(&self, text: String) -> String {
        troubles(&self.subscription).take(1).fold(text, |text, trouble| format!("{text}: {}", describe(trouble)))
    }

    fn title(&self) -> String {
        let (name, namespace) = (meta(&self.subscription, "name"), meta(&self.subscription, "namespace"));
        format!("the Subscription {name} in namespace {namespace}")
    }

    /// Why its operator does not run, or one that it requires.
    pub fn ailment(&self) -> Option<String> {
        let of_dependency =
            || self.dependencies.iter().find_map(ailment).map(|why| format!("{why}; {} requires it", self.installed()));
        self.own_ailment().or_else(of_dependency)
    }

    pub fn own_ailment(&self) -> Option<String> {
        if self.csv.is_null() {
            return Some(self.explain(format!("{} has installed no ClusterServiceVersion", self.title())));
        }
        let old = meta(&self.predecessor, "name");
        ailment(&self.csv)
            .or_else(|| (!old.is_empty()).then(|| format!("{} has yet to replace {old}", self.installed())))
    }

    /// Whether the wish leaves nowhere further to go.
    pub fn is_final(&self, wish: &Wish) -> bool {
        match wish {
            Wish::Latest => false,
            Wish::UpTo(last) => last == self.installed(),
            Wish::OneOf { versions, upgrades } => !upgrades || versions.len() == 1 && versions[0] == self.installed(),
        }
    }

    /// Whether it has yet to get to the one CSV that is wanted.
    pub fn is_short(&self, wish: &Wish) -> bool {
        matches!(wish, Wish::UpTo(last) if self.installed().is_empty() || wish.allows("", self.installed()) && last != self.installed())
    }

    /// Why it may not yet be as far as the wish would take it, or will not stop there.
    pub fn shortfall(&self, wish: &Wish, is_watched: bool) -> Option<String> {
        let is_automatic = !is_manual(&self.subscription) && !needs_approval(&self.plan);
        match (self.allowed_next(wish), next_csv(&self.subscription), wish) {
            (Some(next), ..) => return Some(self.explain(format!("{} has yet to move to {next}", self.title()))),
            (.., Wish::UpTo(last)) if self.is_short(wish) => {
                return Some(self.explain(format!("{} has {}, and not {last}", self.title(), self.installed())));
            }
            (_, Some(next), _) if is_automatic => {
                return Some(format!(
                    "{} is moving on to {next}, as its installPlanApproval is not Manual",
                    self.title()
                ));
            }
            _ => {}
        }
        let is_about_next =
            |it: &Value| next_csv(&self.subscription).is_some() && text(it, "/type").starts_with("Bundle");
        let is_blocking = |it: &&Value| {
            !text(it, "/type").starts_with("InstallPlan") && it["type"] != "UpgradeWithheld" && !is_about_next(it)
        };
        // With its last version running, only a rollout's own mistake counts, such as a channel that does not exist.
        let counts = |it: &&Value| !self.is_final(wish) || is_watched && is_mistake(it);
        let trouble = troubles(&self.subscription).filter(is_blocking).find(counts);
        trouble.map(|it| format!("{} is not settled: {}", self.title(), describe(it)))
    }

    /// Why its status may be out of date.
    pub fn doubt(&self, wish: &Wish, is_watched: bool, now: Time) -> Option<String> {
        let is_recent = |time: &str| Time::parse(time).is_some_and(|time| now.since(time).abs() < SETTLE_SECONDS);
        let lags = |object: &Value, observed: Option<i64>| {
            let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
            let mut writes =
                items(object, "/metadata/managedFields").iter().filter(|it| !it["fieldsV1"]["f:spec"].is_null());
            observed
                .map_or_else(|| generation > 1 && writes.any(|it| is_recent(text(it, "/time"))), |it| it < generation)
        };
        let observed = self.subscription["status"]["observedGeneration"].as_i64();
        let read = items(&self.catalog, "/status/conditions").iter().find_map(|it| it["observedGeneration"].as_i64());
        let has_just_moved = observed.is_none()
            && !text(&self.csv, "/spec/replaces").is_empty()
            && is_recent(text(&self.csv, "/status/lastTransitionTime"));
        let is_edited = lags(&self.subscription, observed);
        (is_edited && is_watched || !self.is_final(wish) && (is_edited || lags(&self.catalog, read) || has_just_moved))
            .then(|| format!("{} may not have been resolved since the last change", self.title()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// With `op.v2.0.0` installed, and just edited.
    fn flow(approval: &str, next: &str) -> Flow {
        let metadata = json!({"generation": 2, "managedFields": [{"time": Time(100), "fieldsV1": {"f:spec": {}}}]});
        let status = json!({"installedCSV": "op.v2.0.0", "currentCSV": next});
        let subscription = json!({"metadata": metadata, "spec": {"installPlanApproval": approval}, "status": status});
        Flow { subscription, ..Flow::default() }
    }

    #[test]
    fn it_has_arrived_only_where_it_was_wanted_and_will_stay() {
        let shortfall =
            |approval, wanted: &str| flow(approval, "op.v4.0.0").shortfall(&Wish::UpTo(wanted.into()), true);
        assert_eq!(shortfall("Manual", "op.v2.0.0"), None);
        assert!(shortfall("Automatic", "op.v2.0.0").unwrap().contains("moving on to op.v4.0.0"));
        assert!(shortfall("Manual", "op.v3.0.0").unwrap().contains("and not op.v3.0.0"));
    }

    #[test]
    fn a_real_olm_is_given_time_to_see_a_rollouts_edit() {
        let doubts = |is_watched, now| {
            flow("Manual", "").doubt(&Wish::UpTo("op.v2.0.0".into()), is_watched, Time(now)).is_some()
        };
        assert_eq!([doubts(true, 114), doubts(true, 115), doubts(false, 114)], [true, false, false]);
    }
}
