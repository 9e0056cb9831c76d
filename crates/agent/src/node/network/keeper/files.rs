//! Daemons' files, and their programs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::node::shell::{self, quote};

const PATIENCE: Duration = Duration::from_secs(20);

/// Only the agent's user can read it, as it may hold a password.
pub fn write(path: &Path, text: &[u8]) -> io::Result<()> {
    _ = fs::remove_file(path);
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text)
}

pub async fn run(program: &str, arguments: &[&Path]) -> Result<()> {
    let words = String::from_iter(arguments.iter().map(|it| format!(" {}", quote(&it.to_string_lossy()))));
    let script =
        format!("command -v {0} >/dev/null || ! echo there is no program {0} || exit\n{0}{words}", quote(program));
    let ran = shell::run(&script, "", PATIENCE).await;
    let gist = shell::gist(&ran.output);
    ran.result().map(drop).map_err(|why| anyhow!(if gist.is_empty() { why } else { gist }))
}

/// Replaces the file only if the program, given these flags and a draft, finds nothing wrong with it.
pub async fn install(path: &Path, text: &str, program: &str, flags: &[&str]) -> Result<()> {
    let draft = path.with_extension("new");
    write(&draft, text.as_bytes()).map_err(|error| anyhow!("cannot write {}: {error}", draft.display()))?;
    run(program, &Vec::from_iter(flags.iter().map(Path::new).chain([&*draft]))).await?;
    Ok(fs::rename(draft, path)?)
}
