//! The grants that are in force on a hub whose ledger was never stored, or that TALM has run on since.

use std::collections::BTreeMap;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use super::mirror::Mirror;
use super::names::Namer;
use super::placers::named;
use crate::{Scene, cgu};

/// The ledger, with a grant for each cluster that an upgrade's objects are changing.
///
/// TALM lets two upgrades enforce on one cluster. The oldest that is at work there gets it, or else the newest.
pub fn take_over(scene: &Scene, mirror: &Mirror) -> Grants {
    let (mut ledger, mut found) = (scene.world.ledger.clone(), Vec::new());
    for cgu in scene.world.upgrades.values() {
        let members = BTreeMap::from_iter(cgu.status.members().map(|(name, member)| (name.as_str(), member)));
        let is_running = cgu.status.phase() == Phase::InProgress;
        for (cluster, steps) in enforced(cgu, mirror) {
            let is_complete =
                || cgu.status.clusters.iter().any(|it| it.name == cluster && it.state == Some(OutcomeState::Complete));
            let state = match members.get(cluster).filter(|_| is_running) {
                Some(member) if member.state != Some(MemberState::Completed) => GrantState::Active,
                Some(_) => GrantState::Standing,
                None if !is_running && !cgu.spec.deletes_objects() && is_complete() => GrantState::Standing,
                None => GrantState::Revoked,
            };
            let age = if state == GrantState::Active { cgu.created().0 } else { -cgu.created().0 };
            found.push(((state, age), cgu, cluster, steps));
        }
    }
    found.sort_by_key(|(rank, ..)| *rank);
    let mut keys = BTreeMap::from_iter(ledger.holders.iter().map(|(key, it)| (it.rollout.uid.clone(), key.clone())));
    for ((state, _), cgu, cluster, steps) in found {
        if ledger.grants.contains_key(cluster) {
            continue;
        }
        ledger.issued += 1;
        let holder = keys.entry(cgu.id().into()).or_insert_with(|| ledger.issued.to_string()).clone();
        ledger.holders.entry(holder.clone()).or_insert_with(|| cgu::holder(cgu));
        let began = cgu.status.status.as_ref().and_then(|progress| progress.current_batch_started_at);
        let (id, idle) = (format!("{}-{}", ledger.epoch, ledger.issued), state == GrantState::Standing);
        let since = began.filter(|_| !idle && !scene.topologies.is_empty());
        ledger.grants.insert(cluster.into(), Grant { id, holder, state, steps, idle, since, ..Grant::default() });
    }
    ledger
}

/// By cluster, the steps that the upgrade's objects enforce.
fn enforced<'a>(cgu: &ClusterGroupUpgrade, mirror: &'a Mirror) -> BTreeMap<&'a str, Vec<usize>> {
    let (namer, mut all) = (Namer::Upgrade(cgu, &cgu.status), BTreeMap::<_, Vec<_>>::new());
    for (step, policy) in cgu.status.managed_policies_for_upgrade.iter().enumerate() {
        let Some(name) = namer.recorded(&namer.placement(&policy.key())) else { continue };
        let key = Key::new(&policy.namespace, name);
        let mut clusters = named(mirror.placements.get(&key));
        clusters.extend(named(mirror.rules.get(&key)));
        clusters.into_iter().for_each(|cluster| all.entry(cluster).or_default().push(step));
    }
    for work in mirror.works.of(&namer.owner()).filter(|_| cgu.status.phase() == Phase::InProgress) {
        let is_its = |template: &String| namer.recorded(&namer.work(template)).as_deref() == Some(work.name());
        all.entry(work.ns()).or_default().extend(cgu.spec.manifest_work_templates.iter().position(is_its));
    }
    all
}
