use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Embedded,
    Kubernetes,
}

pub struct Hub {
    pub api: Server,
    pub process: Process,
    pub launch: Command,
    pub port: u16,
    pub store: Option<Kubernetes>,
    folder: TempDir,
}

impl std::ops::Deref for Hub {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.api
    }
}

impl Hub {
    pub fn start(store: Store) -> Self {
        Self::start_with(store, "127.0.0.1", "")
    }

    pub fn start_with(store: Store, host: &str, flags: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut launch = waveguide(&format!("hub --data-dir data --listen {host}:{port} {flags}"));
        launch.current_dir(&folder);
        let store = (store == Store::Kubernetes).then(Kubernetes::start);
        let mut api = Server { kubeconfig: folder.path().join("data/admin.kubeconfig") };
        if let Some(store) = &store {
            store.define(&run(&mut waveguide("crds"), "").ok());
            launch.arg("--kubeconfig").arg(&store.kubeconfig);
            api = store.api.clone();
        }
        Self::launch(api, launch, port, store, folder)
    }

    /// As the chart's pod would run, with its account's rights. `values` go to `--set`.
    pub fn from_chart(values: &str) -> Self {
        let (store, port) = (Kubernetes::start(), free_port());
        store.define(&run(&mut waveguide("crds"), "").ok());
        let release = Release::install(&store, "w", "waveguide-system", &format!("mode=hub,{values}"));
        Self::launch(store.api.clone(), release.command(port), port, Some(store), release.folder)
    }

    fn launch(
        api: Server,
        mut launch: Command,
        port: u16,
        store: Option<Kubernetes>,
        folder: tempfile::TempDir,
    ) -> Self {
        let hub = Self { api, process: Process::start(&mut launch), launch, port, store, folder };
        hub.process.logs("the hub is serving");
        hub
    }

    /// With SIGKILL, if it is still running.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.launch);
        self.process.logs("the hub is serving");
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn token(&self, flags: &str) -> String {
        self.waveguide(&format!("token create {flags}")).ok().trim().into()
    }

    /// Returns once the new credential works.
    pub fn user(&self, name: &str, role: &str) -> Server {
        let user = Server { kubeconfig: self.file(name) };
        self.waveguide(&format!("credential create {name} --role {role} --file {}", user.kubeconfig.display())).ok();
        until("the credential works", || user.waveguide("status").code == 0);
        user
    }

    /// Runs in the hub's temporary folder.
    pub fn sim_command(&self, token: &str, flags: &str) -> Command {
        let mut command = waveguide(&format!("sim --join {token} {flags}"));
        command.current_dir(&self.folder);
        command
    }

    /// Returns once `sim-1` and the rest are available.
    pub fn sim(&self, clusters: usize, flags: &str) -> Process {
        let process = Process::start(&mut self.sim_command(&self.token(""), &format!("--clusters {clusters} {flags}")));
        self.shows(FLEET, "/status/available", clusters);
        process
    }

    /// Applies a [`setting`]. A rollout passes over a target that has no verdict yet, or is still held, so this waits
    /// until there is none. Only then is the order fixed.
    #[track_caller]
    pub fn declare(&self, policy: &str, value: &str, clusters: usize) {
        self.apply(&setting(policy, value));
        self.shows(&format!("{POLICIES}/{policy}"), "/status/counts/nonCompliant", clusters);
        self.shows(LEDGER, "/spec/grants", serde_json::Value::Null);
    }

    pub fn agent(&self, name: &str, cluster: &Server, flags: &str) -> Process {
        let mut command = waveguide(&format!("agent cluster --state-dir {name} --name {name} {flags}"));
        Process::start(command.current_dir(&self.folder).arg("--kubeconfig").arg(&cluster.kubeconfig))
    }

    pub fn join(&self, name: &str, cluster: &Server, flags: &str) -> Process {
        let agent = self.agent(name, cluster, &format!("--join {} {flags}", self.token("")));
        self.is(name, "Available");
        agent
    }

    #[track_caller]
    pub fn is(&self, cluster: &str, availability: &str) {
        let line = format!("{cluster}: {availability}");
        until(&line, || self.waveguide(&format!("why {cluster}")).out.starts_with(&line));
    }

    /// Waits until `why` gives this state for the cluster in a rollout.
    #[track_caller]
    pub fn waits(&self, cluster: &str, rollout: &str, state: &str) {
        let line = format!("default/{rollout}: {state}:");
        self.comes_to_say(&format!("why {cluster}"), &line);
    }

    /// Waits until a Rollout's headline has this reason.
    #[track_caller]
    pub fn reaches(&self, rollout: &str, reason: &str) {
        until(&format!("{rollout} is {reason}"), || {
            let conditions = self.get(&format!("{ROLLOUTS}/{rollout}"))["status"]["conditions"].take();
            conditions.as_array().into_iter().flatten().any(|it| it["type"] == "Progressing" && it["reason"] == reason)
        });
    }

    /// Of the embedded store's hub. `name` is without its prefix, and with its labels.
    pub fn metric(&self, name: &str) -> usize {
        let page = self.raw("GET", "/metrics", &serde_json::Value::Null).1;
        page.lines().find_map(|line| line.strip_prefix(&format!("waveguide_{name} "))?.parse().ok()).unwrap_or(0)
    }

    pub fn audit(&self) -> String {
        std::fs::read_to_string(self.file("data/audit.log")).unwrap()
    }

    /// `name=state` for each outcome.
    pub fn outcomes(&self, rollout: &str) -> Vec<String> {
        let all =
            self.get(&format!("{UPGRADES}/{rollout}"))["status"]["clusters"].as_array().cloned().unwrap_or_default();
        all.iter().map(|outcome| format!("{}={}", outcome["name"], outcome["state"]).replace('"', "")).collect()
    }
}
