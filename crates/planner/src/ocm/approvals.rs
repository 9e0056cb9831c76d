//! Approves a cluster's InstallPlans: a view of the Subscription, a view of its plan, then an action.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::resources::Policy;
use waveguide_api::resources::ocm::{ManagedClusterAction, ManagedClusterView, RNAME};
use waveguide_api::{Key, Object, names};
use waveguide_policy::operators::{Ask, Wish, needs_approval, refusal};

use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Owned;
use super::views::Seen;
use super::write::{Chores, Wanted};
use crate::cgu;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subscription {
    kind: String,
    pub name: String,
    pub namespace: String,
    api_version: String,
    #[serde(skip)]
    wish: Wish,
}

/// `content` is an entry of `status.managedPoliciesContent`.
pub fn subscriptions(content: Option<&String>, policy: Option<&Policy>) -> Vec<Subscription> {
    let mut all: Vec<Subscription> = content.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    all.retain(|it| it.kind == "Subscription" && !it.name.is_empty() && !it.namespace.is_empty());
    for it in &mut all {
        let stated = policy.and_then(|policy| cgu::stated_subscription(policy, &it.namespace, &it.name));
        // The root policy does not show what a template gives.
        it.wish = Some(Wish::of(&stated.unwrap_or_default()))
            .filter(|wish| !matches!(wish, Wish::UpTo(csv) if csv.contains("{{")))
            .unwrap_or_default();
    }
    all
}

impl Chores {
    /// For the Subscriptions of one policy. Adds to `views` those that it needs.
    pub(super) fn approve(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        cluster: &str,
        all: &[Subscription],
        views: &mut BTreeSet<Key>,
    ) {
        let seen = Vec::from_iter(all.iter().filter_map(|it| self.view(mirror, namer, cluster, it, views)));
        for (subscription, plan) in seen.iter().filter(|(_, plan)| needs_approval(plan)) {
            let is_here = |namespace: &Value| *namespace == subscription["metadata"]["namespace"];
            let asks = all.iter().filter(|it| is_here(&it.namespace.as_str().into()));
            let asks = Vec::from_iter(asks.map(|it| Ask {
                namespace: it.namespace.clone(),
                name: it.name.clone(),
                wish: it.wish.clone(),
                is_enforced: true,
            }));
            let neighbours = Vec::from_iter(
                seen.iter().map(|(it, _)| it).filter(|it| is_here(&it["metadata"]["namespace"])).cloned(),
            );
            let name = subscription["status"]["installplan"]["name"].as_str().unwrap_or_default();
            // Without a currentCSV nothing tells whose a CSV is, and the plan is approved as TALM would.
            match refusal(plan, subscription, &neighbours, &Vec::from_iter(&asks))
                .filter(|_| subscription["status"]["currentCSV"].is_string())
            {
                Some(why) => {
                    self.hindrance =
                        Some(format!("the InstallPlan {name} of the cluster {cluster} is not approved, as {why}"))
                }
                None => self.act(mirror, namer, &Key::new(cluster, name), plan),
            }
        }
    }

    /// The Subscription, and the plan that it waits for or else null.
    fn view(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        cluster: &str,
        subscription: &Subscription,
        views: &mut BTreeSet<Key>,
    ) -> Option<(Value, Value)> {
        let mut look = |name: &str, desired: &str, scope: Value| {
            let key = Key::new(cluster, name);
            views.insert(key.clone()).then(|| self.look(mirror, namer, &key, desired, scope)).flatten()
        };
        let desired = namer.subscription_view(&subscription.name);
        let group = waveguide_policy::group_of(&subscription.api_version);
        let resource = format!("Subscription.{group}");
        let scope = json!({"resource": resource, "name": subscription.name, "namespace": subscription.namespace});
        let found = look(&namer.recorded(&desired)?, &desired.name, scope)?;

        // The name comes from the cluster, and goes into a URL.
        let name = found["status"]["installplan"]["name"].as_str().filter(|name| names::dns_subdomain(name).is_ok());
        let plan = name.filter(|_| found["status"]["state"] == "UpgradePending").and_then(|name| {
            look(
                name,
                name,
                json!({"resource": "InstallPlan", "name": name, "namespace": found["metadata"]["namespace"].as_str()?}),
            )
        });
        Some((found, plan.unwrap_or_default()))
    }

    fn act(&mut self, mirror: &Mirror, namer: Namer, key: &Key, plan: &Value) {
        if mirror.actions.get(key).is_none() {
            let template = json!({
                "apiVersion": "operators.coreos.com/v1alpha1",
                "kind": "InstallPlan",
                "metadata": {"name": key.name, "resourceVersion": plan["metadata"]["resourceVersion"]},
                "spec": {"approval": "Manual", "approved": true, "clusterServiceVersionNames": plan["spec"]["clusterServiceVersionNames"]},
            });
            let kube =
                json!({"resource": "installplan", "namespace": plan["metadata"]["namespace"], "template": template});
            let wanted = Wanted { key, labels: &namer.action_labels(), annotation: None, starts: true };
            self.put(None::<&ManagedClusterAction>, wanted, json!({"spec": {"actionType": "Update", "kube": kube}}));
        }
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
        let Seen::Found(found) = Seen::of(stored) else { return None };
        // The result may still be of the scope that the view had before.
        let is_stale = ["name", "namespace"]
            .iter()
            .any(|field| found["metadata"][field].is_string() && !is_about(&found["metadata"], &[field]));
        (!is_stale).then_some(found)
    }
}
