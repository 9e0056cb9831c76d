//! Clients that misbehave toward a hub of the test's own.

use futures::future::join_all;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::protocol::JOIN_PATH;

use super::server::{RUNTIME, exchange};
use super::{Hub, Server};

/// Connections that each ask to join with a wrong token, again and again, until it is dropped.
pub struct Flood {
    _task: AbortOnDropHandle<Vec<()>>,
}

impl Flood {
    pub fn start(hub: &Hub, connections: usize) -> Self {
        let client = RUNTIME.block_on(hub.client()).unwrap();
        let ask = async move |client: kube::Client| loop {
            let join = json!({"versions": [1], "tokenId": "guess", "secret": "wrong", "name": "intruder", "csr": ""});
            _ = exchange(&client, "POST", JOIN_PATH, &join).await;
        };
        Self { _task: AbortOnDropHandle::new(RUNTIME.spawn(join_all((0..connections).map(|_| ask(client.clone()))))) }
    }
}

/// An answer that nobody reads.
pub struct Stalled {
    _answer: http::Response<kube::client::Body>,
}

impl Server {
    pub fn stall(&self, path: &str) -> Stalled {
        let request = http::Request::get(path).body(kube::client::Body::empty());
        let answer = RUNTIME.block_on(async { self.client().await.unwrap().send(request.unwrap()).await.unwrap() });
        assert_eq!(answer.status(), 200);
        Stalled { _answer: answer }
    }
}
