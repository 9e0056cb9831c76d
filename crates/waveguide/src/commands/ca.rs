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
    let is_retiring = match command {
        Ca::Status(format) => {
            show(&agents, &served, format.is_json());
            return Ok(agents.behind.is_empty());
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
    let home = if hub.info.is_embedded() { Home::Folder(folder?) } else { Home::Kubernetes(hub.client.clone()) };
    let mut stored = Stored::read(home).await?;
    ensure!(
        stored.fingerprints() == served,
        "the hub does not serve the CAs that are stored; restart it, or give its own --data-dir"
    );
    if is_retiring {
        stored.retire().await?;
        say!(
            "Retired the CA {}. Restart every hub. Tokens and kubeconfigs from before the rotation then fail.",
            short(&served[0])
        );
    } else {
        stored.add().await?;
        say!(
            "Added a CA. Restart every hub, and run `waveguide hub ca retire` once `waveguide hub ca status` exits with 0."
        );
    }
    Ok(true)
}

fn show(agents: &Agents, served: &[String], as_json: bool) {
    if as_json {
        return output::json(
            &json!({"cas": served, "moved": agents.moved.len(), "behind": agents.behind, "tooOld": agents.too_old}),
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
    if !agents.too_old.is_empty() {
        say!("warning: these agents are too old to change their CA: {}", some(&agents.too_old));
    }
}
