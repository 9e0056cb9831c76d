//! The folder through which the agent, the watchdog and a person on the node settle a trial. `watchdog.sh` describes
//! its links. The watchdog alone switches slots; the others only begin a trial and give a verdict.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use waveguide_api::resources::{RevertCause, SlotContent};
use waveguide_api::{Time, clip};

use super::settings::{Settings, boot_id};
use super::shell::{self, quote};

pub const WATCHDOG: &str = "watchdog";
const SCRIPT: &str = include_str!("watchdog.sh");
/// As in the script.
const MAX_BOOTS: usize = 6;
const FOLDER: &str = "trial";
/// Where the folder goes when its trial has ended, with its logs.
const LAST: &str = "last-trial";

/// Written by the image that works, and read by the one on trial, which may be older or newer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// Tells it from other trials.
    pub id: String,
    /// Both empty if a person began it.
    pub grant: String,
    pub turn: String,
    pub is_rollback: bool,
    pub old: SlotContent,
    pub new: SlotContent,
    pub began: Time,
    pub seconds: u64,
    pub retries: u32,
    pub first_boot: String,
    pub boot_id_file: PathBuf,
    /// Each slot has a config of its own.
    pub carries_config: bool,
}

/// The config of each slot. `None` is no file.
pub struct Carried {
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Keep,
    /// With details.
    Revert(RevertCause, String),
    /// The new slot was never booted.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Before the reboot, or while it is not known which slot runs.
    Leaving,
    OnTrial,
    /// A verdict is being carried out.
    Closing(Verdict),
    Ended(Verdict),
}

pub struct Trial {
    folder: PathBuf,
    pub terms: Terms,
}

impl Verdict {
    fn write(&self) -> String {
        let text = match self {
            Self::Keep => "Keep".into(),
            Self::Revert(cause, details) => format!("{cause} {details}"),
            Self::Failed(why) => format!("Failed {why}"),
        };
        clip(&text, 400).replace(char::is_control, " ").trim_end().into()
    }

    pub(super) fn read(text: &str) -> Self {
        match text.trim().split_once(' ').unwrap_or((text.trim(), "")) {
            ("Keep", _) => Self::Keep,
            ("Failed", why) => Self::Failed(why.into()),
            (cause, details) => Self::Revert(serde_json::from_value(cause.into()).unwrap_or_default(), details.into()),
        }
    }
}

fn write_durably(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
}

/// Only while no trial is open, so that an image on trial never brings its own judge.
pub fn install_watchdog(state_dir: &Path) -> io::Result<()> {
    let (path, draft) = (state_dir.join(WATCHDOG), state_dir.join("watchdog.new"));
    if fs::read_to_string(&path).is_ok_and(|text| text == SCRIPT) {
        return Ok(());
    }
    write_durably(&draft, SCRIPT).and_then(|()| fs::rename(draft, path))
}

fn uptime() -> u64 {
    let text = fs::read_to_string("/proc/uptime").unwrap_or_default();
    text.split('.').next().and_then(|seconds| seconds.parse().ok()).unwrap_or(0)
}

impl Trial {
    pub fn find(state_dir: &Path) -> Result<Option<Self>> {
        let folder = state_dir.join(FOLDER);
        let path = folder.join("terms.json");
        let terms = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes.with_context(|| format!("cannot read {}", path.display()))?),
        };
        Ok(Some(Self { terms: terms.with_context(|| format!("{} is damaged", path.display()))?, folder }))
    }

    /// It appears whole or not at all. With a verdict, the node runs the new slot already.
    pub fn begin(
        state_dir: &Path,
        settings: &Settings,
        terms: Terms,
        verdict: Option<Verdict>,
        config: Option<Carried>,
    ) -> io::Result<Self> {
        let (first_boot, boot_id_file) = (boot_id(&settings.boot_id_file), settings.boot_id_file.clone());
        if first_boot.is_empty() {
            return Err(io::Error::other(format!("{} holds no boot id", boot_id_file.display())));
        }
        let terms = Terms {
            id: format!("{:x}", fastrand::u64(..)),
            first_boot,
            boot_id_file,
            carries_config: config.is_some(),
            ..terms
        };
        let config = settings.config.as_ref().zip(config);
        let commands = &settings.slots.commands;
        let variables = [
            ("OLD", &terms.old.slot),
            ("NEW", &terms.new.slot),
            ("FIRST_BOOT", &terms.first_boot),
            ("BOOT_ID_FILE", &terms.boot_id_file.to_string_lossy().into()),
            ("TRIAL", &terms.seconds.to_string()),
            ("REBOOT_TIMEOUT", &settings.reboot_timeout.as_secs().to_string()),
            ("RETRIES", &terms.retries.to_string()),
            ("BOOTED", &commands.booted),
            ("TRY", &commands.r#try),
            ("KEEP", &commands.keep),
            ("FALL", &settings.slots.fall),
            ("REBOOT", &settings.after_drain(&settings.reboot)),
            ("LOG", &settings.log),
            ("HEALTH", &settings.health),
            ("CONFIG", &config.as_ref().map(|(own, _)| own.target().to_string_lossy().into()).unwrap_or_default()),
        ]
        .map(|(name, value)| format!("{name}={}\n", quote(value)));
        install_watchdog(state_dir)?;
        let draft = tempfile::Builder::new().prefix(".trial").tempdir_in(state_dir)?;
        write_durably(&draft.path().join("settings"), &variables.concat())?;
        write_durably(&draft.path().join("terms.json"), &serde_json::to_string(&terms)?)?;
        if let Some((own, Carried { old, new })) = config {
            for (name, text) in [("config.old", old), ("config.new", new)] {
                text.iter().try_for_each(|text| own.write_like(&draft.path().join(name), text))?;
            }
        }
        symlink(if verdict.is_some() { "new" } else { "old" }, draft.path().join(format!("on.{}", terms.first_boot)))?;
        symlink(uptime().to_string(), draft.path().join(format!("since.{}", terms.first_boot)))?;
        if let Some(verdict) = verdict {
            symlink(verdict.write(), draft.path().join("verdict"))?;
        }
        File::open(&draft)?.sync_all()?;
        let folder = state_dir.join(FOLDER);
        fs::rename(&draft, &folder)?;
        _ = File::open(state_dir).and_then(|it| it.sync_all());
        Ok(Self { folder, terms })
    }

    /// The config that a slot had in the last trial, if that carried one.
    pub fn last_config(state_dir: &Path, slot: &str) -> Option<Option<String>> {
        let folder = state_dir.join(LAST);
        let terms: Terms = serde_json::from_slice(&fs::read(folder.join("terms.json")).ok()?).ok()?;
        let name = if terms.old.slot == slot { "config.old" } else { "config.new" };
        super::config::read_file(&folder.join(name)).ok().filter(|_| terms.carries_config)
    }

    fn link(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.folder.join(name)).ok()?.to_string_lossy().into())
    }

    pub fn boot(&self) -> String {
        boot_id(&self.terms.boot_id_file)
    }

    fn watchdog(&self) -> tokio::process::Command {
        let mut shell = shell::sh();
        shell.arg(self.folder.with_file_name(WATCHDOG));
        shell
    }

    /// Has the watchdog's script note this boot, unless that is done.
    pub async fn arrive(&self) {
        if self.link(&format!("on.{}", self.boot())).is_none() {
            _ = self.watchdog().arg("arrive").status().await;
        }
    }

    /// Starts a watchdog, unless one that was started this way still runs. It inherits the lock.
    pub fn ensure_watchdog(&self) -> io::Result<()> {
        let lock = File::open(self.folder.join("settings"))?;
        if lock.try_lock().is_ok() {
            self.watchdog().stdin(lock).spawn()?;
        }
        Ok(())
    }

    fn links(&self, prefix: &str) -> impl Iterator<Item = String> {
        let names =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
        names.filter(move |name| name.starts_with(prefix)).filter_map(|name| self.link(&name))
    }

    /// How often the new slot has booted.
    fn starts(&self) -> usize {
        self.links("on.").filter(|side| side == "new").count()
    }

    /// The watchdog has given up going back.
    pub fn is_stuck(&self) -> bool {
        self.links("since.").count() > MAX_BOOTS
    }

    /// It has ended, but the boot loader may still be set to the new slot.
    pub fn is_unsure(&self) -> bool {
        self.link("unsure").is_some()
    }

    pub fn runs_new_slot(&self) -> bool {
        self.link(&format!("on.{}", self.boot())).as_deref() == Some("new")
    }

    pub fn has_asked_to_reboot(&self) -> bool {
        self.link("asked").is_some()
    }

    pub fn stage(&self) -> Stage {
        // Read in the reverse of the order in which they are made.
        let (is_kept, is_undone) = (self.link("kept").is_some(), self.link("undone").is_some());
        let verdict = self.link("verdict").map(|text| Verdict::read(&text));
        let revert = |cause| Verdict::Revert(cause, String::new());
        match (verdict, self.runs_new_slot()) {
            _ if is_kept => Stage::Ended(Verdict::Keep),
            (Some(verdict), _) if is_undone && verdict != Verdict::Keep => Stage::Ended(verdict),
            _ if is_undone && self.starts() > 0 => Stage::Ended(revert(RevertCause::Restarted)),
            _ if is_undone && self.has_asked_to_reboot() => Stage::Ended(revert(RevertCause::DidNotBoot)),
            _ if is_undone => Stage::Ended(Verdict::Failed("it restarted before it had chosen the other slot".into())),
            (Some(verdict), _) => Stage::Closing(verdict),
            (None, true) if self.starts() > 1 => Stage::Closing(revert(RevertCause::Restarted)),
            (None, true) => Stage::OnTrial,
            (None, _) => Stage::Leaving,
        }
    }

    pub fn seconds_left(&self) -> u64 {
        let since = self.link(&format!("since.{}", self.boot())).and_then(|it| it.parse().ok()).unwrap_or_else(uptime);
        (since + self.terms.seconds).saturating_sub(uptime())
    }

    /// False if there is a verdict already.
    pub fn decide(&self, verdict: &Verdict) -> io::Result<bool> {
        match symlink(verdict.write(), self.folder.join("verdict")) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            made => made.and_then(|()| File::open(&self.folder)?.sync_all()).map(|()| true),
        }
    }

    fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = self.folder.join(format!("{name}.{}", std::process::id()));
        _ = fs::remove_file(&draft);
        symlink(text, &draft).and_then(|()| fs::rename(draft, self.folder.join(name)))
    }

    /// For a revert that does not work.
    pub fn overrule(&self) -> io::Result<()> {
        self.replace("verdict", &Verdict::Keep.write())
    }

    /// For a trial that was kept.
    pub fn reopen(&self, verdict: &Verdict) -> io::Result<()> {
        self.replace("verdict", &verdict.write()).and_then(|()| fs::remove_file(self.folder.join("kept")))
    }

    /// Tells the watchdog what to blame if time runs out.
    pub fn note_waiting(&self, verdict: &Verdict) {
        let text = format!("{} {}", std::process::id(), verdict.write());
        if self.link("waiting").as_ref() != Some(&text) {
            _ = self.replace("waiting", &text);
        }
    }

    pub fn note_health(&self, output: &str) {
        let output = shell::tail(output, 4096);
        if !fs::read(self.folder.join("health.log")).is_ok_and(|old| old == output.as_bytes()) {
            _ = write_durably(&self.folder.join("health.log"), output);
        }
    }

    /// `boot`, `health` or `watchdog`.
    pub fn log(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.join(format!("{name}.log"))).unwrap_or_default();
        shell::tail(String::from_utf8_lossy(&bytes).trim_end(), 8192).into()
    }

    pub fn archive(&self) -> io::Result<()> {
        let last = self.folder.with_file_name(LAST);
        _ = fs::remove_dir_all(&last);
        fs::rename(&self.folder, last)
    }
}
