//! An object, and the places in files that its fields came from.

use std::sync::Arc;

use serde_json::{Map, Value};
use waveguide_api::kinds::Kind;
use waveguide_api::validate::Problems;
use waveguide_api::yaml::{self, Document};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    /// `file:line`, or a file alone.
    pub place: String,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self { place: place.into(), message: message.into() }
    }

    pub fn of_yaml(file: &str, error: yaml::Error) -> Self {
        Self::new(if error.line == 0 { file.into() } else { format!("{file}:{}", error.line) }, error.message)
    }
}

/// What is under `prefix` in the object came from under `at` in a document. Both are empty, or start with a dot.
#[derive(Clone, Debug)]
struct Origin {
    prefix: String,
    at: String,
    /// The file's name, and the lines of the document.
    lines: Arc<(String, Document)>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub value: Value,
    /// Never empty. The first stands for the whole.
    origins: Vec<Origin>,
}

fn dotted(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!(".{path}") }
}

fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl Source {
    pub fn new(file: &str, mut document: Document) -> Self {
        let (value, lines) = (document.value.take(), Arc::new((file.into(), document)));
        Self { value, origins: vec![Origin { prefix: String::new(), at: String::new(), lines }] }
    }

    /// A new object that the field `path` of this one gave rise to.
    pub fn derive(&self, path: &str, value: Value) -> Self {
        let first = &self.origins[0];
        Self { value, origins: vec![Origin { at: first.at.clone() + &dotted(path), ..first.clone() }] }
    }

    /// Notes that the field `path` was made from `part`, or patched by it.
    pub fn include(&mut self, path: &str, part: &Self) {
        let moved = |origin: &Origin| Origin { prefix: dotted(path) + &origin.prefix, ..origin.clone() };
        self.origins.extend(part.origins.iter().map(moved));
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn file(&self) -> &str {
        &self.origins[0].lines.0
    }

    /// `file:line` of a field such as `spec.clusters[2]`.
    pub fn place(&self, path: &str) -> String {
        let path = dotted(path);
        let inner = |origin: &Origin| {
            Some((origin.at.clone() + below(&path, &origin.prefix)?).trim_start_matches('.').to_owned())
        };
        let fitting =
            self.origins.iter().enumerate().filter_map(|(order, origin)| Some((order, origin, inner(origin)?)));
        // The last patch that names the field wins, and else what was patched.
        let best = fitting.max_by_key(|(order, origin, inner)| {
            let is_named = path.len() > origin.prefix.len() && origin.lines.1.has(inner);
            (origin.prefix.len(), is_named, if is_named { *order as isize } else { -(*order as isize) })
        });
        best.map(|(_, origin, inner)| format!("{}:{}", origin.lines.0, origin.lines.1.line_of(&inner)))
            .unwrap_or_default()
    }

    /// Such as `Policy du`.
    pub fn title(&self) -> String {
        waveguide_api::clip(format!("{} {}", self.text("/kind"), self.text("/metadata/name")).trim(), 120).into()
    }

    pub fn error(&self, path: &str, message: impl std::fmt::Display) -> Error {
        Error::new(self.place(path), if path.is_empty() { message.to_string() } else { format!("{path}: {message}") })
    }

    pub(crate) fn require_kind(&self) -> Result<()> {
        match ["apiVersion", "kind"].into_iter().find(|field| self.value[field].as_str().is_none_or(str::is_empty)) {
            Some(_) if !self.value.is_object() => {
                Err(self.error("", "a document must be an object with apiVersion and kind"))
            }
            Some(field) => Err(self.error(field, "is required; add it")),
            None if !self.value["metadata"].is_object() && !self.value["metadata"].is_null() => {
                Err(self.error("metadata", "must be a map"))
            }
            None => Ok(()),
        }
    }

    /// The kind that the hub stores it as.
    pub fn kind(&self, problems: &mut Problems) -> Option<&'static Kind> {
        let found = match self.text("/kind") {
            _ if !self.value.is_object() => Err(("", "a document must be an object with apiVersion and kind".into())),
            "" => Err(("kind", "is required; add it".into())),
            kind => Kind::of_document(self.text("/apiVersion"), kind).map_err(|why| ("kind", why)),
        };
        found.map_err(|(path, why)| problems.error(path, why)).ok()
    }

    /// A scalar as the text that a generator written in Go reads it as. `path` is where it is.
    pub(crate) fn scalar(&self, value: &Value, path: &str) -> Result<String> {
        match value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) if number.is_f64() => {
                Err(self.error(path, "is a fraction, and 4.10 would become 4.1; put it in quotes"))
            }
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
            _ => Err(self.error(path, "must be a string")),
        }
    }

    /// A map of labels or annotations, which may be absent.
    pub(crate) fn strings(&self, value: &Value, path: &str) -> Result<Map<String, Value>> {
        let entry =
            |(key, value): (&String, _)| Ok((key.clone(), self.scalar(value, &format!("{path}.{key}"))?.into()));
        self.map(value, path)?.iter().map(entry).collect()
    }

    pub(crate) fn map<'a>(&self, value: &'a Value, path: &str) -> Result<&'a Map<String, Value>> {
        static EMPTY: std::sync::LazyLock<Map<String, Value>> = std::sync::LazyLock::new(Map::new);
        value.as_object().or(value.is_null().then_some(&EMPTY)).ok_or_else(|| self.error(path, "must be a map"))
    }

    /// The items of a list, which may be absent, each with its path.
    pub(crate) fn items<'a>(&self, value: &'a Value, path: &str) -> Result<Vec<(String, &'a Value)>> {
        match value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => {
                Ok(items.iter().enumerate().map(|(at, item)| (format!("{path}[{at}]"), item)).collect())
            }
            _ => Err(self.error(path, "must be a list; start each item with \"- \"")),
        }
    }
}

/// The map at a field, which is made if it is absent or something else.
pub(crate) fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    match (path, value) {
        ([first, rest @ ..], value) => map_at(&mut value[*first], rest),
        (_, Value::Object(fields)) => fields,
        _ => unreachable!("it was just made a map"),
    }
}

/// The group and the version of an `apiVersion`.
pub(crate) fn group_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
