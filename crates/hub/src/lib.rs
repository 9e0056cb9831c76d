//! The hub: one TLS port for agents and, on the embedded store, for the API; and the engine that decides.
//!
//! Every part reaches the store through a `kube::Client`, so both stores run the same code.

pub mod access;
pub mod audit;
mod bootstrap;
mod content;
mod crew;
mod engine;
pub mod folder;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod git;
mod head;
mod lead;
mod lease;
mod library;
mod lobby;
mod metrics;
mod ocm;
mod pki;
pub mod rest;
mod routes;
mod server;
mod slim;
pub mod sources;
mod table;
pub mod upkeep;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use waveguide_api::Key;
use waveguide_api::resources::{Fleet, HubInfo, RESTORED_WINDOW, SINGLETON};
use waveguide_store::{Caller, Store};

use crate::audit::Audit;
use crate::crew::Crew;
use crate::folder::Folder;
use crate::lease::Elector;
use crate::metrics::Metrics;
use crate::pki::Authority;
use crate::table::Tables;
pub use gateway::{Door, Line};
pub use library::LibraryOptions;
pub use ocm::OcmOptions;
pub use table::{Scope, Table};

pub enum Backend {
    /// With the data folder.
    Embedded(PathBuf),
    /// With a folder for the audit log, if there is one.
    Kubernetes(kube::Client, Option<PathBuf>),
}

pub struct Options {
    pub backend: Backend,
    pub listen: SocketAddr,
    /// `https://` URLs without a path. Empty: the listening address.
    pub advertise: Vec<http::Uri>,
    pub certificate_lifetime: Duration,
    /// The lowest epoch to take.
    pub min_epoch: u64,
    /// The source CRs for GitSources that name none.
    pub source_crs: Option<PathBuf>,
}

/// What all parts of a running hub share.
struct Shared {
    client: kube::Client,
    tables: Tables,
    contents: content::Contents,
    configs: gateway::Configs,
    git: git::Git,
    library: library::Library,
    seats: Arc<gateway::Seats>,
    lobby: lobby::Lobby,
    inquiries: engine::inquiries::Inquiries,
    authority: Authority,
    audit: Audit,
    metrics: Metrics,
    store: Option<Store>,
    /// Those that this hub advertises.
    addresses: Vec<String>,
    crew: Crew,
    /// `None` where no Lease says who decides.
    elector: Option<Arc<Elector>>,
    /// What agents are served under; 0 until they are.
    epoch: AtomicU64,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Shared {
    /// Of a hub that runs alone, on no store of its own.
    fn new(
        client: &kube::Client,
        tables: Tables,
        authority: Authority,
        folder: Option<&Folder>,
        stop: CancellationToken,
    ) -> Result<Self> {
        tables.set_drained(false);
        Ok(Self {
            client: client.clone(),
            contents: content::Contents::new(client.clone(), tables.contents.clone()),
            configs: gateway::Configs::default(),
            git: git::Git::default(),
            library: library::Library::default(),
            tables,
            seats: Arc::default(),
            lobby: Default::default(),
            inquiries: Default::default(),
            authority,
            audit: Audit::open(folder)?,
            metrics: Metrics::new(),
            store: None,
            addresses: Vec::new(),
            crew: Crew::default(),
            elector: None,
            epoch: 0.into(),
            stop,
            tasks: TaskTracker::new(),
        })
    }

    fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }

    /// `None` unless the hub has been restored, and nobody has let it go on yet.
    fn restored_at(&self) -> Option<waveguide_api::Time> {
        self.tables.windows.get(&Key::global(RESTORED_WINDOW))?.restored_at()
    }

    fn is_leading(&self) -> bool {
        self.elector.as_ref().is_none_or(|elector| elector.is_held())
    }
}

pub struct Hub {
    shared: Arc<Shared>,
    engine: JoinHandle<Result<()>>,
    _lock: Option<Folder>,
}

impl Hub {
    /// Returns once the hub serves. It runs until `stop` is cancelled.
    pub async fn start(options: Options, stop: CancellationToken) -> Result<Self> {
        Self::start_with(options, LibraryOptions::default(), stop).await
    }

    /// Like [`Hub::start`], with settings for the image library.
    pub async fn start_with(options: Options, mut images: LibraryOptions, stop: CancellationToken) -> Result<Self> {
        let data = match &options.backend {
            Backend::Embedded(path) => Some(path),
            Backend::Kubernetes(_, path) => path.as_ref(),
        };
        images.folder = images.folder.or(data.map(|path| path.join("images")));
        let (folder, store, client) = match options.backend {
            Backend::Kubernetes(client, folder) => (folder.map(Folder::lock).transpose()?, None, client),
            Backend::Embedded(path) => {
                let folder = Folder::lock(path)?;
                let store = upkeep::open(&folder)?;
                (Some(folder), Some(store.clone()), in_process(store))
            }
        };
        if store.is_none() && rest::is_ocm(&client).await {
            let fleet = rest::get::<Fleet>(&client, &Key::global(SINGLETON)).await;
            ensure!(
                matches!(fleet, Ok(Some(_))),
                "this API server is an OCM hub, whose CRDs Waveguide's would replace; add --ocm, or use another"
            );
        }
        let listener = listen(options.listen)?;
        let local = format!("https://{}", dialable(listener.local_addr()?));
        let mut addresses =
            Vec::from_iter(options.advertise.iter().map(|url| url.to_string().trim_end_matches('/').to_owned()));
        if addresses.is_empty() {
            if options.listen.ip().is_unspecified() {
                tracing::warn!(
                    "join tokens will name only {local}; give the address that agents dial with --advertise"
                );
            }
            addresses.push(local.clone());
        }

        let seats = Arc::new(gateway::Seats::default());
        let tables = Tables::load(&client, false, &seats, &stop).await?;
        let embedded = folder.as_ref().zip(store.as_ref());
        let pem = bootstrap::authority(&client, embedded.map(|(folder, _)| folder), &tables).await?;
        let authority =
            Authority::new(&pem, options.certificate_lifetime).context("the hub's CA is damaged; restore it")?;
        if let Some(folder) = &folder {
            folder::write_private(&folder.path.join("ca.crt"), &authority.certificate)?;
        }
        let tls = authority.server_config(addresses.iter().chain([&local]))?;
        let info = HubInfo {
            addresses,
            ca_fingerprint: authority.fingerprint(),
            ca: authority.certificate.clone(),
            store: if store.is_some() { "embedded" } else { "kubernetes" }.into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let mut shared = Shared::new(&client, tables, authority, folder.as_ref(), stop)?;
        (shared.git, shared.seats, shared.store) = (git::Git::new(options.source_crs), seats, store.clone());
        shared.addresses.clone_from(&info.addresses);
        shared.library = library::Library::new(images, options.listen.ip(), &info.addresses[0]);
        if store.is_none() {
            (shared.crew, shared.elector) = Crew::meet(&client, listener.local_addr()?, &info.addresses).await?;
        }
        let shared = Arc::new(shared);
        let engine = lead::start(&shared, &client, info, options.min_epoch).await?;
        shared.tasks.spawn(gateway::sweep(shared.clone()));
        shared.tasks.spawn(server::serve(listener, tls, routes::all(shared.clone()), shared.clone()));
        if let Some((folder, store)) = embedded {
            bootstrap::admin(&client, store, folder, &local, &shared.authority.certificate).await?;
        }
        tracing::info!(address = local, epoch = shared.epoch(), "the hub is serving");
        Ok(Self { shared, engine, _lock: folder })
    }

    /// For agents in this process.
    pub fn door(&self) -> Door {
        Door(self.shared.clone())
    }

    /// Waits for the stop, or for a fault that ends the hub, and then shuts down in order.
    pub async fn finished(self) -> Result<()> {
        let result = self.engine.await.context("the engine failed").flatten();
        self.shared.stop.cancel();
        self.shared.tasks.close();
        _ = tokio::time::timeout(Duration::from_secs(5), self.shared.tasks.wait()).await;
        if let Some(elector) = &self.shared.elector {
            _ = tokio::time::timeout(Duration::from_secs(3), async {
                tokio::join!(elector.resign(), self.shared.crew.leave())
            })
            .await;
        }
        if let Some(store) = &self.shared.store {
            store.close().await;
        }
        tracing::info!("the hub has stopped");
        result
    }
}

fn in_process(store: Store) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let store = store.clone();
        async move { anyhow::Ok(store.serve(&Caller::Hub, request.map(axum::body::Body::new)).await) }
    });
    kube::Client::new(service, "default")
}

fn listen(address: SocketAddr) -> Result<tokio::net::TcpListener> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // After a restart the whole fleet dials at once.
        socket.listen(4096)
    };
    open().with_context(|| format!("cannot listen on {address}; choose another address with --listen"))
}

fn dialable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::from(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
