//! NetJSON's NetworkGraph. It has no word for a gateway or a site, so a node's `properties` may say `gateway` and `site`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use waveguide_api::validate::Problems;

use super::{Network, flag, items, text};

/// The graphs of a collection may share nodes.
pub fn read(graph: &Value, prefix: &str, network: &mut Network, problems: &mut Problems) {
    let (mut ids, mut addresses) = (BTreeSet::new(), BTreeMap::new());
    for (path, item) in items(graph, prefix, "nodes", problems) {
        let id = text(item, &path, "id", problems);
        if id.is_empty() || !ids.insert(id.clone()) {
            problems
                .error(format!("{path}.id"), format!("{id:?} is empty or repeated; give each node an id of its own"));
        }
        let others = item["local_addresses"].as_array().into_iter().flatten().filter_map(Value::as_str);
        addresses.extend(others.map(|address| (address, id.clone())));
        let (node, properties, path) =
            (network.nodes.entry(id).or_default(), &item["properties"], format!("{path}.properties"));
        node.is_gateway |= flag(properties, &path, "gateway", problems);
        node.site = text(properties, &path, "site", problems);
        node.annotations.extend(
            item["label"].as_str().map(|label| ("waveguide.dev/label".into(), waveguide_api::clip(label, 200).into())),
        );
    }
    for (path, item) in items(graph, prefix, "links", problems) {
        let ends = ["source", "target"].map(|end| {
            let name = text(item, &path, end, problems);
            (
                format!("{path}.{end}"),
                addresses.get(name.as_str()).filter(|_| !ids.contains(&name)).cloned().unwrap_or(name),
            )
        });
        network.add_link(ends, problems);
    }
}
