//! What a namespace installs next: at most one hop for each operator, with what those require.
//!
//! [`model`] turns the namespace into bundles and needs. [`solver`] has `resolvo` say whether needs can be met together.
//! Its own choice among solutions is a heuristic, so OLM's order of preference is applied here, one need at a time.

mod explain;
mod model;
mod solver;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::VecDeque;

use crate::catalog::{Bundle, Catalog, Entry, Properties};
use model::{Model, Origin};
use solver::Oracle;
pub use walk::{installed_in, walk};

/// A catalog that the namespace can see.
pub struct Source<'a> {
    pub name: String,
    pub namespace: String,
    pub priority: i64,
    /// It is of this namespace, not a global one.
    pub is_local: bool,
    /// Or why it cannot be read.
    pub catalog: Result<&'a Catalog, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub name: String,
    pub package: String,
    /// Empty: any.
    pub channel: String,
    pub source: String,
    pub source_namespace: String,
    pub starting_csv: String,
}

/// A CSV of the namespace. A Subscription to its package moves it; without one it stays.
#[derive(Clone, Debug)]
pub struct Installed {
    pub name: String,
    pub properties: Properties,
}

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub sources: &'a [Source<'a>],
    pub subscriptions: &'a [Subscription],
    pub installed: &'a [Installed],
}

/// A bundle to install.
#[derive(Debug)]
pub struct Change<'a> {
    pub bundle: &'a Bundle,
    /// An index of the problem's sources.
    pub source: usize,
    pub channel: &'a str,
    /// The installed CSV, or else what the channel says.
    pub replaces: &'a str,
}

/// What is worth saying of one Subscription although the namespace resolved.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    /// Its catalog cannot be read, so it stays as it is.
    Unreadable(String),
    /// Its CSV is no head, and no edge leads on from it.
    NoPath(String),
    /// Its next hop would break another operator.
    Withheld(String),
}

#[derive(Debug, Default)]
pub struct Resolution<'a> {
    /// By the name of the CSV.
    pub changes: Vec<Change<'a>>,
    /// By the name of a Subscription.
    pub remarks: Vec<(&'a str, Remark)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Unsatisfiable(String),
    /// A catalog that cannot be read might have changed the result.
    Prevented(String),
}

impl Source<'_> {
    fn title(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }

    fn fault(&self) -> Option<String> {
        self.catalog.as_ref().err().map(|why| format!("the catalog {} cannot be read: {why}", self.title()))
    }
}

pub fn resolve(problem: Problem<'_>) -> Result<Resolution<'_>, Failure> {
    let model = Model::new(problem)?;
    let mut oracle = Oracle::new(&model);
    let mut fixed = Vec::from_iter(model.goals.iter().map(|goal| goal.candidates.clone()));
    let mut solution = oracle.solve(&fixed).map_err(|blame| explain::failure(&model, &blame))?;
    let (mut remarks, mut chosen) = (model.remarks.clone(), Vec::new());
    let mut needs = VecDeque::from_iter(model.goals.iter().map(|goal| (&goal.candidates, Ok(goal))));
    while let Some((candidates, cause)) = needs.pop_front() {
        if candidates.iter().any(|node| chosen.contains(node) && cause.err() != Some(*node)) {
            continue;
        }
        // The solution has one of them. Ask for a better one until there is none.
        let candidates = Vec::from_iter(candidates.iter().copied().filter(|node| cause.err() != Some(*node)));
        let (best, blame) = loop {
            let rank = candidates.iter().position(|node| solution.contains(node)).expect("a solution meets each need");
            if rank == 0 {
                break (candidates[0], None);
            }
            match oracle.solve(fixed.iter().chain([&candidates[..rank].to_vec()])) {
                Ok(better) => solution = better,
                Err(blame) => break (candidates[rank], Some(blame)),
            }
        };
        match (cause, &model.nodes[best].origin, blame) {
            (Ok(goal), Origin::Installed, Some(blame)) => {
                let text = explain::withheld(&model, candidates[0], &blame);
                remarks.extend(goal.subscription.map(|it| (it.name.as_str(), Remark::Withheld(text))));
            }
            (Err(dependent), Origin::Catalog { source, .. }, _) => model.vouch(dependent, best, *source)?,
            _ => {}
        }
        chosen.push(best);
        fixed.push(vec![best]);
        needs.extend(model.nodes[best].needs.iter().map(|need| (&model.needs[*need].candidates, Err(best))));
    }
    let mut changes = Vec::from_iter(chosen.into_iter().filter_map(|node| model.change(node)));
    changes.sort_by_key(|change| &change.bundle.name);
    Ok(Resolution { changes, remarks })
}

/// An entry of a catalog.
#[derive(Clone, Copy)]
struct Listed<'a> {
    bundle: &'a Bundle,
    channel: &'a str,
    entry: &'a Entry,
}
