//! Rollouts under faults, with a process for each hub and agent. The benchmark `faults` runs far more of them.

mod faults;
mod rig;
mod witness;

pub use faults::Fault;
pub use rig::Rig;
