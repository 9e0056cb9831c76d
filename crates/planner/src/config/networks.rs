//! What the layers say of each node's network, and what of that keeps its config back.

use std::collections::BTreeMap;

use waveguide_api::Labels;
use waveguide_nodeconfig::Layers;
use waveguide_nodeconfig::network::fleet::{self, Reader, Readings};
use waveguide_nodeconfig::network::{Fault, Flaw};

#[derive(Default)]
pub(super) struct Networks {
    pub readings: Readings,
    clashes: BTreeMap<String, Vec<Fault>>,
}

impl Networks {
    /// Reads these nodes again. Gives those whose clashes with others have changed.
    pub fn update<'a>(
        &mut self,
        layers: &Layers,
        labels: &BTreeMap<String, Labels>,
        nodes: impl Iterator<Item = &'a String>,
    ) -> Vec<String> {
        let (reader, mut has_changed) = (Reader::new(layers), false);
        for name in nodes {
            let new = labels.get(name).and_then(|labels| reader.read(name, labels));
            has_changed |= self.readings.remove(name) != new;
            self.readings.extend(new.map(|it| (name.clone(), it)));
        }
        if !has_changed {
            return Vec::new();
        }
        let old = std::mem::replace(&mut self.clashes, fleet::clashes(&self.readings));
        old.keys()
            .chain(self.clashes.keys())
            .filter(|name| old.get(*name) != self.clashes.get(*name))
            .cloned()
            .collect()
    }

    pub fn obstacle(&self, node: &str, has_network: bool) -> Option<String> {
        let mut all = self.readings.get(node)?.faults.iter().chain(self.clashes.get(node).into_iter().flatten());
        all.find(|it| it.flaw == Flaw::Wrong || it.flaw == Flaw::Unusable && has_network).map(ToString::to_string)
    }
}
