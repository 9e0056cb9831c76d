//! An OCM hub: a real API server with OCM's and TALM's CRDs. The test plays the propagator and the clusters.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

pub const POLICY_API: &str = "/apis/policy.open-cluster-management.io/v1/namespaces";
pub const PLACEMENTS: &str = "/apis/cluster.open-cluster-management.io/v1beta1/namespaces/default/placements";
pub const RULES: &str = "/apis/apps.open-cluster-management.io/v1/namespaces/default/placementrules";
pub const BINDINGS: &str = "/apis/policy.open-cluster-management.io/v1/namespaces/default/placementbindings";
pub const OWNER: &str = "openshift-cluster-group-upgrades/clusterGroupUpgrade";

pub struct Ocm {
    pub api: Kubernetes,
    pub release: Release,
    pub clusters: Vec<&'static str>,
}

impl std::ops::Deref for Ocm {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.api
    }
}

pub fn value(yaml: &str) -> Value {
    waveguide_api::yaml::parse_value(yaml).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

impl Ocm {
    /// `None` if a program or the CRDs are missing.
    pub fn start(clusters: &'static str) -> Option<Self> {
        let crds = samples().filter(|_| has_kubernetes() && has("helm"))?.join("crds");
        let api = Kubernetes::start();
        let mut apply = api.kubectl_command("apply --server-side");
        run(apply.arg("-f").arg(crds.join("hub")).arg("-f").arg(crds.join("talm")), "").ok();
        api.await_crds();
        let release = Release::install(&api, "w", "waveguide", "mode=ocm,ocm.secretNamespaces={default}");
        let ocm = Self { api, release, clusters: clusters.split_whitespace().collect() };
        for name in &ocm.clusters {
            ocm.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": name}}), 201);
            let metadata = json!({"name": name, "labels": {"name": name, "ztp-done": ""}});
            let cluster = json!({"metadata": metadata, "spec": {"hubAcceptsClient": true}});
            ocm.create(CLUSTERS, "ManagedCluster", cluster);
        }
        Some(ocm)
    }

    /// Under the chart's account.
    pub fn hub(&self) -> Process {
        let hub = Process::start(&mut self.release.command(free_port()));
        hub.logs("the hub is watching");
        hub
    }

    pub fn create(&self, collection: &str, kind: &str, mut object: Value) -> Value {
        let version = Vec::from_iter(collection.split('/').skip(2).take(2)).join("/");
        (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
        self.call("POST", collection, object, 201)
    }

    pub fn patch(&self, path: &str, patch: Value) {
        self.call("PATCH", path, patch, 200);
    }

    pub fn set_status(&self, path: &str, status: Value) {
        self.patch(&format!("{path}/status"), json!({"status": status}));
    }

    pub fn set_available(&self, cluster: &str, status: &str) {
        let conditions = [condition("ManagedClusterConditionAvailable", status, "Test", "m")];
        self.set_status(&format!("{CLUSTERS}/{cluster}"), json!({"conditions": conditions}));
    }

    /// An inform policy that wants an object, with its copies. No cluster complies.
    pub fn policy_of(&self, name: &str, annotations: Value, object: &str) {
        let spec = value(&format!(
            "{{disabled: false, remediationAction: inform, policy-templates: [{{objectDefinition: {{apiVersion: policy.open-cluster-management.io/v1, kind: ConfigurationPolicy, metadata: {{name: {name}}}, spec: {{{}}}}}}}]}}",
            must_have(object)
        ));
        self.create(POLICIES, "Policy", json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}));
        for cluster in &self.clusters {
            let (name, labels) =
                (format!("default.{name}"), json!({"policy.open-cluster-management.io/root-policy": "x"}));
            let copy = json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}, "spec": spec});
            self.create(&format!("{POLICY_API}/{cluster}/policies"), "Policy", copy);
        }
        self.comply(name, "");
    }

    pub fn policy(&self, name: &str) {
        self.policy_of(name, json!({}), &config_map(name, "v"));
    }

    /// These clusters comply with the policy, and no others.
    pub fn comply(&self, policy: &str, clusters: &str) {
        let item = |name: &&str| {
            let verdict = if clusters.split_whitespace().any(|it| it == *name) { "Compliant" } else { "NonCompliant" };
            json!({"clustername": name, "clusternamespace": name, "compliant": verdict})
        };
        self.set_status(
            &format!("{POLICIES}/{policy}"),
            json!({"status": Vec::from_iter(self.clusters.iter().map(item))}),
        );
    }

    /// Its objects' names end in `-x`. Gives its path.
    pub fn upgrade(&self, name: &str, spec: &str) -> String {
        let metadata = json!({"name": name, "annotations": {"cluster-group-upgrades-operator/name-suffix": "x"}});
        self.create(
            UPGRADES,
            "ClusterGroupUpgrade",
            json!({"metadata": metadata, "spec": value(&format!("{{{spec}}}"))}),
        );
        format!("{UPGRADES}/{name}")
    }

    /// As the propagator would read the bindings: `policy:cluster`, sorted and joined by spaces.
    pub fn enforced(&self) -> String {
        let mut all = BTreeSet::new();
        for binding in items(&self.get(BINDINGS)["items"])
            .iter()
            .filter(|it| it["bindingOverrides"]["remediationAction"] == "enforce")
        {
            let home = if binding["placementRef"]["kind"] == "Placement" { PLACEMENTS } else { RULES };
            let spec =
                self.get(&format!("{home}/{}", binding["placementRef"]["name"].as_str().unwrap()))["spec"].take();
            let values =
                &spec["predicates"][0]["requiredClusterSelector"]["labelSelector"]["matchExpressions"][0]["values"];
            let names = items(values).iter().chain(items(&spec["clusters"]).iter().map(|it| &it["name"]));
            all.extend(names.map(|name| format!("{}:{name}", binding["subjects"][0]["name"]).replace('"', "")));
        }
        Vec::from_iter(all).join(" ")
    }

    #[track_caller]
    pub fn enforces(&self, pairs: &str) {
        until(&format!("[{pairs}] is enforced"), || self.enforced() == pairs);
    }

    /// Waits for a condition: `Status Reason: message`.
    #[track_caller]
    pub fn says(&self, path: &str, kind: &str, text: &str) {
        let said = |it: &Value| {
            format!(
                "{} {}: {}",
                it["status"].as_str().unwrap(),
                it["reason"].as_str().unwrap(),
                it["message"].as_str().unwrap()
            )
        };
        until(&format!("{path} has {kind} {text}"), || {
            items(&self.get(path)["status"]["conditions"]).iter().any(|it| it["type"] == kind && said(it) == text)
        });
    }

    /// Waits for `completedAt`, and gives the status.
    #[track_caller]
    pub fn closed(&self, path: &str) -> Value {
        until(&format!("{path} has ended"), || self.get(path)["status"]["status"]["completedAt"].is_string());
        self.get(path)["status"].take()
    }

    /// Rewrites the status as if the upgrade and its batch had begun this many minutes ago.
    pub fn age(&self, path: &str, minutes: i64) {
        let then = waveguide_api::Time::now().plus(-60 * minutes);
        self.set_status(path, json!({"status": {"startedAt": then, "currentBatchStartedAt": then}}));
    }

    pub fn count(&self, collection: &str) -> usize {
        self.get(collection)["items"].as_array().unwrap().len()
    }
}
