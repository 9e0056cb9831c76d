//! When a grant ends, and when its lock, budget and route are free again.

use std::collections::BTreeSet;

use waveguide_api::Time;
use waveguide_api::resources::*;

use super::Sitting;
use crate::Presence;
use crate::limits::{HEALING, Limits};

pub(super) fn end(grant: &mut Grant, state: GrantState, now: Time) {
    grant.state = state;
    if grant.since.is_some() && !grant.idle {
        grant.ended.get_or_insert(now);
    }
    if let Some(work) = grant.work.as_mut().filter(|work| work.state == WorkState::Working) {
        (work.state, work.since, work.healthy_since) = (WorkState::Resting, Some(now), None);
        // A cluster goes on with a hop whoever withdraws, and so stays down until it is at rest.
        work.unwell |= work.update.as_ref().is_some_and(|update| update.is_open());
        work.awaits.clear();
        work.message.clear();
    }
}

impl Sitting<'_> {
    /// Time alone frees nothing: a revoked grant lasts until no agent can be acting on it.
    pub(super) fn release(&mut self) {
        let (world, ledger) = (&self.scene.world, &self.out.ledger);
        let is_near = |target: &str| matches!(world.presence(target), Presence::Live | Presence::Unknown);
        let busy = ledger
            .grants
            .iter()
            .filter(|(target, it)| it.work.is_some() && (it.state == GrantState::Active || is_near(target)));
        let heads =
            BTreeSet::from_iter(busy.filter_map(|(_, grant)| Some((&grant.work.as_ref()?.head, &grant.holder))));

        let (mut free, mut limits, mut wake) = (Vec::new(), None, Vec::new());
        for (target, grant) in &ledger.grants {
            // A deleted cluster's name may have gone to a node.
            let commits = ledger.holders.get(&grant.holder).is_some_and(|holder| holder.commit.is_some());
            let is_same_kind = |id: &usize| commits || !self.survey.terrain.targets[*id].is_node;
            let Some(id) = self.survey.terrain.id(target).filter(is_same_kind) else {
                free.push((target.clone(), true));
                continue;
            };
            let is_unsent = grant.steps.is_empty() || self.survey.sites[id].presence == Presence::NeverJoined;
            let is_over = match grant.state {
                GrantState::Active => false,
                GrantState::Standing => !grant.idle,
                GrantState::Revoked => {
                    let uid = ledger.holders.get(&grant.holder).map_or("", |holder| &holder.rollout.uid);
                    (is_unsent || world.observed(target).is_some_and(|observed| observed.has_stopped(&grant.id)))
                        && grant.work.as_deref().is_none_or(|work| self.scene.outcome(target, uid) == Some(work))
                        && !heads.contains(&(target, &grant.holder))
                }
            };
            let patience =
                grant.ended.map(|ended| ended.plus(HEALING)).filter(|end| is_over && !is_unsent && self.now < *end);
            if patience.is_some()
                && !limits
                    .get_or_insert_with(|| Limits::new(self.survey, world, &ledger.grants, self.now))
                    .has_healed(id)
            {
                wake.push(patience);
            } else if is_over {
                free.push((target.clone(), grant.state == GrantState::Revoked));
            }
        }
        wake.into_iter().for_each(|time| self.wake_at(time));
        for (target, is_gone) in free {
            match self.out.ledger.grants.get_mut(&target).filter(|_| !is_gone) {
                Some(grant) => (grant.idle, grant.ended, grant.since) = (true, None, None),
                None => _ = self.out.ledger.grants.remove(&target),
            }
        }
    }
}
