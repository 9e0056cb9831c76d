//! Keeping nodes' configs in step with the layers: what each should have, when a rollout starts, and where each stands.
//!
//! No rendered config is stored. A node's orders name it by hash, the gateway renders it again to send it, and the node
//! answers with the keys that differ. So nothing here but the layers holds a value.

mod doubts;
mod keeper;
mod launch;
mod networks;
mod standing;

pub use keeper::Keeper;
pub use launch::{next_rollout, outdated_rollouts};
pub use standing::{Standing, standing};
use waveguide_api::resources::*;

use crate::Scene;

impl<'a> Scene<'a> {
    /// What a node should have, with what it says it has.
    pub fn config_of(&self, node: &str) -> Option<(&'a WantedConfig, &'a ConfigReport)> {
        self.estate.configs.get(node).zip(self.world.node(node)?.config.as_ref())
    }

    /// Whether a newer edit has taken the place of the one that the rollout is for. A rollback is for no edit.
    pub fn supersedes(&self, rollout: &Rollout) -> bool {
        let own = rollout.config_step().map(|step| &step.revision).filter(|it| !it.is_empty());
        let is_old = own.zip(self.config_revision.as_ref()).is_some_and(|(own, latest)| own != latest);
        (is_old || rollout.status.superseded) && !rollout.status.undoing
    }

    /// The Rollouts that the hub made for edits, the oldest first.
    fn config_rollouts(&self) -> Vec<&'a Rollout> {
        let is_own = |it: &&Rollout| it.config_step().is_some_and(|step| !step.together);
        let mut all = Vec::from_iter(self.estate.rollouts.values().map(|it| &**it).filter(is_own));
        all.sort_by_key(|it| launch::number(it));
        all
    }

    /// The rollout of the latest edit, if an operator has called it off. Nothing starts in its place.
    fn called_off(&self) -> Option<&'a Rollout> {
        let is_off = |it: &&Rollout| matches!(it.phase(), RolloutPhase::Aborted | RolloutPhase::RolledBack);
        let is_latest = |it: &&Rollout| {
            let own = it.config_step().map(|step| &step.revision);
            !it.status.superseded && self.config_revision.as_ref().is_none_or(|latest| Some(latest) == own)
        };
        self.config_rollouts().pop().filter(is_off).filter(is_latest)
    }
}

/// Whether the rollout of an edit is to change the node.
pub(crate) fn is_due(wanted: &WantedConfig, report: &ConfigReport) -> bool {
    let is_free = wanted.withheld.is_none() && wanted.staged_in.is_empty() && !wanted.first;
    wanted.managed && wanted.hash != report.hash && is_free
}

/// Names the state of all that an edit's Rollout follows from.
pub fn revision(layers: &waveguide_nodeconfig::Layers, strategies: &crate::Objects<ConfigStrategy>) -> String {
    use waveguide_api::Object;
    let strategy = strategies.values().map(|it| format!("{} {:?}", it.id(), it.metadata.generation));
    waveguide_api::digest(layers.revision() + &String::from_iter(strategy))[..12].to_owned()
}
