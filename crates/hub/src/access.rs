//! Secrets, and the kubeconfigs that carry them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use waveguide_api::resources::{Credential, CredentialSpec, Role};
use waveguide_api::{Key, Object, Time, digest, yaml};

/// 256 random bits, as text.
pub fn secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

/// A credential for the embedded store, and its bearer token.
pub fn credential(name: &str, role: Role, expires_at: Option<Time>) -> anyhow::Result<(Credential, String)> {
    let secret = secret()?;
    let spec = CredentialSpec { role: Some(role), secret_hash: digest(&secret), expires_at };
    Ok((Credential { spec, ..Credential::at(&Key::global(name)) }, format!("{name}:{secret}")))
}

/// A kubeconfig's `cluster` entry for an embedded hub.
pub fn cluster(server: &str, ca: &str) -> Value {
    json!({"server": server, "certificate-authority-data": STANDARD.encode(ca)})
}

pub fn kubeconfig(cluster: Value, user: &str, token: &str) -> String {
    yaml::write(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "waveguide", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "waveguide", "context": {"cluster": "waveguide", "user": user}}],
        "current-context": "waveguide",
    }))
}
