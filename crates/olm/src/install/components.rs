//! Inspecting and writing what a CSV runs on.

use serde_json::{Value, json};
use waveguide_policy::operators::{holding, is_ready, items, owned_crds, package_of, text};
use waveguide_policy::{Failure, Read, Resource, meta};

use super::certificates::{Serving, secrets};
use super::csvs::predecessor;
use super::deployment::{self, SPEC_HASH, Surroundings};
use super::groups::Group;
use super::json::{MANAGED, Wanted, annotation, covers, is_deleting, label, slot, unset};
use super::phase::Health;
use super::webhooks::{self, Certificates, secret_name, service_name};
use super::{Done, Olm, Platform, definitions, rbac};

/// The annotation of a CRD whose conversion the agent has pointed at an operator. It names that one's namespace.
pub const CONVERTER: &str = "waveguide.dev/converter";

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Certificates are renewed and Deployments written. In the other stages both are left as they are.
    Anew,
    Waiting,
    Ready,
}

fn health_of(live: &Value, wanted: &Value) -> Health {
    let name = meta(wanted, "name");
    let progress = items(live, "/status/conditions").iter().find(|it| it["reason"] == "ProgressDeadlineExceeded");
    let is_observed = live["status"]["observedGeneration"] == live["metadata"]["generation"];
    match progress.filter(|_| is_observed) {
        _ if live.is_null() || is_deleting(live) => Health::Missing(format!("the Deployment {name} is missing")),
        _ if label(live, SPEC_HASH) != label(wanted, SPEC_HASH) => {
            Health::Changed(format!("the Deployment {name} must change"))
        }
        _ if is_ready(live) => Health::Ready,
        Some(condition) => {
            Health::Stalled(format!("the Deployment {name} makes no progress: {}", text(condition, "/message")))
        }
        None => Health::Unready(format!("the Deployment {name} is not ready")),
    }
}

impl<P: Platform> Olm<P> {
    /// Those that exist, due or not.
    pub(super) async fn certificates(&mut self, csv: &Value) -> Done<Certificates> {
        let (namespace, mut all) = (meta(csv, "namespace"), Certificates::new());
        for name in webhooks::serving(csv) {
            let secret = self.api.get(&secrets(), namespace, &secret_name(name)).await?;
            all.extend(Serving::read(&secret, &service_name(name), namespace).map(|serving| (name.into(), serving)));
        }
        Ok(all)
    }

    async fn deployments(&mut self, csv: &Value, certificates: &Certificates) -> Done<Vec<Wanted>> {
        let (package, name) = (package_of(csv), meta(csv, "name"));
        let subscriptions = self.living(&Resource::subscriptions(), meta(csv, "namespace")).await?;
        let own = subscriptions.iter().find(|it| it["spec"]["name"] == package || it["status"]["installedCSV"] == name);
        let mut surroundings =
            Surroundings { config: own.map(|it| it["spec"]["config"].clone()).unwrap_or_default(), proxy: Value::Null };
        if !self.api.get(&Resource::crds(), "", "proxies.config.openshift.io").await?.is_null() {
            let proxies = Resource::new("config.openshift.io/v1", "Proxy", "proxies", false);
            surroundings.proxy = self.api.get(&proxies, "", "cluster").await?["status"].clone();
        }
        let build = |entry| deployment::build(csv, entry, &surroundings, certificates.get(text(entry, "/name")));
        Ok(webhooks::deployments(csv).iter().map(build).collect())
    }

    pub(super) async fn health(&mut self, csv: &Value, certificates: &Certificates) -> Done<Health> {
        let renewal = certificates.values().map(|it| it.renew_at).min();
        let is_due = certificates.len() < webhooks::serving(csv).len() || renewal.is_some_and(|it| it <= self.now);
        let mut worst = if is_due { Health::CertificateDue } else { Health::Ready };
        for Wanted { resource, object } in self.deployments(csv, certificates).await? {
            worst = worst.min(health_of(
                &self.api.get(&resource, meta(csv, "namespace"), meta(&object, "name")).await?,
                &object,
            ));
        }
        for name in webhooks::owned_services(csv).iter().map(webhooks::api_service_name) {
            let service = self.api.get(&webhooks::api_services(), "", &name).await?;
            worst = worst.min(match holding(&service, "Available") {
                _ if service.is_null() => Health::Missing(format!("the APIService {name} is missing")),
                None => Health::Unready(format!("the APIService {name} is not available")),
                Some(_) => Health::Ready,
            });
        }
        Ok(worst)
    }

    /// Writes or mends what the CSV runs on.
    pub(super) async fn equip(
        &mut self,
        csv: &Value,
        group: &Group,
        certificates: &mut Certificates,
        stage: Stage,
    ) -> Done {
        let is_installing = stage == Stage::Anew;
        let namespace = meta(csv, "namespace");
        for name in webhooks::serving(csv).into_iter().filter(|_| is_installing) {
            if certificates.get(name).is_none_or(|it| it.renew_at <= self.now) {
                let serving = Serving::issue(&service_name(name), namespace, certificates.get(name), self.now);
                certificates.insert(
                    name.into(),
                    serving.map_err(|error| Failure::Invalid.because(format!("no certificate for {name}: {error}")))?,
                );
            }
        }
        for name in webhooks::owned_services(csv).iter().map(webhooks::api_service_name) {
            let service = self.api.get(&webhooks::api_services(), "", &name).await?;
            if !service.is_null() && label(&service, MANAGED).is_empty() {
                return Err(Failure::Invalid.because(format!("the APIService {name} exists, and is no operator's")));
            }
        }
        let rights = self.rights(csv, group).await?;
        self.keep(&rights).await?;
        let deployments = if is_installing { self.deployments(csv, certificates).await? } else { Vec::new() };
        let [plumbing, mut registrations] =
            [webhooks::plumbing(csv, certificates), webhooks::registrations(csv, group, certificates)];
        // The old pods go on admitting requests until the new ones can.
        let is_early = stage != Stage::Ready && predecessor(csv, &self.csvs_in(namespace).await?).is_some();
        registrations.retain(|it| !is_early || it.resource == webhooks::api_services());
        self.api.platform.act_as(group.user());
        let result = self.write_components(csv, &plumbing, &deployments, &registrations).await;
        self.api.platform.act_as(None);
        result?;
        if !is_early {
            self.settle(csv);
        }
        self.convert(csv, certificates, stage == Stage::Ready).await
    }

    async fn write_components(
        &mut self,
        csv: &Value,
        plumbing: &[Wanted],
        deployments: &[Wanted],
        registrations: &[Wanted],
    ) -> Done {
        self.keep(plumbing).await?;
        for wanted in deployments {
            let live = self.api.get(&wanted.resource, meta(csv, "namespace"), meta(&wanted.object, "name")).await?;
            if is_deleting(&live) {
                return Err(Failure::Conflict.because("a Deployment is still being deleted"));
            } else if label(&live, SPEC_HASH) != label(&wanted.object, SPEC_HASH) {
                self.api.put(wanted).await?;
            }
        }
        self.keep(registrations).await
    }

    /// Writes the users' roles and the OperatorCondition, and gives what the operator may do beyond its plan's grants.
    async fn rights(&mut self, csv: &Value, group: &Group) -> Done<Vec<Wanted>> {
        for owned in items(csv, "/spec/customresourcedefinitions/owned") {
            let crd = self.api.get(&Resource::crds(), "", text(owned, "/name")).await?;
            for role in rbac::for_users(&crd, text(owned, "/version")).iter().filter(|_| !crd.is_null()) {
                self.api.ensure(role).await?;
            }
        }
        let (deployments, mut accounts) = (webhooks::deployments(csv), rbac::account_names(csv));
        accounts.extend(deployments.iter().map(webhooks::account_of));
        let (namespace, name, accounts) = (meta(csv, "namespace"), meta(csv, "name"), Vec::from_iter(accounts));
        let condition = self.api.get(&definitions::conditions(), namespace, name).await?;
        if condition.is_null() {
            let spec = json!({"deployments": Vec::from_iter(deployments.iter().map(|it| &it["name"])), "serviceAccounts": accounts});
            self.api
                .create(&Wanted::new(definitions::conditions(), namespace, name, json!({"spec": spec})).owned_by(csv))
                .await?;
        } else if let Some(mut stated) = condition["spec"]["conditions"].as_array().cloned() {
            stated
                .iter_mut()
                .for_each(|it| *slot(it, &["observedGeneration"]) = condition["metadata"]["generation"].clone());
            self.api.set_status(&definitions::conditions(), &condition, json!({"conditions": stated}), None).await?;
        }
        let namespaces = self.api.list(&Resource::namespaces(), "").await?;
        let exists = |name: &str| namespaces.iter().any(|it| meta(it, "name") == name && !is_deleting(it));
        Ok(rbac::for_targets(csv, group, exists).into_iter().chain(rbac::for_condition(csv, &accounts)).collect())
    }

    /// Points conversion at the CSV's webhooks, and clears it where the CSV has none. A conversion that works is left
    /// until the new pods are ready, but must trust a renewed certificate at once.
    async fn convert(&mut self, csv: &Value, certificates: &Certificates, is_ready: bool) -> Done {
        for name in owned_crds(csv) {
            let (live, wanted) =
                (self.api.get(&Resource::crds(), "", name).await?, webhooks::conversion(csv, name, certificates));
            let (current, is_ours) =
                (&live["spec"]["conversion"], annotation(&live, CONVERTER) == meta(csv, "namespace"));
            let service = |conversion: &Value| conversion["webhook"]["clientConfig"]["service"].clone();
            let is_due = match &wanted {
                Some(wanted) if is_ours && covers(current, wanted) => false,
                Some(wanted) => {
                    is_ready
                        || text(current, "/webhook/clientConfig/caBundle").is_empty()
                        || covers(&service(current), &service(wanted))
                }
                None => is_ready && is_ours && webhooks::converter(csv, name).is_none(),
            };
            if is_due {
                self.set_conversion(name, wanted.map(|it| (it, meta(csv, "namespace")))).await?;
            }
        }
        Ok(())
    }

    /// With the namespace of its operator.
    pub(super) async fn set_conversion(&mut self, name: &str, conversion: Option<(Value, &str)>) -> Done {
        let Some(mut crd) = self.api.platform.get(&Read::new(&Resource::crds(), "", name)).await? else {
            return Ok(());
        };
        match &conversion {
            Some((_, namespace)) => *slot(&mut crd, &["metadata", "annotations", CONVERTER]) = (*namespace).into(),
            None => unset(&mut crd, &["metadata", "annotations", CONVERTER]),
        }
        crd["spec"]["conversion"] = conversion.map_or(json!({"strategy": "None"}), |(conversion, _)| conversion);
        self.api.update(&Resource::crds(), &crd).await.map(drop)
    }
}
