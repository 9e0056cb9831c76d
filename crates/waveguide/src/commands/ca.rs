//! `hub ca`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use waveguide_api::Object;
use waveguide_api::resources::TargetReport;
use waveguide_client::Hub;
use waveguide_hub::folder::ADMIN_KUBECONFIG;
use waveguide_hub::rest;
use waveguide_hub::upkeep::ca::{Home, Stored, fingerprints, short};

use crate::cli::{Ca, Server};
use crate::connect;
use crate::output::{self, some};

const RESTART: &str = "the hub does not serve the CAs that are stored; restart it";

#[derive(Default)]
struct Agents {
    /// Those that last connected under the newest CA, and the others.
    moved: Vec<String>,
    behind: Vec<String>,
    /// These cannot change their CA.
    too_old: Vec<String>,
}

async fn agents(hub: &Hub) -> Result<Agents> {
    let (mut all, is_only) = (Agents::default(), fingerprints(&hub.info.ca).len() == 1);
    rest::each(&hub.client, &TargetReport::path("", ""), |report: TargetReport| {
        let ca = &report.connection.ca;
        let has_moved = ca == short(&hub.info.ca_fingerprint) || ca.is_empty() && is_only;
        if has_moved { &mut all.moved } else { &mut all.behind }.push(report.name().into());
        all.too_old.extend(report.observed.agent_version.starts_with("0.1.").then(|| report.name().into()));
        Ok(())
    })
    .await?;
    Ok(all)
}

pub async fn run(server: &Server, folder: Result<PathBuf>, command: Ca) -> Result<bool> {
    let own = folder
        .as_ref()
        .ok()
        .map(|it| it.join(ADMIN_KUBECONFIG))
        .filter(|it| it.exists() && server.kubeconfig.is_none());
    let server = Server { kubeconfig: own.or(server.kubeconfig.clone()), context: server.context.clone() };
    let hub = connect::hub(&server).await?.with_agents("hub ca")?;
    let (agents, served) = (agents(&hub).await?, fingerprints(&hub.info.ca));
    let home = if hub.info.is_embedded() { folder.map(Home::Folder) } else { Ok(Home::Kubernetes(hub.client.clone())) };
    // The status needs no right to read the keys.
    let stored = async { Stored::read(home?).await }.await;
    let needs_restart = stored
        .as_ref()
        .is_ok_and(|it| it.fingerprints() != served && it.fingerprints().iter().any(|ca| served.contains(ca)));
    let is_retiring = match command {
        Ca::Status(format) => {
            show(&agents, &served, needs_restart, format.is_json());
            return Ok(agents.behind.is_empty() && !needs_restart);
        }
        Ca::Rotate { force } => {
            ensure!(
                force || agents.too_old.is_empty(),
                "these agents are too old to change their CA: {}; upgrade them first",
                some(&agents.too_old)
            );
            false
        }
        Ca::Retire { force } => {
            ensure!(
                force || agents.behind.is_empty() || served.len() == 1,
                "these agents have not connected under the new CA: {}; wait for them, or give --force and then a --replace token to each",
                some(&agents.behind)
            );
            true
        }
    };
    let mut stored = stored?;
    ensure!(!needs_restart, RESTART);
    ensure!(stored.fingerprints() == served, "this data folder is another hub's; give the hub's own --data-dir");
    if is_retiring {
        stored.retire().await?;
        say!(
            "Retired the CA {}. Restart every hub. Tokens and kubeconfigs that were made before the hub served the new CA then fail.",
            short(&served[0])
        );
    } else {
        stored.add().await?;
        say!(
            "Added a CA. Restart every hub before you make a token or a credential. Run `waveguide hub ca retire` once `waveguide hub ca status` exits with 0."
        );
    }
    Ok(true)
}

fn show(agents: &Agents, served: &[String], needs_restart: bool, as_json: bool) {
    if as_json {
        return output::json(
            &json!({"cas": served, "moved": agents.moved.len(), "behind": agents.behind, "tooOld": agents.too_old, "needsRestart": needs_restart}),
        );
    }
    let row = |ca: &str, state: &str, names: &[String]| {
        vec![short(ca).into(), state.into(), names.len().to_string(), some(names)]
    };
    let old = match served {
        [old, _] => Some(row(old, "old", &agents.behind)),
        _ => (!agents.behind.is_empty()).then(|| row("", "retired", &agents.behind)),
    };
    output::table(
        &["ca", "state", "agents", "names"],
        served.last().map(|ca| row(ca, "issuing", &agents.moved)).into_iter().chain(old),
    );
    needs_restart.then(|| say!("warning: {RESTART}"));
    if !agents.too_old.is_empty() {
        say!("warning: these agents are too old to change their CA: {}", some(&agents.too_old));
    }
}
