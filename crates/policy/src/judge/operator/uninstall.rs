//! `mustnothave`. Each kind goes only once the one before it has gone, so that an evaluation that is cut short leaves
//! what the next needs: a Subscription would reinstall its CSV, and only the CSV names the CRDs.

use serde_json::Value;
use waveguide_api::resources::*;

use super::locate::{stated, stated_namespace};
use super::{Findings, Halt, Judge, Judged, Verdict, place};
use crate::cluster::{Cluster, Read, Resource, meta};
use crate::operators::*;

impl<C: Cluster> Judge<'_, C> {
    pub(super) async fn uninstall(&mut self, spec: &OperatorSpec) -> Result<Findings, Halt> {
        let (package, versions, removal) = (stated(spec, "name"), spec.allowed_versions(), &spec.removal_behavior);
        let mut every_csv = self.all_in(&Resource::csvs(), "").await?;
        every_csv.retain(|csv| !is_copy(csv));
        let every_subscription = self.all_in(&Resource::subscriptions(), "").await?;
        let is_subscription = |it: &Value| it["spec"]["name"] == package;
        let is_csv = |csv: &Value| {
            let names = |it: &Value| {
                it["status"]["installedCSV"] == meta(csv, "name") && meta(it, "namespace") == meta(csv, "namespace")
            };
            package_of(csv) == package || every_subscription.iter().any(|it| is_subscription(it) && names(it))
        };
        let found =
            every_subscription.iter().filter(|it| is_subscription(it)).chain(every_csv.iter().filter(|it| is_csv(it)));
        let homes = std::collections::BTreeSet::from_iter(found.map(|it| meta(it, "namespace")));
        let namespace = match (stated_namespace(spec), &Vec::from_iter(homes)[..]) {
            (Some(namespace), _) | (None, &[namespace]) => namespace,
            (None, []) => "",
            (None, all) => {
                let all = all.join(", ");
                return Err(Halt::Invalid(format!(
                    "{package} is in the namespaces {all}; set spec.subscription.namespace"
                )));
            }
        };
        let is_here = |it: &&Value| meta(it, "namespace") == namespace;
        let is_meant = |name: &str| versions.is_empty() || versions.iter().any(|it| it == name);
        let (csvs, other_csvs): (Vec<_>, Vec<_>) =
            every_csv.iter().partition(|it| is_here(it) && is_csv(it) && is_meant(meta(it, "name")));
        let (subscriptions, neighbours): (Vec<_>, Vec<_>) = every_subscription.iter().filter(is_here).partition(|it| {
            is_subscription(it)
                && ["/status/installedCSV", "/status/currentCSV"].iter().any(|at| is_meant(text(it, at)))
        });

        let living = || other_csvs.iter().filter(|it| is_here(it) && meta(it, "deletionTimestamp").is_empty());
        if let Some(dependent) = living().find(|other| csvs.iter().any(|csv| depends_on(other, csv))) {
            let text = format!("{package} is installed, and stays while {} requires it", meta(dependent, "name"));
            return Ok(vec![(
                "ClusterServiceVersionCompliant",
                vec![Judged::general(Verdict::Fault("OperatorRequired", text))],
            )]);
        }

        let names = |csv: &Value, role: &str| {
            let all = items(csv, &format!("/spec/customresourcedefinitions/{role}")).iter();
            Vec::from_iter(all.map(|it| text(it, "/name").to_owned()))
        };
        // Deleting a CRD deletes its objects in every namespace.
        let shared =
            Vec::from_iter(other_csvs.iter().flat_map(|csv| [names(csv, "owned"), names(csv, "required")].concat()));
        let owned = std::collections::BTreeSet::from_iter(csvs.iter().flat_map(|csv| names(csv, "owned")));
        let crds =
            owned.iter().filter(|name| !shared.contains(name)).map(|name| Read::new(&Resource::crds(), "", name));

        // Only the group that this policy names, or that its `musthave` would have made.
        let group = spec.operator_group.as_ref().and_then(|it| it.get("name")?.as_str()).unwrap_or(package);
        let [keeps_subscriptions, keeps_csvs] =
            [removal.subscriptions, removal.cluster_service_versions].map(|it| it == Some(Removal::Keep));
        let is_used = !neighbours.is_empty()
            || other_csvs.iter().any(is_here)
            || keeps_subscriptions && !subscriptions.is_empty()
            || keeps_csvs && !csvs.is_empty();
        let group = self.peek(&Resource::operator_groups(), namespace, group).await?;
        let keeps_group = is_used
            || removal.operator_groups == Some(GroupRemoval::Keep)
            || !items(&group, "/metadata/ownerReferences").is_empty();

        let places = |resource: Resource, all: &[&Value]| {
            Vec::from_iter(all.iter().filter(|it| !it.is_null()).map(|it| place(&resource, it)))
        };
        let stages = [
            ("SubscriptionCompliant", places(Resource::subscriptions(), &subscriptions), keeps_subscriptions),
            (
                "CustomResourceDefinitionCompliant",
                crds.collect(),
                removal.custom_resource_definitions != Some(Removal::Delete),
            ),
            ("ClusterServiceVersionCompliant", places(Resource::csvs(), &csvs), keeps_csvs),
            ("OperatorGroupCompliant", places(Resource::operator_groups(), &[&group]), keeps_group),
        ];
        for leaving in subscriptions.iter().filter(|_| !keeps_subscriptions) {
            if (self.terms.may_enforce)() {
                self.result.writes.extend(hold_dependencies(self.cluster, leaving).await?);
            }
        }
        let mut findings = Findings::new();
        for (kind, objects, is_kept) in stages {
            let mut all = Vec::new();
            for at in &objects {
                all.push(match is_kept {
                    true => Judged::new(at, Verdict::Fine("Kept", format!("{} are kept", at.resource.plural))),
                    false => self.hold(at, None, true).await,
                });
            }
            if all.iter().any(|judged| !judged.verdict.passes()) {
                self.terms.may_enforce = &|| false;
            }
            if objects.is_empty() && kind == "ClusterServiceVersionCompliant" {
                all.push(Judged::general(Verdict::Fine(
                    "ClusterServiceVersionNotPresent",
                    format!("{package} is not installed"),
                )));
            }
            findings.push((kind, all));
        }
        Ok(findings)
    }
}
