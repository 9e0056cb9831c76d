//! What a CSV needs of the cluster before it is installed.

use semver::Version;
use serde_json::{Value, json};
use waveguide_policy::operators::{GROUP, holding, items, text};
use waveguide_policy::{Failure, Resource, meta};

use super::{Done, Olm, Platform, rbac, webhooks};

/// An entry of `status.requirementStatus`. `lack` is its status and message, if it is not met.
fn entry(api_version: &str, kind: &str, name: &str, lack: Option<(&str, String)>) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let (status, message) = lack.unwrap_or(("Present", "it is present".into()));
    json!({"group": group, "version": version, "kind": kind, "name": name, "status": status, "message": message})
}

fn of(resource: &Resource, name: &str, lack: Option<(&str, String)>) -> Value {
    entry(&resource.api_version, &resource.kind, name, lack)
}

/// Without its `v` and any suffix, which distributions use for themselves.
fn release(text: &str) -> Option<Version> {
    text.trim().trim_start_matches('v').split(['-', '+']).next()?.parse().ok()
}

/// The first few that are not met.
pub fn unmet(entries: &[Value]) -> Option<String> {
    let lacks = entries.iter().filter(|it| it["status"] != "Present").take(3);
    let lacks = Vec::from_iter(
        lacks.map(|it| format!("{} {}: {}", text(it, "/kind"), text(it, "/name"), text(it, "/message"))),
    );
    let is_of_rights = entries.iter().any(|it| it["status"] != "Present" && it["kind"] == "ServiceAccount");
    let advice =
        if is_of_rights { "; grant that, or delete this CSV for its Subscription to install it again" } else { "" };
    (!lacks.is_empty()).then(|| lacks.join("; ") + advice)
}

impl<P: Platform> Olm<P> {
    pub(super) async fn requirements(&mut self, csv: &Value) -> Done<Vec<Value>> {
        let (mut all, absent) = (Vec::new(), || Some(("NotPresent", "it does not exist".to_owned())));
        if let Some(least) = Some(text(csv, "/spec/minKubeVersion")).filter(|it| !it.is_empty()) {
            let own = self.api.platform.version().await?;
            let is_met = release(least).zip(release(&own)).is_some_and(|(least, own)| least <= own);
            let lack =
                (!is_met).then(|| ("PresentNotSatisfied", format!("it needs Kubernetes {least}, and this is {own}")));
            all.push(entry(&format!("{GROUP}/v1alpha1"), crate::bundle::CSV, meta(csv, "name"), lack));
        }
        for wanted in
            ["owned", "required"].iter().flat_map(|role| items(csv, &format!("/spec/customresourcedefinitions/{role}")))
        {
            let (name, version) = (text(wanted, "/name"), text(wanted, "/version"));
            let crd = self.api.get(&Resource::crds(), "", name).await?;
            let lack =
                match items(&crd, "/spec/versions").iter().any(|it| it["name"] == version && it["served"] == true) {
                    _ if crd.is_null() => absent(),
                    false => Some(("NotPresent", format!("it does not serve {version}"))),
                    true => holding(&crd, "Established")
                        .is_none()
                        .then(|| ("PresentNotAvailable", "it is not established".into())),
                };
            all.push(of(&Resource::crds(), name, lack));
        }
        for wanted in items(csv, "/spec/apiservicedefinitions/required") {
            let name = webhooks::api_service_name(wanted);
            let service = self.api.get(&webhooks::api_services(), "", &name).await?;
            let unavailable =
                holding(&service, "Available").is_none().then(|| ("PresentNotAvailable", "it is not available".into()));
            all.push(of(&webhooks::api_services(), &name, if service.is_null() { absent() } else { unavailable }));
        }
        for wanted in items(csv, "/spec/nativeAPIs") {
            let [group, version, kind] = ["/group", "/version", "/kind"].map(|at| text(wanted, at));
            let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
            let is_served = match self.api.platform.resource(&api_version, kind, false).await {
                Err(error) if error.failure == Failure::Malformed => false,
                found => found?.is_some(),
            };
            if !is_served {
                self.wake_at(self.now.plus(30));
            }
            all.push(entry(&api_version, kind, &format!("{version}.{group}"), absent().filter(|_| !is_served)));
        }
        for account in rbac::account_names(csv) {
            let exists = account == "default"
                || !self.api.get(&rbac::accounts(), meta(csv, "namespace"), account).await?.is_null();
            let lack = if exists { self.missing_rule(csv, account).await? } else { absent() };
            all.push(of(&rbac::accounts(), account, lack));
        }
        all.dedup();
        Ok(all)
    }

    async fn missing_rule(&mut self, csv: &Value, account: &str) -> Done<Option<(&'static str, String)>> {
        let (home, mut held) = (meta(csv, "namespace"), Vec::new());
        // What is held everywhere is held in the namespace too.
        for (namespace, field) in [("", "clusterPermissions"), (home, "permissions")] {
            let bindings = self.api.list(&rbac::kinds(namespace)[1], namespace).await?;
            for role in bindings.iter().filter(|it| rbac::binds(it, home, account)).map(|it| &it["roleRef"]) {
                let scope = if role["kind"] == "Role" { namespace } else { "" };
                held.extend_from_slice(items(
                    &self.api.get(&rbac::kinds(scope)[0], scope, text(role, "/name")).await?,
                    "/rules",
                ));
            }
            let mut wanted =
                rbac::permissions(csv, field).filter(|(name, _)| *name == account).flat_map(|(_, rules)| rules);
            if let Some(rule) = wanted.find(|rule| !rbac::holds(&held, rule)) {
                return Ok(Some(("PresentNotSatisfied", format!("it lacks the rule {rule} of its {field}"))));
            }
        }
        Ok(None)
    }
}
