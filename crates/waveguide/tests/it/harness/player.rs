//! What a test needs to play a controller: a loop in the background, and a connection that lasts.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use super::Server;
use super::server::{RUNTIME, exchange};

/// Takes its turn again and again, until it is dropped.
pub struct Player(Option<(Sender<()>, JoinHandle<()>)>);

impl Player {
    pub fn start(mut turn: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                turn();
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

pub struct Session(kube::Client);

impl Server {
    pub fn session(&self) -> Session {
        Session(RUNTIME.block_on(self.client()).unwrap())
    }
}

impl Session {
    /// The status and the body.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let (code, text) = RUNTIME.block_on(exchange(&self.0, method, path, body)).unwrap_or_default();
        (code, serde_json::from_str(&text).unwrap_or_default())
    }

    /// Null if it is absent.
    pub fn get(&self, path: &str) -> Value {
        Some(self.send("GET", path, &Value::Null))
            .filter(|(code, _)| *code == 200)
            .map_or(Value::Null, |(_, body)| body)
    }

    /// Writes only if that changes something, and only to the object as it was read.
    pub fn set_status(&self, path: &str, object: &Value, status: Value) {
        if object.is_object() && object["status"] != status {
            let mut object = object.clone();
            object["status"] = status;
            let (code, answer) = self.send("PUT", &format!("{path}/status"), &object);
            assert!(code != 422, "{path}: {answer}");
        }
    }
}
