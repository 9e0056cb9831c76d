//! `rollout`: finds which kind is meant, and gives it an operator's command.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::{ClusterGroupUpgrade, Rollout};
use waveguide_api::{Key, Object};
use waveguide_client::steer;
use waveguide_client::{Hub, missing};
use waveguide_hub::rest;

use super::{upgrade, watch};
use crate::cli::{self, Named, Output};
use crate::output;

enum Found {
    Rollout(Box<Rollout>),
    Upgrade(Box<ClusterGroupUpgrade>),
}

async fn find(hub: &Hub, named: &Named) -> Result<(Key, Found)> {
    let (kind, name) = steer::split(&named.name);
    let key = Key::new(hub.namespace(&named.namespace), name);
    let upgrade = rest::get(&hub.client, &key).await?.filter(|_| kind != Some(Rollout::KIND));
    // A credential that was issued before Rollouts existed may not read them.
    let rollout =
        rest::unless(if upgrade.is_some() { 403 } else { 404 }, rest::get(&hub.client, &key).await)?.flatten();
    match (rollout.filter(|_| kind != Some(ClusterGroupUpgrade::KIND)), upgrade) {
        (Some(rollout), None) => Ok((key, Found::Rollout(Box::new(rollout)))),
        (None, Some(upgrade)) => Ok((key, Found::Upgrade(Box::new(upgrade)))),
        (Some(_), Some(_)) => {
            bail!("{key} is both a Rollout and a ClusterGroupUpgrade; write rollout/{name} or cgu/{name}")
        }
        (None, None) if kind == Some(Rollout::KIND) => Err(missing(Kind::of::<Rollout>(), &key)),
        (None, None) => {
            bail!(
                "there is no ClusterGroupUpgrade {key}, and no Rollout of that name; `waveguide status` lists both, with the items of image-based upgrades"
            )
        }
    }
}

pub async fn run(hub: &Hub, command: cli::Rollout) -> Result<bool> {
    let (named, command) = match command {
        cli::Rollout::Status { rollout, watch, timeout } => return status(hub, &rollout, watch, timeout).await,
        cli::Rollout::Pause(named) => (named, Command::Pause),
        cli::Rollout::Resume(named) => (named, Command::Resume),
        cli::Rollout::Retry { rollout, outages } => {
            (rollout, if outages { Command::RetryOutages } else { Command::Retry })
        }
        cli::Rollout::Commit(named) => (named, Command::Commit),
        cli::Rollout::Abort(named) => (named, Command::Abort),
        cli::Rollout::Rollback { rollout, emergency } => {
            (rollout, if emergency { Command::Emergency } else { Command::Rollback })
        }
        cli::Rollout::Approve { rollout, stage, target, now } => match target {
            Some(target) => (rollout, if now { Command::Force(target) } else { Command::Override(target) }),
            None => (rollout, Command::Approve(stage.unwrap_or_default())),
        },
    };
    match find(hub, &named).await? {
        (_, Found::Rollout(rollout)) => tell(hub, *rollout, command, &named.output).await?,
        (key, Found::Upgrade(upgrade)) => {
            let sentence = steer::tell_upgrade(hub, &upgrade, &command).await?;
            match command {
                Command::Pause | Command::Resume if named.output.is_json() => output::json(
                    &json!({"namespace": key.namespace, "name": key.name, "enable": command == Command::Resume}),
                ),
                Command::Pause | Command::Resume => say!("{sentence}"),
                _ => confirm(&key, &command, &named.output),
            }
        }
    }
    Ok(true)
}

async fn status(hub: &Hub, named: &Named, follows: bool, timeout: Option<Duration>) -> Result<bool> {
    let ((key, found), format) = (find(hub, named).await?, &named.output);
    let (is_upgrade, mut in_time) = (matches!(found, Found::Upgrade(_)), true);
    if follows {
        let follow = async {
            if is_upgrade {
                upgrade::follow(hub, &key, format.is_json()).await
            } else {
                watch::follow(hub, &key, format.is_json()).await
            }
        };
        let followed = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), follow).await;
        in_time = followed.inspect_err(|_| note!("The rollout has not ended yet.")).ok().transpose()?.is_some();
        (!format.is_json()).then(|| say!(""));
    }
    Ok(if is_upgrade { upgrade::show(hub, &key, format).await? } else { watch::show(hub, &key, format).await? }
        && in_time)
}

pub async fn tell(hub: &Hub, rollout: Rollout, command: Command, format: &Output) -> Result<()> {
    let command = steer::tell(hub, &rollout, command).await?;
    confirm(&rollout.key(), &command, format);
    steer::aftermath(&rollout, &command).into_iter().for_each(|text| note!("{text}"));
    Ok(())
}

fn confirm(key: &Key, command: &Command, format: &Output) {
    let (verb, message) = steer::confirmation(key, command);
    match format.is_json() {
        true => {
            output::json(&json!({"namespace": key.namespace, "name": key.name, "command": verb, "message": message}))
        }
        false => say!("{message}"),
    }
}
