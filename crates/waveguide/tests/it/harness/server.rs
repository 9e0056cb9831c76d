use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use futures::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Ran, command, run, until, waveguide};

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(super) async fn exchange(
    client: &kube::Client,
    method: &str,
    path: &str,
    body: &Value,
) -> anyhow::Result<(u16, String)> {
    let mut request = waveguide_hub::rest::request(method.parse()?, path, body)?;
    if body.is_array() {
        request.headers_mut().insert("content-type", "application/json-patch+json".parse()?);
    }
    let response = client.send(request.map(Into::into)).await?;
    Ok((response.status().as_u16(), String::from_utf8(response.into_body().collect_bytes().await?.into())?))
}

/// A hub's store or a cluster, as one user sees it.
#[derive(Clone)]
pub struct Server {
    pub kubeconfig: PathBuf,
}

impl Server {
    pub fn waveguide(&self, words: &str) -> Ran {
        self.waveguide_with(words, "")
    }

    pub fn waveguide_with(&self, words: &str, input: &str) -> Ran {
        run(waveguide(words).env("KUBECONFIG", &self.kubeconfig), input)
    }

    /// Repeats a command until it prints the text, for what the hub has yet to hear of or to work out.
    #[track_caller]
    pub fn comes_to_say(&self, words: &str, text: &str) -> Ran {
        let mut last = None;
        until(&format!("`{words}` says {text:?}"), || last.insert(self.waveguide(words)).out.contains(text));
        last.unwrap()
    }

    pub fn apply(&self, documents: &str) {
        self.waveguide_with("apply -f -", documents).ok();
    }

    pub fn kubectl_command(&self, words: &str) -> Command {
        let mut kubectl = command("kubectl");
        kubectl.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        kubectl.args(words.split_whitespace());
        kubectl
    }

    pub fn kubectl(&self, words: &str) -> Ran {
        self.kubectl_with(words, "")
    }

    pub fn kubectl_with(&self, words: &str, input: &str) -> Ran {
        run(&mut self.kubectl_command(words), input)
    }

    pub(super) async fn client(&self) -> anyhow::Result<kube::Client> {
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        Ok(config.try_into()?)
    }

    /// The status and the body; status 0 if there was no answer. A PATCH with a list is a JSON patch.
    pub fn raw(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        let answer = RUNTIME.block_on(async { exchange(&self.client().await?, method, path, body).await });
        answer.unwrap_or_else(|error| (0, error.to_string()))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value, expected: u16) -> Value {
        let (code, text) = self.raw(method, path, &body);
        assert_eq!(code, expected, "{method} {path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Many at once.
    pub fn create_all(&self, path: &str, objects: impl Iterator<Item = Value>) {
        let client = RUNTIME.block_on(self.client()).unwrap();
        let create = async |object| assert_eq!(exchange(&client, "POST", path, &object).await.unwrap().0, 201);
        RUNTIME.block_on(futures::stream::iter(objects).for_each_concurrent(64, create));
    }

    /// Null if it is absent, or the server is away.
    pub fn get(&self, path: &str) -> Value {
        match self.raw("GET", path, &json!(null)) {
            (200, text) => serde_json::from_str(&text).unwrap(),
            _ => Value::Null,
        }
    }

    /// Waits until a field, named by a JSON pointer, has this value.
    #[track_caller]
    pub fn shows(&self, path: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{path} has {value} at {pointer}"), || {
            self.get(path).pointer(pointer).unwrap_or(&Value::Null) == &value
        });
    }
}
