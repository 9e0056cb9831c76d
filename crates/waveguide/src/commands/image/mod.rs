//! `image`: the library, and signing.

pub mod add;
mod sign;
mod upload;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{Image, Rollout};
use waveguide_api::{Key, Object, clip};
use waveguide_image::bytes;

use super::delete;
use crate::cli::{self, Output};
use crate::connect::Hub;
use crate::output;

/// It shows only on a terminal.
fn bar(label: &'static str, total: u64) -> ProgressBar {
    let template = "{msg:12} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
    bar.with_message(label).with_finish(indicatif::ProgressFinish::AndClear)
}

pub async fn run(hub: impl AsyncFn() -> Result<Hub>, command: cli::Image) -> Result<()> {
    match command {
        cli::Image::Keygen { name } => sign::keygen(&name),
        cli::Image::Sign { file, key, facts } => sign::sign(&file, &key, &facts),
        cli::Image::Statement { file, facts } => sign::statement(&file, &facts),
        cli::Image::List(format) => list(&hub().await?, &format).await,
        cli::Image::Delete { names, output } => remove(&hub().await?, &names, &output).await,
        cli::Image::Add(flags) => {
            let (image, is_new) = add::add(&hub().await?, &flags).await?;
            if flags.output.is_json() {
                output::json(&image);
            } else {
                say!("{}", add::describe(&image, is_new));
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
        let users =
            Vec::from_iter(rollouts.iter().filter(|it| it.uses_image(image.name())).map(|it| it.key().to_string()));
        let (file, name) = (image.status.file.clone().unwrap_or_default(), image.name().to_owned());
        let state = match image.usable() {
            Err(why) if image.status.received > 0 => format!("{why}: {}", bytes(image.status.received)),
            Err(why) => why,
            Ok(_) if users.is_empty() => "ready".into(),
            Ok(_) => format!("in use by {}", output::some(&users)),
        };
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
