//! What a target's Assignment should hold, given its policies and the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use crate::{Scene, cgu, errands, gate, rollout};

/// Beyond this many, the oldest outcomes of Rollouts that have ended are dropped.
pub(crate) const MAX_OUTCOMES: usize = 32;

/// By target and then by the Rollout's UID, outcomes that no grant carries.
pub type Outcomes = BTreeMap<String, BTreeMap<String, Work>>;

/// The policies that are bound to the target. While a Rollout changes it, that one's steps are as it pinned them.
pub fn policies(scene: &Scene, target: &str) -> Vec<AssignedPolicy> {
    with_pins(scene.world.policies_of(target).to_vec(), scene, target)
}

fn with_pins(mut policies: Vec<AssignedPolicy>, scene: &Scene, target: &str) -> Vec<AssignedPolicy> {
    let Some((grant, holder)) = scene.world.ledger.of(target) else { return policies };
    if grant.state == GrantState::Active
        && grant.work.as_ref().is_some_and(|work| !work.undoing && (grant.turn > 0 || work.backup.is_some()))
    {
        for (step, pin) in holder.pins.iter().enumerate().filter(|(_, pin)| !pin.name.is_empty()) {
            let Some(own) = scene.pin_for(target, &holder.rollout.uid, pin) else { continue };
            let own = AssignedPolicy { action: pin.action, ..own.clone() };
            match policies.iter_mut().find(|bound| bound.name == pin.name) {
                // What the user marked `enforce` stays theirs.
                Some(bound) if bound.action == Some(Action::Enforce) => {}
                Some(bound) => *bound = own,
                None => policies.extend(grant.steps.contains(&step).then_some(own)),
            }
        }
    }
    policies
}

/// Writes the target's policies, and keeps what their hub templates gave before for each Rollout that pinned that.
///
/// A policy that is not ready stays as it was, and is returned: no grant but a Rollout's may enforce it meanwhile.
pub fn set_policies(
    assignment: &mut Assignment,
    scene: &Scene,
    is_ready: impl Fn(&AssignedPolicy) -> bool,
) -> Vec<String> {
    let (target, mut unready) = (assignment.name().to_owned(), Vec::new());
    let latest = Vec::from_iter(scene.world.policies_of(&target).iter().filter_map(|bound| {
        if is_ready(bound) {
            return Some(bound.clone());
        }
        unready.push(bound.name.clone());
        // A policy that has just become `enforce` must not enforce what it said before.
        assignment.latest(&bound.name).map(|old| AssignedPolicy {
            action: if old.action == bound.action { old.action } else { Some(Action::Inform) },
            ..old.clone()
        })
    }));
    let mut pinned = if scene.is_partial { assignment.pinned.clone() } else { BTreeMap::new() };
    let may_run = |it: &&Arc<Rollout>| {
        it.status.started_at.is_some() && ![RolloutPhase::Complete, RolloutPhase::RolledBack].contains(&it.phase())
    };
    for rollout in scene.rollouts.values().filter(may_run) {
        let pins = rollout.status.pinned.iter().map(|step| &step.policy).filter(|pin| !pin.source.is_empty());
        let own = pins.filter_map(|pin| assignment.rendering_of(rollout.id(), pin));
        let kept = Vec::from_iter(
            own.filter(|own| latest.iter().all(|it| (&it.content, &it.source) != (&own.content, &own.source))).cloned(),
        );
        pinned.extend((!kept.is_empty()).then(|| (rollout.id().into(), kept)));
    }
    let policies = with_pins(latest.clone(), scene, &target);
    assignment.displaced = latest.into_iter().filter(|it| !it.source.is_empty() && !policies.contains(it)).collect();
    (assignment.spec.policies, assignment.pinned) = (policies, pinned);
    unready
}

/// Writes the target's grant and outcomes. A grant's outcome and its revocation are thus stored together.
pub fn update(assignment: &mut Assignment, scene: &Scene, news: &Outcomes) {
    let (target, ledger) = (assignment.name().to_owned(), scene.world.ledger);
    let earlier = std::mem::replace(&mut assignment.spec.grant, gate::order(ledger, &target));
    if let Some(order) = &mut assignment.spec.grant {
        // A template that has gone withdraws nothing.
        let kept = earlier.filter(|it| it.id == order.id).and_then(|it| it.work);
        order.work = cgu::work_order(scene, &target).map(Box::new).or(kept);
    }
    let ended = ledger.of(&target).filter(|(grant, _)| grant.state == GrantState::Revoked);
    let ended = ended.and_then(|(grant, holder)| Some((&holder.rollout.uid, grant.work.as_deref()?)));
    for (uid, work) in news.get(&target).into_iter().flatten().chain(ended) {
        if assignment.outcomes.insert(uid.clone(), work.clone()).is_none() {
            forget_old(&mut assignment.outcomes, uid, scene);
        }
    }
    if !scene.is_partial {
        assignment.spec.errands = errands::orders(&target, &assignment.outcomes, scene);
    }
    let key = Key::global(target);
    let node = scene.nodes.get(&key).filter(|_| !scene.world.clusters.contains_key(&key));
    // A Rollout that cannot be read may still want its image.
    if !scene.is_partial || assignment.spec.node.is_none() {
        assignment.spec.node = node.map(|node| Box::new(rollout::node_orders(node, &assignment.outcomes, scene)));
    }
}

fn forget_old(outcomes: &mut Works, newest: &str, scene: &Scene) {
    let known = BTreeMap::from_iter(scene.rollouts.values().map(|it| (it.id(), it.phase().has_ended())));
    outcomes.retain(|uid, work| uid == newest || work.unwell || scene.is_partial || known.contains_key(uid.as_str()));
    let ended = outcomes.iter().filter(|(uid, _)| *uid != newest && known.get(uid.as_str()) != Some(&false));
    let by_age = BTreeSet::from_iter(ended.map(|(uid, work)| (work.touched, work.since, uid.clone())));
    for (.., uid) in by_age.into_iter().take(outcomes.len().saturating_sub(MAX_OUTCOMES)) {
        outcomes.remove(&uid);
    }
}
