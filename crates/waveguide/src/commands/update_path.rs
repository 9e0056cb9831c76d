//! `update-path`: the hops from one version to another, and their risks.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use waveguide_api::release::Version;
use waveguide_planner::sources::shown;
use waveguide_planner::update::{Exposure, Graph, MAX_GRAPH_BYTES, Refusal, Risk, kind};

use crate::cli::UpdatePath;
use crate::output;

async fn load(flags: &UpdatePath) -> Result<Graph> {
    let (channel, arch) = (flags.channel.as_deref().unwrap_or_default(), flags.arch.as_deref().unwrap_or_default());
    if flags.graph.starts_with("http://") || flags.graph.starts_with("https://") {
        let advice = if channel.is_empty() && !flags.graph.contains("channel=") {
            "; an update service needs --channel"
        } else {
            ""
        };
        let graph = waveguide_hub::sources::ask(&flags.graph, channel, arch).await;
        return graph.map_err(|miss| anyhow!("{}: {miss}{advice}", shown(&flags.graph)));
    }
    ensure!(channel.is_empty() && arch.is_empty(), "--channel and --arch need a URL; a file holds one channel already");
    let (most, mut bytes) = (MAX_GRAPH_BYTES as u64 + 1, Vec::new());
    let read = match flags.graph.as_str() {
        "-" => std::io::stdin().take(most).read_to_end(&mut bytes),
        path => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", flags.graph))?;
    Graph::read(&bytes).map_err(|why| anyhow!("{}: {why}", flags.graph))
}

/// Says whether there is a path.
pub async fn run(flags: UpdatePath) -> Result<bool> {
    let (graph, accepted) = (load(&flags).await?, &flags.accept_risk);
    let [from, to] = [&flags.from, &flags.to].map(|it| Version { build: Default::default(), ..it.clone() });
    let found = graph.path(&from, &to, Exposure { accepted, ..Exposure::default() });
    let hops = match &found {
        Ok(hops) | Err(Refusal::Risks(hops, _)) => &hops[..],
        Err(_) => &[],
    };
    let edges = [&from].into_iter().chain(hops).zip(hops);
    let risks = Vec::from_iter(
        edges.clone().flat_map(|(from, to)| graph.risks(from, to).into_iter().flatten().map(move |it| (from, to, it))),
    );
    let refusal = found.as_ref().err().map(|refusal| refusal.explain(&from, &to, "the graph"));
    for name in accepted.iter().filter(|name| !graph.has_risk(name)) {
        note!("warning: the graph has no risk {name}");
    }

    if flags.output.is_json() {
        let taken = || hops.iter().filter(|_| found.is_ok());
        let risk = |(from, to, Risk { name, url, message, .. }): &(&Version, &Version, &Risk)| json!({"name": name, "url": url, "message": message, "from": from.to_string(), "to": to.to_string(), "accepted": accepted.contains(name)});
        output::json(&json!({
            "hops": Value::from_iter(taken().map(Version::to_string)),
            "images": Value::from_iter(taken().map(|hop| graph.image(hop))),
            "kind": found.is_ok().then(|| kind(&from, &to)),
            "risks": Value::from_iter(risks.iter().map(risk)),
            "refusal": refusal.as_ref().map(|it| json!({"reason": it.reason, "message": it.message})),
        }));
        return Ok(found.is_ok());
    }
    match (&refusal, hops.len()) {
        (Some(refusal), _) => say!("{}: {}.", refusal.reason, refusal.message),
        (None, 0) => say!("{from} is the version already."),
        (None, count) => {
            say!("{from} to {to}: {}, {count} hop{}.\n", kind(&from, &to), if count == 1 { "" } else { "s" });
            let row = |(from, to): (&Version, &Version)| {
                vec![
                    from.to_string(),
                    to.to_string(),
                    kind(from, to).into(),
                    graph.image(to).unwrap_or_default().into(),
                ]
            };
            output::table(&["from", "to", "kind", "image"], edges.map(row));
            say!("\n{}", if risks.is_empty() { "It runs no known risk." } else { "Risks:" });
        }
    }
    for (from, to, risk) in &risks {
        let whom = if risk.rule() == Some("Always") { "every cluster" } else { "some clusters" };
        let state = if accepted.contains(&risk.name) { "accepted" } else { "not accepted" };
        say!(
            "  {} ({state}; {from} to {to}; {whom}): {} {}",
            risk.name,
            risk.message.trim().replace('\n', " "),
            risk.url
        );
    }
    if matches!(found, Err(Refusal::Risks(..))) {
        say!("--accept-risk NAME accepts one.");
    }
    Ok(found.is_ok())
}
