//! `config history` and `config revert`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_client::Hub;
use waveguide_hub::rest;
use waveguide_nodeconfig::{Layers, history, tree};

use crate::cli::{Output, WhichLayer, Writing};
use crate::layers::edit::{Edit, Editor};
use crate::layers::pick::new_layer;
use crate::layers::{Flags, print};
use crate::layers::{Fleet, impact};
use crate::output;

const MAX_KEYS: usize = 20;

async fn load(hub: &Hub, which: &WhichLayer) -> Result<(Fleet, ConfigHistory)> {
    let fleet = Fleet::of_hub(hub).await?;
    let object = fleet.which(which)?;
    let history = if object.metadata.uid.is_none() && which.layer.is_none() {
        // It is deleted, and may have had any name.
        let was_it = |history: &ConfigHistory| {
            let last = history.revisions.iter().find_map(|it| it.spec.as_ref());
            last.is_some_and(|spec| (spec.layer, &spec.node) == (object.spec.layer, &object.spec.node))
        };
        hub.all().await?.into_iter().filter(was_it).max_by_key(|it| it.revisions.first().map(|latest| latest.at))
    } else {
        rest::get(&hub.client, &object.key()).await?
    };
    let advice = "`waveguide get confighistories` lists those that have";
    Ok((fleet, history.with_context(|| format!("{} has no history; {advice}", object.name()))?))
}

pub async fn show(hub: &Hub, which: &WhichLayer, format: &Output) -> Result<()> {
    let (fleet, history) = load(hub, which).await?;
    // What any revision has marked stays hidden in all of them.
    let marks = history.revisions.iter().flat_map(|it| &it.spec).flat_map(|spec| spec.secret.clone()).collect();
    let marked = Layers::new([new_layer("", LayerSpec { secret: marks, ..LayerSpec::default() }).into()]);
    let (secrets, mut items) = ([fleet.layers.secrets(), marked.secrets()], Vec::new());
    for (index, revision) in history.revisions.iter().enumerate() {
        let earlier = history.revisions.get(index + 1);
        let [old, new] = [earlier.and_then(|it| it.spec.clone()), revision.spec.clone()];
        let what = match (&old, &new) {
            (_, None) => "deleted",
            (None, _) if earlier.is_none() && revision.number > 1 => "the oldest that is kept",
            (None, _) => "created",
            (Some(old), Some(new)) if *old != (LayerSpec { config: old.config.clone(), ..new.clone() }) => {
                "edited, with its selector or another field"
            }
            _ => "edited",
        };
        let changes = impact::changes(&old.unwrap_or_default().config, &new.unwrap_or_default().config, &secrets);
        if !format.is_json() {
            say!("Revision {}, {}: {what}", revision.number, revision.at);
            print::changes(&changes, MAX_KEYS);
        }
        items.push(json!({"revision": revision.number, "at": revision.at, "deleted": revision.spec.is_none(), "changes": changes}));
    }
    format.is_json().then(|| output::json(&json!({"name": history.name(), "items": items})));
    Ok(())
}

/// The edit that gives a layer this spec, or deletes it. It may have the deprecated keys that it had.
pub fn restore(fleet: &Fleet, name: &str, spec: Option<&LayerSpec>) -> Edit {
    let stored = fleet.layers.named(name).cloned();
    let Some(spec) = spec.cloned() else { return Edit { removed: Vec::from_iter(stored), ..Edit::default() } };
    let mut object = stored.unwrap_or_else(|| new_layer(name, LayerSpec::default()));
    object.metadata.annotations.get_or_insert_default().insert(IMPORTED.into(), tree::hash(&spec.config));
    // A value does not stop being secret by going back.
    let marks = Vec::from_iter(object.spec.secret.iter().filter(|it| !spec.secret.contains(it)).cloned());
    NodeConfig { spec: LayerSpec { secret: [spec.secret.clone(), marks].concat(), ..spec }, ..object }.into()
}

pub async fn revert(hub: &Hub, which: &WhichLayer, to: Option<u64>, writing: &Writing) -> Result<()> {
    let (fleet, history) = load(hub, which).await?;
    let (name, numbers) = (history.name(), Vec::from_iter(history.revisions.iter().map(|it| it.number)));
    let digest = |fleet: &Fleet| history::digest(fleet.layers.named(name).map(|it| &it.spec));
    let is_recorded = history.revisions.first().is_some_and(|it| it.digest == digest(&fleet));
    let (latest, oldest) = (numbers.first().copied().unwrap_or(0), numbers.last().copied().unwrap_or(0));
    let number = to.unwrap_or(latest.saturating_sub(u64::from(is_recorded)));
    let revision = history.revisions.iter().find(|it| it.number == number);
    // Before its first revision, a layer did not exist.
    ensure!(
        revision.is_some() || number == 0 && to.is_none(),
        "{name} has no revision {number}; those from {oldest} to {latest} are kept"
    );
    let make = |now: &Fleet, _| {
        ensure!(
            digest(now) == digest(&fleet),
            "someone has just edited {name}, and that would be lost; look at its history again"
        );
        Ok(restore(now, name, revision.and_then(|it| it.spec.as_ref())))
    };
    print::edit(Editor::new(hub, &make), writing).await
}
