//! SIGKILL at every step, and a power cut too.

use serde_json::Value;

use crate::harness::*;

const PREPARE: &str = "ordered downloading downloaded flash-recorded flashing flash-ended flashed";
const COMMIT: &str = "admitted trial-written watching on-trial judged decided trial-ended concluded";
const REVERT: &str = "on-trial reverting trial-ended concluded";
/// Inside the slots' own commands, where the agent has no part.
const COMMANDS: &str = "half-flashed flash-done before-try after-try before-keep after-keep";

/// A machine for each step, all in one rollout. `check` gets each with its step, and what the rollout says of it.
fn run_through(steps: &str, cuts_power: bool, marks: &str, fields: &str, check: impl Fn(&str, &Machine, &str)) {
    let hub = Hub::start(Store::Embedded);
    let settings = if marks.is_empty() { "" } else { "trial: 12s" };
    let (token, build) = (hub.token(""), Build { has_boot_loader: true, ..Build::with(settings) });
    let start = |step| Machine::start(&hub, step, &format!("--name {step} --join {token}"), &build);
    let machines = Vec::from_iter(steps.split(' ').map(start));
    for machine in &machines {
        hub.node_shows(&machine.name, "running/version", "1");
        until("it has its first orders", || machine.read("state/state.json").contains(r#""node":"#));
        machine.touch(&format!("crash/{}", machine.name));
        cuts_power.then(|| machine.touch("power-cuts"));
    }
    hub.release("2", marks);
    hub.roll_out("up", "v2", &format!("maxConcurrency: 100%, maxFailures: 100%, {fields}"));
    hub.waveguide("rollout status up --watch --timeout 150s");
    let status = hub.waveguide("rollout status up -o json").out;
    let status: Value = serde_json::from_str(&status).unwrap();
    for machine in &machines {
        let (step, state) = (&machine.name, status["targets"][&machine.name]["state"].as_str().unwrap());
        assert!(!machine.file(&format!("crash/{step}")).exists(), "{step} was never reached");
        until(&format!("{step} has no trial: {status:#}"), || !machine.file("state/trial").exists());
        let running = machine.read("root/version");
        hub.node_shows(step, "running/version", running.as_str());
        assert_eq!(state, if running == "2" { "Complete" } else { "Failed" }, "{step}: {status:#}");
        assert!(!machine.boots().contains("broken") && !machine.file("slots/once").exists(), "{step}");
        assert_eq!(machine.read("slots/default/version"), running, "{step}");
        check(step, machine, status["targets"][step]["message"].as_str().unwrap());
    }
}

#[test]
fn an_agent_that_is_killed_flashes_and_reboots_once() {
    for (steps, fields) in [
        (&*format!("{PREPARE} {COMMIT}"), ""),
        ("torrenting", "images: {transport: BitTorrent, downloadLimit: 200000}"),
    ] {
        run_through(steps, false, "", fields, |step, machine, _| {
            assert_eq!([machine.boots(), machine.read("flashes")], ["1 2", "2"], "{step}");
        });
    }
}

#[test]
fn a_power_cut_leaves_a_whole_image_and_a_true_status() {
    run_through(&format!("{PREPARE} {COMMIT} {COMMANDS}"), true, "", "", |step, machine, message| {
        let (version, text) = match step {
            "trial-written" | "before-try" => ("1", "it restarted before it had chosen the other slot"),
            "on-trial" | "judged" | "before-keep" => ("1", "2 restarted during its trial"),
            // The watchdog was at work beside the agent, and may have got either side of its next step.
            "watching" | "decided" => return,
            _ => ("2", "healthy"),
        };
        assert!(machine.read("root/version") == version && message.contains(text), "{step}: {message}");
    });
}

#[test]
fn a_revert_ends_on_the_old_image_wherever_it_is_cut_short() {
    for (steps, cuts_power) in [(REVERT, false), (&*format!("{REVERT} before-keep after-keep"), true)] {
        run_through(steps, cuts_power, "sick", "", |step, machine, message| {
            assert!(machine.boots().starts_with("1 2 1") && message.contains("reverted, because"), "{step}: {message}");
        });
    }
}

#[test]
fn a_hub_that_is_killed_after_each_of_its_writes_ends_the_rollout() {
    let mut hub = Hub::start(Store::Embedded);
    let points = hub.file("crash");
    std::fs::create_dir(&points).unwrap();
    hub.launch.env("WAVEGUIDE_CRASH_DIR", &points);
    hub.restart();
    let arm = |point: &str| std::fs::write(points.join(point), "").unwrap();

    let file = hub.archive("v2", "2", "", 600_000);
    hub.sign(&file, "--version 2");
    for point in ["downloading", "hub-shelved"] {
        arm(point);
        assert_eq!(hub.waveguide(&format!("image add {file}")).code, 2);
        hub.process.ended();
        hub.restart();
    }
    hub.waveguide(&format!("image add {file}")).ok();

    // Each round has a node and a rollout of its own, and lets one more write of a ledger, an order or a status pass.
    let kills = (0..).take_while(|passes| {
        let name = format!("round-{passes}");
        let [node] = Machine::join(&hub, [&name], &Build { has_boot_loader: true, ..Build::default() });
        until("it has its first orders", || node.read("state/state.json").contains(r#""node":"#));
        std::fs::write(points.join("hub-wrote"), passes.to_string()).unwrap();
        let (rollout, path) = (image_rollout(&name, "v2", &format!("targets: [{name}]")), format!("{ROLLOUTS}/{name}"));
        hub.waveguide_with("apply -f -", &rollout);
        until("the hub dies or is done", || {
            hub.get(&path)["status"]["phase"] == "Complete" || !hub.process.is_running()
        });
        let is_killed = std::fs::remove_file(points.join("hub-wrote")).is_err();
        hub.restart();
        hub.ends(&name, "Complete");
        assert_eq!([node.boots(), node.read("flashes")], ["1 2", "2"], "{name}");
        is_killed
    });
    let kills = kills.count();
    println!("the hub was killed after {kills} writes");
    assert!(kills >= 10, "{kills}");

    arm("hub-unshelved");
    hub.waveguide("image delete v2");
    hub.process.ended();
    hub.restart();
    hub.comes_to_say("image list", "There is no image");
}
