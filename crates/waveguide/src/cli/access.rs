//! The flags of `token` and `credential`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use waveguide_api::resources::Role;

use super::Output;
use super::values::{at_least, label, role};

#[derive(Subcommand)]
pub enum Token {
    /// Print a join token. `get jointokens` lists them and `delete jointoken NAME` revokes one
    Create(NewToken),
}

#[derive(Args)]
pub struct NewToken {
    /// How many targets may join with it [default: any number, or 1 with --name]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub uses: Option<u32>,
    /// How long it works; with --nodes, 3650d
    #[arg(long, value_name = "TIME", default_value = "24h", default_value_if("nodes", "true", "3650d"), value_parser = at_least::<1>)]
    pub ttl: Duration,
    /// The only name that may join with it
    #[arg(long, value_name = "TARGET", value_parser = label)]
    pub name: Option<String>,
    /// Let it take that name over from an agent that has joined
    #[arg(long, requires = "name")]
    pub replace: bool,
    /// What joins with it is a new site: its policies that have a wave are enforced at once
    #[arg(long)]
    pub ztp: bool,
    /// For an image that enrols a whole network: only nodes join with it, each by its MAC address
    #[arg(long, conflicts_with_all = ["name", "ztp"])]
    pub nodes: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Credential {
    /// Write a kubeconfig for a person or a program
    Create {
        /// Whom it is for. The audit log shows it
        #[arg(value_parser = label)]
        name: String,
        /// viewer, operator or admin
        #[arg(long, value_parser = role)]
        role: Role,
        /// How long it works
        #[arg(long, value_name = "TIME", default_value = "365d", value_parser = at_least::<1>)]
        ttl: Duration,
        /// Where to write it [default: NAME.kubeconfig]
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// List credentials
    List(Output),
    /// Revoke a credential
    Revoke {
        /// The credential
        #[arg(value_parser = label)]
        name: String,
    },
}
