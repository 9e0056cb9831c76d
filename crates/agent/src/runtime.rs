//! The loop that evaluates policies. It records its orders before it acts on them, and needs no hub to run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use waveguide_api::resources::*;
use waveguide_api::{Key, clip};
use waveguide_policy::Leave;

use crate::clock::HubClock;
use crate::grant::{Inbox, settled};
use crate::journal::{Journals, Recorder};
use crate::local::{self, Local};
use crate::state::{Folder, Progress};
use crate::{Duty, Options, Site, trim};

/// How long a restarted agent waits to hear whether its stored orders still hold.
pub const FIRST_WORD: Duration = Duration::from_secs(5);

const UNDO_RETRY_SECONDS: i64 = 2;
const MAX_LEFT: usize = 20;

pub struct Runtime<'a> {
    pub folder: &'a Folder,
    pub clock: &'a HubClock,
    pub options: &'a Options,
    pub received: watch::Receiver<Inbox>,
    /// The latest report, as it is sent.
    pub observed: watch::Sender<Option<Arc<[u8]>>>,
    pub local: watch::Receiver<Local>,
    pub journals: Journals,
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
        let mut last_grant = None;
        loop {
            let cluster = site.facts().await;
            // The file is read afresh, so that a hold counts from the moment at which it is set.
            let hold = Some(local::hold(self.options.state_dir.as_deref()))
                .filter(|it| !it.is_empty())
                .unwrap_or(cluster.hold.clone());
            self.take_orders(&mut state, !hold.is_empty()).await?;
            state.evaluator.set_claims(&cluster.claims);
            let left = Box::pin(self.undo(site, &state)).await?;
            let is_undoing =
                left.is_none() && state.inbox.in_force(&state.begun, self.clock.now()).is_some_and(|it| it.undo);
            let mut observed = Observed {
                hold,
                cluster,
                ..Box::pin(self.evaluate(site, &mut state, left.is_some() || is_undoing)).await
            };
            observed.grant.iter_mut().for_each(|grant| grant.left.clone_from(&left));
            observed.grant = settled(observed.grant, &mut last_grant);
            Box::pin(self.tend(site, &state, &mut observed)).await?;
            let is_running = observed.grant.as_ref().is_some_and(|grant| grant.phase == Some(GrantPhase::Running));
            let report = Arc::from(trim::message(observed));
            if self.observed.borrow().as_ref() != Some(&report) {
                self.save(&mut state).await?;
                self.observed.send_replace(Some(report));
            }
            site.watch(state.evaluator.reads().cloned().collect());

            let expiry = state.inbox.expiry(&state.begun).filter(|_| is_running);
            let retry = is_undoing.then(|| self.clock.now().plus(UNDO_RETRY_SECONDS));
            tokio::select! {
                Ok(()) = self.local.changed() => {}
                changes = site.changed() => changes.iter().for_each(|change| state.evaluator.touch(change)),
                Ok(()) = self.received.changed() => {}
                () = self.clock.sleep_until(state.evaluator.wake().into_iter().chain(expiry).chain(retry).min()) => {}
            }
        }
    }

    async fn save(&self, state: &mut Progress) -> Result<()> {
        state.clock = self.clock.reading();
        self.folder.save(state).await
    }

    async fn take_orders(&mut self, state: &mut Progress, is_held: bool) -> Result<()> {
        let inbox = self.received.borrow_and_update().clone();
        if let Some((turn, grant)) =
            inbox.beginning(&state.begun, is_held, self.clock.now()).zip(inbox.orders.grant.as_ref())
        {
            tracing::info!(grant = turn, rollout = grant.rollout, "a rollout admitted this cluster");
            if !grant.journal.is_empty() && !grant.undo && self.journals.open(&grant.journal) {
                self.folder.save(&self.journals).await?;
            }
            state.begun = turn;
        } else if (inbox.epoch, &inbox.orders) == (state.inbox.epoch, &state.inbox.orders) {
            return Ok(());
        }
        if inbox.orders.policies != state.inbox.orders.policies {
            state.evaluator.assign(&inbox.assigned());
        }
        state.inbox = inbox;
        self.save(state).await
    }

    /// Carries out an order to undo. Once that is done, gives what could not be undone.
    async fn undo(
        &mut self,
        site: &mut impl Site,
        Progress { inbox, begun, .. }: &Progress,
    ) -> Result<Option<Vec<String>>> {
        let has_begun = inbox.report(begun, self.clock.now()).is_some_and(|report| !report.unbegun);
        let Some(grant) = inbox.orders.grant.as_ref().filter(|grant| grant.undo && has_begun) else { return Ok(None) };
        let Some(journal) = self.journals.get(&grant.journal) else {
            return Ok(Some(vec!["its agent has no record of a change, so whatever was changed stays".into()]));
        };
        let may_write = || {
            let is_allowed = |inbox: &Inbox| inbox.in_force(begun, self.clock.now()).is_some();
            !self.options.read_only && is_allowed(inbox) && is_allowed(&self.received.borrow())
        };
        let earlier = journal.clone();
        let left =
            journal.undo(begun, site, &may_write).await.inspect_err(|error| tracing::warn!(%error, "cannot undo yet"));
        if *journal != earlier {
            tracing::info!(rollout = grant.rollout, "undid a rollout's changes");
            self.folder.save(&self.journals).await?;
        }
        Ok(left.ok().flatten().map(|left| left.iter().take(MAX_LEFT).map(|text| clip(text, 300).into()).collect()))
    }

    async fn tend(
        &self,
        site: &mut impl Site,
        Progress { inbox, begun, .. }: &Progress,
        observed: &mut Observed,
    ) -> Result<()> {
        let may_write = || {
            let is_allowed = |inbox: &Inbox| inbox.in_force(begun, self.clock.now()).is_some();
            is_allowed(inbox) && is_allowed(&self.received.borrow())
        };
        let work = inbox.orders.work().and_then(|order| self.received.borrow().documents.get(&order.hash).cloned());
        site.tend(Duty { inbox, work, may_write: &may_write, folder: self.folder }, observed).await
    }

    /// A pass is never cut short, so no write is in flight when a stop is confirmed.
    async fn evaluate(&mut self, site: &mut impl Site, state: &mut Progress, after_undo: bool) -> Observed {
        let Progress { inbox, begun, evaluator, .. } = state;
        if after_undo {
            evaluator.touch_all();
        }
        evaluator.set_current(inbox.orders.grant.as_ref().map_or("", |grant| &grant.current));
        // Asked before each write: the recorded orders must allow it, and so must any that have arrived since.
        let granted = |policy: &str| {
            let recorded = inbox.enforced(policy, begun, self.clock.now());
            recorded.is_some() && recorded == self.received.borrow().enforced(policy, begun, self.clock.now())
        };
        let (name, policies) = inbox.orders.grant.as_ref().map_or(("", &[][..]), |it| (&it.journal, &it.enforce));
        let mut site = Recorder {
            cluster: site,
            folder: self.folder,
            journals: &mut self.journals,
            name,
            policies,
            is_recording: false,
        };
        let leave = Leave { read_only: self.options.read_only, granted: &granted };
        let pass = evaluator.pass(&mut site, &leave, self.clock.now()).await;
        for write in &pass.writes {
            tracing::info!(kind = write.resource.kind, name = %Key::new(&write.namespace, &write.name), "changed an object");
        }
        pass.logs.iter().for_each(|diff| tracing::info!("{diff}"));
        Observed {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            read_only: self.options.read_only,
            grant: inbox.report(begun, self.clock.now()),
            policies: evaluator.reports(),
            undoes: true,
            neighbours: self.local.borrow_and_update().neighbours.clone(),
            ..Observed::default()
        }
    }
}
