//! Edits that both ends of a link take at one instant.

use crate::harness::*;

fn link(hub: &Hub) -> [Machine; 3] {
    let machines = hub.configured(["a", "b", "c"], &Build::with(&keeps_config("trial: 10s")));
    hub.apply(&topology("a", "a:b a:c"));
    machines
}

fn channels(machines: &[Machine; 3]) -> [u64; 3] {
    machines.each_ref().map(|it| it.config()["radio"]["channel"].as_u64().unwrap())
}

#[test]
fn a_staged_edit_waits_and_is_then_applied_by_all() {
    let hub = Hub::start(Store::Embedded);
    let machines = link(&hub);
    hub.waveguide("config stage hop --node a,b radio.channel=9").says(2, "must be from 1 to 4");
    hub.waveguide("config stage hop --node a,b radio.channel=3").ok();
    hub.waveguide("config stage other --node b,c").says(2, "staged in hop already");
    hub.apply(&own("ConfigStrategy", "default", "paused: true"));
    hub.waveguide("config set --network radio.power=11").ok();
    hub.comes_to_say("why a", "radio.power has to reach the nodes");
    hub.reaches("config-1", "Paused");
    hub.waveguide("rollout resume config-1").ok();
    assert_eq!(hub.edit_ends(1, "Complete")["counts"]["total"], 1);
    hub.config_is("b", "Staged");
    assert_eq!(channels(&machines), [1, 1, 1]);

    // While one end is on hold, neither begins.
    machines[1].agent("hold").ok();
    hub.shows(&format!("{REPORTS}/b"), "/observed/hold", "no reason was given");
    hub.waveguide("rollout commit hop").ok();
    hub.waits("a", "hop", "Hold");
    machines[1].agent("release").ok();
    // Neither action ends until the other has begun.
    for (machine, other) in [(&machines[0], "b"), (&machines[1], "a")] {
        std::fs::write(machine.file("hook"), format!("until [ -s ../{other}/actions ]; do sleep 0.1; done")).unwrap();
    }
    hub.ends("hop", "Complete");
    assert_eq!(channels(&machines), [3, 3, 1]);
    assert_eq!(
        machines.each_ref().map(Machine::actions),
        ["RELOAD_FIRMWARE SET_FW_PARAMS", "RELOAD_FIRMWARE SET_FW_PARAMS", "SET_FW_PARAMS"]
    );
}

#[test]
fn if_one_end_fails_all_go_back() {
    let hub = Hub::start(Store::Embedded);
    let machines = link(&hub);
    std::fs::write(
        machines[1].file("hook"),
        r#"if grep -q '"channel": 3' config.json; then touch root/sick; else rm root/sick; fi"#,
    )
    .unwrap();
    hub.waveguide("config stage hop --node a,b radio.channel=3").ok();
    hub.waveguide("rollout commit hop").ok();
    hub.ends("hop", "Halted");
    let has_gone_back = |times| {
        until("both are back", || {
            machines[..2].iter().all(|it| it.actions().split(' ').count() == times) && hub.metric("grants") == 0
        });
        assert_eq!(channels(&machines), [1, 1, 1]);
    };
    has_gone_back(2);

    // The hub has acknowledged both, and one confirms. The other dies before it does, and boots twice.
    machines[1].touch("hook");
    std::fs::write(machines[1].file("crash/config-confirmed"), "").unwrap();
    machines[1].touch("power-cuts");
    machines[1].touch("root/no-agent");
    hub.waveguide("rollout retry hop").ok();
    hub.node_shows(
        "a",
        "config/hash",
        hub.waveguide("config status a -o json").json(1)["items"][0]["wantedHash"].take(),
    );
    until("the other has booted", || machines[1].boots() == "1");
    sh(&format!(
        "cd {}; sed -i 's/\"boots\":0/\"boots\":1/' state/config-state.json; rm root/no-agent; touch reboot",
        machines[1].file("").display()
    ));
    hub.ends("hop", "Halted");
    has_gone_back(4);

    hub.waveguide("config unstage hop").ok();
    until("all are in step", || hub.waveguide("config status").code == 0);
    assert_eq!(hub.get(ROLLOUTS)["items"], serde_json::json!([]));
}
