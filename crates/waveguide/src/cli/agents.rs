//! The flags of `agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::values::{address, at_least, label, url};
use super::{Logging, Manifest, NODE_STATE_DIR, NodeAgent, Output, StateDir};

#[derive(Subcommand)]
pub enum Agent {
    /// Evaluate policies on a Kubernetes cluster
    Cluster(Box<ClusterAgent>),
    /// Print the objects that install a cluster's agent, with a new token
    Manifest(Manifest),
    /// What a cluster's agent runs on each node to pre-cache
    #[command(hide = true)]
    Precache(super::PrecacheJob),
    #[command(flatten)]
    OnNode(OnNode),
}

/// The commands of `waveguide` that are run on a node.
#[derive(Parser)]
#[command(name = "waveguide-node", version)]
pub enum NodeCli {
    /// Run the agent, or steer it
    #[command(subcommand)]
    Agent(OnNode),
}

#[derive(Subcommand)]
pub enum OnNode {
    /// Keep a Linux machine's two slots. `agent node check` tests its set-up
    Node(Box<NodeAgent>),
    /// On a node: show its slots, its trial and its link, with no hub
    Status {
        #[command(flatten)]
        state: StateDir,
        #[command(flatten)]
        output: Output,
    },
    /// On a node: keep the image that is on trial, with no hub
    Confirm(StateDir),
    /// On a node: reboot into the image that ran before, with no hub
    Revert {
        #[command(flatten)]
        state: StateDir,
        /// Shown on the hub
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// On the target: keep every rollout from changing it or cutting it off
    Hold {
        /// The agent's state folder
        #[arg(long, value_name = "DIR", default_value = NODE_STATE_DIR, env = "WAVEGUIDE_STATE_DIR")]
        state_dir: PathBuf,
        /// Shown on the hub
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// On the target: lift that hold
    Release {
        /// The agent's state folder
        #[arg(long, value_name = "DIR", default_value = NODE_STATE_DIR, env = "WAVEGUIDE_STATE_DIR")]
        state_dir: PathBuf,
    },
}

#[derive(Args)]
pub struct Neighbours {
    /// A shell command that prints the live neighbours, one name to a line. WAVEGUIDE_NAME is the target's own
    #[arg(long, value_name = "COMMAND", alias = "neighbors-command")]
    pub neighbours_command: Option<String>,
    /// How often to run it
    #[arg(long, value_name = "TIME", alias = "neighbors-interval", default_value = "10s", value_parser = at_least::<1>)]
    pub neighbours_interval: Duration,
}

#[derive(Args)]
pub struct ClusterAgent {
    /// The line that `token create` printed; needed only the first time
    #[arg(long, value_name = "TOKEN", env = "WAVEGUIDE_JOIN", hide_env_values = true)]
    pub join: Option<String>,
    /// The cluster's name in the fleet; needed only the first time
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Holds the agent's key and its orders
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Report drift, and never change the cluster
    #[arg(long)]
    pub read_only: bool,
    /// Dial this address instead of those in the token; repeat it for more
    #[arg(long, value_name = "URL", value_parser = url)]
    pub hub: Vec<http::Uri>,
    /// Answer /healthz and /readyz on this address, over plain HTTP
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub health_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub olm: super::Olm,
    #[command(flatten)]
    pub precaching: super::Precaching,
    #[command(flatten)]
    pub backup: super::BackingUp,
    #[command(flatten)]
    pub pivot: super::Pivoting,
    #[command(flatten)]
    pub neighbours: Neighbours,
    #[command(flatten)]
    pub logging: Logging,
}
