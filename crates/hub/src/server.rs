//! The TLS listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;
use waveguide_api::protocol::{Refusal, VERSION_HEADER};

use crate::Shared;
use crate::lobby::Ticket;
use crate::pki::Bearer;

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Longer than the 90 seconds for which common clients keep an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(120);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    pub bearer: Result<Bearer, Refusal>,
    pub ticket: Ticket,
    /// Whether it has stated its version, which every agent does that can change its CA.
    pub can_rotate: bool,
}

pub async fn serve(listener: TcpListener, tls: Arc<ServerConfig>, router: Router, shared: Arc<Shared>) {
    while let Some(accepted) = shared.stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, address)) => {
                let Some(ticket) = shared.stop.run_until_cancelled(shared.lobby.enter(address.ip())).await else {
                    return;
                };
                let eviction = ticket.eviction();
                let served = connection(socket, address, ticket, tls.clone().into(), router.clone(), shared.clone());
                shared.tasks.spawn(eviction.run_until_cancelled_owned(async move {
                    _ = served.await.inspect_err(|error| tracing::debug!(%address, %error, "a connection failed"));
                }));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection; check the limit on open files");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn connection(
    mut socket: TcpStream,
    address: SocketAddr,
    ticket: Ticket,
    tls: TlsAcceptor,
    router: Router,
    shared: Arc<Shared>,
) -> anyhow::Result<()> {
    let handshake = async {
        socket.set_nodelay(true)?;
        let mut first = [0];
        if socket.peek(&mut first).await? == 1 && first[0] != TLS_HANDSHAKE_RECORD {
            _ = socket.read(&mut vec![0; 8192]).await?;
            socket.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks only TLS; use https://\n").await?;
            anyhow::bail!("the client does not speak TLS");
        }
        Ok(Box::new(Box::pin(tls.accept(socket)).await?))
    };
    let Some(stream) = shared.stop.run_until_cancelled(tokio::time::timeout(HANDSHAKE_TIME, handshake)).await else {
        return Ok(());
    };
    let stream = stream??;
    let bearer = shared.authority.recognise(stream.get_ref().1.peer_certificates().and_then(<[_]>::first));
    if bearer.is_ok() {
        ticket.vouch();
    }
    let peer = Peer { address, bearer, ticket, can_rotate: false };
    let service = hyper::service::service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
        let can_rotate = request.headers().contains_key(VERSION_HEADER);
        request.extensions_mut().insert(Peer { can_rotate, ..peer.clone() });
        router.clone().oneshot(request)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(64 << 10);
    let mut served = Box::pin(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if let Some(result) = shared.stop.run_until_cancelled(served.as_mut()).await {
        return Ok(result?);
    }
    served.as_mut().graceful_shutdown();
    Ok(served.await?)
}
