//! Keeps every Image and the shelf in step, for as long as this hub decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_image::{Fault, crash};

use super::Shelf;
use super::intake::{self, judged, publish};
use super::swarms::Swarms;
use crate::Shared;

const INTERVAL: Duration = Duration::from_millis(250);
/// Between tries at a URL that failed, and at a status that could not be stored.
const REFETCH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);
const INTAKES_AT_ONCE: usize = 4;
/// What may be otherwise at the next try.
const PASSING: [Fault; 6] =
    [Fault::NotFound, Fault::Refused, Fault::Unreachable, Fault::Truncated, Fault::NoSpace, Fault::DiskError];

struct Intake {
    generation: Option<i64>,
    began: Instant,
    task: AbortOnDropHandle<()>,
}

struct Keeper {
    shared: Arc<Shared>,
    /// The latest for each Image, by UID.
    intakes: BTreeMap<String, Intake>,
    swarms: Swarms,
}

pub async fn keep(shared: Arc<Shared>) {
    let mut keeper = Keeper { intakes: BTreeMap::new(), swarms: Swarms::new(shared.clone()), shared };
    loop {
        let images = keeper.shared.tables.images.all();
        let is_wanted = |uid: &str, it: &Intake| {
            images
                .iter()
                .any(|image| (image.id(), image.metadata.generation) == (uid, it.generation) && !image.is_deleting())
        };
        keeper.intakes.retain(|uid, it| is_wanted(uid, it));
        for image in &images {
            if let Err(error) = keeper.tend(image).await {
                tracing::debug!(image = image.name(), %error, "cannot update an Image; retrying");
            }
        }
        keeper.swarms.keep_only(&images).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Keeper {
    async fn tend(&mut self, image: &Arc<Image>) -> anyhow::Result<()> {
        let (shared, mut finalizers) = (self.shared.clone(), image.metadata.finalizers.clone().unwrap_or_default());
        let is_held = finalizers.iter().any(|it| it == IMAGE_FINALIZER);
        if image.is_deleting() == is_held && (!is_held || self.remove(image).await?) {
            finalizers.retain(|it| it != IMAGE_FINALIZER);
            finalizers.extend((!is_held).then(|| IMAGE_FINALIZER.into()));
            shared.tables.images.amend(image, json!({"metadata": {"finalizers": finalizers}})).await?;
            return Ok(());
        }
        let last = self.intakes.get(image.id());
        if last.is_some_and(|it| !it.task.is_finished()) {
            return Ok(());
        }
        let shelf = match shared.library.shelf() {
            Ok(shelf) => shelf,
            Err(why) => return Ok(_ = publish(&shared, image, &judged(image, Some(false), "NoLibrary", why)).await),
        };
        let stored = image
            .status
            .file
            .as_ref()
            .filter(|it| shelf.file(&it.digest).exists() && shelf.pieces(&it.digest).exists());
        let (ready, has_arrived) = (image.readiness(), shelf.arrived(image).exists());
        let pause = match (ready.filter(|it| it.status != "Unknown" && it.reason != "NoLibrary"), stored) {
            _ if image.is_deleting() => return Ok(()),
            _ if has_arrived => RETRY,
            (Some(ready), Some(file)) if ready.is_true() => {
                let (tracker, magnet) = self.swarms.offer(&shelf, file).await.unwrap_or_default();
                return Ok(_ = publish(&shared, image, &ImageStatus { tracker, magnet, ..image.status.clone() }).await);
            }
            (Some(ready), _) if !ready.is_true() => {
                let twin = Some(&image.status.duplicate_of).filter(|name| !name.is_empty());
                let is_passing = !image.spec.url.is_empty() && PASSING.iter().any(|it| it.to_string() == ready.reason);
                match twin.is_some_and(|name| shared.tables.images.get(&Key::global(name)).is_none()) {
                    true => RETRY,
                    false if is_passing => REFETCH,
                    false => return Ok(()),
                }
            }
            _ => RETRY,
        };
        if image.spec.url.is_empty() && !has_arrived && !shelf.file(&image.spec.digest).exists() {
            let what = if image.status.file.is_some() { "is missing from the library" } else { "is not uploaded yet" };
            let message = format!("its file {what}; use `waveguide image add FILE --name {}`", image.name());
            publish(&shared, image, &judged(image, None, "AwaitingUpload", message)).await;
        } else if last.is_none_or(|it| it.began.elapsed() > pause)
            && self.intakes.values().filter(|it| !it.task.is_finished()).count() < INTAKES_AT_ONCE
        {
            let task = AbortOnDropHandle::new(tokio::spawn(intake::run(shared, shelf, image.clone())));
            self.intakes.insert(
                image.id().into(),
                Intake { generation: image.metadata.generation, began: Instant::now(), task },
            );
        }
        Ok(())
    }

    /// Removes a deleted Image's files, unless a rollout needs them. Says whether they are gone.
    async fn remove(&self, image: &Image) -> anyhow::Result<bool> {
        let (tables, library) = (&self.shared.tables, &self.shared.library);
        let is_used = |image: &Image| {
            tables.rollouts.all().iter().any(|it| it.status.started_at.is_some() && it.uses_image(image.name()))
        };
        if is_used(image) || !tables.rollouts.is_whole() || !tables.images.is_whole() {
            return Ok(false);
        }
        let (_turn, Ok(shelf)) = (library.shelving.lock().await, library.shelf()) else { return Ok(true) };
        let digest_of = |it: &Image| it.status.file.as_ref().map_or(&it.spec.digest, |file| &file.digest).clone();
        let digest = digest_of(image);
        // Two that leave together must not each leave the file to the other.
        let is_shared =
            tables.images.all().iter().any(|it| digest_of(it) == digest && (!it.is_deleting() || is_used(it)));
        clear(&shelf, image, Some(&*digest).filter(|it| !is_shared && waveguide_api::names::digest(it).is_ok()))?;
        crash::point("hub-unshelved");
        Ok(true)
    }
}

fn clear(shelf: &Shelf, image: &Image, digest: Option<&str>) -> std::io::Result<()> {
    let files = digest.into_iter().flat_map(|digest| [shelf.file(digest), shelf.pieces(digest)]);
    let results = files.map(std::fs::remove_file).chain([std::fs::remove_dir_all(shelf.tray(image))]);
    results.filter_map(Result::err).find(|error| error.kind() != std::io::ErrorKind::NotFound).map_or(Ok(()), Err)
}
