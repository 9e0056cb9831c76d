//! Deleting the objects that a policy no longer covers.

use serde::{Deserialize, Serialize};
use waveguide_api::resources::{ObjectId, Prune};

use crate::cluster::{ApiError, Cluster, Failure, Read, group_of, meta};

/// An object that a template was last seen to cover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracked {
    pub object: ObjectId,
    pub uid: String,
    /// Whether the template created the object that has this UID.
    pub created: bool,
}

impl Tracked {
    /// A policy that moves to another version of a kind, or to its new group, still covers the object.
    pub fn is(&self, other: &Self) -> bool {
        let (a, b) = (&self.object, &other.object);
        self.uid == other.uid
            || (a.kind == b.kind && a.metadata == b.metadata && group_of(&a.api_version) == group_of(&b.api_version))
    }
}

#[derive(Default)]
pub struct Pruned {
    /// The objects that are still there.
    pub left: Vec<Tracked>,
    pub faults: Vec<String>,
    pub writes: Vec<Read>,
}

/// Deletes what `behavior` asks for, while `may_enforce` allows. The rest is left alone and forgotten.
pub async fn prune(
    cluster: &mut impl Cluster,
    objects: Vec<Tracked>,
    behavior: Option<Prune>,
    may_enforce: &(dyn Fn() -> bool + Sync),
) -> Pruned {
    let mut pruned = Pruned::default();
    for tracked in objects {
        let all = behavior == Some(Prune::DeleteAll);
        if !(all || (behavior == Some(Prune::DeleteIfCreated) && tracked.created)) {
            continue;
        }
        if let Err(error) = remove(cluster, &tracked, all, may_enforce, &mut pruned.writes).await {
            pruned.faults.push(format!("{} ({error})", tracked.object));
            pruned.left.push(tracked);
        }
    }
    pruned
}

async fn remove(
    cluster: &mut impl Cluster,
    tracked: &Tracked,
    any_uid: bool,
    may_enforce: &(dyn Fn() -> bool + Sync),
    writes: &mut Vec<Read>,
) -> Result<(), ApiError> {
    let ObjectId { api_version, kind, metadata } = &tracked.object;
    if !may_enforce() {
        return Ok(());
    }
    // A kind that is no longer served has no objects left.
    let Some(resource) = cluster.resource(api_version, kind, !metadata.namespace.is_empty()).await? else {
        return Ok(());
    };
    let at = Read::new(&resource, &metadata.namespace, &metadata.name);
    let live = cluster.get(&at).await?.filter(|live| any_uid || meta(live, "uid") == tracked.uid);
    let Some(live) = live.filter(|_| may_enforce()) else { return Ok(()) };
    if meta(&live, "deletionTimestamp").is_empty() {
        match cluster.delete(&at, meta(&live, "uid")).await {
            Err(error) if error.failure != Failure::NotFound => return Err(error),
            _ => writes.push(at.clone()),
        }
    }
    match cluster.get(&at).await? {
        Some(now) if meta(&now, "uid") == meta(&live, "uid") => {
            Err(Failure::Conflict.because("it is still terminating"))
        }
        _ => Ok(()),
    }
}
