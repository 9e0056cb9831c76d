//! The host's files, in a plain tar archive.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use waveguide_image::{bytes, space};

/// What must stay free beside an archive.
const RESERVE: u64 = 256 << 20;

pub(super) fn check_room(file: &Path, needed: u64) -> Result<()> {
    let free = space::free(file.parent().unwrap_or(file))?;
    ensure!(free >= needed, "the backup needs {} more, and its folder has {} free", bytes(needed), bytes(free));
    Ok(())
}

/// Files, folders and links, each with its size. No link is followed, and `skipped` is left out.
fn walk(path: &Path, skipped: &Path, all: &mut Vec<(PathBuf, u64)>) -> Result<()> {
    let unread = || format!("cannot read {}", path.display());
    let metadata = path.symlink_metadata().with_context(unread)?;
    if path != skipped && (metadata.is_file() || metadata.is_dir() || metadata.is_symlink()) {
        all.push((path.into(), metadata.len()));
    }
    if path != skipped && metadata.is_dir() {
        let mut inner = std::fs::read_dir(path)
            .and_then(|all| all.map(|it| Ok(it?.path())).collect::<Result<Vec<_>, _>>())
            .with_context(unread)?;
        inner.sort();
        inner.iter().try_for_each(|path| walk(path, skipped, all))?;
    }
    Ok(())
}

/// `own` is the folder of the backups, which none of them holds.
pub(super) fn pack(paths: &[PathBuf], own: &Path, archive: &Path) -> Result<()> {
    let (own, mut all) = (own.canonicalize()?, Vec::new());
    for path in paths {
        // The path itself may be a link, as /usr/local is on OSTree.
        walk(&path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?, &own, &mut all)?;
    }
    check_room(archive, all.iter().map(|(_, size)| size + 1024).sum::<u64>() + RESERVE)?;
    let mut builder = tar::Builder::new(std::io::BufWriter::new(File::create(archive)?));
    builder.follow_symlinks(false);
    for (path, _) in all.iter().filter(|(path, _)| path.parent().is_some()) {
        let added = builder.append_path_with_name(path, path.strip_prefix("/")?);
        added.with_context(|| format!("cannot save {}", path.display()))?;
    }
    Ok(builder.into_inner()?.into_inner()?.sync_all()?)
}

/// A file that changed its size while it was read leaves an archive that cannot be read to its end.
pub(super) fn check(archive: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(std::io::BufReader::new(File::open(archive)?));
    archive.entries()?.try_for_each(|entry| std::io::copy(&mut entry?, &mut std::io::sink()).map(drop))?;
    Ok(())
}

/// Puts the files back under `root`. Others that are there stay.
pub fn unpack(archive: &Path, root: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(std::io::BufReader::new(File::open(archive)?));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(rustix::process::geteuid().is_root());
    archive.unpack(root).map_err(|error| anyhow::anyhow!("{error}: {}", waveguide_api::root_cause(&error)))
}
