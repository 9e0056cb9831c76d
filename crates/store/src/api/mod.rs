//! The HTTP surface.

mod body;
mod discovery;
mod filter;
mod openapi;
mod protobuf;
mod read;
mod route;
mod view;
mod watch;
mod write;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{Method, Request, StatusCode, header};

use crate::{Caller, Error, Store};
pub use body::read_body;
use route::Call;

/// Rides on the response to every write and every refusal of access, for the audit log.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub verb: &'static str,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    /// The fields that an update changed.
    pub changed: Vec<String>,
    /// The role of the Credential that was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_role: Option<String>,
}

impl Store {
    pub async fn serve(&self, caller: &Caller, request: Request<Body>) -> Response {
        let (head, body) = request.into_parts();
        if let Some(document) = discovery::at(head.uri.path()).or_else(|| openapi::at(head.uri.path())) {
            return Json(document).into_response();
        } else if head.uri.path() == "/openapi/v2" {
            return openapi::VERSION_2.into_response();
        }
        let call = match Call::parse(&head) {
            Ok(call) => call,
            Err(error) => return error.into_response(),
        };
        let (is_write, is_one) = (head.method != Method::GET, !call.key.name.is_empty());
        let mut attempt = Attempt {
            verb: match head.method {
                Method::GET if call.flag("watch") => "watch",
                Method::GET => "get",
                Method::POST if !is_one => "create",
                Method::PUT if is_one => "update",
                Method::PATCH if is_one => "patch",
                Method::DELETE if is_one => "delete",
                _ => "",
            },
            resource: format!("{}{}", call.kind.plural, if call.to_status { "/status" } else { "" }),
            namespace: call.key.namespace.clone(),
            name: call.key.name.clone(),
            ..Attempt::default()
        };
        let answer = async {
            // The body is read first, so that a client that is still sending gets to see the answer.
            let body = read_body(body, waveguide_api::MAX_OBJECT_BYTES).await?;
            self.authorize(caller, call.kind, is_write, call.to_status)?;
            match attempt.verb {
                "watch" => self.watch(caller, call),
                "get" => self.read(call),
                "create" | "update" | "patch" | "delete" if !call.is_core_event => {
                    self.write(caller, &call, &body, &mut attempt).await
                }
                _ => Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} is not supported here", head.method))),
            }
        };
        let mut response = answer.await.into_response();
        if is_write || response.status() == StatusCode::FORBIDDEN {
            response.extensions_mut().insert(attempt);
        }
        response
    }
}

fn json(body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.into()).into_response()
}
