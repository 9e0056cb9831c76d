//! One module for each command. Each gives `Ok(false)` for a valid "no".

mod advice;
mod apply;
mod build;
mod ca;
mod check;
mod config;
mod console;
mod credential;
mod delete;
mod demo;
mod describe;
mod diff;
mod equipment;
mod get;
mod hold;
mod image;
mod manifest;
mod network;
mod node;
pub mod on_node;
mod operator;
mod operators;
mod pick;
mod plan;
mod reference;
mod restore;
mod rollout;
mod serve;
mod sim;
mod simulate;
mod status;
mod sync;
mod tg;
mod token;
mod topology;
mod update_path;
mod upgrade;
mod upkeep;
mod watch;
mod why;

use anyhow::Result;
use clap::CommandFactory;
use waveguide_api::crd;

use crate::cli::{self, Cli, Command};
use crate::{connect, files, output, preview};

pub async fn run(Cli { server, command }: Cli) -> Result<bool> {
    let hub = async || connect::hub(&server).await;
    let with_agents = async |command: &str| hub().await?.with_agents(command);
    match command {
        Command::Demo { exit } => return demo::run(exit).await,
        Command::Check(flags) => return check::run(&server, flags).await,
        Command::Diff(flags) if !flags.files.paths.is_empty() => {
            return preview::run(&with_agents("diff").await?, flags).await;
        }
        Command::Sync(flags) => return sync::run(&with_agents("sync").await?, flags).await,
        Command::Diff(flags) => return diff::run(&with_agents("diff").await?, flags).await,
        Command::Rollout(command) => return rollout::run(&hub().await?, command).await,
        Command::Plan(flags) => return plan::run(&server, flags).await,
        Command::UpdatePath(flags) => return update_path::run(flags).await,
        Command::Restore(flags) => return restore::run(&server, flags).await,
        Command::Agent(cli::Agent::Precache(flags)) => serve::precache_job(&server, flags).await?,
        Command::Simulate(flags) => return simulate::run(flags),
        Command::Topology(cli::Topology::Diff(output)) => {
            return topology::diff(&with_agents("topology diff").await?, output).await;
        }
        Command::Topology(cli::Topology::Import(flags)) => topology::import(flags)?,
        Command::Agent(cli::Agent::OnNode(command)) => return on_node::run(command).await,
        Command::Image(command) => image::run(async || with_agents("image").await, command).await?,
        Command::Node(command) => node::run(&with_agents("node").await?, command).await?,
        Command::Tg(cli::tg::Tg::Upgrade(command)) => return tg::run(async || with_agents("tg").await, command).await,
        Command::Tg(cli::tg::Tg::Config(command)) => tg::config::run(&with_agents("tg").await?, command).await?,
        Command::Network { nodes, output } => {
            return network::run(&with_agents("network").await?, &nodes, &output).await;
        }
        Command::Config(command) => return config::run(&server, command).await,
        Command::Build(flags) => build::run(flags)?,
        Command::Agent(cli::Agent::Manifest(flags)) => manifest::run(&server, flags).await?,
        Command::Console(flags) => console::run(&server, flags).await?,
        Command::Hub(flags) if flags.upkeep.is_some() => return upkeep::run(&server, flags).await,
        Command::Hub(flags) => serve::hub(&server, flags).await?,
        Command::Agent(cli::Agent::Cluster(flags)) => serve::agent(&server, *flags).await?,
        Command::Sim(flags) => sim::run(flags).await?,
        Command::Token(cli::Token::Create(flags)) => token::run(&with_agents("token").await?, flags).await?,
        Command::Credential(command) => credential::run(&with_agents("credential").await?, command).await?,
        Command::Apply(flags) => apply::run(&server, files::objects(&flags.files, &flags.building)?, flags).await?,
        Command::Operator(command) => return operator::run(command),
        Command::Get(flags) if operators::is_meant(&flags) => {
            operators::run(&with_agents("get operators").await?, flags).await?
        }
        Command::Get(flags) => get::run(&hub().await?, flags).await?,
        Command::Describe(flags) => describe::run(&hub().await?, flags).await?,
        Command::Delete(flags) => delete::run(&hub().await?, flags).await?,
        Command::Status { namespace, output } => status::run(&hub().await?, namespace, output).await?,
        Command::Why { target, output } => why::run(&hub().await?, target, output).await?,
        Command::Crds(flags) => output::documents(&if flags.ocm { crd::for_ocm() } else { crd::all() }, &flags.output),
        Command::Reference(command) => reference::run(command)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "waveguide", &mut script);
            say!("{}", String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(true)
}
