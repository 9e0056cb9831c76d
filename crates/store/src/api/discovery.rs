//! The documents from which clients learn what is served.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::Event;

pub fn at(path: &str) -> Option<Value> {
    let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    match segments[..] {
        // The version of the API that is imitated.
        ["version"] => Some(json!({
            "major": "1", "minor": "34", "gitVersion": concat!("v1.34.0+waveguide.", env!("CARGO_PKG_VERSION")),
            "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": "",
        })),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => {
            let groups = BTreeSet::from_iter(KINDS.iter().map(|kind| kind.group).filter(|name| !name.is_empty()));
            let groups = Vec::from_iter(groups.into_iter().filter_map(group));
            Some(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups}))
        }
        ["apis", name] => group(name),
        ["api", version] => resources("", version),
        ["apis", name, version] => resources(name, version),
        _ => None,
    }
}

fn group(name: &str) -> Option<Value> {
    let versions = BTreeSet::from_iter(KINDS.iter().filter(|kind| kind.group == name).map(|kind| kind.version));
    let describe = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions = Vec::from_iter(versions.into_iter().map(describe));
    Some(
        json!({"apiVersion": "v1", "kind": "APIGroup", "name": name, "preferredVersion": versions.first()?, "versions": versions}),
    )
}

fn resources(group: &str, version: &str) -> Option<Value> {
    let entry = |kind: &Kind, verbs: &[&str]| {
        json!({
            "name": kind.plural, "singularName": kind.singular(), "kind": kind.kind, "namespaced": kind.is_namespaced(),
            "shortNames": kind.short_names, "verbs": verbs,
        })
    };
    let kinds: Vec<&Kind> = KINDS.iter().filter(|kind| kind.group == group && kind.version == version).collect();
    let mut entries = Vec::new();
    for kind in &kinds {
        entries.push(entry(kind, &["create", "delete", "get", "list", "patch", "update", "watch"]));
        entries.extend(kind.has_status().then(|| {
            json!({
                "name": format!("{}/status", kind.plural), "singularName": "", "kind": kind.kind,
                "namespaced": kind.is_namespaced(), "verbs": ["get", "patch", "update"],
            })
        }));
    }
    entries.extend(group.is_empty().then(|| entry(Kind::of::<Event>(), &["get", "list", "watch"])));
    Some(
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": kinds.first()?.api_version(), "resources": entries}),
    )
}
