//! The files of one build. Every path that a file names is resolved here, so none leaves the repository.

use std::cell::{Cell, RefCell};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use waveguide_api::yaml::{self, MAX_INPUT_BYTES};

use crate::{Error, Options, Result, Source};

/// Files that name one another can ask for the same ones again and again.
const MAX_FILES: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
/// Aliases let a small file hold many values.
const MAX_VALUES: usize = 10_000_000;

pub struct Tree {
    root: Option<PathBuf>,
    /// Files are named relative to this.
    shown_from: Option<PathBuf>,
    pub source_crs: Option<PathBuf>,
    /// Files, bytes and values so far.
    spent: Cell<[usize; 3]>,
    /// The kustomizations that are being built, outermost first.
    pub open: RefCell<Vec<PathBuf>>,
    pub warnings: RefCell<Vec<String>>,
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|error| Error::new(path.display().to_string(), format!("cannot be read: {error}")))
}

fn values(value: &serde_json::Value) -> usize {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    let own = 1 + value.as_str().map_or(0, |text| text.len() / 32);
    own + value.as_array().into_iter().flatten().chain(fields).map(values).sum::<usize>()
}

impl Tree {
    pub fn around(path: &Path, options: &Options) -> Result<Self> {
        let stated = options.root.as_deref().map(real).transpose()?;
        let found = || Some(path.canonicalize().ok()?.ancestors().find(|folder| folder.join(".git").exists())?.into());
        Ok(Self {
            root: stated.clone().or_else(found),
            shown_from: stated.or_else(|| std::env::current_dir().and_then(|here| here.canonicalize()).ok()),
            source_crs: options.source_crs.as_deref().map(real).transpose()?,
            spent: Cell::default(),
            open: RefCell::default(),
            warnings: RefCell::default(),
        })
    }

    pub fn name(&self, path: &Path) -> String {
        let short = self.shown_from.as_ref().and_then(|from| path.strip_prefix(from).ok()).unwrap_or(path);
        if short == Path::new("") { ".".into() } else { short.display().to_string() }
    }

    fn holds(&self, path: &Path) -> bool {
        self.root
            .as_ref()
            .is_none_or(|root| path.strip_prefix(root).is_ok_and(|inner| !inner.iter().any(|part| part == ".git")))
    }

    pub fn start(&self, path: &Path) -> Result<PathBuf> {
        let found =
            path.canonicalize().map_err(|error| Error::new(self.name(path), format!("cannot be read: {error}")))?;
        self.holds(&found).then_some(found).ok_or_else(|| Error::new(self.name(path), "leads out of the repository"))
    }

    /// What a file in `folder` means by `text`, anywhere in the repository. The error is about that text.
    pub fn find(&self, folder: &Path, text: &str) -> std::result::Result<PathBuf, String> {
        let outside = || format!("{text:?} leads out of the repository; copy what it names into it");
        let mut written = PathBuf::new();
        for part in folder.join(text).components() {
            match part {
                Component::ParentDir => _ = written.pop(),
                part => written.push(part),
            }
        }
        match folder.join(text).canonicalize() {
            _ if text.is_empty() => Err("is empty; give a path".into()),
            _ if Path::new(text).is_absolute() || !self.holds(&written) => Err(outside()),
            Ok(path) => self.holds(&path).then_some(path).ok_or_else(outside),
            Err(_) if text.contains("://") || text.starts_with("git@") || text.starts_with("github.com/") => {
                Err(outside())
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(format!("{text:?} does not exist in {}", self.name(folder)))
            }
            Err(error) => Err(format!("{text:?} cannot be read: {error}")),
        }
    }

    /// Like [`Tree::find`], for what must be in `folder` or below it.
    pub fn find_below(&self, folder: &Path, text: &str) -> std::result::Result<PathBuf, String> {
        let outside = || format!("{text:?} is not in or below {}; move it there", self.name(folder));
        self.find(folder, text).and_then(|path| path.starts_with(folder).then_some(path).ok_or_else(outside))
    }

    /// By name. Each must be in the folder, wherever its link leads.
    pub fn files_in(&self, folder: &Path, endings: &[&str]) -> Result<Vec<PathBuf>> {
        let failed = |why: String| Error::new(self.name(folder), why);
        let entries = std::fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> = entries.map_err(|error| failed(format!("cannot be read: {error}")))?;
        files.retain(|file| {
            !file.is_dir() && file.extension().is_some_and(|end| endings.iter().any(|known| end == *known))
        });
        files.sort();
        let names = files.iter().filter_map(|file| file.file_name()).map(|name| name.to_string_lossy());
        names.filter(|name| !name.starts_with('.')).map(|name| self.find_below(folder, &name).map_err(failed)).collect()
    }

    fn spend(&self, path: &Path, more: [usize; 3]) -> Result<()> {
        let [files, bytes, values] = [0, 1, 2].map(|at| self.spent.get()[at] + more[at]);
        self.spent.set([files, bytes, values]);
        if files > MAX_FILES || bytes > MAX_BYTES || values > MAX_VALUES {
            let limits = format!("{MAX_FILES} files, {} MiB and {MAX_VALUES} values", MAX_BYTES >> 20);
            return Err(Error::new(
                self.name(path),
                format!("the build is too large: the limits are {limits}; split it"),
            ));
        }
        Ok(())
    }

    pub fn bytes(&self, path: &Path) -> Result<Vec<u8>> {
        let (mut bytes, failed) = (Vec::new(), |why: String| Error::new(self.name(path), why));
        if !path.is_file() {
            return Err(failed("is no file".into()));
        }
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| failed(format!("cannot be read: {error}")))? {
            size if size > MAX_INPUT_BYTES => Err(failed("is larger than 64 MiB; split it into several files".into())),
            size => self.spend(path, [1, size, 0]).map(|()| bytes),
        }
    }

    pub fn read(&self, path: &Path) -> Result<Vec<Source>> {
        self.parse(path, &self.bytes(path)?)
    }

    pub fn parse(&self, path: &Path, bytes: &[u8]) -> Result<Vec<Source>> {
        let name = self.name(path);
        let documents = yaml::read_as_kustomize(bytes).map_err(|error| Error::of_yaml(&name, error))?;
        self.spend(path, [0, 0, documents.iter().map(|document| values(&document.value)).sum()])?;
        Ok(documents.into_iter().map(|document| Source::new(&name, document)).collect())
    }

    pub fn warn(&self, warning: Error) {
        self.warnings.borrow_mut().push(warning.to_string());
    }
}
