//! The built program, run as users run it. This is one binary, to keep builds short.

#[macro_use]
mod harness;

mod access;
mod agents;
mod api;
mod cluster;
mod commands;
mod crashes;
mod kubectl;
mod limits;
mod planning;
mod rollouts;
mod sliding;
