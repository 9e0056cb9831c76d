//! The flags of `hub` and `crds`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use waveguide_api::Time;

use super::values::{address, at_least, instant, label, url};
use super::{Building, Library, Logging, Output};

#[derive(Args)]
pub struct Hub {
    #[command(subcommand)]
    pub upkeep: Option<Upkeep>,
    /// Holds the database, the CA and the audit log [default: ~/.local/share/waveguide]
    #[arg(long, global = true, value_name = "DIR", env = "WAVEGUIDE_DATA_DIR")]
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
    /// The lowest epoch to take, where agents ask for one in their logs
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

#[derive(Subcommand)]
pub enum Upkeep {
    /// Write the data folder to one file, also while the hub runs
    Backup {
        /// It holds the CA's key and every Secret
        file: PathBuf,
        /// Leave out the image library
        #[arg(long)]
        no_images: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Put a backup into the data folder, while no hub runs on it
    #[command(group = clap::ArgGroup::new("source").required(true).args(["file", "taken_at"]))]
    Restore {
        /// From `hub backup`
        file: Option<PathBuf>,
        /// Set aside the database that the folder has
        #[arg(long, requires = "file", conflicts_with = "taken_at")]
        replace: bool,
        /// In place of a file: the folder, or with --kubeconfig the API server, has been put back to this time by other means
        #[arg(long, value_name = "TIME", value_parser = instant)]
        taken_at: Option<Time>,
        #[command(flatten)]
        output: Output,
    },
    /// Move the fleet from the data folder to the API server of --kubeconfig, while no hub runs on either
    Migrate(Output),
    /// Replace the CA, while agents stay joined
    #[command(subcommand)]
    Ca(Ca),
}

#[derive(Subcommand)]
pub enum Ca {
    /// Show the CAs, and the agents under each; exit with 1 during a rotation that cannot end yet
    Status(Output),
    /// Add a new CA. Agents move to it once the hub has been restarted
    Rotate {
        /// Even though some agents are too old to move
        #[arg(long)]
        force: bool,
    },
    /// Stop trusting the old CA
    Retire {
        /// Even though some agents have not moved. Each of them then needs a --replace token
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Crds {
    /// Only Waveguide's own kinds that `hub --ocm` can use, which leaves an OCM hub's CRDs alone
    #[arg(long)]
    pub ocm: bool,
    #[command(flatten)]
    pub output: Output,
}
