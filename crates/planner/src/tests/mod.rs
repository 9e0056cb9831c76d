//! The planner against a small model of a hub and its agents, on a virtual clock.

mod calendars;
pub(crate) mod model;
mod ocm;
mod plans;
mod preparing;
mod promises;
mod running;
