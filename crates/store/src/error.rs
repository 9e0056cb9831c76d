//! Refusals, in the shape of a Kubernetes `Status`.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::validate::{Problem, Problems, Severity};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Box<Value>,
}

impl Error {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            408 => "Timeout",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        };
        Self { code, reason, message: message.into(), details: Box::new(json!({})) }
    }

    pub(crate) fn bad(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn about(code: StatusCode, kind: &Kind, name: &str, message: String) -> Self {
        let details = Box::new(json!({"name": name, "group": kind.group, "kind": kind.plural}));
        Self { details, ..Self::new(code, message) }
    }

    pub(crate) fn not_found(kind: &Kind, name: &str) -> Self {
        Self::about(StatusCode::NOT_FOUND, kind, name, format!("{} {name:?} not found", kind.qualified()))
    }

    pub(crate) fn exists(kind: &Kind, name: &str) -> Self {
        let message = format!("{} {name:?} already exists", kind.qualified());
        Self { reason: "AlreadyExists", ..Self::about(StatusCode::CONFLICT, kind, name, message) }
    }

    pub(crate) fn conflict(kind: &Kind, name: &str) -> Self {
        let message = format!("{} {name:?} has changed since it was read; read it again and retry", kind.qualified());
        Self::about(StatusCode::CONFLICT, kind, name, message)
    }

    pub(crate) fn invalid(kind: &Kind, name: &str, problems: &Problems) -> Self {
        let errors: Vec<&Problem> = problems.at_least(Severity::Error).collect();
        let cause = |bad: &&Problem| json!({"reason": "FieldValueInvalid", "field": bad.path, "message": bad.message});
        let causes: Vec<Value> = errors.iter().map(cause).collect();
        let list = Vec::from_iter(errors.iter().map(ToString::to_string)).join("; ");
        Self {
            details: Box::new(json!({"name": name, "group": kind.group, "kind": kind.kind, "causes": causes})),
            ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{} {name:?} is invalid: {list}", kind.kind))
        }
    }

    pub(crate) fn status(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": self.reason, "message": self.message, "details": self.details,
        })
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.code, Json(self.status())).into_response()
    }
}
