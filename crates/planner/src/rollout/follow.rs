//! A target that a Rollout holds: whether its step is done, has failed, or goes on.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Object, Time, clip};

use super::health::{Doctor, Health, MAX_MESSAGE_BYTES, complaint};
use super::roster::{Need, need};
use super::rules::Rules;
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

impl Doctor<'_> {
    /// Only a report that names this grant and the pinned revision counts.
    pub(super) fn at_step(&mut self, rules: &Rules, target: &str, grant: &Grant, heard: Heard) -> Health {
        let pin = grant.steps.last().and_then(|step| rules.steps.get(*step)?.policy.as_ref());
        let pin = pin.and_then(|pin| self.scene.estate.pin_for(target, self.rollout.id(), pin));
        match pin.and_then(|pin| heard.report?.observed.on(&pin.name, &pin.revision)) {
            _ if heard.is_live() && heard.answer.is_none_or(|answer| answer.unbegun) => {
                Health::Bad(match self.scene.ocm {
                    Some(_) => "its Placement is not in place; if that lasts, the hub's log says why".into(),
                    None => "its agent has not reported on this step yet".into(),
                })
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

pub fn follow(rollout: &Rollout, rules: &Rules, target: &str, grant: &mut Grant, scene: &Scene, now: Time) -> Next {
    let (world, Some(mut work)) = (&scene.world, grant.work.clone()) else { return Next::End };
    let heard = Heard::of(world, target, grant);
    if is_called_off(rollout)
        || work.undoing != rollout.status.undoing
        || heard.is_declined(grant, now)
        || ocm::bar(rollout, scene).is_some()
    {
        return Next::End;
    } else if grant.turn == 0 {
        let lacks_order = |other: &String| {
            let theirs =
                world.ledger.grants.get(other).filter(|it| it.holder == grant.holder && it.state == GrantState::Active);
            theirs.is_some_and(|theirs| theirs.turn <= 1 && Heard::of(world, other, theirs).answer.is_none())
        };
        return if work.awaits.iter().any(lacks_order) { Next::Stay(None) } else { Next::Step(work.step) };
    }
    let connected = heard.report.and_then(|report| report.connection.since);
    let is_newly_back = heard.answer.is_none() && heard.is_live() && connected > work.since;
    let deadline = grant
        .deadline
        .max(connected.filter(|_| is_newly_back).max(scene.deaf_at).map(|since| since.plus(FIRST_WORD)))
        .unwrap_or(now);
    let mut step = Step { rollout, rules, target, scene, heard, work: &mut work, deadline, now };
    let next = if rollout.status.undoing { step.undo() } else { step.forward(grant) };
    grant.work = Some(work);
    next
}

struct Step<'a> {
    rollout: &'a Rollout,
    rules: &'a Rules,
    target: &'a str,
    scene: &'a Scene<'a>,
    heard: Heard<'a>,
    work: &'a mut Work,
    deadline: Time,
    now: Time,
}

impl Step<'_> {
    fn forward(&mut self, grant: &Grant) -> Next {
        let mut doctor =
            Doctor { rollout: self.rollout, scene: self.scene, now: self.now, wanted: &mut BTreeSet::new() };
        let (health, earlier) =
            (doctor.at_step(self.rules, self.target, grant, self.heard), self.work.healthy_since.take());
        self.work.message = if let Health::Failing(why) = &health { why.clone() } else { String::new() };
        let (last_lapse, shown_at) = match health {
            Health::Unknown => return Next::Stay(None),
            Health::Bad(why) | Health::Failing(why) => return self.wait_or_fail(&why),
            Health::Good { last_lapse, shown_at } => (last_lapse, shown_at),
        };
        let since = match earlier {
            Some(since) if last_lapse <= Some(since) => since,
            Some(_) if self.now > self.deadline => return self.wait_or_fail("its health lapsed during the soak"),
            _ => shown_at.max(last_lapse.unwrap_or_default().min(self.now)),
        };
        if self.rules.soak > 0 && shown_at.since(since) <= self.rules.soak {
            self.work.healthy_since = Some(since);
            return Next::Stay(Some(since.plus(self.rules.soak + 1)));
        }
        let step = self.work.step;
        self.work.took.resize(self.work.took.len().max(step + 1), 0);
        self.work.took[step] = self.work.since.map_or(0, |began| since.since(began).max(1));
        match need(self.rollout, self.rules, self.scene, self.target, false, step + 1) {
            Need::Step(next) | Need::Unjudged(next) => Next::Step(next),
            Need::Withdrawn(next) => {
                self.work.step = next;
                Next::End
            }
            Need::Nothing { .. } => self.end(WorkState::Done, ""),
        }
    }

    fn undo(&mut self) -> Next {
        let Heard { presence, report, answer } = self.heard;
        match (presence, answer.and_then(|answer| answer.left.as_ref())) {
            (Presence::Unknown, _) => Next::Stay(None),
            (Presence::Live, Some(left)) => self.end(WorkState::RolledBack, &left.join("; ")),
            (Presence::Live, None) if report.is_some_and(|report| !report.observed.undoes) => {
                self.end(WorkState::RolledBack, "whatever was changed, as its agent is too old to record that")
            }
            (Presence::Live, None) => self.wait_or_fail("its agent has not finished undoing"),
            _ => self.wait_or_fail("it is silent"),
        }
    }

    fn wait_or_fail(&mut self, why: &str) -> Next {
        if self.now <= self.deadline {
            return Next::Stay(Some(self.deadline.plus(1)));
        }
        let pin =
            self.rules.steps.get(self.work.step).and_then(|step| step.policy.as_ref()).filter(|_| !self.work.undoing);
        (self.work.unwell, self.work.policy) = (true, pin.map(|pin| pin.name.clone()).unwrap_or_default());
        let timeout = brief(self.rules.timeout(self.work.step, self.work.undoing));
        self.end(WorkState::Failed, &format!("not healthy within {timeout}: {why}"))
    }

    fn end(&mut self, state: WorkState, message: &str) -> Next {
        (self.work.state, self.work.since) = (state, Some(self.now));
        self.work.message =
            clip(message, if state == WorkState::RolledBack { 4 } else { 1 } * MAX_MESSAGE_BYTES).into();
        Next::End
    }
}
