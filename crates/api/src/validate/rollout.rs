//! Rules for a Rollout.

use std::collections::BTreeSet;

use super::rules::selector;
use super::{Check, Problems};
use crate::amount::Share;
use crate::resources::*;
use crate::time::{Span, brief};
use crate::{MAX_LISTED_CLUSTERS, Object, names, query};

const MAX_STEPS: usize = 50;
const MAX_STAGES: usize = 50;
const MAX_CANARIES: usize = 100;
const MAX_HEALTH_CHECKS: usize = 20;

impl Check for Rollout {
    fn check(&self, problems: &mut Problems) {
        plannable(self, problems);
        super::update::runnable(&self.spec, problems);
    }
}

/// The rules that hold for a plan too.
pub fn plannable(rollout: &Rollout, problems: &mut Problems) {
    let spec = &rollout.spec;
    for (field, count, most) in [
        ("targets", spec.targets.len(), MAX_LISTED_CLUSTERS),
        ("steps", spec.steps.len(), MAX_STEPS),
        ("stages", spec.stages.len(), MAX_STAGES),
        ("canaries", spec.canaries.len(), MAX_CANARIES),
        ("healthChecks", spec.health_checks.len(), MAX_HEALTH_CHECKS),
    ] {
        if count > most {
            return problems.error(format!("spec.{field}"), format!("has {count} entries, and the limit is {most}"));
        }
    }
    targets(spec, problems);
    steps(spec, problems);
    stages(spec, problems);
    super::image::rollout(spec, problems);
    super::config::rollout(spec, problems);
    super::update::errands(spec, problems);
    for (index, name) in spec.after.iter().enumerate() {
        let is_other = if *name == rollout.name() { Err("is this rollout itself; remove it".into()) } else { Ok(()) };
        problems.require(format!("spec.after[{index}]"), names::dns_subdomain(name).and(is_other));
    }
    if let Some(amount) = &spec.max_concurrency {
        problems.require("spec.maxConcurrency", above_zero(amount.share()));
    }
    if let Some(amount) = &spec.max_failures {
        problems.require("spec.maxFailures", amount.share().map(drop));
    }
    span(&spec.soak, "spec.soak", problems);
    for (index, check) in spec.health_checks.iter().enumerate() {
        let (path, check) = (format!("spec.healthChecks[{index}].prometheus"), &check.prometheus);
        problems.require(format!("{path}.url"), web_address(&check.url));
        let is_stated = if check.query.trim().is_empty() { Err("is empty; write PromQL".into()) } else { Ok(()) };
        problems.require(format!("{path}.query"), is_stated.and(query::check(&check.query)));
    }
    if let Some(webhook) = &spec.webhook {
        problems.require("spec.webhook.url", web_address(&webhook.url));
    }
}

pub(super) fn above_zero(share: Result<Share, String>) -> Result<(), String> {
    if share?.is_zero() { Err("must be more than 0".into()) } else { Ok(()) }
}

pub(super) fn span(span: &Option<Span>, path: &str, problems: &mut Problems) -> Option<i64> {
    span.as_ref()?.seconds().map_err(|why| problems.error(path, why)).ok()
}

/// The message does not quote it, as it may hold a secret.
pub fn web_address(text: &str) -> Result<(), String> {
    let rest = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://")).unwrap_or_default();
    match rest.is_empty() || rest.starts_with(['/', ':', '?']) || text.contains(char::is_whitespace) {
        true => Err("is not a URL; write it like http://host:9090".into()),
        false => Ok(()),
    }
}

fn targets(spec: &RolloutSpec, problems: &mut Problems) {
    match (&spec.selector, spec.targets.is_empty()) {
        (None, true) => problems.error("spec", "names no target; set targets, or selector ({} is every target)"),
        (Some(_), false) => problems.error("spec.targets", "cannot go with selector; keep one"),
        (Some(labels), true) => selector(labels, "spec.selector", problems),
        (None, false) => {}
    }
    for (field, list) in [("targets", &spec.targets), ("canaries", &spec.canaries)] {
        for (index, name) in list.iter().enumerate() {
            problems.require(format!("spec.{field}[{index}]"), names::dns_label(name));
        }
    }
    for (index, canary) in spec.canaries.iter().enumerate() {
        if !spec.targets.is_empty() && !spec.targets.contains(canary) {
            problems.error(format!("spec.canaries[{index}]"), format!("{canary} is not among the targets; add it"));
        }
    }
}

fn steps(spec: &RolloutSpec, problems: &mut Problems) {
    if spec.steps.is_empty() {
        problems.error("spec.steps", "is empty; add a step such as `- policy: NAME`");
    }
    let own = spec.steps.iter().enumerate();
    let own = own.map(|(index, step)| (format!("spec.steps[{index}]"), &step.target_timeout, &step.expected_duration));
    for (path, timeout, expected) in own.chain([("spec".into(), &spec.target_timeout, &spec.expected_duration)]) {
        span(expected, &format!("{path}.expectedDuration"), problems);
        if span(timeout, &format!("{path}.targetTimeout"), problems) == Some(0) {
            problems.error(format!("{path}.targetTimeout"), "must be more than 0");
        }
    }
    for (index, step) in spec.steps.iter().enumerate() {
        let path = format!("spec.steps[{index}]");
        let (timeout, expected) = spec.times_of(step);
        if timeout > 0 && expected > Some(timeout) {
            let message = format!(
                "is expected to outlast its targetTimeout of {}, and would then fail; raise that",
                brief(timeout)
            );
            problems.warn(&path, message);
        }
        let kinds =
            [!step.policy.is_empty(), !step.image.is_empty(), step.config.is_some(), step.cluster_version.is_some()];
        if kinds.into_iter().filter(|is_set| *is_set).count() != 1 {
            problems.error(path, "needs exactly one of policy, image, config and clusterVersion");
        } else if let Some(wanted) = &step.cluster_version {
            super::update::step(wanted, &format!("{path}.clusterVersion"), problems);
        } else if !step.policy.is_empty() {
            problems.require(format!("{path}.policy"), step.policy.splitn(2, '/').try_for_each(names::dns_subdomain));
        }
    }
}

fn stages(spec: &RolloutSpec, problems: &mut Problems) {
    let (mut names, mut reached) = (BTreeSet::new(), 0);
    for (index, stage) in spec.stages.iter().enumerate() {
        let path = format!("spec.stages[{index}]");
        problems.require(format!("{path}.name"), names::dns_label(&stage.name));
        if !names.insert(&stage.name) {
            problems.error(format!("{path}.name"), "is also an earlier stage's; rename one");
        }
        span(&stage.soak, &format!("{path}.soak"), problems);
        match (&stage.percent, &stage.selector, stage.pilot) {
            (None, None, Some(_)) => {}
            (None, Some(labels), None) => selector(labels, &format!("{path}.selector"), problems),
            (Some(percent), None, None) => {
                problems.require(format!("{path}.percent"), above_zero(percent.percentage()));
                if let Ok(Share::Part(part @ 1..)) = percent.percentage()
                    && part <= std::mem::replace(&mut reached, part)
                {
                    let message = "must be more than the stage's before it, as it counts all targets changed so far";
                    problems.error(format!("{path}.percent"), message);
                }
            }
            _ => problems.error(path, "needs exactly one of percent, selector and pilot"),
        }
    }
}
