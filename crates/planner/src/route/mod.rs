//! Which targets of a network may be down together.
//!
//! A virtual root is joined to the gateways, and the graph is split into biconnected blocks. Each block hangs on one
//! target, or on the root, and that is the sole way to all of it. A set of targets may be down together when none of
//! them hangs behind another, at most one in a block is a gateway, and what is left of each block is connected and
//! touches each of them. Any part of such a set is one too.

mod block;
mod bound;
mod colour;
mod far_first;
mod graph;
mod outage;
mod shape;

pub use colour::colour;
pub use graph::Graph;
pub use outage::{Outage, Snag};
pub use shape::{Gaps, Network, Shape};

/// The root of a network, and the target that a block hangs on.
pub const ROOT: usize = 0;
