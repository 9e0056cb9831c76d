//! The console: pages that are rendered here, from what the API gives to the person who asks.
//!
//! A request passes [`access`], and becomes a [`visit::Visit`] to one of the [`pages`]. Those read the latest
//! [`snapshot`] of that person's [`desk`], so none waits for a list of the fleet. The browser asks each second whether
//! there is a newer one.

mod access;
mod course;
mod desk;
mod draft;
mod job;
mod map;
mod pages;
mod params;
mod particulars;
mod server;
mod snapshot;
mod ui;
mod visit;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::Door;
use crate::desk::Desk;

pub struct Options {
    /// With TLS, only its server is used, and never its credentials.
    pub config: kube::Config,
    pub listen: SocketAddr,
    /// The PEM files of a certificate chain and its key. With them, each person signs in.
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// Returns once the console serves, until `stop`. Gives the address to open. Without TLS that is a link which works
/// once, and is then replaced.
pub async fn start(options: Options, stop: CancellationToken) -> Result<watch::Receiver<String>> {
    let Options { config, listen, tls } = options;
    ensure!(
        tls.is_some() || listen.ip().is_loopback(),
        "--listen: others can reach {listen}, so it needs TLS and a sign-in; give --tls-cert and --tls-key"
    );
    let tls = tls.map(|(chain, key)| server::Tls::read(&chain, &key)).transpose()?;
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; choose another address with --listen"))?;
    let door = match &tls {
        Some(tls) => Door::shared(listener.local_addr()?, config, tls.certificate.clone()),
        None => Door::private(listener.local_addr()?, Desk::open(config).await?)?,
    };
    let address = door.address();
    tokio::spawn(stop.run_until_cancelled_owned(server::serve(listener, tls, Arc::new(door))));
    Ok(address)
}
