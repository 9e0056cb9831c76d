//! `rollout status` for a Rollout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Time};
use waveguide_client::Hub;
use waveguide_client::progress::{Member, Summary};
use waveguide_client::view::View;
use waveguide_planner::Survey;
use waveguide_planner::rollout::standings;

use super::upgrade::{INVALID_FOR, LULL, POLL, patiently};
use crate::cli::Output;
use crate::output::{self, indented, some};

const MAX_LINES: usize = 40;

async fn members(hub: &Hub, rollout: &Rollout) -> Result<BTreeMap<String, Member>> {
    let view = View::whole(hub).await?;
    let all = standings(rollout, &view.scene(), &Survey::of(&view.scene()), None, Time::now());
    Ok(all.into_iter().map(|(name, standing)| (name, standing.into())).collect())
}

/// A line for each group of targets in one state for one reason. Those that are only in line come last.
fn lines(members: &BTreeMap<String, Member>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&String>>::new();
    for (name, member) in members.iter().filter(|(_, member)| !["Complete", "Invalid"].contains(&member.state.as_str()))
    {
        let rank =
            ["Failed", "Impossible", "Offline", "Hold"].iter().position(|state| *state == member.state).unwrap_or(9);
        groups.entry((rank, &member.state, &member.message)).or_default().push(name);
    }
    let more =
        groups.len().checked_sub(MAX_LINES + 1).map(|more| format!("... and {} more; -o json lists all", more + 1));
    let lines = groups
        .into_iter()
        .take(MAX_LINES)
        .map(|((_, state, message), names)| format!("{}: {state}: {message}", some(&names)));
    lines.chain(more).collect()
}

/// Waiting for another rollout is no fault.
fn is_invalid(rollout: &Rollout) -> bool {
    rollout.objection().is_some_and(|it| it.reason != Rollout::QUEUED)
}

/// Says whether the rollout is sound so far. A rollback that an operator asked for is, once it has undone everything.
pub async fn show(hub: &Hub, key: &Key, format: &Output) -> Result<bool> {
    let rollout: Rollout = hub.need(key).await?;
    let (summary, members, status) = (Summary::of_rollout(&rollout), members(hub, &rollout).await?, &rollout.status);
    let infeasible = rollout.infeasibility();
    let is_idle = |name: &&String| {
        members.get(*name).is_some_and(|it| it.state == "Skipped" || it.message.contains("complied already"))
    };
    let untested = Vec::from_iter(rollout.spec.canaries.iter().filter(is_idle));
    if format.is_json() {
        let mut all = json!(summary);
        (all["counts"], all["waiting"], all["stage"]) =
            (json!(status.counts), json!(status.waiting), json!(status.stage));
        (all["targets"], all["skippedCanaries"], all["infeasible"]) =
            (json!(members), json!(untested), json!(infeasible.map(|it| &it.message)));
        all["commits"] = json!(status.commits);
        output::json(&all);
    } else {
        say!("{key}: {}", summary.line());
        status.commits.iter().for_each(|(source, commit)| say!("It pinned the GitSource {source} at {commit}."));
        if status.counts.unneeded > 0 {
            say!("Targets that needed no work: {}.", status.counts.unneeded);
        }
        if !untested.is_empty() {
            say!(
                "warning: these canaries test nothing, as they comply or the policies are not placed on them: {}",
                some(&untested)
            );
        }
        infeasible.into_iter().for_each(|condition| say!("warning: {}", condition.message));
        lines(&members).iter().for_each(|text| indented(text, 2));
    }
    Ok(match rollout.phase() {
        RolloutPhase::RolledBack => summary.reason == "RolledBack" && rollout.is_told(steer::ROLLBACK),
        RolloutPhase::Halted | RolloutPhase::Failed | RolloutPhase::Aborted => false,
        _ => !is_invalid(&rollout),
    })
}

/// Prints each change until the rollout ends, halts, stays invalid, stands by or awaits its commit. It outlasts a
/// restart of the hub.
pub async fn follow(hub: &Hub, key: &Key, quiet: bool) -> Result<()> {
    let (began, mut valid_at, mut busy_at) = (Instant::now(), Instant::now(), Instant::now());
    let (mut last, mut told) = (String::new(), Vec::new());
    let print = |text: &str| (!quiet).then(|| say!("{:>6}  {text}", brief(began.elapsed().as_secs() as i64)));
    loop {
        let rollout: Rollout = patiently(hub, key).await?;
        let line = Summary::of_rollout(&rollout).line();
        if line != last {
            print(&line);
            (last, busy_at) = (line, Instant::now());
        }
        if !is_invalid(&rollout) {
            valid_at = Instant::now();
        }
        let rests = rollout.headline().is_some_and(|it| ["AwaitingCommit", "Standing"].contains(&it.reason.as_str()));
        if rollout.phase().has_ended()
            || rollout.phase() == RolloutPhase::Halted
            || rests
            || valid_at.elapsed() > INVALID_FOR
        {
            return Ok(());
        } else if !quiet && busy_at.elapsed() > LULL {
            // The messages count down, so each target is told of once for each state.
            let (asked, mut members) = (Instant::now(), members(hub, &rollout).await.unwrap_or_default());
            let states = Vec::from_iter(members.iter().map(|(name, member)| (name.clone(), member.state.clone())));
            members.retain(|name, member| told.binary_search(&(name.clone(), member.state.clone())).is_err());
            lines(&members).iter().for_each(|text| _ = print(&format!("  {text}")));
            (told, busy_at) = (states, Instant::now() + (asked.elapsed() * 10).min(Duration::from_secs(60)));
        }
        tokio::time::sleep(POLL).await;
    }
}
