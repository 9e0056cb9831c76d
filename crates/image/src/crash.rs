//! The points at which tests kill a hub or an agent. A release build has none.

use rustix::process::{Signal, getpid, kill_process};

/// Dies by SIGKILL if it can remove the file of this name from the folder that `WAVEGUIDE_CRASH_DIR` names.
pub fn point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = std::env::var_os("WAVEGUIDE_CRASH_DIR")
        && std::fs::remove_file(std::path::Path::new(&folder).join(name)).is_ok()
    {
        _ = kill_process(getpid(), Signal::KILL);
    }
}
