//! What enforcing a template would do to each object.

use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, configuration_policy, object_templates};
use waveguide_api::{Key, Object, yaml};

use crate::Hub;
use crate::view::View;

const MAX_LINES: usize = 50;

pub fn drifted(template: &TemplateReport) -> impl Iterator<Item = &RelatedObject> {
    template.related_objects.iter().filter(|object| object.compliant != Some(Compliance::Compliant))
}

/// What would be done to one object, or what stands in the way.
pub struct Entry {
    pub sentences: Vec<String>,
    /// A diff, or why there is none.
    pub detail: String,
}

/// With the policy, an object that would be created is shown too.
pub fn entries(template: &TemplateReport, policy: Option<&Policy>) -> Vec<Entry> {
    let entry = |RelatedObject { object, properties, .. }: &RelatedObject| {
        let is_status = |field: &&str| field.split('.').next() == Some("status");
        let (awaited, written): (Vec<&str>, Vec<&str>) =
            properties.changed_fields.iter().map(String::as_str).partition(is_status);
        let fields = if written.is_empty() { String::new() } else { format!(": {}", written.join(", ")) };
        let change = match properties.change {
            Some(change) => Some(format!("{} {object}{fields}", change.to_string().to_lowercase())),
            None if written.is_empty() => None,
            None => Some(format!("cannot change {object}{fields} (the API server refuses it)")),
        };
        let wait = (!awaited.is_empty())
            .then(|| format!("wait for {object}: {} (a status is never written)", awaited.join(", ")));
        let detail = match policy.filter(|_| properties.change == Some(Change::Create)) {
            Some(policy) => creation(policy, &template.template_meta.name, object).unwrap_or_default(),
            None if properties.diff == waveguide_policy::REDACTED => {
                "(values withheld for this kind; `recordDiff: InStatus` in the object template shows them)".into()
            }
            None => properties.diff.clone(),
        };
        Entry { sentences: change.into_iter().chain(wait).collect(), detail }
    };
    let omitted = (template.omitted_objects > 0).then(|| Entry {
        sentences: vec![format!("{} more objects were left out of the report", template.omitted_objects)],
        detail: String::new(),
    });
    drifted(template).map(entry).chain(omitted).collect()
}

/// The policy with its hub templates rendered for the cluster. One with a secret in it is left as it was written.
pub async fn rendered(hub: &Hub, view: &View, cluster: &str, policy: &str) -> Option<Policy> {
    let (namespace, name) = policy.split_once('/')?;
    let mut policy = Policy::clone(view.policies.get(&Key::new(namespace, name))?);
    let assigned = view.estate.assignments.get(&Key::global(cluster)).and_then(|it| it.latest(&policy.key().dotted()));
    if let Some(assigned) = assigned.filter(|it| !it.source.is_empty())
        && let Ok(PolicyContent { spec, in_secret: false, .. }) = hub.need(&Key::global(&assigned.content)).await
    {
        policy.spec.templates = spec.templates;
    }
    Some(policy)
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
