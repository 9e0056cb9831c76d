//! A Subscription's status. Every condition is worked out afresh on each pass, so none outlasts its cause.

use serde_json::{Value, json};
use waveguide_api::{Condition, Time};
use waveguide_policy::meta;
use waveguide_policy::operators::{is_manual, items, text};

use super::catalogs::{Source, offered};
use super::csvs::phase_of;
use super::json::{conditions, extend, pick, reference};
use super::plans::package_in;
use crate::resolve::{Installed, Remark};

/// What a pass found in one namespace.
#[derive(Default)]
pub struct Standing<'a> {
    pub subscriptions: &'a [Value],
    pub sources: &'a [&'a Source],
    pub installed: &'a [Installed],
    pub csvs: &'a [Value],
    pub fails_forward: bool,
    /// Why nothing was resolved.
    pub failure: Option<Condition>,
    pub remarks: Vec<(&'a str, Remark)>,
    /// What is to be installed.
    pub lookups: Vec<Value>,
    /// Why that has no plan yet.
    pub unpacking: Option<Condition>,
    pub plan: Option<&'a Value>,
    pub plans: &'a [Value],
}

impl Standing<'_> {
    pub fn of(&self, subscription: &Value, now: Time) -> Value {
        let (package, old) = (text(subscription, "/spec/name"), &subscription["status"]);
        let installed = self.installed.iter().find(|it| it.properties.package == package).map_or("", |it| &it.name);
        let target = |lookups: &[Value]| {
            lookups.iter().find(|it| package_in(it) == package).map(|it| text(it, "/identifier").to_owned())
        };
        let planned = |plan: &Value| target(items(plan, "/status/bundleLookups")).filter(|csv| csv != installed);
        let last = self.plans.iter().find(|it| it["metadata"]["uid"] == old["installPlanRef"]["uid"]);
        // While nothing can be resolved, an open plan stays what it waits for.
        let open = last.filter(|_| self.failure.as_ref().is_some_and(|it| it.reason != "ConstraintsNotSatisfiable"));
        let plan = self.plan.or(open.filter(|it| it["status"]["phase"] != "Complete"));
        let next = plan.and_then(planned).or_else(|| target(&self.lookups));
        // Dependencies may be due although no Subscription moves.
        let is_subscribed =
            |lookup: &Value| self.subscriptions.iter().any(|it| it["spec"]["name"] == package_in(lookup));
        let is_shared = !self.lookups.is_empty() && !self.lookups.iter().any(is_subscribed);
        let plan = plan.filter(|plan| is_shared || planned(plan).is_some());

        let mut found = vec![self.catalog_health()];
        found.extend(self.failure.clone());
        found.extend(self.unpacking.clone().filter(|_| next.is_some() || is_shared));
        found.extend(self.remarks.iter().filter(|(name, _)| *name == meta(subscription, "name")).map(|(_, remark)| {
            match remark {
                Remark::Unreadable(why) => Condition::new("ResolutionFailed", true, "ErrorPreventedResolution", why),
                Remark::NoPath(why) => Condition::new("NoUpgradePath", true, "NoPathFromInstalledCSV", why),
                Remark::Withheld(why) => Condition::new("UpgradeWithheld", true, "WouldBreakRequirement", why),
            }
        }));
        found.extend(plan.and_then(|plan| self.progress(plan, subscription)));
        found.extend(self.deprecations(subscription, installed));

        let has_failed = plan.is_some_and(|it| it["status"]["phase"] == "Failed")
            || next.is_none() && self.csvs.iter().any(|it| meta(it, "name") == installed && phase_of(it) == "Failed");
        let state = match &next {
            _ if has_failed && self.fails_forward => "UpgradeFailed",
            Some(_) => "UpgradePending",
            None if installed.is_empty() => "",
            None => "AtLatestKnown",
        };
        let mut status = json!({
            "state": state, "installedCSV": installed, "currentCSV": next.as_deref().unwrap_or(installed),
            "observedGeneration": subscription["metadata"]["generation"], "conditions": conditions(subscription, found, now),
            "catalogHealth": Vec::from_iter(self.sources.iter().map(|it| health(it, old, now))),
        });
        let has_installed =
            |plan: &&Value| items(plan, "/spec/clusterServiceVersionNames").iter().any(|it| it == installed);
        if let Some(plan) = plan.or(self.plans.iter().find(has_installed).filter(|_| next.is_none())) {
            let mut legacy = pick(&reference(plan), &["apiVersion", "kind", "name"]);
            legacy["uuid"] = plan["metadata"]["uid"].clone();
            let generation = &plan["spec"]["generation"];
            extend(
                &mut status,
                &[],
                &json!({"installPlanRef": reference(plan), "installplan": legacy, "installPlanGeneration": generation}),
            );
        }
        status
    }

    fn catalog_health(&self) -> Condition {
        let faults =
            self.sources.iter().filter_map(|it| Some(format!("{}/{}: {}", it.namespace(), it.name(), it.fault()?.1)));
        let (is_unhealthy, reason, message) = match Vec::from_iter(faults) {
            _ if self.sources.is_empty() => {
                (true, "NoCatalogSourcesFound", "this namespace sees no CatalogSource".into())
            }
            faults if faults.is_empty() => (false, "AllCatalogSourcesHealthy", "all CatalogSources are healthy".into()),
            faults => (true, "UnhealthyCatalogSourceFound", faults.join("; ")),
        };
        Condition::new("CatalogSourcesUnhealthy", is_unhealthy, reason, message)
    }

    fn progress(&self, plan: &Value, subscription: &Value) -> Option<Condition> {
        let (name, phase, message) = (meta(plan, "name"), text(plan, "/status/phase"), text(plan, "/status/message"));
        let message = match phase {
            "Complete" => return None,
            "Failed" => {
                return Some(Condition::new(
                    "InstallPlanFailed",
                    true,
                    "InstallComponentFailed",
                    format!("{name}: {message}"),
                ));
            }
            "RequiresApproval" if is_manual(subscription) => format!("{name} waits for approval"),
            "RequiresApproval" => {
                let manual =
                    Vec::from_iter(self.subscriptions.iter().filter(|it| is_manual(it)).map(|it| meta(it, "name")))
                        .join(", ");
                format!(
                    "{name} waits for approval, as it is for the whole namespace and the Subscription {manual} is Manual"
                )
            }
            _ if message.is_empty() => format!("{name} is being installed"),
            _ => format!("{name}: {message}"),
        };
        Some(Condition::new(
            "InstallPlanPending",
            true,
            if phase.is_empty() { "InstallPlanNotYetReconciled" } else { phase },
            message,
        ))
    }

    fn deprecations(&self, subscription: &Value, installed: &str) -> Vec<Condition> {
        let Some(package) = offered(subscription, self.sources) else { return Vec::new() };
        let channel = text(subscription, "/spec/channel");
        let messages = [
            ("PackageDeprecated", Some(&package.deprecation)),
            ("ChannelDeprecated", package.channels(channel).next().map(|it| &it.deprecation)),
            ("BundleDeprecated", package.bundles.get(installed).map(|it| &it.deprecation)),
        ];
        let found = messages
            .into_iter()
            .filter_map(|(kind, text)| Some(Condition::new(kind, true, kind, text.filter(|it| !it.is_empty())?)));
        let mut found = Vec::from_iter(found);
        let all = Vec::from_iter(found.iter().map(|it| it.message.as_str())).join("; ");
        found.extend((!all.is_empty()).then(|| Condition::new("Deprecated", true, "Deprecated", all)));
        found
    }
}

/// An entry of `status.catalogHealth`.
fn health(source: &Source, old: &Value, now: Time) -> Value {
    let (from, healthy) = (reference(&source.object), source.fault().is_none());
    let same =
        items(old, "/catalogHealth").iter().find(|it| it["catalogSourceRef"] == from && it["healthy"] == healthy);
    same.cloned().unwrap_or(json!({"catalogSourceRef": from, "healthy": healthy, "lastUpdated": now}))
}
