//! Moves a fleet from the embedded store to Kubernetes. The CA goes last, and until then no hub starts there.

mod translate;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::Client;
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, digest};
use waveguide_nodeconfig::Layers;
use waveguide_planner::{config, some};
use waveguide_store::Store;

use super::{CLOSED, check_database, check_owner};
use crate::bootstrap::{MIGRATING, ca_in, ca_key};
use crate::folder::{CA, DATABASE, Folder, write_private};
use crate::{in_process, rest};
use translate::Renames;

const AT_ONCE: usize = 16;

/// Gives how many objects of each kind were moved. It may be repeated if it was cut short.
pub async fn migrate(path: PathBuf, target: &Client) -> Result<BTreeMap<&'static str, usize>> {
    check_database(&path)?;
    check_owner(&path)?;
    let folder = Folder::lock(path)?;
    let ca = folder.read(CA)?.with_context(|| format!("{} has no {CA}", folder.path.display()))?;
    check_target(target, &ca).await?;
    // The database itself stays as it is, as the way back.
    let copy = tempfile::tempdir_in(&folder.path)?;
    waveguide_store::copy(&folder.path.join(DATABASE), &copy.path().join(DATABASE))?;
    let store = Store::open(&copy.path().join(DATABASE))?;
    let source = in_process(store.clone());
    let moved = async {
        let ledger = rest::get::<Ledger>(&source, &Key::global(SINGLETON)).await?.unwrap_or_default();
        let busy = Vec::from_iter(
            ledger.spec.grants.iter().filter(|(_, it)| it.state == GrantState::Active).map(|(name, _)| name),
        );
        ensure!(
            busy.is_empty(),
            "rollouts are changing {}; start the hub, pause them, and wait for these to finish",
            some(busy)
        );
        let close = |why: &str| {
            write_private(
                &folder.path.join(CLOSED),
                &format!("{why}. To serve from here again, delete the file `{CLOSED}`\n"),
            )
        };
        close("its move to Kubernetes did not finish; run `waveguide hub migrate` again")?;
        let pending = Secret { string_data: [(MIGRATING.into(), digest(&ca))].into(), ..Secret::at(&ca_key()) };
        rest::unless(409, rest::create_with_namespace(target, &pending).await)?;
        let counts = copy_all(&source, target).await?;
        let patch = json!({"data": {MIGRATING: null}, "stringData": {CA: ca}});
        rest::text(target, Method::PATCH, &rest::path::<Secret>(&ca_key()), &patch).await?;
        close(&format!("its fleet moved to Kubernetes at {}; start the hub with --kubeconfig", Time::now()))
            .map(|()| counts)
    };
    let moved = moved.await;
    store.close().await;
    moved
}

async fn check_target(target: &Client, ca: &str) -> Result<()> {
    ensure!(
        !rest::is_ocm(target).await,
        "this API server is an OCM hub, whose CRDs Waveguide's would replace; use another"
    );
    match rest::get::<Secret>(target, &ca_key()).await? {
        Some(secret) if ca_in(&secret).as_deref() == Some(ca) => bail!("this fleet has been moved there already"),
        Some(secret) if secret.data.get(MIGRATING) == Some(&STANDARD.encode(digest(ca))) => {}
        Some(_) => bail!("a hub has run on this API server, as it has the Secret {}; use one that has none", ca_key()),
        None => ensure!(
            rest::get::<Fleet>(target, &Key::global(SINGLETON)).await?.is_none(),
            "a hub has run on this API server; use one on which none has"
        ),
    }
    for kind in kinds().into_iter().filter(|kind| !kind.is_built_in()) {
        let is_served = rest::serves(target, &kind.api_version(), kind.plural).await == Some(true);
        ensure!(
            is_served,
            "the API server has no kind {}; run `waveguide crds | kubectl apply -f -` against it",
            kind.kind
        );
    }
    Ok(())
}

/// Each after those whose UIDs it may hold. A credential is a ServiceAccount there, and the hub writes the Fleet.
fn kinds() -> Vec<&'static Kind> {
    let mut kinds =
        Vec::from_iter(KINDS.iter().filter(|it| !it.is::<Credential>() && !it.is::<Event>() && !it.is::<Fleet>()));
    kinds.sort_by_key(|kind| kind.is::<Secret>() || kind.is::<ConfigMap>());
    kinds
}

async fn layers_revision(client: &Client) -> Result<String> {
    let layers = rest::list::<NodeConfig>(client, &NodeConfig::path("", "")).await?.items;
    let strategies = rest::list::<ConfigStrategy>(client, &ConfigStrategy::path("", "")).await?.items;
    let strategies = strategies.into_iter().map(|it| (it.key(), Arc::new(it))).collect();
    Ok(config::revision(&Layers::new(layers.into_iter().map(Arc::new)), &strategies))
}

async fn copy_all(source: &Client, target: &Client) -> Result<BTreeMap<&'static str, usize>> {
    let (mut renames, mut counts) = (Renames::default(), BTreeMap::new());
    for kind in kinds() {
        if kind.is::<Rollout>() {
            renames.layers = (layers_revision(source).await?, layers_revision(target).await?);
        }
        let mut objects = rest::list::<Value>(source, &kind.path("", "")).await?.items;
        objects.retain(|it| it["metadata"]["deletionTimestamp"].is_null());
        objects.sort_by_cached_key(|it| it["metadata"]["creationTimestamp"].to_string());
        let failure = |old: &Value, error: anyhow::Error| {
            let why = error.downcast_ref().map_or_else(|| error.to_string(), rest::describe);
            anyhow!("cannot copy the {} {}: {why}", kind.kind, Key::of_json(old))
        };
        let created = stream::iter(&objects)
            .map(async |old| create(target, kind, old, &renames).await.map_err(|it| failure(old, it)));
        let created: Vec<Value> = created.buffered(AT_ONCE).try_collect().await?;
        let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        renames.uids.extend(objects.iter().map(uid).zip(created.iter().map(uid)));
        let finished = stream::iter(objects.iter().zip(created))
            .map(async |(old, new)| finish(target, kind, old, new, &renames).await.map_err(|it| failure(old, it)));
        finished.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        counts.extend((!objects.is_empty()).then_some((kind.plural, objects.len())));
    }
    Ok(counts)
}

/// Gives the object as the server has it.
async fn create(target: &Client, kind: &Kind, old: &Value, renames: &Renames) -> Result<Value> {
    let mut new = renames.translate(kind, old, 1);
    let Key { namespace, name } = Key::of_json(&new);
    if let Some(created) = rest::unless(409, rest::call(target, Method::POST, &kind.path(&namespace, ""), &new).await)?
    {
        return Ok(created);
    }
    let (path, is_shared) = (kind.path(&namespace, &name), kind.is_built_in());
    let there: Value = rest::call(target, Method::GET, &path, &()).await?;
    let is_same = ["data", "binaryData"].iter().all(|field| there[field] == new[field]);
    ensure!(!is_shared || is_same, "the API server has one of that name with other data; rename or delete one of them");
    if is_shared {
        return Ok(there);
    }
    new["metadata"]["resourceVersion"] = there["metadata"]["resourceVersion"].clone();
    Ok(rest::call(target, Method::PUT, &path, &new).await?)
}

/// Writes the status, and the metadata that names the object itself or others of its kind.
async fn finish(target: &Client, kind: &Kind, old: &Value, mut there: Value, renames: &Renames) -> Result<()> {
    let new = renames.translate(kind, old, there["metadata"]["generation"].as_i64().unwrap_or(1));
    let Key { namespace, name } = Key::of_json(&new);
    let (path, mut metadata) = (kind.path(&namespace, &name), new["metadata"].clone());
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|field, value| there["metadata"][field] != *value && *value != json!([]));
    }
    if metadata != json!({}) {
        there = rest::call(target, Method::PATCH, &path, &json!({"metadata": metadata})).await?;
    }
    if kind.has_status() && !kind.is_built_in() && new["status"].is_object() {
        there["status"] = new["status"].clone();
        there = rest::call(target, Method::PUT, &format!("{path}/status"), &there).await?;
        let is_kept = there["status"]["journal"] == new["status"]["journal"];
        ensure!(is_kept, "the CRDs are older than this program; apply `waveguide crds` again");
    }
    Ok(())
}
