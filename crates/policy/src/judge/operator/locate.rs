//! Where an OperatorPolicy's operator is or should be, with what the policy leaves to the package.

use serde_json::{Value, json};
use waveguide_api::resources::OperatorSpec;

use super::Judge;
use crate::cluster::{ApiError, Cluster, Resource, meta};
use crate::operators::{Offer, items, text};

/// Where OLM's own installers put a group for all namespaces.
const DEFAULT_NAMESPACES: [&str; 2] = ["openshift-operators", "operators"];

pub fn stated<'a>(spec: &'a OperatorSpec, field: &str) -> &'a str {
    spec.subscription.get(field).and_then(Value::as_str).unwrap_or_default()
}

pub fn stated_namespace(spec: &OperatorSpec) -> Option<&str> {
    let of_group = spec.operator_group.as_ref().and_then(|group| group.get("namespace")?.as_str());
    [Some(stated(spec, "namespace")), of_group].into_iter().flatten().find(|it| !it.is_empty())
}

/// The policy's part without what is not of the object's `spec`, or is empty.
pub fn spec_of(part: &waveguide_api::resources::Opaque, without: &[&str]) -> Value {
    let kept =
        part.iter().filter(|(field, value)| !without.contains(&field.as_str()) && !value.is_null() && *value != "");
    Value::Object(kept.map(|(field, value)| (field.clone(), value.clone())).collect())
}

fn offer(manifest: &Value) -> Offer {
    let (channels, default) = (items(manifest, "/status/channels"), text(manifest, "/status/defaultChannel"));
    let head = channels.iter().find(|channel| channel["name"] == default).unwrap_or(&json!(null)).clone();
    Offer {
        source: text(manifest, "/status/catalogSource").into(),
        source_namespace: text(manifest, "/status/catalogSourceNamespace").into(),
        default_channel: default.into(),
        channels: channels.iter().map(|channel| text(channel, "/name").into()).collect(),
        suggested_namespace: text(&head, "/currentCSVDesc/annotations/operatorframework.io~1suggested-namespace")
            .into(),
    }
}

impl<C: Cluster> Judge<'_, C> {
    /// The package in the first catalog that fits the policy.
    pub(super) async fn offer(&mut self, spec: &OperatorSpec) -> Result<Option<Offer>, ApiError> {
        let (package, namespace) = (stated(spec, "name"), stated_namespace(spec).unwrap_or("default"));
        let fits = |field: &str, value: &str| ["", value].contains(&stated(spec, field));
        let fits = |it: &Offer| fits("source", &it.source) && fits("sourceNamespace", &it.source_namespace);
        if let Some(offers) = self.cluster.offers(package, namespace) {
            return Ok(offers.into_iter().find(fits));
        }
        let Some(manifests) =
            self.cluster.resource("packages.operators.coreos.com/v1", "PackageManifest", true).await?
        else {
            return Ok(None);
        };
        // They cannot be watched, and the whole list is tens of megabytes. By name, any one catalog answers.
        let named = self.cluster.get(&crate::Read::new(&manifests, namespace, package)).await?;
        if named.as_ref().is_none_or(|manifest| fits(&offer(manifest))) {
            return Ok(named.as_ref().map(offer));
        }
        let all = self.cluster.list(&crate::Read::new(&manifests, namespace, "")).await?;
        Ok(all.iter().filter(|it| meta(it, "name") == package).map(offer).find(fits))
    }

    /// The policy's own, else the one where it is subscribed to, else the package's, else the cluster's usual one.
    pub(super) async fn home(&mut self, spec: &OperatorSpec) -> Result<Option<String>, ApiError> {
        if let Some(namespace) = stated_namespace(spec) {
            return Ok(Some(namespace.into()));
        }
        let subscriptions = self.all_in(&Resource::subscriptions(), "").await?;
        if let [only] = Vec::from_iter(subscriptions.iter().filter(|it| it["spec"]["name"] == stated(spec, "name")))[..]
        {
            return Ok(Some(meta(only, "namespace").into()));
        }
        let Some(offer) = self.offer(spec).await? else { return Ok(None) };
        if !offer.suggested_namespace.is_empty() {
            return Ok(Some(offer.suggested_namespace));
        }
        for name in DEFAULT_NAMESPACES {
            if !self.peek(&Resource::namespaces(), "", name).await?.is_null() {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }
}
