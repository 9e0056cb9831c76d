//! A hub, as one caller reaches it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kube::{Client, Config};
use reqwest::Url;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::ocm::ROOT_POLICY;
use waveguide_api::resources::{Fleet, HubInfo, Policy, SINGLETON, WAVEGUIDE_GROUP};
use waveguide_api::{Key, Object};
use waveguide_hub::rest;

use crate::Cache;

#[derive(Clone)]
pub struct Hub {
    pub client: Client,
    pub config: Config,
    pub info: HubInfo,
    /// With it, views are made of what watches have brought, which may lag and is trimmed.
    pub cache: Option<Arc<Cache>>,
}

impl Hub {
    pub async fn reach(config: Config) -> Result<Self> {
        let (client, url) = (Client::try_from(config.clone())?, config.cluster_url.clone());
        match rest::get::<Fleet>(&client, &Key::global(SINGLETON)).await {
            Ok(Some(fleet)) => Ok(Self { client, config, info: fleet.spec, cache: None }),
            Ok(None) | Err(kube::Error::Api(_)) if rest::is_ocm(&client).await => Ok(Self {
                client,
                config,
                info: HubInfo { store: HubInfo::OCM.into(), ..HubInfo::default() },
                cache: None,
            }),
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

    /// As a parameter of a URL. An OCM hub has a copy of each policy for each cluster.
    pub(crate) fn selector<T: Object>(&self) -> Option<String> {
        (self.info.is_ocm() && T::KIND == Policy::KIND).then(|| format!("labelSelector=%21{ROOT_POLICY}"))
    }

    pub async fn all<T: Object>(&self) -> Result<Vec<T>> {
        let only = self.selector::<T>().map(|selector| format!("?{selector}")).unwrap_or_default();
        Ok(rest::list(&self.client, &(T::path("", "") + &only)).await?.items)
    }

    /// For the hub's own port, which on a Kubernetes store is another server than the kubeconfig's.
    pub(crate) fn web_client(&self, url: &Url) -> Result<reqwest::Client> {
        let tls = waveguide_agent::pinned_tls(&self.info.ca_fingerprint, None)?;
        let builder = || {
            reqwest::Client::builder()
                .tls_backend_preconfigured((*tls).clone())
                .connect_timeout(Duration::from_secs(10))
        };
        waveguide_image::web::client(url, builder).map_err(anyhow::Error::msg)
    }

    /// Whether a hub answers at one of the addresses that agents dial.
    pub async fn is_running(&self) -> bool {
        let ask = async |address: &String| {
            let url = Url::parse(&format!("{address}/healthz"))?;
            anyhow::Ok(self.web_client(&url)?.get(url).timeout(Duration::from_secs(4)).send().await?)
        };
        futures::future::join_all(self.info.addresses.iter().map(ask)).await.iter().any(Result::is_ok)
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
