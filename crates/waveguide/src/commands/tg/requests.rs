//! Queues and aborts requests.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_client::Hub;
use waveguide_client::nodes;
use waveguide_client::requests::{all, coming, id, kind, queued, steps};
use waveguide_client::view;
use waveguide_hub::rest;

use super::{preview, translate};
use crate::cli::Output;
use crate::cli::tg::{Request, Swarm};
use crate::commands::{plan, rollout};

async fn image_of(hub: &Hub, swarm: &Swarm) -> Result<Image> {
    let image = match swarm.magnet.starts_with("http") {
        true => super::add(hub, &swarm.magnet).await?,
        false => translate::image_of(&hub.all::<Image>().await?, &swarm.magnet)?.clone(),
    };
    let md5 = image.status.file.as_ref().map_or("", |file| &file.md5);
    ensure!(swarm.md5.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(md5)), "--md5: that image has the MD5 {md5}");
    Ok(image)
}

pub async fn submit(
    hub: &Hub,
    network: &[ManagedNode],
    mut nodes: Vec<&ManagedNode>,
    request: Request,
) -> Result<bool> {
    ensure!(!nodes.is_empty(), "no node is selected; `waveguide topology import` makes them from a topology file");
    let (Request::Prepare { batching, .. }
    | Request::PrepareTorrent { batching, .. }
    | Request::Commit { batching, .. }
    | Request::FullUpgrade { batching, .. }) = &request
    else {
        for node in nodes {
            say!("{} {}", nodes::original_name(node), nodes::reset(hub, node).await?);
        }
        return Ok(true);
    };
    if let Some(waiting) = nodes.iter().find(|it| !it.is_approved()) {
        bail!("{0} awaits approval; `waveguide node approve {0}` lets it in", waiting.name());
    }
    let (earlier, reports) = (all(hub).await?, view::load::<TargetReport>(hub, None).await?);
    let open = Vec::from_iter(earlier.iter().filter(|it| !it.phase().has_ended()));
    let report = |node: &ManagedNode| reports.get(&node.key()).and_then(|it| it.observed.node.as_deref());
    nodes.retain(|node| report(node).is_none_or(|it| !batching.skips(&it.running.version)));
    let step = |image: &Image, allow_downgrade| RolloutStep {
        image: image.name().into(),
        allow_downgrade,
        ..Default::default()
    };
    let specs = match &request {
        Request::Prepare { image, attempts, allowing, .. } => {
            let step = step(&super::add(hub, image).await?, allowing.allow_downgrade);
            vec![translate::prepare(step, batching, 180, Some(attempts), None)]
        }
        Request::PrepareTorrent { swarm, boards, allowing, .. } => {
            let listed = ImageFile { boards: boards.clone(), ..ImageFile::default() };
            nodes.retain(|node| report(node).is_none_or(|it| listed.may_suit(&it.board)));
            let step = step(&image_of(hub, swarm).await?, allowing.allow_downgrade);
            vec![translate::prepare(step, batching, 180, None, Some(swarm))]
        }
        Request::FullUpgrade { swarm, attempts, allowing, rebooting, .. } => {
            let commit = translate::commit(batching, 240, rebooting, translate::links(&rebooting.skip_links, network)?);
            let image = image_of(hub, swarm).await?;
            let version = image.status.file.as_ref().map_or("", |file| &file.version);
            ensure!(
                batching.version.is_none() || batching.skips(version),
                "--version: that image has the version {version}"
            );
            let step = step(&image, allowing.allow_downgrade);
            let prepare = translate::prepare(step.clone(), batching, 240, Some(attempts), Some(swarm));
            vec![prepare, RolloutSpec { steps: vec![step], ..commit }]
        }
        Request::Commit { rebooting, dry_run, .. } => {
            let commit = translate::commit(batching, 600, rebooting, translate::links(&rebooting.skip_links, network)?);
            let coming = coming(&earlier);
            let reported = Vec::from_iter(nodes.iter().filter_map(|node| report(node)));
            let images = hub.all::<Image>().await?;
            let mut steps = steps(&reported, &coming, &images, batching.version.as_deref());
            let named = Vec::from_iter(nodes.iter().filter_map(|node| Some((node.name(), report(node)?))));
            preview::tell(&steps, &coming, &images, &named);
            if *dry_run && steps.is_empty() {
                steps.push(RolloutStep { image: "yet-to-be-prepared".into(), ..RolloutStep::default() });
            }
            ensure!(
                !steps.is_empty() || nodes.is_empty(),
                "none of these nodes is flashed with {}; prepare them first",
                batching.version.as_deref().unwrap_or("an image of the library")
            );
            vec![RolloutSpec { steps, ..commit }]
        }
        Request::ResetStatus => Vec::new(),
    };
    if nodes.is_empty() {
        say!("Every node is skipped for its version or its board, so there is nothing to do.");
        return Ok(true);
    }
    let targets = Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|it| it.name().to_owned())));
    for mut new in queued(&hub.namespace(&None), &earlier, &targets, specs) {
        if matches!(request, Request::Commit { dry_run: true, .. }) {
            note!("As in Terragraph, the order is shown as if every node were flashed.");
            let after = std::mem::take(&mut new.spec.after);
            new.spec.images.only = None;
            return plan::of_draft(hub, new, &after).await;
        }
        if kind(&new) == "commit" {
            preview::warn_of_order(hub, &new).await;
        }
        rest::create_with_namespace(&hub.client, &new).await?;
        say!(
            "Request {}: a {} is queued. `waveguide rollout status {} --watch` follows it.",
            id(&new),
            kind(&new),
            new.name()
        );
    }
    for halted in open.iter().filter(|it| it.phase() == RolloutPhase::Halted) {
        note!(
            "warning: it waits for the request {0}, which has halted; `tg upgrade abort -r {0}` ends that",
            id(halted)
        );
    }
    Ok(true)
}

pub async fn abort(hub: &Hub, ids: &[String], is_all: bool, resets: bool) -> Result<()> {
    let open = Vec::from_iter(all(hub).await?.into_iter().filter(|it| !it.phase().has_ended()));
    let doomed = Vec::from_iter(open.iter().filter(|it| is_all || ids.iter().any(|wanted| wanted == id(it))));
    if doomed.is_empty() {
        say!("No such request is running or queued.");
    }
    // The last first, or each would start the next.
    for request in doomed.iter().rev() {
        if resets && request.id() == open[0].id() {
            reset(hub, request).await?;
        }
        rollout::tell(hub, (*request).clone(), steer::Command::Abort, &Output::TEXT).await?;
    }
    Ok(())
}

/// While the request still holds up the queue, or the reset would hit the next one's work.
async fn reset(hub: &Hub, request: &Rollout) -> Result<()> {
    let pause = json!({"spec": {"paused": true}});
    rest::call::<Value>(&hub.client, Method::PATCH, &rest::path::<Rollout>(&request.key()), &pause).await?;
    for node in
        hub.all::<ManagedNode>().await?.iter().filter(|it| request.spec.targets.iter().any(|name| name == it.name()))
    {
        say!("{} {}", nodes::original_name(node), nodes::reset(hub, node).await?);
    }
    Ok(())
}
