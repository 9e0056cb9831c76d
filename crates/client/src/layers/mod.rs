//! A fleet's config layers, and edits of them.

pub mod edit;
pub mod impact;
pub mod pick;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use waveguide_api::resources::*;
use waveguide_api::{Labels, Object};
use waveguide_nodeconfig::Layers;

use crate::{Hub, nodes, view};

#[derive(Default)]
pub struct Fleet {
    pub layers: Layers,
    pub nodes: Vec<ManagedNode>,
}

impl Fleet {
    pub async fn of_hub(hub: &Hub) -> Result<Self> {
        let (layers, nodes) = tokio::try_join!(view::load(hub, None), view::load(hub, None))?;
        let nodes = nodes.into_values().map(Arc::unwrap_or_clone).collect();
        Ok(Self { layers: Layers::new(layers.into_values()), nodes })
    }

    pub fn labels(&self) -> BTreeMap<String, Labels> {
        self.nodes.iter().map(|node| (node.name().into(), node.label_map().clone())).collect()
    }

    /// The name that a node has in Terragraph's files.
    pub fn original_name<'a>(&'a self, layer: &'a NodeConfig) -> &'a str {
        let node = || self.nodes.binary_search_by(|it| it.name().cmp(&layer.spec.node)).ok().map(|at| &self.nodes[at]);
        layer.annotation(ORIGINAL_NAME).or_else(|| node().map(nodes::original_name)).unwrap_or(&layer.spec.node)
    }
}
