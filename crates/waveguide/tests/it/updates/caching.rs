//! Pre-caching and backup with agents: a real registry, a real `containerd` for each node, and real etcd.

use base64::prelude::*;
use serde_json::json;

use super::runtime::{Containerd, kubelet};
use super::spoke::VERSION;
use super::*;

const NAMES: [&str; 3] = ["snonode-virt01", "snonode-virt02", "snonode-virt03"];
const NAMESPACE: &str = "ztp-group-du-sno";
const UPGRADES: &str = "/apis/ran.openshift.io/v1alpha1/namespaces/ztp-group-du-sno/clustergroupupgrades";

/// The ClusterGroupUpgrade as the text prints it.
fn printed() -> String {
    let text = std::fs::read_to_string(samples().unwrap().join("../background/talm-and-ztp.txt")).unwrap();
    let rest = &text[text.find("apiVersion: ran.openshift.io").unwrap()..];
    rest[..rest.find("TALM does not only").unwrap()].into()
}

/// An image that holds one file of its own name. Gives its name at the source, which only a mirror serves.
fn image(registry: &Registry, name: &str) -> String {
    format!(
        "source.invalid/{name}@{}",
        registry.push(&format!("{name}:1"), &[(name.into(), name.into())], json!({}))[0]
    )
}

fn release(registry: &Registry, version: &str, parts: &[&str]) -> Value {
    let tags = Vec::from_iter(parts.iter().map(|name| json!({"name": name, "from": {"name": image(registry, name)}})));
    let list = ("release-manifests/image-references".into(), json!({"spec": {"tags": tags}}).to_string());
    let [digest, _] = registry.push(&format!("release:{version}"), &[list], json!({}));
    json!({"version": version, "payload": format!("source.invalid/release@{digest}")})
}

fn catalog(registry: &Registry) -> String {
    let bundle = |version: &str| {
        let properties = json!([{"type": "olm.package", "value": {"packageName": "radio", "version": version}}]);
        let related = json!([{"image": image(registry, &format!("radio-{version}"))}]);
        json!({"schema": "olm.bundle", "package": "radio", "name": format!("radio.v{version}"), "image": image(registry, "bundle"), "properties": properties, "relatedImages": related})
    };
    // The head is not the last entry.
    let entries = json!([{"name": "radio.v2.0.0", "replaces": "radio.v1.0.0"}, {"name": "radio.v1.0.0"}]);
    let documents = [
        json!({"schema": "olm.package", "name": "radio", "defaultChannel": "stable"}),
        json!({"schema": "olm.channel", "package": "radio", "name": "stable", "entries": entries}),
        bundle("1.0.0"),
        bundle("2.0.0"),
    ];
    format!(
        "source.invalid/index@{}",
        registry.push_catalog("index:1", &documents.map(|it| format!("---\n{it}\n")).concat())[0]
    )
}

/// The mirror, the login and the certificate, as OpenShift keeps them.
fn disconnect(cluster: &Server, host: &str, authority: &std::path::Path) {
    let mirrors = json!([{"source": "source.invalid", "mirrors": [host], "mirrorSourcePolicy": "NeverContactSource"}]);
    let login = json!({"auths": {host: {"auth": BASE64_STANDARD.encode("reader:secret")}}}).to_string();
    let own = |name| json!({"name": name, "namespace": "openshift-config"});
    let objects = [
        json!({"apiVersion": "config.openshift.io/v1", "kind": "ImageDigestMirrorSet", "metadata": {"name": "m"}, "spec": {"imageDigestMirrors": mirrors}}),
        json!({"apiVersion": "config.openshift.io/v1", "kind": "Image", "metadata": {"name": "cluster"}, "spec": {"additionalTrustedCA": {"name": "trust"}}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": own("trust"), "data": {"mirror": std::fs::read_to_string(authority).unwrap()}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": own("pull-secret"), "stringData": {".dockerconfigjson": login}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tuning", "namespace": "default"}, "data": {"key": "old"}}),
    ];
    cluster
        .kubectl_with("create -f -", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
        .ok();
}

/// Starts an etcd from the snapshot, and gives the keys of its ConfigMaps.
fn keys_in(snapshot: &std::path::Path) -> String {
    let (folder, [clients, peers]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port())));
    let tool = |name: &str, words: &str| {
        run(command(name).env("ETCDCTL_API", "3").current_dir(&folder).args(words.split_whitespace()), "")
    };
    let restorer =
        if run(command("sh").args(["-c", "command -v etcdutl"]), "").code == 0 { "etcdutl" } else { "etcdctl" };
    let member = format!("--data-dir=data --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}");
    tool(restorer, &format!("snapshot restore {} {member}", snapshot.display())).ok();
    let urls =
        format!("{member} --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}");
    let _etcd = Process::start(command("etcd").current_dir(&folder).args(urls.split_whitespace()));
    let list = || tool("etcdctl", &format!("--endpoints={clients} get --prefix --keys-only /registry/configmaps/"));
    until("etcd serves the snapshot", || list().code == 0);
    list().out
}

#[test]
fn the_printed_upgrade_pre_caches_backs_up_and_updates() {
    if !["docker-registry", "containerd", "etcdctl"].into_iter().all(has) || !is_root() {
        return;
    }
    let Some(clusters) = spokes::<3>("4.20.1") else { return };
    let (hub, registry) = (Hub::start(Store::Embedded), Registry::start());
    let (host, authority, _guarded) = registry.guarded();
    let nodes = [(); 4].map(|()| Containerd::start(&host, &authority));
    let releases = [
        release(&registry, "4.20.2", &["kernel", "aws-driver"]),
        release(&registry, "4.20.3", &["newer-kernel", "aws-driver"]),
    ];
    let (_web, url) = service(&json!({"nodes": releases, "edges": [[0, 1]]}));

    // The agents of the first two reach their one node themselves. The third has two nodes, and runs a Job on each.
    std::fs::create_dir(hub.file("etc")).unwrap();
    std::fs::write(hub.file("etc/chrony.conf"), "pool a").unwrap();
    let flags = [
        format!(
            "--cri-endpoint {} --etcd-endpoint {} --backup-path etc",
            nodes[0].socket.display(),
            clusters[0].api.etcd_url
        ),
        format!("--cri-endpoint unix://{}", nodes[1].socket.display()),
        "--helper-image waveguide".into(),
    ];
    for (cluster, name, node) in [(0, "only", 0), (1, "only", 1), (2, "left", 2), (2, "right", 3)] {
        clusters[cluster].call("POST", "/api/v1/nodes", nodes[node].node(name), 201);
    }
    let _kubelet = kubelet(&clusters[2]);
    let _agents = [0, 1, 2].map(|at| {
        disconnect(&clusters[at], &host, &authority);
        clusters[at].install_operator("4.22");
        clusters[at].state().available = vec!["4.20.2".into()];
        hub.join(NAMES[at], &clusters[at], &format!("{} --image-gc-threshold 100", flags[at]))
    });

    let objects = [
        format!("{{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {{name: version}}, spec: {{channel: stable-4.20, upstream: '{url}', desiredUpdate: {{version: 4.20.2}}}}, status: {{history: [{{version: 4.20.2, state: Completed}}]}}}}"),
        format!("{{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, metadata: {{name: c, namespace: default}}, spec: {{sourceType: grpc, image: '{}'}}}}", catalog(&registry)),
        "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: radio, namespace: default}, spec: {name: radio, channel: stable}}".into(),
        config_map("tuning", "new"),
    ];
    let objects = objects.map(|it| format!("{{complianceType: musthave, objectDefinition: {it}}}")).join(", ");
    // The test's disk may not have the 35 GiB that are asked for by default.
    let overrides = "{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-group-upgrade-overrides}, data: {precache.spaceRequired: '0', excludePrecachePatterns: '^aws'}}";
    let binding = "{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding, metadata: {name: global}, spec: {clusterSet: global}}";
    let namespace = format!(
        "---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}\n---\n{overrides}\n---\n{binding}\n"
    );
    let apply = |documents: &str| hub.waveguide_with(&format!("apply -n {NAMESPACE} -f -"), documents).ok();
    apply(&(namespace + &policy("du-upgrade-platform-upgrade", "inform", &format!("object-templates: [{objects}]"))));
    clusters[0].state().is_braked = true;
    hub.waveguide_with("apply -f -", &printed()).ok();

    let path = format!("{UPGRADES}/ocp-upgrade");
    clusters[0].shows(VERSION, "/status/history/0/state", "Partial");
    let (status, all) = (hub.get(&path)["status"].take(), Value::from_iter(NAMES.map(|name| (name, "Succeeded"))));
    assert_eq!([&status["precaching"]["status"], &status["backup"]["status"]], [&all, &all]);
    assert_eq!(status["remediationPlan"], json!([[NAMES[0]], [NAMES[1], NAMES[2]]]));
    for node in &nodes {
        assert_eq!(
            ["kernel", "radio-2.0.0", "bundle", "aws-driver", "radio-1.0.0"].map(|it| node.has(it)),
            [true, true, true, false, false]
        );
    }
    assert!(clusters[1..].iter().all(|it| it.get(VERSION)["spec"]["desiredUpdate"].is_null()));
    assert!(items(&clusters[2].get("/apis/batch/v1/jobs")["items"]).is_empty());
    clusters[0].state().is_braked = false;
    hub.waveguide(&format!("rollout status -n {NAMESPACE} ocp-upgrade --watch --timeout 90s")).says(0, "3/3 done");
    let kinds = Vec::from_iter(
        items(&hub.get(&path)["status"]["conditions"]).iter().map(|it| it["type"].as_str().unwrap().to_owned()),
    );
    assert_eq!(
        kinds.join(" "),
        "ClustersSelected Validated PrecacheSpecValid PrecachingSuceeded BackupSuceeded Progressing Succeeded"
    );
    hub.waveguide(&format!("delete cgu -n {NAMESPACE} ocp-upgrade")).ok();
    until("nothing is enforced", || hub.get(LEDGER)["spec"]["grants"].is_null());

    let listed = clusters[0].waveguide(&format!("restore {} -o json", hub.file(NAMES[0]).display())).json(0);
    let backup = std::path::PathBuf::from(listed["items"][0]["folder"].as_str().unwrap());
    let restore = |cluster: &Server, flags: &str| cluster.waveguide(&format!("restore {} {flags}", backup.display()));
    restore(&clusters[1], "").says(2, "the backup is of another cluster");
    restore(&clusters[0], "--dry-run").says(0, "would be put back: 2").says(0, "keep ClusterVersion version");
    assert_eq!(clusters[0].get(&format!("{CONFIG_MAPS}/tuning"))["data"]["key"], "new");
    restore(&clusters[0], "").says(0, "delete CatalogSource default/c");
    assert_eq!(clusters[0].get(&format!("{CONFIG_MAPS}/tuning"))["data"]["key"], "old");
    std::fs::write(hub.file("etc/chrony.conf"), "pool b").unwrap();
    restore(&clusters[0], &format!("--files-to {}", hub.file("root").display())).ok();
    let saved = hub.file("root").join(hub.file("etc/chrony.conf").canonicalize().unwrap().strip_prefix("/").unwrap());
    assert_eq!(std::fs::read_to_string(saved).unwrap(), "pool a");
    assert!(keys_in(&backup.join("etcd.db")).contains("/registry/configmaps/default/tuning"));
    std::fs::write(backup.join("etcd.db"), "cut short").unwrap();
    restore(&clusters[0], "--check").says(2, "etcd.db is damaged");

    // A Rollout pulls each cluster's own path. Too little space fails its canary before anything is changed.
    let config = |space: &str| {
        let spec = json!({"spaceRequired": space, "additionalImages": [image(&registry, "extra")], "excludePrecachePatterns": ["aws"]});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "ran.openshift.io/v1alpha1", "kind": "PreCachingConfig", "metadata": {"name": "c"}, "spec": spec})
        )
    };
    let rollout = |name| {
        update(
            name,
            "version: 4.20.3",
            &format!("targets: [{0}], canaries: [{0}], preCaching: {{config: c}}, backup: true", NAMES[2]),
        )
    };
    hub.apply(&(config("900 TiB") + &rollout("large")));
    hub.waveguide("rollout status large --watch --timeout 90s")
        .says(1, "free below the kubelet's threshold of 100%, and spaceRequired is");
    hub.waveguide("rollout abort large").ok();
    assert!(!nodes[2].has("newer-kernel") && clusters[2].story().starts_with("4.20.1 4.20.2;"));
    hub.apply(&(config("0") + &rollout("small")));
    hub.waveguide("rollout status small --watch --timeout 90s").says(0, "1 of 1 done");
    assert!(nodes[2..].iter().all(|node| node.has("newer-kernel") && node.has("extra")));
    clusters[2].waveguide(&format!("restore {}", hub.file(NAMES[2]).display())).says(0, "default/small");

    // A canary whose backup fails is dropped, and is not complete.
    std::fs::remove_dir_all(hub.file("etc")).unwrap();
    let rest = "backup: true, actions: {afterCompletion: {addClusterLabels: {done: ''}}}";
    hub.apply(&(setting("p", "v") + &upgrade("u", "p", &format!("maxConcurrency: 2, canaries: [{}]", NAMES[0]), rest)));
    hub.waveguide("rollout status u --watch --timeout 90s")
        .says(0, "snonode-virt01: Dropped: Backup: cannot read etc")
        .says(0, "these canaries were dropped");
    assert_eq!(hub.outcomes("u").len(), 2);
    assert!(
        !hub.waveguide("get clusters -l done -o name").ok().contains(NAMES[0])
            && !hub.outcomes("u").concat().contains(NAMES[0])
    );
}
