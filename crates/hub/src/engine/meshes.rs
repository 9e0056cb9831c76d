//! Keeps the plan of nodes' networks current, and writes its prefixes and zones to the automatic layers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object};
use waveguide_nodeconfig::network::TOPOLOGY_INFO;
use waveguide_nodeconfig::tree::Tree;
use waveguide_planner::mesh::{self, Basis, Contacts, Plan, Values};

use super::agents::Agents;
use super::snapshot::Changes;
use super::{Backend, Engine, RETRY, in_parallel, written};
use crate::{Shared, crew};

const PER_ROUND: usize = 512;
/// A plan looks at the whole fleet, so the next one waits for this many times as long as it took.
const REST: u32 = 10;

#[derive(Default)]
pub struct Meshes {
    writes: BTreeMap<String, Values>,
    awaited: BTreeSet<String>,
    /// By node whose agent keeps its network, what the plan has read of its report.
    bases: BTreeMap<String, Basis>,
    is_current: bool,
    next: Option<Instant>,
    /// The revision of the layers for which it has made its writes, or tried to.
    written_for: Option<String>,
}

/// No values stand for the deletion of a layer that only the hub has written.
async fn write(shared: &Shared, node: &str, values: &Values, stored: Option<&NodeConfig>) -> kube::Result<()> {
    let table = &shared.tables.configs;
    let Some(stored) = stored else {
        let name = format!("automatic-{node}");
        let name = if table.get(&Key::global(&name)).is_some() { format!("{name}.allocated") } else { name };
        let config = Tree::from_iter([(TOPOLOGY_INFO.into(), json!(values))]);
        let spec = LayerSpec { layer: Some(Layer::Automatic), node: node.into(), config, ..LayerSpec::default() };
        let mut layer = NodeConfig { spec, ..NodeConfig::at(&Key::global(name)) };
        layer.metadata.annotations = Some(Labels::from([(ALLOCATED.into(), "1/0".into())]));
        return table.save(&layer).await.map(drop);
    };
    if values.is_empty() {
        return table.delete(stored).await;
    }
    let mark = format!("{}/{}", stored.metadata.generation.unwrap_or(0) + 1, stored.edited_generation().unwrap_or(0));
    let patch = json!({"metadata": {"annotations": {ALLOCATED: mark}}, "spec": {"config": {TOPOLOGY_INFO: values}}});
    table.amend(stored, patch).await.map(drop)
}

impl Engine<Agents> {
    /// Gives the nodes whose orders change.
    pub(super) fn follow_meshes(&mut self, changes: &Changes) -> Vec<String> {
        let (began, mut own) = (Instant::now(), std::mem::take(&mut self.back.meshes));
        let (scene, keeper) = (self.back.scene(&self.view, &self.ledger), &self.back.configs.keeper);
        own.is_current &= !changes.terrain && changes.configs.is_empty();
        for name in &changes.targets {
            let basis = scene.world.node(name).and_then(|it| it.network.as_deref()).map(mesh::basis);
            own.is_current &= own.bases.remove(name) == basis && !own.awaited.contains(name);
            own.bases.extend(basis.map(|it| (name.clone(), it)));
        }
        let is_whole = self.can_plan();
        let wait = own.next.map_or(Duration::ZERO, |next| next.saturating_duration_since(began));
        let mut moved = Vec::new();
        if !own.is_current && is_whole && wait.is_zero() {
            let is_idle = keeper.networks().is_empty() && own.bases.is_empty();
            let hubs = [self.shared.addresses.clone(), crew::addresses(&self.shared.crew.live())].concat();
            let plan =
                if is_idle { Plan::default() } else { Plan::new(keeper.layers(), keeper.networks(), &scene, &hubs) };
            let differs = |old: &Contacts, name: &String| {
                old.hubs != plan.contacts.hubs || old.nodes.get(name) != plan.contacts.nodes.get(name)
            };
            if scene.contacts.as_ref() != Some(&plan.contacts) {
                let names = scene.nodes.keys().map(|key| &key.name);
                moved
                    .extend(names.filter(|name| scene.contacts.as_ref().is_none_or(|old| differs(old, name))).cloned());
            }
            self.view.estate.contacts = Some(plan.contacts);
            if self.back.configs.keeper.hold(plan.holds) {
                self.wake_in(Duration::ZERO);
            }
            (own.writes, own.awaited, own.is_current) = (plan.writes, plan.awaited, true);
            own.next = Some(Instant::now() + began.elapsed() * REST);
        } else if !own.is_current {
            self.wake_in(if is_whole { wait } else { RETRY });
        }
        self.back.meshes = own;
        moved
    }

    /// Whether the latest edit has yet to get its prefixes and zones, which its rollout is to carry too.
    pub(super) fn awaits_allocations(&self) -> bool {
        self.back.meshes.written_for != self.view.estate.config_revision && self.can_plan()
    }

    /// What is missing may be a node, and its prefix would go to another.
    fn can_plan(&self) -> bool {
        !self.view.estate.is_partial && self.shared.tables.nodes.is_whole()
    }

    pub(super) async fn write_allocations(&mut self) {
        if !self.back.meshes.is_current {
            return;
        } else if self.back.meshes.writes.is_empty() {
            return self.back.meshes.written_for.clone_from(&self.view.estate.config_revision);
        }
        // The rest of an edit may say which prefixes are taken.
        match self.until_edits_end() {
            Some(wait) if wait.is_zero() => {}
            wait => return self.wake_in(wait.unwrap_or(RETRY)),
        }
        let jobs = std::iter::from_fn(|| self.back.meshes.writes.pop_first()).take(PER_ROUND);
        let (jobs, shared, layers) = (Vec::from_iter(jobs), &self.shared, self.back.configs.keeper.layers());
        let results = in_parallel(&jobs, 64, async |(node, values)| {
            // The keeper's copy lacks the writes of its status.
            let stored = layers.at((Layer::Automatic, node, "")).and_then(|it| self.view.configs.get(&it.key()));
            written(shared, "an automatic layer", write(shared, node, values, stored.map(|it| &**it)).await)?;
            let verb = if values.is_empty() { "delete" } else { "allocate" };
            shared.audit.record(
                "hub",
                json!({"verb": verb, "resource": NodeConfig::PLURAL, "name": format!("automatic-{node}")}),
            );
            Some(())
        });
        if results.await.contains(&None) {
            (self.back.meshes.is_current, self.back.meshes.next) = (false, Some(Instant::now() + RETRY));
            self.back.meshes.written_for.clone_from(&self.view.estate.config_revision);
        }
        self.wake_in(Duration::ZERO);
    }
}
