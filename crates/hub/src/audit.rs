//! The audit log: who changed what, one JSON object to a line.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use waveguide_api::Time;

use crate::folder::Folder;

const ROTATE_AT_BYTES: u64 = 64 << 20;
const OLD_FILES: u32 = 8;
const PAGE_ENTRIES: usize = 50;
/// How much one request searches. No entry is as long.
const WINDOW_BYTES: u64 = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    /// An earlier page's `next`.
    before: String,
    /// Words that an entry must all have.
    search: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    /// The newest comes first.
    pub items: Vec<Value>,
    /// Empty at the log's start. It is an inode and an offset, and so outlasts a rotation.
    pub next: String,
}

/// Without a folder, entries go to the ordinary log.
pub(crate) struct Audit(Option<(PathBuf, Mutex<File>)>);

fn append_to(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

fn numbered(path: &Path, number: u32) -> PathBuf {
    if number == 0 { path.into() } else { path.with_extension(format!("log.{number}")) }
}

/// The last entries that have all the words, and the offset before which more may be. Unless the text `is_start` of its
/// file, its first line may be cut.
fn last_entries(text: &[u8], is_start: bool, search: &str) -> (Vec<Value>, usize) {
    let first = if is_start { 0 } else { text.iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1) };
    let (mut items, mut end, search) = (Vec::new(), text.len(), search.to_lowercase());
    for line in text[first..].split_inclusive(|byte| *byte == b'\n').rev() {
        if items.len() == PAGE_ENTRIES {
            break;
        }
        end -= line.len();
        let lower = String::from_utf8_lossy(line).to_lowercase();
        if search.split_whitespace().all(|word| lower.contains(word)) {
            items.extend(serde_json::from_slice(line).ok());
        }
    }
    (items, if end == text.len() { 0 } else { end })
}

fn read(path: &Path, wish: &Wish) -> std::io::Result<Page> {
    let mut files = Vec::new();
    for file in (0..=OLD_FILES).filter_map(|number| File::open(numbered(path, number)).ok()) {
        let metadata = file.metadata()?;
        files.extend((metadata.len() > 0).then_some((file, metadata.ino(), metadata.len())));
    }
    let cursor = wish.before.split_once('-').and_then(|(inode, end)| inode.parse::<u64>().ok().zip(end.parse().ok()));
    let mut files = files.into_iter().skip_while(|(_, inode, _)| cursor.is_some_and(|(wanted, _)| wanted != *inode));
    let Some((file, inode, length)) = files.next() else { return Ok(Page::default()) };
    let end = cursor.map_or(length, |(_, end): (_, u64)| end.min(length));
    let start = end.saturating_sub(WINDOW_BYTES);
    let mut text = vec![0; (end - start) as usize];
    file.read_exact_at(&mut text, start)?;
    let (items, offset) = last_entries(&text, start == 0, &wish.search);
    let next = match start + offset as u64 {
        0 => files.next().map(|(_, inode, length)| format!("{inode}-{length}")).unwrap_or_default(),
        end => format!("{inode}-{end}"),
    };
    Ok(Page { items, next })
}

impl Audit {
    pub fn read(&self, wish: &Wish) -> std::io::Result<Page> {
        self.0.as_ref().map_or_else(|| Ok(Page::default()), |(path, _)| read(path, wish))
    }

    pub fn open(folder: Option<&Folder>) -> anyhow::Result<Self> {
        let Some(path) = folder.map(|folder| folder.path.join("audit.log")) else { return Ok(Self(None)) };
        let file = append_to(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self(Some((path, Mutex::new(file)))))
    }

    /// `entry` is an object.
    pub fn record(&self, user: &str, mut entry: Value) {
        (entry["time"], entry["user"]) = (json!(Time::now()), json!(user));
        let Some((path, file)) = &self.0 else { return tracing::info!(%entry, "audit") };
        let mut file = file.lock();
        let mut write = || {
            file.write_all(format!("{entry}\n").as_bytes())?;
            if file.metadata()?.len() > ROTATE_AT_BYTES {
                let numbered = |number| numbered(path, number);
                (1..OLD_FILES).rev().for_each(|number| _ = std::fs::rename(numbered(number), numbered(number + 1)));
                std::fs::rename(path, numbered(1))?;
                *file = append_to(path)?;
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = write() {
            tracing::error!(%error, %entry, "cannot write the audit log");
        }
    }
}

#[test]
fn pages_give_each_entry_once_across_windows_and_a_rotation() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.log");
    let line = |number: u64| json!({"n": number, "odd": number % 2 == 1, "pad": "x".repeat(90_000)}).to_string() + "\n";
    std::fs::write(numbered(&path, 1), String::from_iter((0..20).map(line))).unwrap();
    std::fs::write(&path, String::from_iter((20..120).map(line))).unwrap();
    let (mut wish, mut seen) = (Wish { search: "ODD\":true".into(), ..Wish::default() }, Vec::new());
    loop {
        let page = read(&path, &wish).unwrap();
        if seen.is_empty() {
            [1, 0].into_iter().for_each(|it| std::fs::rename(numbered(&path, it), numbered(&path, it + 1)).unwrap());
            std::fs::write(&path, line(121)).unwrap();
        }
        seen.extend(page.items.iter().filter_map(|it| it["n"].as_u64()));
        if page.next.is_empty() {
            break;
        }
        wish.before = page.next;
    }
    assert_eq!(seen, Vec::from_iter((0..120).rev().step_by(2)));
}
