//! What a write turns an object into. These are Kubernetes' rules for custom resources.

use base64::Engine;
use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;

/// Metadata that only the server sets.
const OWN: [&str; 6] =
    ["uid", "creationTimestamp", "generation", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"];

fn copy_field(from: &Value, to: &mut Value, field: &str) {
    if let Some(fields) = to.as_object_mut() {
        match from.get(field) {
            Some(value) => fields.insert(field.into(), value.clone()),
            None => fields.remove(field),
        };
    }
}

/// A write to the status subresource changes nothing else.
pub fn with_status(old: &Value, sent: &Value) -> Value {
    let mut new = old.clone();
    copy_field(sent, &mut new, "status");
    new
}

/// The next state of an object, from the old one (null if there is none) and what the client sent.
pub fn next(kind: &Kind, old: &Value, mut sent: Value, now: Time, problems: &mut Problems) -> Value {
    if kind.has_status() {
        copy_field(old, &mut sent, "status");
    }
    for field in OWN.into_iter().chain(["managedFields", "selfLink"]) {
        copy_field(&old["metadata"], &mut sent["metadata"], field);
    }
    if kind.is::<Secret>() {
        let texts = sent.as_object_mut().and_then(|fields| fields.remove("stringData")).unwrap_or_default();
        for (key, text) in texts.as_object().into_iter().flatten() {
            sent["data"][key] = base64::engine::general_purpose::STANDARD.encode(text.as_str().unwrap_or("")).into();
        }
    } else if kind.is::<Namespace>() {
        sent["metadata"]["labels"]["kubernetes.io/metadata.name"] = sent["metadata"]["name"].clone();
        sent["status"] = json!({"phase": if is_deleting(old) { "Terminating" } else { "Active" }});
    }

    if old.is_null() {
        let hex = format!("{:032x}", fastrand::u128(..));
        let uid = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let meta = &mut sent["metadata"];
        (meta["uid"], meta["creationTimestamp"], meta["generation"]) = (uid.into(), json!(now), 1.into());
        return sent;
    }
    let differs = |field: &&String| !["metadata", "status"].contains(&field.as_str()) && old[field] != sent[field];
    let changed = [old, &sent].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()).find(differs);
    if let Some(field) = changed {
        if old["immutable"] == true {
            problems.error(field, "cannot change while `immutable` is set; delete the object and create it again");
        }
        if kind.is::<ImageBasedGroupUpgrade>() {
            let [was, is] = [old, &sent].map(|it| IbguSpec::deserialize(&it["spec"]).unwrap_or_default());
            is.frozen_field(&was).into_iter().for_each(|(path, why)| problems.error(path, why));
        }
        raise_generation(&mut sent);
    }
    if is_deleting(old) && finalizers(&sent).iter().any(|finalizer| !finalizers(old).contains(finalizer)) {
        problems.error("metadata.finalizers", "none can be added while the object is being deleted");
    }
    sent
}

fn raise_generation(object: &mut Value) {
    object["metadata"]["generation"] = (object["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
}

fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn mark_deleted(kind: &Kind, mut object: Value, now: Time) -> Value {
    if !is_deleting(&object) {
        raise_generation(&mut object);
        let meta = &mut object["metadata"];
        (meta["deletionTimestamp"], meta["deletionGracePeriodSeconds"]) = (json!(now), 0.into());
    }
    if kind.is::<Namespace>() {
        object["status"] = json!({"phase": "Terminating"});
    }
    object
}

/// Whether deletion was asked for and no finalizer holds it up.
pub fn is_released(object: &Value) -> bool {
    is_deleting(object) && finalizers(object).is_empty()
}

pub fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let mut inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|o| o.values()));
    inner.any(|inner| levels == 0 || is_deeper_than(inner, levels - 1))
}

/// The fields that differ, three levels deep at most. Values stay out, as they may be secret.
pub fn changed_paths(old: &Value, new: &Value) -> Vec<String> {
    fn walk(old: &Value, new: &Value, path: &[&str], into: &mut Vec<String>) {
        if old == new || into.len() >= 50 || matches!(path, ["metadata", field] if OWN.contains(field)) {
            return;
        }
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        let keys = std::collections::BTreeSet::from_iter(keys.filter(|_| path.len() < 3));
        into.extend(keys.is_empty().then(|| path.join(".")));
        keys.into_iter().for_each(|key| walk(&old[key], &new[key], &[path, &[key.as_str()]].concat(), into));
    }
    let mut paths = Vec::new();
    walk(old, new, &[], &mut paths);
    paths
}
