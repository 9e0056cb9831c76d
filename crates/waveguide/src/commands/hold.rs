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
    let done = match reason.map_or_else(|| std::fs::remove_file(&path), |reason| std::fs::write(&path, reason)) {
        Ok(()) if reason.is_some() => "This target is on hold. A change that has begun still finishes.",
        Ok(()) => "The hold is lifted.",
        Err(error) if error.kind() == ErrorKind::NotFound && reason.is_none() => "There was no hold.",
        Err(error) => return Err(error).with_context(|| format!("cannot change {}", path.display())),
    };
    say!("{done}");
    Ok(())
}
