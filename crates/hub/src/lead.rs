//! Runs the engine, the Git syncs and the image library for as long as this hub is the one that decides.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use waveguide_api::resources::HubInfo;

use crate::engine::{Agents, Engine};
use crate::{Shared, bootstrap, crew, gateway, git, library};

const PAUSE: Duration = Duration::from_secs(1);

/// Runs `term` each time that the Lease is won, and drops it the moment that the Lease may be lost. A term that fails
/// is tried again unless `is_fatal`. Without a Lease there is one term.
pub async fn terms<F: Future<Output = Result<Infallible>>>(
    shared: &Shared,
    is_fatal: impl Fn() -> bool,
    term: impl Fn() -> F,
) -> Result<()> {
    let Some(elector) = &shared.elector else {
        shared.metrics.leader.set(1);
        return term().await.map(drop);
    };
    let lead = async {
        loop {
            elector.won().await;
            shared.metrics.leader.set(1);
            tracing::info!("this hub decides now");
            let failure = tokio::select! {
                biased;
                () = elector.lost() => None,
                Err(error) = term() => Some(error),
            };
            shared.metrics.leader.set(0);
            shared.tables.set_drained(false);
            match failure {
                Some(error) if is_fatal() && elector.is_held() => return Err(error),
                Some(error) => {
                    tracing::warn!(error = format!("{error:#}"), "this hub has stopped deciding");
                    tokio::time::sleep(PAUSE).await;
                }
                None => tracing::warn!("this hub has stopped deciding, as it could not keep the Lease"),
            }
        }
    };
    tokio::select! {
        biased;
        result = lead => result,
        () = elector.campaign() => Ok(()),
    }
}

/// Returns once agents may be served: this hub has checked all orders, or another that has is alive.
pub async fn start(
    shared: &Arc<Shared>,
    client: &Client,
    info: HubInfo,
    min_epoch: u64,
) -> Result<JoinHandle<Result<()>>> {
    let settled = Arc::new(Notify::new());
    let mut task = tokio::spawn({
        let (shared, client, settled) = (shared.clone(), client.clone(), settled.clone());
        async move {
            let lead = terms(&shared, || shared.epoch() == 0, || Box::pin(term(&shared, &client, min_epoch, &settled)));
            let all = async {
                tokio::select! {
                    result = lead => result,
                    () = crew::follow(&shared), if shared.elector.is_some() => Ok(()),
                }
            };
            shared.stop.run_until_cancelled(all).await.unwrap_or(Ok(()))
        }
    });
    let has_peers = async {
        while !shared.crew.has_peers() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = settled.notified() => {}
        () = has_peers => {}
        result = &mut task => {
            result.context("the engine failed")??;
            bail!("the hub was stopped");
        }
    }
    gateway::follow_epoch(shared).await;
    shared.crew.renew().await.context("cannot write this hub's Lease")?;
    let addresses = if shared.crew.has_peers() { crew::addresses(&shared.crew.live()) } else { info.addresses.clone() };
    bootstrap::announce(&shared.tables, HubInfo { addresses, ..info }).await?;
    Ok(task)
}

async fn term(shared: &Arc<Shared>, client: &Client, min_epoch: u64, settled: &Notify) -> Result<Infallible> {
    let (tables, served) = (&shared.tables, shared.epoch());
    // With no other hub running, the store may have been restored, and agents must take its orders anew.
    let is_cold = served == 0 && !shared.crew.has_peers();
    bootstrap::furnish(client, tables).await?;
    let epoch =
        |stored: u64| if is_cold || stored < served.max(1) { stored.max(served) + 1 } else { stored }.max(min_epoch);
    let ledger = bootstrap::take_charge(tables, epoch).await?;
    if shared.elector.is_some() && (!is_cold || ledger.spec.term > 1) {
        // The ledger may rest on writes of the last leader that no watch has brought yet.
        tokio::try_join!(tables.assignments.refresh(), tables.rollouts.refresh(), tables.upgrades.refresh())?;
    }
    let mut engine = Engine::new(shared.clone(), client.clone(), ledger, Agents::default());
    if !is_cold {
        engine.note_gap();
    }
    engine.settle().await?;
    settled.notify_one();
    let _syncs =
        tokio_util::task::AbortOnDropHandle::new(shared.tasks.spawn(git::follow_all(shared.clone(), client.clone())));
    let _keeper = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(library::keep(shared.clone())));
    engine.run().await
}
