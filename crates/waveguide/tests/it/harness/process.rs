use std::io::{Seek, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::until;

/// A command that knows nothing of the user's own hubs, clusters or proxies.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/home"));
    command
}

/// `words` are split at white space.
pub fn waveguide(words: &str) -> Command {
    let mut command = command(env!("CARGO_BIN_EXE_waveguide"));
    command.args(words.split_whitespace());
    command
}

#[track_caller]
pub fn sh(script: &str) -> String {
    run(command("sh").args(["-ec", script]), "").ok()
}

/// Below the range that outgoing connections take theirs from, so that a restarted server gets its port back.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 12_000 + (std::process::id() * 499 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.map(|port| port as u16).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self, code: i32) -> Value {
        assert_eq!(self.code, code, "{self:#?}");
        serde_json::from_str(&self.out).unwrap()
    }

    /// Checks the exit status, and that either stream has the text.
    #[track_caller]
    pub fn says(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == code && (self.out.contains(text) || self.err.contains(text)),
            "wanted {code} and {text:?}: {self:#?}"
        );
        self
    }
}

pub fn megabytes(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.trim_end_matches("kB").trim().parse::<f64>().ok());
    kibibytes.unwrap() * 1024.0 / 1e6
}

/// Killed when dropped. Its log is shown if the test fails.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let stream = || log.as_file().try_clone().unwrap();
        Self { child: command.stdin(Stdio::null()).stdout(stream()).stderr(stream()).spawn().unwrap(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn peak_megabytes(&self) -> f64 {
        megabytes(self.id(), "VmHWM:")
    }

    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into()
    }

    #[track_caller]
    pub fn logs(&self, text: &str) {
        until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn ended(&mut self) -> Ran {
        until("the process ends", || !self.is_running());
        Ran { code: self.child.wait().unwrap().code().unwrap_or(-1), out: String::new(), err: self.log() }
    }

    pub fn signal(&self, name: &str) {
        run(command("sh").args(["-c", &format!("kill -{name} {}", self.id())]), "").ok();
    }

    pub fn terminate(&mut self) -> Ran {
        self.signal("TERM");
        self.ended()
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines().map(|line| waveguide_api::clip(line, 300)));
            println!("--- process {}\n{}", self.id(), lines[lines.len().saturating_sub(6)..].join("\n"));
        }
    }
}
