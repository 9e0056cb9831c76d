//! Checks on a Policy and on the ConfigurationPolicies inside it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rules::{Check, requirements, unbuilt};
use super::{Problems, Severity, conform};
use crate::Object;
use crate::resources::*;
use crate::schema::Schema;
use crate::time::parse_duration;

impl Check for Policy {
    fn check(&self, problems: &mut Problems) {
        if self.ns().len() + self.name().len() > 62 {
            problems.error("metadata.name", "the namespace and the name together must not exceed 62 characters");
        }
        unbuilt(!self.spec.hub_template_options.is_empty(), "spec.hubTemplateOptions", problems);
        let mut names = BTreeSet::new();
        let mut has_action = self.spec.remediation_action.is_some();
        for (index, template) in self.spec.templates.iter().enumerate() {
            let path = format!("spec.policy-templates[{index}].objectDefinition");
            if !names.insert(template.name()) {
                problems.warn(format!("{path}.metadata.name"), "is used twice; clusters will report a template error");
            }
            if let Some(why) = template.unsupported() {
                problems.warn(format!("{path}.kind"), why + "; clusters will report a template error");
                has_action = true;
                continue;
            }
            let definition = Value::Object(template.object_definition.clone());
            has_action |= definition["spec"]["remediationAction"].is_string();
            // What a hub template stands for is checked once it is rendered.
            let mut open = Vec::new();
            if renders(self.annotation(DISABLE_TEMPLATES)) {
                find("{{hub", &definition, &path, &mut open);
            }
            let mut inner = Problems::default();
            match template.is_operator_policy() {
                true => drop(super::operator_policy(definition, &path, &mut inner)),
                false => drop(configuration_policy(definition, &path, &mut inner)),
            }
            for problem in inner.0.into_iter().filter(|problem| !open.contains(&problem.path)) {
                problems.add(problem.severity.min(Severity::Fault), problem.path, problem.message);
            }
        }
        if !has_action {
            problems.error("spec.remediationAction", "is required here or in a ConfigurationPolicy; add `inform`");
        }
    }
}

impl Policy {
    #[deprecated = "templates are supported, and nothing says this"]
    pub const NO_TEMPLATES: &str = "templates ({{ }}) are not supported yet";
}

/// The first field of a ConfigurationPolicy that uses a hub or a cluster template. `disabled` is the Policy's
/// `disable-templates` annotation.
pub fn template_use(disabled: Option<&str>, definition: &Value) -> Option<String> {
    let mut found = Vec::new();
    if renders(disabled) {
        find("{{hub", definition, "", &mut found);
    }
    if renders(definition["metadata"]["annotations"][DISABLE_TEMPLATES].as_str()) {
        for field in ["object-templates", "object-templates-raw"] {
            find("{{", &definition["spec"][field], &format!(".spec.{field}"), &mut found);
        }
    }
    found.first().map(|path| path[1..].into())
}

/// Adds the path of each key and string that holds the needle.
fn find(needle: &str, value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::String(text) if text.contains(needle) => found.push(path.into()),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| find(needle, item, &format!("{path}[{index}]"), found))
        }
        Value::Object(fields) => fields.iter().for_each(|(key, field)| match format!("{path}.{key}") {
            path if key.contains(needle) => found.push(path),
            path => find(needle, field, &path, found),
        }),
        _ => {}
    }
}

pub(super) fn typed<T: DeserializeOwned>(
    schema: &Schema,
    mut value: Value,
    path: &str,
    problems: &mut Problems,
) -> Option<T> {
    conform(schema, &mut value, path, Severity::Warning, problems);
    problems
        .first_error()
        .is_none()
        .then(|| serde_json::from_value(value))?
        .map_err(|e| problems.error(path, e.to_string()))
        .ok()
}

/// Reads a ConfigurationPolicy. `None` means that `problems` has an error.
pub fn configuration_policy(value: Value, path: &str, problems: &mut Problems) -> Option<ConfigurationPolicy> {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of_object::<ConfigurationPolicy>);
    let policy: ConfigurationPolicy = typed(&SCHEMA, value, path, problems)?;
    let at = |field: &str| if path.is_empty() { field.into() } else { format!("{path}.{field}") };
    let spec = &policy.spec;
    check_common(policy.name(), &spec.remediation_action, &spec.severity, &at, problems);
    for (field, compliant) in [("compliant", true), ("noncompliant", false)] {
        let interval = spec.evaluation_interval.pick(compliant);
        if let (false, Err(why)) = (["", "watch", "never"].contains(&interval), parse_duration(interval)) {
            problems.error(at(&format!("spec.evaluationInterval.{field}")), format!("{why}, or as watch or never"));
        }
    }
    if spec.object_templates.is_some() && spec.object_templates_raw.is_some() {
        problems.error(at("spec.object-templates-raw"), "cannot be used together with object-templates; remove one");
    }
    let expressions = spec.namespace_selector.match_expressions.as_deref().unwrap_or_default();
    requirements(expressions, &at("spec.namespaceSelector"), problems);
    check_templates(spec.object_templates.as_deref().unwrap_or_default(), &at("spec.object-templates"), problems);
    problems.first_error().is_none().then_some(policy)
}

/// What every kind of template has. `at` gives the path of a field.
pub(super) fn check_common(
    name: &str,
    action: &str,
    severity: &str,
    at: &dyn Fn(&str) -> String,
    problems: &mut Problems,
) {
    if name.is_empty() {
        problems.error(at("metadata.name"), "is required; add it");
    }
    for (field, value, allowed) in [
        ("spec.remediationAction", action, &["inform", "enforce", "informonly"][..]),
        ("spec.severity", severity, &["low", "medium", "high", "critical"]),
    ] {
        if !value.is_empty() && !allowed.contains(&value.to_lowercase().as_str()) {
            problems.error(at(field), format!("{value:?} is not one of {}", allowed.join(", ")));
        }
    }
}

/// Reads the list that `object-templates-raw` holds.
pub fn object_templates(raw: &str) -> Result<Vec<ObjectTemplate>, String> {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of::<Vec<ObjectTemplate>>);
    let value = crate::yaml::parse_value(raw).map_err(|error| error.to_string())?;
    if value.is_null() {
        return Ok(Vec::new());
    }
    let mut problems = Problems::default();
    let templates: Vec<ObjectTemplate> = typed(&SCHEMA, value, "", &mut problems).unwrap_or_default();
    check_templates(&templates, "", &mut problems);
    problems.first_error().map_or(Ok(templates), |problem| Err(problem.to_string()))
}

fn check_templates(templates: &[ObjectTemplate], path: &str, problems: &mut Problems) {
    for (index, template) in templates.iter().enumerate() {
        let (object, metadata) = (&template.compliance_type, &template.metadata_compliance_type);
        if ComplianceType::parse(object).is_none() {
            let message = format!("{object:?} is not one of musthave, mustonlyhave, mustnothave");
            problems.error(format!("{path}[{index}].complianceType"), message);
        }
        if !metadata.is_empty()
            && ComplianceType::parse(metadata).is_none_or(|kind| kind == ComplianceType::MustNotHave)
        {
            let message = format!("{metadata:?} is not one of musthave, mustonlyhave");
            problems.error(format!("{path}[{index}].metadataComplianceType"), message);
        }
        if let Some(selector) = &template.object_selector {
            requirements(&selector.match_expressions, &format!("{path}[{index}].objectSelector"), problems);
        }
    }
}
