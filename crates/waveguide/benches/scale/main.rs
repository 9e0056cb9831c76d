//! The hub with 10,000 and 100,000 targets. `docs/benchmark.md` has the method. Arguments choose among the parts `tls`,
//! `in-process` and `kubernetes`.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;

mod agents;
mod fleet;
mod in_process;
mod kubernetes;
mod pests;
mod tls;

use std::process::ExitCode;

/// As in the program, as this one runs a hub too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Default)]
struct Results {
    missed: usize,
}

impl Results {
    fn show(&self, what: &str, value: f64, unit: &str) {
        println!("  {what:64} {value:9.2} {unit}");
    }

    fn under(&mut self, what: &str, value: f64, unit: &str, limit: f64) {
        self.missed += usize::from(value >= limit);
        self.show(what, value, &format!("{unit:3} {} under {limit}", if value < limit { "is" } else { "is NOT" }));
    }
}

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    if let [word, size] = &words[..]
        && word == in_process::CHILD
    {
        in_process::child(size.parse().unwrap());
        return ExitCode::SUCCESS;
    }
    let mut results = Results::default();
    let parts =
        [("tls", tls::run as fn(&mut Results)), ("in-process", in_process::run), ("kubernetes", kubernetes::run)];
    for (_, run) in parts.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name)) {
        run(&mut results);
    }
    println!("{} targets were missed", results.missed);
    ExitCode::from(u8::from(results.missed > 0))
}
