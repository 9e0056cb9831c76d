//! Finds or makes the layer that a command names, and changes its keys.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use waveguide_api::names::slug;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, clip, digest};
use waveguide_nodeconfig::key::{self, Path};
use waveguide_nodeconfig::metadata::{Entry, Type};
use waveguide_nodeconfig::tree;

use super::Fleet;
use crate::nodes;

pub fn new_layer(name: &str, spec: LayerSpec) -> NodeConfig {
    NodeConfig { spec, ..NodeConfig::at(&Key::global(name)) }
}

/// One name for each layer, so that two who create the same at once meet in a conflict.
pub fn default_name(spec: &LayerSpec) -> String {
    let words = |text: &str| {
        let is_plain =
            text.len() < 60 && text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let is_dotted =
            text.chars().all(|c| c.is_ascii_digit() || c == '.') && waveguide_api::names::dns_subdomain(text).is_ok();
        match slug(text) {
            _ if is_dotted => text.to_owned(),
            own if is_plain && own.len() == text.len() => own,
            own => format!("{}-{}", clip(&own, 50), &digest(text)[..6]).trim_start_matches('-').into(),
        }
    };
    match spec.layer.unwrap_or_default() {
        Layer::Base => format!("base-{}", words(&spec.version)),
        Layer::Firmware => format!("firmware-{}", words(&spec.version)),
        Layer::Hardware => format!("hardware-{}.{}", words(&spec.hardware_type), words(&spec.version)),
        Layer::Automatic => format!("automatic-{}", spec.node),
        Layer::Node => format!("node-{}", spec.node),
        layer => {
            let dashed = |c: char| c.is_uppercase().then_some('-').into_iter().chain([c]);
            slug(&String::from_iter(layer.to_string().chars().flat_map(dashed)))
        }
    }
}

impl Fleet {
    /// The stored object of a layer that has no version, or else a new and empty one.
    pub fn layer(&self, layer: Layer, node: &str) -> NodeConfig {
        let spec = LayerSpec { layer: Some(layer), node: node.into(), ..LayerSpec::default() };
        self.layers.at((layer, node, "")).cloned().unwrap_or_else(|| new_layer(&default_name(&spec), spec))
    }

    /// A node that is unknown is left for the check to name, with the key.
    pub fn node_layer(&self, name: &str) -> Result<NodeConfig> {
        match nodes::called(&self.nodes, name) {
            Ok(node) => Ok(self.layer(Layer::Node, node.name())),
            Err(_)
                if waveguide_api::names::dns_label(name).is_ok()
                    && self.nodes.iter().all(|it| nodes::original_name(it) != name) =>
            {
                Ok(self.layer(Layer::Node, name))
            }
            Err(error) => Err(error.context(format!("the node layer of {name}"))),
        }
    }

    /// The list of secret keys with these added. `None` if it has them all.
    pub fn marking(&self, keys: impl Iterator<Item = String>) -> Option<NodeConfig> {
        let mut list = self.layer(Layer::Secrets, "");
        let new = Vec::from_iter(keys.filter(|key| !list.spec.secret.contains(key)));
        list.spec.secret.extend(new.iter().cloned());
        (!new.is_empty()).then_some(list)
    }

    /// Reads `KEY=VALUE`. No message quotes the value.
    pub fn assignment(&self, text: &str) -> Result<(Path, Value)> {
        let (key, value) = text.split_once('=').context("write each value as KEY=VALUE")?;
        let path = key::parse(key);
        let value = typed(self.layers.description().root.at(&path), value);
        Ok((path, value))
    }
}

/// What a person typed: JSON if it reads as that, unless the key is for text.
pub fn typed(entry: Option<&Entry>, text: &str) -> Value {
    let is_text = entry.is_some_and(|it| it.kind == Some(Type::String));
    serde_json::from_str::<Value>(text).ok().filter(|it| !is_text || it.is_string()).unwrap_or(text.into())
}

/// Removals come first. Where the edit is tried again, a key may be gone by its own earlier try.
pub fn change(object: &mut NodeConfig, unset: &[Path], set: Vec<(Path, Value)>, is_first_try: bool) -> Result<()> {
    ensure!(
        object.spec.layer.is_some(),
        "there is no NodeConfig {}; `config set --layer {0} --selector LABELS` creates a group",
        object.name()
    );
    let title = object.title();
    for path in unset {
        let is_removed = tree::remove(&mut object.spec.config, path).is_some();
        ensure!(is_removed || !is_first_try, "{title}: {}: is not set there; nothing was stored", key::format(path));
    }
    set.into_iter().try_for_each(|(path, value)| {
        tree::set(&mut object.spec.config, &path, value)
            .map_err(|why| anyhow!("{title}: {}: {why}", key::format(&path)))
    })
}
