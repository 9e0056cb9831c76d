//! Questions about the whole fleet. The hub of an embedded store answers them itself, which saves reading every object.

use anyhow::Result;
use http::Method;
use serde::de::DeserializeOwned;
use waveguide_api::Time;
use waveguide_api::protocol::{CENSUS_PATH, PROSPECTS_PATH};
use waveguide_hub::rest;
use waveguide_planner::Survey;
use waveguide_planner::cgu::first_contact::Origins;
use waveguide_planner::inquiry::{Census, Prospect};

use super::{View, load, newer};
use crate::Hub;

/// `None` if the hub does not answer: it is an older one, or is too busy.
async fn ask<T: DeserializeOwned>(hub: &Hub, path: &str) -> Result<Option<T>> {
    if !hub.info.is_embedded() {
        return Ok(None);
    }
    match rest::call(&hub.client, Method::GET, path, &()).await {
        Err(error) if [404, 408].contains(&rest::code(&error)) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

/// With a view that has at least the policies and the rollouts of both kinds.
pub async fn census(hub: &Hub, origins: Origins<'_>) -> Result<(View, Census)> {
    if let Some(census) = ask(hub, CENSUS_PATH).await? {
        let (mut view, rollouts) = tokio::try_join!(View::load(hub, Some(&[])), newer(hub))?;
        view.estate.rollouts = rollouts;
        return Ok((view, census));
    }
    let view = View::whole(hub).await?;
    let census = Census::of(&view.scene(), &Survey::of(&view.scene()), origins, Time::now());
    Ok((view, census))
}

/// With a view that has at least this target.
pub async fn prospect(hub: &Hub, name: &str) -> Result<(View, Prospect)> {
    let only = [name.to_owned()];
    if let Some(prospect) = ask(hub, &format!("{PROSPECTS_PATH}/{name}")).await? {
        let (mut view, nodes) = tokio::try_join!(View::load(hub, Some(&only)), load(hub, Some(&only)))?;
        view.estate.nodes = nodes;
        return Ok((view, prospect));
    }
    let view = View::around(hub, Some(&only)).await?;
    let prospect = Prospect::of(name, &view.scene(), &Survey::of(&view.scene()), Time::now());
    Ok((view, prospect))
}
