//! The agents' side of the hub. An agent reaches only its own Assignment and its own TargetReport.

mod clerk;
mod configs;
mod door;
mod enrol;
mod enrol_node;
mod forgotten;
mod identity;
mod report;
mod seats;
mod session;
mod socket;
mod sweep;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use waveguide_api::protocol::{Refusal, RefusalReason};

use crate::server::Peer;
use crate::{Shared, rest};
pub use clerk::admit;
pub use configs::Configs;
pub use door::{Door, Line};
pub use enrol::{join, renew};
pub use enrol_node::join_node;
pub use seats::Seats;
pub use session::connect;
pub use sweep::{follow_epoch, sweep};

fn unavailable(error: kube::Error) -> Refusal {
    RefusalReason::Unavailable.because(format!("the hub's store failed: {}", rest::describe(&error)))
}

/// Counts and logs a refusal. A stranger waits for it.
pub async fn refuse(shared: &Shared, peer: &Peer, refusal: Refusal) -> Response {
    if shared.lobby.turn_away(&peer.ticket).await {
        tracing::warn!(from = %peer.address, reason = ?refusal.reason, "turned an agent away: {refusal}");
    }
    shared.metrics.refusals.get_or_create(&[("reason", format!("{:?}", refusal.reason))]).inc();
    let code = match refusal.reason {
        RefusalReason::BadRequest | RefusalReason::UnsupportedVersion => StatusCode::BAD_REQUEST,
        RefusalReason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalReason::NameTaken => StatusCode::CONFLICT,
        RefusalReason::Revoked | RefusalReason::NotAccepted => StatusCode::FORBIDDEN,
        RefusalReason::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        RefusalReason::BadToken | RefusalReason::ForeignCertificate | RefusalReason::CertificateExpired => {
            StatusCode::UNAUTHORIZED
        }
    };
    (code, Json(refusal)).into_response()
}
