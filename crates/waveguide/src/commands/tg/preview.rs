//! What a commit is about to boot.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::{Object, Time};
use waveguide_client::Hub;
use waveguide_client::plan;
use waveguide_planner::rollout::Forecast;
use waveguide_planner::some;

/// `coming` are the steps of earlier requests, which may flash any of the nodes yet.
pub fn tell(steps: &[RolloutStep], coming: &[RolloutStep], images: &[Image], nodes: &[(&str, &NodeReport)]) {
    let (mut boards, mut is_mixed) = (BTreeSet::new(), false);
    for image in steps.iter().filter_map(|step| images.iter().find(|it| it.name() == step.image)) {
        let Ok(file) = image.usable() else { continue };
        let flashed = Vec::from_iter(nodes.iter().filter(|(_, node)| node.has_flashed(file)).map(|(name, _)| name));
        if !flashed.is_empty() {
            note!("{} is flashed on {}", file.version, some(flashed));
        }
        let is_coming = coming.iter().any(|it| it.image == image.name());
        let takers = nodes.iter().filter(|(_, node)| node.has_flashed(file) || is_coming && file.may_suit(&node.board));
        let own = BTreeSet::from_iter(takers.map(|(_, node)| &node.board));
        is_mixed |= !boards.is_disjoint(&own);
        boards.extend(own);
    }
    if is_mixed {
        note!("warning: nodes of one board may get different images; `-v VERSION` commits only one");
    }
}

/// Says so if the pilots will not stop an image that forwards nothing.
pub async fn warn_of_order(hub: &Hub, commit: &Rollout) {
    if commit.spec.max_failures.is_some() {
        note!("warning: with --skip_failure it also carries on after a failure of the two nodes that try the image");
    }
    let mut draft = commit.clone();
    let after = std::mem::take(&mut draft.spec.after);
    // Earlier requests may flash any node yet.
    draft.spec.images.only.take_if(|_| !after.is_empty());
    match plan::foresee(hub, draft, &after, Time::now()).await {
        Ok(forecast) if forecast.blind.is_empty() => {}
        Ok(forecast) => note!("warning: {}: {}", Forecast::BLIND, some(&forecast.blind)),
        Err(error) => note!("warning: its order cannot be planned: {error:#}"),
    }
}
