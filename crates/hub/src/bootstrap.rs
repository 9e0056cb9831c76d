//! What a hub puts in place before it serves.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Client;
use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::{Key, Object, yaml};
use waveguide_store::Store;

use crate::folder::{ADMIN_KUBECONFIG, CA, Folder, write_private};
use crate::table::Tables;
use crate::{access, pki, rest};

/// In the CA's place while a fleet is being moved there.
pub const MIGRATING: &str = "migrating";

/// Where the CA is on the Kubernetes store.
pub fn ca_key() -> Key {
    Key::new(SYSTEM_NAMESPACE, "waveguide-ca")
}

pub fn ca_in(secret: &Secret) -> Option<String> {
    String::from_utf8(STANDARD.decode(secret.data.get(CA)?).ok()?).ok()
}

async fn ensure_exists<T: Object>(client: &Client, object: T) -> Result<()> {
    let created = rest::unless(409, rest::save(client, &object).await);
    created
        .map(drop)
        .map_err(|error| anyhow::anyhow!("cannot create {} {}: {}", T::KIND, object.key(), rest::describe(&error)))
}

/// The CA in PEM, from the folder or else from a Secret. It is made on the first start only: a new one would lock
/// out every agent.
pub async fn authority(client: &Client, folder: Option<&Folder>, tables: &Tables) -> Result<String> {
    let may_create = |place: String| {
        ensure!(tables.reports.all().is_empty(), "{place} is missing, and agents trust only the CA in it; restore it");
        pki::new_authority()
    };
    if let Some(folder) = folder {
        let path = folder.path.join(CA);
        if folder.read(CA)?.is_none() {
            write_private(&path, &may_create(path.display().to_string())?)?;
        }
        return Ok(folder.read(CA)?.unwrap_or_default());
    }
    let key = ca_key();
    if rest::get::<Secret>(client, &key).await?.is_none() {
        let string_data = [(CA.into(), may_create(format!("the Secret {key}"))?)].into();
        ensure_exists(client, Namespace::at(&Key::global(SYSTEM_NAMESPACE))).await?;
        ensure_exists(client, Secret { string_data, ..Secret::at(&key) }).await?;
    }
    let secret = rest::get::<Secret>(client, &key).await?.unwrap_or_default();
    ensure!(
        !secret.data.contains_key(MIGRATING),
        "a fleet's move to this API server has not finished; run `waveguide hub migrate` again"
    );
    ca_in(&secret).with_context(|| format!("the Secret {key} holds no {CA}; restore it"))
}

/// Makes what a store without a ledger lacks, and the namespace of first contacts.
pub async fn furnish(client: &Client, tables: &Tables) -> Result<()> {
    if tables.ledgers.get(&Key::global(SINGLETON)).is_none() {
        first_objects(client).await?;
    }
    ensure_exists(client, Namespace::at(&Key::global(ZTP_NAMESPACE))).await
}

/// Rewrites the ledger with the next term, which fences off any earlier leader. `epoch` gets the stored one, or 0.
pub async fn take_charge(tables: &Tables, epoch: impl Fn(u64) -> u64) -> Result<Arc<Ledger>> {
    let key = Key::global(SINGLETON);
    loop {
        let mut ledger = tables.ledgers.fetch(&key).await?.map_or_else(|| Ledger::at(&key), Arc::unwrap_or_clone);
        (ledger.spec.epoch, ledger.spec.term) = (epoch(ledger.spec.epoch), ledger.spec.term + 1);
        if let Some(saved) = rest::unless(409, tables.ledgers.save(&ledger).await)? {
            ensure!(
                saved.spec.term == ledger.spec.term,
                "the CRDs are older than this hub; apply `waveguide crds` again"
            );
            return Ok(saved);
        }
    }
}

/// Says in the Fleet how agents reach the hubs.
pub async fn announce(tables: &Tables, info: HubInfo) -> kube::Result<()> {
    let key = Key::global(SINGLETON);
    loop {
        let fleet = tables.fleets.fetch(&key).await?.map_or_else(|| Fleet::at(&key), Arc::unwrap_or_clone);
        if fleet.spec == info
            || rest::unless(409, tables.fleets.save(&Fleet { spec: info.clone(), ..fleet }).await)?.is_some()
        {
            return Ok(());
        }
    }
}

/// Made once, so that an operator may change or delete them for good.
async fn first_objects(client: &Client) -> Result<()> {
    let mut global = ManagedClusterSet::at(&Key::global("global"));
    global.spec.cluster_selector = ClusterSetSelector {
        selector_type: Some(SetSelectorType::LabelSelector),
        label_selector: Some(Selector::default()),
    };
    let mut binding = ManagedClusterSetBinding::at(&Key::new("default", "global"));
    binding.spec.cluster_set = "global".into();
    ensure_exists(client, Namespace::at(&Key::global("default"))).await?;
    ensure_exists(client, global).await?;
    ensure_exists(client, ManagedClusterSet::at(&Key::global("default"))).await?;
    ensure_exists(client, binding).await
}

/// Writes the admin's kubeconfig. Its credential is replaced if the file is gone or no longer works.
pub async fn admin(client: &Client, store: &Store, folder: &Folder, server: &str, ca: &str) -> Result<()> {
    let old = folder.read(ADMIN_KUBECONFIG)?.and_then(|text| yaml::parse_value(&text).ok()).unwrap_or_default();
    let token = match old["users"][0]["user"]["token"].as_str().filter(|token| store.authenticate(token).is_ok()) {
        Some(token) => token.to_owned(),
        None => {
            let (mut credential, token) = access::credential("admin", Role::Admin, None)?;
            if let Some(stored) = rest::get::<Credential>(client, &credential.key()).await? {
                credential.metadata = stored.metadata;
            }
            rest::save(client, &credential).await?;
            token
        }
    };

    write_private(
        &folder.path.join(ADMIN_KUBECONFIG),
        &access::kubeconfig(access::cluster(server, ca), "admin", &token),
    )
}
