//! Pre-caching and backup on an OCM hub: a Job on each cluster, made by actions and watched through views.

use serde_json::{Value, json};
use waveguide_api::resources::ocm::{ManagedClusterAction, ManagedClusterView};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_policy::operators::holding;

use super::job_objects as objects;
use super::mirror::Mirror;
use super::views::Seen;
use super::write::{Op, Write};
use crate::cgu::errands::{ACTIVE, NOT_STARTED, PREPARING, STARTING, SUCCEEDED, UNRECOVERABLE};
use crate::{Presence, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Precache,
    Backup,
}

/// One evaluation of one cluster.
pub(crate) struct JobTurn<'a> {
    pub job: Job,
    pub cgu: &'a ClusterGroupUpgrade,
    pub status: &'a CguStatus,
    pub cluster: &'a str,
    /// How many do the same.
    pub clusters: usize,
    pub now: Time,
}

/// The writes for one cluster, in order. They carry no labels.
struct Desk<'a> {
    mirror: &'a Mirror,
    cluster: &'a str,
    writes: &'a mut Vec<Write>,
}

type Named = (String, Value);

impl Desk<'_> {
    fn key(&self, name: &str) -> Key {
        Key::new(self.cluster, name)
    }

    fn see(&self, (name, _): &Named) -> Seen {
        Seen::of(self.mirror.views.get(&self.key(name)))
    }

    fn delete(&mut self, kind: &'static str, all: &[Named]) {
        for key in Vec::from_iter(all.iter().map(|(name, _)| self.key(name))) {
            if self.exists(kind, &key) {
                self.writes.push(Write { kind, key, op: Op::Delete, starts: false });
            }
        }
    }

    fn exists(&self, kind: &str, key: &Key) -> bool {
        let is_going =
            self.writes.iter().rev().take_while(|it| it.key.namespace == self.cluster).any(|it| it.key == *key);
        let is_stored = match kind {
            ManagedClusterView::KIND => self.mirror.views.get(key).is_some_and(|it| !it.is_deleting()),
            _ => self.mirror.actions.get(key).is_some_and(|it| !it.is_deleting()),
        };
        is_stored && !is_going
    }

    /// With `repeats`, the same evaluation may come again at once, and the write is then spaced out.
    fn create<T: Object>(&mut self, all: &[Named], repeats: bool) {
        for (key, spec) in Vec::from_iter(all.iter().map(|(name, spec)| (self.key(name), spec))) {
            if !self.exists(T::KIND, &key) {
                self.writes.push(Write::create::<T>(key, json!({"spec": spec}), repeats));
            }
        }
    }

    fn clear(&mut self, job: Job) {
        self.delete(ManagedClusterView::KIND, &objects::views(job, 0));
        let made = objects::groundwork(job, &PrecacheSpec::default());
        self.delete(ManagedClusterAction::KIND, &[made, vec![objects::job(job, "", 0)]].concat());
        self.create::<ManagedClusterAction>(&objects::removers(job), false);
    }
}

impl JobTurn<'_> {
    /// The next state, or a final one with its cause.
    pub fn take(
        &self,
        state: &str,
        mirror: &Mirror,
        world: &World,
        writes: &mut Vec<Write>,
    ) -> Result<&'static str, (&'static str, String)> {
        let (job, mut desk) = (self.job, Desk { mirror, cluster: self.cluster, writes });
        let views = objects::views(job, (6 * self.clusters).clamp(30, 300));
        let ([namespace], rest) = views.split_at(1) else { return Ok(STARTING) };
        let (of_job, needs) = rest.split_last().unwrap_or((namespace, &[]));
        let needs = if job == Job::Backup { std::slice::from_ref(namespace) } else { needs };
        let same = [NOT_STARTED, PREPARING, STARTING, ACTIVE].into_iter().find(|it| *it == state).unwrap_or(STARTING);
        // Only a pre-cache gives up on an error, and only once its upgrade is enabled.
        let error = |why: &str| match job == Job::Precache && self.cgu.spec.is_enabled() {
            true => Err((UNRECOVERABLE, why.to_owned())),
            false => Ok(same),
        };
        let is_away = world.presence(self.cluster) != Presence::Live;
        let unanswered = |seen: Seen| match seen {
            Seen::Error(why) => error(&why),
            _ if is_away => error("the cluster is not available"),
            Seen::Unanswered(since)
                if job == Job::Precache && self.now.since(since) > self.cgu.spec.timeout_seconds() =>
            {
                Err((job.timeout_state(), "its views were not answered".into()))
            }
            _ => Ok(same),
        };

        let found = match (same, job) {
            // TALM's backup does not wait for the old namespace to go, and so may take an old Job's success for its own.
            (NOT_STARTED, _) => {
                desk.clear(job);
                desk.create::<ManagedClusterView>(&views[..1], false);
                return Ok(PREPARING);
            }
            (PREPARING, _) => {
                desk.create::<ManagedClusterView>(&views[..1], false);
                return match desk.see(namespace) {
                    Seen::Absent => Ok(STARTING),
                    seen => unanswered(seen),
                };
            }
            (STARTING, _) => {
                let seen = Vec::from_iter(needs.iter().map(|view| desk.see(view)));
                if seen.iter().any(|it| matches!(it, Seen::Missing | Seen::Absent)) {
                    let spec = self.status.precaching.as_ref().and_then(|it| it.spec.clone()).unwrap_or_default();
                    desk.create::<ManagedClusterAction>(&objects::groundwork(job, &spec), true);
                    desk.create::<ManagedClusterView>(needs, false);
                    return unanswered(Seen::Missing);
                } else if let Some(other) = seen.into_iter().find(|it| !matches!(it, Seen::Found(_))) {
                    return unanswered(other);
                }
                match (desk.see(of_job), job) {
                    (Seen::Found(found), _) => found,
                    (Seen::Missing, Job::Precache) => {
                        desk.create::<ManagedClusterView>(std::slice::from_ref(of_job), false);
                        return Ok(same);
                    }
                    (Seen::Missing | Seen::Absent, _) => {
                        desk.delete(ManagedClusterView::KIND, std::slice::from_ref(of_job));
                        let action = objects::job(job, mirror.image_of(job), self.cgu.spec.timeout_seconds());
                        desk.create::<ManagedClusterAction>(&[action], true);
                        desk.create::<ManagedClusterView>(
                            objects::views(job, 30).last_chunk::<1>().map_or(&[], |it| it),
                            false,
                        );
                        return Ok(same);
                    }
                    (seen, _) => return unanswered(seen),
                }
            }
            _ => match desk.see(of_job) {
                Seen::Found(found) => found,
                Seen::Absent => return error("its Job is gone"),
                seen => {
                    desk.create::<ManagedClusterView>(std::slice::from_ref(of_job), false);
                    return unanswered(seen);
                }
            },
        };

        let is_counted = |field: &str| found["status"][field].as_i64() > Some(0);
        let next = match holding(&found, "Failed").map(|it| it["reason"].as_str().unwrap_or_default()) {
            _ if is_counted("active") && is_away && same == ACTIVE => return error("the cluster is not available"),
            _ if is_counted("active") => Ok(ACTIVE),
            _ if is_counted("succeeded") => Ok(SUCCEEDED),
            Some("DeadlineExceeded") => Err((job.timeout_state(), "its Job ran out of time".into())),
            Some(reason) => Err((UNRECOVERABLE, format!("its Job failed ({reason}); its pod's log says why"))),
            // A Job counts nothing for a moment as its pod starts or ends.
            None => return unanswered(Seen::Missing),
        };
        match (&next, same, job) {
            (Ok(SUCCEEDED), ..) => {
                desk.delete(ManagedClusterView::KIND, &views);
                desk.create::<ManagedClusterAction>(&objects::removers(job), false);
            }
            (_, STARTING, Job::Precache) => {
                desk.delete(ManagedClusterView::KIND, &views[usize::from(next.is_err())..views.len() - 1]);
            }
            _ => {}
        }
        next
    }
}

/// What an upgrade's end, or its deletion, removes of the Jobs that did not succeed.
pub fn leftovers(status: &CguStatus, mirror: &Mirror) -> Vec<Write> {
    let mut writes = Vec::new();
    for job in [Job::Precache, Job::Backup] {
        for (cluster, _) in job.states(status).into_iter().flatten().filter(|(_, state)| *state != SUCCEEDED) {
            Desk { mirror, cluster, writes: &mut writes }.clear(job);
        }
    }
    writes
}
