//! The commands that run until they are stopped: `hub` and `agent`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use axum::routing::get;
use http::StatusCode;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use waveguide_agent::kubernetes::Kubernetes;
use waveguide_api::token::Token;
use waveguide_hub::{Backend, Hub, LibraryOptions, OcmOptions};

use super::equipment::Equipment;
use crate::cli::{self, Logging, Server};
use crate::connect;

/// Sets up logs and limits, and gives a token that SIGINT and SIGTERM cancel.
pub fn begin(logging: &Logging, levels: &str) -> Result<CancellationToken> {
    let filter = EnvFilter::try_from_env("WAVEGUIDE_LOG").unwrap_or_else(|_| {
        EnvFilter::new(format!("{levels},kube_client=off,kube_runtime=off,rusqlite_migration=warn,librqbit=error"))
    });
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(is_terminal);
    match logging.log_format.as_ref().map_or(!is_terminal, |format| format == "json") {
        true => logs.with_target(false).log_internal_errors(false).json().flatten_event(true).init(),
        false => logs.with_target(false).log_internal_errors(false).init(),
    }
    // Each agent takes a file descriptor, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        stopper.cancel();
    });
    Ok(stop)
}

pub async fn hub(server: &Server, flags: cli::Hub) -> Result<()> {
    let stop = begin(&flags.logging, "info")?;
    match stop.run_until_cancelled(start_hub(server, flags, stop.clone())).await {
        Some(started) => started?.finished().await,
        None => Ok(()),
    }
}

async fn start_hub(server: &Server, flags: cli::Hub, stop: CancellationToken) -> Result<Hub> {
    let cli::Hub { data_dir, listen, advertise, certificate_lifetime, observe, lease_namespace, .. } = flags;
    let client = match flags.in_cluster {
        true => {
            Some(kube::Config::incluster().context("--in-cluster: this is no pod with a service account")?.try_into()?)
        }
        false if flags.ocm || server.kubeconfig.is_some() => Some(connect::cluster(server).await?),
        false => None,
    };
    let backend = match client {
        Some(client) if flags.ocm => {
            return Hub::start_on_ocm(OcmOptions { client, observe, lease_namespace, listen, data_dir }, stop).await;
        }
        Some(client) => Backend::Kubernetes(client, data_dir),
        None => {
            Backend::Embedded(data_dir.or_else(connect::default_data_dir).context("HOME is not set; give --data-dir")?)
        }
    };
    let (source_crs, min_epoch) = (flags.building.source_crs, flags.min_epoch.into());
    if let Some(folder) = source_crs.as_ref().filter(|folder| !folder.is_dir()) {
        anyhow::bail!("--source-crs: {} is no folder", folder.display());
    }
    let listen = listen.unwrap_or(([127, 0, 0, 1], 7443).into());
    let library = LibraryOptions {
        folder: flags.library.image_dir,
        max_image_bytes: flags.library.max_image_size,
        reserve: flags.library.image_reserve,
        rate: flags.library.image_rate,
        downloads: flags.library.image_downloads.into(),
        torrent_ports: (!flags.library.no_bittorrent).then_some((flags.library.tracker_port, flags.library.seed_port)),
    };
    let options = waveguide_hub::Options { backend, listen, advertise, certificate_lifetime, min_epoch, source_crs };
    Hub::start_with(options, library, stop).await
}

/// For a pod's probes. The agent is ready while a hub has welcomed it.
async fn serve_health(address: SocketAddr, is_connected: Arc<AtomicBool>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("--health-listen: cannot listen on {address}"))?;
    let ready = async move || match is_connected.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "no hub is connected\n"),
    };
    let routes = axum::Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

impl cli::Neighbours {
    pub fn command(self) -> Option<waveguide_agent::NeighboursCommand> {
        Some(waveguide_agent::NeighboursCommand {
            command: self.neighbours_command?,
            interval: self.neighbours_interval,
        })
    }
}

pub fn token(text: &str) -> Result<Token> {
    Token::decode(text).map_err(|why| anyhow!("--join: {why}"))
}

pub async fn agent(server: &Server, flags: cli::ClusterAgent) -> Result<()> {
    let stop = begin(&flags.logging, "info")?;
    let Equipment { olm, precache, backup, pivot } = Equipment::of(server, &flags)?;
    let options = waveguide_agent::Options {
        name: flags.name,
        token: flags.join.as_deref().filter(|text| !text.is_empty()).map(token).transpose()?,
        hubs: flags.hub.iter().map(ToString::to_string).collect(),
        state_dir: Some(flags.state_dir),
        spare_dir: flags.pivot.pivot_dir,
        read_only: flags.read_only,
        direct: false,
        neighbours: flags.neighbours.command(),
        is_connected: Arc::default(),
    };
    if let Some(address) = flags.health_listen {
        serve_health(address, options.is_connected.clone()).await?;
    }
    let client = connect::cluster(server).await?;
    // KUBECONFIG often names the hub.
    if let Ok(Ok(version)) = tokio::time::timeout(std::time::Duration::from_secs(3), client.apiserver_version()).await {
        ensure!(
            !version.git_version.contains("+waveguide"),
            "the kubeconfig is a hub's; give the cluster's with --kubeconfig"
        );
    }
    let site = Kubernetes::new(client, flags.read_only).equipped(precache, backup, pivot);
    let installer = futures::future::OptionFuture::from(olm.map(|settings| site.olm(settings)));
    tokio::select! {
        // The agent goes first, as it takes the lock on the state folder.
        biased;
        result = stop.run_until_cancelled(waveguide_agent::run(options, site)) => result.unwrap_or(Ok(())),
        Some(error) = installer => Err(error),
    }
}

pub async fn precache_job(server: &Server, flags: cli::PrecacheJob) -> Result<()> {
    let cluster = Kubernetes::new(connect::cluster(server).await?, false);
    waveguide_agent::precache::help(cluster, &flags.job, &flags.host_root, &flags.socket).await
}
