//! The flags of `operator`, and those with which a cluster's agent provides OLM.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use waveguide_olm::registry::Mirror;

use super::Output;
use super::values::label;

#[derive(Subcommand)]
pub enum Operator {
    /// Show the InstallPlans that a Subscription would lead to, one after the other
    Resolve(Resolve),
    /// List a catalog's packages, or with --package that one's channels and versions
    List {
        /// A file-based catalog: what a catalog image holds under /configs
        #[arg(long, value_name = "DIR")]
        catalog: PathBuf,
        /// Only this package
        #[arg(long)]
        package: Option<String>,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Resolve {
    /// A file-based catalog: what a catalog image holds under /configs
    #[arg(long, value_name = "DIR")]
    pub catalog: PathBuf,
    /// The package to subscribe to
    #[arg(long)]
    pub package: String,
    /// The default is the package's default channel
    #[arg(long)]
    pub channel: Option<String>,
    /// Begin with this CSV, if the package is not installed
    #[arg(long, value_name = "CSV")]
    pub starting_csv: Option<String>,
    /// A CSV that the namespace has; repeat it for more. One of another package is pinned
    #[arg(long, value_name = "CSV")]
    pub installed: Vec<String>,
    /// Like --installed, but it has a Subscription to its default channel, and so may move
    #[arg(long, value_name = "CSV")]
    pub subscribed: Vec<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Operators and registries")]
pub struct Olm {
    /// Provide OLM: install operators from Subscriptions, unless the cluster has a real OLM
    #[arg(long, conflicts_with = "read_only")]
    pub olm: bool,
    /// A namespace whose catalogs serve every namespace; repeat it for more
    #[arg(long, value_name = "NAME", requires = "olm", value_parser = label, default_values = ["olm", "openshift-marketplace"])]
    pub global_catalog_namespace: Vec<String>,
    /// Pull images under SOURCE from under MIRROR instead; repeat it for more
    #[arg(long, value_name = "SOURCE=MIRROR")]
    pub registry_mirror: Vec<Mirror>,
    /// Also trust these certificates, in PEM, for registries
    #[arg(long, value_name = "FILE")]
    pub registry_ca: Vec<PathBuf>,
    /// A config.json with logins, used beside the cluster's and each CatalogSource's own pull secrets
    #[arg(long, value_name = "FILE")]
    pub registry_auth: Option<PathBuf>,
    /// Let this registry answer over plain HTTP; repeat it for more
    #[arg(long, value_name = "HOST[:PORT]")]
    pub insecure_registry: Vec<String>,
}
