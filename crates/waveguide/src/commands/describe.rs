//! `describe`: an object, and what else there is to know about it.

use anyhow::Result;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time, yaml};
use waveguide_client::Hub;
use waveguide_client::view::View;
use waveguide_gitops::site;
use waveguide_hub::rest;

use super::pick;
use crate::cli::Describe;
use crate::output;

pub async fn run(hub: &Hub, flags: Describe) -> Result<()> {
    let mut items = Vec::new();
    for wanted in pick::parse(hub, &flags.pick)? {
        let (kind, found) = (wanted.kind, wanted.fetch(hub).await?);
        let view = match kind.kind {
            ManagedCluster::KIND => {
                View::load(hub, Some(&Vec::from_iter(found.iter().map(|it| Key::of_json(it).name)))).await?
            }
            ManagedNode::KIND if !hub.info.is_ocm() => {
                let names = Vec::from_iter(found.iter().map(|it| Key::of_json(it).name));
                let mut view = View::default();
                view.reports = waveguide_client::view::load(hub, Some(&names)).await?;
                view
            }
            Policy::KIND => View::load(hub, None).await?,
            _ => View::default(),
        };
        let has_values = kind.is::<NodeConfig>() || kind.is::<ConfigHistory>();
        let layers = if has_values { Some(crate::layers::Fleet::of_hub(hub).await?.layers) } else { None };
        if found.is_empty() {
            wanted.note_none();
        }
        for mut object in found {
            let key = Key::of_json(&object);
            tidy(kind, &mut object);
            layers.iter().for_each(|layers| hide_secrets(layers, &mut object));
            let (verdicts, events) = (verdicts(&view, kind, &key), events(hub, kind, &key, &object).await?);
            let node =
                view.reports.get(&key).and_then(|it| it.observed.node.as_ref()).filter(|_| kind.is::<ManagedNode>());
            if !flags.output.is_json() {
                (!items.is_empty()).then(|| say!("---"));
                print(&object, &verdicts, &events);
                node.into_iter().for_each(|node| crate::slots::print(node, true));
            }
            let mut item = json!({"object": object, "verdicts": verdicts, "events": events});
            node.into_iter().for_each(|node| item["node"] = json!(node));
            items.push(item);
        }
    }
    if flags.output.is_json() {
        output::json(&json!({"items": items}));
    }
    Ok(())
}

fn tidy(kind: &Kind, object: &mut Value) {
    if let Some(meta) = object["metadata"].as_object_mut() {
        meta.get_mut("annotations")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|all| all.retain(|key, _| ![LAST_APPLIED, git::RECORD, site::RECORD].contains(&key.as_str())));
        meta.retain(|_, value| *value != json!({}));
    }
    if let Some(data) = object.get_mut("data").and_then(Value::as_object_mut).filter(|_| kind.is::<Secret>()) {
        data.values_mut().for_each(|value| *value = json!("(hidden)"));
    }
}

/// A history's values are left out: `config history` knows which of them were secret.
fn hide_secrets(layers: &waveguide_nodeconfig::Layers, object: &mut Value) {
    let revisions = object.get_mut("revisions").and_then(Value::as_array_mut).into_iter().flatten();
    revisions.filter_map(Value::as_object_mut).for_each(|revision| _ = revision.remove("spec"));
    let is_metadata = object["spec"]["layer"].as_str().is_some_and(|layer| layer.ends_with("Metadata"));
    if let Some(config) = object.pointer_mut("/spec/config").filter(|_| !is_metadata) {
        *config = layers.secrets().mask(&[], config);
    }
}

/// One for each template of a policy on each cluster, or of each policy on a cluster.
fn verdicts(view: &View, kind: &Kind, key: &Key) -> Vec<Value> {
    let mut all = Vec::new();
    for cluster in view.clusters.keys().filter(|cluster| kind.is::<Policy>() || *cluster == key) {
        for judged in
            view.judgements(&cluster.name).iter().filter(|it| !kind.is::<Policy>() || it.policy == key.to_string())
        {
            let entry = |message: &str| json!({"cluster": cluster.name, "policy": judged.policy, "message": message});
            all.extend(judged.compliant.is_none().then(|| entry("Unknown; no verdict on the current revision")));
            all.extend(judged.templates.iter().map(|template| entry(template.message())));
        }
    }
    all
}

async fn events(hub: &Hub, kind: &Kind, key: &Key, object: &Value) -> Result<Vec<Event>> {
    if !kind.is::<ClusterGroupUpgrade>() && !kind.is::<Rollout>() {
        return Ok(Vec::new());
    }
    let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
    let path = format!("{}?fieldSelector=regarding.uid%3D{uid}", Kind::of::<Event>().path(&key.namespace, ""));
    let mut events: Vec<Event> = rest::list(&hub.client, &path).await?.items;
    events.sort_by(|a, b| a.event_time.cmp(&b.event_time));
    Ok(events)
}

fn print(object: &Value, verdicts: &[Value], events: &[Event]) {
    say!("{}", yaml::write(object));
    let row = |entry: &Value| {
        ["cluster", "policy", "message"].map(|field| entry[field].as_str().unwrap_or_default().into()).into()
    };
    output::table(&["cluster", "policy", "verdict"], verdicts.iter().map(row));
    let row = |event: &Event| {
        vec![brief(Time::now().since(event.created())), event.r#type.clone(), event.reason.clone(), event.note.clone()]
    };
    output::table(&["age", "type", "reason", "event"], events.iter().map(row));
}
