//! `get operators`: what the agents last reported, across the fleet.

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde_json::json;
use waveguide_api::resources::{OperatorState, TargetReport};
use waveguide_api::selector::Selector;
use waveguide_api::{Key, Object, yaml};
use waveguide_client::Hub;
use waveguide_client::view::View;

use crate::cli::{Format, Get};
use crate::output;

#[derive(Serialize)]
struct Row<'a> {
    cluster: &'a str,
    /// If not, the rest is what its agent said last.
    available: bool,
    #[serde(flatten)]
    state: &'a OperatorState,
}

pub fn is_meant(flags: &Get) -> bool {
    flags.pick.words.first().is_some_and(|word| ["operators", "operator"].contains(&word.to_lowercase().as_str()))
}

pub async fn run(hub: &Hub, Get { pick, output: format, limit, .. }: Get) -> Result<()> {
    anyhow::ensure!(limit.is_none(), "`get operators` has no pages; narrow it with -l or by package");
    let (view, packages) = (View::load(hub, None).await?, &pick.words[1..]);
    let selector = Selector::parse(pick.selector.as_deref().unwrap_or_default()).map_err(|why| anyhow!(why))?;
    let (mut rows, mut errors) = (Vec::new(), serde_json::Map::new());
    for cluster in view.clusters.values().filter(|it| selector.matches(&it.metadata.labels.clone().unwrap_or_default()))
    {
        let report: Option<&TargetReport> = view.reports.get(&Key::global(cluster.name())).map(|it| &**it);
        let Some(operators) = report.and_then(|it| it.observed.cluster.operators.as_ref()) else { continue };
        let (cluster, available) = (cluster.name(), view.availability(cluster.name()).0 == "Available");
        let is_picked = |it: &&OperatorState| {
            (packages.is_empty() || packages.contains(&it.package))
                && pick.namespace.as_ref().is_none_or(|name| *name == it.namespace)
        };
        rows.extend(operators.items.iter().filter(is_picked).map(|state| Row { cluster, available, state }));
        errors.extend((!operators.error.is_empty()).then(|| (cluster.into(), operators.error.as_str().into())));
    }
    rows.sort_by_key(|row| &row.state.package);
    match format {
        Some(Format::Json) => output::json(&json!({"items": rows, "errors": errors})),
        Some(Format::Yaml) => say!("{}", yaml::write(&json!({"items": rows, "errors": errors})).trim_end()),
        Some(Format::Name) => {
            rows.iter().for_each(|row| say!("{}/{}/{}", row.cluster, row.state.namespace, row.state.package))
        }
        None | Some(Format::Wide) => {
            let titles =
                ["package", "cluster", "namespace", "version", "phase", "waiting", "channel", "csv", "message"];
            let shown = if format.is_some() { titles.len() } else { 6 };
            output::table(&titles[..shown], rows.iter().map(|row| cells(row).into_iter().take(shown).collect()));
            rows.is_empty().then(|| note!("No operators found."));
        }
    }
    for (cluster, error) in errors.iter().take(10) {
        note!("warning: the operators of {cluster} are not all known: {}", error.as_str().unwrap_or_default());
    }
    Ok(())
}

fn cells(Row { cluster, available, state }: &Row) -> [String; 9] {
    let or_none = |text: &str| if text.is_empty() { "-".to_owned() } else { text.into() };
    let waiting = match (state.awaiting_approval.as_str(), state.next.as_str()) {
        ("", "") if state.phase == "Succeeded" || state.phase.is_empty() => {
            or_none(state.message.split(':').next().unwrap_or_default())
        }
        ("", next) if state.message.starts_with(char::is_uppercase) => {
            format!("{next}: {}", state.message.split(':').next().unwrap_or_default())
        }
        ("", next) => or_none(next),
        (plan, next) => format!("{next}: approval of {plan}"),
    };
    let phase = or_none(&state.phase) + if *available { "" } else { " (last known)" };
    let OperatorState { package, namespace, version, channel, csv, message, .. } = state;
    [package, *cluster, namespace, version, &phase, &waiting, channel, csv, message].map(or_none)
}
