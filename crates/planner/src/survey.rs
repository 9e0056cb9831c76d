//! What the planner has worked out of the fleet. It is a cache: the caller says what has changed, and a new one gives
//! the same answers, though it may find another order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use waveguide_api::{Key, Object, Time};

use crate::limits::Memo;
use crate::rollout::Roster;
use crate::terrain::{Id, Terrain};
use crate::{Presence, Scene};

/// One target as it is now.
#[derive(Clone, Debug)]
pub struct Site {
    pub presence: Presence,
    /// When its connection last changed.
    pub since: Time,
    /// A Rollout failed on it, and it has not recovered: the policy at which, unless that was a rollback. It
    /// is empty too while a rollout that a restore has lost is changing it.
    pub unwell: Option<String>,
    /// Set on the target itself.
    pub hold: Option<String>,
    /// The neighbours to which it reports its link dead.
    pub dead: Vec<Id>,
}

/// The hold on a target that a rollout which a restore has lost is changing.
pub(crate) const LOST_GRANT: &str = "it still has a grant from before the hub was restored";

impl Site {
    fn is_troubled(&self) -> bool {
        self.presence != Presence::Live || self.unwell.is_some() || !self.dead.is_empty()
    }
}

#[derive(Default)]
pub struct Survey {
    pub terrain: Terrain,
    pub(crate) sites: Vec<Site>,
    /// The targets that are not simply up with all their links. The limits look at no others.
    pub(crate) troubled: BTreeSet<Id>,
    /// For a plan without a hub: every target is up and needs the work.
    pub(crate) is_supposed: bool,
    is_current: bool,
    changed: BTreeSet<String>,
    /// By the Rollout's UID.
    rosters: Mutex<BTreeMap<String, Roster>>,
    memo: Mutex<Memo>,
}

impl Survey {
    pub fn of(scene: &Scene) -> Self {
        let mut survey = Self::default();
        survey.update(scene);
        survey
    }

    /// As if every target were up and needed the work.
    pub fn supposed(scene: &Scene) -> Self {
        let mut survey = Self { is_supposed: true, ..Self::default() };
        survey.update(scene);
        survey
    }

    /// A limit has changed, or a target's labels, annotations or existence.
    pub fn note_declared(&mut self) {
        self.is_current = false;
    }

    /// These targets' reports, policies or Assignments have changed.
    pub fn note_targets(&mut self, names: impl IntoIterator<Item = String>) {
        if self.is_current {
            self.changed.extend(names);
        }
    }

    /// Catches up with what was noted. Call it before anything else reads the survey.
    pub fn update(&mut self, scene: &Scene) {
        let changed = std::mem::take(&mut self.changed);
        let running = scene.rollouts.values().filter(|rollout| !rollout.phase().has_ended());
        let running = BTreeSet::from_iter(running.map(|rollout| rollout.id()));
        self.rosters().retain(|uid, _| running.contains(uid.as_str()));
        if !std::mem::replace(&mut self.is_current, true) {
            (self.terrain, self.memo) = (Terrain::new(scene), Mutex::default());
            self.sites = (0..self.terrain.targets.len()).map(|id| self.site(scene, id)).collect();
            self.troubled = (0..self.sites.len()).filter(|id| self.sites[*id].is_troubled()).collect();
            return self.rosters().values_mut().for_each(Roster::forget_seats);
        }
        let changed = Vec::from_iter(changed.iter().filter_map(|name| self.terrain.id(name)));
        for &id in &changed {
            self.sites[id] = self.site(scene, id);
            match self.sites[id].is_troubled() {
                true => self.troubled.insert(id),
                false => self.troubled.remove(&id),
            };
        }
        self.rosters().values_mut().for_each(|roster| roster.changed.extend(&changed));
    }

    fn site(&self, scene: &Scene, id: Id) -> Site {
        let (target, key) = (&self.terrain.targets[id], Key::global(self.terrain.name(id)));
        let report = scene.world.reports.get(&key);
        let presence = match target.is_node {
            _ if self.is_supposed => Presence::Live,
            true if report.is_none() => Presence::NeverJoined,
            _ => scene.world.presence(&target.name),
        };
        let alive = report.and_then(|report| report.observed.neighbours.as_ref()?.alive.as_ref());
        let alive = alive.map(|names| BTreeSet::from_iter(names.iter().filter_map(|name| self.terrain.called(name))));
        let lost = report.filter(|it| scene.world.has_lost_grant(it)).map(|_| LOST_GRANT);
        Site {
            presence,
            since: report.and_then(|report| report.connection.since).unwrap_or_default(),
            unwell: scene
                .assignments
                .get(&key)
                .and_then(|it| Some(it.ailment()?.policy.clone()))
                .or(lost.map(|_| String::new())),
            hold: report
                .map(|report| report.observed.hold.clone())
                .filter(|why| !why.is_empty())
                .or(lost.map(String::from)),
            dead: alive
                .map(|alive| self.terrain.neighbours(id).filter(|it| !alive.contains(it)).collect())
                .unwrap_or_default(),
        }
    }

    pub(crate) fn rosters(&self) -> MutexGuard<'_, BTreeMap<String, Roster>> {
        self.rosters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn memo(&self) -> MutexGuard<'_, Memo> {
        self.memo.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
