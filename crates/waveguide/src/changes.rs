//! Prints what enforcing a template would do to each object.

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, configuration_policy, object_templates};
use waveguide_api::yaml;

use crate::output::indented;

const MAX_LINES: usize = 50;

pub fn drifted(template: &TemplateReport) -> impl Iterator<Item = &RelatedObject> {
    template.related_objects.iter().filter(|object| object.compliant != Some(Compliance::Compliant))
}

/// With the policy, an object that would be created is shown too.
pub fn print(template: &TemplateReport, policy: Option<&Policy>, spaces: usize) {
    for RelatedObject { object, properties, .. } in drifted(template) {
        let is_status = |field: &&str| field.split('.').next() == Some("status");
        let (awaited, written): (Vec<&str>, Vec<&str>) =
            properties.changed_fields.iter().map(String::as_str).partition(is_status);
        let fields = if written.is_empty() { String::new() } else { format!(": {}", written.join(", ")) };
        match properties.change {
            Some(change) => indented(&format!("{} {object}{fields}", change.to_string().to_lowercase()), spaces),
            None if !written.is_empty() => {
                indented(&format!("cannot change {object}{fields} (the API server refuses it)"), spaces)
            }
            None => {}
        }
        if !awaited.is_empty() {
            indented(&format!("wait for {object}: {} (a status is never written)", awaited.join(", ")), spaces);
        }
        let detail = match policy.filter(|_| properties.change == Some(Change::Create)) {
            Some(policy) => creation(policy, &template.template_meta.name, object).unwrap_or_default(),
            None if properties.diff == waveguide_policy::REDACTED => {
                "(values withheld for this kind; `recordDiff: InStatus` in the object template shows them)".into()
            }
            None => properties.diff.clone(),
        };
        indented(&detail, spaces + 2);
    }
    if template.omitted_objects > 0 {
        indented(&format!("{} more objects were left out of the report", template.omitted_objects), spaces);
    }
}

/// The object as the policy states it, unless it is a Secret or its diffs are kept out of the status.
fn creation(policy: &Policy, template: &str, id: &ObjectId) -> Option<String> {
    let definition = policy.spec.templates.iter().find(|candidate| candidate.name() == template)?;
    let spec = configuration_policy(definition.object_definition.clone().into(), "", &mut Problems::default())?.spec;
    let mut all = spec.object_templates.or_else(|| object_templates(&spec.object_templates_raw?).ok())?;
    all.retain(|one| {
        let object = Value::Object(one.object_definition.clone());
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&id.metadata.namespace);
        object["kind"] == id.kind
            && object["metadata"]["name"] == id.metadata.name
            && namespace == id.metadata.namespace
    });
    let is_shown =
        |one: &ObjectTemplate| id.kind != "Secret" && matches!(one.record_diff, None | Some(RecordDiff::InStatus));
    let mut object = all.into_iter().next().filter(is_shown)?.object_definition;
    object.remove("status");
    let text = yaml::write(&object);
    let lines = text.lines().take(MAX_LINES).map(|line| format!("+{line}\n"));
    Some(lines.chain((text.lines().count() > MAX_LINES).then(|| "...".into())).collect())
}
