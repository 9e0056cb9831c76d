//! Reaching the hub: any of its addresses, directly or through an HTTP proxy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tower::ServiceExt;
use waveguide_api::protocol::*;
use waveguide_image::download::Answer;

use super::tls;
use crate::Options;

const PATIENCE: Duration = Duration::from_secs(30);
/// A frozen hub accepts connections and says nothing, so the next address is tried beside it after this long.
const HEAD_START: Duration = Duration::from_secs(2);

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Marks a request whose connection lasts until its answer is read or dropped.
#[derive(Clone)]
struct Lasting;

pub struct Dialer {
    hubs: Vec<Uri>,
    /// How many of those are not from a config.
    own: usize,
    tls: Arc<rustls::ClientConfig>,
    direct: bool,
}

impl Dialer {
    pub fn new(options: &Options, known: &[String], fingerprint: &str, identity: Option<(&str, &str)>) -> Result<Self> {
        let hubs = if options.hubs.is_empty() { known } else { &options.hubs };
        let hubs = hubs.iter().map(|url| url.parse().with_context(|| format!("{url:?} is not a URL")));
        Ok(Self {
            own: hubs.len(),
            hubs: hubs.collect::<Result<_>>()?,
            tls: tls::config(fingerprint, identity)?,
            direct: options.direct,
        })
    }

    /// With further addresses, which it tries last.
    pub fn or(mut self, more: Vec<String>) -> Self {
        for hub in more.iter().flat_map(|url| url.parse::<Uri>()) {
            self.hubs.extend((!self.hubs.contains(&hub)).then_some(hub));
        }
        self
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<Issued> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        let response = self.send(request.body(serde_json::to_vec(body)?.into())?, |it| it == StatusCode::OK).await?;
        serde_json::from_slice(&read(response).await?).context("cannot read the hub's answer")
    }

    pub async fn connect(&self) -> Result<Socket> {
        let request = Request::get(CONNECT_PATH)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = self.send(request.body(Full::default())?, |it| it == StatusCode::SWITCHING_PROTOCOLS).await?;
        if let Some(warning) =
            skew(PROGRAM_VERSION, response.headers().get(VERSION_HEADER).and_then(|it| it.to_str().ok()))
        {
            tracing::warn!("{warning}");
        }
        let limit = Some(MAX_ORDER_BYTES);
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .write_buffer_size(16 << 10)
            .max_message_size(limit)
            .max_frame_size(limit);
        Ok(WebSocketStream::from_raw_socket(
            TokioIo::new(hyper::upgrade::on(response).await?),
            Role::Client,
            Some(config),
        )
        .await)
    }

    /// Asks for a file of the image library, from a byte on.
    pub async fn fetch(&self, name: &str, from: u64) -> Result<Answer> {
        let mut request = Request::get(format!("{IMAGES_PATH}/{name}")).extension(Lasting);
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let is_answer = |status| ![StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
        let (head, body) = self.send(request.body(Full::default())?, is_answer).await?.into_parts();
        let body = body.into_data_stream().map(|chunk| chunk.map_err(|error| waveguide_api::root_cause(&error)));
        Ok(Answer { status: head.status, headers: head.headers, body: body.boxed() })
    }

    /// The first hub that is available decides. An answer that is not expected becomes a [`Refusal`].
    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        is_expected: fn(StatusCode) -> bool,
    ) -> Result<Response<Incoming>> {
        let (mut untried, mut tries, mut failure) = (self.hubs.iter(), FuturesUnordered::new(), None::<anyhow::Error>);
        loop {
            tries.extend(untried.next().map(|hub| async move { (hub, patiently(self.reach(hub)).await) }));
            let (hub, reached) = match timeout(HEAD_START, tries.next()).await {
                Ok(Some(tried)) => tried,
                Ok(None) => return Err(failure.context("no address of the hub is known; give one with --hub")?),
                Err(_) => continue,
            };
            match patiently(async { ask(hub, reached?, request.clone()).await }).await {
                Ok(response) if is_expected(response.status()) => return Ok(response),
                Ok(response) => {
                    let status = response.status();
                    let refusal = serde_json::from_slice::<Refusal>(&read(response).await?);
                    let error = refusal.map_or_else(|_| anyhow!("{hub} answered {status}"), anyhow::Error::new);
                    if !status.is_server_error() {
                        return Err(error);
                    }
                    failure = Some(error);
                }
                // One address that leads elsewhere is not final while another may yet answer.
                Err(error) if error.is::<tls::Stranger>() => _ = failure.get_or_insert(error),
                // Its config may name a controller that is long gone, and that must not hide why the hub is not there.
                Err(_) if failure.is_some() && !self.hubs[..self.own].contains(hub) => {}
                Err(error) => failure = Some(error.context(format!("cannot reach {hub}"))),
            }
        }
    }

    async fn reach(&self, hub: &Uri) -> Result<TlsStream<TcpStream>> {
        let authority = hub.authority().context("the URL has no host")?;
        let name = authority.host().trim_matches(['[', ']']).to_owned().try_into()?;
        TlsConnector::from(self.tls.clone()).connect(name, tcp(hub, self.direct).await?).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => anyhow!(tls::Stranger(authority.to_string())),
                _ => error.into(),
            }
        })
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.map_err(|_| anyhow!("no answer")).flatten()
}

async fn ask(hub: &Uri, stream: TlsStream<TcpStream>, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let limit = if request.extensions().get::<Lasting>().is_some() { Duration::MAX } else { 2 * PATIENCE };
    tokio::spawn(timeout(limit, connection.with_upgrades()));
    request.headers_mut().insert(header::HOST, hub.authority().context("the URL has no host")?.as_str().parse()?);
    request.headers_mut().insert(VERSION_HEADER, http::HeaderValue::from_static(PROGRAM_VERSION));
    Ok(sender.send_request(request).await?)
}

async fn read(response: Response<Incoming>) -> Result<Bytes> {
    let body = timeout(PATIENCE, Limited::new(response.into_body(), MAX_ENROL_BYTES).collect()).await?;
    Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

/// Obeys `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
async fn tcp(hub: &Uri, skip_proxy: bool) -> Result<TcpStream> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(PATIENCE / 3));
    let Some(proxy) = Matcher::from_env().intercept(hub).filter(|_| !skip_proxy) else {
        return Ok(direct.oneshot(hub.clone()).await?.into_inner());
    };
    ensure!(proxy.uri().scheme_str() == Some("http"), "the proxy {} is not supported; use an http:// one", proxy.uri());
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(tunnel.oneshot(hub.clone()).await.with_context(|| format!("through the proxy {}", proxy.uri()))?.into_inner())
}
