//! The objects of a backup: which a rollout will touch, and what restoring them changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_api::resources::{ObjectId, ObjectName, PolicyCopy, PolicyReport};
use waveguide_policy::operators::{items, text};
use waveguide_policy::{Cluster, Read, meta};

/// Deleting one of these would take more with it than the rollout made.
const CONTAINERS: [&str; 4] = ["Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];
/// Writing the old form of one of these would not bring the old software back.
const ONE_WAY: [&str; 4] = ["ClusterVersion", "ClusterServiceVersion", "InstallPlan", "ImageBasedUpgrade"];

#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    pub objects: Vec<Value>,
    /// Those that did not exist.
    pub absent: Vec<ObjectId>,
}

fn id_of(object: &Value) -> ObjectId {
    let metadata = ObjectName { namespace: meta(object, "namespace").into(), name: meta(object, "name").into() };
    ObjectId { kind: text(object, "/kind").into(), metadata, api_version: text(object, "/apiVersion").into() }
}

/// The verdicts name what templates and selectors lead to. The text adds what a policy that is still pending names.
pub fn touched<'a>(
    policies: &[String],
    verdicts: &[PolicyReport],
    copies: impl Iterator<Item = &'a Arc<PolicyCopy>>,
) -> Vec<ObjectId> {
    let details = verdicts.iter().filter(|it| policies.contains(&it.name)).flat_map(|it| &it.details);
    let judged = details.flat_map(|it| &it.related_objects).map(|it| it.object.clone());
    let templates = copies.filter(|it| policies.contains(&it.name)).flat_map(|it| &it.templates);
    let entries =
        templates.filter_map(|it| it.object_definition.get("spec")).flat_map(|spec| items(spec, "/object-templates"));
    let named = entries
        .map(|entry| id_of(&entry["objectDefinition"]))
        .filter(|id| !format!("{id}{}", id.api_version).contains("{{"));
    judged
        .chain(named)
        .filter(|id| [&id.kind, &id.api_version, &id.metadata.name].iter().all(|it| !it.is_empty()))
        .collect()
}

/// `None` if the cluster lacks the kind.
async fn place(id: &ObjectId, cluster: &mut impl Cluster) -> Result<Option<Read>> {
    let ObjectName { namespace, name } = &id.metadata;
    let resource = cluster.resource(&id.api_version, &id.kind, !namespace.is_empty()).await?;
    Ok(resource
        .map(|it| Read::new(&it, if it.namespaced { namespace } else { "" }, if name == "-" { "" } else { name })))
}

pub(super) async fn read(ids: &[ObjectId], cluster: &mut impl Cluster) -> Result<Saved> {
    let (mut saved, mut seen) = (Saved::default(), BTreeSet::new());
    for id in BTreeSet::from_iter(ids) {
        let found = async {
            anyhow::Ok(match place(id, cluster).await? {
                Some(at) if at.name.is_empty() => Some(cluster.list(&at).await?),
                // A selector gives it its namespaces, and the verdict has those.
                Some(at) if at.resource.namespaced && at.namespace.is_empty() => Some(Vec::new()),
                Some(at) => cluster.get(&at).await?.map(|object| vec![object]),
                None => None,
            })
        };
        match found.await.with_context(|| format!("cannot read the {id}"))? {
            Some(found) => saved.objects.extend(found.into_iter().filter(|it| seen.insert(meta(it, "uid").to_owned()))),
            None => saved.absent.extend((id.metadata.name != "-").then(|| id.clone())),
        }
    }
    saved
        .objects
        .iter_mut()
        .filter_map(|it| it["metadata"].as_object_mut())
        .for_each(|meta| _ = meta.remove("managedFields"));
    Ok(saved)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
    /// It differs, and is left as it is.
    Keep,
}

pub struct Change {
    pub verb: Verb,
    pub object: ObjectId,
    /// Why it is kept.
    pub why: &'static str,
    write: Option<(Read, Value)>,
}

/// The saved object, with what the server and the controllers keep taken from the live one.
fn restored(saved: &Value, live: Option<&Value>) -> Value {
    let mut object = saved.clone();
    // A pool's configuration is its operator's to choose, and unpausing it would start an update.
    if let Some(mut pool) = live.filter(|it| it["kind"] == "MachineConfigPool").cloned() {
        let is_left = |field: &String| ["configuration", "paused"].contains(&field.as_str());
        if let Some((spec, old)) = pool["spec"].as_object_mut().zip(saved["spec"].as_object()) {
            spec.retain(|field, _| is_left(field));
            spec.extend(old.clone().into_iter().filter(|(field, _)| !is_left(field)));
        }
        return pool;
    }
    let own = ["name", "namespace", "labels", "annotations"];
    let mut metadata = live.and_then(|it| it["metadata"].as_object()).cloned().unwrap_or_default();
    metadata.retain(|key, _| !own.contains(&key.as_str()));
    metadata.extend(own.into_iter().filter_map(|key| Some((key.into(), saved["metadata"].get(key)?.clone()))));
    object["metadata"] = metadata.into();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
        fields.extend(live.and_then(|it| it.get("status")).map(|status| ("status".into(), status.clone())));
    }
    object
}

/// What restoring would change, in the order in which to do it.
pub async fn changes(saved: &Saved, cluster: &mut impl Cluster) -> Result<Vec<Change>> {
    let mut wanted = Vec::from_iter(saved.objects.iter().map(|object| (id_of(object), Some(object))));
    wanted.sort_by_key(|(id, _)| !CONTAINERS[..2].contains(&id.kind.as_str()));
    let mut all = Vec::new();
    for (object, saved) in wanted.into_iter().chain(saved.absent.iter().map(|id| (id.clone(), None))) {
        let at = place(&object, cluster).await?.filter(|at| !at.resource.namespaced || !at.namespace.is_empty());
        let live = match &at {
            Some(at) => cluster.get(at).await.with_context(|| format!("cannot read the {object}"))?,
            None => None,
        };
        let (body, kind) = (saved.map(|saved| restored(saved, live.as_ref())), object.kind.as_str());
        let is_owned = saved.is_some_and(|it| !items(it, "/metadata/ownerReferences").is_empty());
        let (verb, why) = match (&body, &live) {
            _ if body == live => continue,
            _ if ONE_WAY.contains(&kind) => (Verb::Keep, "a version cannot go back this way"),
            _ if at.is_none() => (Verb::Keep, "the cluster no longer has the kind; restore again once it has"),
            (None, _) if CONTAINERS.contains(&kind) => {
                (Verb::Keep, "it is new, and deleting it would delete what it holds")
            }
            (None, _) => (Verb::Delete, ""),
            (_, None) if is_owned => (Verb::Keep, "its owner makes it"),
            (_, None) => (Verb::Create, ""),
            _ => (Verb::Update, ""),
        };
        all.push(Change { verb, object, why, write: at.zip(body.or(live)) });
    }
    Ok(all)
}

impl Change {
    pub async fn make(&self, cluster: &mut impl Cluster) -> Result<()> {
        match (self.verb, &self.write) {
            (Verb::Create, Some((at, body))) => _ = cluster.create(at, body).await?,
            (Verb::Update, Some((at, body))) => _ = cluster.update(at, body).await?,
            (Verb::Delete, Some((at, live))) => cluster.delete(at, meta(live, "uid")).await?,
            _ => {}
        }
        Ok(())
    }
}
