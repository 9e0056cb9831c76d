//! How an agent that runs on its cluster outlives an image-based upgrade.
//!
//! The pivot boots a new system with the seed's objects, and keeps only the partition of the containers. So the agent
//! keeps a copy of its identity there, and has the Lifecycle Agent apply its own objects as extra manifests.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use waveguide_api::{Key, yaml};
use waveguide_policy::operators::{items, text};
use waveguide_policy::works::WOULD_BE_LOST;
use waveguide_policy::{Cluster, Read, Resource, meta};

use super::Kubernetes;

const CONFIG_MAP: (&str, &str) = ("openshift-lifecycle-agent", "waveguide-agent");
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Clone, Default)]
pub enum Pivot {
    /// The agent runs elsewhere, or somebody else brings it back.
    #[default]
    Unaffected,
    /// It runs in a pod, and has not been set up for this.
    Fatal,
    /// Its Deployment.
    Carries(Key),
}

impl Pivot {
    /// Adds the agent's ConfigMap to the upgrade that is about to be applied.
    pub(super) fn prepare(&self, upgrade: &mut Value, live: Option<&Value>) {
        let own = json!({"name": CONFIG_MAP.1, "namespace": CONFIG_MAP.0});
        let is_listed = |object: &Value| items(object, "/spec/extraManifests").contains(&own);
        // The list cannot change once the preparation has begun.
        let has_begun = live.filter(|it| text(it, "/spec/stage") != "Idle" || text(upgrade, "/spec/stage") != "Prep");
        if !is_listed(upgrade) && has_begun.map_or(matches!(self, Self::Carries(_)), is_listed) {
            upgrade["spec"]["extraManifests"] =
                items(upgrade, "/spec/extraManifests").iter().cloned().chain([own]).collect();
        }
    }
}

/// Without what belongs to this cluster's present life.
fn portable(mut object: Value) -> Value {
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    let is_derived = |key: &str| key.contains("kubernetes.io/") || key.starts_with("openshift.io/");
    metadata
        .get_mut("annotations")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|all| all.retain(|key, _| !is_derived(key)));
    object["metadata"] = metadata.into();
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !["status", "secrets"].contains(&key.as_str())));
    object
}

impl Kubernetes {
    async fn need(&mut self, resource: Resource, namespace: &str, name: &str) -> Result<Value> {
        let found = self.get(&Read::new(&resource, namespace, name)).await?;
        found.with_context(|| {
            format!("the agent {WOULD_BE_LOST}: there is no {} {}", resource.kind, Key::new(namespace, name))
        })
    }

    /// Writes the ConfigMap, from the agent's objects as they are now. It holds no Secret.
    pub(super) async fn pack_for_pivot(&mut self) -> Result<()> {
        ensure!(
            !matches!(self.pivot, Pivot::Fatal),
            "the agent {WOULD_BE_LOST}; install it with `waveguide agent manifest --image-based`"
        );
        let Pivot::Carries(Key { namespace, name }) = self.pivot.clone() else { return Ok(()) };
        let deployment = self.need(Resource::deployments(), &namespace, &name).await?;
        let account = text(&deployment, "/spec/template/spec/serviceAccountName").to_owned();
        let mut all = vec![self.need(Resource::namespaces(), "", &namespace).await?];
        all.push(self.need(Resource::regular("v1", "ServiceAccount", true), &namespace, &account).await?);
        let is_ours =
            |it: &Value| it["kind"] == "ServiceAccount" && it["name"] == *account && it["namespace"] == *namespace;
        for binding in self.list(&Read::new(&Resource::regular(RBAC, "ClusterRoleBinding", false), "", "")).await? {
            if items(&binding, "/subjects").iter().any(is_ours) {
                let role = self
                    .need(Resource::regular(RBAC, "ClusterRole", false), "", text(&binding, "/roleRef/name"))
                    .await?;
                let is_built_in = role["metadata"]["labels"].get("kubernetes.io/bootstrapping").is_some();
                all.extend((!is_built_in).then_some(role).into_iter().chain([binding]));
            }
        }
        all.push(deployment);
        let entry = |(index, object): (usize, Value)| {
            (
                format!("{index:02}-{}.yaml", text(&object, "/kind").to_lowercase()),
                Value::from(yaml::write(&portable(object))),
            )
        };
        let at = Read::new(&Resource::regular("v1", "ConfigMap", true), CONFIG_MAP.0, CONFIG_MAP.1);
        let fresh =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": at.name, "namespace": at.namespace}});
        let mut object = self.get(&at).await?.unwrap_or(fresh);
        object["data"] = all.into_iter().enumerate().map(entry).collect();
        match meta(&object, "uid") {
            "" => self.create(&at, &object).await?,
            _ => self.update(&at, &object).await?,
        };
        Ok(())
    }
}
