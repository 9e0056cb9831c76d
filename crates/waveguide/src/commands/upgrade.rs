//! `rollout status`, `pause` and `resume` for a ClusterGroupUpgrade.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time};
use waveguide_client::Hub;
use waveguide_client::progress::{Detail, Summary};
use waveguide_client::view::View;
use waveguide_hub::rest;

use crate::cli::Output;
use crate::output::{self, indented, some};

pub const POLL: Duration = Duration::from_millis(200);
/// After this long without progress, a watch says who is waiting and why.
pub const LULL: Duration = Duration::from_secs(3);
/// A failed check may only mean that the objects it needs are still arriving.
pub const INVALID_FOR: Duration = Duration::from_secs(10);

/// Reads an object for a watch, and tries again while the hub is away and has refused nothing.
pub async fn patiently<T: Object>(hub: &Hub, key: &Key) -> Result<T> {
    let mut is_away = false;
    loop {
        match hub.need(key).await {
            Err(error) if error.downcast_ref().is_some_and(|error| !(400..500).contains(&rest::code(error))) => {
                (!std::mem::replace(&mut is_away, true)).then(|| note!("Cannot reach the hub; still trying."));
            }
            found => return found,
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn detail(hub: &Hub, upgrade: &ClusterGroupUpgrade) -> Result<Detail> {
    let members = upgrade.status.members();
    let unfinished = Vec::from_iter(
        members.filter(|(_, it)| it.state != Some(MemberState::Completed)).map(|(name, _)| name.clone()),
    );
    let is_rechecking = upgrade.status.phase() == Phase::InProgress && unfinished.is_empty();
    let view = View::around(hub, (!is_rechecking).then_some(&unfinished)).await?;
    Ok(Detail::of(upgrade, &view.scene(), Time::now()))
}

/// Says whether the rollout is sound so far.
pub async fn show(hub: &Hub, key: &Key, format: &Output) -> Result<bool> {
    let upgrade: ClusterGroupUpgrade = hub.need(key).await?;
    let (detail, status) = (detail(hub, &upgrade).await?, &upgrade.status);
    if format.is_json() {
        output::json(&detail);
    } else {
        say!("{key}: {}", detail.summary.line());
        let commits = upgrade.annotation(git::COMMITS).and_then(|text| serde_json::from_str(text).ok());
        for (source, commits) in commits.into_iter().flat_map(BTreeMap::<String, Vec<String>>::into_iter) {
            say!("The GitSource {source} was at {}.", commits.join(", then "));
        }
        if detail.summary.already_compliant > 0 {
            say!("Clusters that needed no work: {}.", detail.summary.already_compliant);
        }
        if !detail.dropped_canaries.is_empty() {
            say!(
                "warning: these canaries were dropped, and the rest go without them: {}",
                some(&detail.dropped_canaries)
            );
        }
        if !detail.skipped_canaries.is_empty() {
            let names = some(&detail.skipped_canaries);
            say!(
                "warning: these canaries test nothing, as they comply or the policies are not placed on them: {names}"
            );
        }
        if status.phase() == Phase::Preparing && status.objection().is_none() {
            let batches = (1..=10).zip(&status.remediation_plan);
            batches.for_each(|(number, batch)| say!("  batch {number} of {}: {}", detail.summary.batches, some(batch)));
        }
        detail.time_left(Time::now()).into_iter().for_each(|text| say!("{text}"));
        detail.waits().iter().for_each(|text| indented(text, 2));
    }
    Ok(status.phase() == Phase::Complete || status.phase() != Phase::Failed && status.objection().is_none())
}

/// Prints each change until the rollout ends or stays invalid. It outlasts a restart of the hub.
pub async fn follow(hub: &Hub, key: &Key, quiet: bool) -> Result<()> {
    let (began, mut valid_at, mut busy_at) = (Instant::now(), Instant::now(), Instant::now());
    let (mut last, mut last_batch, mut last_waits) = (String::new(), 0, Vec::new());
    let print = |text: &str| (!quiet).then(|| say!("{:>6}  {text}", brief(began.elapsed().as_secs() as i64)));
    loop {
        let upgrade: ClusterGroupUpgrade = patiently(hub, key).await?;
        let summary = Summary::of(&upgrade);
        if summary.batch > last_batch {
            let members = upgrade.status.remediation_plan.get(summary.batch - 1).map_or(&[][..], Vec::as_slice);
            let is_canary = upgrade.spec.is_canary_batch(members);
            print(&format!("batch {}{}: {}", summary.batch, if is_canary { " (canary)" } else { "" }, some(members)));
        }
        last_batch = summary.batch;
        let line = summary.line();
        if line != last {
            print(&line);
            (last, busy_at) = (line, Instant::now());
        }
        if upgrade.status.objection().is_none() {
            valid_at = Instant::now();
        }
        if upgrade.status.phase().has_ended() || valid_at.elapsed() > INVALID_FOR {
            return Ok(());
        }
        ensure!(!upgrade.is_deleting(), "{key} is being deleted");
        if !quiet && busy_at.elapsed() > LULL {
            let waits = detail(hub, &upgrade).await.map(|detail| detail.waits()).unwrap_or_default();
            waits.iter().filter(|text| !last_waits.contains(*text)).for_each(|text| _ = print(&format!("  {text}")));
            (last_waits, busy_at) = (waits, Instant::now());
        }
        tokio::time::sleep(POLL).await;
    }
}
