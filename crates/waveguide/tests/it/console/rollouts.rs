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
    hub.apply(&setting("p", "v"));
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 3);
    let paste = |document: &str| {
        browser.go(&format!("{}/rollouts/new", console.origin));
        browser.fill("[name=yaml]", document);
        browser.press("Show the plan of this YAML");
    };
    paste(&rollout("r", "p", "maxConcurency: 2"));
    browser.sees(".notice.bad", "maxConcurency");
    assert_eq!(browser.text(".heading .actions"), "Edit");

    let stages = "stages: [{name: few, percent: 34}, {name: all, percent: 100, approval: Manual}]";
    paste(&rollout("r", "p", &format!("targetTimeout: 4s, {stages}")));
    browser.sees("#plan tbody tr:first-child", "sim-1");
    browser.press("Confirm and create");
    browser.press("Approve all");
    browser.sees("#failures", "this simulated cluster is stuck");
    browser.reads(".title .badge", "Halted");
    browser.press("Retry");
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/counts/working", 1);
    hub.ends("r", "Halted");
    browser.press("Roll back");
    browser.press("Roll back the rollout");
    browser.reads(".title .badge", "RolledBack");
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
}

#[test]
fn an_upgrade_on_an_ocm_hub_is_watched_and_resumed() {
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
    browser.press("Resume");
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
