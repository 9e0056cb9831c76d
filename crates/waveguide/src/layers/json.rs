//! Reads and writes one of Terragraph's JSON files.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use waveguide_api::yaml::{self, Document, MAX_INPUT_BYTES};
use waveguide_nodeconfig::tree::Tree;

fn text(path: &Path) -> Result<String> {
    let (file, mut bytes, mut text) = (path.display(), Vec::new(), String::new());
    let read = std::fs::File::open(path).and_then(|it| it.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {file}"))?;
    let decoded = yaml::decode(&bytes).map_err(|error| anyhow!("{file}: {error}"))? + "\n";
    // Comments become spaces, so lines stay where they are. What cannot be stripped is left for the parser to name.
    let stripped = json_comments::StripComments::new(decoded.as_bytes()).read_to_string(&mut text);
    Ok(if stripped.is_ok() { text } else { decoded })
}

pub fn lines(path: &Path) -> Option<Document> {
    yaml::read(text(path).ok()?.as_bytes()).ok()?.pop()
}

/// Strict JSON but for comments: read as YAML, a slip would become a value.
pub fn object(path: &Path) -> Result<Tree> {
    let (file, text) = (path.display(), text(path)?);
    ensure!(
        !text.trim().is_empty(),
        "{file} is empty, and may have been cut short; write {{}} if it is to set nothing"
    );
    let value = serde_json::from_str(&text).map_err(|error| {
        let cause = error.to_string().split(" at line ").next().unwrap_or_default().to_owned();
        anyhow!(
            "{file}:{}: not valid JSON: {cause} at column {}; check the commas, quotes and brackets",
            error.line(),
            error.column()
        )
    })?;
    let Value::Object(values) = value else { bail!("{file}:1: must hold one JSON object, between {{ and }}") };
    Ok(values)
}

/// Like [`object`], for a file that people edit. With a key twice, one of its values would be lost.
pub fn overrides(path: &Path) -> Result<Tree> {
    let values = object(path)?;
    match yaml::read(text(path)?.as_bytes()) {
        Err(error) if error.message.contains("duplicate") => {
            bail!("{}:{}: a key is given twice; keep one", path.display(), error.line)
        }
        _ => Ok(values),
    }
}

/// Only its owner can read a new file, as it may hold secrets.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let written = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    written.and_then(|mut file| writeln!(file, "{text}")).with_context(|| format!("cannot write {}", path.display()))
}
