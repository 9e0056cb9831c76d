//! Refuses a NodeConfig that does not fit the metadata, the other layers or the fleet's nodes.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use waveguide_api::Object;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{ManagedNode, NodeConfig};
use waveguide_api::validate::Problems;
use waveguide_nodeconfig::{Layers, check};

use crate::Store;

impl Store {
    fn all<T: Object>(&self) -> impl Iterator<Item = T> {
        let stored = self.memory.list(Kind::of::<T>(), "").1;
        stored.into_iter().filter_map(|it| serde_json::from_slice(&it.packed.json()).ok())
    }

    pub(crate) fn check_layer(&self, object: &Value, problems: &mut Problems) {
        let Ok(object) = NodeConfig::deserialize(object) else { return };
        let nodes = self.all::<ManagedNode>().map(|node| (node.name().to_owned(), node.label_map().clone())).collect();
        let before = Layers::new(self.all().map(Arc::new));
        for finding in check::edit(&before, &before.edited(std::slice::from_ref(&object), &[]), Some(&nodes)) {
            match finding.object == object.name() {
                true => finding.add_to(problems),
                false => problems.add(finding.severity, "spec.config", finding.to_string()),
            }
        }
    }
}
