//! Reads Terragraph's metadata file: a tree that mirrors the config, and describes each parameter.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::key::{self, Path};
use crate::rules::Rule;
use crate::tree::{self, Tree};

const COPY: &str = "__copy_block__";
/// Copies nest, so a small file could grow without bound.
const MAX_VALUES: usize = 1_000_000;
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Integer,
    Float,
    String,
    Boolean,
    Object,
    Map,
}

/// A parameter, or a namespace if it has no type.
#[derive(Debug, Default)]
pub struct Entry {
    pub kind: Option<Type>,
    pub description: String,
    pub action: String,
    pub required: bool,
    pub read_only: bool,
    pub deprecated: bool,
    pub secret: bool,
    pub rule: Rule,
    pub fields: BTreeMap<String, Entry>,
    /// What every value of a map is.
    pub values: Option<Box<Entry>>,
}

/// A key of the metadata, and what is wrong there.
pub type Fault = (String, String);

/// With each `__copy_block__` replaced by what it names.
pub fn expand(file: &Tree) -> Result<Tree, Fault> {
    fn object(
        file: &Tree,
        own: &Tree,
        path: &mut Path,
        copying: &mut Vec<String>,
        room: &mut usize,
    ) -> Result<Tree, Fault> {
        let fault = |path: &Path, message: String| Err((key::format(path), message));
        if path.len() + copying.len() > MAX_DEPTH {
            return fault(path, format!("its copies nest deeper than {MAX_DEPTH} levels"));
        }
        let mut whole = Tree::new();
        if let Some(source) = own.get(COPY) {
            let name = source.as_str().unwrap_or_default();
            let Some(copied) = tree::get(file, &Vec::from_iter(name.split('.'))).and_then(Value::as_object) else {
                return fault(path, format!("{COPY} names {source}, where there is no object"));
            };
            if copying.iter().any(|it| it == name) {
                return fault(path, format!("{COPY} of {name} leads back to itself"));
            }
            copying.push(name.into());
            whole = object(file, copied, path, copying, room)?;
            copying.pop();
        }
        for (name, value) in own.iter().filter(|(name, _)| *name != COPY) {
            let size = if value.is_object() { 1 } else { 1 + value.to_string().len() / 64 };
            let Some(left) = room.checked_sub(size) else {
                return fault(path, format!("its copies make more than {MAX_VALUES} values"));
            };
            *room = left;
            path.push(name.clone());
            let value = match value {
                Value::Object(inner) => object(file, inner, path, copying, room)?.into(),
                other => other.clone(),
            };
            whole.insert(name.clone(), value);
            path.pop();
        }
        Ok(whole)
    }
    object(file, file, &mut Vec::new(), &mut Vec::new(), &mut { MAX_VALUES })
}

impl Entry {
    pub fn read(file: &Tree) -> Result<Self, Fault> {
        Self::namespace(&expand(file)?, &mut Vec::new())
    }

    fn namespace(own: &Tree, path: &mut Path) -> Result<Self, Fault> {
        let is_parameter = |it: &Tree| ["desc", "type", "action"].iter().all(|field| it.contains_key(*field));
        let read = |it: &Tree, path: &mut Path| match is_parameter(it) {
            true => Self::parameter(it, path),
            false => Self::namespace(it, path),
        };
        Ok(Self { fields: Self::each(own, path, read)?, ..Self::default() })
    }

    fn each(
        all: &Tree,
        path: &mut Path,
        read: impl Fn(&Tree, &mut Path) -> Result<Self, Fault>,
    ) -> Result<BTreeMap<String, Self>, Fault> {
        let one = |(name, inner): (&String, &Tree)| {
            path.push(name.clone());
            let entry = read(inner, path)?;
            path.pop();
            Ok((name.clone(), entry))
        };
        all.iter().filter_map(|(name, value)| Some((name, value.as_object()?))).map(one).collect()
    }

    fn parameter(own: &Tree, path: &mut Path) -> Result<Self, Fault> {
        let text = |field: &str| own.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (flag, place) = (|field: &str| own.get(field) == Some(&Value::Bool(true)), key::format(path));
        let (kind, field) = match &*text("type") {
            "INTEGER" => (Type::Integer, "intVal"),
            "FLOAT" => (Type::Float, "floatVal"),
            "STRING" => (Type::String, "strVal"),
            "BOOLEAN" => (Type::Boolean, "boolVal"),
            "OBJECT" => (Type::Object, "objVal"),
            "MAP" => (Type::Map, "mapVal"),
            _ => return Err((place, "its type must be INTEGER, FLOAT, STRING, BOOLEAN, OBJECT or MAP".into())),
        };
        let mut entry = Self {
            kind: Some(kind),
            description: text("desc"),
            action: text("action"),
            required: flag("required"),
            read_only: flag("readOnly"),
            deprecated: flag("deprecated"),
            secret: flag("secret"),
            ..Self::default()
        };
        if entry.action.len() > 64 || !entry.action.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err((place, "its action must be at most 64 letters, digits and '_'".into()));
        }
        let Some(details) = own.get(field).and_then(Value::as_object) else { return Ok(entry) };
        path.push(field.into());
        match (kind, details.get("properties").and_then(Value::as_object)) {
            (Type::Object, Some(properties)) => {
                path.push("properties".into());
                entry.fields = Self::each(properties, path, Self::parameter)?;
                path.pop();
            }
            (Type::Map, _) => entry.values = Some(Box::new(Self::parameter(details, path)?)),
            _ => entry.rule = Rule::read(details).map_err(|why| (key::format(path), why))?,
        }
        path.pop();
        Ok(entry)
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.fields.get(name).or(self.values.as_deref())
    }

    /// The entries on the way to a key, as far as it is described.
    pub fn along<'a>(&'a self, path: &'a [String]) -> impl Iterator<Item = &'a Self> {
        path.iter().scan(self, |entry, name| entry.child(name).inspect(|inner| *entry = inner))
    }

    pub fn at(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |entry, name| entry.child(name))
    }
}

impl Type {
    pub fn admits(self, value: &Value) -> bool {
        match self {
            Self::Integer => value.is_i64() || value.is_u64(),
            Self::Float => value.is_number(),
            Self::String => value.is_string(),
            Self::Boolean => value.is_boolean(),
            Self::Object | Self::Map => value.is_object(),
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Integer => "a whole number",
            Self::Float => "a number",
            Self::String => "a string",
            Self::Boolean => "true or false",
            Self::Object | Self::Map => "a map",
        }
    }
}
