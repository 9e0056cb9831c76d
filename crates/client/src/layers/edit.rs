//! Edits layers on a hub: checks them together, and writes each only if nobody else has meanwhile.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_hub::rest;
use waveguide_nodeconfig::check::{self, Finding};
use waveguide_nodeconfig::{Layers, history};

use super::Fleet;
use super::impact::Impact;
use crate::Hub;

const TRIES: u32 = 200;
/// How long the hub gets to record a revision.
const UPTAKE: Duration = Duration::from_secs(3);
const MAX_SHOWN: usize = 50;

#[derive(Default)]
pub struct Edit {
    pub changed: Vec<NodeConfig>,
    pub removed: Vec<NodeConfig>,
}

impl Edit {
    /// Each object, with whether it is removed.
    fn objects(&self) -> impl Iterator<Item = (&NodeConfig, bool)> {
        self.changed.iter().map(|it| (it, false)).chain(self.removed.iter().map(|it| (it, true)))
    }

    pub fn applied_to(&self, layers: &Layers) -> Layers {
        layers.edited(&self.changed, &Vec::from_iter(self.removed.iter().map(Object::name)))
    }
}

impl From<NodeConfig> for Edit {
    fn from(object: NodeConfig) -> Self {
        Self { changed: vec![object], removed: Vec::new() }
    }
}

/// Notes findings, the errors first, and gives how many are errors.
pub fn report(mut findings: Vec<Finding>, place: impl Fn(&Finding) -> Option<String>) -> usize {
    findings.sort_by_key(|it| !it.is_error());
    for finding in findings.iter().take(MAX_SHOWN) {
        let place = place(finding).map(|place| place + ": ").unwrap_or_default();
        note!("{}: {place}{finding}", if finding.is_error() { "error" } else { "warning" });
    }
    (findings.len() > MAX_SHOWN).then(|| note!("and {} more", findings.len() - MAX_SHOWN));
    findings.iter().filter(|it| it.is_error()).count()
}

pub fn refuse(errors: usize) -> Result<()> {
    ensure!(errors == 0, "{errors} {}; nothing was stored", if errors == 1 { "problem" } else { "problems" });
    Ok(())
}

pub type Make<'a> = &'a dyn Fn(&Fleet, bool) -> Result<Edit>;

pub struct Editor<'a> {
    pub hub: &'a Hub,
    /// Gives the edit for the layers as they are now, and is told whether this is the first try.
    pub make: Make<'a>,
    pub place: &'a dyn Fn(&Fleet, &Finding) -> Option<String>,
}

pub struct Outcome {
    /// By object, what was done with it and its revision then.
    pub results: BTreeMap<String, (&'static str, u64)>,
    pub impact: Impact,
}

fn is_recorded(object: &NodeConfig) -> bool {
    object.status.observed_generation == object.metadata.generation
}

impl<'a> Editor<'a> {
    pub fn new(hub: &'a Hub, make: Make<'a>) -> Self {
        Self { hub, make, place: &|_, _| None }
    }

    async fn write(&self, object: &NodeConfig, is_removal: bool) -> kube::Result<()> {
        let (path, query) =
            (rest::path::<NodeConfig>(&object.key()), format!("?{}={}", CHECKED_TOGETHER.0, CHECKED_TOGETHER.1));
        let (method, path, body) = match &object.metadata.resource_version {
            Some(version) if is_removal => {
                (Method::DELETE, path, json!({"preconditions": {"resourceVersion": version}}))
            }
            Some(_) => (Method::PUT, path + &query, json!(object)),
            None => (Method::POST, NodeConfig::path("", "") + &query, json!(object)),
        };
        rest::text(&self.hub.client, method, &path, &body).await.map(drop)
    }

    /// The network layer goes last: it is what makes nodes managed, and an edit may be cut short.
    async fn write_all(&self, edit: &Edit, results: &mut BTreeMap<String, (&'static str, u64)>) -> kube::Result<()> {
        let (last, first): (Vec<_>, Vec<_>) = edit.objects().partition(|(it, _)| it.layer() == Layer::Network);
        for part in [first, last] {
            let write =
                async |(object, is_removal)| self.write(object, is_removal).await.map(|()| (object, is_removal));
            let mut written = stream::iter(part).map(write).buffer_unordered(16);
            while let Some((object, is_removal)) = written.try_next().await? {
                results.insert(object.name().into(), (verb(object, is_removal), 0));
            }
        }
        Ok(())
    }

    pub async fn commit(&self, dry_run: bool) -> Result<Outcome> {
        let (began, mut results) = (Instant::now(), BTreeMap::new());
        for tries in 0..TRIES {
            let before = Fleet::of_hub(self.hub).await?;
            let mut edit = (self.make)(&before, tries == 0)?;
            let stored = BTreeMap::from_iter(before.layers.all().iter().map(|it| (it.name(), &**it)));
            for new in edit.changed.iter().filter(|it| it.metadata.uid.is_none()) {
                if let Some(other) = stored.get(new.name()) {
                    bail!(
                        "{} would be the NodeConfig {}, but that is {}; rename it",
                        new.title(),
                        new.name(),
                        other.title()
                    );
                }
            }
            edit.changed.retain(|new| {
                let old = stored
                    .get(new.name())
                    .filter(|old| history::digest(Some(&old.spec)) == history::digest(Some(&new.spec)));
                old.inspect(|old| _ = results.entry(new.name().into()).or_insert(("unchanged", old.status.revision)))
                    .is_none()
            });
            let after = Fleet { layers: edit.applied_to(&before.layers), nodes: before.nodes.clone() };
            let findings = check::edit(&before.layers, &after.layers, Some(&after.labels()));
            if tries == 0 || findings.iter().any(Finding::is_error) {
                refuse(report(findings, |finding| (self.place)(&after, finding)))?;
            }
            // An edit that the hub has not recorded yet would be missing from the history.
            let is_early = !dry_run && began.elapsed() < UPTAKE && edit.objects().any(|(it, _)| !is_recorded(it));
            let impact =
                if is_early { Impact::default() } else { Impact::of(self.hub, &before, &after, dry_run).await? };
            if dry_run {
                results.extend(edit.objects().map(|(it, is_removal)| (it.name().into(), (verb(it, is_removal), 0))));
                return Ok(Outcome { results, impact });
            } else if !is_early && rest::unless(409, self.write_all(&edit, &mut results).await)?.is_some() {
                for (object, _) in
                    edit.objects().filter(|(it, _)| it.label_map().keys().any(|key| key.starts_with(git::HELD_BY)))
                {
                    note!("warning: {} comes from Git, and the next sync restores what that sets", object.name());
                }
                self.verify(&edit, &stored).await?;
                self.await_revisions(&edit, &mut results).await?;
                return Ok(Outcome { results, impact });
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(10..60 + 20 * u64::from(tries.min(20))))).await;
        }
        bail!("others kept changing the same layer; try again")
    }

    /// Two edits of different layers may each be valid, and not both. At least one sees the other here, and steps back.
    async fn verify(&self, edit: &Edit, earlier: &BTreeMap<&str, &NodeConfig>) -> Result<()> {
        let (now, mut undo) = (Fleet::of_hub(self.hub).await?, Edit::default());
        let own = BTreeMap::from_iter(edit.changed.iter().map(|it| (it.name(), history::digest(Some(&it.spec)))));
        let is_own = |it: &&NodeConfig| own.get(it.name()).is_some_and(|own| *own == history::digest(Some(&it.spec)));
        for object in now.layers.all().iter().map(|it| &**it).filter(is_own) {
            match earlier.get(object.name()) {
                Some(old) => undo.changed.push(NodeConfig { spec: old.spec.clone(), ..object.clone() }),
                None => undo.removed.push(object.clone()),
            }
        }
        let without = undo.applied_to(&now.layers);
        let Some(fault) = check::edit(&without, &now.layers, Some(&now.labels())).into_iter().find(Finding::is_error)
        else {
            return Ok(());
        };
        for (object, is_removal) in undo.objects() {
            // The hub's own write of the status is no conflict.
            while let Some(latest) = rest::get::<NodeConfig>(&self.hub.client, &object.key()).await?
                && latest.metadata.generation == object.metadata.generation
                && rest::unless(409, self.write(&NodeConfig { spec: object.spec.clone(), ..latest }, is_removal).await)?
                    .is_none()
            {}
        }
        bail!("together with an edit that someone has just made: {fault}; this edit is undone")
    }

    async fn await_revisions(&self, edit: &Edit, results: &mut BTreeMap<String, (&'static str, u64)>) -> Result<()> {
        let began = Instant::now();
        for object in edit.changed.iter().take(MAX_SHOWN).chain(&edit.removed) {
            while began.elapsed() < UPTAKE {
                let own = rest::get::<NodeConfig>(&self.hub.client, &object.key()).await?;
                let history = rest::get::<ConfigHistory>(&self.hub.client, &object.key()).await?.unwrap_or_default();
                if own.as_ref().map_or(history::is_recorded(&history, None), is_recorded) {
                    let digest = history::digest(own.as_ref().map(|_| &object.spec));
                    let number = history.revisions.iter().find(|it| it.digest == digest).map_or(0, |it| it.number);
                    results.entry(object.name().into()).and_modify(|(_, revision)| *revision = number);
                    break;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}

fn verb(object: &NodeConfig, is_removal: bool) -> &'static str {
    match object.metadata.uid {
        _ if is_removal => "deleted",
        Some(_) => "configured",
        None => "created",
    }
}
