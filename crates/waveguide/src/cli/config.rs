//! `config`: the layers of nodes' configuration.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use waveguide_api::selector::Selector;

use super::values::label;
use super::{Building, Files, Output};

#[derive(Subcommand)]
pub enum Config {
    /// Show where each node's config stands. The status is 1 if one that reports a config is not in step
    Status {
        /// Only these, with the keys that differ
        nodes: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Print a node's full config as JSON, secrets included
    Render {
        /// The node
        #[arg(long, value_name = "NAME", required_unless_present = "name", conflicts_with = "name")]
        node: Option<String>,
        /// The same as --node
        #[arg(value_name = "NODE")]
        name: Option<String>,
        #[command(flatten)]
        view: NodeView,
    },
    /// Show which layer set each value of a node's config, and what that overrode
    Explain {
        /// The node
        node: String,
        /// Only this key, and those under it
        key: Option<String>,
        /// Also show the values that are secret
        #[arg(long)]
        show_secrets: bool,
        #[command(flatten)]
        view: NodeView,
    },
    /// Check every layer against the metadata. The status is 1 if one is not valid
    Check {
        #[command(flatten)]
        from: LayerSource,
        #[command(flatten)]
        output: Output,
    },
    /// Show which nodes an edit would change, and which of them would restart or reboot. The status is 1 if any would change
    #[command(group = clap::ArgGroup::new("edit").required(true).multiple(true).args(["paths", "set", "unset", "delete"]))]
    Diff {
        /// NodeConfigs, as `apply` would write them
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        building: Building,
        #[command(flatten)]
        layer: WhichLayer,
        /// Instead of files: a value to set in that layer; it repeats
        #[arg(long, value_name = "KEY=VALUE", conflicts_with = "paths")]
        set: Vec<String>,
        /// A key to remove from it; it repeats
        #[arg(long, value_name = "KEY", conflicts_with = "paths")]
        unset: Vec<String>,
        /// Delete that layer
        #[arg(long, conflicts_with_all = ["paths", "set", "unset"])]
        delete: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Set values in one layer. Managed nodes get them by a rollout
    Set {
        /// A value is a string where the metadata says so, and else JSON if it reads as that
        #[arg(required = true, value_name = "KEY=VALUE")]
        values: Vec<String>,
        #[command(flatten)]
        layer: WhichLayer,
        /// With --layer: create that group, or change its labels
        #[arg(short = 'l', long, requires = "layer", value_parser = Selector::parse)]
        selector: Option<Selector>,
        /// Likewise: of two groups, the higher wins
        #[arg(long, requires = "layer", allow_negative_numbers = true)]
        priority: Option<i64>,
        /// Mark these keys as secret
        #[arg(long)]
        secret: bool,
        #[command(flatten)]
        writing: Writing,
    },
    /// Remove keys from one layer
    Unset {
        /// Such as sysParams.managedConfig
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        layer: WhichLayer,
        #[command(flatten)]
        writing: Writing,
    },
    /// Show a layer's revisions, and what each changed
    History {
        #[command(flatten)]
        layer: WhichLayer,
        #[command(flatten)]
        output: Output,
    },
    /// Make a layer what it was before. That is a new edit, and rolls out like any other
    Revert {
        #[command(flatten)]
        layer: WhichLayer,
        /// The revision. By default the one before the latest; before its first, a layer did not exist
        #[arg(long, value_name = "NUMBER")]
        to: Option<u64>,
        #[command(flatten)]
        writing: Writing,
    },
    /// Keep back the edits of some nodes, until `rollout commit NAME` applies them at one instant
    Stage {
        /// For the Rollout
        #[arg(value_parser = label)]
        name: String,
        /// Values to set in the layer of each of the nodes. Further edits of them are staged too
        #[arg(value_name = "KEY=VALUE")]
        values: Vec<String>,
        /// Repeat it, or separate them by commas
        #[arg(long = "node", value_name = "NAME", required = true, value_delimiter = ',')]
        nodes: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Give up a staged edit: its nodes' layers become what they were, and its Rollout goes
    Unstage {
        /// What `config stage` called it
        #[arg(value_parser = label)]
        name: String,
        /// Even if the nodes still differ from the other layers, and then change one by one
        #[arg(long)]
        force: bool,
    },
    /// Store a Terragraph controller's config files as NodeConfigs, migrated to M77
    Import {
        /// With base_versions/, the metadata or the override files; or a root that has etc/e2e_config and data/cfg
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
        /// Print the NodeConfigs, and use no hub
        #[arg(long, conflicts_with = "dry_run")]
        print: bool,
        /// With --print: the prefix that `topology import` gave the nodes' names
        #[arg(long, requires = "print", value_parser = label)]
        prefix: Option<String>,
        /// Leave out the entries of nodes that the hub does not have
        #[arg(long, conflicts_with = "print")]
        skip_unknown_nodes: bool,
        /// Leave the overrides as they are
        #[arg(long)]
        no_migrate: bool,
        #[command(flatten)]
        writing: Writing,
    },
    /// Write the layers as a Terragraph controller's files
    Export {
        /// New or empty
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        from: LayerSource,
    },
}

/// Without either, the hub.
#[derive(Args)]
pub struct LayerSource {
    /// Instead of the hub: a folder with base_versions/ and any of Terragraph's override files; it repeats
    #[arg(long, value_name = "DIR", conflicts_with = "paths")]
    pub layers: Vec<PathBuf>,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub building: Building,
}

#[derive(Args)]
pub struct NodeView {
    #[command(flatten)]
    pub from: LayerSource,
    #[command(flatten)]
    pub facts: NodeFacts,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args, Default)]
pub struct NodeFacts {
    /// The software version. By default what the node last reported, and else the latest
    #[arg(long)]
    pub version: Option<String>,
    /// The firmware's version
    #[arg(long)]
    pub firmware: Option<String>,
    /// The board's id
    #[arg(long)]
    pub board: Option<String>,
    /// A label that the node has, or would have; it repeats
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<String>,
}

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct WhichLayer {
    /// The network layer
    #[arg(long)]
    pub network: bool,
    /// This node's layer
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The NodeConfig of this name
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
}

#[derive(Args, Default)]
pub struct Writing {
    /// Store nothing, and show what would change
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}
