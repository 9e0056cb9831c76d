//! The commands and their flags. Doc comments are the help text.

mod access;
mod agents;
mod config;
mod console;
mod gitops;
mod hub;
mod images;
mod nodes;
mod objects;
mod operators;
mod rollouts;
mod sim;
pub mod tg;
pub mod tg_config;
mod updates;
mod values;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use access::*;
pub use agents::*;
pub use config::*;
pub use console::*;
pub use gitops::*;
pub use hub::*;
pub use images::*;
pub use nodes::*;
pub use objects::*;
pub use operators::*;
pub use rollouts::*;
pub use sim::*;
pub use updates::*;
use values::label;

/// Shows the drift in a fleet of Kubernetes clusters and Linux nodes, and fixes it within its routes, budgets and windows.
///
/// Exit status: 0 yes, 1 a valid "no" (drift, a failed rollout), 2 bad input or an error.
#[derive(Parser)]
#[command(name = "waveguide", version)]
pub struct Cli {
    #[command(flatten)]
    pub server: Server,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Connection")]
pub struct Server {
    /// The hub to call. For `hub`, the API server to store objects in; for `agent`, `check` and `restore`, the cluster
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig other than its current one
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a hub, a simulated mesh, a rollout and the console, live
    Demo {
        /// End when the rollout does
        #[arg(long)]
        exit: bool,
    },
    /// Run the hub, or back it up, restore it, move it or replace its CA
    Hub(Hub),
    /// Serve the web console: see the fleet, and run rollouts and upgrades from a browser
    Console(Console),
    /// Print the CRDs that a hub on a Kubernetes store needs
    Crds(Crds),
    /// Make join tokens for agents
    #[command(subcommand)]
    Token(Token),
    /// Issue and revoke access to the hub
    #[command(subcommand)]
    Credential(Credential),
    /// Run an agent
    #[command(subcommand)]
    Agent(Agent),
    /// Keep the library of nodes' images, and sign them
    #[command(subcommand)]
    Image(Image),
    /// Approve a node, or let it try an image or a config again
    #[command(subcommand)]
    Node(Node),
    /// Show and edit the layers of nodes' configuration
    #[command(subcommand)]
    Config(Config),
    /// Show nodes' prefixes, zones, BGP sessions and CPE interfaces; exit with 1 if one has trouble
    Network {
        /// Only these, in full
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Look into a catalog of operators, with no hub and no cluster
    #[command(subcommand)]
    Operator(Operator),
    /// Terragraph's commands. They also run if this program is called tg
    #[command(subcommand)]
    Tg(tg::Tg),
    /// Run simulated clusters or nodes against a hub
    Sim(Sim),
    /// Print what a kustomization or a generator builds, with no hub
    Build(Build),
    /// Have the hub fetch and apply its GitSources now
    Sync(Sync),
    /// Check every document in some files, then create or update them all
    Apply(Apply),
    /// List objects. `get operators [PACKAGE]...` shows which version runs on which cluster
    Get(Get),
    /// Show objects in full, with their verdicts and events
    Describe(Describe),
    /// Delete objects. Deleting a cluster revokes its agent
    Delete(Delete),
    /// Sum up clusters, nodes, policies and rollouts
    Status {
        /// Only the policies and rollouts of this namespace
        #[arg(short, long, value_parser = label)]
        namespace: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Show what enforcing would change, per cluster. With -f, which clusters those files would touch
    Diff(Diff),
    /// Explain a target's state, the rule that holds it, and when that should clear
    Why {
        /// The cluster or node
        #[arg(value_parser = label)]
        target: String,
        #[command(flatten)]
        output: Output,
    },
    /// Follow and steer a Rollout or a ClusterGroupUpgrade
    #[command(subcommand)]
    Rollout(Rollout),
    /// Show a rollout's order, who is cut off and when it should end, with or without a hub
    Plan(Plan),
    /// Show the hops from one OpenShift or OKD version to another, with no hub
    UpdatePath(UpdatePath),
    /// On a cluster: put back what a backup holds, with no hub
    Restore(Restore),
    /// Import a network, or compare it with what agents report
    #[command(subcommand)]
    Topology(Topology),
    /// Run rollouts on a virtual clock under faults, and check that no promise is broken
    Simulate(Simulate),
    /// Judge policies against files or a cluster, with no hub and no changes
    Check(Check),
    /// Write the reference for the commands or the resources, or the man pages
    #[command(subcommand)]
    Reference(Reference),
    /// Print a shell's completion script
    #[command(alias = "completion")]
    Completions {
        /// The shell that is to load it
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum Reference {
    /// Print every command and flag, as Markdown
    Commands,
    /// Print every field of the kinds that you declare, as Markdown
    Resources,
    /// Write a man page for each command
    Man {
        /// Such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args, Default)]
pub struct Output {
    /// Print one JSON document and nothing else
    #[arg(short, long, value_parser = ["json"])]
    output: Option<String>,
}

impl Output {
    pub const TEXT: Self = Self { output: None };

    pub fn is_json(&self) -> bool {
        self.output.is_some()
    }
}

#[derive(Args)]
pub struct Logging {
    /// The default is text on a terminal and JSON elsewhere. WAVEGUIDE_LOG sets the level
    #[arg(long, value_parser = ["text", "json"])]
    pub log_format: Option<String>,
}

#[derive(Args, Default)]
pub struct Files {
    /// A file, a folder, or - for standard input; repeat it for more
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

#[test]
fn the_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
