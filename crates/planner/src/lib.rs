//! Every decision about rollouts, as pure functions of stored objects and a time.
//!
//! Two front ends say what they want: [`cgu`] runs its kind on the state machine [`batch`], and [`rollout`] slides.
//! The [`gate`] holds both against the [`limits`] and turns that into grants, and only a grant lets an agent change
//! anything. A [`Survey`] keeps what they work out of the fleet, so that a decision costs what has changed.
//!
//! On an OCM hub there are no agents: [`ocm`] reads that hub's objects as reports, and turns grants into its objects.

pub mod assignment;
pub mod batch;
pub mod cgu;
mod clock;
pub mod config;
pub mod contents;
pub mod errands;
pub mod gate;
pub mod ibgu;
pub mod inquiry;
pub mod limits;
pub mod mesh;
pub mod ocm;
pub mod precache;
pub mod rollout;
mod route;
mod scene;
pub mod soundness;
pub mod sources;
mod survey;
pub mod terrain;
pub mod update;
mod wait;
mod walk;
mod world;

pub use scene::{Estate, Probe, ProbeKey, Scene};
pub use survey::Survey;
pub use wait::{Cause, Reason, Wait, some};
pub use walk::Walk;
pub use world::{Objects, Presence, Verdict, World};

#[cfg(test)]
mod tests;
