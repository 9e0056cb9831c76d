//! The three-way merge of `kubectl apply`, so that the two commands can be used on the same objects.

use serde_json::Value;
use waveguide_api::meta::LAST_APPLIED;

/// Larger objects go without the record of what was applied, which would not fit an annotation.
const MAX_RECORD_BYTES: usize = 192 << 10;

/// A document as it is sent: without what an export adds, and with a record of itself.
pub fn to_send(mut document: Value) -> Value {
    let mut drop = |parent: &str, fields: &[&str]| {
        if let Some(object) = document.pointer_mut(parent).and_then(Value::as_object_mut) {
            object.retain(|field, _| !fields.contains(&field.as_str()));
        }
    };
    drop("", &["status"]);
    drop("/metadata", &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"]);
    drop("/metadata/annotations", &[LAST_APPLIED]);
    let record = document.to_string();
    if record.len() <= MAX_RECORD_BYTES {
        document["metadata"]["annotations"][LAST_APPLIED] = record.into();
    }
    document
}

/// The merge patch that sets all that is wanted, and removes what was applied before and no longer is.
pub fn patch(wanted: &Value, live: &Value) -> Value {
    let record = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let mut earlier: Value = record.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    if let Some(meta) = earlier.get_mut("metadata").and_then(Value::as_object_mut) {
        meta.retain(|field, _| ["labels", "annotations", "finalizers", "ownerReferences"].contains(&field.as_str()));
    }
    let mut patch = with_removals(wanted, &earlier);
    // Labels and annotations are shared with other writers, so only the keys that were ours go.
    for field in ["labels", "annotations"] {
        if patch["metadata"].get(field) == Some(&Value::Null) {
            patch["metadata"][field] = with_removals(&serde_json::json!({}), &earlier["metadata"][field]);
        }
    }
    patch["metadata"]["annotations"][LAST_APPLIED] = wanted["metadata"]["annotations"][LAST_APPLIED].clone();
    patch
}

fn with_removals(wanted: &Value, earlier: &Value) -> Value {
    let (Some(wanted), Some(earlier)) = (wanted.as_object(), earlier.as_object()) else { return wanted.clone() };
    let removed = earlier.keys().map(|key| (key.clone(), Value::Null));
    let set =
        wanted.iter().map(|(key, value)| (key.clone(), with_removals(value, earlier.get(key).unwrap_or(&Value::Null))));
    removed.chain(set).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_was_applied_is_ever_removed() {
        let live =
            to_send(json!({"metadata": {"name": "a", "labels": {"ours": "1"}}, "spec": {"old": 1, "kept": [1]}}));
        let patch =
            patch(&to_send(json!({"metadata": {"name": "a", "uid": "x"}, "spec": {"kept": [2]}, "status": {}})), &live);
        assert_eq!(patch["spec"], json!({"old": null, "kept": [2]}));
        assert_eq!(patch["metadata"]["labels"], json!({"ours": null}));
        assert_eq!((patch.get("status"), patch["metadata"].get("uid")), (None, None));
    }
}
