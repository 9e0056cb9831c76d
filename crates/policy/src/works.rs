//! A ManifestWork's status, as OCM's work agent or Waveguide's writes it, and what follows from it.

use jsonpath_rust::JsonPath;
use serde_json::{Value, json};
use waveguide_api::clip;
use waveguide_api::resources::ocm::Expectation;
use waveguide_api::resources::{Opaque, WorkReport};

use crate::operators::{items, text};

const MAX_PATH_BYTES: usize = 500;
const MAX_VALUE_BYTES: usize = 1024;

/// By kind, the names and fields of `WellKnownStatus`.
const WELL_KNOWN: [(&str, &str, &str); 10] = [
    ("Deployment", "ReadyReplicas", ".status.readyReplicas"),
    ("Deployment", "Replicas", ".status.replicas"),
    ("Deployment", "AvailableReplicas", ".status.availableReplicas"),
    ("DaemonSet", "NumberReady", ".status.numberReady"),
    ("DaemonSet", "DesiredNumberScheduled", ".status.desiredNumberScheduled"),
    ("DaemonSet", "NumberAvailable", ".status.numberAvailable"),
    ("Job", "JobComplete", r#".status.conditions[?(@.type=="Complete")].status"#),
    ("Job", "JobSucceeded", ".status.succeeded"),
    ("Pod", "PodReady", r#".status.conditions[?(@.type=="Ready")].status"#),
    ("Pod", "PodPhase", ".status.phase"),
];

/// The `statusFeedback.values` that an entry of `manifestConfigs` takes from an object.
pub fn feedback(config: &Value, object: &Value) -> Result<Vec<Value>, String> {
    let (mut paths, mut values) = (Vec::new(), Vec::new());
    for rule in items(config, "/feedbackRules") {
        let known = WELL_KNOWN.iter().filter(|(kind, ..)| rule["type"] == "WellKnownStatus" && object["kind"] == *kind);
        paths.extend(known.map(|(_, name, path)| (*name, *path)));
        paths.extend(items(rule, "/jsonPaths").iter().map(|it| (text(it, "/name"), text(it, "/path"))));
    }
    for (name, path) in paths {
        // TALM's own templates have a stray quote there.
        let query = format!("${}", clip(path, MAX_PATH_BYTES).trim_start_matches('$').trim_end_matches('\''));
        let found = object.query(&query).map_err(|_| format!("the path of {name} is no JSONPath that is supported"))?;
        let value = match found[..] {
            [] | [Value::Null] => continue,
            [Value::String(text)] => json!({"type": "String", "string": clip(text, MAX_VALUE_BYTES)}),
            [Value::Bool(truth)] => json!({"type": "Boolean", "boolean": truth}),
            [number] if number.is_i64() => json!({"type": "Integer", "integer": number}),
            [one] => json!({"type": "JsonRaw", "jsonRaw": clip(&one.to_string(), MAX_VALUE_BYTES)}),
            _ => json!({"type": "JsonRaw", "jsonRaw": clip(&json!(found).to_string(), MAX_VALUE_BYTES)}),
        };
        values.push(json!({"name": name, "fieldValue": value}));
    }
    Ok(values)
}

fn manifests(status: &Opaque) -> &[Value] {
    status.get("manifests").map_or(&[], |list| items(list, ""))
}

fn condition<'a>(manifest: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(manifest, "/conditions").iter().find(|it| it["type"] == kind && it["status"] == status)
}

fn is_ready(manifest: &Value) -> bool {
    ["Applied", "Available", "StatusFeedbackSynced"].iter().all(|kind| condition(manifest, kind, "True").is_some())
}

fn value(manifest: &Value, name: &str) -> Option<String> {
    let field = &items(manifest, "/statusFeedback/values").iter().find(|it| it["name"] == name)?["fieldValue"];
    let value = ["string", "jsonRaw", "boolean", "integer"].iter().find_map(|form| field.get(form))?;
    Some(value.as_str().map_or_else(|| value.to_string(), String::from))
}

/// `status` is a `resourceStatus`, and `is_up` says whether the work as a whole is applied and available.
pub fn report(name: &str, status: &Opaque, is_up: bool, expected: &[Expectation]) -> WorkReport {
    let of =
        |it: &Expectation| manifests(status).iter().find(|one| one["resourceMeta"]["ordinal"] == it.manifest_index);
    let is_met =
        |it: &Expectation| of(it).is_some_and(|one| is_ready(one) && value(one, &it.name).as_ref() == Some(&it.value));
    let has_failed = expected.iter().any(|it| of(it).is_some_and(|manifest| has_failed(manifest, &it.name)));
    WorkReport {
        name: name.into(),
        grant: String::new(),
        is_done: is_up && expected.iter().all(is_met),
        failure: if has_failed {
            complaints(status).unwrap_or("the cluster reports a failure".into())
        } else {
            String::new()
        },
        status: status.clone(),
    }
}

/// Only an ImageBasedUpgrade has a state from which waiting leads nowhere. `awaited` names the feedback that says so.
fn has_failed(manifest: &Value, awaited: &str) -> bool {
    let says = |word: &str| {
        let values = items(manifest, "/statusFeedback/values").iter().map(|it| text(it, "/fieldValue/string"));
        values.map(str::to_lowercase).any(|text| text.contains(word))
    };
    let refusal = condition(manifest, "Applied", "False").map_or("", |it| text(it, "/message"));
    let is_false = is_ready(manifest) && value(manifest, awaited).as_deref() == Some("False");
    match awaited {
        "isPrepCompleted" | "isUpgradeCompleted" | "isRollbackCompleted" => {
            is_false && (says("fail") || !says("in progress"))
                || ["is not permitted", "can not change", WOULD_BE_LOST].iter().any(|it| refusal.contains(it))
        }
        // A cluster that is rolling back by itself refuses Idle only for a while.
        "isIdle" => is_false && says("fail"),
        _ => false,
    }
}

/// Part of an agent's refusal to prepare an upgrade that it would not outlive.
pub const WOULD_BE_LOST: &str = "would not survive the pivot";

/// What the manifests say is wrong, one to a line.
pub fn complaints(status: &Opaque) -> Option<String> {
    let lines = Vec::from_iter(manifests(status).iter().flat_map(|manifest| {
        let is_telling =
            |it: &&Value| ["ConditionMessage", "ConditionReason"].iter().any(|part| text(it, "/name").contains(part));
        let values = items(manifest, "/statusFeedback/values").iter().filter(is_telling);
        let refusal = condition(manifest, "Applied", "False").map(|it| text(it, "/message"));
        values.map(|it| text(it, "/fieldValue/string")).chain(refusal).filter(|line| !line.is_empty())
    }));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// What an upgrade's status keeps of a work that did not finish.
pub fn summary(status: &Opaque) -> Opaque {
    let mut summary = status.clone();
    let manifests = summary.get_mut("manifests").and_then(Value::as_array_mut);
    for manifest in manifests.into_iter().flatten().filter(|it| it.is_object()) {
        match is_ready(manifest) {
            true => manifest["conditions"] = json!([manifest["conditions"][0]]),
            false => manifest["statusFeedback"] = json!({}),
        }
    }
    summary
}
