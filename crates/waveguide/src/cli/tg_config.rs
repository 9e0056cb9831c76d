//! `tg config`, with Terragraph's spelling. As there, -h is the hardware, so help is --help.

use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum Config {
    /// Print layers as JSON, secrets included
    #[command(subcommand)]
    Get(Get),
    /// Replace overrides
    #[command(subcommand)]
    Set(Set),
    /// Change single keys. Deletions come first. A key's parts are separated by dots or spaces
    #[command(subcommand)]
    Modify(Modify),
    /// Write the description of every parameter
    Metadata {
        /// How to write it
        #[arg(short, long, default_value = "json")]
        format: Format,
        /// Instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Whose parameters
        of: Described,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Described {
    Node,
    Controller,
    Aggregator,
}

#[derive(Args)]
pub struct Versions {
    /// Separated by commas. By default, all
    #[arg(short, long, value_delimiter = ',')]
    pub versions: Vec<String>,
}

#[derive(Subcommand)]
pub enum Get {
    /// Base layers, by software version
    Base(Versions),
    /// Firmware layers, by firmware version
    Fw(Versions),
    /// Hardware layers, by board and software version
    #[command(disable_help_flag = true)]
    Hw {
        /// Separated by commas. By default, all
        #[arg(short = 'h', long, value_name = "BOARDS", value_delimiter = ',')]
        hardware: Vec<String>,
        #[command(flatten)]
        versions: Versions,
        /// Print help
        #[arg(long, action = ArgAction::Help)]
        help: Option<bool>,
    },
    /// The network layer
    Network {
        /// Only this word, as in Terragraph
        #[arg(value_parser = ["overrides"])]
        what: String,
    },
    /// Nodes' own layers, or one node's full config
    Node {
        /// Separated by commas. By default, all
        #[arg(short, long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "macs")]
        nodes: Vec<String>,
        /// Likewise, by MAC address
        #[arg(short, long, value_delimiter = ',')]
        macs: Vec<String>,
        #[command(subcommand)]
        what: OfNode,
    },
    /// A Terragraph controller's config, which the hub only keeps
    Controller,
    /// Likewise an aggregator's
    Aggregator,
}

#[derive(Subcommand)]
pub enum OfNode {
    /// The node layer
    Overrides,
    /// The automatic layer
    Automated,
    /// All layers, merged. What is not given comes from the node's last report
    #[command(disable_help_flag = true)]
    Full {
        /// The software version
        #[arg(short, long)]
        version: Option<String>,
        /// The board's id
        #[arg(short = 'h', long, value_name = "BOARD")]
        hardware: Option<String>,
        /// The firmware's version
        #[arg(short, long)]
        firmware: Option<String>,
        /// Instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Print help
        #[arg(long, action = ArgAction::Help)]
        help: Option<bool>,
    },
}

#[derive(Subcommand)]
pub enum Set {
    /// The whole network layer
    Network(Overrides),
    /// The layer of each node that the file names
    Node(Overrides),
}

#[derive(Args)]
pub struct Overrides {
    /// Only this word, as in Terragraph
    #[arg(value_parser = ["overrides"])]
    what: String,
    /// JSON, in the layer's own shape
    #[arg(long = "overrides_file", value_name = "FILE")]
    pub file: PathBuf,
}

#[derive(Subcommand)]
pub enum Modify {
    /// The network layer
    Network(Keys),
    /// One node's layer
    Node {
        /// The node
        #[arg(short, long, value_name = "NAME", required_unless_present = "mac", conflicts_with = "mac")]
        node: Option<String>,
        /// The node, by its MAC address
        #[arg(short, long)]
        mac: Option<String>,
        #[command(flatten)]
        keys: Keys,
    },
    /// A Terragraph controller's config, which the hub only keeps
    Controller(Keys),
    /// Likewise an aggregator's
    Aggregator(Keys),
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Keys {
    /// Set a whole number
    #[arg(short = 'i', long = "add_int_val", num_args = 2, value_names = ["KEY", "INTEGER"], allow_hyphen_values = true)]
    pub integers: Vec<String>,
    /// Set a number
    #[arg(short = 'f', long = "add_float_val", num_args = 2, value_names = ["KEY", "FLOAT"], allow_hyphen_values = true)]
    pub floats: Vec<String>,
    /// Set a string
    #[arg(short = 's', long = "add_str_val", num_args = 2, value_names = ["KEY", "TEXT"], allow_hyphen_values = true)]
    pub strings: Vec<String>,
    /// Set true or false
    #[arg(short = 'b', long = "add_bool_val", num_args = 2, value_names = ["KEY", "BOOLEAN"])]
    pub booleans: Vec<String>,
    /// Remove a key
    #[arg(short = 'd', long = "delete_key", value_name = "KEY")]
    pub deletions: Vec<String>,
}
