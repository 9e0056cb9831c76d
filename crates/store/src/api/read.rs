//! Get and list.

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;
use waveguide_api::Key;

use super::filter::Filter;
use super::route::Call;
use super::{json, view};
use crate::{Error, Store};

impl Store {
    pub(super) fn read(&self, call: Call) -> Result<Response, Error> {
        if !call.key.name.is_empty() {
            let stored =
                self.memory.get(call.kind, &call.key).ok_or_else(|| Error::not_found(call.kind, &call.key.name))?;
            return Ok(json(view::one(&call, &stored)));
        }
        let (filter, limit) = (Filter::of(&call)?, call.number("limit")?.map_or(usize::MAX, |limit| limit as usize));
        let (mut revision, mut after) = (None, Key::default());
        if !call.text("continue").is_empty() {
            // Later pages show the objects as they are now, under the first page's revision, so that a watch from
            // that revision misses nothing.
            let token = URL_SAFE_NO_PAD.decode(call.text("continue")).ok();
            let token = token.and_then(|token| serde_json::from_slice(&token).ok());
            (revision, after.namespace, after.name) =
                token.ok_or_else(|| Error::bad("the continue token is damaged"))?;
        }
        // One more than the page holds shows whether another follows.
        let most = if filter.is_selective() { usize::MAX } else { limit.saturating_add(1) };
        let (now, following) = self.memory.page(call.kind, &call.key.namespace, &after, most);
        let mut wanted = following.into_iter().filter(|stored| filter.passes(stored));
        let (page, revision) = (Vec::from_iter(wanted.by_ref().take(limit)), revision.unwrap_or(now));
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        if let Some(last) = wanted.next().and(page.last()) {
            let token = json!([revision, last.key.namespace, last.key.name]).to_string();
            metadata["continue"] = URL_SAFE_NO_PAD.encode(token).into();
        }
        Ok(json(view::list(call, page, metadata)))
    }
}
