//! A small fleet's config layers, and machines that keep a config.

use serde_json::{Value, json};

use super::*;

pub const NODES: &str = "/apis/waveguide.dev/v1alpha1/managednodes";
pub const LAYERS: &str = "/apis/waveguide.dev/v1alpha1/nodeconfigs";

/// `fields` go into its spec.
pub fn layer(name: &str, fields: &str, config: Value) -> String {
    format!(
        "---\n{{apiVersion: waveguide.dev/v1alpha1, kind: NodeConfig, metadata: {{name: {name}}}, spec: {{{fields}, config: {config}}}}}\n"
    )
}

pub fn metadata() -> String {
    let of = |kind: &str, action: &str| json!({"desc": "A parameter", "type": kind, "action": action});
    let mut all = json!({
        "sysParams": {"managedConfig": of("BOOLEAN", "NO_ACTION")},
        "radio": {"channel": of("INTEGER", "RELOAD_FIRMWARE"), "power": of("INTEGER", "SET_FW_PARAMS"), "key": of("STRING", "SET_FW_PARAMS")},
        "uplink": of("STRING", "RESTART_ROUTING"), "kernel": of("STRING", "REBOOT"), "serial": of("STRING", "NO_ACTION"),
    });
    all["radio"]["channel"]["intVal"] = json!({"allowedRanges": [[1, 4]]});
    (all["radio"]["key"]["secret"], all["serial"]["readOnly"]) = (json!(true), json!(true));
    layer("metadata", "layer: Metadata", all)
}

/// Metadata, a base for version 1, and a network layer that makes every node managed.
pub fn managed_fleet() -> String {
    let base = json!({"radio": {"channel": 1, "power": 10}, "uplink": "up", "kernel": "1"});
    metadata()
        + &layer("base", "layer: Base, version: '1'", base)
        + &layer("network", "layer: Network", json!({"sysParams": {"managedConfig": true}}))
}

/// Terragraph's own where they are at hand, and else a base of the same size.
#[allow(dead_code, reason = "the benchmarks use it")]
pub fn add_bases(hub: &Hub) {
    let group = |_| Value::from_iter((0..30).map(|key| (format!("parameterNumber{key}"), json!(key))));
    let base = Value::from_iter((0..10).map(|number| (format!("group{number}"), group(number))));
    match samples() {
        Some(data) => _ = hub.waveguide(&format!("config import {}/terragraph", data.display())).ok(),
        None => hub.apply(&layer("base", "layer: Base, version: RELEASE_M81", base)),
    }
}

/// The flags of `sim` for nodes that those bases fit.
#[allow(dead_code, reason = "the benchmarks use it")]
pub const TERRAGRAPH_NODES: &str = "--node-version RELEASE_M81 --firmware 10.11.0.92 --board NXP_LS1048A_PUMA";

#[allow(dead_code, reason = "the benchmarks use it")]
pub fn node_layer(number: usize) -> String {
    let config = json!({"popParams": {"POP_ADDR": format!("2001:db8::{number:x}")}});
    layer(&format!("node-sim-{number}"), &format!("layer: Node, node: sim-{number}"), config)
}

/// A machine's settings. Each action logs its name and the time, and then runs the machine's file `hook`.
pub fn keeps_config(more: &str) -> String {
    let command = r#"'cd $MACHINE; echo $WAVEGUIDE_ACTION $(date +%s%3N) >>actions; [ ! -e hook ] || . ./hook'"#;
    let actions =
        ["RELOAD_FIRMWARE", "SET_FW_PARAMS", "RESTART_ROUTING", "REDO_POP_CONFIG"].map(|it| format!("{it}: {command}"));
    format!("config: {{file: config.json, settle: 0s, actions: {{{}}}, {more}}}\n", actions.join(", "))
}

impl Hub {
    #[track_caller]
    pub fn config_is(&self, node: &str, state: &str) {
        self.shows(&format!("{NODES}/{node}"), "/status/config", state);
    }

    /// Waits until the Rollout exists, and then as [`Hub::ends`].
    #[track_caller]
    pub fn edit_ends(&self, number: u32, phase: &str) -> Value {
        until(&format!("config-{number} exists"), || !self.get(&format!("{ROLLOUTS}/config-{number}")).is_null());
        self.ends(&format!("config-{number}"), phase)
    }

    /// Returns once each has its first config.
    pub fn configured<const N: usize>(&self, names: [&str; N], build: &Build) -> [Machine; N] {
        self.apply(&managed_fleet());
        let machines = Machine::join(self, names, build);
        machines.iter().for_each(|machine| machine.settles(self));
        machines
    }
}

impl Machine {
    /// Null if it has none.
    pub fn config(&self) -> Value {
        serde_json::from_str(&self.read("config.json")).unwrap_or_default()
    }

    /// Waits until it is in step, and forgets its actions and boots so far.
    #[track_caller]
    pub fn settles(&self, hub: &Hub) {
        hub.config_is(&self.name, "InStep");
        ["actions", "boots"].into_iter().for_each(|name| self.touch(name));
    }

    /// Their names, with spaces between.
    pub fn actions(&self) -> String {
        Vec::from_iter(self.read("actions").lines().filter_map(|line| line.split(' ').next())).join(" ")
    }
}
