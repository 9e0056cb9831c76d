//! Terragraph's topology file. `status` and `is_alive` are runtime state, which a stored file always gives as down.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use waveguide_api::resources::{MAC_ADDRESS, NODE_PREFIX};
use waveguide_api::validate::Problems;

use super::{Network, Node, flag, items, text};

const NODE_TYPE: &str = "waveguide.dev/node-type";
/// Terragraph's own limit is 4. Each pair on a site is a link.
const MAX_ON_A_SITE: usize = 64;

pub fn read(file: &Value, network: &mut Network, problems: &mut Problems) {
    if let Some(name) = file["name"].as_str().filter(|name| !name.is_empty()) {
        network.name = name.into();
    }
    let sites = BTreeSet::from_iter(
        items(file, "", "sites", problems).iter().map(|(path, site)| text(site, path, "name", problems)),
    );
    let mut on_site = BTreeMap::<String, Vec<(String, bool)>>::new();
    for (path, item) in items(file, "", "nodes", problems) {
        let [name, site, mac] = ["name", "site_name", "mac_addr"].map(|field| text(item, &path, field, problems));
        let is_client = item["node_type"] == 1;
        if !is_client && ![Value::Null, 0.into(), 2.into()].contains(&item["node_type"]) {
            problems.error(format!("{path}.node_type"), "must be 1 for a client node, or 2 for a distribution node");
        }
        if !site.is_empty() && !sites.contains(&site) {
            problems.warn(format!("{path}.site_name"), format!("{site:?} is not listed under sites; is it misspelt?"));
        }
        let mut node =
            Node { is_gateway: flag(item, &path, "pop_node", problems), site: site.clone(), ..Node::default() };
        node.labels.insert(NODE_TYPE.into(), if is_client { "cn" } else { "dn" }.into());
        node.annotations.extend((!mac.is_empty()).then(|| (MAC_ADDRESS.into(), mac.to_ascii_lowercase())));
        let prefix = item["prefix"].as_str().filter(|it| (1..=60).contains(&it.len()));
        node.annotations.extend(prefix.map(|it| (NODE_PREFIX.into(), it.into())));
        if network.nodes.insert(name.clone(), node).is_some() || name.is_empty() {
            problems.error(
                format!("{path}.name"),
                format!("{name:?} is empty or repeated; give each node a name of its own"),
            );
        } else if !site.is_empty() {
            // The nodes of a site are wired to each other, except two clients.
            let others = on_site.entry(site).or_default();
            if others.len() >= MAX_ON_A_SITE {
                return problems.error(format!("{path}.site_name"), format!("has more than {MAX_ON_A_SITE} nodes"));
            }
            for (other, _) in others.iter().filter(|(_, other_is_client)| !(is_client && *other_is_client)) {
                network.add_link([other, &name].map(|end| (path.clone(), end.clone())), problems);
            }
            others.push((name, is_client));
        }
    }
    for (path, item) in items(file, "", "links", problems) {
        let ends =
            ["a_node_name", "z_node_name"].map(|end| (format!("{path}.{end}"), text(item, &path, end, problems)));
        match flag(item, &path, "is_backup_cn_link", problems) {
            true => problems
                .warn(path, "is a client's backup link, and is left out: it would read as a way through the client"),
            false => network.add_link(ends, problems),
        }
    }
}
