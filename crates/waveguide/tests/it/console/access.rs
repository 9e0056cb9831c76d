//! Who gets into the console, and what each may do there.

use serde_json::{Value, json};

use super::open;
use crate::harness::*;

#[test]
fn a_link_works_once_and_other_sites_get_nothing() {
    let hub = Hub::start(Store::Embedded);
    hub.waveguide("console --listen 0.0.0.0:0").says(2, "needs TLS and a sign-in");
    hub.apply(&(setting("p", "v") + &rollout("r", "p", "paused: true")));
    let console = Console::private(&hub);
    let (link, page) = (link_of(&console.process).replace(&console.origin, ""), "/rollouts/rollout/default/r");
    let (visitor, stranger) = (console.enter(), console.stranger());
    assert_eq!([&*link, "/enter", "/enter?key=", "/", page].map(|path| stranger.get(path).code), [401; 5]);

    let shown = visitor.get(page);
    assert!(shown.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(visitor.send(page, &[("host", "rebound.test")], None).code, 403);
    let resume = |origin: &str, csrf: &str| {
        let form = [("csrf", csrf), ("uid", shown.field("uid")), ("command", "resume")];
        let code = visitor.send(page, &[("origin", origin)], Some(&form)).code;
        (code, hub.get(&format!("{ROLLOUTS}/r"))["spec"]["paused"] == true)
    };
    assert_eq!(resume("http://127.0.0.1:1", shown.field("csrf")), (403, true));
    assert_eq!(resume(&console.origin, console.enter().get(page).field("csrf")), (403, true));
    assert_eq!(resume(&console.origin, shown.field("csrf")), (303, false));
}

#[test]
fn a_browser_keeps_to_the_guards() {
    let hub = Hub::start(Store::Embedded);
    let Some((browser, console)) = open(&hub) else { return };
    browser.eval("document.body.innerHTML = '<p id=written>'");
    browser.eval("document.body.append(Object.assign(new Image(), {src: 'http://localhost:1/x'}))");
    assert_eq!(browser.eval("[document.querySelectorAll('#written').length, document.cookie]"), json!([0, ""]));
    browser.go(&link_of(&console.process).replace("127.0.0.1", "rebound.test"));
    browser.sees("body", "answers only to localhost");
}

/// All that the console can change.
fn declared(hub: &Hub) -> Value {
    let lists =
        [ROLLOUTS, UPGRADES, LAYERS, "/apis/waveguide.dev/v1alpha1/images", "/apis/waveguide.dev/v1alpha1/gitsources"];
    let brief = |it: &Value| json!([it["metadata"]["name"], it["metadata"]["annotations"], it["spec"]]);
    Value::from_iter(lists.map(|list| Value::from_iter(items(&hub.get(list)["items"]).iter().map(brief))))
}

on_both_stores!(a_viewer_changes_nothing_and_an_operator_acts_as_such);

fn a_viewer_changes_nothing_and_an_operator_acts_as_such(store: Store) {
    let Some(browser) = Browser::start() else { return };
    let (hub, repository) = (Hub::start(store), Repository::new());
    let [viewer, operator] = ["viewer", "operator"].map(|role| hub.user(&format!("the-{role}"), role));
    let _fleets = [hub.sim(1, ""), Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 1 --prefix node"))];
    repository.push();
    hub.release("2", "");
    hub.apply(
        &(setting("p", "v")
            + &rollout("r", "p", "paused: true")
            + &upgrade("u", "p", "maxConcurrency: 1", "enable: false")),
    );
    hub.apply(&(managed_fleet() + &repository.source("s", "")));
    hub.config_is("node-1", "InStep");
    let (console, page) = (Console::shared(&hub), "/rollouts/rollout/default/r");

    browser.go(&format!("{}{page}", console.origin));
    browser.fill("#token", "a-guess");
    browser.press("Sign in");
    browser.sees(".notice.bad", "this token is not accepted");
    browser.fill("#token", &std::fs::read_to_string(&viewer.kubeconfig).unwrap());
    browser.press("Sign in");
    browser.reads(".title", "r Paused");
    let pages = [
        page,
        "/rollouts/cgu/default/u",
        "/rollouts",
        "/upgrade",
        "/upgrade/images",
        "/sources",
        "/policies/default/p",
        "/config",
    ];
    for path in pages {
        browser.go(&format!("{}{path}?ask=abort&delete=v2&add=1", console.origin));
        browser.sees(".who", "the-viewer");
        assert_eq!(browser.text("form[method=post] button, .primary, .danger"), "Sign out", "{path}");
    }
    browser.reads("h1", "Not allowed");

    // Nor does it help to send what the buttons would.
    let (visitor, before) = (console.sign_in(&viewer), declared(&hub));
    let uid = |path: String| hub.get(&path)["metadata"]["uid"].as_str().unwrap().to_owned();
    let (own, theirs) = (uid(format!("{ROLLOUTS}/r")), uid(format!("{UPGRADES}/u")));
    let upload = format!("/upgrade/images/upload?file=a&size=0&csrf={}", visitor.get("/").field("csrf"));
    let commands = ["resume", "retry", "abort", "rollback", "commit", "approve", "override"];
    let steering = commands.map(|command| (page, vec![("uid", &*own), ("command", command), ("of", "sim-1")]));
    for (path, fields) in steering.into_iter().chain([
        ("/rollouts/cgu/default/u", vec![("uid", &*theirs), ("command", "resume")]),
        ("/rollouts/cgu/default/u", vec![("uid", &*theirs), ("command", "delete")]),
        ("/rollouts/new", vec![("name", "new"), ("step1", "policy:p")]),
        ("/upgrade/requests", vec![("node", "node-1"), ("action", "prepare")]),
        ("/upgrade/abort", vec![("uid", &own)]),
        (&upload, vec![]),
        ("/upgrade/images/fetch", vec![("url", "http://127.0.0.1:1/a")]),
        ("/upgrade/images/delete", vec![("name", "v2")]),
        ("/config/save", vec![("key", "uplink"), ("value", "down")]),
        ("/config/review", vec![]),
        ("/sources", vec![("name", "s")]),
    ]) {
        let answer = visitor.post("/", path, &fields);
        assert!(answer.code == 403 && answer.body.contains("You may not change"), "{path} {fields:?}: {}", answer.code);
    }
    assert_eq!(declared(&hub), before);

    let other = console.sign_in(&operator);
    other.post(page, page, &[("uid", &own), ("command", "resume")]);
    hub.ends("r", "Complete");
    other.post("/sources", "/sources", &[("name", "s")]);
    other.sees("/sources", "The hub is asked to sync s");
    if store == Store::Embedded {
        other.sees("/audit?q=the-operator", "default/r");
        other.sees("/audit", "rollout:default/r");
        let people = other.sees("/audit?people=1", "<td>patch");
        assert!(!people.contains("rollout:default/r"), "{people}");
        assert_eq!(visitor.get("/audit").code, 403);
    }
    other.post("/", "/sign-out", &[]);
    assert_eq!(other.get("/").code, 401);
    hub.waveguide("credential revoke the-viewer").ok();
    browser.reads("h1", "Sign in");
}
