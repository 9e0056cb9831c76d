//! The ImageBasedGroupUpgrade front end. Each item of its plan becomes a ClusterGroupUpgrade of ManifestWorks, which
//! passes the gate like any other, and its status is read from theirs.

mod children;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Condition, Key, Object, Time};
use waveguide_policy::works;

pub use children::{LABEL, template, upgrade, upgrade_name};

use crate::World;

const PREFIX: &str = "lcm.openshift.io/ibgu-";
/// The actions that leave a cluster idle.
const ENDINGS: [&str; 4] = ["Abort", "AbortOnFailure", "FinalizeUpgrade", "FinalizeRollback"];
const LATE: &str = "Action did not successfully complete before the timeout specified in the rolloutStrategy";
/// Ends the message of a Prep that failed on such a cluster. To abort it would be to finalize that upgrade.
const LEFT_ALONE: &str = "\nAn earlier upgrade is still open on it, so the rest of the plan leaves it alone";

/// Apply the edits, then make the next item's objects, then store the status. Each is safe to repeat.
#[derive(Debug, Default)]
pub struct Decision {
    pub edits: Vec<(String, ClusterEdits)>,
    /// The item whose upgrade is due.
    pub next: Option<usize>,
    pub status: IbguStatus,
}

fn label(action: &str, result: &str) -> String {
    format!("{PREFIX}{}-{result}", action.to_lowercase())
}

fn is_left_alone(cluster: &IbguCluster) -> bool {
    cluster.failed_actions.iter().any(|it| it.message.ends_with(LEFT_ALONE))
}

/// The cluster refuses the stage, or was last seen upgraded and has not taken up this Prep.
fn mark_if_open(cluster: &mut IbguCluster, world: &World) {
    let labels = world.clusters.get(&Key::global(&cluster.name)).map(|it| it.label_map());
    let was_upgraded = labels.is_some_and(|it| it.contains_key(&label("Upgrade", "completed")));
    for ActionNote { message, .. } in cluster.failed_actions.iter_mut().filter(|it| it.action == "Prep") {
        if message.contains("is not permitted")
            || was_upgraded && (message == LATE || message.contains("can not change"))
        {
            *message += LEFT_ALONE;
        }
    }
}

pub fn decide(ibgu: &ImageBasedGroupUpgrade, world: &World, now: Time) -> Decision {
    let status = IbguStatus { observed_generation: ibgu.metadata.generation, ..ibgu.status.clone() };
    let mut out = Decision { status, ..Decision::default() };
    let is_over = Condition::find(&ibgu.status.conditions, "Progressing").is_some_and(|it| it.reason == "Completed");
    // The labels are another upgrade's by now.
    if is_over && out.status == ibgu.status {
        return out;
    }
    let (status, reason, message) = match Problems::of(ibgu).first_error() {
        Some(problem) => (false, "InvalidSpec", problem.to_string()),
        None => out.follow(ibgu, world),
    };
    Condition::new("Progressing", status, reason, message).set(&mut out.status.conditions, now);
    out
}

impl Decision {
    fn follow(&mut self, ibgu: &ImageBasedGroupUpgrade, world: &World) -> (bool, &'static str, String) {
        let (mut clusters, mut open, mut hindrance) = (BTreeMap::new(), None, String::new());
        for (index, item) in ibgu.spec.plan.iter().enumerate() {
            let name = upgrade_name(ibgu, index);
            let child = world.upgrades.get(&Key::new(ibgu.ns(), &name));
            match child.filter(|it| it.is_owned_by(ibgu)) {
                Some(child) => note(item, &child.status, &mut clusters),
                None if child.is_some() => hindrance = format!(": the ClusterGroupUpgrade {name} belongs to another"),
                None => self.next = Some(index),
            }
            if !child.is_some_and(|it| it.is_owned_by(ibgu) && it.status.is_closed()) {
                let objection = child.and_then(|it| it.status.objection()).filter(|_| hindrance.is_empty());
                hindrance.extend(objection.map(|it| format!(": {}", it.message.trim())));
                open = Some(index);
                break;
            }
        }
        clusters.values_mut().for_each(|cluster| mark_if_open(cluster, world));
        self.status.clusters = clusters.into_values().collect();
        self.edits =
            self.status.clusters.iter().filter_map(|it| Some((it.name.clone(), relabel(it, world)?))).collect();
        // The next upgrade selects by these labels, so it waits until they are seen to be in place.
        self.next = self.next.filter(|_| self.edits.is_empty());
        match open.or((!self.edits.is_empty()).then(|| ibgu.spec.plan.len() - 1)) {
            Some(index) => (true, "InProgress", format!("Waiting for plan step {index} to be completed{hindrance}")),
            None => (false, "Completed", "All plan steps are completed".into()),
        }
    }
}

fn note(item: &PlanItem, status: &CguStatus, clusters: &mut BTreeMap<String, IbguCluster>) {
    let plain = |action: &String| ActionNote { action: action.clone(), message: String::new() };
    let mut add = |name: &String, done: usize, rest: &dyn Fn(&mut IbguCluster)| {
        let cluster =
            clusters.entry(name.clone()).or_insert_with(|| IbguCluster { name: name.clone(), ..Default::default() });
        cluster.completed_actions.extend(item.actions.iter().take(done).map(plain));
        rest(cluster);
    };
    for outcome in &status.clusters {
        let stuck = outcome.current_manifest_work.as_ref();
        let word = stuck.and_then(|work| work.name.rsplit('-').next()).unwrap_or_default();
        match item.actions.iter().position(|action| action.eq_ignore_ascii_case(word)) {
            _ if outcome.state == Some(OutcomeState::Complete) => add(&outcome.name, item.actions.len(), &|_| {}),
            Some(at) => {
                let message = stuck.and_then(|work| works::complaints(work.status.as_ref()?)).unwrap_or(LATE.into());
                let failure = ActionNote { message, ..plain(&item.actions[at]) };
                add(&outcome.name, at, &|cluster| cluster.failed_actions.push(failure.clone()));
            }
            None => {}
        }
    }
    let ended = BTreeSet::from_iter(status.clusters.iter().map(|outcome| &outcome.name));
    for (name, member) in status.members().filter(|(name, _)| !ended.contains(name)) {
        if let Some(at) = member.step() {
            add(name, at, &|cluster| cluster.current_action = item.actions.get(at).map(plain));
        }
    }
}

/// `None` if its labels are as they should be.
fn relabel(cluster: &IbguCluster, world: &World) -> Option<ClusterEdits> {
    let has = world.clusters.get(&Key::global(&cluster.name))?.label_map();
    let mut edits = ClusterEdits::default();
    if cluster.completed_actions.iter().any(|it| ENDINGS.contains(&it.action.as_str())) {
        edits.remove_cluster_labels = has.keys().filter(|key| key.starts_with(PREFIX)).cloned().collect();
    } else {
        let failure = if is_left_alone(cluster) { "refused" } else { "failed" };
        let completed = cluster.completed_actions.iter().map(|it| (it, "completed"));
        for (ActionNote { action, .. }, result) in
            completed.chain(cluster.failed_actions.iter().map(|it| (it, failure)))
        {
            let (is, all) = (label(action, result), ["completed", "failed", "refused"].map(|it| label(action, it)));
            // An earlier attempt's label would send the cluster down both ways.
            edits.remove_cluster_labels.extend(all.into_iter().filter(|it| *it != is && has.contains_key(it)));
            edits.add_cluster_labels.extend((!has.contains_key(&is)).then(|| (is, String::new())));
        }
    }
    (edits != ClusterEdits::default()).then_some(edits)
}
