//! Brings one Image's file onto the shelf: fetches it, reads what it is, and says so in the status.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use reqwest::Url;
use waveguide_api::resources::*;
use waveguide_api::validate::MAX_SIGNATURE_BYTES;
use waveguide_api::{Condition, Object, Time};
use waveguide_image::download::{Download, blocking};
use waveguide_image::{Failure, Fault, Throttle, bytes, crash, format, signature, web};

use super::Shelf;
use crate::Shared;

const ATTEMPTS: u32 = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
pub const DUPLICATE: &str = "Duplicate";

/// The status with this verdict. `None` is for work in progress.
pub fn judged(image: &Image, is_ready: Option<bool>, reason: &str, message: impl Into<String>) -> ImageStatus {
    let mut status = ImageStatus {
        conditions: image.status.conditions.clone(),
        file: image.status.file.clone(),
        observed_generation: image.metadata.generation,
        ..ImageStatus::default()
    };
    Condition::new("Ready", is_ready, reason, message).set(&mut status.conditions, Time::now());
    status
}

/// Writes nothing if the Image has been edited since. The keeper tries again whatever is not stored.
pub async fn publish(shared: &Shared, of: &Image, status: &ImageStatus) -> bool {
    let images = &shared.tables.images;
    match images.get(&of.key()).filter(|it| (it.id(), it.metadata.generation) == (of.id(), of.metadata.generation)) {
        Some(latest) => latest.status == *status || images.save_status(&latest, status).await.is_ok(),
        None => false,
    }
}

pub async fn run(shared: Arc<Shared>, shelf: Shelf, image: Arc<Image>) {
    let found = examine(&shared, &shelf, &image).await;
    let _turn = shared.library.shelving.lock().await;
    let status = found.and_then(|(path, file, pieces)| {
        if let Some(other) = shared.tables.images.all().iter().find(|it| it.id() != image.id() && clashes(it, &file)) {
            let is_same = other.status.file.as_ref().is_some_and(|it| it.digest == file.digest);
            if is_same {
                // The copy on the shelf may have rotted.
                shelve(&shelf, &path, &file.digest, &pieces)?;
            }
            let what = if is_same { "this very file".into() } else { format!("the version {} too", file.version) };
            let status = judged(&image, Some(false), DUPLICATE, format!("the Image {} has {what}", other.name()));
            return Ok(ImageStatus {
                duplicate_of: if is_same { other.name().into() } else { String::new() },
                ..status
            });
        }
        shelve(&shelf, &path, &file.digest, &pieces)?;
        crash::point("hub-shelved");
        let signed = if file.signature.is_empty() { "unsigned" } else { "signed" };
        let message = format!("{}, {}, {signed}", file.format, bytes(file.size));
        Ok(ImageStatus { file: Some(file), ..judged(&image, Some(true), "Stored", message) })
    });
    let is_resumable = status.as_ref().is_err_and(|it| it.fault.is_passing());
    let status = status.unwrap_or_else(|it| judged(&image, Some(false), &it.fault.to_string(), it.message));
    if publish(&shared, &image, &status).await && !is_resumable {
        _ = std::fs::remove_dir_all(shelf.tray(&image));
    }
}

/// Nodes know a slot that Waveguide did not write by its version, so no board may have two files of one version.
fn clashes(other: &Image, file: &ImageFile) -> bool {
    other.status.file.as_ref().is_some_and(|it| {
        let shares_board = file.boards.is_empty() || file.boards.iter().any(|board| it.may_suit(board));
        it.digest == file.digest || it.version == file.version && shares_board
    })
}

fn shelve(shelf: &Shelf, path: &Path, digest: &str, pieces: &[u8]) -> std::io::Result<()> {
    let mut list = tempfile::NamedTempFile::new_in(&shelf.0)?;
    std::io::Write::write_all(&mut list, pieces)?;
    list.persist(shelf.pieces(digest))?.sync_all()?;
    std::fs::rename(path, shelf.file(digest))?;
    std::fs::File::open(&shelf.0)?.sync_all()
}

/// Gives where the file is, what it is, and its pieces' hashes.
async fn examine(shared: &Shared, shelf: &Shelf, image: &Image) -> Result<(PathBuf, ImageFile, Vec<u8>), Failure> {
    let (spec, kept) = (&image.spec, image.status.file.as_ref().map(|file| &file.digest));
    let url = Url::parse(&spec.url).ok();
    let at_hand = [shelf.arrived(image), shelf.file(&spec.digest)].into_iter().find(|path| path.exists());
    let path = match (at_hand.filter(|_| !spec.digest.is_empty()), &url) {
        (Some(path), _) => path,
        (None, Some(url)) => fetch(shared, shelf, image, url).await?,
        (None, None) => return Err(Fault::NotFound.because("its file is gone; add it again")),
    };
    let (mut file, pieces) = {
        let path = path.clone();
        blocking(move || format::inspect(&path, |_| {})).await?
    };
    if !spec.digest.is_empty() && spec.digest != file.digest {
        return Err(Fault::DigestMismatch.because(format!("its SHA-256 is {}; add it again", file.digest)));
    } else if kept.is_some_and(|kept| *kept != file.digest) {
        return Err(Fault::DigestMismatch.because("an Image keeps its first file; add the new one under another name"));
    }
    format::complete(&mut file, &spec.version, &spec.boards, "the Image")?;
    let text = match url.filter(|_| spec.signature.is_empty()) {
        Some(url) => signature_beside(url).await?,
        None => spec.signature.clone(),
    };
    if !text.is_empty() {
        signature::attach(&mut file, &text)?;
    }
    format::check(&file)?;
    Ok((path, file, pieces.hashes))
}

/// Empty if the server has none. Some answer 403, or a page of their own, for a file that they lack.
async fn signature_beside(mut url: Url) -> Result<String, Failure> {
    url.set_path(&format!("{}.minisig", url.path()));
    let answer = tokio::time::timeout(Duration::from_secs(60), web::get(url, 0)).await;
    let answer = answer.unwrap_or_else(|_| Err(Fault::Unreachable.because("the server does not answer")))?;
    if answer.status.is_client_error() {
        return Ok(String::new());
    }
    match answer.collect(MAX_SIGNATURE_BYTES).await {
        Err(failure) if failure.fault != Fault::TooLarge => Err(failure),
        bytes => Ok(String::from_utf8(bytes.unwrap_or_default())
            .ok()
            .filter(|it| it.contains("comment:"))
            .unwrap_or_default()),
    }
}

async fn fetch(shared: &Shared, shelf: &Shelf, image: &Image, url: &Url) -> Result<PathBuf, Failure> {
    let (options, digest) = (&shared.library.options, Some(&*image.spec.digest).filter(|it| !it.is_empty()));
    let (path, progress) = (shelf.tray(image).join("download"), Mutex::new((0, None)));
    std::fs::create_dir_all(shelf.tray(image))?;
    if digest.is_none() {
        // Nothing would show that the server's file has changed since that part was fetched.
        _ = std::fs::remove_file(&path);
    }
    let download = Download {
        path: &path,
        size: None,
        digest,
        most: options.max_image_bytes,
        reserve: options.reserve,
        attempts: ATTEMPTS,
        throttle: &Throttle::new(None),
        progress: &|received, expected| *progress.lock() = (received, expected),
    };
    let report = async {
        loop {
            let (received, expected) = *progress.lock();
            let status = judged(image, None, "Downloading", format!("the hub has fetched {}", bytes(received)));
            publish(shared, image, &ImageStatus { received, expected: expected.unwrap_or(0), ..status }).await;
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    };
    tokio::select! {
        result = download.fetch(|from| web::get(url.clone(), from).boxed()) => result?,
        () = report => {}
    }
    Ok(path)
}
