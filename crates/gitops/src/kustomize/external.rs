//! Handing a tree of kustomizations to the `kustomize` program.
//!
//! The program runs on a copy that holds only files which were checked here, with generators already run, so it needs
//! no plug-in and has nothing to fetch.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Layer, Part};
use crate::program::{self, Failure};
use crate::source::map_at;
use crate::tree::Tree;
use crate::{Error, Result, Source};

const PATIENCE: Duration = Duration::from_secs(120);
/// Follows each object through the program, so that errors still name its file and line.
const TAG: &str = "waveguide.dev/built-from";
/// The fields, at any depth, in which Kustomize takes paths.
const PATHS: [&str; 10] = [
    "path",
    "paths",
    "files",
    "envs",
    "env",
    "crds",
    "configurations",
    "patchesStrategicMerge",
    "targetFilePath",
    "patchFile",
];

struct Stage<'a> {
    tree: &'a Tree,
    root: &'a Path,
    folders: usize,
    inputs: Vec<Source>,
}

/// `need` is the first field that calls for the program.
pub fn build(tree: &Tree, layer: Layer, need: &Error) -> Result<Vec<Source>> {
    let config = layer.config.clone();
    let failed = |why: String| Error::new(&need.place, format!("{} takes the kustomize program, {why}", need.message));
    let root = tempfile::tempdir().map_err(|error| failed(format!("and no temporary folder can be made: {error}")))?;
    let mut stage = Stage { tree, root: root.path(), folders: 0, inputs: Vec::new() };
    let top = stage.layer(layer)?;
    let mut kustomize = Command::new("kustomize");
    let output =
        program::run(kustomize.current_dir(&root).args(["build", &top]), PATIENCE, &|| false).map_err(|failure| {
            match failure {
                Failure::Missing => failed("which is not on PATH; install it".into()),
                Failure::Failed(said) => failed(format!(
                    "which failed: {}",
                    waveguide_api::clip(&said.replace(&root.path().display().to_string(), ""), 1000)
                )),
            }
        })?;
    let restore = |built: Source| {
        let mut value = built.value;
        let annotations = map_at(&mut value, &["metadata", "annotations"]);
        let input = annotations.remove(TAG).and_then(|tag| stage.inputs.get(tag.as_str()?.parse::<usize>().ok()?));
        if annotations.is_empty() {
            map_at(&mut value, &["metadata"]).remove("annotations");
        }
        let mut source = input.cloned().unwrap_or_else(|| config.derive("", Value::Null));
        source.value = value;
        source
    };
    Ok(tree.parse(Path::new("the output of kustomize"), &output)?.into_iter().map(restore).collect())
}

impl Stage<'_> {
    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let path = self.root.join(path);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, bytes));
        written.map_err(|error| Error::new(path.display().to_string(), format!("cannot be written: {error}")))
    }

    /// Gives the name of a file that holds the documents.
    fn documents(&self, folder: &str, name: &str, documents: &[Value]) -> Result<Value> {
        let (name, text) = (
            format!("waveguide-{name}.yaml"),
            String::from_iter(documents.iter().map(|it| format!("---\n{}", waveguide_api::yaml::write(it)))),
        );
        self.write(&Path::new(folder).join(&name), text.as_bytes()).map(|()| name.into())
    }

    /// Gives the name of the layer's folder.
    fn layer(&mut self, mut layer: Layer) -> Result<String> {
        self.folders += 1;
        let (folder, mut config) = (self.folders.to_string(), layer.config.value.clone());
        let (mut resources, mut components) = (Vec::new(), Vec::new());
        for (index, part) in std::mem::take(&mut layer.parts).into_iter().enumerate() {
            resources.push(match part {
                Part::Layer(inner) => format!("../{}", self.layer(*inner)?).into(),
                Part::Objects(objects) => {
                    let tagged = Vec::from_iter(objects.into_iter().map(|mut source| {
                        let mut value = source.value.take();
                        map_at(&mut value, &["metadata", "annotations"])
                            .insert(TAG.into(), self.inputs.len().to_string().into());
                        self.inputs.push(source);
                        value
                    }));
                    self.documents(&folder, &index.to_string(), &tagged)?
                }
            });
        }
        for component in std::mem::take(&mut layer.components) {
            components.push(format!("../{}", self.layer(component)?));
        }
        map_at(&mut config, &[]).retain(|field, _| {
            !["bases", "generators", "transformers", "validators", "metadata"].contains(&field.as_str())
        });
        (config["resources"], config["components"]) = (json!(resources), json!(components));
        self.copy_files(&layer, &layer.config, &config, "", &folder)?;
        for field in ["generators", "transformers", "validators"] {
            let plugins = if field == "generators" { layer.foreign.clone() } else { self.plugins(&layer, field)? };
            for plugin in &plugins {
                if plugin.text("/apiVersion") != "builtin" || plugin.text("/kind").contains("Helm") {
                    return Err(plugin.error("kind", "is a plug-in, and only Kustomize's own are run"));
                }
                self.copy_files(&layer, plugin, &plugin.value, "", &folder)?;
            }
            if !plugins.is_empty() {
                config[field] =
                    json!([self.documents(&folder, field, &Vec::from_iter(plugins.into_iter().map(|it| it.value)))?]);
            }
        }
        self.write(&Path::new(&folder).join("kustomization.yaml"), config.to_string().as_bytes())?;
        Ok(folder)
    }

    fn plugins(&self, layer: &Layer, field: &str) -> Result<Vec<Source>> {
        let (config, mut all) = (&layer.config, Vec::new());
        for (at, entry) in config.items(&config.value[field], field)? {
            let (text, fail) = (config.scalar(entry, &at)?, |why: String| config.error(&at, why));
            if text.contains('\n') {
                let inline = self.tree.parse(&layer.folder, text.as_bytes()).map_err(|error| fail(error.message))?;
                all.extend(inline.into_iter().map(|source| config.derive(&at, source.value)));
            } else {
                all.extend(self.tree.read(&self.tree.find_below(&layer.folder, &text).map_err(fail)?)?);
            }
        }
        Ok(all)
    }

    /// Copies each file that a config names at `path` or below it.
    fn copy_files(&self, layer: &Layer, config: &Source, value: &Value, path: &str, folder: &str) -> Result<()> {
        let mut fields = path.rsplit('.').map(|field| field.split('[').next().unwrap_or_default());
        let (field, parent) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        // In these, keys are the user's, and `path` is a field's.
        let is_data = ["labels", "pairs", "commonLabels", "annotations", "commonAnnotations", "fieldSpecs", "fields"]
            .contains(&parent);
        match value {
            _ if is_data => Ok(()),
            Value::Object(all) => all.iter().try_for_each(|(name, it)| {
                self.copy_files(layer, config, it, format!("{path}.{name}").trim_start_matches('.'), folder)
            }),
            Value::Array(all) => all
                .iter()
                .enumerate()
                .try_for_each(|(at, it)| self.copy_files(layer, config, it, &format!("{path}[{at}]"), folder)),
            Value::String(text) if PATHS.contains(&field) && !text.is_empty() && !is_inline(text) => {
                let name = text.split_once('=').filter(|_| field == "files").map_or(text.as_str(), |(_, name)| name);
                let file = self.tree.find_below(&layer.folder, name).map_err(|why| config.error(path, why))?;
                if name.split('/').any(|part| part == "..") {
                    return Err(config.error(path, "must be written without `..`"));
                }
                self.write(&Path::new(folder).join(name), &self.tree.bytes(&file)?)
            }
            _ => Ok(()),
        }
    }
}

/// A patch written in place of its file's name.
fn is_inline(text: &str) -> bool {
    waveguide_api::yaml::parse_value(text).is_ok_and(|value| value["kind"].is_string())
}
