//! `rollout`: finds which kind is meant, and gives it an operator's command.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::RolloutPhase::*;
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_hub::rest;
use waveguide_planner::rollout::{Standing, standings};
use waveguide_planner::{Reason, Survey, ocm};

use super::{upgrade, watch};
use crate::cli::{self, Named, Output};
use crate::connect::{Hub, missing};
use crate::output;
use crate::view::View;

/// How long a command waits for the hub to act on it, so that a `status` after it is current.
const UPTAKE: Duration = Duration::from_secs(5);

/// `NAME`, or `KIND/NAME`.
pub fn split(text: &str) -> (Option<&'static str>, &str) {
    match text.split_once('/').map(|(kind, name)| (Kind::called(kind), name)) {
        Some((Ok(kind), name)) if kind.is::<Rollout>() || kind.is::<ClusterGroupUpgrade>() => (Some(kind.kind), name),
        _ => (None, text),
    }
}

enum Found {
    Rollout(Box<Rollout>),
    Upgrade(Box<ClusterGroupUpgrade>),
}

async fn find(hub: &Hub, named: &Named) -> Result<(Key, Found)> {
    let (kind, name) = split(&named.name);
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
    match (find(hub, &named).await?, &command) {
        ((_, Found::Rollout(rollout)), _) => tell(hub, *rollout, command, &named.output).await?,
        ((key, _), Command::Pause | Command::Resume) => {
            upgrade::enable(hub, &key, command == Command::Resume, &named.output).await?
        }
        ((key, Found::Upgrade(it)), Command::Override(target) | Command::Force(target)) => {
            ensure!(!it.status.phase().has_ended(), "{key} has ended, which is final");
            ensure!(
                it.status.remediation_plan.iter().flatten().any(|name| name == target),
                "{target} is not in the plan of {key}"
            );
            annotate(hub, &*it, &command, &RolloutStatus::default(), json!({})).await?;
            confirm(&key, &command, &named.output);
        }
        ((key, _), _) => bail!(
            "{key} is a ClusterGroupUpgrade, which takes only pause, resume and approve --target; deleting it stops it"
        ),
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

/// The UID keeps the command from reaching a later object of the same name.
async fn annotate<T: Object>(
    hub: &Hub,
    object: &T,
    command: &Command,
    status: &RolloutStatus,
    mut patch: Value,
) -> Result<()> {
    patch["metadata"] = json!({"uid": object.id(), "annotations": command.annotations(object, status)});
    rest::call::<Value>(&hub.client, Method::PATCH, &rest::path::<T>(&object.key()), &patch).await?;
    Ok(())
}

pub async fn tell(hub: &Hub, rollout: Rollout, command: Command, format: &Output) -> Result<()> {
    let (key, status, command) = (rollout.key(), &rollout.status, vetted(hub, &rollout, command).await?);
    let unpauses = rollout.spec.paused && matches!(command, Command::Resume | Command::Rollback | Command::Emergency);
    let patch = if unpauses { json!({"spec": {"paused": false}}) } else { json!({}) };
    annotate(hub, &rollout, &command, status, patch).await?;
    let has_acted = |new: &Rollout| match &command {
        Command::Retry => new.status.retries > status.retries,
        Command::RetryOutages => new.status.outage_retries > status.outage_retries,
        Command::Commit => new.headline().is_none_or(|it| it.reason != "AwaitingCommit"),
        Command::Resume => new.status.resumes > status.resumes,
        Command::Abort => new.phase().has_ended(),
        Command::Rollback | Command::Emergency => new.status.undoing && new.phase() != Aborted,
        _ => true,
    };
    let uptake = async {
        while !has_acted(&hub.need(&key).await?) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(())
    };
    match tokio::time::timeout(UPTAKE, uptake).await {
        Ok(result) => result?,
        Err(_) => note!("warning: it is stored, but the hub has not acted on it yet"),
    }
    confirm(&key, &command, format);
    if command == Command::Abort && rollout.spec.steps.iter().any(|step| !step.image.is_empty()) {
        note!("A node that is still on trial goes back to its old image.");
    } else if command == Command::Abort && rollout.config_step().is_some() {
        note!("A node that is still on trial goes back to its old config. The layers keep the edit until you undo it.");
    }
    Ok(())
}

/// Refuses a command that would do nothing, and fills in the stage of an approval.
async fn vetted(hub: &Hub, rollout: &Rollout, command: Command) -> Result<Command> {
    let (key, phase, status) = (rollout.key(), rollout.phase(), &rollout.status);
    if hub.info.is_ocm() && phase == Halted && matches!(command, Command::Retry | Command::Resume) {
        let view = View::whole(hub).await?;
        if let Some(why) = ocm::bar(rollout, &view.scene()) {
            bail!("{key} cannot carry on. {why}, or abort");
        }
    }
    match &command {
        Command::Retry => {
            ensure!(!matches!(phase, Aborted | Complete), "{key} has ended as {phase}; create a new Rollout");
            let replans = rollout.update().is_some() && phase == InProgress;
            let missed = if phase == RolledBack { status.counts.skipped } else { 0 };
            ensure!(
                status.counts.failed + status.counts.partly_undone + missed > 0 || phase == Halted || replans,
                "no target of {key} has failed"
            );
        }
        Command::RetryOutages => {
            ensure!(!matches!(phase, Aborted | Complete), "{key} has ended as {phase}; create a new Rollout");
            ensure!(
                status.counts.outages > 0,
                "no node of {key} has reverted in an outage; `retry` tries every failed one"
            );
        }
        Command::Rollback | Command::Emergency => {
            ensure!(
                !hub.info.is_ocm(),
                "`rollback` is not supported on an OCM hub, where nothing records what was changed"
            );
            ensure!(rollout.update().is_none(), "{key} updates clusters, whose versions cannot go back; abort it");
            ensure!(status.started_at.is_some(), "{key} has not started, so there is nothing to roll back");
            ensure!(phase != RolledBack, "{key} is rolled back already; `retry` tries again what could not be undone");
        }
        _ if phase.has_ended() => bail!("{key} has ended as {phase}, which is final; create a new Rollout"),
        Command::Commit if phase == Halted => bail!("{key} has halted; `retry` or `resume` it first"),
        Command::Commit => {
            ensure!(rollout.awaits_commit(), "{key} waits for no commit; only `images.approval: Manual` does, once")
        }
        Command::Resume if phase == Halted && rollout.config_step().is_some() && !rollout.is_paused() => {
            bail!("{key} has halted on a failure; undo or mend the edit, or `retry`")
        }
        Command::Resume if phase == Halted => {
            let most = rollout
                .spec
                .max_failures
                .as_ref()
                .and_then(|it| it.share().ok())
                .map_or(0, |it| it.rounded_down(status.counts.total));
            if let Some(canary) = rollout.spec.canaries.iter().find(|it| status.failures.contains_key(*it)) {
                ensure!(
                    rollout.is_paused(),
                    "{key} has halted on its canary {canary}; `retry` it, or take it out of spec.canaries and allow for it in spec.maxFailures"
                );
            }
            ensure!(
                status.counts.failed <= most || rollout.is_paused(),
                "{key} has halted on its failures; `retry` them, or raise spec.maxFailures to go on without them"
            );
        }
        Command::Approve(stage) => {
            let manual = || rollout.spec.stages.iter().filter(|it| it.approval == Some(Approval::Manual));
            let is_waiting =
                rollout.headline().is_some_and(|it| it.reason == "AwaitingApproval") || rollout.is_paused();
            let found = manual()
                .find(|it| if stage.is_empty() { is_waiting && it.name == status.stage } else { it.name == *stage });
            let names = output::some(&Vec::from_iter(manual().map(|it| &it.name)));
            let advice = if names.is_empty() {
                "no stage of it needs approval".into()
            } else {
                format!("--stage approves one of these ahead of time: {names}")
            };
            let what = if stage.is_empty() {
                "is not waiting for approval".into()
            } else {
                format!("has no manual stage {stage}")
            };
            return Ok(Command::Approve(found.with_context(|| format!("{key} {what}; {advice}"))?.name.clone()));
        }
        Command::Override(target) | Command::Force(target) => {
            let view = View::whole(hub).await?;
            let standing =
                standings(rollout, &view.scene(), &Survey::of(&view.scene()), Some(target), Time::now()).remove(target);
            match standing.with_context(|| format!("{target} is not a target of {key}"))? {
                Standing::Waiting(cause)
                    if cause.wait.reason != Reason::Impossible && matches!(command, Command::Override(_)) =>
                {
                    note!(
                        "warning: every limit on {target} can be met, so this changes nothing now; --now passes budgets and windows that are only in the way"
                    );
                }
                _ => {}
            }
        }
        _ => {}
    }
    Ok(command)
}

fn confirm(key: &Key, command: &Command, format: &Output) {
    let (verb, text) = match command {
        Command::Pause => (
            "pause",
            "is paused; targets in progress will finish, and those that rest between steps stay as they are".into(),
        ),
        Command::Resume => ("resume", "carries on".into()),
        Command::Retry => ("retry", "tries its failed targets again".into()),
        Command::RetryOutages => ("retry", "tries again the nodes that reverted in an outage".into()),
        Command::Commit => ("commit", "may change its nodes, within its routes, budgets and windows".into()),
        Command::Abort => ("abort", "is aborted; what it changed stays as it is".into()),
        Command::Rollback => ("rollback", "is rolling back, within its routes, budgets and windows".into()),
        Command::Emergency => {
            ("rollback", "is rolling back past budgets and windows; routes and holds still apply".into())
        }
        Command::Approve(stage) => ("approve", format!("may run its stage {stage}")),
        Command::Override(target) => {
            ("approve", format!("may change {target} past the limits that could never admit it"))
        }
        Command::Force(target) => ("approve", format!("may change {target} past all budgets, windows and freezes")),
    };
    match format.is_json() {
        true => output::json(
            &json!({"namespace": key.namespace, "name": key.name, "command": verb, "message": format!("{key} {text}")}),
        ),
        false => say!("{key} {text}"),
    }
}
