//! The revisions of one layer.

use waveguide_api::Time;
use waveguide_api::resources::{ConfigHistory, LayerRevision, LayerSpec};

use crate::tree;

pub const MAX_REVISIONS: usize = 50;
/// The whole must fit an etcd value. The two latest always stay.
const MAX_BYTES: usize = 768 << 10;

pub fn digest(spec: Option<&LayerSpec>) -> String {
    let value = spec.and_then(|spec| serde_json::to_value(spec).ok());
    value.as_ref().and_then(|it| it.as_object()).map(tree::hash).unwrap_or_default()
}

/// `None` stands for a layer that does not exist.
pub fn is_recorded(history: &ConfigHistory, spec: Option<&LayerSpec>) -> bool {
    history.revisions.first().map_or("", |latest| &latest.digest) == digest(spec)
}

/// Gives the revision's number.
pub fn record(history: &mut ConfigHistory, spec: Option<&LayerSpec>, now: Time) -> u64 {
    let latest = history.revisions.first().map_or(0, |latest| latest.number);
    if is_recorded(history, spec) {
        return latest;
    }
    history
        .revisions
        .insert(0, LayerRevision { number: latest + 1, at: now, digest: digest(spec), spec: spec.cloned() });
    let (mut count, mut bytes) = (0, 0);
    history.revisions.retain(|revision| {
        (count, bytes) = (count + 1, bytes + serde_json::to_vec(revision).map_or(0, |json| json.len()));
        count <= 2 || count <= MAX_REVISIONS && bytes <= MAX_BYTES
    });
    latest + 1
}
