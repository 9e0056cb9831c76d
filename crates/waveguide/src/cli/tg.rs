//! Terragraph's commands, with its spelling and its defaults.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Output;

fn none_or<const LEAST: i32>(text: &str) -> Result<i32, String> {
    text.parse().ok().filter(|it| *it <= 0 || *it >= LEAST).ok_or(format!("write -1, or at least {LEAST}"))
}

#[derive(Subcommand)]
pub enum Tg {
    /// Upgrade nodes. Each request is a Rollout in the kubeconfig's namespace
    #[command(subcommand)]
    Upgrade(Upgrade),
    /// Show and edit the layers of nodes' configuration
    #[command(subcommand)]
    Config(super::tg_config::Config),
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Upgrade {
    /// Upgrade some nodes
    Node {
        /// Separated by commas
        #[arg(short, long, required = true, value_delimiter = ',')]
        names: Vec<String>,
        #[command(subcommand)]
        request: Request,
    },
    /// Upgrade every node
    Network {
        /// Except these, separated by commas
        #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
        exclude: Vec<String>,
        #[command(subcommand)]
        request: Request,
    },
    /// End running and queued requests. A node that is on trial reverts, and nothing else is rolled back
    Abort {
        /// Separated by commas
        #[arg(short, long = "req_ids", value_name = "IDS", value_delimiter = ',', required_unless_present = "all")]
        req_ids: Vec<String>,
        /// Every request
        #[arg(short, long)]
        all: bool,
        /// Also reset the upgrade status of the running request's nodes
        #[arg(long = "reset_status")]
        reset_status: bool,
    },
    /// Show each node's version and upgrade status
    Status(Output),
    /// Show the requests and their nodes
    #[command(subcommand)]
    State(State),
    /// Keep the library of images
    #[command(subcommand)]
    Torrent(Torrent),
    /// Serve one image, and its .minisig, over plain HTTP until interrupted
    LaunchServer {
        /// The image to serve
        #[arg(short, long, value_name = "FILE")]
        image: PathBuf,
        /// The port to listen on
        #[arg(short, long = "server_port", value_name = "PORT", default_value_t = 8080)]
        server_port: u16,
        /// It listens on this one's global IPv6 address, or else on another of its addresses
        #[arg(short = 'g', long = "global_v6_interface", value_name = "INTERFACE", default_value = "lo")]
        interface: String,
    },
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum State {
    /// All four of the others, the last request that ended, and the failed nodes
    All(Output),
    /// The request that runs
    CurrentRequest(Output),
    /// The nodes that it is changing now
    CurrentBatch {
        /// Show them again every so many seconds, until the requests end or halt
        #[arg(short, long, value_name = "SECONDS", conflicts_with = "output")]
        refresh: Option<u32>,
        #[command(flatten)]
        output: Output,
    },
    /// The requests that wait
    PendingRequests(Output),
    /// The running request's nodes that wait
    PendingBatches(Output),
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Torrent {
    /// Have the hub fetch an image, and URL.minisig
    AddImage {
        /// Where to download it
        #[arg(short, long)]
        url: String,
    },
    /// Delete an image that no request uses
    DelImage {
        /// Its version, or its Image's name
        #[arg(short, long)]
        name: String,
    },
    /// Show each image's magnet link and MD5
    ListImages(Output),
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Request {
    /// Flash an image. The hub fetches the URL, and the nodes fetch from the hub
    Prepare {
        /// Where the nodes download the image
        #[arg(short, long, value_name = "URL")]
        image: String,
        #[command(flatten)]
        attempts: Attempts,
        #[command(flatten)]
        allowing: Allowing,
        #[command(flatten)]
        batching: Batching,
    },
    /// Flash an image of the library, by BitTorrent
    PrepareTorrent {
        #[command(flatten)]
        swarm: Swarm,
        /// Skip the nodes of other boards; separated by commas
        #[arg(long, value_delimiter = ',')]
        boards: Vec<String>,
        #[command(flatten)]
        allowing: Allowing,
        #[command(flatten)]
        batching: Batching,
    },
    /// Reboot flashed nodes into their new images: two first, one by one, and then as routes, budgets and windows allow
    Commit {
        #[command(flatten)]
        rebooting: Rebooting,
        /// Only show the order
        #[arg(long = "dry_run")]
        dry_run: bool,
        #[command(flatten)]
        batching: Batching,
    },
    /// A prepare, and then a commit
    FullUpgrade {
        #[command(flatten)]
        swarm: Swarm,
        #[command(flatten)]
        attempts: Attempts,
        #[command(flatten)]
        allowing: Allowing,
        #[command(flatten)]
        rebooting: Rebooting,
        #[command(flatten)]
        batching: Batching,
    },
    /// Have the nodes stop downloading, and forget their upgrade status
    ResetStatus,
}

#[derive(Args)]
pub struct Batching {
    /// Skip the nodes that run this version. A commit also skips those flashed with another
    #[arg(short, long)]
    pub version: Option<String>,
    /// For each node [default: 180 to prepare, 600 to commit, 240 for each half of a full upgrade]
    #[arg(short, long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// How many nodes at once; 0 or less for any number
    #[arg(long = "batch_size", value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub batch_size: i32,
    /// How often a node repeats a failed download, flash or choice of slot. It never repeats a trial
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=10))]
    pub retries: u32,
}

#[derive(Args)]
pub struct Attempts {
    /// Tries in a row without progress, from 1 to 10; any other number means 3
    #[arg(
        short = 'a',
        long = "download_attempts",
        value_name = "N",
        default_value_t = 3,
        allow_negative_numbers = true
    )]
    pub download_attempts: i32,
}

#[derive(Args)]
pub struct Allowing {
    /// Let nodes take an image that is older than what they run
    #[arg(long = "allow_downgrade")]
    pub allow_downgrade: bool,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub struct Swarm {
    /// As `torrent list_images` shows it
    #[arg(short, long, value_name = "URL")]
    pub magnet: String,
    /// The MD5 that the image must have
    #[arg(long, value_name = "HASH")]
    pub md5: Option<String>,
    /// After this long, BitTorrent gives way to HTTPS [default: --timeout]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    pub download_timeout: Option<i32>,
    /// For each node, in bytes a second and at least 16384; -1 for no limit
    #[arg(long, value_name = "BYTES", value_parser = none_or::<16_384>, default_value_t = -1, allow_negative_numbers = true)]
    pub download_limit: i32,
    /// Likewise
    #[arg(long, value_name = "BYTES", value_parser = none_or::<16_384>, default_value_t = -1, allow_negative_numbers = true)]
    pub upload_limit: i32,
    /// Each node's peers, at least 2; -1 leaves it at 8
    #[arg(long, value_name = "N", value_parser = none_or::<2>, default_value_t = -1, allow_negative_numbers = true)]
    pub max_connection: i32,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub struct Rebooting {
    /// Carry on after a node fails
    #[arg(long)]
    pub skip_failure: bool,
    /// With --skip_failure, carry on after a PoP fails too
    #[arg(long)]
    pub skip_pop_failure: bool,
    /// How long each admitted node waits before it reboots
    #[arg(short, long, value_name = "SECONDS", default_value_t = 0)]
    pub delay: u32,
    /// Links that count as alive after a reboot, as link-A-Z; separated by commas
    #[arg(long, value_name = "LINKS", value_delimiter = ',')]
    pub skip_links: Vec<String>,
}
