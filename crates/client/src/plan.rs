//! What a rollout would do, from documents, from a hub, or from documents laid over a hub.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, Severity, admit, admit_by, plannable};
use waveguide_api::{Key, Object, Time};
use waveguide_gitops::{Source, site};
use waveguide_planner::rollout::{self, Forecast};
use waveguide_planner::{Objects, Reason, Survey, cgu, contents, ocm, some, soundness};

use crate::updates::{self, Updates};
use crate::view::View;
use crate::{Findings, Hub};

/// What the files declare, laid over what the hub has.
#[derive(Default)]
pub struct Draft<'a> {
    view: View,
    has_hub: bool,
    /// By kind and name.
    sources: BTreeMap<(&'static str, Key), &'a Source>,
    layers: Objects<NodeConfig>,
    policies: Objects<Policy>,
    config_maps: Objects<ConfigMap>,
    pub updates: Updates,
    /// Whether a Rollout's step whose object the hub lacks is an error.
    pub is_strict: bool,
    /// By Image of the files, the version that it states.
    declared_versions: BTreeMap<String, String>,
    findings: Findings,
    warnings: Vec<String>,
}

/// For a rollout that is not stored, once those of these names have ended.
pub async fn foresee(hub: &Hub, mut rollout: Rollout, after: &[String], start: Time) -> Result<Forecast> {
    let (mut view, key) = (View::whole(hub).await?, rollout.key());
    rollout.metadata.uid = Some(format!("planned {key}"));
    view.estate.rollouts.retain(|it, _| it.namespace != key.namespace || !after.contains(&it.name));
    view.estate.rollouts.insert(key.clone(), Arc::new(rollout));
    Draft { view, has_hub: true, ..Draft::default() }.plan(Rollout::KIND, &key, start, Some(hub)).await
}

pub fn is_feasible(forecast: &Forecast) -> bool {
    forecast.left_out.values().all(|cause| ![Reason::Impossible, Reason::InvalidLimit].contains(&cause.wait.reason))
}

fn put<T: Object>(objects: &mut Objects<T>, key: &Key, value: &Value, keep: impl Fn(&T, &mut T)) {
    if let Ok(mut object) = <T as Deserialize>::deserialize(value) {
        (object.meta_mut().namespace, object.meta_mut().uid) =
            (T::at(key).meta().namespace.clone(), Some(format!("planned {key}")));
        objects.get(key).into_iter().for_each(|stored| keep(stored, &mut object));
        objects.insert(key.clone(), Arc::new(object));
    }
}

/// `apply` keeps the labels and annotations that a file does not name.
fn merge<T: Object>(stored: &T, new: &mut T) {
    let (old, new) = (stored.meta().clone(), new.meta_mut());
    let merged =
        |old: Option<waveguide_api::Labels>, new: Option<_>| Some(old.into_iter().chain(new).flatten().collect());
    (new.labels, new.annotations) =
        (merged(old.labels, new.labels.take()), merged(old.annotations, new.annotations.take()));
}

impl<'a> Draft<'a> {
    pub fn new(view: View, has_hub: bool, sources: &'a [Source], namespace: &str) -> Result<Self> {
        let mut draft = Self { view, has_hub, ..Self::default() };
        draft.findings.is_for_ocm = draft.view.estate.ocm.is_some();
        sources.iter().for_each(|source| draft.add(source, namespace));
        draft.findings.conclude("nothing was planned").map(|()| draft)
    }

    pub async fn plan(&mut self, kind: &'static str, key: &Key, start: Time, hub: Option<&Hub>) -> Result<Forecast> {
        self.add_layers(hub).await?;
        let mut forecast = self.forecast(kind, key, start, hub).await?;
        forecast.warnings.splice(0..0, std::mem::take(&mut self.warnings));
        Ok(forecast)
    }

    fn add(&mut self, source: &'a Source, namespace: &str) {
        let (mut problems, mut value) = (Problems::default(), source.value.clone());
        if source.text("/kind") == Image::KIND && !source.text("/spec/version").is_empty() {
            self.declared_versions.insert(source.text("/metadata/name").into(), source.text("/spec/version").into());
        }
        let Some(kind) = (source.text("/kind") != "Image").then(|| source.kind(&mut problems)).flatten() else {
            return self.findings.add(source, &problems);
        };
        value.as_object_mut().map(|fields| fields.remove("status"));
        let for_plan = |value: &Value, problems: &mut Problems| {
            Rollout::deserialize(value).iter().for_each(|it| plannable(it, problems))
        };
        problems = if kind.is::<Rollout>() { admit_by(kind, &mut value, for_plan) } else { admit(kind, &mut value) };
        self.findings.excuse(&mut problems);
        let home = Some(source.text("/metadata/namespace")).filter(|it| !it.is_empty()).unwrap_or(namespace);
        let key = Key::new(if kind.is_namespaced() { home } else { "" }, source.text("/metadata/name"));
        if let Some(first) = self.sources.insert((kind.kind, key.clone()), source).filter(|it| it.value != source.value)
        {
            problems.error("metadata.name", format!("is declared differently at {}; keep one", first.place("")));
        }
        self.findings.add(source, &problems);
        let (view, estate) = (&mut self.view.clusters, &mut self.view.estate);
        match kind.kind {
            ManagedCluster::KIND => put(view, &key, &value, merge),
            ClusterInstance::KIND => {
                let cluster = ClusterInstance::deserialize(&value).ok().and_then(|it| site::registration(&it, None));
                cluster.iter().for_each(|it| put(view, &Key::of_json(it), it, merge));
            }
            ManagedNode::KIND => put(&mut estate.nodes, &key, &value, merge),
            NodeConfig::KIND => put(&mut self.layers, &key, &value, merge),
            Policy::KIND => put(&mut self.policies, &key, &value, merge),
            ConfigMap::KIND => put(&mut self.config_maps, &key, &value, merge),
            Topology::KIND => put(&mut estate.topologies, &key, &value, merge),
            DisruptionBudget::KIND => put(&mut estate.budgets, &key, &value, merge),
            MaintenanceWindow::KIND => put(&mut estate.windows, &key, &value, merge),
            ClusterGroupUpgrade::KIND => put(&mut self.view.upgrades, &key, &value, merge),
            Rollout::KIND => put(&mut estate.rollouts, &key, &value, |stored, new| {
                if !stored.phase().has_ended() {
                    merge(stored, new);
                    (new.metadata.uid, new.status) = (stored.metadata.uid.clone(), stored.status.clone());
                }
            }),
            _ => {}
        }
    }

    /// Lays the hub's config layers under those of the files, if any image is to be planned.
    async fn add_layers(&mut self, hub: Option<&Hub>) -> Result<()> {
        let has_images =
            self.view.estate.rollouts.values().flat_map(|it| &it.spec.steps).any(|step| !step.image.is_empty());
        if let Some(hub) = hub.filter(|hub| has_images && !hub.info.is_ocm()) {
            let own = std::mem::replace(&mut self.layers, crate::view::newer(hub).await?);
            self.layers.extend(own);
        }
        Ok(())
    }

    fn check_bases(&mut self, rollout: &Rollout) {
        let layers = waveguide_nodeconfig::Layers::new(self.layers.values().cloned());
        for (PinnedStep { step, file, .. }, path) in rollout.status.pinned.iter().zip(rollout::step_paths(rollout)) {
            let declared = self.declared_versions.get(&step.image);
            let Some(version) = file.as_ref().map(|file| &file.version).or(declared) else { continue };
            if !layers.of(Layer::Base).is_empty() && !layers.has_base_for(version) {
                let instead = layers.base(version).0.map_or("no base at all".into(), NodeConfig::title);
                let message = format!(
                    "the fleet has base configs, but none for {version:?}, so its nodes get {instead}; import that release's first"
                );
                self.note(Rollout::KIND, &rollout.key(), &format!("{path}.image"), &message, Severity::Warning);
            }
        }
    }

    pub fn choose(&self, name: Option<&str>, namespace: &str) -> Result<(&'static str, Key)> {
        let mut all = Vec::from_iter(
            self.sources.keys().filter(|(kind, _)| [Rollout::KIND, ClusterGroupUpgrade::KIND].contains(kind)).cloned(),
        );
        if let Some((kind, name)) = name.map(crate::steer::split) {
            all.retain(|(_, key)| key.name == name);
            if all.is_empty() {
                let key = Key::new(namespace, name);
                all.extend(self.view.estate.rollouts.contains_key(&key).then(|| (Rollout::KIND, key.clone())));
                all.extend(self.view.upgrades.contains_key(&key).then_some((ClusterGroupUpgrade::KIND, key)));
            }
            all.retain(|(other, _)| kind.is_none_or(|kind| kind == *other));
        }
        match (&all[..], name) {
            ([one], _) => Ok(one.clone()),
            ([], Some(name)) => Err(crate::missing(Kind::of::<Rollout>(), &Key::new(namespace, name))),
            ([], None) => bail!("the files hold no Rollout; add one, or name one that the hub has"),
            _ => bail!(
                "name one of these: {}",
                some(Vec::from_iter(all.iter().map(|(kind, key)| format!("{}/{}", kind.to_lowercase(), key.name))))
            ),
        }
    }

    /// An error points into its file. What is wrong on the hub is only a warning, as the hub carries on too.
    fn note(&mut self, kind: &'static str, key: &Key, path: &str, message: &str, severity: Severity) {
        match self.sources.get(&(kind, key.clone())) {
            Some(source) if severity == Severity::Error => self.findings.error(source, path, message),
            source => {
                let place = source.map(|source| format!("{}: ", source.place(path))).unwrap_or_default();
                self.warnings.push(format!(
                    "{place}{kind} {}: {path}{}{message}",
                    key.name,
                    if path.is_empty() { "" } else { ": " }
                ));
            }
        }
    }

    /// A step whose policy the hub does not have as the files do is taken to be needed everywhere.
    fn pin(&mut self, rollout: &mut Rollout, kind: &'static str) {
        let (mut pinned, objections) = rollout::pin_all(rollout, &self.view.scene());
        for (PinnedStep { step, policy, part, .. }, path) in pinned.iter_mut().zip(rollout::step_paths(rollout)) {
            let name = step.policy.rsplit('/').next().unwrap_or_default();
            let own = self.policies.values().find(|it| it.name() == name);
            part.iter_mut().zip(own).for_each(|(part, own)| part.moves = contents::moves(own));
            let is_in_files = own.is_some();
            let message = match objections.iter().find(|it| it.path.starts_with(&path)) {
                Some(objection) if !step.image.is_empty() => {
                    let why = if self.has_hub {
                        objection.message.clone()
                    } else {
                        format!("the Image {} is not known", step.image)
                    };
                    format!("{why}, so every node counts as needing it")
                }
                _ if step.cluster_version.is_some() => continue,
                _ if is_in_files && self.has_hub => {
                    format!("the Policy {name} is taken from the files, so every cluster counts as needing it")
                }
                Some(objection) if !is_in_files => objection.message.clone(),
                _ => continue,
            };
            *policy = AssignedPolicy::default();
            self.note(
                kind,
                &rollout.key(),
                if kind == Rollout::KIND { &path } else { "spec.managedPolicies" },
                &message,
                if self.is_strict && kind == Rollout::KIND { Severity::Error } else { Severity::Warning },
            );
        }
        rollout.status.pinned = pinned;
    }

    /// Plans and checks each cluster's update, and lists what the steps pull.
    async fn check_updates(&mut self, rollout: &Rollout, survey: &Survey, hub: Option<&Hub>) {
        for PinnedStep { step, policy, .. } in &rollout.status.pinned {
            let own = self.policies.values().find(|it| Some(it.name()) == step.policy.rsplit('/').next());
            let stored = Key::from_dotted(&policy.name).and_then(|key| self.view.policies.get(&key));
            own.or(stored).into_iter().for_each(|policy| self.updates.note_policy(policy));
        }
        let Some(wanted) = rollout.update() else { return };
        let mut supposed = updates::suppose(&mut self.view);
        updates::fetch_graphs(&mut self.view, rollout, &self.config_maps, hub.map(|hub| &hub.client)).await;
        self.updates.check(&mut self.view, rollout, survey, &supposed);
        self.warnings.extend(self.updates.doubts(&self.view, wanted));
        supposed.retain(|name| self.updates.clusters.contains_key(name));
        if !supposed.is_empty() {
            let cure = if self.view.estate.ocm.is_some() {
                "; apply the Rollout with paused: true, and plan it by its name"
            } else {
                ""
            };
            self.warnings.push(format!(
                "only the versions of these are known, so they are not checked: {}{cure}",
                some(&supposed)
            ));
        }
        let is_unknown =
            |name: &&String| self.view.world().platform(name).is_none() && !self.updates.clusters.contains_key(*name);
        let standings = rollout::standings(rollout, &self.view.scene(), survey, None, Time::now());
        let unknown =
            some(standings.keys().filter(|it| self.view.clusters.contains_key(&Key::global(*it))).filter(is_unknown));
        if !unknown.is_empty() {
            self.warnings.push(format!("the versions of these are not known, so each counts as one hop: {unknown}; a label openshiftVersion gives one"));
        }
    }

    async fn forecast(&mut self, kind: &'static str, key: &Key, start: Time, hub: Option<&Hub>) -> Result<Forecast> {
        let upgrade = self.view.upgrades.get(key).filter(|_| kind == ClusterGroupUpgrade::KIND).cloned();
        let mut rollout = upgrade.as_deref().map_or_else(|| (*self.view.estate.rollouts[key]).clone(), cgu::as_rollout);
        anyhow::ensure!(
            !rollout.phase().has_ended(),
            "{key} has ended as {}; give its file to plan it anew",
            rollout.phase()
        );
        if rollout.status.pinned.is_empty() {
            self.pin(&mut rollout, kind);
        }
        self.check_bases(&rollout);
        let scene = self.view.scene();
        let survey = if self.has_hub { Survey::of(&scene) } else { Survey::supposed(&scene) };
        let objections = if upgrade.is_some() { Vec::new() } else { rollout::objections(&rollout, &scene, &survey) };
        for finding in soundness::findings(&scene, &survey, start) {
            let is_fatal = ["UnknownTarget", "NoGateway", "NameTaken"].contains(&finding.reason);
            let severity = if is_fatal { Severity::Error } else { Severity::Warning };
            self.note(finding.kind, &Key::global(finding.name), &finding.path, &finding.message, severity);
        }
        if let Some(why) = ocm::bar(&rollout, &self.view.scene()).filter(|_| upgrade.is_none()) {
            self.note(kind, key, "", &why, Severity::Error);
        }
        for objection in objections {
            let severity = if objection.reason == "NoTargets" { Severity::Warning } else { Severity::Error };
            self.note(kind, key, &objection.path, &objection.message, severity);
        }
        self.findings.conclude("nothing was planned")?;
        self.check_updates(&rollout, &survey, hub).await;
        match upgrade {
            Some(upgrade) => {
                cgu::forecast(&upgrade, &rollout, &self.view.scene(), &survey, start).map_err(anyhow::Error::msg)
            }
            None => Ok(rollout::forecast(&rollout, &self.view.scene(), &survey, start)),
        }
    }
}
