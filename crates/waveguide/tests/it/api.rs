//! One suite for both stores: the embedded one must answer as a real API server does.

use serde_json::{Value, json};

use crate::harness::*;

on_both_stores!(the_api);

fn the_api(store: Store) {
    let mut hub = Hub::start(store);
    for part in [versions, status_and_generation, finalizers, lists, watches, refusals, secrets] {
        part(&hub);
    }
    let before = hub.get(&format!("{CONFIG_MAPS}/item-3"));
    hub.restart();
    assert_eq!((&hub.get(&format!("{CONFIG_MAPS}/item-3")), &before["metadata"]["name"]), (&before, &json!("item-3")));
}

fn map(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": {"a": "1"}})
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

fn versions(api: &Server) {
    let path = format!("{CONFIG_MAPS}/one");
    api.call("POST", &format!("{CONFIG_MAPS}?dryRun=All"), map("one", json!({})), 201);
    assert_eq!(api.call("GET", &path, json!(null), 404)["reason"], "NotFound");
    let first = api.call("POST", CONFIG_MAPS, map("one", json!({"x": "1"})), 201);
    assert_eq!(api.call("POST", CONFIG_MAPS, map("one", json!({})), 409)["reason"], "AlreadyExists");
    assert_eq!(api.call("PUT", &path, first.clone(), 200), first);

    assert_eq!(api.call("PATCH", &path, json!({"data": {"a": null, "b": "2"}}), 200)["data"], json!({"b": "2"}));
    assert_eq!(api.call("PUT", &path, first.clone(), 409)["reason"], "Conflict");
    let copy =
        json!([{"op": "test", "path": "/data/b", "value": "2"}, {"op": "copy", "from": "/data/b", "path": "/data/c"}]);
    assert_eq!(api.call("PATCH", &path, copy, 200)["data"]["c"], "2");
    api.call("PATCH", &path, json!([{"op": "test", "path": "/data/b", "value": "other"}]), 422);

    std::thread::scope(|threads| {
        for key in ["k1", "k2", "k3", "k4"] {
            let path = &path;
            threads.spawn(move || api.call("PATCH", path, json!({"data": {key: ""}}), 200));
        }
    });
    assert_eq!(api.get(&path)["data"].as_object().unwrap().len(), 6);
    api.call("DELETE", &path, json!({"preconditions": {"uid": "another"}}), 409);
    api.call("DELETE", &path, json!({"preconditions": {"uid": first["metadata"]["uid"]}}), 200);
    api.call("PATCH", &path, json!({}), 404);
}

fn status_and_generation(api: &Server) {
    let all = "/apis/waveguide.dev/v1alpha1/jointokens";
    let spec = json!({"secretHash": "x", "expiresAt": "2020-01-01T00:00:00Z"});
    let token = json!({"apiVersion": "waveguide.dev/v1alpha1", "kind": "JoinToken", "metadata": {"generateName": "t-"}, "spec": spec, "status": {"used": 9}});
    let created = api.call("POST", all, token, 201);
    let path = format!("{all}/{}", created["metadata"]["name"].as_str().unwrap());
    let state =
        |object: Value| json!([object["metadata"]["generation"], object["spec"]["uses"], object["status"]["used"]]);
    assert_eq!(state(created), json!([1, null, null]));
    let both = |number| json!({"spec": {"uses": number}, "status": {"used": number}});
    assert_eq!(state(api.call("PATCH", &format!("{path}/status"), both(1), 200)), json!([1, null, 1]));
    assert_eq!(state(api.call("PATCH", &path, both(2), 200)), json!([2, 2, 1]));
    assert_eq!(state(api.call("PATCH", &path, json!({"metadata": {"labels": {"a": "b"}}}), 200)), json!([2, 2, 1]));
}

fn finalizers(api: &Server) {
    let (path, mut held) = (format!("{CONFIG_MAPS}/held"), map("held", json!({})));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.call("POST", CONFIG_MAPS, held, 201);
    api.call("DELETE", &path, json!({}), 200);
    assert!(api.get(&path)["metadata"]["deletionTimestamp"].is_string());
    api.call("PATCH", &path, json!({"metadata": {"finalizers": ["example.com/hold", "example.com/more"]}}), 422);
    api.call("PATCH", &path, json!({"metadata": {"finalizers": null}}), 200);
    api.call("GET", &path, json!(null), 404);
}

fn lists(api: &Server) {
    for number in 1..=5 {
        api.call("POST", CONFIG_MAPS, map(&format!("item-{number}"), json!({"odd": (number % 2).to_string()})), 201);
    }
    let list = |query: &str| api.get(&format!("{CONFIG_MAPS}?{query}"));
    assert_eq!(names(&list("labelSelector=odd+in+(0)")), ["item-2", "item-4"]);
    assert_eq!(names(&list("labelSelector=odd%3D1&fieldSelector=metadata.name!%3Ditem-3")), ["item-1", "item-5"]);
    let first = list("labelSelector=odd&limit=3");
    let second =
        list(&format!("labelSelector=odd&limit=3&continue={}", first["metadata"]["continue"].as_str().unwrap()));
    assert_eq!(
        (names(&first).len(), names(&second), second["metadata"].get("continue")),
        (3, vec!["item-4", "item-5"], None)
    );
    for query in ["labelSelector=a+in", "fieldSelector=data.a%3D1", "continue=junk"] {
        api.call("GET", &format!("{CONFIG_MAPS}?{query}"), json!(null), 400);
    }
}

fn watches(api: &Server) {
    let (from, path) = (api.get(CONFIG_MAPS)["metadata"]["resourceVersion"].take(), format!("{CONFIG_MAPS}/seen"));
    api.call("POST", CONFIG_MAPS, map("seen", json!({"watched": "yes"})), 201);
    for patch in [
        json!({"data": {"a": "2"}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"labels": {"watched": ""}}}),
    ] {
        api.call("PATCH", &path, patch, 200);
    }
    api.call("DELETE", &path, json!({}), 200);
    let query = format!("watch=true&timeoutSeconds=2&labelSelector=watched&resourceVersion={}", from.as_str().unwrap());
    let (_, lines) = api.raw("GET", &format!("{CONFIG_MAPS}?{query}"), &json!(null));
    let kinds = Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["type"].take()));
    assert_eq!(kinds, ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"]);
}

fn refusals(api: &Server) {
    let upgrade = |spec| json!({"apiVersion": "ran.openshift.io/v1alpha1", "kind": "ClusterGroupUpgrade", "metadata": {"name": "u"}, "spec": spec});
    for (spec, field) in [
        (json!({}), "remediationStrategy"),
        (json!({"remediationStrategy": {"maxConcurrency": "two"}}), "maxConcurrency"),
        (json!({"remediationStrategy": {"maxConcurrency": 1}, "preCaching": "yes"}), "preCaching"),
    ] {
        assert!(api.call("POST", UPGRADES, upgrade(spec), 422)["message"].as_str().unwrap().contains(field));
    }
    let sound = upgrade(json!({"remediationStrategy": {"maxConcurrency": 1}, "novel": 1}));
    let defaults = json!({"remediationStrategy": {"maxConcurrency": 1, "timeout": 240}, "enable": true, "backup": false, "preCaching": false});
    assert_eq!(api.call("POST", &format!("{UPGRADES}?dryRun=All"), sound, 201)["spec"], defaults);
    assert!(names(&api.get(UPGRADES)).is_empty());

    let mut huge = map("huge", json!({}));
    huge["data"]["a"] = "x".repeat(3 << 20).into();
    assert_eq!(api.call("POST", CONFIG_MAPS, huge, 413)["reason"], "RequestEntityTooLarge");
    api.call("GET", &format!("{CONFIG_MAPS}/huge"), json!(null), 404);
    api.call("POST", CONFIG_MAPS, map("Not_Valid", json!({})), 422);
    api.call("POST", CONFIG_MAPS, json!("text"), 400);
    api.call("POST", "/api/v1/namespaces/absent/configmaps", map("a", json!({})), 404);
    api.call("PUT", &format!("{CONFIG_MAPS}/item-1"), map("item-2", json!({})), 400);
}

fn secrets(api: &Server) {
    let all = "/api/v1/namespaces/default/secrets";
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hi"}, "immutable": true});
    let stored = api.call("POST", all, secret, 201);
    assert_eq!(json!([stored["data"], stored["stringData"], stored["type"]]), json!([{"a": "aGk="}, null, "Opaque"]));
    api.call("PATCH", &format!("{all}/s"), json!({"data": {"a": ""}}), 422);
}

/// A bare API server runs no collector, and has limits of its own.
#[test]
fn the_embedded_store_collects_garbage_and_bounds_its_input() {
    let mut hub = Hub::start(Store::Embedded);
    let owner = hub.call("POST", CONFIG_MAPS, map("owner", json!({})), 201);
    let mut owned = map("owned", json!({}));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    hub.call("POST", CONFIG_MAPS, owned, 201);

    let doubling =
        Vec::from_iter((0..40).map(|n| json!({"op": "copy", "from": "/metadata", "path": format!("/metadata/x{n}")})));
    hub.call("PATCH", &format!("{CONFIG_MAPS}/owner"), doubling.into(), 413);
    hub.call("PATCH", &format!("{CONFIG_MAPS}/owner"), (0..110).fold(json!(1), |inner, _| json!({"a": inner})), 400);

    hub.call("DELETE", &format!("{CONFIG_MAPS}/owner"), json!({}), 200);
    hub.shows(&format!("{CONFIG_MAPS}/owned"), "", Value::Null);
    hub.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": "old"}}), 201);
    hub.call("POST", "/api/v1/namespaces/old/configmaps", map("inside", json!({})), 201);
    hub.call("DELETE", "/api/v1/namespaces/old", json!({}), 200);
    hub.shows("/api/v1/namespaces/old", "", Value::Null);
    assert!(names(&hub.get("/api/v1/configmaps")).is_empty());

    hub.restart();
    assert!(
        hub.raw("GET", &format!("{CONFIG_MAPS}?watch=1&resourceVersion=2"), &json!(null)).1.contains(r#""code":410"#)
    );
}
