use serde_json::json;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::git::{COMMIT, GitSourceSpec, RECORD};

use super::*;
use crate::sync::{self, Syncer, Write};

/// Syncs `wanted` over `live`, and checks that a second sync writes nothing.
fn synced(wanted: &Value, live: Option<&Value>, commit: &str) -> Value {
    let kind = Kind::called(wanted["kind"].as_str().unwrap()).unwrap();
    let (syncer, wanted) =
        (Syncer { name: "s", commit, is_other: &|_| false }, sync::stored_form(kind, wanted.clone()));
    let after = match syncer.write(kind, &wanted, "f", live) {
        Write::Create(object) => object,
        Write::Patch(patch) => sync::patched(live.unwrap(), &patch),
        _ => live.unwrap().clone(),
    };
    assert_eq!(syncer.write(kind, &wanted, "f", Some(&after)), Write::Nothing);
    after
}

#[test]
fn git_restores_its_fields_and_removes_only_what_it_had() {
    for count in [1, 5000] {
        let map = |extra: &str| {
            let mut data = Value::from_iter((0..count).map(|number| (format!("site-{number}-vlan"), "1")));
            data[extra] = "x".into();
            json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
        };
        let first = synced(&map("old"), None, "1");
        assert_eq!(synced(&map("old"), Some(&first), "2")["metadata"]["annotations"][COMMIT], "1");
        let edited =
            sync::patched(&first, &json!({"metadata": {"labels": {"theirs": "x"}}, "data": {"site-0-vlan": "9"}}));
        let second = synced(&map("new"), Some(&edited), "3");
        assert_eq!(json!([second["data"], second["metadata"]["labels"]["theirs"]]), json!([map("new")["data"], "x"]));
    }
    let secret = synced(&parse("{kind: Secret, metadata: {name: a}, stringData: {k: hunter2}}"), None, "1");
    assert!(
        secret["data"]["k"] == "aHVudGVyMg=="
            && !secret["metadata"]["annotations"][RECORD].to_string().contains("aHVu")
    );
}

#[test]
fn what_rollouts_agents_and_operators_set_stays() {
    let cluster =
        |labels: &str| parse(&format!("{{kind: ManagedCluster, metadata: {{name: a, labels: {{{labels}}}}}}}"));
    let first =
        synced(&cluster("stage: old, gone: x, lifted: x, moved: x, ztp-done: '', vendor: auto-detect"), None, "1");
    let theirs = json!({"metadata": {"labels": {"stage": "new", "lifted": null, "moved": "y", "clusterID": "7", "vendor": "OpenShift"}}});
    let second =
        synced(&cluster("stage: old, lifted: x, added: x, clusterID: git"), Some(&sync::patched(&first, &theirs)), "2");
    let expected = "{stage: new, moved: 'y', added: x, clusterID: '7', vendor: OpenShift, ztp-done: '', source.waveguide.dev/s: ''}";
    assert_eq!(second["metadata"]["labels"], parse(expected));

    let upgrade = |enable: bool, size: u8| json!({"kind": "ClusterGroupUpgrade", "metadata": {"name": "u"}, "spec": {"enable": enable, "size": size}});
    let resumed = sync::patched(&synced(&upgrade(false, 1), None, "1"), &json!({"spec": {"enable": true}}));
    assert_eq!(synced(&upgrade(false, 2), Some(&resumed), "2")["spec"], json!({"enable": true, "size": 2}));
    let paused = sync::patched(
        &resumed,
        &json!({"spec": {"enable": false}, "metadata": {"annotations": {"waveguide.dev/pause": "true"}}}),
    );
    assert_eq!(synced(&upgrade(true, 1), Some(&paused), "3")["spec"]["enable"], false);
}

#[test]
fn the_share_counts_all_objects_and_sites_by_themselves() {
    let needs = |gone: &[&'static str], policies: usize, sites: usize| {
        let staying = [vec!["Policy"; policies], vec!["ClusterInstance"; sites]].concat();
        sync::needs_approval(&GitSourceSpec::default(), gone.iter().copied(), staying.into_iter())
    };
    assert_eq!([needs(&[], 0, 0), needs(&["Policy"], 3, 0), needs(&["Policy"], 2, 0)], [false, false, true]);
    assert_eq!([needs(&["ClusterInstance"], 100, 3), needs(&["ClusterInstance"], 100, 2)], [false, true]);
}
