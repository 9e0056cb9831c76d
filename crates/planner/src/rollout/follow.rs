//! A target that a Rollout holds: whether its step is done, has failed, or goes on.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Object, Time, clip};
use waveguide_policy::updates::unfinished;

use super::health::{Doctor, Health, MAX_MESSAGE_BYTES, complaint};
use super::nodes::{self, NodeNeed};
use super::roll_call::Watch;
use super::rules::Rules;
use super::{legs, trial};
use crate::gate::Heard;
use crate::{Presence, Scene, ocm};

/// How long an agent has to answer, whatever the deadline, once it has connected or the hub can hear it again.
const FIRST_WORD: i64 = 60;

pub enum Next {
    /// With the time at which to look again.
    Stay(Option<Time>),
    Step(usize),
    /// The work says how. If it is still `Working`, the target rests.
    End,
}

/// Whether an operator has stopped the rollout, though its status may not say so yet.
pub(super) fn is_called_off(rollout: &Rollout) -> bool {
    rollout.is_told(steer::ABORT) || rollout.is_told(steer::ROLLBACK) && !rollout.status.undoing
}

/// A pause must not be in the way at three in the morning.
pub(super) fn is_paused(rollout: &Rollout) -> bool {
    rollout.is_paused() && !(rollout.status.undoing && rollout.is_told(steer::EMERGENCY))
}

impl Doctor<'_> {
    /// Only a report that names this grant and the pinned revision counts.
    pub(super) fn at_step(&mut self, rules: &Rules, target: &str, grant: &Grant, heard: Heard) -> Health {
        let pin = grant.steps.last().and_then(|step| rules.steps.get(*step)?.policy.as_ref());
        let pin = pin.and_then(|pin| self.scene.estate.pin_for(target, self.rollout.id(), pin));
        let leg = grant.work.as_ref().and_then(|work| work.leg()).filter(|_| heard.is_live());
        match pin.and_then(|pin| heard.report?.observed.on(&pin.name, &pin.revision)) {
            _ if heard.is_live() && heard.answer.is_none_or(|answer| answer.unbegun) => {
                Health::Bad(match self.scene.ocm {
                    Some(_) => "its Placement is not in place; if that lasts, the hub's log says why".into(),
                    None => "its agent has not reported on this step yet".into(),
                })
            }
            _ if let Some(leg) = leg => match self.scene.world.platform(target).map(|it| unfinished(it, leg)) {
                Some(None) => self.examine(target, format!("{}/{}", grant.id, grant.turn), None),
                why => Health::Bad(why.flatten().unwrap_or("its ClusterVersion cannot be seen".into())),
            },
            None if let Some(node) =
                heard.report.and_then(|it| it.observed.node.as_ref()).filter(|_| heard.is_live()) =>
            {
                match heard.answer.and_then(|answer| answer.commit) {
                    Some(CommitState::OnTrial | CommitState::Confirmed) => {
                        self.examine(target, format!("{}/{}", grant.id, grant.turn), None)
                    }
                    _ => Health::Bad(trial::doing(node)),
                }
            }
            None if heard.is_live() => Health::Bad("it has not judged the pinned revision".into()),
            // Past the deadline the agent only reports, which hides what went wrong when it enforced.
            Some(verdict) if heard.is_live() && verdict.compliant != Some(Compliance::Compliant) => {
                Health::Bad(complaint(verdict, grant.deadline))
            }
            verdict => self.examine(target, format!("{}/{}", grant.id, grant.turn), verdict),
        }
    }
}

/// `watch` is present for a rollout that changes nodes.
pub fn follow(
    rollout: &Rollout,
    rules: &Rules,
    target: &str,
    grant: &mut Grant,
    scene: &Scene,
    watch: Option<&mut Watch>,
    now: Time,
) -> Next {
    let (world, Some(mut work)) = (&scene.world, grant.work.clone()) else { return Next::End };
    let heard = Heard::of(world, target, grant);
    let lacks_order = |other: &String| {
        let theirs =
            world.ledger.grants.get(other).filter(|it| it.holder == grant.holder && it.state == GrantState::Active);
        theirs.is_some_and(|theirs| theirs.turn <= 1 && Heard::of(world, other, theirs).answer.is_none())
    };
    if heard.is_declined(grant, now) {
        work.update.iter_mut().for_each(|update| update.leg = None);
        grant.work = Some(work);
        return Next::End;
    } else if is_called_off(rollout)
        || work.undoing != rollout.status.undoing
        || super::configs::is_outdated(rollout, scene, target, &work, heard, grant.turn)
        || ocm::bar(rollout, scene).is_some()
    {
        return Next::End;
    } else if grant.turn == 0 && work.awaits.iter().any(lacks_order) {
        return Next::Stay(None);
    } else if legs::is_unready(rollout, rules, &work) {
        let next = legs::ready(rollout, rules, scene, target, &mut work, now);
        grant.work = Some(work);
        return next;
    } else if grant.turn == 0 && work.awaits.is_empty() {
        let Some(watch) = watch.filter(|_| !is_paused(rollout)) else { return Next::End };
        let next = watch.muster(target, grant, &mut work, world);
        grant.work = Some(work);
        return next;
    } else if grant.turn == 0 {
        return Next::Step(work.step);
    }
    let connected = heard.report.and_then(|report| report.connection.since);
    let is_newly_back = heard.answer.is_none() && heard.is_live() && connected > work.since;
    let deadline = grant
        .deadline
        .max(connected.filter(|_| is_newly_back).max(scene.deaf_at).map(|since| since.plus(FIRST_WORD)))
        .unwrap_or(now);
    let mut step = Step { rollout, rules, target, scene, heard, work: &mut work, deadline, now };
    let watch = watch.filter(|_| heard.report.is_some_and(TargetReport::is_of_node));
    let next = if rollout.status.undoing { step.undo(grant, watch) } else { step.forward(grant, watch) };
    grant.work = Some(work);
    next
}

pub(super) struct Step<'a> {
    pub rollout: &'a Rollout,
    rules: &'a Rules,
    pub target: &'a str,
    pub scene: &'a Scene<'a>,
    pub heard: Heard<'a>,
    pub work: &'a mut Work,
    deadline: Time,
    pub now: Time,
}

impl Step<'_> {
    fn forward(&mut self, grant: &Grant, watch: Option<&mut Watch>) -> Next {
        let mut doctor =
            Doctor { rollout: self.rollout, scene: self.scene, now: self.now, wanted: &mut BTreeSet::new() };
        let (health, earlier) =
            (doctor.at_step(self.rules, self.target, grant, self.heard), self.work.healthy_since.take());
        if let Some(next) = watch.and_then(|watch| self.trial(grant, &health, watch)) {
            return next;
        }
        if let Some((update, platform)) = self.work.update.as_mut().zip(self.scene.world.platform(self.target)) {
            update.paused = platform.left_paused().map(|pool| pool.name.clone()).collect();
        }
        self.work.message = if let Health::Failing(why) = &health { why.clone() } else { String::new() };
        let (last_lapse, shown_at) = match health {
            Health::Unknown => return Next::Stay(None),
            Health::Bad(_) if legs::is_held_after_all(self, self.now > self.deadline) => return Next::End,
            Health::Bad(why) | Health::Failing(why) => return self.wait_or_fail(&why),
            Health::Good { last_lapse, shown_at } => (last_lapse, shown_at),
        };
        let since = match earlier {
            Some(since) if last_lapse <= Some(since) => since,
            Some(_) if self.now > self.deadline => return self.wait_or_fail("its health lapsed during the soak"),
            _ => shown_at.max(last_lapse.unwrap_or_default().min(self.now)),
        };
        if self.rules.soak > 0 && self.work.config.is_none() && shown_at.since(since) <= self.rules.soak {
            self.work.healthy_since = Some(since);
            return Next::Stay(Some(since.plus(self.rules.soak + 1)));
        }
        let step = self.work.step;
        self.work.took.resize(self.work.took.len().max(step + 1), 0);
        self.work.took[step] = self.work.since.map_or(0, |began| since.since(began).max(1));
        if let Some(node) = self.scene.world.node(self.target) {
            // It prepares its next image without a grant.
            let NodeNeed::Step(next) = nodes::need(self.rollout, self.rules, node, step + 1, None) else {
                return self.end(WorkState::Done, "");
            };
            self.work.step = next;
            return Next::End;
        }
        legs::carry_on(self.rollout, self.rules, self.scene, self.target, self.work, self.now)
    }

    fn undo(&mut self, grant: &Grant, watch: Option<&mut Watch>) -> Next {
        let Heard { presence, report, answer } = self.heard;
        // The rollout's health checks are about what it brought, so they do not hold up the way back.
        let health = Health::Good { last_lapse: None, shown_at: self.now };
        if let Some(next) = watch.and_then(|watch| self.trial(grant, &health, watch)) {
            return next;
        }
        match (presence, answer.and_then(|answer| answer.left.as_ref())) {
            (Presence::Unknown, _) => Next::Stay(None),
            (Presence::Live, Some(_))
                if self.work.update.is_some()
                    && self.scene.world.platform(self.target).is_some_and(|it| !it.is_at_rest()) =>
            {
                self.wait_or_fail("its update is still under way")
            }
            (Presence::Live, Some(left)) => {
                let update =
                    self.work.update.as_ref().map(|_| "its version, which cannot go back, and its pools".into());
                self.end(
                    WorkState::RolledBack,
                    &Vec::from_iter(update.into_iter().chain(left.iter().cloned())).join("; "),
                )
            }
            (Presence::Live, None) if report.is_some_and(|report| !report.observed.undoes) => {
                self.end(WorkState::RolledBack, "whatever was changed, as its agent is too old to record that")
            }
            (Presence::Live, None) => self.wait_or_fail("its agent has not finished undoing"),
            _ => self.wait_or_fail("it is silent"),
        }
    }

    pub(super) fn wait_or_fail(&mut self, why: &str) -> Next {
        if self.now <= self.deadline {
            return Next::Stay(Some(self.deadline.plus(1)));
        }
        let pin =
            self.rules.steps.get(self.work.step).and_then(|step| step.policy.as_ref()).filter(|_| !self.work.undoing);
        (self.work.unwell, self.work.policy) = (true, pin.map(|pin| pin.name.clone()).unwrap_or_default());
        let timeout = brief(self.rules.timeout(self.work.step, self.work.undoing));
        self.end(WorkState::Failed, &format!("not healthy within {timeout}: {why}"))
    }

    pub(super) fn end(&mut self, state: WorkState, message: &str) -> Next {
        (self.work.state, self.work.since) = (state, Some(self.now));
        self.work.message =
            clip(message, if state == WorkState::RolledBack { 4 } else { 1 } * MAX_MESSAGE_BYTES).into();
        Next::End
    }
}
