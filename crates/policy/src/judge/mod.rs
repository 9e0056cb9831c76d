//! One evaluation of one ConfigurationPolicy: which objects its templates address, and what becomes of each.

mod approve;
mod diff;
mod message;
mod namespaces;
mod object;
mod operator;
mod render;

use std::collections::BTreeSet;

pub use diff::REDACTED;
pub use message::bounded;
pub use namespaces::selected_namespaces;
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use self::message::{Judged, Verdict};
use crate::cluster::{ApiError, Cluster, Read, Resource, labels_of, meta};
use crate::compare::{Rules, compare};
use crate::operators::Ask;
use crate::prune::Tracked;
use crate::secrecy;
use crate::template::Side;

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
    /// What it wants of Subscriptions.
    pub asks: Vec<Ask>,
    /// It left a plan unapproved, which other asks might allow.
    pub has_refused: bool,
}

/// A template that has been read. An OperatorPolicy comes with a ConfigurationPolicy that has the fields they share.
#[derive(Debug)]
pub struct Definition {
    pub policy: ConfigurationPolicy,
    pub operator: Option<OperatorSpec>,
}

/// What one evaluation may do, and what it knows beforehand.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// Asked again before each write, because leave can end at any moment.
    pub may_enforce: &'a (dyn Fn() -> bool + Sync),
    pub known: &'a [Tracked],
    /// The policy says `enforce`, and needs no grant.
    pub enforces_itself: bool,
    /// A rollout is at this policy.
    pub is_awaited: bool,
    /// A rollout has left it before its operators were running.
    pub is_owed: bool,
    /// What the other templates want of Subscriptions. Absent until each has been evaluated, as any may hold a pin.
    pub asks: Option<&'a [Ask]>,
    /// The claims that the agent makes for its cluster.
    pub claims: &'a [ClusterClaim],
    pub now: Time,
}

impl Terms<'_> {
    /// Whether a rollout's success rests on the operators.
    fn is_watched(&self) -> bool {
        self.is_awaited || self.is_owed
    }
}

struct Judge<'a, C> {
    cluster: &'a mut C,
    policy: &'a ConfigurationPolicy,
    terms: Terms<'a>,
    subscribed: Vec<approve::Subscribed>,
    /// Values that must reach no message.
    secrets: BTreeSet<String>,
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
    /// A template put a secret into it.
    is_secret: bool,
}

pub async fn evaluate(cluster: &mut impl Cluster, definition: &Definition, terms: Terms<'_>) -> Evaluation {
    let (policy, (subscribed, secrets, result)) = (&definition.policy, Default::default());
    let mut judge = Judge { cluster, policy, terms, subscribed, secrets, result };
    if let Some(spec) = &definition.operator {
        Box::pin(judge.operator(spec)).await;
        return judge.result;
    }
    let mut outcomes = judge.all().await.unwrap_or_else(|verdict| vec![vec![Judged::general(verdict)]]);
    Box::pin(judge.follow_subscriptions(&mut outcomes)).await;
    judge.conceal(&mut outcomes);
    message::sum_up(policy, &outcomes, terms.now, &mut judge.result);
    judge.result
}

fn not_selected(field: &str, selector: &str) -> String {
    format!("The object definition's {field} must match the result from the {selector} after template resolution")
}

fn no_namespace(resource: &Resource, name: &str, place: &str) -> String {
    let object = format!("namespaced object {name}");
    format!("{} of kind {} has no namespace specified {place}", object.trim_end(), resource.kind)
}

impl<C: Cluster> Judge<'_, C> {
    fn conceal(&self, outcomes: &mut [Vec<Judged>]) {
        for judged in outcomes.iter_mut().flatten() {
            if let Verdict::Fault(_, text) = &mut judged.verdict {
                *text = secrecy::without(text, self.secrets.iter().cloned());
            }
        }
    }

    /// A violation that leaves it unknown which objects a template addresses.
    fn unknown(&mut self, reason: &'static str, text: String) -> Verdict {
        self.result.partial = true;
        Verdict::Fault(reason, text)
    }

    fn unreadable(&mut self, index: usize, error: &ApiError) -> Verdict {
        self.result.retry = true;
        self.unknown("api error", format!("Error retrieving an object for object-template at index [{index}]: {error}"))
    }

    /// One list for each object template.
    async fn all(&mut self) -> Result<Vec<Vec<Judged>>, Verdict> {
        let (policy, mut outcomes) = (self.policy, Vec::new());
        let raw = match &policy.spec.object_templates_raw {
            Some(raw) => Some(Box::pin(self.raw(raw)).await?),
            None => None,
        };
        let (templates, is_secret) = match &raw {
            Some((templates, is_secret)) => (&templates[..], *is_secret),
            None => (policy.spec.object_templates.as_deref().unwrap_or_default(), policy.is_confidential()),
        };
        if templates.is_empty() {
            let text = format!("{} contains no object templates to check, and thus has no violations", policy.name());
            return Err(Verdict::Fine("No object templates", text));
        }
        for (index, template) in templates.iter().enumerate() {
            let judged = self.template(index, template, raw.is_none() && policy.renders(), is_secret).await;
            outcomes.push(judged.unwrap_or_else(|verdict| vec![Judged::general(verdict)]));
        }
        Ok(outcomes)
    }

    async fn template(
        &mut self,
        index: usize,
        template: &ObjectTemplate,
        renders: bool,
        is_secret: bool,
    ) -> Result<Vec<Judged>, Verdict> {
        let mut wanted = Wanted { is_secret, ..self.prepare(index, template).await? };
        let (kind, mut judged) = (wanted.resource.kind.clone(), Vec::new());
        if renders && Side::Cluster.is_used_in(&wanted.object) {
            judged = Box::pin(self.rendered(wanted)).await?;
        } else {
            self.vet(&mut wanted)?;
            let name = meta(&wanted.object, "name");
            for namespace in self.namespaces(&wanted.resource, meta(&wanted.object, "namespace"), name).await? {
                judged.extend(self.at(&wanted, Read::new(&wanted.resource, &namespace, name)).await);
            }
        }
        if judged.is_empty() {
            let text = format!("No objects of kind {kind} were matched from the policy objectSelector");
            judged.push(Judged::general(Verdict::Fine("No objects selected", text)));
        }
        Ok(judged)
    }

    /// Judges the object of that name, or with none those of that namespace.
    async fn at(&mut self, wanted: &Wanted<'_>, at: Read) -> Vec<Judged> {
        self.result.reads.insert(at.clone());
        if !at.name.is_empty() {
            return vec![self.named(wanted, &at, None).await];
        }
        match self.cluster.list(&at).await {
            Ok(objects) => self.nameless(wanted, &at, objects).await,
            Err(error) => vec![Judged::general(self.unreadable(wanted.index, &error))],
        }
    }

    /// Checks an object as it will be compared, and notes its secrets.
    fn vet(&mut self, wanted: &mut Wanted) -> Result<(), Verdict> {
        trim(&mut wanted.object);
        if wanted.is_secret {
            self.secrets.extend(secrecy::suspects(&wanted.object));
        }
        if wanted.resource.kind == "Secret" {
            self.secrets.extend(secrecy::values_of(&wanted.object));
        }
        let fault = match wanted.object.is_object() {
            true => metadata_fault(&wanted.object["metadata"]),
            false => Some("the object definition is no map after template resolution".into()),
        };
        fault.map_or(Ok(()), |text| Err(self.unknown("K8s decode object definition error", text)))
    }

    async fn prepare<'t>(&mut self, index: usize, template: &'t ObjectTemplate) -> Result<Wanted<'t>, Verdict> {
        let mut object = Value::Object(template.object_definition.clone());
        trim(&mut object);
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        if api_version.is_empty() || kind.is_empty() {
            let text = format!(
                "The kind and apiVersion fields are required on the object template at index {index} in policy {}",
                self.policy.name()
            );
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
            is_secret: false,
        })
    }

    /// Where a template applies. Cluster scope is the empty namespace.
    async fn namespaces(&mut self, resource: &Resource, stated: &str, name: &str) -> Result<Vec<String>, Verdict> {
        let selector = &self.policy.spec.namespace_selector;
        match (resource.namespaced, stated.is_empty()) {
            (false, false) if selector.is_set() => {
                return Err(self.unknown("Error processing template", not_selected("namespace", "namespace selector")));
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
            let text = no_namespace(resource, name, "from the policy namespaceSelector nor the object metadata");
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

fn trim(object: &mut Value) {
    for path in [&["kind"][..], &["metadata", "name"], &["metadata", "namespace"]] {
        if let Some(Value::String(text)) = path.iter().try_fold(&mut *object, |inner, field| inner.get_mut(field))
            && text.trim().len() != text.len()
        {
            *text = text.trim().into();
        }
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
