//! `hub --ocm`, on a real API server and under the chart's own RBAC.

mod objects;
mod rollouts;
mod takeover;
mod upgrades;
