//! A Subscription's way to a running operator: approving its InstallPlans, and saying when it has arrived.

use serde_json::Value;

use super::Judge;
use super::message::{Judged, Verdict};
use crate::cluster::{ApiError, Cluster, Read, Resource, meta};
use crate::operators::*;

/// A Subscription that an object template wants.
pub struct Subscribed {
    pub index: usize,
    pub at: Read,
    pub wish: Wish,
    /// The template's `status` asks for an installed operator.
    pub awaits_status: bool,
}

impl Subscribed {
    pub fn new(index: usize, at: &Read, wanted: &Value) -> Self {
        let awaits_status =
            wanted["status"]["state"] == "AtLatestKnown" || !text(wanted, "/status/installedCSV").is_empty();
        Self { index, at: at.clone(), wish: Wish::of(wanted), awaits_status }
    }
}

impl<C: Cluster> Judge<'_, C> {
    /// Null if it is absent, or has no name.
    pub(super) async fn peek(&mut self, resource: &Resource, namespace: &str, name: &str) -> Result<Value, ApiError> {
        if name.is_empty() || resource.namespaced && namespace.is_empty() {
            return Ok(Value::Null);
        }
        let at = Read::new(resource, namespace, name);
        let found = self.cluster.get(&at).await;
        self.result.reads.insert(at);
        Ok(found?.filter(|it| !is_copy(it)).unwrap_or_default())
    }

    pub(super) async fn all_in(&mut self, resource: &Resource, namespace: &str) -> Result<Vec<Value>, ApiError> {
        let at = Read::new(resource, namespace, "");
        self.result.reads.insert(at.clone());
        self.cluster.list(&at).await
    }

    pub(super) async fn serves(&mut self, resource: &Resource) -> Result<bool, ApiError> {
        Ok(self.cluster.resource(&resource.api_version, &resource.kind, true).await?.is_some())
    }

    pub(super) async fn flow(&mut self, Read { resource, namespace, name }: &Read) -> Result<Flow, ApiError> {
        let first = self.peek(resource, namespace, name).await?;
        let [source, home] = ["/spec/source", "/spec/sourceNamespace"].map(|at| text(&first, at));
        let catalog = match self.peek(&Resource::catalog_sources(), home, source).await {
            Err(error) if error.failure == crate::Failure::Forbidden => Value::Null,
            found => found?,
        };
        // A catalog counts as read only once its Subscriptions are resolved, so they must be looked at after it.
        let subscription = self.peek(resource, namespace, name).await?;
        let csv = self.peek(&Resource::csvs(), namespace, text(&subscription, "/status/installedCSV")).await?;
        let replaced = Some(text(&csv, "/spec/replaces")).filter(|old| *old != meta(&csv, "name"));
        let predecessor = self.peek(&Resource::csvs(), namespace, replaced.unwrap_or_default()).await?;
        let plan =
            self.peek(&Resource::install_plans(), namespace, awaited_plan(&subscription).unwrap_or_default()).await?;
        let others = if has_requirements(&csv) { self.all_in(&Resource::csvs(), namespace).await? } else { Vec::new() };
        Ok(Flow { dependencies: dependencies(&csv, others), subscription, catalog, csv, predecessor, plan })
    }

    /// Approves the plan that the Subscription waits for, or says why that may not be.
    pub(super) async fn approve(&mut self, flow: &Flow) -> Result<Option<String>, ApiError> {
        let (namespace, name) = (meta(&flow.plan, "namespace"), meta(&flow.plan, "name"));
        if !needs_approval(&flow.plan) {
            return Ok(None);
        }
        let Some(others) = self.terms.asks else {
            self.result.has_refused = true;
            return Ok(None);
        };
        let neighbours = self.all_in(&Resource::subscriptions(), namespace).await?;
        let asks = Vec::from_iter(self.result.asks.iter().chain(others).filter(|it| it.namespace == namespace));
        if let Some(why) = refusal(&flow.plan, &flow.subscription, &neighbours, &asks) {
            self.result.has_refused = true;
            return Ok(Some(format!("installplans [{name}] in namespace {namespace} is not approved, as {why}")));
        }
        // An approval outlasts the grant, so a plan that cannot run now would run at some time that nobody chose.
        let mut can_run = flow.csv.is_null() || flow.own_ailment().is_none();
        if flow.csv["status"]["phase"] == "Failed" {
            let groups = self.all_in(&Resource::operator_groups(), namespace).await?;
            can_run = groups.iter().any(|group| group["spec"]["upgradeStrategy"] == FAIL_FORWARD);
        }
        if can_run && (self.terms.may_enforce)() {
            let (at, mut plan) = (Read::new(&Resource::install_plans(), namespace, name), flow.plan.clone());
            plan["spec"]["approved"] = true.into();
            self.cluster.update(&at, &plan).await?;
            self.result.writes.push(at);
        }
        Ok(None)
    }

    /// Why the Subscription may have further to go, or may not know yet.
    pub(super) fn unsettled(&mut self, flow: &Flow, wish: &Wish) -> Option<String> {
        let (is_watched, now) = (self.terms.is_watched(), self.terms.now);
        flow.shortfall(wish, is_watched)
            .or_else(|| flow.doubt(wish, is_watched, now).inspect(|_| self.result.retry = true))
    }

    /// Adds a violation to each object template whose operator is not there yet.
    pub(super) async fn follow_subscriptions(&mut self, outcomes: &mut [Vec<Judged>]) {
        let all = std::mem::take(&mut self.subscribed);
        self.result.asks.extend(all.iter().map(|Subscribed { at, wish, .. }| Ask {
            namespace: at.namespace.clone(),
            name: at.name.clone(),
            wish: wish.clone(),
            is_enforced: true,
        }));
        let is_watched = self.terms.is_watched();
        for subscribed in all.iter().filter(|it| it.awaits_status || is_watched) {
            let is_met = outcomes[subscribed.index].iter().all(|judged| judged.verdict.passes());
            let verdict = self.follow(subscribed, is_met).await.unwrap_or_else(|error| {
                self.result.retry = true;
                let text =
                    format!("the operator of the Subscription {} cannot be followed: {error}", subscribed.at.name);
                Some(Verdict::Fault("api error", text))
            });
            outcomes[subscribed.index].extend(verdict.map(Judged::general));
        }
    }

    async fn follow(
        &mut self,
        Subscribed { at, wish, .. }: &Subscribed,
        is_met: bool,
    ) -> Result<Option<Verdict>, ApiError> {
        let flow = self.flow(at).await?;
        let is_held_back = next_csv(&flow.subscription).is_some() && flow.allowed_next(wish).is_none();
        // One that has what was asked for leaves its next plan alone, and that is no fault.
        let is_content = is_held_back && !flow.is_short(wish);
        if self.terms.is_awaited
            && !is_content
            && let Some(why) = self.approve(&flow).await?
        {
            return Ok(Some(Verdict::Fault("InstallPlan not approved", why)));
        }
        // Files and simulated clusters have a status without the objects that it stands for.
        let is_nominal = flow.installed().is_empty() && flow.subscription["status"]["state"] == "AtLatestKnown";
        let has_no_csvs = !self.cluster.is_live() || !self.serves(&Resource::csvs()).await?;
        if flow.subscription.is_null() || flow.csv.is_null() && (is_nominal || has_no_csvs) {
            return Ok(None);
        }
        let trouble = || troubles(&flow.subscription).next().filter(|_| !is_met).map(describe);
        let text = flow.ailment().or_else(|| self.unsettled(&flow, wish)).or_else(trouble);
        Ok(text.map(|text| Verdict::Fault("Operator not ready", text)))
    }
}
