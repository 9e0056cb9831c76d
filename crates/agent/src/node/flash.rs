//! Writing the spare slot. The command outlives the agent, and a restarted agent waits for it instead of running another.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use waveguide_api::resources::ImageFile;
use waveguide_image::{Failure, Fault, format};

use super::settings::Settings;
use super::shell;

/// The result is the end of the output and then the status. It is written only once the slot is on the disk.
const WRAPPER: &str = r#"echo $$ >"$1.pid"
result=$({ sh -c "$0" 2>&1; printf '\n%s' $?; } | tail -c 4096)
sync
printf %s "$result" >"$1.new" && mv "$1.new" "$1""#;

pub enum Progress {
    Running,
    /// It ended without a result, as in a power cut.
    Lost,
    Ended(Result<(), Failure>),
}

/// Held by whoever writes the spare slot, or is about to boot it by hand. `None` if someone else has it.
pub fn lock(state_dir: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).append(true).create(true).open(state_dir.join("slots.lock"))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

fn result_file(state_dir: &Path) -> PathBuf {
    state_dir.join("flash")
}

/// Must come before the flash is recorded as begun, or an earlier result would pass for its own.
pub fn clear(state_dir: &Path) {
    for extension in ["", "pid"] {
        _ = fs::remove_file(result_file(state_dir).with_extension(extension));
    }
}

/// The command inherits the lock.
pub fn start(
    state_dir: &Path,
    settings: &Settings,
    lock: File,
    path: &Path,
    file: &ImageFile,
    slot: &str,
) -> Result<(), Failure> {
    let mut shell = shell::sh();
    shell.args(["-c", WRAPPER, &settings.slots.commands.flash]).arg(result_file(state_dir)).stdin(lock);
    shell.env("WAVEGUIDE_IMAGE", path).env("WAVEGUIDE_SLOT", slot).env("WAVEGUIDE_VERSION", &file.version);
    shell.env("WAVEGUIDE_PAYLOAD_OFFSET", format::header(path)?.payload.to_string()).spawn()?;
    Ok(())
}

pub fn progress(state_dir: &Path, elapsed: Duration, patience: Duration) -> Progress {
    let is_running = matches!(lock(state_dir), Ok(None));
    let Ok(result) = fs::read(result_file(state_dir)) else {
        if !is_running {
            return Progress::Lost;
        } else if elapsed <= patience {
            return Progress::Running;
        }
        let leader = fs::read_to_string(result_file(state_dir).with_extension("pid")).unwrap_or_default();
        leader.trim().parse().into_iter().for_each(shell::kill_group);
        let message = format!("the flash did not end within {patience:?} (flashTimeout)");
        return Progress::Ended(Err(Fault::CommandFailed.because(message)));
    };
    match String::from_utf8_lossy(&result).rsplit_once('\n') {
        None => Progress::Lost,
        Some((_, "0")) => Progress::Ended(Ok(())),
        Some((output, status)) => {
            let fault = if output.contains("No space left") { Fault::NoSpace } else { Fault::CommandFailed };
            let said = Some(shell::gist(output)).filter(|it| !it.is_empty()).unwrap_or("it printed nothing".into());
            Progress::Ended(Err(fault.because(format!("the flash ended with status {status}: {said}"))))
        }
    }
}
