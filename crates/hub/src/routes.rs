//! What the port serves.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use futures::StreamExt;
use http::{Method, StatusCode, Uri, header};
use serde_json::json;
use waveguide_api::resources::Role;
use waveguide_api::{clip, protocol};
use waveguide_store::{Attempt, Caller, Error, Store};

use crate::engine::inquiries::{self, Question};
use crate::server::Peer;
use crate::{Shared, audit, gateway, library};

fn health() -> Router<Arc<Shared>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

/// For a hub that has no agents.
pub fn only_health(shared: Arc<Shared>) -> Router {
    health().with_state(shared)
}

pub fn all(shared: Arc<Shared>) -> Router {
    health()
        .route(protocol::JOIN_PATH, post(gateway::join))
        .route(protocol::JOIN_NODE_PATH, post(gateway::join_node))
        .route(&format!("{}/{{file}}", protocol::IMAGES_PATH), get(library::serve))
        .route(&format!("{}/{{name}}", protocol::UPLOAD_PATH), put(library::upload))
        .route(protocol::RENEW_PATH, post(gateway::renew))
        .route(protocol::CONNECT_PATH, get(gateway::connect))
        .fallback(api)
        .with_state(shared)
}

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    match shared.tables.are_current() && !shared.crew.is_cut_off() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read\n"),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], shared.metrics.render())
}

async fn api(State(shared): State<Arc<Shared>>, Extension(peer): Extension<Peer>, request: Request) -> Response {
    let response = call_store(shared.clone(), peer, request).await;

    shared.metrics.requests.get_or_create(&[("code", response.status().as_str().into())]).inc();
    response
}

/// It names credentials, Secrets and config keys, which a viewer may not list.
async fn audit(shared: Arc<Shared>, name: &str, role: Role, uri: Uri) -> Result<Json<audit::Page>, Error> {
    if role == Role::Viewer {
        let message = format!("{name:?} has the role {role}, which may not read the audit log");
        return Err(Error::new(StatusCode::FORBIDDEN, message));
    }
    let Query(wish) = Query::try_from_uri(&uri).map_err(|why| Error::new(StatusCode::BAD_REQUEST, why.body_text()))?;
    let page = tokio::task::spawn_blocking(move || shared.audit.read(&wish)).await.map_err(std::io::Error::other);
    let failed = |error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the audit log: {error}"));
    page.flatten().map(Json).map_err(failed)
}

/// Every role may read all that the answers are made of.
async fn inquire(shared: &Arc<Shared>, question: Question) -> Response {
    match inquiries::ask(shared, question).await {
        Some(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        None => Error::new(StatusCode::REQUEST_TIMEOUT, "the hub is too busy to answer").into_response(),
    }
}

async fn call_store(shared: Arc<Shared>, peer: Peer, request: Request) -> Response {
    let Some(store) = &shared.store else {
        let message = "this hub keeps its objects on a Kubernetes API server; use that server's kubeconfig";
        return Error::new(StatusCode::NOT_FOUND, message).into_response();
    };
    let bearer =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let caller = match store.authenticate(bearer.unwrap_or_default()) {
        Ok(_) if request.headers().contains_key("impersonate-user") => {
            return Error::new(StatusCode::FORBIDDEN, "the embedded hub does not support --as").into_response();
        }
        Ok(caller) => caller,
        Err(error) => {
            if shared.lobby.turn_away(&peer.ticket).await {
                tracing::info!(from = %peer.address, path = clip(request.uri().path(), 200), %error, "refused a request");
            }
            return error.into_response();
        }
    };
    peer.ticket.vouch();
    let is_read = request.method() == Method::GET;
    match (&caller, request.uri().path()) {
        (Caller::User { name, role, .. }, protocol::CALLER_PATH) if is_read => {
            return Json(json!({"name": name, "role": role})).into_response();
        }
        (Caller::User { name, role, .. }, protocol::AUDIT_PATH) if is_read => {
            return audit(shared.clone(), name, *role, request.uri().clone()).await.into_response();
        }
        (_, protocol::CENSUS_PATH) if is_read => return inquire(&shared, Question::Census).await,
        (_, path) if is_read && let Some((protocol::PROSPECTS_PATH, name)) = path.rsplit_once('/') => {
            return inquire(&shared, Question::Prospect(name.into())).await;
        }
        _ => {}
    }
    // A client that hangs up must not take the audit entry of its write with it.
    let served = shared.tasks.spawn(serve_audited(shared.clone(), store.clone(), caller, peer, request)).await;
    let response = served.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response());
    // A watch would hold up the shutdown.
    let end = shared.stop.clone().cancelled_owned();
    let is_stream = is_read && axum::body::HttpBody::size_hint(response.body()).exact().is_none();
    response.map(|body| if is_stream { Body::from_stream(body.into_data_stream().take_until(end)) } else { body })
}

async fn serve_audited(shared: Arc<Shared>, store: Store, caller: Caller, peer: Peer, request: Request) -> Response {
    let response = store.serve(&caller, request).await;
    if let (Some(attempt), Caller::User { name, role, .. }) = (response.extensions().get::<Attempt>(), &caller) {
        let mut entry = json!(attempt);
        (entry["code"], entry["role"], entry["from"]) =
            (json!(response.status().as_u16()), json!(role), json!(peer.address));
        shared.audit.record(name, entry);
    }
    response
}
