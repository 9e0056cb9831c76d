//! What the hub is told of the config, and of a grant for it.

use waveguide_api::resources::*;
use waveguide_nodeconfig::actions::DEFAULT;

use super::Keeper;
use crate::grant::{Inbox, turn};
use crate::node::config::change::{Change, Phase};
use crate::node::config::{Doubt, Host};

impl<H: Host> Keeper<'_, H> {
    fn state(&self) -> Option<(CommitState, String)> {
        let (change, waiting) = (self.memory.change.as_ref()?, |what: String| (CommitState::Rebooting, what));
        Some(match (change.phase, self.examined.as_ref().map(|(verdict, _)| verdict)) {
            (Phase::Staged, _) => waiting("it has stored its config, and waits for the instant".into()),
            (Phase::Applying, _) if change.since.is_some() => waiting("it is rebooting with its new config".into()),
            (Phase::Applying, _) => waiting("it is applying its new config".into()),
            (Phase::OnTrial, None) => waiting("its new config is on trial".into()),
            (Phase::OnTrial, Some(Err(Doubt::NoHub(_)))) => waiting("on trial: it does not reach the hub".into()),
            (Phase::OnTrial, Some(Err(Doubt::Unhealthy(_)))) => {
                waiting("on trial: its health command does not pass".into())
            }
            (Phase::OnTrial, Some(Err(Doubt::Network(why)))) => waiting(format!("on trial: {why}")),
            (Phase::OnTrial, _) => {
                (CommitState::OnTrial, "on trial: it waits for the hub to acknowledge its config".into())
            }
            (Phase::Reverting, _) => (CommitState::Reverting, format!("reverting, because {}", change.because)),
        })
    }

    pub fn report(&self, inbox: &Inbox) -> ConfigReport {
        let (memory, own) = (&self.memory, self.confirmed());
        let is_asked = inbox.orders.grant.as_ref().is_some_and(|grant| turn(grant) == memory.turn);
        let errors = [self.error.clone(), if is_asked { memory.failure.clone() } else { String::new() }];
        ConfigReport {
            hash: own.hash.clone(),
            has_default_action: self.host.has_command(DEFAULT),
            drift: memory.change.as_ref().map(Change::drift).or(self.drift.as_ref().map(|(_, drift)| drift.clone())),
            doing: self.state().map(|(_, doing)| doing).unwrap_or_default(),
            staged: memory.change.as_ref().is_some_and(|change| change.phase == Phase::Staged),
            error: errors.into_iter().find(|it| !it.is_empty()).or_else(|| own.fault()).unwrap_or_default(),
            skipped: memory
                .kept
                .iter()
                .filter(|it| it.new.hash == own.hash)
                .flat_map(|it| it.skipped.clone())
                .collect(),
            rejected: memory.rejected.clone(),
            ..ConfigReport::default()
        }
    }

    /// `None` unless the grant is for a config.
    pub fn grant_report(&self, inbox: &Inbox) -> Option<GrantReport> {
        let order = inbox.orders.grant.as_ref()?.config.as_ref()?;
        let mut report = inbox.report(&self.memory.turn, self.clock.now())?;
        if !report.unbegun {
            let open = self.state().map(|(state, _)| state);
            report.commit = open.or(self.memory.outcome);
            report.left = (report.commit == Some(CommitState::Confirmed)).then(|| self.memory.left.clone());
            // Its route must stay held while it may yet restart something.
            if open.is_some()
                || order.called_off && self.memory.kept.as_ref().is_some_and(|it| it.turn == self.memory.turn)
            {
                report.phase = Some(GrantPhase::Running);
            }
        }
        Some(report)
    }
}
