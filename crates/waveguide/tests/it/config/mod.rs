//! Nodes' configuration.

mod images;
mod layers;
mod runbook;
mod safety;
mod staged;
mod syncing;
