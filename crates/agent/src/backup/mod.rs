//! Backups of a cluster before a rollout changes it.
//!
//! Each is one folder, which gets its name only once all of it has been read back and checked.

mod etcd;
mod files;
mod objects;
mod shelf;

use std::path::PathBuf;

use anyhow::{Context, Result};
use waveguide_api::resources::{BackupOrder, Errand};
use waveguide_api::{Time, digest};
use waveguide_policy::{Cluster, Read, Resource, meta};

pub use etcd::Etcd;
pub use files::unpack;
pub use objects::{Change, Verb, changes, touched};
pub use shelf::{Backup, ETCD, FILES, Manifest, all};

use crate::errands::Progress;

#[derive(Clone)]
pub struct Settings {
    pub folder: PathBuf,
    /// How many of the latest are kept.
    pub keep: usize,
    pub etcd: Option<Etcd>,
    /// Files and folders, as the agent sees them.
    pub paths: Vec<PathBuf>,
}

/// What tells one cluster from another. Empty if the agent may not read it.
pub async fn cluster_id(cluster: &mut impl Cluster) -> String {
    let system = cluster.get(&Read::new(&Resource::namespaces(), "", "kube-system")).await.ok().flatten();
    meta(&system.unwrap_or_default(), "uid").into()
}

pub(crate) async fn take(
    errand: &Errand,
    order: &BackupOrder,
    cluster: &mut impl Cluster,
    settings: &Settings,
    progress: &Progress,
) -> Result<String> {
    let name = format!("{}-{}", errand.rollout.replace('/', "."), &digest(&errand.id)[..8]);
    let place = settings.folder.join(waveguide_api::clip(&name, 200));
    // After a restart, the one that was taken before the change must not be replaced.
    if !place.exists() {
        let work = shelf::begin(&settings.folder)?;
        progress.set("reading its objects");
        let saved = objects::read(&order.objects, cluster).await?;
        if let Some(etcd) = &settings.etcd {
            progress.set("taking a snapshot of etcd");
            etcd.snapshot(&work.path().join(ETCD)).await.context("cannot take a snapshot of etcd")?;
        }
        progress.set("writing and checking it");
        let manifest = Manifest {
            rollout: errand.rollout.clone(),
            taken_at: Time::now(),
            cluster: cluster_id(cluster).await,
            objects: saved.objects.len(),
            paths: settings.paths.clone(),
            ..Manifest::default()
        };
        let (settings, place) = (settings.clone(), place.clone());
        tokio::task::spawn_blocking(move || shelf::finish(work, manifest, &saved, &place, &settings)).await??;
    }
    let backup =
        tokio::task::spawn_blocking(move || Backup::open(&place).and_then(|it| it.check().map(|_| it))).await??;
    Ok(format!("{} holds {}", backup.folder.display(), backup.manifest.contents()))
}
