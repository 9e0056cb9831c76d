//! The listener.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::access::Door;

const MAX_CONNECTIONS: usize = 1000;
/// For a handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    pub certificate: CertificateDer<'static>,
}

impl Tls {
    pub fn read(chain: &Path, key: &Path) -> Result<Self> {
        let unreadable = |flag: &str, path: &Path| format!("{flag}: cannot read {} as PEM", path.display());
        let certificates: Vec<_> = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect)
            .with_context(|| unreadable("--tls-cert", chain))?;
        let Some(certificate) = certificates.first().cloned() else {
            bail!("--tls-cert: {} holds no certificate in PEM", chain.display())
        };
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| unreadable("--tls-key", key))?;
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, key)
            .context("--tls-key is not the key of the first certificate in --tls-cert")?;
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }
}

pub async fn serve(listener: TcpListener, tls: Option<Tls>, door: Arc<Door>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((socket, from)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let (tls, door) = (tls.clone(), door.clone());
        tokio::spawn(async move {
            _ = socket.set_nodelay(true);
            match tls {
                None => converse(socket, from.ip(), door).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.acceptor.accept(socket)).await {
                        converse(stream, from.ip(), door).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, from: IpAddr, door: Arc<Door>) {
    let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let door = door.clone();
        async move { Ok::<_, Infallible>(door.answer(request.map(axum::body::Body::new), from).await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
