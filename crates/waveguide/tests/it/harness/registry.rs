//! A real `docker-registry`, and images made of files.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use waveguide_api::{digest, yaml};

use super::server::RUNTIME;
use super::{Process, command, free_port};

/// The user `reader`, with the password `secret`.
const USERS: &str = "reader:$2b$04$CLAVVPOjMHLLd9jaYMeKNe5xSPmVupQgU.X5PKhL8enwnAtfhKZuC\n";

pub struct Registry {
    pub host: String,
    _process: Process,
    folder: TempDir,
}

fn serve(folder: &Path, http: Value, auth: Value) -> (String, Process) {
    let (port, storage) = (free_port(), json!({"filesystem": {"rootdirectory": folder.join("data")}}));
    let (host, file) = (format!("127.0.0.1:{port}"), folder.join(format!("{port}.yaml")));
    let mut config = json!({"version": "0.1", "storage": storage, "http": http, "auth": auth});
    config["http"]["addr"] = host.as_str().into();
    config.as_object_mut().unwrap().retain(|_, part| !part.is_null());
    std::fs::write(&file, yaml::write(&config)).unwrap();
    let process = Process::start(command("docker-registry").arg("serve").arg(file));
    process.logs("listening on");
    (host, process)
}

/// Every file under a folder, by its path there.
pub fn files_in(folder: &Path) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    Vec::from_iter(entries.flat_map(|path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        match path.is_dir() {
            true => files_in(&path).into_iter().map(|(inner, text)| (format!("{name}/{inner}"), text)).collect(),
            false => vec![(name.to_owned(), std::fs::read_to_string(&path).unwrap())],
        }
    }))
}

impl Registry {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (host, process) = serve(folder.path(), json!({}), Value::Null);
        Self { host, _process: process, folder }
    }

    /// The same images behind TLS and a login: its host, its CA's file and its process.
    pub fn guarded(&self) -> (String, PathBuf, Process) {
        let file = |name: &str, text: &str| {
            std::fs::write(self.folder.path().join(name), text).unwrap();
            self.folder.path().join(name)
        };
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let tls = json!({"certificate": file("tls.crt", &made.cert.pem()), "key": file("tls.key", &made.signing_key.serialize_pem())});
        let auth = json!({"htpasswd": {"realm": "test", "path": file("users", USERS)}});
        let (host, process) = serve(self.folder.path(), json!({"tls": tls}), auth);
        (host, self.folder.path().join("tls.crt"), process)
    }

    fn send(&self, method: &str, url: &str, kind: &str, body: Vec<u8>) -> reqwest::Response {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method.parse().unwrap(), url).header("content-type", kind).body(body);
        RUNTIME.block_on(async { request.send().await }).unwrap().error_for_status().unwrap()
    }

    fn blob(&self, repository: &str, kind: &str, bytes: Vec<u8>) -> Value {
        let descriptor =
            json!({"mediaType": kind, "size": bytes.len(), "digest": format!("sha256:{}", digest(&bytes))});
        let begun =
            self.send("POST", &format!("http://{}/v2/{repository}/blobs/uploads/", self.host), kind, Vec::new());
        let url = format!("{}&digest=sha256:{}", begun.headers()["location"].to_str().unwrap(), digest(&bytes));
        self.send("PUT", &url, "application/octet-stream", bytes);
        descriptor
    }

    /// Pushes `repository:tag` as one layer. Gives the digests of the manifest and of that layer.
    pub fn push(&self, name: &str, files: &[(String, String)], labels: Value) -> [String; 2] {
        let ((repository, tag), mut archive) = (name.split_once(':').unwrap(), tar::Builder::new(Vec::new()));
        for (path, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let archive = archive.into_inner().unwrap();
        packed.write_all(&archive).unwrap();
        let root = json!({"type": "layers", "diff_ids": [format!("sha256:{}", digest(&archive))]});
        let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let config = json!({"architecture": architecture, "os": "linux", "config": {"Labels": labels}, "rootfs": root})
            .to_string();
        let config = self.blob(repository, "application/vnd.oci.image.config.v1+json", config.into());
        let layer = self.blob(repository, "application/vnd.oci.image.layer.v1.tar+gzip", packed.finish().unwrap());
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]}).to_string();
        self.send(
            "PUT",
            &format!("http://{}/v2/{repository}/manifests/{tag}", self.host),
            kind,
            manifest.clone().into(),
        );
        [format!("sha256:{}", digest(manifest)), layer["digest"].as_str().unwrap().into()]
    }

    pub fn push_catalog(&self, name: &str, text: &str) -> [String; 2] {
        let labels = json!({"operators.operatorframework.io.index.configs.v1": "/configs"});
        self.push(name, &[("configs/catalog.yaml".into(), text.into())], labels)
    }

    /// Changes one byte of a stored blob.
    pub fn damage(&self, digest: &str) {
        let hex = digest.trim_start_matches("sha256:");
        let path = self.folder.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]));
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[4] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
}
