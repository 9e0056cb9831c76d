//! Takes a backup of a data folder, whether or not a hub runs on it.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use waveguide_api::Time;
use waveguide_api::protocol::PROGRAM_VERSION;

use super::archive::{IMAGES, Manifest, Writer, is_plain};
use super::{check_database, check_open, stamp};
use crate::folder::{ADMIN_KUBECONFIG, CA, DATABASE};

/// How many of the backups before an upgrade are kept.
const KEPT: usize = 3;

/// The files directly in a folder that may not exist.
fn names(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        entries => {
            for entry in entries? {
                let entry = entry?;
                names.extend(
                    entry.file_name().into_string().ok().filter(|name| is_plain(name) && !entry.path().is_dir()),
                );
            }
        }
    }
    names.sort();
    Ok(names)
}

/// The file appears only once it is whole. It replaces an earlier one.
pub fn backup(folder: &Path, file: &Path, with_images: bool) -> Result<Manifest> {
    check_database(folder)?;
    ensure!(folder.join(CA).is_file(), "{} has no {CA}, without which no backup can be restored", folder.display());
    write(folder, file, with_images)
}

fn write(folder: &Path, file: &Path, with_images: bool) -> Result<Manifest> {
    check_open(folder)?;
    let home = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let failure = || format!("cannot write {}", file.display());
    let (out, copy) =
        (NamedTempFile::new_in(home).with_context(failure)?, NamedTempFile::new_in(home).with_context(failure)?);
    ensure!(!file.exists() || file.is_file(), "{} is no ordinary file; name one", file.display());
    ensure!(home.canonicalize()? != folder.canonicalize()?, "write the backup outside the data folder");
    // Whatever the copy lacks is later than this.
    let mut archive = Writer::new(out.as_file(), Time::now());
    waveguide_store::copy(&folder.join(DATABASE), copy.path()).context("cannot copy the database")?;
    archive.add(DATABASE, copy.reopen()?).with_context(failure)?;
    let mut rest = names(folder)?;
    rest.retain(|name| [CA, ADMIN_KUBECONFIG].contains(&name.as_str()) || name.starts_with("audit.log"));
    if with_images {
        rest.extend(names(&folder.join(IMAGES))?.iter().map(|name| format!("{IMAGES}/{name}")));
    }
    for name in rest {
        match File::open(folder.join(&name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            source => {
                archive.add(&name, source.with_context(|| format!("cannot read {name}"))?).with_context(failure)?
            }
        }
    }
    let manifest = archive.finish().with_context(failure)?;
    out.as_file()
        .sync_all()
        .and_then(|()| Ok(out.persist(file)?))
        .and_then(|_| File::open(home)?.sync_all())
        .with_context(failure)?;
    Ok(manifest)
}

pub(super) fn before_upgrade(folder: &Path) -> Result<()> {
    let shelf = folder.join("backups");
    let file = shelf.join(format!("{}-before-{PROGRAM_VERSION}.tar", stamp()));
    let made = std::fs::create_dir_all(&shelf).with_context(|| format!("cannot create {}", shelf.display()));
    made.and_then(|()| write(folder, &file, false))
        .context("another version of waveguide last used it, so it must be backed up first")?;
    tracing::info!(file = %file.display(), "backed up the data of another version");
    for name in names(&shelf)?.iter().rev().filter(|name| name.contains("Z-before-")).skip(KEPT) {
        std::fs::remove_file(shelf.join(name))?;
    }
    Ok(())
}
