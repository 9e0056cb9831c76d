//! Nodes' configuration, as Terragraph layers it. Nothing here does I/O.
//!
//! [`Layers`] picks what applies to a node and merges it, [`check`] holds an edit against the metadata, and
//! [`actions`] says what a change does to a running node.

pub mod actions;
pub mod check;
pub mod history;
pub mod key;
mod layers;
pub mod metadata;
pub mod network;
mod rules;
mod secrets;
pub mod tree;
pub mod version;

pub use layers::{Description, Layers, Origin, Sheet, Stack, Subject};
pub use secrets::{HIDDEN, Secrets};

#[cfg(test)]
mod tests;
