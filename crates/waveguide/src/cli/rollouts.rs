//! The flags of the commands that steer and plan rollouts.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use waveguide_api::Time;

use super::values::{at_least, instant, label, rollout};
use super::{Building, Files, Output};

#[derive(Args)]
pub struct Named {
    /// A Rollout or a ClusterGroupUpgrade; rollout/NAME or cgu/NAME if both exist
    #[arg(value_parser = rollout)]
    pub name: String,
    /// The default is the kubeconfig's
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Show its progress, and who is waiting for what
    Status {
        #[command(flatten)]
        rollout: Named,
        /// Follow it until it ends or halts
        #[arg(short, long)]
        watch: bool,
        /// Stop following after this long, with status 1
        #[arg(long, value_name = "TIME", requires = "watch", value_parser = at_least::<1>)]
        timeout: Option<Duration>,
    },
    /// Start no further target. Those that have started finish
    Pause(Named),
    /// Start, or carry on after a pause
    Resume(Named),
    /// Approve the stage that is waiting, or let one target pass its limits
    Approve {
        #[command(flatten)]
        rollout: Named,
        /// Approve this stage, which may be a later one
        #[arg(long, value_name = "NAME", value_parser = label)]
        stage: Option<String>,
        /// Let this target pass the budgets and windows that could never admit it. This is audited
        #[arg(long, value_name = "NAME", value_parser = label, conflicts_with = "stage")]
        target: Option<String>,
        /// Let it pass all budgets, windows and freezes. Routes and holds still apply
        #[arg(long, requires = "target")]
        now: bool,
    },
    /// Try the failed targets again, and carry on after a halt
    Retry {
        #[command(flatten)]
        rollout: Named,
        /// Only the nodes that reverted while the hub, or their way to it, was away
        #[arg(long)]
        outages: bool,
    },
    /// Let prepared nodes reboot, in a rollout with `images.approval: Manual`; or apply a staged config edit
    Commit(Named),
    /// End it now. A node on trial goes back, and other targets stay as they are
    Abort(Named),
    /// Restore what it changed, within the same limits
    Rollback {
        #[command(flatten)]
        rollout: Named,
        /// Pass budgets, windows and freezes. Routes and holds still apply. This is audited
        #[arg(long)]
        emergency: bool,
    },
}

#[derive(Args, Default)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["name", "paths"]))]
pub struct Plan {
    /// A rollout on the hub, or one of several in the files
    #[arg(value_parser = rollout)]
    pub name: Option<String>,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub building: Building,
    /// For documents that name none
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,
    /// Use only the files, even if a hub is found
    #[arg(long, requires = "paths")]
    pub no_hub: bool,
    /// When it starts, such as 2026-01-31T22:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = instant)]
    pub at: Option<Time>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Topology {
    /// Print ManagedNodes and a Topology for a NetJSON or Terragraph file
    Import(Import),
    /// Compare the links that agents report with the declared ones
    Diff(Output),
}

#[derive(Args)]
pub struct Import {
    /// The file, or - for standard input
    pub file: PathBuf,
    /// The Topology's name [default: the network's, or the file's]
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Put before every name, to keep two networks apart
    #[arg(long, value_parser = label)]
    pub prefix: Option<String>,
    /// A further gateway, as the file names it; repeat it for more
    #[arg(long, value_name = "NODE")]
    pub gateway: Vec<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["paths", "seed", "runs"]))]
pub struct Simulate {
    #[command(flatten)]
    pub files: Files,
    /// Show the random run with this seed; with --runs, the first seed
    #[arg(long, value_name = "N", conflicts_with = "paths")]
    pub seed: Option<u32>,
    /// Make this many random runs, and print the seeds of those that fail
    #[arg(long, value_name = "N", conflicts_with = "paths")]
    pub runs: Option<u32>,
    /// Print the seed's scenario instead of running it
    #[arg(long, requires = "seed", conflicts_with_all = ["runs", "output"])]
    pub print: bool,
    #[command(flatten)]
    pub output: Output,
}
