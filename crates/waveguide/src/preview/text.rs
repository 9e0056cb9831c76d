//! A policy's content as people compare it, without its secrets.

use serde_json::{Value, json};
use waveguide_api::resources::{Action, PolicyCopy};
use waveguide_api::{Key, yaml};

const MAX_LINES: usize = 200;
const WITHHELD: &str = "(the content is withheld, as a template puts a secret into it)";

fn wanted(template: &Value) -> impl Iterator<Item = &Value> {
    template["objectDefinition"]["spec"]["object-templates"].as_array().into_iter().flatten()
}

fn title(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
    format!(
        "{} {}",
        object["kind"].as_str().unwrap_or_default(),
        Key::new(namespace, if name.is_empty() { "*" } else { name })
    )
}

/// One line for each object that the policy is about.
pub fn objects(copy: &PolicyCopy) -> String {
    let templates = Vec::from_iter(copy.templates.iter().map(|template| json!(template)));
    let line = |entry: &Value| {
        format!("{} {}\n", entry["complianceType"].as_str().unwrap_or_default(), title(&entry["objectDefinition"]))
    };
    templates.iter().flat_map(wanted).map(line).collect()
}

/// Equal secrets get equal stand-ins, so a change still shows.
fn mask(value: &mut Value, seen: &mut Vec<Value>) {
    let mut hide = |secret: &mut Value| {
        let number = seen.iter().position(|known| known == secret).unwrap_or_else(|| {
            seen.push(secret.clone());
            seen.len() - 1
        });
        *secret = format!("*** (secret {})", number + 1).into();
    };
    match value {
        Value::Object(fields) if fields.get("kind").is_some_and(|kind| kind == "Secret") => {
            for (_, data) in fields.iter_mut().filter(|(field, _)| ["data", "stringData"].contains(&field.as_str())) {
                match data {
                    Value::Object(entries) => entries.values_mut().for_each(&mut hide),
                    other => hide(other),
                }
            }
        }
        // Such as `object-templates-raw`.
        Value::String(text) if text.lines().any(|line| line.contains("kind") && line.contains("Secret")) => hide(value),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask(field, seen)),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, seen)),
        _ => {}
    }
}

/// The policy's settings and each of its objects, under their titles.
fn parts(copy: &PolicyCopy, action: Option<Action>, seen: &mut Vec<Value>) -> Vec<(String, String)> {
    let mut parts = vec![("Policy".to_owned(), yaml::write(&json!({"remediationAction": action})))];
    for template in &copy.templates {
        let mut template = json!(template);
        mask(&mut template, seen);
        let objects =
            Vec::from_iter(wanted(&template).map(|entry| (title(&entry["objectDefinition"]), yaml::write(entry))));
        template["objectDefinition"]
            .get_mut("spec")
            .and_then(Value::as_object_mut)
            .map(|spec| spec.remove("object-templates"));
        parts.push((title(&template["objectDefinition"]), yaml::write(&template)));
        parts.extend(objects);
    }
    parts
}

pub fn diff(from: (&PolicyCopy, Option<Action>), to: (&PolicyCopy, Option<Action>)) -> String {
    if from.0.is_confidential() || to.0.is_confidential() {
        return WITHHELD.into();
    } else if to.0.is_faulty() {
        return String::new();
    }
    let (mut seen, mut pairs) = (Vec::new(), Vec::new());
    let (mut old, new) = (parts(from.0, from.1, &mut seen), parts(to.0, to.1, &mut seen));
    for (title, after) in new {
        let before = old.iter().position(|(known, _)| *known == title).map(|at| old.remove(at).1);
        pairs.push((title, before.unwrap_or_default(), after));
    }
    pairs.extend(old.into_iter().map(|(title, before)| (title, before, String::new())));
    let mut lines = Vec::new();
    for (title, before, after) in pairs.iter().filter(|(_, before, after)| before != after) {
        let text = similar::TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string();
        lines.push(format!("{title}:"));
        lines.extend(
            text.lines().skip(1).map(|line| {
                format!("  {}", if line.starts_with("@@") { "..." } else { waveguide_api::clip(line, 300) })
            }),
        );
    }
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("and {more} more lines"));
    }
    if lines.is_empty() { "the order of its objects changes".into() } else { lines.join("\n") }
}
