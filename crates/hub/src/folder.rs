//! The data folder.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
pub(crate) const DATABASE: &str = "hub.db";
/// Each CA's certificate and key.
pub(crate) const CA: &str = "ca.pem";

/// A folder that this process alone uses. The lock ends with the process, however that ends.
pub(crate) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: PathBuf) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let lock = made.and_then(|()| File::options().create(true).append(true).mode(0o600).open(path.join("lock")));
        let lock = lock.with_context(|| format!("cannot use {} as the data folder", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another hub is using the data folder {}; stop it, or give another --data-dir", path.display())
            }
            result => result.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        Ok(Self { path, _lock: lock })
    }

    /// `None` only if the file does not exist.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match std::fs::read_to_string(self.path.join(name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).with_context(|| format!("cannot read {}", self.path.join(name).display())),
        }
    }
}

/// Replaces a file at once and durably, with mode 0600.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
