//! What the keys of PoPs and CPE interfaces must hold beyond the metadata's patterns.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::clip;
use waveguide_api::resources::NodeConfig;
use waveguide_api::validate::Severity;

use super::{Finding, MAX_FINDINGS, Nodes, finding};
use crate::network::fleet::{self, Reader};
use crate::network::{Fault, Flaw, Reading};
use crate::{Layers, key, tree};

fn describe(layers: &Layers, object: &NodeConfig, fault: &Fault) -> Finding {
    let value = tree::get(&object.spec.config, &fault.path).filter(|it| !it.is_object() && *it != "");
    let value = value.filter(|it| layers.secrets().mask(&fault.path, it) == **it);
    let mut message = match value.map(ToString::to_string) {
        Some(value) if fault.is_in_value || fault.message.starts_with("overlaps") => {
            format!("{} {}", clip(&value, 80), fault.message)
        }
        _ => fault.message.clone(),
    };
    if fault.flaw == Flaw::Unusable {
        message += ". Until then, no agent that keeps its node's network is sent this config";
    }
    let severity = if fault.flaw == Flaw::Wrong { Severity::Error } else { Severity::Warning };
    finding(object, severity, format!("spec.config.{}", clip(&key::format(&fault.path), 400)), message)
}

/// The values that are wrong in themselves.
pub fn of_layer(layers: &Layers, object: &NodeConfig) -> Vec<Finding> {
    let faults = Reading::of(&object.spec.config).faults;
    faults.iter().filter(|it| is_of_layer(it)).map(|fault| describe(layers, object, fault)).collect()
}

/// A password is only read where BGP is on, which another layer may say.
fn is_of_layer(fault: &Fault) -> bool {
    fault.is_in_value && fault.path.last().is_some_and(|name| name != "md5Password")
}

/// What is wrong with nodes' configs as wholes, and among them.
pub fn of_fleet(layers: &Layers, nodes: Nodes) -> Vec<Finding> {
    let reader = Reader::new(layers);
    let named = if nodes.is_none() { reader.named() } else { BTreeMap::new() };
    let nodes = nodes.unwrap_or(&named);
    let readings = reader.all(nodes);
    let (clashes, mut seen, mut counts) = (fleet::clashes(&readings), BTreeSet::new(), BTreeMap::new());
    let own = readings.iter().flat_map(|(node, it)| it.faults.iter().map(move |fault| (node, fault)));
    let shared = clashes.iter().flat_map(|(node, all)| all.iter().map(move |fault| (node, fault)));
    let found = own.filter(|(_, fault)| !is_of_layer(fault)).chain(shared).filter_map(|(node, fault)| {
        let object = reader.origin(node, &nodes[node], &fault.path)?;
        let count: &mut usize = counts.entry((&object.metadata.name, fault.flaw)).or_default();
        if *count >= MAX_FINDINGS || !seen.insert((&object.metadata.name, &fault.path, fault.flaw)) {
            return None;
        }
        *count += 1;
        let mut found = describe(layers, object, fault);
        if object.spec.node.is_empty() {
            found.message = format!("on {node}: {}", found.message);
        }
        Some(found)
    });
    found.collect()
}

/// What an edit adds to [`of_fleet`]. Of two keys that clash, the edited one is named.
pub fn of_edit(before: &Layers, after: &Layers, nodes: Nodes) -> Vec<Finding> {
    let mut found = of_fleet(after, nodes);
    if found.is_empty() {
        return renumbering(before, after, nodes);
    }
    let value = |layers: &Layers, it: &Finding| {
        tree::get(&layers.named(&it.object)?.spec.config, &key::parse(it.key()?)).cloned()
    };
    let is_edited = |it: &Finding| value(before, it) != value(after, it);
    let known = of_fleet(before, nodes);
    let known = BTreeSet::from_iter(known.iter().map(|it| (&it.object, &it.field, it.severity)));
    found.retain(|it| !known.contains(&(&it.object, &it.field, it.severity)) || it.is_error() && is_edited(it));
    if found.iter().any(|it| it.is_error() && is_edited(it)) {
        found.retain(|it| !it.is_error() || is_edited(it));
    }
    found.extend(renumbering(before, after, nodes));
    found
}

/// A small edit that concerns every node.
fn renumbering(before: &Layers, after: &Layers, nodes: Nodes) -> Vec<Finding> {
    let path = crate::network::SEED_PATH;
    let seed =
        |it: &NodeConfig| tree::get(&it.spec.config, &path).and_then(|_| Reading::of(&it.spec.config).network.seed);
    let warn = |object: &NodeConfig| {
        let (new, old) = (seed(object)?, before.at(object.slot()).and_then(seed));
        let (room, count) = (1usize << (new.length - new.prefix.prefix_len()).min(30), nodes.map_or(0, BTreeMap::len));
        let message = match old {
            Some(old) if old == new => return None,
            _ if room < count => format!("has room for {room} nodes, and the fleet has {count}"),
            Some(old) if !new.prefix.contains(&old.prefix) || new.length != old.length => {
                "the nodes whose prefixes no longer fit get new ones, and so do their derived CPE prefixes".into()
            }
            _ => return None,
        };
        Some(finding(object, Severity::Warning, format!("spec.config.{}", key::format(&path)), message))
    };
    after.all().iter().filter_map(|it| warn(it)).collect()
}
