//! Joining by MAC address.

use super::VETH;
use crate::harness::*;

on_both_stores!(a_stranger_awaits_approval_and_a_twin_is_turned_away);

fn a_stranger_awaits_approval_and_a_twin_is_turned_away(store: Store) {
    let hub = Hub::start(store);
    let token = hub.token("--nodes");
    let start = |folder: &str, last: &str| {
        Machine::start(&hub, folder, &format!("--join {token} --mac 02:00:00:00:00:{last}"), &Build::default())
    };
    let (first, _second) = (start("first", "0a"), start("second", "0b"));
    for name in ["node-02000000000a", "node-02000000000b"] {
        hub.is(name, "AwaitingApproval");
    }
    until("it says why it waits", || first.agent("status").out.contains("node approve node-02000000000a"));
    hub.waveguide("node approve node-02000000000a --as mast").says(2, "--new creates one");
    hub.waveguide("node approve node-02000000000a --as mast --new").ok();
    hub.waveguide("node approve --all").says(0, "node-02000000000b is approved");
    ["mast", "node-02000000000b"].iter().for_each(|name| hub.is(name, "Available"));

    hub.waveguide("delete node node-02000000000b").ok();
    hub.is("node-02000000000b", "AwaitingApproval");
    hub.waveguide("node approve node-02000000000b").ok();
    hub.is("node-02000000000b", "Available");

    let twin = start("twin", "0a");
    until("the twin is refused", || twin.read("agent.log").contains("has already joined"));
    drop(first);
    hub.waveguide("node approve mast --replace").ok();
    until("the twin has joined", || twin.agent("status").out.contains("connected to the hub"));
    let named = Machine::start(&hub, "named", &format!("--join {token} --name chosen"), &Build::default());
    until("a chosen name is refused", || named.read("agent.log").contains("leave out --name"));
    run(&mut hub.sim_command(&token, "--clusters 1"), "").says(2, "nodes");
}

#[test]
fn any_interfaces_address_finds_a_nodes_name() {
    if !is_isolated(&format!("{VETH} && mount -t sysfs none /sys")) {
        return;
    }
    sh("ip link add one type veth peer name other address 02:00:00:00:00:0a && mount -t sysfs none /sys");
    let hub = Hub::start(Store::Embedded);
    hub.apply("{apiVersion: waveguide.dev/v1alpha1, kind: ManagedNode, metadata: {name: mast, annotations: {waveguide.dev/mac-address: '02:00:00:00:00:0a'}}}");
    let _machine = Machine::start(&hub, "machine", &format!("--join {}", hub.token("--nodes")), &Build::default());
    hub.is("mast", "Available");
}
