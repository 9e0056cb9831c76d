//! The flags of `build`, `sync` and `agent manifest`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Output;
use super::values::{at_least, label};

#[derive(Args, Default)]
pub struct Building {
    /// Where a PolicyGenTemplate finds the source CRs that its own source-crs folder lacks
    #[arg(long, value_name = "DIR")]
    pub source_crs: Option<PathBuf>,
}

#[derive(Args)]
pub struct Build {
    /// A kustomization's folder, or a file with a PolicyGenerator, PolicyGenTemplate or SiteConfig
    pub path: PathBuf,
    #[command(flatten)]
    pub building: Building,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Sync {
    /// The default is every GitSource
    #[arg(value_name = "SOURCE", value_parser = label)]
    pub sources: Vec<String>,
    /// Let it remove the objects that it last listed as waiting for approval
    #[arg(long, requires = "sources")]
    pub approve_prune: bool,
    /// How long to wait for the hub
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = at_least::<1>)]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Manifest {
    /// The cluster's name. Without it, the name is a hub template, for a policy to deliver to many clusters
    #[arg(long, value_name = "TARGET", value_parser = label)]
    pub name: Option<String>,
    /// The container image, with waveguide on its PATH
    #[arg(long, default_value = concat!("waveguide:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// Join as a new site, to be configured at once
    #[arg(long, conflicts_with = "read_only")]
    pub ztp: bool,
    /// Report drift, with the right to read only
    #[arg(long)]
    pub read_only: bool,
    /// Have the agent provide OLM, unless the cluster has it
    #[arg(long, conflicts_with = "read_only")]
    pub olm: bool,
    /// Have the agent outlive image-based upgrades, on a single-node OpenShift
    #[arg(long, conflicts_with_all = ["read_only", "storage_class"])]
    pub image_based: bool,
    /// Use this token, and call no hub
    #[arg(long, value_name = "TOKEN", conflicts_with_all = ["ztp", "ttl", "replace"])]
    pub join: Option<String>,
    /// How long the new token works. It must outlast the site's installation
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = at_least::<1>)]
    pub ttl: Duration,
    /// Let it take the name over from an agent that has joined
    #[arg(long, requires = "name")]
    pub replace: bool,
    /// The agent's namespace on the cluster
    #[arg(short, long, default_value = "waveguide-agent", value_parser = label)]
    pub namespace: String,
    /// Keep the agent's state in a volume of this class. The default is a folder of its node
    #[arg(long, value_name = "NAME")]
    pub storage_class: Option<String>,
    /// The node to keep it on. A cluster of several nodes needs this or --storage-class
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    #[command(flatten)]
    pub output: Output,
}
