//! Reads a node's settings, and fills in the defaults.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use waveguide_api::node_settings::NodeSettings;
use waveguide_api::schema::Schema;
use waveguide_api::time::Span;
use waveguide_api::validate::{Problems, Severity, conform, image_text};
use waveguide_api::yaml;
use waveguide_image::signature::{PublicKey, public_key};
use waveguide_image::space;

use super::slots::{Booted, Slots};

const MAX_FILE_BYTES: u64 = 1 << 20;
pub const KERNEL_BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const DEFAULT_LOG: &str = "journalctl -b -q -n 200 --no-pager 2>/dev/null || logread 2>/dev/null || dmesg";

/// Which images a node takes.
#[derive(Clone, Default)]
pub struct Trust {
    /// Empty if it is not known.
    pub board: String,
    pub keys: Vec<PublicKey>,
    pub allows_unsigned: bool,
    pub refuses_overrides: bool,
}

pub struct Settings {
    pub path: PathBuf,
    pub slots: Slots,
    pub trust: Trust,
    pub reboot: String,
    pub health: String,
    pub log: String,
    pub boot_id_file: PathBuf,
    pub version_file: PathBuf,
    pub trial: Duration,
    pub health_interval: Duration,
    pub flash_timeout: Duration,
    pub reboot_timeout: Duration,
    pub reserve: u64,
    pub torrent_port: u16,
    pub config: Option<super::config::Settings>,
    pub network: Option<super::network::Settings>,
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.with_context(|| format!("cannot read {}", path.display()))? as u64 {
        0..=MAX_FILE_BYTES => Ok(bytes),
        _ => bail!("{} is over 1 MiB", path.display()),
    }
}

fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(path)?).trim_start_matches('\u{feff}').into())
}

/// A device tree ends its strings with a NUL.
fn first_line(text: &str) -> String {
    let line = text.split(['\n', '\0']).map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    waveguide_api::clip(line.unwrap_or_default(), 255).into()
}

/// `IMAGE_VERSION` in a file like os-release, whose other versions are the distribution's. Else the first line.
fn version_in(text: &str) -> String {
    let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
    match value("IMAGE_VERSION=") {
        Some(version) => first_line(version.trim().trim_matches(['"', '\''])),
        None if value("ID=").or(value("NAME=")).is_some() => String::new(),
        None => first_line(text),
    }
}

/// As the watchdog reads it. Empty if the file is missing.
pub fn boot_id(file: &Path) -> String {
    let read = |file: &Path, most: usize| {
        let bytes = read_bytes(file).unwrap_or_default();
        String::from_iter(bytes.into_iter().filter(u8::is_ascii_alphanumeric).take(most).map(char::from))
    };
    let own = read(file, 64);
    if own.is_empty() { own } else { read(Path::new(KERNEL_BOOT_ID), 8) + &own }
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, bytes) = (path.display(), read_bytes(path)?);
        let documents = yaml::read(&bytes).map_err(|error| anyhow!("{file}: {error}"))?;
        let [document] = &documents[..] else {
            bail!("{file} has {} documents; write one, with at least slots and reboot", documents.len())
        };
        let (mut value, mut problems) = (document.value.clone(), Problems::default());
        conform(&Schema::of::<NodeSettings>(), &mut value, "", Severity::Error, &mut problems);
        if problems.first_error().is_none() {
            let stated = serde_json::from_value(value).with_context(|| file.to_string())?;
            let settings = Self::complete(stated, std::path::absolute(path)?, &mut problems);
            if problems.first_error().is_none() {
                return Ok(settings);
            }
        }
        let each = problems.0.iter().take(5).map(|it| format!("{file}:{}: {it}", document.line_of(&it.path)));
        bail!("{}", Vec::from_iter(each).join(". "))
    }

    fn complete(stated: NodeSettings, path: PathBuf, problems: &mut Problems) -> Self {
        let beside = |name: &str, default: &str| {
            path.parent().unwrap_or(&path).join(if name.is_empty() { default } else { name })
        };
        let mut span = |field: &str, span: &Option<Span>, default: i64| {
            let seconds = span.as_ref().map_or(Ok(default), Span::seconds);
            let seconds = seconds.ok().filter(|it| (1..=86_400).contains(it));
            problems.require(field, seconds.map(drop).ok_or("must be from 1s to 24h".into()));
            Duration::from_secs(seconds.unwrap_or(default) as u64)
        };
        let trial = span("trial", &stated.trial, 360);
        let health_interval = span("healthInterval", &stated.health_interval, 30);
        let flash_timeout = span("flashTimeout", &stated.flash_timeout, 1800);
        let reboot_timeout = span("rebootTimeout", &stated.reboot_timeout, 300);
        let reserve = space::parse(if stated.reserve.is_empty() { "16MiB" } else { &stated.reserve });
        let reserve = reserve.map_err(|why| problems.error("reserve", why)).unwrap_or_default();
        if stated.reboot.trim().is_empty() {
            problems.error("reboot", "is empty; write the command, such as `systemctl reboot`");
        }
        let board = match (stated.board, &*stated.board_file) {
            (board, "") => Ok(board),
            (board, file) if board.is_empty() => read_text(&beside(file, "")).map(|text| first_line(&text)),
            _ => Err(anyhow!("is given as well as board; keep one")),
        };
        let board = board.map_err(|error| problems.error("boardFile", format!("{error:#}"))).unwrap_or_default();
        if !board.is_empty() {
            problems.require("board", image_text(&board));
        }
        let keys = stated.keys.iter().enumerate().filter_map(|(index, key)| {
            let key = public_key(key).or_else(|_| public_key(&read_text(&beside(key, ""))?));
            key.map_err(|error| problems.error(format!("keys[{index}]"), format!("{error:#}"))).ok()
        });
        let keys = keys.collect();
        if stated.network.is_some() && stated.config.is_none() {
            problems.error("network", "needs config.file too, as that says what to set up");
        }
        Self {
            slots: Slots::new(&stated.slots, |folder| beside(folder, ""), problems),
            trust: Trust {
                board,
                keys,
                allows_unsigned: stated.allow_unsigned,
                refuses_overrides: stated.refuse_overrides,
            },
            reboot: stated.reboot,
            health: stated.health,
            log: if stated.log.is_empty() { DEFAULT_LOG.into() } else { stated.log },
            boot_id_file: beside(&stated.boot_id_file, KERNEL_BOOT_ID),
            version_file: beside(&stated.version_file, "/etc/os-release"),
            torrent_port: stated.torrent_port,
            config: stated
                .config
                .map(|it| super::config::Settings::complete(it, trial, |name| beside(name, ""), problems)),
            network: stated
                .network
                .map(|it| super::network::Settings::complete(it, reboot_timeout, |name| beside(name, ""), problems)),
            trial,
            health_interval,
            flash_timeout,
            reboot_timeout,
            reserve,
            path,
        }
    }

    /// A command that reboots, after the drain that a PoP needs.
    pub fn after_drain(&self, reboot: &str) -> String {
        self.network.as_ref().map_or(reboot.into(), |it| super::network::around_reboot(reboot, it, &self.boot_id_file))
    }

    /// What the running image says of itself. Empty if it says nothing.
    pub fn stated_version(&self, booted: &Booted) -> String {
        let own = version_in(&read_text(&self.version_file).unwrap_or_default());
        if own.is_empty() { booted.version.clone() } else { own }
    }

    /// Empty if it is not known.
    pub fn firmware(&self) -> String {
        let Some(config) = &self.config else { return String::new() };
        config
            .firmware_file
            .as_ref()
            .map_or(config.firmware.clone(), |file| first_line(&read_text(file).unwrap_or_default()))
    }

    /// Empty if it is not known.
    pub fn board<'a>(&'a self, booted: &'a Booted) -> &'a str {
        if self.trust.board.is_empty() { &booted.board } else { &self.trust.board }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Settings> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Settings::read(file.path())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        for text in [
            "\u{feff}---\r\n# note\r\nslots: {rauc: true}\r\nreboot: reboot\r\n---\r\n",
            r#"{"slots": {"rauc": true}, "reboot": "reboot"}"#,
        ] {
            let settings = read(text).unwrap();
            assert_eq!((&*settings.reboot, settings.trial.as_secs()), ("reboot", 360));
        }
    }

    #[test]
    fn a_mistake_is_shown_with_its_line_and_field() {
        for (line, error) in [
            ("trail: 5m", ":3: trail:"),
            ("trial: 0s", ":3: trial: must be from"),
            ("keys: [absent.pub]", ":3: keys[0]: cannot read"),
            ("reserve: lots", ":3: reserve: write a size"),
        ] {
            let found = read(&format!("slots: {{rauc: true}}\nreboot: r\n{line}")).err().unwrap().to_string();
            assert!(found.contains(error), "{found}");
        }
        assert!(read("slots: {rauc: true, folders: /x}\nreboot: r").err().unwrap().to_string().contains("exactly one"));
    }

    #[test]
    fn a_distributions_version_is_not_the_images() {
        assert_eq!(version_in("NAME=x\nVERSION_ID=\"12\"\n"), "");
        assert_eq!(version_in("ID=x\nIMAGE_VERSION=\"2.1\"\n"), "2.1");
        assert_eq!(version_in("\nRelease RELEASE_M81 \r\nmore"), "Release RELEASE_M81");
    }
}
