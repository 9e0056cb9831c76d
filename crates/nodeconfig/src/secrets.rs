//! Which values are not shown.

use serde_json::Value;

use crate::key::Path;
use crate::metadata::Entry;

pub const HIDDEN: &str = "(secret)";

/// Terragraph's metadata marks nothing as secret, so its keys are known by these words.
const WORDS: [&str; 5] = ["password", "passphrase", "secret", "accesstoken", "community"];
const NAMES: [&str; 4] = ["key0", "key1", "key2", "key3"];

#[derive(Clone, Copy)]
pub struct Secrets<'a> {
    pub(crate) metadata: &'a Entry,
    pub(crate) marked: &'a [Path],
}

impl Secrets<'_> {
    /// All that lies under a secret key is secret too.
    pub fn covers(&self, path: &[String]) -> bool {
        let is_telling = |name: &String| {
            let name = name.to_lowercase();
            WORDS.iter().any(|word| name.contains(word)) || NAMES.contains(&&*name)
        };
        let fits = |mark: &Path| mark.len() <= path.len() && mark.iter().zip(path).all(|(a, b)| a == "*" || a == b);
        path.iter().any(is_telling) || self.marked.iter().any(fits) || self.metadata.along(path).any(|it| it.secret)
    }

    /// The value of a key, with [`HIDDEN`] for all that is secret in it.
    pub fn mask(&self, path: &[String], value: &Value) -> Value {
        let inner = |name: String, value: &Value| self.mask(&[path, &[name]].concat(), value);
        match value {
            Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), inner(name.clone(), it))).collect(),
            _ if self.covers(path) => HIDDEN.into(),
            Value::Array(items) => items.iter().enumerate().map(|(index, it)| inner(index.to_string(), it)).collect(),
            _ => value.clone(),
        }
    }
}
