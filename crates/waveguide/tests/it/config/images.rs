//! The config that an image's commit carries.

use serde_json::json;

use crate::harness::*;

/// Each boot notes the config that it finds.
const NOTE: &str = "tr -d ' \\n' <config.json | grep -o 'kernel\":\"[0-9]' | tail -c 2 >>seen";

fn fleet(hub: &Hub, has_boot_loader: bool) -> Machine {
    let build = Build { has_boot_loader, early_boot: NOTE.into(), ..Build::with(&(keeps_config("") + "trial: 8s")) };
    let [node] = hub.configured(["a"], &build);
    hub.apply(&layer("base-2", "layer: Base, version: '2'", json!({"kernel": "2", "uplink": "new"})));
    node.touch("seen");
    node
}

fn seen(node: &Machine) -> String {
    node.read("seen").replace('\n', " ")
}

#[test]
fn a_commit_carries_the_new_versions_config_and_each_way_back_restores_the_old() {
    let hub = Hub::start(Store::Embedded);
    let node = fleet(&hub, false);
    hub.release_with("mute", "2", "no-agent", "", 1000);
    hub.roll_out("bad", "mute", "");
    hub.ends("bad", "Halted");
    assert_eq!([node.boots(), seen(&node)], ["2 1", "2 1"]);
    hub.waveguide("rollout abort bad").ok();
    hub.waveguide("image delete mute").ok();
    hub.waveguide("node retry a").ok();

    hub.release("2", "");
    hub.apply(&own("ConfigStrategy", "default", "paused: true"));
    hub.waveguide("config set --network note=1").ok();
    hub.roll_out("up", "v2", "");
    hub.waits("a", "up", "Withheld");
    hub.waveguide("config revert --network").ok();
    hub.ends("up", "Complete");
    hub.config_is("a", "InStep");
    hub.waveguide("rollout rollback up").ok();
    hub.ends("up", "RolledBack");
    hub.waveguide("node retry a").ok();
    hub.node_shows("a", "rejected", json!(null));
    hub.roll_out("again", "v2", "");
    hub.ends("again", "Complete");
    node.agent("revert").ok();
    hub.node_shows("a", "running/version", "1");
    hub.config_is("a", "InStep");
    assert_eq!([node.boots(), seen(&node), node.actions()], ["2 1 2 1 2 1", "2 1 2 1 2 1", ""]);

    hub.release("3", "");
    let warnings = |image| hub.waveguide_with("plan -f - -o json", &image_rollout("next", image, "")).out;
    assert!(
        warnings("v3").contains("the fleet has base configs, but none for") && !warnings("v2").contains("base configs")
    );
}

#[test]
fn an_old_image_that_comes_up_with_the_new_config_boots_once_more() {
    let hub = Hub::start(Store::Embedded);
    let node = fleet(&hub, true);
    hub.release("2", "");
    node.touch("crash/before-try");
    hub.roll_out("up", "v2", "");
    hub.ends("up", "Halted");
    assert_eq!([node.boots(), seen(&node)], ["1 1", "2 1"]);
}
