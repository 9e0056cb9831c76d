//! `agent node check`: tests a node's set-up. It writes no slot, and never reboots.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;
use waveguide_api::protocol::{Refusal, RefusalReason};
use waveguide_image::{bytes, space};

use super::settings::{Settings, boot_id};
use super::slots::{BackEnd, Booted};
use super::{health, shell};
use crate::Options;
use crate::link::Dialer;
use crate::state::{Folder, Identity, Progress};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCHDOG_NEEDS: &str = "cut date dirname ln mv readlink rm sh sleep sync tail tr";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Grade,
    pub message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// `failing` is the grade of an `Err`.
    fn add(&mut self, check: &'static str, failing: Grade, found: Result<String>) {
        let result = if found.is_ok() { Grade::Ok } else { failing };
        self.0.push(Finding { check, result, message: found.unwrap_or_else(|error| format!("{error:#}")) });
    }
}

fn stated(text: &str, otherwise: impl Into<String>) -> Result<String> {
    if text.is_empty() { Err(anyhow!(otherwise.into())) } else { Ok(text.into()) }
}

async fn run(script: &str, patience: Duration) -> Result<String> {
    shell::run(script, "", patience).await.result().map_err(anyhow::Error::msg)
}

/// Only its syntax and its first program, as running it would change the node.
async fn inspect(command: &str) -> Result<String> {
    run(&format!("sh -n -c {}", shell::quote(command)), PATIENCE).await?;
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if let Some(program) = command.split_whitespace().next().filter(is_plain) {
        run(&format!("command -v {program}"), PATIENCE).await.map_err(|_| anyhow!("there is no program {program}"))?;
    }
    Ok("its syntax and its program are in order; it was not run".into())
}

fn state_folder(settings: &Settings, state_dir: &Path, booted: &Booted) -> Result<String> {
    let existing = state_dir.ancestors().find(|it| it.exists()).unwrap_or(state_dir);
    let cannot = |error| anyhow!("cannot write files and links in {}: {error}", existing.display());
    let scratch = tempfile::tempdir_in(existing).map_err(cannot)?;
    std::os::unix::fs::symlink("test", scratch.path().join("link")).map_err(cannot)?;
    settings.slots.check_state_dir(existing, booted)?;
    space::check(existing, 0, settings.reserve)?;
    Ok(format!("{} has room for an image of {}", state_dir.display(), bytes(space::free(existing)? - settings.reserve)))
}

fn config_file(settings: &Settings, file: &Path, booted: &Booted) -> Result<String> {
    let folder = file.ancestors().skip(1).find(|it| it.exists()).unwrap_or(file);
    tempfile::tempfile_in(folder).map_err(|error| anyhow!("cannot write in {}: {error}", folder.display()))?;
    let is_shared = settings.slots.check_state_dir(folder, booted).is_ok();
    anyhow::ensure!(is_shared, "{} is inside a slot; both slots must see the same file", file.display());
    let text = super::config::read_file(file).map_err(|error| anyhow!("cannot read {}: {error}", file.display()))?;
    Ok(format!("{} {}", file.display(), if text.is_some() { "can be read and replaced" } else { "can be created" }))
}

fn persistence(settings: &Settings, state_dir: &Path) -> Result<String> {
    const TMPFS: u64 = 0x0102_1994;
    let existing = state_dir.ancestors().find(|it| it.exists()).unwrap_or(state_dir);
    anyhow::ensure!(
        rustix::fs::statfs(existing)?.f_type as u64 != TMPFS,
        "the state folder is in memory, and a reboot empties it"
    );
    anyhow::ensure!(
        matches!(settings.slots.back_end, BackEnd::Folders(_))
            || existing.metadata()?.dev() != Path::new("/").metadata()?.dev(),
        "the state folder is on the root file system; if that is the slot, move the folder to a partition that both slots mount"
    );
    Ok("the state folder is outside the slots".into())
}

async fn watchdog(state_dir: &Path) -> Result<String> {
    let script = state_dir.join(super::trial::WATCHDOG);
    if !Path::new("/run/systemd/system").exists() {
        anyhow::bail!(
            "without systemd this cannot be checked: every image must run `sh {} &` at boot",
            script.display()
        );
    }
    let enabled = run("systemctl is-enabled waveguide-watchdog.service", PATIENCE).await;
    enabled.map_err(|_| {
        anyhow!("waveguide-watchdog.service is not enabled, so an image whose agent never starts would stay")
    })?;
    Ok("waveguide-watchdog.service is enabled".into())
}

async fn hub(options: &Options, settings: &Settings, state_dir: &Path) -> Result<String> {
    let identity: Identity = Folder::read(state_dir)?;
    let has_joined = !identity.certificate.is_empty();
    let dialer = match &options.token {
        _ if has_joined => Dialer::new(
            options,
            &identity.hubs,
            &identity.ca_fingerprint,
            Some((&identity.certificate, &identity.key)),
        )?,
        Some(token) => Dialer::new(options, &token.hubs, &token.ca, None)?,
        None => anyhow::bail!("the node has not joined, and no token is given"),
    };
    let dialer =
        dialer.or(super::node_link(settings, Vec::new()).more_hubs(&Folder::read::<Progress>(state_dir)?.inbox));
    match dialer.fetch("none", 0).await {
        Ok(_) if has_joined => Ok(format!("it answers, and knows this node as {}", identity.name)),
        Err(error)
            if has_joined
                || error.downcast_ref::<Refusal>().is_none_or(|it| it.reason == RefusalReason::Unavailable) =>
        {
            Err(error)
        }
        _ => Ok("it answers; the node has not joined yet".into()),
    }
}

pub async fn check(options: &Options, settings: &Path, mac_addresses: &[String]) -> Result<Vec<Finding>> {
    use Grade::{Error, Warning};
    let (settings, mut all) = (&Settings::read(settings)?, Findings::default());
    let (state_dir, trust) = (&std::path::absolute(options.state_dir.clone().unwrap_or_default())?, &settings.trust);
    let found = settings.slots.booted().await;
    let booted = found.as_ref().cloned().unwrap_or_default();
    all.add("slots", Error, found.map(|it| format!("it runs {}, and the spare is {}", it.slot, it.spare)));
    let commands = &settings.slots.commands;
    if matches!(settings.slots.back_end, BackEnd::Commands) {
        for (name, command) in [("flash", &commands.flash), ("try", &commands.r#try), ("keep", &commands.keep)] {
            all.add(name, Error, inspect(command).await);
        }
    }
    all.add("reboot", Error, inspect(&settings.reboot).await);
    let file = settings.boot_id_file.display();
    all.add("boot id", Error, stated(&boot_id(&settings.boot_id_file), format!("{file} is missing or empty")));
    all.add("state", Error, state_folder(settings, state_dir, &booted));
    all.add("persistence", Warning, persistence(settings, state_dir));
    let tar = if matches!(settings.slots.back_end, BackEnd::Folders(_)) { "tar" } else { "" };
    let copying = if settings.config.is_some() { "cmp cp mkdir" } else { "" };
    let lookup = format!(
        "for it in {WATCHDOG_NEEDS} {tar} {copying}; do command -v $it >/dev/null || ! echo there is no $it || exit; done"
    );
    all.add("programs", Error, run(&lookup, PATIENCE).await.map(|_| "all that the watchdog needs is there".into()));
    all.add(
        "watchdog",
        if Path::new("/run/systemd/system").exists() { Error } else { Warning },
        watchdog(state_dir).await,
    );
    match (trust.keys.len(), trust.allows_unsigned) {
        (_, true) => all.add("keys", Warning, Err(anyhow!("allowUnsigned is set, so the hub can install anything"))),
        (0, _) => {
            all.add("keys", Error, Err(anyhow!("there are none, so every image is refused; list them under keys")))
        }
        (count, _) => {
            all.add("keys", Error, Ok(format!("it takes only images signed with a listed key ({count} listed)")))
        }
    }
    all.add("board", Warning, stated(settings.board(&booted), "none is set, so an image that lists boards is refused"));
    let version = settings.stated_version(&booted);
    let file = settings.version_file.display();
    all.add("version", Warning, stated(&version, format!("{file} states none, so a first downgrade goes unnoticed")));
    match &*settings.health {
        "" => all.add("health", Warning, Err(anyhow!("there is no command, so reaching the hub confirms a trial"))),
        command => all.add("health", Error, run(command, health::PATIENCE).await.map(|_| "it passes".into())),
    }
    all.add(
        "log",
        Warning,
        run(&settings.log, PATIENCE).await.map(|log| format!("it works (lines: {})", log.lines().count())),
    );
    if let Some(config) = &settings.config {
        all.add("config", Error, config_file(settings, &config.target(), &booted));
        for (action, command) in &config.actions {
            all.add(
                "action",
                Error,
                inspect(command)
                    .await
                    .map(|found| format!("{action}: {found}"))
                    .map_err(|why| anyhow!("{action}: {why}")),
            );
        }
        if let Some(folder) = &config.bases {
            let found = Vec::from_iter(
                super::config::own_bases(folder, &version, settings.board(&booted)).into_iter().map(|(part, _)| part),
            );
            all.add(
                "bases",
                Warning,
                stated(&found.join(", "), format!("{} has nothing for this version", folder.display())),
            );
        }
    }
    if let Some((network, config)) = settings.network.as_ref().zip(settings.config.as_ref()) {
        for (is_needed, found) in super::network::inspect(network, &config.file).await {
            all.add("network", if is_needed { Error } else { Warning }, found);
        }
    }
    all.add("addresses", Warning, stated(&mac_addresses.join(", "), "it has no MAC address; give it --name"));
    all.add("hub", Error, hub(options, settings, state_dir).await);
    Ok(all.0)
}
