//! The Helm chart, installed on an API server that runs no pods. The test runs what the pod would.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

pub struct Release {
    /// The API server, as the chart's service account.
    pub account: Server,
    pub pod: Value,
    pub(super) folder: TempDir,
}

impl Release {
    /// `values` go to `--set`.
    pub fn install(api: &Kubernetes, name: &str, namespace: &str, values: &str) -> Self {
        let mut helm = command("helm");
        helm.args(["template", name, "--namespace", namespace, "--set", values]).arg(repository().join("deploy/chart"));
        api.raw("POST", "/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
        // The API server warns of a pod that the strictest standard would refuse.
        api.kubectl(&format!("label --overwrite namespace {namespace} pod-security.kubernetes.io/warn=restricted"))
            .ok();
        let applied = api.kubectl_with("apply --warnings-as-errors -f - -o json", &run(&mut helm, "").ok()).json(0);
        let deployment = applied["items"].as_array().unwrap().iter().find(|it| it["kind"] == "Deployment").unwrap();
        let pod = deployment["spec"]["template"]["spec"].clone();
        let token =
            api.kubectl(&format!("create token -n {namespace} {}", pod["serviceAccountName"].as_str().unwrap())).ok();
        let folder = tempfile::tempdir().unwrap();
        let account = Server { kubeconfig: folder.path().join("kubeconfig") };
        let cluster = json!({"server": api.url, "insecure-skip-tls-verify": true});
        std::fs::write(&account.kubeconfig, waveguide_hub::access::kubeconfig(cluster, "pod", token.trim())).unwrap();
        Self { account, pod, folder }
    }

    /// The pod's command, on this port of loopback and with a kubeconfig in place of the pod's account.
    pub fn command(&self, port: u16) -> Command {
        let mut command = waveguide("");
        for argument in self.pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str) {
            match argument.split_once('=').unwrap_or((argument, "")).0 {
                "--in-cluster" => command.arg("--kubeconfig").arg(&self.account.kubeconfig),
                "--image-dir" => command.arg("--image-dir").arg(self.folder.path().join("claim")),
                "--advertise" | "--state-dir" => &mut command,
                flag @ ("--listen" | "--health-listen") => command.arg(format!("{flag}=127.0.0.1:{port}")),
                _ => command.arg(argument),
            };
        }
        command.env("KUBECONFIG", &self.account.kubeconfig);
        command
    }

    /// Asks the port as the kubelet would, and gives the status.
    pub fn probe(&self, name: &str, port: u16) -> u16 {
        let probe = &self.pod["containers"][0][name]["httpGet"];
        let url = format!("{}://127.0.0.1:{port}", probe["scheme"].as_str().unwrap().to_lowercase());
        let file = tempfile::NamedTempFile::new().unwrap();
        let cluster = json!({"server": url, "insecure-skip-tls-verify": true});
        std::fs::write(&file, waveguide_hub::access::kubeconfig(cluster, "kubelet", "none")).unwrap();
        Server { kubeconfig: file.path().into() }.raw("GET", probe["path"].as_str().unwrap(), &Value::Null).0
    }
}
