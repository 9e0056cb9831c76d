//! The one-line join token: where the hub is, how to recognise it, and a secret.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "wg1.";

/// Has no `Debug`, so that the secret cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub hubs: Vec<String>,
    /// SHA-256 of the CA's certificate.
    pub ca: String,
    /// The name of the JoinToken object.
    pub id: String,
    pub secret: String,
}

impl Token {
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default()))
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        let body = text.trim().strip_prefix(PREFIX).and_then(|body| URL_SAFE_NO_PAD.decode(body).ok());
        let token = body.and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        token.filter(|token| !token.hubs.is_empty()).ok_or_else(|| {
            "this is not a join token, or it was cut short; copy the whole line that `waveguide token create` prints"
                .into()
        })
    }
}
