//! The few built-in Kubernetes kinds that the hub uses. The embedded store serves all but the Lease.

use crate::Labels;

resource! {
    /// A scope for the names of policies, placements and rollouts.
    pub struct Namespace("", "v1", "namespaces", Cluster) {
        /// Kept for compatibility.
        pub spec: NamespaceSpec,
        /// Whether the namespace is in use or being emptied.
        pub status: NamespaceStatus,
    }
}

resource! {
    /// Settings that are not secret.
    pub struct ConfigMap("", "v1", "configmaps", Namespaced) {
        /// Text values.
        pub data: Labels,
        /// Binary values, in base64.
        pub binary_data: Labels,
        /// Once true, the values cannot be changed.
        pub immutable: bool,
    }
}

resource! {
    /// Values that viewers may not read.
    pub struct Secret("", "v1", "secrets", Namespaced) {
        /// Values, in base64.
        pub data: Labels,
        /// Values as text. They are moved into `data` on writing.
        pub string_data: Labels,
        /// What the values are for.
        #[schemars(extend("default" = "Opaque"))]
        pub r#type: String,
        /// Once true, the values cannot be changed.
        pub immutable: bool,
    }
}

resource! {
    /// Something that happened to an object. Events are kept for an hour.
    pub struct Event("events.k8s.io", "v1", "events", Namespaced) {
        /// When it happened.
        pub event_time: String,
        /// Normal or Warning.
        pub r#type: String,
        /// Why, as one word.
        pub reason: String,
        /// What was done.
        pub action: String,
        /// A description for people.
        pub note: String,
        /// The object that it is about.
        pub regarding: Reference,
        /// A second object that is involved.
        pub related: Reference,
        /// The controller that reports it.
        pub reporting_controller: String,
        /// The instance of that controller.
        pub reporting_instance: String,
    }
}

resource! {
    /// A claim that lapses unless it is renewed.
    pub struct Lease("coordination.k8s.io", "v1", "leases", Namespaced) {
        /// The claim.
        pub spec: LeaseSpec,
    }
}

shapes! {
    pub struct LeaseSpec {
        /// Empty once it is given up.
        pub holder_identity: String,
        /// How long others wait for a renewal.
        pub lease_duration_seconds: u32,
        /// With microseconds.
        pub acquire_time: Option<String>,
        /// Likewise.
        pub renew_time: Option<String>,
        /// How often it has changed hands.
        pub lease_transitions: u32,
    }
    pub struct NamespaceSpec {
        /// Set by Kubernetes.
        pub finalizers: Vec<String>,
    }

    pub struct NamespaceStatus {
        /// Active or Terminating.
        pub phase: String,
    }

    /// Names an object.
    pub struct Reference {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its namespace, if it has one.
        pub namespace: String,
        /// Its name.
        pub name: String,
        /// Tells it from an earlier object of the same name.
        pub uid: String,
    }
}

impl Reference {
    pub fn key(&self) -> crate::Key {
        crate::Key::new(&self.namespace, &self.name)
    }

    pub fn to<T: crate::Object>(object: &T) -> Self {
        Self {
            api_version: T::api_version(&()).into_owned(),
            kind: T::KIND.into(),
            namespace: object.ns().into(),
            name: object.name().into(),
            uid: object.id().into(),
        }
    }
}
