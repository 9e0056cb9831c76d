//! `image`: the library, and signing.

mod sign;

use anyhow::Result;
use serde_json::json;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{Image, Rollout};
use waveguide_api::{Key, Object, clip};
use waveguide_client::Hub;
use waveguide_client::images::{self, Wish};
use waveguide_image::bytes;

use super::delete;
use crate::cli::{self, Output};
use crate::output;

pub async fn run(hub: impl AsyncFn() -> Result<Hub>, command: cli::Image) -> Result<()> {
    match command {
        cli::Image::Keygen { name } => sign::keygen(&name),
        cli::Image::Sign { file, key, facts } => sign::sign(&file, &key, &facts),
        cli::Image::Statement { file, facts } => sign::statement(&file, &facts),
        cli::Image::List(format) => list(&hub().await?, &format).await,
        cli::Image::Delete { names, output } => remove(&hub().await?, &names, &output).await,
        cli::Image::Add(cli::AddImage { source, name, facts, signature, digest, output: format }) => {
            let wish = Wish { source, name, version: facts.version, boards: facts.boards, signature, digest };
            let (image, is_new) = images::add(&hub().await?, &wish).await?;
            if format.is_json() {
                output::json(&image);
            } else {
                say!("{}", images::describe(&image, is_new));
            }
            Ok(())
        }
    }
}

pub async fn remove(hub: &Hub, names: &[String], format: &Output) -> Result<()> {
    let mut doomed = Vec::new();
    for name in names {
        doomed.push((Kind::of::<Image>(), hub.need::<Image>(&Key::global(name)).await?.key()));
    }
    delete::remove(hub, doomed, format).await
}

async fn list(hub: &Hub, format: &Output) -> Result<()> {
    let (images, rollouts) = tokio::try_join!(hub.all::<Image>(), hub.all::<Rollout>())?;
    if format.is_json() {
        output::json(&json!({"items": images}));
        return Ok(());
    } else if images.is_empty() {
        say!("There is no image. `waveguide image add` adds one.");
    }
    let row = |image: &Image| {
        let (file, name) = (image.status.file.clone().unwrap_or_default(), image.name().to_owned());
        let state = images::state(image, &rollouts);
        let boards = if file.boards.is_empty() { "any".into() } else { file.boards.join(",") };
        let signed = if file.signature.is_empty() { "no" } else { "yes" }.into();
        let facts =
            [file.version, boards, file.format.to_string(), bytes(file.size), signed, clip(&file.digest, 12).into()];
        let facts = facts.map(|fact| if image.status.file.is_some() { fact } else { String::new() });
        [&[name], &facts[..], &[state]].concat()
    };
    output::table(
        &["name", "version", "boards", "format", "size", "signed", "sha-256", "state"],
        images.iter().map(row),
    );
    Ok(())
}
