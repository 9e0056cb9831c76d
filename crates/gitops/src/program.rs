//! Running `git` and `kustomize`.

use std::io::{ErrorKind, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;

pub enum Failure {
    Missing,
    /// With what it said.
    Failed(String),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Gives the standard output. It ends the program and its children after `patience`, or once `is_unwanted`.
pub fn run(command: &mut Command, patience: Duration, is_unwanted: &dyn Fn() -> bool) -> Result<Vec<u8>, Failure> {
    let (mut out, mut err, began) = (tempfile::tempfile()?, tempfile::tempfile()?, Instant::now());
    command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(err.try_clone()?).process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| if error.kind() == ErrorKind::NotFound { Failure::Missing } else { error.into() })?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        let is_too_large = out.metadata()?.len() > MAX_OUTPUT_BYTES;
        if is_too_large || began.elapsed() > patience || is_unwanted() {
            _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            let why = if is_too_large {
                "it wrote more than 256 MiB".into()
            } else {
                format!("it did not end in {} s", patience.as_secs())
            };
            return Err(Failure::Failed(why));
        }
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    };
    let (stream, mut bytes) = (if status.success() { &mut out } else { &mut err }, Vec::new());
    stream.rewind()?;
    stream.take(if status.success() { MAX_OUTPUT_BYTES } else { 8192 }).read_to_end(&mut bytes)?;
    if status.success() {
        return Ok(bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let said =
        Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("# Warning")));
    Err(Failure::Failed(if said.is_empty() { format!("it ended with {status}") } else { said.join(" ") }))
}
