//! Terragraph's own files, and the commands of its runbook.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

const PUMA: &str = "NXP_LS1048A_PUMA";

fn read(path: impl AsRef<Path>) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// A controller's folder, with these three override files.
fn controller(into: &Path, overrides: [Value; 3]) -> Option<PathBuf> {
    let data = samples()?.join("terragraph");
    sh(&format!("cp -r {0}/base_versions {0}/*.json {1} && chmod -R u+w {1}", data.display(), into.display()));
    for (name, content) in ["auto_node", "network", "node"].into_iter().zip(overrides) {
        std::fs::write(into.join(format!("{name}_config_overrides.json")), content.to_string()).unwrap();
    }
    Some(into.into())
}

fn leaves(value: &Value) -> usize {
    value.as_object().map_or(1, |fields| fields.values().map(leaves).sum())
}

fn render(folder: &Path, version: &str, firmware: &str, board: &str) -> Value {
    let mut command = waveguide(&format!("config render --layers {} --node n -o json", folder.display()));
    run(command.args(["--version", version, "--firmware", firmware, "--board", board]), "").json(0)
}

#[test]
fn the_worked_examples_hold_and_every_base_renders() {
    let (managed, fw) = (
        |is: bool| json!({"sysParams": {"managedConfig": is}}),
        |values: Value| json!({"radioParamsBase": {"fwParams": values}}),
    );
    let own = json!({"n": {"envParams": {"DPDK_ENABLED": "0"}, "popParams": {"POP_IFACE": "nic2"}}});
    let (power, scale, dpdk) =
        ("/radioParamsBase/fwParams/maxTxPower", "/radioParamsBase/fwParams/crsScale", "/envParams/DPDK_ENABLED");
    let (is_managed, none) = ("/sysParams/managedConfig", || [json!({}), json!({}), json!({})]);
    for (overrides, [version, firmware, board], count, values) in [
        (
            [json!({}), managed(true), json!({})],
            ["Facebook Terragraph Release RELEASE_M78_1 (user@host Tue Jun 1 2021)", "10.11.0.92", PUMA],
            316,
            json!({power: 31, scale: 37, dpdk: "1", "/envParams/OPENR_IFACE_PREFIXES": "terra", is_managed: true}),
        ),
        (
            [json!({"n": fw(json!({"txPower": 10, "crsScale": 11}))}), fw(json!({"txPower": 15})), own],
            ["RELEASE_M60_7", "10.9.0.5", "NXP_LS1088A_RDB"],
            297,
            json!({"/radioParamsBase/fwParams/txPower": 15, scale: 11, power: 20, dpdk: "0", "/envParams/GPSD_DEVICE": "/dev/ttyS1",
                "/popParams/POP_ADDR_PREFIX_LEN": null, is_managed: false}),
        ),
        (
            [json!({}), managed(true), json!({"n": {"sysParams": {"managedConfig": false}, "envParams": "x"}})],
            ["RELEASE_M99", "10.11.1.0", "ACME_X1"],
            295,
            json!({power: 21, "/fluentdParams/memBufLimit": 5_000_000, dpdk: "0", is_managed: false}),
        ),
        (none(), ["RELEASE_M45", "", PUMA], 251, json!({dpdk: null})),
        (none(), ["RELEASE_M30", "", PUMA], 0, json!({"": {}})),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let Some(folder) = controller(scratch.path(), overrides) else { return };
        let config = render(&folder, version, firmware, board);
        assert_eq!(leaves(&config), count, "{version}");
        for (pointer, value) in values.as_object().unwrap() {
            assert_eq!(config.pointer(pointer).unwrap_or(&Value::Null), value, "{version}: {pointer}");
        }
    }
    let (scratch, data) = (tempfile::tempdir().unwrap(), samples().unwrap().join("terragraph"));
    let checked = run(&mut waveguide(&format!("config check --layers {} -o json", data.display())), "").json(0);
    assert_eq!(json!([checked["checked"], checked["items"]]), json!([80, []]));
    // Each merged config is checked too, as the only base of a fleet.
    sh(&format!("cd {}; mkdir base_versions; cp {}/config_metadata.json .", scratch.path().display(), data.display()));
    for release in 44..=81 {
        let config = render(&data, &format!("RELEASE_M{release}"), "10.11.0", PUMA);
        assert!(leaves(&config) > 240, "{release}");
        std::fs::write(scratch.path().join(format!("base_versions/RELEASE_M{release}.json")), config.to_string())
            .unwrap();
    }
    run(&mut waveguide(&format!("config check --layers {}", scratch.path().display())), "")
        .says(0, "checked: 39. Errors: 0");
}

on_both_stores!(import_then_export_loses_nothing);

fn import_then_export_loses_nothing(store: Store) {
    let (scratch, Some(data)) = (tempfile::tempdir().unwrap(), samples()) else { return };
    let sample = |name: &str| read(data.join(format!("terragraph/samples/{name}_config_overrides_sample.json")));
    let (name, mut nodes) = ("terra111.f5.td.a404-if", sample("node"));
    nodes["pop"] = sample("pop_node");
    nodes["pop"]["odd"] = json!({"a.b": null, "list": [1, {"x": 2.5}]});
    let automatic = json!({name: {"topologyInfo": {"nodeName": name}}});
    let folder = controller(scratch.path(), [automatic, sample("network"), nodes]).unwrap();
    let (hub, import) = (Hub::start(store), format!("config import {}", folder.display()));
    hub.waveguide(&import)
        .says(2, "node_config_overrides.json:1: the node layer of pop: spec.node: pop is an unknown node");
    assert_eq!(hub.get(LAYERS)["items"], json!([]));
    hub.waveguide(&format!("{import} --skip-unknown-nodes --dry-run")).says(0, "81 nodeconfigs created");
    let topology = json!({"nodes": [{"name": name, "pop_node": true}, {"name": "pop"}]}).to_string();
    std::fs::write(hub.file("topology.json"), topology).unwrap();
    hub.apply(&hub.waveguide(&format!("topology import {}", hub.file("topology.json").display())).ok());
    hub.waveguide(&import).says(0, "84 nodeconfigs created");
    // The PoP's sample has an `e2e-network-prefix`.
    until("both nodes have a prefix", || hub.get(LAYERS).to_string().matches("\"nodePrefix\"").count() == 2);
    hub.waveguide(&import).says(0, "84 nodeconfigs unchanged");
    hub.waveguide(&format!("config export {}", hub.file("out").display())).ok();
    let list = |folder: &Path| sh(&format!("cd {}; find . -type f | sort", folder.display()));
    assert_eq!(list(&folder), list(&hub.file("out")));
    for file in list(&folder).lines() {
        let mut exported = read(hub.file("out").join(file));
        if file.ends_with("/auto_node_config_overrides.json") {
            let pop = exported.as_object_mut().unwrap().remove("pop").unwrap();
            let info = exported[name]["topologyInfo"].as_object_mut().unwrap();
            let [own, ..] = ["nodePrefix", "networkPrefix", "zoneNodes"].map(|key| info.remove(key).expect(key));
            for prefix in [&own, &pop["topologyInfo"]["nodePrefix"]].map(|it| it.as_str().unwrap()) {
                assert!(prefix.starts_with("3001:") && prefix.ends_with("/64"), "{prefix}");
            }
        }
        assert!(waveguide_nodeconfig::tree::is_same(&read(folder.join(file)), &exported), "{file}: {exported}");
    }
    // What it prints for Git is the same, and groups and marks come back as well.
    let printed = hub.waveguide(&format!("{import} --print")).ok();
    hub.waveguide_with("config diff -f -", &printed).says(1, "odd.a\\.b: null -> (not set)");
    hub.waveguide("config set --layer north -l region=north --priority 2 vpn.pin=1").ok();
    hub.waveguide("config set --network vpn.code=1 --secret").ok();
    hub.waveguide(&format!("config export {}", hub.file("again").display())).says(0, "no groups");
    hub.waveguide("delete nodeconfig north network secrets").ok();
    hub.waveguide(&format!("config import {}", hub.file("again").display())).says(0, "north created");
    assert_eq!(hub.get(&format!("{LAYERS}/north"))["spec"]["priority"], 2);
    assert_eq!(hub.get(&format!("{LAYERS}/secrets"))["spec"]["secret"], json!(["vpn.code"]));
}

#[test]
fn every_line_of_the_runbook_works_on_real_agents() {
    let Some(data) = samples().map(|it| it.join("terragraph")) else { return };
    let hub = Hub::start(Store::Embedded);
    hub.waveguide(&format!("config import {}", data.display())).ok();
    let settings = keeps_config("firmware: 10.11.0.92") + &format!("board: {PUMA}");
    let build = Build { setup: "echo RELEASE_M78_1 >slots/a/version".into(), ..Build::with(&settings) };
    let token = hub.token("");
    let machines = [("pop", 1), ("far", 2)].map(|(name, mac)| {
        Machine::start(&hub, name, &format!("--name {name} --join {token} --mac 2:0:0:0:0:{mac}"), &build)
    });
    machines.iter().for_each(|machine| hub.config_is(&machine.name, "Drifted"));
    let tg = |words: &str| hub.waveguide(&format!("tg config {words}"));
    assert_eq!([tg("get network overrides").json(0), tg("get node overrides").json(0)], [json!({}), json!({})]);
    assert_eq!(tg("get node -n pop overrides").json(0), json!({"pop": ""}));
    tg("modify network -b sysParams.managedConfig true").ok();
    hub.edit_ends(1, "Complete");
    machines.iter().for_each(|machine| machine.settles(&hub));
    assert_eq!(leaves(&machines[1].config()), 316);
    tg("modify node -n pop -s popParams.POP_IFACE nic2").ok();
    assert_eq!(hub.edit_ends(2, "Complete")["counts"]["total"], 1);
    assert_eq!(machines.each_ref().map(Machine::actions), ["REDO_POP_CONFIG", ""]);
    assert_eq!(tg("get node -n pop full").json(0), machines[0].config());
    assert_eq!(tg("get node overrides").json(0), json!({"pop": {"popParams": {"POP_IFACE": "nic2"}}}));
    assert_eq!(tg("get base").json(0).as_object().unwrap().len(), 38);
    let m61 = read(data.join("base_versions/RELEASE_M61.json"));
    assert_eq!(tg("get base -v RELEASE_M61").json(0), json!({"RELEASE_M61": m61}));
    tg(&format!("get node -n pop full -v RELEASE_M61 -o {}", hub.file("full.json").display())).ok();
    let full = read(hub.file("full.json"));
    assert!(full["popParams"]["POP_IFACE"] == "nic2" && full != machines[0].config());

    // The rest of the commands and flags.
    assert_eq!(
        tg("get fw -v 10.11.0.92,10.11.1.0").json(0),
        json!({"10.11.0.92": read(data.join("base_versions/fw_versions/10.11.0.json")), "10.11.1.0": {}})
    );
    assert_eq!(
        tg(&format!("get hw -h {PUMA} -v RELEASE_M78_1")).json(0)[PUMA]["RELEASE_M78_1"]["envParams"]["DPDK_ENABLED"],
        "1"
    );
    hub.apply("{apiVersion: waveguide.dev/v1alpha1, kind: ManagedNode, metadata: {name: new, annotations: {waveguide.dev/mac-address: '02:00:00:00:00:09'}}}");
    tg("get node -n new full -v RELEASE_M61").says(2, "has not reported");
    tg("modify node -m 2:0:0:0:0:9 -i a.b -3 -f a.c 1.5 -s a.d -x").ok();
    tg("modify node -n new -d a.b").ok();
    assert_eq!(tg("get node -m 02:00:00:00:00:09 overrides").json(0), json!({"new": {"a": {"c": 1.5, "d": "-x"}}}));
    assert_eq!(tg("get node -n new automated").json(0), json!({"new": ""}));
    tg("modify node -n new -d a.b").says(2, "a.b: is not set");
    tg("modify network").says(2, "required");
    tg("modify network -s envParams.CPE_INTERFACE nic1").says(2, "envParams.CPE_INTERFACE: is deprecated");
    tg("modify network -s topologyInfo.nodeName x").says(2, "topologyInfo.nodeName: is read-only");
    tg("modify network -i bgpParams.neighbors.0.asn 64674").says(2, "neighbors.0.ipv6: is required");
    std::fs::write(hub.file("new.json"), r#"{"new": {"e": 1}}"#).unwrap();
    tg(&format!("set node overrides --overrides_file {}", hub.file("new.json").display())).ok();
    assert_eq!(tg("get node overrides").json(0), json!({"new": {"e": 1}, "pop": {"popParams": {"POP_IFACE": "nic2"}}}));
    tg("modify controller -s flags.v 4").says(0, "only keeps");
    tg("modify aggregator -b x true").ok();
    assert_eq!(
        json!([tg("get controller").json(0)["flags"]["v"], tg("get aggregator").json(0)]),
        json!(["4", {"x": true}])
    );
    assert!(!tg("metadata node").ok().contains("__copy_block__"));
    tg("metadata -f html controller").says(0, "<td>flags.v</td>");
}
