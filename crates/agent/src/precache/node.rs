//! Pre-caching on one node: the check of its space, and the pulls.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use waveguide_api::clip;
use waveguide_image::bytes;
use waveguide_olm::registry::{Access, Login, Mirror};

use super::cri::Runtime;

const ATTEMPTS: u32 = 10;
/// What a registry says when trying again will not help. Such a pull is tried only twice.
const REFUSALS: [&str; 7] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "unauthorized",
    "denied",
    "authorization failed",
    "invalid reference",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub images: Vec<String>,
    pub mirrors: Vec<Mirror>,
    pub logins: Vec<Login>,
    /// The bytes that must be free below the threshold. `None` checks nothing.
    pub space: Option<u64>,
    /// The percentage of the disk above which the kubelet removes unused images.
    pub threshold: u64,
    pub pulls: usize,
}

/// `root` is where the node's files are seen. `count` is told how many images are there, and why a pull has just failed.
pub async fn pull_all(
    task: &Task,
    socket: &Path,
    root: &Path,
    count: &(impl Fn(usize, Option<&str>) + Sync),
) -> Result<()> {
    let runtime = Runtime::connect(socket).await?;
    // CRI-O has the cluster's mirrors in its own settings, and keeps an image under the name that pods use.
    let mirrors = if runtime.name == "cri-o" { Vec::new() } else { task.mirrors.clone() };
    let (access, mut missing) = (Access { mirrors, ..Access::default() }, Vec::new());
    for image in &task.images {
        let (places, mut is_there) =
            (access.places(image).map_err(|fault| anyhow!(fault.message))?, runtime.has(image).await?);
        for place in &places {
            is_there = is_there || runtime.has(&place.whole()).await?;
        }
        let logins = |place| access.logins_for(place, &task.logins);
        missing.extend((!is_there).then(|| (image, Vec::from_iter(places.iter().map(|it| (it.whole(), logins(it)))))));
    }
    let done = AtomicUsize::new(task.images.len() - missing.len());
    count(done.load(Ordering::Relaxed), None);
    let store = runtime.store().await?;
    let check = |needed| check_space(root, &store, needed, task.threshold);
    task.space.filter(|_| !missing.is_empty()).map_or(Ok(()), check)?;
    let pulls = Vec::from_iter(missing.iter().map(async |(image, places)| {
        let complain = |cause: &str| {
            tracing::warn!(image, cause, "a pull failed; trying again");
            count(done.load(Ordering::Relaxed), Some(&format!("{image}: {cause}")));
        };
        pull(&runtime, places, complain).await.with_context(|| format!("cannot pull {image}"))?;
        count(done.fetch_add(1, Ordering::Relaxed) + 1, None);
        anyhow::Ok(())
    }));
    futures::stream::iter(pulls).buffer_unordered(task.pulls.max(1)).try_collect::<()>().await?;
    task.space.map_or(Ok(()), |_| check(0).context("the kubelet would remove the images again"))
}

async fn pull(runtime: &Runtime, places: &[(String, Vec<Login>)], complain: impl Fn(&str)) -> Result<()> {
    let mut attempt = 0;
    loop {
        let mut faults = Vec::new();
        for (name, logins) in places {
            let mut first = None;
            for login in logins.iter().map(Some).chain([None]) {
                match runtime.pull(name, login).await {
                    Ok(()) => return Ok(()),
                    Err(error) => _ = first.get_or_insert(error.to_string()),
                }
            }
            faults.extend(first);
        }
        attempt += 1;
        let is_refused = faults.iter().all(|fault| REFUSALS.iter().any(|it| fault.to_lowercase().contains(it)));
        // The runtime's message begins with the image's name, twice over, and ends with the cause.
        let causes = faults.iter().map(|fault| clip(fault.rsplit("\": ").next().unwrap_or(fault), 300));
        let cause = Vec::from_iter(causes).join("; ");
        ensure!(attempt < if is_refused { 2 } else { ATTEMPTS }, "{cause}");
        complain(&cause);
        tokio::time::sleep(Duration::from_secs(30.min(1 << (attempt - 1)))).await;
    }
}

fn check_space(root: &Path, store: &Path, needed: u64, threshold: u64) -> Result<()> {
    let seen = root.join(store.strip_prefix("/").unwrap_or(store));
    let stats =
        rustix::fs::statvfs(&seen).with_context(|| format!("cannot see how much room {} has", store.display()))?;
    let [size, free] = [stats.f_blocks, stats.f_bavail].map(|blocks| blocks.saturating_mul(stats.f_frsize));
    let room = free.checked_sub(size / 100 * (100 - threshold.min(100)));
    ensure!(room.is_some(), "{} is more than {threshold}% full, which is the kubelet's threshold", store.display());
    ensure!(
        room >= Some(needed),
        "{} has {} free below the kubelet's threshold of {threshold}%, and spaceRequired is {}",
        store.display(),
        bytes(room.unwrap_or(0)),
        bytes(needed)
    );
    Ok(())
}
