//! The kinds that the hub stores, by family.

mod access;
mod assignment;
mod builtin;
mod cgu;
mod cluster;
mod config;
mod config_policy;
mod config_sync;
mod errand;
mod fleet;
mod generated;
pub mod git;
mod ibgu;
mod image;
mod limits;
mod network;
mod node;
pub mod ocm;
mod operator;
mod placement;
mod policy;
mod report;
mod rollout;
mod site;
pub mod steer;
mod update;
mod work;

pub use access::*;
pub use assignment::*;
pub use builtin::*;
pub use cgu::*;
pub use cluster::*;
pub use config::*;
pub use config_policy::*;
pub use config_sync::*;
pub use errand::*;
pub use fleet::*;
pub use git::GitSource;
pub use ibgu::*;
pub use image::*;
pub use limits::*;
pub use network::*;
pub use node::*;
pub use operator::*;
pub use placement::*;
pub use policy::*;
pub use report::*;
pub use rollout::*;
pub use site::*;
pub use update::*;
pub use work::*;

pub const WAVEGUIDE_GROUP: &str = "waveguide.dev";
pub const POLICY_GROUP: &str = "policy.open-cluster-management.io";
pub const CLUSTER_GROUP: &str = "cluster.open-cluster-management.io";
pub const APPS_GROUP: &str = "apps.open-cluster-management.io";

/// Holds rendered content that has a secret in it. On the Kubernetes store, also the hub's CA and the accounts behind
/// credentials.
pub const SYSTEM_NAMESPACE: &str = "waveguide-system";
