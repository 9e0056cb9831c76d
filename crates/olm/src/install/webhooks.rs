//! A CSV's webhooks and APIServices, and the Services that they call.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use waveguide_policy::operators::{GROUP, items, owned_crds, text, texts};
use waveguide_policy::{Resource, meta};

use super::certificates::Serving;
use super::groups::Group;
use super::json::{Wanted, extend, hash, hashed_name, pick};
use super::rbac;

const ADMISSION: &str = "admissionregistration.k8s.io";
const CONVERSION: &str = "ConversionWebhook";

/// By the name of the Deployment.
pub type Certificates = BTreeMap<String, Serving>;

pub fn services() -> Resource {
    Resource::regular("v1", "Service", true)
}

pub fn api_services() -> Resource {
    Resource::new("apiregistration.k8s.io/v1", "APIService", "apiservices", false)
}

pub fn configurations() -> [Resource; 2] {
    ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"]
        .map(|kind| Resource::regular(&format!("{ADMISSION}/v1"), kind, false))
}

pub fn api_service_name(api: &Value) -> String {
    format!("{}.{}", text(api, "/version"), text(api, "/group"))
}

pub fn service_name(deployment: &str) -> String {
    deployment.replace('.', "-") + "-service"
}

pub fn secret_name(deployment: &str) -> String {
    service_name(deployment) + "-cert"
}

pub fn deployments(csv: &Value) -> &[Value] {
    items(csv, "/spec/install/spec/deployments")
}

fn hooks(csv: &Value) -> &[Value] {
    items(csv, "/spec/webhookdefinitions")
}

pub fn owned_services(csv: &Value) -> &[Value] {
    items(csv, "/spec/apiservicedefinitions/owned")
}

/// The Deployments that need a certificate.
pub fn serving(csv: &Value) -> BTreeSet<&str> {
    hooks(csv).iter().chain(owned_services(csv)).map(|it| text(it, "/deploymentName")).collect()
}

pub fn account_of(deployment: &Value) -> &str {
    Some(text(deployment, "/spec/template/spec/serviceAccountName")).filter(|it| !it.is_empty()).unwrap_or("default")
}

fn port(definition: &Value) -> i64 {
    definition["containerPort"].as_i64().filter(|port| *port > 0).unwrap_or(443)
}

/// The webhook that converts a CRD.
pub fn converter<'a>(csv: &'a Value, crd: &str) -> Option<&'a Value> {
    hooks(csv).iter().find(|hook| hook["type"] == CONVERSION && texts(hook, "/conversionCRDs").any(|it| it == crd))
}

/// Why the CSV's webhooks may not be installed.
pub fn fault(csv: &Value) -> Option<String> {
    let mut names = BTreeSet::new();
    hooks(csv).iter().find_map(|hook| {
        let name = text(hook, "/generateName");
        let is_on = |rule: &Value, group: &str| texts(rule, "/apiGroups").any(|it| it == group);
        let could_lock_out = |rule: &Value| {
            let is_configuration = |it: &str| it == "*" || it.to_lowercase().contains("webhookconfiguration");
            is_on(rule, "*")
                || is_on(rule, GROUP)
                || is_on(rule, ADMISSION) && texts(rule, "/resources").any(is_configuration)
        };
        let is_owned = |crd: &str| owned_crds(csv).contains(crd);
        let supported = items(csv, "/spec/installModes").iter().filter(|it| it["supported"] == true);
        let why = match text(hook, "/type") {
            _ if name.is_empty() || !names.insert(name) => "needs a generateName of its own",
            _ if items(hook, "/rules").iter().any(could_lock_out) => {
                "has a rule on all API groups, on OLM's, or on webhook configurations"
            }
            _ if !deployments(csv).iter().any(|it| it["name"] == hook["deploymentName"]) => {
                "names no Deployment of this CSV"
            }
            CONVERSION if !supported.map(|it| text(it, "/type")).eq(["AllNamespaces"]) => {
                "converts, so AllNamespaces must be the only install mode"
            }
            CONVERSION if !texts(hook, "/conversionCRDs").all(is_owned) => "converts a CRD that this CSV does not own",
            CONVERSION | "ValidatingAdmissionWebhook" | "MutatingAdmissionWebhook" => return None,
            _ => "has an unknown type",
        };
        Some(format!("the webhook {name:?} {why}"))
    })
}

/// `None` without a certificate.
fn client_config(csv: &Value, definition: &Value, port: i64, certificates: &Certificates) -> Option<Value> {
    let deployment = text(definition, "/deploymentName");
    let mut service = json!({"name": service_name(deployment), "namespace": meta(csv, "namespace"), "port": port});
    definition.get("webhookPath").into_iter().for_each(|path| service["path"] = path.clone());
    Some(json!({"service": service, "caBundle": certificates.get(deployment)?.bundle()}))
}

/// A CRD's `spec.conversion`, if the CSV converts it.
pub fn conversion(csv: &Value, crd: &str, certificates: &Certificates) -> Option<Value> {
    let hook = converter(csv, crd)?;
    let config = client_config(csv, hook, port(hook), certificates)?;
    Some(
        json!({"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": hook["admissionReviewVersions"]}}),
    )
}

/// What each serving Deployment needs before it starts.
pub fn plumbing(csv: &Value, certificates: &Certificates) -> Vec<Wanted> {
    let (namespace, mut all) = (meta(csv, "namespace"), Vec::new());
    for (deployment, serving) in
        deployments(csv).iter().filter_map(|it| Some((it, certificates.get(text(it, "/name"))?)))
    {
        let (name, account) = (text(deployment, "/name"), [account_of(deployment)]);
        let (service, secret, is_its) =
            (service_name(name), secret_name(name), |it: &&Value| it["deploymentName"] == name);
        let of_hooks = hooks(csv)
            .iter()
            .filter(is_its)
            .map(|it| (port(it), it.get("targetPort").cloned().unwrap_or(port(it).into())));
        let ports = BTreeMap::from_iter(
            owned_services(csv).iter().filter(is_its).map(|it| (443, port(it).into())).chain(of_hooks),
        );
        let ports = ports
            .into_iter()
            .map(|(port, target)| json!({"name": port.to_string(), "port": port, "targetPort": target}));
        let spec = json!({"selector": deployment["spec"]["selector"]["matchLabels"], "ports": Vec::from_iter(ports)});
        all.push(Wanted::new(super::certificates::secrets(), namespace, &secret, serving.secret()).owned_by(csv));
        all.push(Wanted::new(services(), namespace, &service, json!({"spec": spec})).owned_by(csv));
        let read = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret], "verbs": ["get"]});
        all.extend(rbac::grant(csv, &account, namespace, &secret, &[read]));
        let unique =
            |purpose: &str| hashed_name(&format!("{service}-{purpose}"), &json!([namespace, service, purpose]));
        all.push(rbac::binding(csv, &account, "", &unique("auth-delegator"), ("ClusterRole", "system:auth-delegator")));
        all.push(rbac::binding(
            csv,
            &account,
            "kube-system",
            &unique("auth-reader"),
            ("Role", "extension-apiserver-authentication-reader"),
        ));
    }
    all
}

/// What makes the API server call the operator. A name rests on the namespace alone, so a successor takes each over in
/// place, and no request is ever admitted by neither or by both.
pub fn registrations(csv: &Value, group: &Group, certificates: &Certificates) -> Vec<Wanted> {
    const COPIED: [&str; 7] = [
        "rules",
        "failurePolicy",
        "matchPolicy",
        "objectSelector",
        "sideEffects",
        "timeoutSeconds",
        "admissionReviewVersions",
    ];
    let is_by_selector = items(&group.object, "/spec/targetNamespaces").is_empty();
    let selector = match (group.is_global(), is_by_selector) {
        (true, _) => json!({}),
        (false, true) => group.object["spec"]["selector"].clone(),
        (false, false) => json!({"matchLabels": {group.label(): ""}}),
    };
    let admission = hooks(csv).iter().filter(|hook| hook["type"] != CONVERSION).filter_map(|hook| {
        let (name, mutates, mut webhook) =
            (text(hook, "/generateName"), hook["type"] == "MutatingAdmissionWebhook", pick(hook, &COPIED));
        let config = client_config(csv, hook, port(hook), certificates)?;
        extend(&mut webhook, &[], &json!({"name": name, "namespaceSelector": selector, "clientConfig": config}));
        extend(&mut webhook, &[], &pick(hook, if mutates { &["reinvocationPolicy"] } else { &[] }));
        let (kind, suffix) = (configurations()[usize::from(mutates)].clone(), hash(&csv["metadata"]["namespace"]));
        let wanted = Wanted::new(kind, "", &format!("{name}-{}", &suffix[..10]), json!({"webhooks": [webhook]}));
        let short = waveguide_api::clip(name, 63).trim_end_matches(['.', '-']);
        Some(wanted.labelled(&json!({"olm.webhook-description-generate-name": short})))
    });
    let services = owned_services(csv).iter().filter_map(|api| {
        let mut spec = client_config(csv, api, 443, certificates)?;
        extend(&mut spec, &[], &json!({"group": api["group"], "version": api["version"], "groupPriorityMinimum": 2000, "versionPriority": 15}));
        Some(Wanted::new(api_services(), "", &api_service_name(api), json!({"spec": spec})))
    });
    admission.chain(services).map(|it| it.owned_by(csv)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owned_api_is_served_through_its_deployments_service() {
        let api = json!({"group": "x.io", "version": "v1", "deploymentName": "d", "containerPort": 8443});
        let install =
            json!({"spec": {"deployments": [{"name": "d", "spec": {"selector": {"matchLabels": {"a": "b"}}}}]}});
        let csv = json!({"metadata": {"name": "op", "namespace": "n"}, "spec": {"install": install, "apiservicedefinitions": {"owned": [api]}}});
        let serving = Serving::issue("d-service", "n", None, waveguide_api::Time(1_800_000_000)).unwrap();
        let (group, certificates) =
            (Group { object: json!({}), targets: vec![String::new()] }, [("d".into(), serving)].into());
        let (service, registered) =
            (&plumbing(&csv, &certificates)[1].object, &registrations(&csv, &group, &certificates)[0].object);
        assert_eq!(
            service["spec"],
            json!({"selector": {"a": "b"}, "ports": [{"name": "443", "port": 443, "targetPort": 8443}]})
        );
        assert_eq!(
            (meta(registered, "name"), &registered["spec"]["service"]),
            ("v1.x.io", &json!({"name": "d-service", "namespace": "n", "port": 443}))
        );
    }

    #[test]
    fn webhooks_that_could_lock_the_cluster_are_rejected() {
        let fault_of = |changes: &[Value]| {
            let hook = |change| {
                let mut hook =
                    json!({"type": "ValidatingAdmissionWebhook", "generateName": "v.x.io", "deploymentName": "d"});
                extend(&mut hook, &[], change);
                hook
            };
            let (install, modes) = (
                json!({"spec": {"deployments": [{"name": "d"}]}}),
                json!([{"type": "OwnNamespace", "supported": true}]),
            );
            fault(
                &json!({"spec": {"install": install, "installModes": modes, "webhookdefinitions": Vec::from_iter(changes.iter().map(hook))}}),
            )
        };
        let on = |group: &str, resource: &str| json!({"rules": [{"apiGroups": [group], "resources": [resource]}]});
        assert_eq!(fault_of(&[on("x.io", "*")]), None);
        assert!(fault_of(&[json!({}), json!({})]).unwrap().contains("generateName"));
        for change in [
            on("*", "pods"),
            on(GROUP, "subscriptions"),
            on(ADMISSION, "*"),
            on(ADMISSION, "mutatingwebhookconfigurations"),
            json!({"deploymentName": "other"}),
            json!({"type": CONVERSION}),
        ] {
            assert!(fault_of(std::slice::from_ref(&change)).is_some(), "{change}");
        }
    }
}
