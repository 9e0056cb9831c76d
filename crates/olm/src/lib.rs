//! Operators as OLM v0 knows them.
//!
//! [`catalog`] holds a file-based catalog and its upgrade graphs, and [`resolve`] decides what a namespace installs
//! next. Both are pure, but for reading a folder. [`registry`] fetches catalogs and bundles, and [`install`] plays OLM's
//! part on a cluster that has none.

mod bundle;
pub mod catalog;
#[doc(hidden)]
pub mod fuzz;
pub mod install;
mod property;
mod range;
pub mod registry;
pub mod resolve;
