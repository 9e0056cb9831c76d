//! `plan`: what a rollout would do, from files, from a hub, or from files laid over a hub.

use anyhow::{Context, Result};
use waveguide_api::resources::Rollout;
use waveguide_api::{Object, Time};
use waveguide_client::Hub;
use waveguide_client::plan::{Draft, foresee, is_feasible};
use waveguide_client::updates::Updates;
use waveguide_client::view::View;

use crate::cli::{Plan, Server};
use crate::connect;
use crate::files;

/// Says whether every limit can be met, and every cluster passes the checks of its update.
pub async fn run(server: &Server, flags: Plan) -> Result<bool> {
    let sources =
        if flags.files.paths.is_empty() { Vec::new() } else { files::objects(&flags.files, &flags.building)? };
    let hub = find_hub(server, &flags).await?;
    let namespace =
        hub.as_ref().map_or(flags.namespace.clone().unwrap_or("default".into()), |hub| hub.namespace(&flags.namespace));
    let view = match &hub {
        Some(hub) => View::whole(hub).await?,
        None => View::default(),
    };
    let mut draft = Draft::new(view, hub.is_some(), &sources, &namespace)?;
    let (kind, key) = draft.choose(flags.name.as_deref(), &namespace)?;
    let start = flags.at.unwrap_or_else(Time::now);
    let forecast = draft.plan(kind, &key, start, hub.as_ref()).await?;
    crate::forecast::print(
        &format!("{kind} {key}"),
        &forecast,
        &draft.updates,
        start,
        hub.is_some(),
        flags.output.is_json(),
    );
    let is_clear = draft.updates.is_clear();
    // Freeing a large fleet object by object takes seconds.
    std::mem::forget(draft);
    std::mem::forget(sources);
    Ok(is_feasible(&forecast) && is_clear)
}

/// For a rollout that is not stored, once those of these names have ended.
pub async fn of_draft(hub: &Hub, rollout: Rollout, after: &[String]) -> Result<bool> {
    let (title, start) = (format!("{} {}", Rollout::KIND, rollout.key()), Time::now());
    let forecast = foresee(hub, rollout, after, start).await?;
    crate::forecast::print(&title, &forecast, &Updates::default(), start, true, false);
    Ok(is_feasible(&forecast))
}

/// A hub that was asked for must answer. One that is only found may be away, or be no hub.
async fn find_hub(server: &Server, flags: &Plan) -> Result<Option<Hub>> {
    if flags.no_hub {
        return Ok(None);
    } else if server.kubeconfig.is_some() || server.context.is_some() || flags.files.paths.is_empty() {
        return connect::hub(server).await.map(Some);
    } else if matches!(connect::hub_config(server).await, Ok(None)) {
        return Ok(None);
    }
    let found = tokio::time::timeout(std::time::Duration::from_secs(3), connect::hub(server)).await;
    let found = found.context("the hub does not answer").flatten();
    Ok(found.inspect_err(|error| note!("warning: planning without a hub: {}", waveguide_client::explain(error))).ok())
}
