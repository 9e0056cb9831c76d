//! Who may do what, and what an operator of the hub relies on.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

on_both_stores!(roles_and_revocation);

fn mode(path: &std::path::Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn roles_and_revocation(store: Store) {
    let hub = Hub::start(store);
    let [viewer, operator, admin] = ["viewer", "operator", "admin"].map(|role| hub.user(&format!("the-{role}"), role));
    assert_eq!(mode(&viewer.kubeconfig), 0o600);
    let may =
        |method: &str, path: &str| [&viewer, &operator, &admin].map(|user| user.raw(method, path, &json!({})).0 == 200);
    viewer.waveguide_with("apply -f -", &setting("p", "v")).says(2, "nothing was written");
    operator.apply(&setting("p", "v"));
    assert_eq!(may("GET", POLICIES), [true; 3]);
    assert_eq!(may("GET", "/api/v1/secrets"), [false, store == Store::Embedded, true]);
    assert_eq!(may("GET", "/apis/waveguide.dev/v1alpha1/jointokens"), [false, true, true]);
    assert_eq!(may("PATCH", &format!("{POLICIES}/p")), [false, true, true]);
    assert_eq!(may("PATCH", &format!("{POLICIES}/p/status")), [false, false, true]);
    assert_eq!(may("PATCH", "/apis/waveguide.dev/v1alpha1/ledgers/fleet"), [false, false, true]);
    assert_eq!(
        operator.waveguide(&format!("credential create x --role admin --file {}", hub.file("x").display())).code,
        2
    );

    hub.waveguide("credential list").says(0, "the-operator");
    hub.waveguide("credential revoke the-operator").ok();
    until("the credential is refused", || matches!(operator.raw("GET", POLICIES, &json!(null)).0, 401 | 403));
}

#[test]
fn the_audit_log_says_who_changed_what_and_holds_no_value() {
    let hub = Hub::start(Store::Embedded);
    let (operator, viewer) = (hub.user("kim", "operator"), hub.user("lee", "viewer"));
    for value in ["first-value", "second-value"] {
        operator
            .apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{key: {value}}}}}"));
    }
    viewer.waveguide("delete secret s").says(2, "has the role viewer");
    assert!(!operator.waveguide("describe secret s").ok().contains("c2Vjb25k"));
    let text = std::fs::read_to_string(hub.file("data/audit.log")).unwrap();
    let entries = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let entries = entries.filter(|entry| entry["resource"] == "secrets" && entry["dryRun"] == false);
    let story =
        Vec::from_iter(entries.map(|entry| json!([entry["user"], entry["verb"], entry["code"], entry["changed"][0]])));
    assert_eq!(
        json!(story),
        json!([["kim", "create", 201, null], ["kim", "patch", 200, "data.key"], ["lee", "get", 403, null]])
    );
    assert!(!text.contains("-value") && !text.contains("c2Vjb25k"));
}

#[test]
fn a_hub_is_private_alone_observable_and_stops_cleanly() {
    let mut hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(1, "--state-dir agents");
    for file in ["data/admin.kubeconfig", "data/ca.pem", "data/hub.db", "data/audit.log", "agents/sim-1/identity.json"]
    {
        assert_eq!(mode(&hub.file(file)), 0o600, "{file}");
    }
    run(&mut hub.launch, "").says(2, "another hub is using the data folder");

    let (mut plain, mut answer) = (std::net::TcpStream::connect(("127.0.0.1", hub.port)).unwrap(), String::new());
    plain.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").and_then(|()| plain.read_to_string(&mut answer)).unwrap();
    assert!(answer.starts_with("HTTP/1.0 400") && answer.contains("only TLS"));
    let stranger = Server { kubeconfig: hub.file("stranger") };
    std::fs::write(
        &stranger.kubeconfig,
        std::fs::read_to_string(&hub.kubeconfig).unwrap().replace("admin:", "admin:x"),
    )
    .unwrap();
    assert_eq!(
        ["/healthz", "/readyz", POLICIES].map(|path| stranger.raw("GET", path, &json!(null)).0),
        [200, 200, 401]
    );
    assert!(stranger.raw("GET", "/metrics", &json!(null)).1.contains("\nwaveguide_agents_connected 1\n"));

    let log = hub.process.terminate().says(0, "the hub has stopped").err;
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"] == "INFO")),
        "{log}"
    );
    assert!(!hub.file("data/hub.db-wal").exists());
    hub.waveguide("status").says(2, "cannot reach the hub");
    std::fs::remove_file(&hub.kubeconfig).unwrap();
    hub.restart();
    hub.is("sim-1", "Available");

    hub.process.kill();
    std::fs::remove_file(hub.file("data/ca.pem")).unwrap();
    run(&mut hub.launch, "").says(2, "ca.pem is missing");
}

#[test]
fn on_kubernetes_a_hub_outlasts_its_store() {
    if !has_kubernetes() {
        return;
    }
    let mut hub = Hub::start(Store::Kubernetes);
    let _fleet = hub.sim(2, "");
    hub.store.as_mut().unwrap().restart();
    until("the store serves the CRDs again", || hub.waveguide("status").code == 0);
    hub.apply(&(setting("p", "v") + &upgrade("u", "p", "maxConcurrency: 1", "")));
    until("the rollout ends", || hub.outcomes("u").len() == 2);
}
