//! The cluster, behind a cache that reads through. A watch or a write drops what it affects, so a pass always sees the
//! agent's own writes, and an idle cluster is asked nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_policy::operators::items;
use waveguide_policy::{Cluster, Failure, Read, Resource, meta};

use super::json::*;
use super::{Done, place};

/// The annotation with a hash of what was last wanted, which tells when something is wanted no more.
const APPLIED: &str = "waveguide.dev/applied";
/// With more changed objects than this, a list is fetched whole.
const MAX_STALE: usize = 16;

/// What the installer needs of a cluster beyond what policies do. Its writes drop unknown fields, as OLM's do.
pub trait Platform: Cluster {
    /// `query` is a parameter such as `labelSelector`, and its value.
    fn select(&mut self, at: &Read, query: (&str, &str)) -> impl Future<Output = Done<Vec<Value>>> + Send;

    fn update_status(&mut self, at: &Read, object: &Value) -> impl Future<Output = Done<Value>> + Send;

    /// The user whom writes impersonate from now on.
    fn act_as(&mut self, user: Option<String>);

    fn version(&mut self) -> impl Future<Output = Done<String>> + Send;

    /// Called after each pass, with all that it read.
    fn follow(&mut self, reads: &BTreeSet<Read>);

    /// Waits until some of those change, and says which. It may be cancelled without loss.
    fn changes(&mut self) -> impl Future<Output = Vec<Read>> + Send;
}

pub struct Api<P> {
    pub platform: P,
    /// An object is a list of one, or of none.
    cache: BTreeMap<Read, Arc<Vec<Value>>>,
    /// For a cached list, its objects that have changed since.
    stale: BTreeMap<Read, BTreeSet<Read>>,
    used: BTreeSet<Read>,
}

/// Without what is large and is never read. A CRD from the cache must not be written back.
fn slim(mut object: Value) -> Value {
    unset(&mut object, &["metadata", "managedFields"]);
    if object["kind"] == crate::bundle::CRD {
        let versions = object.pointer_mut("/spec/versions").and_then(Value::as_array_mut);
        versions.into_iter().flatten().for_each(|version| unset(version, &["schema"]));
    }
    object
}

fn sort(objects: &mut [Value]) {
    objects.sort_by(|a, b| [meta(a, "namespace"), meta(a, "name")].cmp(&[meta(b, "namespace"), meta(b, "name")]));
}

/// The live object with the wanted one's fields in place of its own. Metadata is merged, and owners are added.
fn merged(live: &Value, wanted: &Value, owners: &[&str]) -> Value {
    let mut object = live.clone();
    let is_accounts_own = |field: &str| wanted["kind"] == "ServiceAccount" && live.get(field).is_some();
    for (field, value) in entries(wanted).filter(|(field, _)| *field != "metadata" && !is_accounts_own(field)) {
        object[field] = value.clone();
    }
    for part in ["labels", "annotations"] {
        extend(&mut object, &["metadata", part], &wanted["metadata"][part]);
    }
    let added = items(wanted, "/metadata/ownerReferences");
    let stays = |it: &&Value| {
        let is_gone = it["kind"] == crate::bundle::CSV && !owners.iter().any(|uid| it["uid"] == *uid);
        !is_gone && added.iter().all(|new| new["kind"] != it["kind"] || new["name"] != it["name"])
    };
    let all = items(live, "/metadata/ownerReferences").iter().filter(stays).chain(added);
    object["metadata"]["ownerReferences"] = all.cloned().collect();
    object
}

impl<P: Platform> Api<P> {
    pub fn new(platform: P) -> Self {
        Self { platform, cache: BTreeMap::new(), stale: BTreeMap::new(), used: BTreeSet::new() }
    }

    pub fn end_pass(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.cache.retain(|read, _| used.contains(read));
        self.stale.retain(|read, _| used.contains(read));
        self.platform.follow(&used);
    }

    /// Waits until something changes that the last pass read.
    pub async fn changed(&mut self) {
        for change in self.platform.changes().await {
            self.forget(&change);
        }
    }

    fn forget(&mut self, changed: &Read) {
        let is_one = !changed.name.is_empty() && changed.namespace.is_empty() != changed.resource.namespaced;
        self.cache.retain(|read, _| {
            if !read.overlaps(changed) {
                return true;
            }
            let stale = self.stale.entry(read.clone()).or_default();
            stale.insert(Read { resource: read.resource.clone(), ..changed.clone() });
            is_one && read.name.is_empty() && stale.len() <= MAX_STALE
        });
        self.stale.retain(|read, _| self.cache.contains_key(read));
    }

    /// Brings a cached list up to date, object by object.
    async fn refresh(&mut self, list: &Read) -> Done {
        while let Some(at) = self.stale.get(list).and_then(|stale| stale.first().cloned()) {
            let found = self.platform.get(&at).await?.map(slim);
            self.stale.get_mut(list).and_then(BTreeSet::pop_first);
            if let Some(all) = self.cache.get_mut(list).map(Arc::make_mut) {
                all.retain(|it| meta(it, "name") != at.name || meta(it, "namespace") != at.namespace);
                all.extend(found);
                sort(all);
            }
        }
        Ok(())
    }

    async fn read(&mut self, at: Read) -> Done<Arc<Vec<Value>>> {
        self.used.insert(at.clone());
        self.refresh(&at).await?;
        if let Some(known) = self.cache.get(&at) {
            return Ok(known.clone());
        }
        let mut found = match (at.name.is_empty(), at.resource.namespaced && at.namespace.is_empty()) {
            (true, _) => self.platform.list(&at).await?,
            (false, true) => {
                self.platform.select(&at, ("fieldSelector", &format!("metadata.name={}", at.name))).await?
            }
            (false, false) => Vec::from_iter(self.platform.get(&at).await?),
        };
        sort(&mut found);
        Ok(self.cache.entry(at).or_insert(Arc::new(found.into_iter().map(slim).collect())).clone())
    }

    pub async fn list(&mut self, resource: &Resource, namespace: &str) -> Done<Arc<Vec<Value>>> {
        self.read(Read::new(resource, namespace, "")).await
    }

    pub async fn named_anywhere(&mut self, resource: &Resource, name: &str) -> Done<Arc<Vec<Value>>> {
        self.read(Read::new(resource, "", name)).await
    }

    /// Null if it is absent, or if no object could have that name.
    pub async fn get(&mut self, resource: &Resource, namespace: &str, name: &str) -> Done<Value> {
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) || resource.namespaced && namespace.is_empty() {
            return Ok(Value::Null);
        }
        let found = self.read(Read::new(resource, if resource.namespaced { namespace } else { "" }, name)).await?;
        Ok(found.first().cloned().unwrap_or_default())
    }

    pub async fn create(&mut self, Wanted { resource, object }: &Wanted) -> Done<Value> {
        let at = place(resource, object);
        self.forget(&at);
        let created = self.platform.create(&at, object).await?;
        tracing::debug!(kind = resource.kind, namespace = at.namespace, name = meta(&created, "name"), "created");
        Ok(slim(created))
    }

    pub async fn update(&mut self, resource: &Resource, object: &Value) -> Done<Value> {
        let at = place(resource, object);
        self.forget(&at);
        self.platform.update(&at, object).await.map(slim)
    }

    /// Writes only a change. `stamp` is the field that says when the status last changed, if it has one.
    pub async fn set_status(
        &mut self,
        resource: &Resource,
        live: &Value,
        mut status: Value,
        stamp: Option<(&str, Time)>,
    ) -> Done<Value> {
        stamp.iter().for_each(|(field, _)| status[field] = live["status"][field].clone());
        status.as_object_mut().into_iter().for_each(|fields| {
            fields.retain(|_, it| !it.is_null() && it != "" && it.as_array().is_none_or(|all| !all.is_empty()))
        });
        // OLM's own CRDs, if an earlier OLM left them, drop this field.
        let mut as_stored = status.clone();
        if live["status"]["observedGeneration"].is_null() {
            unset(&mut as_stored, &["observedGeneration"]);
        }
        if live["status"] == as_stored {
            return Ok(live.clone());
        }
        stamp.iter().for_each(|(field, now)| status[field] = json!(now));
        let (at, mut object) = (place(resource, live), live.clone());
        object["status"] = status;
        self.forget(&at);
        self.platform.update_status(&at, &object).await.map(slim)
    }

    pub async fn delete(&mut self, resource: &Resource, object: &Value) -> Done {
        let at = place(resource, object);
        self.forget(&at);
        match self.platform.delete(&at, meta(object, "uid")).await {
            Err(error) if error.failure != Failure::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates or updates it, and says whether it is new.
    pub async fn put(&mut self, wanted: &Wanted) -> Done<bool> {
        let Wanted { resource, object } = wanted;
        let live = self.get(resource, meta(object, "namespace"), meta(object, "name")).await?;
        if live.is_null() {
            return self.create(wanted).await.map(|_| true);
        }
        let csvs = self.list(&Resource::csvs(), "").await?;
        let owners = Vec::from_iter(csvs.iter().map(|csv| meta(csv, "uid")));
        self.update(resource, &merged(&live, object, &owners)).await.map(|_| false)
    }

    /// Like [`Api::put`], but only if it differs.
    pub async fn ensure(&mut self, wanted: &Wanted) -> Done {
        let mut wanted = wanted.clone();
        *slot(&mut wanted.object, &["metadata", "annotations", APPLIED]) = hash(&wanted.object).into();
        let live = self.get(&wanted.resource, meta(&wanted.object, "namespace"), meta(&wanted.object, "name")).await?;
        if covers(&live, &wanted.object) { Ok(()) } else { self.put(&wanted).await.map(drop) }
    }
}
