//! The flags of `sim`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use waveguide_api::time::parse_duration;

use super::values::label;
use super::{Files, Logging, Neighbours};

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
