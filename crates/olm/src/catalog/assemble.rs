//! From documents in any order to a catalog, with the checks that span documents.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Content, Deprecation, Record};
use super::{Catalog, Package, graph};

pub fn assemble(mut records: Vec<Record>) -> Result<Catalog, String> {
    records.sort_by_key(|record| match record.content {
        Content::Package { .. } => 0,
        Content::Bundle(_) => 1,
        Content::Channel { .. } => 2,
        Content::Deprecations(_) => 3,
    });
    let (mut packages, mut places) = (BTreeMap::<String, Package>::new(), BTreeMap::new());
    for Record { place, package: name, content } in records {
        let title = match &content {
            Content::Package { .. } => "the package".into(),
            Content::Bundle(bundle) => format!("the bundle {} of", bundle.name),
            Content::Channel { name, .. } => format!("the channel {name} of"),
            Content::Deprecations(_) => "the list of deprecations of".into(),
        } + format!(" {name}").as_str();
        if let Some(first) = places.insert(title.clone(), place.clone()) {
            return Err(format!("{place}: {title} is already at {first}; remove one"));
        }
        if matches!(content, Content::Package { .. }) {
            packages.insert(name.clone(), Package { name: name.clone(), ..Package::default() });
        }
        let package = packages.get_mut(&name).ok_or_else(|| "belongs to no olm.package; add one".to_owned());
        package.and_then(|package| add(package, content)).map_err(|why| format!("{place}: {title} {why}"))?;
    }
    for (name, package) in &packages {
        let fault = |title: String, why: &str| Err(format!("{}: {title} {why}", places[&title]));
        if !package.channels.contains_key(&package.default_channel) {
            let why = format!("has no channel {}, which is its defaultChannel; add it", package.default_channel);
            return fault(format!("the package {name}"), &why);
        }
        let listed = BTreeSet::from_iter(package.channels.values().flat_map(|it| it.entries()).map(|it| &it.name));
        if let Some(bundle) = package.bundles.keys().find(|bundle| !listed.contains(bundle)) {
            return fault(format!("the bundle {bundle} of {name}"), "is in no channel; add it to one, or remove it");
        }
    }
    for Package { channels, bundles, .. } in packages.values_mut() {
        let inner = bundles.values_mut().filter(|bundle| channels.values().all(|it| it.head() != bundle.name));
        inner.for_each(|bundle| bundle.related_images = Vec::new());
    }
    Ok(Catalog { packages })
}

fn add(package: &mut Package, content: Content) -> Result<(), String> {
    match content {
        Content::Package { default_channel } => package.default_channel = default_channel,
        Content::Bundle(bundle) => drop(package.bundles.insert(bundle.name.clone(), *bundle)),
        Content::Channel { name, entries } => {
            if let Some(entry) = entries.iter().find(|entry| !package.bundles.contains_key(&entry.name)) {
                return Err(format!("lists {}, which has no olm.bundle; add one, or remove the entry", entry.name));
            }
            package.channels.insert(name.clone(), graph::channel(name, entries)?);
        }
        Content::Deprecations(all) => {
            for Deprecation { schema, name, message } in all {
                let subject = match schema.as_str() {
                    "olm.package" => Some(&mut package.deprecation),
                    "olm.channel" => package.channels.get_mut(&name).map(|it| &mut it.deprecation),
                    "olm.bundle" => package.bundles.get_mut(&name).map(|it| &mut it.deprecation),
                    _ => None,
                };
                // A deprecation warns and never blocks, even once its subject was pruned from a mirrored catalog.
                subject.into_iter().for_each(|text| text.clone_from(&message));
            }
        }
    }
    Ok(())
}
