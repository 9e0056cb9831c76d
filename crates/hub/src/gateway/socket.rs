//! An agent's WebSocket. Its buffers keep the size of the largest frame for good, so frames are small.

use axum::response::{IntoResponse, Response};
use futures::{SinkExt, stream};
use http::request::Parts;
use http::{StatusCode, header};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Message, Result};
use waveguide_api::protocol::{MAX_REPORT_BYTES, Refusal, RefusalReason};

const FRAME_BYTES: usize = 4000;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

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
        .read_buffer_size(4096)
        .write_buffer_size(0)
        .max_message_size(limit)
        .max_frame_size(limit);
    let open = async move {
        Some(Socket::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, Some(config)).await)
    };
    Ok(((StatusCode::SWITCHING_PROTOCOLS, headers).into_response(), open))
}

pub async fn send(socket: &mut Socket, json: &[u8]) -> Result<()> {
    let frames = json.chunks(FRAME_BYTES).enumerate().flat_map(|(at, part)| {
        let code = OpCode::Data(if at == 0 { Data::Text } else { Data::Continue });
        let frame = Message::Frame(Frame::message(part.to_vec(), code, (at + 1) * FRAME_BYTES >= json.len()));
        // On a slow link, a long message must not pass for silence.
        (at % 4 == 3).then(|| Message::Ping(Default::default())).into_iter().chain([frame]).map(Ok)
    });
    socket.send_all(&mut stream::iter(Vec::from_iter(frames))).await
}
