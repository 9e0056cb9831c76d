//! Turns other tools' topology files into ManagedNodes and Topology objects.

pub mod names;
mod netjson;
mod terragraph;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Labels, Object};

/// So that each Topology fits an etcd value, with the copy that `apply` keeps.
const MAX_LINK_BYTES: usize = 150 << 10;

/// A network under its own names.
#[derive(Default)]
pub struct Network {
    pub name: String,
    nodes: BTreeMap<String, Node>,
    links: BTreeSet<(String, String)>,
}

#[derive(Default)]
struct Node {
    is_gateway: bool,
    site: String,
    labels: Labels,
    annotations: Labels,
}

/// Tells the format by its fields.
pub fn read(document: &Value, network: &mut Network, problems: &mut Problems) {
    let has = |list: &str, field: &str| {
        document[list].as_array().is_some_and(|all| all.iter().any(|it| it.get(field).is_some()))
    };
    match document["type"].as_str() {
        Some("NetworkGraph") => netjson::read(document, "", network, problems),
        Some("NetworkCollection") => {
            let graphs =
                items(document, "", "collection", problems).into_iter().filter(|(_, it)| it["type"] == "NetworkGraph");
            graphs.for_each(|(path, graph)| netjson::read(graph, &format!("{path}."), network, problems));
        }
        Some(_) => problems.error("type", "only NetJSON's NetworkGraph and NetworkCollection hold a topology"),
        None if has("nodes", "id") && !has("nodes", "name") => netjson::read(document, "", network, problems),
        None if ["nodes", "links", "sites"].iter().any(|list| document.get(list).is_some())
            || *document == json!({}) =>
        {
            terragraph::read(document, network, problems);
        }
        None => problems.error("", "this is neither a NetJSON NetworkGraph nor a Terragraph topology: it has no nodes"),
    }
}

/// The objects in a list, each with its path.
fn items<'a>(parent: &'a Value, prefix: &str, field: &str, problems: &mut Problems) -> Vec<(String, &'a Value)> {
    if !parent[field].is_array() && !parent[field].is_null() {
        problems.error(format!("{prefix}{field}"), "must be a list");
    }
    let all = parent[field]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, it)| (format!("{prefix}{field}[{index}]"), it));
    let (objects, others): (Vec<_>, Vec<_>) = all.partition(|(_, item)| item.is_object());
    others.into_iter().for_each(|(path, _)| problems.error(path, "must be an object"));
    objects
}

/// A name, which some tools write as a number. Empty if it is absent.
fn text(item: &Value, path: &str, field: &str, problems: &mut Problems) -> String {
    match &item[field] {
        Value::String(text) if text.len() <= 1000 => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Null => String::new(),
        _ => {
            problems.error(format!("{path}.{field}"), "must be a string of at most 1,000 bytes");
            String::new()
        }
    }
}

fn flag(item: &Value, path: &str, field: &str, problems: &mut Problems) -> bool {
    if !item[field].is_boolean() && !item[field].is_null() {
        problems.error(format!("{path}.{field}"), "must be true or false, without quotes");
    }
    item[field] == true
}

impl Network {
    fn add_link(&mut self, ends: [(String, String); 2], problems: &mut Problems) {
        for (path, name) in ends.iter().filter(|(_, name)| !self.nodes.contains_key(name)) {
            problems.error(path, format!("{name:?} is an unknown node; add it to the nodes, or remove the link"));
        }
        let [(_, a), (_, b)] = ends;
        self.links.extend((a != b).then(|| (a.clone().min(b.clone()), a.max(b))));
    }

    /// False if there is no such node.
    pub fn add_gateway(&mut self, name: &str) -> bool {
        self.nodes.get_mut(name).map(|node| node.is_gateway = true).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn has_gateway(&self) -> bool {
        self.nodes.values().any(|node| node.is_gateway)
    }

    /// The nodes, and then the graph in as many objects as it takes.
    pub fn objects(&self, prefix: &str) -> Vec<Value> {
        let names = names::assign(self.nodes.keys(), prefix, waveguide_api::names::dns_label);
        let sites = self.nodes.values().map(|node| &node.site).filter(|site| !site.is_empty());
        let sites = names::assign(sites, prefix, waveguide_api::names::label_value);
        let mut objects = Vec::from_iter(self.nodes.iter().map(|(original, node)| {
            let (mut object, mut labels, mut annotations) =
                (ManagedNode::at(&Key::global(&names[original])), node.labels.clone(), node.annotations.clone());
            labels.extend(sites.get(&node.site).map(|site| ("site".into(), site.clone())));
            annotations.extend((names[original] != *original).then(|| (ORIGINAL_NAME.into(), original.clone())));
            annotations.extend(
                sites
                    .get(&node.site)
                    .filter(|it| **it != node.site)
                    .map(|_| ("waveguide.dev/original-site".into(), node.site.clone())),
            );
            [object.metadata.labels, object.metadata.annotations] =
                [labels, annotations].map(|map| Some(map).filter(|map| !map.is_empty()));
            json!(object)
        }));

        let gateways =
            self.nodes.iter().filter(|(_, node)| node.is_gateway).map(|(name, _)| names[name].clone()).collect();
        let (mut parts, mut bytes) = (vec![TopologySpec { gateways, links: Vec::new() }], 0);
        for link in self.links.iter().map(|(a, b)| TopologyLink { a: names[a].clone(), b: names[b].clone() }) {
            bytes += link.a.len() + link.b.len() + 16;
            if bytes > MAX_LINK_BYTES {
                bytes = 0;
                parts.push(TopologySpec::default());
            }
            parts.last_mut().into_iter().for_each(|part| part.links.push(link.clone()));
        }
        let name = &names::assign([&self.name], prefix, waveguide_api::names::dns_label)[&self.name];
        for (number, spec) in (1..).zip(parts) {
            let mut object = json!(Topology::at(&Key::global(if number == 1 {
                name.clone()
            } else {
                format!("{name}-part-{number}")
            })));
            object["spec"] = json!({"gateways": spec.gateways, "links": spec.links});
            objects.push(object);
        }
        objects
    }
}
