//! `config`: showing, editing, importing and exporting the layers of nodes' configuration.

mod edit;
mod history;
mod show;
mod stage;
mod status;
mod transfer;

use anyhow::Result;

use crate::cli::{Config, Server, Writing};
use crate::connect;
pub use transfer::store;

pub async fn run(server: &Server, command: Config) -> Result<bool> {
    let hub = async || connect::hub(server).await?.with_agents("config");
    match command {
        Config::Status { nodes, output } => return status::run(&hub().await?, &nodes, &output).await,
        Config::Check { from, output } => return show::check(server, &from, &output).await,
        Config::Diff { files, building, output, .. } if !files.paths.is_empty() => {
            return edit::diff_files(&hub().await?, &files, &building, &output).await;
        }
        Config::Diff { layer, set, unset, delete, output, .. } => {
            let wish = edit::Wish { layer, set, unset, delete, ..Default::default() };
            return edit::diff(&hub().await?, &wish, &output).await;
        }
        Config::Render { node, name, view } => show::render(server, &node.or(name).unwrap_or_default(), &view).await?,
        Config::Explain { node, key, show_secrets, view } => {
            return show::explain(server, &node, key, show_secrets, &view).await;
        }
        Config::Set { values, layer, selector, priority, secret, writing } => {
            let wish = edit::Wish { layer, set: values, selector, priority, secret, ..Default::default() };
            edit::run(&hub().await?, &wish, &writing).await?
        }
        Config::Unset { keys, layer, writing } => {
            edit::run(&hub().await?, &edit::Wish { layer, unset: keys, ..Default::default() }, &writing).await?
        }
        Config::History { layer, output } => history::show(&hub().await?, &layer, &output).await?,
        Config::Revert { layer, to, writing } => history::revert(&hub().await?, &layer, to, &writing).await?,
        Config::Stage { name, values, nodes, output } => {
            stage::stage(&hub().await?, &name, &nodes, &values, &Writing { dry_run: false, output }).await?
        }
        Config::Unstage { name, force } => stage::unstage(&hub().await?, &name, force).await?,
        Config::Import { folders, print: true, prefix, no_migrate, writing, .. } => {
            transfer::print(&folders, &prefix.unwrap_or_default(), !no_migrate, &writing.output)?
        }
        Config::Import { folders, no_migrate, skip_unknown_nodes, writing, .. } => {
            transfer::import(hub, &folders, !no_migrate, skip_unknown_nodes, &writing).await?
        }
        Config::Export { folder, from } => transfer::export(server, &from, &folder).await?,
    }
    Ok(true)
}
