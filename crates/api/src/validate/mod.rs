//! Checks on objects, shared by the embedded store, the command line and the controllers.

mod config;
mod conform;
mod gitops;
mod image;
mod limits;
mod operator;
mod policy;
mod rollout;
mod rules;
mod update;

use std::fmt;

pub use conform::conform;
pub use image::{MAX_SIGNATURE_BYTES, image_boards, image_text};
pub use operator::operator_policy;
pub use policy::{configuration_policy, object_templates, template_use};
pub use rollout::{plannable, web_address};
pub use rules::Check;
use serde_json::Value;

use crate::kinds::Kind;
use crate::resources::WAVEGUIDE_GROUP;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The object works, perhaps not as meant.
    Warning,
    /// A template inside a Policy is broken. The command line refuses it. The API stores it, as an OCM hub would,
    /// and its clusters report a template error.
    Fault,
    /// The object is refused.
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub severity: Severity,
    /// Such as `spec.clusters[2]`.
    pub path: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.path, self.message) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Per severity. A huge bad object must not make a huger answer.
    const MOST: usize = 50;

    pub fn add(&mut self, severity: Severity, path: impl Into<String>, message: impl Into<String>) {
        if self.0.iter().filter(|problem| problem.severity == severity).count() < Self::MOST {
            self.0.push(Problem { severity, path: path.into(), message: message.into() });
        }
    }

    pub fn error(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.add(Severity::Error, path, message);
    }

    pub fn warn(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.add(Severity::Warning, path, message);
    }

    pub fn require(&mut self, path: impl Into<String>, rule: Result<(), String>) {
        if let Err(message) = rule {
            self.error(path, message);
        }
    }

    pub fn at_least(&self, severity: Severity) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(move |problem| problem.severity >= severity)
    }

    pub fn first_error(&self) -> Option<&Problem> {
        self.at_least(Severity::Error).next()
    }

    /// Drops the refusal of what only an OCM hub can do.
    pub fn excuse_for_ocm(&mut self) {
        self.0.retain(|it| !it.path.starts_with("spec.manifestWorkTemplate.") || !it.message.contains("not supported"));
    }

    /// The problems of a typed object.
    pub fn of(object: &impl Check) -> Self {
        let mut problems = Self::default();
        object.check(&mut problems);
        problems
    }
}

/// Brings an object into its stored form (defaults filled in, nulls and unknown fields dropped) and lists what is
/// wrong with it.
pub fn admit(kind: &Kind, object: &mut Value) -> Problems {
    admit_by(kind, object, kind.check)
}

/// Like [`admit`], with other rules in place of the kind's own.
pub fn admit_by(kind: &Kind, object: &mut Value, check: impl Fn(&Value, &mut Problems)) -> Problems {
    let mut problems = shape(kind, object);
    if problems.first_error().is_none() {
        rules::metadata(kind, &object["metadata"], &mut problems);
        check(object, &mut problems);
    }
    problems
}

/// The part of [`admit`] that only the schema decides.
pub fn shape(kind: &Kind, object: &mut Value) -> Problems {
    let mut problems = Problems::default();
    let unknown = if kind.group == WAVEGUIDE_GROUP { Severity::Error } else { Severity::Warning };
    conform(&kind.schema, object, "", unknown, &mut problems);
    problems
}

#[cfg(test)]
mod tests;
