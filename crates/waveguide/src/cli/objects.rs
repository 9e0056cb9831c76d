//! The flags of the commands that write, show and judge objects.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use waveguide_api::selector::Selector;

use super::values::label;
use super::{Building, Files, Output};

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
