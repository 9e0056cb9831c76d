//! The forms in which objects are sent: as they are, as core events, or as table rows.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::kinds::Column;
use waveguide_api::time::brief;

use super::route::Call;
use crate::memory::Stored;

pub fn one(call: &Call, stored: &Arc<Stored>) -> Bytes {
    match call.wants_table {
        true => table(call, std::slice::from_ref(stored), json!({"resourceVersion": stored.revision.to_string()})),
        false => plain(call, stored),
    }
}

pub fn list(call: &Call, items: &[Arc<Stored>], metadata: Value) -> Bytes {
    if call.wants_table {
        return table(call, items, metadata);
    }
    let version = if call.is_core_event { "v1".into() } else { call.kind.api_version() };
    let head = format!(r#"{{"apiVersion":"{version}","kind":"{}List","metadata":{metadata},"items":["#, call.kind.kind);
    let items = Vec::from_iter(items.iter().map(|stored| plain(call, stored))).join(&b","[..]);
    [head.as_bytes(), &items, b"]}"].concat().into()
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

fn table(call: &Call, items: &[Arc<Stored>], metadata: Value) -> Bytes {
    let define = |column: &Column| json!({"name": column.name, "type": column.r#type, "format": "", "description": "", "priority": u8::from(column.wide)});
    let name = json!({"name": "Name", "type": "string", "format": "name", "description": "", "priority": 0});
    let columns = Vec::from_iter([name].into_iter().chain(call.kind.columns.iter().map(define)));
    let rows = Vec::from_iter(items.iter().map(|stored| {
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
        json!({"cells": cells, "object": included})
    }));
    let table = json!({"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": metadata, "columnDefinitions": columns, "rows": rows});
    table.to_string().into()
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
