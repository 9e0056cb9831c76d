//! Removing what has left a source. It runs only after every write of the commit has worked.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::git::{APPROVE_PRUNE, PendingPrune};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, digest};
use waveguide_gitops::sync::{self, Syncer};
use waveguide_gitops::{admit, site};

use super::desired::Desired;
use super::sync::{Halt, Held, Sync, store_failed, title};

impl Sync<'_> {
    /// `gone` is what the source holds and the commit lacks. Gives how many were removed.
    pub(super) async fn prune(
        &mut self,
        desired: &Desired,
        syncer: &Syncer<'_>,
        gone: Held,
        warnings: &mut Vec<String>,
    ) -> Result<usize, Halt> {
        let (mut doomed, sites) = (Vec::new(), BTreeSet::from_iter(&desired.sites));
        for ((kind, key), text) in gone {
            let live: Value = serde_json::from_str(text.get()).unwrap_or_default();
            let Some(kind) =
                KINDS.iter().find(|it| it.kind == kind).filter(|_| live["metadata"]["deletionTimestamp"].is_null())
            else {
                continue;
            };
            // A site that moves from a SiteConfig to a ClusterInstance keeps its agent.
            let is_site = kind.is::<ManagedCluster>()
                && (sites.contains(&key.name)
                    || self.shared.tables.sites.all().iter().any(|it| it.spec.cluster_name == key.name));
            let mut release = syncer.release(&live);
            if is_site {
                release["metadata"]["annotations"][site::CREATED] = "true".into();
            }
            match syncer.keeps(&live) || is_site || kind.is::<GitSource>() && key.name == syncer.name {
                true => {
                    _ = self
                        .call(Method::PATCH, &kind.path(&key.namespace, &key.name), &release)
                        .await
                        .map_err(store_failed)?
                }
                false => doomed.push((kind, key, live["metadata"]["uid"].clone(), release)),
            }
        }
        let is_too_many = sync::needs_approval(
            &self.source.spec,
            doomed.iter().map(|(kind, ..)| kind.kind),
            desired.objects.iter().map(|it| it.kind.kind),
        );
        let id = digest(String::from_iter(doomed.iter().map(|(.., uid, _)| uid.to_string())))[..12].to_owned();
        if is_too_many && self.source.annotation(APPROVE_PRUNE) != Some(&id) {
            let objects = doomed.iter().take(100).map(|(kind, key, ..)| title(kind, key)).collect();
            self.status.pending_prune = Some(PendingPrune { id, count: doomed.len(), objects });
            return Ok(0);
        }
        doomed.sort_by_key(|(kind, key, ..)| std::cmp::Reverse(admit::place(kind, key)));
        let mut pruned = 0;
        for (kind, key, uid, release) in doomed {
            let path = kind.path(&key.namespace, &key.name);
            if let Some(why) = self.tenant(kind, &key).await.map_err(store_failed)? {
                warnings.push(format!("{} has left the repository, and stays because {why}", title(kind, &key)));
                self.call(Method::PATCH, &path, &release).await.map_err(store_failed)?;
                continue;
            }
            self.call(Method::DELETE, &path, &json!({"preconditions": {"uid": uid}})).await.map_err(store_failed)?;
            self.audit("delete", kind, &key);
            pruned += 1;
        }
        self.status.pending_prune = None;
        Ok(pruned)
    }

    /// Why deleting a Namespace might take more than this source's objects with it.
    async fn tenant(&self, kind: &Kind, key: &Key) -> kube::Result<Option<String>> {
        if !kind.is::<Namespace>() {
            return Ok(None);
        } else if self.shared.store.is_none() {
            return Ok(Some("on Kubernetes it may hold what the hub cannot see".into()));
        } else if ["default", ZTP_NAMESPACE].contains(&key.name.as_str()) {
            return Ok(Some("the hub uses it".into()));
        }
        for inner in KINDS.iter().filter(|inner| inner.is_namespaced() && sync::is_synced(inner)) {
            let listed = self.call(Method::GET, &inner.path(&key.name, ""), &Value::Null).await?.unwrap_or_default();
            let mut staying = listed["items"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["metadata"]["deletionTimestamp"].is_null());
            if let Some(name) = staying.find_map(|it| it["metadata"]["name"].as_str()) {
                return Ok(Some(format!("it holds the {} {name}", inner.kind)));
            }
        }
        Ok(None)
    }
}
