//! Which page or action an address means.

mod audit;
mod config;
mod fleet;
mod images;
mod limits;
mod new_rollout;
mod plan;
mod policies;
mod requests;
mod review;
mod rollout;
mod rollouts;
mod sources;
mod steering;
mod target;
mod timeline;
mod topology;
mod upgrade;

use anyhow::{Result, bail};
use axum::body::Body;
use maud::html;

pub use self::new_rollout::Proposal;
pub use self::requests::Request;
pub use self::review::Review;
use crate::ui;
use crate::visit::{Page, Visit};

pub const UPLOAD_PATH: &str = "/upgrade/images/upload";

fn segments(visit: &Visit) -> Vec<&str> {
    visit.path.split('/').filter(|segment| !segment.is_empty()).collect()
}

fn is_beyond_ocm(visit: &Visit) -> bool {
    visit.desk.hub.info.is_ocm() && matches!(segments(visit)[..], ["upgrade" | "config" | "sources", ..])
}

pub async fn show(visit: &Visit) -> Result<Page> {
    if is_beyond_ocm(visit) {
        let advice = "On an OCM hub Waveguide runs only rollouts. Nodes, their images and config, and Git sources \
            need a hub of its own.";
        return Ok(Page::new(
            "Not on an OCM hub",
            html! { (ui::heading("Not on an OCM hub", html! {})) (ui::empty("This hub has none", advice)) },
        ));
    }
    Ok(match segments(visit)[..] {
        [] => fleet::page(visit),
        ["targets", name] => target::page(visit, name).await,
        ["topology"] => topology::page(visit).await,
        ["rollouts"] => rollouts::page(visit),
        ["rollouts", "new"] => new_rollout::form(visit)?,
        ["rollouts", "new", id] => new_rollout::page(visit, id).await,
        ["rollouts", kind, namespace, name] => rollout::page(visit, &format!("{kind}/{namespace}/{name}")),
        ["upgrade"] => upgrade::page(visit),
        ["upgrade", "images"] => images::page(visit),
        ["upgrade", "abort"] => requests::abort_page(visit)?,
        ["upgrade", "requests", id] => requests::page(visit, id).await,
        ["config"] => config::page(visit, false).await?,
        ["config", "node"] => config::page(visit, true).await?,
        ["config", "review"] => review::page(visit).await?,
        ["policies"] => policies::list(visit),
        ["policies", namespace, name] => policies::page(visit, namespace, name),
        ["sources"] => sources::page(visit),
        ["audit"] => audit::page(visit).await?,
        _ => Page::missing("The console has no page at this address."),
    })
}

/// Gives the page to go to.
pub async fn act(visit: &Visit, file: Body) -> Result<String> {
    let next = match segments(visit)[..] {
        _ if is_beyond_ocm(visit) => bail!("that is not supported on an OCM hub"),
        ["rollouts", "new"] => return new_rollout::propose(visit),
        ["upgrade", "requests"] => return requests::propose(visit).await,
        ["config", "save"] => return config::save(visit).await,
        ["config", "pending"] => return review::settle(visit),
        ["rollouts", "new", id] => new_rollout::confirm(visit, id).await?,
        ["rollouts", kind, namespace, name] => steering::act(visit, &format!("{kind}/{namespace}/{name}")).await?,
        ["upgrade", "requests", id] => requests::submit(visit, id).await?,
        ["upgrade", "abort"] => requests::abort(visit).await?,
        ["upgrade", "images", "upload"] => images::upload(visit, file).await?,
        ["upgrade", "images", "fetch"] => images::fetch(visit).await?,
        ["upgrade", "images", "delete"] => images::delete(visit).await?,
        ["config", "review"] => review::submit(visit).await?,
        ["sources"] => sources::sync(visit).await?,
        _ => bail!("the console has no action at this address"),
    };
    visit.desk.settle().await;
    Ok(next)
}
