//! A backup's file: a tar archive of a data folder, whose last entry has the SHA-256 of each other.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{self, SHA256};
use serde::{Deserialize, Serialize};
use waveguide_api::Time;
use waveguide_api::protocol::PROGRAM_VERSION;

const MANIFEST: &str = "backup.json";
const FORMAT: u32 = 1;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
pub const IMAGES: &str = "images";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    format: u32,
    pub taken_at: Time,
    /// Of the program that took it.
    pub version: String,
    pub files: BTreeMap<String, String>,
}

struct Hashing<R>(R, digest::Context);

impl<R: Read> Hashing<R> {
    fn new(source: R) -> Self {
        Self(source, digest::Context::new(&SHA256))
    }

    fn finish(self) -> String {
        self.1.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

pub struct Writer<W: Write> {
    tar: tar::Builder<BufWriter<W>>,
    manifest: Manifest,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, taken_at: Time) -> Self {
        let manifest = Manifest { format: FORMAT, taken_at, version: PROGRAM_VERSION.into(), files: BTreeMap::new() };
        Self { tar: tar::Builder::new(BufWriter::new(out)), manifest }
    }

    fn append(&mut self, name: &str, size: u64, content: impl Read) -> std::io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(self.manifest.taken_at.0.max(0) as u64);
        self.tar.append_data(&mut header, name, content)
    }

    /// What is appended to the file meanwhile is left out.
    pub fn add(&mut self, name: &str, file: File) -> std::io::Result<()> {
        let size = file.metadata()?.len();
        let mut content = Hashing::new(file.take(size));
        self.append(name, size, &mut content)?;
        if content.0.limit() > 0 {
            return Err(std::io::Error::other(format!("{name} shrank while it was read")));
        }
        self.manifest.files.insert(name.into(), content.finish());
        Ok(())
    }

    pub fn finish(mut self) -> std::io::Result<Manifest> {
        let json = serde_json::to_vec_pretty(&self.manifest)?;
        self.append(MANIFEST, json.len() as u64, &json[..])?;
        self.tar.into_inner()?.flush().map(|()| self.manifest)
    }
}

pub fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
}

/// Into an empty folder. It fails unless every file is as it was written.
pub fn unpack(archive: impl Read, folder: &Path) -> Result<Manifest> {
    const DAMAGED: &str = "it is damaged, or is no file of `waveguide hub backup`";
    let (mut tar, mut found, mut manifest) =
        (tar::Archive::new(BufReader::new(archive)), BTreeMap::new(), None::<Manifest>);
    std::fs::create_dir(folder.join(IMAGES))?;
    for entry in tar.entries()? {
        // The library's error would quote the file.
        let entry = entry.ok().context(DAMAGED)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == MANIFEST {
            manifest = Some(serde_json::from_reader(entry.take(MAX_MANIFEST_BYTES)).context(DAMAGED)?);
            continue;
        }
        ensure!(
            is_plain(name.strip_prefix("images/").unwrap_or(&name)) && entry.header().entry_type().is_file(),
            DAMAGED
        );
        let (mut content, path) = (Hashing::new(entry), folder.join(&name));
        let mut write = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            std::io::copy(&mut content, &mut file).and_then(|_| file.sync_all())
        };
        write().with_context(|| format!("cannot unpack {name}"))?;
        found.insert(name, content.finish());
    }
    match manifest.context(DAMAGED)? {
        Manifest { format, version, .. } if format > FORMAT => {
            bail!("waveguide {version} wrote it; restore it with that version or a newer one")
        }
        manifest if manifest.files == found => Ok(manifest),
        _ => bail!(DAMAGED),
    }
}

#[test]
fn a_changed_or_shortened_archive_is_refused() {
    let (mut source, mut bytes) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    source.write_all(b"content").unwrap();
    let mut writer = Writer::new(&mut bytes, Time(7));
    writer.add("images/a.bin", source.reopen().unwrap()).unwrap();
    writer.finish().unwrap();
    let read = |bytes: &[u8]| unpack(bytes, tempfile::tempdir().unwrap().path()).map(|it| it.taken_at).ok();
    assert_eq!(read(&bytes), Some(Time(7)));
    assert_eq!([read(&bytes[..1024]), read(&bytes[..515]), read(b""), read(&[b'x'; 2000])], [None; 4]);
    bytes[512] ^= 1;
    assert_eq!(read(&bytes), None);
}
