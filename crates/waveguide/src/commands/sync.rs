//! `sync`: asks the hub to fetch now, and reports what came of it.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use waveguide_api::resources::GitSource;
use waveguide_api::{Condition, Key, Object};
use waveguide_client::Hub;
use waveguide_client::steer;
use waveguide_hub::rest;

use super::upgrade::{POLL, patiently};
use crate::cli::Sync;
use crate::output::{self, indented};

pub async fn run(hub: &Hub, flags: Sync) -> Result<bool> {
    let keys = match flags.sources.is_empty() {
        true => Vec::from_iter(hub.all::<GitSource>().await?.iter().map(Object::key)),
        false => flags.sources.iter().map(Key::global).collect(),
    };
    ensure!(!keys.is_empty(), "there is no GitSource; apply one first");
    let mut sources = Vec::new();
    for key in keys {
        let done = tokio::time::timeout(flags.timeout, sync(hub, &key, flags.approve_prune)).await;
        sources.push(done.ok().with_context(|| {
            format!("the hub has not finished syncing {key}; `waveguide get gitsources` shows how it ends")
        })??);
    }
    match flags.output.is_json() {
        true => output::json(&json!({"items": Vec::from_iter(sources.iter().map(summary))})),
        false => sources.iter().for_each(print),
    }
    Ok(sources.iter().all(|source| source.synced().is_some_and(Condition::is_true)))
}

async fn sync(hub: &Hub, key: &Key, approves: bool) -> Result<GitSource> {
    let request = loop {
        let source: GitSource = hub.need(key).await?;
        let pending = source.status.pending_prune.as_ref().filter(|_| approves).map(|it| it.id.as_str());
        ensure!(pending.is_some() || !approves, "nothing of {key} waits for approval");
        if let Some(request) = rest::unless(409, steer::ask_sync(hub, &source, pending).await)? {
            break request;
        }
    };
    loop {
        let source: GitSource = patiently(hub, key).await?;
        if source.status.syncs >= request {
            return Ok(source);
        }
        tokio::time::sleep(POLL).await;
    }
}

pub fn summary(source: &GitSource) -> serde_json::Value {
    let (status, condition) = (&source.status, source.synced().cloned().unwrap_or_default());
    json!({
        "name": source.name(), "synced": condition.is_true(), "reason": condition.reason, "message": condition.message,
        "commit": status.commit, "fetched": status.fetched, "objects": status.objects, "errors": status.errors,
        "warnings": status.warnings, "skipped": status.skipped, "pendingPrune": status.pending_prune,
    })
}

fn print(source: &GitSource) {
    let (status, condition) = (&source.status, source.synced().cloned().unwrap_or_default());
    say!("{}: {}", source.name(), condition.message);
    match status.history.first() {
        Some(last) if status.errors.is_empty() => {
            let at = last.at.unwrap_or_default();
            indented(
                &format!(
                    "{} objects; at {at}, {} were written and {} removed",
                    status.objects, last.written, last.pruned
                ),
                2,
            );
        }
        Some(last) => indented(&format!("the last commit that was applied is {}", last.commit), 2),
        None => {}
    }
    let pending = status.pending_prune.iter().flat_map(|pending| &pending.objects);
    let lists = [
        ("error", Vec::from_iter(status.errors.iter().skip(1))),
        ("warning", status.warnings.iter().collect()),
        ("skipped", status.skipped.iter().collect()),
        ("to remove", pending.collect()),
    ];
    for (word, lines) in lists {
        lines.iter().for_each(|line| indented(&format!("{word}: {line}"), 2));
    }
}
