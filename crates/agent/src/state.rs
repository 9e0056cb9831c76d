//! The state folder and the format of its files.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waveguide_api::Time;
use waveguide_api::protocol::Issued;
use waveguide_policy::Evaluator;

use crate::clock::Reading;
use crate::grant::Inbox;

const FORMAT_VERSION: u32 = 1;

pub trait Kept: Default + Serialize + DeserializeOwned {
    const FILE: &str;
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub name: String,
    pub hubs: Vec<String>,
    /// Further addresses, as a hub last named them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
    pub ca_fingerprint: String,
    /// Those that it knew the hub by before a rotation. A token that names one is not another hub's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_cas: Vec<String>,
    /// In PEM, each that is trusted. Nodes know each other by them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca: String,
    /// The token that the agent joined with. A cluster never uses it again, so that it stays deleted.
    pub token_id: String,
    /// In PEM; both empty until the agent has joined.
    pub certificate: String,
    pub key: String,
    pub renew_at: Time,
    /// The key of a join that may have reached the hub, so that it can be repeated.
    pub joining_key: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The identity's `token_id`. What was done under an earlier join is not carried over.
    pub token_id: String,
    pub clock: Reading,
    pub inbox: Inbox,
    /// The last grant that the agent began.
    pub begun: String,
    pub evaluator: Evaluator,
}

impl Identity {
    /// Takes a certificate, and from then on knows the hub by the CA that issued it.
    pub fn certified(mut self, issued: Issued, key: String) -> Result<Self> {
        let ca = CertificateDer::from_pem_slice(issued.ca.as_bytes()).context("the hub sent no CA")?;
        let earlier = std::mem::replace(&mut self.ca_fingerprint, waveguide_api::digest(ca));
        self.former_cas.extend((earlier != self.ca_fingerprint).then_some(earlier));
        let ca = if issued.trusted.is_empty() { issued.ca } else { issued.trusted };
        Ok(Self { ca, certificate: issued.certificate, key, renew_at: issued.renew_at, ..self })
    }

    pub fn is_of(&self, ca: &String) -> bool {
        self.ca_fingerprint == *ca || self.former_cas.contains(ca)
    }
}

impl Kept for Identity {
    const FILE: &str = "identity.json";
}

impl Kept for Progress {
    const FILE: &str = "state.json";
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

/// With its lock, and a second folder for a copy of the identity. `None` keeps nothing.
pub struct Folder(Option<(PathBuf, File)>, Option<PathBuf>);

impl Folder {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None, None)) };
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| File::open(path));
        let lock = lock.with_context(|| format!("cannot use {} as the state folder", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another agent is using the state folder {}", path.display()),
            result => result.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        Ok(Self(Some((path.into(), lock)), None))
    }

    /// Takes the identity from the spare folder if that has one. It is written first, and the state folder may be a
    /// new one after a pivot, or an old one after the way back.
    pub async fn with_spare(mut self, spare: Option<&Path>) -> Result<Self> {
        let Some(spare) = spare else { return Ok(self) };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(spare);
        made.with_context(|| format!("cannot use {} for a copy of the identity", spare.display()))?;
        let copy: Identity = Self::read(spare)?;
        let identity = if copy.certificate.is_empty() { self.load()? } else { copy };
        self.1 = Some(spare.into());
        self.save(&identity).await.map(|()| self)
    }

    pub fn load<T: Kept>(&self) -> Result<T> {
        self.0.as_ref().map_or_else(|| Ok(T::default()), |(folder, _)| Self::read(folder))
    }

    /// Without the lock, as a file is only ever replaced whole.
    pub fn read<T: Kept>(folder: &Path) -> Result<T> {
        let path = folder.join(T::FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(T::default()),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || {
            format!("{} is damaged; restore it, or empty the folder and join with a --replace token", path.display())
        };
        let Versioned::<&serde_json::value::RawValue> { format, content } =
            serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(format <= FORMAT_VERSION, "{} has format version {format}; run a newer waveguide", path.display());
        serde_json::from_str(content.get()).with_context(damaged)
    }

    /// Replaces the file at once and durably, with mode 0600.
    pub async fn save<T: Kept>(&self, content: &T) -> Result<()> {
        let Some((folder, _)) = &self.0 else { return Ok(()) };
        let bytes = serde_json::to_vec(&Versioned { format: FORMAT_VERSION, content })?;
        if let Some(spare) = self.1.clone().filter(|_| T::FILE == Identity::FILE) {
            Box::pin(Self::write(spare, T::FILE, bytes.clone())).await?;
        }
        Self::write(folder.clone(), T::FILE, bytes).await
    }

    async fn write(folder: PathBuf, name: &str, bytes: Vec<u8>) -> Result<()> {
        let path = folder.join(name);
        let failure = format!("cannot write {}", path.display());
        let written = tokio::task::spawn_blocking(move || {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(folder)?.sync_all()
        });
        written.await?.context(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load<T: Kept>(text: &str) -> Result<T> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join(T::FILE), text)?;
        Folder::open(Some(folder.path()))?.load()
    }

    /// Every later version must read these.
    #[test]
    fn version_1_opens_whole() {
        let text = r#"{"format":1,"content":{"name":"a","hubs":["https://h"],"caFingerprint":"f","tokenId":"t","certificate":"c","key":"k","renewAt":"2026-01-01T00:00:00Z","joiningKey":""}}"#;
        let content: Identity = load(text).unwrap();
        assert_eq!(serde_json::to_string(&Versioned { format: 1, content }).unwrap(), text);
        let text = r#"{"format":1,"content":{"tokenId":"t","inbox":{"epoch":4,"orders":{"stamp":{"epoch":4,"sequence":2}}},"begun":"4-1"}}"#;
        let progress: Progress = load(text).unwrap();
        assert_eq!(
            (progress.inbox.epoch, progress.inbox.orders.stamp.sequence, progress.begun.as_str()),
            (4, 2, "4-1")
        );
    }

    #[test]
    fn a_newer_or_damaged_file_is_not_read_as_empty() {
        for (text, error) in [(r#"{"format":2,"content":[]}"#, "format version 2"), ("", "is damaged")] {
            assert!(load::<Progress>(text).err().unwrap().to_string().contains(error));
        }
    }
}
