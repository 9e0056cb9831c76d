//! A cluster that holds its grant, before a step begins: its backup, and the choice of its update's next leg.

use waveguide_api::resources::*;
use waveguide_api::{Object, Time, clip};

use super::clusters::course;
use super::follow::Next;
use super::health::MAX_MESSAGE_BYTES;
use super::roster::{Need, need};
use super::{Rules, follow};
use crate::update::is_needed;
use crate::{Presence, Scene, errands};

/// How long a cluster keeps its grant while its graph is being fetched.
const GRAPH_PATIENCE: i64 = 120;
/// How long `Upgradeable=False` may take to clear after an acknowledgement.
const CHECK_PATIENCE: i64 = 600;

/// Whether the work's step cannot begin before [`ready`] has said so.
pub fn is_unready(rollout: &Rollout, rules: &Rules, work: &Work) -> bool {
    let is_for_clusters = rules.steps.get(work.step).is_some_and(|step| !step.for_nodes);
    is_for_clusters
        && !work.undoing
        && (rules.has_legs(work.step) && work.leg().is_none() || needs_backup(rollout, work))
}

/// A later one would hold the change.
fn needs_backup(rollout: &Rollout, work: &Work) -> bool {
    rollout.spec.backup && !work.touched
}

pub(super) fn ready(rollout: &Rollout, rules: &Rules, scene: &Scene, target: &str, work: &mut Work, now: Time) -> Next {
    let (world, since) = (&scene.world, work.since.unwrap_or(now));
    match world.presence(target) {
        _ if follow::is_paused(rollout) => return Next::End,
        Presence::Live => {}
        Presence::Unknown => return Next::Stay(None),
        _ => return Next::End,
    }
    if needs_backup(rollout, work) && !work.backup.as_ref().is_some_and(|it| it.is_done) {
        let order = work.backup.get_or_insert_with(|| Box::new(ErrandWork { since: now, ..ErrandWork::default() }));
        let deadline = order.since.max(scene.deaf_at.unwrap_or_default()).plus(errands::BACKUP_PATIENCE);
        let why = match errands::result(world, target, &errands::id(rollout.id(), errands::BACKUP, order.since)) {
            Ok(Some(_)) if now <= deadline => return Next::Stay(Some(deadline.plus(1))),
            Ok(Some(progress)) => format!("it did not finish in time: {progress}"),
            Err((_, why)) => why,
            Ok(None) => {
                (order.is_done, work.since) = (true, Some(now));
                return Next::Stay(Some(now.plus(1)));
            }
        };
        (work.state, work.since, work.backup) = (WorkState::Failed, Some(now), None);
        work.message = clip(&format!("its backup failed: {why}"), MAX_MESSAGE_BYTES).into();
        return Next::End;
    }
    let Some(part) = rules.steps[work.step].part.as_ref().filter(|_| rules.has_legs(work.step)) else {
        return Next::Step(work.step);
    };
    let patience =
        Some(since.plus(GRAPH_PATIENCE)).filter(|end| now < *end).map_or(Next::End, |end| Next::Stay(Some(end)));
    let Some(course) = course(rollout, scene, target, work.step) else { return patience };
    let earlier = work.update.clone().unwrap_or_default();
    // An interrupted leg is taken up again even if the cluster has arrived, as its health has not been shown.
    let resumed =
        earlier.resumed.clone().filter(|leg| leg.to.as_ref().is_none_or(|to| to.version == course.platform.version));
    if resumed.is_none() && !is_needed(part, course.wanted, course.platform) {
        return carry_on(rollout, rules, scene, target, work, now);
    } else if resumed.is_none() && !course.is_decided(&earlier) && course.graph_time() <= Some(since) {
        return patience;
    }
    let mut update = if resumed.is_some() { *earlier } else { course.check(&earlier) };
    let next = if resumed.is_some() || update.blockers.is_empty() { Next::Step(work.step) } else { Next::End };
    update.leg = matches!(next, Next::Step(_)).then(|| resumed.unwrap_or_else(|| course.leg(&update)));
    work.update = Some(Box::new(update));
    next
}

/// Whether a check has come to hold a cluster that has not been asked for its hop. It then rests, and has not failed.
pub(super) fn is_held_after_all(step: &follow::Step, is_late: bool) -> bool {
    let follow::Step { rollout, scene, target, work, now, .. } = step;
    let (Some(update), Some(course)) = (work.update.as_deref(), course(rollout, scene, target, work.step)) else {
        return false;
    };
    let Platform { desired, version, running, .. } = course.platform;
    let is_unasked = |to: &Release| running.is_empty() && ![desired, version].contains(&&to.version);
    (is_late || work.since.is_some_and(|since| now.since(since) > CHECK_PATIENCE))
        && work.leg().and_then(|leg| leg.to.as_ref()).is_some_and(is_unasked)
        && !course.check(update).blockers.is_empty()
}

/// The cluster is through with a step, or with one leg of it.
pub(super) fn carry_on(
    rollout: &Rollout,
    rules: &Rules,
    scene: &Scene,
    target: &str,
    work: &mut Work,
    now: Time,
) -> Next {
    work.update.iter_mut().for_each(|update| (update.leg, update.resumed) = (None, None));
    match need(rollout, rules, scene, target, work.step + usize::from(!rules.has_legs(work.step))) {
        Need::Step(next) | Need::Unjudged(next) if rules.has_legs(next) => {
            (work.step, work.since, work.healthy_since) = (next, Some(now), None);
            Next::Stay(Some(now.plus(1)))
        }
        Need::Step(next) | Need::Unjudged(next) => Next::Step(next),
        Need::Withdrawn(next) => {
            work.step = next;
            Next::End
        }
        Need::Nothing { .. } => {
            let state = if work.touched { WorkState::Done } else { WorkState::Unneeded };
            (work.state, work.since, work.message) = (state, Some(now), String::new());
            Next::End
        }
    }
}
