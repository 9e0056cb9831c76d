//! The values of a running template. A map that was looked up is opened field by field, so the trace knows what the
//! result rests on, and one key of a large ConfigMap costs no more than one key.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value as Json;
use waveguide_api::yaml::MAX_DEPTH;

use super::{MAX_OUTPUT_BYTES, MAX_STEPS, Miss, Query, Trace};

pub type Outcome<T = Value> = Result<T, Miss>;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    /// With how deeply it nests other lists.
    List(Rc<[Value]>, u8),
    Map(MapId),
    Time(jiff::Timestamp),
}

/// Maps live in the [`Heap`], so one may hold itself and still be freed.
#[derive(Clone, Copy, Debug)]
pub struct MapId(usize);

pub type Entries = BTreeMap<Rc<str>, Value>;

#[derive(Clone)]
struct Origin {
    answer: Rc<(Query, Arc<Json>)>,
    path: Vec<String>,
}

#[derive(Default)]
struct Map {
    entries: Entries,
    /// Where the entries that have not been opened yet are.
    origin: Option<Origin>,
    /// In Go it holds only strings, so `index` gives "" for an absent key.
    holds_text: bool,
}

#[derive(Default)]
pub struct Heap {
    maps: Vec<Map>,
    pub trace: Trace,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Outcome {
        let items: Rc<[Self]> = items.into_iter().map(Into::into).collect();
        let depth = items.iter().map(|item| if let Self::List(_, depth) = item { *depth } else { 0 }).max();
        let depth = depth.unwrap_or(0) + 1;
        if usize::from(depth) > MAX_DEPTH { Err(too_deep()) } else { Ok(Self::List(items, depth)) }
    }

    pub fn go_type(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::List(..) => "[]interface {}",
            Self::Map(_) => "map[string]interface {}",
            Self::Time(_) => "time.Time",
        }
    }
}

fn too_deep() -> Miss {
    format!("a value nests more than {MAX_DEPTH} levels deep, or holds itself").into()
}

/// Refuses a text of this length, before it is built.
pub fn fits(bytes: usize) -> Outcome<()> {
    match bytes > MAX_OUTPUT_BYTES {
        true => Err(format!("the template exceeds the limit of {} MiB of text", MAX_OUTPUT_BYTES >> 20).into()),
        false => Ok(()),
    }
}

impl Origin {
    fn json(&self) -> &Json {
        self.path.iter().fold(&self.answer.1, |json, key| &json[key])
    }
}

impl Heap {
    pub fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.trace.steps = self.trace.steps.saturating_add(steps);
        match self.trace.steps > MAX_STEPS {
            true => Err(format!("the template exceeds the limit of {MAX_STEPS} steps; look for a runaway loop").into()),
            false => Ok(()),
        }
    }

    /// Pays for making or reading the top level of a value.
    pub fn pay_for(&mut self, value: &Value) -> Outcome<()> {
        match value {
            Value::Text(text) => fits(text.len()).and_then(|()| self.spend(text.len() / 32)),
            Value::List(items, _) => self.spend(items.len() / 4),
            _ => Ok(()),
        }
    }

    fn add(&mut self, map: Map) -> Outcome {
        self.spend(8 + 2 * map.entries.len())?;
        self.maps.push(map);
        Ok(Value::Map(MapId(self.maps.len() - 1)))
    }

    pub fn map(&mut self, entries: Entries) -> Outcome {
        self.add(Map { entries, ..Map::default() })
    }

    pub fn text_map(&mut self, entries: Entries) -> Outcome {
        self.add(Map { entries, holds_text: true, origin: None })
    }

    /// The answer to a query. An absent object is an empty map.
    pub fn answer(&mut self, query: Query, json: Arc<Json>) -> Outcome {
        match self.at(Origin { answer: Rc::new((query, json)), path: Vec::new() })? {
            Value::Nil => self.map(Entries::new()),
            found => Ok(found),
        }
    }

    fn at(&mut self, origin: Origin) -> Outcome {
        if !origin.json().is_object() {
            self.note(&origin);
            return self.import(origin.json());
        }
        let path = Vec::from_iter(origin.path.iter().map(String::as_str));
        let holds_text =
            origin.answer.0.is_context() && matches!(path[..], ["ManagedClusterLabels"] | ["PolicyMetadata", _]);
        self.add(Map { entries: Entries::new(), origin: Some(origin), holds_text })
    }

    fn note(&mut self, origin: &Origin) {
        self.trace.reads.entry(origin.answer.0.clone()).or_default().insert(origin.path.clone());
    }

    pub fn import(&mut self, json: &Json) -> Outcome {
        self.spend(1)?;
        Ok(match json {
            Json::Null => Value::Nil,
            Json::Bool(truth) => Value::Bool(*truth),
            Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(0.0)), Value::Int),
            Json::String(text) => self.spend(text.len() / 32).map(|()| text.as_str().into())?,
            Json::Array(items) => Value::list(items.iter().map(|it| self.import(it)).collect::<Outcome<Vec<_>>>()?)?,
            Json::Object(fields) => {
                let entries = fields.iter().map(|(key, field)| Ok((key.as_str().into(), self.import(field)?)));
                let entries = entries.collect::<Outcome<_>>()?;
                self.map(entries)?
            }
        })
    }

    pub fn get(&mut self, map: MapId, key: &str) -> Outcome<Option<Value>> {
        let Map { entries, origin, .. } = &self.maps[map.0];
        let Some(mut origin) = origin.clone().filter(|_| !entries.contains_key(key)) else {
            return Ok(entries.get(key).cloned());
        };
        let is_there = origin.json().get(key).is_some();
        origin.path.push(key.into());
        self.spend(8 + key.len() / 8)?;
        let found = Some(self.at(origin)?).filter(|_| is_there);
        self.maps[map.0].entries.extend(found.clone().map(|value| (key.into(), value)));
        Ok(found)
    }

    pub fn holds_text(&self, map: MapId) -> bool {
        self.maps[map.0].holds_text
    }

    /// The context is a struct in Go, where an absent field is an error.
    pub fn is_context(&self, map: MapId) -> bool {
        self.maps[map.0].origin.as_ref().is_some_and(|origin| origin.answer.0.is_context() && origin.path.is_empty())
    }

    /// All the entries, for reading or changing.
    pub fn open(&mut self, map: MapId) -> Outcome<&mut Entries> {
        if let Some(origin) = self.maps[map.0].origin.take() {
            self.note(&origin);
            for (key, field) in origin.json().as_object().into_iter().flatten() {
                if !self.maps[map.0].entries.contains_key(key.as_str()) {
                    let path = origin.path.iter().chain([key]).cloned().collect();
                    let value = match field.is_object() {
                        true => self.at(Origin { answer: origin.answer.clone(), path })?,
                        false => self.import(field)?,
                    };
                    self.maps[map.0].entries.insert(key.as_str().into(), value);
                }
            }
        }
        Ok(&mut self.maps[map.0].entries)
    }

    pub fn entries(&mut self, map: MapId) -> Outcome<Entries> {
        let entries = self.open(map)?.clone();
        self.spend(entries.len()).map(|()| entries)
    }

    pub fn is_true(&mut self, value: &Value) -> Outcome<bool> {
        Ok(match value {
            Value::Nil => false,
            Value::Bool(truth) => *truth,
            Value::Int(number) => *number != 0,
            Value::Float(number) => *number != 0.0,
            Value::Text(text) => !text.is_empty(),
            Value::List(items, _) => !items.is_empty(),
            Value::Map(map) => !self.open(*map)?.is_empty(),
            Value::Time(_) => true,
        })
    }

    pub fn export(&mut self, value: &Value) -> Outcome<Json> {
        self.export_within(value, MAX_DEPTH)
    }

    fn export_within(&mut self, value: &Value, levels: usize) -> Outcome<Json> {
        let levels = levels.checked_sub(1).ok_or_else(too_deep)?;
        self.spend(1)?;
        Ok(match value {
            Value::Nil => Json::Null,
            Value::Bool(truth) => (*truth).into(),
            Value::Int(number) => (*number).into(),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => (*number as i64).into(),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => self.pay_for(value).map(|()| (**text).into())?,
            Value::Time(time) => time.to_string().into(),
            Value::List(items, _) => items.iter().map(|it| self.export_within(it, levels)).collect::<Outcome<_>>()?,
            Value::Map(map) => {
                self.spend(16)?;
                let entries = self.entries(*map)?.into_iter();
                let field = |(key, it): (Rc<str>, Value)| {
                    self.spend(key.len() / 32)?;
                    Ok((key.to_string(), self.export_within(&it, levels)?))
                };
                entries.map(field).collect::<Outcome<_>>()?
            }
        })
    }

    /// The value for Go's own formatting.
    pub fn printable(&mut self, value: &Value) -> Outcome<gotmpl::Value> {
        Ok(match value {
            Value::Float(number) => gotmpl::Value::Float(*number),
            Value::Time(time) => gotmpl::Value::String(time.strftime("%F %T +0000 UTC").to_string().into()),
            _ => gotmpl::to_value(&self.export(value)?).map_err(|error| error.to_string())?,
        })
    }

    /// As `%v` prints it.
    pub fn print(&mut self, value: &Value) -> Outcome<Rc<str>> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            _ => Ok(self.printable(value)?.to_string().into()),
        }
    }

    pub fn are_equal(&mut self, a: &Value, b: &Value) -> Outcome<bool> {
        match (a, b) {
            (Value::Text(a), Value::Text(b)) => self.spend(1 + a.len() / 256).map(|()| a == b),
            _ => Ok(self.export(a)? == self.export(b)?),
        }
    }
}
