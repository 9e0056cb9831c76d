//! What a file says of itself. Headers are parsed, and never run.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use md5::Md5;
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use waveguide_api::resources::{ImageFile, ImageFormat};
use waveguide_api::validate::{image_boards, image_text};

use crate::torrent::Pieces;
use crate::{Failure, Fault};

/// Where a Terragraph image states its layout.
const PREAMBLE_BYTES: u64 = 1024;
const LEGACY_METADATA_AT: u64 = 16_384;
/// Of a Terragraph image's metadata, or a RAUC bundle's signature.
const MAX_METADATA_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Header {
    pub format: ImageFormat,
    /// Empty where the file does not say.
    pub version: String,
    pub boards: Vec<String>,
    /// Where the payload starts, and its MD5 as stated.
    pub payload: u64,
    md5: Option<String>,
}

fn bad(message: impl Into<String>) -> Failure {
    Fault::BadImage.because(message)
}

fn read_at(file: &File, at: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, at).map(|()| bytes)
}

pub fn header(path: &Path) -> Result<Header, Failure> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let start = read_at(&file, 0, size.min(PREAMBLE_BYTES))?;
    let preamble = String::from_utf8_lossy(&start);
    match setting(&preamble, "HDRSIZE") {
        _ if size == 0 => Err(bad("the file is empty")),
        Some(_) if start.starts_with(b"#!") => terragraph(&file, size, &preamble),
        _ => Ok(rauc(&file, size, &start)?.unwrap_or_default()),
    }
}

/// The value of the first line `KEY=VALUE`.
fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.trim().strip_prefix(key)?.trim_start().strip_prefix('=')?.trim()))
}

fn terragraph(file: &File, size: u64, preamble: &str) -> Result<Header, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        md5: String,
        version: String,
        #[serde(default)]
        hardware_board_ids: Vec<String>,
    }
    let number = |key: &str| {
        let value = setting(preamble, key).and_then(|value| value.trim_matches(['"', '\'']).parse::<u32>().ok());
        value.map(u64::from).ok_or_else(|| bad(format!("its Terragraph header has no number for {key}")))
    };
    let (header_size, length) = (number("HDRSIZE")?, number("METASIZE")?);
    let (at, payload) = match setting(preamble, "PREAMBLE_BLOCK_SIZE") {
        Some(_) => (number("PREAMBLE_BLOCK_SIZE")?, header_size),
        None => (LEGACY_METADATA_AT, 2 * header_size),
    };
    if length > MAX_METADATA_BYTES || at + length > payload || payload >= size {
        return Err(bad("its Terragraph header does not fit the file; was it cut short?"));
    }
    let text = String::from_utf8_lossy(&read_at(file, at, length)?).into_owned();
    let Metadata { md5, version, hardware_board_ids: boards } = serde_json::from_str(text.trim_end_matches('\0'))
        .map_err(|error| bad(format!("the metadata in its Terragraph header cannot be read: {error}")))?;
    let (version, md5) = (version.trim().into(), Some(md5.to_lowercase()));
    Ok(Header { format: ImageFormat::Terragraph, version, boards, payload, md5 })
}

/// A bundle is a SquashFS, a CMS signature and that one's length. A verity bundle has its manifest in the signature.
fn rauc(file: &File, size: u64, start: &[u8]) -> io::Result<Option<Header>> {
    if !start.starts_with(b"hsqs") || size < 128 {
        return Ok(None);
    }
    let length = read_at(file, size - 8, 8)?.into_iter().fold(0, |all, byte| all << 8 | u64::from(byte));
    if length == 0 || length > MAX_METADATA_BYTES.min(size - 8) {
        return Ok(None);
    }
    let signature = read_at(file, size - 8 - length, length)?;
    let text = String::from_utf8_lossy(&signature);
    let update = text.split_once("[update]\n").and_then(|(_, rest)| rest.split("\n[").next()).unwrap_or_default();
    let (version, board) = (setting(update, "version").unwrap_or_default().into(), setting(update, "compatible"));
    let header = Header {
        format: ImageFormat::Rauc,
        version,
        boards: Vec::from_iter(board.map(String::from)),
        ..Header::default()
    };
    Ok(signature.starts_with(&[0x30]).then_some(header))
}

/// A plain bundle has its manifest inside the SquashFS, which only `rauc` reads.
fn ask_rauc(path: &Path) -> Option<(String, String)> {
    let mut rauc = std::process::Command::new("rauc");
    let output = rauc
        .args(["info", "--no-verify", "--output-format=json"])
        .arg(std::path::absolute(path).ok()?)
        .output()
        .ok()?;
    let info: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
    Some((info["version"].as_str().unwrap_or_default().into(), info["compatible"].as_str()?.into()))
}

pub fn digest(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut io::BufReader::with_capacity(64 << 10, File::open(path)?), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// Reads the whole file, once. The version is empty if the file does not state it. `progress` gets the bytes so far.
pub fn inspect(path: &Path, progress: impl Fn(u64)) -> Result<(ImageFile, Pieces), Failure> {
    let (mut header, mut file) = (header(path)?, File::open(path)?);
    if let Some((version, board)) =
        (header.format == ImageFormat::Rauc && header.boards.is_empty()).then(|| ask_rauc(path)).flatten()
    {
        (header.version, header.boards) = (version, vec![board]);
    }
    let (mut whole, mut payload, mut piece) = (Sha256::new(), Md5::new(), Vec::new());
    let mut pieces = Pieces::for_size(file.metadata()?.len());
    while file.by_ref().take(pieces.length).read_to_end(&mut piece)? > 0 {
        whole.update(&piece);
        payload.update(&piece[header.payload.saturating_sub(pieces.size).min(piece.len() as u64) as usize..]);
        pieces.hashes.extend(Sha1::digest(&piece));
        pieces.size += std::mem::take(&mut piece).len() as u64;
        progress(pieces.size);
    }
    let (digest, md5) = (format!("{:x}", whole.finalize()), format!("{:x}", payload.finalize()));
    if let Some(stated) = header.md5.filter(|stated| *stated != md5) {
        let stated = waveguide_api::clip(&stated, 32);
        return Err(
            Fault::DigestMismatch.because(format!("its payload has the MD5 {md5}, and its header says {stated}"))
        );
    }
    let Header { format, version, boards, .. } = header;
    Ok((
        ImageFile {
            digest,
            size: pieces.size,
            format,
            version,
            boards: sorted(&boards),
            md5,
            signature: String::new(),
        },
        pieces,
    ))
}

pub fn sorted(boards: &[String]) -> Vec<String> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(boards.iter().cloned()))
}

/// Fills in what a file does not state, from what is `said` of it. What it does state must agree.
pub fn complete(file: &mut ImageFile, version: &str, boards: &[String], said: &str) -> Result<(), Failure> {
    let boards = sorted(boards);
    if !version.is_empty() && !file.version.is_empty() && file.version != version {
        return Err(bad(format!("its version is {:?}, but {said} says {version:?}", file.version)));
    } else if !boards.is_empty() && !file.boards.is_empty() && file.boards != boards {
        return Err(bad(format!("its boards are {:?}, but {said} says {boards:?}", file.boards)));
    }
    if file.version.is_empty() {
        file.version = version.into();
    }
    if file.boards.is_empty() {
        file.boards = boards;
    }
    Ok(())
}

/// Whether a node could be told of the file.
pub fn check(file: &ImageFile) -> Result<(), Failure> {
    if file.version.is_empty() {
        return Err(bad("the file states no version; give one with --version, or as spec.version"));
    }
    image_text(&file.version).map_err(|why| bad(format!("its version {why}")))?;
    image_boards(&file.boards).map_err(|why| bad(format!("its boards: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inspected(bytes: &[u8]) -> Result<ImageFile, Failure> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        inspect(file.path(), |_| {}).map(|(file, _)| file)
    }

    fn image(preamble: &str, payload_at: usize) -> Vec<u8> {
        let metadata = r#"{"md5":"900150983CD24FB0D6963F7D28E17F72","version":" M81\n","hardwareBoardIds":["b","a"]}"#;
        let mut bytes = format!("#!/bin/sh\n{preamble}\nMETASIZE={}\nexit 1\n", metadata.len()).into_bytes();
        bytes.resize(16_384, 0);
        bytes.extend(metadata.as_bytes());
        bytes.resize(payload_at, 0);
        bytes.extend(b"abc");
        bytes
    }

    #[test]
    fn both_terragraph_layouts_are_read() {
        for bytes in [image("HDRSIZE=32768\r\nPREAMBLE_BLOCK_SIZE=16384", 32_768), image("HDRSIZE=32768", 65_536)] {
            let file = inspected(&bytes).unwrap();
            assert_eq!(
                (file.format, &*file.version, file.boards.join(",")),
                (ImageFormat::Terragraph, "M81", "a,b".into())
            );
            assert_eq!((file.digest, file.size), (waveguide_api::digest(&bytes), bytes.len() as u64));
        }
    }

    #[test]
    fn a_damaged_header_or_payload_is_refused() {
        let whole = image("HDRSIZE=32768", 65_536);
        for (bytes, text) in [
            (&whole[..20_000], "cut short"),
            (&whole[..whole.len() - 1], "MD5"),
            (&image("HDRSIZE=$(reboot)", 65_536)[..], "no number for HDRSIZE"),
            (&image("HDRSIZE=32768\nPREAMBLE_BLOCK_SIZE=4000000000", 65_536)[..], "does not fit"),
            (&image("HDRSIZE=32768\nPREAMBLE_BLOCK_SIZE=1", 65_536)[..], "cannot be read"),
            (b"", "empty"),
        ] {
            assert!(inspected(bytes).unwrap_err().message.contains(text), "{text}");
        }
    }

    #[test]
    fn a_verity_bundle_states_its_version_and_a_bare_squashfs_is_raw() {
        let mut bytes = b"hsqs".to_vec();
        bytes.resize(4096, 0);
        assert_eq!(inspected(&bytes).unwrap().format, ImageFormat::Raw);
        let signature = b"\x30\x82[update]\ncompatible=mast\nversion=2.1\n\n[image.rootfs]\nversion=9\n\xa0";
        bytes.extend(signature.iter().chain(&(signature.len() as u64).to_be_bytes()));
        let file = inspected(&bytes).unwrap();
        assert_eq!(
            (file.format, &*file.version, &file.boards[..]),
            (ImageFormat::Rauc, "2.1", &["mast".to_owned()][..])
        );
    }
}
