//! `diff`: what enforcing would change, from the agents' own dry runs.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_client::changes::{drifted, rendered};
use waveguide_client::view::{Judgement, View};
use waveguide_client::{Hub, missing};

use crate::changes;
use crate::cli::Diff;
use crate::output::{self, indented, verdict};

pub async fn run(hub: &Hub, flags: Diff) -> Result<bool> {
    let view = View::load(hub, Some(&flags.clusters[..]).filter(|names| !names.is_empty())).await?;
    if let Some(unknown) = flags.clusters.iter().map(Key::global).find(|key| !view.clusters.contains_key(key)) {
        return Err(missing(Kind::of::<ManagedCluster>(), &unknown));
    }
    let means =
        |word: &str, policy: &str| policy == word || policy.split_once('/').is_some_and(|(_, name)| name == word);
    for word in &flags.policy {
        let exists = view.policies.keys().any(|key| means(word, &key.to_string()));
        ensure!(exists, "there is no Policy {word}; `waveguide get policies -A` lists them");
    }
    let mut picked = view.clusters.clone();
    picked.retain(|key, _| flags.clusters.is_empty() || flags.clusters.contains(&key.name));
    if let Some(selector) = &flags.selector {
        picked.retain(|_, cluster| selector.matches(cluster.label_map()));
        ensure!(!picked.is_empty(), "no cluster has these labels");
    }
    let (mut clusters, mut compared) = (Vec::new(), 0);
    for Key { name, .. } in picked.keys() {
        let mut judgements = view.judgements(name);
        judgements
            .retain(|judged| flags.policy.is_empty() || flags.policy.iter().any(|word| means(word, &judged.policy)));
        compared += usize::from(!judgements.is_empty());
        judgements.retain(|judged| judged.compliant != Some(Compliance::Compliant));
        if judgements.is_empty() {
            continue;
        }
        let (availability, why) = view.availability(name);
        if !flags.output.is_json() {
            say!(
                "{name}{}",
                if availability == "Available" { String::new() } else { format!(" (as last reported; {why})") }
            );
            for judged in &judgements {
                print(judged, rendered(hub, &view, name, &judged.policy).await.as_ref());
            }
        }
        clusters.push(json!({"name": name, "availability": availability, "policies": Vec::from_iter(judgements.iter().map(to_json))}));
    }
    match compared {
        _ if flags.output.is_json() => output::json(&json!({"clusters": clusters})),
        0 => say!("No policy is placed on these clusters."),
        _ if clusters.is_empty() => say!("Nothing would change. Clusters compared: {compared}."),
        _ => {}
    }
    Ok(clusters.is_empty())
}

fn to_json(judged: &Judgement) -> Value {
    let objects = Vec::from_iter(judged.failing().flat_map(drifted).map(
        |RelatedObject { object, reason, properties, .. }| {
            json!({
                "apiVersion": object.api_version, "kind": object.kind, "namespace": object.metadata.namespace,
                "name": object.metadata.name, "reason": reason, "change": properties.change,
                "changedFields": properties.changed_fields, "diff": properties.diff,
            })
        },
    ));
    let messages = Vec::from_iter(judged.failing().map(TemplateReport::message));
    json!({"policy": judged.policy, "compliant": judged.compliant, "messages": messages, "objects": objects})
}

fn print(judged: &Judgement, policy: Option<&Policy>) {
    say!("  {}: {}", judged.policy, verdict(judged.compliant));
    if judged.compliant.is_none() {
        say!("    the cluster has not judged the current revision");
    }
    for template in judged.failing() {
        // The message says what no change can help with.
        if drifted(template).next().is_none() || drifted(template).any(|object| object.properties.change.is_none()) {
            indented(template.message(), 4);
        }
        changes::print(template, policy, 4);
    }
}
