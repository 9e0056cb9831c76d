use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{Process, Server, command, free_port, until};

/// Go's settings for the least work in all, as tests start many servers. Benchmarks keep the defaults.
const THRIFT: &[(&str, &str)] = if cfg!(debug_assertions) { &[("GOGC", "400"), ("GOMAXPROCS", "1")] } else { &[] };

/// A real `kube-apiserver` on an `etcd` of its own. It runs no controllers.
pub struct Kubernetes {
    pub api: Server,
    pub url: String,
    pub etcd_url: String,
    pub process: Process,
    launch: Command,
    _etcd: Process,
    _folder: TempDir,
}

impl std::ops::Deref for Kubernetes {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.api
    }
}

impl Kubernetes {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (port, [clients, peers]) = (free_port(), [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port())));
        let etcd = Process::start(command("etcd").envs(THRIFT.iter().copied()).current_dir(&folder).args(
            format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} \
                 --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            )
            .split_whitespace(),
        ));
        let (key, token) = (rcgen::KeyPair::generate().unwrap(), waveguide_hub::access::secret().unwrap());
        let url = format!("https://127.0.0.1:{port}");
        let cluster = json!({"server": url, "insecure-skip-tls-verify": true});
        // Left to itself, it would search for RSA keys.
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        for (name, text) in [
            ("serving.crt", serving.cert.pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("accounts.key", key.serialize_pem()),
            ("accounts.pub", key.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", waveguide_hub::access::kubeconfig(cluster, "admin", &token)),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut launch = command("kube-apiserver");
        launch.envs(THRIFT.iter().copied()).current_dir(&folder).args(
            format!(
                "--etcd-servers={clients} --tls-cert-file=serving.crt --tls-private-key-file=serving.key \
                 --bind-address=127.0.0.1 --allow-privileged --advertise-address=127.0.0.1 \
                 --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
                 --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://localhost \
                 --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key"
            )
            .split_whitespace(),
        );
        let api = Server { kubeconfig: folder.path().join("kubeconfig") };
        let mut started = Self {
            api,
            url,
            etcd_url: clients,
            process: Process::start(&mut launch),
            launch,
            _etcd: etcd,
            _folder: folder,
        };
        started.wait();
        started
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.launch);
        self.wait();
    }

    fn wait(&mut self) {
        until("the API server is ready", || {
            assert!(self.process.is_running(), "kube-apiserver ended");
            self.raw("GET", "/readyz", &json!(null)).0 == 200 && !self.get("/api/v1/namespaces/default").is_null()
        });
    }

    pub fn define(&self, crds: &str) {
        self.kubectl_with("apply -f -", crds).ok();
        self.await_crds();
    }

    pub fn await_crds(&self) {
        let defined = self.kubectl("get crd --no-headers").ok();
        until("the CRDs are served", || {
            let served = self.kubectl("api-resources -o name").out;
            let mut names = defined.lines().filter_map(|row| row.split_whitespace().next());
            names.all(|name| served.lines().any(|it| it == name))
        });
    }
}
