//! What a person on the node can do with no hub, and with no agent running.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use waveguide_api::Time;
use waveguide_api::resources::{NodeReport, RevertCause};

use super::commit::show_trial;
use super::config::read_file;
use super::record::{Record, Role};
use super::settings::Settings;
use super::trial::{Carried, Stage, Terms, Trial, Verdict};
use super::{flash, live};
use crate::clock::HubClock;
use crate::local;
use crate::state::{Folder, Identity, Progress};

const PATIENCE: Duration = Duration::from_secs(70);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Empty until it has joined.
    pub name: String,
    pub agent_runs: bool,
    pub connected: bool,
    /// Why it is not connected.
    pub error: String,
    pub hold: String,
    /// Until the watchdog reverts.
    pub trial_seconds_left: Option<u64>,
    pub node: NodeReport,
    /// What the DHCPv6 relay's clients hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<super::Holding>,
}

fn locate(state_dir: &Path) -> Result<PathBuf> {
    let is_agents = state_dir.join("identity.json").exists();
    ensure!(is_agents, "{} is no agent's state folder, or cannot be read; give --state-dir", state_dir.display());
    Ok(std::path::absolute(state_dir)?)
}

async fn open_trial(state_dir: &Path) -> Result<Option<Trial>> {
    let trial = Trial::find(state_dir)?;
    if let Some(trial) = &trial {
        trial.arrive().await;
    }
    Ok(trial)
}

fn now(state_dir: &Path) -> Result<Time> {
    Ok(HubClock::resume(Folder::read::<Progress>(state_dir)?.clock).now())
}

/// As an agent would have it once it had caught up.
fn record(state_dir: &Path, trial: Option<&Trial>) -> Result<Record> {
    let mut record: Record = Folder::read(state_dir)?;
    if let Some((trial, Stage::Ended(verdict))) = trial.map(|it| (it, it.stage())) {
        record.conclude(&trial.terms, verdict, ["boot", "health"].map(|it| trial.log(it)), now(state_dir)?);
    }
    Ok(record)
}

pub async fn status(state_dir: &Path) -> Result<Status> {
    let state_dir = &locate(state_dir)?;
    let (trial, live) = (open_trial(state_dir).await?, live::read(state_dir));
    let mut stored = record(state_dir, trial.as_ref())?.report("");
    trial.iter().filter(|it| !matches!(it.stage(), Stage::Ended(_))).for_each(|it| show_trial(&mut stored, it, None));
    let (agent_runs, live) = (live.is_some(), live.unwrap_or_default());
    Ok(Status {
        name: Folder::read::<Identity>(state_dir)?.name,
        connected: live.is_connected,
        error: live.error,
        hold: local::hold(Some(state_dir)),
        trial_seconds_left: trial.filter(|it| it.stage() == Stage::OnTrial).map(|it| it.seconds_left()),
        node: if live.node.running.slot.is_empty() {
            NodeReport { network: live.node.network, ..stored }
        } else {
            live.node
        },
        leases: super::network::holdings(state_dir).unwrap_or_default(),
        agent_runs,
    })
}

/// Keeps the image that is on trial, and says so.
pub async fn confirm(state_dir: &Path) -> Result<String> {
    let trial = open_trial(&locate(state_dir)?).await?.filter(|it| it.runs_new_slot());
    let trial = trial.context("no image is on trial, so there is nothing to confirm")?;
    if trial.is_stuck() {
        trial.overrule()?;
    }
    trial.decide(&Verdict::Keep)?;
    let (began, title) = (Instant::now(), trial.terms.new.title());
    loop {
        match trial.stage() {
            Stage::Closing(Verdict::Keep) if began.elapsed() > PATIENCE => {
                bail!("{title} is not permanent yet: {}", trial.log("watchdog").lines().last().unwrap_or_default())
            }
            Stage::Closing(Verdict::Keep) => _ = trial.ensure_watchdog(),
            Stage::Closing(_) => bail!("it is too late: the node is on its way back to {}", trial.terms.old.title()),
            // The agent may have put the trial's folder away already.
            _ => return Ok(format!("{title} is confirmed, and stays.")),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Reboots into the slot that ran before, and says so.
pub async fn revert(state_dir: &Path, reason: &str) -> Result<String> {
    let (state_dir, verdict) = (&locate(state_dir)?, Verdict::Revert(RevertCause::Manual, reason.into()));
    let _lock =
        flash::lock(state_dir)?.context("the other slot is being written, so there is nothing to go back to")?;
    let trial = match open_trial(state_dir).await?.map(|it| (it.stage(), it)) {
        Some((Stage::OnTrial, trial)) => {
            ensure!(trial.decide(&verdict)?, "the trial has just been decided; see `waveguide agent status`");
            trial
        }
        Some((Stage::Closing(Verdict::Revert(..)), trial)) => trial,
        Some((Stage::Ended(Verdict::Keep), trial)) if live::read(state_dir).is_none() => {
            // No agent has accounted for it, so it can still end the other way.
            trial.reopen(&verdict)?;
            trial
        }
        Some(_) => bail!("a switch of slots is under way, or has just ended; see `waveguide agent status`"),
        None => {
            let record = record(state_dir, None)?;
            ensure!(!record.is_changing(), "a rollout is about to reboot this node; abort it first");
            let old = record.spare.filter(|_| record.role == Role::Previous);
            let old = old.context("the other slot does not hold what ran before, so there is nothing to go back to")?;
            let settings = Settings::read(&record.settings)?;
            let config = settings.config.as_ref().zip(Trial::last_config(state_dir, &old.slot));
            let config = config.map(|(own, old)| read_file(&own.file).map(|new| Carried { old, new })).transpose()?;
            let terms = Terms { old, new: record.running, began: now(state_dir)?, ..Terms::default() };
            Trial::begin(state_dir, &settings, terms, Some(verdict), config)?
        }
    };
    trial.ensure_watchdog()?;
    let (old, new) = (trial.terms.old.title(), trial.terms.new.title());
    Ok(format!("The node reboots into {old}. It does not take {new} again until someone retries that."))
}
