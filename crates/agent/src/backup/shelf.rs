//! A backup's folder: writing it, checking it, and removing old ones.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use waveguide_api::Time;

use super::objects::Saved;
use super::{Settings, etcd, files};

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "backup.json";
const OBJECTS: &str = "objects.json";
pub const ETCD: &str = "etcd.db";
pub const FILES: &str = "files.tar";
const UNFINISHED: &str = ".unfinished";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub rollout: String,
    pub taken_at: Time,
    /// The UID of the cluster's Namespace `kube-system`.
    pub cluster: String,
    pub objects: usize,
    pub paths: Vec<PathBuf>,
    /// The SHA-256 of each other file.
    pub files: BTreeMap<String, String>,
}

pub struct Backup {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Manifest {
    pub fn contents(&self) -> String {
        let snapshot = if self.files.contains_key(ETCD) { "an etcd snapshot" } else { "no etcd snapshot" };
        let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        format!("{}, {snapshot} and {}", count(self.objects, "object"), count(self.paths.len(), "host path"))
    }
}

fn hash(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    let copied = File::open(path).and_then(|mut file| std::io::copy(&mut file, &mut hasher));
    copied.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{:x}", hasher.finalize()))
}

impl Backup {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let bytes = std::fs::read(&path)
            .with_context(|| format!("{} is no backup: cannot read {MANIFEST}", folder.display()))?;
        let manifest: Manifest =
            serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged", path.display()))?;
        ensure!(
            manifest.format <= FORMAT_VERSION,
            "{} has format version {}; run a newer waveguide",
            path.display(),
            manifest.format
        );
        let is_known = manifest.files.keys().all(|name| [OBJECTS, ETCD, FILES].contains(&name.as_str()));
        ensure!(
            is_known && manifest.files.contains_key(OBJECTS),
            "{} is damaged: it does not list its files",
            path.display()
        );
        Ok(Self { folder: folder.into(), manifest })
    }

    /// Reads all of it.
    pub fn check(&self) -> Result<Saved> {
        for (name, sum) in &self.manifest.files {
            let path = self.folder.join(name);
            ensure!(hash(&path)? == *sum, "{} is damaged: it is not what was written", path.display());
            match name.as_str() {
                ETCD => etcd::check(&path),
                FILES => files::check(&path),
                _ => Ok(()),
            }
            .with_context(|| format!("{} is damaged", path.display()))?;
        }
        serde_json::from_slice(&std::fs::read(self.folder.join(OBJECTS))?)
            .with_context(|| format!("its {OBJECTS} is damaged"))
    }
}

/// The backups in a folder, oldest first.
pub fn all(folder: &Path) -> Result<Vec<Backup>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?.flatten();
    let finished = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(UNFINISHED));
    let mut all = Vec::from_iter(finished.filter_map(|entry| Backup::open(&entry.path()).ok()));
    all.sort_by_key(|it| (it.manifest.taken_at, it.folder.metadata().and_then(|it| it.modified()).ok()));
    Ok(all)
}

/// A folder to write into. Those that a killed agent left are removed.
pub(super) fn begin(folder: &Path) -> Result<TempDir> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| {
        for entry in
            std::fs::read_dir(folder)?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(UNFINISHED))
        {
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > Duration::from_secs(600)) {
                std::fs::remove_dir_all(entry.path())?;
            }
        }
        // It holds Secrets.
        tempfile::Builder::new()
            .prefix(UNFINISHED)
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(folder)
    });
    made.with_context(|| format!("cannot write in {}", folder.display()))
}

/// Older backups go only once the new one is whole.
pub(super) fn finish(
    work: TempDir,
    mut manifest: Manifest,
    saved: &Saved,
    place: &Path,
    settings: &Settings,
) -> Result<()> {
    let write = |name: &str, bytes: Vec<u8>| {
        let path = work.path().join(name);
        std::fs::write(&path, bytes)
            .and_then(|()| File::open(path)?.sync_all())
            .with_context(|| format!("cannot write {name}"))
    };
    let objects = serde_json::to_vec_pretty(saved)?;
    manifest.files.insert(OBJECTS.into(), waveguide_api::digest(&objects));
    write(OBJECTS, objects)?;
    if !settings.paths.is_empty() {
        files::pack(&settings.paths, &settings.folder, &work.path().join(FILES))?;
    }
    for name in [ETCD, FILES].into_iter().filter(|name| work.path().join(name).exists()) {
        manifest.files.insert(name.into(), hash(&work.path().join(name))?);
    }
    write(MANIFEST, serde_json::to_vec_pretty(&Manifest { format: FORMAT_VERSION, ..manifest })?)?;
    Backup::open(work.path())?.check()?;
    File::open(work.path())?.sync_all()?;
    std::fs::rename(work.path(), place)?;
    File::open(&settings.folder)?.sync_all()?;
    let older = all(&settings.folder)?.into_iter().rev().filter(|it| it.folder != place);
    older.skip(settings.keep.saturating_sub(1)).for_each(|old| _ = std::fs::remove_dir_all(old.folder));
    Ok(())
}
