//! Takes a config through its change. Each step is stored before it is taken, so the agent may die at any of them.

use std::time::{Duration, Instant};

use anyhow::Result;
use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_image::crash;
use waveguide_nodeconfig::actions::{self, DEFAULT, REBOOT, Table};
use waveguide_nodeconfig::{key, tree};

use super::change::{Change, Content, Memory, Phase};
use super::{Doubt, Host};
use crate::clock::HubClock;
use crate::grant::{Inbox, turn};
use crate::state::Folder;

/// The caller steps more often than this while a change is under way.
const NEAR: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub trial: Duration,
    pub settle: Duration,
    pub reboot: Duration,
    /// Lets the report that a turn has begun go out first: those on the node's way to the hub wait for it.
    pub last_word: Duration,
}

pub struct Keeper<'a, H> {
    pub host: H,
    patience: Patience,
    folder: &'a Folder,
    clock: &'a HubClock,
    memory: Memory,
    /// As it is on the disk.
    stored: Memory,
    file: Content,
    /// Why that could not be read, or written back.
    error: String,
    /// With the hash of the file that it is about.
    drift: Option<(String, ConfigDrift)>,
    /// The latest look at a trial, and when the next is due.
    examined: Option<(Result<(), Doubt>, Instant)>,
    began: Instant,
}

impl<'a, H: Host> Keeper<'a, H> {
    pub fn open(host: H, patience: Patience, folder: &'a Folder, clock: &'a HubClock, token_id: &str) -> Result<Self> {
        let stored: Memory = folder.load()?;
        let mut memory = stored.clone();
        if memory.token_id != token_id {
            memory.begin_turn(String::new());
            memory.token_id = token_id.into();
            memory.change.iter_mut().for_each(|change| change.turn = "of another hub".into());
        }
        let (file, error) = Default::default();
        Ok(Self {
            host,
            patience,
            folder,
            clock,
            memory,
            stored,
            file,
            error,
            drift: None,
            examined: None,
            began: Instant::now(),
        })
    }

    pub fn is_changing(&self) -> bool {
        self.memory.change.is_some()
    }

    /// Differs after a step that got further.
    pub fn progress(&self) -> Option<(Phase, bool, usize, Option<u64>)> {
        self.memory.change.as_ref().map(|it| (it.phase, it.is_written, it.done, it.since))
    }

    async fn save(&mut self) -> Result<()> {
        if self.memory != self.stored {
            self.folder.save(&self.memory).await?;
            self.stored.clone_from(&self.memory);
        }
        Ok(())
    }

    /// A change that is under way goes on in any case. A new one begins only if `may_begin`.
    pub async fn step(&mut self, inbox: &Inbox, may_begin: bool, is_held: bool) {
        self.look();
        inbox.orders.node.iter().flat_map(|orders| orders.forgives).for_each(|until| self.memory.forgive(until));
        if self.is_changing() {
            self.advance(inbox).await;
        } else if may_begin {
            self.begin(inbox, is_held);
            if let Err(error) = self.save().await
                && self.memory.change.as_ref().is_some_and(|change| change.phase != Phase::Reverting)
            {
                self.memory.fail(format!("its state cannot be stored: {error:#}"));
            }
        }
        _ = self.save().await;
        if !self.is_changing() {
            self.look();
        }
        self.judge(inbox);
    }

    fn look(&mut self) {
        self.error = match self.host.read() {
            Ok(text) if text == self.file.text => String::new(),
            Ok(text) => {
                self.file = Content::of(text);
                String::new()
            }
            Err(error) => {
                self.file = Content::of(Some(String::new()));
                format!("its config file cannot be read: {error}")
            }
        };
    }

    /// The hub is told of a new config only once that is confirmed.
    fn confirmed(&self) -> &Content {
        self.memory.change.as_ref().map_or(&self.file, |change| &change.old)
    }

    /// The keys that differ, and their actions.
    fn compare(&self, old: &Content, new: &str, table: &str) -> (Vec<String>, Vec<String>) {
        let changed = tree::changes(&old.parse().unwrap_or_default(), &serde_json::from_str(new).unwrap_or_default());
        let table: Table = serde_json::from_str(table).unwrap_or_default();
        (
            changed.iter().map(|path| key::format(path)).collect(),
            table.actions(&changed, self.host.has_command(DEFAULT)),
        )
    }

    fn judge(&mut self, inbox: &Inbox) {
        let (own, wanted) = (self.confirmed(), inbox.wanted_config());
        let Some(wanted) = wanted.filter(|wanted| wanted.hash != own.hash) else { return self.drift = None };
        if self
            .drift
            .as_ref()
            .is_some_and(|(of, it)| (of, &it.from, &it.table) == (&own.hash, &wanted.hash, &wanted.actions))
        {
            return;
        }
        self.drift = inbox.documents.get(&wanted.hash).zip(inbox.documents.get(&wanted.actions)).map(|(new, table)| {
            let (keys, actions) = self.compare(own, new, table);
            let (from, table, count, effect) =
                (wanted.hash.clone(), wanted.actions.clone(), keys.len(), actions::effect(&actions));
            let keys = keys.iter().take(MAX_REPORTED_KEYS).map(|key| waveguide_api::clip(key, 400).into()).collect();
            (own.hash.clone(), ConfigDrift { from, table, keys, count, actions, effect })
        });
    }

    /// With what it would do. `None` until the hub has sent the documents.
    fn change_to(&self, hash: &str, inbox: &Inbox) -> Option<(Change, Effect)> {
        let (new, table) = inbox.documents.get(hash).zip(inbox.documents.get(&inbox.wanted_config()?.actions))?;
        let (keys, actions) = self.compare(&self.file, new, table);
        let effect = actions::effect(&actions);
        let (actions, skipped) = actions.into_iter().partition(|action| self.host.has_command(action));
        Some((
            Change { old: self.file.clone(), new: Content::from_hub(new), keys, actions, skipped, ..Change::default() },
            effect,
        ))
    }

    fn start(&mut self, change: Change) {
        tracing::info!(keys = change.keys.len(), actions = change.actions.join(","), "changing the config");
        self.memory.change = Some(Change { id: format!("{:x}", fastrand::u64(..)), ..change });
        (self.began, self.examined) = (Instant::now(), None);
    }

    fn begin(&mut self, inbox: &Inbox, is_held: bool) {
        let Some((grant, order)) = inbox.orders.grant.as_ref().and_then(|it| Some((it, it.config.as_deref()?))) else {
            let is_due =
                |it: &&WantedConfig| it.first && self.memory.rejected.iter().all(|rejected| rejected.hash != it.hash);
            let first = inbox.wanted_config().filter(is_due).filter(|_| self.file.text.is_none() && !is_held);
            return first
                .and_then(|it| self.change_to(&it.hash, inbox))
                .into_iter()
                .for_each(|(change, _)| self.start(change));
        };
        if let Some(mut kept) = self.memory.kept.take_if(|kept| order.called_off && kept.turn == turn(grant)) {
            kept.withdraw("another node did not keep the change");
            (self.memory.outcome, self.memory.change) = (None, Some(kept));
            return;
        }
        let Some(turn) = inbox.beginning(&self.memory.turn, is_held, self.clock.now()) else { return };
        let kept = self.memory.kept.as_ref();
        let mut left = Vec::new();
        let change = match (grant.undo, self.file.hash == order.hash) {
            (false, true) => None,
            (false, false) => match self.change_to(&order.hash, inbox) {
                Some((change, effect)) if !order.quiet || effect == Effect::Live => Some(change),
                // The hub takes the grant back, and judges the node again.
                _ => return,
            },
            (true, true) if let Some(kept) = kept.filter(|kept| kept.new.hash == order.hash) => {
                let Change { keys, actions, skipped, old, .. } = kept.clone();
                Some(Change {
                    is_rollback: true,
                    old: self.file.clone(),
                    new: old,
                    keys,
                    actions,
                    skipped,
                    ..Change::default()
                })
            }
            (true, has_it) => {
                let is_replaced = kept.is_some_and(|kept| kept.old.hash == order.hash && !kept.is_rollback);
                left.extend(has_it.then(|| "its config, as it has no copy of the one before".into()));
                left.extend((is_replaced && !has_it).then(|| "its config, as a later one has replaced that".into()));
                None
            }
        };
        self.memory.begin_turn(turn.clone());
        match change {
            Some(change) => self.start(Change {
                turn,
                phase: if order.together { Phase::Staged } else { Phase::Applying },
                ..change
            }),
            None => (self.memory.outcome, self.memory.left) = (Some(CommitState::Confirmed), left),
        }
        if !self.error.is_empty() {
            self.memory.fail(self.error.clone());
        }
    }

    async fn advance(&mut self, inbox: &Inbox) {
        let (boot, Some(change)) = (self.host.boot(), &mut self.memory.change) else { return };
        if change.is_written && change.boot != boot {
            (change.boot, change.boots, change.since, self.examined) = (boot, change.boots + 1, None, None);
            if change.boots > 1 && change.phase != Phase::Reverting {
                change.turn_back("it restarted a second time with the new config");
            }
        }
        let grant = inbox.orders.grant.as_ref().filter(|grant| turn(grant) == change.turn);
        let order = grant.and_then(|grant| {
            grant.config.as_deref().filter(|it| !it.called_off && (!grant.revoked || it.acknowledged))
        });
        let is_withdrawn = order.is_none() && !change.turn.is_empty();
        match change.phase {
            Phase::Reverting => self.carry_out().await,
            _ if !change.is_written
                && (is_withdrawn || order.is_some() && inbox.in_force(&change.turn, self.clock.now()).is_none()) =>
            {
                // The file may have been written just before the agent died.
                match self.file.hash == change.old.hash {
                    true => self.memory.fail("its grant ended before the change".into()),
                    false => change.withdraw("its rollout stopped"),
                }
            }
            _ if is_withdrawn => change.withdraw("its rollout stopped during the trial"),
            Phase::Staged => {
                if let Some(wait) =
                    order.and_then(|it| it.at).map(|at| self.clock.until(at)).filter(|wait| *wait < NEAR)
                {
                    change.phase = Phase::Applying;
                    _ = self.save().await;
                    tokio::time::sleep(order.and_then(|it| it.at).map_or(wait, |at| self.clock.until(at))).await;
                    self.carry_out().await;
                }
            }
            Phase::Applying if self.began.elapsed() < self.patience.last_word && !change.is_written => {}
            Phase::Applying => self.carry_out().await,
            Phase::OnTrial => self.try_out(order).await,
        }
    }

    /// Writes the file and runs the next action, in either direction. The way back does not stop for a failure.
    async fn carry_out(&mut self) {
        let Some(mut change) = self.memory.change.clone() else { return };
        let is_back = change.phase == Phase::Reverting;
        if !change.is_written {
            _ = self.save().await;
            crash::point("config-stored");
            match self.host.write(if is_back { &change.old } else { &change.new }.text.as_deref()) {
                Ok(()) => (change.is_written, change.boot) = (true, self.host.boot()),
                Err(error) if is_back => return self.error = format!("its old config cannot be written back: {error}"),
                Err(error) => return self.memory.fail(format!("its config file cannot be written: {error}")),
            }
            crash::point("config-written");
            self.memory.change = Some(change.clone());
            _ = self.save().await;
        }
        let result = match change.actions.get(change.done) {
            None if is_back => {
                tracing::warn!(because = change.because, "went back to the previous config");
                return self.memory.reverted(self.clock.now());
            }
            None => return self.memory.change = Some(Change { phase: Phase::OnTrial, since: None, ..change }),
            Some(action) if action == REBOOT && change.boots > 0 => Ok(()),
            Some(_) if let Some(asked) = change.since => match self.host.uptime().saturating_sub(asked) {
                waited if waited < self.patience.reboot.as_millis() as u64 => return,
                _ => Err(format!("it had not rebooted after {}", brief(self.patience.reboot.as_secs() as i64))),
            },
            Some(action) => {
                let mark = format!("{}.{}.{action}", change.id, if is_back { "back" } else { "forth" });
                let result = self.host.run(action, &mark, &change.keys).await;
                crash::point("config-acted");
                if action == REBOOT && result.is_ok() {
                    return self.memory.change = Some(Change { since: Some(self.host.uptime()), ..change });
                }
                result.map_err(|why| format!("the command for {action} failed: {why}"))
            }
        };
        (change.done, change.since) = (change.done + 1, None);
        match result {
            Err(why) if is_back => tracing::warn!(why, "on the way back"),
            Err(why) => change.turn_back(&why),
            Ok(()) => {}
        }
        self.memory.change = Some(change);
    }

    /// `order` is `None` for a first config, which only has to keep the hub.
    async fn try_out(&mut self, order: Option<&ConfigOrder>) {
        let (uptime, Some(change)) = (self.host.uptime(), &mut self.memory.change) else { return };
        let elapsed = Duration::from_millis(uptime.saturating_sub(*change.since.get_or_insert(uptime)));
        if elapsed < self.patience.settle {
            return;
        } else if self.examined.as_ref().is_none_or(|(_, next)| *next <= Instant::now()) {
            crash::point("config-on-trial");
            let verdict = self.host.examine().await;
            let verdict = verdict.or_else(|doubt| {
                if order.is_none() && matches!(doubt, Doubt::Unhealthy(_)) { Ok(()) } else { Err(doubt) }
            });
            let pause = Duration::from_secs(if verdict.is_ok() { 3 } else { 1 });
            self.examined = Some((verdict, Instant::now() + pause));
        }
        let verdict = self.examined.as_ref().map_or(&Ok(()), |(verdict, _)| verdict);
        // The others of a set keep theirs on the same word, so it does not waver after that.
        if order.is_none_or(|it| it.acknowledged) && (verdict.is_ok() || order.is_some_and(|it| it.together)) {
            tracing::info!("the config is confirmed");
            crash::point("config-confirmed");
            return self.memory.keep(self.clock.now());
        }
        let limit =
            self.patience.trial + Duration::from_secs(order.map_or(0, |it| it.extra_seconds.clamp(0, 86_400)) as u64);
        if elapsed > limit {
            let (within, awaits) = (brief(limit.as_secs() as i64), order.map_or("", |it| &it.awaits));
            change.is_unheard = matches!(verdict, Err(Doubt::NoHub(_))) || verdict.is_ok() && awaits.is_empty();
            let because = match verdict {
                Err(Doubt::Unhealthy(why)) => {
                    format!("the health command did not pass with the new config within {within}: {why}")
                }
                Err(Doubt::NoHub(why)) => {
                    format!("it did not reach the hub with the new config within {within}: {why}")
                }
                Ok(()) => format!("the hub did not acknowledge the new config within {within}: {awaits}"),
            };
            change.turn_back(because.trim_end_matches([':', ' ']));
        }
    }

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
            drift: self.drift.as_ref().map(|(_, drift)| drift.clone()),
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

    /// The config to boot an image with. `Err` until the hub has sent it.
    pub fn carried(&self, inbox: &Inbox, version: &str) -> Result<Option<String>, ()> {
        let wanted = inbox.wanted_config().filter(|it| !it.next_hash.is_empty() && it.next_version == version);
        let Some(wanted) = wanted else { return Ok(None) };
        inbox.documents.get(&wanted.next_hash).map(|document| Content::from_hub(document).text).ok_or(())
    }
}
