//! Whether a certificate still speaks for its target.

use std::sync::Arc;

use waveguide_api::protocol::{Refusal, RefusalReason};
use waveguide_api::resources::{ManagedCluster, TargetReport};
use waveguide_api::{Key, Object};

use super::unavailable;
use crate::pki::Bearer;
use crate::table::Tables;

pub struct Target {
    pub cluster: Arc<ManagedCluster>,
    pub report: Arc<TargetReport>,
}

pub fn not_accepted(name: &str) -> Refusal {
    RefusalReason::NotAccepted.because(format!("the ManagedCluster {name} has spec.hubAcceptsClient set to false"))
}

fn judge(
    bearer: &Bearer,
    cluster: Option<Arc<ManagedCluster>>,
    report: Option<Arc<TargetReport>>,
) -> Result<Target, Refusal> {
    let name = &bearer.name;
    let revoked = |why: &str| RefusalReason::Revoked.because(format!("the certificate of {name} is revoked: {why}"));
    let target =
        cluster.zip(report).filter(|(cluster, report)| !cluster.is_deleting() && report.is_owned_by(&**cluster));
    match target {
        None => Err(revoked("the cluster was deleted from the hub; to add it again, join with a new token")),
        Some((_, report)) if !report.identity.keys.contains(&bearer.key) => {
            Err(revoked("another agent has taken its place"))
        }
        Some((cluster, _)) if !cluster.is_accepted() => Err(not_accepted(name)),
        Some((cluster, report)) => Ok(Target { cluster, report }),
    }
}

/// A refusal can end an agent, so it rests on the store itself and never on the cache.
pub async fn verify(tables: &Tables, bearer: &Bearer) -> Result<Target, Refusal> {
    let key = Key::global(&bearer.name);
    if let Ok(target) = judge(bearer, tables.clusters.get(&key), tables.reports.get(&key)) {
        return Ok(target);
    }
    let cluster = tables.clusters.fetch(&key).await.map_err(unavailable)?;
    judge(bearer, cluster, tables.reports.fetch(&key).await.map_err(unavailable)?)
}
