//! `agent hold` and `agent release`, which are run on the target and need no hub.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use waveguide_agent::HOLD_FILE;

/// `None` releases it.
pub fn run(state_dir: &Path, reason: Option<&str>) -> Result<()> {
    ensure!(
        state_dir.join("identity.json").exists(),
        "{} is no agent's state folder, or cannot be read",
        state_dir.display()
    );
    let path = state_dir.join(HOLD_FILE);
    let result = match reason {
        Some(reason) => std::fs::write(&path, reason)
            .map(|()| say!("This target is on hold. A step that has begun still finishes.")),
        None => std::fs::remove_file(&path).map(|()| say!("The hold is lifted.")),
    };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound && reason.is_none() => Ok(say!("There was no hold.")),
        result => result.with_context(|| format!("cannot change {}", path.display())),
    }
}
