//! Reading what `-f` names, and pointing at places in it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use waveguide_api::yaml::{self, MAX_INPUT_BYTES};
pub use waveguide_client::Findings;
pub use waveguide_gitops::Source;
use waveguide_gitops::{Options, is_generator, is_kustomization};

use crate::cli::{Building, Files};

const MAX_FOLDER_DEPTH: usize = 32;

/// Every document, in the order of the paths. A folder gives its `.yaml`, `.yml` and `.json` files by name.
pub fn read(files: &Files) -> Result<Vec<Source>> {
    read_all(files, None)
}

/// Like [`read`], where nothing at all is surely a mistake.
pub fn read_some(files: &Files) -> Result<Vec<Source>> {
    require(files, read(files)?)
}

/// Like [`read_some`], with kustomizations built and generators run.
pub fn objects(files: &Files, building: &Building) -> Result<Vec<Source>> {
    require(files, read_all(files, Some(building))?)
}

pub fn built(path: &Path, building: &Building) -> Result<Vec<Source>> {
    let built = waveguide_gitops::build(path, &Options { root: None, source_crs: building.source_crs.clone() })?;
    built.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    Ok(built.objects)
}

fn read_all(files: &Files, building: Option<&Building>) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in &files.paths {
        read_path(path, if files.recursive { MAX_FOLDER_DEPTH } else { 1 }, building, &mut sources)?;
    }
    Ok(sources)
}

fn require(files: &Files, sources: Vec<Source>) -> Result<Vec<Source>> {
    let names = Vec::from_iter(files.paths.iter().map(|path| path.display().to_string()));
    let hint = if files.paths.iter().any(|path| path.is_dir()) && !files.recursive {
        "; -R also reads inner folders"
    } else {
        ""
    };
    ensure!(!sources.is_empty(), "there are no objects in {}{hint}", names.join(", "));
    Ok(sources)
}

fn read_path(path: &Path, levels: usize, building: Option<&Building>, into: &mut Vec<Source>) -> Result<()> {
    let is_input = path == Path::new("-");
    let file = if is_input { "standard input".into() } else { path.display().to_string() };
    let unreadable = || format!("cannot read {file}");
    if let Some(building) = building.filter(|_| is_kustomization(path)) {
        return built(path, building).map(|objects| into.extend(objects));
    } else if !is_input && path.is_dir() {
        let entries = std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> = entries.with_context(unreadable)?;
        entries.retain(|entry| !entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.')));
        entries.sort();
        for entry in entries {
            let is_data = entry
                .extension()
                .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
            if if entry.is_dir() { levels > 1 && !entry.is_symlink() } else { is_data } {
                read_path(&entry, levels - 1, building, into)?;
            }
        }
        return Ok(());
    }
    let reader: Box<dyn Read> = if is_input {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(unreadable)?)
    };
    let mut bytes = Vec::new();
    reader.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    let documents = yaml::read(&bytes).map_err(|error| waveguide_gitops::Error::of_yaml(&file, error))?;
    match building.filter(|_| documents.iter().any(|document| is_generator(&document.value))) {
        Some(_) if is_input => {
            bail!("a generator names other files, so it cannot come from standard input; give its path")
        }
        Some(building) => into.extend(built(path, building)?),
        None => into.extend(documents.into_iter().map(|document| Source::new(&file, document))),
    }
    Ok(())
}
