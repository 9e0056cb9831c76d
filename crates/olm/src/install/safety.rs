//! Whether a CRD can be replaced without losing or invalidating what is stored.

use serde_json::{Value, json};
use waveguide_api::{Key, clip};
use waveguide_policy::meta;
use waveguide_policy::operators::{items, text, texts};

use super::json::{entries, pick};

const KEYWORDS: [&str; 15] = [
    "type",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
];

/// A version that objects are stored in, and that the new CRD lacks.
pub fn lost_version<'a>(old: &'a Value, new: &Value) -> Option<&'a str> {
    texts(old, "/status/storedVersions")
        .find(|stored| !items(new, "/spec/versions").iter().any(|it| it["name"] == *stored))
}

/// The versions that both serve and whose schema changes, each with its new schema.
pub fn changed_schemas<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let served = |crd| items(crd, "/spec/versions").iter().filter(|it| it["served"] == true);
    let changed =
        served(new).filter(move |it| served(old).any(|was| was["name"] == it["name"] && was["schema"] != it["schema"]));
    changed.map(|it| (text(it, "/name"), &it["schema"]["openAPIV3Schema"]))
}

/// Kubernetes' schema as JSON Schema. CEL rules and formats are left out. A field with a default is never missing.
fn translated(schema: &Value) -> Value {
    let mut out = pick(schema, &KEYWORDS);
    // Kubernetes' patterns are RE2's, of which a few are no JSON Schema's.
    if out.get("pattern").is_some_and(|it| jsonschema::draft4::new(&json!({"pattern": it})).is_err()) {
        out.as_object_mut().map(|fields| fields.remove("pattern"));
    }
    for (keyword, inner) in entries(schema) {
        out[keyword] = match keyword.as_str() {
            "properties" => entries(inner).map(|(name, it)| (name.clone(), translated(it))).collect(),
            "items" | "additionalProperties" | "not" if inner.is_object() => translated(inner),
            "allOf" | "anyOf" | "oneOf" => items(inner, "").iter().map(translated).collect(),
            _ => continue,
        };
    }
    let required =
        Vec::from_iter(texts(schema, "/required").filter(|name| schema["properties"][name].get("default").is_none()));
    if !required.is_empty() {
        out["required"] = json!(std::collections::BTreeSet::from_iter(required));
    }
    if schema["x-kubernetes-int-or-string"] == true {
        out["type"] = json!(["integer", "string"]);
    }
    if schema["nullable"] == true { json!({"anyOf": [{"type": "null"}, out]}) } else { out }
}

/// The first of the objects that the schema rejects, and where. No value is quoted, as it may be a secret.
pub fn rejection(schema: &Value, objects: &[Value]) -> Option<String> {
    let first = objects.first()?;
    let validator = match jsonschema::draft4::new(&translated(schema)) {
        Ok(validator) => validator,
        Err(error) => {
            return Some(format!(
                "{} cannot be checked against it: {}",
                meta(first, "name"),
                clip(&error.to_string(), 200)
            ));
        }
    };
    objects.iter().find_map(|object| {
        let error = validator.validate(object).err()?;
        let name = Key::new(meta(object, "namespace"), meta(object, "name"));
        Some(format!(
            "the stored object {name} would be invalid at {:?}: {}",
            error.instance_path().to_string(),
            clip(&error.masked().to_string(), 200)
        ))
    })
}

/// The path of a value that the API server would prune under this schema.
fn pruned(schema: &Value, value: &Value, is_resource: bool) -> Option<String> {
    let is_resource = is_resource || schema["x-kubernetes-embedded-resource"] == true;
    let mut fields = entries(value)
        .filter(|(key, _)| !is_resource || !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()));
    let within =
        fields.find_map(|(key, field)| match schema["properties"].get(key).or(schema.get("additionalProperties")) {
            Some(inner) => {
                pruned(inner, field, false).filter(|_| inner.is_object()).map(|rest| format!("/{key}{rest}"))
            }
            None => (schema["x-kubernetes-preserve-unknown-fields"] != true).then(|| format!("/{key}")),
        });
    within.or_else(|| items(value, "").iter().find_map(|item| pruned(schema.get("items")?, item, false)))
}

/// The first of the objects that would lose a value outside its status.
pub fn loss(schema: &Value, objects: &[Value]) -> Option<String> {
    objects.iter().find_map(|object| {
        let name = Key::new(meta(object, "namespace"), meta(object, "name"));
        pruned(schema, object, true).map(|path| format!("the stored object {name} would lose {path:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_objects_are_held_against_the_new_schema_as_kubernetes_would() {
        let schema = json!({"type": "object", "required": ["size", "mode"], "properties": {
            "size": {"type": "integer", "maximum": 5},
            "mode": {"type": "string", "default": "a"},
            "port": {"x-kubernetes-int-or-string": true},
            "note": {"type": "string", "nullable": true, "pattern": "^[a-z]+$"},
        }});
        let rejected = |object: Value| rejection(&schema, &[object]);
        assert_eq!(rejected(json!({"size": 5, "port": "http", "note": null, "unknown": 1})), None);
        assert!(rejected(json!({"size": 6})).unwrap().contains("/size"));
        assert_eq!(loss(&schema, &[json!({"kind": "T", "size": 1, "status": {"old": 1}})]), None);
        assert!(loss(&schema, &[json!({"size": 1, "backup": "x"})]).unwrap().ends_with("\"/backup\""));
        assert!(rejected(json!({})).unwrap().contains("size"));
        assert!(!rejected(json!({"size": 1, "note": "S3CRET"})).unwrap().contains("S3CRET"));
    }
}
