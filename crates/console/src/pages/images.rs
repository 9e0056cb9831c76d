//! The image library.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Body;
use futures::StreamExt;
use http::Method;
use maud::{Markup, html};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use waveguide_api::resources::{Image, Rollout};
use waveguide_api::validate::{image_text, web_address};
use waveguide_api::{Key, Object, names};
use waveguide_client::images::{self, Wish};
use waveguide_client::{explain, note, rest};
use waveguide_image::{bytes, signature, space};

use super::UPLOAD_PATH;
use crate::params::{Params, link};
use crate::ui::{self, Pager, Tone};
use crate::visit::{Page, Visit};

const PAGE: &str = "/upgrade/images";
/// What an upload leaves free where it passes through.
const RESERVE: u64 = 256 << 20;
const STALL: Duration = Duration::from_secs(60);

fn wish(form: &Params, source: String) -> Result<Wish> {
    let (version, boards) = (form.stated("version").map(String::from), form.names("boards"));
    version
        .iter()
        .chain(&boards)
        .try_for_each(|text| image_text(text))
        .map_err(|why| anyhow!("Version or boards: {why}"))?;
    let name = form.stated("name").map(String::from);
    name.iter().try_for_each(|name| names::dns_subdomain(name)).map_err(|why| anyhow!("Name: {why}"))?;
    Ok(Wish { source, name, version, boards, ..Wish::default() })
}

async fn add(visit: &Visit, wish: &Wish) -> Result<String> {
    let in_words = |error| anyhow!(explain(&error).replace("with --version, or as spec.version", "under Version"));
    let (image, is_new) = images::add(&visit.desk.hub, wish).await.map_err(in_words)?;
    note!("{}.", images::describe(&image, is_new));
    Ok(PAGE.into())
}

async fn receive(body: Body, path: &Path, size: u64) -> Result<()> {
    let (mut file, mut chunks, mut received) = (tokio::fs::File::create(path).await?, body.into_data_stream(), 0);
    while let Some(chunk) = tokio::time::timeout(STALL, chunks.next()).await.context("the upload has stalled")? {
        let chunk = chunk.context("the upload broke off")?;
        received += chunk.len() as u64;
        ensure!(received <= size, "the file is larger than the browser said");
        file.write_all(&chunk).await?;
    }
    ensure!(received == size, "the upload broke off");
    Ok(file.flush().await?)
}

/// The hub takes a file only for an Image that states its digest, so the file is kept here until that is known.
pub async fn upload(visit: &Visit, body: Body) -> Result<String> {
    visit.require::<Image>()?;
    let (form, folder) = (&visit.form, tempfile::Builder::new().prefix("waveguide-upload-").tempdir()?);
    let size = form.get("size").parse().ok().context("an upload needs JavaScript; `waveguide image add` does not")?;
    let name = form.get("file").replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    let path = folder
        .path()
        .join(Some(waveguide_api::clip(name.trim_matches('.'), 200)).filter(|it| !it.is_empty()).unwrap_or("image"));
    let wish = wish(form, path.display().to_string())?;
    space::check(folder.path(), size, RESERVE)
        .context("the console has no room for the file; TMPDIR sets its folder")?;
    receive(body, &path, size).await?;
    if form.stated("signature").is_some() {
        std::fs::write(images::signature_of(&path), form.exact("signature"))?;
    }
    let own = format!("{}/", folder.path().display());
    add(visit, &wish).await.map_err(|error| anyhow!("{}", explain(&error).replace(&own, "")))
}

pub async fn fetch(visit: &Visit) -> Result<String> {
    visit.require::<Image>()?;
    // Anything else would be read as a file of this machine.
    let url = visit.form.get("url");
    ensure!(url.contains("://") && web_address(url).is_ok(), "give an http:// or https:// URL, with no space in it");
    add(visit, &wish(&visit.form, url.into())?).await
}

pub async fn delete(visit: &Visit) -> Result<String> {
    visit.require::<Image>()?;
    let (hub, key) = (&visit.desk.hub, Key::global(visit.form.get("name")));
    ensure!(visit.snapshot.view.estate.images.contains_key(&key), "there is no such image");
    let user = hub.all::<Rollout>().await?.into_iter().find(|it| it.uses_image(&key.name));
    user.map_or(Ok(()), |it| Err(anyhow!("{} uses {key}; let it end, or abort it", it.key())))?;
    let options = json!({"preconditions": {"uid": visit.form.get("uid")}});
    rest::text(&hub.client, Method::DELETE, &rest::path::<Image>(&key), &options).await?;
    note!("{key} is deleted.");
    Ok(PAGE.into())
}

fn line(visit: &Visit, image: &Image) -> Markup {
    let state = images::state(image, visit.snapshot.view.estate.rollouts.values().map(|it| &**it));
    let is_refused = image.readiness().is_some_and(|it| it.status == "False");
    html! {
        tr id={ "row-" (image.name()) } {
            td.name { (image.name()) }
            @if let Some(file) = &image.status.file {
                td { (ui::short(&file.version, 120)) }
                td.wide { @if file.boards.is_empty() { "any" } @else { (ui::short(&file.boards.join(", "), 200)) } }
                td { (bytes(file.size)) }
                td {
                    @match signature::signer(file) {
                        Some(id) => { (Tone::Good.badge("Signed")) .muted { "by the key " (id) } },
                        None => (Tone::Warn.badge("Unsigned")),
                    }
                }
                td.wide { code title=(file.digest) { (waveguide_api::clip(&file.digest, 12)) } }
            } @else { td {} td.wide {} td {} td {} td.wide {} }
            td { span.tally {
                (match image.usable() { Ok(_) => Tone::Good, _ if is_refused => Tone::Bad, _ => Tone::Busy }.icon())
                (ui::prose(&state))
            } }
            td {
                @if visit.may::<Image>() { a.button.small href=(link(PAGE, &[("delete", image.name())])) { "Delete" } }
            }
        }
    }
}

pub fn page(visit: &Visit) -> Page {
    let stored = &visit.snapshot.view.estate.images;
    let mut all = Vec::from_iter(stored.values());
    all.sort_by_key(|it| std::cmp::Reverse(it.created()));
    let (pager, may) = (Pager::new(&visit.query, all.len(), Pager::ROWS), visit.may::<Image>());
    let field = |label, name, hint| ui::field(label, name, visit.refused.get(name), hint);
    let facts = html! {
        (field("Version", "version", "from the file or its signature"))
        (field("Boards", "boards", "likewise, or any"))
        (field("Name", "name", "from the file's"))
    };
    Page::new(
        "Upgrade Images",
        html! {
            (ui::subheading(("/upgrade", "Upgrade"), "Upgrade Images", html! {}, html! {
                a.button href="/upgrade" { "Close" }
            }))
            @if let Some(image) = stored.get(&Key::global(visit.query.get("delete"))).filter(|_| may) {
                section.panel.question #question role="alertdialog" aria-labelledby="asked" {
                    h2 #asked { (Tone::Warn.icon()) "Delete " (image.name()) "?" }
                    p { "The hub removes its file. A node that is FLASHED with it can no longer be committed." }
                    .actions {
                        (visit.button(
                            "/upgrade/images/delete",
                            &[("name", image.name()), ("uid", image.id())],
                            "primary danger",
                            "Delete the image",
                        ))
                        a.button href=(PAGE) autofocus { "Cancel" }
                    }
                }
            }
            @if all.is_empty() {
                (ui::empty(
                    "There is no image",
                    "An image is a raw file, a RAUC bundle or a Terragraph image. Nodes take it only with a \
                        signature, which `waveguide image sign` makes.",
                ))
            } @else { (ui::panel("Library", html! {
                .scroll { table.stacks {
                    thead { tr {
                        th { "Name" } th { "Version" } th.wide { "Boards" } th { "Size" } th { "Signature" }
                        th.wide { "SHA-256" }
                        th { "State" } th { span.unseen { "Actions" } }
                    } }
                    tbody { @for image in pager.of(&all) { (line(visit, image)) } }
                } }
                (pager.links())
            })) }
            @if may {
                form.panel.stack #upload method="post" action=(UPLOAD_PATH) data-keep {
                    (visit.fields(&[]))
                    h2 { "Upload an image" }
                    p.muted {
                        "Select the image together with its " code { ".minisig" }
                        " file, and the upload starts. The fields are only for what neither states; fill them in first."
                    }
                    .grid { (facts) }
                    .actions { label.button.primary { "Upload Binary" input.unseen #files type="file" multiple; } }
                    div #sending hidden { progress max="1" value="0" aria-label="Upload" {} p role="status" {} }
                }
                form.panel.stack #fetch method="post" action="/upgrade/images/fetch" data-keep {
                    (visit.fields(&[]))
                    h2 { "Or have the hub fetch one" }
                    .grid { (field("URL", "url", "https://")) (facts) }
                    .actions { button { "Fetch" } }
                }
            }
        },
    )
}
