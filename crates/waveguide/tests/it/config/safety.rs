//! An edit as a rollout: its canary, the gate, the way back, and crashes.

use serde_json::json;

use crate::harness::*;
use crate::nodes::VETH;

const CUT: &str = "ip rule del to 10.9.0.1 blackhole; ! grep -q down config.json || ip rule add to 10.9.0.1 blackhole";

#[test]
fn an_edit_that_cuts_a_node_off_reverts_on_the_canary_and_reaches_no_other() {
    if !is_isolated(VETH) {
        return;
    }
    let (network, hub) =
        (Network::wire("pop", "pop-east east-far pop-west"), Hub::start_with(Store::Embedded, HUB_ADDRESS, ""));
    let machines = network.machines(&hub, &keeps_config("trial: 8s"));
    hub.apply(&managed_fleet().replace("\"kernel\":\"1\",", ""));
    hub.edit_ends(1, "Complete");
    for machine in &machines {
        machine.settles(&hub);
        std::fs::write(machine.file("hook"), CUT).unwrap();
    }
    let before = machines[0].config();
    let untouched = || {
        for machine in &machines {
            let expected = if machine.name == "far" { "RESTART_ROUTING RESTART_ROUTING" } else { "" };
            assert_eq!((machine.config(), machine.actions()), (before.clone(), expected.into()), "{}", machine.name);
        }
    };
    hub.waveguide("config set --network uplink=down").ok();
    let status = hub.edit_ends(2, "Halted");
    assert!(
        status["targets"]["far"]["message"].as_str().unwrap().contains("reverted, because it did not reach the hub"),
        "{status:#}"
    );
    hub.config_is("far", "Rejected");
    untouched();

    // Another edit supersedes the rollout, and must not take the bad change to a new canary.
    hub.waveguide("config set --node west radio.power=5").ok();
    hub.reaches("config-2", "Superseded");
    ["pop", "east", "west"].into_iter().for_each(|name| hub.config_is(name, "Withheld"));
    untouched();

    // An edit of the failed node's config may be the fix, so that node alone tries it, whatever the strategy says.
    hub.apply(&own("ConfigStrategy", "default", "canaries: [west]"));
    hub.waveguide("config set --network note=1").ok();
    assert_eq!(hub.edit_ends(3, "Halted")["counts"]["failed"], 1);
    assert!(machines.iter().all(|it| it.config() == before && it.actions().is_empty() == (it.name != "far")));
    // Sparing that node proves nothing either.
    hub.waveguide("config set --node far sysParams.managedConfig=false").ok();
    hub.reaches("config-3", "Superseded");
    ["pop", "east", "west"].into_iter().for_each(|name| hub.config_is(name, "Withheld"));
    hub.waveguide("config revert --network --to 1").ok();
    hub.waveguide("config revert --node far").ok();
    until("all are in step", || hub.waveguide("config status").code == 0);
}

#[test]
fn a_failed_action_reverts_and_only_a_retry_sends_the_config_again() {
    let hub = Hub::start(Store::Embedded);
    let machines = hub.configured(["a", "b", "c"], &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "canaries: [b], maxConcurrency: 2"));
    std::fs::write(machines[1].file("hook"), "echo hush; test $WAVEGUIDE_ACTION != RESTART_ROUTING").unwrap();
    hub.waveguide("config set --network uplink=new radio.channel=2 kernel=2").ok();
    let status = hub.edit_ends(1, "Halted").to_string();
    assert!(status.contains("the command for RESTART_ROUTING failed") && !status.contains("hush"), "{status}");
    let both = "RELOAD_FIRMWARE RESTART_ROUTING";
    assert_eq!(machines.each_ref().map(Machine::actions), ["", &format!("{both} {both}"), ""]);
    assert_eq!((machines[1].config(), machines[1].boots()), (machines[0].config(), String::new()));
    let [late] = Machine::join(&hub, ["late"], &Build::with(&keeps_config("")));
    hub.waits("late", "config-1", "Halted");
    assert!(late.config().is_null(), "a new node must not take the bad edit either");
    machines[1].touch("hook");
    hub.waveguide("rollout retry config-1").ok();
    hub.edit_ends(1, "Complete");
    assert!(machines.iter().all(|it| it.config()["kernel"] == "2" && it.boots() == "1"));

    hub.waveguide("rollout rollback config-1").ok();
    hub.edit_ends(1, "RolledBack");
    assert!(machines.iter().all(|it| it.config()["kernel"] == "1" && it.boots() == "1 1"));
    hub.config_is("a", "Rejected");
}

#[test]
fn a_change_that_restarts_nothing_skips_only_budgets_and_windows() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&managed_fleet());
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 2"));
    ["sim-1", "sim-2"].into_iter().for_each(|name| hub.config_is(name, "InStep"));
    let later = (waveguide_api::Time::now().0 / 3600 + 12) % 24;
    hub.apply(&own(
        "MaintenanceWindow",
        "nights",
        &format!("selector: {{}}, open: [{{start: '{later:02}:00', duration: 1h}}]"),
    ));
    hub.apply(&own("DisruptionBudget", "all", "minAvailable: 2"));
    hub.waveguide("config set --network radio.power=11").ok();
    hub.edit_ends(1, "Complete");
    hub.waveguide("delete budget all").ok();
    hub.waveguide("config set --network uplink=new").ok();
    hub.waits("sim-1", "config-2", "Window");

    let held = json!({"metadata": {"annotations": {"waveguide.dev/hold": "work on site"}}});
    hub.call("PATCH", &format!("{NODES}/sim-2"), held, 200);
    hub.apply(&own(
        "MaintenanceWindow",
        "ice",
        "selector: {}, freezes: [{from: '2020-01-01T00:00:00', until: '2090-01-01T00:00:00'}]",
    ));
    hub.waveguide("config set --network uplink=up radio.power=12").ok();
    hub.reaches("config-2", "Superseded");
    hub.waits("sim-1", "config-3", "Freeze");
    hub.waveguide("delete window ice").ok();
    hub.waits("sim-1", "config-3", "Complete");
    hub.waits("sim-2", "config-3", "Hold");

    // A pause passes to the next rollout, and after an abort none starts by itself.
    hub.waveguide("rollout pause config-3").ok();
    hub.waveguide("config set --network radio.power=13").ok();
    hub.reaches("config-4", "Paused");
    hub.waveguide("rollout abort config-4").ok();
    hub.config_is("sim-1", "Withheld");
}

#[test]
fn each_action_runs_once_wherever_the_agent_or_the_power_fails() {
    const POINTS: [&str; 5] =
        ["config-stored", "config-written", "config-acted", "config-on-trial", "config-confirmed"];
    let mut hub = Hub::start(Store::Embedded);
    let machines = hub.configured(POINTS, &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "maxConcurrency: 100%"));
    for (number, edit, boots) in [(1, "uplink=a radio.channel=2 kernel=2", "1"), (2, "uplink=b radio.channel=3", "1")] {
        for machine in &machines {
            machine.settles(&hub);
            machine.touch(&format!("crash/{}", machine.name));
            (number == 2).then(|| machine.touch("power-cuts"));
        }
        hub.waveguide(&format!("config set --network {edit}")).ok();
        until("the canary has begun", || machines.iter().any(|it| !it.actions().is_empty()));
        hub.restart();
        hub.edit_ends(number, "Complete");
        for machine in &machines {
            assert!(!machine.file(&format!("crash/{}", machine.name)).exists(), "{} was never reached", machine.name);
            assert_eq!(
                [machine.actions(), machine.boots()],
                ["RELOAD_FIRMWARE RESTART_ROUTING", boots],
                "{}",
                machine.name
            );
        }
    }
}

#[test]
fn a_node_goes_back_with_no_hub_and_after_a_second_boot() {
    let mut hub = Hub::start(Store::Embedded);
    let [node] = hub.configured(["a"], &Build::with(&keeps_config("trial: 6s")));
    std::fs::write(node.file("hook"), "while [ ! -e go ]; do sleep 0.1; done").unwrap();
    hub.waveguide("config set --network uplink=new kernel=2").ok();
    until("it has begun", || !node.actions().is_empty());
    hub.process.kill();
    node.touch("go");
    until("it has gone back", || node.boots() == "1 1" && node.config()["kernel"] == "1");
    hub.restart();
    assert_eq!(hub.edit_ends(1, "Halted")["counts"]["outages"], 1);

    node.touch("root/sick");
    hub.waveguide("rollout retry config-1 --outages").ok();
    until("it has rebooted", || node.boots() == "1 1 1");
    hub.node_shows("a", "config/doing", "on trial: its health command does not pass");
    node.touch("reboot");
    assert!(hub.edit_ends(1, "Halted").to_string().contains("it restarted a second time"));
    assert_eq!(node.config()["kernel"], "1");
}

#[test]
fn a_config_soaks_on_trial_so_that_late_harm_is_undone() {
    let hub = Hub::start(Store::Embedded);
    let [node] = hub.configured(["a"], &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "soak: 1h"));
    hub.waveguide("config set --network uplink=new").ok();
    hub.comes_to_say("why a", "on trial: it soaks until");
    hub.waveguide("rollout abort config-1").ok();
    until("it has gone back", || node.actions() == "RESTART_ROUTING RESTART_ROUTING");
    assert_eq!(node.config()["uplink"], "up");
    hub.apply(&own("ConfigStrategy", "default", "soak: 2s"));
    hub.edit_ends(2, "Complete");
}

#[test]
fn a_change_follows_only_once_the_node_that_failed_or_fell_silent_has_kept_it() {
    let hub = Hub::start(Store::Embedded);
    let [a, b] = hub.configured(["a", "b"], &Build::with(&keeps_config("")));
    hub.apply(&own("ConfigStrategy", "default", "canaries: [a]"));
    // Its agent dies on trial and stays away, and the rollout is deleted.
    ["crash/config-on-trial", "power-cuts", "root/no-agent"].into_iter().for_each(|name| a.touch(name));
    hub.waveguide("config set --network uplink=new").ok();
    until("it is gone", || a.boots() == "1");
    hub.waveguide("delete rollout config-1").ok();
    hub.config_is("b", "Withheld");
    hub.waveguide("config set --node b note=1").ok();
    hub.waveguide("why b").says(0, "a has not kept the same change of uplink");

    sh(&format!(
        "cd {}; rm root/no-agent power-cuts; echo 'grep -q fix config.json' >hook; touch reboot",
        a.file("").display()
    ));
    hub.config_is("a", "Rejected");
    assert_eq!(b.actions(), "");
    hub.waveguide("config set --node a note=fix").ok();
    until("both have it", || [&a, &b].iter().all(|it| it.config()["uplink"] == "new"));
}
