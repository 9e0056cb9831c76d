//! `get`. Its columns are the server's, so they match `kubectl get`.

use anyhow::{Result, ensure};
use http::{HeaderValue, Method, header};
use serde_json::{Value, json};
use waveguide_api::{Key, yaml};
use waveguide_client::{Hub, missing};
use waveguide_hub::rest;

use super::pick::{self, Wanted};
use crate::cli::{Format, Get};
use crate::output;

/// A table is read in pieces of this many rows.
const CHUNK: u32 = 500;

pub async fn run(hub: &Hub, flags: Get) -> Result<()> {
    let all = pick::parse(hub, &flags.pick)?;
    let is_one_list = matches!(&all[..], [only] if only.key.name.is_empty());
    ensure!(is_one_list || flags.limit.is_none(), "--limit needs one kind, and no name");
    let (mut items, mut next) = (Vec::new(), flags.after.unwrap_or_default());
    for (index, same) in all.chunk_by(|a, b| a.kind.kind == b.kind.kind).enumerate() {
        if matches!(flags.output, None | Some(Format::Wide)) {
            (index > 0).then(|| say!(""));
            table(hub, same, flags.output.is_some(), flags.limit, &mut next).await?;
            continue;
        }
        for wanted in same {
            let found;
            (found, next) = match flags.limit {
                Some(limit) => wanted.fetch_page(hub, limit, &next).await?,
                None => (wanted.fetch(hub).await?, String::new()),
            };
            let names = found.iter().filter(|_| flags.output == Some(Format::Name)).map(Key::of_json);
            names.for_each(|key| say!("{}/{}", wanted.kind.singular(), key.name));
            items.extend(found);
        }
    }
    let mut document = match (&all[..], &mut items[..]) {
        ([wanted], [only]) if !wanted.key.name.is_empty() => only.take(),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": items}),
    };
    if !next.is_empty() {
        note!("There are more. For the next page, add: --continue {next}");
        document["metadata"] = json!({"continue": next});
    }
    match flags.output {
        Some(Format::Json) => output::json(&document),
        Some(Format::Yaml) => say!("{}", yaml::write(&document).trim_end_matches('\n')),
        _ => {}
    }
    Ok(())
}

/// With a limit it shows the page that `next` names, and leaves the following one's token there.
async fn table(hub: &Hub, same_kind: &[Wanted], wide: bool, limit: Option<u32>, next: &mut String) -> Result<()> {
    let (mut columns, mut rows) = (Vec::new(), Vec::new());
    for wanted in same_kind {
        hub.require(wanted.kind).await?;
        loop {
            let mut request = rest::request(Method::GET, &wanted.page_path(limit.or(Some(CHUNK)), next), &())?;
            request
                .headers_mut()
                .insert(header::ACCEPT, HeaderValue::from_static("application/json;as=Table;v=v1;g=meta.k8s.io"));
            let table = rest::unless(404, hub.client.request::<Value>(request).await)?
                .ok_or_else(|| missing(wanted.kind, &wanted.key))?;
            columns = table["columnDefinitions"].as_array().cloned().unwrap_or_default();
            let page = table["rows"].as_array().into_iter().flatten();
            rows.extend(page.map(|row| (Key::of_json(&row["object"]).namespace, row["cells"].clone())));
            *next = table["metadata"]["continue"].as_str().unwrap_or_default().into();
            if next.is_empty() || limit.is_some() {
                break;
            }
        }
    }
    let first = &same_kind[0];
    let everywhere = first.kind.is_namespaced() && first.key.namespace.is_empty();
    let shown = || columns.iter().enumerate().filter(|(_, column)| wide || column["priority"] == 0);
    let titles =
        everywhere.then_some("namespace").into_iter().chain(shown().filter_map(|(_, column)| column["name"].as_str()));
    let cells = |(namespace, row): &(String, Value)| {
        let cells = shown().map(|(index, _)| match &row[index] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        everywhere.then(|| namespace.clone()).into_iter().chain(cells).collect()
    };
    output::table(&Vec::from_iter(titles), rows.iter().map(cells));
    if rows.is_empty() {
        first.note_none();
    }
    Ok(())
}
