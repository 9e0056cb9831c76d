//! An operator's commands to a rollout or a GitSource.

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
use waveguide_planner::{Reason, Survey, ocm, some};

use crate::Hub;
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

/// Gives the sentence that confirms it.
pub async fn tell_upgrade(hub: &Hub, upgrade: &ClusterGroupUpgrade, command: &Command) -> Result<String> {
    let (key, phase) = (upgrade.key(), upgrade.status.phase());
    match command {
        Command::Pause | Command::Resume => {
            ensure!(!phase.has_ended(), "{key} has ended as {phase}, which is final; create a new ClusterGroupUpgrade");
            let on = *command == Command::Resume;
            // The annotation keeps a sync from lifting the pause.
            let metadata = json!({"uid": upgrade.id(), "annotations": {steer::PAUSE: (!on).then_some("true")}});
            let patch = json!({"spec": {"enable": on}, "metadata": metadata});
            rest::call::<Value>(&hub.client, Method::PATCH, &rest::path::<ClusterGroupUpgrade>(&key), &patch).await?;
            Ok(format!("{key} {}", if on { "is enabled" } else { "is paused; clusters that have started will finish" }))
        }
        Command::Override(target) | Command::Force(target) => {
            ensure!(!phase.has_ended(), "{key} has ended, which is final");
            ensure!(
                upgrade.status.remediation_plan.iter().flatten().any(|name| name == target),
                "{target} is not in the plan of {key}"
            );
            annotate(hub, upgrade, command, &RolloutStatus::default(), json!({})).await?;
            Ok(confirmation(&key, command).1)
        }
        _ => bail!(
            "{key} is a ClusterGroupUpgrade, which takes only pause, resume and approve --target; deleting it stops it"
        ),
    }
}

/// Gives the command as it was stored.
pub async fn tell(hub: &Hub, rollout: &Rollout, command: Command) -> Result<Command> {
    let (key, status, command) = (rollout.key(), &rollout.status, vetted(hub, rollout, command).await?);
    let unpauses = rollout.spec.paused && matches!(command, Command::Resume | Command::Rollback | Command::Emergency);
    let patch = if unpauses { json!({"spec": {"paused": false}}) } else { json!({}) };
    annotate(hub, rollout, &command, status, patch).await?;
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
    Ok(command)
}

/// What else follows from a command.
pub fn aftermath(rollout: &Rollout, command: &Command) -> Option<&'static str> {
    if *command != Command::Abort {
        None
    } else if rollout.spec.steps.iter().any(|step| !step.image.is_empty()) {
        Some("A node that is still on trial goes back to its old image.")
    } else {
        rollout.config_step().map(|_| {
            "A node that is still on trial goes back to its old config. The layers keep the edit until you undo it."
        })
    }
}

/// What has halted it, and the cure, if `resume` is none.
pub fn why_not_resume(rollout: &Rollout) -> Option<String> {
    let (spec, status) = (&rollout.spec, &rollout.status);
    let share = spec.max_failures.as_ref().and_then(|it| it.share().ok());
    if rollout.phase() != Halted || rollout.is_paused() {
        None
    } else if rollout.config_step().is_some() {
        Some("a failure; undo or mend the edit, or `retry`".into())
    } else if let Some(canary) = spec.canaries.iter().find(|it| status.failures.contains_key(*it)) {
        Some(format!(
            "its canary {canary}; `retry` it, or take it out of spec.canaries and allow for it in spec.maxFailures"
        ))
    } else {
        (status.counts.failed > share.map_or(0, |it| it.rounded_down(status.counts.total)))
            .then(|| "its failures; `retry` them, or raise spec.maxFailures to go on without them".into())
    }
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
        Command::Resume if let Some(why) = why_not_resume(rollout) => bail!("{key} has halted on {why}"),
        Command::Approve(stage) => {
            let manual = || rollout.spec.stages.iter().filter(|it| it.approval == Some(Approval::Manual));
            let is_waiting =
                rollout.headline().is_some_and(|it| it.reason == "AwaitingApproval") || rollout.is_paused();
            let found = manual()
                .find(|it| if stage.is_empty() { is_waiting && it.name == status.stage } else { it.name == *stage });
            let names = some(manual().map(|it| &it.name));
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

/// The command's verb, and a sentence.
pub fn confirmation(key: &Key, command: &Command) -> (&'static str, String) {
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
    (verb, format!("{key} {text}"))
}

/// Asks for a sync, and gives the request's number. `prune` names the removals that it approves.
pub async fn ask_sync(hub: &Hub, source: &GitSource, prune: Option<&str>) -> kube::Result<u64> {
    let request = source.requested().max(source.status.syncs).saturating_add(1);
    let mut metadata =
        json!({"resourceVersion": source.metadata.resource_version, "annotations": {git::SYNC: request.to_string()}});
    prune.into_iter().for_each(|id| metadata["annotations"][git::APPROVE_PRUNE] = id.into());
    let (path, patch) = (rest::path::<GitSource>(&source.key()), json!({"metadata": metadata}));
    rest::call::<Value>(&hub.client, Method::PATCH, &path, &patch).await.map(|_| request)
}
