//! Finding the hub, or a cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use waveguide_client::Hub;
use waveguide_hub::folder::ADMIN_KUBECONFIG;

use crate::cli::Server;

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

pub async fn needed_config(server: &Server) -> Result<Config> {
    let config = hub_config(server).await?;
    config.context("no hub was found; start one with `waveguide hub`, or give its kubeconfig with --kubeconfig")
}

pub async fn hub(server: &Server) -> Result<Hub> {
    Hub::reach(needed_config(server).await?).await
}
