//! Structural OpenAPI schemas, derived from the resource types. One schema serves the CRD, `kubectl explain` and
//! validation, so the two stores cannot disagree.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::meta::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub r#type: String,
    #[serde(skip_serializing_if = "is_unknown_to_kubernetes")]
    pub format: String,
    #[serde(skip_serializing_if = "is_default")]
    pub r#enum: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub minimum: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub required: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub properties: BTreeMap<String, Schema>,
    #[serde(skip_serializing_if = "is_default")]
    pub additional_properties: Option<Box<Schema>>,
    #[serde(skip_serializing_if = "is_default")]
    pub items: Option<Box<Schema>>,
    /// Any fields are allowed, and kept.
    #[serde(rename = "x-kubernetes-preserve-unknown-fields", skip_serializing_if = "is_default")]
    pub open: bool,
    /// A whole number or a string. Such a schema has no type.
    #[serde(rename = "x-kubernetes-int-or-string", skip_serializing_if = "is_default")]
    pub int_or_string: bool,
}

/// An API server warns of such a format.
fn is_unknown_to_kubernetes(format: &str) -> bool {
    ["", crate::time::DURATION].contains(&format)
}

shapes! {
    /// Identity, labels and bookkeeping, as on every Kubernetes object.
    pub struct Metadata {
        /// Unique among objects of the kind in the namespace.
        pub name: String,
        /// A prefix from which the server makes a name.
        pub generate_name: String,
        /// The namespace, for namespaced kinds.
        pub namespace: String,
        /// Keys and values to select by.
        pub labels: crate::Labels,
        /// Keys and values for tools and people.
        pub annotations: crate::Labels,
        /// The object stays until each of these is removed.
        pub finalizers: Vec<String>,
        /// The object goes when all of these have gone.
        pub owner_references: Vec<Owner>,
        /// Set by the server. Tells the object from an earlier one of the same name.
        pub uid: String,
        /// Set by the server. An update that names an old one is refused.
        pub resource_version: String,
        /// Set by the server. Rises when anything but metadata and status changes.
        pub generation: i64,
        /// Set by the server.
        pub creation_timestamp: Option<crate::Time>,
        /// Set by the server when deletion was asked for.
        pub deletion_timestamp: Option<crate::Time>,
        /// Set by the server.
        pub deletion_grace_period_seconds: i64,
        /// Not kept by the embedded store.
        pub managed_fields: Vec<crate::resources::Opaque>,
        /// Not kept.
        pub self_link: String,
    }

    #[schemars(extend("required" = ["apiVersion", "kind", "name", "uid"]))]
    pub struct Owner {
        /// The owner's group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// Its UID.
        pub uid: String,
        /// Whether it manages this object.
        pub controller: bool,
        /// Whether a foreground deletion waits for this object.
        pub block_owner_deletion: bool,
    }
}

impl Schema {
    pub fn of<T: schemars::JsonSchema>() -> Self {
        let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        Self::from_json_schema(settings.into_generator().into_root_schema_for::<T>().as_value())
    }

    /// The schema of a top-level object.
    pub fn of_object<T: crate::Object>() -> Self {
        let text =
            |description: &str| Self { r#type: "string".into(), description: description.into(), ..Self::default() };
        let mut schema = Self::of::<T>();
        schema.properties.insert("apiVersion".into(), text("The API group and version."));
        schema.properties.insert("kind".into(), text("The kind of object."));
        schema.properties.insert("metadata".into(), Self::of::<Metadata>());
        schema
    }

    /// Kubernetes allows no unions, so `Option` loses its null and an enum's variants become a list of words.
    fn from_json_schema(source: &Value) -> Self {
        let list = |key: &str| source[key].as_array().into_iter().flatten();
        let words = |key: &str| list(key).filter_map(Value::as_str).map(String::from).collect::<Vec<_>>();
        let child =
            |key: &str| source.get(key).filter(|child| child.is_object()).map(Self::from_json_schema).map(Box::new);
        let variants = list("anyOf").chain(list("oneOf")).chain(list("allOf"));
        let variants: Vec<_> =
            variants.filter(|variant| variant["type"] != "null").map(Self::from_json_schema).collect();

        let mut schema = match variants.first() {
            Some(first) => Self { r#enum: variants.iter().flat_map(|v| v.r#enum.clone()).collect(), ..first.clone() },
            None if source["format"] == "int-or-string" => Self { int_or_string: true, ..Self::default() },
            None => Self {
                r#type: source["type"].as_str().map_or_else(|| words("type").swap_remove(0), String::from),
                r#enum: source["const"].as_str().map_or_else(|| words("enum"), |word| vec![word.into()]),
                minimum: source["minimum"].as_i64(),
                required: words("required"),
                properties: (source["properties"].as_object().into_iter().flatten())
                    .map(|(name, property)| (name.clone(), Self::from_json_schema(property)))
                    .collect(),
                additional_properties: child("additionalProperties"),
                items: child("items"),
                open: source["additionalProperties"] == json!(true),
                format: source["format"]
                    .as_str()
                    .filter(|format| ["date-time", crate::time::DURATION].contains(format))
                    .unwrap_or_default()
                    .into(),
                ..Self::default()
            },
        };
        if let Some(description) = source["description"].as_str() {
            schema.description = description.replace('\n', " ");
        }
        schema.default = source.get("default").cloned();
        schema
    }
}
