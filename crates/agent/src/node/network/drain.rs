//! Takes the traffic off a PoP before a reboot.
//!
//! The watchdog reboots too, with or without an agent. So the reboot's own command asks for the drain, by a file in the
//! run folder, and waits only so long for the answer.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Settings;
use crate::node::shell::quote;

/// How much longer than the drain a reboot waits for it.
pub const SLACK: Duration = Duration::from_secs(5);

const IS_POP: &str = "pop";
const ASKED: &str = "drain";
const DONE: &str = "drained";

/// The command, with a drain before it on a PoP. A reboot that fails ends the drain.
pub fn around_reboot(command: &str, settings: &Settings, boot_id_file: &Path) -> String {
    let word = |path: &Path| quote(&path.to_string_lossy());
    let [is_pop, asked, done] = [IS_POP, ASKED, DONE].map(|name| word(&settings.run_dir.join(name)));
    format!(
        "if [ -e {is_pop} ]; then
    {{ read -r boot <{boot_id}; echo \"$boot\" >{asked}; }} 2>/dev/null
    left={seconds}
    until [ -e {done} ] || [ $left = 0 ]; do sleep 1; left=$((left - 1)); done
fi
sh -c {command}
status=$?
if [ $status -gt 0 ] && [ $status -lt 128 ]; then rm -f {asked}; fi
exit $status",
        boot_id = word(boot_id_file),
        seconds = (settings.drain + SLACK).as_secs(),
        command = quote(command),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// It offers nothing to either side, and still forwards what arrives.
    Withdrawn,
    /// Its sessions are closed.
    Closed,
}

pub struct Drain<'a> {
    pub settings: &'a Settings,
    pub boot_id_file: &'a Path,
    /// If the reboot has not come by then, it serves again.
    pub patience: Duration,
    pub began: Option<Instant>,
}

impl Drain<'_> {
    fn file(&self, name: &str) -> PathBuf {
        self.settings.run_dir.join(name)
    }

    fn set(&self, name: &str, is_there: bool) {
        let path = self.file(name);
        if path.exists() != is_there {
            _ = if is_there { std::fs::write(path, "") } else { std::fs::remove_file(path) };
        }
    }

    pub fn phase(&mut self) -> Phase {
        let line = |path: &Path| Some(std::fs::read_to_string(path).ok()?.lines().next()?.trim().to_owned());
        let Some(asked) = line(&self.file(ASKED)) else {
            self.began = None;
            return Phase::Serving;
        };
        let elapsed = self.began.get_or_insert_with(Instant::now).elapsed();
        if Some(asked) != line(self.boot_id_file) || elapsed > self.patience {
            self.set(ASKED, false);
            self.began = None;
            return Phase::Serving;
        }
        if elapsed < self.settings.drain { Phase::Withdrawn } else { Phase::Closed }
    }

    pub fn answer(&self, is_pop: bool, is_done: bool) {
        self.set(IS_POP, is_pop);
        self.set(DONE, is_done);
    }
}
