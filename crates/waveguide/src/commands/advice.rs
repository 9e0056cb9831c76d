//! Warns of documents that are valid, but may not do what their author expects on this hub.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, Severity};
use waveguide_api::{Key, Object, names};
use waveguide_client::Hub;
use waveguide_client::view::View;
use waveguide_gitops::admit::Item;
use waveguide_planner::terrain::Finding;
use waveguide_planner::{Objects, Survey, ocm, rollout};

use crate::files::Findings;

/// What exists once the documents are written.
async fn known<T: Object>(hub: &Hub, items: &[Item<'_>]) -> Result<BTreeSet<Key>> {
    let new = items.iter().filter(|item| item.kind.is::<T>()).map(|item| item.key.clone());
    Ok(hub.all::<T>().await?.iter().map(Object::key).chain(new).collect())
}

fn typed<'a, T: Object>(items: &'a [Item<'a>]) -> Vec<(&'a Item<'a>, T)> {
    let of_kind = items.iter().filter(|item| item.kind.is::<T>());
    of_kind.filter_map(|item| Some((item, <T as Deserialize>::deserialize(&item.checked).ok()?))).collect()
}

fn absent(what: &str, name: &str, known: &BTreeSet<Key>) -> Option<String> {
    let names = || known.iter().map(|key| key.name.as_str());
    names().all(|known| known != name).then(|| {
        let guess = names::closest(name, names()).map(|close| format!(" (did you mean {close}?)")).unwrap_or_default();
        format!("there is no {what} {name}{guess}; the rollout cannot start until there is")
    })
}

/// A `clusterVersion` step is pinned as several.
fn as_written(pinned: &[PinnedStep]) -> impl Iterator<Item = &RolloutStep> {
    pinned.chunk_by(|a, b| a.part.is_some() && b.part.is_some()).map(|parts| &parts[0].step)
}

pub async fn on(hub: &Hub, items: &[Item<'_>], findings: &mut Findings) -> Result<()> {
    let mut warn = |item: &Item, path: String, message: Option<String>| {
        let mut problems = Problems::default();
        message.into_iter().for_each(|message| problems.warn(&path, message));
        findings.add(item.source, &problems);
    };
    let (placements, bindings, upgrades) =
        (typed::<Placement>(items), typed::<PlacementBinding>(items), typed::<ClusterGroupUpgrade>(items));
    if !placements.is_empty() {
        let bound = known::<ManagedClusterSetBinding>(hub, items).await?;
        for (item, placement) in placements.iter().filter(|(_, it)| bound.iter().all(|key| key.namespace != it.ns())) {
            let message = format!(
                "no cluster set is bound to the namespace {}, so it selects no cluster; add a ManagedClusterSetBinding there, with spec.clusterSet: global for all clusters",
                placement.ns()
            );
            warn(item, String::new(), Some(message));
        }
    }
    if !bindings.is_empty() {
        let (placements, rules) = (known::<Placement>(hub, items).await?, known::<PlacementRule>(hub, items).await?);
        let (policies, sets) = (known::<Policy>(hub, items).await?, known::<PolicySet>(hub, items).await?);
        for (item, binding) in &bindings {
            let subjects =
                binding.subjects.iter().enumerate().map(|(i, it)| (format!("subjects[{i}].name"), &it.kind, &it.name));
            let target = ("placementRef.name".into(), &binding.placement_ref.kind, &binding.placement_ref.name);
            for (path, kind, name) in subjects.chain([target]) {
                let known = match kind.as_str() {
                    Placement::KIND => &placements,
                    PlacementRule::KIND => &rules,
                    Policy::KIND => &policies,
                    _ => &sets,
                };
                let key = Key::new(binding.ns(), name);
                warn(item, path, (!known.contains(&key)).then(|| format!("there is no {kind} {key} yet")));
            }
        }
    }
    if !upgrades.is_empty() {
        let (mut clusters, policies) = (known::<ManagedCluster>(hub, items).await?, known::<Policy>(hub, items).await?);
        clusters
            .extend(typed::<ClusterInstance>(items).into_iter().map(|(_, site)| Key::global(site.spec.cluster_name)));
        let stored = hub.all::<ClusterGroupUpgrade>().await?;
        for (item, ClusterGroupUpgrade { spec, .. }) in &upgrades {
            let old = stored.iter().find(|old| old.key() == item.key);
            let news = old.and_then(|old| match old.status.phase() {
                Phase::InProgress if old.spec.is_enabled() && !spec.is_enabled() => {
                    Some(("spec.enable", "pauses the running upgrade; `waveguide rollout resume` carries on"))
                }
                phase if phase.has_ended() && old.spec.managed_policies != spec.managed_policies => {
                    Some(("spec.managedPolicies", "the upgrade has ended, and no edit restarts it; use a new name"))
                }
                _ => None,
            });
            news.into_iter().for_each(|(path, message)| warn(item, path.into(), Some(message.into())));
            for (field, names, what, known) in [
                ("clusters", &spec.clusters, "cluster", &clusters),
                ("remediationStrategy.canaries", &spec.remediation_strategy.canaries, "cluster", &clusters),
                ("managedPolicies", &spec.managed_policies, "policy", &policies),
            ] {
                let unknown =
                    names.iter().enumerate().filter_map(|(index, name)| Some((index, absent(what, name, known)?)));
                unknown
                    .take(20)
                    .for_each(|(index, message)| warn(item, format!("spec.{field}[{index}]"), Some(message)));
            }
        }
    }
    if items.iter().any(|item| item.kind.group == WAVEGUIDE_GROUP) {
        on_limits(hub, items, findings).await?;
    }
    Ok(())
}

fn overlay<T: Object>(objects: &mut Objects<T>, items: &[Item<'_>]) {
    objects.extend(typed::<T>(items).into_iter().map(|(item, object)| (item.key.clone(), Arc::new(object))));
}

/// Holds the topologies, budgets, windows and Rollouts against the fleet as it will be.
async fn on_limits(hub: &Hub, items: &[Item<'_>], findings: &mut Findings) -> Result<()> {
    let (mut view, mut found) = (View::whole(hub).await?, Vec::new());
    overlay(&mut view.clusters, items);
    overlay(&mut view.estate.nodes, items);
    overlay(&mut view.estate.topologies, items);
    overlay(&mut view.estate.budgets, items);
    overlay(&mut view.estate.windows, items);
    let (scene, policies) = (view.scene(), known::<Policy>(hub, items).await?);
    let survey = Survey::of(&scene);
    for Finding { kind, name, path, reason, message } in survey.terrain.findings.iter().cloned() {
        found.push((kind, Key::global(name), path, message, reason == "NameTaken"));
    }
    for (item, mut new) in typed::<Rollout>(items) {
        let mut warn =
            |path: String, message: String| found.push((Rollout::KIND, item.key.clone(), path, message, false));
        match view.estate.rollouts.get(&item.key).filter(|old| old.status.started_at.is_some()) {
            Some(old) if as_written(&old.status.pinned).ne(&new.spec.steps) => {
                warn(
                    "spec.steps".into(),
                    "were pinned when the rollout started, so this edit has no effect; use a new name".into(),
                );
            }
            Some(old) if new.spec.paused && !old.is_paused() && !old.phase().has_ended() => {
                warn("spec.paused".into(), "pauses the running rollout; `waveguide rollout resume` carries on".into());
            }
            Some(_) => {}
            None => {
                for (index, step) in new.spec.steps.iter().enumerate() {
                    let lacks = |policy: &String| absent("policy", policy.rsplit('/').next()?, &policies);
                    let (field, missing) = match step.image.is_empty() {
                        true if let Some(wanted) = &step.cluster_version => (
                            "clusterVersion.between",
                            wanted.between.iter().flat_map(|it| &it.policies).find_map(lacks),
                        ),
                        true if step.policy.is_empty() => continue,
                        true => ("policy", lacks(&step.policy)),
                        false if hub.info.is_ocm() => continue,
                        false => ("image", absent("Image", &step.image, &known::<Image>(hub, items).await?)),
                    };
                    missing.into_iter().for_each(|message| warn(format!("spec.steps[{index}].{field}"), message));
                }
                (new.metadata.uid, new.status.pinned) = (Some(item.key.to_string()), rollout::pin_all(&new, &scene).0);
                ocm::bar(&new, &scene).into_iter().for_each(|why| warn(String::new(), why));
                rollout::objections(&new, &scene, &survey)
                    .into_iter()
                    .take(20)
                    .for_each(|it| warn(it.path, it.message));
            }
        }
    }
    for (kind, key, path, message, is_error) in found {
        let mut problems = Problems::default();
        problems.add(if is_error { Severity::Error } else { Severity::Warning }, path, message);
        items
            .iter()
            .filter(|item| item.kind.kind == kind && item.key == key)
            .for_each(|item| findings.add(item.source, &problems));
    }
    Ok(())
}
