//! Checks documents as a hub would store them, and puts them in the order in which they must be written.

use std::collections::BTreeMap;

use serde_json::Value;
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, admit};
use waveguide_api::{Key, MAX_OBJECT_BYTES, Object};
use waveguide_policy::place::{cel_fault, template_faults};

use crate::Source;
use crate::source::group_version;

/// A dry run never reaches etcd, whose default limit is 1.5 MiB. This leaves room for a status.
const MAX_ETCD_BYTES: usize = 1280 << 10;

/// The groups whose kinds only serve to install a cluster, or to deliver the repository.
const INSTALLATION: [&str; 10] = [
    "addon.open-cluster-management.io",
    "agent-install.openshift.io",
    "agent.open-cluster-management.io",
    "argoproj.io",
    "extensions.hive.openshift.io",
    "hive.openshift.io",
    "hiveinternal.openshift.io",
    "hypershift.openshift.io",
    "metal3.io",
    "machine.openshift.io",
];

pub struct Item<'a> {
    pub source: &'a Source,
    pub kind: &'static Kind,
    pub key: Key,
    /// As it was written, in its namespace.
    pub body: Value,
    /// As it will be stored.
    pub checked: Value,
}

pub struct Terms<'a> {
    /// For documents that name none.
    pub namespace: &'a str,
    /// Whether no document may name another.
    pub is_only_namespace: bool,
    pub is_on_etcd: bool,
    /// Besides those that only serve installation.
    pub skip_kinds: &'a [String],
}

#[derive(Default)]
pub struct Admitted<'a> {
    pub items: Vec<Item<'a>>,
    pub skipped: Vec<&'a Source>,
    pub problems: Vec<(&'a Source, Problems)>,
}

pub fn all<'a>(sources: &'a [Source], terms: &Terms) -> Admitted<'a> {
    all_with(sources, terms, |_| {})
}

/// `excuse` takes out the problems that do not hold on this hub.
pub fn all_with<'a>(sources: &'a [Source], terms: &Terms, excuse: impl Fn(&mut Problems)) -> Admitted<'a> {
    let (mut items, mut admitted) = (BTreeMap::<_, Item>::new(), Admitted::default());
    for source in sources {
        let is_named = terms.skip_kinds.iter().any(|kind| kind == source.text("/kind"));
        if is_named || INSTALLATION.contains(&group_version(source.text("/apiVersion")).0) {
            admitted.skipped.push(source);
            continue;
        }
        let mut problems = Problems::default();
        let item = one(source, terms, &mut problems);
        excuse(&mut problems);
        if let Some(item) = item.filter(|_| problems.first_error().is_none()) {
            let place = place(item.kind, &item.key);
            if let Some(first) = items.insert(place.clone(), item).filter(|first| first.body != items[&place].body) {
                problems
                    .error("metadata.name", format!("is declared differently at {}; keep one", first.source.place("")));
            }
        }
        admitted.problems.extend((!problems.0.is_empty()).then_some((source, problems)));
    }
    admitted.items = items.into_values().collect();
    // The network layer is what makes nodes managed, so it follows the others in case the writes are cut short.
    admitted.items.sort_by_key(|it| (place(it.kind, &Key::default()).0, it.checked["spec"]["layer"] == "Network"));
    admitted
}

/// Sorts objects in the order in which they must be written.
pub fn place(kind: &Kind, key: &Key) -> (usize, Key) {
    (KINDS.iter().position(|known| known.kind == kind.kind).unwrap_or(0), key.clone())
}

fn one<'a>(source: &'a Source, terms: &Terms, problems: &mut Problems) -> Option<Item<'a>> {
    let (kind, mut body) = (source.kind(problems)?, source.value.clone());
    body.as_object_mut()?.remove("status");
    if let Some(meta) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        let stated = meta.remove("namespace").filter(|stated| !stated.is_null() && stated != "");
        meta.extend(kind.is_namespaced().then(|| ("namespace".into(), stated.unwrap_or(terms.namespace.into()))));
    }
    let mut checked = body.clone();
    *problems = admit(kind, &mut checked);
    for (index, predicate) in checked["spec"]["predicates"].as_array().into_iter().flatten().enumerate() {
        let sources = predicate["requiredClusterSelector"]["celSelector"]["celExpressions"].as_array();
        for fault in sources
            .into_iter()
            .flatten()
            .filter(|_| kind.is::<Placement>())
            .filter_map(|text| cel_fault(text.as_str()?))
        {
            problems.error(format!("spec.predicates[{index}].requiredClusterSelector.celSelector"), fault);
        }
    }
    if let Some(policy) = kind.is::<Policy>().then(|| serde_json::from_value(checked.clone()).ok()).flatten() {
        template_faults(&policy, problems);
        if policy.annotation(WAVE).is_some_and(|wave| wave.trim().parse::<i64>().is_err()) {
            problems.warn(
                format!("metadata.annotations.{WAVE}"),
                "is no whole number, so new sites will wait for this policy",
            );
        }
    }
    match body.to_string().len() {
        size if size > MAX_OBJECT_BYTES => {
            problems.error("", "is too large: the limit for one object is 3 MiB; split it")
        }
        size if size > MAX_ETCD_BYTES && terms.is_on_etcd => {
            problems.error("", "is too large: on the Kubernetes store the limit for one object is 1.25 MiB; split it");
        }
        _ => {}
    }
    let key =
        Key::new(checked["metadata"]["namespace"].as_str().unwrap_or_default(), checked["metadata"]["name"].as_str()?);
    if terms.is_only_namespace && kind.is_namespaced() && key.namespace != terms.namespace {
        problems.error("metadata.namespace", format!("is not {}; leave out --namespace", terms.namespace));
    }
    Some(Item { source, kind, key, body, checked })
}
