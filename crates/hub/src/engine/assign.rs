//! Keeps each target's Assignment, and the content that it names, in step with the bindings and the ledger.

use std::time::Duration;

use futures::{StreamExt, stream};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::assignment;

use super::{Engine, RETRY, written};

/// An edit that concerns the whole fleet is spread over rounds, so that timeouts and revocations do not wait for it.
const WRITES_PER_ROUND: usize = 512;

impl Engine {
    /// Says whether every write worked.
    pub(super) async fn store_contents(&self) -> bool {
        let (shared, mut failed) = (&self.shared, false);
        for (hash, copy) in
            self.binder.copies.values().filter(|(hash, _)| shared.tables.contents.get(&Key::global(hash)).is_none())
        {
            let content = PolicyContent { spec: copy.clone(), ..PolicyContent::at(&Key::global(hash)) };
            failed |= written(shared, "a policy's content", shared.tables.contents.save(&content).await).is_none();
        }
        !failed
    }

    pub(super) async fn assign(&mut self) {
        let (shared, failed) = (self.shared.clone(), !self.store_contents().await);
        let mut saves = Vec::new();
        while saves.len() < WRITES_PER_ROUND
            && let Some(name) = self.urgent.pop_first().or_else(|| self.unassigned.pop_first())
        {
            self.unassigned.remove(&name);
            if let Some(mut assignment) = self.outdated(&name) {
                self.sequence += 1;
                assignment.spec.stamp = Stamp { epoch: shared.epoch, sequence: self.sequence };
                let shared = shared.clone();
                saves.push(async move {
                    written(&shared, "an Assignment", shared.tables.assignments.save(&assignment).await)
                        .is_none()
                        .then_some(name)
                });
            }
        }
        if !self.unassigned.is_empty() || !self.urgent.is_empty() {
            self.wake_in(Duration::ZERO);
        }
        let unsaved: Vec<_> = stream::iter(saves).buffer_unordered(128).filter_map(std::future::ready).collect().await;
        if failed || !unsaved.is_empty() {
            self.unassigned.extend(unsaved);
            self.wake_in(RETRY);
        }
    }

    /// What the target's Assignment should be, if it is something else.
    fn outdated(&self, name: &str) -> Option<Assignment> {
        let key = Key::global(name);
        let (cluster, stored) = (self.view.clusters.get(&key)?, self.shared.tables.assignments.get(&key));
        // Its agent is being revoked. Withdrawing its policies first would make it prune.
        if cluster.is_deleting() {
            return None;
        }
        let mut next = stored.as_deref().cloned().unwrap_or_else(|| Assignment::at(&key));
        let scene = self.view.scene(&self.binder, &self.ledger);
        let mut earlier = std::mem::replace(&mut next.spec.policies, assignment::policies(&scene, name));
        if self.shared.tables.have_unreadable() {
            // What cannot be read may be what binds these.
            earlier.retain(|old| next.spec.policies.iter().all(|new| new.name != old.name));
            next.spec.policies.extend(earlier);
        }
        if !next.is_owned_by(&**cluster) {
            // They are of an earlier cluster of this name.
            next.outcomes.clear();
        }
        assignment::update(&mut next, &scene, &self.outcomes);
        next.chosen_by = self.binder.chosen_by(name);
        next.metadata.owner_references = Some(vec![cluster.as_owner()]);
        (stored.as_deref() != Some(&next)).then_some(next)
    }
}
