//! Go templates as Open Cluster Management runs them: `{{hub … hub}}` on the hub, then `{{ … }}` on the cluster.
//!
//! `gotmpl` parses. Running is done here, because policies need what it lacks: maps that `set` changes in place, a
//! bound on all work, errors with a place, and a record of each field that was read.

mod exec;
mod functions;
mod layout;
mod names;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gotmpl::TemplateError;
use gotmpl::parse::{ListNode, Parser};
use serde_json::Value as Json;
use waveguide_api::{Time, yaml};

use self::layout::{Layout, Spot};

/// The most text that a template may write, or hold in one string.
pub const MAX_OUTPUT_BYTES: usize = 2 << 20;
/// The work that one rendering may do. An action, a loop's turn, 32 bytes of text and 4 list items each take a step.
pub const MAX_STEPS: usize = 2_000_000;
/// The most objects and lists that one rendering may look up.
pub const MAX_LOOKUPS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Hub,
    Cluster,
}

impl Side {
    fn delimiters(self) -> (&'static str, &'static str) {
        match self {
            Self::Hub => ("{{hub", "hub}}"),
            Self::Cluster => ("{{", "}}"),
        }
    }

    /// Whether any key or string of the value has an action of this side.
    pub fn is_used_in(self, value: &Json) -> bool {
        let open = self.delimiters().0;
        match value {
            Json::String(text) => text.contains(open),
            Json::Array(items) => items.iter().any(|item| self.is_used_in(item)),
            Json::Object(fields) => fields.iter().any(|(key, field)| key.contains(open) || self.is_used_in(field)),
            _ => false,
        }
    }
}

/// One object, or with no name all of a kind. The default stands for the template's context.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Query {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn is_context(&self) -> bool {
        self.kind.is_empty()
    }
}

/// Why a look-up has no answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    /// The caller must fetch this, and render again.
    NotYet(Query),
    Refused(String),
}

impl<T: Into<String>> From<T> for Miss {
    fn from(message: T) -> Self {
        Self::Refused(message.into())
    }
}

/// Answers a query: null for an absent object, `{"items": [...]}` for a list.
pub type Library<'a> = &'a mut dyn FnMut(&Query) -> Result<Arc<Json>, Miss>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// The field that holds the action, such as `.spec.vlan`. Empty for a template that is one text.
    pub path: String,
    /// The action's line within that field, from 0.
    pub line: usize,
    pub message: String,
}

#[derive(Debug)]
pub enum Failure {
    NotYet(Query),
    Fault(Fault),
}

/// What a rendering rested on, whether or not it worked.
#[derive(Debug, Default)]
pub struct Trace {
    /// By query, the fields that were read. An empty path is the whole answer.
    pub reads: BTreeMap<Query, BTreeSet<Vec<String>>>,
    /// The values of the Secrets that were read, and the arguments of `protect`.
    pub secrets: BTreeSet<String>,
    /// The UIDs of those Secrets.
    pub secret_ids: BTreeSet<String>,
    /// It used the time or random numbers, so the same reads may give another result.
    pub is_volatile: bool,
    /// It called `skipObject`.
    pub skips: bool,
    pub steps: usize,
}

impl Trace {
    pub fn is_secret(&self) -> bool {
        !self.secrets.is_empty() || !self.secret_ids.is_empty()
    }

    fn scrub(&self, text: &str) -> String {
        crate::secrecy::without(text, self.secrets.iter().cloned())
    }
}

#[derive(Debug)]
pub struct Program {
    side: Side,
    layout: Layout,
    tree: ListNode,
    defined: BTreeMap<String, ListNode>,
}

impl Program {
    /// The object is written as YAML, and all of that is one template.
    pub fn of_object(object: &Json, side: Side) -> Result<Self, Fault> {
        Self::parse(Layout::of_object(object, side), side)
    }

    /// For text that is YAML once it is rendered.
    pub fn of_yaml(text: &str, side: Side) -> Result<Self, Fault> {
        Self::parse(Layout::of_text(layout::without_typed_quotes(text, side)), side)
    }

    pub fn of_text(text: &str) -> Result<Self, Fault> {
        Self::parse(Layout::of_text(text.into()), Side::Cluster)
    }

    fn parse(layout: Layout, side: Side) -> Result<Self, Fault> {
        let (open, close) = side.delimiters();
        let (tree, defined) = Parser::new(&layout.text, open, close).and_then(Parser::parse).map_err(|error| {
            let (line, message) = match error {
                TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
                    (line, message)
                }
                other => (1, other.to_string()),
            };
            layout.fault(layout.end_of_line(line), &message)
        })?;
        let defined = BTreeMap::from_iter(defined.into_iter().map(|it| (it.name.to_string(), it.body)));
        for body in defined.values().chain([&tree]) {
            names::check(body, side).map_err(|(offset, message)| layout.fault(offset, &message))?;
        }
        Ok(Self { side, layout, tree, defined })
    }

    pub fn text(&self, library: Library, now: Time) -> (Result<String, Failure>, Trace) {
        let (mut result, trace) = exec::run(self, library, now);
        if let Err(Failure::Fault(fault)) = &mut result {
            fault.message = trace.scrub(&fault.message);
        }
        (result, trace)
    }

    /// Renders, and reads the result as YAML.
    pub fn value(&self, library: Library, now: Time) -> (Result<Json, Failure>, Trace) {
        let (text, trace) = self.text(library, now);
        let read = |text: String| {
            yaml::parse_value(&text).map_err(|error| {
                let near = text.lines().nth((error.line as usize).saturating_sub(1)).unwrap_or_default();
                let message = match trace.is_secret() {
                    true => "the result is not YAML; it is not shown, as it holds a secret".into(),
                    false => format!(
                        "cannot read the result near `{}`: {}",
                        waveguide_api::clip(near.trim(), 200),
                        error.message
                    ),
                };
                Failure::Fault(Fault { path: String::new(), line: 0, message })
            })
        };
        (text.and_then(read), trace)
    }

    fn spot(&self, offset: usize) -> &Spot {
        self.layout.spot(offset)
    }
}

#[cfg(test)]
mod tests;
