//! What a simulated cluster has really been made to do, in a file that outlasts its process.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One line of the file. Each write has one when it begins, and one when it has ended.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// See [`now`].
    pub at: f64,
    /// The object's name, and the object unless it is deleted.
    pub name: String,
    pub object: Value,
    /// At the end, all that the cluster then holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Vec<Value>>,
}

/// Seconds on the machine's steady clock, which all its processes share and nobody can set.
pub fn now() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// A line that a kill has cut short is left out.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => {
            let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
        }
    }
}

pub(crate) fn append(path: &Path, entry: &Entry) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    File::options().create(true).append(true).open(path)?.write_all(&line)
}
