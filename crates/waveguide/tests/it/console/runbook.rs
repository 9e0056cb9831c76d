//! The two procedures of Terragraph's runbook that use its UI, against real node agents.

use serde_json::json;

use super::open;
use crate::harness::*;

fn select(browser: &Browser, nodes: &[&str]) {
    nodes.iter().for_each(|name| browser.click(&format!("#row-{name} [type=checkbox]")));
}

#[test]
fn nodes_are_upgraded_step_by_step() {
    let hub = Hub::start(Store::Embedded);
    let Some((browser, console)) = open(&hub) else { return };
    let machines = Machine::join(&hub, ["pop", "dn", "cn"], &Build::default());
    hub.apply(&topology("pop", "pop:dn dn:cn"));
    let file = hub.archive("two", "2", "", 3_000_000);
    hub.sign(&file, "--version 2");

    browser.press("Upgrade");
    browser.press("Manage Upgrade Images");
    browser.sees("main", "There is no image");
    browser.sees("label:has(#files)", "Upload Binary");
    browser.limit_uploads(300_000);
    browser.keys("#files", &format!("{file}\n{file}.minisig"));
    let share = || browser.eval("document.querySelector('progress').value").as_f64().unwrap_or(0.0);
    until("a part is sent", || share() > 0.0 && share() < 1.0);
    browser.sees("#sending", "% sent");
    browser.limit_uploads(1 << 30);
    browser.sees("#row-two", "Signed");
    browser.press("Close");

    select(&browser, &["pop", "dn"]);
    browser.press("Prepare");
    browser.reads("#nodes-to-prepare-for-upgrade li", "dn pop");
    browser.choose("image", "two");
    browser.press("Submit");
    browser.sees("#done", "is queued");
    browser.without_reload(|| {
        // The rows go by name: cn, dn, pop.
        select(&browser, &["dn", "pop"]);
        browser.reads("td.status", "NONE FLASHED FLASHED");
        browser.reads("td.next", "2 2");
    });
    assert_eq!(machines.each_ref().map(Machine::boots), ["1"; 3]);

    browser.press("Commit");
    browser.reads("#nodes-to-commit-for-upgrade li", "dn pop");
    browser.sees("#who-is-cut-off", "cn");
    browser.press("Submit");
    browser.sees("#done", "is queued");
    browser.without_reload(|| {
        browser.reads("td.version", "1 2 2");
        browser.reads("td.status", "NONE NONE NONE");
    });
    assert_eq!(machines.each_ref().map(Machine::boots), ["1 2", "1 2", "1"]);

    // A commit that a freeze keeps waiting is aborted, and then reboots nothing.
    hub.apply(&own("MaintenanceWindow", "w", "freezes: [{from: '2020-01-01T00:00:00', until: '2099-01-01T00:00:00'}]"));
    select(&browser, &["cn"]);
    browser.press("Prepare");
    browser.choose("image", "two");
    browser.press("Submit");
    browser.reads("#row-cn .status", "FLASHED");
    select(&browser, &["cn"]);
    browser.press("Commit");
    browser.press("Submit");
    browser.sees("#done", "is queued");
    browser.press("Abort");
    browser.press("Abort the selected");
    browser.sees("#requests", "Aborted");
    hub.waveguide("delete window w").ok();

    // Nor is a commit taken whose node has lost the image since its plan.
    select(&browser, &["cn"]);
    browser.press("Commit");
    browser.sees("#plan", "cn");
    hub.waveguide("node reset cn").ok();
    console.enter().sees("/upgrade?status=FLASHED", "No node matches");
    browser.press("Submit");
    browser.sees("#notices", "prepare them first");
    let all = hub.get(ROLLOUTS)["items"].take();
    let mut phases = Vec::from_iter(items(&all).iter().map(|it| it["status"]["phase"].as_str().unwrap()));
    phases.sort();
    assert_eq!((phases, machines[2].boots()), (vec!["Aborted", "Complete", "Complete", "Complete"], "1".into()));
    browser.has_no_complaint();
}

#[test]
fn an_image_for_another_board_is_refused() {
    let hub = Hub::start(Store::Embedded);
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 1 --board one"));
    hub.release_with("other", "2", "", "--board two", 1000);
    let console = Console::private(&hub);
    let visitor = console.enter();
    visitor.sees("/upgrade", "NONE");
    let asked = visitor.post("/upgrade", "/upgrade/requests", &[("node", "sim-1"), ("action", "prepare")]);
    let page = asked.header("location");
    visitor.sees(page, "2 (other), for two");
    visitor.post(page, page, &[("image", "other")]);
    visitor.sees(page, "is for the board two, which none of these nodes has");
    assert_eq!(hub.get(ROLLOUTS)["items"], json!([]));
}

/// Opens a value's row by a click beside its link.
fn expand(browser: &Browser, key: &str) {
    browser.fill("#search", &format!("{key}\n"));
    browser.reads("td.key", key);
    browser.click("tr.pick td.value");
}

#[test]
fn config_is_modified_step_by_step() {
    let hub = Hub::start(Store::Embedded);
    let Some((browser, _console)) = open(&hub) else { return };
    let [a, b] = hub.configured(["a", "b"], &Build::with(&keeps_config("")));

    browser.press("Node Config");
    expand(&browser, "radio.channel");
    until("the value has the focus", || browser.eval("document.activeElement.name") == "value");
    browser.fill(".editor [name=value]", "9\n");
    browser.sees("#notices", "radio.channel: ");
    assert_eq!(browser.eval("document.querySelector('.editor [name=value]').value"), "9");
    browser.press("Dismiss");
    browser.reads("#notices", "");
    browser.fill(".editor [name=value]", "2\n");
    browser.reads("tr.pick", "radio.channel A parameter base 1 1 Pending 2");

    browser.press("Node");
    browser.press("b");
    browser.sees("h2.title", "b");
    browser.press("+");
    browser.fill("#add [name=key]", "radio.key");
    browser.fill("#add [name=value]", "hush-hush");
    browser.press("Save");
    browser.reads("#pending", "2 pending changes");
    assert_eq!(hub.get(&format!("{LAYERS}/network"))["spec"]["config"], json!({"sysParams": {"managedConfig": true}}));

    browser.press("Submit");
    browser.sees("#what-this-restarts", "RELOAD_FIRMWARE");
    assert!(!browser.eval("document.body.outerHTML").to_string().contains("hush-hush"));
    browser.press("Submit");
    browser.sees("#done", "Submitted 2 changes");
    let radios = || [&a, &b].map(|machine| machine.config()["radio"].take());
    let wanted = |channel: u8| {
        [json!({"channel": channel, "power": 10}), json!({"channel": channel, "power": 10, "key": "hush-hush"})]
    };
    until("both have the values", || radios() == wanted(2));
    assert!(a.actions().contains("RELOAD_FIRMWARE"));

    expand(&browser, "radio.channel");
    browser.reads(".editor dl", "network 2 base 1 1");
    browser.press("Remove override");
    browser.reads("#pending", "1 pending change");
    browser.press("Submit");
    browser.reads("h1", "Review the pending changes");
    browser.press("Submit");
    until("both are back at the base", || radios() == wanted(1));
    browser.has_no_complaint();
}

on_both_stores!(a_concurrent_edit_is_shown_and_not_overwritten);

fn a_concurrent_edit_is_shown_and_not_overwritten(store: Store) {
    let hub = Hub::start(store);
    hub.apply(&managed_fleet());
    let Some((browser, _console)) = open(&hub) else { return };
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 1"));
    hub.config_is("sim-1", "InStep");
    let radio = || hub.get(&format!("{LAYERS}/network"))["spec"]["config"]["radio"].take();

    // The other edit comes while the row is open, and the page shows it without losing what is typed.
    browser.press("Node Config");
    expand(&browser, "radio.power");
    browser.fill(".editor [name=value]", "11");
    hub.waveguide("config set --network radio.power=12 radio.channel=3").ok();
    browser.reads("td.value", "12");
    browser.press("Save");
    browser.reads("td.value", "12 Conflict 11");
    browser.press("Submit");
    browser.sees("#changes", "12 Changed by someone else 11");
    assert_eq!((browser.text(".heading button"), radio()), ("Discard all".into(), json!({"channel": 3, "power": 12})));

    browser.press("Use mine");
    browser.sees("#what-this-restarts", "radio.power");
    browser.press("Submit");
    browser.sees("#done", "Submitted 1 change");
    assert_eq!(radio(), json!({"channel": 3, "power": 11}));
}
