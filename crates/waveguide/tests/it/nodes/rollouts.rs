//! What a Rollout does with images.

use super::says;
use crate::harness::*;

on_both_stores!(mixed_boards_prepare_commit_later_and_roll_back);

fn mixed_boards_prepare_commit_later_and_roll_back(store: Store) {
    let hub = Hub::start(store);
    let [x] = Machine::join(&hub, ["x"], &Build { is_whole: true, ..Build::with("board: puma") });
    let [y] = Machine::join(&hub, ["y"], &Build { has_boot_loader: true, ..Build::with("board: rev5") });
    let [z] = Machine::join(&hub, ["z"], &Build::with("board: other"));
    hub.release_with("puma", "2.1", "", "--board puma", 1000);
    hub.release_with("rev5", "2.2", "", "--board rev5", 1000);
    hub.waveguide_with("plan -f -", &image_rollout("up", "puma", ""))
        .says(0, "no step's image is for the boards of: y, z");
    hub.roll_out("up", "", "steps: [{image: puma}, {image: rev5}], images: {approval: Manual}");
    hub.reaches("up", "AwaitingCommit");
    hub.shows("/apis/waveguide.dev/v1alpha1/managednodes/y", "/status/nextVersion", "2.2");
    assert_eq!([&x, &y, &z].map(Machine::boots), ["1"; 3]);
    hub.waveguide("delete image puma").says(2, "in use by default/up");
    hub.waveguide("rollout commit up").ok();
    says(&hub.ends("up", "Complete"), "z", "Skipped", "its board, other");
    hub.waveguide("status").says(0, "2.1");
    hub.waveguide("rollout rollback up").ok();
    hub.ends("up", "RolledBack");
    assert_eq!([&x, &y, &z].map(Machine::boots), ["1 2.1 1", "1 2.2 1", "1"]);
}

#[test]
fn a_standing_rollout_catches_up_new_nodes_and_leaves_those_that_went_back() {
    let hub = Hub::start(Store::Embedded);
    let [first] = Machine::join(&hub, ["first"], &Build::default());
    hub.release("2", "");
    hub.roll_out("up", "v2", "");
    hub.ends("up", "Complete");
    hub.waveguide("rollout rollback up").ok();
    hub.ends("up", "RolledBack");
    hub.roll_out("golden", "v2", "standing: true");
    hub.reaches("golden", "Standing");
    let late = Machine::start(&hub, "late", &format!("--name late --join {}", hub.token("")), &Build::default());
    hub.waits("late", "golden", "Complete");
    hub.waveguide("why first").says(0, "it was rolled back");
    assert_eq!([first.boots(), late.boots()], ["1 2 1", "1 2"]);
    hub.waveguide("node retry first").says(0, "may take 2 again");
    hub.waits("first", "golden", "Complete");
    assert_eq!(first.boots(), "1 2 1 2");

    hub.waveguide("rollout pause golden").ok();
    let [prepared] = Machine::join(&hub, ["prepared"], &Build::default());
    hub.release("3", "");
    hub.roll_out("tonight", "v3", "targets: [prepared], images: {only: Prepare}");
    hub.ends("tonight", "Complete");
    hub.waveguide("rollout resume golden").ok();
    hub.waits("prepared", "golden", "HeldByRollout");
    hub.roll_out("tomorrow", "v3", "targets: [prepared], images: {only: Commit}");
    hub.ends("tomorrow", "Complete");
    assert_eq!(prepared.boots(), "1 3");
}

#[test]
fn a_budget_a_freeze_and_a_hold_stop_the_commit_but_not_the_prepare() {
    let hub = Hub::start(Store::Embedded);
    let [held, free] = Machine::join(&hub, ["held", "free"], &Build::default());
    held.agent("hold --reason climbing").ok();
    hub.apply("{apiVersion: waveguide.dev/v1alpha1, kind: DisruptionBudget, metadata: {name: none}, spec: {selector: {}, maxUnavailable: 0}}");
    hub.release("2", "");
    hub.roll_out("up", "v2", "maxConcurrency: 2");
    ["held", "free"].iter().for_each(|name| hub.node_shows(name, "status", "FLASHED"));
    hub.waits("free", "up", "Impossible");
    hub.apply("{apiVersion: waveguide.dev/v1alpha1, kind: MaintenanceWindow, metadata: {name: frozen}, spec: {selector: {}, freezes: [{from: '2020-01-01T00:00:00', until: '2100-01-01T00:00:00'}]}}");
    hub.waveguide("delete disruptionbudget none").ok();
    hub.waits("free", "up", "Freeze");
    assert_eq!(free.boots(), "1");
    hub.waveguide("delete maintenancewindow frozen").ok();
    hub.waits("free", "up", "Complete");
    hub.waits("held", "up", "Hold");
    assert_eq!(held.boots(), "1");
    held.agent("release").ok();
    hub.ends("up", "Complete");
}

#[test]
fn two_images_follow_each_other_and_an_abort_ends_a_trial() {
    let hub = Hub::start(Store::Embedded);
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    hub.release("2", "");
    hub.release("3", "sick");
    hub.roll_out("up", "", "steps: [{image: v2}, {image: v3}]");
    hub.node_shows("node", "running/version", "3");
    hub.waveguide("rollout abort up").ok();
    hub.node_shows("node", "revert/cause", "Withdrawn");
    assert!(node.boots() == "1 2 3 2" && hub.node("node")["rejected"].is_null());
    hub.shows(LEDGER, "/spec/grants", serde_json::Value::Null);
}

#[test]
fn the_charts_hub_may_enrol_and_upgrade_a_node() {
    if !has_kubernetes() || !has("helm") {
        return;
    }
    let hub = Hub::from_chart("hub.imageClaim=images");
    let node = Machine::start(
        &hub,
        "node",
        &format!("--join {} --mac 02:00:00:00:00:0a", hub.token("--nodes")),
        &Build::default(),
    );
    hub.is("node-02000000000a", "AwaitingApproval");
    hub.waveguide("node approve --all").ok();
    hub.is("node-02000000000a", "Available");
    let file = hub.release("2", "");
    assert!(hub.file("claim").join(file.file_name().unwrap()).exists());
    hub.roll_out("up", "v2", "images: {transport: BitTorrent}");
    hub.ends("up", "Complete");
    assert_eq!(node.boots(), "1 2");
    assert!(!hub.process.log().contains("forbidden"));
}

#[test]
fn the_old_images_health_does_not_count_in_a_trial() {
    let hub = Hub::start(Store::Embedded);
    // The agent runs on through the reboot.
    let setup = "sed -i -e 's,^health: .*,health: test ! -e $MACHINE/slots/current/slow || sleep 25,' \
                 -e 's,^reboot: .*,reboot: cat /proc/sys/kernel/random/uuid >$MACHINE/boot_id,' node.yaml";
    let [node] = Machine::join(&hub, ["node"], &Build { setup: setup.into(), ..Build::default() });
    hub.release("2", "slow");
    hub.roll_out("up", "v2", "");
    hub.shows(LEDGER, "/spec/grants/node/work/message", "its health command fails: it has not answered yet");
    hub.waveguide("rollout abort up").ok();
    hub.node_shows("node", "revert/cause", "Withdrawn");
    assert_eq!(node.read("slots/current/version"), "1");
}

#[test]
fn a_hold_keeps_back_a_delayed_reboot() {
    let hub = Hub::start(Store::Embedded);
    let [held, free] = Machine::join(&hub, ["held", "free"], &Build::default());
    hub.release("2", "");
    hub.roll_out("up", "v2", "maxConcurrency: 2, images: {rebootDelay: 8s}");
    hub.node_shows("held", "trial", "Rebooting");
    held.agent("hold --reason climbing").ok();
    hub.waits("free", "up", "Complete");
    assert_eq!([held.boots(), free.boots()], ["1", "1 2"]);
    hub.waveguide("why held").says(0, "a hold on the node keeps back its reboot");
    held.agent("release").ok();
    hub.ends("up", "Complete");
}

#[test]
fn pilots_come_from_the_smallest_branch_that_can_go() {
    let hub = Hub::start(Store::Embedded);
    let [pop, a, a_end, b, b_end, c, c_end] = ["pop", "a", "a-end", "b", "b-end", "c", "c-end"];
    let links = [(pop, a), (a, a_end), (pop, b), (b, b_end), (pop, c), (c, c_end)];
    let links = links.map(|(a, b)| format!("{{a: {a}, b: {b}}}")).join(", ");
    let machines = linked(&hub, [pop, a, a_end, b, b_end, c, c_end], &links);
    hub.release("2", "");
    let stages =
        "[{name: leaf, pilot: Leaf}, {name: relay, pilot: Relay}, {name: rest, percent: 100, approval: Manual}]";
    hub.roll_out("up", "v2", &format!("stages: {stages}, skipUnreachable: true, images: {{approval: Manual}}"));
    hub.reaches("up", "AwaitingCommit");
    // Both come after the rollout has started.
    let [_pop, _a, held, _b, lost, relay, leaf] = machines;
    held.agent("hold --reason climbing").ok();
    drop(lost);
    hub.is(b_end, "Unreachable");
    until("the hub knows of the hold", || hub.get(&format!("{REPORTS}/{a_end}")).to_string().contains("climbing"));
    hub.waveguide("rollout commit up").ok();
    hub.reaches("up", "AwaitingApproval");
    assert_eq!(hub.get(&format!("{ROLLOUTS}/up"))["status"]["counts"]["done"], 2);
    assert_eq!([leaf.boots(), relay.boots()], ["1 2"; 2]);
}

/// Linked machines behind `pop`. One with the file `dark` gets nowhere in its boot.
fn linked<const N: usize>(hub: &Hub, names: [&str; N], links: &str) -> [Machine; N] {
    let build = Build { early_boot: "while [ -e dark ]; do sleep 0.1; done".into(), ..Build::default() };
    let machines = Machine::join(hub, names, &build);
    hub.apply(&format!("{{apiVersion: waveguide.dev/v1alpha1, kind: Topology, metadata: {{name: t}}, spec: {{gateways: [pop], links: [{links}]}}}}"));
    machines
}

fn darken(hub: &Hub, machine: &Machine) {
    ["dark", "reboot"].iter().for_each(|file| machine.touch(file));
    hub.is(&machine.name, "Unreachable");
}

#[test]
fn a_node_whose_neighbour_was_just_lost_is_no_leaf_and_waits_for_it() {
    let hub = Hub::start(Store::Embedded);
    let links = "{a: pop, b: relay}, {a: relay, b: farm}, {a: farm, b: peak}, {a: pop, b: tower}, {a: tower, b: villa}";
    let [_pop, _relay, _tower, _villa, farm, peak] =
        linked(&hub, ["pop", "relay", "tower", "villa", "farm", "peak"], links);
    hub.release("2", "");
    darken(&hub, &peak);
    for (targets, pilot) in [("relay, farm", "relay"), ("relay, farm, tower, villa", "villa")] {
        let piloted =
            image_rollout("up", "v2", &format!("targets: [{targets}], stages: [{{name: leaf, pilot: Leaf}}]"));
        assert_eq!(hub.waveguide_with("plan -f - -o json", &piloted).json(0)["batches"][0][0], pilot);
    }

    hub.roll_out("up", "v2", "targets: [farm]");
    hub.comes_to_say("why farm", "peak, next to it, is offline");
    assert_eq!(farm.boots(), "1");
    std::fs::remove_file(peak.file("dark")).unwrap();
    hub.ends("up", "Complete");
}

#[test]
fn a_pilot_waits_for_the_only_branch_and_a_rollback_names_whom_it_missed() {
    let hub = Hub::start(Store::Embedded);
    let links = "{a: pop, b: other}, {a: pop, b: relay}, {a: relay, b: end}";
    let [_pop, other, relay, end] = linked(&hub, ["pop", "other", "relay", "end"], links);
    end.agent("hold --reason climbing").ok();
    until("the hub knows of the hold", || hub.get(&format!("{REPORTS}/end")).to_string().contains("climbing"));
    hub.release("2", "");
    let stages = "stages: [{name: relay, pilot: Relay}]";
    hub.roll_out("up", "v2", &format!("targets: [other, relay], {stages}, skipUnreachable: true"));
    hub.waits("relay", "up", "Hold");
    hub.waits("other", "up", "LaterStage");
    end.agent("release").ok();
    hub.ends("up", "Complete");

    darken(&hub, &other);
    hub.waveguide("rollout rollback up").ok();
    let status = hub.ends("up", "RolledBack");
    assert!(status.to_string().contains("not all could be undone on other"), "{status:#}");
    assert_eq!(relay.boots(), "1 2 1");
    says(&status, "other", "Interrupted", "the rollback did not reach it");

    std::fs::remove_file(other.file("dark")).unwrap();
    hub.is("other", "Available");
    hub.waveguide("rollout retry up").ok();
    says(&hub.ends("up", "RolledBack"), "other", "RolledBack", "the image that it ran before");
    assert_eq!(other.boots(), "1 2 2 1");
}
