//! One evaluation of one ConfigurationPolicy: which objects its templates address, and what becomes of each.

mod custom;
mod diff;
mod message;
mod namespaces;
mod object;

use std::collections::BTreeSet;

pub use diff::REDACTED;
pub use message::bounded;
pub use namespaces::selected_namespaces;
use serde_json::Value;
use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_api::validate::object_templates;

use self::message::{Judged, Verdict};
use crate::cluster::{ApiError, Cluster, Read, Resource, labels_of, meta};
use crate::compare::{Rules, compare};
use crate::prune::Tracked;

#[derive(Debug, Default)]
pub struct Evaluation {
    pub compliant: bool,
    /// Oldest first. Enforcing gives two: the violation, then the success.
    pub messages: Vec<String>,
    pub details: Vec<CompliancyDetail>,
    pub related: Vec<RelatedObject>,
    /// The objects that pruning may later delete.
    pub tracked: Vec<Tracked>,
    pub reads: BTreeSet<Read>,
    pub writes: Vec<Read>,
    /// What the namespace selector picked, if it was used.
    pub namespaces: Option<Vec<String>>,
    /// Some template's objects are not known, so nothing can be said to have dropped out.
    pub partial: bool,
    /// A request failed, and may succeed later with no change to watch for.
    pub retry: bool,
    /// Diffs that the policy wants logged.
    pub logs: Vec<String>,
}

struct Judge<'a, C> {
    cluster: &'a mut C,
    policy: &'a ConfigurationPolicy,
    /// Asked again before each write, because leave can end at any moment.
    may_enforce: &'a (dyn Fn() -> bool + Sync),
    known: &'a [Tracked],
    result: Evaluation,
}

/// One object template, ready to be held against objects.
struct Wanted<'a> {
    template: &'a ObjectTemplate,
    index: usize,
    resource: Resource,
    object: Value,
    forbidden: bool,
    rules: Rules,
}

pub async fn evaluate(
    cluster: &mut impl Cluster,
    policy: &ConfigurationPolicy,
    may_enforce: &(dyn Fn() -> bool + Sync),
    known: &[Tracked],
) -> Evaluation {
    let mut judge = Judge { cluster, policy, may_enforce, known, result: Evaluation::default() };
    let templates = match &policy.spec.object_templates_raw {
        Some(raw) => object_templates(raw),
        None => Ok(policy.spec.object_templates.clone().unwrap_or_default()),
    };
    let mut outcomes = Vec::new();
    match &templates {
        Err(error) => {
            let text = format!("Error parsing object-templates-raw YAML: {error}");
            outcomes.push(vec![Judged::general(judge.unknown("Error parsing the raw templates", text))]);
        }
        Ok(templates) if templates.is_empty() => {
            let text = format!("{} contains no object templates to check, and thus has no violations", policy.name());
            outcomes.push(vec![Judged::general(Verdict::Fine("No object templates", text))]);
        }
        Ok(templates) => {
            for (index, template) in templates.iter().enumerate() {
                let judged = judge.template(index, template).await;
                outcomes.push(judged.unwrap_or_else(|verdict| vec![Judged::general(verdict)]));
            }
        }
    }
    message::sum_up(policy, &outcomes, &mut judge.result);
    judge.result
}

impl<C: Cluster> Judge<'_, C> {
    /// A violation that leaves it unknown which objects a template addresses.
    fn unknown(&mut self, reason: &'static str, text: String) -> Verdict {
        self.result.partial = true;
        Verdict::Fault(reason, text)
    }

    fn unreadable(&mut self, index: usize, error: &ApiError) -> Verdict {
        self.result.retry = true;
        self.unknown("api error", format!("Error retrieving an object for object-template at index [{index}]: {error}"))
    }

    async fn template(&mut self, index: usize, template: &ObjectTemplate) -> Result<Vec<Judged>, Verdict> {
        let wanted = self.prepare(index, template).await?;
        let name = meta(&wanted.object, "name");
        let mut judged = Vec::new();
        for namespace in self.namespaces(&wanted).await? {
            let at = Read::new(&wanted.resource, &namespace, name);
            self.result.reads.insert(at.clone());
            if !name.is_empty() {
                judged.push(self.named(&wanted, &at, None).await);
                continue;
            }
            match self.cluster.list(&at).await {
                Ok(objects) => judged.extend(self.nameless(&wanted, &at, objects).await),
                Err(error) => judged.push(Judged::general(self.unreadable(index, &error))),
            }
        }
        if judged.is_empty() {
            let text =
                format!("No objects of kind {} were matched from the policy objectSelector", wanted.resource.kind);
            judged.push(Judged::general(Verdict::Fine("No objects selected", text)));
        }
        Ok(judged)
    }

    async fn prepare<'t>(&mut self, index: usize, template: &'t ObjectTemplate) -> Result<Wanted<'t>, Verdict> {
        let mut object = Value::Object(template.object_definition.clone());
        for pointer in ["/kind", "/metadata/name", "/metadata/namespace"] {
            if let Some(Value::String(text)) = object.pointer_mut(pointer) {
                *text = text.trim().into();
            }
        }
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        if api_version.is_empty() || kind.is_empty() {
            let text = format!(
                "The kind and apiVersion fields are required on the object template at index {index} in policy {}",
                self.policy.name()
            );
            return Err(self.unknown("K8s decode object definition error", text));
        }
        if let Some(text) = metadata_fault(&object["metadata"]) {
            return Err(self.unknown("K8s decode object definition error", text));
        }
        let placed = !meta(&object, "namespace").is_empty() || self.policy.spec.namespace_selector.is_set();
        let resource = match self.cluster.resource(api_version, kind, placed).await {
            Ok(Some(resource)) => resource,
            Ok(None) => {
                self.result.retry = true;
                let text = format!(
                    "couldn't find mapping resource with kind {kind} in API version {api_version}, please check if you have CRD deployed"
                );
                return Err(self.unknown("K8s error", text));
            }
            Err(error) => return Err(self.unreadable(index, &error)),
        };
        let compliance = ComplianceType::parse(&template.compliance_type);
        let only = |compliance| compliance == Some(ComplianceType::MustOnlyHave);
        let rules = Rules {
            only: only(compliance),
            only_metadata: only(ComplianceType::parse(&template.metadata_compliance_type).or(compliance)),
            named: true,
        };
        Ok(Wanted {
            template,
            index,
            resource,
            object,
            forbidden: compliance == Some(ComplianceType::MustNotHave),
            rules,
        })
    }

    /// Where a template applies. Cluster scope is the empty namespace.
    async fn namespaces(&mut self, wanted: &Wanted<'_>) -> Result<Vec<String>, Verdict> {
        let (selector, stated) = (&self.policy.spec.namespace_selector, meta(&wanted.object, "namespace"));
        match (wanted.resource.namespaced, stated.is_empty()) {
            (false, false) if selector.is_set() => {
                let text = "The object definition's namespace must match the result from the namespace selector after template resolution";
                return Err(self.unknown("Error processing template", text.into()));
            }
            (false, _) => return Ok(vec![String::new()]),
            (true, false) => return Ok(vec![stated.into()]),
            (true, true) => {}
        }
        if selector.is_set() && self.result.namespaces.is_none() {
            self.result.reads.insert(Read::new(&Resource::namespaces(), "", ""));
            match selected_namespaces(self.cluster, selector).await {
                Ok(selected) => self.result.namespaces = Some(selected),
                Err(error) => {
                    self.result.retry = true;
                    let text = format!("Error filtering namespaces with provided namespaceSelector: {error}");
                    return Err(self.unknown("namespaceSelector error", text));
                }
            }
        }
        self.result.namespaces.clone().filter(|selected| !selected.is_empty()).ok_or_else(|| {
            let object = format!("namespaced object {}", meta(&wanted.object, "name"));
            let text = format!(
                "{} of kind {} has no namespace specified from the policy namespaceSelector nor the object metadata",
                object.trim_end(),
                wanted.resource.kind
            );
            if selector.is_set() {
                Verdict::Fault("K8s missing namespace", text)
            } else {
                self.unknown("K8s missing namespace", text)
            }
        })
    }

    /// Judges the objects of one namespace against a template that names none.
    async fn nameless(&mut self, wanted: &Wanted<'_>, at: &Read, mut objects: Vec<Value>) -> Vec<Judged> {
        let selector = wanted.template.object_selector.as_ref();
        objects.retain(|object| selector.is_none_or(|selector| selector.matches(&labels_of(object))));
        let any = !objects.is_empty();
        if selector.is_none() || wanted.forbidden {
            let rules = Rules { named: false, ..wanted.rules };
            objects.retain(|live| compare(&wanted.object, live, rules).is_ok_and(|c| !c.differs && c.status.is_none()));
        }
        let mut judged = Vec::new();
        for live in objects {
            let at = Read { name: meta(&live, "name").into(), ..at.clone() };
            judged.push(match selector {
                Some(_) => self.named(wanted, &at, Some(live)).await,
                None => Judged::new(&at, if wanted.forbidden { Verdict::Found } else { Verdict::AsSpecified }),
            });
        }
        if judged.is_empty() && (any || selector.is_none()) {
            judged.push(Judged::new(
                at,
                match (wanted.forbidden, any) {
                    (true, _) => Verdict::MissingAsExpected,
                    (false, true) => Verdict::Mismatch,
                    (false, false) => Verdict::NotFound,
                },
            ));
        }
        judged
    }
}

/// A name that is no string must not pass for an absent one: the template would address every object of its kind.
fn metadata_fault(metadata: &Value) -> Option<String> {
    let fits = |value: &Value, is: fn(&Value) -> bool| value.is_null() || is(value);
    if !fits(metadata, Value::is_object) {
        return Some("invalid metadata, error: expected a map".into());
    }
    if let Some(field) = ["name", "namespace"].into_iter().find(|field| !fits(&metadata[field], Value::is_string)) {
        return Some(format!("invalid {field}, error: {} is not a string; put it in quotes", metadata[field]));
    }
    ["annotation", "label"].into_iter().find_map(|what| {
        let entries = &metadata[format!("{what}s")];
        if !fits(entries, Value::is_object) {
            return Some(format!("invalid {what}, error: expected a map"));
        }
        let (key, value) = entries.as_object()?.iter().find(|(_, value)| !fits(value, Value::is_string))?;
        let go_type = match value {
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_f64() => "float64",
            Value::Number(_) => "int64",
            Value::Array(_) => "[]interface {}",
            _ => "map[string]interface {}",
        };
        Some(format!(
            "invalid {what}, error: contains non-string value in the map under key {key:?}: {value} is of the type {go_type}, expected string"
        ))
    })
}
