//! An operator's commands to a rollout. What cannot be taken back is asked about first.

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use maud::{Markup, html};
use serde_json::json;
use waveguide_api::Key;
use waveguide_api::resources::RolloutPhase::*;
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::{ClusterGroupUpgrade, Rollout};
use waveguide_client::{note, rest, steer};

use crate::course::Subject;
use crate::params::link;
use crate::ui::{self, Tone};
use crate::visit::Visit;

fn may(visit: &Visit, subject: &Subject) -> bool {
    if subject.rollout().is_some() { visit.may::<Rollout>() } else { visit.may::<ClusterGroupUpgrade>() }
}

/// The UID keeps a page that is old from steering a later rollout of the same name.
fn button(visit: &Visit, subject: &Subject, (command, of): (&str, &str), class: &str, label: &str) -> Markup {
    visit.button(&subject.href(), &[("uid", subject.id()), ("command", command), ("of", of)], class, label)
}

pub fn buttons(visit: &Visit, subject: &Subject) -> Markup {
    let (summary, is_open) = (subject.summary(), !subject.has_ended());
    let plain = |command, class, label| button(visit, subject, (command, ""), class, label);
    let ask = |command, label| {
        html! {
            a.button.danger id={ "ask-" (command) } href=(link(&visit.path, &[("ask", command)])) { (label) }
        }
    };
    html! {
        @match subject {
            _ if !may(visit, subject) => {},
            Subject::Upgrade(it) => @if is_open {
                @if it.spec.is_enabled() { (plain("pause", "", "Pause")) }
                @else { (plain("resume", "primary", if summary.paused { "Resume" } else { "Start" })) }
                (ask("delete", "Abort"))
            },
            Subject::Rollout(it) => {
                @let (phase, counts) = (it.phase(), &it.status.counts);
                @if summary.reason == "AwaitingApproval" && is_open {
                    (button(
                        visit,
                        subject,
                        ("approve", &it.status.stage),
                        "primary",
                        &format!("Approve {}", it.status.stage),
                    ))
                }
                @if summary.reason == "AwaitingCommit" && is_open { (plain("commit", "primary", "Commit")) }
                @let is_stuck = steer::why_not_resume(it).is_some();
                @if summary.paused || phase == Halted && !is_stuck { (plain("resume", "primary", "Resume")) }
                @else if is_open && !is_stuck { (plain("pause", "", "Pause")) }
                @if !matches!(phase, Aborted | Complete) && (counts.failed + counts.partly_undone > 0 || phase == Halted
                    || phase == RolledBack && counts.skipped > 0) {
                    (plain("retry", if is_stuck { "primary" } else { "" }, "Retry"))
                }
                @if is_open { (ask("abort", "Abort")) }
                @if it.status.started_at.is_some() && !it.status.undoing && it.update().is_none()
                    && !visit.desk.hub.info.is_ocm() {
                    (ask("rollback", "Roll back"))
                }
            },
        }
    }
}

pub fn overriding(visit: &Visit, subject: &Subject, target: &str) -> Markup {
    html! {
        @if may(visit, subject) {
            a.button.small href=(link(&visit.path, &[("ask", "override"), ("of", target)])) { "Approve " (target) }
        }
    }
}

pub fn question(visit: &Visit, subject: &Subject) -> Markup {
    let (command, target, name) = (visit.query.get("ask"), visit.query.get("of"), subject.key().name);
    let (title, text, label) = match command {
        _ if !may(visit, subject) => return html! {},
        "abort" => {
            (format!("Abort {name}?"), "It ends for good, and what it has changed stays as it is.", "Abort the rollout")
        }
        "delete" if subject.rollout().is_none() => (
            format!("Abort {name}?"),
            "A ClusterGroupUpgrade ends only if it is deleted, and its record goes with it. What it has changed stays \
                as it is. If it comes from Git, the next sync creates it again.",
            "Delete the upgrade",
        ),
        "rollback" => (
            format!("Roll {name} back?"),
            "Each target that it changed is restored, within routes, budgets and windows. It cannot go forward again.",
            "Roll back the rollout",
        ),
        "override" => (
            format!("Approve {}?", ui::short(target, 63)),
            "It may then be changed past the budgets and windows that could never admit it. Routes and holds \
                still apply.",
            "Approve the target",
        ),
        _ => return html! {},
    };
    let more = subject.rollout().filter(|_| command == "abort").and_then(|it| steer::aftermath(it, &Command::Abort));
    html! {
        section.panel.question #question role="alertdialog" aria-labelledby="asked" {
            h2 #asked { (Tone::Warn.icon()) (title) }
            p { (text) " " (more.unwrap_or_default()) }
            .actions {
                (button(visit, subject, (command, target), "primary danger", label))
                a.button href=(visit.path) autofocus { "Cancel" }
            }
        }
    }
}

async fn delete(visit: &Visit, key: &Key) -> Result<String> {
    visit.require::<ClusterGroupUpgrade>()?;
    let options = json!({"preconditions": {"uid": visit.form.get("uid")}});
    rest::text(&visit.desk.hub.client, Method::DELETE, &rest::path::<ClusterGroupUpgrade>(key), &options).await?;
    note!("{key} is deleted.");
    Ok("/rollouts".into())
}

pub async fn act(visit: &Visit, address: &str) -> Result<String> {
    let (hub, form) = (&visit.desk.hub, &visit.form);
    let subject = Subject::find(&visit.snapshot.view, address).context("that rollout has been deleted")?;
    let command = match form.get("command") {
        "delete" if subject.rollout().is_none() => return delete(visit, &subject.key()).await,
        "pause" => Command::Pause,
        "resume" => Command::Resume,
        "retry" => Command::Retry,
        "commit" => Command::Commit,
        "abort" => Command::Abort,
        "rollback" => Command::Rollback,
        "approve" => Command::Approve(form.get("of").into()),
        "override" => Command::Override(form.get("of").into()),
        _ => bail!("a rollout takes no such command"),
    };
    let (key, is_same) = (subject.key(), |uid: Option<&str>| uid == Some(form.get("uid")));
    let replaced = || format!("{key} is another rollout than the one that you saw; nothing was done");
    if subject.rollout().is_some() {
        visit.require::<Rollout>()?;
        let rollout: Rollout = hub.need(&key).await?;
        ensure!(is_same(rollout.metadata.uid.as_deref()), replaced());
        let command = steer::tell(hub, &rollout, command).await?;
        note!(
            "{}. {}",
            steer::confirmation(&key, &command).1,
            steer::aftermath(&rollout, &command).unwrap_or_default()
        );
    } else {
        visit.require::<ClusterGroupUpgrade>()?;
        let upgrade: ClusterGroupUpgrade = hub.need(&key).await?;
        ensure!(is_same(upgrade.metadata.uid.as_deref()), replaced());
        note!("{}.", steer::tell_upgrade(hub, &upgrade, &command).await?);
    }
    Ok(subject.href())
}
