//! What a sync writes to each object, and what it does with those that have left the repository.

use base64::Engine;
use serde_json::{Map, Value, json};
use waveguide_api::Object;
use waveguide_api::amount::{Amount, Share};
use waveguide_api::kinds::{Class, Kind};
use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::git::{COMMIT, FILE, GitSourceSpec, HELD_BY, RECORD, SOURCE};
use waveguide_api::resources::*;

use crate::source::map_at;

/// With the record that `apply` keeps, this fits an object's annotations.
const MAX_RECORD_BYTES: usize = 60 << 10;
/// Labels that follow from what a cluster reports, or from its first contact. Git may only give them a first value.
const HUB_LABELS: [&str; 3] = [ZTP_DONE, ZTP_RUNNING, "name"];

const SITES: [&str; 3] = [ManagedCluster::KIND, ClusterInstance::KIND, ManagedNode::KIND];

/// The GitSource that is syncing.
pub struct Syncer<'a> {
    pub name: &'a str,
    pub commit: &'a str,
    /// Whether another GitSource of that name exists.
    pub is_other: &'a (dyn Fn(&str) -> bool + Sync),
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Nothing,
    Create(Value),
    /// A merge patch.
    Patch(Value),
    /// The source of that name writes the object, and says otherwise. The patch, if any, only holds on to it.
    Yield(String, Option<Value>),
}

/// Credentials and the hub's own objects never come from Git.
pub fn is_synced(kind: &Kind) -> bool {
    kind.class == Class::Declared
        || kind.is::<Secret>()
        || kind.is::<NodeConfig>()
        || kind.is::<ocm::ManifestWorkReplicaSet>()
}

pub fn is_rollout(kind: &Kind) -> bool {
    kind.is::<Rollout>() || kind.is::<ClusterGroupUpgrade>() || kind.is::<ImageBasedGroupUpgrade>()
}

/// Whether operators, rollouts or agents write objects of the kind too.
fn is_shared(kind: &Kind) -> bool {
    is_rollout(kind) || kind.is::<ManagedCluster>() || kind.is::<ManagedNode>() || kind.is::<GitSource>()
}

/// A checked object in the form that the store gives back.
pub fn stored_form(kind: &Kind, mut object: Value) -> Value {
    map_at(&mut object, &["metadata"])
        .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
    if let Some(annotations) = object["metadata"].get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| ![LAST_APPLIED, RECORD, SOURCE, COMMIT, FILE].contains(&key.as_str()));
    }
    let fields = map_at(&mut object, &[]);
    // A Namespace's spec is the server's.
    fields.retain(|field, _| !(kind.is::<Namespace>() && field == "spec"));
    if let Some(Value::Object(texts)) = fields.remove("stringData") {
        let encoded = |text: Value| base64::engine::general_purpose::STANDARD.encode(text.as_str().unwrap_or_default());
        map_at(&mut object, &["data"]).extend(texts.into_iter().map(|(key, text)| (key, encoded(text).into())));
    }
    object
}

fn has_entries(patch: &Value) -> bool {
    patch.as_object().is_none_or(|fields| !fields.is_empty())
}

/// The merge patch that takes `live` to `wanted`, and removes what only `earlier` had. With `is_shared`, it touches
/// nothing that is the same in `wanted` and `earlier`, and removes nothing that someone else has changed.
fn difference(wanted: &Value, earlier: &Value, live: &Value, is_shared: bool) -> Value {
    let mut patch = Map::new();
    for (key, new) in wanted.as_object().into_iter().flatten().filter(|(key, new)| !is_shared || earlier[key] != **new)
    {
        match &live[key] {
            old @ Value::Object(_) if new.is_object() => {
                patch.extend(
                    Some(difference(new, &earlier[key], old, is_shared))
                        .filter(has_entries)
                        .map(|it| (key.clone(), it)),
                );
            }
            // The store leaves out what is empty.
            Value::Null if new.as_object().is_some_and(Map::is_empty) && earlier[key].is_object() => {}
            old => patch.extend((old != new).then(|| (key.clone(), new.clone()))),
        }
    }
    for (key, old) in earlier.as_object().into_iter().flatten().filter(|(key, _)| wanted.get(key).is_none()) {
        let removal = match &live[key] {
            Value::Null => None,
            // Others have keys in these too.
            shared if ["labels", "annotations"].contains(&key.as_str()) => {
                Some(difference(&json!({}), old, shared, is_shared)).filter(has_entries)
            }
            current => (!is_shared || current == old).then_some(Value::Null),
        };
        patch.extend(removal.map(|removal| (key.clone(), removal)));
    }
    patch.into()
}

/// The patch for an object that operators, rollouts and agents also write: only what its author has changed.
pub fn changes(wanted: &Value, earlier: &Value, live: &Value) -> Value {
    let mut patch = difference(wanted, earlier, live, true);
    if let Some(labels) = patch
        .pointer_mut("/metadata/labels")
        .and_then(Value::as_object_mut)
        .filter(|_| live["kind"] == "ManagedCluster")
    {
        let is_there = |key: &str| live["metadata"]["labels"].get(key).is_some();
        labels.retain(|key, new| {
            !(is_there(key) && (*new == AUTO_DETECT || HUB_LABELS.iter().chain(&FACT_LABELS).any(|it| it == key)))
        });
    }
    let is_paused = live["metadata"]["annotations"].get(steer::PAUSE).is_some() && live["spec"]["enable"] == false;
    if let Some(spec) = patch.get_mut("spec").and_then(Value::as_object_mut).filter(|_| is_paused) {
        spec.remove("enable");
    }
    patch
}

/// The merge patch that a sync makes to an object, besides its own marks.
pub fn patch(kind: &Kind, wanted: &Value, live: &Value) -> Value {
    let is_shared = is_shared(kind);
    let record = [RECORD, LAST_APPLIED].iter().find_map(|key| live["metadata"]["annotations"][key].as_str());
    let earlier = record.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
    let earlier =
        earlier.map(|earlier| unabridged(stored_form(kind, earlier), wanted, live, is_shared)).unwrap_or_default();
    if is_shared { changes(wanted, &earlier, live) } else { difference(wanted, &earlier, live, false) }
}

pub fn patched(object: &Value, patch: &Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, patch);
    object
}

impl Syncer<'_> {
    fn label(&self) -> String {
        format!("{HELD_BY}{}", self.name)
    }

    /// `wanted` is in its [`stored_form`], and came from `file`.
    pub fn write(&self, kind: &Kind, wanted: &Value, file: &str, live: Option<&Value>) -> Write {
        // Where Git alone writes, the record needs no values, which keeps a Secret's out of it.
        let record = if is_shared(kind) { wanted.clone() } else { outline(wanted) };
        let record = Some(record.to_string())
            .filter(|text| text.len() <= MAX_RECORD_BYTES)
            .unwrap_or_else(|| abridged(&record).to_string());
        let marked = |mut body: Value| {
            map_at(&mut body, &["metadata", "labels"]).insert(self.label(), "".into());
            let marks = [(SOURCE, self.name), (COMMIT, self.commit), (FILE, file), (RECORD, &record)];
            map_at(&mut body, &["metadata", "annotations"])
                .extend(marks.map(|(key, value)| (key.into(), value.into())));
            body
        };
        let Some(live) = live else { return Write::Create(marked(wanted.clone())) };
        let annotation = |key: &str| live["metadata"]["annotations"][key].as_str();
        let mut patch = patch(kind, wanted, live);
        let is_held = live["metadata"]["labels"].get(self.label()).is_some();
        if let Some(other) = annotation(SOURCE).filter(|other| (self.is_other)(other)) {
            let hold = (!is_held).then(|| json!({"metadata": {"labels": {self.label(): ""}}}));
            return match has_entries(&patch) && !kind.is::<Namespace>() {
                true => Write::Yield(other.into(), hold),
                false => hold.map_or(Write::Nothing, Write::Patch),
            };
        }
        if !has_entries(&patch)
            && is_held
            && [(SOURCE, self.name), (FILE, file), (RECORD, &record)]
                .iter()
                .all(|(key, value)| annotation(key) == Some(value))
        {
            return Write::Nothing;
        }
        patch = marked(patch);
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        Write::Patch(patch)
    }

    /// Whether an object that has left this source must stay on the hub.
    pub fn keeps(&self, live: &Value) -> bool {
        let labels = live["metadata"]["labels"].as_object().into_iter().flatten();
        let options = live["metadata"]["annotations"]["argocd.argoproj.io/sync-options"].as_str().unwrap_or_default();
        options.contains("Prune=false") || labels.filter_map(|(key, _)| key.strip_prefix(HELD_BY)).any(self.is_other)
    }

    /// The patch that lets go of such an object.
    pub fn release(&self, live: &Value) -> Value {
        let mut patch = json!({"metadata": {"labels": {self.label(): null}}});
        if live["metadata"]["annotations"][SOURCE] == self.name {
            patch["metadata"]["annotations"] = json!({SOURCE: null, COMMIT: null, FILE: null});
        }
        patch
    }
}

/// An object's keys, without its values.
fn outline(value: &Value) -> Value {
    value.as_object().map_or(0.into(), |fields| fields.iter().map(|(key, it)| (key.clone(), outline(it))).collect())
}

/// The record of a large object: its metadata, its small settings, and a digest of each other field.
fn abridged(object: &Value) -> Value {
    let shorten = |(key, value): (&String, &Value)| {
        let text = value.to_string();
        (key.clone(), if text.len() > 200 { json!({ABRIDGED: waveguide_api::digest(text)}) } else { value.clone() })
    };
    let mut record = Value::from_iter(object.as_object().into_iter().flatten().map(shorten));
    if let Some(spec) = object["spec"].as_object() {
        record["spec"] = spec.iter().map(shorten).collect();
    }
    record["metadata"] = object["metadata"].clone();
    record
}

const ABRIDGED: &str = "waveguide.dev/digest";

/// Git alone writes a field that the record has only a digest of, so the live one stands for what was there.
fn unabridged(record: Value, wanted: &Value, live: &Value, is_shared: bool) -> Value {
    let Value::Object(fields) = record else { return record };
    match fields.get(ABRIDGED) {
        Some(digest) if is_shared && *digest == waveguide_api::digest(wanted.to_string()) => wanted.clone(),
        Some(_) => live.clone(),
        None => fields
            .into_iter()
            .map(|(key, it)| (key.clone(), unabridged(it, &wanted[&key], &live[&key], is_shared)))
            .collect(),
    }
}

/// Whether removing objects of these kinds needs approval, as a share of all or of the sites.
pub fn needs_approval<'a>(
    spec: &GitSourceSpec,
    gone: impl Iterator<Item = &'a str>,
    staying: impl Iterator<Item = &'a str>,
) -> bool {
    let limit = spec.prune_limit.clone().unwrap_or(Amount::Text("25%".into())).share().unwrap_or(Share::Count(0));
    let count = |(all, sites), kind| (all + 1, sites + usize::from(SITES.contains(&kind)));
    let (gone, staying) = (gone.fold((0, 0), count), staying.fold((0, 0), count));
    [(gone.0, staying.0), (gone.1, staying.1)]
        .into_iter()
        .any(|(gone, staying)| gone > limit.rounded_down(gone + staying))
}
