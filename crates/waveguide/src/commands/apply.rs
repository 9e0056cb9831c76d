//! `apply`: check every document here, then with the hub, and only then write.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::{Namespace, Placement};
use waveguide_api::validate::{Problems, admit};
use waveguide_api::{Key, MAX_OBJECT_BYTES};
use waveguide_hub::rest;
use waveguide_policy::place::cel_fault;

use super::advice;
use crate::cli::{Apply, Server};
use crate::connect::{self, Hub};
use crate::files::{Findings, Source};
use crate::{merge, output};

const AT_ONCE: usize = 16;
/// A dry run never reaches etcd, whose default limit is 1.5 MiB. This leaves room for a status.
const MAX_ETCD_BYTES: usize = 1280 << 10;

pub struct Item<'a> {
    pub source: &'a Source,
    pub kind: &'static Kind,
    pub key: Key,
    /// As it is sent.
    body: Value,
    /// As it will be stored.
    pub checked: Value,
}

pub async fn run(server: &Server, sources: Vec<Source>, flags: Apply) -> Result<()> {
    // Faults in the files are worth hearing about even if the hub is away.
    let hub = connect::hub(server).await;
    let namespace = hub.as_ref().map_or("default".into(), |hub| hub.namespace(&flags.namespace));
    let mut findings = Findings::default();
    findings.strict = flags.strict;
    let items = prepare(&sources, &namespace, flags.namespace.is_some(), &mut findings);
    let on_etcd = hub.as_ref().is_ok_and(|hub| !hub.info.is_embedded());
    for item in items.iter().filter(|item| on_etcd && item.body.to_string().len() > MAX_ETCD_BYTES) {
        findings.error(
            item.source,
            "",
            "is too large: on the Kubernetes store the limit for one object is 1.25 MiB; split it",
        );
    }
    findings.conclude("nothing was written")?;
    let hub = hub?;

    let new_namespaces =
        BTreeSet::from_iter(items.iter().filter(|item| item.kind.is::<Namespace>()).map(|item| &item.key.name));
    let trials: Vec<_> = stream::iter(&items).map(|item| write(&hub, item, true)).buffered(AT_ONCE).collect().await;
    let mut results = Vec::new();
    for (item, trial) in items.iter().zip(trials) {
        match trial {
            Ok(result) => results.push(result),
            Err(error) if rest::code(&error) == 404 && new_namespaces.contains(&item.key.namespace) => {
                results.push("created")
            }
            Err(error) if rest::code(&error) == 404 && item.kind.is_namespaced() => {
                findings.error(
                    item.source,
                    "metadata.namespace",
                    format!("{}; add a Namespace document", rest::describe(&error)),
                );
            }
            Err(error) => findings.error(item.source, "", rest::describe(&error)),
        }
    }
    findings.conclude("nothing was written")?;
    advice::on(&hub, &items, &mut findings).await?;
    findings.conclude("nothing was written")?;

    let report = |item: &Item, result: &str| {
        if !flags.output.is_json() {
            say!(
                "{}/{} {result}{}",
                item.kind.singular(),
                item.key.name,
                if flags.dry_run { " (dry run)" } else { "" }
            );
        }
        json!({"kind": item.kind.kind, "namespace": item.key.namespace, "name": item.key.name, "result": result})
    };
    let mut reports = Vec::new();
    if flags.dry_run {
        reports.extend(items.iter().zip(results).map(|(item, result)| report(item, result)));
    }
    for same_kind in items.chunk_by(|a, b| a.kind.kind == b.kind.kind).filter(|_| !flags.dry_run) {
        let mut written =
            stream::iter(same_kind).map(|item| write(&hub, item, false)).buffered(AT_ONCE).zip(stream::iter(same_kind));
        while let Some((result, item)) = written.next().await {
            let partly = || format!("{}: only some documents were written; apply them again", item.source.place(""));
            reports.push(report(item, result.with_context(partly)?));
        }
    }
    if flags.output.is_json() {
        output::json(&json!({"items": reports}));
    }
    Ok(())
}

/// The documents that pass, in the order in which they must be written.
fn prepare<'a>(sources: &'a [Source], namespace: &str, is_stated: bool, findings: &mut Findings) -> Vec<Item<'a>> {
    let mut items = BTreeMap::<_, Item>::new();
    for source in sources {
        let mut problems = Problems::default();
        if let Some(item) = check(source, namespace, &mut problems) {
            if is_stated && item.kind.is_namespaced() && item.key.namespace != namespace {
                problems.error("metadata.namespace", format!("is not {namespace}; leave out --namespace"));
            }
            let (order, body) = (KINDS.iter().position(|kind| kind.kind == item.kind.kind), item.body.clone());
            if let Some(first) = items.insert((order, item.key.clone()), item).filter(|first| first.body != body) {
                problems
                    .error("metadata.name", format!("is declared differently at {}; keep one", first.source.place("")));
            }
        }
        findings.add(source, &problems);
    }
    items.into_values().collect()
}

fn check<'a>(source: &'a Source, namespace: &str, problems: &mut Problems) -> Option<Item<'a>> {
    let (kind, mut body) = (source.kind(problems)?, source.document.value.clone());
    body.as_object_mut()?.remove("status");
    if let Some(meta) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        let stated = meta.remove("namespace").filter(|stated| !stated.is_null() && stated != "");
        meta.extend(kind.is_namespaced().then(|| ("namespace".into(), stated.unwrap_or(namespace.into()))));
    }
    let mut checked = body.clone();
    *problems = admit(kind, &mut checked);
    for (index, predicate) in checked["spec"]["predicates"].as_array().into_iter().flatten().enumerate() {
        let sources = predicate["requiredClusterSelector"]["celSelector"]["celExpressions"].as_array();
        for fault in sources
            .into_iter()
            .flatten()
            .filter(|_| kind.is::<Placement>())
            .filter_map(|text| cel_fault(text.as_str()?))
        {
            problems.error(format!("spec.predicates[{index}].requiredClusterSelector.celSelector"), fault);
        }
    }
    if body.to_string().len() > MAX_OBJECT_BYTES {
        problems.error("", "is too large: the limit for one object is 3 MiB; split it");
    }
    let key =
        Key::new(checked["metadata"]["namespace"].as_str().unwrap_or_default(), checked["metadata"]["name"].as_str()?);
    problems.first_error().is_none().then(|| Item { source, kind, key, body: merge::to_send(body), checked })
}

async fn write(hub: &Hub, item: &Item<'_>, dry_run: bool) -> kube::Result<&'static str> {
    let (path, query) = (item.kind.path(&item.key.namespace, &item.key.name), if dry_run { "?dryRun=All" } else { "" });
    let Some(mut live) = rest::unless(404, rest::call::<Value>(&hub.client, Method::GET, &path, &()).await)? else {
        let collection = item.kind.path(&item.key.namespace, "") + query;
        return rest::call::<Value>(&hub.client, Method::POST, &collection, &item.body).await.map(|_| "created");
    };
    let mut stored: Value =
        rest::call(&hub.client, Method::PATCH, &(path + query), &merge::patch(&item.body, &live)).await?;
    for object in [&mut live, &mut stored] {
        object["status"].take();
        ["resourceVersion", "managedFields"].into_iter().for_each(|field| _ = object["metadata"][field].take());
    }
    Ok(if live == stored { "unchanged" } else { "configured" })
}
