//! From a repository to the hub's objects: [`git`] fetches, [`build`] runs kustomizations and generators, [`admit`]
//! checks the result, and [`sync`] decides what to write and what to prune.

pub mod admit;
mod generator;
pub mod git;
mod kustomize;
mod patch;
mod program;
pub mod site;
mod source;
pub mod sync;
mod template;
mod tree;

use std::path::{Path, PathBuf};

pub use kustomize::is_kustomization;
use serde_json::Value;
pub use source::{Error, Result, Source};
use tree::Tree;

#[derive(Clone, Default)]
pub struct Options {
    /// No path may lead out of this folder. The default is the Git work tree around what is built.
    pub root: Option<PathBuf>,
    /// Where a PolicyGenTemplate looks for the source CRs that its own `source-crs` lacks.
    pub source_crs: Option<PathBuf>,
}

#[derive(Default)]
pub struct Built {
    pub objects: Vec<Source>,
    pub warnings: Vec<String>,
}

/// Builds a kustomization, a file, or the files of a plain folder. Generators among files are run.
pub fn build(path: &Path, options: &Options) -> Result<Built> {
    let tree = Tree::around(path, options)?;
    let path = tree.start(path)?;
    let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let objects = if is_kustomization(&path) {
        kustomize::build(&tree, folder)?
    } else {
        let files = if path.is_dir() { tree.files_in(&path, &["yaml", "yml", "json"])? } else { vec![path.clone()] };
        let mut objects = Vec::new();
        for file in files {
            for source in tree.read(&file)? {
                source.require_kind()?;
                let generated = generate(&tree, folder, &source)?;
                if generated.is_some() && path.is_dir() {
                    tree.warn(
                        source.error("", "is run, as its folder has no kustomization.yaml to say which files count"),
                    );
                }
                objects.extend(generated.unwrap_or_else(|| vec![source]));
            }
        }
        if objects.is_empty() {
            return Err(Error::new(tree.name(&path), "holds no kustomization.yaml and no objects"));
        }
        objects
    };
    Ok(Built { objects, warnings: tree.warnings.take() })
}

/// Whether an object is input to [`build`], and nothing that a hub stores.
pub fn is_generator(object: &Value) -> bool {
    let group = object["apiVersion"].as_str().and_then(|version| version.split('/').next());
    matches!(
        group.zip(object["kind"].as_str()),
        Some(
            ("policy.open-cluster-management.io", "PolicyGenerator")
                | ("ran.openshift.io", "PolicyGenTemplate" | "SiteConfig")
        )
    )
}

/// `None` if the object is no generator. Its paths are relative to `folder`.
fn generate(tree: &Tree, folder: &Path, source: &Source) -> Result<Option<Vec<Source>>> {
    Ok(Some(match source.text("/kind") {
        _ if !is_generator(&source.value) => return Ok(None),
        "PolicyGenerator" => generator::run(tree, folder, source)?,
        "PolicyGenTemplate" => template::run(tree, folder, source)?,
        _ => site::from_site_config(source)?,
    }))
}

#[cfg(test)]
mod tests;
