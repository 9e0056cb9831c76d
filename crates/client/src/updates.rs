//! The part of a plan that is about cluster updates: each cluster's path, its checks, and what to mirror.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_hub::sources::{fetch, graph_in};
use waveguide_planner::sources::{Fetched, Source};
use waveguide_planner::update::{self, Course};
use waveguide_planner::{Objects, Survey, contents, inquiry, rollout, some};
use waveguide_policy::operators::text;

use crate::view::View;

/// The label that an OCM hub gives a cluster, and the claim behind it.
const VERSION: (&str, &str) = ("openshiftVersion", "version.openshift.io");

#[derive(Default, Serialize)]
pub struct Updates {
    pub clusters: BTreeMap<String, Path>,
    pub releases: BTreeSet<Release>,
    pub catalogs: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Path {
    pub from: String,
    pub hops: Vec<String>,
    pub kind: Option<&'static str>,
    /// False if only its version is known.
    pub checked: bool,
    pub blockers: Vec<Blocker>,
}

pub fn stated_version(cluster: &ManagedCluster) -> Option<&String> {
    let claim = cluster.status.cluster_claims.iter().find(|it| it.name == VERSION.1).map(|it| &it.value);
    claim.or(cluster.label_map().get(VERSION.0))
}

/// Gives each cluster that has not reported its state the version that it is known by, and names those.
pub fn suppose(view: &mut View) -> BTreeSet<String> {
    let mut supposed = BTreeSet::new();
    for (key, cluster) in &view.clusters {
        let observed = view.reports.get(key).map(|report| &report.observed);
        let is_unknown = observed.is_none_or(|it| it.cluster.platform.is_none() && it.agent_version.is_empty());
        if let Some(version) = stated_version(cluster).filter(|_| is_unknown) {
            let report = Arc::make_mut(view.reports.entry(key.clone()).or_default());
            report.observed.cluster.platform =
                Some(Box::new(Platform { version: version.clone(), ..Platform::default() }));
            supposed.insert(key.name.clone());
        }
    }
    supposed
}

/// The graphs of the rollout's clusters. `own` are the ConfigMaps of the files, which go before the hub's.
pub async fn fetch_graphs(view: &mut View, rollout: &Rollout, own: &Objects<ConfigMap>, hub: Option<&kube::Client>) {
    let is_selected = |it: &&Arc<ManagedCluster>| match &rollout.spec.selector {
        Some(selector) => selector.matches(it.label_map()),
        None => rollout.spec.targets.iter().any(|name| name == it.name()),
    };
    let platforms = view.clusters.values().filter(is_selected).filter_map(|it| view.world().platform(it.name()));
    for source in BTreeSet::from_iter(platforms.filter_map(|platform| update::source(rollout, platform))) {
        let fetched = match &source {
            Source::Graph(key, entry) if let Some(found) = own.get(key) => {
                Fetched { at: Time::now(), result: graph_in(Some(found), entry) }
            }
            _ => fetch(&source, hub).await,
        };
        view.estate.sources.insert(source, fetched);
    }
}

impl Updates {
    /// Checks every cluster, and leaves the results in the view as the hub would store them.
    pub fn check(&mut self, view: &mut View, rollout: &Rollout, survey: &Survey, supposed: &BTreeSet<String>) {
        let Some(wanted) = rollout.update() else { return };
        for (name, work) in rollout::check_all(rollout, &view.scene(), survey) {
            let (update, platform) = (work.update.clone().unwrap_or_default(), view.world().platform(&name));
            let course = platform.map(|platform| Course { rollout, wanted, platform, estate: &view.estate, step: 0 });
            // A retry plans anew, and may need other releases.
            let releases =
                |it: &Course| [it.releases(&update), it.releases(&it.check(&UpdateWork::default()))].concat();
            let (releases, from) = course.map(|it| (releases(&it), it.platform.version.clone())).unwrap_or_default();
            let ends = from.parse().ok().zip(wanted.version.parse().ok()).filter(|_| !update.path.is_empty());
            let path = Path {
                hops: update.path.iter().skip_while(|it| **it != from).skip(1).cloned().collect(),
                kind: ends.map(|(from, to)| update::kind(&from, &to)),
                checked: !supposed.contains(&name),
                blockers: update.blockers,
                from,
            };
            self.releases.extend(releases);
            self.clusters.insert(name.clone(), path);
            let assignment = view.estate.assignments.entry(Key::global(name)).or_default();
            Arc::make_mut(assignment).outcomes.insert(rollout.id().into(), work);
        }
    }

    /// What the step may not do as its author thinks.
    pub fn doubts(&self, view: &View, wanted: &WantedVersion) -> Vec<String> {
        let checked = self.clusters.iter().filter(|(_, path)| path.checked);
        let platforms = Vec::from_iter(checked.filter_map(|(name, _)| Some((name, view.world().platform(name)?))));
        let paused = platforms
            .iter()
            .flat_map(|(name, it)| it.paused_by_others().map(move |pool| format!("{} on {name}", pool.name)));
        let is_absent = |pool: &&String| platforms.iter().flat_map(|it| &it.1.pools).all(|it| it.name != **pool);
        let graphs = Vec::from_iter(view.estate.sources.values().filter_map(|it| it.graph().ok()));
        let is_unknown = |risk: &&String| !graphs.is_empty() && graphs.iter().all(|graph| !graph.has_risk(risk));
        let absent = wanted.pools.iter().filter(is_absent).filter(|_| !platforms.is_empty());
        let all: [(&str, Vec<String>); 3] = [
            ("somebody else has paused these pools, so they are not updated", paused.collect()),
            ("no cluster has these pools", absent.cloned().collect()),
            ("no graph has these risks", wanted.accept_risks.iter().filter(is_unknown).cloned().collect()),
        ];
        all.iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(text, names)| format!("{text}: {}", some(names)))
            .collect()
    }

    /// Adds the catalogs that a policy names, and the release if it gives its image.
    pub fn note_policy(&mut self, policy: &Policy) {
        self.catalogs.extend(contents::catalogs(policy));
        for object in contents::wanted(policy).iter().filter(|it| it["kind"] == "ClusterVersion") {
            let [version, image] = ["version", "image"]
                .map(|field| text(&object["spec"]["desiredUpdate"], &format!("/{field}")).to_owned());
            self.releases.extend((!image.is_empty()).then_some(Release { version, image }));
        }
    }

    pub fn is_clear(&self) -> bool {
        self.clusters.values().all(|path| path.blockers.is_empty())
    }
}

/// What updates have left behind on a cluster where no rollout is at work: the pools that Waveguide paused, and the rest.
pub fn leftovers(view: &View, cluster: &str) -> (Option<String>, Vec<String>) {
    inquiry::leftovers(&view.world(), cluster)
}
