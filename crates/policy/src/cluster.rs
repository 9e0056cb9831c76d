//! What evaluation needs of a cluster.

use serde_json::Value;

/// A kind as a cluster serves it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn new(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced }
    }

    /// A kind whose plural is its name and an s.
    pub fn regular(api_version: &str, kind: &str, namespaced: bool) -> Self {
        Self::new(api_version, kind, &(kind.to_lowercase() + "s"), namespaced)
    }

    pub fn namespaces() -> Self {
        Self::new("v1", "Namespace", "namespaces", false)
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub(crate) fn is_core(&self, kind: &str) -> bool {
        self.api_version == "v1" && self.kind == kind
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Objects that a verdict rests on. An empty name means the whole collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Read {
    pub fn new(resource: &Resource, namespace: &str, name: &str) -> Self {
        Self { resource: resource.clone(), namespace: namespace.into(), name: name.into() }
    }

    /// Whether a change to `other` may matter to this read. An empty namespace or name stands for any.
    pub fn overlaps(&self, other: &Self) -> bool {
        let fits = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
        self.resource.plural == other.resource.plural
            && self.resource.group() == other.resource.group()
            && fits(&self.namespace, &other.namespace)
            && fits(&self.name, &other.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NotFound,
    /// The object changed, or already exists.
    Conflict,
    /// Well formed, but not allowed: an immutable field, for one.
    Invalid,
    /// An unknown field, or one of the wrong type.
    Malformed,
    Forbidden,
    /// No answer, or one that may differ next time.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub failure: Failure,
    pub message: String,
}

impl Failure {
    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { failure: self, message: message.into() }
    }
}

/// A Kubernetes API. Writes are strictly validated. An error is never an absence: only `Ok(None)` is.
pub trait Cluster: Send {
    /// Says which policy the calls that follow are for.
    fn act_for(&mut self, _policy: &str) {}

    /// Whether only the evaluator ever changes it, so that polling could find nothing.
    fn is_sealed(&self) -> bool {
        false
    }

    /// Whether it is a real one, whose controllers keep the objects that a status names.
    fn is_live(&self) -> bool {
        false
    }

    /// A package in each catalog that the namespace sees, best first. `None` leaves it to the PackageManifests.
    fn offers(&self, _package: &str, _namespace: &str) -> Option<Vec<crate::operators::Offer>> {
        None
    }

    /// `None` if the kind is not served. `namespaced` is what the policy suggests, for a cluster with no discovery.
    fn resource(
        &mut self,
        api_version: &str,
        kind: &str,
        namespaced: bool,
    ) -> impl Future<Output = Result<Option<Resource>, ApiError>> + Send;

    /// Every kind whose objects go when their namespace is deleted.
    fn namespaced_kinds(&mut self) -> impl Future<Output = Result<Vec<Resource>, ApiError>> + Send {
        async { Err(Failure::Forbidden.because("this cluster does not list its kinds")) }
    }

    fn get(&mut self, at: &Read) -> impl Future<Output = Result<Option<Value>, ApiError>> + Send;

    fn list(&mut self, at: &Read) -> impl Future<Output = Result<Vec<Value>, ApiError>> + Send;

    /// What an update would store. `None` if there is no server to ask.
    fn try_update(&mut self, at: &Read, object: &Value)
    -> impl Future<Output = Result<Option<Value>, ApiError>> + Send;

    /// Whether a creation would be accepted.
    fn try_create(&mut self, at: &Read, object: &Value) -> impl Future<Output = Result<(), ApiError>> + Send;

    fn create(&mut self, at: &Read, object: &Value) -> impl Future<Output = Result<Value, ApiError>> + Send;

    fn update(&mut self, at: &Read, object: &Value) -> impl Future<Output = Result<Value, ApiError>> + Send;

    /// Deletes the object only if it still has this UID.
    fn delete(&mut self, at: &Read, uid: &str) -> impl Future<Output = Result<(), ApiError>> + Send;
}

/// A string field of an object's metadata; empty if absent.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn labels_of(object: &Value) -> waveguide_api::Labels {
    let entries = object["metadata"]["labels"].as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into())).collect()
}
