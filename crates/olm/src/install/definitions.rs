//! The CRDs of OLM's kinds. What people write is spelled out, so that a misspelt field is caught; the rest is open.

use std::sync::LazyLock;

use serde_json::{Value, json};
use waveguide_policy::operators::{GROUP, holding, kind};
use waveguide_policy::{Resource, meta};

use super::json::{Wanted, annotation, hash, slot};
use super::{Done, Olm, Platform};

/// The annotation with the hash of a definition of the agent's. A CRD without it is somebody else's, and is left as it is.
const DEFINITION: &str = "waveguide.dev/definition";

pub fn conditions() -> Resource {
    kind("v2", "OperatorCondition")
}

pub fn configs() -> Resource {
    Resource { namespaced: false, ..kind("v1", "OLMConfig") }
}

pub fn operators() -> Resource {
    Resource { namespaced: false, ..kind("v1", "Operator") }
}

fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Fields are words such as `name!`, `priority:integer` or `env:[object]`. A `!` makes one required.
fn object(fields: &str) -> Value {
    let (mut schema, mut required) = (json!({"type": "object", "properties": {}}), Vec::new());
    let of = |kind: &str| if kind == "object" { open() } else { json!({"type": kind}) };
    for field in fields.split_whitespace() {
        let (name, kind) = field.split_once(':').unwrap_or((field, "string"));
        required.extend(name.strip_suffix('!'));
        schema["properties"][name.trim_end_matches('!')] = match kind.strip_prefix('[') {
            Some(item) => json!({"type": "array", "items": of(item.trim_end_matches(']'))}),
            None => of(kind),
        };
    }
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

fn with(mut schema: Value, field: &str, inner: Value) -> Value {
    schema["properties"][field] = inner;
    schema
}

/// The first version is the stored one. Columns are pairs such as `Phase=.status.phase`.
fn definition(resource: Resource, short: &[&str], versions: &[(&str, Value)], columns: &str) -> Wanted {
    let columns = Vec::from_iter(columns.split_whitespace().filter_map(|it| it.split_once('=')).map(|(name, path)| {
        let kind =
            [("Age", "date"), ("Approved", "boolean")].iter().find(|it| it.0 == name).map_or("string", |it| it.1);
        json!({"name": name, "jsonPath": path, "type": kind})
    }));
    let versions = versions.iter().enumerate().map(|(index, (name, spec))| {
        let mut schema = json!({"type": "object", "properties": {"spec": spec, "status": open()}});
        if spec.get("required").is_some() {
            schema["required"] = json!(["spec"]);
        }
        json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}}, "additionalPrinterColumns": columns})
    });
    let spec = json!({
        "group": GROUP,
        "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
        "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": short, "categories": ["olm"]},
        "versions": Vec::from_iter(versions),
    });
    let body = json!({"metadata": {"annotations": {DEFINITION: hash(&spec)}}, "spec": spec});
    Wanted::new(Resource::crds(), "", &format!("{}.{GROUP}", resource.plural), body)
}

static ALL: LazyLock<[Wanted; 8]> = LazyLock::new(|| {
    let selector = object("matchLabels:object matchExpressions:[object]");
    let group =
        with(object("targetNamespaces:[string] serviceAccountName staticProvidedAPIs:boolean"), "selector", selector);
    let strategies = ["Default", waveguide_policy::operators::FAIL_FORWARD];
    let mut newer =
        with(group.clone(), "upgradeStrategy", json!({"type": "string", "enum": strategies, "default": "Default"}));
    newer["default"] = json!({"upgradeStrategy": "Default"});
    let catalog = object(
        "sourceType! image address configMap displayName description publisher icon:object priority:integer \
         secrets:[string] grpcPodConfig:object",
    );
    let catalog = with(catalog, "updateStrategy", with(object(""), "registryPoll", object("interval")));
    let config = object(
        "env:[object] envFrom:[object] volumes:[object] volumeMounts:[object] tolerations:[object] resources:object \
         nodeSelector:object affinity:object annotations:object selector:object",
    );
    let subscription =
        with(object("name! source! sourceNamespace! channel startingCSV installPlanApproval"), "config", config);
    let plan = object(
        "clusterServiceVersionNames!:[string] approval! approved!:boolean generation:integer source sourceNamespace",
    );
    let mut csv = object("install!:object displayName version replaces");
    *slot(&mut csv, &["x-kubernetes-preserve-unknown-fields"]) = true.into();
    let condition = object("deployments:[string] serviceAccounts:[string] overrides:[object] conditions:[object]");
    let features = with(object(""), "features", object("disableCopiedCSVs:boolean packageServerSyncInterval"));
    [
        definition(Resource::operator_groups(), &["og"], &[("v1", newer), ("v1alpha2", group)], ""),
        definition(
            Resource::catalog_sources(),
            &["catsrc"],
            &[("v1alpha1", catalog)],
            "Display=.spec.displayName Type=.spec.sourceType Publisher=.spec.publisher Age=.metadata.creationTimestamp",
        ),
        definition(
            Resource::subscriptions(),
            &["sub", "subs"],
            &[("v1alpha1", subscription)],
            "Package=.spec.name Source=.spec.source Channel=.spec.channel",
        ),
        definition(
            Resource::install_plans(),
            &["ip"],
            &[("v1alpha1", plan)],
            "CSV=.spec.clusterServiceVersionNames[0] Approval=.spec.approval Approved=.spec.approved",
        ),
        definition(
            Resource::csvs(),
            &["csv", "csvs"],
            &[("v1alpha1", csv)],
            "Display=.spec.displayName Version=.spec.version Replaces=.spec.replaces Phase=.status.phase",
        ),
        definition(conditions(), &["condition"], &[("v2", condition.clone()), ("v1", condition)], ""),
        definition(configs(), &[], &[("v1", features)], ""),
        definition(operators(), &[], &[("v1", open())], ""),
    ]
});

impl<P: Platform> Olm<P> {
    /// Says whether all are served.
    pub(super) async fn define(&mut self) -> Done<bool> {
        let mut are_served = true;
        for wanted in &*ALL {
            let live = self.api.get(&wanted.resource, "", meta(&wanted.object, "name")).await?;
            if live.is_null() || !["", annotation(&wanted.object, DEFINITION)].contains(&annotation(&live, DEFINITION))
            {
                self.api.put(wanted).await?;
            }
            are_served &= holding(&live, "Established").is_some();
        }
        Ok(are_served)
    }
}
