//! A Terragraph controller's config files, read as NodeConfigs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Labels, Object, names};
use waveguide_client::nodes;
use waveguide_nodeconfig::check::Finding;
use waveguide_nodeconfig::network::{HUB_KEYS, TOPOLOGY_INFO};
use waveguide_nodeconfig::{key, tree};

use super::Fleet;
use super::json::{lines, object, overrides};
use super::pick::{default_name, new_layer};
use crate::import::names::assign;

/// The files that exist once. In those of the automatic and the node layer, each key is a node.
pub const FILES: [(&str, Layer); 11] = [
    ("base_versions/hw_versions/hw_types.json", Layer::HardwareTypes),
    ("config_metadata.json", Layer::Metadata),
    ("auto_node_config_overrides.json", Layer::Automatic),
    ("network_config_overrides.json", Layer::Network),
    ("node_config_overrides.json", Layer::Node),
    ("controller_config.json", Layer::Controller),
    ("controller_config_default.json", Layer::ControllerDefault),
    ("controller_config_metadata.json", Layer::ControllerMetadata),
    ("aggregator_config.json", Layer::Aggregator),
    ("aggregator_config_default.json", Layer::AggregatorDefault),
    ("aggregator_config_metadata.json", Layer::AggregatorMetadata),
];
/// Where a folder may have them.
const PLACES: [&str; 5] = ["", "cfg", "data/cfg", "e2e_config", "etc/e2e_config"];
/// What Terragraph has no file for: the groups, and the keys that are marked secret.
pub const OWN_FILE: &str = "waveguide_layers.json";

/// A layer as a file has it. `spec.node` is the file's own name for the node.
struct Part {
    spec: LayerSpec,
    /// Of a group.
    name: String,
    file: PathBuf,
}

#[derive(Default)]
pub struct Parts {
    parts: Vec<Part>,
    secret: Vec<String>,
}

#[derive(Default)]
pub struct Imported {
    pub objects: Vec<NodeConfig>,
    /// By object, its file and the path of its values in that.
    origins: BTreeMap<String, (PathBuf, String)>,
}

/// By name, without `.json`. With `folders`, those instead.
fn listed(folder: &Path, folders: bool) -> Result<Vec<(String, PathBuf)>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|all| all.map(|it| Ok(it?.path())).collect::<Result<Vec<_>, _>>()),
    };
    let named = |path: PathBuf| {
        let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.') && path.is_dir() == folders)?;
        Some((if folders { name } else { name.strip_suffix(".json")? }.to_owned(), path))
    };
    let mut all = Vec::from_iter(
        entries.with_context(|| format!("cannot read {}", folder.display()))?.into_iter().filter_map(named),
    );
    all.sort();
    Ok(all)
}

pub fn read(folders: &[PathBuf]) -> Result<Parts> {
    let mut all = Parts::default();
    for folder in folders {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let mut count = 0;
        for place in PLACES.map(|place| if place.is_empty() { folder.clone() } else { folder.join(place) }) {
            count += all.read_folder(&place)?;
        }
        ensure!(
            count > 0,
            "{} has no base_versions/, config_metadata.json or override file of Terragraph's",
            folder.display()
        );
    }
    Ok(all)
}

impl Parts {
    fn push(&mut self, layer: Layer, file: &Path, spec: LayerSpec) {
        self.parts.push(Part {
            spec: LayerSpec { layer: Some(layer), ..spec },
            name: String::new(),
            file: file.into(),
        });
    }

    pub fn read_file(&mut self, layer: Layer, file: &Path) -> Result<()> {
        let is_edited = matches!(layer, Layer::Network | Layer::Node | Layer::Controller | Layer::Aggregator);
        let config = if is_edited { overrides(file) } else { object(file) }?;
        if !matches!(layer, Layer::Automatic | Layer::Node) {
            self.push(layer, file, LayerSpec { config, ..LayerSpec::default() });
            return Ok(());
        }
        // `tg config get` writes an empty string for a node that has no layer.
        for (node, config) in config.into_iter().filter(|(_, config)| config != "") {
            let Value::Object(config) = config else {
                let line = lines(file).map_or(1, |it| it.line_of(&node));
                bail!("{}:{line}: {node}: must be an object, as each key of this file names a node", file.display());
            };
            self.push(layer, file, LayerSpec { node, config, ..LayerSpec::default() });
        }
        Ok(())
    }

    /// Gives how many files it has.
    fn read_folder(&mut self, folder: &Path) -> Result<usize> {
        let bases = folder.join("base_versions");
        let mut places = vec![
            (Layer::Base, String::new(), bases.clone()),
            (Layer::Firmware, String::new(), bases.join("fw_versions")),
        ];
        places.extend(
            listed(&bases.join("hw_versions"), true)?.into_iter().map(|(kind, path)| (Layer::Hardware, kind, path)),
        );
        let mut count = 0;
        for (layer, kind, place) in places {
            for (version, file) in listed(&place, false)? {
                let spec =
                    LayerSpec { version, hardware_type: kind.clone(), config: object(&file)?, ..LayerSpec::default() };
                self.push(layer, &file, spec);
                count += 1;
            }
        }
        let present = |name: &str| Some(folder.join(name)).filter(|file| file.symlink_metadata().is_ok());
        for (file, layer) in FILES.into_iter().filter_map(|(name, layer)| Some((present(name)?, layer))) {
            self.read_file(layer, &file)?;
            count += 1;
        }
        if let Some(file) = present(OWN_FILE) {
            let own: Own = serde_json::from_value(overrides(&file)?.into()).map_err(|_| {
                anyhow!(
                    "{}: must have groups, from a name to a NodeConfig's spec, and secret, a list of keys",
                    file.display()
                )
            })?;
            self.parts.extend(own.groups.into_iter().map(|(name, spec)| Part { spec, name, file: file.clone() }));
            self.secret.extend(own.secret);
            count += 1;
        }
        Ok(count)
    }

    /// Gives the files that this changed.
    pub fn migrate(&mut self) -> Vec<String> {
        let open = self.parts.iter_mut().filter(|part| matches!(part.spec.layer, Some(Layer::Network | Layer::Node)));
        let changed = open.filter_map(|part| tree::migrate(&mut part.spec.config).then_some(&*part));
        changed.map(|part| format!("{} {}", part.file.display(), part.spec.node).trim_end().into()).collect()
    }

    /// Finds each node among `nodes`, or else names it as `topology import` would.
    pub fn named(self, nodes: &[ManagedNode], prefix: &str) -> Result<Imported> {
        let originals = Vec::from_iter(self.parts.iter().map(|it| it.spec.node.clone()).filter(|it| !it.is_empty()));
        let mut known = BTreeMap::<&str, Vec<&ManagedNode>>::new();
        nodes.iter().for_each(|it| known.entry(nodes::original_name(it)).or_default().push(it));
        known.extend(nodes.iter().map(|it| (it.name(), vec![it])));
        let (guessed, mut out) = (assign(&originals, prefix, names::dns_label), Imported::default());
        let mut files = BTreeMap::<_, PathBuf>::new();
        for Part { mut spec, name, file } in self.parts {
            let original = std::mem::take(&mut spec.node);
            if matches!(spec.layer, Some(Layer::Automatic | Layer::Node)) {
                spec.node = match known.get(&*original).map(Vec::as_slice) {
                    Some([one]) => one.name().into(),
                    Some(_) => {
                        nodes::called(nodes, &original).with_context(|| file.display().to_string())?.name().into()
                    }
                    None => guessed
                        .get(&original)
                        .cloned()
                        .with_context(|| format!("{}: a node's name is empty", file.display()))?,
                };
            }
            let inside = if name.is_empty() { original.clone() } else { format!("groups.{name}.config") };
            let mut object = new_layer(&if name.is_empty() { default_name(&spec) } else { name }, spec);
            if let Some(first) = files.insert(object.name().to_owned(), file.clone()) {
                bail!("{} and {} both have {}; keep one", first.display(), file.display(), object.title());
            }
            let mut marks = Labels::from_iter((original != object.spec.node).then(|| (ORIGINAL_NAME.into(), original)));
            if matches!(
                object.layer(),
                Layer::Network | Layer::Group | Layer::Node | Layer::Controller | Layer::Aggregator
            ) {
                marks.insert(IMPORTED.into(), tree::hash(&object.spec.config));
            }
            object.metadata.annotations = Some(marks).filter(|it| !it.is_empty());
            out.origins.insert(object.name().into(), (file, inside));
            out.objects.push(object);
        }
        if !self.secret.is_empty() {
            let spec = LayerSpec { layer: Some(Layer::Secrets), secret: self.secret, ..LayerSpec::default() };
            out.objects.push(new_layer(&default_name(&spec), spec));
        }
        Ok(out)
    }
}

impl Imported {
    /// `file:line` of what is wrong with the object that was read under this name.
    pub fn place(&self, name: &str, finding: &Finding) -> Option<String> {
        let (file, inside) = self.origins.get(name)?;
        let parts = [inside.clone()].into_iter().chain(finding.key().map(key::parse).unwrap_or_default());
        let path = Vec::from_iter(parts.filter(|part| !part.is_empty())).join(".");
        let line = lines(file).map(|it| format!(":{}", it.line_of(&path)));
        Some(format!("{}{}", file.display(), line.unwrap_or_default()))
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Own {
    groups: BTreeMap<String, LayerSpec>,
    secret: Vec<String>,
}

/// In place of the hub's object for the same layer, if it has one.
pub fn replacing(fleet: &Fleet, object: &NodeConfig) -> NodeConfig {
    let Some(stored) = fleet.layers.at(object.slot()) else { return object.clone() };
    let mut new = NodeConfig { spec: object.spec.clone(), ..stored.clone() };
    new.spec.secret.extend(stored.spec.secret.iter().filter(|it| !object.spec.secret.contains(it)).cloned());
    // Without what the hub has allocated, nodes could be given other prefixes.
    for name in HUB_KEYS.into_iter().filter(|_| stored.annotation(ALLOCATED).is_some()) {
        let path = [TOPOLOGY_INFO, name].map(String::from);
        if let Some(own) =
            tree::get(&stored.spec.config, &path).filter(|_| tree::get(&object.spec.config, &path).is_none())
        {
            _ = tree::set(&mut new.spec.config, &path, own.clone());
        }
    }
    if new.spec != stored.spec {
        new.metadata
            .annotations
            .get_or_insert_default()
            .extend(object.metadata.annotations.clone().into_iter().flatten());
    }
    new
}
