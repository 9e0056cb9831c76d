//! `operator`: the agent's catalog reader and resolver, on a folder.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use waveguide_api::names::closest;
use waveguide_olm::catalog::{self, Catalog, Package};
use waveguide_olm::resolve::{Failure, Installed, Remark, Source, Subscription, installed_in, walk};

use crate::cli::{Operator, Output, Resolve};
use crate::output;

pub fn run(command: Operator) -> Result<bool> {
    match command {
        Operator::Resolve(flags) => resolve(flags),
        Operator::List { catalog, package, output } => list(&read(&catalog)?, package, output).map(|()| true),
    }
}

fn read(folder: &Path) -> Result<Catalog> {
    catalog::read(folder, folder).map_err(|why| anyhow!(why))
}

fn hint<'a>(word: &str, known: impl Iterator<Item = &'a String>) -> String {
    closest(word, known.map(String::as_str)).map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

fn resolve(flags: Resolve) -> Result<bool> {
    let (catalog, source) = (read(&flags.catalog)?, flags.catalog.display().to_string());
    let subscribe = |package: &str| Subscription {
        name: package.into(),
        package: package.into(),
        channel: catalog.packages.get(package).map(|it| it.default_channel.clone()).unwrap_or_default(),
        source: source.clone(),
        ..Subscription::default()
    };
    let mut own = Subscription { starting_csv: flags.starting_csv.unwrap_or_default(), ..subscribe(&flags.package) };
    own.channel = flags.channel.filter(|it| !it.is_empty()).unwrap_or(own.channel);
    let subscribed = catalog.packages.get(&own.package);
    let mut deprecations = Vec::from_iter(subscribed.into_iter().flat_map(|it| {
        it.channels
            .get(&own.channel)
            .into_iter()
            .flat_map(|channel| [(&it.name, &it.deprecation), (&channel.name, &channel.deprecation)])
    }));
    let (mut subscriptions, mut installed) = (vec![own], Vec::<Installed>::new());
    for name in std::collections::BTreeSet::from_iter(flags.installed.iter().chain(&flags.subscribed)) {
        let all = catalog.packages.values().flat_map(|package| package.bundles.keys());
        let csv = installed_in(&catalog, name)
            .ok_or_else(|| anyhow!("{name} is of no package of the catalog{}", hint(name, all)))?;
        let package = &csv.properties.package;
        ensure!(
            installed.iter().all(|it| it.properties.package != *package),
            "two CSVs of {package} are given; keep one"
        );
        subscriptions
            .extend((flags.subscribed.contains(name) && *package != flags.package).then(|| subscribe(package)));
        installed.push(csv);
    }
    let sources =
        [Source { name: source, namespace: String::new(), priority: 0, is_local: true, catalog: Ok(&catalog) }];
    let found = match walk(&sources, subscriptions, installed) {
        Ok(found) => found,
        Err(Failure::Unsatisfiable(why) | Failure::Prevented(why)) => {
            flags.output.is_json().then(|| output::json(&json!({"plans": [], "error": why})));
            note!("It does not resolve: {why}");
            return Ok(false);
        }
    };
    let bundles = catalog.packages.values().flat_map(|package| package.bundles.values());
    deprecations.extend(
        bundles
            .filter(|it| found.plans.iter().any(|plan| plan.contains(&it.name)))
            .map(|it| (&it.name, &it.deprecation)),
    );
    let remarks =
        found.remarks.iter().map(|(Remark::NoPath(it) | Remark::Withheld(it) | Remark::Unreadable(it))| it.clone());
    let deprecations = deprecations
        .iter()
        .filter(|(_, why)| !why.is_empty())
        .map(|(name, why)| format!("{name} is deprecated: {why}"));
    let notes = Vec::from_iter(remarks.chain(deprecations));
    if flags.output.is_json() {
        output::json(&json!({"plans": found.plans, "notes": notes}));
    } else {
        found.plans.iter().enumerate().for_each(|(index, plan)| say!("Plan {}: {}", index + 1, plan.join(", ")));
        found.plans.is_empty().then(|| say!("Nothing would be installed."));
        notes.iter().for_each(|it| say!("Note: {it}"));
    }
    Ok(true)
}

fn described(package: &Package) -> Value {
    let channels = package.channels("").map(|channel| {
        let [order, skipped] = [&channel.order, &channel.skipped].map(|all| Vec::from_iter(all.iter().map(|it| &it.name)));
        json!({"name": channel.name, "head": channel.head(), "order": order, "skipped": skipped, "deprecation": channel.deprecation})
    });
    json!({"name": package.name, "defaultChannel": package.default_channel, "channels": Vec::from_iter(channels), "deprecation": package.deprecation})
}

fn list(catalog: &Catalog, package: Option<String>, format: Output) -> Result<()> {
    let find = |name: &String| {
        catalog
            .packages
            .get(name)
            .ok_or_else(|| anyhow!("the catalog has no package {name}{}", hint(name, catalog.packages.keys())))
    };
    let one = package.as_ref().map(find).transpose()?;
    match one {
        _ if format.is_json() => {
            let all = one.map_or_else(|| catalog.packages.values().collect(), |it| vec![it]);
            output::json(&json!({"packages": Vec::from_iter(all.into_iter().map(described))}));
        }
        Some(package) => {
            let rows = package.channels("").flat_map(|channel| {
                channel.entries().enumerate().map(|(index, entry)| {
                    let bundle = &package.bundles[&entry.name];
                    let is_deprecated = [&package.deprecation, &channel.deprecation, &bundle.deprecation]
                        .iter()
                        .any(|it| !it.is_empty());
                    let marks = [
                        (index == 0, "head"),
                        (index >= channel.order.len(), "skipped"),
                        (is_deprecated, "deprecated"),
                    ];
                    let marks = Vec::from_iter(marks.into_iter().filter(|it| it.0).map(|it| it.1)).join(", ");
                    let version = bundle.properties.version.as_ref().map(ToString::to_string).unwrap_or_default();
                    let requires =
                        Vec::from_iter(bundle.properties.requires.iter().map(ToString::to_string)).join(", ");
                    vec![channel.name.clone(), entry.name.clone(), version, marks, requires]
                })
            });
            output::table(&["channel", "csv", "version", "note", "requires"], rows);
        }
        None => {
            let rows = catalog.packages.values().map(|package| {
                let others = Vec::from_iter(package.channels("").skip(1).map(|it| it.name.as_str())).join(", ");
                vec![package.name.clone(), package.default_channel.clone(), package.head().name.clone(), others]
            });
            output::table(&["package", "default channel", "head", "other channels"], rows);
        }
    }
    Ok(())
}
