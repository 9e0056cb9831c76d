//! What a failure keeps back: the same config from that node, and the same change from every other.
//!
//! Without the second, any later edit would start a new rollout, and that would take the bad change to a new canary.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_nodeconfig::{Layers, Subject, key, tree};

use crate::Scene;

pub(super) struct Failure<'a> {
    pub because: String,
    /// `None` if it had no rollout, or that is deleted.
    rollout: Option<&'a Rollout>,
}

/// The node's failure with the config that it should have, unless someone has let it try again.
pub(super) fn failure<'a>(name: &str, wanted: &WantedConfig, scene: &Scene<'a>) -> Option<Failure<'a>> {
    let (key, estate) = (Key::global(name), scene.estate);
    let forgiven = estate.nodes.get(&key)?.annotation(FORGIVE).and_then(Time::parse);
    let outcomes = estate.assignments.get(&key).into_iter().flat_map(|it| &it.outcomes);
    let own = outcomes.filter(|(_, work)| work.config.as_ref().is_some_and(|it| it.hash == wanted.hash));
    let latest = own.max_by_key(|(_, work)| work.since);
    let failed = latest.filter(|(_, work)| work.state == WorkState::Failed && !work.undoing && work.since > forgiven);
    let rejection =
        scene.world.node(name)?.config.as_ref()?.rejection_of(&wanted.hash).filter(|it| Some(it.at) > forgiven);
    let because =
        rejection.map(|it| format!("reverted, because {}", it.because)).or(failed.map(|(_, it)| it.message.clone()))?;
    let rollout = latest.and_then(|(uid, _)| estate.rollouts.values().find(|it| it.id() == uid));
    Some(Failure { because, rollout: rollout.map(|it| &**it) })
}

#[derive(Default)]
pub(super) struct Doubts {
    /// The nodes that have failed with the config that they should have, with its hash.
    failed: BTreeMap<String, String>,
    /// Those whose failure counts against others, each with that hash and the keys that it changed.
    accusers: BTreeMap<String, (String, Vec<String>)>,
    /// By key, the values that were in a failed change, each with a node that failed. `None` is a removal.
    changes: BTreeMap<String, Vec<(Option<Value>, String)>>,
}

impl Doubts {
    /// Says whether they have changed.
    pub fn update<'k>(
        &mut self,
        scene: &Scene,
        layers: &Layers,
        touched: &BTreeSet<String>,
        look_up: impl Fn(&str) -> Option<(&'k Subject, &'k WantedConfig)>,
    ) -> bool {
        for name in touched {
            match look_up(name).filter(|(_, wanted)| failure(name, wanted, scene).is_some()) {
                Some((_, wanted)) => self.failed.insert(name.clone(), wanted.hash.clone()),
                None => self.failed.remove(name),
            };
        }
        let accusation = |(name, hash): (&String, &String)| {
            let ((_, wanted), report) = (look_up(name)?, scene.world.node(name)?.config.as_ref()?);
            // A rollout that still runs judges its own failures, and one that came to its end has put up with them.
            let is_judged = |it: &Rollout| {
                it.is_joint() || it.phase() == RolloutPhase::Failed || !it.phase().has_ended() && !scene.supersedes(it)
            };
            let is_changing = scene.world.ledger.of(name).is_some_and(|(grant, holder)| {
                grant
                    .work
                    .as_deref()
                    .is_some_and(|work| work.config.is_some() && scene.outcome(name, &holder.rollout.uid) != Some(work))
            });
            // Without a config, every key was a change.
            let is_moot = !wanted.managed || report.hash == *hash || report.hash.is_empty();
            if is_moot || is_changing || failure(name, wanted, scene)?.rollout.is_some_and(is_judged) {
                return None;
            }
            let keys = report.rejection_of(hash).map(|it| &it.keys).or(report.drift_from(wanted).map(|it| &it.keys));
            let known = self.accusers.get(name).filter(|(old, _)| old == hash).map(|(_, keys)| keys);
            Some((name.clone(), (hash.clone(), keys.or(known)?.clone())))
        };
        let accusers = BTreeMap::from_iter(self.failed.iter().filter_map(accusation));
        if accusers == self.accusers {
            return false;
        }
        self.changes.clear();
        for (name, (_, keys)) in &accusers {
            let config = look_up(name).map(|(subject, _)| layers.stack(subject).render()).unwrap_or_default();
            for text in keys {
                let (value, known) =
                    (tree::get(&config, &key::parse(text)).cloned(), self.changes.entry(text.clone()).or_default());
                if known.iter().all(|(other, _)| *other != value) {
                    known.push((value, name.clone()));
                }
            }
        }
        self.accusers = accusers;
        true
    }

    /// Why a node that differs must not get its config. Keys that it has not ruled out count as differing.
    pub fn against(
        &self,
        layers: &Layers,
        subject: &Subject,
        wanted: &WantedConfig,
        report: &ConfigReport,
    ) -> Option<String> {
        let listed = report.drift_from(wanted).filter(|drift| drift.keys.len() == drift.count);
        let shared =
            Vec::from_iter(self.changes.iter().filter(|(key, _)| listed.is_none_or(|drift| drift.keys.contains(key))));
        let config = (!shared.is_empty()).then(|| layers.stack(subject).render())?;
        shared.into_iter().find_map(|(text, known)| {
            let own = tree::get(&config, &key::parse(text));
            let (_, node) = known.iter().find(|(value, _)| value.as_ref() == own)?;
            Some(format!(
                "{node} failed with the same change of {text}; undo that, or run `waveguide node retry {node}`"
            ))
        })
    }
}
