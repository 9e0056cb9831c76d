//! `hub --ocm`: only the engine, on an existing OCM hub and under TALM's Lease.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use waveguide_api::resources::{Fleet, Lease, SINGLETON};
use waveguide_api::{Key, Object};

use crate::engine::ocm::{self, OcmTables};
use crate::folder::Folder;
use crate::lease::{self, Elector};
use crate::pki::{self, Authority};
use crate::table::{Scope, Table, Tables};
use crate::{Hub, Shared, lead, rest, routes, server};

const TALM_LEASE: &str = "9a2365a3.openshift.io";
const TALM_NAMESPACE: &str = "openshift-cluster-group-upgrades";
/// The API server is shared with the rest of the hub, and each write in flight takes a connection.
const WRITES_AT_ONCE: usize = 16;

pub struct OcmOptions {
    pub client: Client,
    /// Changes nothing, and logs what it would do.
    pub observe: bool,
    /// `None`: wherever TALM has left its Lease, or else TALM's usual namespace.
    pub lease_namespace: Option<String>,
    /// For health and metrics.
    pub listen: Option<SocketAddr>,
    /// For the audit log.
    pub data_dir: Option<PathBuf>,
}

impl Hub {
    /// Returns once the caches are filled. It runs until `stop` is cancelled.
    pub async fn start_on_ocm(options: OcmOptions, stop: CancellationToken) -> Result<Self> {
        let (folder, listener) =
            (options.data_dir.map(Folder::lock).transpose()?, options.listen.map(crate::listen).transpose()?);
        let fleet = rest::get::<Fleet>(&options.client, &Key::global(SINGLETON)).await;
        ensure!(!matches!(fleet, Ok(Some(_))), "this API server is the store of a hub with agents; leave out --ocm");
        let elector = match options.observe {
            true => None,
            false => Some(Arc::new(elector(&options.client, options.lease_namespace, &stop).await?)),
        };
        let client = fenced(options.client, elector.clone());
        let tables = Tables::load(&client, true, &Arc::default(), &stop).await?;
        let more = Arc::new(OcmTables::load(&client, &tables.bell, &stop).await?);
        // It certifies nothing but this port.
        let authority = Authority::new(&pki::new_authority()?, Duration::ZERO)?;
        let shared = Arc::new(Shared { elector, ..Shared::new(&client, tables, authority, folder.as_ref(), stop)? });
        if let Some(listener) = listener {
            let tls = shared.authority.server_config(std::iter::empty())?;
            shared.tasks.spawn(server::serve(listener, tls, routes::only_health(shared.clone()), shared.clone()));
        }
        tracing::info!(observe = options.observe, "the hub is watching the OCM hub");
        let engine = tokio::spawn({
            let shared = shared.clone();
            async move {
                let term = || ocm::term(&shared, &client, &more, options.observe);
                shared.stop.run_until_cancelled(lead::terms(&shared, || false, term)).await.unwrap_or(Ok(()))
            }
        });
        Ok(Self { shared, engine, _lock: folder })
    }
}

/// TALM keeps its Lease in its own namespace, which depends on how it was installed.
async fn elector(client: &Client, namespace: Option<String>, stop: &CancellationToken) -> Result<Elector> {
    let named = Scope::ocm(&format!("fieldSelector=metadata.name%3D{TALM_LEASE}"), false);
    let all = rest::unless(403, Table::<Lease>::open(client, named, |_| {}, stop).await)
        .context("cannot look for TALM's Lease")?;
    if all.is_none() && namespace.is_none() {
        tracing::warn!(
            "this hub may not look for TALM's Lease; give --lease-namespace unless TALM runs in {TALM_NAMESPACE}"
        );
    }
    let latest = all.iter().flat_map(|all| all.all()).min_by_key(|lease| lease::age(lease));
    let namespace = namespace.or(latest.map(|lease| lease.ns().into())).unwrap_or(TALM_NAMESPACE.into());
    Elector::beside_talm(client, Key::new(namespace, TALM_LEASE), all)
}

/// A client that writes only while the Lease is held, and without an elector never.
fn fenced(client: Client, elector: Option<Arc<Elector>>) -> Client {
    let turns = Arc::new(Semaphore::new(WRITES_AT_ONCE));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, elector, turns) = (client.clone(), elector.clone(), turns.clone());
        async move {
            if request.method() == Method::GET {
                return client.send(request).await;
            }
            let _turn = turns.acquire().await;
            match elector.is_some_and(|elector| elector.is_held()) {
                true => client.send(request).await,
                false => Err(kube::Error::Service("this hub does not hold the Lease".into())),
            }
        }
    });
    Client::new(service, "default")
}
