//! A cluster update on the agent's side: reading the objects that it rests on, and making a leg's writes.

use serde_json::Value;
use waveguide_api::clip;
use waveguide_api::resources::{Platform, UpdateOrder};
use waveguide_policy::operators::COPIED_FROM;
use waveguide_policy::updates::{self, Sight};
use waveguide_policy::{ApiError, Cluster, Failure, Read, Resource};

use super::Kubernetes;

/// Acknowledging, pausing and asking for the hop each follow from the one before.
const STAGES: usize = 3;

impl Kubernetes {
    /// Empty on a cluster that lacks the kind.
    async fn all(&self, at: &Read) -> Result<Vec<Value>, ApiError> {
        match self.pages(at, &[("labelSelector", &format!("!{COPIED_FROM}"))]).await {
            Err(error) if error.failure == Failure::NotFound => Ok(Vec::new()),
            found => found,
        }
    }

    async fn sight(&mut self, version: Value) -> Result<Sight, ApiError> {
        Ok(Sight {
            version,
            gates: self.get(&updates::admin_gates()).await?.unwrap_or_default(),
            acks: self.get(&updates::admin_acks()).await?.unwrap_or_default(),
            pools: self.all(&updates::pools()).await?,
            nodes: self.all(&updates::nodes()).await?,
            operators: self.all(&updates::cluster_operators()).await?,
            csvs: self.all(&Read::new(&Resource::csvs(), "", "")).await?,
        })
    }

    /// Nodes and ClusterOperators change all the time, and so are not watched: what matters of them shows in the rest.
    pub(super) async fn platform(&mut self, version: Value, reads: &mut Vec<Read>) -> Option<Platform> {
        match self.sight(version.clone()).await {
            Ok(sight) => {
                reads.extend([updates::admin_gates(), updates::admin_acks()]);
                reads.extend((!sight.pools.is_empty()).then(updates::pools));
                updates::platform(&sight)
            }
            Err(error) => {
                let error = format!("its agent cannot read all that an update rests on: {}", clip(&error.message, 300));
                Some(Platform { error, ..updates::platform(&Sight { version, ..Sight::default() })? })
            }
        }
    }

    /// Makes the writes that are due, on objects read afresh.
    pub(super) async fn drive(
        &mut self,
        order: &UpdateOrder,
        may_write: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), ApiError> {
        let is_under_way = self.facts.platform.as_ref().zip(order.leg.to.as_ref());
        if is_under_way.is_some_and(|(platform, to)| [&platform.running, &platform.version].contains(&&to.version)) {
            return Ok(());
        }
        for _ in 0..STAGES {
            let version = self.get(&updates::cluster_version()).await?.unwrap_or_default();
            let writes = updates::writes(order, &self.sight(version).await?);
            for (at, object) in writes.iter().take_while(|_| may_write()) {
                match object["metadata"]["resourceVersion"].is_null() {
                    true => self.create(at, object).await?,
                    false => self.update(at, object).await?,
                };
                tracing::info!(kind = at.resource.kind, name = at.name, "changed an object for the update");
            }
            if writes.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
