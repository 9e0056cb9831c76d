//! `tg upgrade`: Terragraph's commands, as Rollouts and Images. It keeps no state of its own.

pub mod config;
mod page;
mod preview;
mod requests;
mod server;
mod state;
mod translate;

use anyhow::{Result, bail};
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::{Image, ManagedNode};
use waveguide_client::Hub;
use waveguide_client::images::{self, Wish};
use waveguide_client::nodes;

use super::image;
use crate::cli::Output;
use crate::cli::tg::{Torrent, Upgrade};
use crate::output;

pub async fn run(hub: impl AsyncFn() -> Result<Hub>, command: Upgrade) -> Result<bool> {
    match command {
        Upgrade::LaunchServer { image, server_port, interface } => {
            server::serve(&image, &interface, server_port).await?
        }
        Upgrade::Node { names, request } => {
            let hub = &hub().await?;
            let all = hub.all::<ManagedNode>().await?;
            let nodes = names.iter().map(|name| nodes::called(&all, name)).collect::<Result<_>>()?;
            return requests::submit(hub, &all, nodes, request).await;
        }
        Upgrade::Network { exclude, request } => {
            let hub = &hub().await?;
            let all = hub.all::<ManagedNode>().await?;
            let excluded: Vec<_> =
                exclude.iter().map(|name| Ok(nodes::called(&all, name)?.name())).collect::<Result<_>>()?;
            let nodes = all.iter().filter(|it| it.is_approved() && !excluded.contains(&it.name())).collect();
            return requests::submit(hub, &all, nodes, request).await;
        }
        Upgrade::Abort { req_ids, all, reset_status } => {
            requests::abort(&hub().await?, &req_ids, all, reset_status).await?
        }
        Upgrade::Status(format) => state::nodes(&hub().await?, &format).await?,
        Upgrade::State(part) => state::show(&hub().await?, part).await?,
        Upgrade::Torrent(Torrent::AddImage { url }) => _ = add(&hub().await?, &url).await?,
        Upgrade::Torrent(Torrent::DelImage { name }) => delete(&hub().await?, &name).await?,
        Upgrade::Torrent(Torrent::ListImages(format)) => list(&hub().await?, &format).await?,
    }
    Ok(true)
}

async fn add(hub: &Hub, url: &str) -> Result<Image> {
    let (image, is_new) = images::add(hub, &Wish { source: url.into(), ..Wish::default() }).await?;
    say!("{}", images::describe(&image, is_new));
    Ok(image)
}

async fn delete(hub: &Hub, name: &str) -> Result<()> {
    let images = hub.all::<Image>().await?;
    let is_it =
        |it: &&Image| it.name() == name || it.status.file.as_ref().is_some_and(|file| file.version == name.trim());
    match &Vec::from_iter(images.iter().filter(is_it).map(|it| it.name().to_owned()))[..] {
        [] => bail!("there is no image {name:?}; `tg upgrade torrent list_images` lists them"),
        one @ [_] => image::remove(hub, one, &Output::TEXT).await,
        several => bail!("several images have that version; name one of {}", output::some(several)),
    }
}

async fn list(hub: &Hub, format: &Output) -> Result<()> {
    let images = hub.all::<Image>().await?;
    let ready = Vec::from_iter(images.iter().filter_map(|image| Some((image, image.usable().ok()?))));
    if format.is_json() {
        let items = ready.iter().map(|(image, file)| {
            json!({"name": file.version, "image": image.name(), "magnetUri": image.status.magnet, "md5": file.md5, "hardwareBoardIds": file.boards})
        });
        output::json(&json!({"images": Vec::from_iter(items)}));
        return Ok(());
    } else if ready.is_empty() {
        say!("There is no image. `tg upgrade torrent add_image -u URL` adds one.");
    }
    for (image, file) in ready {
        let magnet =
            if image.status.magnet.is_empty() { "none, as the hub runs no tracker" } else { &image.status.magnet };
        let boards = if file.boards.is_empty() { "any".into() } else { file.boards.join(",") };
        say!(
            "Name:   {}\nImage:  {}\nMagnet: {magnet}\nMD5:    {}\nBoards: {boards}\n",
            file.version,
            image.name(),
            file.md5
        );
    }
    Ok(())
}
