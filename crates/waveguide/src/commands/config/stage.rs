//! `config stage` and `unstage`: an edit that several nodes must take at one instant.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object};
use waveguide_client::Hub;
use waveguide_client::nodes;
use waveguide_hub::rest;
use waveguide_nodeconfig::{check, tree};

use super::history::restore;
use crate::cli::{NodeFacts, Output, Writing};
use crate::commands::delete;
use crate::layers::Fleet;
use crate::layers::edit::{self, Edit, Editor};
use crate::layers::pick::change;
use crate::layers::{Flags, print};
use crate::output::some;

/// On the Rollout, as JSON: by node, the revision that its layer had. 0 if it had none.
const STAGED_FROM: &str = "waveguide.dev/staged-from";
const UPTAKE: Duration = Duration::from_secs(20);

async fn until(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    tokio::time::timeout(UPTAKE, wait).await.with_context(|| format!("the hub has not {what}; is it running?"))?
}

async fn remove(hub: &Hub, key: Key, format: &Output) -> Result<()> {
    delete::remove(hub, vec![(Kind::of::<Rollout>(), key)], format).await
}

pub async fn stage(hub: &Hub, name: &str, nodes: &[String], values: &[String], writing: &Writing) -> Result<()> {
    let (fleet, key) = (Fleet::of_hub(hub).await?, Key::new(CONFIG_NAMESPACE, name));
    let nodes: BTreeSet<String> =
        nodes.iter().map(|it| Ok(nodes::called(&fleet.nodes, it)?.name().into())).collect::<Result<_>>()?;
    for other in hub.all::<Rollout>().await? {
        ensure!(other.key() != key, "there is a Rollout {key} already; choose another name");
        let shared = Vec::from_iter(other.spec.targets.iter().filter(|it| nodes.contains(*it)));
        if other.is_joint() && other.phase() != RolloutPhase::Complete && !shared.is_empty() {
            bail!(
                "the edits of {} are staged in {} already; commit or unstage that first",
                some(&shared),
                other.name()
            );
        }
    }
    let make = |fleet: &Fleet, _| {
        let layer = |node: &String| {
            let mut object = fleet.layer(Layer::Node, node);
            change(&mut object, &[], values.iter().map(|text| fleet.assignment(text)).collect::<Result<_>>()?, true)
                .map(|()| object)
        };
        Ok(Edit {
            changed: nodes.iter().filter(|_| !values.is_empty()).map(layer).collect::<Result<_>>()?,
            ..Edit::default()
        })
    };
    let findings = check::edit(&fleet.layers, &make(&fleet, true)?.applied_to(&fleet.layers), Some(&fleet.labels()));
    edit::refuse(edit::report(findings.into_iter().filter(|it| it.is_error()).collect(), |_| None))?;

    let layers = Vec::from_iter(nodes.iter().map(|node| fleet.layer(Layer::Node, node)));
    let is_recorded = layers.iter().all(|it| it.status.observed_generation == it.metadata.generation);
    ensure!(is_recorded, "the hub has not recorded the last edit of these nodes yet; try again");
    let from = BTreeMap::from_iter(layers.iter().map(|it| (&it.spec.node, it.status.revision)));
    let step =
        RolloutStep { config: Some(ConfigStep { together: true, ..ConfigStep::default() }), ..RolloutStep::default() };
    let spec = RolloutSpec { targets: nodes.iter().cloned().collect(), steps: vec![step], ..RolloutSpec::default() };
    let mut rollout = Rollout { spec, ..Rollout::at(&key) };
    rollout.metadata.annotations = Some([(STAGED_FROM.into(), serde_json::to_string(&from)?)].into());
    Problems::of(&rollout)
        .first_error()
        .map_or(Ok(()), |problem| Err(anyhow::anyhow!("--node: {}", problem.message)))?;
    rest::save(&hub.client, &rollout).await?;
    // The hub must be keeping the nodes back before their layers change.
    let has_started = async || Ok(hub.need::<Rollout>(&key).await?.status.started_at.is_some());
    let dropping = || format!("`waveguide config unstage {name}` drops what is staged");
    until("taken up the Rollout", has_started).await.with_context(dropping)?;
    let outcome = Editor::new(hub, &make).commit(false).await.with_context(dropping)?;
    if writing.output.is_json() || !values.is_empty() {
        print::outcome(&outcome, writing);
    }
    if !writing.output.is_json() {
        say!(
            "Edits of {} are staged. `waveguide rollout commit {name}` applies them at one instant.",
            some(&Vec::from_iter(&nodes))
        );
    }
    Ok(())
}

pub async fn unstage(hub: &Hub, name: &str, force: bool) -> Result<()> {
    let (key, fleet) = (Key::new(hub.namespace(&None), name), Fleet::of_hub(hub).await?);
    let own = rest::get::<Rollout>(&hub.client, &Key::new(CONFIG_NAMESPACE, name)).await?;
    let rollout = if let Some(own) = own { own } else { hub.need(&key).await? };
    ensure!(rollout.is_joint(), "{name} is no staged edit");
    ensure!(rollout.phase() != RolloutPhase::Complete, "{name} is applied. To undo it, stage the old values");
    let is_idle = rollout.awaits_commit() || rollout.phase().has_ended() || rollout.phase() == RolloutPhase::Halted;
    ensure!(is_idle && rollout.status.counts.working == 0, "{name} is being applied; wait for that, or abort it first");
    let from: BTreeMap<String, u64> =
        rollout.annotation(STAGED_FROM).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let mut earlier = Vec::new();
    for (node, number) in from {
        let layer = fleet.layer(Layer::Node, &node).key();
        let history = rest::get::<ConfigHistory>(&hub.client, &layer).await?.unwrap_or_default();
        match history.revisions.into_iter().find(|it| it.number == number) {
            None if number > 0 => {
                note!("warning: revision {number} of {layer} is no longer kept, so that stays as it is")
            }
            revision => earlier.push((layer.name, revision.and_then(|it| it.spec))),
        }
    }
    let make = |fleet: &Fleet, _| {
        let edits = Vec::from_iter(earlier.iter().map(|(name, spec)| restore(fleet, name, spec.as_ref())));
        let (changed, removed): (Vec<_>, Vec<_>) = edits.into_iter().map(|it| (it.changed, it.removed)).unzip();
        Ok(Edit { changed: changed.concat(), removed: removed.concat() })
    };
    let edit = make(&fleet, true)?;
    let (after, mut differing) = (edit.applied_to(&fleet.layers), Vec::new());
    for target in rollout.spec.targets.iter().filter(|name| fleet.nodes.iter().any(|it| it.name() == *name)) {
        let config = after.stack(&fleet.subject(Some(hub), target, &NodeFacts::default()).await?.0).render();
        let report =
            rest::get::<TargetReport>(&hub.client, &Key::global(target)).await?.and_then(|it| it.observed.node?.config);
        differing.extend(
            (tree::is_managed(&config) && report.is_some_and(|it| it.hash != tree::hash(&config))).then_some(target),
        );
    }
    ensure!(
        force || differing.is_empty(),
        "{} would still differ from the layers, and then change one by one; undo the edits of other layers first, or give --force",
        some(&differing)
    );
    print::edit(Editor::new(hub, &make), &Writing::default()).await?;
    remove(hub, rollout.key(), &Output::TEXT).await
}
