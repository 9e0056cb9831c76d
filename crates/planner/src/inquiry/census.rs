//! The whole fleet, summed up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::target::availability_by;
use super::{compliance, leftovers, upgrade};
use crate::cgu::first_contact::{self, Origins};
use crate::{Scene, Survey, Walk, some, soundness};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    /// By availability and compliance.
    pub clusters: Vec<Group<[String; 2]>>,
    /// By availability, version and upgrade.
    pub nodes: Vec<Group<[String; 3]>>,
    /// By `<namespace>/<name>`, counted from the reports. A Policy's own status lags a little, and leaves out clusters
    /// that are offline.
    pub policies: BTreeMap<String, Counts>,
    /// What is wrong with the limits.
    pub findings: Vec<String>,
    /// What updates have left behind, and the first contacts that wait.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Group<S> {
    pub state: S,
    pub names: Vec<String>,
}

fn groups<S: Ord, T>(all: impl Iterator<Item = (S, T)>) -> BTreeMap<S, Vec<T>> {
    let mut groups = BTreeMap::<S, Vec<T>>::new();
    all.for_each(|(state, name)| groups.entry(state).or_default().push(name));
    groups
}

impl Census {
    pub fn of(scene: &Scene, survey: &Survey, origins: Origins, now: Time) -> Self {
        let (world, mut counts) = (&scene.world, BTreeMap::<&str, Counts>::new());
        let (mut reports, mut assignments) = (Walk::through(world.reports), Walk::through(&scene.estate.assignments));
        let clusters = groups(world.clusters.keys().map(|Key { name, .. }| {
            // A Rollout may have put its pins in the place of what is bound.
            let told = assignments.to(name).filter(|_| scene.ocm.is_none());
            let policies = told.map_or_else(|| world.policies_of(name), |it| &it.spec.policies);
            let report = reports.to(name).map(|report| &**report);
            let observed = report.map(|report| &report.observed);
            let verdict = |policy: &AssignedPolicy| observed?.verdict(policy);
            policies.iter().for_each(|policy| counts.entry(&policy.name).or_default().add(verdict(policy)));
            let availability = availability_by(scene, (world.presence_by(report), report), false);
            ((availability, compliance(policies.iter().map(verdict))), name.clone())
        }));
        let mut reports = Walk::through(world.reports);
        let nodes = groups(scene.nodes.iter().map(|(Key { name, .. }, node)| {
            let report = reports.to(name).map(|report| &**report);
            let slots = report.and_then(|report| report.observed.node.as_ref());
            let (version, upgrade) = slots.map(|it| (it.running.version.clone(), upgrade(it))).unwrap_or_default();
            let availability = availability_by(scene, (world.presence_by(report), report), !node.is_approved());
            ([availability.into(), version, upgrade], name.clone())
        }));
        let named = |(name, counts)| (Key::from_dotted(name).unwrap_or_default().to_string(), counts);
        Self {
            clusters: clusters.into_iter().map(|((a, b), names)| Group { state: [a.into(), b], names }).collect(),
            nodes: nodes.into_iter().map(|(state, names)| Group { state, names }).collect(),
            policies: counts.into_iter().map(named).collect(),
            findings: soundness::findings(scene, survey, now).iter().map(ToString::to_string).collect(),
            warnings: [restored(scene), left_behind(scene), first_contacts(scene, origins)].concat(),
        }
    }
}

fn restored(scene: &Scene) -> Vec<String> {
    let warning = |at| {
        format!("The hub was restored at {at}, and gives no orders until `waveguide delete window {RESTORED_WINDOW}`")
    };
    let reports = scene.world.reports.iter().take_while(|_| !scene.world.ledger.restores.is_empty());
    let busy = Vec::from_iter(reports.filter(|(_, it)| scene.world.has_lost_grant(it)).map(|(key, _)| &key.name));
    let busy = (!busy.is_empty())
        .then(|| format!("These still have a grant from before the restore, and count as down: {}", some(busy)));
    scene.restored_at().map(warning).into_iter().chain(busy).collect()
}

fn left_behind(scene: &Scene) -> Vec<String> {
    let updatable = scene.world.reports.iter().filter(|(_, report)| report.observed.cluster.platform.is_some());
    let left = groups(updatable.flat_map(|(key, _)| {
        let (paused, others) = leftovers(&scene.world, &key.name);
        let paused = paused.map(|pools| ("An update has left pools paused on", pools));
        paused.into_iter().chain(others.into_iter().map(|text| ("On", text))).map(|said| (said, &key.name))
    }));
    left.iter().map(|((start, text), names)| format!("{start} {}: {text}", some(names))).collect()
}

/// The sites whose first contact waits, or leaves a policy out.
fn first_contacts(scene: &Scene, origins: Origins) -> Vec<String> {
    let (world, running) = (&scene.world, first_contact::running(&scene.world));
    let upgrades = world.upgrades.values().filter(|it| it.key() == first_contact::key(it.name()));
    let upgrades = BTreeMap::from_iter(upgrades.map(|it| (it.name(), it)));
    let sites = groups(world.clusters.values().filter_map(|cluster| {
        let is_met = scene.ocm.is_none() && cluster.label_map().contains_key(ZTP_DONE);
        let waits = if is_met { None } else { super::first_contact(scene, cluster, origins, running) };
        let waits = waits.map(|wait| format!("waits: {}: {}", wait.reason, wait.message));
        let upgrade = upgrades.get(cluster.name()).filter(|it| !it.status.phase().has_ended());
        let left_out = upgrade.and_then(|it| it.annotation(LEFT_OUT));
        Some((waits.or(left_out.map(|names| format!("leaves out, for lack of a wave, {names}")))?, cluster.name()))
    }));
    sites.iter().map(|(text, names)| format!("The first contact of {} {text}", some(names))).collect()
}
