//! A way in for agents in the hub's own process. It takes no file descriptor, so a benchmark can hold more agents than
//! the system has. Only TLS, HTTP and the WebSocket's frames are left out.

use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_tungstenite::tungstenite::Message;
use waveguide_api::protocol::{Issued, JoinRequest, Refusal};

use super::socket::Socket;
use super::{admit, enrol, session};
use crate::Shared;
use crate::server::Peer;

#[derive(Clone)]
pub struct Door(pub(crate) Arc<Shared>);

/// One end of a connection.
pub struct Line {
    pub(super) to: UnboundedSender<Message>,
    pub(super) from: UnboundedReceiver<Message>,
}

impl Door {
    fn peer(&self, certificate: &str) -> Peer {
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).ok();
        let bearer = self.0.authority.recognise(certificate.as_ref());
        Peer { address: (Ipv4Addr::LOCALHOST, 0).into(), bearer, ticket: Default::default(), can_rotate: true }
    }

    /// For a cluster.
    pub async fn join(&self, request: &JoinRequest) -> Result<Issued, Refusal> {
        enrol::join_cluster(&self.0, &self.peer(""), request).await
    }

    pub async fn connect(&self, certificate: &str) -> Result<Line, Refusal> {
        let Peer { address, bearer, .. } = self.peer(certificate);
        let bearer = bearer?;
        let lease = admit(&self.0, &bearer).await?.lease;
        let ((to_hub, from_agent), (to_agent, from_hub)) = (unbounded(), unbounded());
        let socket = Socket::InProcess(Line { to: to_agent, from: from_agent });
        tokio::spawn(session::serve(self.0.clone(), socket, bearer, address.ip(), lease));
        Ok(Line { to: to_hub, from: from_hub })
    }
}

impl Line {
    /// It is lost if the hub has hung up.
    pub fn send(&self, json: String) {
        _ = self.to.unbounded_send(Message::text(json));
    }

    /// Answers pings meanwhile. `None` once the hub has hung up.
    pub async fn receive(&mut self) -> Option<impl std::ops::Deref<Target = str> + use<>> {
        loop {
            match self.from.next().await? {
                Message::Text(text) => return Some(text),
                Message::Ping(number) => _ = self.to.unbounded_send(Message::Pong(number)),
                _ => {}
            }
        }
    }
}
