//! What a picture of the network shows: targets, or groups of them where they would be too many.

mod layout;

use std::collections::{BTreeMap, BTreeSet};

use waveguide_planner::terrain::Id;

pub use self::layout::{Graph, Point};
use crate::snapshot::Snapshot;

/// The most targets that are drawn one by one, and the most bytes that their names may take.
pub const MAX_DRAWN: usize = 1500;
const MAX_NAME_BYTES: usize = 40_000;
const MAX_GROUPS: usize = 300;
const MAX_LINKS: usize = 6000;
const BRANCH_SIZE: usize = 250;
/// Tried first, from the widest.
const PLACES: [&str; 5] = ["region", "topology.kubernetes.io/region", "zone", "topology.kubernetes.io/zone", "site"];

#[derive(Clone, PartialEq)]
pub enum Fold {
    None,
    Label(String),
    /// Runs of targets that are near each other in the network.
    Branches,
}

pub struct Group {
    /// The label's value, or the branch's number. `None` for those who lack the label.
    pub value: Option<String>,
    pub members: Vec<Id>,
}

pub struct Map {
    pub fold: Fold,
    /// By vertex.
    pub groups: Vec<Group>,
    pub graph: Graph,
    /// Links that are left out, as there are too many.
    pub hidden_links: usize,
}

fn graph(snapshot: &Snapshot, groups: &[Group]) -> Graph {
    let (terrain, mut vertices) = (&snapshot.survey.terrain, vec![None; snapshot.rows.len()]);
    groups.iter().enumerate().for_each(|(at, group)| group.members.iter().for_each(|id| vertices[*id] = Some(at)));
    let mut links = Vec::new();
    for (from, id) in vertices.iter().enumerate().filter_map(|(id, vertex)| Some(((*vertex)?, id))) {
        links.extend(terrain.neighbours(id).filter_map(|it| vertices[it]).filter(|to| from < *to).map(|to| (from, to)));
    }
    links.sort_unstable();
    links.dedup();
    Graph { roots: groups.iter().map(|it| it.members.iter().any(|id| terrain.is_gateway(*id))).collect(), links }
}

fn singly(members: &[Id]) -> Vec<Group> {
    members.iter().map(|id| Group { value: None, members: vec![*id] }).collect()
}

pub fn branches(snapshot: &Snapshot, members: &[Id]) -> Vec<Group> {
    let order = graph(snapshot, &singly(members)).forest().order;
    let runs = (1..).zip(order.chunks(BRANCH_SIZE.max(members.len().div_ceil(MAX_GROUPS))));
    runs.map(|(number, run): (usize, _)| Group {
        value: Some(number.to_string()),
        members: run.iter().map(|vertex| members[*vertex]).collect(),
    })
    .collect()
}

/// The labels that would split these targets into a drawable number of groups, the places first.
pub fn folding_labels(snapshot: &Snapshot, members: &[Id]) -> Vec<String> {
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in members.iter().flat_map(|id| snapshot.rows[*id].labels()) {
        let known = values.entry(key).or_default();
        known.extend((known.len() <= MAX_GROUPS).then_some(value.as_str()));
    }
    values.retain(|_, values| (2..=MAX_GROUPS).contains(&values.len()) && values.len() < members.len());
    let mut keys = Vec::from_iter(values.into_keys().map(String::from));
    keys.sort_by_key(|key| PLACES.iter().position(|place| place == key).unwrap_or(PLACES.len()));
    keys
}

impl Map {
    /// `wish` is one of `labels`, or is passed over.
    pub fn of(snapshot: &Snapshot, members: &[Id], labels: &[String], wish: &str) -> Self {
        let names: usize = members.iter().map(|id| snapshot.rows[*id].name.len()).sum();
        let fold = match labels.iter().find(|it| *it == wish) {
            Some(label) => Fold::Label(label.clone()),
            None if members.len() <= MAX_DRAWN && names <= MAX_NAME_BYTES => Fold::None,
            None => {
                labels.first().filter(|it| PLACES.contains(&it.as_str())).cloned().map_or(Fold::Branches, Fold::Label)
            }
        };
        let groups = match &fold {
            Fold::None => singly(members),
            Fold::Branches => branches(snapshot, members),
            Fold::Label(key) => {
                let mut groups = BTreeMap::<_, Vec<Id>>::new();
                members.iter().for_each(|id| groups.entry(snapshot.rows[*id].labels().get(key)).or_default().push(*id));
                groups.into_iter().map(|(value, members)| Group { value: value.cloned(), members }).collect()
            }
        };
        let mut graph = graph(snapshot, &groups);
        let hidden_links = graph.links.len().saturating_sub(MAX_LINKS);
        graph.links.truncate(MAX_LINKS);
        Self { fold, groups, graph, hidden_links }
    }
}
