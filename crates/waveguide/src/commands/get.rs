//! `get`. Its columns are the server's, so they match `kubectl get`.

use anyhow::Result;
use http::{HeaderValue, Method, header};
use serde_json::{Value, json};
use waveguide_api::yaml;
use waveguide_client::{Hub, missing};
use waveguide_hub::rest;

use super::pick::{self, Wanted};
use crate::cli::{Format, Get};
use crate::output;

pub async fn run(hub: &Hub, flags: Get) -> Result<()> {
    let all = pick::parse(hub, &flags.pick)?;
    let mut items = Vec::new();
    for (index, same) in all.chunk_by(|a, b| a.kind.kind == b.kind.kind).enumerate() {
        if matches!(flags.output, None | Some(Format::Wide)) {
            (index > 0).then(|| say!(""));
            table(hub, same, flags.output.is_some()).await?;
            continue;
        }
        for wanted in same {
            let found = wanted.fetch(hub).await?;
            let names = found.iter().filter(|_| flags.output == Some(Format::Name)).map(pick::key_of);
            names.for_each(|key| say!("{}/{}", wanted.kind.singular(), key.name));
            items.extend(found);
        }
    }
    let document = match (&all[..], &mut items[..]) {
        ([wanted], [only]) if !wanted.key.name.is_empty() => only.take(),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": items}),
    };
    match flags.output {
        Some(Format::Json) => output::json(&document),
        Some(Format::Yaml) => say!("{}", yaml::write(&document).trim_end_matches('\n')),
        _ => {}
    }
    Ok(())
}

async fn table(hub: &Hub, same_kind: &[Wanted], wide: bool) -> Result<()> {
    let (mut columns, mut rows) = (Vec::new(), Vec::new());
    for wanted in same_kind {
        hub.require(wanted.kind).await?;
        let mut request = rest::request(Method::GET, &wanted.path(), &())?;
        request
            .headers_mut()
            .insert(header::ACCEPT, HeaderValue::from_static("application/json;as=Table;v=v1;g=meta.k8s.io"));
        let table = rest::unless(404, hub.client.request::<Value>(request).await)?
            .ok_or_else(|| missing(wanted.kind, &wanted.key))?;
        columns = table["columnDefinitions"].as_array().cloned().unwrap_or_default();
        rows.extend(table["rows"].as_array().cloned().unwrap_or_default());
    }
    let first = &same_kind[0];
    let everywhere = first.kind.is_namespaced() && first.key.namespace.is_empty();
    let shown = || columns.iter().enumerate().filter(|(_, column)| wide || column["priority"] == 0);
    let titles =
        everywhere.then_some("namespace").into_iter().chain(shown().filter_map(|(_, column)| column["name"].as_str()));
    let cells = |row: &Value| {
        let cells = shown().map(|(index, _)| match &row["cells"][index] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        everywhere.then(|| pick::key_of(&row["object"]).namespace).into_iter().chain(cells).collect()
    };
    output::table(&Vec::from_iter(titles), rows.iter().map(cells));
    if rows.is_empty() {
        first.note_none();
    }
    Ok(())
}
