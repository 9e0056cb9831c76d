//! `build`.

use anyhow::Result;

use crate::cli::Build;
use crate::{files, output};

pub fn run(flags: Build) -> Result<()> {
    let objects = files::built(&flags.path, &flags.building)?;
    output::documents(&Vec::from_iter(objects.into_iter().map(|source| source.value)), &flags.output);
    Ok(())
}
