//! Grants for Rollouts, whose targets' progress lives in the grants themselves.

use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::{MAX_GRANTS, Sitting, Steps, release};
use crate::limits::Limits;
use crate::rollout::{self, Field, Next, Party, Rules, Watch};

fn begin(grant: &mut Grant, step: usize, field: &Field, start_by: Option<Time>, now: Time) {
    let Some(work) = &mut grant.work else { return };
    (work.step, work.touched, work.since, work.healthy_since) = (step, true, Some(now), None);
    (work.roll_call, work.acknowledged) = (0, false);
    work.awaits.clear();
    (grant.steps, grant.turn, grant.start_by) = (vec![step], grant.turn + 1, start_by);
    grant.deadline = Some(now.plus(field.rules.timeout(step, work.undoing)).plus(work.slack));
    grant.until = field.time_left(step).map(|seconds| now.plus(seconds));
}

impl Sitting<'_> {
    /// Moves on each target that the Rollout holds.
    pub(super) fn follow_rollout(&mut self, rollout: &Rollout, key: &str) -> Steps {
        let (rules, now, mut steps, mut wakes) = (Rules::of(rollout, self.survey), self.now, Steps::new(), Vec::new());
        let (Grants { grants, issued, .. }, world) = (&mut self.out.ledger, &self.scene.world);
        let has_trials = rules.has_nodes() && !key.is_empty();
        let given_up = rollout.is_joint().then(|| rollout::settle_jointly(grants, key, world, now));
        for target in given_up.into_iter().flatten() {
            grants.get_mut(&target).into_iter().for_each(|grant| release::end(grant, GrantState::Revoked, now));
        }
        let mut limits = has_trials.then(|| Limits::new(self.survey, world, &world.ledger.grants, now));
        let mut watch = limits.as_mut().map(|limits| Watch { limits, issued, calls: &mut self.out.calls });
        for (target, grant) in grants.iter_mut().filter(|(_, it)| it.holder == key && it.state == GrantState::Active) {
            match rollout::follow(rollout, &rules, target, grant, self.scene, watch.as_mut(), now) {
                Next::Stay(wake) => wakes.push(wake),
                Next::Step(step) => steps.push((target.clone(), step)),
                Next::End => release::end(grant, GrantState::Revoked, now),
            }
        }
        wakes.into_iter().for_each(|wake| self.wake_at(wake));
        steps
    }

    pub(super) fn serve_rollout(&mut self, mut field: Field, steps: Steps, limits: &mut Limits) {
        let (holder, now) = (field.holder(), self.now);
        for (target, step) in steps {
            let Some((id, grant)) = limits.terrain.id(&target).zip(self.out.ledger.grants.get_mut(&target)) else {
                continue;
            };
            let ask = field.ask(id, step);
            match limits.check_step(ask) {
                Ok(start_by) if !field.is_stopped() => {
                    begin(grant, step, &field, start_by, now);
                    let deadline = grant.deadline;
                    self.wake_at(deadline.map(|last| last.plus(1)));
                    self.note_waiver(&holder, ask);
                }
                _ => {
                    if let Some(work) = &mut grant.work {
                        work.step = step;
                        work.update.iter_mut().for_each(|update| update.leg = None);
                    }
                    release::end(grant, GrantState::Revoked, now);
                }
            }
        }
        if field.obstacle().is_some() || field.room() == 0 || !field.has_ready() {
            return;
        }
        field.find_order(self.survey, &self.scene.world, now);
        for &id in &field.order.clone().queue {
            if field.room() == 0 {
                break;
            } else if !field.is_due(id) {
                continue;
            }
            match field.offer(id, limits) {
                Ok(party) if self.out.ledger.grants.len() + party.members.len() > MAX_GRANTS => {}
                Ok(party) => self.admit(&mut field, &holder, party, limits),
                Err(refusal) => self.wake_at(refusal.opens()),
            }
        }
    }

    fn admit(&mut self, field: &mut Field, holder: &Holder, party: Party, limits: &mut Limits) {
        let (terrain, now, head) = (limits.terrain, self.now, party.members[0]);
        let standing =
            Vec::from_iter(party.members.iter().filter(|id| self.out.ledger.grants.contains_key(terrain.name(**id))));
        for id in &standing {
            let grant = self.out.ledger.grants.get_mut(terrain.name(**id));
            grant
                .filter(|it| it.state == GrantState::Standing)
                .into_iter()
                .for_each(|it| release::end(it, GrantState::Revoked, now));
        }
        // A rollout that only keeps a target as it is yields. The place is kept until its agent has stopped.
        if !standing.is_empty() {
            return field.reserve(&party);
        }
        let is_joint = field.rollout.is_joint();
        let awaited = if is_joint { vec![Vec::new(); party.members.len()] } else { party.awaited(limits) };
        for (&id, awaits) in party.members.iter().zip(awaited) {
            let head = if is_joint { party.top_of(id, limits).unwrap_or(id) } else { head };
            let (seat, status) = (field.seats[id], &field.rollout.status);
            let earlier = self.scene.outcome(terrain.name(id), field.rollout.id()).cloned().unwrap_or_default();
            let config = field.config_work(id, &party.members, &earlier, self.scene);
            let grant = self.issue(holder, id, limits);
            grant.work = Some(Box::new(Work {
                step: seat.step.into(),
                stage: field.rules.stages[seat.started.map_or(field.stage, usize::from)].name.clone(),
                attempt: status.attempt(),
                undoing: status.undoing,
                touched: earlier.touched,
                since: Some(now),
                head: if id == head { String::new() } else { terrain.name(head).into() },
                slack: if id == head || is_joint {
                    0
                } else {
                    field.rules.longest(field.seats[head].step.into(), status.undoing)
                },
                awaits: awaits.iter().map(|id| terrain.name(*id).into()).collect(),
                took: earlier.took,
                prepare: earlier.prepare,
                config,
                update: earlier
                    .update
                    .map(|it| Box::new(UpdateWork { leg: None, resumed: it.leg.or(it.resumed), ..*it })),
                precache: earlier.precache,
                ..Work::default()
            }));
            let is_unready =
                grant.work.as_ref().is_some_and(|work| rollout::is_unready(field.rollout, &field.rules, work));
            // A node that goes by itself, or at one instant with others, begins after a roll call.
            let is_called = is_joint || terrain.targets[id].is_node && party.members.len() == 1;
            if awaits.is_empty() && !is_called && !is_unready {
                begin(grant, seat.step.into(), field, party.start_by, now);
                let deadline = grant.deadline;
                self.wake_at(deadline.map(|last| last.plus(1)));
                self.note_waiver(holder, field.ask(id, seat.step.into()));
            }
        }
        field.start(&party, limits);
    }
}
