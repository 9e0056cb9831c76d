//! Single values. An error says what the value must be.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv6Net;
use serde_json::Value;

use super::{MAX_LISTED_PREFIXES, Seed};

type Parsed<T> = Result<T, String>;

pub const INTERFACE_NAME: &str = "must be an interface's name: up to 64 letters, digits and . _ - /";
/// AS_TRANS, and the last number of each size.
const RESERVED_ASNS: [u32; 3] = [23_456, 65_535, u32::MAX];

/// Whether routers pass packets for it on.
pub fn is_routable(address: Ipv6Addr) -> bool {
    address.segments()[0] >> 8 != 0 && !address.is_multicast() && !address.is_unicast_link_local()
}

/// These characters mean nothing to a shell, to BIRD or to radvd.
pub fn is_interface_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 64
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
}

pub fn text(value: &Value) -> Parsed<&str> {
    value.as_str().map(str::trim).ok_or("must be a string".into())
}

/// Terragraph writes many numbers and switches as strings, and a fleet without metadata may not.
pub fn number(value: &Value, range: RangeInclusive<u32>) -> Parsed<u32> {
    let whole = value.as_f64().filter(|it| it.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(it));
    let found = whole.map(|it| it as u32).or_else(|| text(value).ok()?.parse().ok());
    found.filter(|it| range.contains(it)).ok_or(format!(
        "must be a whole number from {} to {}",
        range.start(),
        range.end()
    ))
}

pub fn switch(value: &Value) -> Parsed<bool> {
    let stated = value.as_bool().or_else(|| text(value).ok()?.parse().ok());
    stated.or(number(value, 0..=1).ok().map(|it| it == 1)).ok_or("must be true or false, or \"1\" or \"0\"".into())
}

pub fn asn(value: &Value) -> Parsed<u32> {
    let found = number(value, 1..=u32::MAX).ok().filter(|it| !RESERVED_ASNS.contains(it));
    found.ok_or("must be an AS number from 1 to 4294967294, other than the reserved 23456 and 65535".into())
}

pub fn interface(value: &Value) -> Parsed<String> {
    let name = text(value).ok().filter(|it| is_interface_name(it));
    name.map(String::from).ok_or(INTERFACE_NAME.into())
}

pub fn address(value: &Value) -> Parsed<Ipv6Addr> {
    match text(value)?.parse() {
        Ok(address) if is_routable(address) => Ok(address),
        Ok(_) => Err("must be a global or unique local IPv6 address".into()),
        Err(_) => Err("must be an IPv6 address, with eight groups or `::`, such as 2001:db8::1".into()),
    }
}

pub fn gateway(value: &Value) -> Parsed<Ipv6Addr> {
    let local = text(value)?.parse().ok().filter(Ipv6Addr::is_unicast_link_local);
    local.map_or_else(|| address(value), Ok)
}

fn prefix_in(text: &str, lengths: RangeInclusive<u8>) -> Parsed<Ipv6Net> {
    let prefix: Ipv6Net = text.trim().parse().map_err(|_| "must be an IPv6 prefix, such as 2001:db8:0:a::/64")?;
    match prefix {
        _ if !lengths.contains(&prefix.prefix_len()) => {
            Err(format!("must have a length from {} to {}", lengths.start(), lengths.end()))
        }
        _ if prefix != prefix.trunc() => Err("must have no bit set beyond its length".into()),
        _ if !is_routable(prefix.addr()) => Err("must be a global or unique local prefix".into()),
        _ => Ok(prefix),
    }
}

pub fn prefix(value: &Value) -> Parsed<Ipv6Net> {
    prefix_in(text(value)?, 8..=128)
}

pub fn cpe_prefix(value: &Value) -> Parsed<Ipv6Net> {
    prefix_in(text(value)?, 16..=64)
}

pub fn prefixes(value: &Value) -> Parsed<BTreeSet<Ipv6Net>> {
    let items = text(value)?.split(',').enumerate().filter(|(_, item)| !item.trim().is_empty());
    let read = |(index, item): (usize, &str)| match index {
        MAX_LISTED_PREFIXES.. => Err(format!("must list at most {MAX_LISTED_PREFIXES} prefixes")),
        _ => prefix_in(item, 8..=128).map_err(|why| format!("is a list whose item {} {why}", index + 1)),
    };
    items.map(read).collect()
}

pub fn seed(value: &Value) -> Parsed<Seed> {
    let shape = "must be a prefix, a comma and the length of each node's prefix, such as 2001:db8::/48,62";
    let (prefix, length) = text(value)?.split_once(',').ok_or(shape)?;
    let (prefix, length) = (prefix_in(prefix, 8..=128)?, length.trim().parse().map_err(|_| shape)?);
    match (prefix.prefix_len()..=128).contains(&length) {
        true => Ok(Seed { prefix, length }),
        false => Err("must give each node a length from that of the network's prefix to 128".into()),
    }
}

pub fn mac_address(value: &Value) -> Parsed<[u8; 6]> {
    let shape = || "must be a MAC address, such as 02:00:00:00:00:01".to_owned();
    let address = waveguide_api::names::mac_address(text(value)?).map_err(|_| shape())?;
    let bytes = Vec::from_iter(address.split(':').flat_map(|part| u8::from_str_radix(part, 16)));
    bytes.try_into().map_err(|_| shape())
}

/// BIRD has no way to write a quotation mark in a string.
pub fn password(value: &Value) -> Parsed<String> {
    let is_plain = |it: &&str| it.len() <= 80 && it.chars().all(|c| (' '..='~').contains(&c) && c != '"');
    let found = value.as_str().filter(is_plain).map(String::from);
    found.ok_or("must be a string of up to 80 printable ASCII characters, with no double quotation mark".into())
}

/// The hub's URL for an endpoint in ZeroMQ's spelling, with its host if that is an IPv6 address.
pub fn endpoint(value: &Value) -> Parsed<(String, Option<Ipv6Addr>)> {
    let read = || {
        let text = text(value).ok()?;
        let (host, port) = text.strip_prefix("tcp://").or(text.strip_prefix("https://"))?.rsplit_once(':')?;
        let port = port.trim_end_matches('/').parse::<u16>().ok().filter(|port| *port > 0)?;
        match host.strip_prefix('[') {
            Some(rest) => {
                let address: Ipv6Addr = rest.strip_suffix(']')?.parse().ok()?;
                Some((format!("https://[{address}]:{port}"), Some(address)))
            }
            None => {
                let host = host.to_ascii_lowercase();
                waveguide_api::names::dns_subdomain(&host).ok().map(|()| (format!("https://{host}:{port}"), None))
            }
        }
    };
    read().ok_or("must be a host and a port, such as tcp://[2001:db8::1]:7007".into())
}
