//! Sends images to joined agents.

use std::io::SeekFrom;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::mpsc;
use waveguide_api::names;

use crate::server::Peer;
use crate::{Shared, gateway};

const CHUNK_BYTES: usize = 64 << 10;
/// An agent that reads nothing for this long loses its place.
const PATIENCE: Duration = Duration::from_secs(60);

/// Only `bytes=N-` counts. Any other range is answered with the whole file, as HTTP allows.
fn start(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
}

pub async fn serve(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Response {
    if let Err(refusal) = async { gateway::admit(&shared, &peer.bearer.clone()?).await }.await {
        return gateway::refuse(&shared, &peer, refusal).await;
    }
    let path = match (shared.library.shelf(), name.split_once('.').filter(|(digest, _)| names::digest(digest).is_ok()))
    {
        (Ok(shelf), Some((digest, "bin"))) => shelf.file(digest),
        (Ok(shelf), Some((digest, "pieces"))) => shelf.pieces(digest),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let from = start(&headers);
    let opened = async {
        let mut file = File::open(path).await?;
        let size = file.metadata().await?.len();
        file.seek(SeekFrom::Start(from.unwrap_or(0).min(size))).await.map(|_| (file, size))
    };
    let (mut file, size) = match opened.await {
        Ok((_, size)) if from.is_some_and(|from| from >= size) => {
            return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
        }
        Ok(opened) => opened,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return StatusCode::NOT_FOUND.into_response(),
        Err(error) => {
            tracing::error!(file = name, %error, "cannot read from the image library");
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
    };
    let place = shared.library.downloads.clone().try_acquire_owned();
    if place.is_err() && name.ends_with(".bin") {
        return (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "5")]).into_response();
    }
    let (chunks, mut body) = mpsc::channel::<std::io::Result<Bytes>>(1);
    tokio::spawn(shared.stop.clone().run_until_cancelled_owned(async move {
        let (_place, sent) =
            (place, shared.metrics.image_bytes.get_or_create(&[("transport", "https".into())]).clone());
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let (read, length) = (file.read_buf(&mut chunk).await, chunk.len());
            shared.library.throttle.pass(length).await;
            if length == 0 || chunks.send_timeout(read.map(|_| chunk.into()), PATIENCE).await.is_err() {
                return;
            }
            sent.inc_by(length as u64);
        }
    }));
    let body = Body::from_stream(futures::stream::poll_fn(move |context| body.poll_recv(context)));
    let response = ([(header::CONTENT_LENGTH, size - from.unwrap_or(0))], body);
    match from.map(|from| [(header::CONTENT_RANGE, format!("bytes {from}-{}/{size}", size - 1))]) {
        Some(range) => (StatusCode::PARTIAL_CONTENT, range, response).into_response(),
        None => response.into_response(),
    }
}
