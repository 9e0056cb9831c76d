//! Checks a commit's NodeConfigs together, as the hub's layers would be after it.

use waveguide_api::resources::{ManagedNode, NodeConfig};
use waveguide_api::{Key, Object};
use waveguide_nodeconfig::{Layers, check};

use super::desired::Desired;
use crate::table::Tables;

/// `removed` are the NodeConfigs that the commit prunes.
pub fn errors(tables: &Tables, desired: &Desired, removed: &[&str]) -> Vec<String> {
    fn objects<T: Object>(desired: &Desired) -> impl Iterator<Item = T> {
        let own = desired.objects.iter().filter(|it| it.kind.is::<T>());
        own.filter_map(|it| serde_json::from_str(&it.body).ok())
    }
    let changed = Vec::from_iter(objects::<NodeConfig>(desired));
    if changed.is_empty() && removed.is_empty() {
        return Vec::new();
    }
    let stored = tables.nodes.all().into_iter().map(|node| ManagedNode::clone(&node));
    let nodes = stored.chain(objects(desired)).map(|node| (node.name().to_owned(), node.label_map().clone())).collect();
    let before = Layers::new(tables.configs.all());
    let findings = check::edit(&before, &before.edited(&changed, removed), Some(&nodes));
    let describe = |finding: &check::Finding| {
        let own =
            desired.objects.iter().find(|it| it.kind.is::<NodeConfig>() && it.key == Key::global(&finding.object));
        format!("{}: {finding}", own.map_or(&finding.object, |it| &it.place))
    };
    findings.iter().filter(|it| it.is_error()).take(100).map(describe).collect()
}
