//! What an OpenShift cluster says of registries: its mirrors, its pull secret and the certificates that it trusts.

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use serde_json::Value;
use waveguide_olm::registry::{Access, Login, Mirror, Pulls, certificates, logins};
use waveguide_policy::operators::{items, text, texts};
use waveguide_policy::{Cluster, Read};

const CONFIG: &str = "config.openshift.io/v1";
const NAMESPACE: &str = "openshift-config";
const MIRROR_SETS: [(&str, &str, &str, Pulls); 3] = [
    (CONFIG, "ImageDigestMirrorSet", "/spec/imageDigestMirrors", Pulls::ByDigest),
    (CONFIG, "ImageTagMirrorSet", "/spec/imageTagMirrors", Pulls::ByTag),
    ("operator.openshift.io/v1alpha1", "ImageContentSourcePolicy", "/spec/repositoryDigestMirrors", Pulls::ByDigest),
];

/// Empty if the cluster lacks the kind or the object. An empty name stands for all.
async fn read(cluster: &mut impl Cluster, api_version: &str, kind: &str, name: &str) -> Result<Vec<Value>> {
    let found = async {
        let Some(resource) = cluster.resource(api_version, kind, false).await? else { return Ok(Vec::new()) };
        let at = Read::new(&resource, if resource.namespaced { NAMESPACE } else { "" }, name);
        if name.is_empty() { cluster.list(&at).await } else { cluster.get(&at).await.map(Vec::from_iter) }
    };
    found.await.with_context(|| format!("cannot read its {kind} {name}").trim_end().to_owned())
}

/// `own` is what the agent's flags say. Its mirrors go first.
pub async fn of(cluster: &mut impl Cluster, own: &Access) -> Result<(Access, Vec<Login>)> {
    let (mut access, mut all) = (Access { logins: None, ..own.clone() }, Vec::new());
    for (api_version, kind, list, pulls) in MIRROR_SETS {
        for set in read(cluster, api_version, kind, "").await? {
            for entry in items(&set, list) {
                let (source, falls_back) =
                    (text(entry, "/source"), entry["mirrorSourcePolicy"] != "NeverContactSource");
                access
                    .mirrors
                    .extend(texts(entry, "/mirrors").map(|mirror| Mirror::new(source, mirror, pulls, falls_back)));
            }
        }
    }
    let image = read(cluster, CONFIG, "Image", "cluster").await?.pop().unwrap_or_default();
    let proxy = read(cluster, CONFIG, "Proxy", "cluster").await?.pop().unwrap_or_default();
    access.insecure.extend(texts(&image, "/spec/registrySources/insecureRegistries").map(String::from));
    let bundles =
        [text(&image, "/spec/additionalTrustedCA/name"), text(&proxy, "/spec/trustedCA/name"), "user-ca-bundle"];
    for name in std::collections::BTreeSet::from(bundles).into_iter().filter(|name| !name.is_empty()) {
        let bundle = read(cluster, "v1", "ConfigMap", name).await?.pop().unwrap_or_default();
        let texts = bundle["data"].as_object().into_iter().flat_map(|data| data.values()).filter_map(Value::as_str);
        access.authorities.extend(texts.flat_map(certificates));
    }
    for secret in read(cluster, "v1", "Secret", "pull-secret").await? {
        let bytes = BASE64_STANDARD.decode(secret["data"][".dockerconfigjson"].as_str().unwrap_or_default());
        // A cluster that needs no login has a secret without one.
        all.extend(logins(&bytes.unwrap_or_default()).unwrap_or_default());
    }
    if let Some(path) = &own.logins {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        all.extend(logins(&bytes).map_err(|why| anyhow!("{}: {why}", path.display()))?);
    }
    Ok((access, all))
}
