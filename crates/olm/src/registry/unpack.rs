//! Applies an image's layers to one folder of it.
//!
//! Only plain files and folders are ever made, at paths without `..`, so no entry can lead a later one outside.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use super::{Fault, Part, Reason, unwritable};

/// `tar` holds an entry's long name and extended header in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: u32 = 500_000;
const MAX_DEPTH: usize = 32;
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

pub struct Unpacker {
    /// The folder of the image that is kept.
    root: PathBuf,
    into: PathBuf,
    /// What may yet be written, read past and counted.
    room: u64,
    patience: u64,
    entries: u32,
    limits: &'static str,
}

/// Fails once its allowance is used up.
struct Metered<'a>(Box<dyn Read>, &'a Cell<u64>);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left =
            self.1.get().checked_sub(count as u64).ok_or_else(|| io::Error::other("an entry's header is too large"))?;
        self.1.set(left);
        Ok(count)
    }
}

fn malformed(why: impl std::fmt::Display) -> Fault {
    Reason::MalformedContent.because(format!("a layer cannot be unpacked: {why}"))
}

fn relative(path: &Path) -> Result<PathBuf, Fault> {
    match path.components().any(|part| part == Component::ParentDir) {
        true => Err(malformed(format!("the path {path:?} leads outside the image"))),
        false => Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect()),
    }
}

fn decompressed(layer: impl Read + 'static) -> Result<Box<dyn Read>, Fault> {
    let mut layer = BufReader::new(layer);
    Ok(match layer.fill_buf().map_err(unwritable)? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(Frames { rest: Some(layer), frame: None }),
        _ => Box::new(layer),
    })
}

/// A Zstandard layer, which may be many frames in a row.
struct Frames<R: BufRead> {
    rest: Option<R>,
    frame: Option<ruzstd::decoding::StreamingDecoder<R, ruzstd::decoding::FrameDecoder>>,
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.frame.as_mut().map_or(Ok(0), |frame| frame.read(buffer))? {
                0 if !buffer.is_empty() => {}
                count => return Ok(count),
            }
            let Some(mut rest) = self.frame.take().map(|it| it.into_inner()).or(self.rest.take()) else { return Ok(0) };
            // Frames to be skipped hold an index, and come last.
            if rest.fill_buf()?.first() != Some(&0x28) {
                return Ok(0);
            }
            self.frame = Some(ruzstd::decoding::StreamingDecoder::new(rest).map_err(io::Error::other)?);
        }
    }
}

fn remove(path: &Path) -> Result<(), Fault> {
    match if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) } {
        Err(error) if path.exists() => Err(unwritable(error)),
        _ => Ok(()),
    }
}

/// Empties a folder of what lower layers put there.
fn clear(folder: &Path, own: &HashSet<PathBuf>) -> Result<(), Fault> {
    let mut paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.try_for_each(|path| if own.contains(&path) { clear(&path, own) } else { remove(&path) })
}

impl Unpacker {
    pub fn new(root: &str, into: PathBuf, part: &Part) -> Result<Self, Fault> {
        let (room, patience, limits) = match part {
            Part::Catalog(_) => (2 << 30, 8 << 30, "2 GiB of catalog, 8 GiB in all, or 500,000 entries"),
            Part::Release => (512 << 20, 8 << 30, "512 MiB of manifests, 8 GiB in all, or 500,000 entries"),
            Part::Bundle => (64 << 20, 1 << 30, "64 MiB of manifests, 1 GiB in all, or 500,000 entries"),
        };
        Ok(Self { root: relative(root.as_ref())?, into, room, patience, entries: MAX_ENTRIES, limits })
    }

    pub fn apply(&mut self, layer: impl Read + 'static) -> Result<(), Fault> {
        let (allowance, mut own) = (Cell::new(MAX_HEADER_BYTES), HashSet::new());
        let mut archive = tar::Archive::new(Metered(decompressed(layer)?, &allowance));
        for entry in archive.entries().map_err(malformed)? {
            let mut entry = entry.map_err(malformed)?;
            let headers = MAX_HEADER_BYTES.saturating_sub(allowance.get());
            let spent =
                self.patience.checked_sub(entry.size().saturating_add(headers)).zip(self.entries.checked_sub(1));
            (self.patience, self.entries) = spent.ok_or_else(|| self.too_large())?;
            allowance.set(entry.size());
            self.place(&mut entry, &mut own)?;
            io::copy(&mut entry, &mut io::sink()).map_err(malformed)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(())
    }

    fn too_large(&self) -> Fault {
        Reason::UnsupportedImage.because(format!("it unpacks to more than {}", self.limits))
    }

    /// Where a path of the image is kept. A folder above the root stands for all of it.
    fn target(&self, path: &Path) -> Option<PathBuf> {
        path.strip_prefix(&self.root)
            .ok()
            .or(self.root.starts_with(path).then_some("".as_ref()))
            .map(|it| self.into.join(it))
    }

    /// `own` holds what this layer has made, which its own whiteouts spare.
    fn place(&mut self, entry: &mut tar::Entry<impl Read>, own: &mut HashSet<PathBuf>) -> Result<(), Fault> {
        let (path, kind) = (relative(&entry.path().map_err(malformed)?)?, entry.header().entry_type());
        let (name, folder) = (path.file_name().unwrap_or_default().to_string_lossy(), path.parent().unwrap_or(&path));
        if name == OPAQUE {
            return self.target(folder).map_or(Ok(()), |target| clear(&target, own));
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            let target = self.target(&relative(&folder.join(hidden))?).filter(|it| !own.contains(it));
            return target.map_or(Ok(()), |target| remove(&target));
        }
        let Ok(rest) = path.strip_prefix(&self.root) else { return Ok(()) };
        if kind.is_dir() || kind.is_pax_global_extensions() {
            return Ok(());
        }
        let target = self.into.join(rest);
        let linked = entry
            .link_name()
            .map_err(malformed)?
            .filter(|_| kind.is_hard_link())
            .map(|it| relative(&it))
            .transpose()?;
        let linked = linked.and_then(|it| File::open(self.into.join(it.strip_prefix(&self.root).ok()?)).ok());
        if !kind.is_file() && linked.is_none() || !(1..=MAX_DEPTH).contains(&rest.components().count()) {
            return Err(malformed(format!(
                "/{} is a link, a device or too deep; copy the file itself into the image",
                path.display()
            )));
        }
        let size = linked.as_ref().and_then(|file| file.metadata().ok()).map_or(entry.size(), |it| it.len());
        // A file takes a block however small it is.
        self.room = self.room.checked_sub(size.max(4096)).ok_or_else(|| self.too_large())?;
        for above in target.ancestors().take_while(|it| it.starts_with(&self.into)) {
            if above == target || above.is_file() {
                remove(above)?;
            }
            own.insert(above.into());
        }
        let mut file = std::fs::create_dir_all(target.parent().unwrap_or(&self.into))
            .and_then(|()| File::create_new(&target))
            .map_err(unwritable)?;
        let copied = match linked {
            Some(mut source) => io::copy(&mut source, &mut file),
            None => io::copy(entry, &mut file),
        };
        match copied.and_then(|count| file.sync_data().map(|()| count)) {
            Ok(count) if count == size => Ok(()),
            Ok(_) => Err(malformed("it ends early")),
            Err(error) if error.raw_os_error().is_some() => Err(unwritable(error)),
            Err(error) => Err(malformed(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use tar::EntryType::{self, Link, Regular, Symlink};

    use super::*;

    /// Each entry is a path, its type, and its content or what it links to.
    fn layer(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, kind, text) in entries {
            let (mut header, body) = (tar::Header::new_old(), if kind.is_file() { *text } else { "" });
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(body.len() as u64);
            _ = (!kind.is_file()).then(|| header.set_link_name_literal(text).unwrap());
            header.set_cksum();
            builder.append(&header, body.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    /// Every file that is anywhere in the scratch folder afterwards.
    fn unpack(layers: Vec<Vec<u8>>) -> (Result<(), Fault>, Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        let mut unpacker = Unpacker::new("/configs", folder.path().join("in"), &Part::Bundle).unwrap();
        let result = layers.into_iter().try_for_each(|layer| unpacker.apply(io::Cursor::new(layer)));
        let all =
            ignore::WalkBuilder::new(&folder).standard_filters(false).sort_by_file_name(Ord::cmp).build().flatten();
        let files = all.filter(|it| !it.path().is_dir()).map(|it| {
            format!(
                "{}={}",
                it.path().strip_prefix(&folder).unwrap().display(),
                std::fs::read_to_string(it.path()).unwrap()
            )
        });
        (result, files.collect())
    }

    #[test]
    fn layers_apply_in_order_with_their_whiteouts() {
        let base = [("configs/a", "1"), ("configs/b", "1"), ("configs/d/old", "1"), ("bin/opm", "1")];
        let top =
            [("./configs/a", "2"), ("configs/.wh.b", ""), ("/configs/d/new", "2"), ("configs/d/.wh..wh..opq", "")];
        let [base, top] = [base, top].map(|files| layer(&files.map(|(path, text)| (path, Regular, text))));
        let level = ruzstd::encoding::CompressionLevel::Fastest;
        let frames = top.chunks(700).flat_map(|part| ruzstd::encoding::compress_to_vec(part, level)).collect();
        let links = layer(&[("configs/c", Link, "configs/a"), ("bin/sh", Symlink, "/bin/busybox")]);
        assert_eq!(
            unpack(vec![base, frames, links]),
            (Ok(()), ["in/a=2", "in/c=2", "in/d/new=2"].map(String::from).into())
        );
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        for entries in [
            &[("configs/../../escaped", Regular, "x")][..],
            &[("configs/up", Symlink, ".."), ("configs/up/escaped", Regular, "x")],
            &[("configs/copy", Link, "../outside")],
            &[("configs/.wh...", Regular, "")],
            &[("configs", Regular, "x")],
        ] {
            let (result, files) = unpack(vec![layer(entries)]);
            assert_eq!((result.unwrap_err().reason, files), (Reason::MalformedContent, Vec::new()), "{entries:?}");
        }
    }

    #[test]
    fn a_size_over_the_limit_is_refused_before_it_is_read() {
        for (path, kind, size, text) in [
            ("configs/a", Regular, 65 << 20, "more than 64 MiB"),
            ("other", Regular, 2 << 30, "more than 64 MiB"),
            ("name", EntryType::GNULongName, 1 << 30, "header is too large"),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_path(path).unwrap();
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_cksum();
            let mut unpacker = Unpacker::new("configs", "unused".into(), &Part::Bundle).unwrap();
            let fault = unpacker.apply(io::Cursor::new(*header.as_bytes()).chain(io::repeat(b'a'))).unwrap_err();
            assert!(fault.message.contains(text), "{}", fault.message);
        }
    }
}
