//! OpenAPI, for `kubectl explain`, and so that `kubectl apply` leaves validation to the server and sends merge patches.

use serde_json::{Map, Value, json};
use waveguide_api::kinds::{KINDS, Kind};

/// A Protobuf document that says only `swagger: "2.0"`. `kubectl` fetches one to apply a List.
pub const VERSION_2: &[u8] = b"\x0a\x032.0";

fn prefix(kind: &Kind) -> String {
    format!("{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version())
}

pub fn at(path: &str) -> Option<Value> {
    let wanted = path.strip_prefix("/openapi/v3")?.trim_matches('/');
    if wanted.is_empty() {
        let link = |prefix| (json!({"serverRelativeURL": format!("/openapi/v3/{prefix}")}), prefix);
        let links = KINDS.iter().map(prefix).map(link).map(|(link, prefix)| (prefix, link));
        return Some(json!({"paths": links.collect::<Value>()}));
    }
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for kind in KINDS.iter().filter(|kind| prefix(kind) == wanted) {
        let id = json!({"group": kind.group, "version": kind.version, "kind": kind.kind});
        let mut schema = json!(kind.schema);
        schema["x-kubernetes-group-version-kind"] = json!([id]);
        schemas.insert(kind.kind.into(), schema);
        let get = json!({"x-kubernetes-group-version-kind": id, "responses": {"200": {"description": "OK"}}});
        let mut patch = get.clone();
        let query = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
        patch["parameters"] = json!([query("dryRun"), query("fieldValidation")]);
        patch["requestBody"] =
            json!({"content": {"application/merge-patch+json": {}, "application/json-patch+json": {}}});
        paths.insert(kind.path("", ""), json!({"get": get}));
        paths.insert(kind.path("{namespace}", "{name}"), json!({"get": get, "patch": patch}));
    }
    let info = json!({"title": "Waveguide", "version": env!("CARGO_PKG_VERSION")});
    (!schemas.is_empty())
        .then(|| json!({"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas}}))
}
