//! The two shapes that every resource type is declared with.

/// Structs in Kubernetes' JSON style: camelCase, every field optional on input, and left out when empty.
///
/// Doc comments become the schema's descriptions, which `kubectl explain` prints. Required fields and server-side
/// defaults are stated with `#[schemars(extend(..))]`.
macro_rules! shapes {
    ($($(#[$outer:meta])* pub struct $name:ident { $($(#[$inner:meta])* pub $field:ident: $ty:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$outer])*
        pub struct $name {$(
            $(#[$inner])*
            #[serde(skip_serializing_if = "crate::meta::is_default")]
            pub $field: $ty,
        )*}
    )*};
}

/// A top-level object: `apiVersion`, `kind` and `metadata`, then the given fields.
macro_rules! resource {
    (
        $(#[$outer:meta])*
        pub struct $name:ident($group:expr, $version:literal, $plural:literal, $scope:ident) {
            $($(#[$inner:meta])* pub $field:ident: $ty:ty,)*
        }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$outer])*
        pub struct $name {
            #[serde(skip_deserializing)]
            #[schemars(skip)]
            pub api_version: crate::meta::ApiVersionOf<$name>,
            #[serde(skip_deserializing)]
            #[schemars(skip)]
            pub kind: crate::meta::KindOf<$name>,
            #[serde(deserialize_with = "crate::meta::read_metadata")]
            #[schemars(skip)]
            pub metadata: crate::ObjectMeta,
            $(
                $(#[$inner])*
                #[serde(skip_serializing_if = "crate::meta::is_default")]
                pub $field: $ty,
            )*
        }

        impl crate::Object for $name {
            const GROUP: &str = $group;
            const VERSION: &str = $version;
            const KIND: &str = stringify!($name);
            const PLURAL: &str = $plural;
            const SCOPE: crate::meta::Scope = crate::meta::Scope::$scope;
        }

        impl kube_core::Resource for $name {
            type DynamicType = ();
            type Scope = kube_core::DynamicResourceScope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                stringify!($name).into()
            }
            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }
            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }
            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &crate::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut crate::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

/// Enums that are written as one word.
macro_rules! words {
    ($($(#[$outer:meta])* pub enum $name:ident { $($(#[$inner:meta])* $variant:ident,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$outer])*
        pub enum $name {$($(#[$inner])* $variant,)*}

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}
