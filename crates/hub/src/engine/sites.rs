//! Registers the sites that ClusterInstances declare, and begins each site's first contact.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object, Time};
use waveguide_gitops::site;
use waveguide_planner::cgu::first_contact::{self, Contact, Origins};

use super::agents::Agents;
use super::snapshot::Changes;
use super::summaries::Job;
use super::{Engine, RETRY, written};
use crate::{Shared, rest};

/// Policies, placements and labels arrive one by one. A first contact waits until none has for this long.
const SETTLING: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(250);
const WRITES_PER_ROUND: usize = 512;

#[derive(Default)]
pub struct Sites {
    /// Clusters whose registration or labels may be out of date.
    unchecked: BTreeSet<String>,
    /// Clusters without `ztp-done`.
    unmet: BTreeSet<String>,
    settles_at: Option<Instant>,
    next_look: Option<Instant>,
}

impl Sites {
    pub fn note(&mut self, changes: &Changes, view: &super::snapshot::Snapshot) {
        self.unchecked.extend(changes.targets.iter().chain(&changes.sites).cloned());
        for name in &changes.clusters {
            match view.clusters.get(&Key::global(name)).is_some_and(|it| !it.label_map().contains_key(ZTP_DONE)) {
                true => self.unmet.insert(name.clone()),
                false => self.unmet.remove(name),
            };
        }
        if changes.policies || changes.sets || !changes.placers.is_empty() {
            self.settles_at = Some(Instant::now() + SETTLING);
        }
    }
}

impl Engine<Agents> {
    pub(super) async fn register_sites(&mut self) {
        let mut jobs = Vec::new();
        while jobs.len() < WRITES_PER_ROUND
            && let Some(name) = self.back.sites.unchecked.pop_first()
        {
            jobs.extend(self.site_job(&name).map(|job| job.map(|result| (name, result))));
        }
        if !self.back.sites.unchecked.is_empty() {
            self.wake_in(Duration::ZERO);
        }
        for (name, result) in stream::iter(jobs).buffer_unordered(128).collect::<Vec<_>>().await {
            if written(&self.shared, "a site", result).is_none() {
                self.back.sites.unchecked.insert(name);
                self.wake_in(RETRY);
            }
        }
    }

    /// The next write that a site needs. Each brings another look at it.
    fn site_job(&self, name: &str) -> Option<Job> {
        let (view, shared, key) = (&self.view, self.shared.clone(), Key::global(name));
        let (cluster, sites) = (view.clusters.get(&key).cloned(), view.sites_of(name));
        // Of several, the oldest counts.
        let first = sites
            .iter()
            .min_by_key(|site| (site.created(), site.key()))
            .filter(|_| !view.estate.nodes.contains_key(&key));
        let registration = first.and_then(|site| site::registration(site, cluster.as_deref()));
        let report = view.reports.get(&key);
        if let Some(cluster) = cluster.clone().filter(|cluster| !cluster.is_deleting()) {
            let marks = report.and_then(|report| first_contact::marks(&cluster, report));
            if let Some(patch) = registration.or(marks) {
                return Some(async move { shared.tables.clusters.amend(&cluster, patch).await.map(drop) }.boxed());
            } else if sites.is_empty() && site::is_only_registered(&json!(cluster.metadata.annotations)) {
                return Some(unregister(shared, cluster).boxed());
            }
        } else if let Some(new) = registration.filter(|_| cluster.is_none()) {
            let new: ManagedCluster = serde_json::from_value(new).ok()?;
            return Some(async move { shared.tables.clusters.save(&new).await.map(drop) }.boxed());
        }
        if let Some(orphan) = view
            .upgrades
            .get(&first_contact::key(name))
            .filter(|it| cluster.is_none() && first_contact::is_of(it, name) && !it.is_deleting())
        {
            let orphan = orphan.clone();
            return Some(async move { shared.tables.upgrades.delete(&orphan).await }.boxed());
        }
        sites.iter().find_map(|site| {
            let condition = match first {
                None => Condition::new("Registered", false, "NameTaken", format!("A ManagedNode is named {name}")),
                Some(first) if first.key() != site.key() => Condition::new(
                    "Registered",
                    false,
                    "NameTaken",
                    format!("The ClusterInstance {} names {name} too", first.key()),
                ),
                Some(_) if report.is_none() => {
                    Condition::new("Registered", true, "AwaitingAgent", "The site is ready for its agent to join")
                }
                Some(_) => Condition::new("Registered", true, "Joined", "The site's agent has joined"),
            };
            let (mut status, site, shared) = (site.status.clone(), Arc::clone(site), shared.clone());
            let patch = condition.set(&mut status.conditions, Time::now()).then(|| json!({"status": status}))?;
            Some(async move { shared.tables.sites.patch_status(&site.key(), &patch).await }.boxed())
        })
    }

    /// By cluster, what its first contact needs now.
    fn contacts(&self) -> BTreeMap<String, Contact> {
        let (world, now, mut all) = (self.world(), Time::now(), BTreeMap::new());
        let mut running = first_contact::running(&world);
        for name in &self.back.sites.unmet {
            let key = Key::global(name);
            let Some((cluster, report)) = self.view.clusters.get(&key).zip(self.view.reports.get(&key)) else {
                continue;
            };
            if running >= first_contact::MOST_AT_ONCE && !world.upgrades.contains_key(&first_contact::key(name)) {
                continue;
            }
            let joined_at = report.identity.joined_at.unwrap_or_default();
            let origins = Origins { sources: &self.view.sources, placements: &self.view.placements };
            match first_contact::consider(cluster, &world, origins, running) {
                Contact::Begins(_)
                    if now.since(joined_at) < SETTLING.as_secs() as i64 || self.site_job(name).is_some() => {}
                // Its policies may be in a commit that was pushed since the last fetch.
                Contact::Begins(_) if !self.shared.git.have_fetched_after(&self.view.sources, joined_at) => {}
                contact @ (Contact::Begins(_) | Contact::Replaces) => {
                    running += 1;
                    all.insert(name.clone(), contact);
                }
                Contact::Nothing | Contact::Waits(_) => {}
            }
        }
        all
    }

    pub(super) async fn meet_sites(&mut self) -> anyhow::Result<()> {
        let is_awaited = |name: &String| self.view.reports.contains_key(&Key::global(name));
        if !self.back.sites.unmet.iter().any(is_awaited) {
            return Ok(());
        }
        let next = self.back.sites.next_look.max(self.back.sites.settles_at).filter(|at| *at > Instant::now());
        self.wake_in(next.map_or(RETRY, |at| at - Instant::now()));
        if next.is_some() || self.shared.tables.have_unreadable() {
            return Ok(());
        }
        self.back.sites.next_look = Some(Instant::now() + INTERVAL);
        // The upgrade's list of policies is final. What was stored just before must be in it, though a watch may lag.
        if self.contacts().is_empty()
            || !self.catch_up("a first contact").await?
            || self.back.sites.settles_at > Some(Instant::now())
        {
            return Ok(());
        }
        let jobs = self.contacts().into_iter().map(|(name, contact)| {
            let (shared, client, old) =
                (self.shared.clone(), self.client.clone(), self.view.upgrades.get(&first_contact::key(&name)).cloned());
            async move {
                match (contact, old) {
                    (Contact::Begins(upgrade), _) => {
                        let made =
                            written(&shared, "a first contact", rest::create_with_namespace(&client, &*upgrade).await);
                        made.map(|made| shared.tables.upgrades.absorb(made))
                    }
                    (_, old) => {
                        written(&shared, "a first contact", shared.tables.upgrades.delete(&*old?).await).and(None)
                    }
                }
            }
        });
        for upgrade in
            stream::iter(Vec::from_iter(jobs)).buffer_unordered(128).collect::<Vec<_>>().await.into_iter().flatten()
        {
            if let Some(notice) = first_contact::notice(&upgrade) {
                tracing::warn!(cluster = upgrade.name(), "{}", notice.note);
                self.events.emit(&*upgrade, notice, &self.view.clusters);
            }
        }
        Ok(())
    }
}

/// Deletes a cluster that no ClusterInstance names any more. That revokes its agent, so the store itself is asked.
async fn unregister(shared: Arc<Shared>, cluster: Arc<ManagedCluster>) -> kube::Result<()> {
    let (sites, name) = (&shared.tables.sites, cluster.name());
    sites.refresh_with(shared.store.as_ref()).await?;
    if sites.is_whole() && sites.all().iter().all(|site| site.spec.cluster_name != name) {
        shared.tables.clusters.delete(&cluster).await?;
        shared.audit.record("hub", json!({"verb": "delete", "resource": "managedclusters", "name": name}));
    }
    Ok(())
}
