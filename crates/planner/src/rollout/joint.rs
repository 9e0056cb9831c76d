//! Nodes that change their configs at one instant: all are admitted, apply, confirm and go back as one.
//!
//! Each of those decisions is made for all members in one write of the ledger. The last message may still reach only
//! some, so a member that has confirmed keeps its grant, and goes back too if another fails.

use std::collections::BTreeMap;

use waveguide_api::Time;
use waveguide_api::resources::*;

use super::field::Refusal;
use super::roster::State;
use super::{Field, Party};
use crate::gate::Heard;
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Presence, World, some};

/// Seconds from the decision to the instant, in which every member must hear of it.
const LEAD: i64 = 5;

impl Field<'_> {
    /// The nearest gateway's end comes first, and stands for all.
    pub(super) fn offer_jointly(&self, id: Id, limits: &mut Limits) -> Result<Party, Refusal> {
        let mut members = self.having(|state| state.is_waiting() || state == State::Busy);
        members.sort_by_cached_key(|id| std::cmp::Reverse(limits.affected(*id).len()));
        for &member in &members {
            match self.seats[member].state {
                State::Unsure(reason) | State::Deferred(reason) => return Err(Refusal::Unsure(member, reason)),
                _ if self.locked[member] => return Err(Refusal::Locked(member)),
                _ => {}
            }
        }
        let (mut taken, mut result) = (Vec::new(), Ok(None));
        for &member in &members {
            let ask = self.party_ask(&[&[member], &members[..]].concat());
            let is_behind = taken.iter().any(|top| limits.affected(*top).contains(&member));
            if let Some(earliest) = result.ok().filter(|_| !is_behind) {
                result = limits.check(ask).map(|until| until.into_iter().chain(earliest).min());
                if result.is_ok() {
                    limits.take(member);
                    taken.push(member);
                }
            }
        }
        taken.into_iter().rev().for_each(|member| limits.release(member));
        match result {
            _ if members.first() != Some(&id) => Err(Refusal::Grouped(members.first().copied().unwrap_or(id))),
            Ok(start_by) => Ok(Party { members, start_by }),
            Err(block) => Err(Refusal::Limit(block)),
        }
    }
}

/// Whom a member that is well waits for, by the stored ledger.
pub(super) fn awaited(target: &str, grant: &Grant, world: &World) -> String {
    let is_ready =
        |other: &Grant| other.work.as_ref().and_then(|work| work.config.as_ref()).is_some_and(|it| it.is_ready);
    let others = world.ledger.grants.iter().filter(|(name, it)| it.holder == grant.holder && *name != target);
    match some(others.filter(|(_, it)| !is_ready(it)).map(|(name, _)| name)) {
        names if names.is_empty() => String::new(),
        names => format!("it is well, but these that change with it are silent or not well: {names}"),
    }
}

impl Party {
    /// The first member behind which this one hangs.
    pub(crate) fn top_of(&self, id: Id, limits: &mut Limits) -> Option<Id> {
        self.members.iter().copied().find(|top| *top != id && limits.affected(*top).contains(&id))
    }
}

/// Moves the members of a holder on. Gives those that are to give up their grants.
pub(crate) fn settle(grants: &mut BTreeMap<String, Grant>, holder: &str, world: &World, now: Time) -> Vec<String> {
    let (mut members, mut gone) = (Vec::new(), Vec::new());
    for (target, grant) in grants.iter_mut().filter(|(_, grant)| grant.holder == holder) {
        let answer = Heard::of(world, target, grant).answer.filter(|it| !it.unbegun && grant.turn > 0);
        match grant.work.as_deref_mut().filter(|_| grant.state == GrantState::Active) {
            Some(work) => members.push((target, answer.and_then(|it| it.commit), work)),
            None => gone.push(target),
        }
    }
    let own = |work: &Work| work.config.as_deref().cloned().unwrap_or_default();
    let Some(first) = members.first().map(|(.., work)| own(work)).filter(|it| !it.is_kept) else { return Vec::new() };
    let is_broken = members.len() < first.members;
    let is_confirmed = |state: &Option<CommitState>| *state == Some(CommitState::Confirmed);
    let is_staged = |target: &str| world.node(target).and_then(|it| it.config.as_ref()).is_some_and(|it| it.staged);
    let is_kept = members.iter().all(|(_, state, _)| is_confirmed(state));
    let is_ready = members.iter().all(|(_, state, work)| is_confirmed(state) || own(work).is_ready);
    let has_stored =
        members.iter().all(|(target, state, _)| is_confirmed(state) || state.is_some() && is_staged(target));
    for (target, _, work) in &mut members {
        let Some(own) = work.config.as_mut() else { continue };
        if !is_broken {
            (own.is_kept, own.at) = (is_kept, own.at.or(has_stored.then(|| now.plus(LEAD))));
            work.acknowledged |= is_ready;
            continue;
        }
        own.is_called_off = true;
        // Before the instant nothing has changed, and all may be admitted again.
        if own.at.is_some() {
            let who = if gone.is_empty() { "another node".into() } else { some(&gone) };
            (work.state, work.since) = (WorkState::Failed, Some(now));
            work.message = match world.presence(target) {
                Presence::Live if own.is_ready || work.acknowledged => {
                    format!("it goes back, as {who} did not keep the change")
                }
                Presence::Live => format!("it was not well yet when {who} gave up, and goes back too"),
                _ => format!("it was silent until {who} gave up"),
            };
        }
    }
    members.into_iter().filter(|_| is_broken).map(|(target, ..)| target.clone()).collect()
}
