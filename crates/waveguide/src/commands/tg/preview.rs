//! What a commit is about to do: which nodes get which image, and which of them go first.

use std::collections::BTreeSet;

use anyhow::Result;
use waveguide_api::resources::*;
use waveguide_api::{Key, Time};
use waveguide_planner::rollout::pilots;
use waveguide_planner::{Survey, some};

use super::translate;
use crate::connect::Hub;
use crate::view::View;

/// Tells what is flashed, and gives the commit's stages. With `is_flashing`, an earlier request may flash any node yet.
pub async fn stages(hub: &Hub, commit: &RolloutSpec, is_flashing: bool) -> Result<Vec<Stage>> {
    let view = View::whole(hub).await?;
    let scene = view.scene();
    let nodes = Vec::from_iter(commit.targets.iter().filter_map(|name| Some((&**name, scene.world.node(name)?))));
    let (mut due, mut boards) = (BTreeSet::new(), BTreeSet::new());
    for file in commit.steps.iter().filter_map(|step| scene.images.get(&Key::global(&step.image))?.usable().ok()) {
        let flashed = Vec::from_iter(nodes.iter().filter(|(_, node)| node.has_flashed(file)));
        if !flashed.is_empty() {
            note!("{} is flashed on {}", file.version, some(flashed.iter().map(|(name, _)| name)));
        }
        let is_coming = |node: &NodeReport| is_flashing && file.may_suit(&node.board) && !node.running.holds(file);
        let takers = Vec::from_iter(nodes.iter().filter(|(_, node)| node.has_flashed(file) || is_coming(node)));
        due.extend(takers.iter().map(|(name, _)| *name));
        let own = BTreeSet::from_iter(takers.iter().map(|(_, node)| &node.board));
        if !boards.is_disjoint(&own) {
            note!("warning: nodes of one board may get different images; `-v VERSION` commits only one");
        }
        boards.extend(own);
    }
    Ok(translate::stages(pilots(&due, &scene.world, &Survey::of(&scene), Time::now())))
}
