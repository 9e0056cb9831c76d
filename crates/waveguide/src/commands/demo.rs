//! `demo`: the real hub, agents and commands, with simulated clusters, on loopback.

use std::time::Duration;

use anyhow::{Context, Result};
use waveguide_api::resources::*;
use waveguide_api::{Key, Time, yaml};
use waveguide_hub::Backend;
use waveguide_hub::folder::ADMIN_KUBECONFIG;

use super::{apply, diff, rollout, serve, status, token};
use crate::cli::{self, Logging, Output, Server};
use crate::connect::{self, Hub};
use crate::files::Source;

const CLUSTERS: u32 = 9;
const POLICY: &str = include_str!("../../../../examples/policy.yaml");
const UPGRADE: &str = include_str!("../../../../examples/upgrade.yaml");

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
    };
    let running = waveguide_hub::Hub::start(options, stop.clone()).await?;
    let kubeconfig = folder.path().join(ADMIN_KUBECONFIG);
    let went_well =
        stop.run_until_cancelled(stage(Server { kubeconfig: Some(kubeconfig.clone()), context: None })).await;
    if !exit && matches!(went_well, Some(Ok(_))) {
        say!("\nThe hub and the simulated fleet are still running. In another terminal, try:");
        say!(
            "  export KUBECONFIG={}\n  kubectl get clusters,policies,cgu\nCtrl-C ends the demo and removes its files.",
            kubeconfig.display()
        );
        stop.cancelled().await;
    }
    stop.cancel();
    running.finished().await?;
    went_well.unwrap_or(Ok(false))
}

async fn stage(server: Server) -> Result<bool> {
    let hub = connect::hub(&server).await?;
    say!("The fleet in this demo is simulated: {CLUSTERS} clusters that exist only in memory.");
    say!("The hub, the agents, their TLS connections and the policy code are real.");
    let spec = JoinTokenSpec { expires_at: Some(Time::now().plus(600)), ..Default::default() };
    let options =
        waveguide_agent::Options { token: Some(token::issue(&hub, spec).await?), direct: true, ..Default::default() };
    let mut fleet = serve::numbered("sim", CLUSTERS);
    (0..).zip(&mut fleet).for_each(|(index, cluster)| cluster.delay = Duration::from_millis(900 + index % 4 * 350));
    tokio::spawn(waveguide_sim::run(fleet, options));

    step("Declare what every site should be", "apply -f examples/policy.yaml");
    declare(&server, POLICY).await?;
    let key = Key::new("default", "time-servers");
    until::<Policy>(&hub, &key, |policy| policy.status.counts.non_compliant == CLUSTERS as usize).await?;
    step("See the drift. Nothing has been changed", "status");
    status::run(&hub, None, Output::TEXT).await?;
    step("See what a fix would do", "diff sim-1");
    diff::run(
        &hub,
        cli::Diff { clusters: vec!["sim-1".into()], selector: None, policy: Vec::new(), output: Output::TEXT },
    )
    .await?;

    step("Plan a rollout: one canary, then batches of four", "apply -f examples/upgrade.yaml");
    declare(&server, UPGRADE).await?;
    until::<ClusterGroupUpgrade>(&hub, &key, |upgrade| upgrade.status.planned() > 0).await?;
    step("Run it", "rollout resume time-servers && waveguide rollout status --watch time-servers");
    rollout::enable(&hub, &key, true, &Output::TEXT).await?;
    rollout::follow(&hub, &key, false).await?;

    let status = hub.need::<ClusterGroupUpgrade>(&key).await?.status;
    if status.phase() != Phase::Complete {
        return Ok(false);
    }
    until::<Policy>(&hub, &key, |policy| policy.status.counts.compliant == CLUSTERS as usize).await?;
    step("The policy is back to reporting only", "status");
    status::run(&hub, None, Output::TEXT).await?;
    Ok(status.clusters.len() == CLUSTERS as usize && status.clusters[0].name == "sim-1")
}

fn step(title: &str, command: &str) {
    say!("\n# {title}.\n$ waveguide {command}");
}

async fn declare(server: &Server, text: &str) -> Result<()> {
    let sources = yaml::read(text.as_bytes())?.into_iter().map(|document| Source { file: "examples".into(), document });
    let flags =
        cli::Apply { files: Default::default(), namespace: None, dry_run: false, strict: true, output: Output::TEXT };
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
