//! What an InstallPlan writes for one bundle, and how its status lists that.

use serde_json::{Value, json};
use waveguide_policy::operators::{PROPERTIES, text};
use waveguide_policy::{Resource, group_of, meta};

use super::csvs::{FINALIZER, UNFINISHED};
use super::json::{Wanted, extend, pick, slot, unset};
use super::mirrors::operator_label;
use super::rbac;
use crate::bundle::{CRD, Manifests};
use crate::resolve::Subscription;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// What a bundle may hold beside its CSV and CRDs.
pub const KINDS: [(&str, &str); 19] = [
    ("Secret", "v1"),
    ("ConfigMap", "v1"),
    ("Service", "v1"),
    ("ServiceAccount", "v1"),
    ("Role", RBAC),
    ("RoleBinding", RBAC),
    ("ClusterRole", RBAC),
    ("ClusterRoleBinding", RBAC),
    ("PodDisruptionBudget", "policy/v1"),
    ("PriorityClass", "scheduling.k8s.io/v1"),
    ("NetworkPolicy", "networking.k8s.io/v1"),
    ("VerticalPodAutoscaler", "autoscaling.k8s.io/v1"),
    ("PrometheusRule", "monitoring.coreos.com/v1"),
    ("ServiceMonitor", "monitoring.coreos.com/v1"),
    ("ConsoleYAMLSample", "console.openshift.io/v1"),
    ("ConsoleQuickStart", "console.openshift.io/v1"),
    ("ConsoleCLIDownload", "console.openshift.io/v1"),
    ("ConsoleLink", "console.openshift.io/v1"),
    ("ConsolePlugin", "console.openshift.io/v1"),
];

pub fn is_allowed(object: &Value) -> bool {
    let mut all = KINDS.into_iter().chain([(CRD, "apiextensions.k8s.io/v1")]);
    all.any(|(kind, api_version)| {
        object["kind"] == kind && group_of(api_version) == group_of(text(object, "/apiVersion"))
    })
}

/// A manifest without what a server once added to it.
pub fn placed(resource: Resource, manifest: &Value, namespace: &str) -> Wanted {
    let mut body = manifest.clone();
    body["metadata"] = pick(&manifest["metadata"], &["labels", "annotations"]);
    unset(&mut body, &["status"]);
    Wanted::new(resource, namespace, meta(manifest, "name"), body)
}

/// `lookup` is the bundle's entry in the plan's `status.bundleLookups`.
pub fn csv(plan: &Value, lookup: &Value, manifests: &Manifests) -> Wanted {
    let namespace = meta(plan, "namespace");
    let mut csv = placed(Resource::csvs(), &manifests.csv, namespace);
    let annotations = json!({PROPERTIES: lookup["properties"], UNFINISHED: meta(plan, "name")});
    extend(&mut csv.object, &["metadata", "annotations"], &annotations);
    csv.object["metadata"]["finalizers"] = json!([FINALIZER]);
    match text(lookup, "/replaces") {
        "" => unset(&mut csv.object, &["spec", "replaces"]),
        old => *slot(&mut csv.object, &["spec", "replaces"]) = old.into(),
    }
    let label = operator_label(&waveguide_policy::operators::package_of(&csv.object), namespace);
    if waveguide_api::names::label_key(&label).is_ok() { csv.labelled(&json!({label: ""})) } else { csv }
}

/// The Subscription of a new dependency.
pub fn subscription(wanted: &Subscription, namespace: &str) -> Value {
    let spec = json!({
        "name": wanted.package, "channel": wanted.channel, "source": wanted.source, "sourceNamespace": wanted.source_namespace,
        "startingCSV": wanted.starting_csv, "installPlanApproval": "Automatic",
    });
    Wanted::new(Resource::subscriptions(), namespace, &wanted.name, json!({"spec": spec})).object
}

/// An entry of `status.plan`. Only a Subscription is there in full, as no bundle holds it.
pub fn entry(lookup: &Value, object: &Value) -> Value {
    let (api_version, source) = (text(object, "/apiVersion"), &lookup["catalogSourceRef"]);
    let kind = if object["kind"] == "Secret" { "BundleSecret" } else { text(object, "/kind") };
    let manifest = if kind == "Subscription" { object.clone() } else { json!({"image": lookup["path"]}) };
    let resource = json!({
        "group": group_of(api_version), "version": api_version.rsplit('/').next(), "kind": kind, "name": meta(object, "name"),
        "manifest": manifest.to_string(), "sourceName": source["name"], "sourceNamespace": source["namespace"],
    });
    json!({"resolving": lookup["identifier"], "resource": resource, "status": "Unknown"})
}

/// The entries of one bundle, in the order of writing.
pub fn entries(plan: &Value, lookup: &Value, manifests: &Manifests) -> Vec<Value> {
    let csv = csv(plan, lookup, manifests).object;
    let generated = Vec::from_iter(rbac::for_plan(&csv).into_iter().map(|it| it.object));
    let mut all = Vec::new();
    for entry in [&csv].into_iter().chain(&manifests.others).chain(&generated).map(|object| entry(lookup, object)) {
        all.extend((!all.contains(&entry)).then_some(entry));
    }
    all
}
