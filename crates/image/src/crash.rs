//! The points at which tests kill a hub or an agent. A release build has none.

use std::fs;
use std::path::Path;

use rustix::process::{Signal, getpid, kill_process};

/// Dies by SIGKILL if the folder that `WAVEGUIDE_CRASH_DIR` names has a file of this name, which it removes. A number
/// in the file lets it pass so many times first.
pub fn point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(path) = std::env::var_os("WAVEGUIDE_CRASH_DIR").map(|folder| Path::new(&folder).join(name))
        && let Ok(text) = fs::read_to_string(&path)
    {
        match text.parse::<u32>() {
            Ok(passes @ 1..) => _ = fs::write(path, (passes - 1).to_string()),
            _ => _ = fs::remove_file(path).map(|()| kill_process(getpid(), Signal::KILL)),
        }
    }
}
