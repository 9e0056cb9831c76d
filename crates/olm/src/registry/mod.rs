//! Catalogs and bundles, read straight from an OCI registry and kept unpacked in a folder.

mod access;
mod pull;
pub(crate) mod unpack;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use waveguide_api::digest;

pub use access::{Access, Login, Mirror, Pulls, certificates, logins};
use pull::Remote;

const RECORD: &str = "image.json";
/// In a release.
pub const IMAGE_REFERENCES: &str = "image-references";
const FILES: &str = "files";
/// An entry that nothing has asked for in this long is removed.
const UNUSED: Duration = Duration::from_secs(14 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Part {
    /// With the folder that overrides the image's label, if any.
    Catalog(String),
    Bundle,
    /// An OpenShift release's list of images, and its manifests.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Wanted {
    pub image: String,
    pub part: Part,
    /// Of the CatalogSource. Namespaces share nothing in the cache, as they share no pull secrets.
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    RegistryUnreachable,
    Unauthorized,
    ImageNotFound,
    DigestMismatch,
    MalformedContent,
    UnsupportedImage,
    CacheUnwritable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
    /// The image that is itself at fault, and so is not downloaded again.
    digest: Option<String>,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault { reason: self, message: message.into(), digest: None }
    }
}

/// Reads a folder. The second path is how to call it in an error.
pub type Reader<T> = fn(&Path, &Path) -> Result<T, String>;

/// What earlier attempts found.
#[derive(Clone, Default)]
pub struct Known {
    pub digest: Option<String>,
    pub fault: Option<Fault>,
}

pub struct Loaded<T> {
    /// With its digest. Absent if it is the known one.
    pub content: Option<(String, T)>,
    pub fault: Option<Fault>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    digest: String,
    root: PathBuf,
}

pub struct Registries {
    pub access: Access,
    pub cache: PathBuf,
}

fn unwritable(error: std::io::Error) -> Fault {
    Reason::CacheUnwritable.because(format!("the agent cannot write its cache: {error}"))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Reason::MalformedContent.because(error.to_string()))?
}

impl Registries {
    fn entry(&self, wanted: &Wanted) -> PathBuf {
        self.cache.join(&digest(serde_json::to_vec(wanted).unwrap_or_default())[..32])
    }

    /// While the registry fails, the last content that could be read stands in, with the fault beside it.
    pub async fn load<T: Send + 'static>(
        &self,
        wanted: &Wanted,
        logins: &[Login],
        known: Known,
        read: Reader<T>,
    ) -> Loaded<T> {
        let (entry, is_pinned) = (self.entry(wanted), wanted.image.contains('@'));
        if is_pinned && known.digest.is_some() {
            return Loaded { content: None, fault: None };
        }
        if is_pinned && let Some(content) = cached(&entry, None, read).await {
            return Loaded { content: Some(content), fault: None };
        }
        let limit = Duration::from_secs(if wanted.part == Part::Bundle { 600 } else { 3600 });
        let late =
            Reason::RegistryUnreachable.because(format!("the pull took more than {} minutes", limit.as_secs() / 60));
        match tokio::time::timeout(limit, self.refresh(wanted, logins, &known, read)).await.unwrap_or(Err(late)) {
            Ok(content) => Loaded { content, fault: None },
            Err(fault) if known.digest.is_some() => Loaded { content: None, fault: Some(fault) },
            Err(fault) => Loaded { content: cached(&entry, None, read).await, fault: Some(fault) },
        }
    }

    /// Tries each place where the image may be. The fault has the first one's reason.
    async fn refresh<T: Send + 'static>(
        &self,
        wanted: &Wanted,
        logins: &[Login],
        known: &Known,
        read: Reader<T>,
    ) -> Result<Option<(String, T)>, Fault> {
        let mut faults = Vec::new();
        for reference in self.access.places(&wanted.image)? {
            let attempt = async {
                let remote = Remote::find(&self.access, &reference, logins).await?;
                if let Some(fault) = known.fault.clone().filter(|it| it.digest.as_ref() == Some(&remote.digest)) {
                    return Err(fault);
                } else if known.digest.as_ref() == Some(&remote.digest) {
                    return Ok(None);
                }
                match cached(&self.entry(wanted), Some(&remote.digest), read).await {
                    Some(content) => Ok(Some(content)),
                    None => self.download(&remote, wanted, read).await.map(Some).map_err(|fault| {
                        let is_final = matches!(fault.reason, Reason::MalformedContent | Reason::UnsupportedImage);
                        Fault { digest: is_final.then(|| remote.digest.clone()), ..fault }
                    }),
                }
            };
            match attempt.await {
                Ok(content) => return Ok(content),
                // A mirror with the same image would only say the same.
                Err(fault) if fault.digest.is_some() => return Err(named(&reference.whole(), fault)),
                Err(fault) => faults.push(named(&reference.whole(), fault)),
            }
        }
        let reason = faults.first().map_or(Reason::ImageNotFound, |it| it.reason);
        Err(reason.because(Vec::from_iter(faults.into_iter().map(|it| it.message)).join("; ")))
    }

    /// The entry is replaced only by content that could be read.
    async fn download<T: Send + 'static>(
        &self,
        remote: &Remote,
        wanted: &Wanted,
        read: Reader<T>,
    ) -> Result<(String, T), Fault> {
        let root = match &wanted.part {
            Part::Catalog(folder) if folder.is_empty() => remote.catalog_folder().await?,
            Part::Catalog(folder) => folder.clone(),
            Part::Bundle => "/manifests".into(),
            Part::Release => "/release-manifests".into(),
        };
        std::fs::create_dir_all(&self.cache).map_err(unwritable)?;
        let work = tempfile::Builder::new().prefix(".new").tempdir_in(&self.cache).map_err(unwritable)?;
        let mut unpacker = unpack::Unpacker::new(&root, work.path().join(FILES), &wanted.part)?;
        let (mut layers, is_release) = (Vec::from_iter(remote.layers()?), wanted.part == Part::Release);
        // A release's list is in its top layer, and those below hold a whole operating system.
        if is_release {
            layers.reverse();
        }
        for layer in layers {
            if is_release && work.path().join(FILES).join(IMAGE_REFERENCES).is_file() {
                break;
            }
            let file = remote.save(layer, work.path()).await?;
            unpacker = blocking(move || unpacker.apply(file).map(|()| unpacker)).await?;
        }
        let (record, entry) = (Record { digest: remote.digest.clone(), root: root.into() }, self.entry(wanted));
        blocking(move || {
            if !work.path().join(FILES).is_dir() {
                return Err(
                    Reason::MalformedContent.because(format!("it has no files under {}", record.root.display()))
                );
            }
            let content =
                read(&work.path().join(FILES), &record.root).map_err(|why| Reason::MalformedContent.because(why))?;
            std::fs::write(work.path().join(RECORD), serde_json::to_vec(&record).unwrap_or_default())
                .map_err(unwritable)?;
            discard(&entry);
            std::fs::rename(work.path(), &entry).map_err(unwritable)?;
            Ok((record.digest, content))
        })
        .await
    }

    /// Removes what a killed agent left, and what has long been unused. Entries that are in use count as used now.
    pub fn tidy<'a>(&self, used: impl Iterator<Item = &'a Wanted>, is_idle: bool) {
        for wanted in used {
            _ = std::fs::File::open(self.entry(wanted)).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
        for entry in std::fs::read_dir(&self.cache).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(UNUSED) || is_idle && entry.file_name().as_encoded_bytes().starts_with(b".") {
                discard(&entry.path());
            }
        }
    }
}

fn named(image: &str, fault: Fault) -> Fault {
    if fault.message.starts_with(image) {
        fault
    } else {
        Fault { message: format!("{image}: {}", fault.message), ..fault }
    }
}

/// The record goes first, so that half an entry is never taken for a whole one.
fn discard(entry: &Path) {
    _ = std::fs::remove_file(entry.join(RECORD));
    _ = std::fs::remove_dir_all(entry);
}

async fn cached<T: Send + 'static>(entry: &Path, digest: Option<&String>, read: Reader<T>) -> Option<(String, T)> {
    let record: Record = serde_json::from_slice(&std::fs::read(entry.join(RECORD)).ok()?).ok()?;
    digest.is_none_or(|digest| *digest == record.digest).then_some(())?;
    let files = entry.join(FILES);
    tokio::task::spawn_blocking(move || Some((record.digest, read(&files, &record.root).ok()?))).await.ok()?
}
