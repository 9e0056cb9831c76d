//! Policies, with no I/O of their own.
//!
//! On the hub, [`place`] decides which clusters get a policy and what they get. On a cluster, the [`Evaluator`] runs
//! those copies against anything that implements [`Cluster`].

mod cluster;
mod compare;
mod evaluator;
#[doc(hidden)]
pub mod fuzz;
mod judge;
mod memory;
pub mod operators;
pub mod place;
mod prune;
mod quantity;
mod secrecy;
mod slot;
pub mod template;
mod undo;
pub mod updates;
pub mod works;

pub use cluster::{ApiError, Cluster, Failure, Read, Resource, group_of, labels_of, meta};
pub use compare::as_stored;
pub use evaluator::{Assigned, Evaluator, Leave, Pass};
pub use judge::REDACTED;
pub use memory::MemoryCluster;
pub use undo::Journal;

#[cfg(test)]
mod tests;
