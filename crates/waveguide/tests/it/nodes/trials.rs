//! Reverts, and what a person can do on the node.

use super::says;
use crate::harness::*;

#[test]
fn an_image_whose_agent_never_starts_stops_at_the_canary() {
    let hub = Hub::start(Store::Embedded);
    let [canary, other, third] = Machine::join(&hub, ["canary", "other", "third"], &Build::with("trial: 2s"));
    hub.release("2", "no-agent sick");
    hub.roll_out("up", "v2", "canaries: [canary], maxConcurrency: 3");
    says(&hub.ends("up", "Halted"), "canary", "Failed", "reverted, because no agent was running on 2 after 2s");
    assert_eq!([&canary, &other, &third].map(Machine::boots), ["1 2 1", "1", "1"]);
    hub.waveguide("describe node canary").says(0, "this is version 2").says(0, "the radio is silent");
    canary.agent("status").says(0, "Rejected: 2");
    hub.waveguide("rollout retry up --outages").says(2, "no node");

    hub.waveguide("rollout abort up").ok();
    hub.roll_out("again", "v2", "targets: [canary]");
    says(&hub.ends("again", "Halted"), "canary", "Failed", "Rejected");
    hub.waveguide("rollout retry again").ok();
    until("it has tried again", || canary.boots() == "1 2 1 2 1");
}

#[test]
fn an_unhealthy_image_reverts_and_a_failed_reboot_changes_nothing() {
    let hub = Hub::start(Store::Embedded);
    let [sick] = Machine::join(&hub, ["sick"], &Build { has_boot_loader: true, ..Build::with("trial: 10s") });
    let edit =
        |script: &str| Build { setup: format!("sed -i '{script}' node.yaml"), ..Build::with("rebootTimeout: 2s") };
    let [refusing] = Machine::join(&hub, ["refusing"], &edit("s/^reboot:.*/reboot: echo not today; false/"));
    let [idle] = Machine::join(&hub, ["idle"], &edit("s/^reboot:.*/reboot: exit 0/"));
    hub.release("2", "sick");
    hub.roll_out("up", "v2", "maxConcurrency: 3, maxFailures: 3");
    let status = hub.ends("up", "Failed");
    says(
        &status,
        "sick",
        "Failed",
        "the health command did not pass on 2 within 10s: exit status: 1: the radio is silent",
    );
    says(&status, "refusing", "Failed", "COMMIT_FAILED: the reboot command failed: not today");
    says(&status, "idle", "Failed", "COMMIT_FAILED: it had not rebooted");
    assert_eq!(
        [sick.boots(), refusing.read("slots/current/version"), idle.read("slots/current/version")],
        ["1 2 1", "1", "1"]
    );
}

#[test]
fn a_person_confirms_or_reverts_without_the_hub() {
    let mut hub = Hub::start(Store::Embedded);
    let [kept, left] = Machine::join(&hub, ["kept", "left"], &Build::default());
    kept.agent("node check --config node.yaml").says(0, "knows this node as kept");
    kept.agent("confirm").says(2, "no image is on trial");
    kept.agent("revert").says(2, "nothing to go back to");
    hub.release("2", "sick");
    hub.roll_out("up", "v2", "maxConcurrency: 2, maxFailures: 2");
    ["kept", "left"].iter().for_each(|name| hub.node_shows(name, "trial", "OnTrial"));
    hub.process.kill();

    kept.agent("node check --config node.yaml").says(1, "the radio is silent").says(1, "cannot reach");
    kept.agent("status").says(0, "It reverts in").says(0, "on trial");
    kept.agent("confirm").says(0, "2 is confirmed");
    left.agent("revert --reason fog");
    until("both trials have ended", || [&kept, &left].iter().all(|it| !it.file("state/trial").exists()));
    assert_eq!([kept.boots(), left.boots()], ["1 2", "1 2 1"]);
    kept.agent("revert");
    until("the confirmed one is back too", || kept.boots() == "1 2 1");
    hub.restart();
    let status = hub.ends("up", "Failed");
    says(&status, "left", "Failed", "someone on the node left 2: fog");
    says(&status, "kept", "Failed", "someone on the node left 2");
}

#[test]
fn reverts_in_an_outage_of_the_hub_are_retried_together() {
    let mut hub = Hub::start(Store::Embedded);
    let machines = Machine::join(&hub, ["a", "b"], &Build { has_boot_loader: true, ..Build::with("trial: 15s") });
    hub.release("2", "");
    hub.roll_out("up", "v2", "maxConcurrency: 2, images: {rebootDelay: 4s}");
    ["a", "b"].iter().for_each(|name| hub.node_shows(name, "trial", "Rebooting"));
    hub.process.kill();
    until("both have reverted", || machines.iter().all(|it| it.boots() == "1 2 1"));
    hub.restart();
    hub.shows(&format!("{ROLLOUTS}/up"), "/status/counts/outages", 2);
    says(&hub.ends("up", "Halted"), "a", "Failed", "in an outage: the hub was away");
    hub.comes_to_say("describe node a", "outage");
    hub.waveguide("rollout retry up --outages").ok();
    hub.ends("up", "Complete");
    assert_eq!(
        machines.each_ref().map(|it| (it.boots(), it.read("flashes"))),
        [(); 2].map(|()| ("1 2 1 2".into(), "2".into()))
    );
}

#[test]
fn an_image_that_cannot_keep_its_slot_or_fills_the_disk_reverts_once() {
    if !is_isolated("true") {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let build = Build { has_boot_loader: true, ..Build::with("trial: 8s") };
    let setup = "sed -i 's|keep: cd $MACHINE|& \\&\\& test ! -e root/new|' node.yaml".into();
    let [unkept] = Machine::join(&hub, ["unkept"], &Build { setup, ..build.clone() });
    let setup = "mkdir state; mount -t tmpfs -o size=4m none state".into();
    let early_boot = "[ ! -e slots/once ] || cat /dev/zero >state/filler".into();
    let [full] = Machine::join(
        &hub,
        ["full"],
        &Build { setup, early_boot, settings: "trial: 8s\nreserve: 100KiB".into(), ..build },
    );
    hub.release("2", "new");
    hub.roll_out("keep", "v2", "targets: [unkept]");
    hub.release("3", "sick");
    hub.roll_out("fill", "v3", "targets: [full]");
    says(&hub.ends("keep", "Halted"), "unkept", "Failed", "could not make its slot the permanent one");
    says(&hub.ends("fill", "Halted"), "full", "Failed", "the health command did not pass");
    assert_eq!([unkept.boots(), full.boots()], ["1 2 1", "1 3 1"]);
    sh(&format!("umount -l {}", full.file("state").display()));
}

#[test]
fn a_revert_during_a_stages_soak_halts_the_rollout() {
    let hub = Hub::start(Store::Embedded);
    let machines = Machine::join(&hub, ["a", "b"], &Build::default());
    hub.release("2", "");
    hub.roll_out("up", "v2", "stages: [{name: early, percent: 50, soak: 1h}]");
    hub.reaches("up", "Soaking");
    let early = machines.iter().find(|it| it.boots() == "1 2").unwrap();
    early.agent("revert");
    says(&hub.ends("up", "Halted"), &early.name, "Failed", "someone on the node left 2");
}

#[test]
fn a_node_whose_links_stay_dead_is_acknowledged_only_if_they_are_skipped() {
    let hub = Hub::start(Store::Embedded);
    let [_pop] = Machine::join(&hub, ["pop"], &Build::default());
    let radio = "--neighbours-command 'test -e $MACHINE/root/deaf || echo pop' --neighbours-interval 1s";
    let mast =
        Machine::start(&hub, "mast", &format!("--name mast --join {} {radio}", hub.token("")), &Build::default());
    hub.apply("{apiVersion: waveguide.dev/v1alpha1, kind: Topology, metadata: {name: t}, spec: {gateways: [pop], links: [{a: pop, b: mast}]}}");
    let hears_pop = || hub.shows(&format!("{REPORTS}/mast"), "/observed/neighbours/alive/0", "pop");
    hears_pop();
    hub.release("2", "deaf");
    hub.roll_out("strict", "v2", "targets: [mast]");
    hub.comes_to_say("why mast", "none of its links is alive");
    hub.waveguide("rollout abort strict").ok();
    hub.node_shows("mast", "revert/cause", "Withdrawn");
    hears_pop();
    hub.roll_out("lenient", "v2", "targets: [mast], images: {skipLinks: [{a: pop, b: mast}]}");
    // The rollout ends a minute later, as the gate still holds the route for the dead link.
    hub.shows(&format!("{ROLLOUTS}/lenient"), "/status/counts/done", 1);
    assert_eq!(mast.boots(), "1 2 1 2");
}

#[test]
fn a_node_with_only_busybox_reverts_and_upgrades() {
    if !has("busybox") {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    // The machine's own boot needs cksum, which not every BusyBox has.
    let setup = "mkdir bin; ln -s $(command -v cksum) bin; busybox --install -s bin".into();
    let early_boot = "PATH=$MACHINE/bin".into();
    let [node] = Machine::join(&hub, ["node"], &Build { setup, early_boot, ..Build::with("trial: 10s") });
    hub.release("2", "no-agent");
    hub.roll_out("bad", "v2", "");
    says(&hub.ends("bad", "Halted"), "node", "Failed", "no agent was running on 2");
    hub.waveguide("rollout abort bad").ok();
    hub.release("3", "");
    hub.roll_out("good", "v3", "");
    hub.ends("good", "Complete");
    assert_eq!(node.boots(), "1 2 1 3");
}
