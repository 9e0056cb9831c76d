//! Holds a value against a schema.

use std::fmt::Write;

use serde_json::{Map, Value};

use super::{Problems, Severity};
use crate::schema::Schema;
use crate::time::DURATION;
use crate::{Time, names};

/// Fills in defaults, drops nulls and unknown fields, and reports what does not fit. Messages quote a value only
/// where the schema lists the allowed ones, so a secret is never echoed.
pub fn conform(schema: &Schema, value: &mut Value, path: &str, unknown: Severity, problems: &mut Problems) {
    Walk { path: path.into(), unknown, problems }.value(schema, value);
}

struct Walk<'a> {
    path: String,
    unknown: Severity,
    problems: &'a mut Problems,
}

impl Walk<'_> {
    fn fail(&mut self, message: String) {
        self.problems.error(self.path.clone(), message);
    }

    fn inside(&mut self, field: &str, visit: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        if length > 0 {
            self.path.push('.');
        }
        self.path.push_str(field);
        visit(self);
        self.path.truncate(length);
    }

    fn value(&mut self, schema: &Schema, value: &mut Value) {
        match (schema.r#type.as_str(), value) {
            (_, found) if schema.int_or_string => {
                if !found.is_string() && !found.is_i64() {
                    self.fail("must be a whole number, or a percentage such as \"10%\"".into());
                }
            }
            ("object", Value::Object(_)) if schema.open && schema.properties.is_empty() => {}
            ("object", Value::Object(fields)) => self.object(schema, fields),
            ("array", Value::Array(items)) => {
                let length = self.path.len();
                for (index, item) in items.iter_mut().enumerate() {
                    let _ = write!(self.path, "[{index}]");
                    if let Some(schema) = &schema.items {
                        self.value(schema, item);
                    }
                    self.path.truncate(length);
                }
            }
            ("string", Value::String(text)) => {
                if !schema.r#enum.is_empty() && !schema.r#enum.contains(text) {
                    self.fail(format!("{:?} is not one of {}", crate::clip(text, 80), schema.r#enum.join(", ")));
                } else if schema.format == "date-time" && Time::parse(text).is_none() {
                    self.fail("must be a time such as 2026-01-31T22:00:00Z".into());
                }
            }
            ("integer", Value::Number(number)) if number.is_i64() => {
                if let Some(minimum) = schema.minimum.filter(|minimum| number.as_i64() < Some(*minimum)) {
                    self.fail(format!("must be at least {minimum}"));
                }
            }
            ("boolean", Value::Bool(_)) => {}
            ("string", Value::Number(_)) if schema.format == DURATION => {
                self.fail("a duration needs a unit; write it like 90s, 15m or 1h30m".into());
            }
            (wanted, found) => self.fail(mismatch(wanted, found)),
        }
    }

    fn object(&mut self, schema: &Schema, fields: &mut Map<String, Value>) {
        fields.retain(|name, value| {
            let known = schema.properties.get(name).or(schema.additional_properties.as_deref());
            // `key:` with nothing after it is how people write an empty label.
            if value.is_null() && schema.additional_properties.as_ref().is_some_and(|entry| entry.r#type == "string") {
                *value = "".into();
            }
            match known {
                Some(_) if value.is_null() => return false,
                Some(known) => self.inside(name, |walk| walk.value(known, value)),
                // An open object takes any field, but a slip in one that is read would go unnoticed.
                None if schema.open
                    && schema
                        .properties
                        .keys()
                        .all(|known| strsim::damerau_levenshtein(crate::clip(name, 80), known) > 1) =>
                {
                    return true;
                }
                None => self.inside(crate::clip(name, 253), |walk| walk.stranger(schema, name)),
            }
            known.is_some()
        });
        for (name, property) in &schema.properties {
            if let Some(default) = &property.default {
                fields.entry(name).or_insert_with(|| default.clone());
            }
        }
        for name in schema.required.iter().filter(|name| !fields.contains_key(*name)) {
            self.inside(name, |walk| walk.fail("is required; add it".into()));
        }
    }

    fn stranger(&mut self, schema: &Schema, name: &str) {
        let what = match self.unknown {
            Severity::Warning if schema.properties.contains_key("matchExpressions") => {
                "unknown field, ignored, so this selector may match everything"
            }
            Severity::Warning => "unknown field, ignored",
            _ => "unknown field",
        };
        let message = match names::closest(name, schema.properties.keys().map(String::as_str)) {
            Some(known) => format!("{what}; did you mean {known}?"),
            None => what.into(),
        };
        self.problems.add(self.unknown, self.path.clone(), message);
    }
}

fn mismatch(wanted: &str, found: &Value) -> String {
    let expected = match wanted {
        "object" => "a map",
        "array" => "a list",
        "string" => "a string",
        "integer" => "a whole number",
        _ => "true or false",
    };
    let (got, advice) = match found {
        Value::Null => ("empty", ""),
        Value::Bool(_) => ("a boolean", if wanted == "string" { "; put it in quotes" } else { "" }),
        Value::Number(_) if wanted == "integer" => ("a fraction or a number this large", ""),
        Value::Number(_) => ("a number", if wanted == "string" { "; put it in quotes" } else { "" }),
        Value::String(_) if wanted == "array" => ("a string", "; start each item with \"- \""),
        Value::String(_) if wanted == "object" => ("a string", ""),
        Value::String(_) => ("a string", "; write it without quotes or units"),
        Value::Array(_) => ("a list", ""),
        Value::Object(_) => ("a map", if wanted == "array" { "; start each item with \"- \"" } else { "" }),
    };
    format!("must be {expected}, not {got}{advice}")
}
