//! What a rollout changed on a cluster, and how to put it back.
//!
//! Only the fields that the rollout changed are restored, and only while they still hold what it wrote. Whatever
//! somebody else has done since is kept.

mod contents;
mod operators;
mod revert;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_api::resources::{ObjectId, ObjectName};

use crate::cluster::{ApiError, Cluster, Failure, Read, Resource, group_of, meta};
use crate::secrecy;
use revert::revert;

const MAX_JOURNAL_BYTES: usize = 16 << 20;
/// Kinds whose objects stand for more than their fields.
const CONTAINERS: [&str; 4] = ["Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];
const UPDATERS: [&str; 4] = ["ClusterVersion", "Subscription", "InstallPlan", "ImageBasedUpgrade"];

/// One rollout's changes, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    entries: Vec<Entry>,
    /// What is known to be beyond undoing.
    left: BTreeSet<String>,
    /// What the latest attempt had to leave as it was, and why, latest change first. The next attempt tries it again.
    kept: Vec<(Entry, String)>,
    attempt: String,
}

/// What undoing an entry left.
enum Rest {
    None,
    Lost(&'static str),
    Kept(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    object: ObjectId,
    /// `None`: it did not exist.
    before: Option<Value>,
    after: Option<Value>,
}

fn id(at: &Read) -> ObjectId {
    let metadata = ObjectName { namespace: at.namespace.clone(), name: at.name.clone() };
    ObjectId { kind: at.resource.kind.clone(), metadata, api_version: at.resource.api_version.clone() }
}

/// Without what the server keeps for itself. The UID stays, to tell the object from a later one of its name.
fn declared(object: &Value) -> Value {
    let mut object = object.clone();
    object.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let own = [
            "managedFields",
            "generation",
            "resourceVersion",
            "creationTimestamp",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ];
        meta.retain(|key, _| !own.contains(&key.as_str()));
    }
    object
}

impl Journal {
    fn position(&self, object: &ObjectId) -> Option<usize> {
        let place = |it: &ObjectId| (it.kind.clone(), it.metadata.clone(), group_of(&it.api_version).to_owned());
        self.entries.iter().position(|entry| place(&entry.object) == place(object))
    }

    /// Records a write that is about to be made, or what it stored. `None` stands for an absent object.
    pub fn note(&mut self, at: &Read, live: Option<&Value>, written: Option<&Value>) {
        let (object, live, after) = (id(at), live.map(declared), written.map(declared));
        match self.position(&object) {
            Some(index) => {
                let entry = &mut self.entries[index];
                // Between two of its writes, somebody else may have changed other fields.
                if entry.before.is_some() && entry.after.is_some() && live.is_some() {
                    let uid = entry.before.as_ref().map(|before| before["metadata"]["uid"].clone());
                    entry.before = revert(live.as_ref(), entry.before.as_ref(), entry.after.as_ref(), "", &mut None);
                    entry.before.iter_mut().zip(uid).for_each(|(before, uid)| before["metadata"]["uid"] = uid);
                }
                entry.after = after;
            }
            None if serde_json::to_vec(&(&self.entries, &live)).is_ok_and(|bytes| bytes.len() > MAX_JOURNAL_BYTES) => {
                self.left.insert("some objects were not recorded, as the journal's limit is 16 MiB".into());
            }
            None => self.entries.push(Entry { object, before: live, after }),
        }
    }

    /// Undoes one entry after another, the latest first, while `may_write` allows. Gives what could not be undone once
    /// nothing remains. After an error it can be called again, and so it can after a crash.
    pub async fn undo(
        &mut self,
        attempt: &str,
        cluster: &mut impl Cluster,
        may_write: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Vec<String>>, ApiError> {
        if self.attempt != attempt {
            self.attempt = attempt.into();
            self.entries.extend(self.kept.drain(..).rev().map(|(entry, _)| entry));
        }
        while let Some(entry) = self.entries.last() {
            if !may_write() {
                return Ok(None);
            }
            let rest = match entry.undo(cluster).await {
                Err(error) if matches!(error.failure, Failure::Unavailable | Failure::Conflict) => return Err(error),
                // The server's words may quote a value.
                Err(error) if entry.object.kind == "Secret" => {
                    Rest::Kept(format!("the API server refused it ({:?})", error.failure))
                }
                Err(error) => {
                    let suspects = entry.before.iter().flat_map(secrecy::suspects);
                    Rest::Kept(format!("the API server refused it: {}", secrecy::without(&error.message, suspects)))
                }
                Ok(rest) => rest,
            };
            match rest {
                Rest::None => {}
                Rest::Lost(why) => _ = self.left.insert(format!("{}: {why}", entry.object)),
                Rest::Kept(why) => self.kept.push((entry.clone(), why)),
            }
            self.entries.pop();
        }
        let kept = self.kept.iter().map(|(entry, why)| format!("{}: {why}", entry.object));
        Ok(Some(kept.chain(self.left.iter().cloned()).collect()))
    }
}

impl Entry {
    async fn undo(&self, cluster: &mut impl Cluster) -> Result<Rest, ApiError> {
        let (ObjectId { api_version, kind, metadata }, kept) = (&self.object, |why: &str| Ok(Rest::Kept(why.into())));
        let Some(resource) = cluster.resource(api_version, kind, !metadata.namespace.is_empty()).await? else {
            return if self.before.is_some() { kept("its kind is no longer served") } else { Ok(Rest::None) };
        };
        let at = Read::new(&resource, &metadata.namespace, &metadata.name);
        let live = cluster.get(&at).await?;
        let uid = |object: &Option<Value>| object.as_ref().map_or("", |object| meta(object, "uid")).to_owned();
        let is_ours = uid(&self.after).is_empty() || uid(&self.after) == uid(&live);
        let is_replaced = !uid(&self.after).is_empty() && uid(&self.after) != uid(&self.before);
        let lost = |kinds: [&str; 4], why| if kinds.contains(&kind.as_str()) { Rest::Lost(why) } else { Rest::None };
        let updated = lost(UPDATERS, "it is restored, but an update that it started is not taken back");
        let emptied = lost(CONTAINERS, "it is created again, but what it held is gone");
        match (&self.before, live) {
            (None, None) => Ok(Rest::None),
            (None, Some(_)) if !is_ours || self.after.is_none() => kept("somebody else has replaced it, so it is kept"),
            (None, Some(live)) => match contents::reason_to_keep(cluster, &at, &live).await? {
                Some(why) => kept(&why),
                None if resource == Resource::subscriptions() => operators::unsubscribe(cluster, &at, &live).await,
                None => remove(cluster, &at, &live).await.map(|()| updated),
            },
            (Some(_), None) if self.after.is_some() && !is_replaced => kept("somebody else has deleted it"),
            (Some(before), None) => recreate(cluster, &at, before).await.map(|()| emptied),
            (Some(_), Some(live)) if !meta(&live, "deletionTimestamp").is_empty() => {
                Err(Failure::Conflict.because(format!("{} is still terminating", self.object)))
            }
            (Some(before), Some(live)) if self.after.is_none() => {
                let is_same =
                    meta(&live, "uid") == meta(before, "uid") || without_uid(&declared(&live)) == without_uid(before);
                if is_same { Ok(Rest::None) } else { kept("somebody else has created it again, so it is kept") }
            }
            (Some(_), Some(live)) if resource == Resource::install_plans() && operators::has_run(&live) => {
                Ok(Rest::Lost("it has run, and OLM cannot take an operator back to an earlier version"))
            }
            (Some(before), Some(live)) => {
                let mut clashes = Some(Vec::new());
                let restored =
                    revert(Some(&live), Some(before), self.after.as_ref(), "", &mut clashes).unwrap_or_default();
                let (clashes, mut rest) = (clashes.unwrap_or_default(), updated);
                if restored != live {
                    match cluster.update(&at, &restored).await {
                        // It was replaced because a field is immutable, and must be again.
                        Err(error) if error.failure == Failure::Invalid && is_replaced && is_ours => {
                            remove(cluster, &at, &live).await?;
                            recreate(cluster, &at, before).await?;
                            rest = emptied;
                        }
                        result => result.map(drop)?,
                    }
                }
                if clashes.is_empty() {
                    Ok(rest)
                } else {
                    kept(&format!("somebody else has changed {} since", clashes.join(", ")))
                }
            }
        }
    }
}

fn without_uid(object: &Value) -> Value {
    let mut object = object.clone();
    object.get_mut("metadata").and_then(Value::as_object_mut).map(|meta| meta.remove("uid"));
    object
}

async fn recreate(cluster: &mut impl Cluster, at: &Read, before: &Value) -> Result<(), ApiError> {
    cluster.create(at, &without_uid(before)).await.map(drop)
}

async fn remove(cluster: &mut impl Cluster, at: &Read, live: &Value) -> Result<(), ApiError> {
    match cluster.delete(at, meta(live, "uid")).await {
        Err(error) if error.failure == Failure::NotFound => Ok(()),
        result => result,
    }
}
