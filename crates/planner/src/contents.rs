//! What the hub can tell of a policy from its text: its objects, and what they mean for an update.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::template_use;
use waveguide_api::{Object, yaml};
use waveguide_policy::operators::text;

/// What a variable of a raw template reads as.
pub const PLACEHOLDER: &str = "placeholder";

/// Stands for a template whose objects are not known here.
fn checks_a_status() -> Value {
    serde_json::json!({"objectDefinition": {"status": {}}})
}

/// All of a policy's object templates. `None` if it holds anything but those and OperatorPolicies.
pub(crate) fn object_templates(policy: &Policy) -> Option<Vec<Cow<'_, Value>>> {
    let mut all = Vec::new();
    for template in &policy.spec.templates {
        template.object_definition.get("metadata").filter(|metadata| metadata.is_object())?;
        let spec = template.object_definition.get("spec")?;
        if template.is_operator_policy() {
            all.push(Cow::Owned(checks_a_status()));
            continue;
        }
        if let (Value::Array(items), Value::Null) = (&spec["object-templates"], &spec["object-templates-raw"]) {
            all.extend(items.iter().map(Cow::Borrowed));
            continue;
        }
        let definition = Value::Object(template.object_definition.clone());
        let is_templated = template_use(policy.annotation(DISABLE_TEMPLATES), &definition).is_some();
        let items = match (&spec["object-templates"], &spec["object-templates-raw"]) {
            // What a template gives is not known here. It may check a status, so it is never skipped.
            (Value::String(_), Value::Null) | (Value::Null, Value::String(_)) if is_templated => {
                let sketch = definition["spec"]["object-templates-raw"]
                    .as_str()
                    .and_then(|raw| yaml::parse_value(&without_actions(raw)).ok());
                let known = sketch
                    .iter()
                    .filter_map(Value::as_array)
                    .flatten()
                    .filter(|item| item["objectDefinition"].is_object());
                known.cloned().chain([checks_a_status()]).collect()
            }
            (Value::Null, Value::String(raw)) => match yaml::parse_value(raw).ok()? {
                Value::Array(items) => items,
                other => other.is_null().then(Vec::new)?,
            },
            _ => return None,
        };
        all.extend(items.into_iter().map(Cow::Owned));
    }
    all.iter()
        .all(|item| {
            item["objectDefinition"].is_object()
                || item["objectDefinition"].as_str().is_some_and(|it| it.contains("{{hub"))
        })
        .then_some(all)
}

/// As TALM reads a raw template: a variable or a field becomes the word `placeholder`, and other actions go.
fn without_actions(raw: &str) -> String {
    let mut parts = raw.split("{{");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let (action, rest) = part.split_once("}}").unwrap_or((part, ""));
        let action = action.trim_matches(['-', ' ']);
        text + if action.starts_with(['$', '.']) && !action.contains(' ') { PLACEHOLDER } else { "" } + rest
    })
}

/// The objects that a policy wants to exist.
pub fn wanted(policy: &Policy) -> Vec<Value> {
    let forbids = |template: &Value| {
        template["complianceType"].as_str().and_then(ComplianceType::parse) == Some(ComplianceType::MustNotHave)
    };
    let templates = object_templates(policy).unwrap_or_default();
    templates.iter().filter(|it| !forbids(it)).map(|it| it["objectDefinition"].clone()).collect()
}

/// The `spec` of each Subscription, also of those that OperatorPolicies keep.
pub fn subscribed(policy: &Policy) -> Vec<Value> {
    let managed = policy.spec.templates.iter().filter(|it| it.is_operator_policy());
    let managed = managed.filter_map(|it| it.object_definition.get("spec"));
    let managed = managed.filter(|spec| !text(spec, "/complianceType").eq_ignore_ascii_case("mustnothave"));
    let plain = wanted(policy).into_iter().filter(|it| it["kind"] == "Subscription").map(|mut it| it["spec"].take());
    plain.chain(managed.map(|spec| spec["subscription"].clone())).collect()
}

/// The images of its CatalogSources.
pub fn catalogs(policy: &Policy) -> Vec<String> {
    let sources = wanted(policy).into_iter().filter(|it| it["kind"] == "CatalogSource");
    sources.map(|it| text(&it, "/spec/image").to_owned()).filter(|image| !image.is_empty()).collect()
}

pub fn is_templated(text: &str) -> bool {
    text.contains("{{") || text.contains(PLACEHOLDER)
}

/// The packages that enforcing it may upgrade, with `*` for any.
pub fn moves(policy: &Policy) -> Vec<String> {
    let name =
        |spec: Value| Some(text(&spec, "/name")).filter(|it| !it.is_empty() && !is_templated(it)).unwrap_or("*").into();
    subscribed(policy).into_iter().map(name).chain(catalogs(policy).first().map(|_| "*".into())).collect()
}

/// The fields with which one update's policies contradict each other, by kind, name and field.
fn switches(policy: &Policy) -> BTreeMap<[String; 3], Value> {
    let switch = |object: &Value| {
        let field = match object["kind"].as_str()? {
            "ClusterVersion" => "/spec/desiredUpdate/version",
            "MachineConfigPool" => "/spec/paused",
            "CatalogSource" => "/spec/image",
            "Subscription" => "/spec/channel",
            _ => return None,
        };
        let place = ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| text(object, at).to_owned());
        Some((place, object.pointer(field)?.clone()))
    };
    wanted(policy).iter().filter_map(switch).collect()
}

/// For each policy, the first later one that sets such a field otherwise.
pub fn undone_by(policies: &[Option<&Policy>]) -> Vec<Option<usize>> {
    if policies.len() < 2 {
        return vec![None; policies.len()];
    }
    let all = Vec::from_iter(policies.iter().map(|policy| policy.map(switches).unwrap_or_default()));
    let differ =
        |a: usize, b: usize| all[a].iter().any(|(place, value)| all[b].get(place).is_some_and(|it| it != value));
    (0..all.len()).map(|early| (early + 1..all.len()).find(|late| differ(early, *late))).collect()
}

/// The cluster version that it asks for.
pub fn hop(policy: &Policy) -> Option<String> {
    let mut versions = switches(policy).into_iter().filter(|([kind, ..], _)| kind == "ClusterVersion");
    versions.next()?.1.as_str().map(String::from)
}
