//! What a swarm draws from the hub, and the memory of a node's agent.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use harness::*;

const NODES: usize = 20;
/// Who connects to whom differs from run to run.
const SWARMS: usize = 20;
const SWARM_BYTES: u64 = 64 << 20;
const MOST_COPIES: f64 = 3.0;
const LARGE_BYTES: u64 = 1 << 30;
const IDLE_MEGABYTES: f64 = 20.0;
const BUSY_MEGABYTES: f64 = 64.0;

fn copies(hub: &Hub, transport: &str, bytes: u64) -> f64 {
    hub.metric(&format!("image_sent_bytes_total{{transport=\"{transport}\"}}")) as f64 / bytes as f64
}

fn swarm() -> bool {
    let (hub, names) = (Hub::start(Store::Embedded), std::array::from_fn::<_, NODES, _>(|it| format!("node-{it}")));
    let _machines = Machine::join(&hub, names.each_ref().map(String::as_str), &Build::default());
    hub.release_with("image", "2", "", "", SWARM_BYTES);
    let began = Instant::now();
    hub.roll_out("up", "image", "images: {only: Prepare, transport: BitTorrent}");
    hub.ends("up", "Complete");
    let (seconds, [seeded, direct]) =
        (began.elapsed().as_secs_f64(), ["bittorrent", "https"].map(|it| copies(&hub, it, SWARM_BYTES)));
    println!(
        "{NODES} nodes flashed 64 MiB in {seconds:.0} s; the hub sent {seeded:.2} copies by BitTorrent and {direct:.2} by HTTPS (target: {MOST_COPIES} in all)"
    );
    seeded + direct <= MOST_COPIES
}

fn memory(transport: &str) -> bool {
    let hub = Hub::start(Store::Embedded);
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    let idle = |field| {
        std::thread::sleep(Duration::from_secs(15));
        node.megabytes(field)
    };
    let before = idle("VmHWM:");
    hub.release_with("image", "2", "", "", LARGE_BYTES);
    hub.roll_out("up", "image", &format!("images: {{only: Prepare, transport: {transport}}}"));
    hub.ends("up", "Complete");
    let (peak, after, direct) = (node.megabytes("VmHWM:"), idle("VmRSS:"), copies(&hub, "https", LARGE_BYTES));
    println!(
        "{transport}: idle {before:.1} MB, and {after:.1} MB afterwards (target: {IDLE_MEGABYTES}); peak for 1 GiB {peak:.1} MB (target: {BUSY_MEGABYTES}); {direct:.2} copies came by HTTPS"
    );
    before.max(after) < IDLE_MEGABYTES && peak < BUSY_MEGABYTES
}

fn main() -> ExitCode {
    let results = Vec::from_iter((0..SWARMS).map(|_| swarm()).chain(["Https", "BitTorrent"].map(memory)));
    ExitCode::from(u8::from(results.contains(&false)))
}
