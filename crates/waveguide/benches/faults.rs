//! Rollouts under kills, partitions, full disks, jumping clocks and changes of leader. `docs/benchmark.md` has the
//! method. An argument is the seed.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;
#[path = "../tests/it/ordeal/mod.rs"]
mod ordeal;

use std::process::{Command, ExitCode};

use harness::*;
use ordeal::Fault::{self, *};
use ordeal::Rig;

const ISOLATED: &str = "WAVEGUIDE_ISOLATED";
/// Agents pause longer after each loss of their hub. A power cut now and then starts them afresh.
const EMBEDDED: &[(Fault, usize)] = &[
    (KillHub, 60),
    (KillAgent, 120),
    (PowerCut, 20),
    (Partition, 10),
    (HubDiskFull, 5),
    (AgentDiskFull, 10),
    (HubClockJump, 10),
    (AgentClockJump, 10),
];
const KUBERNETES: &[(Fault, usize)] = &[(KillHub, 15), (KillAgent, 30), (PowerCut, 5), (FreezeLeader, 10)];

fn run(store: Store, plan: &[(Fault, usize)], seed: u64) -> bool {
    let mut rig = Rig::start(store, seed, store == Store::Embedded);
    let mut faults = Vec::from_iter(plan.iter().flat_map(|(fault, count)| [*fault].repeat(*count)));
    rig.random.shuffle(&mut faults);
    let mut faults = faults.into_iter();
    while faults.len() > 0 {
        rig.round(&mut faults);
    }
    let (counts, verdict) = (rig.counts.clone(), rig.verdict());
    println!(
        "{} store, seed {seed}\n{counts:?}\n{verdict:#?}",
        if store == Store::Embedded { "Embedded" } else { "Kubernetes" }
    );
    verdict.broken.is_empty()
}

fn main() -> ExitCode {
    assert!(
        has_kubernetes() && has("faketime") && has("ip"),
        "this needs etcd, kube-apiserver, kubectl, faketime and ip"
    );
    // Its disks are mounts that nothing else sees.
    if std::env::var_os(ISOLATED).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "-nm"]).arg(std::env::current_exe().unwrap()).args(std::env::args().skip(1));
        return ExitCode::from(u8::from(!again.env(ISOLATED, "1").status().unwrap().success()));
    }
    sh("ip link set lo up");
    let seed = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1);
    let runs = [(Store::Embedded, EMBEDDED), (Store::Kubernetes, KUBERNETES)];
    let runs = runs.map(|(store, plan)| std::thread::spawn(move || run(store, plan, seed)));
    ExitCode::from(u8::from(runs.map(|it| it.join().unwrap_or(false)).contains(&false)))
}
