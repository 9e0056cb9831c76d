//! The flags of `node` and of a node's agent.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use waveguide_api::names::mac_address;

use super::values::{label, url};
use super::{Logging, Neighbours, Output};

pub const NODE_STATE_DIR: &str = "/var/lib/waveguide-node";

#[derive(Args)]
pub struct StateDir {
    /// The agent's state folder, which both slots must share
    #[arg(long, value_name = "DIR", default_value = NODE_STATE_DIR, env = "WAVEGUIDE_STATE_DIR")]
    pub state_dir: PathBuf,
}

#[derive(Args)]
pub struct NodeAgent {
    /// Only test the set-up, and exit with 1 if an upgrade would fail
    #[arg(value_parser = ["check"], value_name = "check", hide_possible_values = true)]
    pub action: Option<String>,
    /// Its slots, keys and commands
    #[arg(long, value_name = "FILE", default_value = "/etc/waveguide/node.yaml")]
    pub config: PathBuf,
    #[command(flatten)]
    pub state: StateDir,
    /// The line that `token create` printed; needed only the first time
    #[arg(long, value_name = "TOKEN", env = "WAVEGUIDE_JOIN", hide_env_values = true)]
    pub join: Option<String>,
    /// The node's name in the fleet [default: that of the node with its MAC address]
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// The address by which it is known; repeat it for more [default: those of its interfaces]
    #[arg(long, value_name = "ADDRESS", value_parser = mac_address)]
    pub mac: Vec<String>,
    /// Dial this address instead of those in the token; repeat it for more
    #[arg(long, value_name = "URL", value_parser = url)]
    pub hub: Vec<http::Uri>,
    #[command(flatten)]
    pub neighbours: Neighbours,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct SomeNodes {
    /// By their names here, or in the file that they were imported from
    #[arg(value_name = "NODE", required_unless_present = "all")]
    pub names: Vec<String>,
    /// Every node that this applies to
    #[arg(long, conflicts_with = "names")]
    pub all: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Node {
    /// Let in a node that asked to join with an unknown MAC address
    Approve {
        #[command(flatten)]
        nodes: SomeNodes,
        /// Give its address to the node of this name
        #[arg(long = "as", value_name = "NODE", conflicts_with = "all")]
        as_name: Option<String>,
        /// Create that node, which is in no topology yet
        #[arg(long, requires = "as_name", conflicts_with = "replace")]
        new: bool,
        /// Let it take the place of an agent that has joined, as after a repair or a swap
        #[arg(long, conflicts_with = "all")]
        replace: bool,
    },
    /// Let nodes take the images and configs that they reverted from or were rolled back from
    Retry(SomeNodes),
    /// Have nodes stop downloading, and forget their upgrade status
    Reset(SomeNodes),
}
