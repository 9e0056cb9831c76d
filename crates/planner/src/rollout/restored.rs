//! After a restore, a target that seems to need nothing may have been changed by a grant that the hub has lost, and may
//! have been failing then. So it is doubted until it has shown otherwise.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, clip};

use super::health::{Doctor, Health, MAX_MESSAGE_BYTES};
use super::review::Run;
use super::roster::{Need, State, Usher, policy_need};
use crate::terrain::Id;
use crate::{Reason, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    /// The node may yet go back.
    OnTrial,
    /// The node has gone back from the config.
    Rejected,
    /// A canary takes this step again, which writes nothing, for the sake of its soak.
    Unsoaked(u16),
    /// It has yet to pass the health checks. That takes no grant.
    Unchecked,
}

impl Doubt {
    pub fn standing(self) -> (State, usize) {
        match self {
            Self::OnTrial => (State::Unsure(Reason::OnTrial), 0),
            Self::Rejected | Self::Unchecked => (State::Unsure(Reason::AwaitingVerdict), 0),
            Self::Unsoaked(step) => (State::Ready, step.into()),
        }
    }
}

/// The latest restore, if the Rollout is older, or was declared before the hub went on and so may be a lost one.
pub(super) fn restore_of<'a>(rollout: &Rollout, scene: &Scene<'a>) -> Option<&'a Restore> {
    let concerns = |it: &&Restore| {
        rollout.status.after_restore || rollout.created() <= it.restored_at || scene.restored_at().is_some()
    };
    scene.world.ledger.restores.last().filter(concerns)
}

fn config_rejection<'a>(scene: &Scene<'a>, node: &str) -> Option<&'a ConfigRejection> {
    scene.config_of(node).and_then(|(wanted, report)| report.rejection_of(&wanted.hash))
}

impl Usher<'_> {
    /// `state` is where the target would stand otherwise.
    pub(super) fn doubt(&self, id: Id, state: State, work: Option<&Work>) -> Option<Doubt> {
        let (rollout, scene, target) = (self.rollout, self.scene, self.survey.terrain.name(id));
        let restore = restore_of(rollout, scene).filter(|_| !rollout.phase().has_ended() && !rollout.status.undoing)?;
        let report = scene.world.reports.get(&Key::global(target))?;
        let is_config = rollout.config_step().is_some();
        let is_idle = state == State::Unneeded || is_config && state == State::Out && self.is_selected(id);
        if !is_idle
            || work.is_some_and(|work| work.state == WorkState::Unneeded)
            || report.identity.joined_at > Some(restore.restored_at)
            || scene.world.ledger.grants.contains_key(target)
        {
            return None;
        }
        let is_on_trial = |node: &NodeReport| match is_config {
            true => node.config.as_ref().is_some_and(|it| !it.doing.is_empty()),
            false => node.trial.is_some(),
        };
        let may_soak = self.rules.soak > 0 && rollout.update().is_none() && !report.observed.read_only;
        let is_met =
            |step: &usize| policy_need(rollout, self.rules, scene, target, *step) == Need::Nothing { is_placed: true };
        if scene.world.node(target).is_some_and(is_on_trial) {
            Some(Doubt::OnTrial)
        } else if is_config {
            let is_lost = |it: &&ConfigRejection| work.is_none() && it.at >= restore.taken_at;
            config_rejection(scene, target).filter(is_lost).map(|_| Doubt::Rejected)
        } else if may_soak
            && rollout.spec.canaries.iter().any(|it| it == target)
            && let Some(step) = (0..self.rules.steps.len()).rfind(is_met)
        {
            Some(Doubt::Unsoaked(step as u16))
        } else {
            (!rollout.spec.health_checks.is_empty()).then_some(Doubt::Unchecked)
        }
    }
}

impl Run<'_> {
    /// Records the target's outcome, once that is known.
    pub(super) fn settle_doubt(&mut self, target: &str, doubt: Doubt) {
        let (rollout, scene, now, attempt) = (self.field.rollout, self.scene, self.now, self.status.attempt());
        let failure = |message: String| {
            let message = clip(&message, MAX_MESSAGE_BYTES).into();
            Work { state: WorkState::Failed, since: Some(now), attempt, message, ..Work::default() }
        };
        let mut doctor = Doctor { rollout, scene, now, wanted: &mut self.out.probes };
        let work = match doubt {
            Doubt::OnTrial | Doubt::Unsoaked(_) => None,
            Doubt::Rejected => config_rejection(scene, target).map(|it| Work {
                config: Some(Box::new(ConfigWork { hash: it.hash.clone(), ..ConfigWork::default() })),
                ..failure(format!("reverted unseen by the restored hub, because {}", it.because))
            }),
            Doubt::Unchecked => match doctor.examine(target, format!("restore/{attempt}"), []) {
                Health::Unknown => None,
                Health::Good { .. } => Some(Work { state: WorkState::Unneeded, ..Work::default() }),
                Health::Bad(why) | Health::Failing(why) => {
                    let last = self.field.rules.steps.iter().rev().find_map(|step| step.policy.as_ref());
                    Some(Work {
                        unwell: true,
                        policy: last.map(|pin| pin.name.clone()).unwrap_or_default(),
                        ..failure(format!("it may have been changed before the hub was restored, and {why}"))
                    })
                }
            },
        };
        work.into_iter().for_each(|work| self.record(target, work));
    }
}
