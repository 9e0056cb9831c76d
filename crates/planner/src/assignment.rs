//! What a target's Assignment should hold, given its policies and the ledger.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::Object;
use waveguide_api::resources::*;

use crate::{Scene, gate};

/// Beyond this many, the oldest outcomes of Rollouts that have ended are dropped.
const MAX_OUTCOMES: usize = 32;

/// By target and then by the Rollout's UID, outcomes that no grant carries.
pub type Outcomes = BTreeMap<String, BTreeMap<String, Work>>;

/// The policies that are bound to the target. While a Rollout changes it, that one's steps are as it pinned them.
pub fn policies(scene: &Scene, target: &str) -> Vec<AssignedPolicy> {
    let mut policies = scene.world.policies_of(target).to_vec();
    let Some((grant, holder)) = scene.world.ledger.of(target) else { return policies };
    if grant.state == GrantState::Active && grant.work.as_ref().is_some_and(|work| !work.undoing) && grant.turn > 0 {
        for (step, pin) in holder.pins.iter().enumerate() {
            match policies.iter_mut().find(|bound| bound.name == pin.name) {
                // What the user marked `enforce` stays theirs.
                Some(bound) if bound.action == Some(Action::Enforce) => {}
                Some(bound) => bound.clone_from(pin),
                None => policies.extend(grant.steps.contains(&step).then(|| pin.clone())),
            }
        }
    }
    policies
}

/// Writes the target's grant and outcomes. A grant's outcome and its revocation are thus stored together.
pub fn update(assignment: &mut Assignment, scene: &Scene, news: &Outcomes) {
    let (target, ledger) = (assignment.name().to_owned(), scene.world.ledger);
    assignment.spec.grant = gate::order(ledger, &target);
    let ended = ledger.of(&target).filter(|(grant, _)| grant.state == GrantState::Revoked);
    let ended = ended.and_then(|(grant, holder)| Some((&holder.rollout.uid, grant.work.as_deref()?)));
    for (uid, work) in news.get(&target).into_iter().flatten().chain(ended) {
        if assignment.outcomes.insert(uid.clone(), work.clone()).is_none() {
            forget_old(&mut assignment.outcomes, uid, scene);
        }
    }
}

fn forget_old(outcomes: &mut BTreeMap<String, Work>, newest: &str, scene: &Scene) {
    let known = BTreeMap::from_iter(scene.rollouts.values().map(|it| (it.id(), it.phase().has_ended())));
    outcomes.retain(|uid, work| uid == newest || work.unwell || scene.is_partial || known.contains_key(uid.as_str()));
    let ended = outcomes.iter().filter(|(uid, _)| *uid != newest && known.get(uid.as_str()) != Some(&false));
    let by_age = BTreeSet::from_iter(ended.map(|(uid, work)| (work.touched, work.since, uid.clone())));
    for (.., uid) in by_age.into_iter().take(outcomes.len().saturating_sub(MAX_OUTCOMES)) {
        outcomes.remove(&uid);
    }
}
