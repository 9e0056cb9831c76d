//! `apply`: check every document here, then with the hub, and only then write.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::resources::{CHECKED_TOGETHER, ClusterInstance, Namespace, NodeConfig};
use waveguide_client::Hub;
use waveguide_client::merge;
use waveguide_gitops::admit::{Admitted, Item, Terms};
use waveguide_hub::rest;

use super::advice;
use crate::cli::{Apply, Server};
use crate::connect;
use crate::files::{Findings, Source};
use crate::output;

const AT_ONCE: usize = 16;

pub async fn run(server: &Server, sources: Vec<Source>, flags: Apply) -> Result<()> {
    // Faults in the files are worth hearing about even if the hub is away.
    let hub = connect::hub(server).await;
    let namespace = hub.as_ref().map_or("default".into(), |hub| hub.namespace(&flags.namespace));
    let mut findings = Findings::default();
    (findings.strict, findings.is_for_ocm) = (flags.strict, hub.as_ref().is_ok_and(|hub| hub.info.is_ocm()));
    let is_on_etcd = hub.as_ref().is_ok_and(|hub| !hub.info.is_embedded());
    let terms =
        Terms { namespace: &namespace, is_only_namespace: flags.namespace.is_some(), is_on_etcd, skip_kinds: &[] };
    let Admitted { items, skipped, .. } = findings.admit(&sources, &terms);
    findings.conclude("nothing was written")?;
    let hub = hub?;
    for same_kind in items.chunk_by(|a, b| a.kind.kind == b.kind.kind) {
        hub.require(same_kind[0].kind).await?;
    }

    crate::layers::vet(&hub, &items, None, &mut findings).await?;
    findings.conclude("nothing was written")?;

    // Repositories leave a site's own namespace to the tool that applies them.
    let of_sites = BTreeSet::from_iter(
        items.iter().filter(|item| item.kind.is::<ClusterInstance>()).map(|item| &item.key.namespace),
    );
    let declared =
        BTreeSet::from_iter(items.iter().filter(|item| item.kind.is::<Namespace>()).map(|item| &item.key.name));
    let new_namespaces = &of_sites | &declared;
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
    for name in of_sites.difference(&declared).filter(|_| !flags.dry_run) {
        rest::ensure_namespace(&hub.client, name).await?;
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
        let skipped = skipped.iter().map(|it| json!({"kind": it.text("/kind"), "namespace": it.text("/metadata/namespace"), "name": it.text("/metadata/name")}));
        output::json(&json!({"items": reports, "skipped": Vec::from_iter(skipped)}));
    }
    Ok(())
}

async fn write(hub: &Hub, item: &Item<'_>, dry_run: bool) -> kube::Result<&'static str> {
    let path = item.kind.path(&item.key.namespace, &item.key.name);
    let parameters = [dry_run.then_some(("dryRun", "All")), item.kind.is::<NodeConfig>().then_some(CHECKED_TOGETHER)];
    let query =
        &form_urlencoded::Serializer::for_suffix("?".to_owned(), 1).extend_pairs(parameters.iter().flatten()).finish();
    let body = merge::to_send(item.body.clone());
    let Some(mut live) = rest::unless(404, rest::call::<Value>(&hub.client, Method::GET, &path, &()).await)? else {
        let collection = item.kind.path(&item.key.namespace, "") + query;
        return rest::call::<Value>(&hub.client, Method::POST, &collection, &body).await.map(|_| "created");
    };
    let mut stored: Value =
        rest::call(&hub.client, Method::PATCH, &(path + query), &merge::patch(&body, &live)).await?;
    for object in [&mut live, &mut stored] {
        object["status"].take();
        ["resourceVersion", "managedFields"].into_iter().for_each(|field| _ = object["metadata"][field].take());
    }
    Ok(if live == stored { "unchanged" } else { "configured" })
}
