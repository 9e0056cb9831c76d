//! Nodes tell their PoPs which CPE prefixes they have, with no hub between them.
//!
//! A node holds a TLS connection to each of its PoPs, and both show their agents' certificates. It sends its [`Word`]
//! as a line of JSON whenever that changes, and an empty line otherwise. The PoP answers each line with an empty one.

mod collector;
mod teller;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};

pub use collector::Collector;
pub use teller::Teller;
pub use tls::Credentials;

const HEARTBEAT: Duration = Duration::from_secs(2);
/// Either side hangs up after this much silence.
const SILENCE: Duration = Duration::from_secs(8);

/// Agents of other versions read this shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Word {
    /// What a zone may call the node, besides its name.
    pub ids: BTreeSet<String>,
    pub prefixes: BTreeSet<Ipv6Net>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub word: Word,
    /// Where it came from.
    pub from: SocketAddr,
}

impl Claim {
    /// An empty zone has all nodes.
    pub fn is_in(&self, node: &str, zone: &BTreeSet<&str>) -> bool {
        zone.is_empty() || zone.contains(node) || self.word.ids.iter().any(|id| zone.contains(&**id))
    }
}

/// By node.
pub type Claims = BTreeMap<String, Claim>;
