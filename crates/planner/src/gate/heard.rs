//! What a holder's agent has said of its grant.

use waveguide_api::Time;
use waveguide_api::resources::*;

use crate::{Presence, World};

#[derive(Clone, Copy)]
pub(crate) struct Heard<'a> {
    pub presence: Presence,
    pub report: Option<&'a TargetReport>,
    /// About the grant's latest step. An agent that knows no turns speaks of all.
    pub answer: Option<&'a GrantReport>,
}

impl<'a> Heard<'a> {
    pub fn of(world: &World<'a>, target: &str, grant: &Grant) -> Self {
        let (presence, report) = world.heard(target);
        let answer = report.and_then(|report| report.observed.grant.as_ref());
        Self { presence, report, answer: answer.filter(|it| it.id == grant.id && [0, grant.turn].contains(&it.turn)) }
    }

    pub fn is_live(&self) -> bool {
        self.presence == Presence::Live
    }

    /// Whether the agent will not begin the step: it got the order too late, or its target is on hold.
    pub fn is_declined(&self, grant: &Grant, now: Time) -> bool {
        let is_late = [grant.start_by, grant.deadline].into_iter().flatten().any(|last| now >= last);
        let is_held = self.report.is_some_and(|report| !report.observed.hold.is_empty());
        self.answer.is_some_and(|it| it.unbegun && (is_held || is_late && it.phase == Some(GrantPhase::Expired)))
    }
}
