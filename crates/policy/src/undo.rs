//! What a rollout changed on a cluster, and how to put it back.
//!
//! Only the fields that the rollout changed are restored, and only while they still hold what it wrote. Whatever
//! somebody else has done since is kept.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_api::resources::{ObjectId, ObjectName};

use crate::cluster::{ApiError, Cluster, Failure, Read, group_of, meta};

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

/// Gives `live` with what changed from `before` to `after` taken back. A field that holds neither is added to
/// `clashes` and kept, or overwritten if there is no such list.
fn revert(
    live: Option<&Value>,
    before: Option<&Value>,
    after: Option<&Value>,
    path: &str,
    clashes: &mut Option<Vec<String>>,
) -> Option<Value> {
    let is_map = |side: Option<&Value>| side.is_none_or(Value::is_object);
    if before == after || live == before || path == ".metadata.uid" {
        live.cloned()
    } else if live == after {
        before.cloned()
    } else if let Some(Value::Object(fields)) = live.filter(|_| is_map(before) && is_map(after)) {
        let keys = BTreeSet::from_iter(
            [live, before, after].into_iter().flatten().filter_map(Value::as_object).flat_map(|it| it.keys()),
        );
        let field = |key: &String| {
            let [before, after] = [before, after].map(|side| side?.get(key));
            Some((key.clone(), revert(fields.get(key), before, after, &format!("{path}.{key}"), clashes)?))
        };
        Some(Value::Object(keys.into_iter().filter_map(field).collect()))
    } else if let Some(clashes) = clashes {
        clashes.push(path.trim_start_matches('.').into());
        live.cloned()
    } else {
        before.cloned()
    }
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
        cluster: &mut impl Cluster,
        may_write: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Vec<String>>, ApiError> {
        while let Some(entry) = self.entries.last() {
            if !may_write() {
                return Ok(None);
            }
            let left = match entry.undo(cluster).await {
                Err(error) if matches!(error.failure, Failure::Unavailable | Failure::Conflict) => return Err(error),
                // The server's words may quote a value.
                Err(error) if entry.object.kind == "Secret" => {
                    Some(format!("the API server refused it ({:?})", error.failure))
                }
                Err(error) => Some(format!("the API server refused it: {error}")),
                Ok(left) => left,
            };
            self.left.extend(left.map(|why| format!("{}: {why}", entry.object)));
            self.entries.pop();
        }
        Ok(Some(self.left.iter().cloned().collect()))
    }
}

impl Entry {
    /// Gives what is left.
    async fn undo(&self, cluster: &mut impl Cluster) -> Result<Option<String>, ApiError> {
        let ObjectId { api_version, kind, metadata } = &self.object;
        let Some(resource) = cluster.resource(api_version, kind, !metadata.namespace.is_empty()).await? else {
            return Ok(self.before.as_ref().map(|_| "its kind is no longer served".into()));
        };
        let at = Read::new(&resource, &metadata.namespace, &metadata.name);
        let live = cluster.get(&at).await?;
        let uid = |object: &Option<Value>| object.as_ref().map_or("", |object| meta(object, "uid")).to_owned();
        let is_ours = uid(&self.after).is_empty() || uid(&self.after) == uid(&live);
        let is_replaced = !uid(&self.after).is_empty() && uid(&self.after) != uid(&self.before);
        let updated = UPDATERS
            .contains(&kind.as_str())
            .then(|| "it is restored, but an update that it started is not taken back".to_owned());
        let emptied =
            CONTAINERS.contains(&kind.as_str()).then(|| "it is created again, but what it held is gone".to_owned());
        match (&self.before, live) {
            (None, None) => Ok(None),
            (None, Some(_)) if !is_ours || self.after.is_none() => {
                Ok(Some("somebody else has replaced it, so it is kept".into()))
            }
            (None, Some(live)) => remove(cluster, &at, &live).await.map(|()| updated),
            (Some(_), None) if self.after.is_some() && !is_replaced => Ok(Some("somebody else has deleted it".into())),
            (Some(before), None) => recreate(cluster, &at, before).await.map(|()| emptied),
            (Some(_), Some(live)) if !meta(&live, "deletionTimestamp").is_empty() => {
                Err(Failure::Conflict.because(format!("{} is still terminating", self.object)))
            }
            (Some(before), Some(live)) if self.after.is_none() => {
                let is_same =
                    meta(&live, "uid") == meta(before, "uid") || without_uid(&declared(&live)) == without_uid(before);
                Ok((!is_same).then(|| "somebody else has created it again, so it is kept".into()))
            }
            (Some(before), Some(live)) => {
                let mut clashes = Some(Vec::new());
                let restored =
                    revert(Some(&live), Some(before), self.after.as_ref(), "", &mut clashes).unwrap_or_default();
                let (clashes, mut left) = (clashes.unwrap_or_default(), updated);
                if restored != live {
                    match cluster.update(&at, &restored).await {
                        // It was replaced because a field is immutable, and must be again.
                        Err(error) if error.failure == Failure::Invalid && is_replaced && is_ours => {
                            remove(cluster, &at, &live).await?;
                            recreate(cluster, &at, before).await?;
                            left = emptied;
                        }
                        result => result.map(drop)?,
                    }
                }
                Ok(if clashes.is_empty() {
                    left
                } else {
                    Some(format!("somebody else has changed {} since", clashes.join(", ")))
                })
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

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use serde_json::json;

    use super::*;
    use crate::{MemoryCluster, Resource};

    fn at(name: &str) -> Read {
        let resource = Resource {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            plural: "configmaps".into(),
            namespaced: true,
        };
        Read::new(&resource, "default", name)
    }

    /// Null deletes. With a journal, it is the rollout that writes.
    fn write(cluster: &mut MemoryCluster, journal: Option<&mut Journal>, name: &str, data: Value) {
        let live = block_on(cluster.get(&at(name))).unwrap();
        let mut object =
            live.clone().unwrap_or(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
        object["data"] = data;
        let stored = match object["data"].is_null() {
            true => block_on(cluster.delete(&at(name), "")).map(|()| None),
            false => block_on(cluster.update(&at(name), &object)).map(Some),
        };
        journal
            .into_iter()
            .for_each(|journal| journal.note(&at(name), live.as_ref(), stored.as_ref().unwrap().as_ref()));
    }

    #[test]
    fn only_the_rollouts_own_changes_are_taken_back() {
        let (mut cluster, mut journal) = (MemoryCluster::default(), Journal::default());
        for name in ["changed", "clashed", "deleted"] {
            write(&mut cluster, None, name, json!({"a": "old"}));
        }
        write(&mut cluster, Some(&mut journal), "created", json!({"a": "new"}));
        write(&mut cluster, Some(&mut journal), "deleted", Value::Null);
        write(&mut cluster, Some(&mut journal), "clashed", json!({"a": "new", "b": "new"}));
        write(&mut cluster, None, "clashed", json!({"a": "theirs", "b": "new"}));
        write(&mut cluster, Some(&mut journal), "changed", json!({"a": "new"}));
        write(&mut cluster, None, "changed", json!({"a": "drift", "c": "theirs"}));
        write(&mut cluster, Some(&mut journal), "changed", json!({"a": "new", "c": "theirs"}));

        assert_eq!(block_on(journal.undo(&mut cluster, &|| false)), Ok(None));
        // The second run is of an agent that died before it stored its progress.
        for mut journal in [journal.clone(), journal] {
            let left = block_on(journal.undo(&mut cluster, &|| true)).unwrap().unwrap();
            assert_eq!(left, ["ConfigMap default/clashed: somebody else has changed data.a since"]);
            let data = Value::from_iter(cluster.objects().map(|object| (meta(object, "name"), object["data"].clone())));
            assert_eq!(
                data,
                json!({"changed": {"a": "old", "c": "theirs"}, "clashed": {"a": "theirs"}, "deleted": {"a": "old"}})
            );
        }
    }
}
