use futures::executor::block_on;
use serde_json::json;

use super::*;
use crate::{MemoryCluster, Resource};

fn at(name: &str) -> Read {
    let resource =
        Resource { api_version: "v1".into(), kind: "ConfigMap".into(), plural: "configmaps".into(), namespaced: true };
    Read::new(&resource, "default", name)
}

/// Null deletes. With a journal, it is the rollout that writes.
fn write(cluster: &mut MemoryCluster, journal: Option<&mut Journal>, name: &str, data: Value) {
    let live = block_on(cluster.get(&at(name))).unwrap();
    let mut object =
        live.clone().unwrap_or(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    object["data"] = data;
    let stored = match object["data"].is_null() {
        true => block_on(cluster.delete(&at(name), "")).map(|()| None),
        false => block_on(cluster.update(&at(name), &object)).map(Some),
    };
    journal.into_iter().for_each(|journal| journal.note(&at(name), live.as_ref(), stored.as_ref().unwrap().as_ref()));
}

#[test]
fn only_the_rollouts_own_changes_are_taken_back() {
    let (mut cluster, mut journal) = (MemoryCluster::default(), Journal::default());
    for name in ["changed", "clashed", "deleted"] {
        write(&mut cluster, None, name, json!({"a": "old"}));
    }
    write(&mut cluster, Some(&mut journal), "created", json!({"a": "new"}));
    write(&mut cluster, Some(&mut journal), "deleted", Value::Null);
    write(&mut cluster, Some(&mut journal), "clashed", json!({"a": "new", "b": "new"}));
    write(&mut cluster, None, "clashed", json!({"a": "theirs", "b": "new"}));
    write(&mut cluster, Some(&mut journal), "changed", json!({"a": "new"}));
    write(&mut cluster, None, "changed", json!({"a": "drift", "c": "theirs"}));
    write(&mut cluster, Some(&mut journal), "changed", json!({"a": "new", "c": "theirs"}));

    assert_eq!(block_on(journal.undo("1", &mut cluster, &|| false)), Ok(None));
    // The second run is of an agent that died before it stored its progress.
    for mut journal in [journal.clone(), journal] {
        let left = block_on(journal.undo("1", &mut cluster, &|| true)).unwrap().unwrap();
        assert_eq!(left, ["ConfigMap default/clashed: somebody else has changed data.a since"]);
        let data = Value::from_iter(cluster.objects().map(|object| (meta(object, "name"), object["data"].clone())));
        assert_eq!(
            data,
            json!({"changed": {"a": "old", "c": "theirs"}, "clashed": {"a": "theirs"}, "deleted": {"a": "old"}})
        );
    }
}

#[test]
fn named_items_of_a_list_are_restored_one_by_one() {
    let list = |items: &[(&str, &str, &str)]| {
        Value::from_iter(items.iter().map(|(name, image, env)| json!({"name": name, "image": image, "env": env})))
    };
    let before = list(&[("dropped", "1", ""), ("app", "1", "a"), ("clashed", "1", "")]);
    let after = list(&[("app", "2", "a"), ("clashed", "2", ""), ("added", "2", "")]);
    let live = list(&[("app", "2", "b"), ("clashed", "3", ""), ("added", "2", ""), ("theirs", "3", "")]);
    let mut clashes = Some(Vec::new());
    assert_eq!(
        revert(Some(&live), Some(&before), Some(&after), ".containers", &mut clashes),
        Some(list(&[("dropped", "1", ""), ("app", "1", "b"), ("clashed", "3", ""), ("theirs", "3", "")]))
    );
    assert_eq!(clashes.unwrap(), ["containers[clashed].image"]);
}
