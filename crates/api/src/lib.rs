//! What every part of Waveguide agrees on: resource types, their schemas and checks, the agent protocol, and the
//! one reader of YAML and JSON. Nothing here does I/O.

#[macro_use]
mod macros;

pub mod amount;
pub mod calendar;
pub mod crd;
pub mod kinds;
pub mod meta;
pub mod names;
pub mod node_settings;
pub mod pattern;
pub mod protocol;
pub mod query;
pub mod release;
pub mod resources;
pub mod schema;
pub mod selector;
pub mod time;
pub mod token;
pub mod validate;
pub mod version;
pub mod yaml;

pub use meta::{Condition, Key, Object, ObjectMeta};
pub use time::Time;

/// Labels or annotations.
pub type Labels = std::collections::BTreeMap<String, String>;

/// The largest request body, and so the largest object. It equals a Kubernetes API server's limit.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;

/// The most clusters that one object lists. More would not fit an etcd value.
pub const MAX_LISTED_CLUSTERS: usize = 10_000;

/// SHA-256, in lower-case hex.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    format!("{:x}", sha2::Sha256::digest(bytes))
}

/// The longest prefix of `text` that fits `max` bytes.
pub fn clip(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// The words of an error's innermost source.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
