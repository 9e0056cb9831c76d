//! The listener.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::{self, PemObject};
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

fn read_pem<T>(flag: &str, path: &Path, parse: fn(&[u8]) -> Result<T, pem::Error>) -> Result<T> {
    let unreadable = || format!("{flag}: cannot read {} as PEM", path.display());
    let text = std::fs::read_to_string(path).with_context(unreadable)?;
    parse(text.trim_start_matches('\u{feff}').as_bytes()).with_context(unreadable)
}

impl Tls {
    pub fn read(chain: &Path, key: &Path) -> Result<Self> {
        let certificates: Vec<_> = read_pem("--tls-cert", chain, |pem| CertificateDer::pem_slice_iter(pem).collect())?;
        let Some(certificate) = certificates.first().cloned() else {
            bail!("--tls-cert: {} holds no certificate in PEM", chain.display())
        };
        let key = read_pem("--tls-key", key, PrivateKeyDer::from_pem_slice)?;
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
