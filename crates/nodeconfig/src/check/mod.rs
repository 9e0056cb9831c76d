//! Holds layers against the metadata. As in Terragraph, each is judged as part of the latest base and the overrides.

mod network;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, Severity};
use waveguide_api::{Labels, Object, clip, names};

use crate::key::{self, Path};
use crate::metadata::{Entry, Type};
use crate::network::{NODE_PREFIX_KEY, TOPOLOGY_INFO, overrules_metadata};
use crate::tree::{self, Tree};
use crate::{Description, Layers, Secrets, Stack};

/// For each layer. A huge bad one must not make a huger answer.
const MAX_FINDINGS: usize = 200;

/// The fleet's nodes with their labels. `None` where they are not known.
pub type Nodes<'a> = Option<&'a BTreeMap<String, Labels>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// The NodeConfig's name, and what layer it is.
    pub object: String,
    pub title: String,
    pub severity: Severity,
    /// The field of the object, such as `spec.config.a.b`.
    pub field: String,
    pub message: String,
}

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The key of the config that it is about.
    pub fn key(&self) -> Option<&str> {
        self.field.strip_prefix("spec.config.")
    }

    pub fn add_to(&self, problems: &mut Problems) {
        problems.add(self.severity, &self.field, format!("{} (in {})", self.message, self.title));
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: ", self.title)?;
        write!(f, "{}: {}", self.key().unwrap_or(&self.field), self.message)
    }
}

/// What is wrong with the layers as they stand.
pub fn all(layers: &Layers, nodes: Nodes) -> Vec<Finding> {
    let judge = Judge::new(layers, nodes);
    let mut found = Vec::from_iter(layers.all().iter().flat_map(|object| judge.layer(object, None)));
    add_unnamed(&mut found, network::of_fleet(layers, nodes));
    found
}

/// What is wrong with some of them.
pub fn some<'a>(layers: &Layers, nodes: Nodes, objects: impl Iterator<Item = &'a NodeConfig>) -> Vec<Finding> {
    let judge = Judge::new(layers, nodes);
    objects.flat_map(|object| judge.layer(object, None)).collect()
}

/// The first error that keeps a node's config from being sent. `errors` are as [`errors`] gives them.
pub fn fault_in<'a>(stack: &Stack, errors: &[(&NodeConfig, &'a Finding)]) -> Option<&'a Finding> {
    let applies = |object: &NodeConfig| {
        matches!(object.layer(), Layer::Metadata | Layer::HardwareTypes)
            || stack.sheets.iter().any(|sheet| sheet.object.slot() == object.slot())
    };
    errors.iter().find(|(object, _)| applies(object)).map(|(_, fault)| *fault)
}

/// Each layer that has an error, with its first.
pub fn errors<'a>(layers: &'a Layers, findings: &'a [Finding]) -> Vec<(&'a NodeConfig, &'a Finding)> {
    let first = BTreeMap::from_iter(findings.iter().rev().filter(|it| it.is_error()).map(|it| (&*it.object, it)));
    layers.all().iter().filter_map(|object| Some((&**object, *first.get(object.name())?))).collect()
}

/// What an edit makes wrong, in any layer. A fault that was there before stops no other edit.
pub fn edit(before: &Layers, after: &Layers, nodes: Nodes) -> Vec<Finding> {
    let (old, new) = (Judge::new(before, nodes), Judge::new(after, nodes));
    let earlier = BTreeMap::from_iter(before.all().iter().map(|it| (it.name(), &**it)));
    let news = |object: &NodeConfig| {
        let was = earlier.get(object.name()).copied();
        let is_edited = was.is_none_or(|was| was.spec != object.spec);
        let is_imported = || object.annotation(IMPORTED) == Some(&tree::hash(&object.spec.config));
        let none = Tree::new();
        let base = was.map_or(&none, |was| &was.spec.config);
        let mut found = new.layer(object, Some(base).filter(|_| is_edited && !is_imported()));
        if let Some(was) = was.filter(|_| !found.is_empty()) {
            let known = BTreeSet::from_iter(old.layer(was, None));
            // A secret's message does not tell one wrong value from another.
            let is_same = |it: &Finding| {
                it.key()
                    .map(key::parse)
                    .is_none_or(|path| tree::get(base, &path) == tree::get(&object.spec.config, &path))
            };
            found.retain(|it| !(known.contains(it) && is_same(it)) && (is_edited || it.is_error()));
        }
        found
    };
    let mut found = Vec::from_iter(after.all().iter().flat_map(|object| news(object)));
    add_unnamed(&mut found, network::of_edit(before, after, nodes));
    found
}

/// A key that has an error is not named a second time.
fn add_unnamed(found: &mut Vec<Finding>, mut more: Vec<Finding>) {
    let named = BTreeSet::from_iter(found.iter().filter(|it| it.is_error()).map(|it| (&it.object, &it.field)));
    more.retain(|it| !named.contains(&(&it.object, &it.field)));
    found.extend(more);
}

struct Judge<'a> {
    layers: &'a Layers,
    nodes: Nodes<'a>,
    base: Option<&'a NodeConfig>,
}

/// One layer's values, with what else goes into the same config.
struct Walk<'a> {
    object: &'a NodeConfig,
    secrets: Secrets<'a>,
    /// The layer before an edit. With it, a deprecated key may not change.
    earlier: Option<&'a Tree>,
    /// Whether a map lies beneath this key.
    covers_map: &'a dyn Fn(&[String]) -> bool,
    /// Whether the other layers give this key.
    is_supplied: &'a dyn Fn(&[String]) -> bool,
    path: Path,
    found: Vec<Finding>,
}

fn finding(object: &NodeConfig, severity: Severity, field: String, message: String) -> Finding {
    Finding { object: object.name().into(), title: object.title(), severity, field, message }
}

impl<'a> Judge<'a> {
    fn new(layers: &'a Layers, nodes: Nodes<'a>) -> Self {
        Self { layers, nodes, base: layers.base("").0 }
    }

    fn layer(&self, object: &NodeConfig, earlier: Option<&Tree>) -> Vec<Finding> {
        let (layers, spec) = (self.layers, &object.spec);
        let error = |field: &str, message: String| finding(object, Severity::Error, field.into(), message);
        let described_by = |layer| self.values(object, &Description::read(layers.values(layer)).root, earlier);
        let mut found = match object.layer() {
            Layer::Learned | Layer::Secrets => Vec::new(),
            Layer::Metadata => metadata(object, layers.description()),
            Layer::ControllerMetadata | Layer::AggregatorMetadata => metadata(object, &Description::read(&spec.config)),
            Layer::Controller | Layer::ControllerDefault => described_by(Layer::ControllerMetadata),
            Layer::Aggregator | Layer::AggregatorDefault => described_by(Layer::AggregatorMetadata),
            Layer::HardwareTypes => {
                let is_odd = |boards: &Value| boards.as_array().is_none_or(|all| !all.iter().all(Value::is_string));
                let odd = spec.config.iter().filter(|(_, boards)| is_odd(boards)).take(MAX_FINDINGS);
                odd.map(|(kind, _)| error(&format!("spec.config.{kind}"), "must be a list of board ids".into()))
                    .collect()
            }
            _ => self.values(object, &layers.description().root, earlier),
        };
        if object.layer() <= Layer::Node {
            add_unnamed(&mut found, network::of_layer(layers, object));
        }
        found.extend(Problems::of(object).0.into_iter().map(|it| finding(object, it.severity, it.path, it.message)));
        if let Some(first) = layers.at(object.slot()).filter(|first| first.name() != object.name()) {
            let message =
                format!("the NodeConfigs {} and {} are both this layer; keep one", first.name(), object.name());
            found.push(error("spec.layer", message));
        }
        if let Some(nodes) = self.nodes.filter(|nodes| !spec.node.is_empty() && !nodes.contains_key(&spec.node)) {
            let first =
                tree::leaves(&spec.config).first().map(|(path, _)| format!(", so {} cannot be set", key::format(path)));
            let near = names::closest(&spec.node, nodes.keys().map(String::as_str).take(1000));
            let advice = near.map_or("declare its ManagedNode first".into(), |near| format!("did you mean {near}?"));
            found.push(error(
                "spec.node",
                format!("{} is an unknown node{}; {advice}", spec.node, first.unwrap_or_default()),
            ));
        }
        found
    }

    fn values(&self, object: &NodeConfig, metadata: &Entry, earlier: Option<&Tree>) -> Vec<Finding> {
        let (layers, layer, none) = (self.layers, object.layer(), Labels::new());
        let base = self.base.filter(|_| (Layer::Firmware..=Layer::Node).contains(&layer));
        let company =
            |name: &str, labels: &Labels| Vec::from_iter(base.into_iter().chain(layers.overrides(name, labels)));
        let own = match layer {
            Layer::Automatic | Layer::Node => {
                company(&object.spec.node, self.nodes.and_then(|it| it.get(&object.spec.node)).unwrap_or(&none))
            }
            Layer::Group => base.into_iter().chain(layers.at((Layer::Network, "", ""))).collect(),
            _ => Vec::from_iter(base),
        };
        let has =
            |all: &[&NodeConfig], path: &[String]| all.iter().any(|it| tree::get(&it.spec.config, path).is_some());
        let is_supplied = |path: &[String]| {
            let is_member = |labels: &Labels| object.spec.selector.as_ref().is_some_and(|it| it.matches(labels));
            let all = self.nodes.filter(|_| layer == Layer::Group).into_iter().flatten();
            let mut members = all.filter(|(_, labels)| is_member(labels)).peekable();
            has(&own, path)
                || members.peek().is_some() && members.all(|(name, labels)| has(&company(name, labels), path))
        };
        let covers_map = |path: &[String]| {
            own.iter().any(|it| it.layer() < layer && tree::get(&it.spec.config, path).is_some_and(Value::is_object))
        };
        let mut walk = Walk {
            object,
            secrets: layers.secrets_by(metadata),
            earlier,
            covers_map: &covers_map,
            is_supplied: &is_supplied,
            path: Path::new(),
            found: Vec::new(),
        };
        walk.map(Some(metadata).filter(|it| !it.fields.is_empty()), &object.spec.config);
        let managed = tree::get(&object.spec.config, &tree::MANAGED);
        if managed.is_some_and(|it| !it.is_boolean()) && metadata.fields.is_empty() {
            walk.path = tree::MANAGED.map(String::from).into();
            walk.note(Severity::Error, "must be true or false".into());
        }
        walk.found
    }
}

fn metadata(object: &NodeConfig, description: &Description) -> Vec<Finding> {
    fn bad_pattern(entry: &Entry) -> Option<Path> {
        let mut inner = entry
            .fields
            .iter()
            .map(|(name, it)| (name.as_str(), it))
            .chain(entry.values.as_deref().map(|it| ("*", it)));
        let below = inner.find_map(|(name, it)| Some([vec![name.to_owned()], bad_pattern(it)?].concat()));
        below.or(entry.rule.has_bad_pattern().then(Path::new))
    }
    let advice = "its regexMatches cannot be used; look-around and back-references are not supported";
    let fault =
        description.fault.clone().or_else(|| Some((key::format(&bad_pattern(&description.root)?), advice.into())));
    Vec::from_iter(fault.map(|(key, why)| finding(object, Severity::Error, format!("spec.config.{key}"), why)))
}

impl Walk<'_> {
    fn note(&mut self, severity: Severity, message: String) {
        if self.found.iter().filter(|it| it.severity == severity).count() < MAX_FINDINGS {
            let field = format!("spec.config.{}", clip(&key::format(&self.path), 400));
            self.found.push(finding(self.object, severity, field, message));
        }
    }

    fn is_override(&self) -> bool {
        matches!(
            self.object.layer(),
            Layer::Network | Layer::Group | Layer::Node | Layer::Controller | Layer::Aggregator
        )
    }

    /// `entry` is `None` where nothing is described.
    fn map(&mut self, entry: Option<&Entry>, values: &Tree) {
        for (name, value) in values {
            self.path.push(name.clone());
            let inner = entry.and_then(|it| it.child(name));
            let is_known = inner.is_some() || self.path == [TOPOLOGY_INFO, NODE_PREFIX_KEY];
            if let Some(entry) = entry.filter(|it| !is_known && !it.fields.is_empty() && self.is_override()) {
                let near = names::closest(name, entry.fields.keys().map(String::as_str));
                let guess = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                self.note(Severity::Warning, format!("the metadata does not know this key{guess}"));
            }
            self.value(inner, value);
            self.path.pop();
        }
        let required = entry.into_iter().flat_map(|it| &it.fields).filter(|(_, it)| it.required);
        for (name, _) in required.filter(|(name, _)| !values.contains_key(*name)) {
            self.path.push(name.clone());
            if !(self.is_supplied)(&self.path) {
                self.note(Severity::Error, "is required; set it too".into());
            }
            self.path.pop();
        }
    }

    fn value(&mut self, entry: Option<&Entry>, value: &Value) {
        if !value.is_object() && (self.covers_map)(&self.path) {
            return self.note(Severity::Warning, "has no effect, as a lower layer has a map here".into());
        }
        if let Some(entry) = entry {
            let is_new = |old: &Tree| tree::get(old, &self.path).is_none_or(|old| !tree::is_same(old, value));
            let kind = entry.kind.or((!entry.fields.is_empty()).then_some(Type::Object));
            let shown =
                || clip(&self.secrets.mask(&self.path, value).to_string(), 80).replace("\"(secret)\"", crate::HIDDEN);
            let fault = match kind {
                _ if entry.read_only && self.is_override() => Some("is read-only; remove it".into()),
                _ if entry.deprecated && self.is_override() && self.earlier.is_some_and(is_new) => {
                    Some("is deprecated, and may only be left as it is or removed".into())
                }
                Some(kind) if !kind.admits(value) => Some(format!("must be {}, not {}", kind.in_words(), shown())),
                _ if overrules_metadata(&self.path, value) => None,
                _ if !entry.rule.admits(value) => Some(format!("must be {}, not {}", entry.rule.in_words(), shown())),
                _ => None,
            };
            if let Some(fault) = fault {
                return self.note(Severity::Error, fault);
            } else if entry.deprecated && self.is_override() {
                self.note(Severity::Warning, "is deprecated".into());
            }
        }
        value.as_object().into_iter().for_each(|inner| self.map(entry, inner));
    }
}
