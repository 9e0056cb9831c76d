//! Keeping secret values out of messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// A Secret's values, each as text and in base64.
pub fn values_of(secret: &Value) -> impl Iterator<Item = String> {
    let entries = ["data", "stringData"].into_iter().filter_map(|field| secret[field].as_object()).flatten();
    entries.map(|(_, value)| text(value)).flat_map(|value| {
        let decoded = STANDARD.decode(&value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        [STANDARD.encode(&value), decoded.unwrap_or_default(), value]
    })
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Every value of an object but those that name it. Any of them may be what a template took from a Secret.
pub fn suspects(object: &Value) -> Vec<String> {
    fn collect(value: &Value, into: &mut Vec<String>) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| collect(item, into)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, into)),
            Value::String(_) | Value::Number(_) => into.push(text(value)),
            _ => {}
        }
    }
    let mut all = Vec::new();
    collect(object, &mut all);
    let names = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].map(|at| object.pointer(at));
    all.retain(|value| !names.iter().flatten().any(|name| *name == value));
    all
}

/// Takes the secrets out of a text, in case a server or a function quoted them.
pub fn without(text: &str, secrets: impl IntoIterator<Item = String>) -> String {
    let spellings = secrets.into_iter().flat_map(|secret| {
        let quoted = Value::from(secret.as_str()).to_string();
        [quoted[1..quoted.len() - 1].into(), secret.trim().to_owned()]
    });
    // Shorter values would match ordinary words.
    let mut spellings = Vec::from_iter(spellings.filter(|secret: &String| secret.len() > 3));
    spellings.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    spellings.iter().fold(text.into(), |text: String, secret| text.replace(secret, "***"))
}
