//! An OpenShift cluster: a real API server, and a thread that plays the cluster-version operator, the machine config
//! operator and the Lifecycle Agent. It refuses what they refuse.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::harness::*;

pub const VERSION: &str = "/apis/config.openshift.io/v1/clusterversions/version";
pub const POOLS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigpools";
pub const UPGRADE: &str = "/apis/lca.openshift.io/v1/imagebasedupgrades/upgrade";
pub const ACKS: &str = "/api/v1/namespaces/openshift-config/configmaps/admin-acks";
pub const GATES: &str = "/api/v1/namespaces/openshift-config-managed/configmaps/admin-gates";
pub const CSVS: &str = "/apis/operators.coreos.com/v1alpha1/namespaces/default/clusterserviceversions";
pub const SUBSCRIPTION: &str = "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: radio, namespace: default}, spec: {name: radio, channel: stable, source: s, sourceNamespace: default}}";
const TIME: &str = "2026-01-01T00:00:00Z";

#[derive(Default)]
pub struct State {
    /// Each version that it completed, the running one last.
    pub history: Vec<String>,
    /// The one that is being applied.
    pub running: Option<String>,
    /// While true, neither an update nor a pivot finishes.
    pub is_braked: bool,
    /// What was asked of it that a real cluster refuses.
    pub refusals: Vec<String>,
    /// The versions that its workers have rebooted into.
    pub workers: Vec<String>,
    pub is_degraded: bool,
    /// A cause of `Upgradeable=False` that no other object shows.
    pub has_hidden_objection: bool,
    /// What a bare version in `desiredUpdate` may be.
    pub available: Vec<String>,
    /// The stage at which an image-based upgrade fails.
    pub fails: &'static str,
    pub has_pivoted: bool,
}

pub struct Spoke {
    _player: Player,
    pub api: Kubernetes,
    state: Arc<Mutex<State>>,
}

impl std::ops::Deref for Spoke {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.api
    }
}

fn minor(version: &str) -> u64 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl Spoke {
    pub fn start(version: &str) -> Self {
        let api = Kubernetes::start();
        run(api.kubectl_command("create -f").arg(samples().unwrap().join("crds/spoke")), "").ok();
        let others =
            ["ImageDigestMirrorSet", "Image"].map(|kind| json!({"apiVersion": "config.openshift.io/v1", "kind": kind}));
        api.define(&crate::reference::permissive(others.iter().chain([&Self::operator("")])));
        let namespaces =
            ["openshift-config", "openshift-config-managed", "openshift-lifecycle-agent", "waveguide-agent"];
        let objects = [
            "{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}, spec: {clusterID: 5f1b7d0e-3c52-4a8e-9b61-0d2f7c4e8a13}}",
            "{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: master}, spec: {}}",
            "{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: worker}, spec: {maxUnavailable: 2}}",
            "{apiVersion: lca.openshift.io/v1, kind: ImageBasedUpgrade, metadata: {name: upgrade}, spec: {stage: Idle}}",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: admin-gates, namespace: openshift-config-managed}}",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: admin-acks, namespace: openshift-config}}",
        ];
        let all = namespaces.map(|name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"));
        api.kubectl_with("create -f -", &format!("---\n{}\n---\n{}", all.join("\n---\n"), objects.join("\n---\n")))
            .ok();
        let (state, session) = (Arc::new(Mutex::new(State::default())), api.session());
        state.lock().unwrap().history = vec![version.into()];
        let own = state.clone();
        let player = Player::start(move || {
            let mut state = own.lock().unwrap();
            let pools = items(&session.get(POOLS)["items"]).to_vec();
            state.play_version(&session, &pools);
            pools.into_iter().for_each(|pool| state.play_pool(&session, pool));
            state.play_image(&session);
        });
        let spoke = Self { _player: player, api, state };
        spoke.reset(version);
        spoke
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// As if it had been installed at this version.
    pub fn reset(&self, version: &str) {
        let mut state = self.state();
        self.call("PATCH", VERSION, json!({"spec": {"desiredUpdate": null}}), 200);
        *state = State { history: vec![version.into()], workers: vec![version.into()], ..State::default() };
        drop(state);
        self.shows(VERSION, "/status/history/0/version", version);
        self.shows(&format!("{POOLS}/worker"), "/status/configuration/name", format!("rendered-{version}"));
    }

    /// Its versions, then those of its workers. Nothing may have been refused.
    #[track_caller]
    pub fn story(&self) -> String {
        let state = self.state();
        assert_eq!(state.refusals, [""; 0]);
        format!("{}; workers {}", state.history.join(" "), state.workers.join(" "))
    }

    /// As OLM leaves it.
    pub fn install_operator(&self, max: &str) {
        self.kubectl_with("create -f -", &format!("---\n{SUBSCRIPTION}\n---\n{}", Self::operator(max))).ok();
        self.call("PATCH", &format!("{CSVS}/radio.v1.0.0/status"), json!({"status": {"phase": "Succeeded"}}), 200);
        let status = json!({"installedCSV": "radio.v1.0.0", "currentCSV": "radio.v1.0.0", "state": "AtLatestKnown", "lastUpdated": TIME});
        let path = "/apis/operators.coreos.com/v1alpha1/namespaces/default/subscriptions/radio/status";
        self.call("PATCH", path, json!({"status": status}), 200);
    }

    /// An operator that allows no OpenShift after `max`.
    pub fn operator(max: &str) -> Value {
        let properties = json!({"properties": [
            {"type": "olm.package", "value": {"packageName": "radio"}}, {"type": "olm.maxOpenShiftVersion", "value": max},
        ]});
        let annotations = json!({"operatorframework.io/properties": properties.to_string()});
        let metadata = json!({"name": "radio.v1.0.0", "namespace": "default", "annotations": annotations});
        json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": metadata})
    }
}

impl State {
    fn version(&self) -> String {
        self.history.last().unwrap().clone()
    }

    fn objection(&self, api: &Session) -> Option<&'static str> {
        let (now, acks) = (minor(&self.version()), api.get(ACKS));
        let is_pending = |gate: &String| gate.starts_with(&format!("ack-4.{now}-")) && acks["data"][gate] != "true";
        let is_too_old = |csv: &Value| csv.to_string().contains(&format!(r#"\"value\":\"4.{now}\""#));
        let lag = now + 1 - self.workers.last().map_or(now, |it| minor(it));
        [
            (api.get(GATES)["data"].as_object().is_some_and(|gates| gates.keys().any(is_pending)), "AdminAckRequired"),
            (items(&api.get(CSVS)["items"]).iter().any(is_too_old), "IncompatibleOperatorsInstalled"),
            (self.is_degraded, "DegradedPool"),
            (self.has_hidden_objection, "ResourceDeletesInProgress"),
            (lag > if now % 2 == 1 { 2 } else { 1 }, "KubeletMinorVersionUnsupportedNextUpgrade"),
        ]
        .into_iter()
        .find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn play_version(&mut self, api: &Session, pools: &[Value]) {
        let (object, now, objection) = (api.get(VERSION), self.version(), self.objection(api));
        let (wanted, mut conditions) = (text(&object, "/spec/desiredUpdate/version"), Vec::new());
        let order = |version: &str| version.parse::<waveguide_api::release::Version>().unwrap();
        if let Some(done) = self.running.take_if(|_| !self.is_braked) {
            // The pools have their new configuration before the update is complete.
            self.history.push(done);
            pools.iter().for_each(|pool| self.play_pool(api, pool.clone()));
        } else if self.running.is_none() && !wanted.is_empty() && wanted != now {
            let is_bare = text(&object, "/spec/desiredUpdate/image").is_empty();
            let refusal = match minor(wanted) as i64 - minor(&now) as i64 {
                _ if is_bare && !self.available.iter().any(|it| it == wanted) => Some("InvalidClusterVersion"),
                _ if order(wanted) < order(&now) => Some("LowDesiredVersion"),
                _ if pools.iter().any(|it| it["metadata"]["name"] == "master" && it["spec"]["paused"] == true) => {
                    Some("MasterPaused")
                }
                2.. => Some("MultipleMinorVersionsUpdate"),
                1 => objection,
                _ => None,
            };
            match refusal {
                Some(reason) if !self.refusals.iter().any(|it| it == reason) => self.refusals.push(reason.into()),
                Some(reason) => conditions.push(condition("ReleaseAccepted", "False", "PreconditionChecks", reason)),
                None => self.running = Some(wanted.into()),
            }
        }
        conditions.extend(
            self.objection(api).map(|reason| condition("Upgradeable", "False", reason, "It may not change its minor")),
        );
        conditions.push(condition(
            "Progressing",
            if self.running.is_some() { "True" } else { "False" },
            "Test",
            "Working",
        ));
        let entry = |version: &String, state| json!({"state": state, "version": version, "image": "i", "verified": true, "startedTime": TIME, "completionTime": TIME});
        let history = self
            .running
            .iter()
            .map(|it| entry(it, "Partial"))
            .chain(self.history.iter().rev().map(|it| entry(it, "Completed")));
        let status = json!({
            "history": Vec::from_iter(history), "desired": {"version": self.running.clone().unwrap_or(self.version()), "image": "i"},
            "availableUpdates": Vec::from_iter(self.available.iter().map(|it| json!({"version": it, "image": "i"}))),
            "observedGeneration": object["metadata"]["generation"], "versionHash": "h", "conditions": conditions,
        });
        api.set_status(VERSION, &object, status);
    }

    fn play_pool(&mut self, api: &Session, mut pool: Value) {
        let (name, now) = (text(&pool, "/metadata/name").to_owned(), self.version());
        let (path, wanted) = (format!("{POOLS}/{name}"), format!("rendered-{now}"));
        if pool["spec"]["configuration"]["name"] != *wanted {
            pool = api.send("PATCH", &path, &json!({"spec": {"configuration": {"name": wanted}}})).1;
        }
        let (is_paused, was_updating) =
            (pool["spec"]["paused"] == true, pool["status"]["conditions"][1]["status"] == "True");
        if name == "worker" && !is_paused && was_updating && self.workers.last() != Some(&now) {
            self.workers.push(now.clone());
        }
        let runs = if name == "worker" { self.workers.last().unwrap_or(&now) } else { &now };
        let (is_done, truth) = (*runs == now, |holds: bool| if holds { "True" } else { "False" });
        let count = if is_done { 2 } else { 0 };
        let conditions = [
            condition("Updated", truth(is_done), "Test", "m"),
            condition("Updating", truth(!is_done && !is_paused), "Test", "m"),
            condition(
                "Degraded",
                truth(self.is_degraded && name == "worker"),
                "NodeDegraded",
                "a node cannot be drained",
            ),
        ];
        let status = json!({
            "observedGeneration": pool["metadata"]["generation"], "configuration": {"name": format!("rendered-{runs}")},
            "machineCount": 2, "updatedMachineCount": count, "readyMachineCount": count, "conditions": conditions,
        });
        api.set_status(&path, &pool, status);
    }

    /// The schema itself refuses a stage that is not among `validNextStages`.
    fn play_image(&mut self, api: &Session) {
        let object = api.get(UPGRADE);
        let (stage, seed) = (text(&object, "/spec/stage"), text(&object, "/spec/seedImageRef/version"));
        let mut conditions = vec![condition("Idle", "False", "InProgress", "In progress")];
        let (running, completed) = (format!("{stage}InProgress"), format!("{stage}Completed"));
        let has_begun = items(&object["status"]["conditions"]).iter().any(|it| it["type"] == *running);
        let next: &[&str] = match stage {
            "" => return,
            "Idle" => {
                conditions = vec![condition("Idle", "True", "Idle", "Idle")];
                &["Prep"]
            }
            _ if has_begun && stage == self.fails => {
                conditions.push(condition(&running, "False", "Failed", "the seed image is damaged"));
                conditions.push(condition(&completed, "False", "Failed", &format!("{stage} failed")));
                &["Idle"]
            }
            _ if !has_begun || stage == "Upgrade" && self.is_braked => {
                self.has_pivoted |= has_begun;
                conditions.push(condition(&running, "True", "InProgress", "In progress"));
                &["Idle"]
            }
            _ => {
                if stage == "Upgrade" && self.version() != seed {
                    self.history.push(seed.into());
                }
                conditions.push(condition(&running, "False", "Completed", "Done"));
                conditions.push(condition(&completed, "True", "Completed", "Done"));
                if stage == "Prep" { &["Idle", "Upgrade"] } else { &["Idle", "Rollback"] }
            }
        };
        api.set_status(UPGRADE, &object, json!({"conditions": conditions, "validNextStages": next}));
    }
}
