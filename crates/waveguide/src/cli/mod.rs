//! The commands and their flags. Doc comments are the help text.

mod agents;
mod config;
mod console;
mod gitops;
mod hub;
mod images;
mod nodes;
mod operators;
mod rollouts;
pub mod tg;
pub mod tg_config;
mod updates;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use waveguide_api::resources::Role;
use waveguide_api::selector::Selector;
use waveguide_api::time::parse_duration;

pub use agents::*;
pub use config::*;
pub use console::*;
pub use gitops::*;
pub use hub::*;
pub use images::*;
pub use nodes::*;
pub use operators::*;
pub use rollouts::*;
pub use updates::*;
use values::{at_least, label, role};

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
    Completions { shell: clap_complete::Shell },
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
        #[arg(value_parser = label)]
        name: String,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("fleet").required(true).args(["clusters", "paths", "nodes"]))]
pub struct Sim {
    /// The line that `token create` printed
    #[arg(long, value_name = "TOKEN", env = "WAVEGUIDE_JOIN", hide_env_values = true)]
    pub join: String,
    /// How many clusters to simulate; or give their ManagedClusters or ClusterInstances with -f
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub clusters: Option<u32>,
    #[command(flatten)]
    pub files: Files,
    /// How many nodes to simulate; or give their ManagedNodes with -f. They take configs, and no images
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub nodes: Option<u32>,
    /// The software version that the nodes report
    #[arg(long, value_name = "VERSION", default_value = "1")]
    pub node_version: String,
    /// Their firmware's version
    #[arg(long, value_name = "VERSION", default_value = "", hide_default_value = true)]
    pub firmware: String,
    /// Their board
    #[arg(long, default_value = "simulated")]
    pub board: String,
    /// With --clusters or --nodes, they are named PREFIX-1, PREFIX-2 and so on
    #[arg(long, default_value = "sim", value_parser = label, conflicts_with = "paths")]
    pub prefix: String,
    /// How long each write to a cluster takes, and each action of a node
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = parse_duration)]
    pub delay: Duration,
    /// Objects that each cluster has from the start, as files or folders
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub objects: Vec<PathBuf>,
    /// A target that refuses every write; repeat it for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub stuck: Vec<String>,
    /// Logs each write to a cluster in DIR/NAME.jsonl, from which the cluster gets its objects back after a restart
    #[arg(long, value_name = "DIR")]
    pub record: Option<PathBuf>,
    /// Keeps the agents' keys, so that they can come back after a restart
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub neighbours: Neighbours,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Args)]
#[command(mut_arg("paths", |paths| paths.required(true)))]
pub struct Apply {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub building: Building,
    /// For documents that name none
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,
    /// Check everything with the hub, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Treat warnings, such as a misspelt field, as errors
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Pick {
    /// KIND, KIND NAME... or KIND/NAME...
    #[arg(value_name = "KIND")]
    pub words: Vec<String>,
    /// The default is the kubeconfig's
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as region=north,tier!=edge
    #[arg(short = 'l', long, value_parser = |text: &str| Selector::parse(text).map(|_| text.to_owned()))]
    pub selector: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Wide,
    Name,
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    pub pick: Pick,
    /// The default is a table
    #[arg(short, long)]
    pub output: Option<Format>,
    /// Show only one page, of at most this many objects
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Show the page after an earlier one, which printed this token
    #[arg(long = "continue", value_name = "TOKEN", requires = "limit")]
    pub after: Option<String>,
}

#[derive(Args)]
pub struct Describe {
    #[command(flatten)]
    pub pick: Pick,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(mut_arg("paths", |paths| paths.conflicts_with_all(["words", "selector", "all_namespaces"])))]
pub struct Delete {
    #[command(flatten)]
    pub pick: Pick,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub building: Building,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Diff {
    /// The default is every cluster
    #[arg(value_parser = label)]
    pub clusters: Vec<String>,
    /// Only clusters with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse)]
    pub selector: Option<Selector>,
    /// Only this policy, as NAME or NAMESPACE/NAME; repeat it for more
    #[arg(short, long)]
    pub policy: Vec<String>,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub building: Building,
    /// The GitSource that the files are for, so that what they lack shows as removed
    #[arg(long, value_name = "NAME", value_parser = label, requires = "paths")]
    pub source: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(mut_arg("paths", |paths| paths.required(true)))]
pub struct Check {
    #[command(flatten)]
    pub files: Files,
    /// The cluster's objects, as files or folders; or give a live cluster with --kubeconfig
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub against: Vec<PathBuf>,
    /// For hub templates: the cluster's ManagedCluster or ClusterInstance, and any ConfigMaps and Secrets; it repeats
    #[arg(long, value_name = "FILE")]
    pub cluster: Vec<PathBuf>,
    #[command(flatten)]
    pub building: Building,
    #[command(flatten)]
    pub output: Output,
}

#[test]
fn the_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
