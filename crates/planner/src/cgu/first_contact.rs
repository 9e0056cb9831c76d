//! The upgrade that takes a site from its first contact to `ztp-done`.

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Labels, Object, names};

use super::Notice;
use crate::ocm::Mirror;
use crate::{Objects, Presence, Reason, Wait, World};

/// An annotation of the upgrade: the [`Identity::new_site`] that it is for.
pub const JOIN: &str = "waveguide.dev/join";
/// Each is a rollout of its own in the ledger, which must fit an etcd value.
pub const MOST_AT_ONCE: usize = 1000;

#[derive(Debug, PartialEq)]
pub enum Contact {
    /// It is done, has not joined, or has its upgrade.
    Nothing,
    Waits(Wait),
    /// Its upgrade is of an earlier cluster or installation, and must go first.
    Replaces,
    Begins(Box<ClusterGroupUpgrade>),
}

pub fn key(cluster: &str) -> Key {
    Key::new(ZTP_NAMESPACE, cluster)
}

/// Whether the upgrade is the first contact of that cluster.
pub fn is_of(upgrade: &ClusterGroupUpgrade, cluster: &str) -> bool {
    upgrade.ns() == ZTP_NAMESPACE && upgrade.name() == cluster && upgrade.annotation(JOIN).is_some()
}

/// The same on either back end. TALM's has no annotation, and its cluster is its controller.
pub(crate) fn is_any_of(upgrade: &ClusterGroupUpgrade, cluster: &str) -> bool {
    let mut owners = upgrade.metadata.owner_references.iter().flatten();
    is_of(upgrade, cluster)
        || (upgrade.ns(), upgrade.name()) == (ZTP_NAMESPACE, cluster)
            && owners.any(|it| it.kind == ManagedCluster::KIND && it.name == cluster && it.controller == Some(true))
}

/// The labels and annotations that a cluster lacks, given what its agent reports, as a merge patch.
pub fn marks(cluster: &ManagedCluster, report: &TargetReport) -> Option<Value> {
    let (has, claims) = (cluster.label_map(), &report.observed.cluster.claims);
    let claim = |name: &str| claims.iter().find(|claim| claim.name == name).map(|claim| claim.value.as_str());
    let version = claim("version.openshift.io");
    let parts = |count| version.map(|version| Vec::from_iter(version.split('.').take(count)).join("."));
    let facts = [claim("id.openshift.io").map(String::from), version.map(String::from), parts(1), parts(2)];
    let mut labels =
        Labels::from_iter(FACT_LABELS.iter().zip(facts).filter_map(|(key, value)| Some(((*key).into(), value?))));
    if version.is_some() && has.get("vendor").is_some_and(|vendor| vendor == AUTO_DETECT) {
        labels.insert("vendor".into(), "OpenShift".into());
    }
    let state = match SiteState::of(cluster) {
        // It joined an older hub, or its object was replaced whole. Neither asks for a first contact.
        None if report.identity.new_site.is_empty() => {
            labels.extend((!has.contains_key(ZTP_DONE)).then(|| (ZTP_DONE.into(), String::new())));
            Some(SiteState::Adopted)
        }
        None => Some(SiteState::Configured),
        Some(SiteState::New) if has.contains_key(ZTP_DONE) => Some(SiteState::Configured),
        Some(_) => None,
    };
    labels.retain(|key, value| has.get(key) != Some(value) && names::label_value(value).is_ok());
    let annotations = Labels::from_iter(state.map(|state| (SITE_STATE.into(), state.to_string())));
    (!labels.is_empty() || state.is_some()).then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// The cluster's inform policies that have a wave, in order, and the names of those that have none.
pub fn waves(world: &World, cluster: &str) -> Result<(Vec<String>, Vec<String>), Wait> {
    by_wave(world.policies_of(cluster), |key| world.policies.get(key)?.annotation(WAVE))
}

fn by_wave<'a>(
    policies: &[AssignedPolicy],
    wave: impl Fn(&Key) -> Option<&'a str>,
) -> Result<(Vec<String>, Vec<String>), Wait> {
    let (mut waved, mut left_out) = (Vec::new(), Vec::new());
    for bound in policies.iter().filter(|bound| bound.action != Some(Action::Enforce)) {
        let key = Key::from_dotted(&bound.name).unwrap_or_default();
        match wave(&key).map(|wave| (wave, wave.trim().parse::<i64>())) {
            None => left_out.push(key.to_string()),
            Some((_, Ok(wave))) => waved.push((wave, key.name)),
            Some((wave, Err(_))) => {
                let wave = waveguide_api::clip(wave, 40);
                return Err(Reason::Invalid
                    .because(format!("the Policy {key} has the wave {wave:?}, which is no whole number")));
            }
        }
    }
    waved.sort();
    Ok((waved.into_iter().map(|(_, name)| name).collect(), left_out))
}

/// Why what the hub holds may not be all that a source declares. A site that nothing has declared, or that no policy
/// is for, may be in a commit that has failed; `is_known` says that it is neither.
fn unsynced(source: &GitSource, is_known: bool) -> Option<Wait> {
    let status = &source.status;
    let is_behind = status.commit.is_empty()
        || !status.applying.is_empty()
        || status.observed_generation != source.metadata.generation
        || source.requested() > status.syncs;
    let has_failed = source.synced().is_some_and(|it| !it.is_true() && status.pending_prune.is_none());
    let why = || source.synced().filter(|_| has_failed).map(|it| format!(" ({})", it.message)).unwrap_or_default();
    (!source.spec.suspend && (is_behind || has_failed && !is_known))
        .then(|| Reason::AwaitingPolicies.because(format!("the GitSource {} has not synced{}", source.name(), why())))
}

/// Whether someone has said what the site is: it has labels beyond the hub's own, and a policy with a wave.
fn is_known(cluster: &ManagedCluster, world: &World) -> bool {
    let is_hubs = |key: &str| FACT_LABELS.contains(&key) || ["name", CLUSTER_SET_LABEL, ZTP_RUNNING].contains(&key);
    !cluster.label_map().keys().all(|key| is_hubs(key))
        && waves(world, cluster.name()).is_ok_and(|(waved, _)| !waved.is_empty())
}

/// Why a Placement that is meant for the site, and that places a policy with a wave, can select nothing.
fn unplaced(placement: &Placement, cluster: &ManagedCluster, world: &World) -> Option<Wait> {
    let is_fault = |it: &&Condition| {
        ["NoManagedClusterSetBindings", "NoIntersection", "Misconfigured"].contains(&it.reason.as_str())
    };
    let (fault, predicates) = (placement.status.conditions.iter().find(is_fault)?, &placement.spec.predicates);
    let is_meant = predicates.is_empty()
        || predicates.iter().any(|it| it.required_cluster_selector.label_selector.matches(cluster.label_map()));
    let mut policies = world
        .policies
        .values()
        .filter(|it| it.ns() == placement.ns() && !it.spec.disabled && it.annotation(WAVE).is_some());
    (is_meant && policies.any(|policy| policy.status.placement.iter().any(|by| by.placement == placement.name())))
        .then(|| Reason::AwaitingPolicies.because(format!("the Placement {}: {}", placement.key(), fault.message)))
}

/// What the hub holds, besides the [`World`], that a site's policies come from.
#[derive(Clone, Copy)]
pub struct Origins<'a> {
    pub sources: &'a Objects<GitSource>,
    pub placements: &'a Objects<Placement>,
}

/// `running` counts the first contacts that have not ended.
pub fn consider(cluster: &ManagedCluster, world: &World, origins: Origins, running: usize) -> Contact {
    let name = cluster.name();
    let report = world.reports.get(&cluster.key());
    let Some(report) = report.filter(|_| !cluster.label_map().contains_key(ZTP_DONE) && !cluster.is_deleting()) else {
        return Contact::Nothing;
    };
    if let Some(upgrade) = world.upgrades.get(&key(name)) {
        let is_stale = is_of(upgrade, name)
            && (!upgrade.is_owned_by(cluster) || upgrade.annotation(JOIN) != Some(&report.identity.new_site));
        return if is_stale && !upgrade.is_deleting() { Contact::Replaces } else { Contact::Nothing };
    }
    let awaiting = |why: &str| Contact::Waits(Reason::AwaitingPolicies.because(why));
    if world.presence(name) != Presence::Live || cluster.available() != Some(true) {
        return Contact::Waits(Reason::Offline.because("it begins once the cluster is available"));
    } else if marks(cluster, report).is_some() || cluster.spec.taints.iter().any(Taint::is_built_in) {
        return awaiting("the hub has yet to label it with what its agent reports");
    } else if !world.policies_of(name).iter().all(AssignedPolicy::is_rendered) {
        return awaiting("the hub has yet to render its policies");
    }
    let is_known = is_known(cluster, world);
    let unplaced = || origins.placements.values().find_map(|placement| unplaced(placement, cluster, world));
    if let Some(wait) = origins.sources.values().find_map(|source| unsynced(source, is_known)).or_else(unplaced) {
        return Contact::Waits(wait);
    }
    match waves(world, name) {
        Err(wait) => Contact::Waits(wait),
        Ok(_) if running >= MOST_AT_ONCE => crowded(),
        Ok((policies, left_out)) => {
            let mut upgrade = upgrade(cluster, policies);
            let left_out = (!left_out.is_empty()).then(|| (LEFT_OUT.into(), left_out.join(", ")));
            upgrade.metadata.annotations =
                Some(left_out.into_iter().chain([(JOIN.into(), report.identity.new_site.clone())]).collect());
            Contact::Begins(Box::new(upgrade))
        }
    }
}

fn crowded() -> Contact {
    Contact::Waits(Reason::Concurrency.because(format!("{MOST_AT_ONCE} other sites are at their first contact")))
}

/// Like [`consider`], by TALM's rules.
pub fn consider_on_ocm(cluster: &ManagedCluster, world: &World, mirror: &Mirror, running: usize) -> Contact {
    let name = cluster.name();
    if cluster.label_map().contains_key(ZTP_DONE) || cluster.is_deleting() || world.upgrades.contains_key(&key(name)) {
        return Contact::Nothing;
    } else if cluster.available() != Some(true) {
        return Contact::Waits(Reason::Offline.because("it begins once the cluster is available"));
    }
    match by_wave(mirror.copies_of(name), |policy| mirror.copies.get(&Key::new(name, policy.dotted()))?.wave.as_deref())
    {
        Err(wait) => Contact::Waits(wait),
        Ok(_) if mirror.has_ledger && running >= MOST_AT_ONCE => crowded(),
        Ok((policies, _)) => {
            let mut upgrade = upgrade(cluster, policies);
            upgrade.metadata.owner_references.iter_mut().flatten().for_each(|it| it.block_owner_deletion = Some(true));
            upgrade.metadata.finalizers = Some(vec![CGU_FINALIZER.into()]);
            Contact::Begins(Box::new(upgrade))
        }
    }
}

/// What an operator should know of a new upgrade, if anything.
pub fn notice(upgrade: &ClusterGroupUpgrade) -> Option<Notice> {
    let note = match upgrade.annotation(LEFT_OUT) {
        Some(names) => format!(" leaves out these policies, as they have no {WAVE}: {names}"),
        None if upgrade.spec.managed_policies.is_empty() => {
            " has nothing to do: no policy with a wave is placed on the site".into()
        }
        None => return None,
    };
    Some(super::events::without_wave(upgrade, &note))
}

pub fn running(world: &World) -> usize {
    let all = world.upgrades.range(key("")..).take_while(|(key, _)| key.namespace == ZTP_NAMESPACE);
    // One that is invalid holds no grant, and may stay so for long.
    all.filter(|(_, upgrade)| !upgrade.status.phase().has_ended() && upgrade.status.objection().is_none()).count()
}

fn upgrade(cluster: &ManagedCluster, managed_policies: Vec<String>) -> ClusterGroupUpgrade {
    let label = |key: &str| Labels::from([(key.into(), String::new())]);
    let mut upgrade = ClusterGroupUpgrade::at(&key(cluster.name()));
    let owner = waveguide_api::meta::OwnerReference { controller: Some(true), ..cluster.as_owner() };
    upgrade.metadata.owner_references = Some(vec![owner]);
    let spec = &mut upgrade.spec;
    (spec.clusters, spec.managed_policies) = (vec![cluster.name().into()], managed_policies);
    (spec.enable, spec.remediation_strategy.max_concurrency) = (Some(true), Some(1));
    spec.actions.before_enable.add_cluster_labels = label(ZTP_RUNNING);
    let done = &mut spec.actions.after_completion.edits;
    (done.add_cluster_labels, done.remove_cluster_labels) = (label(ZTP_DONE), vec![ZTP_RUNNING.into()]);
    upgrade
}
