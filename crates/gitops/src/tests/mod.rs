//! Small repositories, built in a temporary folder.

mod generators;
mod kustomizations;
mod syncing;

use serde_json::Value;
use waveguide_api::yaml;

use crate::{Options, Source};

fn parse(text: &str) -> Value {
    yaml::parse_value(text).unwrap()
}

/// Builds `site` in a repository of these files. Text that starts with `-> ` makes a link.
fn build_with(files: &[(&str, &str)], source_crs: Option<&str>) -> Result<Vec<Source>, String> {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("repository");
    for (name, text) in files {
        std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        match text.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(target, root.join(name)).unwrap(),
            None => std::fs::write(root.join(name), text).unwrap(),
        }
    }
    let options = Options { root: Some(root.clone()), source_crs: source_crs.map(|name| root.join(name)) };
    crate::build(&root.join("site"), &options).map(|built| built.objects).map_err(|error| error.to_string())
}

fn build(files: &[(&str, &str)]) -> Result<Vec<Value>, String> {
    build_with(files, None).map(|objects| objects.into_iter().map(|source| source.value).collect())
}

#[track_caller]
fn refused(result: Result<Vec<Value>, String>, text: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(text), "wanted {text:?}: {error}");
}
