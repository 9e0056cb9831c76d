//! Reading what `-f` names, and pointing at places in it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use waveguide_api::kinds::Kind;
use waveguide_api::validate::{Problems, Severity};
use waveguide_api::yaml::{self, Document, MAX_INPUT_BYTES};

use crate::cli::Files;

const MAX_FOLDER_DEPTH: usize = 32;
const MAX_SHOWN: usize = 100;

pub struct Source {
    pub file: String,
    pub document: Document,
}

impl Source {
    pub fn text(&self, pointer: &str) -> &str {
        self.document.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// `file:line`.
    pub fn place(&self, path: &str) -> String {
        format!("{}:{}", self.file, self.document.line_of(path))
    }

    /// The kind that the hub stores it as.
    pub fn kind(&self, problems: &mut Problems) -> Option<&'static Kind> {
        let found = match self.text("/kind") {
            _ if !self.document.value.is_object() => {
                Err(("", "a document must be an object with apiVersion and kind".into()))
            }
            "" => Err(("kind", "is required; add it".into())),
            kind => Kind::of_document(self.text("/apiVersion"), kind).map_err(|why| ("kind", why)),
        };
        found.map_err(|(path, why)| problems.error(path, why)).ok()
    }
}

/// Prints what is wrong with documents, and counts the errors.
#[derive(Default)]
pub struct Findings {
    /// Whether a warning counts as an error.
    pub strict: bool,
    errors: usize,
    warnings: usize,
}

impl Findings {
    pub fn add(&mut self, source: &Source, problems: &Problems) {
        let what = format!("{} {}", source.text("/kind"), source.text("/metadata/name"));
        let what =
            if what.trim().is_empty() { String::new() } else { format!("{}: ", waveguide_api::clip(what.trim(), 120)) };
        for problem in &problems.0 {
            let (word, count) = match problem.severity {
                Severity::Warning if !self.strict => ("warning", &mut self.warnings),
                _ => ("error", &mut self.errors),
            };
            *count += 1;
            if *count <= MAX_SHOWN {
                note!("{word}: {}: {what}{problem}", source.place(&problem.path));
            }
        }
    }

    pub fn error(&mut self, source: &Source, path: &str, message: impl Into<String>) {
        let mut problems = Problems::default();
        problems.error(path, message);
        self.add(source, &problems);
    }

    /// `outcome` says what the errors prevented.
    pub fn conclude(&self, outcome: &str) -> Result<()> {
        ensure!(
            self.errors == 0,
            "{} {}; {outcome}",
            self.errors,
            if self.errors == 1 { "problem" } else { "problems" }
        );
        Ok(())
    }
}

/// Every document, in the order of the paths. A folder gives its `.yaml`, `.yml` and `.json` files by name.
pub fn read(files: &Files) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in &files.paths {
        read_path(path, if files.recursive { MAX_FOLDER_DEPTH } else { 1 }, &mut sources)?;
    }
    Ok(sources)
}

/// Like [`read`], where nothing at all is surely a mistake.
pub fn read_some(files: &Files) -> Result<Vec<Source>> {
    let (sources, names) = (read(files)?, Vec::from_iter(files.paths.iter().map(|path| path.display().to_string())));
    let hint = if files.paths.iter().any(|path| path.is_dir()) && !files.recursive {
        "; -R also reads inner folders"
    } else {
        ""
    };
    ensure!(!sources.is_empty(), "there are no objects in {}{hint}", names.join(", "));
    Ok(sources)
}

fn read_path(path: &Path, levels: usize, into: &mut Vec<Source>) -> Result<()> {
    let is_input = path == Path::new("-");
    let file = if is_input { "standard input".into() } else { path.display().to_string() };
    let unreadable = || format!("cannot read {file}");
    if !is_input && path.is_dir() {
        let entries = std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> = entries.with_context(unreadable)?;
        entries.retain(|entry| !entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.')));
        entries.sort();
        for entry in entries {
            let is_data = entry
                .extension()
                .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
            if if entry.is_dir() { levels > 1 && !entry.is_symlink() } else { is_data } {
                read_path(&entry, levels - 1, into)?;
            }
        }
        return Ok(());
    }
    let reader: Box<dyn Read> = if is_input {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(unreadable)?)
    };
    let mut bytes = Vec::new();
    reader.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    match yaml::read(&bytes) {
        Ok(documents) => into.extend(documents.into_iter().map(|document| Source { file: file.clone(), document })),
        Err(yaml::Error { line: 0, message }) => bail!("{file}: {message}"),
        Err(yaml::Error { line, message }) => bail!("{file}:{line}: {message}"),
    }
    Ok(())
}
