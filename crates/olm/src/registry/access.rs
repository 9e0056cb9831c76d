//! Where an image is looked for, and as whom.

use std::str::FromStr;

use base64::prelude::*;
use oci_client::Reference;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fault, Reason};

/// What the agent's settings say of registries.
#[derive(Clone, Default)]
pub struct Access {
    pub mirrors: Vec<Mirror>,
    /// Hosts that may answer over plain HTTP. Loopback always may.
    pub insecure: Vec<String>,
    /// In PEM, beside the machine's own.
    pub authorities: Vec<Vec<u8>>,
    /// A `config.json` with logins, read at each pull so that it can be rotated.
    pub logins: Option<std::path::PathBuf>,
}

/// Images under `source` are pulled from under `mirror`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirror {
    source: String,
    mirror: String,
    pulls: Pulls,
    /// Whether the source is asked after its mirrors.
    falls_back: bool,
}

/// Which pulls a mirror is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pulls {
    All,
    ByDigest,
    ByTag,
}

#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Login {
    /// A host, and perhaps a path.
    scope: String,
    pub user: String,
    pub password: String,
}

fn rest<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let host = name.split('/').next().unwrap_or_default();
    match prefix.strip_prefix('*') {
        Some(domain) => host.ends_with(domain).then(|| &name[host.len()..]),
        None => name.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/')),
    }
}

fn name_of(reference: &Reference) -> String {
    format!("{}/{}", reference.registry(), reference.repository())
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_prefix =
            |it: &str| format!("{it}/image").parse().is_ok_and(|whole| rest(&name_of(&whole), it).is_some());
        let pair =
            text.split_once('=').map(|(source, mirror)| (source.trim_end_matches('/'), mirror.trim_end_matches('/')));
        let (source, mirror) = pair.filter(|(source, mirror)| is_prefix(source) && is_prefix(mirror)).ok_or(
            "write SOURCE=MIRROR, each a host with an optional path and no scheme, as in quay.io/team=mirror.example:5000/team",
        )?;
        Ok(Self::new(source, mirror, Pulls::All, false))
    }
}

impl Mirror {
    /// The source may be a host such as `*.example.com`.
    pub fn new(source: &str, mirror: &str, pulls: Pulls, falls_back: bool) -> Self {
        Self { source: source.into(), mirror: mirror.into(), pulls, falls_back }
    }
}

impl Access {
    /// The mirrors of the longest source that fits, in their order. The image's own registry is asked only if it has none,
    /// or if they all fall back to it.
    pub fn places(&self, image: &str) -> Result<Vec<Reference>, Fault> {
        let invalid = |error| Reason::ImageNotFound.because(format!("{image:?} is no image's name: {error}"));
        let own: Reference = image.trim().parse().map_err(invalid)?;
        let name = name_of(&own);
        let other = if own.digest().is_some() { Pulls::ByTag } else { Pulls::ByDigest };
        let fitting =
            || self.mirrors.iter().filter(|it| it.pulls != other).filter_map(|it| Some((it, rest(&name, &it.source)?)));
        let Some(shortest) = fitting().map(|(_, rest)| rest.len()).min() else { return Ok(vec![own]) };
        let version = own.digest().map_or_else(|| format!(":{}", own.tag().unwrap_or("latest")), |it| format!("@{it}"));
        let best = || fitting().filter(|(_, rest)| rest.len() == shortest);
        let last = best().all(|(it, _)| it.falls_back).then(|| Ok(own.clone()));
        best().map(|(it, rest)| format!("{}{rest}{version}", it.mirror).parse().map_err(invalid)).chain(last).collect()
    }

    pub(super) fn may_be_plain(&self, registry: &str) -> bool {
        let host = registry.split(':').next().unwrap_or_default();
        let is_loopback = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback());
        is_loopback || self.insecure.iter().any(|it| it == registry || it == host)
    }

    /// Those for the image, the most specific first.
    pub fn logins_for(&self, reference: &Reference, given: &[Login]) -> Vec<Login> {
        let own = self.logins.iter().filter_map(|path| logins(&std::fs::read(path).ok()?).ok()).flatten();
        let name = name_of(reference);
        let mut all = Vec::from_iter(given.iter().cloned().chain(own).filter(|it| rest(&name, &it.scope).is_some()));
        all.sort_by_key(|login| std::cmp::Reverse(login.scope.len()));
        all
    }
}

/// Each certificate of a text in PEM.
pub fn certificates(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let blocks =
        text.split_inclusive("-----END CERTIFICATE-----").filter(|it| it.contains("-----BEGIN CERTIFICATE-----"));
    blocks.map(|block| block.as_bytes().to_vec())
}

/// From a `.dockerconfigjson` or a `.dockercfg`. The error quotes nothing of it.
pub fn logins(bytes: &[u8]) -> Result<Vec<Login>, String> {
    let text = waveguide_api::yaml::decode(bytes).map_err(|error| error.to_string())?;
    let file: Value = serde_json::from_str(&text).map_err(|error| format!("line {}: not valid JSON", error.line()))?;
    let entries = file.get("auths").unwrap_or(&file).as_object().into_iter().flatten();
    let all = Vec::from_iter(entries.filter_map(|(scope, entry)| {
        let pair =
            entry["auth"].as_str().and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it.trim()).ok()?).ok());
        let stated = || entry["username"].as_str().zip(entry["password"].as_str());
        let (user, password) = pair.as_ref().and_then(|pair| pair.split_once(':')).or_else(stated)?;
        let scope = scope.rsplit("://").next()?.trim_end_matches('/').trim_end_matches("/v1").trim_end_matches("/v2");
        let scope = if ["index.docker.io", "registry-1.docker.io"].contains(&scope) { "docker.io" } else { scope };
        Some(Login { scope: scope.into(), user: user.into(), password: password.into() })
    }));
    if all.is_empty() { Err("holds no login under \"auths\"".into()) } else { Ok(all) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_source_decides_and_the_origin_is_not_asked() {
        let mirrors = ["a.example=m.example/all", "a.example/x=m.example:5000/x", "a.example/x=n.example"];
        let access = Access { mirrors: mirrors.map(|it| it.parse().unwrap()).into(), ..Access::default() };
        let places = |image| Vec::from_iter(access.places(image).unwrap().iter().map(Reference::whole));
        assert_eq!(places("a.example/x/y:1"), ["m.example:5000/x/y:1", "n.example/y:1"]);
        assert_eq!(places("a.example/xy:1"), ["m.example/all/xy:1"]);
        assert_eq!(places("b.example/x"), ["b.example/x:latest"]);
        for bad in ["a.example", "https://a.example=b.example", "word=b.example", "a.example="] {
            assert!(bad.parse::<Mirror>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let file = br#"{"auths": {"https://a.example/v1/": {"auth": "dTpwOnE="}, "a.example/x": {"username": "x", "password": "y"}}}"#;
        let given = logins(file).unwrap();
        let passwords = |image: &str| {
            Vec::from_iter(
                Access::default().logins_for(&image.parse().unwrap(), &given).into_iter().map(|it| it.password),
            )
        };
        assert_eq!(passwords("a.example/x/y"), ["y", "p:q"]);
        assert!(passwords("a.example.org/x").is_empty());
    }
}
