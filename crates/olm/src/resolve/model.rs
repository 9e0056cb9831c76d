//! A namespace as bundles, and as needs that each list the bundles that would meet them, best first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::{Change, Failure, Installed, Listed, Problem, Remark, Subscription, explain};
use crate::catalog::{Catalog, Channel, Package, Properties};
use crate::property::{Gvk, Requirement};

pub enum Origin<'a> {
    Installed,
    Catalog { source: usize, listed: Listed<'a> },
}

/// A bundle that a solution might hold.
pub struct Node<'a> {
    pub name: &'a str,
    pub properties: &'a Properties,
    pub origin: Origin<'a>,
    pub needs: Vec<usize>,
}

/// A Subscription, or a CSV that stays.
pub struct Goal<'a> {
    pub subscription: Option<&'a Subscription>,
    pub candidates: Vec<usize>,
}

pub struct Need<'a> {
    pub requirement: &'a Requirement,
    pub candidates: Vec<usize>,
}

pub struct Model<'a> {
    pub problem: Problem<'a>,
    /// The installed CSVs come first, in their order.
    pub nodes: Vec<Node<'a>>,
    pub goals: Vec<Goal<'a>>,
    pub needs: Vec<Need<'a>>,
    pub remarks: Vec<(&'a str, Remark)>,
    /// By source, package and name.
    numbers: HashMap<(usize, &'a str, &'a str), usize>,
}

/// What a catalog offers as dependencies, best first.
#[derive(Default)]
struct Shelf<'a> {
    all: Vec<Listed<'a>>,
    by_package: HashMap<&'a str, Vec<Listed<'a>>>,
    by_api: HashMap<&'a Gvk, Vec<Listed<'a>>>,
}

impl<'a> Shelf<'a> {
    fn of(catalog: &'a Catalog) -> Self {
        let mut channels = Vec::from_iter(
            catalog.packages.values().flat_map(|package| package.channels.values().map(move |it| (package, it))),
        );
        channels.sort_by_key(|(package, channel)| package.default_channel != channel.name);
        let (mut shelf, mut seen) = (Self::default(), std::collections::HashSet::new());
        for listed in channels.into_iter().flat_map(|(package, channel)| listings(package, channel, &channel.order)) {
            let properties = &listed.bundle.properties;
            if !properties.is_withdrawn && seen.insert((&properties.package, &listed.bundle.name)) {
                shelf.all.push(listed);
                shelf.by_package.entry(&properties.package).or_default().push(listed);
                properties.provides.iter().for_each(|api| shelf.by_api.entry(api).or_default().push(listed));
            }
        }
        shelf
    }

    /// At least those that meet the requirement.
    fn shortlist(&self, requirement: &Requirement) -> &[Listed<'a>] {
        match requirement {
            Requirement::Package(name, _) => self.by_package.get(name.as_str()).map_or(&[], Vec::as_slice),
            Requirement::Api(api) => self.by_api.get(api).map_or(&[], Vec::as_slice),
            Requirement::Explained(inner, _) => self.shortlist(inner),
            _ => &self.all,
        }
    }
}

fn listings<'a>(
    package: &'a Package,
    channel: &'a Channel,
    entries: impl IntoIterator<Item = &'a crate::catalog::Entry>,
) -> impl Iterator<Item = Listed<'a>> {
    entries.into_iter().map(|entry| Listed { bundle: &package.bundles[&entry.name], channel: &channel.name, entry })
}

impl<'a> Node<'a> {
    /// A CSV that names no package stands for one of its own.
    pub fn package(&self) -> &'a str {
        if self.properties.package.is_empty() { self.name } else { &self.properties.package }
    }

    fn source(&self) -> Option<usize> {
        if let Origin::Catalog { source, .. } = self.origin { Some(source) } else { None }
    }
}

impl<'a> Model<'a> {
    pub fn new(problem: Problem<'a>) -> Result<Self, Failure> {
        let node = |it: &'a Installed| Node {
            name: &it.name,
            properties: &it.properties,
            origin: Origin::Installed,
            needs: Vec::new(),
        };
        let (nodes, (goals, needs, remarks, numbers)) =
            (problem.installed.iter().map(node).collect(), Default::default());
        let mut model = Self { problem, nodes, goals, needs, remarks, numbers };
        let mut subscriptions = Vec::from_iter(problem.subscriptions);
        subscriptions.sort_by_key(|it| &it.name);
        let faults = Vec::from_iter(subscriptions.into_iter().filter_map(|it| model.subscribe(it).err()));
        if !faults.is_empty() {
            return Err(Failure::Unsatisfiable(faults.join("; ")));
        }
        for node in 0..problem.installed.len() {
            if !model.goals.iter().any(|goal| goal.candidates.contains(&node)) {
                model.goals.push(Goal { subscription: None, candidates: vec![node] });
            }
        }
        model.follow_requirements();
        Ok(model)
    }

    fn installed(&self, package: &str) -> Option<usize> {
        self.problem.installed.iter().position(|it| it.properties.package == package)
    }

    fn number(&mut self, source: usize, listed: Listed<'a>) -> usize {
        let (name, properties) = (listed.bundle.name.as_str(), &listed.bundle.properties);
        *self.numbers.entry((source, &properties.package, name)).or_insert_with(|| {
            self.nodes.push(Node { name, properties, origin: Origin::Catalog { source, listed }, needs: Vec::new() });
            self.nodes.len() - 1
        })
    }

    fn subscribe(&mut self, subscription: &'a Subscription) -> Result<(), String> {
        let (sources, Subscription { name, channel, starting_csv, .. }) = (self.problem.sources, subscription);
        let is_named =
            |it: &super::Source| it.name == subscription.source && it.namespace == subscription.source_namespace;
        let source = sources.iter().position(is_named).ok_or_else(|| explain::no_source(subscription, sources))?;
        let Ok(catalog) = sources[source].catalog else {
            self.remarks.extend(sources[source].fault().map(|why| (name.as_str(), Remark::Unreadable(why))));
            return Ok(());
        };
        let package = catalog.packages.get(&subscription.package);
        let package = package.ok_or_else(|| explain::no_package(subscription, &sources[source], sources))?;
        if package.channels(channel).next().is_none() {
            return Err(explain::no_channel(channel, package));
        }
        let (installed, mut offered) = (self.installed(&package.name), Vec::new());
        let current = installed.map(|node| &self.problem.installed[node]);
        for channel in package.channels(channel) {
            let entries: Vec<_> = match current {
                Some(csv) => channel.successors(&csv.name, csv.properties.version.as_ref()).collect(),
                None if starting_csv.is_empty() => channel.order.iter().collect(),
                None => channel.entries().filter(|entry| entry.name == *starting_csv).collect(),
            };
            offered.extend(listings(package, channel, entries).filter(|it| !it.bundle.properties.is_withdrawn));
        }
        match current {
            None if offered.is_empty() => return Err(explain::no_start(subscription, package)),
            Some(csv) if offered.is_empty() && package.channels(channel).all(|it| it.head() != csv.name) => {
                self.remarks.push((name, Remark::NoPath(explain::no_path(csv, channel, package))));
            }
            _ => {}
        }
        let mut candidates = Vec::new();
        for node in offered.into_iter().map(|listed| self.number(source, listed)).chain(installed) {
            candidates.extend((!candidates.contains(&node)).then_some(node));
        }
        self.goals.push(Goal { subscription: Some(subscription), candidates });
        Ok(())
    }

    /// All sources in the order in which a bundle of `own` looks at them.
    fn ranking(&self, own: Option<usize>) -> Vec<usize> {
        let mut all = Vec::from_iter(self.problem.sources.iter().enumerate());
        all.sort_by_key(|(at, it)| (Some(*at) != own, Reverse(it.priority), !it.is_local, &it.name, &it.namespace));
        all.into_iter().map(|(at, _)| at).collect()
    }

    /// Gives each node its needs, which adds more nodes, until none is left.
    fn follow_requirements(&mut self) {
        let (problem, settled) = (self.problem, self.nodes.len());
        let (mut shelves, mut known) = (BTreeMap::new(), HashMap::new());
        // A package that is subscribed to or installed gets no bundle but those that its goal allows.
        let is_open = |listed: &&Listed| {
            let package = &listed.bundle.properties.package;
            problem.subscriptions.iter().all(|it| it.package != *package)
                && problem.installed.iter().all(|it| it.properties.package != *package && it.name != listed.bundle.name)
        };
        let mut next = 0;
        while let Some(node) = self.nodes.get(next) {
            let (own, requires) = (node.source(), &node.properties.requires);
            for requirement in requires {
                let need = *known.entry((requirement, own)).or_insert(self.needs.len());
                if need == self.needs.len() {
                    let passes = requirement.test();
                    let mut candidates = Vec::from_iter((0..settled).filter(|at| passes(self.nodes[*at].properties)));
                    for source in self.ranking(own) {
                        let Ok(catalog) = problem.sources[source].catalog else { continue };
                        let shelf: &Shelf = shelves.entry(source).or_insert_with(|| Shelf::of(catalog));
                        let fitting = shelf.shortlist(requirement).iter().filter(|it| passes(&it.bundle.properties));
                        candidates.extend(fitting.filter(is_open).map(|listed| self.number(source, *listed)));
                    }
                    self.needs.push(Need { requirement, candidates });
                }
                self.nodes[next].needs.push(need);
            }
            next += 1;
        }
    }

    /// Fails if a catalog that cannot be read would have been asked before the one that gave the dependency.
    pub fn vouch(&self, dependent: usize, dependency: usize, source: usize) -> Result<(), Failure> {
        let mut earlier = self.ranking(self.nodes[dependent].source()).into_iter().take_while(|at| *at != source);
        earlier.find_map(|at| self.problem.sources[at].fault()).map_or(Ok(()), |why| {
            let (dependent, package) = (self.nodes[dependent].name, self.nodes[dependency].package());
            Err(Failure::Prevented(format!("{dependent} needs {package}, and would look for it first where {why}")))
        })
    }

    pub fn change(&self, node: usize) -> Option<Change<'a>> {
        let Origin::Catalog { source, listed } = self.nodes[node].origin else { return None };
        let installed = self.installed(self.nodes[node].package()).map(|at| self.nodes[at].name);
        let replaces = installed.unwrap_or(&listed.entry.replaces);
        Some(Change { bundle: listed.bundle, source, channel: listed.channel, replaces })
    }
}
