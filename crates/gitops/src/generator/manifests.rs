//! The objects that one entry of `manifests` stands for, patched.

use serde_json::Value;

use super::Generator;
use super::fields::Levels;
use crate::source::map_at;
use crate::{Result, Source, kustomize, patch};

pub const RAW: &str = "object-templates-raw";

impl Generator<'_> {
    pub(super) fn manifests(&self, manifest: &Levels) -> Result<Vec<Source>> {
        let (tree, config, at) = (self.tree, self.config, manifest.path());
        let fail = |why: String| config.error(&format!("{at}.path"), why);
        let path = tree.find_below(self.folder, manifest.own("path").as_str().unwrap_or_default()).map_err(fail)?;
        let mut objects = Vec::new();
        if !path.is_dir() {
            objects = tree.read(&path)?;
        } else if kustomize::is_kustomization(&path) {
            kustomize::enter(tree, &path).map_err(fail)?;
            objects = kustomize::build(tree, &path)?;
        } else {
            for file in tree.files_in(&path, &["yaml", "yml"])? {
                objects.extend(tree.read(&file)?);
            }
        }
        if objects.is_empty() {
            return Err(fail(format!("{} holds no objects", tree.name(&path))));
        }
        objects.iter().filter(|object| !object.value[RAW].is_string()).try_for_each(Source::require_kind)?;

        let (patches, openapi) =
            (config.items(manifest.own("patches"), &format!("{at}.patches"))?, self.openapi(manifest)?);
        for (at, value) in &patches {
            let mut patch = config.derive(at, (*value).clone());
            if let [only] = &mut objects[..] {
                inherit(&mut patch.value, &mut only.value, patches.len() == 1 && path.is_file());
            }
            if let Some(nameless) = objects.iter().find(|object| object.text("/metadata/name").is_empty()) {
                return Err(
                    nameless.error("metadata.name", format!("is required, as {} patches this file", patch.place("")))
                );
            }
            let object = patch::target(&mut objects, &patch)?;
            patch::apply(object, &patch, openapi.as_ref())?;
            objects.retain(|object| !object.value.is_null());
        }
        Ok(objects)
    }

    fn openapi(&self, manifest: &Levels) -> Result<Option<Value>> {
        let Some(name) = manifest.own("openapi")["path"].as_str().filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let fail = |why: String| self.config.error(&format!("{}.openapi.path", manifest.path()), why);
        let document =
            self.tree.read(&self.tree.find_below(self.folder, name).map_err(fail)?)?.pop().map(|it| it.value);
        document
            .filter(|it| it["definitions"].is_object())
            .map(Some)
            .ok_or_else(|| fail(format!("{name} has no OpenAPI definitions")))
    }
}

/// Gives a patch the identity of the one object that it can be for. With `renames`, its own name wins.
fn inherit(patch: &mut Value, object: &mut Value, renames: bool) {
    for field in ["apiVersion", "kind"] {
        map_at(patch, &[]).entry(field).or_insert(object[field].clone());
    }
    for field in ["name", "namespace"] {
        match (patch["metadata"][field].as_str().filter(|it| !it.is_empty()), object["metadata"].get(field)) {
            (Some(stated), _) if renames => _ = map_at(object, &["metadata"]).insert(field.into(), stated.into()),
            (None, Some(own)) if patch["metadata"].get(field) != Some(&Value::Null) => {
                _ = map_at(patch, &["metadata"]).insert(field.into(), own.clone())
            }
            _ => {}
        }
    }
}
