//! The embedded store: the part of the Kubernetes API that `kubectl` and the hub need, on SQLite.
//!
//! Every object is held in memory, and reads never touch the disk. A write is durable before anyone can see it.

mod access;
mod api;
mod collect;
mod db;
mod error;
mod form;
mod layers;
mod memory;
mod packed;
mod rules;
mod writer;

use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use access::Caller;
pub use api::{Attempt, read_body};
pub use db::{FORMAT_VERSION, OpenError, copy};
pub use error::Error;

#[derive(Clone)]
pub struct Store {
    memory: Arc<memory::Memory>,
    writer: writer::Writer,
    closing: CancellationToken,
}

impl Store {
    /// Opens or creates the database, and migrates it. Call it within a Tokio runtime.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let db = db::Db::open(path)?;
        let memory = Arc::new(db.load()?);
        let store =
            Self { writer: writer::Writer::start(db, memory.clone()), memory, closing: CancellationToken::new() };
        tokio::spawn(store.clone().collect_garbage());
        Ok(store)
    }

    /// The revision of the kind's last change since the store was opened, or 0.
    pub fn last_change(&self, kind: &waveguide_api::kinds::Kind) -> u64 {
        self.memory.last_change(kind)
    }

    /// Ends all watches, finishes the writes under way, and closes the database.
    pub async fn close(&self) {
        self.closing.cancel();
        self.writer.close().await;
    }
}
