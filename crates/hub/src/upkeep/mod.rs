//! What keeps a hub for years: backups, upgrades, a move to Kubernetes, and a new CA.

pub(crate) mod archive;
mod backup;
pub mod ca;
mod migrate;
mod restore;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use waveguide_api::Time;
use waveguide_api::protocol::PROGRAM_VERSION;
use waveguide_store::{FORMAT_VERSION, OpenError, Store};

use crate::folder::{DATABASE, Folder, write_private};
pub use archive::Manifest;
pub use backup::backup;
pub use migrate::migrate;
pub use restore::{recover, recover_folder, restore};

/// Names the program that last opened the database.
const VERSION: &str = "version";
/// While this file exists, the database must not be served. It says why.
const CLOSED: &str = "closed";

fn own_version() -> String {
    format!("{PROGRAM_VERSION}, format {FORMAT_VERSION}\n")
}

/// The time, for the name of a file. Such names sort by age.
fn stamp() -> String {
    Time::now().to_string().replace(['-', ':'], "")
}

fn note_version(folder: &Folder) -> Result<()> {
    write_private(&folder.path.join(VERSION), &own_version())
}

/// Opens the folder's database. Another program's is backed up first.
pub(crate) fn open(folder: &Folder) -> Result<Store> {
    let file = folder.path.join(DATABASE);
    if let Some(why) = folder.read(CLOSED)? {
        bail!("{} is closed: {}", folder.path.display(), why.trim());
    }
    let (last, failure) = (folder.read(VERSION)?, || format!("cannot open {}", file.display()));
    let has_data = file.metadata().is_ok_and(|it| it.len() > 0);
    // An empty store would tell every agent that it has been deleted.
    ensure!(
        has_data || last.is_none(),
        "{} is missing; bring it back with `waveguide hub restore`, or use a new folder",
        file.display()
    );
    let is_new = last.as_ref() != Some(&own_version());
    if has_data && is_new {
        let plainly = |error: anyhow::Error| match error.downcast_ref() {
            Some(newer @ OpenError::Newer(_)) => anyhow::anyhow!("{newer}"),
            _ => error,
        };
        backup::before_upgrade(&folder.path).map_err(plainly).with_context(failure)?;
    }
    let store = Store::open(&file).with_context(failure)?;
    if is_new {
        note_version(folder)?;
    }
    Ok(store)
}

/// The hub could not read the files that another user made.
fn check_owner(folder: &Path) -> Result<()> {
    let owners = || std::io::Result::Ok((folder.metadata()?.uid(), tempfile::tempfile_in(folder)?.metadata()?.uid()));
    let (theirs, ours) = owners().with_context(|| format!("cannot write in {}", folder.display()))?;
    ensure!(theirs == ours, "{} belongs to the user {theirs}; run this as that user", folder.display());
    Ok(())
}

fn check_database(folder: &Path) -> Result<()> {
    ensure!(
        folder.join(DATABASE).is_file(),
        "{} has no {DATABASE}; give the --data-dir of a hub on the embedded store",
        folder.display()
    );
    Ok(())
}

fn check_open(folder: &Path) -> Result<()> {
    ensure!(!folder.join(CLOSED).exists(), "{} is closed; its file `{CLOSED}` says why", folder.display());
    Ok(())
}
