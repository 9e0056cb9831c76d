//! How long a large catalog takes to load and resolve, and in how much memory.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use harness::*;
use serde_json::{Value, json};
use waveguide_api::{digest, yaml};

const PACKAGES: usize = 400;
const VERSIONS: usize = 25;
const RUNS: usize = 5;
const TARGET_SECONDS: f64 = 2.0;
const TARGET_MEGABYTES: f64 = 200.0;

/// Shaped like OperatorHub.io's: six APIs and two images a bundle, an icon, and a description on the head. Each bundle
/// requires a range of one package and an API of another, so that the first package brings in all 400.
fn package(number: usize) -> Vec<Value> {
    let (name, csv) = (format!("package-{number}"), |minor: usize| format!("package-{number}.v1.{minor}.0"));
    let api = |package: usize, kind: usize| json!({"group": format!("p{package}.example.com"), "kind": format!("Kind{kind}"), "version": "v1"});
    let entries = (0..VERSIONS).map(|minor| json!({"name": csv(minor), "replaces": minor.checked_sub(1).map(csv), "skipRange": format!(">=1.0.0 <1.{minor}.0")}));
    let icon = json!({"base64data": digest(&name).repeat(150), "mediatype": "image/png"});
    let mut all = vec![
        json!({"schema": "olm.package", "name": name, "defaultChannel": "stable", "icon": icon}),
        json!({"schema": "olm.channel", "package": name, "name": "stable", "entries": Vec::from_iter(entries)}),
    ];
    for minor in 0..VERSIONS {
        let mut properties = Vec::from_iter((0..6).map(|kind| ("olm.gvk", api(number, kind))));
        properties.push(("olm.package", json!({"packageName": name, "version": format!("1.{minor}.0")})));
        let range = json!({"packageName": format!("package-{}", 2 * number + 1), "versionRange": format!("<1.{}.0", minor.max(1))});
        properties.extend((2 * number + 1 < PACKAGES).then_some(("olm.package.required", range)));
        properties.extend((2 * number + 2 < PACKAGES).then(|| ("olm.gvk.required", api(2 * number + 2, 0))));
        properties.extend(
            (minor == VERSIONS - 1)
                .then(|| ("olm.csv.metadata", json!({"description": "A line of description.\n".repeat(400)}))),
        );
        let image = |part: &str| format!("registry.example/{name}-{part}@sha256:{}", digest(csv(minor) + part));
        all.push(json!({
            "schema": "olm.bundle", "package": name, "name": csv(minor), "image": image("bundle"),
            "properties": Vec::from_iter(properties.into_iter().map(|(kind, value)| json!({"type": kind, "value": value}))),
            "relatedImages": [{"name": "", "image": image("bundle")}, {"name": "manager", "image": image("manager")}],
        }));
    }
    all
}

/// The seconds and the peak megabytes of one run.
fn measure(folder: &std::path::Path) -> (f64, f64) {
    let (began, mut peak) = (Instant::now(), 0.0_f64);
    let mut child = waveguide("operator resolve --package package-0 -o json --catalog")
        .arg(folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak = peak.max(kibibytes.unwrap_or(0.0) * 1024.0 / 1e6);
        std::thread::sleep(Duration::from_millis(2));
    }
    let seconds = began.elapsed().as_secs_f64();
    let answer: Value = serde_json::from_reader(child.stdout.unwrap()).unwrap();
    assert_eq!(answer["plans"][0].as_array().unwrap().len(), PACKAGES);
    (seconds, peak)
}

fn main() -> ExitCode {
    let (packages, mut is_met) = (Vec::from_iter((0..PACKAGES).map(package)), true);
    for (title, is_json, per_file) in
        [("YAML, a file a package", false, 1), ("YAML, one file", false, PACKAGES), ("JSON, one file", true, PACKAGES)]
    {
        let (folder, mut bytes) = (tempfile::tempdir().unwrap(), 0);
        for (index, some) in packages.chunks(per_file).enumerate() {
            let texts = some
                .iter()
                .flatten()
                .map(|it| if is_json { format!("{it:#}\n") } else { format!("---\n{}", yaml::write(it)) });
            let text = String::from_iter(texts);
            bytes += text.len();
            std::fs::write(folder.path().join(index.to_string()), text).unwrap();
        }
        let (seconds, peak) =
            (0..RUNS).map(|_| measure(folder.path())).fold((0.0_f64, 0.0_f64), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        println!(
            "{title}, {} MB: at most {seconds:.2} s and {peak:.0} MB in {RUNS} runs (targets: {TARGET_SECONDS}, {TARGET_MEGABYTES})",
            bytes / 1_000_000
        );
        is_met &= seconds < TARGET_SECONDS && peak < TARGET_MEGABYTES;
    }
    ExitCode::from(u8::from(!is_met))
}
