//! A proxy on loopback that makes an API server as unreliable as a busy one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::json;
use tempfile::NamedTempFile;

use super::Server;
use super::server::RUNTIME;

pub struct Flaky {
    pub kubeconfig: NamedTempFile,
    /// Requests, then the faults: 429s, conflicts and expired watches.
    pub counts: Arc<[AtomicUsize; 4]>,
}

impl Flaky {
    pub fn before(server: &Server) -> Self {
        let (client, counts) = (RUNTIME.block_on(server.client()).unwrap(), Arc::<[AtomicUsize; 4]>::default());
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (kubeconfig, cluster) =
            (NamedTempFile::new().unwrap(), json!({"server": format!("http://{}", listener.local_addr().unwrap())}));
        std::fs::write(&kubeconfig, waveguide_hub::access::kubeconfig(cluster, "proxy", "none")).unwrap();
        let shared = counts.clone();
        let routes = axum::Router::new().fallback(move |request| pass(client.clone(), shared.clone(), request));
        RUNTIME.spawn(axum::serve(listener, routes).into_future());
        Self { kubeconfig, counts }
    }
}

async fn pass(client: kube::Client, counts: Arc<[AtomicUsize; 4]>, request: Request) -> Response {
    let count = move |index: usize| counts[index].fetch_add(1, Ordering::Relaxed);
    let status =
        |code: u16| json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": code});
    let (number, (mut head, body)) = (count(0), request.into_parts());
    if number % 4 == 3 {
        count(1);
        return (StatusCode::TOO_MANY_REQUESTS, axum::Json(status(429))).into_response();
    } else if number % 3 == 2 && [Method::PUT, Method::PATCH].contains(&head.method) {
        count(2);
        return (StatusCode::CONFLICT, axum::Json(status(409))).into_response();
    }
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    ["host", "authorization"].into_iter().for_each(|name| _ = head.headers.remove(name));
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let Ok(response) = client.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let (head, body) = response.map(Body::new).into_parts();
    if !is_watch || !head.status.is_success() {
        return Response::from_parts(head, body);
    }
    let expired = stream::once(async move {
        count(3);
        Ok(Bytes::from(format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(410))))
    });
    Body::from_stream(body.into_data_stream().take_until(tokio::time::sleep(Duration::from_secs(2))).chain(expired))
        .into_response()
}
