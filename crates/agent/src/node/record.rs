//! What a node knows of its slots and its upgrade, and how each event changes that. Nothing here does I/O.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Time, clip, version};
use waveguide_image::{Failure, Fault};

use super::settings::Trust;
use super::slots::Booted;
use super::trial::{Terms, Verdict};
use super::vet::vet;
use crate::state::Kept;

const MAX_REJECTIONS: usize = 20;

/// Why the spare slot holds what it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It is whole, and nothing speaks against booting it.
    Flashed,
    /// It ran before, and a rollback boots it.
    Previous,
    /// It failed in a way that a bad write could explain, so it is written anew before it boots again.
    #[default]
    Suspect,
}

/// The latest turn of a grant that the node began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub turn: String,
    pub began: Time,
    /// `None` until it has ended.
    pub outcome: Option<CommitState>,
    /// What a rollback could not undo.
    pub left: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// For the commands that a person runs on the node.
    pub settings: PathBuf,
    pub running: SlotContent,
    /// What the running image stated as its version. If that changes, someone else has written the slot.
    pub stated_version: Option<String>,
    pub spare: Option<SlotContent>,
    pub role: Role,
    pub request: Option<PrepareOrder>,
    pub status: UpgradeStatus,
    pub failure: String,
    pub reason: String,
    /// Of this request: the failures that were followed by another try, and the flashes that were begun.
    pub repeats: u32,
    pub flashes: u32,
    pub reset: String,
    pub forgiven: Time,
    pub rejected: Vec<Rejection>,
    pub revert: Option<Revert>,
    /// The hub has not been reached since that revert.
    pub is_unheard: bool,
    /// The boot loader may still be set to the spare slot.
    pub is_unsure: bool,
    /// The token under which `change` was granted. Another hub's grants may have the same names.
    pub token_id: String,
    pub change: Change,
    /// The last trial that is accounted for here.
    pub concluded: String,
}

impl Kept for Record {
    const FILE: &str = "upgrade.json";
}

/// Follows "reverted, because".
pub fn because(cause: RevertCause, details: &str, terms: &Terms) -> String {
    let (image, within) = (terms.new.title(), brief(terms.seconds as i64));
    let text = match cause {
        RevertCause::DidNotBoot => format!("{image} did not boot"),
        RevertCause::Restarted => format!("{image} restarted during its trial"),
        RevertCause::NoAgent => format!("no agent was running on {image} after {within}"),
        RevertCause::Unhealthy if details.starts_with(NETWORK_FAULT) => format!("{image} was not well within {within}"),
        RevertCause::Unhealthy => format!("the health command did not pass on {image} within {within}"),
        RevertCause::NoHub => format!("{image} did not reach the hub within {within}"),
        RevertCause::NotAcknowledged => format!("the hub did not acknowledge {image} within {within}"),
        RevertCause::NotKept => format!("{image} could not make its slot the permanent one"),
        RevertCause::Withdrawn => format!("its rollout stopped during the trial of {image}"),
        RevertCause::Manual => format!("someone on the node left {image}"),
    };
    if details.is_empty() { text } else { format!("{text}: {details}") }
}

impl Record {
    fn set(&mut self, status: UpgradeStatus) {
        (self.status, self.failure, self.reason) = (status, String::new(), String::new());
    }

    pub fn fail(&mut self, status: UpgradeStatus, Failure { fault, message }: Failure) {
        (self.status, self.failure, self.reason) = (status, fault.to_string(), clip(&message, 400).into());
    }

    /// Where the order allows it, a failed download or flash starts over.
    pub fn fail_or_repeat(&mut self, status: UpgradeStatus, failure: Failure) {
        if self.request.as_ref().is_some_and(|order| self.repeats < order.transfer.retries) {
            (self.repeats, self.flashes) = (self.repeats + 1, 0);
            self.set(UpgradeStatus::DownloadingImage);
        } else {
            self.fail(status, failure);
        }
    }

    fn reject(&mut self, content: &SlotContent, because: &str, now: Time) {
        let SlotContent { digest, version, .. } = content.clone();
        self.rejected.retain(|it| (&it.digest, &it.version) != (&digest, &version));
        if !(digest.is_empty() && version.is_empty()) {
            // A node's clock may lag, and what was forgiven before must not cover this.
            self.rejected.push(Rejection {
                digest,
                version,
                because: because.into(),
                at: now.max(self.forgiven.plus(1)),
            });
        }
        self.rejected.drain(..self.rejected.len().saturating_sub(MAX_REJECTIONS));
    }

    /// Outside a trial: notices a slot that someone else has booted or written.
    pub fn note_boot(&mut self, booted: &Booted, stated: &str, now: Time) {
        let unknown = SlotContent { slot: booted.slot.clone(), version: stated.into(), ..SlotContent::default() };
        if self.running.slot.is_empty() {
            self.running = unknown.clone();
        } else if self.running.slot != booted.slot {
            let known = self.spare.take().filter(|it| it.slot == booted.slot);
            let is_forward = known.is_some() && self.role != Role::Previous;
            let left = std::mem::replace(&mut self.running, known.unwrap_or(unknown.clone()));
            if !is_forward {
                let because = format!("something other than Waveguide booted the slot {}", booted.slot);
                self.reject(&left, &because, now);
                let (from, cause) = (left.clone(), RevertCause::Manual);
                self.revert = Some(Revert { from, cause, because, at: Some(now), ..Revert::default() });
                // A rollout may still be watching the node.
                self.change.outcome = self.change.outcome.map(|_| CommitState::Reverted);
            }
            (self.spare, self.role) = (Some(left), if is_forward { Role::Previous } else { Role::Suspect });
            self.stated_version = None;
            self.set(UpgradeStatus::None);
        }
        let is_rewritten = self.stated_version.replace(stated.into()).is_some_and(|it| it != stated && !it.is_empty());
        if !stated.is_empty() && (is_rewritten || self.running.digest.is_empty()) {
            self.running = unknown;
        }
    }

    pub fn is_reset_by(&self, orders: &NodeOrders) -> bool {
        orders.reset != self.reset && !orders.reset.is_empty()
    }

    /// Not while a flash or a change is under way. Says whether what was downloaded is to go.
    pub fn take(&mut self, orders: &NodeOrders, trust: &Trust) -> bool {
        let is_reset = self.is_reset_by(orders);
        self.reset.clone_from(&orders.reset);
        if is_reset {
            self.set(UpgradeStatus::None);
        }
        if let Some(until) = orders.forgives {
            self.rejected.retain(|it| it.at > until);
            self.forgiven = self.forgiven.max(until);
        }
        match &orders.prepare {
            Some(order) if self.request.as_ref().is_none_or(|it| it.id != order.id) => self.prepare(order, trust),
            None if self.status == UpgradeStatus::DownloadingImage => {
                self.request = None;
                self.set(UpgradeStatus::None);
            }
            _ => {}
        }
        is_reset
    }

    fn prepare(&mut self, order: &PrepareOrder, trust: &Trust) {
        let file = &order.file;
        (self.request, self.repeats, self.flashes) = (Some(order.clone()), 0, 0);
        if let Some(until) = order.forgives {
            self.rejected.retain(|it| it.at > until || !it.covers(file));
            self.forgiven = self.forgiven.max(until);
        }
        let rejection = self.rejected.iter().find(|it| it.covers(file)).map(|it| {
            Fault::Rejected.because(format!("it left this image, because {}; a retry lets it try again", it.because))
        });
        let is_there = self.role != Role::Suspect && self.spare.as_ref().is_some_and(|it| it.digest == file.digest);
        match rejection.map_or_else(|| vet(order, trust, &self.running.version), Err) {
            _ if self.running.digest == file.digest => self.set(UpgradeStatus::None),
            Err(failure) => self.fail(UpgradeStatus::DownloadFailed, failure),
            Ok(()) if is_there => self.set(UpgradeStatus::Flashed),
            Ok(()) => self.set(UpgradeStatus::DownloadingImage),
        }
    }

    /// What the request brings.
    pub fn next(&self, slot: &str) -> Option<SlotContent> {
        let PrepareOrder { image, file, .. } = self.request.clone()?;
        Some(SlotContent { slot: slot.into(), version: file.version, digest: file.digest, image })
    }

    /// Must be stored before the slot is touched.
    pub fn begin_flash(&mut self) {
        (self.spare, self.flashes) = (None, self.flashes + 1);
        self.set(UpgradeStatus::FlashingImage);
    }

    pub fn end_flash(&mut self, slot: &str) {
        (self.spare, self.role) = (self.next(slot), Role::Flashed);
        self.set(UpgradeStatus::Flashed);
    }

    pub fn is_changing(&self) -> bool {
        !self.change.turn.is_empty() && self.change.outcome.is_none()
    }

    /// The change ends at once where there is nothing to boot.
    pub fn begin_change(&mut self, turn: String, grant: &GrantOrder, now: Time) {
        self.change = Change { turn, began: now, ..Change::default() };
        let is_named = |it: &SlotContent| grant.commit.as_ref().is_some_and(|order| order.digests.contains(&it.digest));
        let (runs_it, spare) = (is_named(&self.running), self.spare.clone());
        if grant.undo && !runs_it {
            // It has left the image by itself, or never booted it.
            spare.filter(is_named).into_iter().for_each(|it| self.reject(&it, "it was rolled back", now));
            self.set(UpgradeStatus::None);
            self.change.outcome = Some(CommitState::Confirmed);
        } else if grant.undo {
            match spare.filter(|_| self.role == Role::Previous) {
                Some(spare) if is_named(&spare) => {
                    self.change.left = vec![format!("{}, as no slot has what ran before it", spare.title())]
                }
                Some(_) => {}
                None => {
                    let left =
                        vec![format!("{}, as the other slot no longer has what ran before", self.running.title())];
                    (self.change.left, self.change.outcome) = (left, Some(CommitState::Confirmed));
                }
            }
        } else if runs_it {
            self.change.outcome = Some(CommitState::Confirmed);
        } else if !(matches!(self.status, UpgradeStatus::Flashed | UpgradeStatus::CommitFailed)
            && spare.is_some_and(|it| is_named(&it)))
        {
            self.fail_change(Fault::NotFlashed.because("the spare slot is not prepared with this image"));
            // COMMIT_FAILED with an image in the slot would pass for prepared.
            self.spare.take_if(|spare| is_named(spare));
        }
    }

    pub fn fail_change(&mut self, failure: Failure) {
        self.fail(UpgradeStatus::CommitFailed, failure);
        self.change.outcome = Some(CommitState::Failed);
    }

    /// Accounts for a trial that has ended, once. `logs` are the boot's and the health command's.
    pub fn conclude(&mut self, terms: &Terms, verdict: Verdict, logs: [String; 2], now: Time) {
        if std::mem::replace(&mut self.concluded, terms.id.clone()) == terms.id {
            return;
        }
        let (old, new) = (terms.old.clone(), terms.new.clone());
        let outcome = match verdict {
            Verdict::Failed(why) => {
                self.fail(UpgradeStatus::CommitFailed, Fault::CommandFailed.because(why));
                CommitState::Failed
            }
            Verdict::Keep => {
                if terms.is_rollback {
                    self.reject(&old, "it was rolled back", now);
                } else if version::is_older(&new.version, &old.version) {
                    self.reject(&old, &format!("it was downgraded to {}", new.version), now);
                }
                self.rejected.retain(|it| (&it.digest, &it.version) != (&new.digest, &new.version));
                self.role = if terms.is_rollback { Role::Flashed } else { Role::Previous };
                (self.running, self.spare, self.revert) = (new, Some(old), None);
                CommitState::Confirmed
            }
            Verdict::Revert(cause, details) => {
                let (because, [boot_log, health_output]) = (because(cause, &details, terms), logs);
                if cause != RevertCause::Withdrawn && !terms.is_rollback {
                    self.reject(&new, &because, now);
                }
                self.role = match cause {
                    _ if terms.is_rollback => Role::Previous,
                    RevertCause::NoHub | RevertCause::NotAcknowledged | RevertCause::Withdrawn => Role::Flashed,
                    _ => Role::Suspect,
                };
                let (from, grant, began, at) = (new.clone(), terms.grant.clone(), Some(terms.began), Some(now));
                self.revert =
                    Some(Revert { from, cause, because, grant, began, at, is_outage: false, boot_log, health_output });
                (self.running, self.spare, self.is_unheard) = (old, Some(new), cause == RevertCause::NoHub);
                CommitState::Reverted
            }
        };
        if outcome != CommitState::Failed {
            self.set(UpgradeStatus::None);
            self.stated_version = None;
        }
        // A person may revert while the rollout still watches the node.
        if terms.turn == self.change.turn || outcome == CommitState::Reverted && terms.turn.is_empty() {
            self.change.outcome = Some(outcome);
        }
    }

    /// As it stands while no trial is open.
    pub fn report(&self, board: &str) -> NodeReport {
        let request = self.request.clone().unwrap_or_default();
        NodeReport {
            board: board.into(),
            running: self.running.clone(),
            spare: self.spare.clone(),
            status: self.status,
            next: self.next("").filter(|_| self.status != UpgradeStatus::None),
            request: request.id,
            requested_by: request.rollout,
            failure: self.failure.clone(),
            reason: self.reason.clone(),
            revert: self.revert.clone(),
            rejected: self.rejected.clone(),
            ..NodeReport::default()
        }
    }
}

#[cfg(test)]
mod tests;
