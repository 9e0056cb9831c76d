//! When the hub starts a Rollout for an edit, and when it deletes an old one.

use std::collections::BTreeSet;

use waveguide_api::amount::Amount;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use crate::{Presence, Scene};

const PREFIX: &str = "config-";
const KEPT: usize = 10;

pub(super) fn number(rollout: &Rollout) -> u64 {
    rollout.name().strip_prefix(PREFIX).and_then(|number| number.parse::<u32>().ok()).map_or(0, u64::from)
}

/// One at a time: a superseded one ends only once its nodes are through. `due` are the nodes that it would change.
pub fn next_rollout(scene: &Scene, strategy: &StrategySpec, due: &BTreeSet<String>) -> Option<Rollout> {
    let (earlier, revision) = (scene.config_rollouts(), scene.config_revision.clone()?);
    // Between two images a node's config belongs to the one that it does not run yet.
    let is_ready = |name: &String| {
        scene.world.presence(name) == Presence::Live
            && scene.world.ledger.of(name).is_none()
            && scene.world.node(name).is_some_and(|node| node.trial.is_none())
    };
    let is_barred =
        scene.is_partial || scene.called_off().is_some() || earlier.iter().any(|it| !it.phase().has_ended());
    if is_barred || !due.iter().any(is_ready) {
        return None;
    }
    let mut spec = strategy.as_rollout();
    spec.canaries.retain(|name| due.contains(name));
    if spec.canaries.is_empty() {
        spec.stages
            .insert(0, Stage { name: Rollout::CANARY_STAGE.into(), pilot: Some(Pilot::Leaf), ..Stage::default() });
    }
    spec.max_concurrency.get_or_insert(Amount::Text("10%".into()));
    spec.steps = vec![RolloutStep { config: Some(ConfigStep { revision, together: false }), ..RolloutStep::default() }];
    (spec.selector, spec.skip_unreachable) = (Some(Default::default()), true);
    let last = scene.rollouts.values().map(|it| number(it)).max().unwrap_or(0);
    let mut rollout = Rollout { spec, ..Rollout::at(&Key::new(CONFIG_NAMESPACE, format!("{PREFIX}{}", last + 1))) };
    // It carries on what was paused, so it waits too.
    if earlier.last().is_some_and(|it| it.status.superseded && it.is_told(steer::PAUSE)) {
        rollout.metadata.annotations = Some([(steer::PAUSE.into(), "true".into())].into());
    }
    Some(rollout)
}

/// All but the last few. One stays while it shows that a node's failure was put up with.
pub fn outdated_rollouts<'a>(scene: &Scene<'a>) -> impl Iterator<Item = &'a Rollout> {
    let has_rejected = |name: &String| scene.config_of(name).is_some_and(|(_, report)| !report.rejected.is_empty());
    let is_needed =
        move |it: &Rollout| it.phase() == RolloutPhase::Failed && it.status.failures.keys().any(has_rejected);
    let old = scene.config_rollouts().into_iter().rev().skip(KEPT);
    old.filter(move |it| it.phase().has_ended() && !it.is_deleting() && !is_needed(it))
}
