//! `hub backup`, `hub restore` and `hub migrate`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::resources::RESTORED_WINDOW;
use waveguide_client::Hub;
use waveguide_hub::upkeep;

use super::ca;
use crate::cli::{self, Output, Server, Upkeep};
use crate::{connect, output};

fn tell(format: &Output, document: Value, text: String) {
    if format.is_json() { output::json(&document) } else { say!("{text}") }
}

pub async fn run(server: &Server, flags: cli::Hub) -> Result<bool> {
    let serves =
        flags.listen.is_some() || !flags.advertise.is_empty() || flags.ocm || flags.in_cluster || flags.min_epoch > 0;
    ensure!(!serves, "this command serves nothing; give it only --data-dir and --kubeconfig");
    let folder = flags.data_dir.or_else(connect::default_data_dir).context("HOME is not set; give --data-dir");
    let only_embedded = "on the Kubernetes store, back up and restore etcd, and then run `hub restore --taken-at TIME`";
    match flags.upkeep.context("name a command")? {
        Upkeep::Backup { file, no_images, output } => {
            ensure!(
                server.kubeconfig.is_none(),
                "this reads a data folder, and takes no --kubeconfig; {only_embedded}"
            );
            let taken = upkeep::backup(&folder?, &file, !no_images)?;
            let text =
                format!("Wrote {}, as of {}. It holds the CA's key and every Secret.", file.display(), taken.taken_at);
            tell(
                &output,
                json!({"file": file.to_string_lossy(), "takenAt": taken.taken_at, "files": taken.files}),
                text,
            );
        }
        Upkeep::Restore { file: Some(file), replace, output, .. } => {
            ensure!(
                server.kubeconfig.is_none(),
                "a file goes into a data folder, and takes no --kubeconfig; {only_embedded}"
            );
            let (taken, aside) = upkeep::restore(&file, folder?, replace).await?;
            tell_restored(&output, taken.taken_at, aside);
        }
        Upkeep::Restore { taken_at, output, .. } => {
            let taken_at = taken_at.context("give a file, or --taken-at")?;
            if server.kubeconfig.is_some() {
                let hub = Hub::reach(connect::needed_config(server).await?).await?.with_agents("hub restore")?;
                ensure!(!hub.is_running().await, "a hub is running on this store; stop every one first");
                upkeep::recover(&hub.client, taken_at).await?;
            } else {
                upkeep::recover_folder(folder?, taken_at).await?;
            }
            tell_restored(&output, taken_at, None);
        }
        Upkeep::Migrate(output) => {
            ensure!(server.kubeconfig.is_some(), "give the API server to move to with --kubeconfig");
            let began = Time::now();
            let counts = upkeep::migrate(folder?, &connect::cluster(server).await?).await?;
            let text = format!(
                "Moved {} objects and the CA, as of {began}. Start the hub with --kubeconfig, at an address that the agents know, and issue \
                 credentials anew.",
                counts.values().sum::<usize>()
            );
            tell(&output, json!({"objects": counts, "takenAt": began}), text);
        }
        Upkeep::Ca(command) => return ca::run(server, folder, command).await,
    }
    Ok(true)
}

fn tell_restored(format: &Output, taken_at: Time, aside: Option<PathBuf>) {
    let earlier = aside.as_ref().map(|it| format!(" The earlier data is in {}.", it.display())).unwrap_or_default();
    let text = format!(
        "The store is back at {taken_at}.{earlier}\nStart the hub. Agents come back and report, but get no orders yet.\n\
         Apply what has been declared since, and then run: waveguide delete window {RESTORED_WINDOW}"
    );
    tell(format, json!({"takenAt": taken_at, "replaced": aside.map(|it| it.display().to_string())}), text);
}
