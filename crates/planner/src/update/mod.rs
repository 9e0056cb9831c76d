//! Cluster updates: the [`Graph`], the path through it, and the checks on one cluster's path.

mod course;
mod graph;
mod parts;
mod path;
#[cfg(test)]
mod tests;

pub use course::{Course, DEFAULT_UPSTREAM, source};
pub use graph::{Graph, MAX_GRAPH_BYTES, Risk};
pub(crate) use parts::{is_needed, legs, parts};
pub use path::{Exposure, Refusal, kind};
