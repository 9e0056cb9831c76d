//! Who the caller is and what it may change. This only spares it a refusal: the API decides.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use waveguide_api::Object;
use waveguide_api::kinds::Kind;
use waveguide_api::protocol::CALLER_PATH;
use waveguide_api::resources::*;
use waveguide_hub::rest;

use crate::Hub;

#[derive(Clone, Default, PartialEq)]
pub struct Rights {
    /// Empty if the server does not say.
    pub name: String,
    /// Only the embedded store has roles.
    pub role: Option<Role>,
    /// Of the kinds that were asked about.
    writable: Vec<&'static str>,
}

impl Rights {
    pub async fn of(hub: &Hub) -> Result<Self> {
        let kinds = [
            Kind::of::<Rollout>(),
            Kind::of::<ClusterGroupUpgrade>(),
            Kind::of::<Image>(),
            Kind::of::<NodeConfig>(),
            Kind::of::<GitSource>(),
        ];
        if hub.info.is_embedded() {
            // An older hub does not say, and refuses what it must.
            let caller: Value =
                rest::unless(404, rest::call(&hub.client, Method::GET, CALLER_PATH, &()).await)?.unwrap_or_default();
            let role: Option<Role> = serde_json::from_value(caller["role"].clone()).ok();
            let writable = kinds.iter().filter(|kind| role.is_none_or(|role| role.allows(kind, true, false)));
            let name = caller["name"].as_str().unwrap_or_default().into();
            return Ok(Self { name, role, writable: writable.map(|kind| kind.kind).collect() });
        }
        let post = async |path: &str, body: Value| rest::call::<Value>(&hub.client, Method::POST, path, &body).await;
        let review = post("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await.unwrap_or_default();
        let name = review["status"]["userInfo"]["username"].as_str().unwrap_or_default();
        let name = name.strip_prefix(&format!("system:serviceaccount:{SYSTEM_NAMESPACE}:")).unwrap_or(name).into();
        // One who may write rollouts only in some namespaces is most likely to where there are some.
        let mut namespaces = std::collections::BTreeSet::from([hub.namespace(&None)]);
        if hub.cache.is_some() {
            namespaces.extend(crate::view::newer::<Rollout>(hub).await?.into_keys().map(|key| key.namespace));
            namespaces
                .extend(crate::view::newer::<ClusterGroupUpgrade>(hub).await?.into_keys().map(|key| key.namespace));
        }
        let mut writable = Vec::new();
        for kind in kinds {
            for namespace in namespaces.iter().take(if kind.is_namespaced() { 20 } else { 1 }) {
                let namespace = if kind.is_namespaced() { namespace.as_str() } else { "" };
                let wish =
                    json!({"verb": "patch", "group": kind.group, "resource": kind.plural, "namespace": namespace});
                let body = json!({"spec": {"resourceAttributes": wish}});
                if post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body).await?["status"]["allowed"]
                    == true
                {
                    writable.push(kind.kind);
                    break;
                }
            }
        }
        Ok(Self { name, role: None, writable })
    }

    pub fn may_write<T: Object>(&self) -> bool {
        self.writable.contains(&T::KIND)
    }

    pub fn is_read_only(&self) -> bool {
        self.writable.is_empty()
    }
}
