//! Watches. Each follows the shared history at its own pace, so a slow client holds up nobody.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use tokio::sync::watch::Receiver;

use super::filter::Filter;
use super::route::Call;
use super::{json, view};
use crate::memory::Change;
use crate::{Caller, Error, Store};

const LONGEST_SECONDS: u64 = 24 * 3600;

struct Watch {
    store: Store,
    caller: Caller,
    call: Arc<Call>,
    filter: Filter,
    seen: u64,
    changed: Receiver<()>,
}

fn line(kind: &str, object: &[u8]) -> Vec<u8> {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat()
}

impl Store {
    pub(super) fn watch(&self, caller: &Caller, call: Call) -> Result<Response, Error> {
        let (filter, changed) = (Filter::of(&call)?, self.memory.subscribe(call.kind));
        let seconds = call.number("timeoutSeconds")?.map_or(LONGEST_SECONDS, |asked| asked.min(LONGEST_SECONDS));
        let (seen, mut existing) = match call.number("resourceVersion")? {
            Some(revision) if !call.flag("sendInitialEvents") => (revision, Vec::new()),
            _ => self.memory.list(call.kind, &call.key.namespace),
        };
        existing.retain(|stored| call.text("sendInitialEvents") != "false" && filter.passes(stored));
        let (call, mut bookmark) = (Arc::new(call), None);
        let first = existing.into_iter().map({
            let call = call.clone();
            move |stored| line("ADDED", &view::one(&call, &stored))
        });
        if call.flag("sendInitialEvents") {
            let version = if call.is_core_event { "v1".into() } else { call.kind.api_version() };
            let metadata =
                json!({"resourceVersion": seen.to_string(), "annotations": {"k8s.io/initial-events-end": "true"}});
            let mark = json!({"apiVersion": version, "kind": call.kind.kind, "metadata": metadata});
            bookmark = Some(line("BOOKMARK", mark.to_string().as_bytes()));
        }
        let watch = Watch { store: self.clone(), caller: caller.clone(), call, filter, seen, changed };
        let later = stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            Some(match watch.next().await {
                Ok(lines) => (lines, Some(watch)),
                Err(error) => (line("ERROR", error.status().to_string().as_bytes()), None),
            })
        });
        let end = tokio::time::timeout(Duration::from_secs(seconds), self.closing.clone().cancelled_owned());
        Ok(json(Body::from_stream(
            stream::iter(first.chain(bookmark)).chain(later).take_until(end).map(Ok::<_, Infallible>),
        )))
    }
}

impl Watch {
    async fn next(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            let changes = self.store.memory.since(self.call.kind, self.seen).ok_or_else(|| {
                Error::new(StatusCode::GONE, format!("too old resource version: {}; list again", self.seen))
            })?;
            self.store.authorize(&self.caller, self.call.kind, false, false)?;
            let Some(last) = changes.last() else {
                _ = self.changed.changed().await;
                continue;
            };
            self.seen = last.after.revision;
            let lines = Vec::from_iter(changes.iter().filter_map(|change| self.event(change)));
            if !lines.is_empty() {
                return Ok(lines.concat());
            }
        }
    }

    /// An object that leaves the selection is deleted as far as this watch can tell.
    fn event(&self, change: &Change) -> Option<Vec<u8>> {
        let was_in = change.before.as_ref().is_some_and(|before| self.filter.passes(before));
        let kind = match (was_in, !change.removed && self.filter.passes(&change.after)) {
            (false, false) => return None,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        Some(line(kind, &view::one(&self.call, &change.after)))
    }
}
