//! Images that a node must not take, and downloads that go wrong.

use super::says;
use crate::harness::*;

/// Checks that the rollout fails so, and leaves the machine as it was.
#[track_caller]
fn fails(hub: &Hub, machine: &Machine, rollout: &str, text: &str) {
    says(&hub.ends(rollout, "Halted"), &machine.name, "Failed", text);
    hub.waveguide(&format!("rollout abort {rollout}")).ok();
    let is_whole = sh(&format!("cd {}; cksum <payload", machine.file("slots/current").display()));
    assert_eq!(
        [machine.boots(), machine.read("slots/current/version"), machine.read("slots/current/sum")],
        ["1", "1", is_whole.trim()]
    );
}

#[test]
fn a_truncated_altered_endless_or_missing_download_is_named() {
    let hub = Hub::start(Store::Embedded);
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    for (version, damage, text) in [
        ("2", "truncate -s 100000", "Truncated"),
        ("3", "printf oops | dd conv=notrunc bs=1 seek=300000 of=", "DigestMismatch"),
        ("4", "truncate -s 1T", "TooLarge"),
        ("5", "rm", "NotFound"),
    ] {
        let (file, name) = (hub.release(version, ""), format!("v{version}"));
        // The rollout pins the file, and a hold-up lets it be damaged before the node asks.
        hub.roll_out(
            "first",
            "",
            &format!("steps: [{{image: {name}}}], images: {{attempts: 1, downloadLimit: 16384}}"),
        );
        hub.node_shows("node", "next/version", version);
        hub.roll_out(&name, &name, "images: {attempts: 1}");
        hub.waits("node", &name, "HeldByRollout");
        sh(&format!("{damage}{}{}", if damage.ends_with('=') { "" } else { " " }, file.display()));
        hub.waveguide("delete rollout first").ok();
        fails(&hub, &node, &name, &format!("DOWNLOAD_FAILED: {text}"));
    }
    assert_eq!(node.read("slots/b/version"), "");
}

#[test]
fn a_full_disk_is_named() {
    if !is_isolated("true") {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let setup = "mkdir state; mount -t tmpfs -o size=4m none state; mount -t tmpfs -o size=300k none slots/b".into();
    let [node] =
        Machine::join(&hub, ["node"], &Build { setup, has_boot_loader: true, ..Build::with("reserve: 100KiB") });
    hub.release_with("huge", "2", "", "", 5 << 20);
    hub.roll_out("before", "huge", "");
    fails(&hub, &node, "before", "DOWNLOAD_FAILED: NoSpace");

    hub.release("3", "");
    hub.roll_out("during", "v3", "images: {downloadLimit: 100000}");
    until("the download has begun", || hub.node("node")["reason"].as_str().is_some_and(|it| it.contains("HTTPS")));
    let filler = node.file("state/filler").display().to_string();
    sh(&format!("cat /dev/zero >{filler} || true"));
    fails(&hub, &node, "during", "DOWNLOAD_FAILED: NoSpace");

    std::fs::remove_file(filler).unwrap();
    hub.roll_out("slot", "v3", "");
    fails(&hub, &node, "slot", "FLASH_FAILED");
    sh(&format!("umount -l {} {}", node.file("state").display(), node.file("slots/b").display()));
}

#[test]
fn an_unsigned_foreign_or_older_image_is_refused_unless_allowed() {
    let hub = Hub::start(Store::Embedded);
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    let bare = hub.archive("bare", "2", "", 1000);
    hub.waveguide(&format!("image add {bare} --version 2")).says(0, "no signature");
    let (forged, stranger) = (hub.archive("forged", "3", "", 1000), hub.file("stranger").display().to_string());
    for words in [
        format!("keygen {stranger}"),
        format!("sign {forged} --key {stranger}.key --version 3"),
        format!("add {forged}"),
    ] {
        hub.waveguide(&format!("image {words}")).ok();
    }
    hub.release_with("foreign", "4", "", "--board puma", 1000);
    hub.release_with("older", "0.9", "", "", 1000);
    for (image, text) in
        [("bare", "Unsigned"), ("forged", "BadSignature"), ("foreign", "WrongBoard"), ("older", "Downgrade")]
    {
        hub.roll_out(image, image, "");
        fails(&hub, &node, image, text);
    }
    // A hub that lies about the version gets no downgrade past the signature.
    let path = "/apis/waveguide.dev/v1alpha1/images/older/status";
    hub.call("PATCH", path, serde_json::json!({"status": {"file": {"version": "9"}}}), 200);
    hub.roll_out("lie", "older", "");
    fails(&hub, &node, "lie", "does not cover");
    hub.call("PATCH", path, serde_json::json!({"status": {"file": {"version": "0.9"}}}), 200);

    hub.roll_out("up", "", "steps: [{image: foreign, allowWrongBoard: true}, {image: older, allowDowngrade: true}]");
    hub.ends("up", "Complete");
    let [trusting] = Machine::join(&hub, ["trusting"], &Build::with("allowUnsigned: true"));
    hub.roll_out("lab", "bare", "targets: [trusting]");
    hub.ends("lab", "Complete");
    assert_eq!([node.boots(), trusting.boots()], ["1 4 0.9", "1 2"]);

    hub.roll_out("late", "bare", "targets: [node]");
    hub.ends("late", "Halted");
    hub.sign(&bare, "--version 2");
    hub.waveguide(&format!("image add {bare}")).ok();
    hub.waveguide("rollout retry late").ok();
    hub.ends("late", "Complete");
}

#[test]
fn a_download_resumes_and_bittorrent_gives_way_to_https() {
    let hub = Hub::start_with(Store::Embedded, "127.0.0.1", "--no-bittorrent --image-downloads 1 --image-rate 1MiB");
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    hub.release_with("big", "2", "", "", 4 << 20);
    hub.roll_out("up", "big", "images: {transport: BitTorrent, only: Prepare}");
    let sent = || hub.metric(r#"image_sent_bytes_total{transport="https"}"#);
    until("half is there", || sent() > 2 << 20);
    node.touch("crash/downloading");
    hub.ends("up", "Complete");
    assert!(!node.file("crash/downloading").exists() && sent() < 6 << 20, "{}", sent());
    assert_eq!([node.read("slots/b/version"), node.boots()], ["2", "1"]);
}

#[test]
fn a_node_that_waits_for_a_place_to_download_uses_up_no_try() {
    let hub = Hub::start_with(Store::Embedded, "127.0.0.1", "--image-downloads 1 --image-rate 150KiB");
    let machines = Machine::join(&hub, ["a", "b"], &Build::default());
    hub.release("2", "");
    hub.roll_out("up", "v2", "images: {only: Prepare, attempts: 1}");
    hub.ends("up", "Complete");
    assert_eq!(machines.iter().filter(|it| it.read("agent.log").contains("503 Service Unavailable")).count(), 1);
}
