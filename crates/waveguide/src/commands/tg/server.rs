//! `launch_server`.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use axum::Router;
use network_interface::{NetworkInterface, NetworkInterfaceConfig};
use tower_http::services::ServeFile;

/// A global IPv6 address if it has one, as in Terragraph.
fn address_of(interface: &str) -> Result<IpAddr> {
    let all = NetworkInterface::show().context("cannot list the interfaces")?;
    let addresses = all.iter().filter(|it| it.name == interface).flat_map(|it| &it.addr).map(|it| it.ip());
    let usable = addresses.filter(|it| !matches!(it, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    let best = usable.min_by_key(|it| (it.is_loopback(), it.is_ipv4() != it.is_loopback()));
    best.with_context(|| format!("there is no interface {interface} with an address"))
}

pub async fn serve(image: &Path, interface: &str, port: u16) -> Result<()> {
    ensure!(image.is_file(), "{} is no file", image.display());
    let name = image
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_', "-");
    let address = SocketAddr::new(address_of(interface)?, port);
    let listener =
        tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let routes = Router::new()
        .route_service(&format!("/{name}"), ServeFile::new(image))
        .route_service(&format!("/{name}.minisig"), ServeFile::new(image.with_added_extension("minisig")));
    say!("Serving http://{}/{name}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
