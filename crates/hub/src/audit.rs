//! The audit log: who changed what, one JSON object to a line.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::{Value, json};
use waveguide_api::Time;

use crate::folder::Folder;

const ROTATE_AT_BYTES: u64 = 64 << 20;
const OLD_FILES: u32 = 8;

/// Without a folder, entries go to the ordinary log.
pub struct Audit(Option<(PathBuf, Mutex<File>)>);

fn append_to(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl Audit {
    pub fn open(folder: Option<&Folder>) -> anyhow::Result<Self> {
        let Some(path) = folder.map(|folder| folder.path.join("audit.log")) else { return Ok(Self(None)) };
        let file = append_to(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self(Some((path, Mutex::new(file)))))
    }

    /// `entry` is an object.
    pub fn record(&self, user: &str, mut entry: Value) {
        (entry["time"], entry["user"]) = (json!(Time::now()), json!(user));
        let Some((path, file)) = &self.0 else { return tracing::info!(%entry, "audit") };
        let mut file = file.lock();
        let mut write = || {
            file.write_all(format!("{entry}\n").as_bytes())?;
            if file.metadata()?.len() > ROTATE_AT_BYTES {
                let numbered = |number: u32| path.with_extension(format!("log.{number}"));
                (1..OLD_FILES).rev().for_each(|number| _ = std::fs::rename(numbered(number), numbered(number + 1)));
                std::fs::rename(path, numbered(1))?;
                *file = append_to(path)?;
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = write() {
            tracing::error!(%error, %entry, "cannot write the audit log");
        }
    }
}
