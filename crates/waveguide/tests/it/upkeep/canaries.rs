//! A restore in mid-change lets no bad change past its canary.

use super::upkeep;
use crate::harness::*;

fn restore(hub: &mut Hub) {
    hub.process.kill();
    upkeep(hub, "restore b.tar --replace").ok();
    hub.restart();
}

#[test]
fn a_cluster_that_was_changed_after_the_backup_must_pass_the_health_checks() {
    let mut hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(2, "");
    hub.declare("p", "v", 2);
    upkeep(&hub, "backup b.tar").ok();
    let check = format!("healthChecks: [{{prometheus: {{url: 'http://127.0.0.1:{}', query: up}}}}]", free_port());
    let checked = rollout("r", "p", &format!("canaries: [sim-1], {check}"));
    hub.apply(&checked);
    hub.comes_to_say("why sim-1", "cannot ask Prometheus");

    restore(&mut hub);
    hub.apply(&checked);
    hub.comes_to_say("why sim-1", "may have been changed before the hub was restored");
    hub.waveguide("delete window restored").ok();
    hub.waits("sim-2", "r", "Halted");
    hub.waveguide("rollout retry r").ok();
    hub.shows(&format!("{ROLLOUTS}/r"), "/status/retries", 1);
    hub.reaches("r", "Halted");
    hub.shows(&format!("{POLICIES}/p"), "/status/counts/nonCompliant", 1);

    hub.apply(&rollout("r", "p", "canaries: [sim-1], soak: 1h"));
    hub.waveguide("rollout retry r").ok();
    hub.waits("sim-1", "r", "Soaking");
    hub.apply(&rollout("r", "p", "canaries: [sim-1]"));
    hub.reaches("r", "Completed");
}

#[test]
fn a_node_on_trial_does_not_count_as_running_its_image() {
    let mut hub = Hub::start(Store::Embedded);
    let [canary, other] = Machine::join(&hub, ["canary", "other"], &Build::default());
    hub.release("2", "sick");
    hub.roll_out("up", "v2", "canaries: [canary]");
    hub.node_shows("canary", "trial", "OnTrial");
    upkeep(&hub, "backup b.tar").ok();

    restore(&mut hub);
    hub.comes_to_say("why canary", "has yet to end a trial from before the restore");
    canary.agent("revert").ok();
    until("the canary is back", || hub.node("canary")["revert"].is_object() && hub.node("canary")["trial"].is_null());
    hub.waveguide("delete window restored").ok();
    assert!(hub.ends("up", "Halted")["targets"]["canary"]["message"].as_str().unwrap().contains("reverted"));
    assert_eq!([canary.boots(), other.boots()], ["1 2 1", "1"]);
}

#[test]
fn a_config_that_its_canary_left_unseen_halts_the_edit() {
    let mut hub = Hub::start(Store::Embedded);
    let [canary, other] = hub.configured(["canary", "other"], &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "canaries: [canary]"));
    std::fs::write(canary.file("hook"), "until [ -e go ]; do sleep 0.1; done; ! grep -q down config.json").unwrap();
    hub.waveguide("config set --network uplink=down").ok();
    hub.config_is("canary", "Changing");
    upkeep(&hub, "backup b.tar").ok();

    restore(&mut hub);
    hub.comes_to_say("why canary", "a grant from before the hub was restored");
    canary.touch("go");
    assert_eq!(hub.edit_ends(1, "Halted")["targets"]["canary"]["state"], "Failed");
    assert_eq!(other.actions(), "");

    canary.touch("hook");
    ["delete window restored", "rollout retry config-1"].into_iter().for_each(|words| _ = hub.waveguide(words).ok());
    hub.edit_ends(1, "Complete");
    assert_eq!([canary.config()["uplink"].take(), other.config()["uplink"].take()], ["down", "down"]);
}
