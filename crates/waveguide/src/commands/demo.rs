//! `demo`: the real hub, agents and commands, with simulated clusters, on loopback.

use std::time::Duration;

use anyhow::{Context, Result};
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, yaml};
use waveguide_client::Hub;
use waveguide_hub::Backend;
use waveguide_hub::folder::ADMIN_KUBECONFIG;
use waveguide_sim::Simulated;

use super::{apply, console, plan, rollout, serve, status, token, watch, why};
use crate::cli::{self, Logging, Output, Server};
use crate::connect;
use crate::files::Source;

const MESH: &str = include_str!("../../../../examples/mesh.yaml");
const POLICY: &str = include_str!("../../../../examples/policy.yaml");
const ROLLOUT: &str = include_str!("../../../../examples/rollout.yaml");
/// It refuses every change.
const STUCK: &str = "peak";

pub async fn run(exit: bool) -> Result<bool> {
    let stop = serve::begin(&Logging { log_format: Some("text".into()) }, "error")?;
    let folder =
        tempfile::Builder::new().prefix("waveguide-demo-").tempdir().context("cannot make a temporary folder")?;
    let options = waveguide_hub::Options {
        backend: Backend::Embedded(folder.path().into()),
        listen: ([127, 0, 0, 1], 0).into(),
        advertise: Vec::new(),
        certificate_lifetime: Duration::from_secs(86_400),
        min_epoch: 0,
        source_crs: None,
    };
    let running = waveguide_hub::Hub::start(options, stop.clone()).await?;
    let kubeconfig = folder.path().join(ADMIN_KUBECONFIG);
    let server = Server { kubeconfig: Some(kubeconfig.clone()), context: None };
    let (config, listen) = (connect::needed_config(&server).await?, ([127, 0, 0, 1], 0).into());
    let mut link =
        waveguide_console::start(waveguide_console::Options { config, listen, tls: None }, stop.clone()).await?;
    console::tell_link(&link);
    let went_well = stop.run_until_cancelled(stage(server)).await;
    if !exit && matches!(went_well, Some(Ok(_))) {
        say!("\nThe hub and the simulated fleet are still running. In another terminal, try:");
        say!("  export KUBECONFIG={}\n  kubectl get clusters,budgets,rollouts", kubeconfig.display());
        say!("  waveguide rollout rollback time-servers\nCtrl-C ends the demo and removes its files.");
        console::tell_link(&link);
        link.mark_unchanged();
        stop.run_until_cancelled(console::tell_later_links(link)).await;
    }
    stop.cancel();
    running.finished().await?;
    went_well.unwrap_or(Ok(false))
}

async fn stage(server: Server) -> Result<bool> {
    let hub = connect::hub(&server).await?;
    say!("The fleet in this demo is simulated: a mesh of clusters that exist only in memory, and {STUCK} is broken.");
    say!("The hub, the agents, their TLS connections and the policy code are real.");
    step("Declare the sites, the links and a budget", "apply -f examples/mesh.yaml");
    declare(&server, MESH).await?;
    let clusters = hub.all::<ManagedCluster>().await?;
    let fleet = (0..).zip(&clusters).map(|(index, cluster)| Simulated {
        name: cluster.name().into(),
        delay: Duration::from_millis(900 + index % 4 * 250),
        stuck: cluster.name() == STUCK,
        ..Simulated::default()
    });
    let spec = JoinTokenSpec { expires_at: Some(Time::now().plus(600)), ..Default::default() };
    let options =
        waveguide_agent::Options { token: Some(token::issue(&hub, spec).await?), direct: true, ..Default::default() };
    tokio::spawn(waveguide_sim::run(fleet.collect(), options));

    step("Declare what every cluster should be", "apply -f examples/policy.yaml");
    declare(&server, POLICY).await?;
    let key = Key::new("default", "time-servers");
    until::<Policy>(&hub, &key, |policy| policy.status.counts.non_compliant == clusters.len()).await?;
    step("See the drift. Nothing has been changed", "status");
    status::run(&hub, None, Output::TEXT).await?;

    step(
        "Declare a rollout, paused, and see what it would do",
        "apply -f examples/rollout.yaml && waveguide plan time-servers",
    );
    declare(&server, ROLLOUT).await?;
    plan::run(&server, cli::Plan { name: Some(key.name.clone()), ..Default::default() }).await?;
    step("Run it", "rollout resume time-servers && waveguide rollout status --watch time-servers");
    rollout::tell(&hub, hub.need(&key).await?, Command::Resume, &Output::TEXT).await?;
    watch::follow(&hub, &key, false).await?;
    step(
        "One cluster failed. That is within maxFailures, so the rest went on, and the rollout says so",
        &format!("why {STUCK}"),
    );
    why::run(&hub, STUCK.into(), Output::TEXT).await?;

    let status = hub.need::<Rollout>(&key).await?.status;
    Ok(status.counts.done == clusters.len() - 1
        && status.failures.keys().eq([STUCK])
        && status.phase == Some(RolloutPhase::Failed))
}

fn step(title: &str, command: &str) {
    say!("\n# {title}.\n$ waveguide {command}");
}

async fn declare(server: &Server, text: &str) -> Result<()> {
    let sources = yaml::read(text.as_bytes())?.into_iter().map(|document| Source::new("examples", document));
    let flags = cli::Apply {
        files: Default::default(),
        building: Default::default(),
        namespace: None,
        dry_run: false,
        strict: true,
        output: Output::TEXT,
    };
    apply::run(server, sources.collect(), flags).await
}

async fn until<T: waveguide_api::Object>(hub: &Hub, key: &Key, holds: impl Fn(&T) -> bool) -> Result<()> {
    for _ in 0..1200 {
        if holds(&hub.need(key).await?) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    anyhow::bail!("the simulated fleet did not report within a minute")
}
