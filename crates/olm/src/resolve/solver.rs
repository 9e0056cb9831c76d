//! The model in `resolvo`'s terms.
//!
//! Each package is a name, of which a solution holds one solvable. So is each API that several packages provide: it has
//! one solvable for each of them, which that package's bundles require.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;

use resolvo::conflict::ConflictEdge;
use resolvo::{
    Candidates, Condition, ConditionId, DenseIndex, Dependencies, DependencyProvider, Interner, KnownDependencies,
    NameId, Problem, Requirement, SolvableId, Solver, SolverCache, StringId, UnsolvableOrCancelled, VersionSetId,
    VersionSetUnionId,
};

use super::model::Model;
use crate::property::Gvk;

/// One link of a contradiction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame<'a> {
    /// By its place among the sets that were asked for.
    Asked(usize),
    Need {
        need: usize,
        of: usize,
    },
    Provides {
        api: &'a Gvk,
        node: usize,
    },
}

/// Why a bundle has a requirement.
#[derive(Clone, Copy)]
enum Cause<'a> {
    Need(usize),
    Provides(&'a Gvk),
}

#[derive(Default)]
struct Pool<'a> {
    /// The solvables of each name. The first name has none, for needs that nothing meets.
    names: Vec<Vec<SolvableId>>,
    /// The name of each solvable. The model's nodes come first.
    owners: Vec<NameId>,
    requirements: Vec<Vec<(Requirement, Cause<'a>)>>,
    sets: RefCell<Vec<(NameId, Vec<SolvableId>)>>,
    unions: RefCell<Vec<Vec<VersionSetId>>>,
}

pub struct Oracle<'a>(Solver<Pool<'a>>, HashMap<Vec<usize>, Requirement>);

impl Pool<'_> {
    fn add(&mut self, name: usize) -> usize {
        self.names.resize(self.names.len().max(name + 1), Vec::new());
        self.names[name].push(SolvableId::from_index(self.owners.len()));
        self.owners.push(NameId::from_index(name));
        self.owners.len() - 1
    }

    fn one_of(&self, solvables: &[usize]) -> Requirement {
        let mut by_name = Vec::<(NameId, Vec<SolvableId>)>::new();
        for &solvable in solvables {
            let (name, id) = (self.owners[solvable], SolvableId::from_index(solvable));
            match by_name.iter_mut().find(|(known, _)| *known == name) {
                Some((_, members)) => members.push(id),
                None => by_name.push((name, vec![id])),
            }
        }
        by_name.extend(solvables.is_empty().then(|| (NameId::from_index(0), Vec::new())));
        let (mut sets, mut unions) = (self.sets.borrow_mut(), self.unions.borrow_mut());
        let ids = Vec::from_iter((sets.len()..sets.len() + by_name.len()).map(VersionSetId::from_index));
        sets.extend(by_name);
        if let [only] = ids[..] {
            return only.into();
        }
        unions.push(ids);
        VersionSetUnionId::from_index(unions.len() - 1).into()
    }
}

impl<'a> Oracle<'a> {
    pub fn new(model: &Model<'a>) -> Self {
        let (mut pool, mut packages) = (Pool { names: vec![Vec::new()], ..Pool::default() }, HashMap::new());
        let mut providers = BTreeMap::<&Gvk, BTreeMap<&str, Vec<usize>>>::new();
        for node in &model.nodes {
            let number = pool.add(*packages.entry(node.package()).or_insert(pool.names.len()));
            for api in &node.properties.provides {
                providers.entry(api).or_default().entry(node.package()).or_default().push(number);
            }
        }
        let shared = Vec::from_iter(model.needs.iter().map(|need| pool.one_of(&need.candidates)));
        for (number, node) in model.nodes.iter().enumerate() {
            // Only another bundle can meet a need.
            let requirement = |need: usize| match &model.needs[need].candidates {
                all if all.contains(&number) => {
                    pool.one_of(&Vec::from_iter(all.iter().copied().filter(|it| *it != number)))
                }
                _ => shared[need],
            };
            let all = node.needs.iter().map(|need| (requirement(*need), Cause::Need(*need))).collect();
            pool.requirements.push(all);
        }
        for (api, packages) in providers.into_iter().filter(|(_, packages)| packages.len() > 1) {
            let name = pool.names.len();
            for nodes in packages.into_values() {
                let seat = pool.add(name);
                let requirement = pool.one_of(&[seat]);
                nodes.into_iter().for_each(|node| pool.requirements[node].push((requirement, Cause::Provides(api))));
            }
        }
        Self(Solver::new(pool), HashMap::new())
    }

    /// Some solution that holds a node of each set.
    pub fn solve<'s>(
        &mut self,
        sets: impl IntoIterator<Item = &'s Vec<usize>>,
    ) -> Result<BTreeSet<usize>, BTreeSet<Blame<'a>>> {
        let Self(solver, known) = self;
        let mut requirement =
            |set: &Vec<usize>| *known.entry(set.clone()).or_insert_with(|| solver.provider().one_of(set));
        let asked = Vec::from_iter(sets.into_iter().map(&mut requirement));
        let conflict = match solver.solve(Problem::new().requirements(asked.iter().map(|it| (*it).into()).collect())) {
            Ok(solution) => return Ok(solution.into_iter().map(SolvableId::to_index).collect()),
            Err(UnsolvableOrCancelled::Unsolvable(conflict)) => conflict,
            Err(UnsolvableOrCancelled::Cancelled(_)) => unreachable!("the pool never cancels"),
        };
        let graph = conflict.graph(solver).graph;
        let blames = graph.raw_edges().iter().filter_map(|edge| {
            let ConflictEdge::Requires(requirement) = edge.weight else { return None };
            let resolvo::conflict::ConflictNode::Solvable(source) = graph[edge.source()] else {
                return asked.iter().position(|it| *it == requirement).map(Blame::Asked);
            };
            let node = source.to_index();
            Some(match solver.provider().requirements.get(node)?.iter().find(|(it, _)| *it == requirement)?.1 {
                Cause::Need(need) => Blame::Need { need, of: node },
                Cause::Provides(api) => Blame::Provides { api, node },
            })
        });
        Err(blames.collect())
    }
}

/// Numbers stand for everything, as no text of `resolvo`'s is shown.
impl Interner for Pool<'_> {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        solvable.to_index()
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        name.to_index()
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        set.to_index()
    }

    fn display_string(&self, string: StringId) -> impl Display + '_ {
        string.0
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        self.sets.borrow()[set.to_index()].0
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        self.owners[solvable.to_index()]
    }

    fn version_sets_in_union(&self, union: VersionSetUnionId) -> impl Iterator<Item = VersionSetId> {
        self.unions.borrow()[union.to_index()].clone().into_iter()
    }

    fn resolve_condition(&self, _: ConditionId) -> Condition {
        unreachable!("no requirement has a condition")
    }
}

impl DependencyProvider for Pool<'_> {
    /// A set's members come in the order of preference, so they need no sorting.
    async fn filter_candidates(&self, candidates: &[SolvableId], set: VersionSetId, inverse: bool) -> Vec<SolvableId> {
        let members = self.sets.borrow()[set.to_index()].1.clone();
        if inverse { candidates.iter().copied().filter(|it| !members.contains(it)).collect() } else { members }
    }

    async fn sort_candidates(&self, _: &SolverCache<Self>, _: &mut [SolvableId]) {}

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        Some(Candidates { candidates: self.names[name.to_index()].clone(), ..Candidates::default() })
    }

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        let requirements = self.requirements.get(solvable.to_index()).into_iter().flatten();
        let requirements = requirements.map(|(requirement, _)| (*requirement).into()).collect();
        Dependencies::Known(KnownDependencies { requirements, constrains: Vec::new() })
    }
}
