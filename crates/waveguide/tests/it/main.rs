//! The built program, run as users run it. This is one binary, to keep builds short.

#[macro_use]
mod harness;

mod access;
mod agents;
mod api;
mod availability;
mod cluster;
mod commands;
mod config;
mod console;
mod crashes;
mod deploy;
mod first_contact;
mod git;
mod kubectl;
mod limits;
mod network;
mod nodes;
mod ocm;
mod operators;
mod ordeal;
mod planning;
mod project;
mod reference;
mod rollouts;
mod sliding;
mod strain;
mod templates;
mod updates;
mod upkeep;
