//! Pre-caching and backup: each planned cluster's state, and the conditions that sum them up.

use std::collections::BTreeMap;

use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time};

use super::Draft;
use crate::errands::{self, BACKUP, BACKUP_PATIENCE, BACKUP_SECONDS, PRECACHE};
use crate::ocm::{self, Job};
use crate::{Presence, Scene, precache};

pub const NOT_STARTED: &str = "NotStarted";
pub const PREPARING: &str = "PreparingToStart";
pub const STARTING: &str = "Starting";
pub const ACTIVE: &str = "Active";
pub const SUCCEEDED: &str = "Succeeded";
pub const UNRECOVERABLE: &str = "UnrecoverableError";

/// By cluster, why its errand failed, as JSON. TALM's schema has no field for that.
pub const FAILURES: &str = "waveguide.dev/errand-failures";
const MAX_FAILURES: usize = 100;
const DEFAULT_CONCURRENCY: usize = 100;
/// How long an agent may be away before its cluster is dropped.
const GRACE: i64 = 300;

impl Job {
    pub fn timeout_state(self) -> &'static str {
        if self == Self::Precache { "PrecacheTimeout" } else { "BackupTimeout" }
    }

    pub(super) fn title(self) -> &'static str {
        if self == Self::Precache { "Precaching" } else { "Backup" }
    }

    /// Each cluster's state.
    pub fn states(self, status: &CguStatus) -> Option<&Labels> {
        match self {
            Self::Precache => status.precaching.as_ref().map(|it| &it.status),
            Self::Backup => status.backup.as_ref().map(|it| &it.status),
        }
    }

    pub(super) fn id(self, cgu: &ClusterGroupUpgrade) -> String {
        errands::id(cgu.id(), if self == Self::Precache { PRECACHE } else { BACKUP }, Time(0))
    }
}

pub fn is_final(state: &str) -> bool {
    ![NOT_STARTED, PREPARING, STARTING, ACTIVE].contains(&state)
}

/// The clusters whose agents have an errand from the upgrade.
pub fn awaited(cgu: &ClusterGroupUpgrade) -> BTreeMap<String, Job> {
    let is_open = cgu.status.phase() == Phase::Preparing && !cgu.is_deleting();
    let jobs = [(Job::Precache, cgu.spec.pre_caching), (Job::Backup, cgu.spec.backup)].into_iter();
    let states = jobs.filter(|(_, is_on)| *is_on && is_open).flat_map(|(job, _)| {
        job.states(&cgu.status).into_iter().flatten().map(move |(cluster, state)| (cluster, state.as_str(), job))
    });
    states
        .filter(|(_, state, _)| [STARTING, ACTIVE].contains(state))
        .map(|(name, _, job)| (name.clone(), job))
        .collect()
}

pub fn errands_of(cgu: &ClusterGroupUpgrade, cluster: &str, scene: &Scene) -> Option<Errand> {
    let job = *scene.errands.get(&cgu.key())?.get(cluster)?;
    let errand = Errand { id: job.id(cgu), rollout: cgu.key().to_string(), ..Errand::default() };
    if job == Job::Precache {
        let order = PrecacheOrder { spec: cgu.status.precaching.as_ref()?.spec.clone()?, releases: Vec::new() };
        return Some(Errand { seconds: cgu.spec.timeout_seconds(), precache: Some(order), ..errand });
    }
    let templates =
        cgu.spec.manifest_work_templates.iter().filter_map(|it| scene.templates.get(&Key::new(cgu.ns(), it)));
    let manifests = templates.filter_map(|it| it.spec.manifest_work_template.get("workload")?["manifests"].as_array());
    let objects = manifests.flatten().map(|it| {
        let text = |pointer| waveguide_policy::operators::text(it, pointer);
        errands::object(text("/apiVersion"), text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
    });
    let policies = cgu.status.managed_policies_for_upgrade.iter().map(|it| it.key().dotted()).collect();
    Some(Errand {
        seconds: BACKUP_SECONDS,
        backup: Some(BackupOrder { policies, objects: objects.collect() }),
        ..errand
    })
}

pub fn failures(cgu: &ClusterGroupUpgrade) -> Labels {
    let stored = cgu.annotation(FAILURES).filter(|_| cgu.status.precaching.is_some() || cgu.status.backup.is_some());
    stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Draft<'_> {
    /// Says whether the spec is valid. From then on it stays as it is.
    pub(super) fn settle_precache_spec(&mut self, policies: &[&Policy]) -> bool {
        let stored = self.out.status.precaching.get_or_insert_default().spec.get_or_insert_default();
        let spec = match stored.clone() {
            spec if spec != PrecacheSpec::default() => Ok(spec),
            _ => match self.derive_precache_spec(policies) {
                Some(spec) => spec,
                None => return false,
            },
        };
        match &spec {
            Ok(_) => self.set(
                "PrecacheSpecValid",
                true,
                "PrecacheSpecIsWellFormed",
                "Precaching spec is valid and consistent",
            ),
            Err(why) => self.set(
                "PrecacheSpecValid",
                false,
                "PrecacheSpecIncomplete",
                format!("Precaching spec is incomplete: {why}"),
            ),
        };
        spec.map(|spec| self.out.status.precaching.get_or_insert_default().spec = Some(spec)).is_ok()
    }

    /// `None` while something is being fetched.
    fn derive_precache_spec(&mut self, policies: &[&Policy]) -> Option<Result<PrecacheSpec, String>> {
        let (cgu, estate, named) = (self.cgu, self.estate, &self.cgu.spec.pre_caching_config_ref);
        self.want(precache::overrides(cgu.ns()));
        let (image, settings) = (self.release_image(policies)?, precache::settings(estate, cgu.ns())?);
        let home = if named.namespace.is_empty() { cgu.ns() } else { &named.namespace };
        let config = estate.precache_configs.get(&Key::new(home, &named.name)).map(|it| &**it);
        let unread = |why| format!("failed to get PreCachingConfig resource due to {why}");
        let derive = || {
            if config.is_none() && !named.name.is_empty() {
                return Err(unread(format!("PreCachingConfig.ran.openshift.io {:?} not found", named.name)));
            }
            let spec =
                PrecacheSpec { platform_image: image?, ..precache::spec(policies, config, settings?).map_err(unread)? };
            let fault = match (spec.operators_indexes.is_empty(), spec.operators_packages_and_channels.is_empty()) {
                (false, true) => Some("olm index provided, but no packages".into()),
                (true, _) if spec.platform_image.is_empty() => Some("no software spec provided".into()),
                _ => precache::fault(&spec),
            };
            fault.map_or(Ok(spec), |why| Err(format!("inconsistent precaching configuration: {why}")))
        };
        Some(derive())
    }

    /// Takes each cluster one step on. Says whether all are through, and leaves in `planned` those that succeeded.
    pub(super) fn run_job(&mut self, job: Job, planned: &mut Vec<&String>) -> bool {
        let (cgu, now) = (self.cgu, self.now);
        let mut states = job.states(&self.out.status).cloned().unwrap_or_default();
        let began =
            (job == Job::Backup).then(|| *self.out.status.backup.get_or_insert_default().started_at.get_or_insert(now));
        let most = cgu.annotation(PRECACHE_CONCURRENCY).and_then(|it| it.parse().ok()).unwrap_or(DEFAULT_CONCURRENCY);
        let is_busy = |name: &&&String| states.get(**name).is_some_and(|it| [STARTING, ACTIVE].contains(&it.as_str()));
        let mut room = most.saturating_sub(planned.iter().filter(is_busy).count());
        for cluster in planned.iter().copied() {
            let first = if job == Job::Precache || self.ocm.is_some() { NOT_STARTED } else { PREPARING };
            let state = states.get(cluster).map_or(first, String::as_str);
            let next = match self.ocm {
                _ if is_final(state) => continue,
                _ if began.is_some_and(|began| now.since(began) > BACKUP_PATIENCE) => {
                    Err((job.timeout_state(), "it did not finish within 20 minutes".into()))
                }
                Some(mirror) => {
                    let turn =
                        ocm::JobTurn { job, cgu, status: &self.out.status, cluster, clusters: planned.len(), now };
                    turn.take(state, mirror, self.world, &mut self.out.writes)
                }
                None if state == NOT_STARTED && room == 0 => Ok(NOT_STARTED),
                None if [NOT_STARTED, PREPARING].contains(&state) => {
                    room = room.saturating_sub(1);
                    Ok(STARTING)
                }
                None => self.hear(job, cluster),
            };
            let report = self.world.observed(cluster).and_then(|it| it.errand(&job.id(cgu)));
            if let Some(report) = report.filter(|it| next == Ok(SUCCEEDED) && it.message.contains(ErrandReport::UNMET))
            {
                self.out.notices.push(super::events::cached_in_part(cgu, cluster, &report.message));
            }
            let next = next.unwrap_or_else(|(state, why)| {
                let why = format!("{}: {}", job.title(), waveguide_api::clip(&why, 400));
                self.out.notices.push(super::events::dropped(cgu, cluster, &why));
                self.failures.extend((self.failures.len() < MAX_FAILURES).then(|| (cluster.clone(), why)));
                state
            });
            states.insert(cluster.clone(), next.into());
        }
        // A cluster that has left the plan is no longer waited for.
        let kept = std::collections::BTreeSet::from_iter(planned.iter().copied());
        states.retain(|cluster, state| self.ocm.is_some() || is_final(state) || kept.contains(cluster));
        let (total, open) = (planned.len(), planned.iter().filter(|name| !is_final(&states[**name])).count());
        if open == 0 {
            planned.retain(|name| states[*name] == SUCCEEDED);
        }
        match job {
            Job::Precache => self.out.status.precaching.get_or_insert_default().status = states,
            Job::Backup => self.out.status.backup.get_or_insert_default().status = states,
        }
        self.sum_up(job, open, total - planned.len(), total);
        open == 0
    }

    fn hear(&self, job: Job, cluster: &str) -> Result<&'static str, (&'static str, String)> {
        let (world, id) = (self.world, job.id(self.cgu));
        let left = world.reports.get(&Key::global(cluster)).and_then(|it| it.connection.since);
        let is_gone = match world.presence(cluster) {
            Presence::Live | Presence::Unknown => false,
            Presence::Offline => self.now.since(left.max(self.estate.deaf_at).unwrap_or_default()) > GRACE,
            Presence::NeverJoined | Presence::Deleted => true,
        };
        match errands::result(world, cluster, &id) {
            Ok(None) => Ok(SUCCEEDED),
            Err((ErrandState::TimedOut, why)) => Err((job.timeout_state(), why)),
            Err((_, why)) => Err((UNRECOVERABLE, why)),
            Ok(_) if is_gone && job == Job::Precache && self.cgu.spec.is_enabled() => {
                Err((UNRECOVERABLE, crate::gate::silence(world, cluster, self.now)))
            }
            Ok(_) => Ok(world.observed(cluster).and_then(|it| it.errand(&id)).map_or(STARTING, |_| ACTIVE)),
        }
    }

    fn sum_up(&mut self, job: Job, open: usize, failed: usize, total: usize) {
        let (title, kind) = (job.title(), format!("{}Suceeded", job.title()));
        match (open, failed) {
            (0, 0) => {
                self.set(&kind, true, &format!("{title}Completed"), format!("{title} is completed for all clusters"))
            }
            (0, _) if failed < total => {
                self.set(&kind, true, "PartiallyDone", format!("{title} failed for {failed} clusters"))
            }
            (0, _) => self.set(&kind, false, "Failed", format!("{title} failed for all clusters")),
            _ => {
                self.out.wake = Some(self.now.plus(5));
                self.set(&kind, false, "InProgress", format!("{title} in progress for {open} clusters"))
            }
        };
    }
}
