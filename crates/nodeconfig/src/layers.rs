//! All layers of a fleet, and those among them that make one node's config.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Labels, Object};

use crate::Secrets;
use crate::actions::Table;
use crate::key::{self, Path};
use crate::metadata::{Entry, Fault};
use crate::tree::{self, Tree};
use crate::version::{self, Match};

static NO_VALUES: LazyLock<Tree> = LazyLock::new(Tree::new);

/// What decides a node's config, besides the layers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub name: String,
    pub labels: Labels,
    pub version: String,
    pub firmware: String,
    pub board: String,
    /// The hash of the files in its own image.
    pub own_bases: String,
}

impl Subject {
    pub fn of(node: &ManagedNode, report: Option<&NodeReport>) -> Self {
        let config = report.and_then(|it| it.config.as_ref());
        Self {
            name: node.name().into(),
            labels: node.label_map().clone(),
            version: report.map(|it| it.running.version.clone()).unwrap_or_default(),
            firmware: config.map(|it| it.firmware.clone()).unwrap_or_default(),
            board: report.map(|it| it.board.clone()).unwrap_or_default(),
            own_bases: config.map(|it| it.own_bases.clone()).unwrap_or_default(),
        }
    }

    /// As it will be once it runs another image, whose own files are not known.
    pub fn running(&self, version: &str) -> Self {
        let own_bases = if version == self.version { self.own_bases.clone() } else { String::new() };
        Self { version: version.into(), own_bases, ..self.clone() }
    }
}

/// A metadata file, read.
#[derive(Debug, Default)]
pub struct Description {
    /// Empty if there is a fault.
    pub root: Entry,
    pub fault: Option<Fault>,
    pub table: Table,
    /// The table as nodes get it.
    pub table_text: String,
    pub table_hash: String,
}

impl Description {
    pub fn read(file: &Tree) -> Self {
        let (root, fault) = Entry::read(file).map_or_else(|fault| (Entry::default(), Some(fault)), |root| (root, None));
        let table = Table::of(&root);
        let table_text = serde_json::to_string(&table).unwrap_or_default();
        Self { table_hash: tree::hash_of_text(&table_text), root, fault, table, table_text }
    }
}

#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    pub layer: Layer,
    pub object: &'a NodeConfig,
    pub values: &'a Tree,
}

impl Sheet<'_> {
    /// Such as `base RELEASE_M78`.
    pub fn title(&self) -> String {
        let spec = &self.object.spec;
        let detail = match self.object.layer() {
            Layer::Learned => "(the node's own)".into(),
            Layer::Group => self.object.name().into(),
            _ => format!("{}/{}", spec.hardware_type, spec.version).trim_matches('/').to_owned(),
        };
        format!("{} {detail}", self.layer.to_string().to_lowercase()).trim_end().into()
    }
}

/// One node's layers, from the lowest.
pub struct Stack<'a> {
    pub sheets: Vec<Sheet<'a>>,
    pub description: &'a Description,
    /// Why its hardware is unknown.
    pub unknown: Option<String>,
    /// The sheets below the overrides, merged.
    lower: Arc<Tree>,
    marked: &'a [Path],
}

/// Where one value of a config comes from.
pub struct Origin<'a> {
    pub path: Path,
    pub value: Value,
    pub set_by: Sheet<'a>,
    /// The other layers that set it, from the highest.
    pub overridden: Vec<(Sheet<'a>, &'a Value)>,
}

/// The base, firmware and hardware layers that were chosen, by their place among all objects, and why that hardware is
/// unknown.
type Choice = ([Option<usize>; 3], Option<String>);

#[derive(Default)]
pub struct Layers {
    /// By slot. Of two in the same, the older comes first, and counts.
    all: Vec<Arc<NodeConfig>>,
    groups: Vec<Arc<NodeConfig>>,
    marked: Vec<Path>,
    description: Arc<OnceLock<Description>>,
    /// By the name of a node's own files, their metadata under the fleet's.
    learned: BTreeMap<String, Arc<OnceLock<Description>>>,
    /// By version, firmware and board.
    choices: Mutex<HashMap<[String; 3], Choice>>,
    /// By the addresses of up to three sheets, their merge. Many nodes have the same.
    merges: Mutex<HashMap<[usize; 3], Arc<Tree>>>,
}

fn seniority(object: &NodeConfig) -> impl Ord {
    (object.metadata.uid.is_none(), object.created(), object.name())
}

impl Layers {
    pub fn new(objects: impl IntoIterator<Item = Arc<NodeConfig>>) -> Self {
        let mut all = Vec::from_iter(objects.into_iter().filter(|it| !it.is_deleting()));
        all.sort_by(|a, b| a.slot().cmp(&b.slot()).then_with(|| seniority(a).cmp(&seniority(b))));
        let mut layers = Self { all, ..Self::default() };
        layers.groups = layers.of(Layer::Group).to_vec();
        layers.groups.sort_by_key(|group| group.spec.priority);
        layers.marked = layers.all.iter().flat_map(|it| &it.spec.secret).map(|text| key::parse(text)).collect();
        layers.marked.sort_unstable();
        layers.marked.dedup();
        layers.learned = layers.of(Layer::Learned).iter().map(|it| (it.name().into(), Arc::default())).collect();
        layers
    }

    /// Like [`Layers::new`], but it does not read the same metadata again.
    pub fn renewed(&self, objects: impl IntoIterator<Item = Arc<NodeConfig>>) -> Self {
        let mut new = Self::new(objects);
        if new.values(Layer::Metadata) == self.values(Layer::Metadata) {
            new.description = self.description.clone();
            new.learned
                .iter_mut()
                .for_each(|(name, it)| self.learned.get(name).into_iter().for_each(|old| *it = old.clone()));
        }
        new
    }

    /// With these objects in place of those of their names, and without the `removed`.
    pub fn edited(&self, changed: &[NodeConfig], removed: &[&str]) -> Self {
        let gone =
            std::collections::BTreeSet::from_iter(changed.iter().map(Object::name).chain(removed.iter().copied()));
        let kept = self.all.iter().filter(|it| !gone.contains(it.name())).cloned();
        self.renewed(kept.chain(changed.iter().cloned().map(Arc::new)))
    }

    pub fn all(&self) -> &[Arc<NodeConfig>] {
        &self.all
    }

    pub fn of(&self, layer: Layer) -> &[Arc<NodeConfig>] {
        &self.all[self.all.partition_point(|it| it.layer() < layer)..self.all.partition_point(|it| it.layer() <= layer)]
    }

    fn place(&self, slot: (Layer, &str, &str)) -> Option<usize> {
        let at = self.all.partition_point(|it| it.slot() < slot);
        self.all.get(at).filter(|it| it.slot() == slot).map(|_| at)
    }

    pub fn at(&self, slot: (Layer, &str, &str)) -> Option<&NodeConfig> {
        Some(&self.all[self.place(slot)?])
    }

    pub fn named(&self, name: &str) -> Option<&NodeConfig> {
        self.all.iter().find(|it| it.name() == name).map(|it| &**it)
    }

    /// Of a layer that exists once.
    pub fn values(&self, layer: Layer) -> &Tree {
        self.at((layer, "", "")).map_or(&NO_VALUES, |it| &it.spec.config)
    }

    pub fn description(&self) -> &Description {
        self.description.get_or_init(|| Description::read(self.values(Layer::Metadata)))
    }

    pub fn secrets(&self) -> Secrets<'_> {
        self.secrets_by(&self.description().root)
    }

    pub fn secrets_by<'a>(&'a self, metadata: &'a Entry) -> Secrets<'a> {
        Secrets { metadata, marked: &self.marked }
    }

    fn versions(&self, layer: Layer, kind: &str) -> impl Iterator<Item = &str> + Clone {
        self.of(layer).iter().filter(move |it| it.spec.hardware_type == kind).map(|it| it.spec.version.as_str())
    }

    pub fn base(&self, software: &str) -> (Option<&NodeConfig>, Match) {
        let (file, how) = version::software(software, self.versions(Layer::Base, ""));
        (file.and_then(|file| self.at((Layer::Base, "", file))), how)
    }

    /// Whether a base was written for this release, rather than for an earlier one.
    pub fn has_base_for(&self, software: &str) -> bool {
        match self.base(software) {
            (Some(base), Match::Release) => version::release(&base.spec.version).0 == version::release(software).0,
            (base, how) => base.is_some() && how != Match::Fallback,
        }
    }

    pub fn firmware(&self, firmware: &str) -> Option<&NodeConfig> {
        self.at((Layer::Firmware, "", version::firmware(firmware, self.versions(Layer::Firmware, ""))?))
    }

    /// Each board with its type.
    pub fn boards(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values(Layer::HardwareTypes).iter().flat_map(|(kind, boards)| {
            boards.as_array().into_iter().flatten().filter_map(move |board| Some((board.as_str()?, kind.as_str())))
        })
    }

    /// With why the hardware is unknown. In a fleet that lists no boards, none is.
    pub fn hardware(&self, board: &str, software: &str) -> (Option<&NodeConfig>, Option<String>) {
        let Some((_, kind)) = self.boards().find(|(listed, _)| *listed == board) else {
            let why = format!("the hardware types do not list its board, {board:?}");
            return (None, self.boards().next().map(|_| why));
        };
        let (file, how) = version::software(software, self.versions(Layer::Hardware, kind));
        let why =
            (how == Match::Fallback).then(|| format!("no hardware layer of {kind} is for its version, {software:?}"));
        (file.and_then(|file| self.at((Layer::Hardware, kind, file))), why)
    }

    fn choose(&self, Subject { version, firmware, board, .. }: &Subject) -> Choice {
        let mut choices = self.choices.lock().unwrap_or_else(PoisonError::into_inner);
        if choices.len() > 1000 {
            choices.clear();
        }
        let choose = || {
            let (hardware, unknown) = self.hardware(board, version);
            ([self.base(version).0, self.firmware(firmware), hardware].map(|it| self.place(it?.slot())), unknown)
        };
        choices.entry([version, firmware, board].map(String::clone)).or_insert_with(choose).clone()
    }

    /// Layers 4 and up, from the lowest.
    pub fn overrides<'a>(&'a self, name: &str, labels: &Labels) -> Vec<&'a NodeConfig> {
        let groups = self.groups.iter().filter(|it| it.spec.selector.as_ref().is_some_and(|it| it.matches(labels)));
        let below = [self.at((Layer::Automatic, name, "")), self.at((Layer::Network, "", ""))].into_iter().flatten();
        below.chain(groups.map(|it| &**it)).chain(self.at((Layer::Node, name, ""))).collect()
    }

    pub fn stack(&self, subject: &Subject) -> Stack<'_> {
        fn sheet(object: &NodeConfig) -> Sheet<'_> {
            Sheet { layer: object.layer(), object, values: &object.spec.config }
        }
        let ((choice, mut unknown), mut description) = (self.choose(subject), self.description());
        let mut lower = choice.map(|place| Some(sheet(&self.all[place?])));
        let name = unknown.as_ref().map(|_| NodeConfig::learned_name(&subject.own_bases)).unwrap_or_default();
        if let Some((object, own)) = self.at((Layer::Learned, &name, "")).zip(self.learned.get(&name)) {
            let part = |name: &str| object.spec.config.get(name).and_then(Value::as_object);
            lower[0] = part("base").map(|values| Sheet { layer: Layer::Base, object, values }).or(lower[0]);
            lower[2] = part("hardware").map(|values| Sheet { layer: Layer::Hardware, object, values });
            description = own.get_or_init(|| {
                let mut file = part("metadata").cloned().unwrap_or_default();
                tree::merge(&mut file, self.values(Layer::Metadata));
                Description::read(&file)
            });
            unknown = None;
        }
        let upper = self.overrides(&subject.name, &subject.labels).into_iter().map(sheet);
        let addresses = lower.map(|sheet| sheet.map_or(0, |it| std::ptr::from_ref(it.values).addr()));
        let mut merges = self.merges.lock().unwrap_or_else(PoisonError::into_inner);
        let merged = merges.entry(addresses).or_insert_with(|| merged(lower.iter().flatten()).into()).clone();
        Stack {
            sheets: lower.into_iter().flatten().chain(upper).collect(),
            description,
            unknown,
            lower: merged,
            marked: &self.marked,
        }
    }

    /// Changes with every edit that can concern a node, even one that restores what was. The hub's own writes are no
    /// edits: they must not end a rollout, or start one again that was called off.
    pub fn revision(&self) -> String {
        let edits = self.all.iter().filter(|it| it.layer().is_for_nodes());
        let edits = edits.map(|it| (it.id(), it.edited_generation())).filter(|(_, generation)| *generation != Some(0));
        let text = String::from_iter(edits.map(|(id, generation)| format!("{id} {generation:?},")));
        waveguide_api::digest(text)[..12].into()
    }
}

fn merged<'a>(sheets: impl Iterator<Item = &'a Sheet<'a>>) -> Tree {
    let mut whole = Tree::new();
    sheets.for_each(|sheet| tree::merge(&mut whole, sheet.values));
    whole
}

impl<'a> Stack<'a> {
    /// The overrides are merged among themselves first. That differs from one pass where a value meets a map.
    fn upper(&self) -> Tree {
        merged(self.sheets.iter().filter(|it| it.layer >= Layer::Automatic))
    }

    pub fn render(&self) -> Tree {
        let mut config = Tree::clone(&self.lower);
        tree::merge(&mut config, &self.upper());
        config
    }

    /// The canonical form of the config, and whether it makes the node managed. It is quicker than a render.
    pub fn canonical(&self) -> (String, bool) {
        let (upper, part) = (self.upper(), |tree: &Tree| {
            Tree::from_iter(tree.get_key_value(tree::MANAGED[0]).map(|(a, b)| (a.clone(), b.clone())))
        });
        let mut system = part(&self.lower);
        tree::merge(&mut system, &part(&upper));
        (tree::canonical_merged(&self.lower, &upper), tree::is_managed(&system))
    }

    pub fn secrets(&self) -> Secrets<'a> {
        Secrets { metadata: &self.description.root, marked: self.marked }
    }

    /// Every value at or under a key.
    pub fn explain(&self, under: &[String]) -> Vec<Origin<'a>> {
        let config = self.render();
        let origin = |(path, value): (Path, &Value)| {
            let setting = self.sheets.iter().rev().filter_map(|sheet| Some((*sheet, tree::get(sheet.values, &path)?)));
            let mut overridden = Vec::from_iter(setting);
            let (set_by, _) = overridden.remove(overridden.iter().position(|(_, own)| *own == value)?);
            Some(Origin { path, value: value.clone(), set_by, overridden })
        };
        tree::leaves(&config).into_iter().filter(|(path, _)| path.starts_with(under)).filter_map(origin).collect()
    }
}
