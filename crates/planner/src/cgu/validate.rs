//! Which of an upgrade's policies exist, are usable and need work.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, template_use};
use waveguide_api::{Key, Labels, Object, yaml};

use crate::ocm::{self, Mirror};
use crate::{Verdict, World};

#[derive(Default)]
pub struct Sorted {
    pub kept: Vec<Key>,
    pub skipped: Vec<String>,
    /// By policy name, its Subscriptions as JSON.
    pub subscriptions: Labels,
}

pub struct Invalid {
    pub reason: &'static str,
    pub message: String,
    /// What an event calls the failure, and the policies at fault.
    pub culprits: Option<(&'static str, Vec<String>)>,
}

pub fn validate(
    cgu: &ClusterGroupUpgrade,
    selected: &[String],
    world: &World,
    ocm: Option<&Mirror>,
) -> Result<Sorted, Invalid> {
    let problems = ocm.map_or_else(|| Problems::of(cgu), |mirror| ocm::problems(cgu, mirror));
    // Only a Kubernetes API server lets such an object in.
    if let Some(problem) = problems.first_error() {
        return Err(Invalid { reason: "InvalidSpec", message: problem.to_string(), culprits: None });
    }
    match ocm {
        Some(mirror) if cgu.spec.rolls_out_works() => templates(cgu, mirror),
        Some(mirror) => policies(cgu, selected, world, |cluster| mirror.copies_of(cluster)),
        None => policies(cgu, selected, world, |cluster| world.policies_of(cluster)),
    }
}

fn templates(cgu: &ClusterGroupUpgrade, mirror: &Mirror) -> Result<Sorted, Invalid> {
    let is_missing = |name: &&String| !mirror.templates.contains_key(&Key::new(cgu.ns(), *name));
    let missing = Vec::from_iter(cgu.spec.manifest_work_templates.iter().filter(is_missing).map(String::as_str));
    if missing.is_empty() {
        return Ok(Sorted::default());
    }
    let message = format!("Missing manifest templates: [{}]", missing.join(" "));
    Err(Invalid { reason: "NotAllManifestTemplatesExist", message, culprits: None })
}

fn policies<'a>(
    cgu: &ClusterGroupUpgrade,
    selected: &[String],
    world: &World,
    copies_of: impl Fn(&str) -> &'a [AssignedPolicy],
) -> Result<Sorted, Invalid> {
    let (mut homes, mut enforced) = (BTreeMap::<&str, BTreeSet<&str>>::new(), BTreeSet::new());
    for copy in selected.iter().flat_map(|cluster| copies_of(cluster)) {
        let Some((namespace, name)) = copy.name.split_once('.') else { continue };
        match copy.action {
            Some(Action::Enforce) => enforced.insert(name),
            _ => homes.entry(name).or_default().insert(namespace),
        };
    }
    let ambiguous: BTreeMap<_, _> = homes.iter().filter(|(_, namespaces)| namespaces.len() > 1).collect();
    if !ambiguous.is_empty() {
        let found = serde_json::to_string(&ambiguous).unwrap_or_default();
        return Err(Invalid {
            reason: "AmbiguousManagedPoliciesNames",
            message: format!("Managed policy name should be unique, but was found in multiple namespaces: {found} "),
            culprits: Some(("ambiguous policies", ambiguous.keys().map(ToString::to_string).collect())),
        });
    }

    let (mut sorted, mut missing, mut invalid) = (Sorted::default(), Vec::new(), Vec::new());
    for name in cgu.spec.managed_policies.iter().filter(|name| !enforced.contains(name.as_str())) {
        let home = homes.get(name.as_str()).and_then(BTreeSet::first);
        let Some(policy) = home.and_then(|namespace| world.policies.get(&Key::new(*namespace, name))) else {
            missing.push(name.clone());
            continue;
        };
        let dotted = policy.key().dotted();
        let has_failed = |cluster: &String| copies_of(cluster).iter().any(|it| it.is_faulty && it.name == dotted);
        let Some(templates) = object_templates(policy).filter(|_| !selected.iter().any(has_failed)) else {
            invalid.push(name.clone());
            continue;
        };
        let is_met =
            selected.iter().all(|cluster| matches!(world.verdict(cluster, &dotted), Verdict::Compliant { .. }));
        // A check on status is the gate for the policies before it, which may break it for a while.
        if is_met && templates.iter().all(|template| template["objectDefinition"].get("status").is_none()) {
            sorted.skipped.push(name.clone());
        } else {
            sorted.kept.push(policy.key());
            sorted.subscriptions.extend(subscriptions(&templates).map(|json| (name.clone(), json)));
        }
    }
    for (title, what, names) in [("Invalid", "invalid policies", invalid), ("Missing", "missing policies", missing)] {
        if !names.is_empty() {
            let message = format!("{title} managed policies: [{}] ", names.join(" "));
            return Err(Invalid { reason: "NotAllManagedPoliciesExist", message, culprits: Some((what, names)) });
        }
    }
    match misordered(&sorted.kept, world) {
        Some(message) => Err(Invalid { reason: "UnresolvableDenpendency", message, culprits: None }),
        None => Ok(sorted),
    }
}

/// Stands for a template whose objects are not known here.
fn checks_a_status() -> Value {
    serde_json::json!({"objectDefinition": {"status": {}}})
}

/// All of a policy's object templates. `None` if it holds anything but those and OperatorPolicies.
fn object_templates(policy: &Policy) -> Option<Vec<Cow<'_, Value>>> {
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
        text + if action.starts_with(['$', '.']) && !action.contains(' ') { "placeholder" } else { "" } + rest
    })
}

/// A policy's Subscriptions, as `status.managedPoliciesContent` has them.
pub(crate) fn subscriptions_of(policy: &Policy) -> Option<String> {
    subscriptions(&object_templates(policy)?)
}

/// The Subscription as a policy states it.
pub(crate) fn stated_subscription(policy: &Policy, namespace: &str, name: &str) -> Option<Value> {
    let is_it = |it: &&Value| {
        it["kind"] == "Subscription" && it["metadata"]["name"] == name && it["metadata"]["namespace"] == namespace
    };
    object_templates(policy)?.iter().map(|template| &template["objectDefinition"]).find(is_it).cloned()
}

fn subscriptions(templates: &[Cow<Value>]) -> Option<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry<'a> {
        kind: &'a str,
        name: &'a str,
        api_version: &'a str,
        namespace: &'a str,
    }
    let forbids = |template: &Value| {
        template["complianceType"].as_str().and_then(ComplianceType::parse) == Some(ComplianceType::MustNotHave)
    };
    let objects = templates.iter().filter(|template| !forbids(template)).map(|template| &template["objectDefinition"]);
    let entries = Vec::from_iter(objects.filter_map(|object| {
        Some(Entry {
            kind: object["kind"].as_str().filter(|kind| *kind == "Subscription")?,
            name: object["metadata"]["name"].as_str()?,
            api_version: object["apiVersion"].as_str().unwrap_or_default(),
            namespace: object["metadata"]["namespace"].as_str()?,
        })
    }));
    serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())
}

fn misordered(kept: &[Key], world: &World) -> Option<String> {
    kept.iter().enumerate().find_map(|(index, key)| {
        let later = world.policies.get(key)?.spec.dependencies.iter().find(|needed| {
            let namespace = if needed.namespace.is_empty() { &key.namespace } else { &needed.namespace };
            needed.kind == Policy::KIND && kept[index + 1..].contains(&Key::new(namespace, &needed.name))
        })?;
        Some(format!("Managed Policy {} depends on {}, which is to be remediated later", key.name, later.name))
    })
}
