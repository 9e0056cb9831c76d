//! The changes of config that one person has saved and not submitted. Each remembers the value that the person saw, so
//! that it never replaces another.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use waveguide_api::digest;
use waveguide_api::resources::{Layer, LayerSpec, NodeConfig};
use waveguide_client::layers::Fleet;
use waveguide_client::layers::edit::Edit;
use waveguide_client::layers::pick::change;
use waveguide_nodeconfig::key::{self, Path};
use waveguide_nodeconfig::{Layers, check, tree};

const MAX_CHANGES: usize = 200;

/// A key of the network layer, or of this node's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub node: String,
    pub path: Path,
}

#[derive(Clone, Debug)]
pub struct Pending {
    /// A [`Draft::mark`].
    pub seen: String,
    /// `None` removes the override.
    pub to: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct Draft {
    salt: String,
    pub changes: BTreeMap<Spot, Pending>,
    /// By node, the generation of its layer at the first change.
    began: BTreeMap<String, Option<i64>>,
}

fn layer_of(node: &str) -> Layer {
    if node.is_empty() { Layer::Network } else { Layer::Node }
}

pub fn stored<'a>(layers: &'a Layers, node: &str) -> Option<&'a NodeConfig> {
    layers.at((layer_of(node), node, ""))
}

pub fn generation(layers: &Layers, node: &str) -> Option<i64> {
    stored(layers, node)?.metadata.generation
}

impl Spot {
    pub fn value<'a>(&self, layers: &'a Layers) -> Option<&'a Value> {
        tree::get(&stored(layers, &self.node)?.spec.config, &self.path)
    }

    /// Refuses a value that is wrong in itself. What other keys must go with it is left to the review.
    pub fn check(&self, layers: &Layers, value: &Value) -> Result<()> {
        let spec = LayerSpec { layer: Some(layer_of(&self.node)), node: self.node.clone(), ..LayerSpec::default() };
        let (mut alone, name) = (NodeConfig { spec, ..NodeConfig::default() }, key::format(&self.path));
        change(&mut alone, &[], vec![(self.path.clone(), value.clone())], false)?;
        let findings = check::some(layers, None, std::iter::once(&alone));
        let fault = findings.iter().find(|it| it.is_error() && it.key() == Some(&name) && !value.is_object());
        fault.map_or(Ok(()), |it| Err(anyhow!("{name}: {}", it.message)))
    }
}

impl Draft {
    pub fn new(salt: String) -> Self {
        Self { salt, changes: BTreeMap::new(), began: BTreeMap::new() }
    }

    /// Stands for a value in a form, and tells nothing of a secret one.
    pub fn mark(&self, value: Option<&Value>) -> String {
        digest(format!("{}{}", self.salt, value.map(Value::to_string).unwrap_or_default()))[..16].into()
    }

    /// Changes with anything that a review shows of it.
    pub fn stamp(&self) -> String {
        digest(format!("{}{:?}", self.salt, self.changes))[..16].into()
    }

    /// A change to what is stored already is none.
    pub fn put(&mut self, layers: &Layers, spot: Spot, pending: Pending) -> Result<()> {
        self.discard(&spot);
        ensure!(self.changes.len() < MAX_CHANGES, "{MAX_CHANGES} changes are pending, which is the most; submit them");
        if spot.value(layers) != pending.to.as_ref() {
            self.began.entry(spot.node.clone()).or_insert(generation(layers, &spot.node));
            self.changes.insert(spot, pending);
        }
        Ok(())
    }

    pub fn discard(&mut self, spot: &Spot) {
        self.changes.remove(spot);
        self.began.retain(|node, _| self.changes.keys().any(|it| it.node == *node));
    }

    pub fn conflicts(&self, layers: &Layers, spot: &Spot) -> bool {
        let now = spot.value(layers);
        self.changes.get(spot).is_some_and(|it| it.seen != self.mark(now) && it.to.as_ref() != now)
    }

    /// The layers that someone else has edited since.
    pub fn overtaken<'a>(&'a self, layers: &'a Layers) -> impl Iterator<Item = &'a NodeConfig> {
        self.began.iter().filter(|(node, was)| generation(layers, node) != **was).filter_map(|it| stored(layers, it.0))
    }

    /// Others' changes of other keys stay.
    pub fn edit(&self, fleet: &Fleet) -> Result<Edit> {
        let mut objects = BTreeMap::new();
        for (spot @ Spot { node, path }, pending) in &self.changes {
            ensure!(
                !self.conflicts(&fleet.layers, spot),
                "someone else has changed {}, so nothing was stored",
                key::format(path)
            );
            let object = objects.entry(node).or_insert_with(|| fleet.layer(layer_of(node), node));
            match &pending.to {
                Some(value) => change(object, &[], vec![(path.clone(), value.clone())], false)?,
                None => change(object, std::slice::from_ref(path), Vec::new(), false)?,
            }
        }
        Ok(Edit { changed: objects.into_values().collect(), ..Edit::default() })
    }
}

#[test]
fn only_an_unseen_change_of_the_same_key_is_a_conflict() {
    use serde_json::json;
    let fleet = |config: Value| {
        let object = json!({"metadata": {"name": "network"}, "spec": {"layer": "Network", "config": config}});
        Fleet { layers: Layers::new([serde_json::from_value(object).unwrap()]), nodes: Vec::new() }
    };
    let (mut draft, spot) = (Draft::new("salt".into()), Spot { node: String::new(), path: key::parse("a.b") });
    let pending = Pending { seen: draft.mark(Some(&json!(1))), to: Some(json!(2)) };
    draft.put(&fleet(json!({"a": {"b": 1}})).layers, spot, pending).unwrap();
    let after = |config| draft.edit(&fleet(config)).ok().map(|edit| json!(edit.changed[0].spec.config));
    assert_eq!(after(json!({"a": {"b": 1, "c": 5}})), Some(json!({"a": {"b": 2, "c": 5}})));
    assert_eq!(after(json!({"a": {"b": 2}})), Some(json!({"a": {"b": 2}})));
    assert_eq!([json!({"a": {"b": 3}}), json!({}), json!({"a": 1})].map(after), [None, None, None]);
}
