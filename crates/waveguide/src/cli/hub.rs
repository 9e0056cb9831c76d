//! The flags of `hub` and `crds`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::values::{address, at_least, label, url};
use super::{Building, Library, Logging, Output};

#[derive(Args)]
pub struct Hub {
    /// Holds the database, the CA and the audit log [default: ~/.local/share/waveguide]
    #[arg(long, value_name = "DIR", env = "WAVEGUIDE_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// The address and port to serve on [default: 127.0.0.1:7443; with --ocm, none]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// An address at which agents and people reach the hub; repeat it for more
    #[arg(long, value_name = "URL", value_parser = url)]
    pub advertise: Vec<http::Uri>,
    /// How long an agent's certificate lasts. It is renewed after two thirds of that
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = at_least::<3>)]
    pub certificate_lifetime: Duration,
    /// After restoring a backup: the epoch that agents ask for in their logs
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub min_epoch: u32,
    /// Keep objects on the API server of the pod that this runs in
    #[arg(long, conflicts_with = "kubeconfig")]
    pub in_cluster: bool,
    /// Take TALM's place on an existing OCM or RHACM hub: run only rollouts, with no agents
    #[arg(long, conflicts_with_all = ["advertise", "certificate_lifetime", "min_epoch", "source_crs"])]
    pub ocm: bool,
    /// With --ocm: change nothing, and log what would be done
    #[arg(long, requires = "ocm")]
    pub observe: bool,
    /// With --ocm: the namespace of TALM's Lease [default: where it is, or else openshift-cluster-group-upgrades]
    #[arg(long, value_name = "NAME", requires = "ocm", value_parser = label)]
    pub lease_namespace: Option<String>,
    #[command(flatten)]
    pub building: Building,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub library: Library,
}

#[derive(Args)]
pub struct Crds {
    /// Only Waveguide's own kinds that `hub --ocm` can use, which leaves an OCM hub's CRDs alone
    #[arg(long)]
    pub ocm: bool,
    #[command(flatten)]
    pub output: Output,
}
