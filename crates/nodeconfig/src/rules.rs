//! The constraints on one value. They are alternatives: it passes if it meets any.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::tree::{Tree, is_same};

#[derive(Debug, Default)]
pub struct Rule {
    values: Vec<Value>,
    ranges: Vec<[Value; 2]>,
    /// A string must parse as a number in one of these. With whether that must be whole.
    text_ranges: Vec<([Value; 2], bool)>,
    /// Compiled when it is first needed.
    pattern: Option<(String, OnceLock<Option<Regex>>)>,
}

fn ranges(details: &Tree, field: &str) -> Result<Vec<[Value; 2]>, String> {
    let all: Option<Vec<[Value; 2]>> =
        details.get(field).map_or(Some(Vec::new()), |it| serde_json::from_value(it.clone()).ok());
    all.filter(|all| all.iter().flatten().all(Value::is_number)).ok_or(format!("{field} must be a list of [min, max]"))
}

fn compile(pattern: &str) -> Option<Regex> {
    // `\d` and `\w` mean ASCII, as in Terragraph. Only a pattern that also matches other bytes needs Unicode.
    let whole = format!("^(?:{})$", pattern.replace(r"\d", "[[:digit:]]").replace(r"\w", "[[:word:]]"));
    RegexBuilder::new(&whole).size_limit(4 << 20).build().ok()
}

fn holds([least, most]: &[Value; 2], number: &Value) -> bool {
    let exact = |it: &Value| it.as_number()?.as_i128();
    match (exact(least), exact(number), exact(most)) {
        (Some(least), Some(number), Some(most)) => (least..=most).contains(&number),
        _ => least.as_f64() <= number.as_f64() && number.as_f64() <= most.as_f64(),
    }
}

impl Rule {
    pub fn read(details: &Tree) -> Result<Self, String> {
        let values = details.get("allowedValues").map(|it| it.as_array().ok_or("allowedValues must be a list"));
        let pattern = details.get("regexMatches").map(|it| it.as_str().ok_or("regexMatches must be a string"));
        let whole = ranges(details, "intRanges")?.into_iter().map(|range| (range, true));
        Ok(Self {
            values: values.transpose()?.cloned().unwrap_or_default(),
            ranges: ranges(details, "allowedRanges")?,
            text_ranges: whole.chain(ranges(details, "floatRanges")?.into_iter().map(|range| (range, false))).collect(),
            pattern: pattern.transpose()?.map(|text| (text.into(), OnceLock::new())),
        })
    }

    fn regex(&self) -> Option<&Regex> {
        self.pattern.as_ref().and_then(|(text, compiled)| compiled.get_or_init(|| compile(text)).as_ref())
    }

    pub fn has_bad_pattern(&self) -> bool {
        self.pattern.is_some() && self.regex().is_none()
    }

    pub fn admits(&self, value: &Value) -> bool {
        let text = value.as_str();
        let is_in_text_range = |(range, is_whole): &([Value; 2], bool)| {
            let number = text.and_then(|text| match text.parse::<i64>() {
                Ok(whole) => Some(Value::from(whole)),
                Err(_) => text.parse::<f64>().ok().filter(|it| !is_whole && it.is_finite()).map(Value::from),
            });
            number.is_some_and(|number| holds(range, &number))
        };
        self.values.is_empty() && self.ranges.is_empty() && self.text_ranges.is_empty() && self.pattern.is_none()
            || self.values.iter().any(|allowed| is_same(allowed, value))
            || value.is_number() && self.ranges.iter().any(|range| holds(range, value))
            || self.text_ranges.iter().any(is_in_text_range)
            || text.is_some_and(|text| self.regex().is_some_and(|regex| regex.is_match(text)))
    }

    /// Follows "must be". Empty if anything passes.
    pub fn in_words(&self) -> String {
        let ranges = self.ranges.iter().chain(self.text_ranges.iter().map(|(range, _)| range));
        let mut all = Vec::from_iter(ranges.map(|[least, most]| format!("from {least} to {most}")));
        if !self.values.is_empty() {
            all.push(format!("one of {}", Vec::from_iter(self.values.iter().map(Value::to_string)).join(", ")));
        }
        all.extend(self.pattern.iter().map(|(text, _)| format!("a string that matches {text}")));
        all.join(", or ")
    }
}
