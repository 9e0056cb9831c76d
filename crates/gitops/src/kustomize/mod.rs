//! Kustomizations. A tree of them is loaded first, with its generators run. If it uses only what ZTP repositories
//! do, it is built here; otherwise all of it goes to the `kustomize` program, so that renames reach every reference.

mod external;
mod native;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::tree::Tree;
use crate::{Error, Result, Source, generate};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const MAX_DEPTH: usize = 32;

/// The fields that are built here, then the rest of Kustomize's.
const NATIVE: &str = "apiVersion kind metadata resources bases generators configMapGenerator generatorOptions patches labels commonAnnotations";
const EXTERNAL: &str = "namespace namePrefix nameSuffix commonLabels components crds openapi configurations images imageTags \
    replicas replacements vars patchesStrategicMerge patchesJson6902 secretGenerator transformers validators \
    buildMetadata sortOptions";

struct Layer {
    folder: PathBuf,
    config: Source,
    /// Resources, then what Waveguide's generators gave.
    parts: Vec<Part>,
    components: Vec<Layer>,
    /// Generators that only the program can run.
    foreign: Vec<Source>,
}

enum Part {
    Objects(Vec<Source>),
    Layer(Box<Layer>),
}

/// Whether this is a kustomization's folder, or its file.
pub fn is_kustomization(path: &Path) -> bool {
    NAMES.iter().any(|name| path.join(name).is_file() || path.ends_with(name))
}

pub fn build(tree: &Tree, folder: &Path) -> Result<Vec<Source>> {
    let layer = Layer::load(tree, folder)?;
    match layer.need() {
        Some(need) => external::build(tree, layer, &need),
        None => native::build(tree, layer),
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|it| it.is_empty()))
}

impl Layer {
    fn load(tree: &Tree, folder: &Path) -> Result<Self> {
        let fail = |message: String| Err(Error::new(tree.name(folder), message));
        let files = Vec::from_iter(NAMES.into_iter().filter(|name| folder.join(name).exists()));
        let file = match files[..] {
            [only] => tree.find_below(folder, only).map_err(|why| Error::new(tree.name(folder), why))?,
            [] => return fail("has no kustomization.yaml; add one, or name its files".into()),
            _ => return fail(format!("has both {}; keep one", files.join(" and "))),
        };
        let mut documents = tree.read(&file)?.into_iter();
        let config = match (documents.next(), documents.next()) {
            (Some(config), None) if config.value.is_object() => config,
            (None, _) => return Err(Error::new(tree.name(&file), "is empty; write `resources: []` if that is meant")),
            (Some(first), second) => return Err(second.unwrap_or(first).error("", "a kustomization is one map")),
        };
        tree.open.borrow_mut().push(folder.into());
        let mut layer =
            Self { folder: folder.into(), config, parts: Vec::new(), components: Vec::new(), foreign: Vec::new() };
        let filled = layer.check_fields().and_then(|()| layer.fill(tree));
        tree.open.borrow_mut().pop();
        filled.map(|()| layer)
    }

    fn check_fields(&self) -> Result<()> {
        let known = || NATIVE.split_whitespace().chain(EXTERNAL.split_whitespace());
        let fields = self.config.value.as_object().into_iter().flatten();
        match fields.into_iter().find(|(field, _)| !known().any(|known| known == *field)) {
            Some((field, _)) if field.starts_with("helm") => {
                Err(self.config.error(field, "is not supported; commit the chart's output"))
            }
            Some((field, _)) => {
                let guess =
                    waveguide_api::names::closest(field, known()).map(|known| format!("; did you mean {known}?"));
                Err(self.config.error(field, format!("unknown field{}", guess.unwrap_or_default())))
            }
            None => Ok(()),
        }
    }

    fn fill(&mut self, tree: &Tree) -> Result<()> {
        let (config, folder) = (&self.config, &self.folder);
        for field in ["resources", "bases", "components", "generators"] {
            for (at, entry) in config.items(&config.value[field], field)? {
                let (text, fail) = (config.scalar(entry, &at)?, |why: String| config.error(&at, why));
                let objects = if field == "generators" && text.contains('\n') {
                    let inline = tree.parse(folder, text.as_bytes()).map_err(|error| fail(error.message))?;
                    inline.into_iter().map(|source| config.derive(&at, source.value)).collect()
                } else if let Some(inner) = Some(tree.find(folder, &text).map_err(fail)?).filter(|path| path.is_dir()) {
                    enter(tree, &inner).map_err(fail)?;
                    match field {
                        "generators" => build(tree, &inner)?,
                        "components" => {
                            self.components.push(Self::load(tree, &inner)?);
                            continue;
                        }
                        _ => {
                            self.parts.push(Part::Layer(Box::new(Self::load(tree, &inner)?)));
                            continue;
                        }
                    }
                } else if field == "components" {
                    return Err(fail("must be a folder".into()));
                } else {
                    tree.read(&tree.find_below(folder, &text).map_err(fail)?)?
                };
                let mut part = Vec::new();
                for object in objects {
                    object.require_kind()?;
                    match field {
                        "generators" => match generate(tree, folder, &object)? {
                            Some(generated) => part.extend(generated),
                            None if object.text("/apiVersion") == "builtin" => self.foreign.push(object),
                            None => return Err(object.error("kind", "is no PolicyGenerator, PolicyGenTemplate or SiteConfig, and plug-ins are not run; list a plain object under resources")),
                        },
                        _ if object.text("/metadata/name").is_empty() => return Err(object.error("metadata.name", "is required; add it")),
                        _ => part.push(object),
                    }
                }
                self.parts.push(Part::Objects(part));
            }
        }
        Ok(())
    }

    /// The first thing in the tree that takes the `kustomize` program.
    fn need(&self) -> Option<Error> {
        let field = EXTERNAL.split_whitespace().find(|field| is_set(&self.config.value[field])).map(String::from);
        let field = field
            .or_else(|| (!self.foreign.is_empty()).then(|| "generators".into()))
            .or_else(|| native::beyond(&self.config.value));
        let inner =
            || self.parts.iter().find_map(|part| if let Part::Layer(layer) = part { layer.need() } else { None });
        field.map(|field| Error::new(self.config.place(&field), field)).or_else(inner)
    }
}

/// Whether a kustomization may be built from within those that are open.
pub fn enter(tree: &Tree, folder: &Path) -> std::result::Result<(), String> {
    let open = tree.open.borrow();
    match open.iter().position(|outer| outer == folder) {
        Some(first) => {
            let ring =
                Vec::from_iter(open[first..].iter().map(PathBuf::as_path).chain([folder]).map(|it| tree.name(it)));
            Err(format!("these kustomizations form a cycle: {}", ring.join(" -> ")))
        }
        None if open.len() >= MAX_DEPTH => Err(format!("kustomizations nest more than {MAX_DEPTH} deep")),
        None => Ok(()),
    }
}
