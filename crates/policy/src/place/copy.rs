//! A policy as its clusters get it.

use std::collections::BTreeMap;

use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, digest};

use crate::cluster::group_of;
use crate::template::Side;

/// `members` gives the policies of a PolicySet.
pub fn copy(policy: &Policy, members: impl Fn(&Key) -> Option<Vec<String>>) -> PolicyCopy {
    let (mut templates, mut errors) = (policy.spec.templates.clone(), Labels::new());
    for (index, template) in templates.iter_mut().enumerate() {
        let stated = policy.spec.dependencies.iter().chain(&template.extra_dependencies);
        let mut wanted: BTreeMap<(String, String, String), Dependency> = BTreeMap::new();
        let mut clash = None;
        for dependency in stated.flat_map(|dependency| expand(dependency, policy.ns(), &members)) {
            let key = (dependency.kind.clone(), dependency.namespace.clone(), dependency.name.clone());
            if wanted.insert(key, dependency.clone()).is_some_and(|other| other.compliance != dependency.compliance) {
                clash = Some(format!(
                    "dependency on {} {} has conflicting compliance states",
                    dependency.kind, dependency.name
                ));
            }
        }
        template.extra_dependencies = wanted.into_values().collect();
        let error = fault(policy, template).or(clash).or_else(|| guard(template));
        errors.extend(error.map(|error| (index.to_string(), error)));
    }
    let copied = |entries: &Option<Labels>| -> Labels {
        let all = policy.spec.copy_policy_metadata != Some(false);
        let kept = |key: &str| {
            ![LAST_APPLIED, git::RECORD, git::COMMIT, git::FILE].contains(&key)
                && (all || key.starts_with("policy.open-cluster-management.io/"))
        };
        entries.clone().into_iter().flatten().filter(|(key, _)| kept(key)).collect()
    };
    PolicyCopy {
        name: policy.key().dotted(),
        revision: revision(&templates, &errors),
        labels: copied(&policy.metadata.labels),
        annotations: copied(&policy.metadata.annotations),
        templates,
        errors,
    }
}

pub(super) fn revision(templates: &[PolicyTemplate], errors: &Labels) -> String {
    digest(serde_json::to_vec(&(templates, errors)).unwrap_or_default())[..16].into()
}

/// See [`PolicyCopy::NEEDS_TEMPLATES`].
pub(super) fn guard(template: &PolicyTemplate) -> Option<String> {
    if template.is_operator_policy() {
        return Some(PolicyCopy::NEEDS_OPERATORS.into());
    }
    let (annotations, spec) = (
        template.object_definition.get("metadata").map(|it| &it["annotations"]),
        template.object_definition.get("spec")?,
    );
    let annotation = |key: &str| annotations?[key].as_str();
    let has_actions =
        ["object-templates", "object-templates-raw"].iter().any(|field| Side::Cluster.is_used_in(&spec[field]));
    (has_actions && renders(annotation(DISABLE_TEMPLATES)) || annotation(CONFIDENTIAL).is_some())
        .then(|| PolicyCopy::NEEDS_TEMPLATES.into())
}

fn fault(policy: &Policy, template: &PolicyTemplate) -> Option<String> {
    if policy.spec.templates.iter().filter(|other| other.name() == template.name()).count() > 1 {
        return Some("All policy-template names must be unique within a policy".into());
    }
    if let Some(why) = template.unsupported() {
        return Some(format!("the kind {why}"));
    }
    (!policy.spec.hub_template_options.is_empty())
        .then(|| "spec.hubTemplateOptions: is not supported yet; remove it".into())
}

/// Names policies as clusters know them. A set that does not exist stays as it is, and is never met.
fn expand(
    dependency: &Dependency,
    own_namespace: &str,
    members: &impl Fn(&Key) -> Option<Vec<String>>,
) -> Vec<Dependency> {
    let namespace = if dependency.namespace.is_empty() { own_namespace } else { &dependency.namespace };
    let names = match (group_of(&dependency.api_version), dependency.kind.as_str()) {
        (POLICY_GROUP, "Policy") if dependency.namespace.is_empty() && dependency.name.contains('.') => None,
        (POLICY_GROUP, "Policy") => Some(vec![dependency.name.clone()]),
        (POLICY_GROUP, "PolicySet") => members(&Key::new(namespace, &dependency.name)),
        _ => None,
    };
    let policy = |name: String| Dependency {
        api_version: format!("{POLICY_GROUP}/v1"),
        kind: Policy::KIND.into(),
        name: Key::new(namespace, name).dotted(),
        namespace: String::new(),
        compliance: dependency.compliance,
    };
    names.map_or_else(|| vec![dependency.clone()], |names| names.into_iter().map(policy).collect())
}
