//! Writes to an OCM hub, as values.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use waveguide_api::{Key, Labels, Object};

use super::shelf::{Owned, Shelf};

/// A body is kept as text, which takes a tenth of the memory.
#[derive(Clone, Debug)]
pub enum Op {
    Create(Box<RawValue>),
    /// A merge patch that holds the resource version.
    Patch(Box<RawValue>),
    Delete,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub kind: &'static str,
    pub key: Key,
    pub op: Op,
    /// Whether it begins a change on a cluster. Make the others first, and these only if those worked.
    pub starts: bool,
}

/// One rollout's writes.
#[derive(Debug, Default)]
pub struct Chores {
    pub owner: String,
    pub writes: Vec<Write>,
    /// They only tidy up after a success, so they can wait for others.
    pub can_wait: bool,
    /// Why a write that is needed cannot be made.
    pub hindrance: Option<String>,
}

/// The metadata that an object should have.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub key: &'a Key,
    pub labels: &'a Labels,
    pub annotation: Option<(&'a str, &'a str)>,
    pub starts: bool,
}

fn text(body: &Value) -> Box<RawValue> {
    serde_json::value::to_raw_value(body).unwrap_or_default()
}

impl Write {
    /// `body` is all of the object but its kind and its name.
    pub(super) fn create<T: Object>(key: Key, mut body: Value, starts: bool) -> Self {
        (body["apiVersion"], body["kind"]) = (T::api_version(&()).into(), T::KIND.into());
        (body["metadata"]["namespace"], body["metadata"]["name"]) = (json!(key.namespace), json!(key.name));
        Self { kind: T::KIND, key, op: Op::Create(text(&body)), starts }
    }
}

impl Chores {
    pub(super) fn remove<T: Owned>(&mut self, shelf: &Shelf<T>, is_over: impl Fn(&T) -> bool) {
        shelf.of(&self.owner).filter(|it| is_over(it)).for_each(|it| self.delete(it));
    }

    pub(super) fn delete<T: Object>(&mut self, object: &T) {
        if !object.is_deleting() {
            self.writes.push(Write { kind: T::KIND, key: object.key(), op: Op::Delete, starts: false });
        }
    }

    pub(super) fn patch<T: Object>(&mut self, object: &T, mut patch: Value, starts: bool) {
        patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        self.writes.push(Write { kind: T::KIND, key: object.key(), op: Op::Patch(text(&patch)), starts });
    }

    /// Another rollout's object of that name is left alone: creating it fails, and says so.
    pub(super) fn put<T: Owned>(&mut self, stored: Option<&T>, wanted: Wanted, body: Value) {
        let is_ours = |it: &&T| it.owner().is_none_or(|owner| owner == self.owner);
        self.overwrite(stored.filter(is_ours), wanted, body);
    }

    pub(super) fn overwrite<T: Object>(&mut self, stored: Option<&T>, wanted: Wanted, mut body: Value) {
        let Wanted { key, labels, annotation, starts } = wanted;
        body["metadata"] = json!({"labels": labels});
        if let Some((name, value)) = annotation {
            body["metadata"]["annotations"] = json!({name: value});
        }
        match stored {
            Some(stored) => self.patch(stored, body, starts),
            None => self.writes.push(Write::create::<T>(key.clone(), body, starts)),
        }
    }
}
