//! Terragraph's queue of requests to prepare and to commit. Each is a Rollout that starts after the earlier ones, so the
//! queue outlasts the hub.

use anyhow::Result;
use waveguide_api::amount::Amount;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time, version};
use waveguide_hub::rest;

use crate::Hub;

/// On a Rollout. The two halves of a full upgrade share it.
const REQUEST_ID: &str = "waveguide.dev/request-id";

pub fn id(rollout: &Rollout) -> &str {
    rollout.label_map().get(REQUEST_ID).map_or("", String::as_str)
}

pub fn kind(rollout: &Rollout) -> &'static str {
    if rollout.spec.images.only == Some(ImagePhase::Prepare) { "prepare" } else { "commit" }
}

/// In the order in which they run.
pub async fn all(hub: &Hub) -> Result<Vec<Rollout>> {
    let path = format!("{}?labelSelector={REQUEST_ID}", Rollout::path(&hub.namespace(&None), ""));
    let mut all: Vec<Rollout> = rest::list(&hub.client, &path).await?.items;
    all.sort_by_key(|it| (id(it).to_owned(), kind(it) == "commit"));
    Ok(all)
}

/// `YYYYMMDDhhmmss`, and above every earlier one.
fn next_id(earlier: &[Rollout]) -> u64 {
    let now = Time::now().to_string().replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap_or(0);
    earlier.iter().filter_map(|it| id(it).parse::<u64>().ok()?.checked_add(1)).fold(now, u64::max)
}

/// The Rollouts of one new request, each after all before it that have not ended.
pub fn queued(namespace: &str, earlier: &[Rollout], targets: &[String], specs: Vec<RolloutSpec>) -> Vec<Rollout> {
    let (id, open) = (next_id(earlier).to_string(), earlier.iter().filter(|it| !it.phase().has_ended()));
    let mut after = Vec::from_iter(open.map(|it| it.name().to_owned()));
    let rollout = |spec| {
        let spec = RolloutSpec { targets: targets.into(), after: after.clone(), ..spec };
        let mut new = Rollout { spec, ..Rollout::default() };
        new.metadata = Rollout::at(&Key::new(namespace, format!("{}-{id}", kind(&new)))).metadata;
        new.metadata.labels = Some(Labels::from([(REQUEST_ID.into(), id.clone())]));
        after.push(new.name().into());
        new
    };
    specs.into_iter().map(rollout).collect()
}

/// What the requests that have not ended may flash yet.
pub fn coming(earlier: &[Rollout]) -> Vec<RolloutStep> {
    let open = earlier.iter().filter(|it| !it.phase().has_ended() && kind(it) == "prepare");
    open.flat_map(|it| it.spec.steps.clone()).collect()
}

pub fn everyone() -> Option<Amount> {
    Some(Amount::Text("100%".into()))
}

/// One node's failure to prepare is no reason to stop the others.
pub fn prepare(step: RolloutStep) -> RolloutSpec {
    let images = ImageOptions { only: Some(ImagePhase::Prepare), ..ImageOptions::default() };
    RolloutSpec {
        steps: vec![step],
        images,
        max_failures: everyone(),
        skip_unreachable: true,
        ..RolloutSpec::default()
    }
}

/// Without its steps. Two nodes go first, so that an image stops there if it does not boot, or does not forward.
pub fn commit() -> RolloutSpec {
    let stage = |name: &str, pilot| Stage { name: name.into(), pilot: Some(pilot), ..Stage::default() };
    RolloutSpec {
        stages: vec![stage("leaf", Pilot::Leaf), stage("relay", Pilot::Relay)],
        max_concurrency: everyone(),
        halt_on_gateway: true,
        skip_unreachable: true,
        images: ImageOptions { only: Some(ImagePhase::Commit), max_concurrency: everyone(), ..ImageOptions::default() },
        ..RolloutSpec::default()
    }
}

/// A step for each image that is flashed on a node, or that an earlier request is to flash. What a node let into its
/// slot stays allowed. They go by version, as a node that runs a later step's image needs no earlier one.
pub fn steps(
    nodes: &[&NodeReport],
    coming: &[RolloutStep],
    images: &[Image],
    version: Option<&str>,
) -> Vec<RolloutStep> {
    let mut steps = Vec::<(&ImageFile, RolloutStep)>::new();
    for (image, file) in images.iter().filter_map(|it| Some((it.name(), it.usable().ok()?))) {
        let flashed = Vec::from_iter(nodes.iter().filter(|it| it.has_flashed(file)));
        let coming = Vec::from_iter(coming.iter().filter(|it| it.image == image));
        if flashed.len() + coming.len() == 0 || version.is_some_and(|only| only.trim() != file.version) {
            continue;
        }
        let step = RolloutStep {
            image: image.into(),
            allow_downgrade: coming.iter().any(|it| it.allow_downgrade)
                || flashed.iter().any(|it| version::is_older(&file.version, &it.running.version)),
            allow_wrong_board: flashed.iter().any(|it| !file.boards.is_empty() && !file.boards.contains(&it.board)),
            ..RolloutStep::default()
        };
        // A downgrade comes last instead, or the image that its nodes run would cancel it.
        let is_before = |(other, it): &(&ImageFile, RolloutStep)| match (step.allow_downgrade, it.allow_downgrade) {
            (false, false) => version::is_older(&file.version, &other.version),
            (_, is_downgrade) => is_downgrade,
        };
        steps.insert(steps.iter().position(is_before).unwrap_or(steps.len()), (file, step));
    }
    steps.into_iter().map(|(_, step)| step).collect()
}
