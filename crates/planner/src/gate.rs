//! The gate: from what all rollouts want to which of them may change each target.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::Time;
use waveguide_api::resources::*;

use crate::{Presence, Reason, Wait, World};

/// All that one rollout wants. A grant of its that is not listed is revoked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub holder: Holder,
    pub wants: BTreeMap<String, Want>,
    pub deadline: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// The target's lock, with nothing enforced yet.
    Enter,
    /// The lock, with this step enforced as well as those before.
    Step(usize),
    /// To keep enforcing what it has, unless another rollout wants the target. This takes no new lock.
    Stand,
}

/// The next ledger. `claims` are those of every rollout, oldest first.
pub fn settle(world: &World, claims: &[Claim]) -> Grants {
    let mut ledger = world.ledger.clone();
    let claim_of = |holder: &Holder| claims.iter().find(|claim| claim.holder.rollout.uid == holder.rollout.uid);
    let holders: BTreeMap<&String, &Claim> =
        world.ledger.holders.iter().filter_map(|(key, holder)| Some((key, claim_of(holder)?))).collect();
    let sought: BTreeSet<&String> = claims.iter().flat_map(Claim::seeks).collect();

    ledger.grants.retain(|target, grant| {
        let claim = holders.get(&grant.holder).filter(|_| grant.state != GrantState::Revoked);
        grant.state = match claim.and_then(|claim| claim.wants.get(target)) {
            Some(Want::Stand) if !sought.contains(target) => GrantState::Standing,
            Some(Want::Enter | Want::Step(_)) => GrantState::Active,
            _ => GrantState::Revoked,
        };
        if let Some(claim) = claim.filter(|_| grant.state != GrantState::Revoked) {
            claim.apply(target, grant);
        }
        !is_over(world, target, grant)
    });

    for claim in claims {
        let mut key = holders.iter().find(|(_, held)| std::ptr::eq(**held, claim)).map(|(key, _)| (*key).clone());
        for target in claim.seeks() {
            if ledger.grants.contains_key(target) || absence(world, target).is_some() {
                continue;
            }
            ledger.issued += 1;
            let holder = key.get_or_insert_with(|| ledger.issued.to_string()).clone();
            ledger.holders.entry(holder.clone()).or_insert_with(|| claim.holder.clone());
            let mut grant = Grant { id: format!("{}-{}", ledger.epoch, ledger.issued), holder, ..Grant::default() };
            claim.apply(target, &mut grant);
            ledger.grants.insert(target.clone(), grant);
        }
    }

    let in_use: BTreeSet<&String> = ledger.grants.values().map(|grant| &grant.holder).collect();
    ledger.holders.retain(|key, _| in_use.contains(key));
    ledger
}

impl Claim {
    fn seeks(&self) -> impl Iterator<Item = &String> {
        self.wants.iter().filter(|(_, want)| **want != Want::Stand).map(|(target, _)| target)
    }

    fn apply(&self, target: &str, grant: &mut Grant) {
        grant.deadline = self.deadline;
        if let Some(Want::Step(step)) = self.wants.get(target)
            && !grant.steps.contains(step)
        {
            grant.steps.push(*step);
        }
    }
}

/// Time alone frees nothing: a revoked grant lasts until no agent can be acting on it.
fn is_over(world: &World, target: &str, grant: &Grant) -> bool {
    let presence = world.presence(target);
    let never_sent = grant.steps.is_empty() || presence == Presence::NeverJoined;
    let stopped = || world.observed(target).is_some_and(|observed| observed.has_stopped(&grant.id));
    presence == Presence::Deleted || grant.state == GrantState::Revoked && (never_sent || stopped())
}

/// Why no rollout can admit or move a target for now.
pub(crate) fn absence(world: &World, target: &str) -> Option<Wait> {
    match world.presence(target) {
        Presence::Unknown => Some(Reason::Reconnecting.because("the hub has restarted, and its agent is not back yet")),
        Presence::Deleted => Some(Reason::Deleted.because("it was deleted from the fleet, so it will time out")),
        _ => None,
    }
}

/// What keeps a rollout from holding a target. `None` if it does hold it.
pub fn obstacle(world: &World, target: &str, rollout: &str) -> Option<Wait> {
    let Some((grant, holder)) = world.ledger.of(target) else {
        return absence(world, target).or_else(|| Some(Reason::Starting.because("it is about to be admitted")));
    };
    let other = holder.rollout.key();
    match grant.state {
        GrantState::Active if holder.rollout.uid == rollout => None,
        GrantState::Active => Some(Reason::HeldByRollout.because(format!("the rollout {other} is changing it"))),
        GrantState::Standing | GrantState::Revoked => absence(world, target).or_else(|| {
            Some(Reason::AwaitingStop.because(format!("its agent has not confirmed that it stopped enforcing {other}")))
        }),
    }
}

/// Whether a rollout may still be enforcing on a target whose agent can be expected to answer.
pub fn is_winding_down(world: &World, rollout: &str) -> bool {
    let own = |grant: &Grant| world.ledger.holders.get(&grant.holder).is_some_and(|held| held.rollout.uid == rollout);
    let mut held = world.ledger.grants.iter().filter(|(_, grant)| own(grant));
    held.any(|(target, _)| matches!(world.presence(target), Presence::Live | Presence::Unknown))
}

/// A target's grant as its agent gets it. One that has enforced nothing is not worth a message.
pub fn order(ledger: &Grants, target: &str) -> Option<GrantOrder> {
    let (grant, holder) = ledger.of(target).filter(|(grant, _)| !grant.steps.is_empty())?;
    Some(GrantOrder {
        id: grant.id.clone(),
        rollout: holder.rollout.to_string(),
        enforce: grant.steps.iter().filter_map(|step| holder.steps.get(*step).cloned()).collect(),
        start_by: grant.deadline,
        deadline: grant.deadline,
        revoked: grant.state == GrantState::Revoked,
    })
}
