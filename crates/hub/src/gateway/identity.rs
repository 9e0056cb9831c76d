//! Whether a certificate still speaks for its target.

use std::sync::Arc;
use std::time::Duration;

use waveguide_api::protocol::{Refusal, RefusalReason};
use waveguide_api::resources::{Assignment, ManagedCluster, ManagedNode, TargetReport};
use waveguide_api::{Key, Object};

use super::{forgotten, unavailable};
use crate::Shared;
use crate::pki::Bearer;
use crate::table::Tables;

/// After this much silence, a node is unreachable.
const NODE_LEASE_SECONDS: u64 = 30;

pub struct Target {
    /// Of its ManagedCluster or ManagedNode.
    uid: String,
    pub lease: Duration,
    pub report: Arc<TargetReport>,
}

impl Target {
    pub fn assignment(&self, tables: &Tables) -> Option<Arc<Assignment>> {
        let assignment = tables.assignments.get(&self.report.key());
        assignment.filter(|it| it.metadata.owner_references.iter().flatten().any(|owner| owner.uid == self.uid))
    }
}

pub fn not_accepted(name: &str) -> Refusal {
    RefusalReason::NotAccepted.because(format!("the ManagedCluster {name} has spec.hubAcceptsClient set to false"))
}

pub fn not_approved(name: &str) -> Refusal {
    RefusalReason::NotAccepted.because(format!("the node {name} awaits `waveguide node approve {name}`"))
}

fn judge(
    bearer: &Bearer,
    cluster: Option<Arc<ManagedCluster>>,
    node: Option<Arc<ManagedNode>>,
    report: Option<Arc<TargetReport>>,
) -> Result<Target, Refusal> {
    let name = &bearer.subject.name;
    let revoked = |why: &str| RefusalReason::Revoked.because(format!("the certificate of {name} is revoked: {why}"));
    let deleted = || revoked("it was deleted from the hub; to add it again, join with a new token");
    let report = report.ok_or_else(deleted)?;
    let cluster = cluster.filter(|it| !it.is_deleting() && report.is_owned_by(&**it));
    let (uid, lease, refusal) = match (cluster, node.filter(|it| !it.is_deleting() && report.is_owned_by(&**it))) {
        (Some(it), _) => (it.id().into(), it.lease_seconds(), (!it.is_accepted()).then(|| not_accepted(name))),
        (_, Some(it)) => (it.id().into(), NODE_LEASE_SECONDS, (!it.is_approved()).then(|| not_approved(name))),
        _ => return Err(deleted()),
    };
    match refusal {
        _ if !report.identity.keys.contains(&bearer.key) => Err(revoked("another agent has taken its place")),
        Some(refusal) => Err(refusal),
        None => Ok(Target { uid, lease: Duration::from_secs(lease), report }),
    }
}

/// A refusal can end an agent, so it rests on the store itself and never on the cache.
pub async fn verify(shared: &Shared, bearer: &Bearer) -> Result<Target, Refusal> {
    let (tables, key) = (&shared.tables, Key::global(&bearer.subject.name));
    if let Ok(target) = judge(bearer, tables.clusters.get(&key), tables.nodes.get(&key), tables.reports.get(&key)) {
        return Ok(target);
    }
    Box::pin(async {
        match by_the_store(tables, bearer).await {
            Err(refusal)
                if refusal.reason == RefusalReason::Revoked
                    && forgotten::take_back(shared, bearer).await.map_err(unavailable)? =>
            {
                by_the_store(tables, bearer).await
            }
            judged => judged,
        }
    })
    .await
}

async fn by_the_store(tables: &Tables, bearer: &Bearer) -> Result<Target, Refusal> {
    let key = Key::global(&bearer.subject.name);
    let cluster = tables.clusters.fetch(&key).await.map_err(unavailable)?;
    let node = tables.nodes.fetch(&key).await.map_err(unavailable)?;
    judge(bearer, cluster, node, tables.reports.fetch(&key).await.map_err(unavailable)?)
}
