//! The orders to pre-cache and to back up that a cluster's agent gets, and what it has made of them.

use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use crate::{Scene, World, cgu};

pub const PRECACHE: &str = "precache";
pub const BACKUP: &str = "backup";
/// The seconds that a backup may take on the cluster, and until the hub has heard of it.
pub const BACKUP_SECONDS: i64 = 480;
pub const BACKUP_PATIENCE: i64 = 1200;

/// `rollout` is the UID.
pub fn id(rollout: &str, kind: &str, since: Time) -> String {
    format!("{rollout}/{kind}/{}", since.0)
}

/// The progress, or `None` once it has succeeded.
pub fn result(world: &World, target: &str, id: &str) -> Result<Option<String>, (ErrandState, String)> {
    let observed = world.observed(target);
    match observed.and_then(|observed| observed.errand(id)) {
        None if observed.is_some_and(|it| !it.updates && !it.agent_version.is_empty()) => {
            Err((ErrandState::Failed, "its agent cannot do that; upgrade the agent".into()))
        }
        None => Ok(Some("its agent has not begun".into())),
        Some(ErrandReport { state: ErrandState::Active, message, .. }) => Ok(Some(message.clone())),
        Some(ErrandReport { state: ErrandState::Succeeded, .. }) => Ok(None),
        Some(ErrandReport { state, message, .. }) => Err((*state, message.clone())),
    }
}

pub(crate) fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> ObjectId {
    let metadata = ObjectName { namespace: namespace.into(), name: name.into() };
    ObjectId { kind: kind.into(), metadata, api_version: api_version.into() }
}

/// `outcomes` are the cluster's.
pub fn orders<'a>(
    target: &str,
    outcomes: impl IntoIterator<Item = (&'a String, &'a Work)>,
    scene: &Scene,
) -> Vec<Errand> {
    let outcomes = Vec::from_iter(outcomes);
    let awaiting = scene.errands.iter().filter(|(_, clusters)| clusters.contains_key(target));
    let upgrades = awaiting.filter_map(|(key, _)| scene.world.upgrades.get(key));
    let mut all = Vec::from_iter(upgrades.flat_map(|upgrade| cgu::errands_of(upgrade, target, scene)));
    for rollout in
        scene.rollouts.values().filter(|it| !it.phase().has_ended() && !it.status.undoing && !it.is_deleting())
    {
        let errand = |kind, work: &ErrandWork, seconds| Errand {
            id: id(rollout.id(), kind, work.since),
            rollout: rollout.key().to_string(),
            seconds,
            ..Errand::default()
        };
        let precache = outcomes
            .iter()
            .find(|(uid, _)| *uid == rollout.id())
            .map(|(_, work)| work)
            .and_then(|work| work.precache.as_deref())
            .filter(|it| !it.is_done);
        all.extend(precache.map(|work| {
            let spec = rollout.status.precache.clone().unwrap_or_default();
            let precache = Some(PrecacheOrder { spec, releases: work.releases.clone() });
            Errand { precache, ..errand(PRECACHE, work, precache_seconds(rollout)) }
        }));
        let granted = scene.world.ledger.held_by(target, rollout.id()).filter(|it| it.state == GrantState::Active);
        let backup = granted.and_then(|grant| grant.work.as_ref()?.backup.as_deref()).filter(|it| !it.is_done);
        all.extend(
            backup.map(|work| Errand { backup: Some(backup_of(rollout)), ..errand(BACKUP, work, BACKUP_SECONDS) }),
        );
    }
    all
}

pub(crate) fn precache_seconds(rollout: &Rollout) -> i64 {
    let stated = rollout.spec.pre_caching.as_ref().and_then(|it| it.timeout.as_ref()?.seconds().ok());
    stated.unwrap_or(4 * 3600)
}

fn backup_of(rollout: &Rollout) -> BackupOrder {
    use waveguide_policy::updates::{admin_acks, cluster_version, pools};
    let names = rollout.status.pinned.iter().map(|step| step.policy.name.clone());
    let updated = [cluster_version(), pools(), admin_acks()].into_iter().filter(|_| rollout.update().is_some());
    let objects = updated.map(|at| {
        let name = if at.name.is_empty() { "-" } else { &at.name };
        object(&at.resource.api_version, &at.resource.kind, &at.namespace, name)
    });
    BackupOrder { policies: names.filter(|name| !name.is_empty()).collect(), objects: objects.collect() }
}
