//! The image library.

mod add;
mod upload;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use waveguide_api::Object;
use waveguide_api::resources::{Image, ImageFile, Rollout};
use waveguide_image::{bytes, format};
use waveguide_planner::some;

use crate::notes;
pub use add::{Wish, add, describe};

/// It shows only on a terminal, and only for a caller that notes there.
fn bar(label: &'static str, total: u64) -> ProgressBar {
    let template = "{msg:12} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = if notes::are_collected() { ProgressBar::hidden() } else { ProgressBar::new(total) };
    let bar = bar.with_style(style.progress_chars("=> "));
    bar.with_message(label).with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn signature_of(file: &Path) -> PathBuf {
    file.with_added_extension("minisig")
}

/// Its version may be missing still.
pub fn inspect(path: &Path, version: Option<&str>, boards: &[String]) -> Result<ImageFile> {
    let metadata =
        File::open(path).and_then(|it| it.metadata()).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(metadata.is_file(), "{} is no plain file", path.display());
    let bar = bar("Reading", metadata.len());
    let file = format::inspect(path, |at| bar.set_position(at)).and_then(|(mut file, _)| {
        format::complete(&mut file, version.unwrap_or_default(), boards, "the command line").map(|()| file)
    });
    file.with_context(|| path.display().to_string())
}

/// Whether it is ready and who uses it, or what it lacks.
pub fn state<'a>(image: &Image, rollouts: impl IntoIterator<Item = &'a Rollout>) -> String {
    let users = some(rollouts.into_iter().filter(|it| it.uses_image(image.name())).map(|it| it.key().to_string()));
    match image.usable() {
        Err(why) if image.status.received > 0 => format!("{why}: {}", bytes(image.status.received)),
        Err(why) => why,
        Ok(_) if users.is_empty() => "ready".into(),
        Ok(_) => format!("in use by {users}"),
    }
}
