//! `kubectl create namespace`, `configmap` and `secret` send Protobuf. These are the fields that they fill in.

use std::collections::BTreeMap;

use base64::Engine;
use prost::Message;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;

type Binary = BTreeMap<String, Vec<u8>>;

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct Head {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    generate_name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
    #[prost(bytes = "vec", repeated, tag = "13")]
    owner_references: Vec<Vec<u8>>,
    #[prost(string, repeated, tag = "14")]
    finalizers: Vec<String>,
}

#[derive(Message)]
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    binary_data: Binary,
    #[prost(bool, optional, tag = "4")]
    immutable: Option<bool>,
}

#[derive(Message)]
struct Secret {
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: Binary,
    #[prost(string, tag = "3")]
    r#type: String,
    #[prost(btree_map = "string, string", tag = "4")]
    string_data: BTreeMap<String, String>,
    #[prost(bool, optional, tag = "5")]
    immutable: Option<bool>,
}

/// `None` for anything that would lose a field.
pub fn decode(kind: &Kind, body: &[u8]) -> Option<Value> {
    let raw = Envelope::decode(body.strip_prefix(b"k8s\0")?).ok()?.raw;
    let meta = Head::decode(&raw[..]).ok().filter(|head| head.metadata.owner_references.is_empty())?.metadata;
    let encode = |data: Binary| -> Value {
        data.into_iter().map(|(key, bytes)| (key, base64::engine::general_purpose::STANDARD.encode(bytes))).collect()
    };
    let mut object = match kind.kind {
        "Namespace" => json!({}),
        "ConfigMap" => {
            let map = ConfigMap::decode(&raw[..]).ok()?;
            json!({"data": map.data, "binaryData": encode(map.binary_data), "immutable": map.immutable})
        }
        "Secret" => {
            let Secret { data, r#type, string_data, immutable } = Secret::decode(&raw[..]).ok()?;
            json!({"data": encode(data), "type": r#type, "stringData": string_data, "immutable": immutable})
        }
        _ => return None,
    };
    let mut metadata = json!({
        "name": meta.name, "generateName": meta.generate_name, "namespace": meta.namespace, "labels": meta.labels,
        "resourceVersion": meta.resource_version, "annotations": meta.annotations, "finalizers": meta.finalizers,
    });
    for part in [&mut object, &mut metadata] {
        part.as_object_mut()?.retain(|_, value| ![json!(""), json!({}), json!([])].contains(value));
    }
    object["metadata"] = metadata;
    Some(object)
}
