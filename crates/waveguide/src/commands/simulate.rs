//! `simulate`: scenarios and random runs on a virtual clock.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use waveguide_api::yaml;
use waveguide_sim::simulator::{self, Fault, Outcome, Scenario};

use crate::cli::Simulate;
use crate::{files, output};

fn seeded(seed: u64) -> Result<Outcome> {
    let scenario = Scenario::read(simulator::random(seed)).map_err(|fault| anyhow!("seed {seed}: {fault:?}"))?;
    Ok(simulator::run(&scenario, None))
}

/// Says whether every promise was kept.
pub fn run(flags: Simulate) -> Result<bool> {
    let outcomes = match (flags.seed, flags.runs) {
        (first, Some(runs)) => return many(first.unwrap_or(1).into(), runs.into(), flags.output.is_json()),
        (Some(seed), None) if flags.print => {
            say!("{}", yaml::write(&simulator::random(seed.into())).trim_end());
            return Ok(true);
        }
        (Some(seed), None) => vec![seeded(seed.into())?],
        (None, None) => {
            let read = |source: files::Source| {
                let scenario = Scenario::read(source.value.clone()).map_err(|Fault { path, message }| {
                    anyhow!("{}: {path}{}{message}", source.place(&path), if path.is_empty() { "" } else { ": " })
                });
                Ok(simulator::run(&scenario?, None))
            };
            files::read_some(&flags.files)?.into_iter().map(read).collect::<Result<_>>()?
        }
    };
    match flags.output.is_json() {
        true => output::json(&json!({"items": outcomes})),
        false => {
            say!("{}", Vec::from_iter(outcomes.iter().map(|outcome| outcome.transcript.join("\n"))).join("\n---\n"))
        }
    }
    Ok(outcomes.iter().all(|outcome| outcome.violations.is_empty()))
}

fn many(first: u64, runs: u64, is_json: bool) -> Result<bool> {
    let next = AtomicU64::new(first);
    let work = || {
        let mut failures = Vec::new();
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < first + runs)
        {
            let outcome =
                std::panic::catch_unwind(|| seeded(seed)).unwrap_or_else(|_| Err(anyhow!("the run panicked")));
            if let Some(why) =
                outcome.map_or_else(|error| Some(error.to_string()), |it| it.violations.into_iter().next())
            {
                note!("seed {seed}: {why}; `waveguide simulate --seed {seed}` shows the run");
                failures.push(json!({"seed": seed, "violation": why}));
            }
        }
        failures
    };
    let failures: Vec<Value> = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..std::thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
    });
    match is_json {
        true => output::json(&json!({"runs": runs, "failures": failures})),
        false => say!("{runs} runs from seed {first}: {} broke a promise.", failures.len()),
    }
    Ok(failures.is_empty())
}
