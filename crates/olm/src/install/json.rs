//! Building and marking objects. Bundles may hold anything anywhere, so no write here assumes a shape.

use serde_json::{Map, Value, json};
use waveguide_api::{Condition, Time, clip, digest};
use waveguide_policy::operators::{items, text};
use waveguide_policy::{Resource, meta};

pub const MANAGED: &str = "olm.managed";
pub const OWNER: &str = "olm.owner";
pub const OWNER_NAMESPACE: &str = "olm.owner.namespace";
pub const OWNER_KIND: &str = "olm.owner.kind";
const MAX_MESSAGE_BYTES: usize = 4096;

/// A reason and a message.
pub type Cause = (&'static str, String);

/// An object to write.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub resource: Resource,
    pub object: Value,
}

/// The value at a path, with whatever is in the way replaced by maps.
pub fn slot<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = json!({});
        }
        &mut value[key]
    })
}

pub fn unset(value: &mut Value, path: &[&str]) {
    if let Some((last, above)) = path.split_last() {
        let parent = above.iter().try_fold(value, |value, key| value.get_mut(key));
        parent.and_then(Value::as_object_mut).map(|fields| fields.remove(*last));
    }
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Adds the entries of a map to the one at a path. The new ones win.
pub fn extend(value: &mut Value, path: &[&str], more: &Value) {
    entries(more).for_each(|(key, entry)| *slot(slot(value, path), &[key]) = entry.clone());
}

/// Those of the fields that are present.
pub fn pick(value: &Value, fields: &[&str]) -> Value {
    let present = entries(value).filter(|(key, it)| fields.contains(&key.as_str()) && !it.is_null());
    Value::Object(Map::from_iter(present.map(|(key, it)| (key.clone(), it.clone()))))
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][key].as_str().unwrap_or_default()
}

pub fn is_deleting(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}

/// Older first. Names break a tie.
pub fn seniority(object: &Value) -> [&str; 3] {
    ["creationTimestamp", "namespace", "name"].map(|field| meta(object, field))
}

pub fn hash(value: &Value) -> String {
    digest(value.to_string())[..16].into()
}

/// A name of at most 63 characters that ends in a hash of `identity`.
pub fn hashed_name(stem: &str, identity: &Value) -> String {
    format!("{}-{}", clip(stem, 52).trim_end_matches(['.', '-']), &hash(identity)[..10])
}

/// Whether the live value has all that is wanted. The server leaves out what is empty, and adds its defaults.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, field)| covers(&live[key], field)),
        (_, Value::Array(all)) => all.iter().all(|item| items(live, "").iter().any(|it| covers(it, item))),
        (_, Value::Null) | (Value::Null, Value::Bool(false)) => true,
        _ => live == wanted || live.is_null() && wanted == "",
    }
}

pub fn reference(object: &Value) -> Value {
    let mut reference = pick(&object["metadata"], &["name", "namespace", "uid"]);
    extend(&mut reference, &[], &pick(object, &["apiVersion", "kind"]));
    reference
}

pub fn owner_reference(owner: &Value) -> Value {
    pick(&reference(owner), &["apiVersion", "kind", "name", "uid"])
}

pub fn owner_labels(owner: &Value) -> Value {
    json!({MANAGED: "true", OWNER: meta(owner, "name"), OWNER_NAMESPACE: meta(owner, "namespace"), OWNER_KIND: owner["kind"]})
}

impl Wanted {
    /// `body` is all but its identity.
    pub fn new(resource: Resource, namespace: &str, name: &str, mut body: Value) -> Self {
        extend(&mut body, &[], &json!({"apiVersion": resource.api_version, "kind": resource.kind}));
        extend(&mut body, &["metadata"], &json!({"name": name, "namespace": namespace}));
        if !resource.namespaced {
            unset(&mut body, &["metadata", "namespace"]);
        }
        Self { resource, object: body }.labelled(&json!({MANAGED: "true"}))
    }

    pub fn labelled(mut self, labels: &Value) -> Self {
        extend(&mut self.object, &["metadata", "labels"], labels);
        self
    }

    /// A reference can only name an owner in the same namespace, so labels do as well.
    pub fn owned_by(mut self, owner: &Value) -> Self {
        if meta(&self.object, "namespace") == meta(owner, "namespace") {
            self.object["metadata"]["ownerReferences"] = json!([owner_reference(owner)]);
        }
        self.labelled(&owner_labels(owner))
    }
}

/// The object's conditions as they should be now. One whose status stays keeps its time.
pub fn conditions(object: &Value, wanted: Vec<Condition>, now: Time) -> Value {
    let old = items(object, "/status/conditions");
    Value::from_iter(wanted.into_iter().map(|mut condition| {
        let same = old.iter().find(|it| it["type"] == condition.r#type && it["status"] == condition.status);
        condition.last_transition_time = same.and_then(|it| Time::parse(text(it, "/lastTransitionTime"))).or(Some(now));
        condition.message = bounded(&condition.message);
        json!(condition)
    }))
}

pub fn bounded(message: &str) -> String {
    clip(message, MAX_MESSAGE_BYTES).into()
}
