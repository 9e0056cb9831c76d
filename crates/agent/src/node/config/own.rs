//! The base, hardware config and metadata in the node's own image, for a hub that does not know its hardware.

use std::path::Path;

use serde_json::Value;
use waveguide_nodeconfig::tree::Tree;
use waveguide_nodeconfig::version;

use super::read_file;

fn object(path: &Path) -> Option<Tree> {
    let value = waveguide_api::yaml::decode(read_file(path).ok()??.as_bytes()).ok()?;
    serde_json::from_str(&value)
        .inspect_err(|error| tracing::warn!(file = %path.display(), line = error.line(), "this is no JSON object"))
        .ok()
}

fn for_version(folder: &Path, software: &str) -> Option<Tree> {
    let names = std::fs::read_dir(folder).ok()?.flatten().flat_map(|entry| entry.file_name().into_string());
    let names = Vec::from_iter(names);
    let (file, _) = version::software(software, names.iter().filter_map(|name| name.strip_suffix(".json")));
    object(&folder.join(format!("{}.json", file?)))
}

/// Empty if the folder has none of them.
pub fn own_bases(folder: &Path, software: &str, board: &str) -> Tree {
    let (bases, types) = (folder.join("base_versions"), folder.join("base_versions/hw_versions"));
    let lists = |boards: &Value| boards.as_array().is_some_and(|all| all.iter().any(|it| it == board));
    let kind = object(&types.join("hw_types.json")).and_then(|all| all.into_iter().find(|(_, boards)| lists(boards)));
    let parts = [
        ("base", for_version(&bases, software)),
        ("hardware", kind.and_then(|(kind, _)| for_version(&types.join(kind), software))),
        ("metadata", object(&folder.join("config_metadata.json"))),
    ];
    parts.into_iter().filter_map(|(name, part)| Some((name.into(), part?.into()))).collect()
}
