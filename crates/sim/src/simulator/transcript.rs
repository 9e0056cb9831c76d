//! The lines that tell of a run.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::limits::Limits;
use waveguide_planner::rollout::{self, Standing};
use waveguide_planner::{Survey, cgu};

use super::Simulation;
use super::store::key;

impl Simulation {
    pub(super) fn tell_grants(&mut self, new: &Grants) {
        for (target, (grant, holder)) in new.grants.keys().filter_map(|target| Some((target, new.of(target)?))) {
            let old = self.store.ledger.grants.get(target).filter(|old| old.id == grant.id);
            let Some(step) = grant.steps.last().filter(|_| old.is_none_or(|old| old.steps != grant.steps)) else {
                continue;
            };
            let policy = Key::from_dotted(&holder.steps[*step]).unwrap_or_default().name;
            let what =
                if grant.work.as_ref().is_some_and(|work| work.undoing) { "its rollback".into() } else { policy };
            self.say(format!("{}: {target} starts {what}", holder.rollout.name));
        }
    }

    pub(super) fn tell_outcomes(&mut self, old: &Assignment, new: &Assignment) {
        for (uid, work) in new.outcomes.iter().filter(|(uid, work)| old.outcomes.get(*uid) != Some(work)) {
            let Some(rollout) = self.store.estate.rollouts.values().find(|it| it.id() == uid).cloned() else {
                continue;
            };
            let policy = rollout.status.pinned.get(work.step).map_or("", |step| &step.step.policy);
            let what = match work.state {
                WorkState::Done | WorkState::RolledBack => {
                    format!("{}, at revision {}", work.state, self.targets[new.name()].revision(policy))
                }
                WorkState::Failed if work.unwell => format!("Failed: {}", work.message),
                WorkState::Failed => "healthy again".into(),
                WorkState::Resting => format!("Resting at {policy}"),
                other => other.to_string(),
            };
            self.say(format!("{}: {} is {what}", rollout.name(), new.name()));
        }
    }

    pub(super) fn tell_status(&mut self, old: &Rollout, new: &Rollout) {
        let reason = |it: &Rollout| it.headline().map(|headline| (headline.reason.clone(), it.status.soaking_since));
        if let Some(headline) = new.headline().filter(|_| reason(old) != reason(new)) {
            self.say(format!("{}: {}: {}", new.name(), headline.reason, headline.message));
        }
    }

    pub(super) fn tell_why(&mut self, target: &str) {
        let (scene, mut lines) = (self.store.scene(), Vec::new());
        let survey = Survey::of(&scene);
        for rollout in scene.estate.rollouts.values() {
            lines.extend(rollout::standings(rollout, &scene, &survey, Some(target), self.now).into_values().map(
                |standing| match standing {
                    Standing::Settled(state, message) => format!("{}: {state}: {message}", rollout.name()),
                    Standing::Waiting(cause) => {
                        format!("{}: {}: {}", rollout.name(), cause.wait.reason, cause.wait.message)
                    }
                },
            ));
        }
        let mut limits = Limits::new(&survey, &scene.world, &scene.world.ledger.grants, self.now);
        for upgrade in scene.world.upgrades.values() {
            if let Some(cgu::Standing::Waiting(wait)) = cgu::standing(upgrade, &scene.world, self.now).remove(target) {
                let wait = cgu::cause(upgrade, target, wait, &scene.world, &mut limits).wait;
                lines.push(format!("{}: {}: {}", upgrade.name(), wait.reason, wait.message));
            }
        }
        lines.into_iter().for_each(|line| self.say(format!("? why {target}: {line}")));
    }

    pub(super) fn tell_plan(&mut self, name: &str) {
        let scene = self.store.scene();
        let Some(mut rollout) = scene.estate.rollouts.get(&key(name)).map(|it| (**it).clone()) else { return };
        if rollout.status.pinned.is_empty() {
            rollout.status.pinned = rollout::pin(&rollout, &scene.world).0;
        }
        let plan = rollout::forecast(&rollout, &scene, &Survey::of(&scene), self.now);
        let batches = Vec::from_iter(plan.batches.iter().map(|batch| batch.targets.join(" "))).join(" | ");
        self.say(format!(
            "? plan {name}: {batches}; at least {} batches; {} windows; ends {}",
            plan.lower_bound,
            plan.windows(),
            plan.end
        ));
    }
}
