//! How long a rollout stands still when its leader is killed or frozen.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::Instant;

use harness::*;

const TARGET_SECONDS: f64 = 20.0;

fn main() -> ExitCode {
    let mut is_met = true;
    for signal in ["KILL", "STOP"] {
        let pair = Pair::start();
        pair.reaches(3);
        pair.hubs[0].signal(signal);
        let (began, issued) = (Instant::now(), pair.api.get(LEDGER)["spec"]["issued"].as_u64().unwrap_or(0));
        // One more than the old leader ever admitted.
        pair.reaches(issued as usize + 1);
        let seconds = began.elapsed().as_secs_f64();
        pair.reaches(CLUSTER_COUNT);
        println!(
            "SIG{signal}: the other hub had admitted and finished a cluster after {seconds:.1} s (target: {TARGET_SECONDS})"
        );
        is_met &= seconds <= TARGET_SECONDS;
    }
    ExitCode::from(u8::from(!is_met))
}
