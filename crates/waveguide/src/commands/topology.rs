//! `topology import` and `topology diff`.

use anyhow::{Result, ensure};
use serde_json::json;
use waveguide_api::validate::Problems;
use waveguide_api::{Time, yaml};
use waveguide_client::Hub;
use waveguide_client::view::View;
use waveguide_planner::{Survey, soundness};

use crate::cli::{Files, Import, Output};
use crate::files::{self, Findings};
use crate::import::{self, Network};
use crate::output::{self, some};

pub fn import(flags: Import) -> Result<()> {
    let stem = flags.file.file_stem().map(|stem| stem.to_string_lossy().into_owned()).filter(|stem| stem != "-");
    let (mut network, mut findings) = (Network::default(), Findings::default());
    network.name = stem.unwrap_or("imported".into());
    ensure!(!flags.file.is_dir(), "{} is a folder; name one file", flags.file.display());
    let sources = files::read(&Files { paths: vec![flags.file.clone()], recursive: false })?;
    ensure!(!sources.is_empty(), "{} is empty; export the topology again", flags.file.display());
    for source in sources {
        let mut problems = Problems::default();
        import::read(&source.value, &mut network, &mut problems);
        findings.add(&source, &problems);
    }
    findings.conclude("nothing was imported")?;
    network.name = flags.name.unwrap_or(network.name);
    for name in &flags.gateway {
        ensure!(network.add_gateway(name), "--gateway: the file has no node {name:?}");
    }
    if network.is_empty() {
        note!("warning: {} holds no node", flags.file.display());
    } else if !network.has_gateway() {
        note!("warning: the graph has no gateway, so no route can be worked out; name one with --gateway");
    }
    let objects = if network.is_empty() { Vec::new() } else { network.objects(&flags.prefix.unwrap_or_default()) };
    match flags.output.is_json() {
        true => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        false => objects.iter().for_each(|object| say!("---\n{}", yaml::write(object).trim_end())),
    }
    Ok(())
}

/// Says whether the reports agree with what is declared.
pub async fn diff(hub: &Hub, format: Output) -> Result<bool> {
    let view = View::whole(hub).await?;
    let (scene, survey) = (view.scene(), Survey::of(&view.scene()));
    let diff = soundness::link_diff(&scene, &survey);
    let warnings = Vec::from_iter(
        soundness::findings(&scene, &survey, Time::now())
            .iter()
            .filter(|it| it.kind == "Topology")
            .map(ToString::to_string),
    );
    let agrees = diff.dead.is_empty() && diff.undeclared.is_empty() && diff.errors.is_empty();
    if format.is_json() {
        let mut all = json!(diff);
        all["warnings"] = json!(warnings);
        output::json(&all);
        return Ok(agrees);
    }
    let links =
        diff.dead.iter().map(|link| ("dead", link)).chain(diff.undeclared.iter().map(|link| ("undeclared", link)));
    let rows =
        links.map(|(state, link)| vec![format!("{} - {}", link.a, link.b), state.into(), link.reported_by.join(", ")]);
    output::table(&["link", "state", "reported by"], rows);
    diff.errors.iter().for_each(|(target, error)| say!("{target}: its neighbours command fails: {error}"));
    if !diff.stale.is_empty() {
        say!("These are offline, so their last reports stand in: {}", some(&diff.stale));
    }
    say!("Declared links: {} alive, {} dead, {} that no end reports on.", diff.alive, diff.dead.len(), diff.unreported);
    warnings.iter().for_each(|warning| say!("warning: {warning}"));
    Ok(agrees)
}
