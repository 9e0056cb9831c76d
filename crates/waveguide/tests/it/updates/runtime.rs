//! A real `containerd` with its CRI, and the kubelet's part in running the agent's Jobs.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

pub struct Containerd {
    pub socket: PathBuf,
    _process: Process,
    folder: TempDir,
}

impl Containerd {
    /// It trusts `authority` for the registry at `host`.
    pub fn start(host: &str, authority: &std::path::Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (root, socket) = (folder.path().display(), folder.path().join("cri.sock"));
        let hosts = folder.path().join("hosts").join(host);
        std::fs::create_dir_all(&hosts).unwrap();
        std::fs::write(hosts.join("hosts.toml"), format!("[host.\"https://{host}\"]\nca = {authority:?}\n")).unwrap();
        let config = format!(
            r#"version = 2
root = "{root}/root"
state = "{root}/state"
grpc.address = "{root}/cri.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "{root}/opt"
[plugins."io.containerd.grpc.v1.cri"]
containerd.snapshotter = "native"
cni.conf_dir = "{root}/cni"
registry.config_path = "{root}/hosts"
"#
        );
        std::fs::write(folder.path().join("config.toml"), config).unwrap();
        let process = Process::start(command("containerd").arg("--config").arg(folder.path().join("config.toml")));
        process.logs("containerd successfully booted");
        process.logs("Start streaming server");
        Self { socket, _process: process, folder }
    }

    /// Whether it has unpacked an image that holds this file.
    pub fn has(&self, file: &str) -> bool {
        let snapshots =
            std::fs::read_dir(self.folder.path().join("root/io.containerd.snapshotter.v1.native/snapshots"));
        snapshots.unwrap().any(|entry| entry.unwrap().path().join(file).exists())
    }

    pub fn node(&self, name: &str) -> Value {
        let annotations =
            json!({"kubeadm.alpha.kubernetes.io/cri-socket": format!("unix://{}", self.socket.display())});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": annotations}})
    }
}

/// Runs each Job of the agent's namespace on this machine, whose files stand for every node's.
pub fn kubelet(cluster: &Server) -> Player {
    const JOBS: &str = "/apis/batch/v1/namespaces/waveguide-agent/jobs";
    let (api, cluster) = (cluster.session(), cluster.clone());
    Player::start(move || {
        for job in items(&api.get(JOBS)["items"]).iter().filter(|job| job["status"]["startTime"].is_null()) {
            let arguments = items(&job["spec"]["template"]["spec"]["containers"][0]["args"]).iter();
            let arguments = arguments.filter_map(Value::as_str).map(|it| if it == "/host" { "/" } else { it });
            let is_fine = run(waveguide("").args(arguments).env("KUBECONFIG", &cluster.kubeconfig), "").code == 0;
            api.send(
                "PATCH",
                &format!("{JOBS}/{}/status", job["metadata"]["name"].as_str().unwrap()),
                &json!({"status": ended(is_fine)}),
            );
        }
    })
}

/// The status of a Job that has ended.
pub fn ended(is_fine: bool) -> Value {
    let (time, holds) = ("2026-01-01T00:00:00Z", |kind| condition(kind, "True", "BackoffLimitExceeded", "m"));
    match is_fine {
        true => json!({"startTime": time, "active": 0, "succeeded": 1}),
        false => {
            json!({"startTime": time, "active": 0, "failed": 1, "conditions": [holds("FailureTarget"), holds("Failed")]})
        }
    }
}
