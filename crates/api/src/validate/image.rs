//! Rules for an Image, and for what a Rollout says about images.

use super::rollout::{above_zero, span};
use super::{Check, Problems, web_address};
use crate::names;
use crate::resources::*;

const MAX_TEXT_BYTES: usize = 255;
const MAX_BOARDS: usize = 100;
pub const MAX_SIGNATURE_BYTES: usize = 32 << 10;

/// A version or a board.
pub fn image_text(text: &str) -> Result<(), String> {
    match text.len() > MAX_TEXT_BYTES || text.is_empty() || text.trim() != text || text.contains(char::is_control) {
        true => Err(format!("must be one line of 1 to {MAX_TEXT_BYTES} bytes, with no space at either end")),
        false => Ok(()),
    }
}

pub fn image_boards(boards: &[String]) -> Result<(), String> {
    match boards.len() > MAX_BOARDS {
        true => Err(format!("has {} entries, and the limit is {MAX_BOARDS}", boards.len())),
        false => boards.iter().try_for_each(|board| image_text(board)).map_err(|why| format!("each {why}")),
    }
}

impl Check for Image {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        if spec.url.is_empty() && spec.digest.is_empty() {
            problems.error("spec", "needs url or digest; `waveguide image add` writes either");
        }
        if !spec.url.is_empty() {
            problems.require("spec.url", web_address(&spec.url));
        }
        if !spec.digest.is_empty() {
            problems.require("spec.digest", names::digest(&spec.digest));
        }
        if !spec.version.is_empty() {
            problems.require("spec.version", image_text(&spec.version));
        }
        problems.require("spec.boards", image_boards(&spec.boards));
        if spec.signature.len() > MAX_SIGNATURE_BYTES {
            problems.error("spec.signature", "is over 32 KiB, so it is no .minisig file");
        }
    }
}

pub(super) fn rollout(spec: &RolloutSpec, problems: &mut Problems) {
    let (options, is_image) = (&spec.images, |step: &RolloutStep| !step.image.is_empty());
    for (index, step) in spec.steps.iter().enumerate() {
        if is_image(step) {
            problems.require(format!("spec.steps[{index}].image"), names::dns_subdomain(&step.image));
        } else if step.allow_downgrade || step.allow_wrong_board {
            problems.error(format!("spec.steps[{index}]"), "only an image step can allow a downgrade or a wrong board");
        }
    }
    if *options != ImageOptions::default() && !spec.steps.iter().any(is_image) {
        problems.error("spec.images", "is only for image steps; remove it");
    }
    for (field, is_set) in [("spec.standing", spec.standing), ("spec.images.only", options.only.is_some())] {
        if is_set && !spec.steps.iter().all(is_image) {
            problems.error(field, "is only for a rollout whose steps are all images; remove it");
        }
    }
    if options.only == Some(ImagePhase::Prepare) && options.approval == Some(Approval::Manual) {
        problems.error("spec.images.approval", "has no commit to approve under `only: Prepare`; keep one");
    }
    if options.only == Some(ImagePhase::Prepare) && spec.standing {
        problems
            .error("spec.standing", "cannot go with `only: Prepare`; use `images.approval: Manual` to hold the commit");
    }
    if let Some(amount) = &options.max_concurrency {
        problems.require("spec.images.maxConcurrency", above_zero(amount.share()));
    }
    span(&options.reboot_delay, "spec.images.rebootDelay", problems);
    for (path, time) in
        [("spec.images.timeout", &options.timeout), ("spec.images.torrentTimeout", &options.torrent_timeout)]
    {
        if span(time, path, problems) == Some(0) {
            problems.error(path, "must be more than 0");
        }
    }
}
