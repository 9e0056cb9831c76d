//! What a cluster needs before its steps start: the checks of its update, and pre-caching. Neither takes it down, so
//! neither needs a grant. Both are part of its outcome, and so the command line sees what the hub has found.

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time, clip};

use super::health::MAX_MESSAGE_BYTES;
use super::review::Run;
use super::roster::{State, Usher};
use super::{Rules, follow};
use crate::update::{Course, source};
use crate::{Presence, Reason, Scene, Survey, errands};

/// How long the views of an OCM hub have to answer before the other clusters start.
const VIEW_PATIENCE: i64 = 120;

pub(super) fn course<'a>(rollout: &'a Rollout, scene: &Scene<'a>, target: &str, step: usize) -> Option<Course<'a>> {
    Some(Course {
        rollout,
        wanted: rollout.update()?,
        platform: scene.world.platform(target)?,
        estate: scene.estate,
        step,
    })
}

/// The state of a cluster that has a step to take, and is connected.
pub(super) fn readiness(rules: &Rules, step: usize, work: Option<&Work>) -> State {
    let work = work.filter(|work| work.state != WorkState::Failed || work.touched);
    let (update, precache) = (work.and_then(|it| it.update.as_deref()), work.and_then(|it| it.precache.as_deref()));
    let is_ahead = rules.steps.iter().skip(step).any(|it| it.part.is_some());
    match update.map(|it| it.blockers.first()) {
        None if is_ahead => State::Unsure(Reason::Preparing),
        // An earlier step may be the cure.
        Some(Some(blocker)) if rules.steps[step].part.is_some() => State::Deferred(Reason::of(blocker.reason)),
        _ if rules.precaches && !precache.is_some_and(|it| it.is_done) => match (update, precache) {
            (Some(update), None) if update.path.is_empty() && is_ahead && !update.blockers.is_empty() => {
                State::Deferred(Reason::of(update.blockers[0].reason))
            }
            _ => State::Unsure(Reason::Preparing),
        },
        _ => State::Ready,
    }
}

/// `None` while the cluster's state or its graph is on its way. It has `waited` so many seconds.
fn check(
    rollout: &Rollout,
    scene: &Scene,
    target: &str,
    step: usize,
    earlier: &UpdateWork,
    waited: i64,
) -> Option<UpdateWork> {
    let why = match (course(rollout, scene, target, step), scene.world.observed(target)) {
        (Some(course), _) if course.is_decided(earlier) || course.graph_time().is_some() => {
            return Some(course.check(earlier));
        }
        (Some(_), _) => return None,
        _ if scene.ocm.is_some() && waited < VIEW_PATIENCE => return None,
        _ if let Some(mirror) = &scene.ocm => mirror.why_unseen(target),
        (None, Some(observed)) if !observed.updates => "its agent cannot update a cluster; upgrade the agent".into(),
        _ => "it has no ClusterVersion that its agent may read, so it is no OpenShift or OKD cluster".into(),
    };
    Some(UpdateWork { blockers: vec![Obstacle::Unchecked.because(why)], ..earlier.clone() })
}

/// For a plan: each waiting cluster's outcome once it has been checked. One that nothing is known of is left out.
pub fn check_all(rollout: &Rollout, scene: &Scene, survey: &Survey) -> Vec<(String, Work)> {
    let rules = Rules::of(rollout, survey);
    let (usher, first) =
        (Usher::new(rollout, &rules, scene, survey), rules.steps.iter().position(|it| it.part.is_some()));
    let checked = |id: usize| {
        let target = survey.terrain.name(id);
        let earlier = super::explain::work(rollout, scene, target);
        let (seat, is_known) = (usher.seat(id, earlier), scene.world.platform(target).is_some());
        let is_due = (seat.state.is_waiting() || seat.state == State::Busy) && !survey.terrain.targets[id].is_node;
        (is_due && (is_known || scene.ocm.is_none() && scene.world.presence(target) == Presence::Live)).then_some(())?;
        let work = Work { state: WorkState::Resting, ..earlier.cloned().unwrap_or_default() };
        let step = usize::from(seat.step).max(first?);
        let update = check(rollout, scene, target, step, &work.update.clone().unwrap_or_default(), 0)?;
        Some((target.to_owned(), Work { update: Some(Box::new(update)), ..work }))
    };
    (0..survey.sites.len()).filter_map(checked).collect()
}

impl Run<'_> {
    /// Checking takes a look at every waiting cluster, so only a `thorough` review does it.
    pub(super) fn note_clusters(&mut self, thorough: bool) {
        let (rollout, scene, rules) = (self.field.rollout, self.scene, self.field.rules.clone());
        let first = rules.steps.iter().position(|it| it.part.is_some());
        if first.is_none() && !rules.precaches || self.field.is_undoing() {
            return;
        }
        let (terrain, mut queue, mut busy) = (self.field.terrain, Vec::new(), 0);
        for id in (0..self.field.seats.len()).filter(|id| !terrain.targets[*id].is_node) {
            let (seat, target) = (self.field.seats[id], terrain.name(id));
            let held = scene.world.ledger.held_by(target, rollout.id());
            let platform = scene.world.platform(target).filter(|_| seat.state.is_waiting() || held.is_some());
            if let Some(source) = platform.and_then(|platform| source(rollout, platform)) {
                let choosing = held.and_then(|grant| grant.work.as_deref()).filter(|work| work.leg().is_none());
                let choosing = choosing.filter(|work| work.state == WorkState::Working && rules.has_legs(work.step));
                let after = self.out.wants.entry(source).or_default();
                *after = (*after).max(choosing.and_then(|work| work.since).unwrap_or_default());
            }
            if held.is_some() || !seat.state.is_waiting() {
                continue;
            }
            let stored = scene.outcome(target, rollout.id());
            let mut work = Work { state: WorkState::Resting, ..stored.cloned().unwrap_or_default() };
            if stored.is_some_and(|it| it.state == WorkState::Failed && !it.touched) {
                // It has been retried.
                (work.precache, work.message) = (work.precache.filter(|it| it.is_done), String::new());
            }
            let is_live = scene.world.presence(target) == Presence::Live;
            let is_ahead = rules.steps.iter().skip(seat.step.into()).any(|it| it.part.is_some());
            if let Some(first) = first.filter(|_| thorough && is_live && is_ahead) {
                let (earlier, step) = (work.update.clone().unwrap_or_default(), first.max(seat.step.into()));
                let waited = self.now.since(self.status.started_at.unwrap_or(self.now));
                match check(rollout, scene, target, step, &earlier, waited) {
                    Some(update) => {
                        work.precache.take_if(|_| update.path.iter().skip(1).any(|hop| !earlier.path.contains(hop)));
                        work.update = Some(Box::new(update));
                    }
                    None => self.wake_at(self.now.plus(5)),
                }
            }
            let is_due = rules.precaches
                && seat.state == State::Unsure(Reason::Preparing)
                && (work.update.is_some() || !is_ahead);
            match work.precache.as_deref().filter(|it| !it.is_done).map(|order| order.since) {
                Some(since) => busy += usize::from(self.follow_precache(target, &mut work, since) && is_live),
                None if is_due && work.precache.is_none() && stored == Some(&work) => {
                    queue.push((target, work.clone()))
                }
                None => {}
            }
            if stored != Some(&work) && (stored.is_some() || work.update.is_some() || rules.precaches && !is_ahead) {
                self.record(target, work);
            }
        }
        if !(self.field.is_stopped() || rollout.is_paused() || follow::is_called_off(rollout) || scene.is_partial) {
            let room = rules.precaching.limit(self.field.total).saturating_sub(busy);
            queue.into_iter().take(room).for_each(|(target, work)| self.begin_precache(target, work));
        }
    }

    fn begin_precache(&mut self, target: &str, work: Work) {
        let update = work.update.as_deref().zip(course(self.field.rollout, self.scene, target, 0));
        if update.as_ref().is_some_and(|(work, course)| !course.is_decided(work) && course.graph_time().is_none()) {
            return;
        }
        let releases = update.into_iter().flat_map(|(work, course)| course.releases(work)).map(|it| it.image).collect();
        let precache = Some(Box::new(ErrandWork { since: self.now, is_done: false, releases }));
        self.record(target, Work { precache, ..work });
    }

    /// Says whether the cluster is still at it.
    fn follow_precache(&mut self, target: &str, work: &mut Work, since: Time) -> bool {
        let (world, timeout) = (&self.scene.world, self.field.rules.precache_timeout);
        let id = errands::id(self.field.rollout.id(), errands::PRECACHE, since);
        let connected = world.reports.get(&Key::global(target)).and_then(|it| it.connection.since);
        let deadline = since.max(connected.max(self.scene.deaf_at).unwrap_or_default()).plus(timeout);
        let why = match errands::result(world, target, &id) {
            Ok(None) => {
                work.precache = Some(Box::new(ErrandWork { since, is_done: true, releases: Vec::new() }));
                return false;
            }
            Err((_, why)) => format!("pre-caching failed: {why}"),
            Ok(Some(progress)) if self.now > deadline && world.presence(target) == Presence::Live => {
                format!("not pre-cached within {}: {progress}", brief(timeout))
            }
            Ok(Some(_)) => {
                self.wake_at(deadline.plus(1));
                return true;
            }
        };
        (work.state, work.since, work.attempt) = (WorkState::Failed, Some(self.now), self.status.attempt());
        (work.message, work.precache) = (clip(&why, MAX_MESSAGE_BYTES).into(), None);
        false
    }

    fn wake_at(&mut self, time: Time) {
        self.out.wake = self.out.wake.into_iter().chain(Some(time).filter(|time| *time > self.now)).min();
    }
}
