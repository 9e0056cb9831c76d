//! Keeps each target's Assignment, and the content that it names, in step with the bindings and the ledger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::task::JoinSet;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::assignment;

use super::agents::Agents;
use super::{Backend, Engine, RETRY, written};
use crate::Shared;

/// An edit that concerns the whole fleet is spread over rounds, so that timeouts and revocations do not wait for it.
const WRITES_PER_ROUND: usize = 512;
/// Those of grants get more room, as each round costs a look at every grant.
const URGENT_WRITES_PER_ROUND: usize = 4096;
/// The writes of a round are shared among tasks, so that they use more than one core.
const WRITERS: usize = 4;
const WRITES_AT_ONCE: usize = 64;

/// Gives the names of those that were not stored.
async fn store_all(shared: &Arc<Shared>, mut assignments: Vec<Assignment>) -> Vec<String> {
    let (mut writers, share) = (JoinSet::new(), assignments.len().div_ceil(WRITERS));
    while !assignments.is_empty() {
        let (own, shared) = (assignments.split_off(assignments.len().saturating_sub(share)), shared.clone());
        let store = move |assignment: Assignment| {
            let (name, shared) = (assignment.name().to_owned(), shared.clone());
            async move {
                written(&shared, "an Assignment", shared.tables.assignments.store(assignment).await)
                    .is_none()
                    .then_some(name)
            }
        };
        writers.spawn(
            stream::iter(own)
                .map(store)
                .buffer_unordered(WRITES_AT_ONCE)
                .filter_map(std::future::ready)
                .collect::<Vec<_>>(),
        );
    }
    writers.join_all().await.concat()
}

impl Engine<Agents> {
    /// Says whether every write worked.
    pub(super) async fn store_contents(&mut self) -> bool {
        let (shared, binder) = (&self.shared, &self.back.binder);
        let plain = binder.copies.iter().filter(|(key, _)| !binder.renderer.is_templated(key));
        let plain = plain
            .map(|(_, (hash, copy))| (hash, copy))
            .filter(|(hash, _)| shared.tables.contents.get(&Key::global(*hash)).is_none());
        let stores = plain.chain(&binder.renderer.unsaved).map(|(hash, copy)| async move {
            written(shared, "a policy's content", shared.contents.store(hash, copy).await)
                .is_none()
                .then(|| hash.clone())
        });
        let failed: Vec<_> = stream::iter(Vec::from_iter(stores)).buffer_unordered(128).collect().await;
        let failed = BTreeSet::from_iter(failed.into_iter().flatten());
        let used = BTreeSet::from_iter(binder.renderer.hashes().filter(|hash| failed.contains(*hash)).cloned());
        self.back.binder.renderer.unsaved.retain(|hash, _| used.contains(hash));
        failed.is_empty()
    }

    pub(super) async fn assign(&mut self) {
        let (shared, failed) = (self.shared.clone(), !self.store_contents().await);
        // Those that wait for content are looked at again, once it may be stored.
        let waiting = self
            .back
            .binder
            .bound
            .iter()
            .take_while(|_| failed)
            .filter(|(_, all)| all.iter().any(|it| self.back.binder.renderer.unsaved.contains_key(&it.content)));
        let (waiting, mut saves) = (Vec::from_iter(waiting.map(|(name, _)| name.clone())), Vec::new());
        while saves.len() < if self.urgent.is_empty() { WRITES_PER_ROUND } else { URGENT_WRITES_PER_ROUND }
            && let Some(name) = self.urgent.pop_first().or_else(|| self.unassigned.pop_first())
        {
            self.unassigned.remove(&name);
            // Orders keep rising from one leader to the next, so one that is newer than this comes from a later leader.
            let stamp = Stamp { epoch: self.epoch, sequence: (self.term << 32) + self.back.sequence + 1 };
            if let Some(mut assignment) = self.outdated(&name).filter(|it| it.spec.stamp < stamp) {
                (assignment.spec.stamp, self.back.sequence) = (stamp, self.back.sequence + 1);
                saves.push(assignment);
            }
        }
        if !self.unassigned.is_empty() || !self.urgent.is_empty() {
            self.wake_in(Duration::ZERO);
        }
        let has_news = !saves.is_empty();
        let unsaved = store_all(&shared, saves).await;
        if has_news {
            waveguide_image::crash::point("hub-wrote");
        }
        if failed || !unsaved.is_empty() {
            self.unassigned.extend(unsaved.into_iter().chain(waiting));
            self.wake_in(RETRY);
        }
    }

    /// Whether the store has all that a pin stands for. With hub templates, that is each cluster's latest rendering.
    pub(super) fn is_kept(&self, pin: &AssignedPolicy) -> bool {
        if pin.source.is_empty() {
            return self.shared.tables.contents.get(&Key::global(&pin.content)).is_some();
        }
        self.back.binder.bound.iter().all(|(cluster, policies)| {
            let stored = self.view.estate.assignments.get(&Key::global(cluster)).and_then(|it| it.latest(&pin.name));
            policies.iter().find(|bound| bound.name == pin.name).is_none_or(|bound| stored == Some(bound))
        })
    }

    /// The content that Rollouts have pinned. One that has ended may be retried.
    pub(super) fn pinned_content(&self) -> BTreeSet<&String> {
        let stored =
            self.view.estate.rollouts.values().flat_map(|rollout| &rollout.status.pinned).map(|step| &step.policy);
        stored
            .chain(self.ledger.spec.holders.values().flat_map(|holder| &holder.pins))
            .map(|pin| &pin.content)
            .collect()
    }

    /// What the target's Assignment should be, if it is something else.
    fn outdated(&self, name: &str) -> Option<Assignment> {
        let key = Key::global(name);
        let (owner, is_deleting) = match self.view.clusters.get(&key) {
            Some(cluster) => (cluster.as_owner(), cluster.is_deleting()),
            // A node has no Assignment until it joins, as an imported network may never run an agent.
            None => self
                .view
                .reports
                .get(&key)
                .and(self.view.estate.nodes.get(&key))
                .map(|it| (it.as_owner(), it.is_deleting()))?,
        };
        let stored = self.shared.tables.assignments.get(&key);
        // Its agent is being revoked. Withdrawing its policies first would make it prune.
        if is_deleting {
            return None;
        }
        let mut next = stored.as_deref().cloned().unwrap_or_else(|| Assignment::at(&key));
        let scene = self.back.scene(&self.view, &self.ledger);
        let (mut earlier, unsaved) = (next.spec.policies.clone(), &self.back.binder.renderer.unsaved);
        let unready =
            assignment::set_policies(&mut next, &scene, |it| it.is_rendered() && !unsaved.contains_key(&it.content));
        if self.shared.tables.have_unreadable() {
            // What cannot be read may be what binds these.
            earlier.retain(|old| next.spec.policies.iter().all(|new| new.name != old.name));
            next.spec.policies.extend(earlier);
        }
        if !next.metadata.owner_references.iter().flatten().any(|it| it.uid == owner.uid) {
            // They are of an earlier target of this name.
            next.outcomes.clear();
        }
        assignment::update(&mut next, &scene, &self.outcomes);
        if let Some(grant) = next.spec.grant.as_mut().filter(|grant| grant.journal.is_empty()) {
            grant.enforce.retain(|policy| !unready.contains(policy));
        }
        next.chosen_by = self.back.binder.chosen_by(name);
        next.roll_call = next.roll_call.max(self.calls.get(name).copied().unwrap_or(0));
        next.metadata.owner_references = Some(vec![owner]);
        (stored.as_deref() != Some(&next)).then_some(next)
    }
}
