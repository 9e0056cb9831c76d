//! What a failure keeps back: the same config from that node, and the same change from every other.
//!
//! Without the second, any later edit would start a new rollout, and that would take the bad change to a new canary. A
//! change is known by its key and the mark of its value. The doubt lasts until that node has kept the change after all,
//! or someone lets it try again.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_nodeconfig::{Layers, Subject, key, tree};

use crate::{Presence, Scene};

type Marked = (String, u16);

fn marked<'a>(keys: &'a [String], marks: &'a [u16]) -> impl Iterator<Item = Marked> {
    keys.iter().cloned().zip(marks.iter().copied())
}

fn forgiven(name: &str, scene: &Scene) -> Option<Time> {
    Time::parse(scene.nodes.get(&Key::global(name))?.annotation(FORGIVE)?)
}

/// The node's latest work on this config, with the UID of its rollout.
fn latest_work<'a>(name: &str, hash: &str, scene: &Scene<'a>) -> Option<(&'a String, &'a Work)> {
    let is_own = |(_, work): &(&String, &Work)| work.config.as_ref().is_some_and(|it| it.hash == hash);
    let held =
        scene.world.ledger.of(name).and_then(|(grant, holder)| Some((&holder.rollout.uid, grant.work.as_deref()?)));
    let outcomes = scene.estate.assignments.get(&Key::global(name)).into_iter().flat_map(|it| &it.outcomes);
    held.filter(is_own).or_else(|| outcomes.filter(is_own).max_by_key(|(_, work)| work.since))
}

/// Why the node failed with the config that it should have, unless someone has let it try again.
pub(super) fn failure(name: &str, wanted: &WantedConfig, report: &ConfigReport, scene: &Scene) -> Option<String> {
    let forgiven = forgiven(name, scene);
    let rejection = report.rejection_of(&wanted.hash).filter(|it| Some(it.at) > forgiven);
    let work = latest_work(name, &wanted.hash, scene).map(|(_, work)| work);
    let failed = work.filter(|work| work.state == WorkState::Failed && !work.undoing && work.since > forgiven);
    rejection.map(|it| format!("reverted, because {}", it.because)).or(failed.map(|work| work.message.clone()))
}

/// The changes that the node has gone back from, and one that nobody knows the end of.
fn doubted(name: &str, scene: &Scene) -> BTreeSet<Marked> {
    let Some(report) = scene.world.node(name).and_then(|node| node.config.as_ref()) else { return BTreeSet::new() };
    // The rollout of an edit judges its own failures while it runs, and one that came to its end has put up with them.
    let judges = |it: &Rollout| {
        !it.is_joint() && (it.phase() == RolloutPhase::Failed || !it.phase().has_ended() && !scene.supersedes(it))
    };
    let counts = |hash: &str| {
        latest_work(name, hash, scene)
            .is_none_or(|(uid, _)| !scene.rollouts.values().any(|it| it.id() == uid && judges(it)))
    };
    let rejected = report.rejected.iter().filter(|it| Some(it.at) > forgiven(name, scene) && counts(&it.hash));
    let is_open = |drift: &&ConfigDrift| {
        scene.world.ledger.of(name).is_some_and(|(grant, _)| {
            grant.work.as_deref().filter(|_| grant.state == GrantState::Revoked).is_some_and(|work| {
                let is_unfinished = work.touched && matches!(work.state, WorkState::Resting | WorkState::Failed);
                let is_own = work.config.as_ref().is_some_and(|it| it.hash == drift.from);
                is_unfinished && is_own && work.since > forgiven(name, scene) && counts(&drift.from)
            })
        })
    };
    let open = report.drift.iter().filter(is_open).flat_map(|it| marked(&it.keys, &it.marks));
    rejected.flat_map(|it| marked(&it.keys, &it.marks)).chain(open).collect()
}

#[derive(Default)]
pub(super) struct Doubts {
    /// The nodes that have a rejection or a grant.
    candidates: BTreeSet<String>,
    /// All that [`doubted`] reads of the rollouts.
    rollouts: Vec<(String, RolloutPhase, bool)>,
    by_node: BTreeMap<String, BTreeSet<Marked>>,
    by_change: BTreeMap<Marked, BTreeSet<String>>,
}

impl Doubts {
    /// Says whether other changes are in doubt than before.
    pub fn update(&mut self, scene: &Scene, touched: &BTreeSet<String>) -> bool {
        for name in touched {
            let report = scene.world.node(name).and_then(|node| node.config.as_ref());
            match report.is_some_and(|it| !it.rejected.is_empty() || scene.world.ledger.of(name).is_some()) {
                true => self.candidates.insert(name.clone()),
                false => self.candidates.remove(name),
            };
        }
        let rollouts = scene.rollouts.values().filter(|it| it.config_step().is_some());
        let rollouts = Vec::from_iter(rollouts.map(|it| (it.id().to_owned(), it.phase(), scene.supersedes(it))));
        let is_all = std::mem::replace(&mut self.rollouts, rollouts) != self.rollouts;
        let mut has_changed = false;
        for name in touched.iter().chain(self.candidates.iter().take_while(|_| is_all)) {
            let (old, new) = (self.by_node.remove(name).unwrap_or_default(), doubted(name, scene));
            for change in old.symmetric_difference(&new) {
                let nodes = self.by_change.entry(change.clone()).or_default();
                let first = nodes.first().cloned();
                _ = if new.contains(change) { nodes.insert(name.clone()) } else { nodes.remove(name) };
                has_changed |= first.as_ref() != nodes.first();
                if nodes.is_empty() {
                    self.by_change.remove(change);
                }
            }
            self.by_node.extend((!new.is_empty()).then(|| (name.clone(), new)));
        }
        has_changed
    }

    /// Why a node that differs must not get its config. Keys that it has not ruled out count as differing. A node may try
    /// again what it has not kept itself, as a new edit may be the fix. So may those that are staged with it.
    pub fn against(
        &self,
        (layers, subject): (&Layers, &Subject),
        drift: Option<&ConfigDrift>,
        is_fellow: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let (listed, mut config) = (drift.filter(|drift| drift.keys.len() == drift.count), None);
        let mut is_coming = |(text, mark): &Marked| match listed {
            Some(drift) => drift.keys.iter().zip(&drift.marks).any(|own| own == (text, mark)),
            None => {
                let (config, path) = (config.get_or_insert_with(|| layers.stack(subject).render()), key::parse(text));
                tree::get(config, &path).is_some() && tree::mark(config, &path) == *mark
            }
        };
        let mut shared = self.by_change.iter().filter(|(change, _)| is_coming(change));
        let ((text, _), nodes) =
            shared.find(|(_, nodes)| !nodes.contains(&subject.name) && !nodes.iter().all(|it| is_fellow(it)))?;
        let node = nodes.first()?;
        Some(format!("{node} has not kept the same change of {text}; undo that, or run `waveguide node retry {node}`"))
    }
}

/// The changes that reachable nodes still await from the rollout of an edit.
pub(super) fn on_their_way(scene: &Scene, due: &BTreeSet<String>) -> BTreeSet<Marked> {
    let live = due.iter().filter(|name| scene.world.presence(name) == Presence::Live);
    let drifts = live.filter_map(|name| scene.world.node(name)?.config.as_ref()?.drift.as_ref());
    drifts.flat_map(|drift| marked(&drift.keys, &drift.marks)).collect()
}

/// A staged edit has no canary, so it must not bring another edit along ahead of that one's own rollout.
pub(super) fn overtakes(drift: &ConfigDrift, on_their_way: &BTreeSet<Marked>) -> Option<String> {
    let (text, _) = marked(&drift.keys, &drift.marks).find(|change| on_their_way.contains(change))?;
    Some(format!("its change of {text} has to reach the nodes that are not staged first"))
}
