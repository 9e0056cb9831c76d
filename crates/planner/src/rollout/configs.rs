//! A config step: which nodes it changes, and what the hub makes of a node's answer.

use waveguide_api::resources::*;
use waveguide_api::{Object, Time, clip};

use super::Field;
use super::follow::{Next, Step};
use super::roster::{State, Usher};
use crate::gate::Heard;
use crate::terrain::Id;
use crate::{Presence, Reason, Scene, config};

/// Whether taking the wanted config restarts nothing, by the node's own word.
pub(super) fn is_quiet(scene: &Scene, target: &str) -> bool {
    let drift = scene.config_of(target).and_then(|(wanted, report)| report.drift_from(wanted));
    drift.is_some_and(|drift| drift.effect == Effect::Live)
}

/// Whether a node that has not begun was admitted for what no longer holds.
pub(super) fn is_outdated(
    rollout: &Rollout,
    scene: &Scene,
    target: &str,
    work: &Work,
    heard: Heard,
    turn: u32,
) -> bool {
    let is_unbegun = turn == 0 || heard.answer.is_some_and(|answer| answer.unbegun);
    work.config.as_ref().filter(|_| is_unbegun && !work.undoing).is_some_and(|own| {
        scene.supersedes(rollout)
            || scene.configs.get(target).is_none_or(|wanted| wanted.hash != own.hash)
            || own.quiet && !is_quiet(scene, target)
    })
}

/// Whether the node's next image must wait: the config that it carries would bring an edit past its own rollout.
pub(super) fn holds_image(scene: &Scene, target: &str) -> bool {
    scene.config_of(target).filter(|(wanted, _)| !wanted.next_hash.is_empty()).is_some_and(|(wanted, report)| {
        let is_behind =
            wanted.managed && wanted.hash != report.hash && wanted.withheld != Some(Withheld::UnknownHardware);
        is_behind || wanted.withheld == Some(Withheld::Invalid)
    })
}

impl Usher<'_> {
    /// For a node that is selected, has no grant and is not rolling back. One that needs nothing is no part of the
    /// rollout, so that an edit of one node writes nothing for the others.
    pub(super) fn config_state(&self, id: Id, work: Option<&Work>) -> State {
        let (target, is_joint) = (self.survey.terrain.name(id), self.rollout.is_joint());
        let (is_done, is_touched) =
            (work.is_some_and(|it| it.state == WorkState::Done), work.is_some_and(|it| it.touched));
        let found = self.scene.config_of(target);
        let is_in_step = found.is_some_and(|(wanted, report)| wanted.hash == report.hash);
        let is_over = self.rollout.phase().has_ended() && (!is_joint || self.rollout.phase() == RolloutPhase::Complete);
        let idle = match self.rollout.spec.canaries.iter().any(|it| it == target) {
            _ if is_done || is_touched && is_in_step && !is_over => State::Done,
            true => State::Unneeded,
            false if is_touched => State::Dropped,
            false => State::Out,
        };
        let is_retried = |wanted: &WantedConfig| {
            let own = work.filter(|it| it.config.as_ref().is_some_and(|it| it.hash == wanted.hash));
            own.is_some_and(|it| it.state == WorkState::Failed || it.attempt > 0)
        };
        let is_due = found.is_some_and(|(wanted, report)| {
            let withheld = wanted.withheld.filter(|it| *it != Withheld::Rejected || !(is_joint || is_retried(wanted)));
            let is_own = wanted.staged_in == self.rollout.key().to_string();
            let staged_in = if is_own { String::new() } else { wanted.staged_in.clone() };
            config::is_due(&WantedConfig { withheld, staged_in, ..wanted.clone() }, report)
        });
        match self.survey.sites[id].presence {
            _ if is_done && (is_joint || self.scene.supersedes(self.rollout)) => idle,
            _ if is_in_step || is_over || !is_joint && !is_due => idle,
            Presence::Unknown => State::Unsure(Reason::Reconnecting),
            Presence::Offline | Presence::NeverJoined | Presence::Deleted => State::Deferred(Reason::Offline),
            _ if !is_due => State::Deferred(Reason::Withheld),
            _ if found.and_then(|(wanted, report)| report.drift_from(wanted)).is_none() => {
                State::Unsure(Reason::AwaitingVerdict)
            }
            _ => State::Ready,
        }
    }
}

impl Field<'_> {
    /// `earlier` is what the rollout did on the node before.
    pub(crate) fn config_work(&self, id: Id, members: &[Id], earlier: &Work, scene: &Scene) -> Option<Box<ConfigWork>> {
        self.rollout.config_step()?;
        let hash = match self.is_undoing() {
            true => earlier.config.as_ref().map(|it| it.hash.clone()),
            false => scene.configs.get(self.terrain.name(id)).map(|wanted| wanted.hash.clone()),
        };
        Some(Box::new(ConfigWork {
            hash: hash.unwrap_or_default(),
            quiet: members.iter().all(|id| self.seats[*id].is_quiet),
            soak_seconds: if self.is_undoing() { 0 } else { self.rules.soak },
            members: if self.rollout.is_joint() { members.len() } else { 0 },
            ..ConfigWork::default()
        }))
    }

    pub(super) fn why_withheld(&self, target: &str, scene: &Scene) -> String {
        let why = config::standing(target, scene).map(|it| it.message);
        match why {
            None => "its agent keeps no config; name config.file in its settings".into(),
            Some(why) if self.rollout.config_step().is_none() => {
                format!("its image carries a config, so its present one must be in step first: {why}")
            }
            Some(why) => why,
        }
    }
}

/// Notes since when a config on trial has been well, and gives the end of its soak until that has passed. It soaks on
/// trial, so that harm which shows late is still undone by the node itself.
pub(super) fn soak(own: &mut ConfigWork, earlier: Option<Time>, last_lapse: Option<Time>, now: Time) -> Option<Time> {
    let since = earlier.filter(|since| last_lapse <= Some(*since)).unwrap_or(now);
    own.well_since = Some(since).filter(|_| own.soak_seconds > 0);
    own.well_since.map(|since| since.plus(own.soak_seconds + 1)).filter(|end| now < *end)
}

impl Step<'_> {
    /// For a node that says that its change has failed, or that it has gone back.
    pub(super) fn config_failure(&mut self, grant: &Grant, node: &NodeReport) -> Option<Next> {
        let (own, report) = (self.work.config.as_ref()?, node.config.as_ref()?);
        let state = self.heard.answer?.commit.filter(|it| matches!(it, CommitState::Reverted | CommitState::Failed))?;
        let rejection = report.rejection_of(&own.hash).filter(|_| state == CommitState::Reverted && !self.work.undoing);
        let was_away = super::trial::hub_was_away(&grant.id, self.work.since, self.scene);
        self.work.is_outage = was_away && rejection.is_some_and(|it| it.is_unheard);
        let message =
            rejection.map_or(report.error.clone(), |it| format!("reverted, because {}", clip(&it.because, 300)));
        let outage = if self.work.is_outage { ". That was in an outage: the hub was away" } else { "" };
        Some(self.end(WorkState::Failed, &(message + outage)))
    }
}
