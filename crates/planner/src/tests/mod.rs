//! The planner against a small model of a hub and its agents, on a virtual clock.

mod model;
mod preparing;
mod promises;
mod running;
