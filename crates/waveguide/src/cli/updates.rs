//! The flags of `update-path` and `restore`, and those with which a cluster's agent pre-caches and backs up.

use std::path::PathBuf;

use clap::Args;
use waveguide_api::Key;
use waveguide_api::release::{self, Version};

use super::Output;
use super::values::label;

#[derive(Args)]
pub struct UpdatePath {
    /// An update service's answer: a file, - for standard input, or the service's URL
    #[arg(long, value_name = "FILE|URL")]
    pub graph: String,
    /// The version that the cluster runs
    #[arg(long, value_name = "VERSION", value_parser = release::parse)]
    pub from: Version,
    /// The version to reach
    #[arg(long, value_name = "VERSION", value_parser = release::parse)]
    pub to: Version,
    /// A risk that the path may run; repeat it for more
    #[arg(long, value_name = "NAME")]
    pub accept_risk: Vec<String>,
    /// With a URL: the channel to ask for, such as eus-4.22
    #[arg(long)]
    pub channel: Option<String>,
    /// With a URL: the architecture to ask for, such as arm64 or multi. The service's default is amd64
    #[arg(long)]
    pub arch: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Restore {
    /// A backup. Given the folder that holds the backups, or the agent's state folder, it lists them
    #[arg(value_name = "DIR")]
    pub backup: PathBuf,
    /// Only check that the backup is whole, with no cluster
    #[arg(long, conflicts_with_all = ["dry_run", "files_to"])]
    pub check: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// In place of the objects, put the host's files back under this folder; / is where they were
    #[arg(long, value_name = "DIR", conflicts_with = "dry_run")]
    pub files_to: Option<PathBuf>,
    /// Restore the objects even if the backup is of another cluster
    #[arg(long)]
    pub other_cluster: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Pre-caching")]
pub struct Precaching {
    /// The socket of a node's container runtime, which the agent then calls itself; repeat it for more nodes. NODE may be
    /// left out on a cluster of one
    #[arg(long, value_name = "[NODE=]SOCKET", value_parser = socket)]
    pub cri_endpoint: Vec<(String, PathBuf)>,
    /// For all other nodes: the image of a Job that pulls there, with waveguide on its PATH
    #[arg(long, value_name = "IMAGE", env = "WAVEGUIDE_HELPER_IMAGE")]
    pub helper_image: Option<String>,
    /// The ServiceAccount of those Jobs, in whose namespace they run
    #[arg(long, value_name = "NAMESPACE/NAME", env = "WAVEGUIDE_HELPER_ACCOUNT", default_value = "waveguide-agent/waveguide-agent", value_parser = key)]
    pub helper_account: Key,
    /// How many nodes pull at once
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub precache_nodes: u16,
    /// How many images each of them pulls at once
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    pub precache_pulls: u16,
    /// How full a node's disk may get [default: its kubelet's imageGCHighThresholdPercent, or else 85]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u64).range(1..=100))]
    pub image_gc_threshold: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Backup")]
pub struct BackingUp {
    /// Where backups are kept [default: backups, in the state folder]
    #[arg(long, value_name = "DIR")]
    pub backup_dir: Option<PathBuf>,
    /// How many of the latest to keep
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub backup_keep: u16,
    /// A file or folder to put into each backup; repeat it for more
    #[arg(long, value_name = "PATH")]
    pub backup_path: Vec<PathBuf>,
    /// Put a snapshot of this etcd into each backup; repeat it for other members to try
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    pub etcd_endpoint: Vec<http::Uri>,
    /// The certificate that signed etcd's, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_endpoint")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd_key", "etcd_ca"])]
    pub etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Image-based upgrades")]
pub struct Pivoting {
    /// Keep a copy of the identity in this folder, which must outlast the pivot
    #[arg(long, value_name = "DIR")]
    pub pivot_dir: Option<PathBuf>,
    /// The agent's own Deployment, to be made again after the pivot
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "pivot_dir", value_parser = key)]
    pub deployment: Option<Key>,
}

#[derive(Args)]
pub struct PrecacheJob {
    /// The Job that this runs in
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = key)]
    pub job: Key,
    /// Where the node's files are mounted
    #[arg(long, value_name = "DIR")]
    pub host_root: PathBuf,
    /// The container runtime's socket, on the node
    #[arg(long)]
    pub socket: PathBuf,
}

fn key(text: &str) -> Result<Key, String> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
    waveguide_api::names::dns_subdomain(name).and(label(namespace)).map(|namespace| Key::new(namespace, name))
}

fn socket(text: &str) -> Result<(String, PathBuf), String> {
    let (node, socket) = text.split_once('=').unwrap_or(("", text));
    let path = Some(socket.trim_start_matches("unix://")).filter(|path| !path.is_empty() && !path.contains("://"));
    Ok((node.into(), path.ok_or("write a path such as /run/crio/crio.sock")?.into()))
}

fn endpoint(text: &str) -> Result<http::Uri, String> {
    let is_whole = |url: &http::Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    text.parse().ok().filter(is_whole).ok_or("write it like https://127.0.0.1:2379".into())
}
