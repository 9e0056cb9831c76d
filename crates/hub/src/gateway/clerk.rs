//! The store's side of one connection: whether it still speaks for its target, and its latest report.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Utf8Bytes;
use waveguide_api::protocol::{Refusal, RefusalReason};
use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::identity::{self, Target};
use super::{report, unavailable};
use crate::Shared;
use crate::pki::Bearer;

/// A `FromAgent::Report`. Reading it through its tag would take twice as long.
#[derive(Deserialize)]
struct Report {
    observed: Observed,
}

pub struct Clerk {
    bearer: Bearer,
    pub bell: Arc<Notify>,
    pub lease: Duration,
    pub epoch: u64,
    /// The latest report. It waits for the store as text, which takes a third of the memory.
    pub unsaved: Option<Utf8Bytes>,
    /// The latest roll call that the agent has answered.
    pub roll_call: u64,
    address: IpAddr,
    inherited: Option<report::Inherited>,
    /// Whether the store has had this connection on record.
    is_recorded: bool,
}

pub async fn admit(shared: &Shared, bearer: &Bearer) -> Result<Target, Refusal> {
    if shared.crew.is_cut_off() {
        return Err(RefusalReason::Unavailable.because("this hub cannot reach its store; try another"));
    }
    let target = identity::verify(shared, bearer).await?;
    if bearer.expires < Time::now() {
        return Err(RefusalReason::CertificateExpired.because(format!("the certificate expired at {}", bearer.expires)));
    }
    Ok(target)
}

impl Clerk {
    pub fn new(bearer: Bearer, address: IpAddr, bell: Arc<Notify>, lease: Duration, epoch: u64) -> Self {
        Self { bearer, address, bell, lease, epoch, unsaved: None, roll_call: 0, inherited: None, is_recorded: false }
    }

    pub fn name(&self) -> &str {
        &self.bearer.subject.name
    }

    /// Stores the latest report, if it can. An error ends the connection.
    pub async fn file(&mut self, shared: &Shared) -> Result<Target> {
        let _turn = shared.seats.turn(&self.bearer.subject.name).await;
        let target = admit(shared, &self.bearer).await?;
        // After a freeze, this hub may still read old reports of an agent that has long gone to another.
        let has_moved = self.is_recorded && target.report.connection.hub != shared.crew.id();
        if has_moved || !shared.seats.is_held_by(&self.bearer.subject.name, &self.bell) {
            bail!(
                RefusalReason::Unavailable
                    .because("a newer connection speaks for this target; is its agent running twice?")
            );
        }
        ensure!(!self.is_recorded || target.report.connection.connected, "another hub has recorded it as away");
        ensure!(target.lease == self.lease, "the lease has changed");
        ensure!(shared.epoch() == self.epoch, "the epoch has changed");
        if let Some(text) = self.unsaved.take() {
            let _permit = shared.seats.report_writes.acquire().await?;
            let Report { observed } = read(&text)?;
            match Box::pin(self.store(shared, &target.report, observed)).await {
                Ok(()) => self.is_recorded = true,
                Err(error) => {
                    tracing::warn!(cluster = self.bearer.subject.name, error = %unavailable(error), "cannot store a report; retrying");
                    self.unsaved = Some(text);
                }
            }
        } else if self.is_recorded && self.roll_call > target.report.connection.roll_call {
            let answer = serde_json::json!({"connection": {"rollCall": self.roll_call}});
            // The session asks again until the store has it.
            _ = Box::pin(shared.tables.reports.amend(&target.report, answer)).await;
        }
        Ok(target)
    }

    async fn store(&mut self, shared: &Shared, cached: &TargetReport, mut observed: Observed) -> kube::Result<()> {
        let (reports, mut whole) = (&shared.tables.reports, None);
        if self.inherited.is_none() && !cached.observed.policies.is_empty() {
            whole = reports.fetch_whole(&cached.key()).await?;
        }
        let inherit = || whole.as_ref().map(|it| report::Inherited::new(&it.observed, &observed)).unwrap_or_default();
        self.inherited.get_or_insert_with(inherit).add_to(&mut observed);
        let mut report = report::merge(cached, observed, &self.bearer.key, self.epoch, shared.crew.id(), Time::now());
        report.connection.ca.clone_from(&self.bearer.ca);
        if cached.is_of_node() {
            report.connection.address = self.address.to_canonical().to_string();
        }
        if whole.as_ref() == Some(&report) { Ok(()) } else { reports.replace(report).await }
    }
}

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_json::from_str(text)
        .map_err(|error| RefusalReason::BadRequest.because(format!("cannot read the agent's message: {error}")))
}
