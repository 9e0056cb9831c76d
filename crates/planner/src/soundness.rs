//! Whether the declared limits do what they were meant to, and how the links that agents report differ from them.

use std::collections::BTreeMap;

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Object, Time};

use crate::limits::Limits;
use crate::terrain::Finding;
use crate::{Presence, Scene, Survey};

/// All that is wrong with what is declared, and with the graph as it is now.
pub fn findings(scene: &Scene, survey: &Survey, now: Time) -> Vec<Finding> {
    let (terrain, mut all) = (&survey.terrain, survey.terrain.findings.clone());
    let pathless = Limits::new(survey, &scene.world, &scene.world.ledger.grants, now).pathless();
    if let Some(&first) = pathless.first() {
        let name = terrain.name(first);
        let names = |it: &&std::sync::Arc<Topology>| it.spec.links.iter().any(|link| link.a == name || link.b == name);
        all.push(Finding {
            kind: Topology::KIND,
            name: scene.topologies.values().find(names).map(|it| it.name().into()).unwrap_or_default(),
            path: String::new(),
            reason: "NoPath",
            message: format!(
                "these targets are connected, but the live graph gives them no path, so no route protects them: {}",
                terrain.some(&pathless)
            ),
        });
    }
    all
}

/// The status of a Topology, a budget or a window.
pub fn status<T: Object>(
    limit: &T,
    old: &LimitStatus,
    survey: &Survey,
    findings: &[Finding],
    now: Time,
) -> LimitStatus {
    let own = Vec::from_iter(findings.iter().filter(|it| it.kind == T::KIND && it.name == limit.name()));
    let text =
        |it: &&Finding| if it.path.is_empty() { it.message.clone() } else { format!("{}: {}", it.path, it.message) };
    let condition = match own.first() {
        Some(first) => {
            Condition::new("Sound", false, first.reason, Vec::from_iter(own.iter().take(3).map(text)).join(". "))
        }
        None => Condition::new("Sound", true, "Sound", ""),
    };
    let mut conditions = old.conditions.clone();
    condition.set(&mut conditions, now);
    LimitStatus { targets: survey.terrain.coverage.get(&(T::KIND, limit.name().into())).copied(), conditions }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkDiff {
    /// Declared, and left out by an end that reports.
    pub dead: Vec<ReportedLink>,
    /// Reported, and in no Topology.
    pub undeclared: Vec<ReportedLink>,
    /// How many declared links an end reports alive and none dead, and how many neither end reports on.
    pub alive: usize,
    pub unreported: usize,
    /// By target, why its command fails.
    pub errors: BTreeMap<String, String>,
    /// The targets whose word is an old one, as they are offline.
    pub stale: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedLink {
    pub a: String,
    pub b: String,
    pub reported_by: Vec<String>,
}

pub fn link_diff(scene: &Scene, survey: &Survey) -> LinkDiff {
    let (terrain, mut diff) = (&survey.terrain, LinkDiff::default());
    let (mut dead, mut undeclared) = (BTreeMap::<_, Vec<String>>::new(), BTreeMap::<_, Vec<String>>::new());
    let pair = |a: &str, b: &str| (a.min(b).to_owned(), a.max(b).to_owned());
    let mut reports = vec![false; terrain.targets.len()];
    for (id, name) in terrain.targets.iter().map(|target| &target.name).enumerate() {
        let Some(neighbours) = scene.world.observed(name).and_then(|observed| observed.neighbours.as_ref()) else {
            continue;
        };
        diff.errors.extend((!neighbours.error.is_empty()).then(|| (name.clone(), neighbours.error.clone())));
        diff.stale.extend((survey.sites[id].presence == Presence::Offline).then(|| name.clone()));
        reports[id] = neighbours.alive.is_some();
        for other in &survey.sites[id].dead {
            dead.entry(pair(name, terrain.name(*other))).or_default().push(name.clone());
        }
        for said in neighbours.alive.iter().flatten() {
            let other = terrain.called(said);
            if other != Some(id) && terrain.neighbours(id).all(|declared| Some(declared) != other) {
                undeclared
                    .entry(pair(name, other.map_or(said, |other| terrain.name(other))))
                    .or_default()
                    .push(name.clone());
            }
        }
    }
    for (a, b) in (0..reports.len()).flat_map(|a| terrain.neighbours(a).filter(move |b| a < *b).map(move |b| (a, b))) {
        *if reports[a] || reports[b] { &mut diff.alive } else { &mut diff.unreported } += 1;
    }
    diff.alive -= dead.len();
    let links =
        |all: BTreeMap<_, _>| all.into_iter().map(|((a, b), reported_by)| ReportedLink { a, b, reported_by }).collect();
    LinkDiff { dead: links(dead), undeclared: links(undeclared), ..diff }
}
