//! What is said of one target, beside its rollouts.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_policy::updates::pending;

use crate::cgu::first_contact::{self as contact, Contact, Origins};
use crate::limits::Limits;
use crate::{Presence, Reason, Scene, Wait, World};

/// In a word.
pub fn availability(scene: &Scene, name: &str) -> &'static str {
    let is_stranger = scene.nodes.get(&Key::global(name)).is_some_and(|it| !it.is_approved());
    availability_by(scene, scene.world.heard(name), is_stranger)
}

pub(super) fn availability_by(
    scene: &Scene,
    heard: (Presence, Option<&TargetReport>),
    is_stranger: bool,
) -> &'static str {
    match heard {
        (Presence::Live, _) if scene.ocm.is_some() => "Available",
        (Presence::Offline, _) if scene.ocm.is_some() => "Unreachable",
        _ if is_stranger => "AwaitingApproval",
        (Presence::Live, _) => "Available",
        (Presence::Unknown, _) => "Unknown",
        (Presence::NeverJoined | Presence::Deleted, _) => "NotJoined",
        (Presence::Offline, Some(report)) if report.connection.connected => "Unavailable",
        (Presence::Offline, _) => "Unreachable",
    }
}

pub fn verdict(verdict: Option<Compliance>) -> String {
    verdict.map_or("Unknown".into(), |verdict| verdict.to_string())
}

/// The worst of a cluster's verdicts, in a word.
pub fn compliance(verdicts: impl ExactSizeIterator<Item = Option<Compliance>>) -> String {
    if verdicts.len() == 0 { "NoPolicy".into() } else { verdict(Compliance::roll_up(verdicts)) }
}

/// Where a node's upgrade stands, in a word.
pub fn upgrade(node: &NodeReport) -> String {
    match node.trial {
        Some(state) => state.to_string(),
        None if node.status == UpgradeStatus::None && node.revert.is_some() => CommitState::Reverted.to_string(),
        None => node.status.to_string(),
    }
}

/// What updates have left behind on a cluster where no rollout is at work: the pools that Waveguide paused, and the rest.
pub fn leftovers(world: &World, cluster: &str) -> (Option<String>, Vec<String>) {
    let platform = world.platform(cluster).filter(|_| !world.ledger.grants.contains_key(cluster));
    let Some(platform) = platform else { return Default::default() };
    let own = Vec::from_iter(platform.left_paused().map(|it| format!("{} (at {})", it.name, it.paused_at)));
    let behind = platform.paused_by_others().filter(|pool| !pool.is_done);
    let behind = behind.map(|pool| format!("its pool {} is not updated, as somebody else has paused it", pool.name));
    ((!own.is_empty()).then(|| own.join(", ")), pending(platform).into_iter().chain(behind).collect())
}

/// Its holds, its place in the network, and what earlier work has left behind.
pub fn remarks(world: &World, name: &str, limits: &mut Limits) -> Vec<String> {
    let mut remarks = limits.terrain.id(name).map(|id| limits.remarks(id)).unwrap_or_default();
    let left_out = world.upgrades.get(&contact::key(name)).and_then(|upgrade| upgrade.annotation(LEFT_OUT));
    remarks.extend(
        left_out.map(|names| format!("Its first contact leaves out these policies, as they have no wave: {names}.")),
    );
    let (paused, others) = leftovers(world, name);
    remarks.extend(others.iter().map(|it| format!("Mind that {it}.")));
    remarks.extend(paused.map(|pools| {
        format!("An update has left these pools paused: {pools}. A Rollout to its version unpauses them.")
    }));
    remarks
}

/// Why a site's first contact has not begun.
pub fn first_contact(scene: &Scene, cluster: &ManagedCluster, origins: Origins, running: usize) -> Option<Wait> {
    let contact = match &scene.ocm {
        Some(mirror) => contact::consider_on_ocm(cluster, &scene.world, mirror, running),
        None => contact::consider(cluster, &scene.world, origins, running),
    };
    match contact {
        Contact::Waits(wait) => Some(wait),
        Contact::Begins(_) | Contact::Replaces => {
            Some(Reason::Starting.because("the hub is making sure that it has the latest policies"))
        }
        Contact::Nothing => None,
    }
}
