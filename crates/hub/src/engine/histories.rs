//! Records each revision of a NodeConfig, writes its status, and removes what no node needs of the learned files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object, Time, clip};
use waveguide_nodeconfig::history;

use super::agents::Agents;
use super::{Engine, RETRY, in_parallel, written};
use crate::Shared;

const PER_ROUND: usize = 256;

/// Gives the number of the layer's latest revision.
async fn record(shared: &Shared, key: &Key, spec: Option<&LayerSpec>) -> kube::Result<u64> {
    let (table, now) = (&shared.tables.histories, Time::now());
    let cached = table.get(key).unwrap_or_default();
    if history::is_recorded(&cached, spec) {
        return Ok(cached.revisions.first().map_or(0, |it| it.number));
    }
    let mut whole = table.fetch_whole(key).await?.unwrap_or_else(|| ConfigHistory::at(key));
    let number = history::record(&mut whole, spec, now);
    table.save(&whole).await.map(|_| number)
}

async fn keep(shared: &Shared, name: &str, object: Option<&NodeConfig>, fault: Option<String>) -> kube::Result<()> {
    let revision = match object.map(NodeConfig::layer) {
        Some(Layer::Learned) => 0,
        _ => record(shared, &Key::global(name), object.map(|it| &it.spec)).await?,
    };
    let Some(object) = object else { return Ok(()) };
    let mut status = LayerStatus { revision, observed_generation: object.metadata.generation, ..object.status.clone() };
    let reason = if fault.is_some() { "Invalid" } else { "Valid" };
    Condition::new("Valid", fault.is_none(), reason, clip(&fault.unwrap_or_default(), 1000))
        .set(&mut status.conditions, Time::now());
    if status != object.status {
        shared.tables.configs.save_status(object, &status).await?;
    }
    Ok(())
}

impl Engine<Agents> {
    pub(super) async fn record_layers(&mut self) {
        let (own, shared) = (&mut self.back.configs, &self.shared);
        if own.unrecorded.is_empty() || !shared.tables.configs.is_whole() {
            return;
        }
        let names = std::iter::from_fn(|| own.unrecorded.pop_first()).take(PER_ROUND);
        let names = Vec::from_iter(names);
        let jobs = Vec::from_iter(names.into_iter().map(|name| {
            let object = self.view.configs.get(&Key::global(&name)).filter(|it| !it.is_deleting()).map(Arc::clone);
            let fault = own.keeper.fault_of(&name).map(ToString::to_string);
            (name, object, fault)
        }));
        let results =
            in_parallel(&jobs, 64, |(name, object, fault)| keep(shared, name, object.as_deref(), fault.clone())).await;
        let is_behind = !own.unrecorded.is_empty();
        for ((name, ..), result) in jobs.iter().zip(results) {
            own.unrecorded.extend(written(shared, "a layer's history", result).is_none().then(|| name.clone()));
        }
        if jobs.iter().any(|(_, object, _)| object.as_ref().is_some_and(|it| it.layer() == Layer::Learned)) {
            self.forget_learned().await;
        }
        if !self.back.configs.unrecorded.is_empty() {
            self.wake_in(if is_behind { Duration::ZERO } else { RETRY });
        }
    }

    async fn forget_learned(&self) {
        let reports = self.shared.tables.reports.all();
        let own = reports.iter().filter_map(|it| it.observed.node.as_ref()?.config.as_ref());
        let used = BTreeSet::from_iter(own.map(|config| NodeConfig::learned_name(&config.own_bases)));
        for unused in self.back.configs.keeper.layers().of(Layer::Learned).iter().filter(|it| !used.contains(it.name()))
        {
            written(&self.shared, "a node's own files", self.shared.tables.configs.discard(&unused.key()).await);
        }
    }
}
