//! What all objects share: identity, metadata and conditions.

use std::fmt;
use std::marker::PhantomData;

use k8s_openapi::apimachinery::pkg::apis::meta::v1;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::{Labels, Time};

/// Where `kubectl apply` and `waveguide apply` keep what they last applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

/// A kind that the hub stores.
pub trait Object:
    kube_core::Resource<DynamicType = (), Scope = kube_core::DynamicResourceScope>
    + Clone
    + Default
    + PartialEq
    + fmt::Debug
    + Serialize
    + DeserializeOwned
    + schemars::JsonSchema
    + Send
    + Sync
    + 'static
{
    const GROUP: &str;
    const VERSION: &str;
    const KIND: &str;
    const PLURAL: &str;
    const SCOPE: Scope;

    /// The URL path of the collection, or of one object in it. An empty namespace means all of them.
    fn path(namespace: &str, name: &str) -> String {
        let namespace = if Self::SCOPE == Scope::Namespaced { namespace } else { "" };
        path(&Self::api_version(&()), Self::PLURAL, namespace, name)
    }

    /// An empty object with this identity.
    fn at(key: &Key) -> Self {
        let mut object = Self::default();
        object.meta_mut().name = Some(key.name.clone());
        object.meta_mut().namespace = Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty());
        object
    }

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a cluster-scoped object.
    fn ns(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn key(&self) -> Key {
        Key::of(self.meta())
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn label_map(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.meta().labels.as_ref().unwrap_or(&NONE)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn created(&self) -> Time {
        self.meta().creation_timestamp.as_ref().map_or(Time(0), |time| Time(time.0.as_second()))
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// A reference that makes another object go when this one does.
    fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::api_version(&()).into_owned(),
            kind: Self::KIND.into(),
            name: self.name().into(),
            uid: self.id().into(),
            ..Default::default()
        }
    }

    fn is_owned_by(&self, owner: &impl Object) -> bool {
        self.meta().owner_references.iter().flatten().any(|reference| reference.uid == owner.id())
    }
}

pub(crate) fn path(api_version: &str, plural: &str, namespace: &str, name: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let part = |prefix: &str, text: &str| if text.is_empty() { String::new() } else { format!("{prefix}{text}") };
    format!("/{root}/{api_version}{}/{plural}{}", part("/namespaces/", namespace), part("/", name))
}

/// An object's place within its kind. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Ord for Key {
    /// Targets have no namespace, and on some processors `memcmp` takes many times as long for two empty strings.
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        match self.namespace.is_empty() && other.namespace.is_empty() {
            true => self.name.cmp(&other.name),
            false => (&self.namespace, &self.name).cmp(&(&other.namespace, &other.name)),
        }
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }

    pub fn of_json(object: &serde_json::Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        Self::new(text("namespace"), text("name"))
    }

    /// `<namespace>.<name>`, as a policy is called on a cluster.
    pub fn dotted(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    /// The reverse of [`Key::dotted`]. Only the first dot splits, as a namespace has none and a name may.
    pub fn from_dotted(text: &str) -> Option<Self> {
        text.split_once('.').map(|(namespace, name)| Self::new(namespace, name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.pad(&self.name) } else { f.pad(&format!("{}/{}", self.namespace, self.name)) }
    }
}

/// Serializes as the `apiVersion` of `T`, and takes no memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiVersionOf<T>(PhantomData<T>);

/// Serializes as the `kind` of `T`, and takes no memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KindOf<T>(PhantomData<T>);

impl<T: Object> Serialize for ApiVersionOf<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&T::api_version(&()))
    }
}

impl<T: Object> Serialize for KindOf<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(T::KIND)
    }
}

/// Reads metadata without `managedFields`, which is often most of an object. The API server keeps them for a write
/// that has none.
pub fn read_metadata<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(remote = "ObjectMeta", rename_all = "camelCase")]
    struct Read {
        annotations: Option<Labels>,
        creation_timestamp: Option<v1::Time>,
        deletion_grace_period_seconds: Option<i64>,
        deletion_timestamp: Option<v1::Time>,
        finalizers: Option<Vec<String>>,
        generate_name: Option<String>,
        generation: Option<i64>,
        labels: Option<Labels>,
        #[serde(skip)]
        managed_fields: Option<Vec<v1::ManagedFieldsEntry>>,
        name: Option<String>,
        namespace: Option<String>,
        owner_references: Option<Vec<OwnerReference>>,
        resource_version: Option<String>,
        self_link: Option<String>,
        uid: Option<String>,
    }
    Read::deserialize(json)
}

/// An unknown word reads as none. Another project's schema may let any text in, and the object must stay readable.
pub(crate) fn known_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(json: D) -> Result<Option<T>, D::Error> {
    let read = |word: String| T::deserialize(serde::de::value::StringDeserializer::<D::Error>::new(word)).ok();
    Ok(Option::<String>::deserialize(json)?.and_then(read))
}

/// Likewise, a negative number reads as the default.
pub(crate) fn count<'de, D: Deserializer<'de>, T: From<usize> + Default>(json: D) -> Result<T, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(json)?;
    Ok(number.and_then(|it| usize::try_from(it.as_u64()?).ok()).map(T::from).unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

shapes! {
    /// One aspect of an object's state.
    pub struct Condition {
        /// The aspect.
        pub r#type: String,
        /// True, False or Unknown.
        pub status: String,
        /// The cause, as one word.
        pub reason: String,
        /// The cause, for people.
        pub message: String,
        /// When `status` last changed.
        pub last_transition_time: Option<Time>,
        /// The generation that the condition describes.
        pub observed_generation: Option<i64>,
    }
}

impl Condition {
    /// A status of `None` is Unknown.
    pub fn new(kind: &str, status: impl Into<Option<bool>>, reason: &str, message: impl Into<String>) -> Self {
        let status = match status.into() {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        Self {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// Records this condition and says whether that changed anything. One that is new or whose status flips goes
    /// last, because table columns print the last one.
    pub fn set(mut self, conditions: &mut Vec<Self>, now: Time) -> bool {
        if let Some(index) = conditions.iter().position(|old| old.r#type == self.r#type) {
            if conditions[index].status == self.status {
                self.last_transition_time = conditions[index].last_transition_time;
                let changed = conditions[index] != self;
                conditions[index] = self;
                return changed;
            }
            conditions.remove(index);
        }
        self.last_transition_time = Some(now);
        conditions.push(self);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_moves_last_only_when_its_status_flips() {
        let mut list = Vec::new();
        Condition::new("A", false, "x", "").set(&mut list, Time(1));
        Condition::new("B", true, "x", "").set(&mut list, Time(1));
        assert!(Condition::new("A", false, "y", "").set(&mut list, Time(2)));
        assert_eq!((list[0].reason.as_str(), list[0].last_transition_time), ("y", Some(Time(1))));
        assert!(!Condition::new("A", false, "y", "").set(&mut list, Time(3)));
        Condition::new("A", true, "z", "").set(&mut list, Time(4));
        assert_eq!((list[1].r#type.as_str(), list[1].last_transition_time), ("A", Some(Time(4))));
    }
}
