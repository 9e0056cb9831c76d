//! What only reflects other objects: copies of CSVs, the labels of target namespaces, and Operators.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use waveguide_api::clip;
use waveguide_policy::operators::{COPIED_FROM, is_copy, items, package_of, text};
use waveguide_policy::{Resource, meta};

use super::csvs::{is_unfinished, phase_of};
use super::groups::{self, Group};
use super::json::*;
use super::{Done, Olm, Platform, definitions};

/// A copy has enough to show and to match, and nothing to run.
const COPIED: [&str; 8] = [
    "displayName",
    "version",
    "replaces",
    "provider",
    "installModes",
    "customresourcedefinitions",
    "apiservicedefinitions",
    "minKubeVersion",
];

/// The label that ties a CSV to its Operator.
pub fn operator_label(package: &str, namespace: &str) -> String {
    format!("operators.coreos.com/{}", clip(&format!("{package}.{namespace}"), 63).trim_end_matches(['.', '-', '_']))
}

fn copy(csv: &Value, namespace: &str) -> Wanted {
    let mut spec = pick(&csv["spec"], &COPIED);
    spec["install"] = json!({"strategy": "deployment"});
    let annotations = pick(&csv["metadata"]["annotations"], &["olm.operatorGroup", "olm.operatorNamespace"]);
    let body = json!({"metadata": {"labels": {COPIED_FROM: meta(csv, "namespace")}, "annotations": annotations}, "spec": spec});
    Wanted::new(Resource::csvs(), namespace, meta(csv, "name"), body)
}

fn component(object: &Value) -> Value {
    let conditions = match object["kind"] == crate::bundle::CSV {
        true => vec![json!({"type": phase_of(object), "status": "True", "reason": text(object, "/status/reason")})],
        false => items(object, "/status/conditions").iter().map(|it| pick(it, &["type", "status", "reason"])).collect(),
    };
    let mut component = pick(&reference(object), &["apiVersion", "kind", "namespace", "name"]);
    component["conditions"] = conditions.into();
    component
}

impl<P: Platform> Olm<P> {
    pub(super) async fn mirror(&mut self) -> Done {
        let (groups, mut namespaces) =
            (self.all_groups().await?, self.api.list(&Resource::namespaces(), "").await?.to_vec());
        namespaces.retain(|it| !is_deleting(it));
        self.copies(&groups, &namespaces).await.and(self.operators().await)
    }

    /// Webhooks select their namespaces by these labels.
    pub(super) async fn label_targets(&mut self) -> Done {
        let groups = self.all_groups().await?;
        for namespace in self.api.list(&Resource::namespaces(), "").await?.iter().filter(|it| !is_deleting(it)) {
            let mut labels = namespace["metadata"]["labels"].as_object().cloned().unwrap_or_default();
            labels.retain(|key, _| !key.starts_with("olm.operatorgroup.uid/"));
            let targeting = groups.iter().filter(|group| group.targets.iter().any(|it| it == meta(namespace, "name")));
            labels.extend(targeting.map(|group| (group.label(), "".into())));
            if !labels.iter().eq(entries(&namespace["metadata"]["labels"])) {
                let mut namespace = namespace.clone();
                namespace["metadata"]["labels"] = labels.into();
                self.api.update(&Resource::namespaces(), &namespace).await?;
            }
        }
        Ok(())
    }

    async fn copies(&mut self, groups: &[Group], namespaces: &[Value]) -> Done {
        let (kind, config) = (Resource::csvs(), self.api.get(&definitions::configs(), "", "cluster").await?);
        let (all, mut wanted) = (self.api.list(&kind, "").await?, BTreeMap::new());
        for csv in all.iter().filter(|it| !is_copy(it) && !is_unfinished(it) && !is_deleting(it)) {
            let Ok(group) = groups::only(groups, meta(csv, "namespace")) else { continue };
            if group.refusal(csv, groups).is_none()
                && !(group.is_global() && config["spec"]["features"]["disableCopiedCSVs"] == true)
            {
                let names = namespaces.iter().map(|it| meta(it, "name"));
                for target in names.filter(|name| group.is_global() || group.targets.iter().any(|it| it == name)) {
                    wanted.entry((target, meta(csv, "name"))).or_insert(csv);
                }
            }
        }
        let mut existing = BTreeMap::from_iter(all.iter().map(|it| ((meta(it, "namespace"), meta(it, "name")), it)));
        for (at, csv) in wanted {
            let (copy, live) = (copy(csv, at.0), existing.remove(&at));
            let live = match live {
                Some(real) if !is_copy(real) => continue,
                Some(live) if covers(live, &copy.object) => live.clone(),
                Some(_) => self.api.put(&copy).await.and(self.api.get(&kind, at.0, at.1).await)?,
                None => self.api.create(&copy).await?,
            };
            let message = format!("the operator runs in {}, and manages this namespace too", meta(csv, "namespace"));
            self.api
                .set_status(&kind, &live, json!({"phase": phase_of(csv), "reason": "Copied", "message": message}), None)
                .await?;
        }
        for stale in existing.into_values().filter(|it| is_copy(it)) {
            self.api.delete(&kind, stale).await?;
        }
        Ok(())
    }

    /// The telco reference's policies wait on these.
    async fn operators(&mut self) -> Done {
        let (kind, mut wanted) = (definitions::operators(), BTreeMap::<_, Vec<Value>>::new());
        let plans = self.api.list(&Resource::install_plans(), "").await?;
        for subscription in self.api.list(&Resource::subscriptions(), "").await?.iter() {
            let is_its = |plan: &&Value| {
                let has = |field: &str| {
                    items(plan, "/spec/clusterServiceVersionNames").contains(&subscription["status"][field])
                };
                meta(plan, "namespace") == meta(subscription, "namespace") && (has("installedCSV") || has("currentCSV"))
            };
            let plan = plans.iter().filter(is_its);
            let key = (text(subscription, "/spec/name").to_owned(), meta(subscription, "namespace").to_owned());
            wanted.entry(key).or_default().extend([subscription].into_iter().chain(plan).map(component));
        }
        for csv in self.api.list(&Resource::csvs(), "").await?.iter().filter(|it| !is_copy(it)) {
            wanted.entry((package_of(csv), meta(csv, "namespace").into())).or_default().push(component(csv));
        }
        let all = self.api.list(&kind, "").await?;
        let mut existing = BTreeMap::from_iter(all.iter().map(|it| (meta(it, "name"), it)));
        for ((package, namespace), refs) in wanted {
            let name = format!("{package}.{namespace}");
            let live = match existing.remove(name.as_str()) {
                _ if waveguide_api::names::dns_subdomain(&name).is_err() => continue,
                Some(live) => live.clone(),
                None => self.api.create(&Wanted::new(kind.clone(), "", &name, json!({"spec": {}}))).await?,
            };
            let selector =
                json!({"matchExpressions": [{"key": operator_label(&package, &namespace), "operator": "Exists"}]});
            self.api
                .set_status(&kind, &live, json!({"components": {"labelSelector": selector, "refs": refs}}), None)
                .await?;
        }
        for stale in existing.into_values().filter(|it| !label(it, MANAGED).is_empty()) {
            self.api.delete(&kind, stale).await?;
        }
        Ok(())
    }
}
