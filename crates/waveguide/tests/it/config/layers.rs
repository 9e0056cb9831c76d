//! Editing, checking and showing layers.

use serde_json::json;

use crate::harness::*;

on_both_stores!(a_bad_edit_is_refused_by_layer_and_key, concurrent_edits_all_stay_and_any_can_be_reverted);

fn node(name: &str, labels: &str) -> String {
    format!(
        "---\n{{apiVersion: waveguide.dev/v1alpha1, kind: ManagedNode, metadata: {{name: {name}, labels: {{{labels}}}}}}}\n"
    )
}

fn a_bad_edit_is_refused_by_layer_and_key(store: Store) {
    let hub = Hub::start(store);
    hub.apply(&(managed_fleet() + &node("a", "")));
    let specs = || Vec::from_iter(hub.get(LAYERS)["items"].as_array().unwrap().iter().map(|it| it["spec"].clone()));
    let before = specs();
    for (words, error) in [
        ("--network radio.power=high", "the network layer: radio.power: must be a whole number"),
        ("--node a radio.channel=5", "the node layer of a: radio.channel: must be from 1 to 4, not 5"),
        ("--layer north -l region=north serial=x", "the group layer north: serial: is read-only"),
        (
            "--node zz radio.power=1",
            "the node layer of zz: spec.node: zz is an unknown node, so radio.power cannot be set",
        ),
    ] {
        hub.waveguide(&format!("config set {words}")).says(2, error).says(2, "nothing was stored");
    }
    let (good, bad) =
        (layer("node-a", "layer: Node, node: a", json!({"uplink": "x"})), json!({"radio": {"channel": 0}}));
    let bad = layer("network", "layer: Network", bad);
    hub.waveguide_with("apply -f -", &(good.clone() + &bad))
        .says(2, "input:4: NodeConfig network: spec.config.radio.channel: must be from");
    let repository = Repository::new();
    repository.write("layers.yaml", &(good + &bad));
    repository.push();
    hub.apply(&repository.source("fleet", ""));
    hub.waveguide("sync").says(1, "the network layer: radio.channel");
    let direct = json!({"spec": {"config": {"radio": {"channel": 9}}}});
    if store == Store::Embedded {
        assert!(
            hub.call("PATCH", &format!("{LAYERS}/network"), direct, 422)["message"]
                .as_str()
                .unwrap()
                .contains("radio.channel")
        );
        return assert_eq!(specs(), before);
    }
    assert_eq!(specs(), before);
    // A Kubernetes store takes it, and the hub sends it to nobody.
    hub.call("PATCH", &format!("{LAYERS}/network"), direct, 200);
    hub.shows(&format!("{LAYERS}/network"), "/status/conditions/0/reason", "Invalid");
    let [machine] = Machine::join(&hub, ["a"], &Build::with(&keeps_config("")));
    hub.config_is("a", "Invalid");
    assert!(machine.config().is_null());
    hub.waveguide("config diff --node a --set uplink=x").says(1, "one of its layers is not valid");
    hub.waveguide("config revert --network").ok();
    hub.config_is("a", "InStep");
}

fn concurrent_edits_all_stay_and_any_can_be_reverted(store: Store) {
    let hub = Hub::start(store);
    std::thread::scope(|scope| {
        for number in 0..8 {
            let api = &hub.api;
            scope.spawn(move || api.waveguide(&format!("tg config modify network -i keys.k{number} {number}")).ok());
        }
    });
    let count = || hub.waveguide("tg config get network overrides").json(0)["keys"].as_object().unwrap().len();
    let history = hub.waveguide("config history --network -o json").json(0);
    assert_eq!((count(), history["items"].as_array().unwrap().len()), (8, 8));
    hub.waveguide("config revert --network").says(0, "revision 9");
    assert_eq!(count(), 7);
    hub.waveguide("delete nodeconfig network").ok();
    hub.comes_to_say("config history --network", "deleted");
    hub.waveguide("config revert --network --to 3").says(0, "created");
    assert_eq!(count(), 3);
    hub.waveguide("config revert --network --to 99").says(2, "from 1 to 11");
    hub.waveguide("config revert --network --to 0").says(2, "no revision 0");
    hub.waveguide("config set --network keys=1").says(2, "its keys would be lost");
    hub.apply(&(node("a", "") + &layer("mine", "layer: Node, node: a", json!({"k": 1}))));
    hub.shows(&format!("{LAYERS}/mine"), "/status/revision", 1);
    hub.waveguide("delete nodeconfig mine").ok();
    hub.comes_to_say("config history --node a", "deleted");
    hub.waveguide("config revert --node a").says(0, "nodeconfig/mine created");
}

#[test]
fn two_edits_that_are_only_valid_apart_do_not_both_stay() {
    let hub = Hub::start(Store::Embedded);
    let fields = json!({"properties": {"asn": {"type": "INTEGER", "required": true}}});
    let described = json!({"peer": {"desc": "", "type": "OBJECT", "action": "NO_ACTION", "objVal": fields}});
    hub.apply(&(node("a", "") + &layer("metadata", "layer: Metadata", described)));
    for _ in 0..4 {
        hub.waveguide("config set --network peer.asn=1").ok();
        std::thread::scope(|scope| {
            for words in ["config unset --network peer", "config set --node a peer.limit=1"] {
                let api = &hub.api;
                scope.spawn(move || api.waveguide(words));
            }
        });
        hub.waveguide("config check").ok();
        hub.waveguide("config unset --node a peer");
    }
}

#[test]
fn a_preview_and_an_explanation_name_layers_and_show_no_secret() {
    let hub = Hub::start(Store::Embedded);
    let group =
        layer("north", "layer: Group, selector: {matchLabels: {region: north}}", json!({"radio": {"power": 20}}));
    hub.apply(
        &[managed_fleet(), node("sim-1", "region: north"), node("sim-2", "region: north"), node("sim-3", ""), group]
            .concat(),
    );
    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--nodes 3"));
    (1..=3).for_each(|number| hub.config_is(&format!("sim-{number}"), "InStep"));
    hub.waveguide("config set --node sim-1 radio.power=30 radio.key=hush1").ok();
    hub.waveguide("config set --node sim-1 vpn.pin=hush2 --secret").ok();
    hub.waveguide("config set --node sim-1 vpn.pin=hush5").ok();
    hub.waveguide("config revert --node sim-1").ok();
    let power = hub.waveguide("config explain sim-1 radio.power -o json").json(0)["items"][0].take();
    assert_eq!(json!([power["layer"], power["value"]]), json!(["Node", 30]));
    let overrode =
        json!([{"layer": "Group", "name": "north", "value": 20}, {"layer": "Base", "name": "base", "value": 10}]);
    assert_eq!(power["overrode"], overrode);

    let preview = hub.waveguide("config diff --layer north --set kernel=2 --set radio.key=hush3 -o json").json(1);
    let effects =
        Vec::from_iter(preview["nodes"].as_array().unwrap().iter().map(|it| json!([it["name"], it["effect"]])));
    assert_eq!(effects, [json!(["sim-1", "Reboot"]), json!(["sim-2", "Reboot"])]);
    let edit = layer("node-sim-3", "layer: Node, node: sim-3", json!({"uplink": "other"}));
    hub.waveguide_with("config diff -f -", &edit).says(1, "sim-3: restarts a service (RESTART_ROUTING)");
    hub.waveguide("config diff --node sim-1 --set radio.power=30").says(0, "No node's config changes");

    until("all are in step", || hub.waveguide("config status").code == 0 && hub.metric("grants") == 0);
    let commands = [
        "config explain sim-1",
        "config history --node sim-1",
        "config diff --node sim-1 --delete",
        "config status sim-1 -o json",
        "describe nodeconfigs",
        "describe confighistories",
        "get assignments -o json",
        "get targetreports -o json",
        "get rollouts -o json",
    ];
    let mut shown = String::from_iter(commands.map(|words| hub.waveguide(words).out));
    shown += &[
        hub.waveguide("config set --network radio.key.x=hush4").err,
        hub.process.log(),
        hub.audit(),
        preview.to_string(),
    ]
    .concat();
    assert!(shown.contains("(secret)") && !shown.contains("hush"), "{shown}");
    assert_eq!(hub.waveguide("config render sim-1").json(0)["vpn"]["pin"], "hush2");
}

#[test]
fn files_as_people_save_them_import_and_a_slip_is_shown_by_line() {
    let folder = tempfile::tempdir().unwrap();
    let import = |text: &str| {
        std::fs::write(folder.path().join("node_config_overrides.json"), text).unwrap();
        run(&mut waveguide(&format!("config import {} --print -o json", folder.path().display())), "")
    };
    let old = r#"{"radioParamsBase": {"wsecParams": {"eapolParams": {"a": "x//y"}}}}"#;
    let item =
        import(&format!("\u{feff}// note\r\n{{\"Pop.1\": {old} /* more */}}\r\n# end")).json(0)["items"][0].take();
    assert_eq!(json!([item["spec"]["node"], item["spec"]["config"]["eapolParams"]]), json!(["pop-1", {"a": "x//y"}]));
    for (text, error) in [
        ("{\"a\": {\"k\": 1\n\"l\": 2}}", "overrides.json:2: not valid JSON"),
        ("{\"a\": {},\n\"a\": {}}", "overrides.json:2: a key is given twice"),
        ("{\n\"a\": 1}", "overrides.json:2: a: must be an object"),
        ("", "is empty"),
        (&"[".repeat(100_000), "not valid JSON"),
    ] {
        import(text).says(2, error);
    }
}
