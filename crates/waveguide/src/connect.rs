//! Finding the hub, or a cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::ocm::ROOT_POLICY;
use waveguide_api::resources::{Fleet, HubInfo, Policy, SINGLETON, WAVEGUIDE_GROUP};
use waveguide_api::{Key, Object};
use waveguide_hub::folder::ADMIN_KUBECONFIG;
use waveguide_hub::rest;

use crate::cli::Server;

pub struct Hub {
    pub client: Client,
    pub config: Config,
    pub info: HubInfo,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn default_data_dir() -> Option<PathBuf> {
    let shared = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    variable("WAVEGUIDE_DATA_DIR").or_else(|| Some(shared?.join("waveguide")))
}

/// `--kubeconfig`, else `KUBECONFIG`, else `fallback`, else `~/.kube/config`, else the pod's own account.
pub async fn config(server: &Server, fallback: Option<PathBuf>) -> Result<Option<Config>> {
    let existing = [fallback, variable("HOME").map(|home| home.join(".kube/config"))]
        .into_iter()
        .flatten()
        .find(|path| path.exists());
    let file = match (&server.kubeconfig, variable("KUBECONFIG"), &existing) {
        (None, Some(_), _) => Kubeconfig::read().context("cannot read the kubeconfig that KUBECONFIG names")?,
        (Some(path), ..) | (_, _, Some(path)) => {
            Kubeconfig::read_from(path).with_context(|| format!("cannot read the kubeconfig {}", path.display()))?
        }
        _ => return Ok(Config::incluster().ok()),
    };
    let states_proxy =
        file.clusters.iter().filter_map(|entry| entry.cluster.as_ref()).any(|cluster| cluster.proxy_url.is_some());
    let options = KubeConfigOptions { context: server.context.clone(), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await.context("cannot use the kubeconfig")?;
    // As in kubectl, the proxy variables do not apply to this machine.
    if !states_proxy && matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        config.proxy_url = None;
    }
    config.connect_timeout = Some(Duration::from_secs(10));
    Ok(Some(config))
}

pub async fn cluster(server: &Server) -> Result<Client> {
    let config = config(server, None).await?.context("no cluster was found; give its kubeconfig with --kubeconfig")?;
    Ok(config.try_into()?)
}

pub async fn hub_config(server: &Server) -> Result<Option<Config>> {
    config(server, default_data_dir().map(|folder| folder.join(ADMIN_KUBECONFIG))).await
}

pub async fn hub(server: &Server) -> Result<Hub> {
    let config = hub_config(server).await?;
    let config =
        config.context("no hub was found; start one with `waveguide hub`, or give its kubeconfig with --kubeconfig")?;
    let (client, url) = (Client::try_from(config.clone())?, config.cluster_url.clone());
    match rest::get::<Fleet>(&client, &Key::global(SINGLETON)).await {
        Ok(Some(fleet)) => Ok(Hub { client, config, info: fleet.spec }),
        Ok(None) | Err(kube::Error::Api(_)) if rest::is_ocm(&client).await => {
            Ok(Hub { client, config, info: HubInfo { store: HubInfo::OCM.into(), ..HubInfo::default() } })
        }
        Ok(None) => bail!("no hub has run on {url}; give a hub's kubeconfig with --kubeconfig"),
        Err(error) if rest::code(&error) == 0 => {
            let cause = rest::describe(&error);
            let hint = if cause.contains("certificate") {
                "is the kubeconfig this hub's, and the address an advertised one?"
            } else {
                "is it running?"
            };
            bail!("cannot reach the hub at {url}: {cause}; {hint}")
        }
        Err(error) => Err(error.into()),
    }
}

impl Hub {
    /// For a command that means nothing on an OCM hub.
    pub fn with_agents(self, command: &str) -> Result<Self> {
        ensure!(!self.info.is_ocm(), "`{command}` is not supported on an OCM hub, where Waveguide runs only rollouts");
        Ok(self)
    }
    /// An OCM hub may lack Waveguide's own kinds.
    pub async fn require(&self, kind: &Kind) -> Result<()> {
        let is_missing = self.info.is_ocm()
            && kind.group == WAVEGUIDE_GROUP
            && rest::serves(&self.client, &kind.api_version(), kind.plural).await == Some(false);
        ensure!(
            !is_missing,
            "this OCM hub has no kind {}; `waveguide crds --ocm` prints the CRDs that work on it",
            kind.kind
        );
        Ok(())
    }

    pub fn namespace(&self, stated: &Option<String>) -> String {
        stated.clone().unwrap_or_else(|| self.config.default_namespace.clone())
    }

    pub async fn all<T: Object>(&self) -> Result<Vec<T>> {
        // An OCM hub has a copy of each policy for each cluster.
        let only = if self.info.is_ocm() && T::KIND == Policy::KIND {
            format!("?labelSelector=%21{ROOT_POLICY}")
        } else {
            String::new()
        };
        Ok(rest::list(&self.client, &(T::path("", "") + &only)).await?.items)
    }

    pub async fn need<T: Object>(&self, key: &Key) -> Result<T> {
        rest::get(&self.client, key).await?.ok_or_else(|| missing(Kind::of::<T>(), key))
    }
}

pub fn missing(kind: &Kind, key: &Key) -> anyhow::Error {
    let everywhere = if kind.is_namespaced() { " -A" } else { "" };
    anyhow::anyhow!("there is no {} {key}; `waveguide get {}{everywhere}` lists them", kind.kind, kind.plural)
}

/// An error and its causes on one line, without the client library's own wrapping.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let api = cause.downcast_ref::<kube::Error>().map(rest::describe);
        // Further lines are a parser's excerpt of a kubeconfig, which may show its secret.
        let text = api.clone().unwrap_or_else(|| cause.to_string().lines().next().unwrap_or_default().into());
        if parts.last().is_none_or(|last| !last.contains(&text)) {
            parts.push(text);
        }
        if api.is_some() {
            break;
        }
    }
    parts.join(": ")
}
