//! The loop that evaluates policies. It records its orders before it acts on them, and needs no hub to run.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use waveguide_api::Key;
use waveguide_api::resources::*;
use waveguide_policy::Leave;

use crate::clock::HubClock;
use crate::grant::Inbox;
use crate::state::{Folder, Progress};
use crate::{Site, trim};

/// How long a restarted agent waits to hear whether its stored orders still hold.
const FIRST_WORD: Duration = Duration::from_secs(5);

pub struct Runtime<'a> {
    pub folder: &'a Folder,
    pub clock: &'a HubClock,
    pub read_only: bool,
    pub received: watch::Receiver<Inbox>,
    pub observed: watch::Sender<Option<Observed>>,
}

impl Runtime<'_> {
    pub async fn run(mut self, site: &mut impl Site, mut state: Progress) -> Result<()> {
        if state.inbox.epoch == 0 {
            // A report without verdicts would wipe the history of an agent that this one replaces.
            _ = self.received.changed().await;
        } else {
            _ = tokio::time::timeout(FIRST_WORD, self.received.changed()).await;
        }
        state.evaluator.assign(&state.inbox.assigned());
        loop {
            let cluster = site.facts().await;
            self.take_orders(&mut state).await?;
            let observed = Box::pin(self.evaluate(site, &mut state, cluster)).await;
            if self.observed.borrow().as_ref() != Some(&observed) {
                self.save(&mut state).await?;
                self.observed.send_replace(Some(observed));
            }
            site.watch(state.evaluator.reads().cloned().collect());

            let is_running =
                self.observed.borrow().as_ref().and_then(|it| it.grant.as_ref()?.phase) == Some(GrantPhase::Running);
            let expiry = state.inbox.expiry(&state.begun).filter(|_| is_running);
            tokio::select! {
                changes = site.changed() => changes.iter().for_each(|change| state.evaluator.touch(change)),
                Ok(()) = self.received.changed() => {}
                () = self.clock.sleep_until(state.evaluator.wake().into_iter().chain(expiry).min()) => {}
            }
        }
    }

    async fn save(&self, state: &mut Progress) -> Result<()> {
        state.clock = self.clock.reading();
        self.folder.save(state).await
    }

    async fn take_orders(&mut self, state: &mut Progress) -> Result<()> {
        let inbox = self.received.borrow_and_update().clone();
        let is_running = inbox.phase(&state.begun, self.clock.now()) == Some(GrantPhase::Running);
        let beginning = inbox.orders.grant.as_ref().filter(|grant| is_running && grant.id != state.begun);
        if let Some(grant) = beginning {
            tracing::info!(grant = grant.id, rollout = grant.rollout, "a rollout admitted this cluster");
            state.begun.clone_from(&grant.id);
        } else if inbox == state.inbox {
            return Ok(());
        }
        if inbox.orders.policies != state.inbox.orders.policies {
            state.evaluator.assign(&inbox.assigned());
        }
        state.inbox = inbox;
        self.save(state).await
    }

    /// A pass is never cut short, so no write is in flight when a stop is confirmed.
    async fn evaluate(&self, site: &mut impl Site, state: &mut Progress, cluster: ClusterFacts) -> Observed {
        let Progress { inbox, begun, evaluator, .. } = state;
        // Asked before each write: the recorded orders must allow it, and so must any that have arrived since.
        let granted = |policy: &str| {
            let recorded = inbox.enforced(policy, begun, self.clock.now());
            recorded.is_some() && recorded == self.received.borrow().enforced(policy, begun, self.clock.now())
        };
        let pass =
            evaluator.pass(site, &Leave { read_only: self.read_only, granted: &granted }, self.clock.now()).await;
        for write in &pass.writes {
            tracing::info!(kind = write.resource.kind, name = %Key::new(&write.namespace, &write.name), "changed an object");
        }
        pass.logs.iter().for_each(|diff| tracing::info!("{diff}"));
        let phase = inbox.phase(begun, self.clock.now());
        let mut observed = Observed {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            read_only: self.read_only,
            cluster,
            grant: inbox.orders.grant.as_ref().map(|grant| GrantReport { id: grant.id.clone(), phase }),
            policies: evaluator.reports(),
        };
        trim::trim(&mut observed);
        observed
    }
}
