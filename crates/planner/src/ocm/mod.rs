//! The back end for an existing OCM hub, where Waveguide has no agents.
//!
//! A [`Mirror`] reads that hub's objects as the reports that agents would give, so the front ends and the gate run
//! unchanged. [`chores`] turns the gate's grants into the Placements, views, actions and ManifestWorks of TALM's
//! protocol. A cluster has "stopped" once no Placement of the rollout names it.

mod approvals;
mod chores;
mod job_objects;
mod jobs;
mod mirror;
mod names;
mod placers;
mod refusals;
mod relay;
mod shelf;
mod status;
mod takeover;
mod updates;
mod views;
mod works;
mod write;

pub use chores::{chores, is_cleared};
pub(crate) use jobs::JobTurn;
pub use jobs::{Job, leftovers};
pub use mirror::Mirror;
pub use names::owner;
pub(crate) use names::{SUFFIX, work_name};
pub use refusals::bar;
pub(crate) use refusals::problems;
pub(crate) use status::note_objects;
pub use takeover::take_over;
pub use write::{Chores, Op, Write};
