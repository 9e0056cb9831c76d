//! The ClusterGroupUpgrade front end. TALM's fields and messages live here and nowhere else.

pub(crate) mod errands;
mod events;
mod explain;
pub mod first_contact;
mod forecast;
mod platform;
mod prepare;
mod run;
mod select;
mod validate;

use std::collections::BTreeMap;

use waveguide_api::resources::*;
use waveguide_api::{Condition, Labels, Object, Time};

use crate::clock::Clock;
use crate::gate::Held;
use crate::limits::Limits;
use crate::ocm::{self, Mirror};
use crate::sources::{Source, Wants};
use crate::{Estate, Scene, Survey, World, some};
pub use errands::awaited;
pub(crate) use errands::errands_of;
pub use events::{Notice, created};
pub use explain::{Standing, cause, impossible, lapsed, standing};
pub use forecast::{as_rollout, forecast};
pub use run::{claim, deadline};
pub(crate) use run::{holder, is_finishing, work_order};
pub(crate) use validate::{stated_subscription, subscriptions_of};

/// The time that does not count against the timeout, as JSON.
pub const CLOCK: &str = "waveguide.dev/clock";
/// How many members of the running batch are held back, by reason, as JSON.
pub const WAITING: &str = "waveguide.dev/waiting";

/// By a policy's index, the later one that undoes it, as JSON.
pub const UNDONE: &str = "waveguide.dev/undone-by";
/// The clusters that no budget or window will ever admit, and why.
pub const IMPOSSIBLE: &str = "waveguide.dev/impossible";

/// One evaluation's result. Apply the writes and the edits, then the metadata, then the status: each is safe to repeat if the next
/// is lost.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub edits: Vec<(String, ClusterEdits)>,
    /// On an OCM hub. Those of one cluster are made in order.
    pub writes: Vec<ocm::Write>,
    pub wants: Wants,
    pub add_finalizer: bool,
    /// The annotations to change; `None` removes one.
    pub annotations: Vec<(&'static str, Option<String>)>,
    pub status: CguStatus,
    pub notices: Vec<Notice>,
    /// When to evaluate again even if nothing changes.
    pub wake: Option<Time>,
}

impl Decision {
    /// Adds the annotation [`IMPOSSIBLE`], which takes a look at every planned cluster.
    pub fn note_impossible(&mut self, cgu: &ClusterGroupUpgrade, scene: &Scene, survey: &mut Survey, now: Time) {
        let mut stuck = BTreeMap::new();
        if scene.has_limits() {
            survey.update(scene);
            let planned = ClusterGroupUpgrade { status: self.status.clone(), ..cgu.clone() };
            stuck = impossible(
                &planned,
                &scene.world,
                &mut Limits::new(survey, &scene.world, &scene.world.ledger.grants, now),
            );
        }
        let text = stuck
            .first_key_value()
            .map(|(first, cause)| format!("{}. For {first}: {}", some(stuck.keys()), cause.wait.message));
        if cgu.annotation(IMPOSSIBLE) != text.as_deref() {
            self.annotations.push((IMPOSSIBLE, text));
        }
    }
}

/// An evaluation under way.
struct Draft<'a> {
    cgu: &'a ClusterGroupUpgrade,
    world: &'a World<'a>,
    estate: &'a Estate,
    ocm: Option<&'a Mirror>,
    held: &'a Held,
    now: Time,
    clock: Clock,
    waiting: Option<String>,
    undone: BTreeMap<usize, usize>,
    /// By cluster, why it was dropped.
    failures: Labels,
    out: Decision,
}

/// Evaluates an upgrade that no topology, budget or window binds.
pub fn decide(cgu: &ClusterGroupUpgrade, world: &World, now: Time) -> Decision {
    decide_held(cgu, world, &Held::new(), now)
}

/// Evaluates an upgrade that is not being deleted. `held` is what the gate last refused.
pub fn decide_held(cgu: &ClusterGroupUpgrade, world: &World, held: &Held, now: Time) -> Decision {
    evaluate(cgu, world, &Estate::default(), held, now)
}

/// Like [`decide_held`], on either back end.
pub fn decide_in(cgu: &ClusterGroupUpgrade, scene: &Scene, held: &Held, now: Time) -> Decision {
    evaluate(cgu, &scene.world, scene.estate, held, now)
}

fn evaluate(cgu: &ClusterGroupUpgrade, world: &World, estate: &Estate, held: &Held, now: Time) -> Decision {
    let out = Decision { status: cgu.status.clone(), ..Decision::default() };
    let (ocm, undone, failures) = (estate.ocm.as_ref(), undone_of(cgu), errands::failures(cgu));
    let mut draft =
        Draft { cgu, world, estate, ocm, held, now, clock: clock_of(cgu), waiting: None, undone, failures, out };
    if !draft.phase().has_ended() && !cgu.metadata.finalizers.iter().flatten().any(|it| it == CGU_FINALIZER) {
        draft.out.add_finalizer = true;
        draft.out.notices.extend((draft.phase() == Phase::Preparing).then(|| events::created(cgu)));
    }
    // Someone else's word for an outcome. The schema requires one, and this is no success.
    draft.out.status.clusters.iter_mut().for_each(|it| _ = it.state.get_or_insert(OutcomeState::TimedOut));
    if draft.phase() == Phase::Preparing {
        draft.prepare();
    }
    if draft.phase() == Phase::InProgress {
        draft.run();
    }
    if let Some(mirror) = ocm.filter(|_| !draft.phase().has_ended()) {
        ocm::note_objects(cgu, &mut draft.out.status, mirror, world);
    }
    if draft.phase().has_ended()
        && draft.progress().completed_at.is_none()
        && ocm.is_none_or(|mirror| ocm::is_cleared(cgu, &draft.out.status, mirror, world))
    {
        draft.close();
    }
    let clock = (draft.clock != Clock::default()).then(|| serde_json::to_string(&draft.clock).unwrap_or_default());
    let undone = serde_json::to_string(&draft.undone).ok().filter(|_| !draft.undone.is_empty());
    let failures = serde_json::to_string(&draft.failures).ok().filter(|_| !draft.failures.is_empty());
    let wanted =
        [(CLOCK, clock), (WAITING, draft.waiting), (UNDONE, undone), (errands::FAILURES, failures)].into_iter();
    draft.out.annotations = wanted.filter(|(key, value)| cgu.annotation(key) != value.as_deref()).collect();
    draft.out
}

/// An annotation that came with a copied file, before any start, means nothing.
fn clock_of(cgu: &ClusterGroupUpgrade) -> Clock {
    let started = cgu.status.status.as_ref().is_some_and(|progress| progress.started_at.is_some());
    cgu.annotation(CLOCK).filter(|_| started).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn undone_of(cgu: &ClusterGroupUpgrade) -> BTreeMap<usize, usize> {
    cgu.annotation(UNDONE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Draft<'_> {
    /// The upgrade is evaluated again when that has been fetched, and now and then for a newer one.
    fn want(&mut self, source: Source) {
        self.out.wants.insert(source, Time(0));
        self.out.wake = Some(self.now.plus(10));
    }

    fn phase(&self) -> Phase {
        self.out.status.phase()
    }

    fn progress(&mut self) -> &mut Progress {
        self.out.status.status.get_or_insert_default()
    }

    /// Says whether that changed anything.
    fn set(&mut self, kind: &str, status: bool, reason: &str, message: impl Into<String>) -> bool {
        Condition::new(kind, status, reason, message).set(&mut self.out.status.conditions, self.now)
    }

    fn edit(&mut self, cluster: &str, edits: &ClusterEdits) {
        if *edits != ClusterEdits::default() {
            self.out.edits.push((cluster.into(), edits.clone()));
        }
    }

    fn complete(&mut self, cluster: &str) {
        let outcome = Outcome { name: cluster.into(), state: Some(OutcomeState::Complete), ..Outcome::default() };
        self.out.status.clusters.push(outcome);
        self.edit(cluster, &self.cgu.spec.actions.after_completion.edits);
    }

    fn close(&mut self) {
        self.out.notices.push(events::ended(self.cgu, &self.out.status));
        let (started_at, completed_at) = (self.progress().started_at, Some(self.now));
        *self.progress() = Progress { started_at, completed_at, ..Progress::default() };
        self.clock.set_paused(false, 0, self.now);
        (self.waiting, self.out.wake) = (None, None);
        if self.cgu.spec.deletes_objects() {
            let status = &mut self.out.status;
            self.out.writes.extend(self.ocm.into_iter().flat_map(|mirror| ocm::leftovers(status, mirror)));
            (status.placements, status.placement_rules, status.placement_bindings, status.safe_resource_names) =
                Default::default();
        }
    }
}

/// The merge patch that makes these edits to a cluster's labels and annotations. A removal wins over an addition.
pub fn edit_patch(edits: &ClusterEdits) -> serde_json::Value {
    fn merge<'a>(add: &Labels, remove: impl Iterator<Item = &'a String>) -> serde_json::Value {
        let added = add.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        added.chain(remove.map(|key| (key.clone(), None))).collect()
    }
    let labels = edits.delete_cluster_labels.keys().chain(&edits.remove_cluster_labels);
    serde_json::json!({"metadata": {
        "labels": merge(&edits.add_cluster_labels, labels),
        "annotations": merge(&edits.add_cluster_annotations, edits.remove_cluster_annotations.iter()),
    }})
}
