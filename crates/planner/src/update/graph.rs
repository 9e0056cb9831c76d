//! An update service's answer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_api::release::{self, Minor, Version};
use waveguide_api::yaml;

pub const MAX_GRAPH_BYTES: usize = 32 << 20;
const MAX_RELEASES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Graph {
    /// With their images.
    pub(super) releases: BTreeMap<Version, String>,
    /// By their two ends, the hops that a cluster would take, each with its entry of `risks` if it is conditional.
    pub(super) edges: BTreeMap<Version, BTreeMap<Version, Option<usize>>>,
    pub(super) risks: Vec<Vec<Risk>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Risk {
    pub name: String,
    pub url: String,
    pub message: String,
    #[serde(skip_serializing)]
    matching_rules: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an update graph, with nodes and edges")]
struct Answer {
    nodes: Vec<Node>,
    edges: Option<Vec<(usize, usize)>>,
    conditional_edges: Option<Vec<Conditional>>,
}

#[derive(Deserialize)]
struct Node {
    version: String,
    payload: String,
}

#[derive(Deserialize)]
struct Conditional {
    edges: Vec<Ends>,
    risks: Option<Vec<Risk>>,
}

#[derive(Deserialize)]
struct Ends {
    from: String,
    to: String,
}

impl Risk {
    /// The type of the first rule that a cluster would recognise.
    pub fn rule(&self) -> Option<&str> {
        let mut types = self.matching_rules.iter().flatten().filter_map(|rule| rule["type"].as_str());
        types.find(|kind| ["Always", "PromQL"].contains(kind))
    }
}

fn version(text: &str, field: impl Fn() -> String) -> Result<Version, String> {
    let version = release::parse(text).map_err(|why| format!("{}: {why}", field()))?;
    Ok(Version { build: Default::default(), ..version })
}

fn answer(bytes: &[u8]) -> Result<Answer, String> {
    if bytes.len() > MAX_GRAPH_BYTES {
        return Err("it is larger than 32 MiB".into());
    }
    let text = yaml::decode(bytes).map_err(|error| error.message)?;
    match serde_json::from_str(&text) {
        // It may have been saved as YAML.
        Err(error) if error.is_syntax() => match yaml::read_values(&text).as_deref() {
            Ok([one]) if one.is_object() => Answer::deserialize(one).map_err(|error| error.to_string()),
            _ => Err(format!("it is not valid JSON: {error}")),
        },
        result => result.map_err(|error| error.to_string()),
    }
}

impl Graph {
    /// The error names the line, or the field.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let (Answer { nodes, edges, conditional_edges }, mut graph) = (answer(bytes)?, Self::default());
        if nodes.len() > MAX_RELEASES {
            return Err(format!("nodes: has {} entries, and the limit is {MAX_RELEASES}", nodes.len()));
        }
        let mut listed = Vec::new();
        for (index, node) in nodes.into_iter().enumerate() {
            let version = version(&node.version, || format!("nodes[{index}].version"))?;
            if node.payload.trim().is_empty() {
                return Err(format!("nodes[{index}].payload: is empty; it must name the release's image"));
            } else if graph.releases.insert(version.clone(), node.payload.clone()).is_some_and(|it| it != node.payload)
            {
                return Err(format!("nodes[{index}]: {version} is listed with two images; keep one architecture"));
            }
            listed.push(version);
        }
        for (index, (from, to)) in edges.into_iter().flatten().enumerate() {
            let ends = listed.get(from).zip(listed.get(to));
            let (from, to) = ends.ok_or_else(|| format!("edges[{index}]: there are only {} nodes", listed.len()))?;
            graph.add(from, to, None);
        }
        let mut seen = BTreeSet::new();
        for (index, Conditional { edges, risks }) in conditional_edges.into_iter().flatten().enumerate() {
            let (risks, field) = (risks.unwrap_or_default(), || format!("conditionalEdges[{index}].edges"));
            let is_known = !risks.is_empty() && risks.iter().all(|risk| risk.rule().is_some());
            for Ends { from, to } in edges {
                let (from, to) = (version(&from, field)?, version(&to, field)?);
                if !graph.releases.contains_key(&to) {
                    return Err(format!("{}: the target {to} is no node", field()));
                }
                // A cluster drops a target with two entries, or with a risk that it cannot judge.
                match seen.insert((from.clone(), to.clone())) && is_known {
                    true => graph.add(&from, &to, Some(index)),
                    false => _ = graph.edges.get_mut(&from).map(|targets| targets.remove(&to)),
                }
            }
            graph.risks.push(risks);
        }
        Ok(graph)
    }

    /// Leaves out the hops that every cluster refuses.
    fn add(&mut self, from: &Version, to: &Version, risks: Option<usize>) {
        if from < to && Minor::of(to).0 <= Minor::of(from).0 + 1 {
            self.edges.entry(from.clone()).or_default().insert(to.clone(), risks);
        }
    }

    pub fn image(&self, version: &Version) -> Option<&str> {
        self.releases.get(version).map(String::as_str)
    }

    pub fn has_risk(&self, name: &str) -> bool {
        self.risks.iter().flatten().any(|risk| risk.name == name)
    }

    /// `None` if there is no such hop.
    pub fn risks(&self, from: &Version, to: &Version) -> Option<&[Risk]> {
        Some(self.edges.get(from)?.get(to)?.map_or(&[], |entry| &self.risks[entry]))
    }
}
