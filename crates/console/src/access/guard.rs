//! Which requests are the console's own, and what a browser may do with the answers.

use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;
use http::{HeaderMap, Method, header};
use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::extensions::GeneralName;

/// Nothing inline, nothing from elsewhere, and no way from a string to markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// On every answer.
pub const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, browsers would blank the Origin of the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn text<'a>(headers: &'a HeaderMap, name: impl header::AsHeaderName + 'a) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A name that someone has pointed at this address is none of the console's. The port is free, as tunnels change it.
fn is_own_host(host: &str, certificate: Option<&CertificateDer>) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    let Some(certificate) = certificate else {
        return name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    };
    let both = rustls::server::ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    both.is_some_and(|(certificate, name)| rustls::client::verify_server_name(&certificate, &name).is_ok())
}

/// A name and port at which a shared console answers, as its address may not be in its certificate.
pub fn own_host(at: SocketAddr, certificate: &CertificateDer) -> String {
    let parsed = x509_parser::parse_x509_certificate(certificate).ok().map(|(_, it)| it);
    let names = parsed.as_ref().and_then(|it| it.subject_alternative_name().ok()?);
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(format!("{name}:{}", at.port())),
        GeneralName::IPAddress(bytes) => {
            let ip = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(SocketAddr::new(ip.ok()?, at.port()).to_string())
        }
        _ => None,
    };
    let stated = names.iter().flat_map(|it| &it.value.general_names).filter_map(host);
    [at.to_string()].into_iter().chain(stated).find(|it| is_own_host(it, Some(certificate))).unwrap_or(at.to_string())
}

/// Gives the console's origin, as this request has it.
pub fn check(
    method: &Method,
    headers: &HeaderMap,
    certificate: Option<&CertificateDer>,
) -> Result<String, &'static str> {
    let host = text(headers, header::HOST);
    let origin = format!("{}://{host}", if certificate.is_some() { "https" } else { "http" });
    let is_foreign = !["", "none", "same-origin"].contains(&text(headers, "sec-fetch-site"));
    match *method {
        _ if !is_own_host(host, certificate) && certificate.is_some() => {
            Err("The console answers only to the names in its certificate.")
        }
        _ if !is_own_host(host, certificate) => Err("The console answers only to localhost and loopback addresses."),
        // Another site may link here, and do nothing else.
        Method::GET | Method::HEAD if !is_foreign || text(headers, "sec-fetch-dest") == "document" => Ok(origin),
        Method::POST if !is_foreign && text(headers, header::ORIGIN).eq_ignore_ascii_case(&origin) => Ok(origin),
        _ => Err("This request did not come from the console's own pages, so nothing was done."),
    }
}

#[test]
fn only_own_names_and_own_pages_get_in() {
    let own = "host:localhost:7444 origin:http://localhost:7444";
    for (method, headers, passes) in [
        ("GET", "host:127.0.0.1:7444", true),
        ("GET", "host:[::1]:1", true),
        ("GET", "host:localhost sec-fetch-site:cross-site sec-fetch-dest:document", true),
        ("GET", "host:localhost sec-fetch-site:same-site sec-fetch-dest:iframe", false),
        ("GET", "host:rebound.example:7444", false),
        ("GET", "host:127.0.0.1.example", false),
        ("GET", "host:a@localhost", false),
        ("GET", "", false),
        ("POST", own, true),
        ("POST", &format!("{own} sec-fetch-site:same-site"), false),
        ("POST", "host:localhost:7444 origin:http://localhost:8000", false),
        ("POST", "host:localhost:7444 origin:null", false),
        ("POST", "host:localhost:7444", false),
        ("PUT", own, false),
    ] {
        let pairs = headers.split_whitespace().filter_map(|it| it.split_once(':'));
        let map = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        assert_eq!(check(&method.parse().unwrap(), &map, None).is_ok(), passes, "{method} {headers}");
    }
}
