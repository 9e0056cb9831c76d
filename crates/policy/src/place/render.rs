//! Hub templates: a policy as one cluster gets it, and what that rests on.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, Severity};
use waveguide_api::{Labels, Object, Time, digest};

use super::copy::{guard, revision};
use crate::template::{Failure, Fault, Miss, Program, Query, Side};

/// The namespaced kinds that hub templates can read, with their versions.
pub const READABLE: [(&str, &str); 2] = [("v1", ConfigMap::KIND), ("v1", Secret::KIND)];

/// A rendered policy may have to fit a Secret.
const MAX_RENDERED_BYTES: usize = 1_000_000;

/// The hub's objects of the kinds in [`READABLE`]. It answers as a [`Library`](crate::template::Library) does.
pub type Shelf<'a> = &'a dyn Fn(&Query) -> Result<Arc<Value>, Miss>;

/// A policy with hub templates, parsed once for all its clusters.
#[derive(Debug)]
pub struct Pattern {
    /// With the actions still in it.
    pub copy: PolicyCopy,
    namespace: String,
    metadata: Value,
    /// By the index of their template.
    programs: Vec<(usize, Result<Program, Fault>)>,
}

/// What one cluster's hub templates may read.
pub struct Reader<'a> {
    pattern: &'a Pattern,
    cluster: Option<&'a ManagedCluster>,
    shelf: Shelf<'a>,
    context: OnceCell<Arc<Value>>,
    own: OnceCell<Arc<Value>>,
}

/// What a rendering read, each answer with a fingerprint of the fields that it used.
#[derive(Clone, Debug, Default)]
pub struct Basis {
    reads: Vec<(Query, Vec<Vec<String>>, u64)>,
    /// It used the time or random numbers, so it is no other cluster's result.
    pub is_volatile: bool,
}

pub struct Rendering {
    pub copy: PolicyCopy,
    pub basis: Basis,
}

impl Pattern {
    /// `None` if the policy has no hub templates. `copy` is the policy's [`copy`](super::copy()).
    pub fn of(policy: &Policy, copy: &PolicyCopy) -> Option<Self> {
        let is_sound = |index: &usize| copy.errors.get(&index.to_string()).is_none_or(|it| PolicyCopy::is_guard(it));
        let parse = |index: usize| {
            let definition = Value::Object(copy.templates[index].object_definition.clone());
            Side::Hub.is_used_in(&definition).then(|| (index, Program::of_object(&definition, Side::Hub)))
        };
        let indexes = (0..copy.templates.len()).filter(|_| renders(policy.annotation(DISABLE_TEMPLATES)));
        let programs = Vec::from_iter(indexes.filter(is_sound).filter_map(parse));
        let mut annotations = policy.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| ![LAST_APPLIED, git::RECORD].contains(&key.as_str()));
        let metadata = json!({"name": policy.name(), "namespace": policy.ns(), "labels": policy.label_map(), "annotations": annotations});
        (!programs.is_empty()).then(|| Self { copy: copy.clone(), namespace: policy.ns().into(), metadata, programs })
    }

    /// Whether the two render alike.
    pub fn is_same(&self, other: &Self) -> bool {
        self.copy == other.copy && self.metadata == other.metadata
    }

    /// Without a cluster, a template that asks about it fails.
    pub fn reader<'a>(&'a self, cluster: Option<&'a ManagedCluster>, shelf: Shelf<'a>) -> Reader<'a> {
        Reader { pattern: self, cluster, shelf, context: OnceCell::new(), own: OnceCell::new() }
    }
}

impl Reader<'_> {
    fn answer(&self, query: &Query) -> Result<Arc<Value>, Miss> {
        let Query { api_version, kind, namespace, name } = query;
        let home = &self.pattern.namespace;
        if query.is_context() {
            return Ok(self.context.get_or_init(|| Arc::new(self.context())).clone());
        }
        match self.cluster.filter(|own| own.name() == name) {
            Some(own) if kind == ManagedCluster::KIND && *api_version == format!("{CLUSTER_GROUP}/v1") => {
                Ok(self.own.get_or_init(|| Arc::new(json!(own))).clone())
            }
            _ if crate::memory::known_scope("", kind) == Some(false) => {
                Err(format!("lookup of cluster-scoped resource '{kind}/{name}' is not allowed").into())
            }
            _ if !namespace.is_empty() && namespace != home => {
                Err(format!("the namespace argument is restricted to {home}").into())
            }
            _ if home == SYSTEM_NAMESPACE => Err(format!("the namespace {home} is the hub's own").into()),
            _ if READABLE.contains(&(api_version, kind)) => (self.shelf)(&Query { namespace: home.clone(), ..query.clone() }),
            _ => Err(format!(
                "the hub serves no {kind} of {api_version} to templates, only ConfigMaps, Secrets and the cluster's own ManagedCluster"
            )
            .into()),
        }
    }

    fn context(&self) -> Value {
        let mut context = json!({"PolicyMetadata": self.pattern.metadata});
        if let Some(cluster) = self.cluster {
            (context["ManagedClusterName"], context["ManagedClusterLabels"]) =
                (json!(cluster.name()), json!(cluster.label_map()));
        }
        context
    }

    fn fingerprint(&self, query: &Query, paths: &[Vec<String>]) -> u64 {
        let mut hasher = DefaultHasher::new();
        match self.answer(query) {
            Ok(answer) => {
                // A Secret's UID is part of the result.
                (answer.is_null(), answer["metadata"]["uid"].as_str().filter(|_| query.kind == Secret::KIND))
                    .hash(&mut hasher);
                for path in paths {
                    // It counts how far the path leads, since `index` fails on what is no map.
                    let end =
                        path.iter().try_fold(&*answer, |value, key| value.get(key).ok_or((key, value.is_object())));
                    end.hash(&mut hasher);
                }
            }
            Err(Miss::Refused(why)) => why.hash(&mut hasher),
            Err(Miss::NotYet(_)) => {}
        }
        hasher.finish()
    }

    /// Whether rendering now, for this cluster, would read just what it read then.
    pub fn confirms(&self, basis: &Basis) -> bool {
        basis.reads.iter().all(|(query, paths, fingerprint)| self.fingerprint(query, paths) == *fingerprint)
    }

    /// A template that fails is left empty, with its error. `Err` is what the shelf does not have yet.
    pub fn render(&self, now: Time) -> Result<Rendering, Query> {
        let (mut copy, mut basis) = (self.pattern.copy.clone(), Basis::default());
        for (index, program) in &self.pattern.programs {
            let (result, trace) = match program {
                Ok(program) => program.value(&mut |query| self.answer(query), now),
                Err(fault) => (Err(Failure::Fault(fault.clone())), Default::default()),
            };
            let (room, template) =
                (MAX_RENDERED_BYTES.saturating_sub(others(&copy, *index)), &mut copy.templates[*index]);
            let error = match result {
                Err(Failure::NotYet(query)) => return Err(query),
                Ok(mut definition) if definition["metadata"].is_object() && definition.to_string().len() <= room => {
                    let annotations = &mut definition["metadata"]["annotations"];
                    if trace.is_secret() {
                        if !annotations.is_object() {
                            annotations.take();
                        }
                        annotations[CONFIDENTIAL] =
                            digest(Vec::from_iter(trace.secret_ids.clone()).concat())[..32].into();
                    } else if annotations.is_null() {
                        definition["metadata"].as_object_mut().map(|metadata| metadata.remove("annotations"));
                    }
                    template.object_definition = serde_json::from_value(definition).unwrap_or_default();
                    guard(template)
                }
                failed => {
                    template.object_definition.remove("spec");
                    Some(match failed {
                        Err(Failure::Fault(Fault { path, message, .. })) => {
                            format!("failed to resolve the hub template{}: {message}", path.replacen('.', " at ", 1))
                        }
                        Ok(large) if large["metadata"].is_object() => {
                            "the rendered policy exceeds the limit of 1 MB; split it".into()
                        }
                        _ => "the hub template gives no ConfigurationPolicy".into(),
                    })
                }
            };
            set(&mut copy.errors, index.to_string(), error);
            basis.is_volatile |= trace.is_volatile;
            for (query, paths) in trace.reads {
                let paths = Vec::from_iter(paths);
                let fingerprint = self.fingerprint(&query, &paths);
                basis.reads.push((query, paths, fingerprint));
            }
        }
        copy.revision = revision(&copy.templates, &copy.errors);
        Ok(Rendering { copy, basis })
    }
}

/// The size of all templates but one.
fn others(copy: &PolicyCopy, index: usize) -> usize {
    let others = copy.templates.iter().enumerate().filter(|(at, _)| *at != index);
    others.map(|(_, template)| serde_json::to_vec(template).map_or(0, |json| json.len())).sum()
}

fn set(errors: &mut Labels, key: String, error: Option<String>) {
    match error {
        Some(error) => errors.insert(key, error),
        None => errors.remove(&key),
    };
}

impl Basis {
    /// Whether it read this object of its policy's namespace, alone or in a list.
    pub fn has_read(&self, kind: &str, name: &str) -> bool {
        self.reads.iter().any(|(query, ..)| query.kind == kind && (query.name == name || query.name.is_empty()))
    }
}

/// Adds the templates of a policy that cannot be parsed. Cluster templates that hub templates may change are left to
/// the clusters.
pub fn template_faults(policy: &Policy, problems: &mut Problems) {
    for (index, template) in policy.spec.templates.iter().enumerate() {
        let (definition, at) = (
            Value::Object(template.object_definition.clone()),
            format!("spec.policy-templates[{index}].objectDefinition"),
        );
        let mut note = |field: &str, parsed: Result<Program, Fault>, owner: &str| {
            if let Err(Fault { path, message, .. }) = parsed {
                let message = message.splitn(3, ": ").last().unwrap_or_default();
                let advice =
                    format!("if the braces are plain text, annotate the {owner} with {DISABLE_TEMPLATES}: \"true\"");
                problems.add(
                    Severity::Fault,
                    format!("{at}{field}{path}"),
                    format!("bad template: {message} ({advice})"),
                );
            }
        };
        if renders(policy.annotation(DISABLE_TEMPLATES)) && Side::Hub.is_used_in(&definition) {
            note("", Program::of_object(&definition, Side::Hub), Policy::KIND);
        } else if template.unsupported().is_none()
            && renders(definition["metadata"]["annotations"][DISABLE_TEMPLATES].as_str())
        {
            let objects = definition["spec"]["object-templates"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| &it["objectDefinition"]);
            for (index, object) in objects.enumerate().filter(|(_, object)| Side::Cluster.is_used_in(object)) {
                let field = format!(".spec.object-templates[{index}].objectDefinition");
                note(&field, Program::of_object(object, Side::Cluster), ConfigurationPolicy::KIND);
            }
            if let Some(raw) = definition["spec"]["object-templates-raw"].as_str() {
                note(".spec.object-templates-raw", Program::of_yaml(raw, Side::Cluster), ConfigurationPolicy::KIND);
            }
            if template.is_operator_policy() {
                note(".spec", Program::of_object(&definition["spec"], Side::Cluster), OperatorPolicy::KIND);
            }
        }
    }
}
