//! An OpenShift cluster's own part in an update: what it says of itself, what keeps it from a hop, and what is written
//! for one. The agent and an OCM hub differ only in how they come by the objects.

mod checks;
mod platform;
mod writes;

use serde_json::Value;

pub use checks::{Terms, blockers, lag, pending, unfinished};
pub use platform::platform;
pub use writes::writes;

use crate::{Read, Resource};

/// The objects that an update rests on. One that is absent is null.
#[derive(Clone, Default)]
pub struct Sight {
    pub version: Value,
    pub gates: Value,
    pub acks: Value,
    pub pools: Vec<Value>,
    pub nodes: Vec<Value>,
    pub operators: Vec<Value>,
    pub csvs: Vec<Value>,
}

pub fn cluster_version() -> Read {
    Read::new(&Resource::regular("config.openshift.io/v1", "ClusterVersion", false), "", "version")
}

pub fn cluster_operators() -> Read {
    Read::new(&Resource::regular("config.openshift.io/v1", "ClusterOperator", false), "", "")
}

pub fn pools() -> Read {
    Read::new(&Resource::regular("machineconfiguration.openshift.io/v1", "MachineConfigPool", false), "", "")
}

pub fn nodes() -> Read {
    Read::new(&Resource::regular("v1", "Node", false), "", "")
}

pub fn admin_gates() -> Read {
    Read::new(&Resource::regular("v1", "ConfigMap", true), "openshift-config-managed", "admin-gates")
}

pub fn admin_acks() -> Read {
    Read::new(&Resource::regular("v1", "ConfigMap", true), "openshift-config", "admin-acks")
}
