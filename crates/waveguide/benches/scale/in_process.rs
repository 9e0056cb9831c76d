//! More agents than there are file descriptors. Each size runs in a process of its own, with the hub inside.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use waveguide_api::token::Token;
use waveguide_hub::{Backend, Options};

use crate::harness::*;
use crate::{Results, agents, fleet};

pub const CHILD: &str = "child";
const SIZES: [usize; 2] = [10_000, 100_000];
const COMMANDS: [&str; 5] =
    ["status", "status -o json", "why sim-9996", "get clusters --limit 500", "get targetreports --limit 500 -o json"];

#[derive(Default, Serialize, Deserialize)]
struct Figures {
    seconds: f64,
    /// The peak, and what the hub took before it had any target.
    megabytes: f64,
    empty_megabytes: f64,
    /// Of each command: halfway through the rollout, and the slowest of three after it.
    busy: Vec<f64>,
    idle: Vec<f64>,
}

pub fn run(results: &mut Results) {
    let [small, large] = SIZES.map(|size| {
        println!("{size} clusters in the hub's process");
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args([CHILD, &size.to_string()]).stderr(Stdio::inherit()).output().unwrap();
        let figures: Figures = serde_json::from_slice(&output.stdout).unwrap();
        results.under("a Rollout, with a topology and two budgets", figures.seconds, "s", 120.0);
        results.under("the peak memory of the hub with its agents", figures.megabytes, "MB", 2000.0);
        figures
    });
    for (command, (idle, busy)) in COMMANDS.iter().zip(large.idle.iter().zip(&large.busy)) {
        results.under(&format!("`{command}`"), *idle, "s", 1.0);
        results.show("  in mid-rollout", *busy, "s");
    }
    println!("Both sizes");
    let (growth, added) = ((SIZES[1] / SIZES[0]) as f64, |it: &Figures| it.megabytes - it.empty_megabytes);
    for (what, ratio) in [("time", large.seconds / small.seconds), ("memory", added(&large) / added(&small))] {
        results.under(
            &format!("{what} per target, the greater over the lesser"),
            (ratio / growth).max(growth / ratio),
            "",
            1.5,
        );
    }
}

pub fn child(size: usize) {
    _ = rustix::thread::disable_transparent_huge_pages(true);
    let (runtime, folder) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let options = Options {
        backend: Backend::Embedded(folder.path().into()),
        listen: ([127, 0, 0, 1], 0).into(),
        advertise: Vec::new(),
        certificate_lifetime: Duration::from_secs(86_400),
        min_epoch: 0,
        source_crs: None,
    };
    let hub = runtime.block_on(waveguide_hub::Hub::start(options, Default::default())).unwrap();
    let (api, began) = (Server { kubeconfig: folder.path().join("admin.kubeconfig") }, Instant::now());
    let tell = |what: &str| {
        let megabytes = megabytes(std::process::id(), "VmRSS:");
        eprintln!("  ({what} after {:.0} s, at {megabytes:.0} MB)", began.elapsed().as_secs_f64());
    };
    let mut figures = Figures { empty_megabytes: megabytes(std::process::id(), "VmRSS:"), ..Figures::default() };
    fleet::declare(&api, size);
    tell("declared");
    let (door, token) = (hub.door(), Token::decode(&api.waveguide("token create").ok()).unwrap());
    let names = futures::stream::iter(1..=size).map(|number| format!("sim-{number}"));
    runtime.block_on(names.for_each_concurrent(256, |name| agents::start(&door, &token, name)));
    fleet::await_totals(&api, "/available", size);
    tell("joined");
    fleet::drift(&api, &["p"], size);
    tell("drifted");

    let time = |command: &str| {
        let began = Instant::now();
        api.waveguide(command).ok();
        began.elapsed().as_secs_f64()
    };

    figures.seconds = fleet::roll_out(&api, "r", &rollout("r", "p", "maxConcurrency: 1000"), size, |status| {
        if figures.busy.is_empty() && status["counts"]["done"].as_u64() > Some(size as u64 / 2) {
            figures.busy = COMMANDS.map(time).into();
        }
    });
    fleet::await_totals(&api, "/compliance/compliant", size);
    tell("rolled out");
    let rested = |command| {
        // The hub repeats a costly answer for a while.
        std::thread::sleep(Duration::from_secs(2));
        time(command)
    };
    let asked = COMMANDS.iter().filter(|_| size == SIZES[1]);
    figures.idle = asked.map(|command| [command; 3].map(|it| rested(it)).into_iter().fold(0.0, f64::max)).collect();
    figures.megabytes = megabytes(std::process::id(), "VmHWM:");
    println!("{}", serde_json::to_string(&figures).unwrap());
    runtime.shutdown_background();
}
