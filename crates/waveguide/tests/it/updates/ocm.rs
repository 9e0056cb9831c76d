//! Updates, Jobs and image-based upgrades on an OCM hub, under the chart's account.

use serde_json::json;

use super::klusterlet::{self, Klusterlet};
use super::runtime::ended;
use super::spoke::{ACKS, CSVS, GATES, POOLS, SUBSCRIPTION, UPGRADE};
use super::*;

fn start_hub(ocm: &Ocm) -> Process {
    let hub =
        Process::start(ocm.release.command(free_port()).env("PRECACHE_IMG", "puller").env("RECOVERY_IMG", "saver"));
    hub.logs("the hub is watching");
    hub
}

#[test]
fn all_of_it_works_through_views_actions_and_works() {
    let Some(ocm) = Ocm::start("a b c") else { return };
    let Some(clusters) = spokes::<3>("4.20.30") else { return };
    ocm.api.define(&run(&mut waveguide("crds --ocm"), "").ok());
    let agents = [0, 1, 2].map(|at| Klusterlet::start(&ocm, ocm.clusters[at], &clusters[at]));
    let mut hub = start_hub(&ocm);
    run_jobs(&ocm, &clusters, &agents[0]);
    upgrade_images(&ocm, &clusters);
    clusters[0].reset("4.20.30");
    update_eus(&ocm, &clusters[0], &mut hub);
}

fn run_jobs(ocm: &Ocm, clusters: &[Spoke; 3], agent: &Klusterlet) {
    let (web, url) = service(&json!({"nodes": []}));
    let wanted = format!(
        "{{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {{name: version}}, spec: {{channel: c, upstream: '{url}', desiredUpdate: {{version: 4.20.31}}}}}}"
    );
    ocm.policy_of("p", json!({}), &wanted);
    let path = ocm.upgrade("u", "clusters: [a, b], managedPolicies: [p], preCaching: true, backup: true, remediationStrategy: {maxConcurrency: 2, canaries: [b], timeout: 30}");
    ocm.says(
        &path,
        "Validated",
        &format!("False InvalidPlatformImage: unable to find version 4.20.31 on update graph on url {url}?channel=c"),
    );
    web.show(r#"{"nodes": [{"version": "4.20.31", "payload": "registry.invalid/release@sha256:1"}]}"#);

    let job = |cluster: &Spoke, path: &str, state: &str, is_fine: bool| {
        let path = format!("/apis/batch/v1/namespaces/{path}");
        until("the Job is made", || cluster.get(&path).is_object());
        cluster.call(
            "PATCH",
            &format!("{path}/status"),
            json!({"status": {"active": 1, "startTime": "2026-01-01T00:00:00Z"}}),
            200,
        );
        ocm.shows(&format!("{UPGRADES}/u"), state, "Active");
        cluster.call("PATCH", &format!("{path}/status"), json!({"status": ended(is_fine)}), 200);
    };
    job(&clusters[0], "openshift-talo-pre-cache/jobs/pre-cache", "/status/precaching/status/a", true);
    job(&clusters[1], "openshift-talo-pre-cache/jobs/pre-cache", "/status/precaching/status/b", false);
    ocm.says(&path, "PrecachingSuceeded", "True PartiallyDone: Precaching failed for 1 clusters");
    job(&clusters[0], "openshift-talo-backup/jobs/backup-agent", "/status/backup/status/a", true);
    ocm.enforces("p:a");
    ocm.comply("p", "a");
    let status = ocm.closed(&path);
    assert_eq!(status["clusters"], json!([{"name": "a", "state": "complete"}]));
    assert_eq!(
        status["precaching"]["spec"],
        json!({"platformImage": "registry.invalid/release@sha256:1", "spaceRequired": "35"})
    );
    until("the Jobs' objects are gone", || {
        ["a", "b"].iter().all(|it| ocm.count(&klusterlet::views(it)) + ocm.count(&klusterlet::actions(it)) == 0)
    });
    assert!(clusters[1].get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/pre-cache-crb").is_null());

    let ran = agent.ran.lock().unwrap();
    let made =
        |name: &str| ran.iter().find(|it| it["metadata"]["name"] == name).unwrap()["spec"]["kube"]["template"].clone();
    assert!(ran.iter().all(|it| it["metadata"]["labels"].is_null()));
    assert_eq!(made("precache-spec-cm-create")["data"].as_object().unwrap().len(), 6);
    for (name, image, seconds, volumes) in
        [("precache-job-create", "puller", 1800, 19), ("backup-job-create", "saver", 480, 18)]
    {
        let job = made(name)["spec"].take();
        let pod = &job["template"]["spec"];
        assert_eq!(
            (&pod["containers"][0]["image"], &job["activeDeadlineSeconds"], items(&pod["volumes"]).len()),
            (&json!(image), &json!(seconds), volumes)
        );
        assert_eq!(
            items(&pod["containers"][0]["volumeMounts"]).last().unwrap(),
            &json!({"name": "sys-fs-cgroup", "mountPath": "/host/sys/fs/cgroup", "readOnly": true})
        );
    }
}

fn upgrade_images(ocm: &Ocm, clusters: &[Spoke; 3]) {
    clusters[1].state().fails = "Prep";
    ocm.kubectl_with("apply -f -", &image_based("g")).ok();
    let done = "Prep Upgrade FinalizeUpgrade";
    assert_eq!(actions(ocm, "g"), [format!("a: {done}"), "b: AbortOnFailure !Prep".into(), format!("c: {done}")]);
    assert_eq!(
        clusters.each_ref().map(|it| it.state().history.join(" ")),
        ["4.20.30 4.22.9", "4.20.30", "4.20.30 4.22.9"]
    );
    assert!(clusters.iter().all(|it| it.get(UPGRADE)["status"]["conditions"][0]["status"] == "True"));
    let template =
        ocm.get("/apis/work.open-cluster-management.io/v1alpha1/namespaces/default/manifestworkreplicasets/g-prep");
    let expected = &template["metadata"]["annotations"]["openshift-cluster-group-upgrades/expectedValues"];
    assert_eq!(expected, r#"[{"manifestIndex":2,"name":"isPrepCompleted","value":"True"}]"#);
    assert!(!ocm.get(CLUSTERS).to_string().contains("\"lcm.openshift.io/ibgu"));
}

fn update_eus(ocm: &Ocm, a: &Spoke, hub: &mut Process) {
    let (_web, url) = service(&graph("eus-4.22.derived"));
    a.install_operator("4.21");
    a.call("PATCH", GATES, json!({"data": {"ack-4.20-x": "why"}}), 200);
    ocm.policy_of("radio", json!({}), SUBSCRIPTION);

    let step = format!("version: 4.22.9, channel: eus-4.22, upstream: '{url}', acknowledge: [ack-4.20-x]");
    ocm.apply(&update("eus", &step, "targets: [a], paused: true"));
    until("the plan shows the check", || {
        ocm.waveguide("plan eus").out.contains("a: IncompatibleOperator: the operator default/radio.v1.0.0")
    });
    a.state().is_braked = true;
    ocm.apply(&update(
        "eus",
        &format!("{step}, between: [{{at: '4.21', policies: [radio]}}]"),
        "targets: [a], paused: false",
    ));
    ocm.comes_to_say("why a", "the hop to 4.21.28: it is updating");
    hub.terminate().ok();
    a.state().is_braked = false;
    *hub = start_hub(ocm);
    ocm.enforces("radio:a");
    assert_eq!(a.story(), "4.20.30 4.21.28; workers 4.20.30");
    a.call("PATCH", &format!("{CSVS}/radio.v1.0.0"), Spoke::operator("4.22"), 200);
    ocm.comply("radio", "a");
    ocm.waveguide("rollout status eus --watch --timeout 90s").says(0, "1 of 1 done");
    assert_eq!(a.story(), "4.20.30 4.21.28 4.22.9; workers 4.20.30 4.22.9");
    assert_eq!(
        (&a.get(ACKS)["data"]["ack-4.20-x"], &a.get(&format!("{POOLS}/worker"))["spec"]["maxUnavailable"]),
        (&json!("true"), &json!(2))
    );
    until("its views are gone", || ocm.count(&klusterlet::views("a")) == 0);
}
