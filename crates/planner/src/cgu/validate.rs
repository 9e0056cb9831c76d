//! Which of an upgrade's policies exist, are usable and need work.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Labels, Object};

use crate::contents::{object_templates, undone_by};
use crate::{Estate, Verdict, World, ocm};

#[derive(Default)]
pub struct Sorted {
    pub kept: Vec<Key>,
    pub skipped: Vec<Key>,
    /// By a kept policy's place among those, the later one that undoes it.
    pub undone: BTreeMap<usize, usize>,
    /// By policy name, its Subscriptions as JSON.
    pub subscriptions: Labels,
}

pub struct Invalid {
    pub reason: &'static str,
    pub message: String,
    /// What an event calls the failure, and the policies at fault.
    pub culprits: Option<(&'static str, Vec<String>)>,
}

pub fn validate(
    cgu: &ClusterGroupUpgrade,
    selected: &[String],
    world: &World,
    estate: &Estate,
) -> Result<Sorted, Invalid> {
    let ocm = estate.ocm.as_ref();
    let mut problems = ocm.map_or_else(|| Problems::of(cgu), |mirror| ocm::problems(cgu, mirror));
    for (index, name) in cgu.spec.manifest_work_templates.iter().enumerate() {
        let mut own = estate.templates.get(&Key::new(cgu.ns(), name)).map(|it| Problems::of(&**it)).unwrap_or_default();
        own.0.retain(|problem| ocm.is_none() || problem.path.starts_with("metadata."));
        if let Some(problem) = own.first_error() {
            problems.error(format!("spec.manifestWorkTemplates[{index}]"), format!("{name}: {problem}"));
        }
    }
    // Only a Kubernetes API server lets such an object in.
    if let Some(problem) = problems.first_error() {
        return Err(Invalid { reason: "InvalidSpec", message: problem.to_string(), culprits: None });
    }
    match ocm {
        _ if cgu.spec.rolls_out_works() => templates(cgu, estate),
        Some(mirror) => policies(cgu, selected, world, |cluster| mirror.copies_of(cluster)),
        None => policies(cgu, selected, world, |cluster| world.policies_of(cluster)),
    }
}

fn templates(cgu: &ClusterGroupUpgrade, estate: &Estate) -> Result<Sorted, Invalid> {
    let is_missing = |name: &&String| !estate.templates.contains_key(&Key::new(cgu.ns(), *name));
    let missing = Vec::from_iter(cgu.spec.manifest_work_templates.iter().filter(is_missing).map(String::as_str));
    if missing.is_empty() {
        return Ok(Sorted::default());
    }
    let message = format!("Missing manifest templates: [{}]", missing.join(" "));
    Err(Invalid { reason: "NotAllManifestTemplatesExist", message, culprits: None })
}

fn policies<'a>(
    cgu: &ClusterGroupUpgrade,
    selected: &[String],
    world: &World,
    copies_of: impl Fn(&str) -> &'a [AssignedPolicy],
) -> Result<Sorted, Invalid> {
    let (mut homes, mut enforced) = (BTreeMap::<&str, BTreeSet<&str>>::new(), BTreeSet::new());
    for copy in selected.iter().flat_map(|cluster| copies_of(cluster)) {
        let Some((namespace, name)) = copy.name.split_once('.') else { continue };
        match copy.action {
            Some(Action::Enforce) => enforced.insert(name),
            _ => homes.entry(name).or_default().insert(namespace),
        };
    }
    let ambiguous: BTreeMap<_, _> = homes.iter().filter(|(_, namespaces)| namespaces.len() > 1).collect();
    if !ambiguous.is_empty() {
        let found = serde_json::to_string(&ambiguous).unwrap_or_default();
        return Err(Invalid {
            reason: "AmbiguousManagedPoliciesNames",
            message: format!("Managed policy name should be unique, but was found in multiple namespaces: {found} "),
            culprits: Some(("ambiguous policies", ambiguous.keys().map(ToString::to_string).collect())),
        });
    }

    let (mut sorted, mut missing, mut invalid) = (Sorted::default(), Vec::new(), Vec::new());
    let mut usable = Vec::new();
    for name in cgu.spec.managed_policies.iter().filter(|name| !enforced.contains(name.as_str())) {
        let home = homes.get(name.as_str()).and_then(BTreeSet::first);
        let Some(policy) = home.and_then(|namespace| world.policies.get(&Key::new(*namespace, name))) else {
            missing.push(name.clone());
            continue;
        };
        let dotted = policy.key().dotted();
        let has_failed = |cluster: &String| copies_of(cluster).iter().any(|it| it.is_faulty && it.name == dotted);
        let Some(templates) = object_templates(policy).filter(|_| !selected.iter().any(has_failed)) else {
            invalid.push(name.clone());
            continue;
        };
        let is_met =
            selected.iter().all(|cluster| matches!(world.verdict(cluster, &dotted), Verdict::Compliant { .. }));
        // A check on status is the gate for the policies before it, which may break it for a while.
        let is_idle = is_met && templates.iter().all(|template| template["objectDefinition"].get("status").is_none());
        usable.push((&**policy, is_idle, subscriptions(&templates)));
    }
    // So is a policy that undoes an earlier one, as unpausing does.
    let undone = undone_by(&Vec::from_iter(usable.iter().map(|(policy, ..)| Some(*policy))));
    let mut kept = Vec::new();
    for (index, (policy, is_idle, subscriptions)) in usable.into_iter().enumerate() {
        let undoes = Vec::from_iter((0..kept.len()).filter(|at| undone[kept[*at]] == Some(index)));
        if is_idle && undoes.is_empty() {
            sorted.skipped.push(policy.key());
        } else {
            sorted.undone.extend(undoes.into_iter().map(|earlier| (earlier, kept.len())));
            sorted.kept.push(policy.key());
            sorted.subscriptions.extend(subscriptions.map(|json| (policy.name().into(), json)));
            kept.push(index);
        }
    }
    for (title, what, names) in [("Invalid", "invalid policies", invalid), ("Missing", "missing policies", missing)] {
        if !names.is_empty() {
            let message = format!("{title} managed policies: [{}] ", names.join(" "));
            return Err(Invalid { reason: "NotAllManagedPoliciesExist", message, culprits: Some((what, names)) });
        }
    }
    Ok(sorted)
}

/// A policy's Subscriptions, as `status.managedPoliciesContent` has them.
pub(crate) fn subscriptions_of(policy: &Policy) -> Option<String> {
    subscriptions(&object_templates(policy)?)
}

/// The Subscription as a policy states it.
pub(crate) fn stated_subscription(policy: &Policy, namespace: &str, name: &str) -> Option<Value> {
    let is_it = |it: &&Value| {
        it["kind"] == "Subscription" && it["metadata"]["name"] == name && it["metadata"]["namespace"] == namespace
    };
    object_templates(policy)?.iter().map(|template| &template["objectDefinition"]).find(is_it).cloned()
}

fn subscriptions(templates: &[Cow<Value>]) -> Option<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry<'a> {
        kind: &'a str,
        name: &'a str,
        api_version: &'a str,
        namespace: &'a str,
    }
    let forbids = |template: &Value| {
        template["complianceType"].as_str().and_then(ComplianceType::parse) == Some(ComplianceType::MustNotHave)
    };
    let objects = templates.iter().filter(|template| !forbids(template)).map(|template| &template["objectDefinition"]);
    let entries = Vec::from_iter(objects.filter_map(|object| {
        Some(Entry {
            kind: object["kind"].as_str().filter(|kind| *kind == "Subscription")?,
            name: object["metadata"]["name"].as_str()?,
            api_version: object["apiVersion"].as_str().unwrap_or_default(),
            namespace: object["metadata"]["namespace"].as_str()?,
        })
    }));
    serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())
}

pub fn misordered(kept: &[Key], world: &World) -> Option<String> {
    kept.iter().enumerate().find_map(|(index, key)| {
        let later = world.policies.get(key)?.spec.dependencies.iter().find(|needed| {
            let namespace = if needed.namespace.is_empty() { &key.namespace } else { &needed.namespace };
            needed.kind == Policy::KIND && kept[index + 1..].contains(&Key::new(namespace, &needed.name))
        })?;
        Some(format!("Managed Policy {} depends on {}, which is to be remediated later", key.name, later.name))
    })
}
