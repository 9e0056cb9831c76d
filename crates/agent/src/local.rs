//! What the site itself has to say: a hold, and its live neighbours.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::watch;
use waveguide_api::clip;
use waveguide_api::resources::Neighbours;

use crate::Options;

/// In the state folder. While it exists, the target is on hold for the reason in it.
pub const HOLD_FILE: &str = "hold";
const HOLD_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 128 << 10;
const MAX_NAME_BYTES: usize = 253;

/// A shell command that prints the live neighbours, one to a line.
#[derive(Clone)]
pub struct NeighboursCommand {
    pub command: String,
    pub interval: Duration,
}

#[derive(Clone, Default, PartialEq)]
pub struct Local {
    pub hold: String,
    pub neighbours: Option<Neighbours>,
}

/// Empty if there is none. A file that cannot be read may be one.
pub fn hold(state_dir: Option<&Path>) -> String {
    match state_dir.map(|folder| std::fs::read(folder.join(HOLD_FILE))) {
        None => String::new(),
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => String::new(),
        Some(Err(error)) => format!("its hold file cannot be read: {error}"),
        Some(Ok(bytes)) => reason(&String::from_utf8_lossy(&bytes)),
    }
}

pub fn reason(text: &str) -> String {
    Some(clip(text.trim(), 200)).filter(|text| !text.is_empty()).unwrap_or("no reason was given").into()
}

/// Takes the first look, so that no report goes out without one.
pub async fn look(options: &Options, name: &str) -> Local {
    let mut local = Local { hold: hold(options.state_dir.as_deref()), neighbours: None };
    if let Some(source) = &options.neighbours {
        local.neighbours = Some(merged(None, Box::pin(list(&source.command, name)).await));
    }
    local
}

/// Keeps `local` current, and never ends.
pub async fn follow(options: &Options, name: &str, local: &watch::Sender<Local>) -> Result<()> {
    let holds = async {
        while options.state_dir.is_some() {
            tokio::time::sleep(HOLD_INTERVAL).await;
            let hold = hold(options.state_dir.as_deref());
            local.send_if_modified(|local| std::mem::replace(&mut local.hold, hold) != local.hold);
        }
    };
    let neighbours = async {
        while let Some(source) = &options.neighbours {
            tokio::time::sleep(source.interval).await;
            let found = Box::pin(list(&source.command, name)).await;
            let found = Some(merged(local.borrow().neighbours.as_ref(), found));
            local.send_if_modified(|local| std::mem::replace(&mut local.neighbours, found) != local.neighbours);
        }
    };
    tokio::join!(holds, neighbours);
    std::future::pending().await
}

/// A command that fails says nothing of the links.
fn merged(earlier: Option<&Neighbours>, found: Result<Vec<String>>) -> Neighbours {
    match found {
        Ok(alive) => Neighbours { alive: Some(alive), error: String::new() },
        Err(error) => {
            let error = clip(&format!("{error:#}"), 300).to_owned();
            if earlier.is_none_or(|earlier| earlier.error != error) {
                tracing::warn!(error, "the neighbours command failed");
            }
            Neighbours { alive: earlier.and_then(|earlier| earlier.alive.clone()), error }
        }
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    stream.context("it has no output")?.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= MAX_OUTPUT_BYTES, "it printed more than 128 KiB");
    Ok(String::from_utf8_lossy(&bytes).into())
}

async fn list(command: &str, name: &str) -> Result<Vec<String>> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", command]).env("WAVEGUIDE_NAME", name).env_remove("WAVEGUIDE_JOIN").kill_on_drop(true);
    let mut child =
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context("cannot run it")?;
    let run = async {
        let (out, err) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
        let status = child.wait().await?;
        ensure!(status.success(), "it ended with {status}: {}", err.trim());
        names(&out)
    };
    tokio::time::timeout(PATIENCE, run).await.ok().context("it ran for more than 10s")?
}

pub(crate) fn names(output: &str) -> Result<Vec<String>> {
    let lines = output.trim_start_matches('\u{feff}').lines().map(str::trim);
    let names = BTreeSet::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    if let Some(odd) = names.iter().find(|name| name.len() > MAX_NAME_BYTES || name.starts_with(['{', '['])) {
        bail!("it printed {:?}; print one target's name to a line", clip(odd, 40));
    }
    Ok(names.into_iter().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_fails_reports_no_link_dead() {
        let first = merged(None, list(r"printf '\357\273\277b\r\n\n# note\n%s\n' $WAVEGUIDE_NAME", "a").await);
        assert_eq!(first.alive.as_deref(), Some(&["a".to_owned(), "b".to_owned()][..]));
        for (command, error) in
            [("echo b; echo sick >&2; exit 3", "sick"), ("yes", "128 KiB"), ("echo '[1]'", "one target")]
        {
            let next = merged(Some(&first), list(command, "a").await);
            assert!(next.alive == first.alive && next.error.contains(error), "{next:?}");
        }
        assert_eq!(merged(Some(&first), list("true", "a").await).alive, Some(Vec::new()));
    }
}
