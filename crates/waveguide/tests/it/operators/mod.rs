//! Operators, on real API servers and a real registry. The tests play the Deployment controller.

mod faults;
mod fleet;
mod installing;
mod offline;
mod samples;
mod toys;
mod traps;

use std::sync::{Arc, Mutex, Weak};

use serde_json::{Value, json};

use crate::harness::*;

const OLM: &str = "/apis/operators.coreos.com/v1alpha1";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The catalogs' images name these hosts.
const MIRRORED: [&str; 2] = ["quay.io", "registry.invalid"];

/// A hub, and the cluster `edge` with an agent that provides OLM.
struct Rig {
    agent: Mutex<Process>,
    flags: String,
    hub: Hub,
    cluster: Kubernetes,
    registry: Registry,
    /// The same images behind TLS and a login, as the mirror of `private.invalid`.
    _guarded: Process,
}

impl Rig {
    fn on(cluster: Kubernetes) -> Self {
        let (hub, registry) = (Hub::start(Store::Embedded), Registry::start());
        let (private, authority, guarded) = registry.guarded();
        let mirrors = String::from_iter(MIRRORED.map(|host| format!(" --registry-mirror {host}={}", registry.host)));
        let flags =
            format!("--olm{mirrors} --registry-mirror private.invalid={private} --registry-ca {}", authority.display());
        let agent = hub.join("edge", &cluster, &flags);
        Self { agent: Mutex::new(agent), flags, hub, cluster, registry, _guarded: guarded }
    }

    fn start() -> Option<Self> {
        (has_kubernetes() && has("docker-registry")).then(|| Self::on(Kubernetes::start()))
    }

    /// One for all the tests that run at the time, each in namespaces and with packages of its own.
    fn shared() -> Option<Arc<Self>> {
        static LAST: Mutex<Weak<Rig>> = Mutex::new(Weak::new());
        let mut last = LAST.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        last.upgrade().or_else(|| Self::start().map(Arc::new)).inspect(|rig| *last = Arc::downgrade(rig))
    }

    fn restart_agent(&self) {
        let mut agent = self.agent.lock().unwrap();
        agent.kill();
        *agent = self.hub.agent("edge", &self.cluster, &self.flags);
    }
}

/// One namespace of a cluster.
#[derive(Clone, Copy)]
struct Space<'a> {
    cluster: &'a Server,
    name: &'a str,
}

fn olm(kind: &str, name: &str, spec: &str) -> String {
    let version = if kind == "OperatorGroup" { "v1" } else { "v1alpha1" };
    format!(
        "{{apiVersion: operators.coreos.com/{version}, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    )
}

/// An object of [`olm`] for a policy, with more top-level fields.
fn placed(object: &str, namespace: &str, rest: &str) -> String {
    object.replacen("metadata: {", &format!("{rest} metadata: {{namespace: {namespace}, "), 1)
}

/// A Policy around an OperatorPolicy.
fn operator_policy(name: &str, action: &str, spec: &str) -> String {
    policy(name, action, spec).replace("v1\n      kind: ConfigurationPolicy", "v1beta1\n      kind: OperatorPolicy")
}

#[track_caller]
fn why_says(hub: &Hub, cluster: &str, text: &str) {
    hub.comes_to_say(&format!("why {cluster}"), text);
}

impl<'a> Space<'a> {
    fn new(cluster: &'a Server, name: &'a str) -> Self {
        until("OLM's kinds are served", || !cluster.get("/apis/operators.coreos.com/v1/operators").is_null());
        cluster.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": name}}), 201);
        Self { cluster, name }
    }

    #[track_caller]
    fn apply(&self, documents: &str) {
        self.cluster.kubectl_with(&format!("-n {} apply -f -", self.name), &format!("---\n{documents}")).ok();
    }

    #[track_caller]
    fn kubectl(&self, words: &str) -> String {
        self.cluster.kubectl(&format!("-n {} {words}", self.name)).ok()
    }

    fn path(&self, plural: &str, name: &str) -> String {
        let root = if plural == "deployments" { "/apis/apps/v1" } else { OLM };
        format!("{root}/namespaces/{}/{plural}/{name}", self.name).trim_end_matches('/').into()
    }

    fn get(&self, plural: &str, name: &str) -> Value {
        self.cluster.get(&self.path(plural, name))
    }

    fn all(&self, plural: &str) -> Vec<Value> {
        self.get(plural, "")["items"].as_array().cloned().unwrap_or_default()
    }

    /// Without the copies.
    fn csvs(&self) -> Vec<String> {
        let real = self
            .all("clusterserviceversions")
            .into_iter()
            .filter(|it| it["metadata"]["labels"]["olm.copiedFrom"].is_null());
        real.map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn patch(&self, plural: &str, name: &str, spec: Value) {
        self.cluster.call("PATCH", &self.path(plural, name), json!({"spec": spec}), 200);
    }

    /// Waits for an object's condition with this type and reason, and gives its message.
    #[track_caller]
    fn condition(&self, plural: &str, name: &str, kind: &str, reason: &str) -> String {
        let mut found = None;
        until(&format!("{name} has {kind}/{reason}"), || {
            let all = self.get(plural, name)["status"]["conditions"].as_array().cloned().unwrap_or_default();
            found = all.into_iter().find(|it| it["type"] == kind && it["reason"] == reason);
            found.is_some()
        });
        found.unwrap()["message"].as_str().unwrap().into()
    }

    #[track_caller]
    fn says(&self, subscription: &str, kind: &str, reason: &str) -> String {
        self.condition("subscriptions", subscription, kind, reason)
    }

    #[track_caller]
    fn is(&self, csv: &str, phase: &str, reason: &str) {
        until(&format!("{csv} is {phase}/{reason}"), || {
            let status = self.get("clusterserviceversions", csv)["status"].take();
            status["phase"] == phase && status["reason"] == reason
        });
    }

    /// Waits for the plan that would move a Subscription to a CSV, and gives its name.
    #[track_caller]
    fn plan(&self, subscription: &str, csv: &str) -> String {
        let mut status = Value::Null;
        until(&format!("{subscription} has a plan for {csv}"), || {
            status = self.get("subscriptions", subscription)["status"].take();
            status["currentCSV"] == csv && status["installPlanRef"].is_object()
        });
        status["installPlanRef"]["name"].as_str().unwrap().into()
    }

    #[track_caller]
    fn approve(&self, subscription: &str, csv: &str) {
        self.patch("installplans", &self.plan(subscription, csv), json!({"approved": true}));
    }

    fn start_pods(&self) {
        self.start_pods_of("");
    }

    /// Of the Deployments whose names start so.
    fn start_pods_of(&self, prefix: &str) {
        let mut all = self.all("deployments");
        all.retain(|it| it["metadata"]["name"].as_str().unwrap().starts_with(prefix));
        for deployment in all.iter().filter(|it| it["status"]["observedGeneration"] != it["metadata"]["generation"]) {
            let status = json!({"observedGeneration": deployment["metadata"]["generation"], "replicas": 1, "updatedReplicas": 1,
                "conditions": [{"type": "Available", "status": "True"}]});
            let path = self.path("deployments", deployment["metadata"]["name"].as_str().unwrap());
            self.cluster.raw("PATCH", &(path + "/status"), &json!({"status": status}));
        }
    }

    /// Starts pods until the namespace has just these CSVs, and all have succeeded.
    #[track_caller]
    fn runs(&self, csvs: &[&str]) {
        until(&format!("{} runs {csvs:?}", self.name), || {
            self.start_pods();
            self.csvs() == csvs
                && csvs.iter().all(|csv| self.get("clusterserviceversions", csv)["status"]["phase"] == "Succeeded")
        });
    }
}
