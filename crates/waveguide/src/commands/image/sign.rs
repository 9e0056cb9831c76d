//! Reading and signing an image on the operator's own machine.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use waveguide_api::resources::ImageFile;
use waveguide_image::{format, signature};

use crate::cli::Facts;

fn password() -> Option<String> {
    std::env::var("WAVEGUIDE_KEY_PASSWORD").ok().filter(|it| !it.is_empty())
}

pub fn signature_of(file: &Path) -> PathBuf {
    file.with_added_extension("minisig")
}

/// Its version may be missing still.
pub fn inspect(path: &Path, facts: &Facts) -> Result<ImageFile> {
    let metadata =
        File::open(path).and_then(|it| it.metadata()).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(metadata.is_file(), "{} is no plain file", path.display());
    let bar = super::bar("Reading", metadata.len());
    let file = format::inspect(path, |at| bar.set_position(at)).and_then(|(mut file, _)| {
        format::complete(&mut file, facts.version.as_deref().unwrap_or_default(), &facts.boards, "the command line")
            .map(|()| file)
    });
    file.with_context(|| path.display().to_string())
}

fn whole(path: &Path, facts: &Facts) -> Result<ImageFile> {
    let file = inspect(path, facts)?;
    format::check(&file).with_context(|| path.display().to_string()).map(|()| file)
}

pub fn keygen(name: &Path) -> Result<()> {
    let [secret, public] = ["key", "pub"].map(|end| name.with_added_extension(end));
    ensure!(
        !secret.exists() && !public.exists(),
        "{} or {} exists already; choose another name",
        secret.display(),
        public.display()
    );
    let (secret_text, public_text) = signature::generate(password())?;
    for (path, text, mode) in [(&secret, secret_text, 0o600), (&public, public_text, 0o644)] {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut it| it.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    say!(
        "Keep {} off the hub and the nodes. List {} under `keys` in the nodes' settings.",
        secret.display(),
        public.display()
    );
    Ok(())
}

pub fn sign(path: &Path, key: &Path, facts: &Facts) -> Result<()> {
    let (file, target) = (whole(path, facts)?, signature_of(path));
    let text = signature::sign(&file, key, password())?;
    std::fs::write(&target, text).with_context(|| format!("cannot write {}", target.display()))?;
    let boards = if file.boards.is_empty() { "every board".into() } else { file.boards.join(", ") };
    say!("{} vouches for version {} on {boards}.", target.display(), file.version);
    Ok(())
}

pub fn statement(path: &Path, facts: &Facts) -> Result<()> {
    say!("{}", signature::statement(&whole(path, facts)?).trim_end());
    Ok(())
}
