//! What the pages show, and how they are used.

use serde_json::json;

use super::{hold, open};
use crate::harness::*;

#[test]
fn the_demo_prints_a_link_to_its_fleet_and_its_network() {
    let Some(browser) = Browser::start() else { return };
    let demo = Process::start(&mut waveguide("demo"));
    demo.logs("Ctrl-C ends the demo");
    browser.go(&link_of(&demo));
    browser.sees("#reachability", "Available 9");
    browser.sees("#compliance", "Compliant 8 NonCompliant 1");
    browser.fill("[name=labels]", "site in (east,west)\n");
    browser.reads("#targets .name", "east-a east-b west-a west-b");
    browser.press("Name");
    browser.reads("#targets .name", "west-b west-a east-b east-a");
    browser.keys("body", "/");
    assert_eq!(browser.eval("document.activeElement.id"), "search");
    browser.keys("#search", "-a\n");
    browser.reads("#targets .name", "west-a east-a");
    browser.press("Clear");
    browser.press("peak");
    browser.sees("#policies .diff", "+");
    browser.sees("#history", "Failed in default/time-servers");

    browser.press("Show in the topology");
    browser.sees("#cut", "would cut off nobody");
    let camera = || browser.eval("document.querySelector('#world').style.transform");
    browser.without_reload(|| {
        let whole = camera();
        browser.keys("#map", "-\u{e012}");
        let moved = camera();
        browser.click("#map a[href$=ridge] use");
        browser.sees("#cut", "would cut off 2 targets: farm, peak");
        assert!(moved != whole && camera() == moved);
    });

    let colour = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let before = colour();
    browser.click("#theme");
    assert_ne!(colour(), before);
    browser.set_width(360);
    for part in ["Fleet", "Topology", "Rollouts", "Upgrade", "Node Config", "Policies", "Git sources", "Audit log"] {
        browser.press(part);
        browser.reads("h1", part);
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{part}");
        assert_ne!(colour(), before);
    }
    browser.sees("#entries", "time-servers");
    browser.has_no_complaint();
}

#[test]
fn a_large_fleet_is_paged_and_folded() {
    let hub = Hub::start(Store::Embedded);
    let console = Console::private(&hub);
    let node = |it: usize| {
        let metadata = json!({"name": format!("n-{it}"), "labels": {"region": format!("r{}", it / 400)}});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "waveguide.dev/v1alpha1", "kind": "ManagedNode", "metadata": metadata})
        )
    };
    let links = String::from_iter((1..1600).map(|it| format!("n-{}:n-{it} ", it / 4)));
    hub.apply(&(String::from_iter((0..1600).map(node)) + &topology("n-0", &links)));
    let visitor = console.enter();
    visitor.sees("/topology", "r3 (400)");
    visitor.sees("/topology?labels=region%3Dr3", "?select=n-1599");
    visitor.sees("/topology?select=n-399", "<strong>4 targets</strong>");
    let last = visitor.get("/?page=32").body;
    assert!(last.contains("1,551–1,600 of 1,600") && last.contains("row-n-1550") && !last.contains("row-n-1549"));
}

#[test]
fn markup_shows_as_text() {
    const MARKUP: &str = "\"'></title></textarea><img id=evil src=x onerror=alert(1)><b>";
    let (hub, repository) = (Hub::start(Store::Embedded), Repository::new());
    let Some((browser, console)) = open(&hub) else { return };
    let _fleet = hub.sim(1, "");
    // The store takes no label with markup, but a topology's file may name a node with any text.
    let links = json!([{"source": MARKUP, "target": "gw"}]);
    let network = json!({"type": "NetworkGraph", "nodes": [{"id": MARKUP}, {"id": "gw"}], "links": links});
    hub.apply(&hub.waveguide_with("topology import - --name t --gateway gw", &network.to_string()).ok());
    let config = json!({"motd": MARKUP, MARKUP: 1});
    let described = json!({"motd": {"desc": MARKUP, "type": "STRING", "action": "NO_ACTION"}});
    hub.apply(&(layer("metadata", "layer: Metadata", described) + &layer("network", "layer: Network", config)));
    hub.apply(&(setting("p", &json!(MARKUP).to_string()) + &rollout("r", "p", "paused: true")));
    hold(&hub, "sim-1", Some(MARKUP));
    repository.write("a.yaml", &format!("{{apiVersion: v1, kind: {}, metadata: {{name: a}}}}", json!(MARKUP)));
    repository.push();
    hub.apply(&repository.source("s", ""));

    let typed = String::from_iter(form_urlencoded::byte_serialize(MARKUP.as_bytes()));
    for (path, css) in [
        ("/", "#targets .name"),
        ("/upgrade", "#nodes .name"),
        ("/targets/sim-1", "#policies"),
        ("/targets/sim-1", "#facts"),
        ("/config", "td.key"),
        ("/config?edit=motd", ".editor p"),
        ("/config?edit=motd", "td.value"),
        ("/sources", "main"),
        (&format!("/?labels={typed}"), ".notice.bad"),
        (&format!("/topology?select={typed}x"), "#selection"),
    ] {
        browser.go(&format!("{}{path}", console.origin));
        browser.sees(css, "</textarea><img id=evil src=x");
        assert_eq!(browser.eval("document.querySelectorAll('#evil').length"), 0, "{path}");
    }
    browser.sees("#map text", "\"'></title>");
    browser.go(&format!("{}/config?edit=motd", console.origin));
    assert_eq!(browser.eval("document.querySelector('.editor [name=value]').value"), MARKUP);
    browser.has_no_complaint();
}

on_both_stores!(a_lost_hub_is_told_of_and_found_again);

fn a_lost_hub_is_told_of_and_found_again(store: Store) {
    let mut hub = Hub::start(store);
    let Some((browser, mut console)) = open(&hub) else { return };
    browser.sees("main", "No target has joined yet");
    browser.without_reload(|| {
        hub.process.kill();
        browser.sees("#alarms", "The hub cannot be reached");
        hub.restart();
        browser.reads("#alarms", "");
        let _fleet = hub.sim(2, "");
        browser.sees("#reachability", "Available 2");
        console.process.kill();
        browser.sees("#alarms", "The console cannot be reached");
    });
}
