//! All the resolutions that follow one another, if every plan is approved and succeeds.

use std::collections::BTreeSet;

use super::{Failure, Installed, Problem, Remark, Source, Subscription, resolve};
use crate::catalog::{Catalog, Properties};

#[derive(Debug, Default)]
pub struct Walk {
    /// The CSVs of each InstallPlan.
    pub plans: Vec<Vec<String>>,
    /// Of the last resolution.
    pub remarks: Vec<Remark>,
}

/// A CSV by its name alone. One that has left the catalog is known by the stem and the version in that name.
pub fn installed_in(catalog: &Catalog, name: &str) -> Option<Installed> {
    let listed = catalog.packages.values().find_map(|package| package.bundles.get(name));
    let properties = listed.map(|bundle| bundle.properties.clone()).or_else(|| {
        let (stem, version) = waveguide_policy::operators::split_name(name)?;
        let has_stem = |bundle: &String| bundle.strip_prefix(stem).is_some_and(|rest| rest.starts_with('.'));
        let related = || catalog.packages.values().find(|package| package.bundles.keys().any(has_stem));
        let package = catalog.packages.get(stem).or_else(related)?.name.clone();
        Some(Properties { package, version: Some(version), ..Properties::default() })
    })?;
    Some(Installed { name: name.into(), properties })
}

pub fn walk(
    sources: &[Source],
    mut subscriptions: Vec<Subscription>,
    mut installed: Vec<Installed>,
) -> Result<Walk, Failure> {
    let (mut plans, mut seen) = (Vec::new(), BTreeSet::new());
    loop {
        let resolution = resolve(Problem { sources, subscriptions: &subscriptions, installed: &installed })?;
        let names = Vec::from_iter(resolution.changes.iter().map(|change| change.bundle.name.clone()));
        if names.is_empty() {
            return Ok(Walk { plans, remarks: resolution.remarks.into_iter().map(|(_, remark)| remark).collect() });
        } else if !seen.insert(names.clone()) {
            return Err(Failure::Unsatisfiable(format!("the channels lead in a circle through {}", names.join(", "))));
        }
        let (mut now_installed, mut now_subscribed) = (installed.clone(), subscriptions.clone());
        for change in &resolution.changes {
            let (bundle, package) = (change.bundle, &change.bundle.properties.package);
            now_installed.retain(|it| it.properties.package != *package);
            now_installed.push(Installed { name: bundle.name.clone(), properties: bundle.properties.clone() });
            if subscriptions.iter().all(|it| it.package != *package) {
                now_subscribed.push(Subscription::generated(change, &sources[change.source]));
            }
        }
        (installed, subscriptions) = (now_installed, now_subscribed);
        plans.push(names);
    }
}

impl Subscription {
    /// The one that a new dependency gets.
    pub fn generated(change: &super::Change, source: &Source) -> Self {
        let package = change.bundle.properties.package.clone();
        let name = format!("{package}-{}-{}-{}", change.channel, source.name, source.namespace).to_lowercase();
        Self {
            // A channel's name may have characters that an object's may not.
            name: name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-").trim_end_matches('-').into(),
            package,
            channel: change.channel.into(),
            source: source.name.clone(),
            source_namespace: source.namespace.clone(),
            starting_csv: change.bundle.name.clone(),
        }
    }
}
