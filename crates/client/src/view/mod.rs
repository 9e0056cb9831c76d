//! The fleet as the planner sees it, read through the API. The command line's reasons are thus the hub's own.

mod inquire;
mod ocm;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_hub::rest;
use waveguide_planner::cgu::first_contact;
pub use waveguide_planner::inquiry::verdict;
use waveguide_planner::{Estate, Objects, Scene, Wait, World, gate, inquiry};

use crate::Hub;
pub use inquire::{census, prospect};

/// More targets than this are listed, not fetched one by one.
const FEW: usize = 20;

#[derive(Default)]
pub struct View {
    pub clusters: Objects<ManagedCluster>,
    pub reports: Objects<TargetReport>,
    pub policies: Objects<Policy>,
    pub upgrades: Objects<ClusterGroupUpgrade>,
    pub ledger: Grants,
    /// Only its assignments, unless the view was loaded with the limits.
    pub estate: Estate,
    bound: BTreeMap<String, Vec<AssignedPolicy>>,
    placed: BTreeSet<String>,
}

/// One policy on one cluster.
#[derive(Serialize)]
pub struct Judgement<'a> {
    /// `<namespace>/<name>`.
    pub policy: String,
    pub action: Option<Action>,
    /// `None` if there is no verdict on the current revision.
    pub compliant: Option<Compliance>,
    pub templates: &'a [TemplateReport],
}

impl Judgement<'_> {
    pub fn failing(&self) -> impl Iterator<Item = &TemplateReport> {
        self.templates.iter().filter(|template| template.compliant != Some(Compliance::Compliant))
    }
}

pub async fn load<T: Object>(hub: &Hub, names: Option<&[String]>) -> Result<Objects<T>> {
    if let Some(cache) = &hub.cache {
        return cache.all(hub).await;
    }
    let objects = match names.filter(|names| names.len() <= FEW) {
        None => hub.all::<T>().await?,
        Some(names) => {
            let mut found = Vec::new();
            for name in names {
                found.extend(rest::get(&hub.client, &Key::global(name)).await?);
            }
            found
        }
    };
    Ok(objects.into_iter().map(|object| (object.key(), Arc::new(object))).collect())
}

/// An older hub has no such kind, and a credential that it issued on Kubernetes may not read it.
pub async fn newer<T: Object>(hub: &Hub) -> Result<Objects<T>> {
    load(hub, None).await.or_else(|error| match error.downcast_ref().map(rest::code) {
        Some(404) => Ok(Objects::new()),
        Some(403) => {
            note!("warning: this credential may not read {}, so they are left out", T::PLURAL);
            Ok(Objects::new())
        }
        _ => Err(error),
    })
}

impl View {
    /// The whole fleet, with its limits and Rollouts.
    pub async fn whole(hub: &Hub) -> Result<Self> {
        Self::around(hub, None).await
    }

    /// Like [`View::load`], but with the limits and Rollouts. If there are any, a target's state depends on all others.
    pub async fn around(hub: &Hub, targets: Option<&[String]>) -> Result<Self> {
        let (nodes, topologies, budgets, windows, rollouts) =
            tokio::try_join!(newer(hub), newer(hub), newer(hub), newer(hub), newer(hub))?;
        let estate = Estate { nodes, topologies, budgets, windows, rollouts, ..Estate::default() };
        if hub.info.is_ocm() {
            return ocm::view(hub, estate, targets.unwrap_or_default()).await;
        }
        let mut view = Self::load(hub, targets.filter(|_| !estate.has_limits() && estate.rollouts.is_empty())).await?;
        let images = if estate.nodes.is_empty() { Objects::new() } else { newer(hub).await? };
        view.estate = Estate { assignments: view.estate.assignments, configs: view.estate.configs, images, ..estate };
        Ok(view)
    }

    /// With `targets`, other clusters may be left out.
    pub async fn load(hub: &Hub, targets: Option<&[String]>) -> Result<Self> {
        if hub.info.is_ocm() {
            return ocm::view(hub, Estate::default(), targets.unwrap_or_default()).await;
        }
        let (clusters, reports, assignments, policies, upgrades, ledgers) = tokio::try_join!(
            load(hub, targets),
            load(hub, targets),
            load::<Assignment>(hub, targets),
            load::<Policy>(hub, None),
            load(hub, None),
            load::<Ledger>(hub, None),
        )?;
        let bound: BTreeMap<_, _> =
            assignments.iter().map(|(key, assignment)| (key.name.clone(), assignment.spec.policies.clone())).collect();
        let reported =
            policies.values().filter(|policy| policy.status.counts.total() > 0).map(|policy| policy.key().dotted());
        let placed = bound.values().flatten().map(|policy| policy.name.clone()).chain(reported).collect();
        let ledger = ledgers.get(&Key::global(SINGLETON)).map(|it| it.spec.clone()).unwrap_or_default();
        let wanted = |it: &Arc<Assignment>| Some((it.name().to_owned(), it.spec.node.as_ref()?.config.clone()?));
        let estate =
            Estate { configs: assignments.values().filter_map(wanted).collect(), assignments, ..Estate::default() };
        Ok(Self { clusters, reports, policies, upgrades, ledger, estate, bound, placed })
    }

    pub fn world(&self) -> World<'_> {
        let Self { clusters, reports, policies, upgrades, ledger, bound, placed, .. } = self;
        World { clusters, reports, policies, upgrades, bound, placed, ledger }
    }

    pub fn scene(&self) -> Scene<'_> {
        Scene { world: self.world(), estate: &self.estate }
    }

    pub fn judgements(&self, cluster: &str) -> Vec<Judgement<'_>> {
        self.judgements_by(cluster, self.world().observed(cluster))
    }

    /// The same, by a fuller report than the view's own.
    pub fn judgements_by<'a>(&self, cluster: &str, observed: Option<&'a Observed>) -> Vec<Judgement<'a>> {
        let (world, mut all) = (self.world(), Vec::new());
        for assigned in world.policies_of(cluster) {
            let report = observed.and_then(|observed| observed.on(&assigned.name, &assigned.revision));
            all.push(Judgement {
                policy: Key::from_dotted(&assigned.name).unwrap_or_default().to_string(),
                action: assigned.action,
                compliant: report.and_then(|report| report.compliant),
                templates: report.map_or(&[], |report| &report.details),
            });
        }
        all
    }

    /// The worst verdict on a cluster, in a word.
    pub fn compliance(judgements: &[Judgement]) -> String {
        inquiry::compliance(judgements.iter().map(|judged| judged.compliant))
    }

    /// Why a site's first contact has not begun.
    pub fn first_contact(
        &self,
        cluster: &ManagedCluster,
        origins: first_contact::Origins,
        running: usize,
    ) -> Option<Wait> {
        inquiry::first_contact(&self.scene(), cluster, origins, running)
    }

    /// A word, and a sentence.
    pub fn availability(&self, cluster: &str) -> (&'static str, String) {
        let report = self.reports.get(&Key::global(cluster));
        let since = report
            .and_then(|report| report.connection.since)
            .map(|since| format!(" since {since}"))
            .unwrap_or_default();
        let (word, is_ocm) = (inquiry::availability(&self.scene(), cluster), self.estate.ocm.is_some());
        let sentence = match word {
            "Available" if is_ocm => "the OCM hub does not report it as away".into(),
            "Unreachable" if is_ocm => format!("the OCM hub reports it as not available{since}"),
            "AwaitingApproval" => format!("its MAC address is unknown; `waveguide node approve {cluster}` lets it in"),
            "Available" => format!("its agent is connected{since}"),
            "Unknown" | "Unreachable"
                if self.clusters.get(&Key::global(cluster)).is_some_and(|it| !it.is_accepted()) =>
            {
                "the hub turns its agent away, as spec.hubAcceptsClient is false".into()
            }
            "Unknown" => "its agent has not reached a running hub yet".into(),
            "NotJoined" => "no agent has joined under this name".into(),
            "Unavailable" => report.map(|report| report.observed.cluster.error.clone()).unwrap_or_default(),
            _ => format!("its agent is away{since}: {}", gate::silence(&self.world(), cluster, Time::now())),
        };
        (word, sentence)
    }
}

pub fn worst(counts: &Counts) -> Option<Compliance> {
    let each = [
        (Some(Compliance::Compliant), counts.compliant),
        (Some(Compliance::NonCompliant), counts.non_compliant),
        (Some(Compliance::Pending), counts.pending),
        (None, counts.unknown),
    ];
    Compliance::roll_up(each.into_iter().filter(|(_, count)| *count > 0).map(|(verdict, _)| verdict))
}

/// In a word.
pub fn policy_state(policy: &Policy, counts: &Counts) -> String {
    match counts.total() {
        _ if policy.spec.disabled => "Disabled".into(),
        0 => "NoClusters".into(),
        _ => verdict(worst(counts)),
    }
}
