//! Keeping real agents in step.

use serde_json::json;

use crate::harness::*;

on_both_stores!(a_local_edit_is_put_back_unless_the_node_is_unmanaged);

fn a_local_edit_is_put_back_unless_the_node_is_unmanaged(store: Store) {
    let hub = if store == Store::Embedded { Hub::start(store) } else { Hub::from_chart("") };
    let [managed, free] = hub.configured(["managed", "free"], &Build::with(&keeps_config("")));
    assert_eq!(hub.get(ROLLOUTS)["items"], json!([]), "a first config needs no rollout");
    hub.waveguide("config set --node free sysParams.managedConfig=false").ok();
    hub.config_is("free", "Drifted");
    let wanted = managed.config();
    let mut edited = wanted.clone();
    edited["uplink"] = json!("by hand");
    for machine in [&free, &managed] {
        std::fs::write(machine.file("config.json"), edited.to_string()).unwrap();
    }
    hub.edit_ends(1, "Complete");
    assert_eq!((managed.config(), managed.actions()), (wanted.clone(), "RESTART_ROUTING".into()));
    let drift = hub.waveguide("config status free -o json").json(1)["items"][0]["drift"].take();
    assert_eq!(
        (&drift["keys"], free.config(), free.actions()),
        (&json!(["sysParams.managedConfig", "uplink"]), edited, String::new())
    );
    std::fs::write(managed.file("config.json"), "{ damaged").unwrap();
    hub.edit_ends(2, "Complete");
    assert_eq!(managed.config(), wanted);
}

#[test]
fn a_fleet_with_no_metadata_and_no_bases_works() {
    let hub = Hub::start(Store::Embedded);
    let [node] = Machine::join(
        &hub,
        ["a"],
        &Build::with(
            "config: {file: etc/own.json, settle: 0s, actions: {DEFAULT: 'cat $WAVEGUIDE_CHANGED_KEYS >>$MACHINE/actions'}}",
        ),
    );
    hub.config_is("a", "Drifted");
    hub.waveguide("config set --network sysParams.managedConfig=true motd=$(reboot)").says(0, "1 restarts a service");
    hub.edit_ends(1, "Complete");
    assert!(node.read("etc/own.json").contains("$(reboot)"));
    assert_eq!((node.actions(), node.boots()), ("motd sysParams.managedConfig".into(), "1".into()));
}

#[test]
fn unknown_hardware_gets_nothing_until_it_has_given_its_own_files() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&(managed_fleet() + &layer("types", "layer: HardwareTypes", json!({"known": ["K1"]}))));
    let setup = r#"mkdir -p own/base_versions/hw_versions/new; cd own/base_versions; echo '{"uplink": "own"}' >1.json
        echo '{"new": ["N1"]}' >hw_versions/hw_types.json; echo '{"leds": 2}' >hw_versions/new/1.json"#;
    let [mute] = Machine::join(&hub, ["mute"], &Build::with(&(keeps_config("") + "board: N1")));
    hub.config_is("mute", "UnknownHardware");
    let [open] = Machine::join(
        &hub,
        ["open"],
        &Build { setup: setup.into(), ..Build::with(&(keeps_config("bases: own") + "board: N1")) },
    );
    hub.config_is("open", "InStep");
    assert_eq!(open.config(), json!({"uplink": "own", "leds": 2, "sysParams": {"managedConfig": true}}));
    hub.waveguide("why mute").says(0, "UnknownHardware: the hardware types do not list its board");
    assert!(mute.config().is_null(), "one node's files must not reach another");
}

#[test]
fn one_nodes_edit_computes_and_sends_one_config() {
    let hub = Hub::start(Store::Embedded);
    hub.apply(&managed_fleet());
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 21 --stuck sim-21"));
    (1..=20).for_each(|number| hub.config_is(&format!("sim-{number}"), "InStep"));
    hub.config_is("sim-21", "Rejected");
    let counts = || ["config_renders_total", "config_deliveries_total"].map(|name| hub.metric(name));
    let [renders, deliveries] = counts();
    hub.waveguide("config set --node sim-7 uplink=other").ok();
    hub.edit_ends(1, "Complete");
    assert_eq!(counts(), [renders + 1, deliveries + 1]);
}
