//! Cluster templates: the objects that an object template stands for, and its look-ups.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::clip;
use waveguide_api::resources::ObjectTemplate;
use waveguide_api::validate::object_templates;

use super::message::{Judged, Verdict};
use super::{Judge, Wanted, no_namespace, not_selected};
use crate::cluster::{ApiError, Cluster, Read, labels_of, meta};
use crate::secrecy;
use crate::template::{Failure, Fault, MAX_LOOKUPS, MAX_STEPS, Miss, Program, Query, Side, Trace};

const REASON: &str = "Error processing template";

/// What is known of an object before its template is rendered.
#[derive(Default)]
struct Subject {
    /// Empty at cluster scope.
    namespace: Option<String>,
    name: Option<String>,
    live: Option<Value>,
}

impl<C: Cluster> Judge<'_, C> {
    /// Look-ups wait for the cluster and templates cannot, so each new one starts the template over.
    pub(super) async fn resolve<T>(
        &mut self,
        context: Value,
        run: impl Fn(&mut dyn FnMut(&Query) -> Result<Arc<Value>, Miss>) -> (Result<T, Failure>, Trace) + Send,
    ) -> (Result<T, Fault>, Trace) {
        let (mut answers, mut steps) = (BTreeMap::from([(Query::default(), Ok(Arc::new(context)))]), 0);
        loop {
            let (result, trace) =
                run(&mut |query| answers.get(query).cloned().unwrap_or(Err(Miss::NotYet(query.clone()))));
            let query = match result {
                Ok(value) => return (Ok(value), trace),
                Err(Failure::Fault(fault)) => return (Err(fault), trace),
                Err(Failure::NotYet(query)) => query,
            };
            // A template that asks for something else each time, or for much after long work, must end too.
            steps += trace.steps;
            if answers.len() > MAX_LOOKUPS || steps > 10 * MAX_STEPS {
                let message =
                    format!("the template exceeds the limit of {MAX_LOOKUPS} look-ups, or of the steps between them");
                return (Err(Fault { path: String::new(), line: 0, message }), trace);
            }
            let answer = self.look_up(&query).await.map(Arc::new);
            answers.insert(query, answer);
        }
    }

    async fn look_up(&mut self, query: &Query) -> Result<Value, Miss> {
        let Query { api_version, kind, namespace, name } = query;
        let found = match self.cluster.resource(api_version, kind, !namespace.is_empty()).await {
            Ok(Some(resource)) if resource.namespaced && namespace.is_empty() && !name.is_empty() => {
                return Err(format!("a namespace must be given for the {kind} {name}").into());
            }
            Ok(Some(resource)) => {
                let at = Read::new(&resource, if resource.namespaced { namespace } else { "" }, name);
                self.result.reads.insert(at.clone());
                match name.is_empty() {
                    true => self.cluster.list(&at).await.map(|items| json!({"items": items})),
                    false => self.cluster.get(&at).await.map(Option::unwrap_or_default),
                }
            }
            // Clusters without Open Cluster Management have no such kind, and so no claim.
            Ok(None) if kind == "ClusterClaim" => Ok(Value::Null),
            Ok(None) => {
                Err(crate::Failure::NotFound.because(format!("the kind {kind} of {api_version} is not served")))
            }
            Err(error) => Err(error),
        };
        self.result.retry |= found.is_err();
        let claim = self.terms.claims.iter().find(|claim| kind == "ClusterClaim" && claim.name == *name);
        match (found.map_err(|error: ApiError| error.message)?, claim) {
            (Value::Null, Some(claim)) => Ok(json!({"metadata": {"name": name}, "spec": {"value": claim.value}})),
            (found, _) => Ok(found),
        }
    }

    fn unresolved(&mut self, doing: &str, input: &str, fault: &Fault) -> Verdict {
        let text = match self.policy.is_confidential() {
            true => format!("failed to {doing} at {:?}; the details are withheld, as it holds a secret", fault.path),
            false => {
                format!("failed to {doing} {}{}: {fault}", clip(input, 600), if input.len() > 600 { "..." } else { "" })
            }
        };
        self.unknown(REASON, text)
    }

    /// The object templates of `object-templates-raw`, and whether they hold a secret.
    pub(super) async fn raw(&mut self, raw: &str) -> Result<(Vec<ObjectTemplate>, bool), Verdict> {
        let (mut text, mut is_secret, now) = (raw.to_owned(), self.policy.is_confidential(), self.terms.now);
        if self.policy.renders() && raw.contains("{{") {
            let program = Program::of_yaml(raw, Side::Cluster);
            let program = program.map_err(|fault| self.unresolved("parse the template JSON string", raw, &fault))?;
            let (result, trace) = self.resolve(json!({}), |library| program.text(library, now)).await;
            if trace.skips {
                return Err(self.unknown(REASON, "skipObject cannot be used in object-templates-raw".into()));
            }
            text = result.map_err(|fault| self.unresolved("resolve the template", raw, &fault))?;
            is_secret |= trace.is_secret();
        }
        let templates = object_templates(&text).map_err(|error| {
            let error = if is_secret { "the details are withheld, as it holds a secret" } else { &error };
            self.unknown("Error parsing the raw templates", format!("Error parsing object-templates-raw YAML: {error}"))
        });
        Ok((templates?, is_secret))
    }

    /// Renders a template once for each object that it addresses, and judges the results.
    pub(super) async fn rendered(&mut self, source: Wanted<'_>) -> Result<Vec<Judged>, Verdict> {
        let (input, now) = (source.object.to_string(), self.terms.now);
        let program = Program::of_object(&source.object, Side::Cluster);
        let program = program.map_err(|fault| self.unresolved("parse the template JSON string", &input, &fault))?;
        let reads_live = input.split(".Object").skip(1).any(|rest| !rest.starts_with("Name"));
        let (mut judged, mut has_skipped) = (Vec::new(), false);
        for subject in self.subjects(&source, reads_live).await? {
            let mut context = json!({});
            if let Some(namespace) = &subject.namespace {
                context["ObjectNamespace"] = namespace.as_str().into();
            }
            if let Some(name) = &subject.name {
                (context["ObjectName"], context["Object"]) = (name.as_str().into(), json!(subject.live));
            }
            let (result, trace) = self.resolve(context, |library| program.value(library, now)).await;
            if trace.skips {
                has_skipped = true;
                continue;
            }
            let is_secret = source.is_secret || trace.is_secret();
            self.secrets.extend(trace.secrets);
            if source.resource.is_core("Secret") {
                self.secrets.extend(subject.live.iter().flat_map(secrecy::values_of));
            }
            let outcome = match result {
                Ok(object) => {
                    self.one(Wanted { object, is_secret, resource: source.resource.clone(), ..source }, subject).await
                }
                Err(fault) => Err(self.unresolved("resolve the template", &input, &fault)),
            };
            judged.extend(outcome.unwrap_or_else(|verdict| vec![Judged::general(verdict)]));
        }
        if judged.is_empty() && has_skipped {
            let kind = &source.resource.kind;
            let text = format!("All objects of kind {kind} were skipped by the `skipObject` template function");
            judged.push(Judged::general(Verdict::Fine("All objects skipped", text)));
        }
        Ok(judged)
    }

    async fn subjects(&mut self, source: &Wanted<'_>, reads_live: bool) -> Result<Vec<Subject>, Verdict> {
        let is_open = |field| meta(&source.object, field).contains("{{") || source.object["metadata"].is_string();
        let namespaces = match (source.resource.namespaced, is_open("namespace")) {
            (true, true) if !self.policy.spec.namespace_selector.is_set() => return Ok(vec![Subject::default()]),
            (_, true) => self.namespaces(&source.resource, "", "").await?,
            (_, false) => {
                self.namespaces(&source.resource, meta(&source.object, "namespace"), meta(&source.object, "name"))
                    .await?
            }
        };
        let (name, mut subjects) = (if is_open("name") { "" } else { meta(&source.object, "name") }, Vec::new());
        for namespace in namespaces {
            let at = Read::new(&source.resource, &namespace, name);
            let subject = |name: Option<&str>, live| Subject {
                namespace: Some(namespace.clone()),
                name: name.map(String::from),
                live,
            };
            let found = match &source.template.object_selector {
                _ if !name.is_empty() && !reads_live => Ok(vec![subject(Some(name), None)]),
                _ if !name.is_empty() => self.cluster.get(&at).await.map(|live| vec![subject(Some(name), live)]),
                Some(selector) => self.cluster.list(&at).await.map(|objects| {
                    let selected = objects.iter().filter(|object| selector.matches(&labels_of(object)));
                    selected.map(|object| subject(Some(meta(object, "name")), Some(object.clone()))).collect()
                }),
                None => {
                    subjects.push(subject(None, None));
                    continue;
                }
            };
            self.result.reads.insert(at);
            subjects.extend(found.map_err(|error| self.unreadable(source.index, &error))?);
        }
        Ok(subjects)
    }

    async fn one(&mut self, mut wanted: Wanted<'_>, subject: Subject) -> Result<Vec<Judged>, Verdict> {
        self.vet(&mut wanted)?;
        let settled = |known: &Option<String>, field| {
            let stated = meta(&wanted.object, field);
            Some(known.clone().unwrap_or(stated.into())).filter(|known| stated.is_empty() || *known == stated)
        };
        let namespace =
            if wanted.resource.namespaced { settled(&subject.namespace, "namespace") } else { Some(String::new()) };
        let (namespace, name) = match (namespace, settled(&subject.name, "name")) {
            (None, _) => return Err(self.unknown(REASON, not_selected("namespace", "namespace selector"))),
            (_, None) => return Err(self.unknown(REASON, not_selected("name", "object selector"))),
            (Some(namespace), Some(name)) => (namespace, name),
        };
        if wanted.resource.namespaced && namespace.is_empty() {
            let text = no_namespace(&wanted.resource, &name, "after template resolution");
            return Err(self.unknown("K8s missing namespace", text));
        }
        if name.is_empty() && meta(&Value::Object(wanted.template.object_definition.clone()), "name").contains("{{") {
            // It would address every object of its kind.
            let text = format!("the name of the {} is empty after template resolution", wanted.resource.kind);
            return Err(self.unknown(REASON, text));
        }
        let at = Read::new(&wanted.resource, &namespace, &name);
        match subject.live {
            Some(live) if wanted.forbidden && meta(&wanted.object, "name").is_empty() => {
                Ok(self.nameless(&wanted, &Read { name: String::new(), ..at }, vec![live]).await)
            }
            Some(live) => Ok(vec![self.named(&wanted, &at, Some(live)).await]),
            None => Ok(self.at(&wanted, at).await),
        }
    }
}
