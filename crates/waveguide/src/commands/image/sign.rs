//! Reading and signing an image on the operator's own machine.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use waveguide_api::resources::ImageFile;
use waveguide_client::images::{inspect, signature_of};
use waveguide_image::{format, signature};

use crate::cli::Facts;

fn password() -> Option<String> {
    std::env::var("WAVEGUIDE_KEY_PASSWORD").ok().filter(|it| !it.is_empty())
}

fn whole(path: &Path, facts: &Facts) -> Result<ImageFile> {
    let file = inspect(path, facts.version.as_deref(), &facts.boards)?;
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
