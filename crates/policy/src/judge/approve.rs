//! Approving the InstallPlans that a policy's Subscriptions wait for, while a rollout is at that policy.

use serde_json::Value;
use waveguide_api::resources::ObjectId;

use super::Judge;
use super::message::{Judged, Verdict};
use crate::cluster::{ApiError, Cluster, Read, meta};

/// A Subscription that an object template wants.
pub struct Subscribed {
    pub index: usize,
    pub at: Read,
    /// The version that the template's `status` asks for, if any.
    pub version: String,
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn wanted_version(wanted: &Value) -> String {
    text(wanted, "/status/installedCSV").into()
}

/// The plan that a Subscription waits for. One that has the `version` that is wanted waits for nothing.
fn awaited<'a>(subscription: &'a Value, version: &str) -> Option<&'a str> {
    let is_there = !version.is_empty() && text(subscription, "/status/installedCSV") == version;
    let names = ["/status/installPlanRef/name", "/status/installplan/name"].map(|at| text(subscription, at));
    let is_pending = text(subscription, "/status/state") == "UpgradePending" && !is_there;
    names.into_iter().find(|name| is_pending && !name.is_empty())
}

/// A version in the plan that would move one of these Subscriptions, and the name of that one.
fn intruder<'a>(plan: &Value, others: impl IntoIterator<Item = &'a Value>) -> Option<(&'a str, &'a str)> {
    let versions = plan["spec"]["clusterServiceVersionNames"].as_array()?;
    others.into_iter().find_map(|other| {
        let (next, installed) = (text(other, "/status/currentCSV"), text(other, "/status/installedCSV"));
        (next != installed && versions.iter().any(|version| version == next)).then(|| (next, meta(other, "name")))
    })
}

impl<C: Cluster> Judge<'_, C> {
    /// Adds a violation to each template whose plan cannot be approved.
    pub(super) async fn approve(&mut self, outcomes: &mut [Vec<Judged>]) {
        let (Some(granted), own) = (self.terms.approves, std::mem::take(&mut self.subscribed)) else { return };
        for subscribed in &own {
            let refusal = self.approve_one(subscribed, &own, granted).await.unwrap_or_else(|error| {
                self.result.retry = true;
                Some(format!("the InstallPlan of the Subscription {} cannot be approved: {error}", subscribed.at.name))
            });
            outcomes[subscribed.index]
                .extend(refusal.map(|why| Judged::general(Verdict::Fault("InstallPlan not approved", why))));
        }
    }

    async fn approve_one(
        &mut self,
        subscribed: &Subscribed,
        own: &[Subscribed],
        granted: &[ObjectId],
    ) -> Result<Option<String>, ApiError> {
        let (subscription, namespace) =
            (self.cluster.get(&subscribed.at).await?.unwrap_or_default(), &subscribed.at.namespace);
        let Some(name) = awaited(&subscription, &subscribed.version) else { return Ok(None) };
        let Some(plans) = self.cluster.resource(&subscribed.at.resource.api_version, "InstallPlan", true).await? else {
            return Ok(None);
        };
        let (at, all) = (Read::new(&plans, namespace, name), Read { name: String::new(), ..subscribed.at.clone() });
        self.result.reads.extend([at.clone(), all.clone()]);
        let waits = |plan: &Value| plan["spec"]["approval"] == "Manual" && plan["spec"]["approved"] != true;
        let Some(mut plan) = self.cluster.get(&at).await?.filter(waits) else { return Ok(None) };
        let is_allowed = |other: &Value| {
            let name = meta(other, "name");
            match own.iter().find(|it| it.at.namespace == *namespace && it.at.name == name) {
                Some(it) => it.version.is_empty() || text(other, "/status/installedCSV") != it.version,
                None => granted.iter().any(|it| it.metadata.namespace == *namespace && it.metadata.name == name),
            }
        };
        let neighbours = self.cluster.list(&all).await?;
        if let Some((version, other)) = intruder(&plan, neighbours.iter().filter(|other| !is_allowed(other))) {
            return Ok(Some(format!(
                "installplans [{name}] in namespace {namespace} is not approved, as it would also install {version} for the Subscription {other}, which the rollout has not asked for; add that to this policy, or approve the plan by hand"
            )));
        }
        if (self.terms.may_enforce)() {
            plan["spec"]["approved"] = true.into();
            self.cluster.update(&at, &plan).await?;
            self.result.writes.push(at);
        }
        Ok(None)
    }
}
