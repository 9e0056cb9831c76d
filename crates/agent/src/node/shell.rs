//! Running the commands of a node's settings.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

/// Of a command's output, only the end is kept.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// One word of shell, whatever the text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn tail(text: &str, most: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(most))..]
}

/// The end of an output, for a message of one line.
pub fn gist(output: &str) -> String {
    Vec::from_iter(tail(output.trim(), 200).split_whitespace()).join(" ")
}

/// In a process group of its own, so that it can outlive the agent or be ended whole.
pub fn sh() -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.current_dir("/").env_remove("WAVEGUIDE_JOIN").process_group(0);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

pub fn kill_group(leader: u32) {
    if let Some(leader) = i32::try_from(leader).ok().filter(|id| *id > 1).and_then(Pid::from_raw) {
        _ = kill_process_group(leader, Signal::KILL);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ran {
    /// Both streams.
    pub output: String,
    /// Empty if it succeeded.
    pub fault: String,
}

impl Ran {
    pub fn result(self) -> Result<String, String> {
        if self.fault.is_empty() { Ok(self.output) } else { Err(self.fault) }
    }
}

pub async fn run(script: &str, slot: &str, patience: Duration) -> Ran {
    let mut shell = sh();
    shell.arg("-c").arg(format!("exec 2>&1\n{script}")).env("WAVEGUIDE_SLOT", slot).stdout(Stdio::piped());
    let mut child = match shell.spawn() {
        Ok(child) => child,
        Err(error) => return Ran { output: String::new(), fault: format!("it cannot be run: {error}") },
    };
    let (mut bytes, mut stream, leader) = (Vec::new(), child.stdout.take(), child.id());
    let read = async {
        while let Some(stream) = &mut stream
            && stream.read_buf(&mut bytes).await.is_ok_and(|count| count > 0)
        {
            bytes.drain(..bytes.len().saturating_sub(MAX_OUTPUT_BYTES));
        }
    };
    // What it left running may hold the pipe open for good.
    let wait = async {
        let status = tokio::time::timeout(patience, child.wait()).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        status
    };
    let began = tokio::time::Instant::now();
    let status = tokio::select! {
        () = read => None,
        status = wait => Some(status),
    };
    let status = match status {
        Some(status) => status,
        None => tokio::time::timeout_at(began + patience, child.wait()).await,
    };
    let output = String::from_utf8_lossy(&bytes).into_owned();
    let fault = match status {
        Ok(Ok(status)) if status.success() => String::new(),
        Ok(Ok(status)) => format!("{status}: {}", gist(&output)).trim_end_matches([':', ' ']).into(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            leader.into_iter().for_each(kill_group);
            format!("it gave no answer within {patience:?}")
        }
    };
    Ran { output, fault }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn text_stays_text_and_no_command_runs_for_ever() {
        let (odd, long) = ("a'b \"$(exit 1)\"\n`c`", Duration::from_secs(60));
        assert_eq!(run(&format!("printf %s {}", quote(odd)), "", long).await.result(), Ok(odd.into()));
        assert_eq!(run("echo sick $WAVEGUIDE_SLOT >&2; exit 3", "b", long).await.fault, "exit status: 3: sick b");
        let endless = run("yes", "", Duration::from_millis(100)).await;
        assert!(endless.fault.contains("no answer") && endless.output.len() <= MAX_OUTPUT_BYTES);
    }
}
