//! Where a node's config stands, for people.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use crate::{Presence, Scene, some};

pub struct Standing {
    pub state: &'static str,
    pub message: String,
}

/// `None` if its agent keeps no config.
pub fn standing(node: &str, scene: &Scene) -> Option<Standing> {
    let (wanted, report) = scene.config_of(node)?;
    let drift = match report.drift_from(wanted) {
        _ if !report.error.is_empty() => report.error.clone(),
        _ if report.hash.is_empty() => "it has no config".into(),
        Some(drift) if drift.count > 8 => {
            format!("it differs in {} keys, such as {}", drift.count, some(drift.keys.iter().take(3)))
        }
        Some(drift) => format!("it differs in {}", some(&drift.keys)),
        None => "it differs".into(),
    };
    let is_damaged = report.hash.is_empty() || !report.error.is_empty() && !report.error.starts_with("reverted");
    let damage = if is_damaged { format!(". Meanwhile {drift}") } else { String::new() };
    let (state, message) = match wanted.withheld {
        _ if !report.doing.is_empty() && scene.world.presence(node) != Presence::Live => (
            "Changing",
            format!("it is silent, and at its last report {}", report.doing.trim_start_matches("on trial: ")),
        ),
        _ if !report.doing.is_empty() => ("Changing", report.doing.clone()),
        Some(Withheld::UnknownHardware) => ("UnknownHardware", format!("{}; {}", wanted.message, remedy(report))),
        Some(Withheld::Invalid) => ("Invalid", wanted.message.clone()),
        _ if wanted.hash == report.hash => {
            let skipped = format!("its settings name no command for {}", some(&report.skipped));
            ("InStep", if report.skipped.is_empty() { String::new() } else { skipped })
        }
        _ if !wanted.managed => ("Drifted", format!("it is not managed, and {drift}")),
        _ if let Some((_, name)) = wanted.staged_in.split_once('/') => {
            let advice =
                format!("`waveguide rollout status {name}` shows it, and `waveguide config unstage {name}` drops it");
            let held = if wanted.withheld == Some(Withheld::Suspect) {
                format!("; {}", wanted.message)
            } else {
                String::new()
            };
            ("Staged", format!("{drift}{held}. That is staged in {}; {advice}", wanted.staged_in))
        }
        Some(Withheld::Rejected) => ("Rejected", format!("{}. {}{damage}", wanted.message, retry(node, wanted, scene))),
        Some(Withheld::Suspect) => ("Withheld", format!("{}{damage}", wanted.message)),
        None if let Some(rollout) = scene.called_off() => {
            let (name, phase) = (rollout.name(), rollout.phase());
            (
                "Withheld",
                format!("{drift}. The rollout {name} ended as {phase}; edit a layer, or delete it to start anew"),
            )
        }
        None => ("Pending", drift),
    };
    Some(Standing { state, message })
}

fn remedy(report: &ConfigReport) -> &'static str {
    match report.own_bases.is_empty() {
        true => "add that, or name the image's own files as config.bases in its settings",
        false => "the hub asks it for its own files",
    }
}

fn retry(node: &str, wanted: &WantedConfig, scene: &Scene) -> String {
    let outcomes = scene.assignments.get(&Key::global(node)).map(|it| &it.outcomes);
    let has_failed = |it: &&Rollout| {
        let work = outcomes.and_then(|all| all.get(it.id())).filter(|work| work.state == WorkState::Failed);
        !it.phase().has_ended() && work.and_then(|work| work.config.as_ref()).is_some_and(|it| it.hash == wanted.hash)
    };
    match scene.config_rollouts().into_iter().find(has_failed) {
        Some(rollout) => format!("Undo the edit, or run `waveguide rollout retry {}`", rollout.name()),
        None => format!("Undo the edit, or run `waveguide node retry {node}`"),
    }
}
