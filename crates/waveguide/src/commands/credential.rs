//! `credential`. On the embedded store a credential is an object of its own; on Kubernetes it is a ServiceAccount.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_client::Hub;
use waveguide_hub::folder::write_private;
use waveguide_hub::{access, rest};

use crate::cli;
use crate::output;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ROLE_LABEL: &str = "waveguide.dev/role";
const EXPIRY_ANNOTATION: &str = "waveguide.dev/expires-at";

fn accounts() -> String {
    format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts")
}

pub async fn run(hub: &Hub, command: cli::Credential) -> Result<()> {
    match command {
        cli::Credential::Create { name, role, ttl, file } => {
            let file = file.unwrap_or_else(|| PathBuf::from(format!("{name}.kubeconfig")));
            ensure!(
                file.symlink_metadata().is_err(),
                "{} exists; remove it, or name another file with --file",
                file.display()
            );
            ensure!(
                list(hub).await?.iter().all(|held| held["name"] != name),
                "the credential {name} exists; revoke it first"
            );
            let issued = async { write_private(&file, &issue(hub, &name, role, ttl).await?) }.await;
            if issued.as_ref().is_err_and(|error| error.downcast_ref().is_none_or(|error| rest::code(error) != 409)) {
                _ = revoke(hub, &name).await;
            }
            issued?;
            say!("Wrote {} for {name}, with the role {role}.", file.display());
        }
        cli::Credential::List(format) if format.is_json() => output::json(&json!({"items": list(hub).await?})),
        cli::Credential::List(_) => {
            let row = |held: &Value| {
                ["name", "role", "expiresAt"].map(|field| held[field].as_str().unwrap_or("never").into()).into()
            };
            output::table(&["name", "role", "expires"], list(hub).await?.iter().map(row));
        }
        cli::Credential::Revoke { name } => {
            ensure!(revoke(hub, &name).await?, "there is no credential {name}; `waveguide credential list` lists them");
            say!("Revoked {name}.");
        }
    }
    Ok(())
}

async fn list(hub: &Hub) -> Result<Vec<Value>> {
    if hub.info.is_embedded() {
        let entry =
            |held: &Credential| json!({"name": held.name(), "role": held.spec.role, "expiresAt": held.spec.expires_at});
        return Ok(hub.all().await?.iter().map(entry).collect());
    }
    let found = rest::list::<Value>(&hub.client, &format!("{}?labelSelector={ROLE_LABEL}", accounts())).await?;
    let entry = |meta: &Value| json!({"name": meta["name"], "role": meta["labels"][ROLE_LABEL], "expiresAt": meta["annotations"][EXPIRY_ANNOTATION]});
    Ok(found.items.iter().map(|account| entry(&account["metadata"])).collect())
}

/// Says whether there was one.
async fn revoke(hub: &Hub, name: &str) -> Result<bool> {
    let delete = async |path: String| {
        rest::unless(404, rest::call::<Value>(&hub.client, Method::DELETE, &path, &json!({})).await)
    };
    if hub.info.is_embedded() {
        return Ok(delete(rest::path::<Credential>(&Key::global(name))).await?.is_some());
    }
    delete(format!("{RBAC}/clusterrolebindings/waveguide:{name}")).await?;
    Ok(delete(format!("{}/{name}", accounts())).await?.is_some())
}

/// Gives its kubeconfig.
async fn issue(hub: &Hub, name: &str, role: Role, ttl: Duration) -> Result<String> {
    let expires_at = Time::now().plus(ttl.as_secs() as i64);
    if hub.info.is_embedded() {
        let (credential, token) = access::credential(name, role, Some(expires_at))?;
        rest::save(&hub.client, &credential).await?;
        let server = hub.info.addresses.first().context("the hub states no address")?;
        return Ok(access::kubeconfig(access::cluster(server, &hub.info.ca), name, &token));
    }
    let call = async |method, path: String, body: Value| rest::call::<Value>(&hub.client, method, &path, &body).await;
    let (role_name, binding) = (format!("waveguide:{role}"), format!("waveguide:{name}"));
    let metadata = json!({"name": name, "labels": {ROLE_LABEL: role}, "annotations": {EXPIRY_ANNOTATION: expires_at}});
    call(Method::POST, accounts(), json!({"metadata": metadata})).await?;
    call(
        Method::PUT,
        format!("{RBAC}/clusterroles/{role_name}"),
        json!({"metadata": {"name": role_name}, "rules": rules(role)}),
    )
    .await?;
    let bound = json!({
        "metadata": {"name": binding},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role_name},
        "subjects": [{"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": name}],
    });
    call(Method::POST, format!("{RBAC}/clusterrolebindings"), bound).await?;
    let issued = call(
        Method::POST,
        format!("{}/{name}/token", accounts()),
        json!({"spec": {"expirationSeconds": ttl.as_secs()}}),
    )
    .await?;

    let pem = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
    let roots = hub.config.root_cert.as_ref().map(|roots| STANDARD.encode(roots.iter().map(pem).collect::<String>()));
    let cluster = json!({
        "server": hub.config.cluster_url.to_string().trim_end_matches('/'),
        "certificate-authority-data": roots,
        "insecure-skip-tls-verify": hub.config.accept_invalid_certs,
        "tls-server-name": hub.config.tls_server_name,
    });
    Ok(access::kubeconfig(cluster, name, issued["status"]["token"].as_str().context("the API server issued no token")?))
}

/// The embedded store's access rule as RBAC. The API server holds more than the hub's objects, so below admin
/// nobody gets its Secrets, and the only built-in kind that can be written is a new Namespace.
fn rules(role: Role) -> Vec<Value> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let (read, write) = (["get", "list", "watch"], ["create", "update", "patch", "delete"]);
    let is_open = |kind: &&Kind| role.allows(kind, false, false) && (role == Role::Admin || !kind.is::<Secret>());
    let mut rules = vec![rule("", "events", &read)];
    for kind in KINDS.iter().filter(is_open) {
        rules.push(rule(kind.group, kind.plural, &read));
        if role.allows(kind, true, false) && (role == Role::Admin || !kind.is_built_in()) {
            rules.push(rule(kind.group, kind.plural, &write));
        } else if role.allows(kind, true, false) && kind.is::<Namespace>() {
            rules.push(rule(kind.group, kind.plural, &["create"]));
        }
        if role.allows(kind, true, true) {
            rules.push(rule(kind.group, &format!("{}/status", kind.plural), &["get", "update", "patch"]));
        }
    }
    rules
}
