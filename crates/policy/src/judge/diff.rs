//! Showing how an object differs, without showing secrets.

use std::collections::BTreeSet;

use serde_json::Value;
use waveguide_api::{Key, clip, yaml};

use crate::cluster::{Read, Resource};

/// Stands in for a diff that is withheld.
pub const REDACTED: &str = "# The difference is redacted because it contains sensitive data. To override, the \
    spec[\"object-templates\"][].recordDiff field must be set to \"InStatus\" for the difference to be recorded in the \
    policy status. Consider existing access to the ConfigurationPolicy objects and the etcd encryption configuration \
    before you proceed with an override.";

/// Stands in for the diff of an object in which a template put a secret. No setting shows that.
pub const WITHHELD: &str = "# The difference is withheld because a template put a secret into this object.";

/// Fifty lines and the header.
const MAX_LINES: usize = 53;
/// One line may hold a whole file.
const MAX_BYTES: usize = 16 << 10;
const MAX_FIELDS: usize = 20;

pub fn is_sensitive(resource: &Resource) -> bool {
    matches!(
        (resource.group(), resource.kind.as_str()),
        ("", "Secret" | "ConfigMap")
            | ("route.openshift.io", "Route")
            | ("oauth.openshift.io", "OAuthAccessToken" | "OAuthAuthorizeToken" | "OAuthAuthorizeTokens")
    )
}

pub fn unified(at: &Read, before: &Value, after: &Value) -> String {
    let (mut before, mut after) = (before.clone(), after.clone());
    if at.resource.is_core("Secret") {
        mask(&mut before, &mut after);
    }
    let (before, after, name) = (yaml::write(&before), yaml::write(&after), Key::new(&at.namespace, &at.name));
    similar::TextDiff::from_lines(&before, &after)
        .unified_diff()
        .context_radius(5)
        .header(&format!("{name} : existing"), &format!("{name} : updated"))
        .to_string()
}

/// Hides a Secret's values, and keeps which of them change.
fn mask(before: &mut Value, after: &mut Value) {
    let (old, new) = (before["data"].clone(), after["data"].clone());
    for (secret, other, changed) in [(before, new, "*** (before)"), (after, old, "*** (after)")] {
        match secret.get_mut("data") {
            Some(Value::Object(entries)) => entries.iter_mut().for_each(|(key, value)| {
                *value = if other[key] == *value || other[key].is_null() { "***" } else { changed }.into();
            }),
            Some(other) => *other = "***".into(),
            None => {}
        }
    }
}

pub fn truncated(diff: String) -> String {
    let total = diff.lines().count();
    let diff = match total {
        ..=MAX_LINES => diff,
        _ => {
            let kept: Vec<_> = diff.lines().take(MAX_LINES).collect();
            format!("# Truncated: showing 50/{total} diff lines:\n{}", kept.join("\n"))
        }
    };
    if diff.len() > MAX_BYTES { format!("{}...[truncated]", clip(&diff, MAX_BYTES)) } else { diff }
}

/// The first few paths whose values differ. Lists count as one value.
pub fn changed_fields(before: &Value, after: &Value) -> Vec<String> {
    fn walk(path: &str, before: &Value, after: &Value, found: &mut Vec<String>) {
        if before == after || found.len() == MAX_FIELDS {
            return;
        }
        let is_map = |value: &Value| value.is_object() || value.is_null();
        let keys: BTreeSet<_> =
            [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        if keys.is_empty() || !is_map(before) || !is_map(after) {
            return found.push(clip(path.trim_start_matches('.'), 256).into());
        }
        keys.into_iter().for_each(|key| walk(&format!("{path}.{key}"), &before[key], &after[key], found));
    }
    let mut found = Vec::new();
    walk("", before, after, &mut found);
    found
}
