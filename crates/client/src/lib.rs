//! What the command line and the console read from a hub, and ask of it. It all goes through the API, with the
//! caller's own rights, so both give the same reasons and refuse the same things.

#[macro_use]
pub mod notes;

mod cache;
pub mod changes;
mod findings;
mod hub;
pub mod images;
pub mod layers;
pub mod merge;
pub mod nodes;
pub mod plan;
pub mod progress;
pub mod requests;
pub mod rights;
pub mod steer;
pub mod updates;
pub mod view;

pub use waveguide_hub::rest;

pub use cache::Cache;
pub use findings::Findings;
pub use hub::{Hub, explain, missing};
