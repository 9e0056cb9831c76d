//! Grants for rollouts that name the targets they want, as a ClusterGroupUpgrade does.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::time::Span;
use waveguide_api::{Object, Time};

use super::{Claim, Heard, Sitting, Steps, Want, absence, release};
use crate::Presence;
use crate::cgu::first_contact;
use crate::limits::{Ask, Block, Limits, Waiver};
use crate::terrain::Id;

impl Claim {
    pub(super) fn seeks(&self) -> impl Iterator<Item = &String> {
        self.wants.iter().filter(|(_, want)| **want != Want::Stand).map(|(target, _)| target)
    }
}

/// What an upgrade asks of the limits for one cluster.
pub fn ask(upgrade: Option<&ClusterGroupUpgrade>, id: Id, target: &str) -> Ask {
    let seconds = upgrade.and_then(|it| Span(it.annotation(EXPECTED_DURATION)?.into()).seconds().ok());
    let is_first_contact = upgrade.is_some_and(|it| first_contact::is_any_of(it, target));
    Ask {
        id,
        seconds: seconds.unwrap_or(0),
        waiver: upgrade.map_or(Waiver::None, |it| Waiver::of(it, target, false)),
        is_first_contact,
    }
}

fn begin(grant: &mut Grant, claim: &Claim, step: usize, ask: Ask, start_by: Option<Time>, now: Time) {
    grant.steps.retain(|earlier| claim.undone.get(earlier).is_none_or(|by| *by > step));
    grant.steps.push(step);
    grant.turn += u32::from(start_by.is_some());
    (grant.start_by, grant.until) = (start_by, (ask.seconds > 0).then(|| now.plus(ask.seconds)));
}

impl Sitting<'_> {
    /// Ends the grants that the claim no longer wants. `held` are the targets of its grants.
    pub(super) fn follow_claim(&mut self, claim: &Claim, held: &[&String], sought: &BTreeSet<&String>) -> Steps {
        let (world, now, mut steps) = (&self.scene.world, self.now, Steps::new());
        for &target in held {
            let Some(grant) = self.out.ledger.grants.get_mut(target).filter(|it| it.state != GrantState::Revoked)
            else {
                continue;
            };
            // A cluster that was offline took nothing down. Now that it is back, it must pass the limits.
            let is_back = grant.idle && world.presence(target) == Presence::Live;
            match claim.wants.get(target) {
                Some(Want::Stand) if !sought.contains(target) => release::end(grant, GrantState::Standing, now),
                Some(Want::Enter | Want::Step(_))
                    if is_back || Heard::of(world, target, grant).is_declined(grant, now) =>
                {
                    release::end(grant, GrantState::Revoked, now);
                }
                Some(Want::Step(step)) if !grant.idle && !grant.steps.contains(step) => {
                    steps.push((target.clone(), *step))
                }
                Some(Want::Enter | Want::Step(_)) => {}
                _ => release::end(grant, GrantState::Revoked, now),
            }
            if grant.state != GrantState::Revoked {
                grant.deadline = claim.deadline;
            }
        }
        steps
    }

    pub(super) fn serve_claim(&mut self, claim: &Claim, steps: Steps, limits: &mut Limits) {
        let (world, now) = (self.scene.world, self.now);
        let upgrade = world.upgrades.get(&claim.holder.rollout.key()).map(|upgrade| &**upgrade);
        for (target, step) in steps {
            let Some((id, grant)) = limits.terrain.id(&target).zip(self.out.ledger.grants.get_mut(&target)) else {
                continue;
            };
            let ask = ask(upgrade, id, &target);
            match limits.check_step(ask) {
                Ok(start_by) => {
                    begin(grant, claim, step, ask, start_by, now);
                    self.note_waiver(&claim.holder, ask);
                }
                Err(_) => release::end(grant, GrantState::Revoked, now),
            }
        }
        for target in claim.seeks() {
            let is_open = !self.out.ledger.grants.contains_key(target) && absence(&world, target).is_none();
            let Some(id) = limits.terrain.id(target).filter(|_| is_open) else { continue };
            // An offline cluster gets its order ahead of time only if no limit could object when it is back.
            let idle = world.presence(target) != Presence::Live && limits.terrain.targets[id].is_limited();
            let ask = ask(upgrade, id, target);
            match limits.check_claim(ask) {
                // Its agent would decline it, again and again until the batch has timed out.
                Ok(_) if claim.deadline.is_some_and(|deadline| deadline <= now) => {}
                Ok(start_by) => {
                    let grant = self.issue(&claim.holder, id, limits);
                    (grant.deadline, grant.idle) = (claim.deadline, idle);
                    if !idle {
                        limits.take(id);
                        if let Some(Want::Step(step)) = claim.wants.get(target) {
                            begin(grant, claim, *step, ask, start_by, now);
                            self.note_waiver(&claim.holder, ask);
                        }
                    }
                }
                Err(block) => self.refuse(claim, target, limits.impossible(ask).unwrap_or(block)),
            }
        }
    }

    fn refuse(&mut self, claim: &Claim, target: &str, block: Block) {
        self.out.held.entry(claim.holder.rollout.uid.clone()).or_default().insert(target.into(), block.reason());
        self.wake_at(block.opens());
    }
}
