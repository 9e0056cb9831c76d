//! Rules that a schema cannot state.

use base64::Engine;
use serde_json::Value;

use super::Problems;
use crate::kinds::Kind;
use crate::resources::*;
use crate::selector::{Requirement, Selector};
use crate::{Object, names};

/// As in Kubernetes.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub trait Check {
    fn check(&self, _problems: &mut Problems) {}
}

impl Check for Namespace {}
impl Check for ConfigMap {}
impl Check for Event {}
impl Check for PolicySet {}
impl Check for Assignment {}
impl Check for TargetReport {}
impl Check for PolicyContent {}
impl Check for Ledger {}
impl Check for Fleet {}
impl Check for Credential {}
impl Check for ManagedClusterSetBinding {}

pub(super) fn metadata(kind: &Kind, meta: &Value, problems: &mut Problems) {
    let short = kind.is::<Namespace>() || kind.is::<ManagedCluster>() || kind.is::<ManagedNode>();
    match meta["name"].as_str() {
        Some(name) if short => problems.require("metadata.name", names::dns_label(name)),
        Some(name) => problems.require("metadata.name", names::dns_subdomain(name)),
        None => problems.error("metadata.name", "is required; add it"),
    }
    if let Some(namespace) = meta["namespace"].as_str().filter(|namespace| !namespace.is_empty()) {
        problems.require("metadata.namespace", names::dns_label(namespace));
    }
    let entries = |field: &str| {
        meta[field].as_object().into_iter().flatten().map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    for (key, value) in entries("labels") {
        if let Err(message) = names::label_key(key).and(names::label_value(value)) {
            problems.error(format!("metadata.labels.{key}"), message);
        }
    }
    for (key, _) in entries("annotations") {
        problems.require("metadata.annotations", names::label_key(&key.to_lowercase()));
    }
    if entries("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        problems.error("metadata.annotations", "must total at most 256 KiB");
    }
}

pub(super) fn requirements(tests: &[Requirement], path: &str, problems: &mut Problems) {
    for (index, test) in tests.iter().enumerate() {
        if let Some(fault) = test.fault() {
            problems.error(format!("{path}.matchExpressions[{index}]"), fault);
        }
    }
}

pub(super) fn selector(selector: &Selector, path: &str, problems: &mut Problems) {
    requirements(&selector.match_expressions, path, problems);
}

pub(super) fn unbuilt(used: bool, path: &str, problems: &mut Problems) {
    if used {
        problems.error(path, "is not supported yet; remove it");
    }
}

impl Check for Secret {
    fn check(&self, problems: &mut Problems) {
        for (key, value) in &self.data {
            if base64::engine::general_purpose::STANDARD.decode(value.replace(['\r', '\n'], "")).is_err() {
                problems.error(format!("data.{key}"), "is not base64; encode it, or put it under stringData");
            }
        }
    }
}

impl Check for JoinToken {
    fn check(&self, problems: &mut Problems) {
        if self.spec.replace && self.spec.name.is_empty() {
            problems.error("spec.replace", "needs spec.name, the target to replace");
        }
    }
}

impl Check for ManagedClusterSet {
    fn check(&self, problems: &mut Problems) {
        unbuilt(!self.spec.managed_namespaces.is_empty(), "spec.managedNamespaces", problems);
        let path = "spec.clusterSelector.labelSelector";
        let by_label = self.spec.cluster_selector.selector_type == Some(SetSelectorType::LabelSelector);
        match &self.spec.cluster_selector.label_selector {
            Some(labels) if by_label => selector(labels, path, problems),
            Some(_) => problems.warn(path, "is ignored unless selectorType is LabelSelector"),
            None if by_label => problems.warn(path, "is absent, so the set is empty; {} selects every cluster"),
            None => {}
        }
    }
}

impl Check for Placement {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        // Objects exported from an OCM hub carry these blocks with only their defaults in them.
        let filled = |value: Option<&Value>| value.and_then(Value::as_array).is_some_and(|list| !list.is_empty());
        let groups = spec.decision_strategy.get("groupStrategy").unwrap_or(&Value::Null);
        let sized = groups.get("clustersPerDecisionGroup").is_some_and(|size| size != "100%" && size != 0);
        let exact = spec.prioritizer_policy.get("mode").is_some_and(|mode| mode == "Exact");
        unbuilt(exact || filled(spec.prioritizer_policy.get("configurations")), "spec.prioritizerPolicy", problems);
        unbuilt(filled(spec.spread_policy.get("spreadConstraints")), "spec.spreadPolicy", problems);
        unbuilt(sized || filled(groups.get("decisionGroups")), "spec.decisionStrategy", problems);
        unbuilt(!["", "ClusterName"].contains(&spec.sort_by.as_str()), "spec.sortBy", problems);
        for (index, predicate) in spec.predicates.iter().enumerate() {
            let path = format!("spec.predicates[{index}].requiredClusterSelector");
            let required = &predicate.required_cluster_selector;
            selector(&required.label_selector, &format!("{path}.labelSelector"), problems);
            requirements(&required.claim_selector.match_expressions, &format!("{path}.claimSelector"), problems);
        }
    }
}

impl Check for PlacementRule {
    fn check(&self, problems: &mut Problems) {
        unbuilt(!self.spec.resource_hint.is_empty(), "spec.resourceHint", problems);
        unbuilt(!self.spec.policies.is_empty(), "spec.policies", problems);
        unbuilt(!["", "default", "mcm"].contains(&self.spec.scheduler_name.as_str()), "spec.schedulerName", problems);
        selector(&self.spec.cluster_selector, "spec.clusterSelector", problems);
    }
}

impl Check for PlacementBinding {
    fn check(&self, problems: &mut Problems) {
        if !self.placement_ref.is_consistent() {
            let message = format!("is not the group of {}, so the binding places nothing", self.placement_ref.kind);
            problems.warn("placementRef.apiGroup", message);
        }
    }
}

impl Check for ClusterGroupUpgrade {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        if !spec.pre_caching_config_ref.name.is_empty() && !spec.pre_caching {
            problems.warn("spec.preCachingConfigRef", "has no effect while spec.preCaching is false");
        }
        if self.annotation(PRECACHE_CONCURRENCY).is_some_and(|text| text.parse::<std::num::NonZeroUsize>().is_err()) {
            problems.error(format!("metadata.annotations.{PRECACHE_CONCURRENCY}"), "must be a number above 0");
        }
        if let Some(Err(why)) = self.annotation(EXPECTED_DURATION).map(crate::time::parse_duration) {
            problems.error(format!("metadata.annotations.{EXPECTED_DURATION}"), why);
        }
        if spec.delete_objects_on_completion.is_some() {
            let message = match spec.actions.after_completion.delete_objects {
                Some(_) => "is deprecated, and ignored because spec.actions.afterCompletion.deleteObjects is set",
                None => "is deprecated; it is read as spec.actions.afterCompletion.deleteObjects",
            };
            problems.warn("spec.deleteObjectsOnCompletion", message);
        }
        if !["", "Abort", "Continue"].contains(&spec.batch_timeout_action.as_str()) {
            problems.warn("spec.batchTimeoutAction", "is neither Abort nor Continue, so it means Continue");
        }
        for (index, labels) in spec.cluster_label_selectors.iter().enumerate() {
            selector(labels, &format!("spec.clusterLabelSelectors[{index}]"), problems);
        }
        for (index, blocker) in spec.blocking_crs.iter().enumerate() {
            if blocker.namespace.is_empty() {
                problems.warn(format!("spec.blockingCRs[{index}]"), "has no namespace, so it will never be found");
            } else if blocker.key() == self.key() {
                problems.warn(format!("spec.blockingCRs[{index}]"), "names this upgrade, so it will never start");
            }
        }
        let actions = &spec.actions;
        for (when, edits) in
            [("beforeEnable", &actions.before_enable), ("afterCompletion", &actions.after_completion.edits)]
        {
            for (key, value) in &edits.add_cluster_labels {
                let rule = names::label_key(key).and(names::label_value(value));
                problems.require(format!("spec.actions.{when}.addClusterLabels.{key}"), rule);
            }
            for key in edits.add_cluster_annotations.keys() {
                problems.require(format!("spec.actions.{when}.addClusterAnnotations.{key}"), names::label_key(key));
            }
        }
    }
}
