//! A ring with a tail, in which a machine that is down forwards nothing.

use std::collections::BTreeSet;

use super::{VETH, says};
use crate::harness::*;

const LINKS: &str = "pop-east east-ridge ridge-west pop-west ridge-farm farm-peak";

#[test]
fn a_rollout_cuts_off_only_what_its_plan_said() {
    if !is_isolated(VETH) {
        return;
    }
    let network = Network::wire("pop", LINKS);
    let hub = Hub::start_with(Store::Embedded, HUB_ADDRESS, "");
    let machines = network.machines(&hub, "");
    for (version, fields) in [("2", "images: {transport: BitTorrent}"), ("3", "dependents: Together")] {
        hub.release(version, "");
        let rollout =
            image_rollout(&format!("to-{version}"), &format!("v{version}"), &format!("maxConcurrency: 6, {fields}"));
        let plan = hub.waveguide_with("plan -f - -o json", &rollout).json(0);
        let cuts =
            Vec::from_iter(plan["schedule"].as_array().unwrap().iter().flat_map(|it| it["cutOff"].as_array().unwrap()));
        let planned = |down: &BTreeSet<String>| {
            let cuts = cuts.iter().filter(|cut| down.contains(cut["by"].as_str().unwrap()));
            let targets =
                cuts.flat_map(|cut| cut["targets"].as_array().unwrap()).map(|it| it.as_str().unwrap().to_owned());
            &BTreeSet::from_iter(targets) - down
        };
        hub.apply(&rollout);
        hub.ends(&format!("to-{version}"), "Complete");
        let outages = network.outages();
        assert_eq!(outages.len(), machines.len(), "{outages:?}");
        let batches: Vec<BTreeSet<String>> = serde_json::from_value(plan["batches"].clone()).unwrap();
        for outage in &outages {
            // A node that goes down together with others may be cut off by them before its own reboot.
            let own = batches.iter().filter(|batch| version == "3" && !batch.is_disjoint(&outage.down));
            let own = BTreeSet::from_iter(own.flatten().cloned());
            assert_eq!(&outage.cut_off - &own, &planned(&outage.down) - &own, "{outage:?}\n{plan:#}");
        }
        assert!(version != "2" || outages.iter().any(|it| it.cut_off.len() == 5));
    }
    assert!(machines.iter().all(|machine| machine.boots() == "1 2 3"));
}

#[test]
fn an_image_that_reaches_the_hub_but_forwards_nothing_reverts() {
    if !is_isolated(VETH) {
        return;
    }
    let network = Network::wire("pop", LINKS);
    let hub = Hub::start_with(Store::Embedded, HUB_ADDRESS, "");
    let machines = network.machines(&hub, "trial: 15s");
    hub.release("2", "no-forward");
    let blind = image_rollout("up", "v2", "canaries: [east]");
    hub.waveguide_with("plan -f -", &blind).says(0, "they do not show that the image forwards: east");
    let stages = "stages: [{name: relay, pilot: Relay}, {name: rest, percent: 100}]";
    let piloted = image_rollout("up", "v2", &format!("canaries: [east], {stages}"));
    let plan = hub.waveguide_with("plan -f -", &piloted).says(0, "relay");
    assert!(!format!("{plan:?}").contains("image forwards"), "{plan:#?}");
    hub.roll_out("up", "v2", "canaries: [ridge]");
    let status = hub.ends("up", "Halted");
    says(
        &status,
        "ridge",
        "Failed",
        "the hub did not acknowledge 2 within 15s: these are not back since it booted: farm",
    );
    assert_eq!(status["counts"]["outages"], serde_json::Value::Null);
    for machine in &machines {
        assert_eq!(machine.boots(), if machine.name == "ridge" { "1 2 1" } else { "1" });
    }
    hub.is("peak", "Available");

    // Terragraph's commit finds such a node by itself, so no node of the ring keeps the image.
    for words in ["rollout abort up", "tg upgrade network commit"] {
        hub.waveguide(words).ok();
    }
    hub.waveguide("tg upgrade state current_batch -r 1").ok();
    let kept = Vec::from_iter(machines.iter().filter(|it| it.boots() == "1 2").map(|it| &it.name));
    assert_eq!(kept, ["peak"]);
    hub.node_shows("farm", "revert/cause", "NotAcknowledged");
}

#[test]
fn an_image_that_forwards_nothing_strands_no_node_of_a_ring() {
    if !is_isolated(VETH) {
        return;
    }
    let network = Network::wire("pop", "pop-a a-b b-c c-d d-pop");
    let hub = Hub::start_with(Store::Embedded, HUB_ADDRESS, "");
    let machines = network.machines(&hub, "trial: 20s");
    hub.release("2", "no-forward");
    hub.roll_out("first", "v2", "targets: [b], images: {only: Prepare}");
    hub.ends("first", "Complete");
    hub.waveguide("tg upgrade network commit").says(0, "they do not show that the image forwards: b");
    hub.waveguide("tg upgrade state current_batch -r 1").ok();
    // Now d is the only way to its neighbour, which reboots at the same time.
    hub.roll_out("next", "v2", "targets: [c, d], maxConcurrency: 2, maxFailures: 2, images: {rebootDelay: 4s}");
    says(&hub.ends("next", "Failed"), "d", "Failed", "these are not back since it booted: c");
    assert_eq!(Vec::from_iter(machines.iter().map(Machine::boots)), ["1", "1", "1 2", "1 2 1", "1 2 1"]);
    hub.is("c", "Available");
}

#[test]
fn a_node_that_has_just_died_is_not_rebooted_and_fails_no_other() {
    if !is_isolated(VETH) {
        return;
    }
    let network = Network::wire("pop", "pop-farm farm-peak");
    let hub = Hub::start_with(Store::Embedded, HUB_ADDRESS, "");
    let machines = network.machines(&hub, "trial: 15s");
    hub.release("2", "");
    hub.roll_out("up", "v2", "targets: [farm, peak], skipUnreachable: true, images: {approval: Manual}");
    hub.reaches("up", "AwaitingCommit");
    // Its connection looks alive for a while yet.
    sh("ip netns exec peak ip rule add blackhole priority 1");
    hub.waveguide("rollout commit up").ok();
    hub.comes_to_say("why peak", "once these have answered the hub: peak");
    says(&hub.ends("up", "Complete"), "peak", "NotReached", "offline");
    assert_eq!(Vec::from_iter(machines.iter().map(Machine::boots)), ["1", "1 2", "1"]);
}

#[test]
fn a_revert_behind_a_gateway_without_power_is_blamed_on_that() {
    if !is_isolated(VETH) {
        return;
    }
    let network = Network::wire("pop", "pop-farm");
    let hub = Hub::start_with(Store::Embedded, HUB_ADDRESS, "");
    let [pop, farm] = &network.machines(&hub, "trial: 15s")[..] else { unreachable!() };
    hub.release("2", "");
    hub.roll_out("up", "v2", "targets: [farm], images: {rebootDelay: 5s}");
    hub.node_shows("farm", "trial", "Rebooting");
    ["dark", "reboot"].iter().for_each(|file| pop.touch(file));
    until("it has reverted", || farm.boots() == "1 2 1");
    std::fs::remove_file(pop.file("dark")).unwrap();
    says(&hub.ends("up", "Halted"), "farm", "Failed", "in an outage: its way to the hub was down, at pop");
    hub.waveguide("rollout retry up --outages").ok();
    hub.ends("up", "Complete");
    assert_eq!(farm.boots(), "1 2 1 2");
}
