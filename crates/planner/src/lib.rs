//! Every decision about rollouts, as pure functions of stored objects and a time.
//!
//! A front end ([`cgu`]) runs its kind on the state machine ([`batch`]) and states what it wants as claims. The
//! [`gate`] turns all claims into grants, and only a grant lets an agent change anything.

pub mod batch;
pub mod cgu;
mod clock;
pub mod gate;
mod wait;
mod world;

pub use wait::{Reason, Wait};
pub use world::{Objects, Presence, Verdict, World};

#[cfg(test)]
mod tests;
