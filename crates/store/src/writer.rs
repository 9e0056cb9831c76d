//! The one thread that writes. Whatever queues up during a commit shares the next one.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};

use http::StatusCode;
use serde_json::Value;
use tokio::sync::oneshot;
use waveguide_api::kinds::Kind;
use waveguide_api::{Key, MAX_OBJECT_BYTES};

use crate::Error;
use crate::db::Db;
use crate::form::Form;
use crate::memory::{Change, Memory, Stored};
use crate::packed::Packed;

const MAX_BATCH: usize = 1000;

pub struct Write {
    pub kind: &'static Kind,
    pub key: Key,
    /// The revision that it was worked out from; `None` for a new object.
    pub based_on: Option<u64>,
    pub object: Value,
    pub form: Form,
    pub remove: bool,
}

/// `Ok(None)`: the object changed meanwhile, and nothing was written.
type Written = Result<Option<Arc<Stored>>, Error>;
type Job = (Write, oneshot::Sender<Written>);

enum Message {
    Write(Job),
    Close(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Writer(mpsc::Sender<Message>);

impl Writer {
    pub fn start(mut db: Db, memory: Arc<Memory>) -> Self {
        let (sender, queue) = mpsc::channel();
        std::thread::spawn(move || {
            let mut closer = None;
            while closer.is_none()
                && let Ok(first) = queue.recv()
            {
                let mut jobs = Vec::new();
                for message in [first].into_iter().chain(queue.try_iter().take(MAX_BATCH)) {
                    match message {
                        Message::Write(job) => jobs.push(job),
                        Message::Close(done) => closer = Some(done),
                    }
                }
                commit(&mut db, &memory, jobs);
            }
            drop(db);
        });
        Self(sender)
    }

    pub async fn write(&self, write: Write) -> Written {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(Message::Write((write, reply)));
        answer.await.unwrap_or_else(|_| Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "the hub is shutting down")))
    }

    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        _ = self.0.send(Message::Close(done));
        _ = closed.await;
    }
}

fn commit(db: &mut Db, memory: &Memory, jobs: Vec<Job>) {
    let (mut revision, mut touched) = (memory.revision(), HashSet::new());
    let (mut accepted, mut stale) = (Vec::new(), Vec::new());
    for (Write { kind, key, based_on, mut object, form, remove }, reply) in jobs {
        let before = memory.get(kind, &key);
        if before.as_ref().map(|stored| stored.revision) != based_on || !touched.insert((kind.kind, key)) {
            stale.push(reply);
            continue;
        }
        revision += 1;
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        let json = form.write(&object);
        let after = Arc::new(Stored::new(&object, Packed::new(&json)));
        if json.len() > MAX_OBJECT_BYTES && !remove {
            let message = "the object would be larger than 3 MiB; split it";
            _ = reply.send(Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message)));
        } else {
            accepted.push((kind, Change { before, after, removed: remove }, reply));
        }
    }
    let changes = accepted.iter().map(|(kind, change, _)| (*kind, &*change.after, change.removed));
    let result = if accepted.is_empty() { Ok(()) } else { db.commit(revision, changes) }.map_err(|error| {
        tracing::error!(%error, "the database refused a write");
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the hub could not write its database: {error}"))
    });
    for (kind, change, reply) in accepted {
        let stored = change.after.clone();
        _ = reply.send(result.clone().map(|()| memory.publish(kind, change)).map(|()| Some(stored)));
    }
    stale.into_iter().for_each(|reply| _ = reply.send(Ok(None)));
}
