//! Which clusters an upgrade is about, and in which batches.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, MAX_LISTED_CLUSTERS, Object};

use crate::World;

pub struct Unselected {
    pub message: String,
    pub missing: Vec<String>,
}

pub fn select(cgu: &ClusterGroupUpgrade, world: &World) -> Result<Vec<String>, Unselected> {
    let spec = &cgu.spec;
    let fail = |why: String, missing| Err(Unselected { message: format!("Unable to select clusters: {why}"), missing });
    let unclear =
        |why: &str| fail(format!("cannot obtain all the details about the clusters in the CR: {why}"), vec![]);
    if spec.clusters.is_empty() && spec.cluster_selector.is_empty() && spec.cluster_label_selectors.is_empty() {
        return unclear("no cluster specified for remediation");
    }
    if let Some(problem) = Problems::of(cgu).first_error().filter(|bad| bad.path.starts_with("spec.clusterLabel")) {
        return unclear(&problem.to_string());
    }

    let pairs = spec.cluster_selector.iter().map(|entry| entry.split_once('=').unwrap_or((entry, "")));
    let pairs: Vec<_> = pairs.filter(|(_, value)| !value.contains('=')).collect();
    let matching = world.clusters.values().filter(|cluster| {
        let labels = cluster.label_map();
        pairs.iter().any(|(key, value)| labels.get(*key).is_some_and(|has| has == value))
            || spec.cluster_label_selectors.iter().any(|selector| selector.matches(labels))
    });
    let mut seen = BTreeSet::new();
    let names = spec.clusters.iter().map(String::as_str).chain(matching.map(|cluster| cluster.name()));
    let selected: Vec<String> = names.filter(|name| seen.insert(*name)).map(String::from).collect();

    let missing =
        Vec::from_iter(selected.iter().filter(|name| !world.clusters.contains_key(&Key::global(*name))).cloned());
    if let Some(first) = missing.first() {
        return fail(format!("cluster {first} is not a ManagedCluster"), missing);
    }
    if let Some(stray) = spec.remediation_strategy.canaries.iter().find(|canary| !seen.contains(canary.as_str())) {
        return fail(format!("canary cluster {stray} is not in the list of clusters"), vec![]);
    }
    if selected.len() > MAX_LISTED_CLUSTERS {
        return unclear(&format!(
            "{} clusters match and the limit is {MAX_LISTED_CLUSTERS}; split them, or use a Rollout",
            selected.len()
        ));
    }
    Ok(selected)
}

pub fn batch_size(spec: &CguSpec, selected: usize) -> usize {
    let stated = spec.remediation_strategy.max_concurrency.and_then(|size| usize::try_from(size).ok());
    stated.filter(|size| *size > 0).map_or(selected, |size| size.min(selected))
}

/// The canaries, then the other selected clusters.
pub fn in_order<'a>(spec: &'a CguSpec, selected: &'a [String]) -> Vec<&'a String> {
    let mut seen = BTreeSet::new();
    spec.remediation_strategy.canaries.iter().chain(selected).filter(|name| seen.insert(*name)).collect()
}

/// `clusters` are [`in_order`].
pub fn batches(spec: &CguSpec, clusters: &[&String], size: usize) -> Vec<Vec<String>> {
    let canaries = clusters.iter().take_while(|name| spec.remediation_strategy.canaries.contains(name)).count();
    let (canaries, rest) = clusters.split_at(canaries);
    canaries.chunks(1).chain(rest.chunks(size.max(1))).map(|batch| batch.iter().copied().cloned().collect()).collect()
}
