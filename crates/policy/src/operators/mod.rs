//! OLM's objects, as policies and reports read them. Nothing here depends on who plays OLM's part.

mod ask;
mod dependencies;
mod flow;
mod inventory;

use semver::Version;
use serde_json::Value;

pub use ask::{Ask, Wish, refusal};
pub(crate) use dependencies::{dependencies, depends_on, has_requirements, hold_dependencies};
pub(crate) use flow::Flow;
pub use inventory::inventory;

use crate::cluster::{Resource, meta};

pub const GROUP: &str = "operators.coreos.com";
/// The label of a CSV that is only a copy.
pub const COPIED_FROM: &str = "olm.copiedFrom";
pub const PROPERTIES: &str = "operatorframework.io/properties";
pub const FAIL_FORWARD: &str = "TechPreviewUnsafeFailForward";

/// A Subscription's conditions that explain why it does not move, the most telling first.
const TROUBLES: [&str; 9] = [
    "OperatorGroupUnusable",
    "ResolutionFailed",
    "BundleUnpackFailed",
    "InstallPlanFailed",
    "InstallPlanMissing",
    "NoUpgradePath",
    "UpgradeWithheld",
    "BundleUnpacking",
    "InstallPlanPending",
];

/// A package as one catalog offers it: what a PackageManifest says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    pub source: String,
    pub source_namespace: String,
    pub default_channel: String,
    pub channels: Vec<String>,
    pub suggested_namespace: String,
}

pub fn kind(version: &str, kind: &str) -> Resource {
    Resource::regular(&format!("{GROUP}/{version}"), kind, true)
}

impl Resource {
    pub fn subscriptions() -> Self {
        kind("v1alpha1", "Subscription")
    }

    pub fn csvs() -> Self {
        kind("v1alpha1", "ClusterServiceVersion")
    }

    pub fn install_plans() -> Self {
        kind("v1alpha1", "InstallPlan")
    }

    pub fn catalog_sources() -> Self {
        kind("v1alpha1", "CatalogSource")
    }

    pub fn operator_groups() -> Self {
        kind("v1", "OperatorGroup")
    }

    pub fn crds() -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false)
    }

    pub fn deployments() -> Self {
        Self::new("apps/v1", "Deployment", "deployments", true)
    }
}

/// The string at a JSON pointer; empty if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The list at a JSON pointer; empty if there is none.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn texts<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    items(object, pointer).iter().filter_map(Value::as_str)
}

/// The condition of that type, if it is true.
pub fn holding<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(object, "/status/conditions").iter().find(|it| it["type"] == kind && it["status"] == "True")
}

/// A CSV's name is by custom a stem and a version, as in `etcdoperator.v0.9.4`.
pub fn split_name(csv: &str) -> Option<(&str, Version)> {
    let mut splits = csv.match_indices('.').map(|(at, _)| (&csv[..at], csv[at + 1..].trim_start_matches('v')));
    splits.find_map(|(stem, version)| Some((stem, version.parse().ok()?)))
}

pub fn is_copy(csv: &Value) -> bool {
    csv["metadata"]["labels"][COPIED_FROM].is_string() || csv["status"]["reason"] == "Copied"
}

/// The list in a text such as a CSV's [`PROPERTIES`].
pub fn properties_in(json: &Value) -> Vec<Value> {
    let parsed: Value = json.as_str().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    items(&parsed, "/properties").to_vec()
}

/// Empty for a CSV that came from no catalog.
pub fn package_of(csv: &Value) -> String {
    package_named(&csv["metadata"]["annotations"][PROPERTIES])
}

/// The package in a text such as a CSV's [`PROPERTIES`].
pub fn package_named(json: &Value) -> String {
    let properties = properties_in(json);
    properties.iter().find(|it| it["type"] == "olm.package").map_or("", |it| text(it, "/value/packageName")).into()
}

pub fn owned_crds(csv: &Value) -> std::collections::BTreeSet<&str> {
    items(csv, "/spec/customresourcedefinitions/owned").iter().map(|it| text(it, "/name")).collect()
}

pub fn is_ready(deployment: &Value) -> bool {
    let count = |field: &str| deployment["status"][field].as_i64().unwrap_or(0);
    count("observedGeneration") >= deployment["metadata"]["generation"].as_i64().unwrap_or(0)
        && count("replicas") <= count("updatedReplicas")
        && holding(deployment, "Available").is_some()
}

/// The CSV to which a Subscription is to move.
pub(crate) fn next_csv(subscription: &Value) -> Option<&str> {
    Some(text(subscription, "/status/currentCSV"))
        .filter(|next| !next.is_empty() && *next != text(subscription, "/status/installedCSV"))
}

/// The plan that a Subscription waits for.
pub(crate) fn awaited_plan(subscription: &Value) -> Option<&str> {
    let names = ["/status/installPlanRef/name", "/status/installplan/name"].map(|at| text(subscription, at));
    names.into_iter().find(|name| subscription["status"]["state"] == "UpgradePending" && !name.is_empty())
}

pub fn is_manual(subscription: &Value) -> bool {
    subscription["spec"]["installPlanApproval"] == "Manual"
}

pub fn needs_approval(plan: &Value) -> bool {
    plan["spec"]["approval"] == "Manual" && plan["spec"]["approved"] != true
}

pub(crate) fn troubles(subscription: &Value) -> impl Iterator<Item = &Value> {
    TROUBLES.into_iter().filter_map(|kind| holding(subscription, kind))
}

/// Whether a Subscription's condition will last until somebody changes the namespace.
pub(crate) fn is_mistake(condition: &Value) -> bool {
    condition["reason"] == "ConstraintsNotSatisfiable" || condition["type"] == "OperatorGroupUnusable"
}

pub(crate) fn describe(condition: &Value) -> String {
    let [kind, reason, message] = ["/type", "/reason", "/message"].map(|at| text(condition, at));
    format!("{kind} ({reason}): {message}").trim_end_matches([':', ' ']).into()
}

/// Why a CSV does not count as running.
pub(crate) fn ailment(csv: &Value) -> Option<String> {
    let [phase, reason, message] = ["/status/phase", "/status/reason", "/status/message"].map(|at| text(csv, at));
    let name = meta(csv, "name");
    match phase {
        "Succeeded" => None,
        "" => Some(format!("the ClusterServiceVersion {name} has no phase yet")),
        _ => Some(format!("the ClusterServiceVersion {name} is {phase} ({reason}): {message}")),
    }
}
