//! Joining, identity and the way to the hub. The agents are real; their clusters are simulated.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::token::Token;

use crate::harness::*;

on_both_stores!(tokens_and_identity);

fn tokens_and_identity(store: Store) {
    let hub = Hub::start(store);
    let join = |token: &str, flags: &str| Process::start(&mut hub.sim_command(token, &format!("--clusters 1 {flags}")));
    let expired = hub.waveguide("token create --ttl 1s -o json").json(0);
    until("the token expires", || Some(Time::now()) > Time::parse(expired["expiresAt"].as_str().unwrap()));
    join(expired["token"].as_str().unwrap(), "").ended().says(2, "the join token expired");
    let once = hub.token("--uses 1");
    let altered = |change: fn(&mut Token)| {
        let mut token = Token::decode(&once).unwrap();
        change(&mut token);
        token.encode()
    };
    join(&altered(|token| token.secret.push('x')), "").ended().says(2, "unknown or revoked");
    join(&altered(|token| token.ca = "0".repeat(64)), "").ended().says(2, "not from the CA that the join token names");
    join(&once[..40], "").ended().says(2, "cut short");
    join(&hub.token("--name other"), "").ended().says(2, "only for the name other");
    assert_eq!(hub.get(CLUSTERS)["items"], json!([]));

    let (path, mut first) = (format!("{CLUSTERS}/sim-1"), join(&once, ""));
    hub.is("sim-1", "Available");
    join(&once, "--prefix late").ended().says(2, "is used up");
    join(&hub.token(""), "").ended().says(2, "--replace");
    hub.apply(&policy("p", "enforce", &must_have(&config_map("p", "v"))));
    hub.shows(&format!("{POLICIES}/p"), "/status/compliant", "Compliant");
    let before = hub.call("PATCH", &path, json!({"metadata": {"labels": {"region": "north"}}}), 200);
    assert_eq!(before["metadata"]["labels"]["name"], "sim-1");

    let replacing = hub.token("--name sim-1 --replace");
    let mut second = join(&replacing, "--state-dir second --stuck sim-1");
    first.ended().says(2, "another agent has taken its place");
    hub.shows(&format!("{POLICIES}/p"), "/status/compliant", "NonCompliant");
    let after = hub.get(&path);
    assert_eq!(["uid", "labels"].map(|it| &after["metadata"][it]), ["uid", "labels"].map(|it| &before["metadata"][it]));
    assert!(hub.get(&format!("{REPORTS}/sim-1")).to_string().contains("created successfully"), "the history was lost");

    hub.call("PATCH", &path, json!({"spec": {"hubAcceptsClient": false}}), 200);
    second.logs("hubAcceptsClient");
    hub.shows(&path, "/spec/taints/0/key", "cluster.open-cluster-management.io/unreachable");
    hub.call("PATCH", &path, json!({"spec": {"hubAcceptsClient": true}}), 200);
    hub.shows(&path, "/spec/taints", Value::Null);

    hub.waveguide("delete cluster sim-1").ok();
    second.ended().says(2, "was deleted from the hub");
    join(&replacing, "--state-dir second").ended().says(2, "is revoked");
    hub.shows(REPORTS, "/items", json!([]));
    let _again = join(&hub.token(""), "--state-dir second");
    hub.is("sim-1", "Available");
}

fn identity(hub: &Hub) -> Value {
    serde_json::from_slice(&std::fs::read(hub.file("agents/sim-1/identity.json")).unwrap()).unwrap()
}

fn run_as(hub: &Hub, token: &str, identity: &Value) -> Process {
    std::fs::write(hub.file("agents/sim-1/identity.json"), identity.to_string()).unwrap();
    Process::start(&mut hub.sim_command(token, "--clusters 1 --state-dir agents"))
}

#[test]
fn a_certificate_renews_itself_even_after_it_expired_and_no_other_is_taken() {
    let hub = Hub::start_with(Store::Embedded, "127.0.0.1", "--certificate-lifetime 3s");
    let (token, report) = (hub.token(""), format!("{REPORTS}/sim-1"));
    let agent = Process::start(&mut hub.sim_command(&token, "--clusters 1 --state-dir agents"));
    hub.is("sim-1", "Available");
    let original = identity(&hub);
    until("the certificate is renewed", || identity(&hub)["content"]["key"] != original["content"]["key"]);
    drop(agent);
    hub.is("sim-1", "Unreachable");
    let agent = run_as(&hub, &token, &identity(&hub));
    hub.is("sim-1", "Available");
    drop(agent);

    let before = hub.get(&report)["identity"].take();
    run_as(&hub, &token, &original).ended().says(2, "is revoked");
    let (mut foreign, made) = (original, rcgen::generate_simple_self_signed(["sim-1".into()]).unwrap());
    (foreign["content"]["certificate"], foreign["content"]["key"]) =
        (made.cert.pem().into(), made.signing_key.serialize_pem().into());
    run_as(&hub, &token, &foreign).ended().says(2, "the certificate was not issued by this hub");
    assert_eq!(hub.get(&report)["identity"], before);
}

#[test]
fn the_gateway_refuses_what_is_oversized_unversioned_or_anonymous() {
    let hub = Hub::start(Store::Embedded);
    assert_eq!(hub.call("POST", "/agent/v1/join", json!("x".repeat(100_000)), 413)["reason"], "TooLarge");
    let future = json!({"versions": [99], "tokenId": "", "secret": "", "name": "a", "csr": ""});
    assert_eq!(hub.call("POST", "/agent/v1/join", future, 400)["reason"], "UnsupportedVersion");
    hub.agent("itself", &hub, &format!("--join {}", hub.token(""))).ended().says(2, "the kubeconfig is a hub's");
    assert_eq!(hub.call("GET", "/agent/v1/connect", json!(null), 401)["reason"], "ForeignCertificate");
}

#[test]
fn agents_reach_a_hub_over_ipv6() {
    let hub = Hub::start_with(Store::Embedded, "[::1]", "");
    assert_eq!(Token::decode(&hub.token("")).unwrap().hubs, [format!("https://[::1]:{}", hub.port)]);
    hub.sim(1, "");
}

#[test]
fn agents_reach_a_hub_through_a_proxy() {
    // Nothing listens on the advertised port, so only the proxy leads to the hub.
    let advertised = format!("127.0.0.1:{}", free_port());
    let hub = Hub::start_with(Store::Embedded, "127.0.0.1", &format!("--advertise https://{advertised}"));
    let (proxy, port, (heard, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), hub.port, std::sync::mpsc::channel());
    let url = format!("http://user:word@{}", proxy.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            _ = heard.send(Vec::from_iter(head).join("\n"));
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let _agent = Process::start(hub.sim_command(&hub.token(""), "--clusters 1").env("HTTPS_PROXY", url));
    hub.is("sim-1", "Available");
    let request = requests.recv().unwrap();
    assert!(
        request.starts_with(&format!("CONNECT {advertised} ")) && request.contains("Basic dXNlcjp3b3Jk"),
        "{request}"
    );
}
