//! One namespace's Subscriptions: resolving them, and keeping exactly one InstallPlan for the result.

use serde_json::{Value, json};
use waveguide_api::Condition;
use waveguide_policy::operators::{PROPERTIES, items, properties_in, text};
use waveguide_policy::{Resource, meta};

use super::catalogs::{Source, offered};
use super::csvs::{is_unfinished, phase_of, successor};
use super::groups::{self, apis};
use super::json::{Wanted, annotation, hash, is_deleting, owner_reference, pick, reference, slot};
use super::plans::has_started;
use super::status::Standing;
use super::{Done, Olm, Platform, steps};
use crate::catalog::Properties;
use crate::property::Requirement;
use crate::resolve::{self, Change, Failure, Installed, Problem, Subscription};

/// The annotation with a hash of what a plan installs, by which the same resolution finds the same plan.
const RESOLUTION: &str = "waveguide.dev/resolution";
/// A Subscription's annotation with the last of its CSVs that succeeded.
const LAST_RUN: &str = "waveguide.dev/last-succeeded";
const HIDE_GLOBAL: &str = "olm.operatorframework.io/exclude-global-namespace-resolution";
const KEPT_PLANS: usize = 5;

/// A CSV that was deleted is installed again as it was. `startingCSV` might take the operator back many versions.
fn subscription(object: &Value, sources: &[&Source]) -> Subscription {
    let [package, channel, source, source_namespace, starting_csv] =
        ["name", "channel", "source", "sourceNamespace", "startingCSV"]
            .map(|field| text(object, &format!("/spec/{field}")).to_owned());
    let (offered, last) = (offered(object, sources), annotation(object, LAST_RUN));
    let is_offered =
        offered.is_some_and(|it| it.channels(&channel).flat_map(|it| it.entries()).any(|entry| entry.name == last));
    let starting_csv = if is_offered { last.into() } else { starting_csv };
    Subscription { name: meta(object, "name").into(), package, channel, source, source_namespace, starting_csv }
}

/// A CSV that came from no catalog is known by its APIs, and by its name in any catalog that has it.
fn installed(csv: &Value, subscriptions: &[Value], sources: &[resolve::Source]) -> Installed {
    let name = meta(csv, "name");
    let stated = Properties::read(&properties_in(&csv["metadata"]["annotations"][PROPERTIES])).ok();
    let properties = stated.filter(|it| !it.package.is_empty()).unwrap_or_else(|| {
        let named = subscriptions
            .iter()
            .find(|it| it["status"]["installedCSV"] == name)
            .map(|it| text(it, "/spec/name").to_owned());
        let mut catalogs = sources.iter().filter_map(|source| source.catalog.as_ref().ok());
        let listed = catalogs.find_map(|catalog| resolve::installed_in(catalog, name)).map(|it| it.properties.package);
        Properties {
            package: named.or(listed).unwrap_or_default(),
            version: text(csv, "/spec/version").parse().ok(),
            provides: apis(csv, "owned"),
            requires: apis(csv, "required").into_iter().map(Requirement::Api).collect(),
            ..Properties::default()
        }
    });
    Installed { name: name.into(), properties }
}

fn lookup(change: &Change, source: &Source) -> Value {
    let Change { bundle, replaces, .. } = change;
    let from = pick(&reference(&source.object), &["name", "namespace"]);
    json!({"identifier": bundle.name, "path": bundle.image, "replaces": replaces, "properties": bundle.properties.json, "catalogSourceRef": from})
}

fn is_final(plan: &Value) -> bool {
    matches!(text(plan, "/status/phase"), "Complete" | "Failed")
}

fn generation(plan: &Value) -> i64 {
    plan["spec"]["generation"].as_i64().unwrap_or(0)
}

impl<P: Platform> Olm<P> {
    pub(super) async fn subscriptions(&mut self, namespace: &str, every_source: &[Source]) -> Done {
        let objects = self.living(&Resource::subscriptions(), namespace).await?;
        let mut plans = self.living(&Resource::install_plans(), namespace).await?;
        plans.sort_by_key(|plan| std::cmp::Reverse(generation(plan)));
        if objects.is_empty() {
            return self.prune(&plans, None).await;
        }
        let (groups, mut csvs) = (self.all_groups().await?, self.csvs_in(namespace).await?);
        let group = groups::only(&groups, namespace);
        let hides_global = group.as_ref().is_ok_and(|it| annotation(&it.object, HIDE_GLOBAL) == "true");
        let is_seen = |it: &&Source| {
            it.namespace() == namespace
                || !hides_global && self.global_namespaces.iter().any(|name| name == it.namespace())
        };
        let sources = Vec::from_iter(every_source.iter().filter(is_seen));
        let subscriptions = Vec::from_iter(objects.iter().map(|it| subscription(it, &sources)));
        let is_subscribed = |source: &Source| {
            subscriptions.iter().any(|it| it.source == source.name() && it.source_namespace == source.namespace())
        };
        if sources.iter().any(|it| it.is_loading() && is_subscribed(it)) {
            return Ok(());
        }
        // Of a chain only the newest counts, so the hop after it is known at once and AtLatestKnown is never said early.
        csvs.retain(|csv| !is_unfinished(csv) && !is_deleting(csv));
        let seen = Vec::from_iter(sources.iter().map(|it| it.seen_from(namespace)));
        let installed = Vec::from_iter(
            csvs.iter().filter(|csv| successor(csv, &csvs).is_none()).map(|csv| installed(csv, &objects, &seen)),
        );
        let problem = Problem { sources: &seen, subscriptions: &subscriptions, installed: &installed };
        let mut standing = Standing {
            subscriptions: &objects,
            sources: &sources,
            installed: &installed,
            csvs: &csvs,
            ..Standing::default()
        };
        let mut plan = plans.iter().find(|plan| has_started(plan)).cloned();
        match group.clone().map(|_| resolve::resolve(problem)) {
            Err((reason, text)) => standing.failure = Some(Condition::new("OperatorGroupUnusable", true, reason, text)),
            Ok(Err(Failure::Prevented(text))) => {
                standing.failure = Some(Condition::new("ResolutionFailed", true, "ErrorPreventedResolution", text))
            }
            Ok(Err(Failure::Unsatisfiable(text))) => {
                standing.failure = Some(Condition::new("ResolutionFailed", true, "ConstraintsNotSatisfiable", text));
                self.prune(&plans, plan.as_ref()).await?;
            }
            Ok(Ok(resolution)) => {
                standing.lookups = resolution.changes.iter().map(|it| lookup(it, sources[it.source])).collect();
                let is_dependency =
                    |it: &&Change| subscriptions.iter().all(|own| own.package != it.bundle.properties.package);
                let generated = resolution
                    .changes
                    .iter()
                    .filter(is_dependency)
                    .map(|it| Subscription::generated(it, &seen[it.source]));
                let generated = Vec::from_iter(generated);
                standing.remarks = resolution.remarks;
                if plan.is_none() {
                    plan = self.plan_for(&mut standing, &plans, &generated).await?;
                }
            }
        }
        if let (Some(plan), Ok(group)) = (&mut plan, &group) {
            *plan = self.run_plan(plan.take(), group, &sources).await?;
        }
        (standing.plan, standing.plans, standing.fails_forward) =
            (plan.as_ref(), &plans, group.is_ok_and(|it| it.fails_forward()));
        for object in &objects {
            let status = standing.of(object, self.now);
            let mut object = self
                .api
                .set_status(&Resource::subscriptions(), object, status, Some(("lastUpdated", self.now)))
                .await?;
            let running = csvs
                .iter()
                .find(|it| object["status"]["installedCSV"] == meta(it, "name") && phase_of(it) == "Succeeded");
            if let Some(name) = running.map(|it| meta(it, "name")).filter(|name| *name != annotation(&object, LAST_RUN))
            {
                *slot(&mut object, &["metadata", "annotations", LAST_RUN]) = name.into();
                self.api.update(&Resource::subscriptions(), &object).await?;
            }
        }
        Ok(())
    }

    /// Deletes the plans that are still open but for the current one, so that nobody approves them, and the oldest.
    async fn prune(&mut self, plans: &[Value], current: Option<&Value>) -> Done {
        let others = plans.iter().filter(|it| current.is_none_or(|current| meta(current, "uid") != meta(it, "uid")));
        let (finished, open): (Vec<_>, Vec<_>) = others.partition(|it| is_final(it));
        for plan in open.into_iter().chain(finished.into_iter().skip(KEPT_PLANS - usize::from(current.is_some()))) {
            self.api.delete(&Resource::install_plans(), plan).await?;
        }
        Ok(())
    }

    /// `None` if there is nothing to install, or a bundle is not at hand. `plans` come newest first.
    async fn plan_for(
        &mut self,
        standing: &mut Standing<'_>,
        plans: &[Value],
        generated: &[Subscription],
    ) -> Done<Option<Value>> {
        let (kind, lookups, owners) = (Resource::install_plans(), &standing.lookups, standing.subscriptions);
        let (namespace, is_manual) =
            (meta(&owners[0], "namespace"), owners.iter().any(waveguide_policy::operators::is_manual));
        let identity = hash(&json!([lookups, is_manual]));
        // A plan that is complete has done its work. If that is needed again, its objects are gone. One that failed was
        // for the Subscriptions of its time.
        let is_for_these = |plan: &Value| {
            items(plan, "/metadata/ownerReferences")
                .iter()
                .any(|it| owners.iter().any(|own| it["uid"] == own["metadata"]["uid"]))
        };
        let known = plans.first().filter(|it| {
            annotation(it, RESOLUTION) == identity && it["status"]["phase"] != "Complete" && is_for_these(it)
        });
        self.prune(plans, known).await?;
        if lookups.is_empty() || known.is_some_and(|plan| plan["status"]["phase"].is_string()) {
            return Ok(known.cloned());
        }
        let bundles = Vec::from_iter(lookups.iter().map(|it| self.manifests(it, standing.sources)));
        let absences = || bundles.iter().filter_map(|it| it.as_ref().err());
        standing.unpacking = absences().next().map(|_| match absences().flatten().next() {
            Some((reason, text)) => Condition::new("BundleUnpackFailed", true, reason, text),
            None => Condition::new("BundleUnpacking", true, "UnpackingInProgress", "bundles are being pulled"),
        });
        if standing.unpacking.is_some() {
            return Ok(None);
        }
        let plan = match known {
            Some(plan) => plan.clone(),
            None => {
                let spec = json!({
                    "clusterServiceVersionNames": Vec::from_iter(lookups.iter().map(|it| &it["identifier"])),
                    "approval": if is_manual { "Manual" } else { "Automatic" },
                    "approved": !is_manual,
                    "generation": plans.first().map_or(0, generation).saturating_add(1),
                });
                let references = Vec::from_iter(owners.iter().map(owner_reference));
                let metadata = json!({"generateName": "install-", "annotations": {RESOLUTION: identity}, "ownerReferences": references});
                self.api
                    .create(&Wanted::new(kind.clone(), namespace, "", json!({"metadata": metadata, "spec": spec})))
                    .await?
            }
        };
        let mut entries = Vec::new();
        for (lookup, manifests) in lookups.iter().zip(bundles.iter().flatten()) {
            entries.extend(steps::entries(&plan, lookup, manifests));
            let own = generated.iter().filter(|it| lookup["identifier"] == it.starting_csv);
            entries.extend(own.map(|it| steps::entry(lookup, &steps::subscription(it, namespace))));
        }
        let catalogs =
            std::collections::BTreeSet::from_iter(lookups.iter().map(|it| text(it, "/catalogSourceRef/name")));
        let phase = if is_manual { "RequiresApproval" } else { "Installing" };
        let status = json!({"phase": phase, "catalogSources": catalogs, "bundleLookups": lookups, "plan": entries});
        self.api.set_status(&kind, &plan, status, None).await.map(Some)
    }
}
