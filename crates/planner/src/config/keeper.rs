//! What each node should have. It is a cache: the caller says what has changed, and only that is computed again.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, clip};
use waveguide_nodeconfig::check::{self, Finding};
use waveguide_nodeconfig::network::fleet::Readings;
use waveguide_nodeconfig::{Layers, Stack, Subject, tree};

use super::doubts::{self, Doubts};
use super::networks::Networks;
use crate::rollout::MAX_MESSAGE_BYTES;
use crate::{Objects, Scene};

/// What the layers alone give.
struct Computed {
    subject: Subject,
    /// The version of the image that it prepares.
    coming: String,
    /// Whether its agent keeps its network.
    has_network: bool,
    wanted: WantedConfig,
}

#[derive(Default)]
pub struct Keeper {
    layers: Layers,
    labels: BTreeMap<String, Labels>,
    /// By NodeConfig, its first error.
    faults: BTreeMap<String, Finding>,
    /// Those whose errors have changed, for the caller to take.
    pub rejudged: BTreeSet<String>,
    networks: Networks,
    /// By node, why its config waits for that of another.
    holds: BTreeMap<String, String>,
    computed: BTreeMap<String, Computed>,
    outdated: BTreeSet<String>,
    /// By node, the Rollout that has staged its edits.
    staged: BTreeMap<String, String>,
    doubts: Doubts,
    /// The nodes that the rollout of an edit would change.
    pub due: BTreeSet<String>,
    /// How many configs it has computed, for the caller to take.
    pub renders: u64,
}

impl Keeper {
    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    pub fn networks(&self) -> &Readings {
        &self.networks.readings
    }

    /// Says whether they are others than before.
    pub fn hold(&mut self, holds: BTreeMap<String, String>) -> bool {
        let has_changed = holds != self.holds;
        if has_changed {
            self.outdated
                .extend(std::mem::replace(&mut self.holds, holds).into_keys().chain(self.holds.keys().cloned()));
        }
        has_changed
    }

    pub fn fault_of(&self, name: &str) -> Option<&Finding> {
        self.faults.get(name)
    }

    /// Takes in the NodeConfigs that were `edited`, and the nodes that were `declared` anew.
    pub fn note(
        &mut self,
        configs: &Objects<NodeConfig>,
        edited: &BTreeSet<Key>,
        scene: &Scene,
        declared: &BTreeSet<String>,
    ) {
        let mut nodes = BTreeSet::new();
        for name in declared {
            let labels = scene.nodes.get(&Key::global(name)).map(|node| node.label_map());
            if labels != self.labels.get(name) {
                match labels {
                    Some(labels) => self.labels.insert(name.clone(), labels.clone()),
                    None => self.labels.remove(name),
                };
                nodes.insert(name.clone());
            }
        }
        let mut is_shared = false;
        if !edited.is_empty() {
            let old = self.layers.all().iter().filter(|it| edited.contains(&it.key()));
            for object in old.chain(edited.iter().filter_map(|key| configs.get(key))) {
                match object.layer() {
                    Layer::Automatic | Layer::Node => _ = nodes.insert(object.spec.node.clone()),
                    layer => is_shared |= layer <= Layer::Learned,
                }
            }
            self.layers = self.layers.renewed(configs.values().cloned());
        } else if nodes.is_empty() {
            return;
        }
        // What a group must set depends on its members' own layers.
        let is_open = |it: &&NodeConfig| {
            is_shared || it.layer() == Layer::Group || nodes.contains(&it.spec.node) || edited.contains(&it.key())
        };
        let open = Vec::from_iter(self.layers.all().iter().map(|it| &**it).filter(is_open));
        let errors =
            check::some(&self.layers, Some(&self.labels), open.iter().copied()).into_iter().filter(Finding::is_error);
        let mut found = BTreeMap::from_iter(errors.rev().map(|it| (it.object.clone(), it)));
        self.faults.retain(|name, _| configs.contains_key(&Key::global(name)));
        for object in open {
            let (old, new) = (self.faults.remove(object.name()), found.remove(object.name()));
            if old != new {
                self.rejudged.insert(object.name().into());
                is_shared |= object.layer() == Layer::Group;
            }
            self.faults.extend(new.map(|fault| (object.name().into(), fault)));
        }
        let is_all = is_shared.then_some(self.labels.keys());
        self.outdated.extend(self.networks.update(
            &self.layers,
            &self.labels,
            nodes.iter().chain(is_all.into_iter().flatten()),
        ));
        self.outdated.extend(nodes.into_iter().chain(self.computed.keys().take_while(|_| is_shared).cloned()));
    }

    fn compute(
        &self,
        subject: Subject,
        coming: String,
        has_network: bool,
        faulty: &[(&NodeConfig, &Finding)],
    ) -> Computed {
        let stack = self.layers.stack(&subject);
        let ((text, managed), fault) = (stack.canonical(), fault_in(&stack, faulty));
        let fault = fault.or_else(|| self.networks.obstacle(&subject.name, has_network));
        let withheld =
            fault.map(|why| (Withheld::Invalid, why)).or(stack.unknown.map(|why| (Withheld::UnknownHardware, why)));
        let mut wanted = WantedConfig {
            hash: tree::hash_of_text(&text),
            actions: stack.description.table_hash.clone(),
            managed,
            withheld: withheld.as_ref().map(|(reason, _)| *reason),
            message: withheld.map(|(_, why)| clip(&why, MAX_MESSAGE_BYTES).into()).unwrap_or_default(),
            ..WantedConfig::default()
        };
        let next = (!coming.is_empty()).then(|| self.layers.stack(&subject.running(&coming)));
        if let Some(next) = next.filter(|next| next.unknown.is_none()) {
            let (text, managed) = next.canonical();
            let hash = tree::hash_of_text(&text);
            if managed && hash != wanted.hash {
                (wanted.next_version, wanted.next_hash) = (coming.clone(), hash);
                if let Some(why) = fault_in(&next, faulty).filter(|_| wanted.withheld.is_none()) {
                    (wanted.withheld, wanted.message) = (Some(Withheld::Invalid), clip(&why, MAX_MESSAGE_BYTES).into());
                }
            }
        }
        Computed { subject, coming, has_network, wanted }
    }

    /// `touched` are the nodes whose object, report, Assignment or grant has changed. Gives what is to change in the
    /// scene's own `configs`.
    pub fn update(&mut self, scene: &Scene, mut touched: BTreeSet<String>) -> Vec<(String, Option<WantedConfig>)> {
        let (outdated, staged) = (std::mem::take(&mut self.outdated), staged(scene));
        touched.extend(outdated.iter().cloned());
        if staged != self.staged {
            touched.extend(std::mem::replace(&mut self.staged, staged).into_keys().chain(self.staged.keys().cloned()));
        }
        let faulty = self.layers.all().iter().take_while(|_| !self.faults.is_empty() && !touched.is_empty());
        let faulty = Vec::from_iter(faulty.filter_map(|it| Some((&**it, self.faults.get(it.name())?))));
        let mut fresh = Vec::new();
        for name in &touched {
            let report = scene.world.node(name).filter(|it| it.config.is_some() && !it.running.slot.is_empty());
            let Some((node, report)) = scene.nodes.get(&Key::global(name)).zip(report) else {
                fresh.push((name, None));
                continue;
            };
            let subject = Subject::of(node, Some(report));
            let coming = report.next.as_ref().map(|next| next.version.clone()).unwrap_or_default();
            let known = self.computed.get(name).filter(|_| !outdated.contains(name));
            let has_network = report.network.is_some();
            if known.is_none_or(|it| it.subject != subject || it.coming != coming || it.has_network != has_network) {
                fresh.push((name, Some(self.compute(subject, coming, has_network, &faulty))));
            }
        }
        for (name, computed) in fresh {
            self.renders += u64::from(computed.is_some());
            match computed {
                Some(computed) => self.computed.insert(name.clone(), computed),
                None => self.computed.remove(name),
            };
        }
        if self.doubts.update(scene, &touched) {
            touched.extend(self.computed.keys().cloned());
        }
        let mut news = Vec::new();
        for name in touched.iter().filter(|name| !self.staged.contains_key(*name)) {
            let wanted = self.complete(name, scene);
            let report = scene.world.node(name).and_then(|node| node.config.as_ref());
            match wanted.as_ref().zip(report).is_some_and(|(wanted, report)| super::is_due(wanted, report)) {
                true => self.due.insert(name.clone()),
                false => self.due.remove(name),
            };
            news.push((name.clone(), wanted));
        }
        if !self.staged.is_empty() && !touched.is_empty() {
            self.due.retain(|name| !self.staged.contains_key(name));
            let on_their_way = doubts::on_their_way(scene, &self.due);
            for name in self.staged.keys() {
                let (mut wanted, report) =
                    (self.complete(name, scene), scene.world.node(name).and_then(|it| it.config.as_ref()));
                if let Some(wanted) = wanted.as_mut().filter(|it| it.managed && it.withheld.is_none())
                    && let Some(why) = report.and_then(|it| doubts::overtakes(it.drift_from(wanted)?, &on_their_way))
                {
                    (wanted.withheld, wanted.message) = (Some(Withheld::Suspect), clip(&why, MAX_MESSAGE_BYTES).into());
                }
                news.push((name.clone(), wanted));
            }
        }
        news.retain(|(name, wanted)| wanted.as_ref() != scene.configs.get(name));
        news
    }

    /// Adds what failures and rollouts say to what the layers do.
    fn complete(&self, name: &str, scene: &Scene) -> Option<WantedConfig> {
        let (Computed { subject, wanted, .. }, report) =
            (self.computed.get(name)?, scene.world.node(name)?.config.as_ref()?);
        let mut wanted =
            WantedConfig { staged_in: self.staged.get(name).cloned().unwrap_or_default(), ..wanted.clone() };
        if wanted.withheld.is_none() && wanted.managed && wanted.hash != report.hash {
            let rejected = doubts::failure(name, &wanted, report, scene).map(|why| (Withheld::Rejected, why));
            let is_fellow = |other: &str| self.staged.get(other) == Some(&wanted.staged_in);
            let doubt = || self.doubts.against((&self.layers, subject), report.drift_from(&wanted), is_fellow);
            let suspect = || Some((Withheld::Suspect, doubt().or_else(|| self.holds.get(name).cloned())?));
            if let Some((reason, why)) = rejected.or_else(suspect) {
                (wanted.withheld, wanted.message) = (Some(reason), clip(&why, MAX_MESSAGE_BYTES).into());
            }
        }
        // An edit that makes a node managed is an edit like any other, even if the node has no config yet.
        let stored = || scene.assignments.get(&Key::global(name))?.spec.node.as_ref()?.config.as_ref();
        let is_new = scene.configs.get(name).or_else(stored).is_none_or(|old| {
            old.first && old.hash == wanted.hash || old.managed && old.withheld == Some(Withheld::UnknownHardware)
        });
        let is_free = wanted.withheld.is_none() && wanted.staged_in.is_empty() && !scene.is_partial;
        // A halted rollout has found the layers to be bad.
        let is_halted = || scene.config_rollouts().iter().any(|it| it.phase() == RolloutPhase::Halted);
        wanted.first = is_new && is_free && wanted.managed && report.hash.is_empty() && !is_halted();
        Some(wanted)
    }
}

/// Until it is complete or deleted: its edits would break a link if they went to one end.
fn staged(scene: &Scene) -> BTreeMap<String, String> {
    let mut open =
        Vec::from_iter(scene.rollouts.values().filter(|it| it.is_joint() && it.phase() != RolloutPhase::Complete));
    open.sort_by_key(|it| std::cmp::Reverse((it.phase().has_ended(), it.created())));
    open.into_iter().flat_map(|it| it.spec.targets.iter().map(|name| (name.clone(), it.key().to_string()))).collect()
}

/// Why one of the stack's layers cannot be used.
fn fault_in(stack: &Stack, faulty: &[(&NodeConfig, &Finding)]) -> Option<String> {
    let own = stack.description.fault.as_ref().map(|(key, why)| format!("its metadata: {key}: {why}"));
    check::fault_in(stack, faulty).map(ToString::to_string).or(own)
}
