//! Image files, for the hub, the node agent and the command line alike: what a file is, who vouches for it, and how it
//! travels. Nothing here runs any part of an image.

pub mod crash;
pub mod download;
mod failure;
pub mod format;
pub mod signature;
pub mod space;
mod throttle;
pub mod torrent;
pub mod web;

pub use failure::{Failure, Fault};
pub use throttle::Throttle;

/// An image's name in any folder, and in its torrent.
pub fn file_name(digest: &str) -> String {
    format!("{digest}.bin")
}

/// Such as `64.0 MiB`.
pub fn bytes(count: u64) -> String {
    match ["KiB", "MiB", "GiB", "TiB"].into_iter().zip(1..).filter(|(_, power)| count >> (10 * power) > 0).last() {
        Some((unit, power)) => format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64),
        None => format!("{count} bytes"),
    }
}
