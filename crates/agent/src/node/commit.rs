//! The agent's part in a change of slots: it begins the trial, and gives its verdict before the watchdog does.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use waveguide_api::resources::*;
use waveguide_image::crash;

use super::record::because;
use super::runtime::Runtime;
use super::trial::{Stage, Terms, Trial, Verdict};
use crate::grant::turn;

/// Lets the report that a turn has begun go out before the reboot: those on the node's way to the hub wait for it.
pub(super) const LAST_WORD: Duration = Duration::from_millis(300);

/// What is known during a trial.
pub struct Evidence<'a> {
    /// `None` if the grant has been taken back.
    pub order: Option<&'a CommitOrder>,
    /// `None` until the health command has run in this boot. Else why it fails, or nothing.
    pub fault: Option<&'a str>,
    /// Why there is no link to the hub.
    pub silence: Option<&'a str>,
}

/// The verdict to give now, or else the one that is due if time runs out.
pub fn judge(Evidence { order, fault, silence }: Evidence) -> Result<Verdict, Verdict> {
    let revert = |cause, details: &str| Verdict::Revert(cause, details.into());
    match (order, fault, silence) {
        (None, ..) => Ok(revert(RevertCause::Withdrawn, "")),
        (Some(order), Some(""), _) if order.acknowledged => Ok(Verdict::Keep),
        (_, None, _) => Err(revert(RevertCause::Unhealthy, "it has not answered")),
        (_, Some(fault), _) if !fault.is_empty() => Err(revert(RevertCause::Unhealthy, fault)),
        (.., Some(why)) => Err(revert(RevertCause::NoHub, why)),
        (Some(order), ..) => Err(revert(RevertCause::NotAcknowledged, &order.awaits)),
    }
}

/// Lays an open trial over the report. `awaited` is the verdict that is due if time runs out.
pub fn show_trial(report: &mut NodeReport, trial: &Trial, awaited: Option<&Verdict>) {
    let (terms, stage) = (&trial.terms, trial.stage());
    if trial.runs_new_slot() {
        (report.running, report.spare, report.next) = (terms.new.clone(), Some(terms.old.clone()), None);
        (report.status, report.revert) = (UpgradeStatus::None, None);
    }
    let on_trial = |reason: String| (CommitState::OnTrial, reason);
    let (state, reason) = match (stage, awaited) {
        (Stage::OnTrial, Some(Verdict::Revert(cause, details))) => on_trial(match cause {
            RevertCause::Unhealthy => fault_in_words("its health command does not pass", details),
            RevertCause::NoHub => format!("it has no link to the hub: {details}"),
            _ if details.is_empty() => "it waits for the hub to acknowledge it".into(),
            _ => format!("the hub has not acknowledged it, and last said: {details}"),
        }),
        (Stage::OnTrial, _) => on_trial("it is not confirmed yet".into()),
        (Stage::Closing(Verdict::Keep) | Stage::Ended(Verdict::Keep), _) => {
            let log = trial.log("watchdog");
            let trouble = log.lines().last().and_then(|line| line.split_once(" cannot keep ")).map(|it| it.1);
            on_trial(trouble.map_or("it is making the slot permanent".into(), |why| format!("it cannot keep {why}")))
        }
        (Stage::Closing(Verdict::Revert(cause, details)) | Stage::Ended(Verdict::Revert(cause, details)), _) => {
            let stuck = if trial.is_stuck() { "; the old slot does not boot, so it has stopped trying" } else { "" };
            (CommitState::Reverting, because(cause, &details, terms) + stuck)
        }
        _ => (CommitState::Rebooting, format!("it is rebooting into {}", terms.new.title())),
    };
    (report.trial, report.reason) = (Some(state), reason);
}

impl Runtime<'_> {
    /// Begins a grant's turn, and then its trial once the delay is over and nobody holds the node.
    pub(super) async fn commit(&mut self, is_held: bool) {
        let (now, inbox) = (self.clock.now(), &self.progress.inbox);
        let beginning = inbox.beginning(&self.record.change.turn, is_held, now).zip(inbox.orders.grant.as_ref());
        if let Some((turn, grant)) = beginning.filter(|(_, grant)| grant.commit.is_some()) {
            tracing::info!(grant = turn, rollout = grant.rollout, "a rollout admitted this node");
            self.record.begin_change(turn, grant, now);
            self.changed_at = Instant::now();
            _ = self.save().await;
            return crash::point("admitted");
        } else if !self.record.is_changing() {
            return;
        }
        let grant = inbox.in_force(&self.record.change.turn, now).and_then(|it| Some((it, it.commit.as_ref()?)));
        let Some(((grant, order), new)) = grant.zip(self.record.spare.clone()) else {
            // Nothing has happened yet, so the slot stays prepared.
            self.record.change.outcome = Some(CommitState::Failed);
            self.record.reason = "its grant ended before its reboot".into();
            return;
        };
        let is_early = now.since(self.record.change.began) < order.delay_seconds;
        if is_early || is_held || self.changed_at.elapsed() < LAST_WORD {
            return;
        }
        let Ok(config) = self.carried(&new, grant.undo) else { return };
        let terms = Terms {
            grant: grant.id.clone(),
            turn: self.record.change.turn.clone(),
            is_rollback: grant.undo,
            old: self.record.running.clone(),
            new,
            began: now,
            seconds: self.settings.trial.as_secs() + order.extra_seconds.clamp(0, 86_400) as u64,
            retries: order.retries,
            ..Terms::default()
        };
        let begun =
            self.save().await.and_then(|()| Ok(Trial::begin(self.state_dir, self.settings, terms, None, config)?));
        match begun {
            Ok(trial) => tracing::info!(slot = trial.terms.new.slot, "rebooting into the other slot"),
            Err(failure) => self.record.fail_change(failure),
        }
        crash::point("trial-written");
    }

    /// Says whether the trial is still open.
    pub(super) async fn follow_trial(&mut self, trial: &Trial) -> bool {
        trial.arrive().await;
        let (stage, terms, inbox) = (trial.stage(), &trial.terms, &self.progress.inbox);
        let grant = inbox.orders.grant.as_ref().filter(|grant| turn(grant) == terms.turn);
        let verdict = match stage {
            Stage::Ended(verdict) => return !self.conclude(trial, verdict).await,
            Stage::Leaving
                if !trial.has_asked_to_reboot() && inbox.in_force(&terms.turn, self.clock.now()).is_none() =>
            {
                Some(Verdict::Failed("its grant ended before its reboot".into()))
            }
            Stage::OnTrial => {
                crash::point("on-trial");
                let (health, error) = (self.health.borrow(), self.fetcher.link.error.lock().clone());
                let health = health.as_ref().filter(|it| it.boot == trial.boot());
                health.into_iter().for_each(|it| trial.note_health(&it.ran.output));
                let order = grant.filter(|it| !it.revoked).and_then(|it| it.commit.as_deref());
                let silence = (!self.fetcher.is_connected.load(Ordering::Relaxed)).then_some(&*error);
                let judged = judge(Evidence { order, fault: health.map(|it| &*it.ran.fault), silence });
                self.awaited = judged.clone().err();
                self.awaited.iter().for_each(|verdict| trial.note_waiting(verdict));
                judged.ok().inspect(|_| crash::point("judged"))
            }
            Stage::Closing(Verdict::Revert(..)) => {
                crash::point("reverting");
                None
            }
            _ => None,
        };
        if let Some(verdict) = verdict {
            tracing::info!(?verdict, "the trial is decided");
            _ = trial.decide(&verdict).inspect_err(|error| tracing::warn!(%error, "cannot store the verdict"));
            crash::point("decided");
        }
        _ = trial.ensure_watchdog().inspect_err(|error| tracing::warn!(%error, "cannot start the watchdog"));
        crash::point("watching");
        true
    }

    async fn conclude(&mut self, trial: &Trial, verdict: Verdict) -> bool {
        crash::point("trial-ended");
        self.record.conclude(&trial.terms, verdict, ["boot", "health"].map(|it| trial.log(it)), self.clock.now());
        self.record.is_unsure = trial.is_unsure();
        self.outage_at = Instant::now() + Duration::from_secs(trial.terms.seconds / 2);
        if self.save().await.is_err() {
            return false;
        }
        crash::point("concluded");
        let (running, revert) = (self.record.running.title(), self.record.revert.as_ref().map(Revert::sentence));
        tracing::info!(running, revert, "the trial has ended");
        self.boot.clear();
        trial.archive().is_ok()
    }
}

#[test]
fn a_trial_is_confirmed_only_by_the_hub_and_the_health_command_together() {
    let (waiting, acknowledged) = (CommitOrder::default(), CommitOrder { acknowledged: true, ..Default::default() });
    let cause = |order, fault, silence| match judge(Evidence { order, fault, silence }) {
        Ok(Verdict::Revert(cause, _)) => Ok(Some(cause)),
        Err(Verdict::Revert(cause, _)) => Err(cause),
        _ => Ok(None),
    };
    assert_eq!(cause(Some(&acknowledged), Some(""), Some("gone")), Ok(None));
    assert_eq!(cause(Some(&acknowledged), Some("sick"), None), Err(RevertCause::Unhealthy));
    assert_eq!(cause(Some(&acknowledged), None, None), Err(RevertCause::Unhealthy));
    assert_eq!(cause(Some(&waiting), Some(""), None), Err(RevertCause::NotAcknowledged));
    assert_eq!(cause(Some(&waiting), Some(""), Some("gone")), Err(RevertCause::NoHub));
    assert_eq!(cause(None, Some(""), None), Ok(Some(RevertCause::Withdrawn)));
}
