//! Why a namespace does not resolve, in packages and versions.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::names::closest;

use super::model::{Model, Origin};
use super::solver::Blame;
use super::{Failure, Installed, Source, Subscription};
use crate::catalog::Package;
use crate::property::Requirement;

const MAX_NAMES: usize = 4;
const MAX_SENTENCES: usize = 12;

fn some<'a>(names: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    let names = Vec::from_iter(names);
    match names.len().checked_sub(most).filter(|more| *more > 1) {
        Some(more) => format!("{} and {more} more", names[..most].join(", ")),
        None => names.join(", "),
    }
}

pub fn no_source(subscription: &Subscription, sources: &[Source]) -> String {
    let titles = Vec::from_iter(sources.iter().map(Source::title));
    let seen = if titles.is_empty() { "none".into() } else { some(titles.iter().map(String::as_str), 10) };
    let Subscription { name, source, source_namespace, .. } = subscription;
    format!("the Subscription {name} names the catalog {source_namespace}/{source}, but this namespace sees {seen}")
}

pub fn no_package(Subscription { package, .. }: &Subscription, own: &Source, sources: &[Source]) -> String {
    let elsewhere = sources.iter().find(|it| it.catalog.as_ref().is_ok_and(|it| it.packages.contains_key(package)));
    let names = own.catalog.iter().flat_map(|catalog| catalog.packages.keys().map(String::as_str));
    let hint = match (elsewhere, closest(package, names)) {
        (Some(other), _) => format!(", but {} has", other.title()),
        (None, Some(name)) => format!("; did you mean {name}?"),
        (None, None) => String::new(),
    };
    format!("the catalog {} has no package {package}{hint}", own.title())
}

fn channels_with(package: &Package, csv: &str) -> String {
    let holding = package.channels("").filter(|channel| channel.entries().any(|entry| entry.name == csv));
    some(holding.map(|channel| channel.name.as_str()), MAX_NAMES)
}

/// The bundle that somebody may mean by a version.
fn called<'a>(package: &'a Package, word: &str) -> Option<&'a str> {
    let version = word.trim_start_matches('v').parse().ok();
    let mut bundles = package.bundles.values();
    bundles.find(|it| it.name == word || it.properties.version == version).map(|it| it.name.as_str())
}

pub fn no_channel(channel: &str, package: &Package) -> String {
    let all = some(package.channels("").map(|it| it.name.as_str()), 20);
    let hint = called(package, channel).map(|csv| {
        let holding = channels_with(package, csv);
        format!(
            ". A channel is a stream, not a version: to hold {channel}, set channel: {}, startingCSV: {csv} and installPlanApproval: Manual",
            holding.split(',').next().unwrap_or_default()
        )
    });
    format!("the package {} has no channel {channel}; its channels are {all}{}", package.name, hint.unwrap_or_default())
}

pub fn no_start(Subscription { channel, starting_csv, .. }: &Subscription, package: &Package) -> String {
    let name = &package.name;
    match (package.bundles.get(starting_csv), called(package, starting_csv)) {
        _ if starting_csv.is_empty() => {
            format!("every bundle of {name} that the channel offers is marked olm.deprecated")
        }
        (Some(bundle), _) if bundle.properties.is_withdrawn => {
            format!("the startingCSV {starting_csv} is marked olm.deprecated")
        }
        (Some(_), _) => {
            let holding = channels_with(package, starting_csv);
            format!("the startingCSV {starting_csv} is not in the channel {channel} of {name}, but in {holding}")
        }
        (None, Some(csv)) => format!("the startingCSV {starting_csv} is no CSV's name; write {csv}"),
        (None, None) => {
            let offered = package.channels(channel).take(1).flat_map(|it| &it.order).map(|it| it.name.as_str());
            format!("the package {name} has no startingCSV {starting_csv}; it offers {}", some(offered, MAX_NAMES))
        }
    }
}

pub fn no_path(csv: &Installed, channel: &str, package: &Package) -> String {
    let leading =
        package.channels("").filter(|it| it.successors(&csv.name, csv.properties.version.as_ref()).next().is_some());
    let others = some(leading.map(|it| it.name.as_str()).filter(|name| *name != channel), MAX_NAMES);
    let barred =
        package.channels(channel).find_map(|it| it.successors(&csv.name, csv.properties.version.as_ref()).next());
    let hint = match barred {
        Some(entry) => format!(", as {} is marked olm.deprecated", entry.name),
        None if others.is_empty() => String::new(),
        None => format!("; there is one in {others}"),
    };
    let heads =
        package.channels(channel).take(1).map(|it| format!("{}, the head of the channel {}", it.head(), it.name));
    format!("no path from {} to {}{hint}", csv.name, String::from_iter(heads))
}

fn sentences(model: &Model, blames: &BTreeSet<Blame>) -> Vec<String> {
    let names = |nodes: &[usize]| some(nodes.iter().map(|node| model.nodes[*node].name), MAX_NAMES);
    let (mut all, mut dependents, mut providers) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for blame in blames {
        match *blame {
            Blame::Asked(goal) => {
                all.extend(model.goals.get(goal).map(|goal| match (goal.subscription, &goal.candidates[..]) {
                    (None, stays) => format!("{} is installed, and no Subscription can move it", names(stays)),
                    (Some(it), [only]) => {
                        format!("the Subscription {} can have only {}", it.name, model.nodes[*only].name)
                    }
                    (Some(it), any) => format!("the Subscription {} can have one of {}", it.name, names(any)),
                }))
            }
            Blame::Need { need, of } => dependents.entry(need).or_insert_with(Vec::new).push(of),
            Blame::Provides { api, node } => {
                providers.entry(api).or_insert_with(BTreeSet::new).insert(model.nodes[node].package());
            }
        }
    }
    for (need, nodes) in dependents {
        let (need, verb) = (&model.needs[need], if nodes.len() == 1 { "requires" } else { "require" });
        let is_own = |node: &usize| nodes.iter().all(|it| model.nodes[*it].package() == model.nodes[*node].package());
        let lack = match &need.candidates[..] {
            [] => lack(model, need.requirement),
            all if all.iter().all(is_own) => ", which only its own package offers, and that does not count".into(),
            _ => String::new(),
        };
        all.push(format!("{} {verb} {}{lack}", names(&nodes), need.requirement));
    }
    let rivals = providers.into_iter().filter(|(_, packages)| packages.len() > 1);
    all.extend(rivals.map(|(api, packages)| format!("only one of {} may provide {api}", some(packages, MAX_NAMES))));
    if all.len() > MAX_SENTENCES {
        let more = all.drain(MAX_SENTENCES - 2..all.len() - 1).count();
        all.insert(MAX_SENTENCES - 2, format!("({more} more steps)"));
    }
    all
}

/// Why nothing meets a requirement: an operator of the namespace is in the way, or there is no such bundle.
fn lack(model: &Model, requirement: &Requirement) -> String {
    let passes = requirement.test();
    let catalogs = model.problem.sources.iter().filter_map(|source| source.catalog.as_ref().ok());
    let packages = catalogs.flat_map(|catalog| catalog.packages.values());
    let able = Vec::from_iter(packages.filter(|it| it.bundles.values().any(|bundle| passes(&bundle.properties))));
    let blocker =
        model.goals.iter().find(|goal| able.iter().any(|it| it.name == model.nodes[goal.candidates[0]].package()));
    let Some(goal) = blocker else { return ", which no channel of any catalog offers".into() };
    let names = some(goal.candidates.iter().map(|node| model.nodes[*node].name), MAX_NAMES);
    match goal.subscription {
        Some(subscription) => format!(", but the Subscription {} can have only {names}", subscription.name),
        None => format!(", but {names} is installed, and no Subscription can move it"),
    }
}

pub fn failure(model: &Model, blames: &BTreeSet<Blame>) -> Failure {
    let text = sentences(model, blames).join("; ");
    // No catalog could add a bundle of a package that the namespace already decides on.
    let is_decided = |name: &str| model.goals.iter().any(|goal| model.nodes[goal.candidates[0]].package() == name);
    let is_open =
        |need: usize| !matches!(model.needs[need].requirement, Requirement::Package(name, _) if is_decided(name));
    let involves_a_choice = blames.iter().any(|blame| matches!(blame, Blame::Need { need, .. } if is_open(*need)));
    match model.problem.sources.iter().find_map(Source::fault).filter(|_| involves_a_choice) {
        Some(why) => Failure::Prevented(format!("{text}; and {why}")),
        None => Failure::Unsatisfiable(text),
    }
}

pub fn withheld(model: &Model, wanted: usize, blames: &BTreeSet<Blame>) -> String {
    debug_assert!(matches!(model.nodes[wanted].origin, Origin::Catalog { .. }));
    format!("{} is withheld: {}", model.nodes[wanted].name, sentences(model, blames).join("; "))
}
