//! An agent's WebSocket. Its buffers keep the size of the largest frame for good, so frames are small.

use axum::response::{IntoResponse, Response};
use futures::{SinkExt, StreamExt, stream};
use http::request::Parts;
use http::{StatusCode, header};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message, Result};
use waveguide_api::protocol::{MAX_REPORT_BYTES, PROGRAM_VERSION, Refusal, RefusalReason, VERSION_HEADER};

const FRAME_BYTES: usize = 4000;

pub enum Socket {
    Web(Box<WebSocketStream<TokioIo<Upgraded>>>),
    InProcess(super::Line),
}

/// The answer that accepts a request for a WebSocket, and what then opens it.
pub fn accept(request: &mut Parts) -> Result<(Response, impl Future<Output = Option<Socket>> + use<>), Refusal> {
    let says = |name, word: &str| {
        request.headers.get(name).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
    };
    let is_asked = says(header::UPGRADE, "websocket") && says(header::SEC_WEBSOCKET_VERSION, "13");
    let key = request.headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_asked);
    let Some((key, upgrade)) = key.zip(request.extensions.remove::<OnUpgrade>()) else {
        return Err(RefusalReason::BadRequest.because("this path serves only a WebSocket, of version 13"));
    };
    let proof = derive_accept_key(key.as_bytes());
    let headers =
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &proof)];
    let limit = Some(MAX_REPORT_BYTES);
    // The default buffers would take 256 KiB for each agent.
    let config = WebSocketConfig::default()
        .read_buffer_size(1024)
        .write_buffer_size(0)
        .max_message_size(limit)
        .max_frame_size(limit);
    let open = async move {
        let stream = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, Some(config));
        Some(Socket::Web(Box::new(stream.await)))
    };
    Ok(((StatusCode::SWITCHING_PROTOCOLS, headers, [(VERSION_HEADER, PROGRAM_VERSION)]).into_response(), open))
}

impl Socket {
    pub async fn next(&mut self) -> Option<Result<Message>> {
        match self {
            Self::Web(socket) => socket.next().await,
            Self::InProcess(line) => line.from.next().await.map(Ok),
        }
    }

    pub async fn ping(&mut self, payload: &[u8]) -> Result<()> {
        self.pass(Message::Ping(payload.to_vec().into())).await
    }

    pub async fn send(&mut self, json: String) -> Result<()> {
        match self {
            Self::Web(socket) => send_in_frames(socket, json.as_bytes()).await,
            Self::InProcess(_) => self.pass(Message::text(json)).await,
        }
    }

    async fn pass(&mut self, message: Message) -> Result<()> {
        match self {
            Self::Web(socket) => socket.send(message).await,
            Self::InProcess(line) => line.to.unbounded_send(message).map_err(|_| Error::ConnectionClosed),
        }
    }
}

async fn send_in_frames(socket: &mut WebSocketStream<TokioIo<Upgraded>>, json: &[u8]) -> Result<()> {
    let frames = json.chunks(FRAME_BYTES).enumerate().flat_map(|(at, part)| {
        let code = OpCode::Data(if at == 0 { Data::Text } else { Data::Continue });
        let frame = Message::Frame(Frame::message(part.to_vec(), code, (at + 1) * FRAME_BYTES >= json.len()));
        // On a slow link, a long message must not pass for silence.
        (at % 4 == 3).then(|| Message::Ping(Default::default())).into_iter().chain([frame]).map(Ok)
    });
    socket.send_all(&mut stream::iter(Vec::from_iter(frames))).await
}
