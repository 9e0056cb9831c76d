//! Adding an image. That ends with a ready Image, or leaves none behind.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::names::slug;
use waveguide_api::resources::*;
use waveguide_api::validate::{MAX_SIGNATURE_BYTES, web_address};
use waveguide_api::{Key, Object, clip, digest};
use waveguide_hub::{access, rest};
use waveguide_image::{format, signature};

use super::{inspect, signature_of, upload};
use crate::Hub;

/// How long the hub may take to look at a new Image.
const UPTAKE: Duration = Duration::from_secs(60);
/// How much later a magnet link comes, if the hub runs a tracker.
const MAGNET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Wish {
    /// A URL, or else a file of this machine.
    pub source: String,
    pub name: Option<String>,
    pub version: Option<String>,
    pub boards: Vec<String>,
    pub signature: Option<PathBuf>,
    pub digest: Option<String>,
}

fn read_signature(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|it| it.take(MAX_SIGNATURE_BYTES as u64).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {} as a .minisig file", path.display())).map(|_| text)
}

/// With the size, if it is a file to upload.
fn specify(wish: &Wish) -> Result<(ImageSpec, Option<u64>)> {
    let (path, wanted) = (Path::new(&wish.source), wish.digest.clone().unwrap_or_default());
    if wish.source.contains("://") {
        web_address(&wish.source)
            .map_err(|_| anyhow!("the hub fetches only http:// and https:// URLs, with no space in them"))?;
        let signature = wish.signature.as_deref().map(read_signature).transpose()?.unwrap_or_default();
        let (version, boards) = (wish.version.clone().unwrap_or_default(), wish.boards.clone());
        return Ok((ImageSpec { url: wish.source.clone(), digest: wanted, version, boards, signature }, None));
    }
    let mut file = inspect(path, wish.version.as_deref(), &wish.boards)?;
    ensure!(wanted.is_empty() || wanted == file.digest, "{} has the SHA-256 {}", path.display(), file.digest);
    if let Some(beside) = wish.signature.clone().or_else(|| Some(signature_of(path)).filter(|it| it.exists())) {
        signature::attach(&mut file, &read_signature(&beside)?).with_context(|| beside.display().to_string())?;
    }
    format::check(&file).with_context(|| path.display().to_string())?;
    let ImageFile { digest, size, version, boards, signature, .. } = file;
    Ok((ImageSpec { url: String::new(), digest, version, boards, signature }, Some(size)))
}

fn free_name(source: &str, images: &[Image]) -> String {
    let file = source.split(['?', '#']).next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let ends = [".gz", ".xz", ".zst", ".bz2", ".tgz", ".tar", ".bin", ".img", ".raucb"];
    let stem = slug(ends.iter().fold(file, |name, end| name.strip_suffix(end).unwrap_or(name)));
    let stem = if stem.is_empty() { "image" } else { clip(&stem, 56).trim_end_matches('-') };
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| images.iter().all(|it| it.name() != name)).unwrap_or_default()
}

async fn amend(hub: &Hub, image: &Image, patch: Value) -> Result<Image> {
    Ok(rest::call(&hub.client, Method::PATCH, &rest::path::<Image>(&image.key()), &patch).await?)
}

/// Waits for the hub's verdict on this generation or a later one.
async fn judged(hub: &Hub, written: &Image) -> Result<Image> {
    let (mut bar, mut looked_at) = (None, Instant::now());
    loop {
        let image: Image = hub.need(&written.key()).await?;
        match image.readiness() {
            Some(ready) if ready.is_true() && image.status.magnet.is_empty() && looked_at.elapsed() < MAGNET => {}
            Some(ready) if ready.status != "Unknown" => return Ok(image),
            Some(_) => looked_at = Instant::now(),
            _ => ensure!(
                looked_at.elapsed() < UPTAKE,
                "no hub has looked at the Image {}; is one running?",
                image.name()
            ),
        }
        if image.status.received > 0 {
            let total = image.status.expected.max(image.status.received);
            let bar = bar.get_or_insert_with(|| {
                let bar = super::bar("Hub fetching", total).with_position(image.status.received);
                // What came before this look would count as having taken no time.
                bar.tick();
                bar.reset_eta();
                bar
            });
            bar.set_length(total);
            bar.set_position(image.status.received);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn verdict(image: Image) -> Result<Image> {
    match image.readiness().filter(|it| !it.is_true()) {
        Some(refusal) => bail!("{}: {}", refusal.reason, refusal.message),
        None => Ok(image),
    }
}

/// A file that the library has already may come with a new signature.
async fn sign_anew(hub: &Hub, image: Image, signature: &str) -> Result<Image> {
    if signature.is_empty() || image.status.file.as_ref().is_some_and(|it| it.signature == signature) {
        return Ok(image);
    }
    let mut file = image.status.file.clone().unwrap_or_default();
    signature::attach(&mut file, signature)
        .with_context(|| format!("the Image {} has this file; delete it first", image.name()))?;
    verdict(judged(hub, &amend(hub, &image, json!({"spec": {"signature": signature}})).await?).await?)
}

async fn set_ticket(hub: &Hub, image: &Image, ticket: Option<String>) -> Result<Image> {
    amend(hub, image, json!({"metadata": {"annotations": {UPLOAD_TICKET: ticket}}})).await
}

/// Mends a copy that has rotted on the hub.
async fn replace_file(hub: &Hub, image: &Image, path: &str, size: u64) -> Result<()> {
    let (secret, file) = (access::secret()?, image.status.file.clone().unwrap_or_default());
    amend(hub, image, json!({"spec": {"digest": file.digest}})).await?;
    set_ticket(hub, image, Some(digest(&secret))).await?;
    let sent = upload::upload(hub, image.name(), &secret, Path::new(path), size).await;
    let image = set_ticket(hub, image, None).await?;
    sent.and(judged(hub, &image).await.and_then(verdict).map(drop))
}

/// Says whether the Image is new.
pub async fn add(hub: &Hub, wish: &Wish) -> Result<(Image, bool)> {
    let ((spec, size), images) = (specify(wish)?, hub.all::<Image>().await?);
    let digest_of = |it: &Image| it.status.file.as_ref().map_or(it.spec.digest.clone(), |file| file.digest.clone());
    let is_same = |it: &&Image| !spec.digest.is_empty() && digest_of(it) == spec.digest;
    let earlier = match &wish.name {
        Some(name) => images.iter().find(|it| it.name() == name),
        None => images.iter().filter(is_same).max_by_key(|it| it.usable().is_ok()),
    };
    if let Some(image) = earlier.filter(|it| it.status.file.is_some()) {
        let is_same = is_same(&image) || spec.digest.is_empty() && image.spec.url == spec.url;
        ensure!(is_same, "the Image {} has another file; choose another --name, or delete it", image.name());
        if let Ok(file) = image.usable() {
            format::complete(&mut file.clone(), &spec.version, &spec.boards, "this command")
                .with_context(|| format!("the Image {} has this file; delete it first", image.name()))?;
            let image = sign_anew(hub, image.clone(), &spec.signature).await?;
            if let Some(size) = size {
                replace_file(hub, &image, &wish.source, size).await?;
            }
            return Ok((image, false));
        }
    }
    let (secret, signature) = (access::secret()?, spec.signature.clone());
    let name = || wish.name.clone().unwrap_or_else(|| free_name(&wish.source, &images));
    let mut image = earlier.cloned().unwrap_or_else(|| Image::at(&Key::global(name())));
    image.spec = spec;
    image.metadata.annotations.get_or_insert_default().insert(UPLOAD_TICKET.into(), digest(&secret));
    let image = rest::save(&hub.client, &image).await?;
    let outcome = async {
        if let Some(size) = size {
            upload::upload(hub, image.name(), &secret, Path::new(&wish.source), size).await?;
        }
        judged(hub, &image).await
    };
    let outcome = outcome.await;
    if earlier.is_none() && !outcome.as_ref().is_ok_and(|it| it.usable().is_ok()) {
        _ = rest::call::<Value>(&hub.client, Method::DELETE, &rest::path::<Image>(&image.key()), &json!({})).await;
    } else {
        _ = set_ticket(hub, &image, None).await;
    }
    match outcome? {
        refused if wish.name.is_none() && !refused.status.duplicate_of.is_empty() => {
            Ok((sign_anew(hub, hub.need(&Key::global(&refused.status.duplicate_of)).await?, &signature).await?, false))
        }
        image => Ok((verdict(image).context("the image was not added")?, true)),
    }
}

pub fn describe(image: &Image, is_new: bool) -> String {
    let (file, details) = (image.status.file.clone().unwrap_or_default(), image.readiness().map(|it| &*it.message));
    if file.signature.is_empty() {
        note!("warning: it has no signature, so only nodes with allowUnsigned take it; see `waveguide image sign`");
    }
    let verb = if is_new { "added" } else { "was there already" };
    format!("image/{} {verb}: version {}, {}", image.name(), file.version, details.unwrap_or_default())
}
