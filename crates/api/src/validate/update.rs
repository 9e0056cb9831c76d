//! Rules for cluster updates, pre-caching, templates of works and image-based upgrades.

use std::collections::BTreeSet;

use serde_json::Value;

use super::rollout::{above_zero, span};
use super::rules::{selector, unbuilt};
use super::{Check, Problems, web_address};
use crate::release::{self, Minor};
use crate::resources::ocm::{EXPECTED_VALUES, ManifestWorkReplicaSet, expectations};
use crate::resources::*;
use crate::{Object, names, pattern};

const MAX_ENTRIES: usize = 100;
const MAX_BETWEEN: usize = 50;
const MAX_IMAGES: usize = 2000;

pub(super) fn step(wanted: &WantedVersion, path: &str, problems: &mut Problems) {
    let target = release::parse(&wanted.version).map_err(|why| problems.error(format!("{path}.version"), why)).ok();
    if !wanted.upstream.is_empty() {
        problems.require(format!("{path}.upstream"), web_address(&wanted.upstream));
    }
    if let Some(graph) = &wanted.graph {
        problems.require(format!("{path}.graph.configMap"), names::dns_subdomain(&graph.config_map));
    }
    if wanted.workers == Some(Workers::Later) && wanted.pause_workers == Some(false) {
        problems.error(format!("{path}.workers"), "cannot be Later while pauseWorkers is false; remove one");
    }
    let policies = wanted.between.iter().map(|it| it.policies.len().max(1)).sum();
    for (field, count, most) in [
        ("acceptRisks", wanted.accept_risks.len(), MAX_ENTRIES),
        ("acknowledge", wanted.acknowledge.len(), MAX_ENTRIES),
        ("pools", wanted.pools.len(), MAX_ENTRIES),
        ("between", policies, MAX_BETWEEN),
    ] {
        if count > most {
            return problems.error(format!("{path}.{field}"), format!("has {count} entries, and the limit is {most}"));
        }
    }
    for (index, gate) in wanted.acknowledge.iter().enumerate().filter(|(_, gate)| !gate.starts_with("ack-")) {
        let message = format!("{gate:?} is no admin gate; their names begin like ack-4.18-");
        problems.error(format!("{path}.acknowledge[{index}]"), message);
    }
    for (index, pool) in wanted.pools.iter().enumerate() {
        problems.require(format!("{path}.pools[{index}]"), names::dns_subdomain(pool));
    }
    let mut last = None;
    for (index, Between { at, policies }) in wanted.between.iter().enumerate() {
        let (path, minor) =
            (format!("{path}.between[{index}]"), Minor::parse(at).filter(|_| at.split('.').count() == 2));
        let rule = match minor {
            None => Err("is no minor; write it in quotes, like \"4.21\""),
            Some(minor) if target.as_ref().is_some_and(|it| minor > Minor::of(it)) => Err("is past the version"),
            minor if minor <= std::mem::replace(&mut last, minor) => Err("must be later than the entry before it"),
            _ => Ok(()),
        };
        problems.require(format!("{path}.at"), rule.map_err(String::from));
        for (index, name) in policies.iter().enumerate() {
            problems
                .require(format!("{path}.policies[{index}]"), name.splitn(2, '/').try_for_each(names::dns_subdomain));
        }
    }
}

/// What a plan takes, and a hub does not.
pub(super) fn runnable(spec: &RolloutSpec, problems: &mut Problems) {
    let mut updates = spec.steps.iter().enumerate().filter(|(_, step)| step.cluster_version.is_some());
    if updates.next().is_some() && spec.on_failure == Some(OnFailure::Rollback) {
        problems.error("spec.onFailure", "cannot be Rollback, as a cluster's version cannot go back; remove it");
    }
    if let Some((index, _)) = updates.next() {
        let message = "is the second such step; name only the last version, and list policies under between";
        problems.error(format!("spec.steps[{index}].clusterVersion"), message);
    }
}

pub(super) fn errands(spec: &RolloutSpec, problems: &mut Problems) {
    let is_for_clusters = spec.steps.iter().any(|step| !step.policy.is_empty() || step.cluster_version.is_some());
    for (field, _) in [("preCaching", spec.pre_caching.is_some()), ("backup", spec.backup)].iter().filter(|it| it.1) {
        if !is_for_clusters {
            problems.error(format!("spec.{field}"), "is for clusters, and no step is; remove it");
        }
    }
    let Some(PreCaching { config, max_concurrency, timeout }) = &spec.pre_caching else { return };
    if !config.is_empty() {
        problems.require("spec.preCaching.config", names::dns_subdomain(config));
    }
    if let Some(amount) = max_concurrency {
        problems.require("spec.preCaching.maxConcurrency", above_zero(amount.share()));
    }
    if span(timeout, "spec.preCaching.timeout", problems) == Some(0) {
        problems.error("spec.preCaching.timeout", "must be more than 0");
    }
}

impl Check for PreCachingConfig {
    fn check(&self, problems: &mut Problems) {
        let (spec, overrides) = (&self.spec, &self.spec.overrides);
        if !spec.space_required.is_empty() {
            problems.require("spec.spaceRequired", PrecacheSpec::gibibytes(&spec.space_required).map(drop));
        }
        for (field, count, most) in [
            ("excludePrecachePatterns", spec.exclude_precache_patterns.len(), MAX_ENTRIES * 5),
            ("additionalImages", spec.additional_images.len(), MAX_IMAGES),
        ] {
            if count > most {
                return problems
                    .error(format!("spec.{field}"), format!("has {count} entries, and the limit is {most}"));
            }
        }
        for (index, text) in spec.exclude_precache_patterns.iter().enumerate() {
            problems.require(format!("spec.excludePrecachePatterns[{index}]"), pattern::basic(text).map(drop));
            if text.replace(r"\|", "").contains('|') {
                let message =
                    "is a basic regular expression, in which | is a plain letter; list each pattern by itself";
                problems.warn(format!("spec.excludePrecachePatterns[{index}]"), message);
            }
        }
        for (index, image) in spec.additional_images.iter().enumerate() {
            if image.trim().is_empty() || image.trim().contains(char::is_whitespace) || image.contains("://") {
                problems.error(format!("spec.additionalImages[{index}]"), "is no image; write it like host/name:tag");
            }
        }
        for (field, is_set) in [
            ("platformImage", !overrides.platform_image.is_empty()),
            ("operatorsIndexes", !overrides.operators_indexes.is_empty()),
            ("preCacheImage", !overrides.pre_cache_image.is_empty()),
        ] {
            if is_set {
                problems.warn(format!("spec.overrides.{field}"), "is ignored, as it is by TALM");
            }
        }
    }
}

impl Check for ImageBasedGroupUpgrade {
    fn check(&self, problems: &mut Problems) {
        let plan = Vec::from_iter(self.spec.plan.iter().map(|item| item.actions.join("+"))).join(",");
        let is_plain = self.spec.plan.iter().flat_map(|item| &item.actions).all(|it| !it.contains([',', '+']));
        if !IbguSpec::PLANS.contains(&plan.as_str()) || !is_plain {
            let message = "has an invalid combination of actions; the longest valid one is Prep, AbortOnFailure, \
                           Upgrade, AbortOnFailure, FinalizeUpgrade";
            problems.error("spec.plan", message);
        }
        if self.name().len() > 63 {
            problems.error("metadata.name", "goes into a label, so it may have at most 63 characters");
        }
        if self.spec.cluster_label_selectors.is_empty() {
            problems.warn("spec.clusterLabelSelectors", "is empty, so no cluster is upgraded; [{}] selects all");
        }
        for (index, labels) in self.spec.cluster_label_selectors.iter().enumerate() {
            selector(labels, &format!("spec.clusterLabelSelectors[{index}]"), problems);
        }
        let spec = &self.spec.ibu_spec;
        for (field, list) in [("oadpContent", &spec.oadp_content), ("extraManifests", &spec.extra_manifests)] {
            for (index, it) in list.iter().enumerate() {
                problems.require(format!("spec.ibuSpec.{field}[{index}].name"), names::dns_subdomain(&it.name));
                problems.require(format!("spec.ibuSpec.{field}[{index}].namespace"), names::dns_label(&it.namespace));
            }
        }
        if let Some(secret) = &spec.seed_image_ref.pull_secret_ref {
            problems.require("spec.ibuSpec.seedImageRef.pullSecretRef.name", names::dns_subdomain(&secret.name));
        }
        if plan.starts_with("Prep") && (spec.seed_image_ref.image.is_empty() || spec.seed_image_ref.version.is_empty())
        {
            problems.warn("spec.ibuSpec.seedImageRef", "lacks its image or version, so Prep will fail");
        }
    }
}

impl Check for ManifestWorkReplicaSet {
    fn check(&self, problems: &mut Problems) {
        if let Err(error) = expectations(self.annotation(EXPECTED_VALUES)) {
            problems.error(format!("metadata.annotations.{EXPECTED_VALUES}"), format!("cannot be read: {error}"));
        }
        let (spec, path) = (Value::Object(self.spec.manifest_work_template.clone()), "spec.manifestWorkTemplate");
        let list = |pointer| spec.pointer(pointer).and_then(Value::as_array).into_iter().flatten().enumerate();
        let mut seen = BTreeSet::new();
        for (index, manifest) in list("/workload/manifests") {
            let id = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"]
                .map(|at| manifest.pointer(at).and_then(Value::as_str).unwrap_or_default());
            let path = format!("{path}.workload.manifests[{index}]");
            if id[..3].contains(&"") {
                problems.error(path, "needs apiVersion, kind and metadata.name");
            } else if !seen.insert(id) {
                problems.error(path, "is the same object as an earlier one; keep one");
            }
        }
        if seen.is_empty() {
            problems.error(format!("{path}.workload.manifests"), "is empty; add an object");
        }
        unbuilt(!spec["executor"].is_null(), &format!("{path}.executor"), problems);
        let ttl = &spec["deleteOption"]["ttlSecondsAfterFinished"];
        unbuilt(!ttl.is_null(), &format!("{path}.deleteOption.ttlSecondsAfterFinished"), problems);
        let one_of = |value: &Value, words: &[&str]| match value.is_null() || words.iter().any(|it| value == it) {
            true => Ok(()),
            false => Err(format!("must be one of {}", words.join(", "))),
        };
        let policy = one_of(&spec["deleteOption"]["propagationPolicy"], &["Foreground", "Orphan", "SelectivelyOrphan"]);
        problems.require(format!("{path}.deleteOption.propagationPolicy"), policy);
        for (index, config) in list("/manifestConfigs") {
            let (path, strategy) = (format!("{path}.manifestConfigs[{index}]"), &config["updateStrategy"]);
            unbuilt(!config["conditionRules"].is_null(), &format!("{path}.conditionRules"), problems);
            let ignored = !strategy["serverSideApply"]["ignoreFields"].is_null();
            unbuilt(ignored, &format!("{path}.updateStrategy.serverSideApply.ignoreFields"), problems);
            let kind = one_of(&strategy["type"], &["Update", "CreateOnly", "ServerSideApply", "ReadOnly"]);
            problems.require(format!("{path}.updateStrategy.type"), kind);
        }
    }
}
