//! Rollouts, planned, watched and steered in a browser.

use super::{hold, open};
use crate::harness::*;

on_both_stores!(a_rollout_is_paused_and_resumed_and_moves_without_a_reload);

fn a_rollout_is_paused_and_resumed_and_moves_without_a_reload(store: Store) {
    let hub = Hub::start(store);
    let Some((browser, _console)) = open(&hub) else { return };
    let _fleet = hub.sim(4, "");
    hub.apply(&(setting("p", "v") + &own("DisruptionBudget", "half", "maxUnavailable: 2")));
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 4);
    // Holds set the pace, so the test depends on no speed.
    let mark = |names: &str, reason| names.split(' ').for_each(|name| hold(&hub, name, reason));
    mark("sim-1 sim-2 sim-3 sim-4", Some("not yet"));

    browser.press("Rollouts");
    browser.press("New rollout");
    browser.fill("[name=name]", "r");
    browser.choose("step1", "policy:default/p");
    browser.fill("[name=soak]", "soon\n");
    browser.sees(".notice.bad", "Soak after each step: ");
    browser.press("Edit");
    browser.fill("[name=soak]", "");
    browser.press("Show the plan");
    browser.sees("#who-cannot-start", "sim-1, sim-2, sim-3, sim-4");
    assert!(hub.get(&format!("{ROLLOUTS}/r")).is_null());
    browser.press("Confirm and create");
    browser.reads("#count-waiting b", "4");
    browser.without_reload(|| {
        mark("sim-1", None);
        browser.reads("#count-done b", "1");
        browser.sees("#row-sim-1", "Complete");
        browser.sees("#budgets", "0 of 2 down");
    });

    browser.press("Pause");
    browser.reads(".title .badge", "Paused");
    browser.without_reload(|| {
        mark("sim-2 sim-3", None);
        browser.sees("#why-targets-wait", "Paused sim-2, sim-3");
        browser.sees("#end", "if it went on now");
    });
    assert_eq!(hub.get(&format!("{ROLLOUTS}/r"))["status"]["counts"]["done"], 1);

    browser.press("Resume");
    browser.sees(".heading .actions", "Pause");
    browser.without_reload(|| {
        browser.reads("#count-done b", "3");
        mark("sim-4", None);
        browser.reads("#count-done b", "4");
        browser.reads(".title .badge", "Complete");
    });
    browser.has_no_complaint();
}

#[test]
fn a_rollout_is_approved_retried_rolled_back_and_aborted() {
    let hub = Hub::start(Store::Embedded);
    let Some((browser, console)) = open(&hub) else { return };
    let _fleet = hub.sim(3, "--stuck sim-3");
    hub.declare("p", "v", 3);
    let paste = |document: &str| {
        browser.go(&format!("{}/rollouts/new", console.origin));
        browser.fill("[name=yaml]", document);
        browser.press("Show the plan of this YAML");
    };
    for (document, fault) in [
        (rollout("r", "p", "maxConcurency: 2"), "maxConcurency"),
        (rollout("r", "pp", ""), "pp"),
        (upgrade("u", "p", "maxConcurrency: 1, canarys: [sim-1]", ""), "canarys"),
    ] {
        paste(&document);
        browser.sees(".notice.bad", fault);
        assert_eq!(browser.text(".heading .actions"), "Edit");
    }

    let stages = "stages: [{name: few, percent: 34}, {name: all, percent: 100, approval: Manual}]";
    paste(&rollout("r", "p", &format!("targetTimeout: 4s, {stages}")));
    browser.sees("#plan tbody tr:first-child", "sim-1");
    browser.press("Confirm and create");
    browser.press("Approve all");
    browser.sees("#failures", "this simulated cluster is stuck");
    browser.reads(".title .badge", "Halted");
    assert_eq!(browser.text(".heading .actions"), "Retry Abort Roll back");
    browser.press("Retry");
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/counts/working", 1);
    hub.ends("r", "Halted");
    browser.press("Roll back");
    browser.press("Roll back the rollout");
    browser.reads(".title .badge", "RolledBack");
    browser.reads("#count-restored b", "3");
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 3);

    // A page that is old does not steer a later rollout of the same name.
    hub.apply(&rollout("again", "p", "paused: true"));
    let (visitor, page) = (console.enter(), "/rollouts/rollout/default/again");
    visitor.sees(page, "Resume");
    visitor.post(page, page, &[("uid", "an-earlier-one"), ("command", "resume")]);
    visitor.sees(page, "is another rollout than the one that you saw");
    browser.go(&format!("{}{page}", console.origin));
    browser.press("Abort");
    browser.press("Abort the rollout");
    browser.reads(".title .badge", "Aborted");

    paste(&upgrade("u", "p", "maxConcurrency: 1", "enable: false"));
    browser.press("Confirm and create");
    browser.press("Abort");
    browser.press("Delete the upgrade");
    browser.sees("#done", "default/u is deleted");
    assert!(hub.get(&format!("{UPGRADES}/u")).is_null());
}

#[test]
fn a_plan_is_shown_again_if_the_rollout_would_take_more() {
    let hub = Hub::start(Store::Embedded);
    let Some((browser, console)) = open(&hub) else { return };
    let _fleet = hub.sim(2, "");
    let label = |name: &str| {
        let patch = serde_json::json!({"metadata": {"labels": {"site": "a"}}});
        hub.call("PATCH", &format!("{CLUSTERS}/{name}"), patch, 200);
        console.enter().sees("/?labels=site%3Da", &format!("row-{name}"));
    };
    hub.apply(&setting("p", "v"));
    browser.sees("#compliance", "NonCompliant 2");
    label("sim-1");
    browser.go(&format!("{}/rollouts/new?name=r&labels=site%3Da&step1=policy:default/p", console.origin));
    browser.press("Show the plan");
    browser.reads("#plan .name", "sim-1");
    label("sim-2");
    browser.press("Confirm and create");
    browser.sees("#notices", "The fleet has changed");
    browser.reads("#plan .name", "sim-1 sim-2");
    assert!(hub.get(&format!("{ROLLOUTS}/r")).is_null());
    browser.press("Confirm and create");
    browser.reads("#count-done b", "2");
}

#[test]
fn a_command_to_a_frozen_hub_is_not_called_done() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&rollout("r", "p", "paused: true"));
    let (console, page) = (Console::private(&hub), "/rollouts/rollout/default/r");
    let visitor = console.enter();
    let shown = visitor.get(page);
    hub.process.signal("STOP");
    visitor.post(page, page, &[("uid", shown.field("uid")), ("command", "resume")]);
    let told = visitor.get(page).body;
    assert!(told.contains("may or may not be done") || told.contains("nothing was done"), "{told}");
    hub.process.signal("CONT");
}

#[test]
fn an_upgrade_on_an_ocm_hub_is_started_and_watched() {
    let Some(ocm) = Ocm::start("a b") else { return };
    ocm.policy("p");
    ocm.clusters.iter().for_each(|name| ocm.set_available(name, "True"));
    let Some((browser, _console)) = open(&ocm) else { return };
    let _hub = ocm.hub();
    browser.sees("#compliance", "NonCompliant 2");
    browser.press("a");
    browser.sees("#policies", "NonCompliant default/p");
    ocm.upgrade("u", "enable: false, clusters: [a, b], managedPolicies: [p], remediationStrategy: {maxConcurrency: 1}");
    browser.press("Rollouts");
    browser.press("u");
    browser.press("Start");
    ocm.enforces("p:a");
    browser.sees(".heading .actions", "Pause");
    browser.without_reload(|| {
        ocm.comply("p", "a");
        browser.reads("#count-done b", "1");
        ocm.comply("p", "a b");
        browser.reads("#count-done b", "2");
    });
    browser.press("Node Config");
    browser.reads("h1", "Not on an OCM hub");
}
