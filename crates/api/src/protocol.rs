//! What agents and the hub say to each other, as JSON over TLS.
//!
//! An agent joins and renews with one POST each, then holds a WebSocket. Both sides send whole states rather than
//! changes, so a lost, repeated or late message does no harm. Unknown fields and unknown message types are ignored:
//! additions need no new version.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::resources::{Observed, Opaque, Orders, PolicyCopy};

/// The versions that this build speaks.
pub const VERSIONS: &[u32] = &[1];

/// The program's own version, in an agent's requests and in the answer that opens a WebSocket. 0.1 sends none.
pub const VERSION_HEADER: &str = "waveguide-version";
pub const PROGRAM_VERSION: &str = env!("CARGO_PKG_VERSION");

pub const JOIN_PATH: &str = "/agent/v1/join";
/// A path of its own, as a hub from before nodes would take one for a cluster.
pub const JOIN_NODE_PATH: &str = "/agent/v1/join-node";
/// Followed by `/<digest>.bin`, or by `/<digest>.pieces` for the hashes that its torrent is made of.
pub const IMAGES_PATH: &str = "/agent/v1/images";
/// For operators. Followed by `/<name of the Image>`.
pub const UPLOAD_PATH: &str = "/library/v1/images";
/// On the embedded store: the caller's name and role, and pages of the audit log.
pub const CALLER_PATH: &str = "/access/v1/caller";
pub const AUDIT_PATH: &str = "/access/v1/audit";
/// Likewise: the fleet summed up, and followed by `/<name>`, what lies ahead of one target.
pub const CENSUS_PATH: &str = "/fleet/v1/census";
pub const PROSPECTS_PATH: &str = "/fleet/v1/prospects";
pub const RENEW_PATH: &str = "/agent/v1/renew";
pub const CONNECT_PATH: &str = "/agent/v1/connect";

/// The largest body of a join or a renewal.
pub const MAX_ENROL_BYTES: usize = 64 << 10;
/// The largest message from an agent. It must fit an etcd value.
pub const MAX_REPORT_BYTES: usize = 1 << 20;
/// The largest message to an agent: one policy, or one target's orders.
pub const MAX_ORDER_BYTES: usize = 2 * crate::MAX_OBJECT_BYTES;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    pub versions: Vec<u32>,
    pub token_id: String,
    pub secret: String,
    /// A node may leave it empty, and is then known by its addresses.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mac_addresses: Vec<String>,
    /// PEM. Only its public key is used.
    pub csr: String,
}

#[derive(Serialize, Deserialize)]
pub struct RenewRequest {
    pub csr: String,
}

/// The answer to a join or a renewal, in PEM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub certificate: String,
    pub ca: String,
    /// On the hub's clock.
    pub renew_at: Time,
    /// Whom the certificate names.
    #[serde(default)]
    pub name: String,
    /// During a rotation, `ca` and all the others that agents' certificates may come from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trusted: String,
}

/// Why the hub turned an agent away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: RefusalReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalReason {
    BadRequest,
    TooLarge,
    BadToken,
    NameTaken,
    ForeignCertificate,
    /// The certificate may still be renewed.
    CertificateExpired,
    /// The target was deleted, or another agent replaced this one.
    Revoked,
    /// `hubAcceptsClient` is false, for now.
    NotAccepted,
    UnsupportedVersion,
    /// Try again later.
    #[serde(other)]
    Unavailable,
}

impl RefusalReason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[allow(clippy::large_enum_variant, reason = "nearly every message is a report")]
pub enum FromAgent {
    /// The first message.
    Hello {
        versions: Vec<u32>,
        /// Hashes of the content that the agent holds, which the hub need not send.
        content: Vec<String>,
    },
    Report {
        observed: Observed,
    },
    /// The answer to [`FromHub::AskBases`]: `base`, `hardware` and `metadata`.
    Bases {
        files: Opaque,
    },
    #[serde(other)]
    Unknown,
}

/// Every message to an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope<B = FromHub> {
    /// The sender's epoch. An agent leaves a hub whose epoch is older than one it has seen.
    pub epoch: u64,
    /// Rises with each message of a connection.
    pub sequence: u64,
    /// The hub's clock. Grant times are on that clock, whatever the agent's own says.
    pub now: Time,
    /// The milliseconds past that second, for what several nodes do at one instant.
    #[serde(default, skip_serializing_if = "crate::meta::is_default")]
    pub millis: u32,
    pub body: B,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum FromHub {
    Welcome {
        version: u32,
        /// Either side hangs up after this much silence. The hub pings three times as often.
        lease_seconds: u64,
    },
    /// Sent before the orders that name it. The agent keeps only what its latest orders name.
    Content {
        hash: String,
        policy: PolicyCopy,
    },
    Orders {
        orders: Orders,
    },
    /// A ManifestWork, a node's config or a table of actions, as JSON. Sent after the orders that name it; to a node once
    /// its report shows that it needs it. The agent keeps it in memory only.
    Document {
        hash: String,
        text: String,
    },
    /// The hub has no layers for the node's hardware, and asks for those in its image.
    AskBases,
    /// Sent when the set of hubs changes.
    Peers {
        /// Where the hubs are.
        addresses: Vec<String>,
        /// While there is another hub to go to, the agent leaves after this much silence. The hub then pings three
        /// times as often.
        silence_seconds: Option<u64>,
    },
    /// The last message.
    Refused {
        refusal: Refusal,
    },
    #[serde(other)]
    Unknown,
}

/// What a client offers in ALPN to be served under this CA. It is never chosen as the protocol.
pub fn ca_hint(fingerprint: &str) -> Vec<u8> {
    format!("waveguide-ca/{}", crate::clip(fingerprint, 16)).into()
}

/// What an agent should say of a hub that has stated this version, or none.
pub fn skew(own: &str, hub: Option<&str>) -> Option<String> {
    let stated = hub.unwrap_or("0.1.0");
    (semver::Version::parse(stated).ok()? < semver::Version::parse(own).ok()?).then(|| {
        format!("the hub runs {stated}, which is older than this agent's {own}; upgrade the hub, as what is new in the agent goes unused")
    })
}

/// The newest version that both sides speak.
pub fn negotiate(theirs: &[u32]) -> Result<u32, Refusal> {
    VERSIONS.iter().copied().filter(|version| theirs.contains(version)).max().ok_or_else(|| {
        RefusalReason::UnsupportedVersion.because(format!(
            "the agent speaks protocol versions {theirs:?} and the hub speaks {VERSIONS:?}; upgrade the older one"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Agents in the field hold this text to be true. It may gain fields, and must not lose or rename any.
    #[test]
    fn version_1_orders_keep_their_shape() {
        let text = r#"{"epoch":2,"sequence":3,"now":"2026-01-01T00:00:00Z","body":{"type":"orders","orders":{"stamp":{"epoch":1,"sequence":9},"policies":[{"name":"a.b","content":"c","revision":"r","action":"inform"}],"grant":{"id":"1-1","rollout":"x","enforce":["a.b"],"startBy":"2026-01-01T00:01:00Z","deadline":"2026-01-01T00:02:00Z","revoked":true}}}}"#;
        let envelope: Envelope = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&envelope).unwrap(), text);
    }

    #[test]
    fn messages_from_a_newer_peer_are_tolerated() {
        assert_eq!(serde_json::from_str::<FromAgent>(r#"{"type":"novel","x":1}"#).unwrap(), FromAgent::Unknown);
        assert_eq!(negotiate(&[1, 7]), Ok(1));
        assert_eq!(negotiate(&[7]).unwrap_err().reason, RefusalReason::UnsupportedVersion);
    }
}

#[test]
fn an_agent_speaks_up_only_to_an_older_hub() {
    assert!(skew("0.2.0", None).is_some_and(|it| it.starts_with("the hub runs 0.1.0, which is older")));
    assert!(skew("0.10.0", Some("0.9.1")).is_some());
    assert_eq!([skew("0.2.0", Some("0.2.0")), skew("0.2.0", Some("0.3.0"))], [None, None]);
}
