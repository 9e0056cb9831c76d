//! The forms in which objects are sent: as they are, as core events, or as table rows.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::kinds::Column;
use waveguide_api::time::brief;

use super::route::Call;
use crate::memory::Stored;

/// A longer list is sent in pieces of this many objects.
const PIECE: usize = 500;

pub fn one(call: &Call, stored: &Arc<Stored>) -> Bytes {
    if !call.wants_table {
        return plain(call, stored);
    }
    let head = head(call, json!({"resourceVersion": stored.revision.to_string()}));
    [head.as_bytes(), &row(call, stored), b"]}"].concat().into()
}

/// Each piece is made when the client is ready for it, so a slow one holds no copy of the fleet.
pub fn list(call: Call, items: Vec<Arc<Stored>>, metadata: Value) -> Body {
    let (mut start, count) = (head(&call, metadata), items.len().div_ceil(PIECE).max(1));
    let mut items = items.into_iter();
    let mut pieces = (1..=count).map(move |number| {
        let each =
            items.by_ref().take(PIECE).map(|it| if call.wants_table { row(&call, &it) } else { plain(&call, &it) });
        let (start, end) = (std::mem::replace(&mut start, ",".into()), if number == count { "]}" } else { "" });
        [start.as_bytes(), &Vec::from_iter(each).join(&b","[..]), end.as_bytes()].concat()
    });
    match count {
        1 => pieces.next().unwrap_or_default().into(),
        _ => Body::from_stream(futures::stream::iter(pieces.map(Ok::<_, std::convert::Infallible>))),
    }
}

/// A list or a table, up to its first item.
fn head(call: &Call, metadata: Value) -> String {
    if !call.wants_table {
        let version = if call.is_core_event { "v1".into() } else { call.kind.api_version() };
        return format!(
            r#"{{"apiVersion":"{version}","kind":"{}List","metadata":{metadata},"items":["#,
            call.kind.kind
        );
    }
    let define = |column: &Column| json!({"name": column.name, "type": column.r#type, "format": "", "description": "", "priority": u8::from(column.wide)});
    let name = json!({"name": "Name", "type": "string", "format": "name", "description": "", "priority": 0});
    let columns = Value::from_iter([name].into_iter().chain(call.kind.columns.iter().map(define)));
    format!(
        r#"{{"apiVersion":"meta.k8s.io/v1","kind":"Table","metadata":{metadata},"columnDefinitions":{columns},"rows":["#
    )
}

fn plain(call: &Call, stored: &Stored) -> Bytes {
    if !call.is_core_event {
        return stored.packed.json();
    }
    let event = stored.value();
    let core = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": event["metadata"], "type": event["type"],
        "reason": event["reason"], "action": event["action"], "message": event["note"], "source": {},
        "involvedObject": event["regarding"], "related": event["related"], "eventTime": event["eventTime"],
        "reportingComponent": event["reportingController"], "reportingInstance": event["reportingInstance"],
    });
    core.to_string().into()
}

fn row(call: &Call, stored: &Stored) -> Bytes {
    let object = stored.value();
    let cells = call.kind.columns.iter().map(|column| match pick(&object, column.json_path) {
        Some(Value::String(text)) if column.r#type == "date" => {
            json!(Time::parse(text).map(|time| brief(Time::now().since(time))))
        }
        found => json!(found),
    });
    let cells = Vec::from_iter([json!(stored.key.name)].into_iter().chain(cells));
    let included = match call.text("includeObject") {
        "None" => Value::Null,
        "Object" => serde_json::from_slice(&plain(call, stored)).unwrap_or_default(),
        _ => {
            json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
        }
    };
    json!({"cells": cells, "object": included}).to_string().into()
}

/// The part of JSONPath that the kinds' columns use: `.field`, `[0]`, `[-1:]` and `[?(@.type=="X")]`.
fn pick<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if let Some(path) = path.strip_prefix('.') {
        let (field, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return pick(value.get(field)?, rest);
    }
    let Some((index, rest)) = path.split_once(']') else { return Some(value) };
    let items = value.as_array()?;
    let item = match index {
        "[0" => items.first(),
        "[-1:" => items.last(),
        test => items.iter().find(|item| item["type"].as_str() == test.split('"').nth(1)),
    };
    pick(item?, rest)
}
