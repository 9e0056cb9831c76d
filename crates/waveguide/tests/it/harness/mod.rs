//! Hubs, agents and API servers as child processes on loopback.

mod browser;
mod chart;
mod config;
mod console;
mod documents;
mod flaky;
mod hub;
mod kubernetes;
mod machine;
mod network;
mod ocm;
mod pair;
mod pests;
mod player;
mod process;
mod reference;
mod registry;
mod relay;
mod repository;
mod server;
mod web;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use chart::Release;
pub use config::*;
pub use console::*;
pub use documents::*;
pub use flaky::Flaky;
pub use hub::{Hub, Store};
pub use kubernetes::Kubernetes;
pub use machine::*;
pub use network::*;
pub use ocm::*;
pub use pair::*;
pub use pests::*;
pub use player::{Player, Session};
pub use process::*;
pub use reference::*;
pub use registry::{Registry, files_in};
pub use relay::Relay;
pub use repository::Repository;
pub use server::Server;
pub use web::{Web, serve_folder};

/// Makes `name::embedded` and `name::kubernetes` from `fn name(Store)`.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::harness::{Store, has_kubernetes};

            #[test]
            fn embedded() {
                super::$name(Store::Embedded);
            }

            #[test]
            fn kubernetes() {
                if has_kubernetes() {
                    super::$name(Store::Kubernetes);
                }
            }
        }
    )*};
}

/// Waits for a condition. A check that starts a program is costly, and must leave the cores to what it waits for.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    let mut asked = began;
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep((asked.elapsed() * 3).clamp(Duration::from_millis(50), Duration::from_millis(500)));
        asked = Instant::now();
    }
}

/// `scripts/test` lists what is written here.
fn skip(why: &str) {
    let line = format!("{}: {why}\n", std::thread::current().name().unwrap_or_default());
    match std::env::var_os("WAVEGUIDE_SKIPPED") {
        Some(path) => std::fs::File::options().create(true).append(true).open(path).unwrap().write_all(line.as_bytes()),
        None => write!(std::io::stderr(), "skipped {line}"),
    }
    .unwrap();
}

/// An older one needs schemas in OpenAPI 2, which the embedded store does not serve.
fn is_recent_kubectl() -> bool {
    let version = run(command("kubectl").args(["version", "--client", "-o", "json"]), "").out;
    let minor = version.split_once("\"v1.").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    minor >= Some(30)
}

pub fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let why = if !std::env::split_paths(&path).any(|folder| folder.join(program).is_file()) {
        format!("{program} is not on PATH")
    } else if program == "kubectl" && !is_recent_kubectl() {
        "kubectl is older than 1.30".into()
    } else {
        return true;
    };
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}, and CI=true allows no skip");
    skip(&why);
    false
}

/// Runs the calling test anew in a network and a mount namespace of its own, and says whether this is that run. No
/// package can give a kernel that lacks `needs`, so the test is then skipped even in CI.
pub fn is_isolated(needs: &str) -> bool {
    if std::env::var_os("WAVEGUIDE_ISOLATED").is_some() {
        sh("ip link set lo up && mount -t tmpfs none /run");
        return true;
    } else if !has("ip") {
        return false;
    } else if run(command("unshare").args(["-nm", "sh", "-c", needs]), "").code != 0 {
        skip(&format!("it needs root, namespaces, and that `{needs}` passes"));
        return false;
    }
    let mut again = std::process::Command::new("unshare");
    again.arg("-nm").arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let ran = run(again.env("WAVEGUIDE_ISOLATED", "1"), "");
    assert!(ran.code == 0 && ran.out.contains("1 passed"), "{}{}", ran.out, ran.err);
    false
}

/// No package can give that, so the test is skipped even in CI.
pub fn is_root() -> bool {
    let is_root = sh("id -u").trim() == "0";
    (!is_root).then(|| skip("it needs root"));
    is_root
}

pub fn has_kubernetes() -> bool {
    ["etcd", "kube-apiserver", "kubectl"].into_iter().all(has)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Other projects' files, which this one holds no copy of.
pub fn samples() -> Option<PathBuf> {
    let folder = repository().join("../shared/data");
    folder.is_dir().then_some(folder).or_else(|| {
        skip("the sample files in ../shared/data are absent");
        None
    })
}
