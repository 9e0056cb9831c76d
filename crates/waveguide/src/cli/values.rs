//! Reads the values of flags. Each error says what to write instead.

use std::net::SocketAddr;
use std::time::Duration;

use waveguide_api::resources::Role;
use waveguide_api::time::parse_duration;
use waveguide_api::{Time, names};

pub fn label(text: &str) -> Result<String, String> {
    names::dns_label(text).map(|()| text.into())
}

pub fn rollout(text: &str) -> Result<String, String> {
    names::dns_subdomain(waveguide_client::steer::split(text).1).map(|()| text.into())
}

pub fn instant(text: &str) -> Result<Time, String> {
    let is_sane = |time: &Time| (0..200_000_000_000).contains(&time.0);
    Time::parse(text).filter(is_sane).ok_or("write it like 2026-01-31T22:00:00Z, with Z or an offset".into())
}

pub fn role(text: &str) -> Result<Role, String> {
    serde_json::from_value(text.into()).map_err(|_| "the roles are viewer, operator and admin".into())
}

pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| time.as_secs() >= SECONDS)
        .ok_or(format!("it must be at least {SECONDS}s"))
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    full.parse().map_err(|_| "write an IP address and a port, such as 0.0.0.0:7443 or [::]:7443".into())
}

pub fn url(text: &str) -> Result<http::Uri, String> {
    let full = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let is_plain = |url: &http::Uri| {
        let host = url.host().unwrap_or_default();
        let bare = url.port_u16().map_or(host.into(), |port| format!("{host}:{port}"));
        !host.is_empty() && url.to_string() == format!("https://{bare}/")
    };
    full.parse().ok().filter(is_plain).ok_or("write it as https://host:port, with no path".into())
}
