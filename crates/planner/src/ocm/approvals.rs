//! Approves a cluster's InstallPlans: a view of the Subscription, a view of its plan, then an action.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::resources::ocm::{ManagedClusterAction, ManagedClusterView, RNAME};
use waveguide_api::{Condition, Key, Object, names};

use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Owned;
use super::write::{Chores, Wanted};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subscription {
    kind: String,
    pub name: String,
    namespace: String,
    api_version: String,
}

/// `content` is an entry of `status.managedPoliciesContent`.
pub fn subscriptions(content: Option<&String>) -> Vec<Subscription> {
    let mut all: Vec<Subscription> = content.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    all.retain(|it| it.kind == "Subscription" && !it.name.is_empty() && !it.namespace.is_empty());
    all
}

impl Chores {
    /// Adds to `views` those that it needs.
    pub(super) fn approve(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        cluster: &str,
        subscription: &Subscription,
        views: &mut BTreeSet<Key>,
    ) -> Option<()> {
        let mut look = |name: &str, desired: &str, scope: Value| {
            let key = Key::new(cluster, name);
            views.insert(key.clone()).then(|| self.look(mirror, namer, &key, desired, scope)).flatten()
        };
        let desired = namer.subscription_view(&subscription.name);
        let group = subscription.api_version.split_once('/').map_or("", |(group, _)| group);
        let resource = format!("Subscription.{group}");
        let scope = json!({"resource": resource, "name": subscription.name, "namespace": subscription.namespace});
        let found = look(&namer.recorded(&desired)?, &desired.name, scope)?;

        // The name comes from the cluster, and goes into a URL.
        let name = found["status"]["installplan"]["name"].as_str().filter(|name| names::dns_subdomain(name).is_ok());
        let name = name.filter(|_| found["status"]["state"] == "UpgradePending")?;
        let scope =
            json!({"resource": "InstallPlan", "name": name, "namespace": found["metadata"]["namespace"].as_str()?});
        let plan = look(name, name, scope)?;

        let key = Key::new(cluster, name);
        if plan["spec"]["approval"] == "Manual"
            && plan["spec"]["approved"] != true
            && mirror.actions.get(&key).is_none()
        {
            let template = json!({
                "apiVersion": "operators.coreos.com/v1alpha1",
                "kind": "InstallPlan",
                "metadata": {"name": name, "resourceVersion": plan["metadata"]["resourceVersion"]},
                "spec": {"approval": "Manual", "approved": true, "clusterServiceVersionNames": plan["spec"]["clusterServiceVersionNames"]},
            });
            let kube =
                json!({"resource": "installplan", "namespace": plan["metadata"]["namespace"], "template": template});
            let wanted = Wanted { key: &key, labels: &namer.action_labels(), annotation: None, starts: true };
            self.put(None::<&ManagedClusterAction>, wanted, json!({"spec": {"actionType": "Update", "kube": kube}}));
        }
        Some(())
    }

    /// Keeps a view as it should be, and gives what it has found.
    fn look(&mut self, mirror: &Mirror, namer: Namer, key: &Key, desired: &str, scope: Value) -> Option<Value> {
        let (stored, rname) = (mirror.views.get(key), format!("{}/{desired}", key.namespace));
        let wanted = Wanted { key, labels: &namer.labels(), annotation: Some((RNAME, &rname)), starts: false };
        let is_about = |it: &Value, fields: &[&str]| fields.iter().all(|field| it[field] == scope[field]);
        let is_right = |view: &&ManagedClusterView| {
            view.spec.get("scope").is_some_and(|it| is_about(it, &["resource", "name", "namespace"]))
        };
        if !stored
            .filter(is_right)
            .is_some_and(|it| it.owner().as_ref() == Some(&self.owner) && it.annotation(RNAME) == Some(&rname))
        {
            self.overwrite(stored, wanted, json!({"spec": {"scope": scope}}));
            return None;
        }
        let status = &stored?.status;
        let found = Value::Object(status.result.clone());
        // The result may still be of the scope that the view had before.
        let is_stale = ["name", "namespace"]
            .iter()
            .any(|field| found["metadata"][field].is_string() && !is_about(&found["metadata"], &[field]));
        Condition::find(&status.conditions, "Processing")
            .filter(|it| it.is_true() && !is_stale && !stored.is_some_and(Object::is_deleting))
            .map(|_| found)
    }
}
