//! The part of a node's settings that is about its config.

use std::path::PathBuf;
use std::time::Duration;

use waveguide_api::Labels;
use waveguide_api::node_settings::ConfigSettings;
use waveguide_api::time::Span;
use waveguide_api::validate::Problems;

pub struct Settings {
    pub file: PathBuf,
    pub actions: Labels,
    pub bases: Option<PathBuf>,
    pub firmware: String,
    pub firmware_file: Option<PathBuf>,
    pub trial: Duration,
    pub settle: Duration,
    pub action_timeout: Duration,
}

impl Settings {
    /// `trial` is that of an image, and `path` finds a file beside the settings.
    pub fn complete(
        stated: ConfigSettings,
        trial: Duration,
        path: impl Fn(&str) -> PathBuf,
        problems: &mut Problems,
    ) -> Self {
        let mut span = |field: &str, span: &Option<Span>, least: i64, default: Duration| {
            let seconds = span.as_ref().map(|span| span.seconds().ok().filter(|it| (least..=86_400).contains(it)));
            if seconds == Some(None) {
                problems.error(format!("config.{field}"), format!("must be from {least}s to 24h"));
            }
            seconds.flatten().map_or(default, |seconds| Duration::from_secs(seconds as u64))
        };
        let trial = span("trial", &stated.trial, 1, trial);
        let settle = span("settle", &stated.settle, 0, Duration::from_secs(30).min(trial / 3));
        let action_timeout = span("actionTimeout", &stated.action_timeout, 1, Duration::from_secs(60));
        if settle >= trial {
            problems.error("config.settle", "must be shorter than the trial, or no config could be confirmed");
        }
        if stated.file.is_empty() {
            problems.error("config.file", "is empty; write a path such as /data/cfg/node_config.json");
        }
        if !stated.firmware.is_empty() && !stated.firmware_file.is_empty() {
            problems.error("config.firmwareFile", "is given as well as firmware; keep one");
        }
        for (action, command) in &stated.actions {
            if !action.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
                || action == "NO_ACTION"
            {
                problems.error(
                    format!("config.actions.{action}"),
                    "is no action; write one like RESTART_ROUTING, or DEFAULT",
                );
            } else if command.trim().is_empty() {
                problems.error(format!("config.actions.{action}"), "is empty; write a command, or remove it");
            }
        }
        let optional = |name: &str| (!name.is_empty()).then(|| path(name));
        Self {
            file: path(&stated.file),
            bases: optional(&stated.bases),
            firmware_file: optional(&stated.firmware_file),
            actions: stated.actions,
            firmware: stated.firmware,
            trial,
            settle,
            action_timeout,
        }
    }
}
