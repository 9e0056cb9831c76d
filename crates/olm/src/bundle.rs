//! The manifests of one bundle.

use std::path::Path;

use base64::prelude::*;
use serde_json::Value;
use waveguide_api::yaml;
use waveguide_policy::meta;
use waveguide_policy::operators::{items, text};

pub const CSV: &str = "ClusterServiceVersion";
pub const CRD: &str = "CustomResourceDefinition";

#[derive(Debug)]
pub struct Manifests {
    pub csv: Value,
    pub others: Vec<Value>,
}

impl Manifests {
    /// From a bundle image's `manifests`. An error names the file after `shown`.
    pub fn read(folder: &Path, shown: &Path) -> Result<Self, String> {
        let unreadable = |error: std::io::Error| format!("{}: {error}", shown.display());
        let mut files = Vec::new();
        for entry in std::fs::read_dir(folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
                let bytes = std::fs::read(entry.path()).map_err(unreadable)?;
                files.push((shown.join(entry.file_name()).display().to_string(), bytes));
            }
        }
        files.sort();
        Self::of(files)
    }

    /// From the `olm.bundle.object` properties of a catalog.
    pub fn inline(objects: &[String]) -> Result<Self, String> {
        let files = objects.iter().enumerate().map(|(index, data)| {
            let name = format!("olm.bundle.object {}", index + 1);
            BASE64_STANDARD.decode(data.trim()).map(|bytes| (name.clone(), bytes)).map_err(|_| name + ": is not base64")
        });
        Self::of(files.collect::<Result<_, _>>()?)
    }

    fn of(files: Vec<(String, Vec<u8>)>) -> Result<Self, String> {
        let mut objects = Vec::new();
        for (file, bytes) in files {
            for document in yaml::read(&bytes).map_err(|error| format!("{file}: {error}"))? {
                let mut fields = ["apiVersion", "kind", "metadata/name"].into_iter();
                if let Some(field) = fields.find(|field| text(&document.value, &format!("/{field}")).is_empty()) {
                    return Err(format!(
                        "{file}: line {}: {} is required",
                        document.line_of(""),
                        field.replace('/', ".")
                    ));
                }
                objects.push(document.value);
            }
        }
        let (csvs, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object["kind"] == CSV);
        let [csv] =
            <[Value; 1]>::try_from(csvs).map_err(|all| format!("it has {} {CSV}s, and needs one", all.len()))?;
        let owned = items(&csv, "/spec/customresourcedefinitions/owned").iter().map(|it| text(it, "/name"));
        match { owned }.find(|name| !others.iter().any(|it| it["kind"] == CRD && meta(it, "name") == *name)) {
            Some(name) => Err(format!("it lacks the CRD {name}, which its {CSV} owns")),
            None => Ok(Self { csv, others }),
        }
    }
}
