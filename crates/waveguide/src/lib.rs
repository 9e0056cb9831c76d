//! The `waveguide` command, and the part of it that a node needs.

#[macro_use]
extern crate waveguide_client;

#[macro_use]
mod output;

mod changes;
mod cli;
mod commands;
mod connect;
mod context;
mod files;
mod forecast;
mod import;
mod layers;
mod network;
mod preview;
mod slots;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.first().is_some_and(|program| std::path::Path::new(program).file_name() == Some("tg".as_ref())) {
        words.splice(..1, ["waveguide".into(), "tg".into()]);
    }
    let cli = cli::Cli::parse_from(words);
    // Huge pages make a simulated fleet a fifth faster. Anything else would mostly grow by them.
    if !matches!(cli.command, cli::Command::Sim(_)) {
        _ = rustix::thread::disable_transparent_huge_pages(true);
    }
    // On an OCM hub one loop does nearly all the work, and more threads would only cost memory and wake-ups.
    let mut runtime = match &cli.command {
        cli::Command::Hub(flags) if flags.ocm => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    if matches!(cli.command, cli::Command::Agent(cli::Agent::OnNode(_))) {
        runtime = node_runtime();
    }
    finish(runtime, commands::run(cli))
}

/// It reaches no code but a node's, so the linker leaves the rest out.
pub fn node_main() -> ExitCode {
    let cli::NodeCli::Agent(command) = cli::NodeCli::parse();
    _ = rustix::thread::disable_transparent_huge_pages(true);
    finish(node_runtime(), commands::on_node::run(command))
}

/// A node has little memory, and each thread has a heap of its own.
fn node_runtime() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(1).max_blocking_threads(4);
    runtime
}

fn finish(mut runtime: tokio::runtime::Builder, work: impl Future<Output = anyhow::Result<bool>>) -> ExitCode {
    let result = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(work);
        runtime.shutdown_timeout(std::time::Duration::from_secs(2));
        result
    });
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            note!("error: {}", waveguide_client::explain(&error));
            ExitCode::from(2)
        }
    }
}
