//! `delete`. Every object is looked up before any is deleted.

use anyhow::{Result, anyhow, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{Image, Rollout};
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object, names};
use waveguide_client::Hub;
use waveguide_hub::rest;

use super::pick::{self, Wanted};
use crate::cli::{Delete, Output};
use crate::files::{self, Findings};
use crate::output;

pub async fn run(hub: &Hub, flags: Delete) -> Result<()> {
    let all = if flags.files.paths.is_empty() { pick::parse(hub, &flags.pick)? } else { in_files(hub, &flags)? };
    let mut doomed = Vec::new();
    for wanted in &all {
        let is_narrowed = !wanted.key.name.is_empty()
            || wanted.selector.as_ref().is_some_and(|text| text.contains(char::is_alphanumeric));
        ensure!(is_narrowed, "name the {} to delete, or select them with -l", wanted.kind.plural);
        let found = wanted
            .fetch(hub)
            .await
            .map_err(|error| anyhow!("{}; nothing was deleted", crate::waveguide_client::explain(&error)))?;
        if found.is_empty() {
            wanted.note_none();
        }
        doomed.extend(found.iter().map(|object| (wanted.kind, Key::of_json(object))));
    }
    remove(hub, doomed, &flags.output).await
}

pub async fn remove(hub: &Hub, doomed: Vec<(&'static Kind, Key)>, format: &Output) -> Result<()> {
    if doomed.iter().any(|(kind, _)| kind.is::<Image>()) {
        let mut rollouts = hub.all::<Rollout>().await?;
        rollouts.retain(|rollout| !doomed.iter().any(|(kind, key)| kind.is::<Rollout>() && *key == rollout.key()));
        for (_, Key { name, .. }) in doomed.iter().filter(|(kind, _)| kind.is::<Image>()) {
            let users = Vec::from_iter(rollouts.iter().filter(|it| it.uses_image(name)).map(|it| it.key().to_string()));
            ensure!(
                users.is_empty(),
                "the Image {name} is in use by {}; let that end, or abort it. Nothing was deleted",
                output::some(&users)
            );
        }
    }
    let mut items = Vec::new();
    for (kind, key) in doomed {
        let path = kind.path(&key.namespace, &key.name);
        rest::unless(404, rest::call::<Value>(&hub.client, Method::DELETE, &path, &json!({})).await)?;
        // Finalizers usually take a moment, and a script may create the object again straight away.
        let mut result = "is being deleted";
        for _ in 0..100 {
            if rest::unless(404, rest::call::<Value>(&hub.client, Method::GET, &path, &()).await)?.is_none() {
                result = "deleted";
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        if !format.is_json() {
            say!("{}/{} {result}", kind.singular(), key.name);
        }
        items.push(json!({"kind": kind.kind, "namespace": key.namespace, "name": key.name, "result": result}));
    }
    if format.is_json() {
        output::json(&json!({"items": items}));
    }
    Ok(())
}

/// In the reverse of the order in which they are applied.
fn in_files(hub: &Hub, flags: &Delete) -> Result<Vec<Wanted>> {
    let (mut findings, mut all) = (Findings::default(), Vec::new());
    for source in files::objects(&flags.files, &flags.building)? {
        let mut problems = Problems::default();
        if let Some(kind) = source.kind(&mut problems) {
            let stated = Some(source.text("/metadata/namespace").to_owned()).filter(|stated| !stated.is_empty());
            let namespace = if kind.is_namespaced() {
                hub.namespace(&stated.or(flags.pick.namespace.clone()))
            } else {
                String::new()
            };
            let key = Key::new(namespace, source.text("/metadata/name"));
            let in_namespace = if kind.is_namespaced() { names::dns_label(&key.namespace) } else { Ok(()) };
            _ = in_namespace.and(names::dns_subdomain(&key.name)).map_err(|why| problems.error("metadata", why));
            all.push(Wanted { kind, key, selector: None });
        }
        findings.add(&source, &problems);
    }
    findings.conclude("nothing was deleted")?;
    all.sort_by_key(|wanted| waveguide_api::kinds::KINDS.iter().rev().position(|kind| kind.kind == wanted.kind.kind));
    Ok(all)
}
