//! Keeps a node's config file: says how it differs from what the hub wants, changes it on trial, and goes back.

mod change;
mod keeper;
mod machine;
mod own;
mod settings;

use std::io;

pub use change::parse;
pub use keeper::{Keeper, Patience};
pub use machine::{Machine, read_file};
pub use own::own_bases;
pub use settings::Settings;

/// Why a config on trial cannot be confirmed.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    Unhealthy(String),
    /// As a sentence.
    Network(String),
    NoHub(String),
}

/// What a config is kept on.
pub trait Host {
    /// `None` if there is no file.
    fn read(&self) -> io::Result<Option<String>>;

    /// All at once, and durably.
    fn write(&mut self, text: Option<&str>) -> io::Result<()>;

    fn has_command(&self, action: &str) -> bool;

    /// Whether the agent itself acts on the keys of PoPs and CPE interfaces.
    fn keeps_network(&self) -> bool {
        false
    }

    /// Does nothing if it has been begun under this `mark` before, even by an agent that has died since.
    fn run(&mut self, action: &str, mark: &str, keys: &[String]) -> impl Future<Output = Result<(), String>>;

    /// Runs the health command, and opens a new connection to the hub: an old one may outlive a firewall's change.
    fn examine(&mut self) -> impl Future<Output = Result<(), Doubt>>;

    /// Changes with each reboot.
    fn boot(&self) -> String;

    /// In milliseconds.
    fn uptime(&self) -> u64;
}
