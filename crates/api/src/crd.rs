//! The kinds as CustomResourceDefinitions, for the Kubernetes store.

use serde_json::{Value, json};

use crate::kinds::{KINDS, Kind};
use crate::resources::*;

pub fn all() -> Vec<Value> {
    // There, credentials are ServiceAccounts.
    KINDS.iter().filter(|kind| !kind.is_built_in() && !kind.is::<Credential>()).map(definition).collect()
}

/// Those that an OCM hub lacks, and that `hub --ocm` can use.
pub fn for_ocm() -> Vec<Value> {
    let kinds = [
        Kind::of::<ManagedNode>(),
        Kind::of::<Topology>(),
        Kind::of::<DisruptionBudget>(),
        Kind::of::<MaintenanceWindow>(),
        Kind::of::<Assignment>(),
        Kind::of::<Ledger>(),
        Kind::of::<Rollout>(),
    ];
    kinds.map(definition).into()
}

fn definition(kind: &Kind) -> Value {
    let mut schema = json!(kind.schema);
    // Kubernetes has its own rules for metadata, and refuses a CRD that restates them.
    schema["properties"]["metadata"] = json!({"type": "object"});
    if kind.is::<ImageBasedGroupUpgrade>() {
        let spec = &mut schema["properties"]["spec"]["properties"];
        (spec["plan"]["maxItems"], spec["plan"]["items"]["properties"]["actions"]["maxItems"]) = (6.into(), 4.into());
        for (field, rule, message) in [
            ("ibuSpec", "self == oldSelf", "cannot be changed"),
            ("clusterLabelSelectors", "self == oldSelf", "cannot be changed"),
            ("plan", "oldSelf.all(item, item in self)", "can only be added to"),
        ] {
            spec[field]["x-kubernetes-validations"] = json!([{"rule": rule, "message": format!("{field} {message}")}]);
        }
    }
    let columns = kind.columns.iter().map(|column| {
        json!({"name": column.name, "type": column.r#type, "jsonPath": column.json_path, "priority": i32::from(column.wide)})
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified(), "labels": {"app.kubernetes.io/part-of": "waveguide"}},
        "spec": {
            "group": kind.group,
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind.kind, "plural": kind.plural, "singular": kind.singular(), "shortNames": kind.short_names},
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": if kind.has_status() { json!({"status": {}}) } else { json!({}) },
                "additionalPrinterColumns": columns.collect::<Vec<_>>(),
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
