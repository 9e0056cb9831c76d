//! What a scenario's events do, and what an operator does once they have stopped.

use std::sync::Arc;

use waveguide_api::resources::steer::Command;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::limits::Limits;
use waveguide_planner::{Reason, Survey, cgu, rollout};

use super::Simulation;
use super::hub::annotate;
use super::scenario::{Declared, Deed};
use super::store::{Change, assigned, key};

/// How often the operator looks in.
pub const VISIT: i64 = 3 * 3600;

impl Simulation {
    pub(super) fn act(&mut self, action: &Deed) {
        use self::Deed::*;
        let now = self.now;
        let pair = |a: &String, b: &String| (a.min(b).clone(), a.max(b).clone());
        match action {
            Why(_) | Plan(_) => self.settle(),
            Apply(object) => self.say(format!("* apply {}", object.title())),
            other => self.say(format!(
                "* {}",
                format!("{other:?}").to_lowercase().replace(['"', ')', '{', '}'], "").replace('(', " ")
            )),
        }
        let mut change = |name: &String, change: &dyn Fn(&mut super::target::Target)| {
            self.targets.get_mut(name).into_iter().for_each(|target| {
                change(target);
                target.is_stirred = true;
            });
        };
        match action {
            Offline(name) => change(name, &|it| it.is_off = true),
            Online(name) => change(name, &|it| it.revive()),
            Brick(name) => change(name, &|it| it.will_brick = true),
            Stuck(name) => change(name, &|it| it.is_stuck = true),
            Sick(name) => change(name, &|it| _ = it.sick_since.get_or_insert(now)),
            Heal(name) => change(name, &|it| (it.will_brick, it.is_stuck, it.sick_since) = (false, false, None)),
            Drift(name) => change(name, &|it| it.drift(now)),
            Hold(name) | Release(name) => change(name, &|it| it.is_held = matches!(action, Hold(_))),
            Cut(a, b) => _ = self.network.cut.insert(pair(a, b)),
            Mend(a, b) => _ = self.network.cut.remove(&pair(a, b)),
            Remove(name) => {
                let (key, store) = (Key::global(name), &mut self.store);
                _ = (
                    store.clusters.remove(&key),
                    store.reports.remove(&key),
                    store.estate.assignments.remove(&key),
                    store.bound.remove(name),
                );
                self.targets.remove(name);
            }
            Label(all) => {
                for (name, labels) in all {
                    let cluster = self.store.clusters.get_mut(&Key::global(name)).map(Arc::make_mut);
                    cluster
                        .into_iter()
                        .for_each(|it| it.metadata.labels.get_or_insert_default().extend(labels.clone()));
                }
            }
            Edit(policy) => {
                let bound = self.store.bound.values_mut().flatten().filter(|it| it.name == key(policy).dotted());
                bound.for_each(|it| *it = assigned(policy, it.revision.parse().unwrap_or(0) + 1));
            }
            Apply(object) => self.apply(object),
            Delete(name) => {
                _ = (self.store.estate.rollouts.remove(&key(name)), self.store.upgrades.remove(&key(name)));
                self.hub.hear(Change::Rollout(key(name)), now);
            }
            Tell(all) => all.iter().for_each(|(name, command)| self.tell(name, command)),
            Crash(writes) => self.hub.writes_left = Some(*writes),
            Jump(seconds) => {
                self.now = now.plus((*seconds).into());
                self.hub.note_jump(self.now);
            }
            Lag(seconds) => self.hub.lag = (*seconds).into(),
            Garble(percent) => self.network.garble = *percent,
            Blind(is_blind) => {
                self.hub.is_blind = *is_blind;
                self.hub.stir();
            }
            Why(name) => self.tell_why(name),
            Plan(name) => self.tell_plan(name),
        }
        if matches!(action, Remove(_) | Label(_) | Edit(_)) {
            self.hub.hear(Change::Declared, now);
        }
        self.network.is_stirred = true;
    }

    pub(super) fn apply(&mut self, object: &Declared) {
        macro_rules! put {
            ($($table:ident).+, $new:expr) => {{
                let old = self.store.$($table).+.get(&$new.key()).cloned();
                let mut object = self.store.stamp(&**$new, old.clone(), self.now);
                object.status = old.map(|old| old.status.clone()).unwrap_or_default();
                self.store.$($table).+.insert(object.key(), Arc::new(object));
                $new.key()
            }};
        }
        let key = match object {
            Declared::Topology(new) => put!(estate.topologies, new),
            Declared::Budget(new) => put!(estate.budgets, new),
            Declared::Window(new) => put!(estate.windows, new),
            Declared::Rollout(new) => put!(estate.rollouts, new),
            Declared::Upgrade(new) => put!(upgrades, new),
        };
        self.hub.hear(if key.namespace.is_empty() { Change::Declared } else { Change::Rollout(key) }, self.now);
    }

    fn tell(&mut self, name: &str, command: &Command) {
        if let Some(rollout) = self.store.estate.rollouts.get_mut(&key(name)).map(Arc::make_mut) {
            annotate(rollout, command.annotations(rollout, &rollout.status));
        } else if let Some(upgrade) = self.store.upgrades.get_mut(&key(name)).map(Arc::make_mut) {
            match command {
                Command::Pause | Command::Resume => upgrade.spec.enable = Some(*command == Command::Resume),
                _ => annotate(upgrade, command.annotations(upgrade, &RolloutStatus::default())),
            }
        }
        self.hub.hear(Change::Rollout(key(name)), self.now);
    }

    /// Ends every fault, repairs the targets that failed, and gives each rollout what only an operator can.
    pub(super) fn attend(&mut self) {
        (self.hub.lag, self.hub.is_blind, self.hub.writes_left, self.network.garble) = (0, false, None, 0);
        self.network.cut.clear();
        self.network.is_stirred = true;
        self.hub.stir();
        for (name, target) in &mut self.targets {
            target.revive();
            (target.will_brick, target.is_stuck, target.sick_since, target.is_held, target.is_stirred) =
                (false, false, None, false, true);
            let outcomes =
                self.store.estate.assignments.get(&Key::global(name)).into_iter().flat_map(|it| it.outcomes.values());
            let is_late = |outcome: &Outcome| outcome.name == *name && outcome.state == Some(OutcomeState::TimedOut);
            if outcomes.into_iter().any(|work| work.unwell)
                || self.store.upgrades.values().any(|it| it.status.clusters.iter().any(is_late))
            {
                target.set(
                    &self.store.bound[name].iter().map(|it| (it.name.clone(), it.revision.clone())).collect(),
                    self.now,
                );
            }
        }
        let (scene, mut commands) = (self.store.scene(), Vec::new());
        let survey = Survey::of(&scene);
        for rollout in scene.estate.rollouts.values().filter(|it| !it.phase().has_ended()) {
            let mut tell = |command| commands.push((rollout.name().to_owned(), command));
            match rollout.headline().map_or("", |it| it.reason.as_str()) {
                "Halted" => tell(Command::Retry),
                "Paused" => tell(Command::Resume),
                "AwaitingApproval" => tell(Command::Approve(rollout.status.stage.clone())),
                "TargetNotFound" | "NoTargets" => tell(Command::Abort),
                _ => {}
            }
            for (target, standing) in rollout::standings(rollout, &scene, &survey, None, self.now) {
                if matches!(standing, rollout::Standing::Waiting(cause) if cause.wait.reason == Reason::Impossible) {
                    tell(Command::Override(target));
                }
            }
        }
        let mut limits = Limits::new(&survey, &scene.world, &scene.world.ledger.grants, self.now);
        for upgrade in scene.world.upgrades.values().filter(|it| !it.status.phase().has_ended()) {
            let stuck = cgu::impossible(upgrade, &scene.world, &mut limits).into_keys().map(Command::Override);
            commands.extend(
                stuck
                    .chain((!upgrade.spec.is_enabled()).then_some(Command::Resume))
                    .map(|it| (upgrade.name().to_owned(), it)),
            );
        }
        for (name, command) in commands {
            self.act(&Deed::Tell([(name, command)].into()));
        }
    }
}

impl Declared {
    fn title(&self) -> String {
        match self {
            Self::Topology(it) => format!("Topology {}", it.name()),
            Self::Budget(it) => format!("DisruptionBudget {}", it.name()),
            Self::Window(it) => format!("MaintenanceWindow {}", it.name()),
            Self::Rollout(it) => format!("Rollout {}", it.name()),
            Self::Upgrade(it) => format!("ClusterGroupUpgrade {}", it.name()),
        }
    }
}
