//! `config import` and `config export`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::{Layer, NodeConfig};
use waveguide_client::Hub;
use waveguide_nodeconfig::{Layers, check};

use crate::cli::{LayerSource, Output, Server, Writing};
use crate::layers::edit::{self, Edit, Editor};
use crate::layers::terragraph::{self, Imported, Parts};
use crate::layers::{Flags, print};
use crate::layers::{Fleet, export, json};
use crate::output;

fn read(folders: &[PathBuf], migrates: bool) -> Result<Parts> {
    let mut parts = terragraph::read(folders)?;
    for place in if migrates { parts.migrate() } else { Vec::new() } {
        note!("migrated to M77: {place}: radioParamsBase.wsecParams.eapolParams is copied to eapolParams");
    }
    Ok(parts)
}

pub fn print(folders: &[PathBuf], prefix: &str, migrates: bool, format: &Output) -> Result<()> {
    let imported = read(folders, migrates)?.named(&[], prefix)?;
    let layers = Layers::new(imported.objects.iter().cloned().map(Arc::new));
    edit::refuse(edit::report(check::all(&layers, None), |finding| imported.place(&finding.object, finding)))?;
    output::documents(&Vec::from_iter(imported.objects.iter().map(|it| json!(it))), format);
    Ok(())
}

/// Layers that the files do not have stay as they are.
pub async fn store(hub: &Hub, imported: &Imported, writing: &Writing) -> Result<()> {
    let make = |fleet: &Fleet, _| {
        Ok(Edit {
            changed: imported.objects.iter().map(|it| terragraph::replacing(fleet, it)).collect(),
            ..Edit::default()
        })
    };
    let place = |fleet: &Fleet, finding: &check::Finding| {
        let slot = fleet.layers.named(&finding.object)?.slot();
        imported.place(imported.objects.iter().find(|it| it.slot() == slot)?.name(), finding)
    };
    print::edit(Editor { hub, make: &make, place: &place }, writing).await
}

pub async fn import(
    hub: impl AsyncFn() -> Result<Hub>,
    folders: &[PathBuf],
    migrates: bool,
    skips_unknown: bool,
    writing: &Writing,
) -> Result<()> {
    let parts = read(folders, migrates)?;
    let hub = hub().await.context("cannot store the layers, though --print shows them with no hub")?;
    let nodes = hub.all().await?;
    let (mut imported, known) = (parts.named(&nodes, "")?, BTreeSet::from_iter(nodes.iter().map(Object::name)));
    let is_stray = |it: &mut NodeConfig| skips_unknown && !it.spec.node.is_empty() && !known.contains(&*it.spec.node);
    imported.objects.extract_if(.., is_stray).for_each(|it| note!("skipped: {}, which is an unknown node", it.title()));
    store(&hub, &imported, writing).await
}

pub async fn export(server: &Server, from: &LayerSource, folder: &Path) -> Result<()> {
    let (fleet, _) = Fleet::of(server, from).await?;
    let is_empty = std::fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{} is not an empty folder, and old files in it would read as layers; name a new one",
        folder.display()
    );
    let files = export::files(&fleet)?;
    for (name, content) in &files {
        let path = folder.join(name);
        path.parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        json::write(&path, &serde_json::to_string_pretty(content)?)?;
    }
    let groups = Vec::from_iter(fleet.layers.of(Layer::Group).iter().map(|it| it.name()));
    if !groups.is_empty() {
        note!(
            "warning: Terragraph has no groups, so only `config import` reads these from waveguide_layers.json: {}",
            output::some(&groups)
        );
    }
    say!("Wrote {} files to {}.", files.len(), folder.display());
    Ok(())
}
